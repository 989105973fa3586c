package silo

import (
	"time"

	"github.com/silo/silo/internal/recovery"
)

// Stats is a store's state at one moment.
type Stats struct {
	// Readers see the log from LogStart to LogEnd. It is on the disk up to
	// Synced, and so are queues and index up to Checkpointed, from where a
	// recovery would begin.
	LogStart, LogEnd     LogOffset
	Synced, Checkpointed LogOffset
	// The store times of the oldest and the newest record, or zero.
	FirstTime, LastTime time.Time

	Topics, Queues int
	Messages       int64 // that the queues hold

	Segments, IndexFiles int
	// The sizes of the files, as in [Options].
	SegmentBytes, QueueFileBytes int64
	IndexSlots, IndexEntries     int

	// WriteError says why puts are refused, or is nil.
	WriteError error
}

// Stats returns the store's figures. Its cost grows with the number of queues.
func (s *Store) Stats() Stats {
	now, stats := s.surveyed, Stats{WriteError: ErrReadOnly}
	if d := s.dispatcher; d != nil {
		now = recovery.Found{Synced: d.Writer.Synced(), Checkpointed: d.State().Derived.End, LastTime: d.Tip().Time, IndexFiles: len(s.index.Files())}
		stats.WriteError = exported(d.Err())
	}
	start, end, sizes := s.log.Start(), s.log.End(), s.sizes
	stats.LogStart, stats.LogEnd, stats.LastTime = LogOffset(start), LogOffset(end), timeOrZero(now.LastTime)
	stats.Synced, stats.Checkpointed = LogOffset(now.Synced), LogOffset(now.Checkpointed)
	stats.Segments, stats.IndexFiles = int((end-start+sizes.Segment-1)/sizes.Segment), now.IndexFiles
	stats.SegmentBytes, stats.QueueFileBytes = sizes.Segment, sizes.QueueFile
	stats.IndexSlots, stats.IndexEntries = sizes.Index.Slots, sizes.Index.Entries

	reader := s.log.Reader()
	defer reader.Release()
	if first, err := reader.Read(start, 0); err == nil {
		stats.FirstTime = timeOrZero(first.StoreTime())
	}
	var topic string
	for _, extent := range s.queues.Extents(end) {
		if stats.Queues++; extent.Queue.Topic != topic {
			topic = extent.Queue.Topic
			stats.Topics++
		}
		stats.Messages += extent.Max - extent.Min
		for _, lost := range extent.Lost {
			stats.Messages -= lost.To - lost.From
		}
	}
	return stats
}
