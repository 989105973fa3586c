package engine

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/commitlog"
	"github.com/silo/silo/internal/store/fetch"
	"github.com/silo/silo/internal/store/keyindex"
	"github.com/silo/silo/internal/vfs"
)

// Search is a query by key, with the fields of silo.QueryOptions.
type Search struct {
	Topic, Key   string
	Since, Until time.Time
	MaxCount     int
	// MaxBytes, if above 0, keeps only the newest records that fit, and one at least.
	MaxBytes int
	// Within, unless it is zero, keeps only the records that start in that part of the log.
	Within record.Span
}

// Candidates are taken from the index in batches that start at this size and
// double, since each search walks its chains from their heads.
const firstCandidates = 64

// Match is a message that a search has found.
type Match struct {
	record.Span               // of the log
	Record      record.Record // nil unless the search keeps its records
}

// Query returns the messages that match, in log order. If it meets damage, it returns
// all those that could be read, and the error.
func (e *Engine) Query(ctx context.Context, search Search) ([]Match, error) {
	if err := e.checkOpen(ctx); err != nil {
		return nil, err
	}
	matches, _, err := e.search(ctx, search, true)
	return matches, err
}

// Lend calls use with the record at a span that Find has returned. The record is valid only during the call.
func (e *Engine) Lend(span record.Span, use func(record.Record)) error {
	reader := e.log.Lender()
	defer reader.Release()
	r, err := reader.Read(span.From, int(span.To-span.From))
	if err != nil {
		return err
	}
	return vfs.Guard(func() error {
		use(r)
		return nil
	})
}

// Find is Query for a caller that takes the records one at a time: it returns where they lie.
func (e *Engine) Find(ctx context.Context, search Search) ([]record.Span, error) {
	spans, _, err := e.FindSome(ctx, search)
	return spans, err
}

// FindSome is Find that also reports whether MaxCount or MaxBytes may have left older matches out.
func (e *Engine) FindSome(ctx context.Context, search Search) (spans []record.Span, more bool, err error) {
	if err := e.checkOpen(ctx); err != nil {
		return nil, false, err
	}
	return e.find(ctx, search)
}

// find is FindSome that still works while the store is closing.
func (e *Engine) find(ctx context.Context, search Search) (spans []record.Span, more bool, err error) {
	matches, more, err := e.search(ctx, search, false)
	for _, m := range matches {
		spans = append(spans, m.Span)
	}
	return spans, more, err
}

// search returns the matches in log order. Unless it keeps their records, it holds one at a time.
func (e *Engine) search(ctx context.Context, search Search, keepRecords bool) (matches []Match, more bool, err error) {
	q := query{engine: e, Search: search, keepRecords: keepRecords, reader: e.log.Lender(), search: keyindex.Search{
		Hash:  record.KeyHash([]byte(search.Topic), []byte(search.Key)),
		Since: math.MinInt64, Until: math.MaxInt64, Before: e.log.End(), Limit: firstCandidates,
	}}
	if keepRecords {
		q.reader = e.log.Reader()
	}
	defer q.reader.Release()
	if !q.Since.IsZero() {
		q.search.Since = q.Since.UnixMilli()
	}
	if !q.Until.IsZero() {
		q.search.Until = q.Until.UnixMilli()
	}
	if q.Within != (record.Span{}) {
		q.search.Before = min(q.search.Before, q.Within.To)
	}
	if q.MaxCount <= 0 {
		q.MaxCount = math.MaxInt
	}
	if err := q.searchIndex(ctx); err != nil {
		return nil, false, err
	}
	if err := q.scanUnindexed(ctx); err != nil {
		return nil, false, err
	}
	slices.SortFunc(q.found, func(a, b Match) int { return cmp.Compare(a.From, b.From) })
	q.found = slices.CompactFunc(q.found, func(a, b Match) bool { return a.From == b.From })
	return q.found[max(len(q.found)-q.MaxCount, 0):], q.cut || len(q.found) > q.MaxCount, q.damage
}

// query is one search under way.
type query struct {
	Search
	engine      *Engine
	keepRecords bool
	search      keyindex.Search
	reader      commitlog.Reader

	found  []Match
	bytes  int   // of those found
	damage error // the first
	cut    bool  // a limit has ended the search of the index
}

// tolerate lets the search go on after damage, which is returned at its end, and after
// a record that has expired. It returns any other error.
func (q *query) tolerate(err error) error {
	if _, damage := errors.AsType[*fault.Corruption](err); damage {
		q.damage = cmp.Or(q.damage, err)
		return nil
	} else if errors.Is(err, fault.ErrExpired) {
		return nil
	}
	return err
}

func (q *query) matches(r record.Record) bool {
	return string(r.Topic()) == q.Topic && r.StoreTime() >= q.search.Since && r.StoreTime() <= q.search.Until &&
		r.Indexed() && r.Properties().Labels().HasKey(q.Key)
}

func (q *query) keep(r record.Record) (err error) {
	found := Match{Span: record.Span{From: r.LogOffset(), To: r.LogOffset() + int64(len(r))}}
	if q.keepRecords {
		found.Record = r
	}
	current := q.engine.notDeleted(r)
	if r.Queued() && !q.engine.onlySiloWroteSince(r) {
		current, err = q.engine.inItsQueue(&q.reader, r)
	}
	if current {
		q.found, q.bytes = append(q.found, found), q.bytes+len(r)
	}
	return q.tolerate(err)
}

func (q *query) searchIndex(ctx context.Context) error {
	for search := q.search; ; search.Limit *= 2 {
		search.From = max(q.engine.log.Start(), q.Within.From)
		offsets, err := q.engine.index.Search(search)
		if err != nil {
			q.engine.noticeExpiry()
			if q.engine.log.Start() > search.From {
				search.Limit /= 2
				continue
			}
		}
		if err := q.tolerate(err); err != nil {
			return err
		}
		for _, offset := range offsets {
			if offset < max(q.engine.log.Start(), q.Within.From) {
				return nil
			} else if len(q.found) == q.MaxCount {
				q.cut = true
				return nil
			}
			if q.MaxBytes > 0 {
				size := q.engine.fetcher.SizeAt(offset)
				if len(q.found) > 0 && q.bytes+size > q.MaxBytes {
					q.cut = true
					return nil
				} else if err := fetch.Admit(ctx, size); err != nil {
					return err
				}
			}
			if err := q.examine(offset); err != nil {
				return err
			} else if err := ctx.Err(); err != nil {
				return err
			}
			search.Before = offset
		}
		if len(offsets) < search.Limit {
			return nil
		}
	}
}

// examine keeps the record at a log offset, if it matches.
func (q *query) examine(offset int64) error {
	if !q.keepRecords {
		defer q.reader.Release() // or it would hold every segment that it has lent from
	}
	r, err := q.reader.Read(offset, 0)
	if err != nil {
		return q.tolerate(q.engine.log.AsDamage(err, offset, "the key index"))
	}
	return vfs.Guard(func() error {
		if !q.matches(r) {
			return nil
		}
		return q.keep(r)
	})
}

// scanUnindexed reads the parts of the log that a read-only store's index lacks.
func (q *query) scanUnindexed(ctx context.Context) error {
	if q.engine.surveyed == nil {
		return nil
	}
	for _, span := range q.engine.surveyed.Unindexed.Clip(q.engine.log.Start(), math.MaxInt64) {
		var failure error
		_, err := q.engine.log.Scan(new(commitlog.Scanner), span.From, span.To, func(r record.Record) bool {
			if at := r.LogOffset(); q.matches(r) && (q.Within == record.Span{} || q.Within.From <= at && at < q.Within.To) {
				failure = q.keep(bytes.Clone(r))
			}
			return failure == nil && ctx.Err() == nil
		})
		err = q.tolerate(err)
		if err := cmp.Or(failure, err, context.Cause(ctx)); err != nil {
			return err
		}
	}
	return nil
}

// onlySiloWroteSince reports whether Silo has written all of the log from a record on.
// Silo uses no queue offset twice, except in a topic that it has deleted.
func (e *Engine) onlySiloWroteSince(r record.Record) bool {
	span, found := e.State().Encoded.Find(r.LogOffset())
	return found && span.To >= e.log.End()
}
