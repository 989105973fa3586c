package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/test/hooks"
)

// This file compares an open store with the model.

// bounds is the range that a count must be in. It is one number unless something is optional.
type bounds struct{ least, most int64 }

func (b *bounds) add(d duty) {
	if d == owed {
		b.least++
	}
	if d != over {
		b.most++
	}
}

func (b bounds) contain(n int64) bool { return b.least <= n && n <= b.most }

// checkCounts compares Stats, Waiting and Positions with the model. leads is set if the store hands out leases.
func (m *model) checkCounts(ctx context.Context, store *silo.Store, leads bool) error {
	var timers bounds
	for _, t := range m.timers {
		timers.add(t.duty)
	}
	stats, listed := store.Stats(), int64(0)
	for w, err := range store.Waiting(ctx, nil) {
		if err != nil {
			return fmt.Errorf("listing the timers: %w", err)
		} else if !ofServices(w.Record) {
			continue
		}
		if t := m.timers[w.QueueOffset]; t == nil || w.To != t.to || w.DeliverAt.Sub(t.due).Abs() >= time.Millisecond {
			return fmt.Errorf("%v is listed as waiting for %v until %d, and the model has %v", w.Keys(), w.To, w.DeliverAt.UnixMilli(), t)
		}
		listed++
	}
	if !timers.contain(stats.Timers) || listed != stats.Timers {
		return fmt.Errorf("%d timers are counted and %d listed, and the model has %+v", stats.Timers, listed, timers)
	}
	positions, err := store.Positions(ctx)
	if err != nil {
		return err
	}
	for _, r := range m.readers {
		for id, last := range r.lastOp {
			if last < stats.LogStart {
				continue // the group may be back to a plain consumer offset
			}
			var got silo.Position
			if i := slices.IndexFunc(positions, func(p silo.Position) bool { return p.Group == r.group && p.Queue == r.queue(id) }); i >= 0 {
				got = positions[i]
			} else if m.blurred {
				continue
			}
			if err := m.checkPosition(r, id, got, stats.LogStart, leads); err != nil {
				return fmt.Errorf("group %s has the position %+v in %v: %w", r.group, got, r.queue(id), err)
			}
		}
	}
	return nil
}

func (m *model) checkPosition(r *reader, id int, got silo.Position, start silo.LogOffset, leads bool) error {
	var lag bounds
	var leased, failed int64
	for _, j := range m.jobsIn(r, id) {
		if j.LogOffset < start {
			continue
		} else if j.duty == owed && j.QueueOffset < got.Next && !m.committedPast(r, j) && r.dutyOf(j) == owed {
			return fmt.Errorf("that is past %v", j)
		}
		lag.add(j.duty)
		if j.leased {
			leased++
		} else if j.tried || id == retryQueue && j.duty == owed {
			failed++
		}
	}
	for _, t := range m.timers {
		if t.to == r.queue(id) && id == retryQueue {
			failed++
		}
	}
	switch {
	case m.blurred:
	case !lag.contain(got.Lag + got.Dead):
		return fmt.Errorf("the model has %+v messages that are not settled", lag)
	// A master counts the leases that an earlier one has left open as failed.
	case got.Leased+got.Retrying != leased+failed || got.Leased > leased || !leads && got.Leased != leased:
		return fmt.Errorf("the model has %d jobs that are leased, and %d that have failed", leased, failed)
	}
	return nil
}

// audit compares the running store with the model, at a moment when it has nothing to do.
func (l *life) audit(ctx context.Context, store *silo.Store) error {
	began := l.now()
	time.Sleep(600 * time.Millisecond) // enough to notice a step of the clock
	err := store.Flush(ctx)
	time.Sleep(time.Nanosecond) // the clock moves only when all else is blocked
	stats := store.Stats()
	if l.struck || stats.Synced != stats.Appended { // a timer has just fired, and may not be in the files yet
		return nil
	} else if err != nil {
		return err
	}
	log, err := l.readLog(l.context(l.disk.Start(nil)), stats.LogStart, stats.LogEnd, false)
	if err != nil {
		return err
	}
	m, err := l.modelOf(log)
	if err != nil {
		return err
	}
	if err := errors.Join(m.checkFired(began), m.checkCounts(ctx, store, true)); !l.struck {
		return err
	}
	return nil
}

// inspectJobs goes on from inspect, which has recovered and closed a copy of the store in home.
func (w *world) inspectJobs(ctx context.Context, home checkpoint.Dir, log *shown) error {
	if !w.copiedTimerLog {
		if err := log.model.checkHandBack(checkpoint.Dir{FS: w.disk.Start(nil), Path: dir}, log, w.exit == cleanExit); err != nil {
			return fmt.Errorf("before recovery: %w", err)
		}
	}
	if err := log.model.checkHandBack(home, log, true); err != nil {
		return fmt.Errorf("after recovery: %w", err)
	}
	switch kind := w.rand.IntN(8); {
	case kind < 3:
		if err := w.inspectDrain(ctx, log); err != nil {
			return fmt.Errorf("draining: %w", err)
		}
	case kind == 3 && len(w.destroyed)+len(w.takeovers) == 0:
		if err := w.inspectPromotion(log); err != nil {
			return fmt.Errorf("on a replica: %w", err)
		}
	}
	return nil
}

// afterAll is later than every due time.
const afterAll = 400 * day

// A copy of a store has a clock of its own, which drain sets ahead.
type storeCopy struct {
	*world
	ahead time.Duration
	calls calls // the world's, and those to the copy
}

func (c *storeCopy) open(ctx context.Context, mode silo.FlushMode, role silo.Role) (*silo.Store, error) {
	options := c.options()
	options.Retention, options.Flush, options.Replication.Role = silo.Retention{}, mode, role
	return silo.Open(hooks.WithClock(ctx, func() time.Time { return c.now().Add(c.ahead) }), dir, options)
}

// inspectDrain requires a copy of the store to do all that the model says it owes.
func (w *world) inspectDrain(ctx context.Context, log *shown) error {
	c := &storeCopy{world: w, calls: w.calls.upTo(log.end)}
	store, err := c.open(ctx, silo.FlushAsync, silo.RoleMaster)
	if err != nil {
		return err
	}
	return c.drain(ctx, store, w.whole(log), log.start)
}

// drain lets every timer fire, acknowledges every job, and closes the store. It began with
// the records of past. mayBeExpired is as in the model.
func (c *storeCopy) drain(ctx context.Context, store *silo.Store, past []silo.Record, mayBeExpired silo.LogOffset) error {
	c.ahead = afterAll
	time.Sleep(300 * time.Millisecond)
	var err error
	for _, sub := range c.subscriptions {
		err = errors.Join(err, c.calls.ackAll(ctx, store, sub))
	}
	err = errors.Join(err, store.Flush(ctx))
	stats := store.Stats()
	if err := errors.Join(err, store.Close()); err != nil {
		return err
	} else if stats.Timers+stats.Undeliverable > 0 {
		return fmt.Errorf("%d timers still wait, and %d timers or jobs could not be read", stats.Timers, stats.Undeliverable)
	}
	log, err := c.readLog(ctx, endOf(past), stats.LogEnd, false)
	if err != nil {
		return err
	}
	m, err := c.newModel(slices.Concat(past, log.all), c.calls, max(mayBeExpired, stats.LogStart))
	if err != nil {
		return err
	}
	return errors.Join(m.checkFired(c.now().Add(afterAll)), m.eachOwed(stats.LogStart, func(_ *reader, j *job) error { return fmt.Errorf("%v never comes", j) }))
}

func (all *calls) ackAll(ctx context.Context, store *silo.Store, sub receiver) error {
	waiting, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	sub.options.Lease = time.Minute
	from := appended(store)
	for job, err := range store.Receive(waiting, sub.group, sub.topic, &sub.options) {
		if errors.Is(err, silo.ErrExpired) || errors.Is(err, context.DeadlineExceeded) {
			continue
		} else if err != nil {
			return err
		}
		all.received(store, sub.group, job, from)
		ack := all.begin(store, request{verb: verbAck, group: sub.group, job: job.LogOffset})
		if err := job.Ack(ctx); err != nil {
			return err
		}
		ack.end(store, nil, survivesKill)
		from = appended(store)
	}
	return nil
}
