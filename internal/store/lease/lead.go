package lease

import (
	"context"
	"errors"
	"time"

	"github.com/silo/silo/internal/store/consumequeue"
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
		for _, sub := range s.subscriptionsOf("") {
			for _, c := range sub.Cursors {
				s.moved[c] = true // a replica has had its master's file of offsets
			}
			s.inherit(sub)
		}
		return nil
	})
}

// inherit decides about the leases that an earlier master has left open. Their messages come
// again, as a further attempt. But if the only one was a last attempt, nothing else can
// have killed the process, so its message goes to the dead letters.
func (s *Service) inherit(sub *subscription) {
	var open int
	var last *cursor
	var lastOffset int64
	for _, c := range sub.Cursors {
		for offset, tried := range c.Tried {
			if tried.Leased {
				open++
			}
			if tried.Leased && tried.Last {
				last, lastOffset = c, offset
			}
		}
	}
	if sub.abandoned = open > 0; open != 1 || last == nil {
		return
	}
	var entry consumequeue.Entry
	if queue, extent := s.Extent(last.queue); extent.Min <= lastOffset && lastOffset < extent.Max {
		entry, _ = queue.Entry(lastOffset)
	}
	if entry.Present() { // if not, a receiver meets the cause
		j := last.newJob(lastOffset, entry)
		j.lease = &terms{attempt: last.Tried[lastOffset].Number, last: true}
		sub.leased++
		sub.abandoned = false
		s.alarms.hold(j, time.Now())
	}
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
			sub.started, sub.ready = false, nil
			sub.changed.Notify()
		}
		return nil
	})
}
