package engine

import (
	"context"
	"errors"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/consumequeue"
	"github.com/silo/silo/internal/store/fetch"
)

// Range is the queue offsets from Min up to, but not including, Max.
type Range struct {
	Min, Max int64
}

func rangeOf(extent consumequeue.Extent) Range { return Range{Min: extent.Min, Max: extent.Max} }

// Range returns the offsets that a queue holds for readers.
func (e *Engine) Range(q record.Queue) Range {
	_, extent := e.fetcher.Extent(q)
	return rangeOf(extent)
}

// Queues returns every queue that has had a message, by topic and then id.
func (e *Engine) Queues() []consumequeue.Extent { return e.queues.Extents(e.log.End()) }

// QueuesOf is Queues for one topic.
func (e *Engine) QueuesOf(topic string) []consumequeue.Extent {
	return e.queues.ExtentsOf(topic, e.log.End())
}

// Fetcher returns the reading side of the store, for reads that are not traffic.
func (e *Engine) Fetcher() fetch.Fetcher { return e.fetcher }

// OffsetAt returns the offset of a queue's first message that was stored at t or
// later, to the millisecond, or the queue's Max if there is none.
func (e *Engine) OffsetAt(ctx context.Context, q record.Queue, t time.Time) (int64, error) {
	if err := e.checkOpen(ctx); err != nil {
		return 0, err
	}
	queue, extent := e.fetcher.Extent(q)
	intactFrom := func(offset int64) int64 {
		if lost, found := extent.Lost.Find(offset); found {
			return lost.To
		}
		return offset
	}
	reader := e.log.Reuser()
	defer reader.Release()
	read := func(offset int64) (record.Record, error) {
		entry, err := queue.Entry(offset)
		if err == nil {
			err = fetch.Admit(ctx, int(entry.Size))
		}
		if err != nil {
			return nil, err
		}
		return e.fetcher.Of(&reader, queue, offset, entry)
	}
	from, to := extent.Min, extent.Max
	for from < to {
		middle := from + (to-from)/2
		probe := intactFrom(middle)
		if probe >= to {
			to = middle
			continue
		}
		r, err := read(probe)
		if err != nil && !errors.Is(err, fault.ErrExpired) {
			return 0, err
		}
		if err != nil || r.StoreTime() < t.UnixMilli() {
			from = probe + 1
		} else {
			to = middle
		}
	}
	held := e.Range(q) // it may have changed meanwhile
	return min(max(intactFrom(from), held.Min), held.Max), nil
}

// DeleteTopic removes a topic's queues, its consumer offsets and leases, and its delayed
// messages, timers and retries that still wait. It returns once that is durable.
func (e *Engine) DeleteTopic(ctx context.Context, topic string) error {
	switch err := e.checkWritable(ctx); {
	case err != nil:
		return err
	case !record.StorableTopic(topic):
		return record.ValidateTopic(topic)
	case topic == record.ScheduleTopic || topic == record.TimerTopic:
		return fault.Invalid("the topic %s is the store's own, and can't be deleted", topic)
	}
	if err := e.dispatcher.DeleteTopic(ctx, topic, e.now().UnixMilli()); err != nil {
		return err
	}
	// The tombstone has decided that none of these is delivered. This makes the counts say so.
	if err := e.timers.Refresh(ctx); err != nil {
		return err
	}
	return e.leases.DiscardRetries(ctx, topic)
}

// noticeRemovals is a read-only store's [fetch.Fetcher.Refresh].
func (e *Engine) noticeRemovals(topic string) {
	e.noticeExpiry()
	if state, _ := e.dir.ReadState(); state != nil && state.DeletedBefore(topic) > e.State().DeletedBefore(topic) {
		e.queues.Drop(topic)
	}
}

// notDeleted reports whether a record has not been deleted with its topic.
func (e *Engine) notDeleted(r record.Record) bool {
	state := e.State()
	return len(state.Deleted) == 0 || r.LogOffset() >= state.DeletedBefore(string(r.Topic()))
}
