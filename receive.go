package silo

import (
	"context"
	"iter"
	"strings"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/lease"
)

// ReceiveOptions specifies how jobs are leased. nil is a Lease of a minute, and the defaults.
type ReceiveOptions struct {
	// Lease is how long a job may take. One that is neither acknowledged nor extended by
	// then has failed. It must be set.
	Lease time.Duration
	// MaxAttempts is how often a job is tried before it becomes a dead letter. The default
	// is 17, which is RocketMQ's 16 retries.
	MaxAttempts int
	// Backoff is how long a job waits after its first failure, its second, and so on. The
	// last one repeats. By default a job comes again at once.
	Backoff []time.Duration

	// All of a group's receivers of one topic must agree on the rest.

	// MaxLeased makes them wait while the group has this many jobs of the topic leased.
	// The default is 1,024, and the limit 1,048,576.
	MaxLeased int
	// Tags, if any are given, selects the messages with one of them. The group skips the
	// others for good.
	Tags []string
	// Ordered holds a message back until the earlier ones of its queue and
	// [Message.MessageGroup] have been acknowledged or are dead letters. Messages without
	// a message group count as one. A queue waits once 16,384 of its messages are held back.
	Ordered bool
}

// Job is a message that is leased to one receiver. Call [Job.Ack] or [Job.Retry], from any
// goroutine. Once the lease has ended, each method returns [ErrLeaseEnded] and changes nothing.
type Job struct {
	// Record is the message. After a failure it can be a copy in the group's retry topic,
	// with another Queue and other offsets. [Job.ID] stays the same.
	Record
	// Attempt counts from 1, and includes the attempts that a crash or Close has ended. After
	// one of those it can exceed [ReceiveOptions.MaxAttempts].
	Attempt int

	lease *lease.Lease
}

// Receive leases a topic's messages to a group, and waits for more at the end. Each job
// comes again until it is acknowledged, or has had its last attempt and goes to the group's
// dead letters. Any number of goroutines can each run their own Receive for one group. A
// new group starts at its consumer offsets, or else at the oldest messages.
//
// After a crash or Close, the jobs that were leased come again. Those on their last attempt
// run one at a time, so a job that kills the process takes no other to the dead letters.
//
// Receive goes on after [ErrExpired], which reports messages that retention removed
// before the group had handled them, after a message that can't be read, which it tries
// again later, and after a lack of disk space or descriptors. Any other error is its last,
// such as that of the context.
func (s *Store) Receive(ctx context.Context, group, topic string, opts *ReceiveOptions) iter.Seq2[Job, error] {
	options := lease.Options{Lease: lease.DefaultLease}
	if opts != nil {
		options = lease.Options(*opts)
	}
	return func(yield func(Job, error) bool) {
		s.engine().Receive(ctx, group, topic, options)(func(l *lease.Lease, err error) bool {
			if err != nil {
				return yield(Job{}, exported(err))
			}
			return yield(Job{Record: newRecord(l.Record), Attempt: l.Attempt, lease: l}, nil)
		})
	}
}

var errNoJob = fault.Invalid("the job is empty; use one that Receive has yielded without an error")

// ID returns the offset message id of the original message, which is the same in every attempt.
func (j Job) ID() string {
	if strings.HasPrefix(j.Queue.Topic, record.RetryPrefix) && j.Property(record.PropertyOriginID) != "" {
		return j.Property(record.PropertyOriginID)
	}
	return j.Receipt().ID()
}

// Ack records that the job is done, so that it never comes again. It returns when that is as
// safe as a put, and [ErrMaybeStored] means the same as there. To acknowledge a job that was
// finished while the context ended, use [context.WithoutCancel].
func (j Job) Ack(ctx context.Context) error {
	if j.lease == nil {
		return errNoJob
	}
	return exported(j.lease.Ack(ctx))
}

// Retry records that the attempt has failed. The job comes again after that time or, if it
// is 0, after [ReceiveOptions.Backoff]. After its last attempt it becomes a dead letter instead.
// Retry returns when that is as safe as a put.
func (j Job) Retry(ctx context.Context, after time.Duration) error {
	if j.lease == nil {
		return errNoJob
	}
	return exported(j.lease.Retry(ctx, after))
}

// Extend adds time to the end of the job's lease. So to keep a long job, extend it by an
// interval once in each such interval. Retention keeps a message for as long as it is leased.
func (j Job) Extend(ctx context.Context, by time.Duration) error {
	if j.lease == nil {
		return errNoJob
	}
	return exported(j.lease.Extend(ctx, by))
}

// DeadLetters yields the jobs that a group has given up, oldest first, except those that
// have been sent again. They are the messages of the topic %DLQ%group, and expire like any
// other. The property RETRY_TOPIC names each one's topic. It goes on after a damaged one.
func (s *Store) DeadLetters(ctx context.Context, group string) iter.Seq2[Record, error] {
	return exportedRecords(s.engine().DeadLetters(ctx, group), newRecord)
}

// Resend gives a dead letter back to the group's receivers, with all its attempts. No other
// group gets it again. It returns when that is as safe as a put, and [ErrNotFound] if the
// dead letter has been sent again before.
func (s *Store) Resend(ctx context.Context, group string, dead Record) error {
	if dead.raw == nil {
		return fault.Invalid("the record is empty; pass one that DeadLetters has yielded")
	}
	return exported(s.engine().Resend(ctx, group, int64(dead.LogOffset)))
}
