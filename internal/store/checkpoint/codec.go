package checkpoint

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/consumequeue"
	"github.com/silo/silo/internal/store/keyindex"
)

// The state file consists of the magic, a version, the fields, and a CRC-32 of all three.
// Version 2 adds tagged sections after the fields. An older release can refuse a directory
// only by its version, so a state without sections is written as version 1. docs/formats.md
// lists the fields.
const (
	stateMagic      = "SILO"
	plainVersion    = 1
	sectionsVersion = 2
)

// journalTag names the section, always empty, that stands for State.Journal.
const journalTag = "journal"

// controllerTag names the section that stands for State.Controlled, and holds State.Confirmed.
const controllerTag = "controller"

// ErrBadState is returned when silo/state is damaged.
var ErrBadState = errors.New("silo/state is damaged")

// A section lets a release add data to the state without a new format version.
type section struct{ tag, contents string }

func (c *coder) sections(all *[]section) {
	list(c, all, func(s *section) {
		c.text(&s.tag)
		c.text(&s.contents)
	})
}

// EncodeState returns the contents of a state file.
func EncodeState(state State) []byte {
	var sections []section
	if state.Journal {
		sections = append(sections, section{tag: journalTag})
	}
	if state.Controlled {
		var c coder
		number(&c, &state.Confirmed)
		sections = append(sections, section{controllerTag, string(c.data)})
	}
	for service, use := range state.Uses {
		if use.Used {
			var c coder
			c.use(&use)
			sections = append(sections, section{record.Service(service).String(), string(c.data)})
		}
	}
	return encodeWith(state, sections)
}

func encodeWith(state State, sections []section) []byte {
	version := uint32(plainVersion)
	if len(sections) > 0 {
		version = sectionsVersion
	}
	c := coder{data: binary.BigEndian.AppendUint32([]byte(stateMagic), version)}
	c.state(&state)
	if version == sectionsVersion {
		c.sections(&sections)
	}
	return binary.BigEndian.AppendUint32(c.data, crc32.ChecksumIEEE(c.data))
}

// DecodeState is the inverse of EncodeState.
func DecodeState(data []byte) (*State, error) {
	const head, tail = len(stateMagic) + 4, 4
	end := len(data) - tail
	if end < head || !bytes.HasPrefix(data, []byte(stateMagic)) || crc32.ChecksumIEEE(data[:end]) != binary.BigEndian.Uint32(data[end:]) {
		return nil, ErrBadState
	}
	version := binary.BigEndian.Uint32(data[len(stateMagic):])
	if version != plainVersion && version != sectionsVersion {
		return nil, fault.New(fault.ErrUnsupported,
			"silo/state has format version %d, and this Silo knows versions %d and %d; use the newer Silo that wrote it", version, plainVersion, sectionsVersion)
	}
	state, c := new(State), coder{data: data[head:end], reading: true}
	var sections []section
	c.state(state)
	if version == sectionsVersion {
		c.sections(&sections)
	}
	if c.failed || len(c.data) > 0 || !state.valid() {
		return nil, ErrBadState
	}
	for _, s := range sections {
		if err := state.decodeSection(s); err != nil {
			return nil, err
		}
	}
	return state, nil
}

func (s *State) decodeSection(from section) error {
	c := coder{data: []byte(from.contents), reading: true}
	switch service := record.ServiceNamed(from.tag); {
	case from.tag == journalTag:
		s.Journal = true
		return nil
	case from.tag == controllerTag:
		s.Controlled = true
		number(&c, &s.Confirmed)
	case service != record.NoService:
		s.Uses[service].Used = true
		c.use(&s.Uses[service])
	default:
		return fault.New(fault.ErrUnsupported, "silo/state has the section %.40q, which this Silo does not know; use the newer Silo that wrote it", from.tag)
	}
	if c.failed || len(c.data) > 0 {
		return ErrBadState
	}
	return nil
}

func (c *coder) use(u *Use) { number(c, &u.Since, &u.Generation) }

// valid range-checks the fields, so that a file with a correct checksum can't cause a
// panic.
func (s *State) valid() bool {
	ok := s.Sizes.Segment > 0 && s.Sizes.QueueFile > 0 && s.Sizes.QueueFile%consumequeue.EntrySize == 0 &&
		s.Sizes.Index.Slots > 0 && s.Sizes.Index.Entries > 1 &&
		0 <= s.Swept && s.Swept <= s.LogStart && s.LogStart <= s.Derived.End && s.Derived.End <= s.Mark.End
	for _, q := range s.Queues {
		ok = ok && record.StorableTopic(q.Queue.Topic) && q.Queue.ID >= 0 && 0 <= q.Min && q.Min <= q.Max && q.Max <= record.MaxQueueOffset
	}
	for _, q := range s.Ends {
		ok = ok && record.StorableTopic(q.Queue.Topic) && q.Queue.ID >= 0 && 0 <= q.Max && q.Max <= record.MaxQueueOffset
	}
	for _, file := range s.Index {
		ok = ok && file.Count >= 1 && int(file.Count) <= s.Sizes.Index.Entries
	}
	return ok
}

// A coder either reads or writes the fields passed to it, so that encoding and decoding
// share one list of fields. Numbers are signed varints. A string or a list is its length
// followed by its elements.
type coder struct {
	data    []byte
	reading bool
	failed  bool
}

func (c *coder) state(s *State) {
	number(c, &s.Sizes.Segment, &s.Sizes.QueueFile)
	number(c, &s.Sizes.Index.Slots, &s.Sizes.Index.Entries)
	c.flag(&s.Clean)
	c.flag(&s.Rebuilding)
	number(c, &s.LogStart, &s.Swept)
	for _, tip := range []*Tip{&s.Mark, &s.Derived} {
		number(c, &tip.End, &tip.Last, &tip.Time)
		number(c, &tip.CRC)
	}
	c.spans(&s.Unsure)
	c.spans(&s.Encoded)
	list(c, &s.Queues, func(q *consumequeue.Extent) {
		c.text(&q.Queue.Topic)
		number(c, &q.Queue.ID)
		number(c, &q.Min, &q.Max)
		c.spans(&q.Lost)
	})
	list(c, &s.Ends, func(q *QueueEnd) {
		c.text(&q.Queue.Topic)
		number(c, &q.Queue.ID)
		number(c, &q.Max)
	})
	list(c, &s.Index, func(f *keyindex.File) {
		c.text(&f.Name)
		number(c, &f.BeginTime, &f.EndTime, &f.BeginOffset, &f.EndOffset)
		number(c, &f.UsedSlots, &f.Count)
	})
	list(c, &s.Deleted, func(d *Deletion) {
		c.text(&d.Topic)
		number(c, &d.Before)
	})
	list(c, &s.DelayLevels, func(delay *time.Duration) { number(c, delay) })
	list(c, &s.Delivered, func(next *int64) { number(c, next) })
	number(c, new(int64)) // the first release counted RocketMQ's timers here
	number(c, &s.Sharing.Role)
	number(c, &s.Sharing.End)
	list(c, &s.LogDirs, c.text)
	number(c, &s.Reach)
	list(c, &s.Delays, func(r *DelayRange) { number(c, &r.Shortest, &r.Longest) })
}

func number[T ~int | ~int32 | ~int64 | ~uint32](c *coder, fields ...*T) {
	for _, field := range fields {
		if !c.reading {
			c.data = binary.AppendVarint(c.data, int64(*field))
			continue
		}
		value, n := binary.Varint(c.data)
		if n <= 0 {
			c.failed = true
			return
		}
		*field, c.data = T(value), c.data[n:]
	}
}

func (c *coder) flag(field *bool) {
	var value int
	if *field {
		value = 1
	}
	number(c, &value)
	if c.reading {
		*field = value != 0
	}
}

// length reads or writes the length of a string or list. Each element takes at least a
// byte.
func (c *coder) length(n int) int {
	number(c, &n)
	if c.reading && (c.failed || n < 0 || n > len(c.data)) {
		c.failed = true
		return 0
	}
	return n
}

func (c *coder) text(field *string) {
	if n := c.length(len(*field)); c.reading {
		*field, c.data = string(c.data[:n]), c.data[n:]
	} else {
		c.data = append(c.data, *field...)
	}
}

func list[List ~[]T, T any](c *coder, field *List, each func(*T)) {
	if n := c.length(len(*field)); c.reading && n > 0 {
		*field = make(List, n)
	}
	for i := range *field {
		each(&(*field)[i])
	}
}

func (c *coder) spans(field *record.Spans) {
	list(c, field, func(span *record.Span) { number(c, &span.From, &span.To) })
}
