// Package fetch gets records by their place in a queue. It checks each against
// the entry that led to it, and waits for those that have not arrived yet.
package fetch

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/commitlog"
	"github.com/silo/silo/internal/store/consumequeue"
)

// Fetcher is the reading side of an open store.
type Fetcher struct {
	Log    *commitlog.Log
	Queues *consumequeue.Set
	Closed <-chan struct{}
	// Refresh, in a read-only store, drops what another process has expired, and the
	// topic too if that process has deleted it.
	Refresh func(topic string)
}

// Extent returns a queue, which is nil if it has never had a message, and what
// readers may see of it.
func (f Fetcher) Extent(q record.Queue) (*consumequeue.Queue, consumequeue.Extent) {
	queue := f.Queues.Get(q)
	if queue == nil {
		return nil, consumequeue.Extent{}
	}
	return queue, queue.Extent(f.Log.End())
}

// Of returns an entry's record, after checking that the record belongs at that queue offset.
func (f Fetcher) Of(reader *commitlog.Reader, queue *consumequeue.Queue, offset int64, entry consumequeue.Entry) (r record.Record, err error) {
	if !entry.Present() || entry == consumequeue.Filler {
		err = queue.Damage(offset, "is missing")
	} else if r, err = reader.Read(entry.LogOffset, int(entry.Size)); err == nil {
		if r.In(queue.Name) && r.QueueOffset() == offset && r.Queued() {
			return r, nil
		}
		err = queue.Damage(offset, "points at another message")
	} else if errors.Is(err, commitlog.ErrNoRecord) {
		err = f.Log.AsDamage(err, entry.LogOffset, "queue "+queue.Name.String())
	} else if errors.Is(err, fault.ErrExpired) {
		err = queue.Damage(offset, "points before the log's start")
	}
	// What looks like damage may have been removed during the read.
	if f.Refresh != nil {
		f.Refresh(queue.Name.Topic)
	}
	if offset < queue.Extent(0).Min || f.Queues.Get(queue.Name) != queue {
		return nil, fault.New(fault.ErrExpired, "offset %d of queue %s has expired, or its topic has been deleted", offset, queue.Name)
	}
	return nil, err
}

// At returns the record at a queue offset, which belongs to the caller, and its entry.
func (f Fetcher) At(queue *consumequeue.Queue, offset int64) (record.Record, consumequeue.Entry, error) {
	entry, err := queue.Entry(offset)
	if err != nil {
		return nil, entry, err
	}
	reader := f.Log.Reader()
	defer reader.Release()
	r, err := f.Of(&reader, queue, offset, entry)
	return r, entry, err
}

// Await reports whether a queue's end has moved away from offset before timeout fired.
func (f Fetcher) Await(ctx context.Context, q record.Queue, offset int64, timeout <-chan time.Time) (bool, error) {
	for {
		changed := f.Queues.Added(q).Next()
		var end int64
		if queue := f.Queues.Get(q); queue != nil {
			changed = queue.Grown.Next()
			if f.Queues.Get(q) != queue {
				continue // it was dropped, and will notify nobody
			}
			end = queue.Extent(math.MaxInt64).Max
			if end > offset {
				// The entry is there, and its record may be waiting for a sync.
				changed = f.Log.Grown.Next()
				end = queue.Extent(f.Log.End()).Max
			}
		}
		if end != offset {
			return true, nil
		}
		select {
		case <-changed:
		case <-timeout:
			return false, nil
		case <-f.Closed:
			return false, fault.ErrClosed
		case <-ctx.Done():
			return false, context.Cause(ctx)
		}
	}
}
