package silo

import (
	"context"
	"time"

	"github.com/silo/silo/internal/consumequeue"
	"github.com/silo/silo/internal/record"
)

// Queue names one of a topic's queues. It needs no creating: the first message
// put to it does that.
type Queue struct {
	// Topic has up to 127 letters, digits and characters of %|_-.
	Topic string
	// ID is from 0.
	ID int
}

// String returns "topic/id".
func (q Queue) String() string { return record.Queue(q).String() }

// QueueOffset is a message's number within its queue, from 0.
type QueueOffset int64

// LogOffset is the position of a record's first byte in the log.
type LogOffset int64

// Range is the queue offsets from Min up to, but not including, Max.
type Range struct {
	Min, Max QueueOffset
}

// QueueRange is a Range of one queue.
type QueueRange struct {
	Queue Queue
	Range
}

func rangeOf(extent consumequeue.Extent) Range {
	return Range{Min: QueueOffset(extent.Min), Max: QueueOffset(extent.Max)}
}

func queueRanges(extents []consumequeue.Extent) (ranges []QueueRange) {
	for _, extent := range extents {
		ranges = append(ranges, QueueRange{Queue: Queue(extent.Queue), Range: rangeOf(extent)})
	}
	return ranges
}

// extent returns a queue, which is nil if it has never had a message, and what
// readers may see of it.
func (s *Store) extent(q Queue) (*consumequeue.Queue, consumequeue.Extent) {
	queue := s.queues.Get(record.Queue(q))
	if queue == nil {
		return nil, consumequeue.Extent{}
	}
	return queue, queue.Extent(s.log.End())
}

// Range returns the offsets that a queue holds. Max is that of its next message.
func (s *Store) Range(q Queue) Range {
	_, extent := s.extent(q)
	return rangeOf(extent)
}

// Queues returns every queue that has had a message, by topic and then id.
func (s *Store) Queues() []QueueRange { return queueRanges(s.queues.Extents(s.log.End())) }

// OffsetAt returns the offset of a queue's first message that was stored at t or
// later, to the millisecond, or the queue's Max if there is none.
func (s *Store) OffsetAt(ctx context.Context, q Queue, t time.Time) (QueueOffset, error) {
	if err := s.usable(ctx); err != nil {
		return 0, err
	}
	queue, extent := s.extent(q)
	intactFrom := func(offset int64) int64 {
		if lost, found := extent.Lost.Find(offset); found {
			return lost.To
		}
		return offset
	}
	reader := s.log.Reader()
	defer reader.Release()
	from, to := extent.Min, extent.Max
	for from < to {
		middle := from + (to-from)/2
		probe := intactFrom(middle)
		if probe >= to {
			to = middle
			continue
		}
		r, err := s.readAt(&reader, queue, probe)
		if err != nil {
			return 0, exported(err)
		}
		if r.StoreTime() < t.UnixMilli() {
			from = probe + 1
		} else {
			to = middle
		}
	}
	return QueueOffset(intactFrom(from)), nil
}
