package writer

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/notify"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/store/consumequeue"
)

// Two workers make the store durable. They are separate so that syncing thousands
// of queue files never delays the sync of the log.
//
//  1. The log syncer syncs the log, and then records its end as the mark.
//  2. The checkpointer writes out the entries and keys of records before the recorded
//     mark, and no others, so that no file has any for a torn tail. Periodically it
//     syncs them, and then records how far they go: a checkpoint.

const (
	checkpointInterval = time.Second
	// After a shortage has stopped appends, the workers retry at least this often.
	retryInterval = 500 * time.Millisecond
	// The pause after a checkpoint is this many times as long as the checkpoint took,
	// so checkpoints take at most a tenth of the time.
	pauseFactor = 9
	// Queue entries wait for the checkpoint until there are minWriteOut, and a page
	// of them for each queue. That saves a store with many queues a write to each in
	// every round. At maxWriteOut, long before appends would wait, they are always written.
	minWriteOut, maxWriteOut = 1 << 16, maxUnwritten / 2
	entriesPerPage           = 4096 / consumequeue.EntrySize
)

type worker struct {
	bell    notify.Bell
	failure atomic.Pointer[error] // why appends are refused
	fatal   error                 // a failure that is permanent
}

func (w *worker) err() error {
	if err := w.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// recordResult handles the result of a worker's round. A lack of space or of
// descriptors stops appends until a round succeeds, and anything else stops them
// for good. What has been appended is still synced, as long as that works.
func (d *Dispatcher) recordResult(ctx context.Context, w *worker, err error) {
	switch {
	case w.fatal != nil, ctx.Err() != nil && err == ctx.Err(): //nolint:errorlint // a wrapped error does not come from the wait itself
		return
	case err == nil:
		if w.failure.Swap(nil) != nil {
			d.report()
		}
		return
	case fault.Shortage(err):
		err = fault.Paused(err)
	default:
		err = fault.Ended(err)
		if failure := d.Writer.Failure(); failure != nil {
			err = failure
		}
		w.fatal = err
		d.fatal.CompareAndSwap(nil, &err)
	}
	if w.failure.Swap(&err) == nil || w.fatal != nil {
		d.report()
	}
	d.roundDone.Notify()
}

// report calls Config.WriteErrorChanged when appends stop, stop for good, or resume. It
// looks at all the workers, since one can recover while another has not.
func (d *Dispatcher) report() {
	d.reportMu.Lock()
	defer d.reportMu.Unlock()
	now := d.durabilityErr()
	if now == nil {
		now = d.guard.err()
	}
	if (now == nil) != (d.reported == nil) || errors.Is(now, fault.ErrEnded) && !errors.Is(d.reported, fault.ErrEnded) {
		d.reported = now
		d.config.WriteErrorChanged(now)
	}
}

func (d *Dispatcher) logSyncLoop(ctx context.Context) {
	ticker := time.NewTicker(d.config.Interval)
	defer ticker.Stop()
	var retry <-chan time.Time
	if d.config.Interval > retryInterval {
		retry = time.Tick(retryInterval)
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-d.logSyncer.bell:
		case <-retry:
			if !fault.Shortage(d.durabilityErr()) {
				continue
			}
		}
		if ctx.Err() != nil {
			return
		}
		d.recordResult(ctx, &d.logSyncer, d.advanceMark(ctx))
		d.checkpointer.bell.Ring()
		_ = d.checkSpace() // Err reports it
	}
}

func (d *Dispatcher) advanceMark(ctx context.Context) error {
	d.markMu.Lock()
	defer d.markMu.Unlock()
	if err := d.Writer.Failure(); err != nil {
		return err
	}
	d.mu.Lock()
	end, confirmed := d.tip.End, d.Confirmed()
	tip, delivered := d.confirmedTip()
	d.mu.Unlock()
	if err := d.Writer.WaitSynced(ctx, end, 0); err != nil {
		return err
	}
	state := d.State()
	if confirmed = min(confirmed, tip.End); d.config.ConfirmTimeout == 0 {
		confirmed = state.Confirmed // only a controller's group can confirm
	}
	if tip.End == state.Mark.End && slices.Equal(delivered, state.Delivered) && confirmed == state.Confirmed {
		return nil
	}
	if tip.Last >= d.config.Log.Start() {
		reader := d.config.Log.Reader()
		last, err := reader.Read(tip.Last, 0)
		reader.Release()
		if err != nil {
			return d.config.Log.AsDamage(err, tip.Last, "the log's writer")
		}
		tip.CRC = record.CRC(last)
	}
	return d.update(func(state *checkpoint.State) {
		state.Mark, state.Delivered, state.Confirmed = tip, delivered, confirmed
		state.Ends = grownSince(state.Queues, d.config.Queues.Extents(tip.End))
	})
}

// grownSince returns the ends of the queues that are longer now. Both lists are in order.
func grownSince(then, now []consumequeue.Extent) (ends []checkpoint.QueueEnd) {
	for _, extent := range now {
		for len(then) > 0 && then[0].Queue.Compare(extent.Queue) < 0 {
			then = then[1:]
		}
		if len(then) == 0 || then[0].Queue != extent.Queue || then[0].Max < extent.Max {
			ends = append(ends, checkpoint.QueueEnd{Queue: extent.Queue, Max: extent.Max})
		}
	}
	return ends
}

// update changes silo/state, and then the copy in memory.
func (d *Dispatcher) update(change func(*checkpoint.State)) error {
	d.stateMu.Lock()
	defer d.stateMu.Unlock()
	state := *d.State()
	change(&state)
	if err := d.config.Dir.WriteState(state); err != nil {
		return err
	}
	d.state.Store(&state)
	return nil
}

func (d *Dispatcher) updateWithRoom(change func(*checkpoint.State)) error {
	return d.config.Dir.WithRoom(func() error { return d.update(change) })
}

// RecordReach durably records that the log has its segments up to end. It runs
// under the append lock, so no change to the state may take that lock.
func (d *Dispatcher) RecordReach(end int64) error {
	return d.updateWithRoom(func(state *checkpoint.State) { state.Reach = max(state.Reach, end) })
}

// RecordJournal durably records whether silo/ may have a journal. That must be recorded
// before one is made, so that an older release refuses the directory.
func (d *Dispatcher) RecordJournal(present bool) error {
	if d.State().Journal == present {
		return nil
	}
	return d.updateWithRoom(func(state *checkpoint.State) { state.Journal = present })
}

func (d *Dispatcher) checkpointLoop(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-d.checkpointer.bell:
		}
		d.checkpointMu.Lock()
		if ctx.Err() == nil && d.checkpointer.fatal == nil && d.Writer.Failure() == nil {
			d.recordResult(ctx, &d.checkpointer, d.checkpointOrWriteOut())
		}
		d.checkpointMu.Unlock()
		d.roundDone.Notify()
	}
}

// Checkpoint returns once queues and index are durable for all that has been appended.
func (d *Dispatcher) Checkpoint(ctx context.Context) error {
	return d.checkpointTo(ctx, d.Writer.Appended())
}

func (d *Dispatcher) checkpointTo(ctx context.Context, end int64) error {
	return d.checkpointUntil(ctx, end, func() bool { return d.State().Derived.End >= end })
}

// checkpointUntil requests checkpoints, without pauses between them, until done is true.
// That takes a mark at end, and so the log's confirmation up to there.
func (d *Dispatcher) checkpointUntil(ctx context.Context, end int64, done func() bool) error {
	if err := d.waitConfirmed(ctx, end); err != nil {
		return err
	}
	for {
		roundDone := d.roundDone.Next()
		if done() {
			return nil
		} else if err := d.durabilityErr(); err != nil {
			return err
		}
		d.urgent.Store(true)
		if err := d.requestRound(ctx, roundDone); err != nil {
			return err
		}
	}
}

// requestRound wakes the workers, and waits on a channel from d.roundDone.
func (d *Dispatcher) requestRound(ctx context.Context, done <-chan struct{}) error {
	d.logSyncer.bell.Ring()
	select {
	case <-done:
		return nil
	case <-d.stopped:
		return fault.ErrClosed
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (d *Dispatcher) checkpointOrWriteOut() error {
	state := d.State()
	since := time.Since(d.lastCheckpoint)
	due := d.urgent.Swap(false) || since >= d.checkpointPause && (since >= checkpointInterval || state.Mark.End-state.Derived.End >= earlySyncBytes)
	if d.checkpointer.failure.Load() != nil || state.Derived.End < state.Mark.End && due {
		err := d.checkpoint(false)
		if err == nil {
			d.config.Dir.KeepBallast(state.Sizes)
		}
		return err
	}
	threshold := min(max(d.config.Queues.Active()*entriesPerPage, minWriteOut), maxWriteOut)
	return d.writeOut(state.Mark.End, d.config.Queues.Unwritten() >= int64(threshold))
}

func (d *Dispatcher) writeOut(mark int64, withQueues bool) error {
	if withQueues {
		if err := d.config.Queues.WriteOut(mark); err != nil {
			return err
		}
	}
	return d.rebuildIfDamaged(d.config.Index.WriteOut(mark))
}

// rebuildIfDamaged makes the next recovery rebuild the index if err is damage. It returns err.
func (d *Dispatcher) rebuildIfDamaged(err error) error {
	if _, broken := errors.AsType[*fault.Corruption](err); broken {
		_ = d.update(func(state *checkpoint.State) { state.Rebuilding = true }) // if this fails, the next writer finds the damage again
	}
	return err
}

func (d *Dispatcher) checkpoint(last bool) error {
	if err := d.finishRewind(); err != nil {
		return err
	}
	mark := d.State().Mark
	began := time.Now()
	deletions, err := d.removeTopics(mark.End)
	if err != nil {
		return err
	}
	if err := d.writeOut(mark.End, true); err != nil {
		return err
	}
	if err := d.config.Queues.Sync(); err != nil {
		return err
	}
	if err := d.rebuildIfDamaged(d.config.Index.Sync()); err != nil {
		return err
	}
	queues, index := d.config.Queues.Extents(mark.End), d.config.Index.Files()
	if err := d.update(func(state *checkpoint.State) {
		state.Derived, state.Queues, state.Index = mark, queues, index
		state.Ends = grownSince(queues, d.config.Queues.Extents(state.Mark.End))
		for _, deletion := range deletions {
			state.Delete(deletion)
		}
		state.Clean = last
		if last {
			state.Encoded = state.Encoded.Clip(0, d.Writer.Appended())
		}
	}); err != nil {
		return err
	}
	d.lastCheckpoint, d.checkpointPause = time.Now(), pauseFactor*time.Since(began)
	if err := d.releaseTopics(deletions); err != nil {
		return err
	}
	if err := d.config.Checkpointed(d.State()); err != nil {
		return err
	}
	return d.config.Dir.WriteTimes(*d.State())
}
