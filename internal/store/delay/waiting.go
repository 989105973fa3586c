package delay

import (
	"errors"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/consumequeue"
	"github.com/silo/silo/internal/store/fetch"
)

// Backlog returns how many messages are waiting, whether or not they are due.
func Backlog(fetcher fetch.Fetcher, delivered func(level int) int64) (n int64) {
	for _, queue := range fetcher.Queues.Levels() {
		extent := queue.Extent(fetcher.Log.End()).From(delivered(queue.Name.ID + 1))
		n += extent.Len()
	}
	return n
}

// Due returns when a delayed message is due by the wall clock, in Unix milliseconds.
func Due(r record.Record, entry consumequeue.Entry, levels record.DelayLevels) int64 {
	if entry.TagCode >= r.StoreTime() {
		return entry.TagCode
	}
	return r.StoreTime() + levels[min(r.QueueID(), len(levels)-1)].Milliseconds()
}

// EachWaiting calls visit with each waiting message and its due time, or with the error
// from reading it, until visit returns false. The records belong to the caller.
func EachWaiting(fetcher fetch.Fetcher, levels record.DelayLevels, delivered func(level int) int64, visit func(r record.Record, due int64, err error) bool) {
	for _, queue := range fetcher.Queues.Levels() {
		extent := queue.Extent(fetcher.Log.End()).From(delivered(queue.Name.ID + 1))
		for offset := extent.Min; offset < extent.Max; offset++ {
			if extent.Lost.Contains(offset) {
				continue
			}
			var due int64
			r, entry, err := fetcher.At(queue, offset)
			if err == nil {
				due = Due(r, entry, levels)
			}
			if !errors.Is(err, fault.ErrExpired) && !visit(r, due, err) {
				return
			}
		}
	}
}
