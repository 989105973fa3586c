package lease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/writer"
)

// Options is silo.ReceiveOptions, which documents it.
type Options struct {
	Lease       time.Duration
	MaxAttempts int
	Backoff     []time.Duration
	MaxLeased   int
	Tags        []string
	Ordered     bool
}

const (
	// DefaultLease is the lease of a receiver that has no options.
	DefaultLease       = time.Minute
	defaultMaxAttempts = 17 // RocketMQ's 16 retries
	defaultMaxLeased   = 1024
	maxMaxLeased       = 1 << 20
)

// complete returns a copy with the defaults.
func (o Options) complete() (Options, error) {
	switch {
	case o.Lease <= 0:
		return o, fault.Invalid("the lease is %v; set ReceiveOptions.Lease to how long a job may take, such as a minute", o.Lease)
	case o.MaxAttempts < 0 || o.MaxAttempts > math.MaxInt32:
		return o, fault.Invalid("MaxAttempts is %d; it must be from 1 to %d, or 0 for the default", o.MaxAttempts, math.MaxInt32)
	case o.MaxLeased < 0 || o.MaxLeased > maxMaxLeased:
		return o, fault.Invalid("MaxLeased is %d; it must be from 1 to %d, or 0 for the default", o.MaxLeased, maxMaxLeased)
	case slices.ContainsFunc(o.Backoff, func(d time.Duration) bool { return d < 0 }):
		return o, fault.Invalid("Backoff has a negative delay")
	}
	for _, tag := range o.Tags {
		if err := record.CheckTag(tag); err != nil {
			return o, err
		}
	}
	o.MaxAttempts, o.MaxLeased = cmp.Or(o.MaxAttempts, defaultMaxAttempts), cmp.Or(o.MaxLeased, defaultMaxLeased)
	o.Backoff, o.Tags = slices.Clone(o.Backoff), slices.Compact(slices.Sorted(slices.Values(o.Tags)))
	return o, nil
}

func (o *Options) backoffAfter(attempt int) time.Duration {
	if len(o.Backoff) == 0 {
		return 0
	}
	return o.Backoff[min(attempt, len(o.Backoff))-1]
}

func (n name) validate() error {
	if err := record.ValidateGroup(n.Group); err != nil {
		return err
	} else if err := record.ValidateTopic(n.Topic); err != nil {
		return err
	}
	switch {
	case record.HoldsOthers(n.Topic) || strings.HasPrefix(n.Topic, record.RetryPrefix):
		return fault.Invalid("the topic %s holds messages for other topics, and can't be received from; name one of those", n.Topic)
	case n == deadLetters(n.Group):
		return fault.Invalid("a group can't receive its own dead letters, since a failure would put them there again; use DeadLetters and Resend, or another group")
	case len(RetryTopic(n.Group, n.Topic)) > record.MaxRetryTopicBytes:
		return fault.Invalid("the names of group and topic have %d characters together, and that of their retry topic has room for %d; shorten the group's",
			len(n.Group)+len(n.Topic), record.MaxRetryTopicBytes-len(RetryTopic("", "")))
	}
	return nil
}

// A receiver is one loop over Receive.
type receiver struct {
	*Service
	Options
	sub   *subscription
	drops int // the subscription's, when the receiver began
}

// Receive yields leases of a topic's messages. It continues after a message that has
// expired or can't be read, and after a shortage. Any other error is its last.
func (s *Service) Receive(ctx context.Context, group, topic string, opts Options) iter.Seq2[*Lease, error] {
	return func(yield func(*Lease, error) bool) {
		r, err := s.join(ctx, name{group, topic}, opts)
		if err != nil {
			yield(nil, err)
			return
		}
		defer r.leave()
		for {
			lease, err := r.next(ctx)
			passing, passes := errors.AsType[passingError](err)
			if passes {
				err = passing.error
			}
			if !yield(lease, err) || err != nil && !passes && !fault.Shortage(err) {
				return
			}
			if err != nil && !passes {
				select {
				case <-time.After(retryPause):
				case <-s.Closed:
				case <-ctx.Done():
				}
			}
		}
	}
}

// A passingError concerns some messages only, so the receiver can go on.
type passingError struct{ error }

func (s *Service) join(ctx context.Context, n name, opts Options) (r *receiver, err error) {
	if opts, err = opts.complete(); err != nil {
		return nil, err
	} else if err := n.validate(); err != nil {
		return nil, err
	}
	err = s.locked(ctx, func() error {
		if !s.leading {
			return s.notLeading()
		}
		sub, wanted := s.subscription(n), newFilter(opts)
		if !sub.filter.equal(wanted) {
			if sub.receivers > 0 {
				return fault.Invalid("group %s already receives %s with other Tags, Ordered or MaxLeased; use the same options, or another group", n.Group, n.Topic)
			}
			sub.filter, sub.started = wanted, false
		}
		sub.receivers++
		r = &receiver{Service: s, Options: opts, sub: sub, drops: sub.drops}
		return nil
	})
	return r, err
}

func (r *receiver) leave() {
	// It fails only if the store is closed, or a replica can't read its log.
	_ = r.locked(context.Background(), func() error {
		r.sub.receivers--
		return nil
	})
}

// next waits for a message, and leases it.
func (r *receiver) next(ctx context.Context) (*Lease, error) {
	found, err := r.look(ctx)
	lease := found.lease
	if lease == nil && err == nil {
		lease, err = r.await(ctx)
	}
	if err != nil {
		return nil, err
	}
	// If the job kills the process, its attempt must still count. So the kernel must have the
	// lease's record, though nobody waits for the disk.
	if err := r.Log.EnsureWritten(lease.logEnd); err != nil {
		return nil, err // the lease runs out
	}
	return lease, nil
}

// look searches until it has a lease, or there is nothing to do but wait.
func (r *receiver) look(ctx context.Context) (search, error) {
	for {
		var found search
		err := r.locked(ctx, func() error { return r.search(ctx, &found) })
		if !errors.Is(err, writer.ErrTopicDeleted) && (err != nil || found.lease != nil || !found.more) {
			return found, err
		}
	}
}

// await waits for the receiver's turn, and then for a message.
func (r *receiver) await(ctx context.Context) (*Lease, error) {
	sub := r.sub
	select {
	case sub.turn <- struct{}{}:
		defer func() { <-sub.turn }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	topic, retries := r.Queues.TopicGrown(sub.name.Topic), r.Queues.TopicGrown(sub.name.queue(retryQueue).Topic)
	for {
		// The signals are taken before the search, or a change in between would be missed.
		changed, suspectLeft, topicGrown, retriesGrown, logGrown := sub.changed.Next(), r.suspects.left.Next(), topic.Next(), retries.Next(), r.Log.Grown.Next()
		found, err := r.look(ctx)
		if err != nil || found.lease != nil {
			return found.lease, err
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
	more     bool      // the search is not finished; it ends early to let others have the lock
	unsynced bool      // a queue has a message that readers can't see yet
	paused   time.Time // when the first paused scan resumes, or zero
}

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
	if first(&sub.ready) == nil {
		return r.scanNext(ctx, found)
	}
	return r.offer(ctx, &sub.ready, found)
}

// offer leases the first job of a list, unless its message is not for the receivers.
func (r *receiver) offer(ctx context.Context, from *[]*job, found *search) error {
	j, sub := (*from)[0], r.sub
	c := j.cursor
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
	if !c.wants(message) {
		_, err := r.log(ctx, sub, op{opSettle, c.id, j.offset, 1})
		return err
	} else if !wasTried && c.id == retryQueue {
		tried.Number = max(int(message.ReconsumeTimes()), 0)
	}

	number := tried.Number + 1
	t := &terms{attempt: number, last: number >= r.MaxAttempts, inPlace: r.Ordered, backoff: r.backoffAfter(number)}
	ops := []op{{kind: opAbandon}, {opLease, c.id, j.offset, int64(number)}}
	if t.last {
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
