package lease

import (
	"context"
	"errors"
	"time"

	"github.com/silo/silo/internal/store/writer"
)

const (
	retryPause = time.Second
	// The pause before an unreadable message is read again doubles this many times.
	maxDoublings = 6
)

func pauseAfter(failures int) time.Duration { return retryPause << min(failures, maxDoublings) }

// Lead lets receivers lease messages, and ends the leases that run out, until ctx ends.
func (s *Service) Lead(ctx context.Context) (run func(), err error) {
	return func() { s.run(ctx) }, s.locked(ctx, func() error {
		s.leading = true
		subs, open := s.subscriptionsOf(""), 0
		for _, sub := range subs {
			for _, c := range sub.Cursors {
				s.moved[c] = true // a replica has had its master's file of offsets
			}
			count, _, _ := sub.openLeases()
			open += count
		}
		for _, sub := range subs {
			s.inherit(ctx, sub, open)
		}
		s.Crashed = false
		s.publish()
		return nil
	})
}

// openLeases returns how many leases the log has left open, and one of them.
func (sub *subscription) openLeases() (count int, in *cursor, at int64) {
	for _, c := range sub.Cursors {
		for offset, tried := range c.Tried {
			if tried.Leased {
				count, in, at = count+1, c, offset
			}
		}
	}
	return count, in, at
}

// inherit decides about the leases that an earlier master has left open, of which the store
// has inStore. Their messages come again, as a further attempt. But a last attempt goes to the
// dead letters if no other job can be blamed for a crash, or it has had an extra one alone.
func (s *Service) inherit(ctx context.Context, sub *subscription, inStore int) {
	count, c, offset := sub.openLeases()
	if count == 0 {
		return
	}
	tried := c.Tried[offset]
	guilty := count == 1 && tried.Last && (s.Crashed && (inStore == 1 || tried.Alone) || tried.Alone && tried.Extra)
	if queue, extent := s.Extent(c.queue); guilty && extent.Min <= offset && offset < extent.Max {
		if entry, err := queue.Entry(offset); err == nil { // if not, a receiver meets the cause
			j := c.newJob(offset, entry)
			j.beginLease(&terms{attempt: tried.Number, last: true})
			s.alarms.hold(j, time.Now())
			return
		}
	}
	sub.abandoned = true
	_, _ = s.log(ctx, sub, op{kind: opAbandon}) // if this fails, the next lease logs it
}

func (s *Service) run(ctx context.Context) {
	defer s.stepDown()
	for failing := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-s.alarms.bell:
		}
		for _, j := range s.alarms.take() {
			err := s.locked(ctx, func() error { return s.wake(ctx, j) })
			if ctx.Err() != nil {
				return
			} else if err != nil && !failing {
				s.Logger.Error("a message whose lease has run out can't be retried yet", "error", err)
			}
			failing = err != nil
		}
	}
}

// wake acts on a job whose alarm has rung.
func (s *Service) wake(ctx context.Context, j *job) error {
	switch {
	case j.until.IsZero():
	case time.Now().Before(j.until):
		s.alarms.set(j, j.until)
	case j.lease == nil:
		j.makeReady()
	default:
		if _, err := s.giveBack(ctx, j, j.lease.backoff); err != nil && !errors.Is(err, writer.ErrTopicDeleted) {
			s.alarms.set(j, time.Now().Add(retryPause))
			return err
		} else if err != nil {
			s.alarms.set(j, time.Now()) // unless the deletion has ended it by then
		}
	}
	return nil
}

// stepDown ends every lease. They stay open in the log, for the next master to inherit.
func (s *Service) stepDown() {
	// It can't fail: the service owns its state, and is not closed.
	_ = s.locked(context.Background(), func() error {
		s.leading = false
		for _, sub := range s.table.Subscriptions {
			for _, c := range sub.Cursors {
				c.endJobs()
			}
			sub.started, sub.ready, sub.suspects = false, nil, nil
			sub.changed.Notify()
		}
		return nil
	})
}
