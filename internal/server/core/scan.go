package core

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/filter"
	"github.com/silo/silo/internal/server/inflate"
	"github.com/silo/silo/internal/store/commitlog"
	"github.com/silo/silo/internal/store/fetch"
)

// This file is what the lists of messages share. Each call does a bounded step of a scan,
// and returns a cursor for the next. The broker keeps nothing between the steps.

// A step ends at the first of these limits.
const (
	stepTime     = 200 * time.Millisecond
	stepMessages = 1 << 20
	stepBytes    = 2 << 20 // of its result
)

const (
	maxProblems    = 20
	maxCursorBytes = 32 << 10
)

// Selection selects the messages that meet all of its conditions.
type Selection struct {
	// Key is one of a message's keys, or its UNIQ_KEY. ID is its offset id, or its UNIQ_KEY.
	Key string `json:"key,omitempty"`
	ID  string `json:"id,omitempty"`
	// Tag is a subscription's list of tags, such as "a || b", and SQL an SQL92 condition.
	Tag string `json:"tag,omitempty"`
	SQL string `json:"sql,omitempty"`
	// Since and Until bound the store time or, for a waiting message, the due time. Both are included.
	Since int64 `json:"since,omitempty"`
	Until int64 `json:"until,omitempty"`
}

// needs returns the action that the selection takes on a message's topic.
func (s Selection) needs() acl.Action {
	if strings.TrimSpace(s.Key+s.ID) != "" {
		return toLookUp
	}
	return acl.Subscribe
}

// Paging asks for one step of a list of messages.
type Paging struct {
	// Cursor is that of the previous step. Only the fields of Paging may change between steps.
	Cursor string `json:"cursor,omitempty"`
	// Limit is the most messages to return: 50 by default, and up to 1,000.
	Limit int `json:"limit,omitempty"`
	// Whole asks for whole bodies, as they are stored, instead of previews. With Decompress
	// they are expanded, as previews always are.
	Whole      bool `json:"whole,omitempty"`
	Decompress bool `json:"decompress,omitempty"`
}

// Step says how far a list of messages has come. A step can end before it has any message.
type Step struct {
	// Cursor continues the list. It is "" at the end.
	Cursor string `json:"cursor,omitempty"`
	// Scanned is how many messages this step has examined, and Remaining how many are left to
	// examine, if that is known.
	Scanned   int64  `json:"scanned"`
	Remaining *int64 `json:"remaining,omitempty"`
	// Problems names what this step could not read, because it is damaged or has expired.
	Problems []string `json:"problems,omitempty"`
}

// scanner does one step. It reads past the store's counters.
type scanner struct {
	Selection
	Paging
	step Step

	core     *Core
	from     Caller
	fetcher  fetch.Fetcher
	reader   commitlog.Reader
	expander inflate.Expander

	tags, sql *filter.Filter
	tagCodes  []int64
	subject   []byte // the part of the request that a cursor is valid for

	deadline               time.Time // zero until something has been examined
	count, bytes, reserved int
}

// newScanner checks a request. subject is the rest of it. The caller must close the scanner.
func (c *Core) newScanner(from Caller, selection Selection, paging Paging, subject ...any) (s *scanner, err error) {
	s = &scanner{Selection: selection, Paging: paging, core: c, from: from, fetcher: c.store.Fetcher()}
	s.Key, s.ID, s.Limit = strings.TrimSpace(s.Key), strings.TrimSpace(s.ID), cmp.Or(s.Limit, DefaultPageItems)
	switch {
	case s.Limit < 0 || s.Limit > MaxPageItems:
		return nil, fault.Invalid("the limit is %d; ask for 1 to %d messages, and go on with the cursor", s.Limit, MaxPageItems)
	case s.Since < 0 || s.Until < 0 || max(s.Since, s.Until) > latestMillis:
		return nil, fault.Invalid("a time is out of range; give since and until in Unix milliseconds")
	case s.Until > 0 && s.Until < s.Since:
		return nil, fault.Invalid("the time range ends before it starts; swap since and until")
	}
	if s.tags, err = filter.Compile(filter.Tag, s.Tag); err != nil {
		return nil, err
	}
	for _, tag := range s.tags.Tags() {
		s.tagCodes = append(s.tagCodes, int64(record.Hash([]byte(tag))))
	}
	if strings.TrimSpace(s.SQL) != "" {
		if s.sql, err = filter.Compile(filter.SQL92, s.SQL); err != nil {
			return nil, err
		} else if ignored := s.sql.Ignored(); ignored != "" {
			return nil, fault.New(filter.ErrBad, "the condition can't be read from %.80q on; there is no LIKE, and conditions need AND or OR between them", ignored)
		}
	}
	if s.subject, err = json.Marshal([]any{s.Selection, subject}); err != nil {
		return nil, err
	}
	s.reader = s.fetcher.Log.Reuser()
	return s, from.Memory.Reserve(0)
}

func (s *scanner) close() { s.reader.Release() }

// checksum ties a cursor to its request. It catches mistakes, and is no secret: a forged
// cursor names only a position, which gives no right.
func (s *scanner) checksum(position []byte) string {
	return fmt.Sprintf("%08x", crc32.ChecksumIEEE(slices.Concat(s.subject, position)))
}

// resume fills position from the request's cursor, if there is one.
func (s *scanner) resume(position any) error {
	if s.Cursor == "" {
		return nil
	}
	sum, encoded, _ := strings.Cut(s.Cursor[:min(len(s.Cursor), maxCursorBytes)], ".")
	text, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil || sum != s.checksum(text) || json.Unmarshal(text, position) != nil {
		return errBadCursor
	}
	return nil
}

var errBadCursor = fault.Invalid("the cursor is not from this search; repeat the request that returned it, or start again without a cursor")

// pause sets the cursor that resume reads.
func (s *scanner) pause(position any) {
	text, _ := json.Marshal(position) // it has only numbers and strings
	s.step.Cursor = s.checksum(text) + "." + base64.RawURLEncoding.EncodeToString(text)
}

// full reports whether the step must end. It is false at first, so that each step makes progress.
func (s *scanner) full(ctx context.Context) bool {
	if s.deadline.IsZero() {
		s.deadline = time.Now().Add(stepTime)
		return false
	}
	return s.count >= s.Limit || s.bytes >= stepBytes || s.step.Scanned >= stepMessages || ctx.Err() != nil || !time.Now().Before(s.deadline)
}

// admit reserves the memory for the result so far and that many more bytes: as they are read,
// as they are returned, and as they are encoded.
func (s *scanner) admit(bytes int) error {
	need := 3 * (s.bytes + bytes)
	if need <= s.reserved {
		return nil
	}
	s.reserved = need + min(need, stepBytes) // so that it seldom has to ask again
	s.reader.Release()                       // it may wait, and must not hold a segment meanwhile
	return s.from.Memory.Reserve(s.reserved)
}

// report adds to the step's problems.
func (s *scanner) report(problem error) {
	switch text := s.core.logDamage(problem).Error(); {
	case slices.Contains(s.step.Problems, text):
	case len(s.step.Problems) < maxProblems:
		s.step.Problems = append(s.step.Problems, text)
	case len(s.step.Problems) == maxProblems:
		s.step.Problems = append(s.step.Problems, "there are more problems; `silo verify` lists all damage")
	}
}

// tolerate reports damage and expiry, after which a scan goes on, and returns any other error.
func (s *scanner) tolerate(err error) error {
	if _, damaged := errors.AsType[*fault.Corruption](err); damaged || errors.Is(err, fault.ErrExpired) {
		s.report(err)
		return nil
	}
	return err
}

// read returns the record of an entry, which is valid until the next read. It is nil after a problem.
func (s *scanner) read(p fetch.Place) (record.Record, error) {
	if err := s.admit(int(min(int64(p.Size), s.fetcher.Log.Segments.Size))); err != nil {
		return nil, err
	}
	r, err := s.fetcher.Of(&s.reader, p.Queue, p.Offset, p.Entry)
	return r, s.tolerate(err)
}

// readAt is read for a log offset at which the store has said that a record starts.
func (s *scanner) readAt(logOffset int64) (record.Record, error) {
	if err := s.admit(s.fetcher.SizeAt(logOffset)); err != nil {
		return nil, err
	}
	r, err := s.reader.Read(logOffset, 0)
	if err != nil && logOffset < s.fetcher.Log.Start() {
		err = fault.New(fault.ErrExpired, "the message at log offset %d has expired meanwhile", logOffset)
	}
	return r, s.tolerate(s.fetcher.Log.AsDamage(err, logOffset, "the store"))
}

// mayHaveTag reports whether an entry's record could have one of the tags, and so must be read.
func (s *scanner) mayHaveTag(p fetch.Place) bool {
	return s.tagCodes == nil || slices.Contains(s.tagCodes, p.TagCode) || p.Extended() || p.Queue.Name.Topic == record.ScheduleTopic
}

// selects reports whether a record, with the time that counts for it, is selected and may be shown.
func (s *scanner) selects(r record.Record, millis int64) bool {
	p := r.Properties()
	return millis >= s.Since && (s.Until == 0 || millis <= s.Until) && s.tags.Passes(p) && s.sql.Passes(p) &&
		(s.Key == "" || p.Labels().HasKey(s.Key)) && (s.ID == "" || hasID(r, s.ID)) && s.from.mayRead(r, s.needs()) == nil
}

func hasID(r record.Record, id string) bool {
	return strings.EqualFold(string(r.Properties().Get(record.PropertyUniqueKey)), id) || strings.EqualFold(record.FormatID(r.StoreHost(), r.LogOffset()), id)
}

// show returns a record as the request wants it, and counts it.
func (s *scanner) show(r record.Record) (Message, error) {
	switch {
	case !s.Whole:
		return s.showUpTo(r, previewBytes)
	case s.Decompress && r.SysFlag()&record.FlagCompressed != 0:
		before := s.bytes
		if m, err := s.showUpTo(r, maxExpandedBytes); err != nil || !m.BodyCut {
			return m, err
		}
		s.report(fmt.Errorf("the body at log offset %d expands to over %d MiB, and is left compressed", r.LogOffset(), maxExpandedBytes>>20))
		s.count, s.bytes = s.count-1, before
	}
	return s.counted(r, r.Body()), nil
}

// showUpTo is show for the start of the expanded body. One that can't be expanded is shown as it is stored.
func (s *scanner) showUpTo(r record.Record, limit int) (Message, error) {
	sysFlag := r.SysFlag()
	if sysFlag&record.FlagCompressed != 0 {
		if err := s.admit(len(r) + limit); err != nil {
			return Message{}, err
		}
	}
	body, cut, err := s.expander.Head(r.Body(), sysFlag, limit)
	if err != nil {
		s.report(fmt.Errorf("at log offset %d, %w", r.LogOffset(), err))
		body, cut, _ = s.expander.Head(r.Body(), 0, limit)
	} else if sysFlag&record.FlagCompressed != 0 {
		sysFlag &^= record.FlagCompressed | record.CodecMask
	}
	m := s.counted(r, body)
	m.SysFlag, m.BodyCut = sysFlag, cut
	return m, nil
}

func (s *scanner) counted(r record.Record, body []byte) Message {
	const fieldBytes = 1 << 10
	m := messageOf(r)
	s.count, s.bytes = s.count+1, s.bytes+fieldBytes+escapedSize(r.Properties())+m.setBody(body)
	return m
}
