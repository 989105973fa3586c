package lease

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/writer"
)

// oversizedPause is the least wait of a message that can't be copied to the dead letters.
const oversizedPause = time.Minute

// Lease is one attempt at a message. It is safe for concurrent use.
type Lease struct {
	Record  record.Record // belongs to the receiver
	Attempt int

	service *Service
	job     *job
	terms   *terms
	logEnd  int64 // of the record that logs it
}

// terms says what happens to a leased job if it fails. The lease lasts while its job has
// these very terms. They don't hold the message, which the service reads again if it must.
type terms struct {
	attempt int
	last    bool // the message goes to the dead letters
	inPlace bool // it is retried in its own queue
	backoff time.Duration

	// The rest is for the leases of a Pop.
	since     int64 // in Unix milliseconds; a receipt from before that is for an earlier lease
	uncounted bool  // it is retried in its own queue, as the same attempt
	grant     *grant
}

var (
	errRanOut = fault.New(fault.ErrLeaseEnded, "the lease has run out, so the message comes again or is a dead letter; use a longer Lease, or Extend it")
	errEnded  = fault.New(fault.ErrLeaseEnded,
		"the lease has ended: it has run out, the job was acknowledged or retried before, or its offset was moved, its topic or group deleted, or the store's role changed")
)

// change calls do with the lock held, and then waits for the records that do returns.
func (s *Service) change(ctx context.Context, do func() (record.Span, error)) error {
	var span record.Span
	err := s.locked(ctx, func() (err error) {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		for span, err = do(); errors.Is(err, writer.ErrTopicDeleted); span, err = do() {
			s.noticeDeletions() // if the topic was the retry topic, the lease may still last
		}
		return err
	})
	if err != nil || span == (record.Span{}) {
		return err
	}
	return s.Acknowledge(ctx, span)
}

// change is Service.change, if the lease still lasts.
func (l *Lease) change(ctx context.Context, do func() (record.Span, error)) error {
	return l.service.change(ctx, func() (record.Span, error) { return l.try(do) })
}

func (l *Lease) try(do func() (record.Span, error)) (record.Span, error) {
	select {
	case <-l.service.Closed:
		return record.Span{}, fault.ErrClosed
	default:
	}
	if l.job.lease != l.terms {
		return record.Span{}, errEnded
	} else if !time.Now().Before(l.job.until) {
		return record.Span{}, errRanOut
	}
	return do()
}

// Ack settles the message, and returns once that is as safe as a put.
func (l *Lease) Ack(ctx context.Context) error {
	c := l.job.cursor
	return l.change(ctx, func() (record.Span, error) { return l.service.log(ctx, c.sub, op{opSettle, c.id, l.job.offset, 1}) })
}

// Retry ends the lease as a failure. If after is 0, the receiver's backoff applies.
func (l *Lease) Retry(ctx context.Context, after time.Duration) error {
	if after < 0 {
		return fault.Invalid("a retry can't be after %v; give 0 for the receiver's Backoff, or a longer time", after)
	}
	return l.change(ctx, func() (record.Span, error) { return l.service.giveBack(ctx, l.job, cmp.Or(after, l.terms.backoff)) })
}

// Extend moves the lease's end. Nothing is logged, since no lease outlives the process.
func (l *Lease) Extend(ctx context.Context, by time.Duration) error {
	if by <= 0 {
		return fault.Invalid("a lease can't be extended by %v; give a positive time, or call Retry to end it", by)
	}
	return l.change(ctx, func() (record.Span, error) {
		l.service.alarms.hold(l.job, l.job.until.Add(by))
		return record.Span{}, nil
	})
}

// giveBack ends a lease as a failure. The message comes again after a while, or becomes a
// dead letter. If it can't be copied, it is retried in place. The caller holds the lock.
func (s *Service) giveBack(ctx context.Context, j *job, after time.Duration) (record.Span, error) {
	defer s.Dispatcher.RequestSync() // with sync flush, nobody sees the copy before that
	c, t := j.cursor, j.lease
	if !t.uncounted && (t.last || !t.inPlace) {
		message, err := s.read(j)
		if fault.Shortage(err) {
			return record.Span{}, err
		}
		if moved := s.replace(c, message, t, after); moved != nil {
			return s.logWith(ctx, c.sub, moved, op{opSettle, c.id, j.offset, 1})
		}
		if t.last {
			s.Logger.Error("a message can't be copied to the dead letters, because it is too large or can't be read, and will come again",
				"group", c.sub.name.Group, "queue", c.queue, "offset", j.offset, "error", err)
			after = max(after, oversizedPause)
		}
	}
	span, err := s.logRelease(ctx, j, t.uncounted, after)
	if err == nil {
		j.endLease()
		s.alarms.hold(j, time.Now().Add(after))
	}
	return span, err
}

// logRelease logs that a leased job comes again after a while.
func (s *Service) logRelease(ctx context.Context, j *job, uncounted bool, after time.Duration) (record.Span, error) {
	c, counted := j.cursor, j.lease.attempt
	if uncounted {
		counted--
	}
	ops := []op{{opLease, c.id, j.offset, int64(counted)}, {opRelease, c.id, j.offset, s.dueAfter(after)}}
	if c.Tried[j.offset].Number == counted {
		ops = ops[1:]
	}
	return s.log(ctx, c.sub, ops...)
}

// dueAfter returns the time after a wait in Unix milliseconds, rounded up.
func (s *Service) dueAfter(wait time.Duration) int64 {
	return s.Now().Add(wait).Add(time.Millisecond - 1).UnixMilli()
}
