package engine

import (
	"sync/atomic"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/delay"
	"github.com/silo/silo/internal/store/meter"
	"github.com/silo/silo/internal/store/recovery"
	"github.com/silo/silo/internal/vfs"
)

// Stats is a store's state and traffic. Counts run from when it was opened.
type Stats struct {
	LogStart, LogEnd               int64
	Appended, Synced, Checkpointed int64
	FirstTime, LastTime            time.Time

	Topics, Queues                           int
	Messages, Delayed, Timers, Undeliverable int64
	// DelayedByLevel has the offsets that wait, for each level that has had a message.
	DelayedByLevel map[int]Range

	Segments, IndexFiles         int
	SegmentBytes, QueueFileBytes int64
	IndexSlots, IndexEntries     int
	DiskUsed, DiskFree           int64
	ExpiredBytes, ForcedBytes    int64
	QueueDisk                    vfs.Space // the disk of the store's directory

	Puts, Gets                            Traffic
	FailedPuts                            int64
	PutsByTopic, GetsByTopic, GetsByGroup map[string]Traffic
	PutTimes, GetTimes, SyncTimes         meter.Histogram
	// LockWait is how long these figures had to wait for the append lock, as a put would have.
	LockWait time.Duration

	Replication ReplicationStats
	WriteError  error
}

// Traffic sums up calls of one kind.
type Traffic = meter.Reading

// Stats returns the store's figures. Its cost grows with the number of queues.
func (e *Engine) Stats() Stats {
	stats := e.writerStats()
	start, end, sizes := e.log.Start(), e.log.End(), e.State().Sizes
	stats.LogStart, stats.LogEnd = min(start, end), end
	stats.Appended = max(stats.Appended, stats.LogEnd)
	stats.Segments = int(max(end-start+sizes.Segment-1, 0) / sizes.Segment)
	stats.SegmentBytes, stats.QueueFileBytes = sizes.Segment, sizes.QueueFile
	stats.IndexSlots, stats.IndexEntries = sizes.Index.Slots, sizes.Index.Entries
	if space, err := e.log.Segments.Space(); err == nil {
		stats.DiskUsed, stats.DiskFree = space.Used, space.Free
	}
	stats.QueueDisk, _ = e.dir.FS.Space(e.dir.Path) // the zero Space stands for unknown
	stats.DelayedByLevel = map[int]Range{}

	reader := e.log.Reader()
	defer reader.Release()
	if first, err := reader.Read(start, 0); err == nil {
		stats.FirstTime = record.Time(first.StoreTime())
	}
	var topic string
	for _, extent := range e.queues.Extents(end) {
		stats.Queues++
		if extent.Queue.Topic != topic {
			topic = extent.Queue.Topic
			stats.Topics++
		}
		stats.Messages += extent.Len()
		if level := extent.Queue.ID + 1; topic == record.ScheduleTopic {
			stats.DelayedByLevel[level] = Range{Min: e.Delivered(level), Max: extent.Max}
		}
	}
	stats.Puts, stats.PutTimes, stats.PutsByTopic = e.traffic.puts.Read()
	stats.Gets, stats.GetTimes, stats.GetsByTopic = e.traffic.gets.Read()
	_, _, stats.GetsByGroup = e.traffic.groups.Read()
	stats.Delayed, stats.Timers = delay.Backlog(e.fetcher, e.Delivered), e.countTimers()
	stats.FailedPuts = e.traffic.failedPuts.Load()
	return stats
}

// writerStats returns the figures that the writer keeps. A read-only store has them from its survey.
func (e *Engine) writerStats() Stats {
	var stats Stats
	var now recovery.Found
	if d := e.dispatcher; d == nil {
		now, stats.WriteError = e.surveyed.Found, fault.ErrReadOnly
	} else {
		began := time.Now()
		tip := d.Tip()
		stats.LockWait = time.Since(began)
		now = recovery.Found{Synced: d.Writer.Synced(), Checkpointed: d.State().Derived.End, LastTime: tip.Time, IndexFiles: len(e.index.Files())}
		stats.Appended, stats.WriteError = d.Writer.Appended(), d.Err()
		stats.SyncTimes = d.Writer.SyncTimes.Histogram()
		stats.Replication = e.ReplicationStats()
		stats.Undeliverable = e.delivery.Skipped.Load() + e.timers.Undeliverable.Load() + e.leases.Undeliverable.Load()
		stats.ExpiredBytes, stats.ForcedBytes = e.retention.Expired.Load(), e.retention.Forced.Load()
	}
	stats.Synced, stats.Checkpointed = now.Synced, now.Checkpointed
	stats.LastTime, stats.IndexFiles = record.Time(now.LastTime), now.IndexFiles
	return stats
}

// traffic counts the calls of a store.
type traffic struct {
	puts, gets, groups meter.Table
	failedPuts         atomic.Int64
}

// DrainStored passes on what has entered a topic since the last call, by puts, deliveries
// and replication. See [meter.Table.Drain]. The store must be writable.
func (e *Engine) DrainStored(topic string, use func(topic string, c meter.Counts)) {
	e.traffic.puts.Drain(topic, use)
	e.dispatcher.Relayed.Drain(topic, use)
}

// countFailure counts a failed put, unless err is nil, and returns err.
func (t *traffic) countFailure(err error) error {
	if err != nil {
		t.failedPuts.Add(1)
	}
	return err
}

// statusLogger returns a periodic task that logs what has happened since its last run, if anything has.
func (e *Engine) statusLogger() func() error {
	var last Stats
	return func() error {
		now := e.Stats()
		if now.Puts.Calls+now.Gets.Messages+now.FailedPuts != last.Puts.Calls+last.Gets.Messages+last.FailedPuts {
			e.options.Logger.Info("the last minute",
				"put", now.Puts.Messages-last.Puts.Messages, "putBytes", now.Puts.Bytes-last.Puts.Bytes, "failedPuts", now.FailedPuts-last.FailedPuts,
				"got", now.Gets.Messages-last.Gets.Messages, "gotBytes", now.Gets.Bytes-last.Gets.Bytes,
				"unsyncedBytes", now.Appended-now.Synced, "delayed", now.Delayed, "timers", now.Timers, "diskFree", now.DiskFree)
		}
		last = now
		return nil
	}
}
