package lease

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/writer"
)

// This file is how a receiver finds a message, waits for one, and leases it.

// errSuperseded ends the wait of a receiver whose group has since asked with another filter.
// Otherwise a forgotten poll would skip the messages that the new filter selects.
var errSuperseded = errors.New("the group has a newer filter")

// step does one step of a search.
func (r *receiver) step(ctx context.Context) (found search, err error) {
	err = r.locked(ctx, func() error { return r.search(ctx, &found) })
	if errors.Is(err, writer.ErrTopicDeleted) {
		return search{more: true}, nil
	}
	return found, err
}

// look searches until it has found a message, or there is nothing to do but wait.
func (r *receiver) look(ctx context.Context) (search, error) {
	for {
		if found, err := r.step(ctx); err != nil || found.message() || !found.more {
			return found, err
		}
	}
}

// await waits for the receiver's turn, and then for a message.
func (r *receiver) await(ctx context.Context) (search, error) {
	sub := r.sub
	select {
	case r.turn <- struct{}{}:
		defer func() { <-r.turn }()
	case <-ctx.Done():
		return search{}, context.Cause(ctx)
	}
	r.waiting = true
	defer func() { r.waiting = false }()
	topic, retries := r.Queues.TopicGrown(sub.name.Topic), r.Queues.TopicGrown(sub.name.queue(retryQueue).Topic)
	for {
		// The signals are taken before the search, or a change in between would be missed.
		changed, suspectLeft, topicGrown, retriesGrown, logGrown := sub.changed.Next(), r.suspects.left.Next(), topic.Next(), retries.Next(), r.Log.Grown.Next()
		found, err := r.look(ctx)
		if err != nil || found.message() {
			return found, err
		} else if !found.unsynced {
			logGrown = nil
		}
		select {
		case <-changed:
		case <-suspectLeft:
		case <-topicGrown:
		case <-retriesGrown:
		case <-logGrown:
		case <-found.resume():
		case <-ctx.Done():
		}
	}
}

// search is the result of one look for a message.
type search struct {
	lease    *Lease
	needs    int       // the size of the next message, if that is more than the receiver has room for
	more     bool      // the search is not finished; it ends early to let others have the lock
	unsynced bool      // a queue has a message that readers can't see yet
	paused   time.Time // when the first paused scan resumes, or zero
}

func (s *search) message() bool { return s.lease != nil || s.needs > 0 }

func (s *search) resume() <-chan time.Time {
	if s.paused.IsZero() {
		return nil
	}
	return time.After(time.Until(s.paused))
}

// search leases the next message, or does a step towards finding one. It needs the lock.
func (r *receiver) search(ctx context.Context, found *search) error {
	sub := r.sub
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case !r.leading:
		return r.notLeading()
	case sub.drops != r.drops:
		return fault.New(fault.ErrNotFound, "group %s has been deleted; if it receives again, it starts at the oldest message", sub.name.Group)
	case r.waiting && sub.filters != r.filters && !r.aloof():
		return errSuperseded
	case !sub.started:
		sub.start()
	}
	if len(sub.restoring) > 0 {
		found.more = true
		return r.restore(ctx)
	}
	alone := r.suspects.alone
	if sub.leased >= r.MaxLeased || alone != nil && alone.cursor.sub == sub {
		return nil
	}
	switch j := first(&sub.suspects); {
	case j == nil || alone != nil:
	case !j.alone || r.suspects.leased == 0 && sub.leased == 0:
		return r.offer(ctx, &sub.suspects, found)
	case r.suspects.leased == 0:
		return nil // it runs once the subscription's other jobs have ended
	}
	switch {
	case r.queueID != AllQueues || r.byPriority:
		return r.searchChosen(ctx, found)
	case first(&sub.ready) == nil:
		return r.scanNext(ctx, found)
	}
	return r.offer(ctx, &sub.ready, found)
}

// searchChosen is the search of a receiver for which the queues don't take turns.
func (r *receiver) searchChosen(ctx context.Context, found *search) error {
	cursors, err := r.cursors(ctx)
	if r.byPriority {
		slices.Reverse(cursors)
	}
	first(&r.sub.ready)
	ready := r.sub.ready
	for _, c := range cursors {
		if i := slices.IndexFunc(ready, func(j *job) bool { return j.cursor == c && j.stillReady() }); i >= 0 {
			j := ready[i]
			copy(ready[1:], ready[:i])
			ready[0] = j
			return r.offer(ctx, &r.sub.ready, found)
		}
		if r.mayScan(c, found) {
			found.more = true
			return r.scanStep(ctx, c)
		}
	}
	return err
}

// offer leases the first job of a list, unless its message is not for the receivers.
func (r *receiver) offer(ctx context.Context, from *[]*job, found *search) error {
	j, sub := (*from)[0], r.sub
	c := j.cursor
	if size := int(j.entry.Size); size > r.room {
		found.needs = size
		return nil
	}
	found.more = true
	message, err := r.read(j)
	if errors.Is(err, fault.ErrExpired) {
		if err := r.dropExpired(c); err != nil || j.ended {
			return err
		}
	}
	if err != nil {
		dropFirst(from)
		r.alarms.hold(j, time.Now().Add(pauseAfter(j.failures)))
		j.failures++
		return r.reportUnreadable(j.failures, err)
	}
	tried, wasTried := c.Tried[j.offset]
	if !r.wants(c, message) {
		_, err := r.log(ctx, sub, op{opSettle, c.id, j.offset, 1})
		return err
	} else if !wasTried && c.id == retryQueue {
		tried.Number = max(int(message.ReconsumeTimes()), 0)
	}

	number := tried.Number + 1
	t := &terms{attempt: number, last: number >= r.MaxAttempts, inPlace: sub.filter.ordered, backoff: r.backoffAfter(number)}
	ops := []op{{kind: opAbandon}, {opLease, c.id, j.offset, int64(number)}}
	if r.remote {
		t.since = r.since
	} else if t.last {
		ops[1].kind = opLeaseLast
	}
	if !sub.abandoned {
		ops = ops[1:]
	}
	span, err := r.log(ctx, sub, ops...)
	if err != nil {
		return err
	}
	found.lease = &Lease{Record: message, Attempt: number, service: r.Service, job: j, terms: t, logEnd: span.To}
	dropFirst(from)
	j.beginLease(t)
	r.alarms.hold(j, time.Now().Add(r.Lease))
	return nil
}

// read returns a job's message. It belongs to the caller.
func (s *Service) read(j *job) (record.Record, error) {
	queue := s.Queues.Get(j.cursor.queue)
	if queue == nil {
		return nil, fault.New(fault.ErrExpired, "the topic %s has been deleted", j.cursor.queue.Topic)
	}
	reader := s.Log.Reader()
	defer reader.Release()
	return s.Of(&reader, queue, j.offset, j.entry)
}

// reportUnreadable returns the error for a receiver, the first time that a read has failed.
func (s *Service) reportUnreadable(failures int, cause error) error {
	if failures > 1 || errors.Is(cause, fault.ErrExpired) { // then its topic is being deleted
		return nil
	}
	s.Undeliverable.Add(1)
	return passingError{fmt.Errorf("a message can't be read, and will be tried again: %w", cause)}
}
