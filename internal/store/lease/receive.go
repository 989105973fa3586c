package lease

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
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

// Validate returns an error if a group can never lease a topic's messages.
func Validate(group, topic string) error { return name{group, topic}.validate() }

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

// A receiver is one loop over Receive, or one call of Pop or Await.
type receiver struct {
	*Service
	Options
	filter     filter
	queueID    int // or AllQueues
	byPriority bool
	// remote is set for a Pop. Its jobs run in other processes, so none can have killed this one.
	remote  bool
	since   int64 // in Unix milliseconds, when the Pop began to lease
	waiting bool
	watches bool // it is an Await
	room    int  // the largest message that it may lease next, in bytes

	sub            *subscription
	turn           chan struct{}
	drops, filters int // the subscription's, when the receiver began
}

// Receive yields leases of a topic's messages. It continues after a message that has
// expired or can't be read, and after a shortage. Any other error is its last.
func (s *Service) Receive(ctx context.Context, group, topic string, opts Options) iter.Seq2[*Lease, error] {
	return func(yield func(*Lease, error) bool) {
		r := &receiver{Service: s, Options: opts, queueID: AllQueues, room: math.MaxInt}
		if err := r.join(ctx, name{group, topic}); err != nil {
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

// join completes the receiver, and adds it to its subscription.
func (r *receiver) join(ctx context.Context, n name) (err error) {
	if r.Options, err = r.complete(); err != nil {
		return err
	} else if err := n.validate(); err != nil {
		return err
	}
	r.filter.setOptions(r.Options)
	return r.locked(ctx, func() error {
		if !r.leading {
			return r.notLeading()
		}
		sub := r.subscription(n)
		if err := r.shareFilter(sub); err != nil {
			return err
		}
		if !r.remote {
			sub.maxLeased = r.MaxLeased
			sub.loops++
		}
		if sub.turns[r.queueID] == nil {
			sub.turns[r.queueID] = make(chan struct{}, 1)
		}
		sub.receivers++
		r.sub, r.turn, r.drops = sub, sub.turns[r.queueID], sub.drops
		return nil
	})
}

// shareFilter makes the receiver's filter the subscription's. An Await need not repeat the
// filter and the order of the group's pops, so it never takes those away.
func (r *receiver) shareFilter(sub *subscription) error {
	if r.aloof() {
		return nil
	}
	r.filter.ordered = r.filter.ordered || r.watches && sub.filter.ordered
	same := sub.filter.equal(r.filter)
	if sub.loops > 0 && (!same || !r.remote && sub.maxLeased != r.MaxLeased) {
		return fault.Invalid("group %s already receives %s with other Tags, Ordered or MaxLeased; use the same options, or another group", sub.name.Group, sub.name.Topic)
	}
	if !same {
		sub.started = sub.started && sub.filter.ordered == r.filter.ordered
		sub.filter = r.filter
		sub.filters++
		sub.changed.Notify()
	}
	r.filter, r.Tags, r.filters = sub.filter, nil, sub.filters // one copy, however many wait
	return nil
}

// aloof reports whether the receiver neither leases nor skips a message, so that the
// subscription's filter does not concern it.
func (r *receiver) aloof() bool { return r.watches && !r.filter.selects() }

// leave returns about how many messages the receiver has left for others.
func (r *receiver) leave() (rest int64) {
	// It fails only if the store is closed, or a replica can't read its log.
	_ = r.locked(context.Background(), func() error {
		r.sub.receivers--
		if !r.remote {
			r.sub.loops--
		}
		rest = int64(len(r.sub.ready))
		for _, c := range r.sub.Cursors {
			_, extent := r.Extent(c.queue)
			rest += max(extent.Max-max(c.next, c.Floor), 0)
		}
		return nil
	})
	return rest
}

// next waits for a message, and leases it.
func (r *receiver) next(ctx context.Context) (*Lease, error) {
	found, err := r.look(ctx)
	if found.lease == nil && err == nil {
		found, err = r.await(ctx)
	}
	if err != nil {
		return nil, err
	}
	lease := found.lease
	// If the job kills the process, its attempt must still count. So the kernel must have the
	// lease's record, though nobody waits for the disk.
	if err := r.Log.EnsureWritten(lease.logEnd); err != nil {
		return nil, err // the lease runs out
	}
	return lease, nil
}
