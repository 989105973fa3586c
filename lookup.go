package silo

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/silo/silo/internal/commitlog"
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/keyindex"
	"github.com/silo/silo/internal/record"
)

// Lookup returns the message whose record starts at a log offset. Any other
// offset gives [ErrNotFound] or [ErrExpired], even one inside a body that looks
// like a record. The record belongs to the caller.
func (s *Store) Lookup(ctx context.Context, offset LogOffset) (Record, error) {
	if err := s.usable(ctx); err != nil {
		return Record{}, err
	}
	reader := s.log.Reader()
	defer reader.Release()
	var genuine bool
	r, err := reader.Read(int64(offset), 0)
	if err == nil && r.Queued() {
		genuine, err = s.inItsQueue(&reader, r)
	} else if err == nil && !r.IsCover() && r.Deletes() == "" && s.current(r) {
		// No entry vouches for it, so the records before it must lead there.
		_, err = s.log.Scan(new(commitlog.Scanner), s.log.Segments.Floor(int64(offset)), s.log.End(), func(other record.Record) bool {
			genuine = other.LogOffset() == int64(offset)
			return other.LogOffset() < int64(offset) && ctx.Err() == nil
		})
		err = cmp.Or(err, context.Cause(ctx))
	}
	// An expiry reaches the state first, then the queues, and the log last.
	switch start := max(s.log.Start(), s.state().LogStart); {
	case !genuine && offset >= 0 && int64(offset) < start:
		return Record{}, fault.New(ErrExpired, "log offset %d has expired; the log now starts at %d", offset, start)
	case offset < 0 || errors.Is(err, commitlog.ErrNoRecord) || err == nil && !genuine:
		return Record{}, fault.New(ErrNotFound, "no message is at log offset %d", offset)
	case err != nil:
		return Record{}, exported(err)
	}
	return newRecord(Queue(r.Queue()), r), nil
}

// LookupID is [Store.Lookup] by an offset message id, as [Receipt.ID]
// gives it. To find one by the id that a client made, use [Store.Query].
func (s *Store) LookupID(ctx context.Context, id string) (Record, error) {
	host, offset, err := record.ParseID(id)
	if err != nil {
		return Record{}, err
	}
	r, err := s.Lookup(ctx, LogOffset(offset))
	if err == nil && r.raw.StoreHost() != host {
		return Record{}, fault.New(ErrNotFound, "message %s was stored by %s, and the one at its offset here by %s", id, host, r.raw.StoreHost())
	}
	return r, err
}

// inItsQueue reports whether a record is the one at the queue offset that it
// names. It is not if its topic was deleted, or a later record took the offset.
func (s *Store) inItsQueue(reader *commitlog.Reader, r record.Record) (bool, error) {
	queue, extent := s.source.Extent(r.Queue())
	offset := r.QueueOffset()
	if offset < extent.Min || offset >= extent.Max || extent.Lost.Contains(offset) {
		return false, nil
	}
	entry, err := queue.Entry(offset)
	if err != nil || entry.Present() && entry.LogOffset == r.LogOffset() {
		return err == nil, err
	}
	if _, err = s.source.Of(reader, queue, offset, entry); errors.Is(err, ErrExpired) {
		return false, nil
	}
	return false, err
}

// unrivalled reports whether only Silo has written since a record. It uses no queue
// offset twice, but in a topic that it has deleted.
func (s *Store) unrivalled(r record.Record) bool {
	span, found := s.state().Encoded.Find(r.LogOffset())
	return found && span.To >= s.log.End()
}

// QueryOptions narrows a query. nil is no limits.
type QueryOptions struct {
	// Since and Until bound the store time, to the millisecond, both included.
	// A zero time is no bound.
	Since, Until time.Time
	// MaxCount, if above 0, keeps only that many of the newest.
	MaxCount int
}

// Candidates are taken from the index in batches that start at this size and
// double, since each search walks its chains from their heads.
const firstCandidates = 64

// Query returns, in log order and once each, the messages of a topic that have
// exactly that key, or that id in their UNIQ_KEY property. With a
// [CorruptionError] come all those that could be read. The records belong to the
// caller, and are all in memory at once: bound a common key with opts.
func (s *Store) Query(ctx context.Context, topic, key string, opts *QueryOptions) ([]Record, error) {
	if err := s.usable(ctx); err != nil {
		return nil, err
	}
	q := query{store: s, topic: topic, key: key, limit: math.MaxInt, reader: s.log.Reader(), search: keyindex.Search{
		Hash:  record.KeyHash([]byte(topic), []byte(key)),
		Since: math.MinInt64, Until: math.MaxInt64, Before: s.log.End(), Limit: firstCandidates,
	}}
	defer q.reader.Release()
	if opts != nil {
		if !opts.Since.IsZero() {
			q.search.Since = opts.Since.UnixMilli()
		}
		if !opts.Until.IsZero() {
			q.search.Until = opts.Until.UnixMilli()
		}
		if opts.MaxCount > 0 {
			q.limit = opts.MaxCount
		}
	}
	if err := cmp.Or(q.searchIndex(ctx), q.scanUnindexed(ctx)); err != nil {
		return nil, exported(err)
	}
	slices.SortFunc(q.found, func(a, b Record) int { return cmp.Compare(a.LogOffset, b.LogOffset) })
	q.found = slices.CompactFunc(q.found, func(a, b Record) bool { return a.LogOffset == b.LogOffset })
	return q.found[max(len(q.found)-q.limit, 0):], exported(q.damage)
}

// query is one Query under way.
type query struct {
	store      *Store
	topic, key string
	limit      int
	search     keyindex.Search
	reader     commitlog.Reader

	found  []Record
	damage error // the first
}

// tolerate keeps damage for the end, and passes over what has expired.
func (q *query) tolerate(err error) error {
	if _, damage := errors.AsType[*fault.Corruption](err); damage {
		q.damage = cmp.Or(q.damage, err)
		return nil
	} else if errors.Is(err, ErrExpired) {
		return nil
	}
	return err
}

func (q *query) matches(r record.Record) bool {
	return string(r.Topic()) == q.topic && r.StoreTime() >= q.search.Since && r.StoreTime() <= q.search.Until &&
		r.Indexed() && r.Properties().Labels().HasKey(q.key)
}

func (q *query) keep(r record.Record) (err error) {
	current := q.store.current(r)
	if r.Queued() && !q.store.unrivalled(r) {
		current, err = q.store.inItsQueue(&q.reader, r)
	}
	if current {
		q.found = append(q.found, newRecord(Queue{Topic: q.topic, ID: r.QueueID()}, r))
	}
	return q.tolerate(err)
}

func (q *query) searchIndex(ctx context.Context) error {
	for search := q.search; ; search.Limit *= 2 {
		search.From = q.store.log.Start()
		offsets, err := q.store.index.Search(search)
		if err != nil {
			if q.store.noticeExpiry(); q.store.log.Start() > search.From {
				search.Limit /= 2
				continue
			}
		}
		if err := q.tolerate(err); err != nil {
			return err
		}
		for _, offset := range offsets {
			if len(q.found) == q.limit || offset < q.store.log.Start() {
				return nil
			}
			r, err := q.reader.Read(offset, 0)
			if err != nil {
				err = q.tolerate(q.store.log.Misled(err, offset, "the key index"))
			} else if q.matches(r) {
				err = q.keep(r)
			}
			if err = cmp.Or(err, ctx.Err()); err != nil {
				return err
			}
			search.Before = offset
		}
		if len(offsets) < search.Limit {
			return nil
		}
	}
}

// scanUnindexed reads the parts of the log that a read-only store's index lacks.
func (q *query) scanUnindexed(ctx context.Context) error {
	if q.store.surveyed == nil {
		return nil
	}
	for _, span := range q.store.surveyed.Unindexed.Clip(q.store.log.Start(), math.MaxInt64) {
		var failure error
		_, err := q.store.log.Scan(new(commitlog.Scanner), span.From, span.To, func(r record.Record) bool {
			if q.matches(r) {
				failure = q.keep(bytes.Clone(r))
			}
			return failure == nil && ctx.Err() == nil
		})
		if err := cmp.Or(failure, q.tolerate(err), context.Cause(ctx)); err != nil {
			return err
		}
	}
	return nil
}
