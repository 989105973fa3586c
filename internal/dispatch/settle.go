package dispatch

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/silo/silo/internal/checkpoint"
	"github.com/silo/silo/internal/commitlog"
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/notify"
	"github.com/silo/silo/internal/record"
)

// Two workers make the store durable. They are apart so that syncing thousands
// of queue files never holds back the sync of the log.
//
//  1. The marker syncs the log, and then records its end as the mark.
//  2. The settler writes out the entries and keys of records before the recorded
//     mark, and no others, so that a torn tail never has any in a file. Now and
//     then it syncs them, and then records how far they go: a checkpoint.

const (
	minCheckpointInterval = time.Second
	// Checkpoints take a tenth of the time at most.
	restPerCheckpoint = 9
	// Below this many, queue entries wait for the checkpoint, which spares a
	// store of many quiet queues a write to each in every round.
	writeOutEntries = 1 << 16
)

type worker struct {
	bell    notify.Bell
	noSpace atomic.Pointer[error] // set while its last round found the disk full
	failed  bool
}

// conclude takes in the result of a worker's round. A full disk is tried again
// in the next round. Anything else ends writing.
func (d *Dispatcher) conclude(ctx context.Context, w *worker, err error) {
	switch {
	case err == nil:
		w.noSpace.Store(nil)
	case ctx.Err() != nil && err == ctx.Err(): //nolint:errorlint // only the bare error is the wait's own
		return
	case fault.NoSpace(err):
		err = commitlog.NoSpace(err)
		w.noSpace.Store(&err)
	default:
		err = d.Writer.Fail(err)
	}
	if failed := err != nil; failed != w.failed {
		w.failed = failed
		d.config.Trouble(err)
	}
	if err != nil {
		d.settled.Notify()
	}
}

func (d *Dispatcher) markLoop(ctx context.Context) {
	ticker := time.NewTicker(d.config.Interval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-d.marker.bell:
		}
		d.conclude(ctx, &d.marker, d.advanceMark(ctx))
		d.settler.bell.Ring()
	}
}

func (d *Dispatcher) advanceMark(ctx context.Context) error {
	if err := d.Writer.Failure(); err != nil {
		return err
	}
	tip := d.Tip()
	if tip.End == d.State().Mark.End {
		return nil
	}
	if err := d.Writer.WaitSynced(ctx, tip.End, 0); err != nil {
		return err
	}
	if tip.Last >= d.config.Log.Start() {
		reader := d.config.Log.Reader()
		defer reader.Release()
		last, err := reader.Read(tip.Last, 0)
		if err != nil {
			return d.config.Log.Misled(err, tip.Last, "the log's writer")
		}
		tip.CRC = record.CRC(last)
	}
	return d.update(func(state *checkpoint.State) { state.Mark = tip })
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

func (d *Dispatcher) settleLoop(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-d.settler.bell:
		}
		if d.Writer.Failure() == nil {
			d.conclude(ctx, &d.settler, d.settle())
		}
	}
}

func (d *Dispatcher) settle() error {
	state := d.State()
	full := d.settler.noSpace.Load() != nil
	if full || state.Derived.End < state.Mark.End && !time.Now().Before(d.nextCheckpoint) {
		return d.checkpoint(false)
	}
	return d.writeOut(state.Mark.End, d.config.Queues.Unwritten() >= writeOutEntries)
}

func (d *Dispatcher) writeOut(mark int64, queuesToo bool) error {
	defer d.settled.Notify()
	if queuesToo {
		if err := d.config.Queues.WriteOut(mark); err != nil {
			return err
		}
	}
	return d.config.Index.WriteOut(mark)
}

func (d *Dispatcher) checkpoint(last bool) error {
	mark := d.State().Mark
	began := time.Now()
	if err := d.writeOut(mark.End, true); err != nil {
		return err
	}
	if err := d.config.Queues.Sync(); err != nil {
		return err
	}
	if err := d.config.Index.Sync(); err != nil {
		return err
	}
	queues, index := d.config.Queues.Extents(mark.End), d.config.Index.Files()
	if err := d.update(func(state *checkpoint.State) {
		state.Derived, state.Queues, state.Index = mark, queues, index
		if state.Clean = last; last {
			state.Encoded = state.Encoded.Clip(0, mark.End)
		}
	}); err != nil {
		return err
	}
	d.nextCheckpoint = time.Now().Add(max(minCheckpointInterval, restPerCheckpoint*time.Since(began)))
	return d.config.Dir.WriteTimes(*d.State())
}
