package engine

import (
	"context"
	"errors"
	"net"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/store/epoch"
	"github.com/silo/silo/internal/store/recovery"
	"github.com/silo/silo/internal/store/replication"
	"github.com/silo/silo/internal/store/writer"
)

// Under a controller, a store opens as a replica without a master. It can follow one master
// after another, and lead once. Then it must be closed and opened again: what it holds in
// memory may stem from records that are cut, and no put may be confirmed by other bytes.

// Control is how a store is opened under a controller.
type Control = recovery.Control

type controlKey struct{}

// WithControl returns a context under which a store is opened under a controller. It goes
// through package silo, whose options have no part in that.
func WithControl(ctx context.Context, control Control) context.Context {
	return context.WithValue(ctx, controlKey{}, &control)
}

func controlOf(ctx context.Context) *Control {
	control, _ := ctx.Value(controlKey{}).(*Control)
	return control
}

// Controlled reports whether the store was opened under a controller.
func (e *Engine) Controlled() bool { return e.epochs != nil }

// Enlisted reports whether the store is known to have all that it has confirmed to a master.
// It is not if it is new, or has lost its log.
func (e *Engine) Enlisted() bool { return e.State().Controlled }

// Enlist is for a store that is not Enlisted, once it has lost any identity that it had.
func (e *Engine) Enlist() error {
	if err := e.epochs.Save(nil); err != nil {
		return err
	}
	return e.dispatcher.Enlist()
}

// Epochs returns the log's epochs.
func (e *Engine) Epochs() epoch.List { return e.epochs.List().Reached(e.Appended()) }

// ConfirmOffset returns how far the log is known to be confirmed.
func (e *Engine) ConfirmOffset() int64 { return min(e.dispatcher.Confirmed(), e.log.End()) }

// ShowsUnconfirmed reports whether reads may return records that are not confirmed. That is so after a
// recovery has rebuilt the queues, until a master confirms the log.
func (e *Engine) ShowsUnconfirmed() bool {
	end := e.log.End() // first, since both only grow
	return e.dispatcher.Confirmed() < end
}

// Term is a master's epoch, as its controller has granted it.
type Term struct {
	Epoch, SetEpoch int
	Self            int64
	Policy          replication.Policy
}

// Lead makes the store the master of a group whose in-sync set has no other member. It takes the
// listener over. The epoch must be above all of the log's. If Lead fails, the store must be closed.
func (e *Engine) Lead(ctx context.Context, term Term, listener net.Listener) (*replication.InSync, error) {
	e.roles.switching.Lock()
	defer e.roles.switching.Unlock()
	r := e.leaveRole().Replication
	if err := e.beginEpoch(ctx, term.Epoch); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	r.Role, r.Master = RoleSyncMaster, ""
	config := e.replicationConfig(r)
	set := replication.NewInSync(config, term.Policy, term.Self, term.SetEpoch)
	e.roles.current.Store(&role{Replication: r, set: set, master: replication.StartLeader(config, listener, r.Allow, e.epochs.List(), set)})
	return set, e.startServices(ctx)
}

func (e *Engine) beginEpoch(ctx context.Context, number int) error {
	if err := e.checkWritable(ctx); err != nil {
		return err
	}
	// No crash may leave the log short of the epoch's start, or records under the wrong epoch.
	if err := e.dispatcher.Flush(ctx); err != nil {
		return err
	}
	list, next := e.Epochs(), epoch.Epoch{Number: number, Start: e.Appended()}
	if len(list) == 0 {
		next.Start = e.log.Start() // RocketMQ can't serve what lies before its first epoch
	}
	if err := e.epochs.Save(list.With(next).Since(e.log.Start())); err != nil {
		return err
	}
	e.dispatcher.Confirm(checkpoint.Unbounded)
	if err := e.promote(ctx); err != nil {
		return err
	}
	e.dispatcher.Release(e.now())

	// With the marker no epoch of Silo's is empty, so a RocketMQ broker can always record the next.
	// A replica that has it has also recorded the epoch, and can't be taken in by an older master.
	batch := writer.NewBatch()
	defer batch.Release()
	now := e.now().UnixMilli()
	batch.Add(record.EpochMarker(number, now), nil)
	batch.Continues("", e.Appended()) // so that it passes the disk guard
	if err := e.dispatcher.Append(ctx, batch, now); err != nil {
		return err
	}
	return e.dispatcher.Flush(ctx)
}

// Drain returns once the in-sync set has all that a master has acknowledged, or ever will.
func (e *Engine) Drain(ctx context.Context) error {
	if set := e.roles.current.Load().set; set != nil {
		set.Drain()
	}
	return e.FlushLog(ctx)
}

// Depose ends the store's term at once. Puts that are waiting fail, and later ones are refused.
func (e *Engine) Depose() {
	e.roles.switching.Lock()
	defer e.roles.switching.Unlock()
	if e.services.cancel != nil {
		e.services.cancel() // first, so that no service reports its appends as failing
	}
	e.dispatcher.Hold()
	if set := e.roles.current.Load().set; set != nil {
		set.Close()
	}
}

// FollowLeader makes a store that has not led copy from a master's replication address, or from none if that
// is "". stopped is called if copying stops for good, and WriteError then has the cause.
func (e *Engine) FollowLeader(ctx context.Context, master string, self replication.Candidate, stopped func()) error {
	e.roles.switching.Lock()
	defer e.roles.switching.Unlock()
	if err := e.checkWritable(ctx); err != nil {
		return err
	}
	next := &role{Replication: e.leaveRole().Replication}
	next.Master = master
	if master != "" {
		next.replica = replication.StartFollower(e.replicationConfig(next.Replication), master, self, e.epochs, stopped)
	}
	e.roles.current.Store(next)
	return nil
}

// CheckInSync returns an error if a master's in-sync set is too small for a put to be acknowledged.
func (e *Engine) CheckInSync() error {
	if set := e.roles.current.Load().set; set != nil {
		return set.CheckSize()
	}
	return nil
}

// InSync returns a master's in-sync set, or the zero Set.
func (e *Engine) InSync() replication.Set {
	if set := e.roles.current.Load().set; set != nil {
		return set.Agreed()
	}
	return replication.Set{}
}

var errControlled = fault.Invalid("the store is under a controller, which decides its role; to change the master, use `silo admin failover switch`")
