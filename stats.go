package silo

import (
	"time"

	"github.com/silo/silo/internal/store/engine"
)

// Stats is a store's state and traffic. Counts run from when it was opened.
type Stats struct {
	// Readers see the log from LogStart to LogEnd. Puts have been appended up to
	// Appended. The log is on the disk up to Synced, and so are queues and index
	// up to Checkpointed, from where a recovery would begin.
	LogStart, LogEnd               LogOffset
	Appended, Synced, Checkpointed LogOffset
	// The store times of the oldest and the newest record, or zero.
	FirstTime, LastTime time.Time

	Topics, Queues int
	Messages       int64 // that the queues hold
	// Delayed and Timers count the messages that wait for their delay level and for their
	// time. Timers is -1 if a read-only store would have to read over 256 MiB of log to
	// count them, as in a large directory that RocketMQ has written.
	Delayed, Timers int64
	// Undeliverable counts the delayed messages that were skipped as damaged, and the timers
	// and jobs that could not be read when their turn came. Those are tried again.
	Undeliverable int64

	Segments, IndexFiles int
	// The sizes of the files, as in [Options].
	SegmentBytes, QueueFileBytes int64
	IndexSlots, IndexEntries     int
	// The space on the emptiest of the log's disks, in bytes.
	DiskUsed, DiskFree int64
	// ExpiredBytes is how much of the log retention has removed, and ForcedBytes
	// how much of that only because of [Retention.ForcePercent].
	ExpiredBytes, ForcedBytes int64

	// Puts counts those that succeeded. A delayed or timed message counts under the
	// topic in which it waits, and its delivery not at all.
	Puts, Gets Traffic
	FailedPuts int64
	// These have 16,384 names each at most. Groups are those of [GetOptions].
	PutsByTopic, GetsByTopic, GetsByGroup map[string]Traffic

	Replication ReplicationStats

	// WriteError is the reason why puts are refused, or is nil.
	WriteError error
}

// Traffic sums up calls of one kind.
type Traffic struct {
	Calls, Messages, Bytes int64
	// Elapsed is the time that all of them took, without a get's wait for messages.
	Elapsed time.Duration
	// Half of the calls took less than P50, and so on. Each is rounded up, to
	// twice the true value at most.
	P50, P99, P999 time.Duration
}

// Stats returns the store's figures. Puts go on while they are read, so they need
// not add up exactly. Its cost grows with the number of queues.
func (s *Store) Stats() Stats {
	e := s.engine().Stats()
	return Stats{
		LogStart: LogOffset(e.LogStart), LogEnd: LogOffset(e.LogEnd),
		Appended: LogOffset(e.Appended), Synced: LogOffset(e.Synced), Checkpointed: LogOffset(e.Checkpointed),
		FirstTime: e.FirstTime, LastTime: e.LastTime,
		Topics: e.Topics, Queues: e.Queues, Messages: e.Messages, Delayed: e.Delayed, Timers: e.Timers, Undeliverable: e.Undeliverable,
		Segments: e.Segments, IndexFiles: e.IndexFiles,
		SegmentBytes: e.SegmentBytes, QueueFileBytes: e.QueueFileBytes, IndexSlots: e.IndexSlots, IndexEntries: e.IndexEntries,
		DiskUsed: e.DiskUsed, DiskFree: e.DiskFree, ExpiredBytes: e.ExpiredBytes, ForcedBytes: e.ForcedBytes,
		Puts: Traffic(e.Puts), Gets: Traffic(e.Gets), FailedPuts: e.FailedPuts,
		PutsByTopic: trafficByName(e.PutsByTopic), GetsByTopic: trafficByName(e.GetsByTopic), GetsByGroup: trafficByName(e.GetsByGroup),
		Replication: newReplicationStats(e.Replication), WriteError: exported(e.WriteError),
	}
}

func trafficByName(readings map[string]engine.Traffic) map[string]Traffic {
	byName := make(map[string]Traffic, len(readings))
	for name, reading := range readings {
		byName[name] = Traffic(reading)
	}
	return byName
}
