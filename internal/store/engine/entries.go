package engine

import (
	"context"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/consumequeue"
)

// Entries returns up to count of a queue's entries from an offset on, as its files have them, and
// the queue's range. It returns none if the offset is outside that range, and reads no record.
func (e *Engine) Entries(ctx context.Context, q record.Queue, from int64, count int) ([]consumequeue.Entry, Range, error) {
	if err := e.checkOpen(ctx); err != nil {
		return nil, Range{}, err
	}
	queue, extent := e.fetcher.Extent(q)
	var entries []consumequeue.Entry
	for offset := from; offset >= extent.Min && offset < extent.Max && len(entries) < count; offset++ {
		entry, err := queue.Entry(offset)
		if err != nil {
			return nil, Range{}, err
		}
		entries = append(entries, entry)
	}
	return entries, rangeOf(extent), nil
}
