package engine

import (
	"cmp"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/timer"
	"github.com/silo/silo/internal/store/writer"
)

// Message is what is put.
type Message struct {
	Queue          record.Queue
	Body           []byte
	Tag            string
	Keys           []string
	Properties     record.Pairs
	DelayLevel     int
	DeliverAt      time.Time
	MessageGroup   string
	ReconsumeTimes int32
	Flag, SysFlag  int32
	BornTime       time.Time
	BornHost       netip.AddrPort
	PreparedOffset int64

	// Copy is true if it repeats a message that the store has accepted before. MaxBodyBytes
	// does not apply, because it may have been lowered since, and its properties ask for no timer.
	Copy bool

	continues bool
	origin    int64 // see Continues
}

// ErrTopicDeleted refuses a message that continues a record from before the deletion of its topic.
var ErrTopicDeleted = writer.ErrTopicDeleted

// Continues marks the message as the outcome of the record at a log offset, which has
// been waiting there. That implies Copy. Its batch passes the disk guard, since a pin
// could otherwise keep a full disk full for good. The batch is refused with
// [ErrTopicDeleted] if the message's topic has been deleted since that log offset.
func (m *Message) Continues(logOffset int64) {
	m.Copy, m.continues, m.origin = true, true, logOffset
}

// PropertyBytes returns about how many bytes the tag, keys and properties take in a record.
func (m *Message) PropertyBytes() int {
	size := len(m.Tag) + len(m.MessageGroup)
	for _, key := range m.Keys {
		size += len(key) + 1
	}
	for _, pair := range m.Properties {
		size += len(pair.Name) + len(pair.Value) + 2
	}
	return size
}

// Validate returns an error if the store would refuse the message for what it contains.
func (e *Engine) Validate(m *Message) error { return m.validate(&e.options) }

// ValidateForNew is [Engine.Validate] for a new store with these options.
func ValidateForNew(m *Message, opts Options) error {
	options, err := opts.complete("")
	if err != nil {
		return err
	}
	options.SegmentBytes = cmp.Or(options.SegmentBytes, math.MaxInt32)
	if options.DelayLevels == nil {
		options.DelayLevels = record.DefaultDelayLevels()
	}
	return m.validate(&options)
}

func (m *Message) validate(o *Options) error {
	batch := writer.NewBatch()
	defer batch.Release()
	return m.encode(batch, o, time.Now().UnixMilli())
}

// roughSize is about how much memory the message takes in a batch.
func (m *Message) roughSize() int {
	const overhead = 256 // the record's fields and topic, and its item
	return overhead + len(m.Body) + m.PropertyBytes()
}

// encode validates the message and adds it to a batch. The options are complete,
// and now is in Unix milliseconds.
func (m *Message) encode(batch *writer.Batch, o *Options, now int64) error {
	if err := m.checkFields(o); err != nil {
		return err
	}
	due, err := m.due(now)
	if err != nil {
		return err
	}
	draft := record.Draft{
		Queue: m.Queue, Body: m.Body,
		Flag: m.Flag, SysFlag: m.SysFlag,
		BornTime: now, BornHost: m.BornHost, StoreHost: o.StoreHost,
		ReconsumeTimes: m.ReconsumeTimes, PreparedOffset: m.PreparedOffset,
	}
	if !m.BornTime.IsZero() {
		draft.BornTime = m.BornTime.UnixMilli()
	}
	if !m.BornHost.IsValid() {
		draft.BornHost = o.StoreHost
	}
	properties, err := m.appendProperties(batch.Scratch[:0])
	if err != nil {
		return err
	}
	if m.DelayLevel > 0 {
		level := min(m.DelayLevel, len(o.DelayLevels))
		draft.Queue = record.LevelQueue(level)
		properties = properties.Add(record.PropertyDelay, strconv.Itoa(level)).
			Add(record.PropertyRealTopic, m.Queue.Topic).
			Add(record.PropertyRealQueue, strconv.Itoa(m.Queue.ID))
	}
	if size := len(properties) + record.SealSize; size > record.MaxPropertiesBytes {
		return fault.Invalid("the tag, keys and properties take %d bytes, and a record has room for %d; move some into the body", size, record.MaxPropertiesBytes)
	}
	draft.Properties, batch.Scratch = properties, properties
	if due > now {
		if err := timer.Hold(&draft, due, int(o.SegmentBytes-record.BlankSize), properties[len(properties):]); err != nil {
			return err
		}
		batch.Scratch = slices.Grow(properties, len(draft.Properties)) // room for both, next time
	}
	if m.DelayLevel > 0 || due > now || m.SysFlag&record.TransactionPrepared != 0 {
		batch.Add(&draft, o.DelayLevels)
	} else {
		batch.AddLabelled(&draft, m.Tag, m.Properties.Get(record.PropertyUniqueKey), m.Keys)
	}
	if m.continues {
		batch.Continues(m.Queue.Topic, m.origin)
	}
	if room := o.SegmentBytes - record.BlankSize; int64(batch.Size()) > room {
		return fault.Invalid("%d bytes of records do not fit one log segment, which has room for %d (mappedFileSizeCommitLog); put less at once", batch.Size(), room)
	}
	return nil
}

// due returns when the message is to be delivered, in Unix milliseconds, or 0 if it does not say.
func (m *Message) due(now int64) (millis int64, err error) {
	at := m.DeliverAt
	if at.IsZero() && !m.Copy && m.DelayLevel == 0 && timer.Mentioned(m.Properties) { // as in RocketMQ, a delay level wins
		at, err = timer.Requested(m.Properties, now)
	}
	switch {
	case at.IsZero():
		return 0, err
	case m.DelayLevel > 0:
		return 0, fault.Invalid("the message has both DeliverAt and a delay level; give one of them")
	case m.Queue.Topic == record.HalfTopic || m.SysFlag&record.TransactionPrepared != 0:
		return 0, fault.Invalid("a half message, or a prepared or rolled-back one, can't be timed")
	}
	return timer.Millis(at)
}

func (m *Message) checkFields(o *Options) error {
	if err := record.ValidateTopic(m.Queue.Topic); err != nil {
		return err
	}
	switch {
	case m.Queue.Topic == record.ScheduleTopic:
		return fault.Invalid("the topic %s is the store's own; set DelayLevel to delay a message", m.Queue.Topic)
	case m.Queue.Topic == record.TimerTopic:
		return fault.New(fault.ErrUnsupported, "the topic %s holds the store's timers; set DeliverAt to time a message", m.Queue.Topic)
	case m.Queue.ID < 0 || m.Queue.ID > math.MaxInt32:
		return fault.Invalid("the queue id is %d; it must be from 0 to %d", m.Queue.ID, math.MaxInt32)
	case len(m.Body) > o.MaxBodyBytes && !m.Copy:
		return fault.Invalid("the body has %d bytes, and the limit is %d; shorten it, or raise maxMessageSize (MaxBodyBytes)", len(m.Body), o.MaxBodyBytes)
	case m.DelayLevel < 0:
		return fault.Invalid("the delay level is %d; it must be 0 or more", m.DelayLevel)
	case m.DelayLevel > 0 && m.Queue.Topic == record.HalfTopic:
		return fault.Invalid("a half message of a transaction can't be delayed")
	case m.DelayLevel > 0 && m.SysFlag&record.TransactionPrepared != 0:
		return fault.Invalid("a prepared or rolled-back message has no queue, and so can't be delayed")
	case m.SysFlag&record.FlagInnerBatch != 0:
		return fault.New(fault.ErrUnsupported, "sysFlag marks an inner batch, which needs RocketMQ's batch queues, and Silo does not support them; put the messages one by one")
	}
	return nil
}

func (m *Message) appendProperties(p record.Properties) (record.Properties, error) {
	if m.Tag != "" {
		if err := record.CheckTag(m.Tag); err != nil {
			return nil, err
		}
		p = p.Add(record.PropertyTags, m.Tag)
	}
	for _, key := range m.Keys {
		if err := record.CheckKey(key); err != nil {
			return nil, err
		}
	}
	if len(m.Keys) > 0 {
		p = p.AddKeys(m.Keys)
	}
	if m.MessageGroup != "" {
		if err := record.CheckProperty(record.PropertyMessageGroup, m.MessageGroup); err != nil {
			return nil, err
		}
		p = p.Add(record.PropertyMessageGroup, m.MessageGroup)
	}
	for _, pair := range m.Properties {
		name := pair.Name
		switch name {
		case record.PropertyTags, record.PropertyKeys, record.PropertyDelay:
			return nil, fault.Invalid("%s can't be given as a property; use the message's tag, keys or delay level", name)
		case "INNER_MULTI_DISPATCH", "INNER_NUM":
			return nil, fault.New(fault.ErrUnsupported, "the property %s belongs to RocketMQ's light message queues (LMQ) or batch queues, which Silo does not support; leave it out", name)
		}
		if record.Hidden(name) || m.overrides(name) {
			continue
		}
		if err := record.CheckProperty(name, pair.Value); err != nil {
			return nil, err
		}
		p = p.Add(name, pair.Value)
	}
	return p, nil
}

// overrides reports whether a field takes the place of a property. A retry brings the
// destination and the time of its last wait along, and gets new ones.
func (m *Message) overrides(name string) bool {
	switch name {
	case record.PropertyMessageGroup:
		return m.MessageGroup != ""
	case record.PropertyRealTopic, record.PropertyRealQueue:
		return m.DelayLevel > 0
	}
	return (m.DelayLevel > 0 || !m.DeliverAt.IsZero()) && timer.IsProperty(name)
}

// waits reports whether the message's put waits for a sync, by RocketMQ's rule.
func (m *Message) waits() bool {
	wait, given := m.Properties.Lookup(record.PropertyWait)
	return !given || strings.EqualFold(wait, "true")
}
