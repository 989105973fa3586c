package writer

import (
	"context"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/checkpoint"
)

// This file is the write path of a replica, whose records have their offsets
// already. One goroutine at a time calls Begin and Copy.

// ErrCopying refuses what would make a replica's log differ from its master's.
var ErrCopying = fault.New(fault.ErrReadOnly, "the store is a replica, and takes messages only from its master; put them there, or promote it")

// maxJump bounds the lost offsets before one record, each of which takes an entry.
const maxJump = 1 << 22

// Hold refuses Append until Release.
func (d *Dispatcher) Hold() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.held = true
	d.confirmation.moved.Notify()
}

// Follow refuses Append, and allows Copy.
func (d *Dispatcher) Follow() error {
	d.Hold()
	if d.State().Sharing.Role == checkpoint.Replica {
		return nil
	}
	return d.Share(checkpoint.Sharing{Role: checkpoint.Replica, End: d.Tip().End})
}

// Copied reports whether a replica's log has grown since the store became a replica.
func (d *Dispatcher) Copied() bool { return d.State().Sharing.End < d.Tip().End }

// Promote undoes Follow, also that of an earlier process. Append stays refused until
// Release. No Copy may be under way.
func (d *Dispatcher) Promote() error {
	if d.State().Sharing.Role != checkpoint.Replica {
		return nil
	}
	end := d.Tip().End
	err := d.updateWithRoom(func(state *checkpoint.State) {
		state.Sharing = checkpoint.Sharing{Role: checkpoint.Master, End: end}
		state.Encoded = state.Encoded.With(end, checkpoint.Unbounded)
	})
	d.config.Log.SetEncoded(d.State().Encoded)
	return err
}

// Release allows Append. now is the wall clock time, which decides when the
// delayed messages that were copied are due.
func (d *Dispatcher) Release(now time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.held {
		d.held, d.arrivals = false, newArrivals(now, d.tip.End)
	}
}

// Share durably records what other stores may hold of the log.
func (d *Dispatcher) Share(sharing checkpoint.Sharing) error {
	if d.State().Sharing == sharing {
		return nil
	}
	return d.updateWithRoom(func(state *checkpoint.State) { state.Sharing = sharing })
}

// Empty reports whether the store has never had a record.
func (d *Dispatcher) Empty() bool {
	return d.Writer.Appended() == d.config.Log.Start() && len(d.config.Queues.All()) == 0
}

// Begin makes the log of an empty store start at a later segment.
func (d *Dispatcher) Begin(start int64) error {
	d.checkpointMu.Lock()
	defer d.checkpointMu.Unlock()
	d.markMu.Lock()
	defer d.markMu.Unlock()
	log := d.config.Log
	if start == log.Start() {
		return nil
	}
	// A recovery takes the first file for the log's start.
	if err := log.Segments.Remove(log.Start()); err != nil {
		return err
	}
	d.Writer.MoveTo(log.Start())
	tip := checkpoint.Tip{End: start, Last: checkpoint.NoRecord}
	if err := d.update(func(state *checkpoint.State) {
		state.LogStart, state.Swept, state.Mark, state.Derived = start, start, tip, tip
	}); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.tip = tip
	d.showConfirmed()
	d.Writer.MoveTo(start)
	return nil
}

// Copy appends a record that has passed its check, at the log's end or at the
// start of the next segment. sealed is true if it has a valid whole-record CRC. b is
// a work buffer, and remembers the last record's topic.
func (d *Dispatcher) Copy(ctx context.Context, b *Batch, r record.Record, sealed bool) error {
	d.copyMu.Lock()
	defer d.copyMu.Unlock()
	item := b.describe(r, d.State().DelayLevels)
	if err := d.admit(ctx, false); err != nil {
		return err
	}
	needs := [record.ServiceCount]bool{record.Timers: r.Needs(record.Timers), record.Leases: r.Needs(record.Leases)}
	for service, needed := range needs {
		if !needed {
			continue
		}
		if err := d.recordUse(record.Service(service)); err != nil {
			return err
		}
	}
	if sealed {
		b.Delivers, b.deletes = r.Delivers(), r.Deletes()
	} else if err := d.endEncodedSpan(item.LogOffset); err != nil {
		return err
	}
	// As on the master, leases must learn of a deletion before they see a later record for that topic.
	b.afterDeletions = needs[record.Leases]
	if err := d.lockFor(ctx, b); err != nil {
		return err
	}
	for item.queued && d.config.Queues.Next(item.Queue) != item.QueueOffset {
		d.mu.Unlock()
		if err := d.jump(ctx, item); err != nil {
			return err
		}
		d.mu.Lock()
	}
	defer d.mu.Unlock()
	if d.closed {
		return fault.ErrClosed
	}
	if err := d.Writer.PlaceAt(item.LogOffset, len(r), false); err != nil {
		return err
	}
	if item.queued {
		item.target = d.config.Queues.Ensure(item.Queue)
		item.target.Claim()
	}
	if b.Delivers.Level > 0 && b.Delivers.Offset >= d.config.Queues.Next(record.LevelQueue(b.Delivers.Level)) {
		b.Delivers = record.ScheduleSlot{} // the delayed message lies before this log's start
	}
	return d.countRelayed(b, d.commit(b, r))
}

// describe sets the batch up for a single record, which it does not copy.
func (b *Batch) describe(r record.Record, levels record.DelayLevels) *Item {
	var topic string
	if len(b.Items) > 0 {
		topic = b.Items[0].Queue.Topic
	}
	if topic != string(r.Topic()) {
		topic = string(r.Topic())
	}
	item := Item{Queue: record.Queue{Topic: topic, ID: r.QueueID()}, QueueOffset: r.QueueOffset(), LogOffset: r.LogOffset(), Size: len(r), queued: r.Queued()}
	item.route, b.hashes = r.Route(levels, b.hashes[:0])
	item.keys = len(b.hashes)
	b.Items, b.StoreTime, b.Delivers, b.deletes = append(b.Items[:0], item), r.StoreTime(), record.ScheduleSlot{}, ""
	return &b.Items[0]
}

// endEncodedSpan ends the part of the log in which each record must have a
// whole-record CRC. Up to the first record without one, a replica requires that CRC
// as a master does, so a copy of Silo's log is as well protected as the original.
func (d *Dispatcher) endEncodedSpan(offset int64) error {
	if !d.State().Encoded.Contains(offset) {
		return nil
	}
	err := d.update(func(state *checkpoint.State) { state.Encoded = state.Encoded.Clip(0, offset) })
	d.config.Log.SetEncoded(d.State().Encoded)
	return err
}

// jump moves a queue's end to the offset of a record that does not continue it.
func (d *Dispatcher) jump(ctx context.Context, item *Item) error {
	queues := d.config.Queues
	queue := queues.Get(item.Queue)
	if queue == nil { // its earlier messages lie before this log's start
		return d.reshape(item)
	}
	if extent := queue.Extent(checkpoint.Unbounded); extent.Min < extent.Max && extent.Max < item.QueueOffset { // they were lost at the master
		if item.QueueOffset-extent.Max > maxJump {
			return fault.New(fault.ErrUnsupported, "queue %s jumps from offset %d to %d at log offset %d, which no loss explains; run `silo verify` on the master's directory",
				item.Queue, extent.Max, item.QueueOffset, item.LogOffset)
		}
		return queue.Lose(item.QueueOffset)
	}

	// RocketMQ uses offsets again for a topic that it has deleted. The later record
	// wins, and until the files and the state agree on that, neither is trusted.
	//
	// A query assumes that no offset is used twice within one encoded span. So the
	// span ends here, one byte early: otherwise, after a crash before the record, the
	// next span would merge with it.
	if err := d.endEncodedSpan(d.Tip().End - 1); err != nil {
		return err
	} else if err := d.Checkpoint(ctx); err != nil {
		return err
	}
	d.checkpointMu.Lock()
	defer d.checkpointMu.Unlock()
	if d.checkpointer.fatal != nil {
		return d.checkpointer.fatal
	}
	if err := d.update(func(state *checkpoint.State) { state.Rebuilding = true }); err != nil {
		return err
	}
	d.rewinding = &Item{Queue: item.Queue, QueueOffset: item.QueueOffset}
	err := d.finishRewind()
	if err != nil {
		d.recordResult(ctx, &d.checkpointer, err)
	}
	return err
}

// finishRewind moves back the end of the queue that jump has chosen, if any. If a
// shortage interrupts it, appends stop, and the next checkpoint or expiry calls it
// first. The caller holds checkpointMu.
func (d *Dispatcher) finishRewind() error {
	item, queues := d.rewinding, d.config.Queues
	if item == nil {
		return nil
	}
	d.markMu.Lock()
	defer d.markMu.Unlock()
	if err := d.reshape(item); err != nil {
		return err
	}
	if err := queues.Sync(); err != nil {
		return err
	}
	if err := d.update(func(state *checkpoint.State) {
		state.Rebuilding, state.Queues, state.Ends = false, queues.Extents(state.Derived.End), nil
		state.Delivered = movedBack(state.Delivered, item)
		state.NextGeneration()
	}); err != nil {
		return err
	}
	d.rewinding = nil
	return nil
}

func (d *Dispatcher) reshape(item *Item) error {
	queue, err := d.config.Queues.Reshape(item.Queue, item.QueueOffset)
	if err == nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.config.Queues.Replace(queue)
		d.delivered = movedBack(d.delivered, item)
	}
	return err
}

func movedBack(delivered checkpoint.Delivered, item *Item) checkpoint.Delivered {
	if level := item.Queue.ID + 1; item.Queue.Topic == record.ScheduleTopic && delivered.Of(level) > item.QueueOffset {
		return delivered.Set(level, item.QueueOffset)
	}
	return delivered
}

// ForgetTopic deletes a topic that the master has deleted without a tombstone,
// unless a message of it lies at or after a log offset, or is not confirmed yet.
func (d *Dispatcher) ForgetTopic(ctx context.Context, topic string, unlessFrom int64) error {
	d.copyMu.Lock()
	defer d.copyMu.Unlock()
	d.mu.Lock()
	tip, _ := d.confirmedTip()
	d.mu.Unlock()
	for _, queue := range d.config.Queues.Of(topic) {
		if extent := queue.Extent(checkpoint.Unbounded); extent.Min < extent.Max {
			if last, err := queue.Entry(extent.Max - 1); err != nil || last.LogOffset >= min(unlessFrom, tip.End) {
				return err
			}
		}
	}
	if err := d.checkpointTo(ctx, tip.End); err != nil {
		return err
	}
	d.checkpointMu.Lock()
	defer d.checkpointMu.Unlock()
	d.mu.Lock()
	following := d.held && !d.closed
	if following {
		d.deleting[topic] = max(d.deleting[topic], tip.End) // a tombstone may be waiting for its confirmation
	}
	d.mu.Unlock()
	if following && d.checkpointer.fatal == nil {
		d.recordResult(ctx, &d.checkpointer, d.checkpoint(false))
		d.roundDone.Notify()
	}
	return d.durabilityErr()
}

// AdoptDelivered takes over the master's delay offset for a level. The delivered copies
// must be in this log. It is needed because RocketMQ's copies do not name their originals.
func (d *Dispatcher) AdoptDelivered(level int, next int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	next = min(next, d.config.Queues.Next(record.LevelQueue(level)))
	if d.held && next > 0 && level <= record.MaxDelayLevels {
		d.delivered = d.delivered.With(record.ScheduleSlot{Level: level, Offset: next - 1})
	}
}
