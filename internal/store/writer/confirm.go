package writer

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/notify"
	"github.com/silo/silo/internal/store/checkpoint"
)

// Under a controller, the end of the log can be cut off until every broker that could be
// elected has it. The confirm offset is where that part begins. Readers don't see past it,
// and the mark does not pass it. So no queue or index file has an entry for a record that
// may be cut, and recovery can cut such records as it does a torn tail.
//
// Confirmed does not imply synced: on a master, the replicas may be ahead of its own disk.

// maxUnconfirmed bounds the queue entries and keys that wait for confirmation, together with their
// batches. Beyond it, appends wait. It is below maxUnwritten, so a checkpoint can always make room.
const maxUnconfirmed = maxUnwritten / 2

type confirmation struct {
	// offset is checkpoint.Unbounded while records need no confirmation. It changes under mu.
	offset atomic.Int64
	moved  notify.Signal // offset has moved, or the store is held
	// waiting is the batches that end after offset, in log order. It is guarded by mu.
	waiting []unconfirmed
	backlog atomic.Int64 // the sum of their weights
}

// unconfirmed is the end of a batch, and the state of the store before that batch.
type unconfirmed struct {
	end       int64
	weight    int64 // see maxUnconfirmed
	tip       checkpoint.Tip
	delivered checkpoint.Delivered
}

func (d *Dispatcher) startConfirming() {
	c, state := &d.confirmation, d.State()
	if d.config.ConfirmTimeout == 0 {
		c.offset.Store(checkpoint.Unbounded)
		return
	}
	c.offset.Store(state.Confirmed)
	if state.Mark.End < d.tip.End {
		c.waiting = []unconfirmed{{end: d.tip.End, tip: state.Mark, delivered: state.Delivered}}
	}
	d.showConfirmed()
}

// Confirmed returns the confirm offset, which is checkpoint.Unbounded while no record needs confirmation.
func (d *Dispatcher) Confirmed() int64 { return d.confirmation.offset.Load() }

// Confirm advances the confirm offset. checkpoint.Unbounded also confirms all that is appended later.
func (d *Dispatcher) Confirm(offset int64) {
	if offset <= d.Confirmed() {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.confirmation.offset.Store(max(offset, d.Confirmed()))
	d.showConfirmed()
	d.confirmation.moved.Notify()
}

// RequireConfirmation makes the records that are appended from now on wait for Confirm.
func (d *Dispatcher) RequireConfirmation() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.confirmation.offset.CompareAndSwap(checkpoint.Unbounded, d.tip.End) {
		d.showConfirmed()
	}
}

// showConfirmed lets readers see the batches that are confirmed as a whole. The caller holds mu.
func (d *Dispatcher) showConfirmed() {
	c := &d.confirmation
	for len(c.waiting) > 0 && c.waiting[0].end <= d.Confirmed() {
		c.backlog.Add(-c.waiting[0].weight)
		c.waiting = c.waiting[1:]
	}
	limit := int64(checkpoint.Unbounded)
	if d.Confirmed() != checkpoint.Unbounded {
		tip, _ := d.confirmedTip()
		limit = tip.End
	}
	d.config.Log.Limit(limit)
}

// confirmedTip returns the end of what readers may see, and the delay offsets there. The caller holds mu.
func (d *Dispatcher) confirmedTip() (checkpoint.Tip, checkpoint.Delivered) {
	if waiting := d.confirmation.waiting; len(waiting) > 0 {
		return waiting[0].tip, waiting[0].delivered
	}
	return d.tip, d.delivered
}

// waitConfirmed waits until the log is confirmed up to end. A store that is held does not wait: a deposed
// master gets no more confirmations, and a replica gets them from the goroutine that may be the caller.
func (d *Dispatcher) waitConfirmed(ctx context.Context, end int64) error {
	if d.Confirmed() >= end {
		return nil
	}
	d.RequestSync() // replicas get only what a sync has written
	expired := time.After(d.config.ConfirmTimeout)
	for {
		moved := d.confirmation.moved.Next()
		d.mu.Lock()
		held := d.held
		d.mu.Unlock()
		if d.Confirmed() >= end {
			return nil
		} else if held {
			return fault.New(fault.ErrUnconfirmed, "the end of the log is not confirmed, and this broker is not the master")
		}
		select {
		case <-moved:
		case <-expired:
			return fault.New(fault.ErrUnconfirmed, "the in-sync replicas have not confirmed the log within %v", d.config.ConfirmTimeout)
		case <-d.stopped:
			return fault.ErrClosed
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// Enlist durably records that the store belongs to a controller's group.
func (d *Dispatcher) Enlist() error {
	return d.updateWithRoom(func(state *checkpoint.State) { state.Controlled = true })
}
