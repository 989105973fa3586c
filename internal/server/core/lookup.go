package core

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/store/fetch"
)

// latestMillis replaces any later time. Clients send the largest number for "no end",
// which would overflow a time.Time.
const latestMillis = 1 << 53

// recordAt returns the message at a queue offset or the next after it, or nil.
func (c *Core) recordAt(ctx context.Context, q record.Queue, offset int64) (record.Record, error) {
	if offset < 0 {
		return nil, nil
	}
	page, err := c.store.Get(fetch.Unmetered(ctx), q, offset, &engine.GetOptions{MaxCount: 1})
	switch {
	case len(page.Records) > 0:
		return page.Records[0], nil
	case errors.Is(err, fault.ErrExpired), errors.Is(err, fault.ErrNotFound):
		return nil, nil
	}
	return nil, c.logDamage(err)
}

// storeMillis returns when the message at a queue offset was stored, or 0 if there is none.
func (c *Core) storeMillis(ctx context.Context, q record.Queue, offset int64) (int64, error) {
	r, err := c.recordAt(ctx, q, offset)
	if r == nil {
		return 0, err
	}
	return r.StoreTime(), nil
}

// Range returns the offsets that a queue holds.
func (c *Core) Range(from Caller, q record.Queue) (engine.Range, error) {
	if err := from.mayInspectTopic(q.Topic); err != nil {
		return engine.Range{}, err
	}
	if err := c.checkConfirmed(); err != nil {
		return engine.Range{}, err
	}
	return c.store.Range(q), nil
}

// OffsetAt returns the offset of a queue's first message at or after a time or, with
// upper, that of its last message at or before it.
func (c *Core) OffsetAt(ctx context.Context, from Caller, q record.Queue, millis int64, upper bool) (int64, error) {
	if err := from.mayInspectTopic(q.Topic); err != nil {
		return 0, err
	}
	if err := c.checkConfirmed(); err != nil {
		return 0, err
	}
	millis = min(millis, latestMillis)
	if upper {
		millis++
	}
	offset, err := c.store.OffsetAt(from.reading(ctx), q, time.UnixMilli(millis))
	if upper {
		offset = max(offset-1, c.store.Range(q).Min)
	}
	return offset, c.logDamage(err)
}

// EarliestMillis returns when a queue's oldest message was stored, or 0 if it has none.
func (c *Core) EarliestMillis(ctx context.Context, from Caller, q record.Queue) (int64, error) {
	held, err := c.Range(from, q)
	if err != nil {
		return 0, err
	}
	return c.storeMillis(from.reading(ctx), q, held.Min)
}

// Lookup returns the message at a log offset.
func (c *Core) Lookup(ctx context.Context, from Caller, logOffset int64) (record.Record, error) {
	return c.lookupTo(ctx, from, toLookUp, logOffset)
}

// lookupTo returns the message at a log offset, if the caller may do that to it.
func (c *Core) lookupTo(ctx context.Context, from Caller, a acl.Action, logOffset int64) (record.Record, error) {
	if err := c.checkConfirmed(); err != nil {
		return nil, err
	}
	r, err := c.store.Lookup(from.reading(ctx), logOffset)
	if err != nil {
		return nil, c.logDamage(err)
	}
	if err := from.mayRead(r, a); err != nil {
		return nil, err
	}
	return r, nil
}

// Query is a search for the messages of a topic that have a key.
type Query struct {
	Topic, Key               string
	SinceMillis, UntilMillis int64
	// The newest messages within these limits are returned, and one at least. The
	// broker's settings cap MaxCount, and replace it if the key is Unique.
	MaxCount, MaxBytes int
	Unique             bool
	// ByTag takes Key for a tag.
	ByTag bool
}

// Matches is the result of a query. Its records are read one at a time.
type Matches struct {
	// Bytes is the size of all records. The caller's memory is reserved for a copy of them.
	Bytes int
	// LogEnd is how far the key index reaches, which is never behind the log.
	LogEnd int64

	store *engine.Engine
	spans []record.Span
	// reader is set if the topic can hold records that the caller may not see.
	reader *Caller
}

// Query searches the key index. Finding nothing is no error.
func (c *Core) Query(ctx context.Context, from Caller, q Query) (Matches, error) {
	if err := from.mayOnTopic(q.Topic, toLookUp); err != nil {
		return Matches{}, err
	}
	if err := c.checkConfirmed(); err != nil {
		return Matches{}, err
	}
	if q.Unique {
		q.MaxCount = c.Live().UniqueQueryCount
	}
	spans, err := c.find(ctx, from, q.ByTag, engine.Search{
		Topic: q.Topic, Key: q.Key, MaxCount: min(max(q.MaxCount, 1), c.Live().QueryCount), MaxBytes: q.MaxBytes,
		Since: time.UnixMilli(q.SinceMillis), Until: time.UnixMilli(min(q.UntilMillis, latestMillis)),
	})
	if err != nil {
		return Matches{}, c.logDamage(err)
	}
	matches, largest := Matches{LogEnd: c.store.LogEnd(), store: c.store, spans: spans}, 0
	if strings.HasPrefix(q.Topic, record.RetryPrefix) {
		matches.reader = &from
	}
	for _, span := range spans {
		size := int(span.To - span.From)
		matches.Bytes, largest = matches.Bytes+size, max(largest, size)
	}
	return matches, from.Memory.Reserve(matches.Bytes + largest)
}

// tagSearchTime bounds a query by tag, so that it is answered before the client gives up.
const tagSearchTime = 2 * time.Second

// find returns where the newest matches lie, in log order. The index has no tags, so for a
// tag it walks the queues, and returns what it has found within tagSearchTime.
func (c *Core) find(ctx context.Context, from Caller, byTag bool, search engine.Search) (spans []record.Span, err error) {
	if !byTag {
		return c.store.Find(from.reading(ctx), search)
	}
	from.Account = nil // a query needs the same rights by tag as by key, and Query and Each check them
	request := SearchRequest{Topic: search.Topic, Selection: Selection{Tag: search.Key, Since: max(search.Since.UnixMilli(), 0), Until: max(search.Until.UnixMilli(), 1)}}
	for deadline, bytes := time.Now().Add(tagSearchTime), 0; time.Now().Before(deadline); {
		request.Limit = search.MaxCount - len(spans)
		step, err := c.Search(ctx, from, request)
		if err != nil {
			return nil, err
		}
		for _, m := range step.Messages {
			if bytes += m.Size; bytes > search.MaxBytes && len(spans) > 0 {
				return spans, nil
			}
			spans = slices.Insert(spans, 0, record.Span{From: m.LogOffset, To: m.LogOffset + int64(m.Size)})
		}
		if request.Cursor = step.Cursor; step.Cursor == "" || len(spans) >= search.MaxCount {
			return spans, nil
		}
	}
	if len(spans) == 0 {
		return nil, fault.New(ErrBusy, "the search for the tag has found nothing within %v; give a shorter span of time, or use silo admin search", tagSearchTime)
	}
	return spans, nil
}

// Each lends the records to use, newest first. It leaves out those that have expired since
// the query, and the retries of leases that the caller may not see.
func (m Matches) Each(use func(record.Record)) error {
	useIfAllowed := func(r record.Record) {
		if m.reader == nil || m.reader.mayRead(r, toLookUp) == nil {
			use(r)
		}
	}
	for _, span := range slices.Backward(m.spans) {
		if err := m.store.Lend(span, useIfAllowed); errors.Is(err, fault.ErrExpired) {
			break
		} else if err != nil {
			return err
		}
	}
	return nil
}
