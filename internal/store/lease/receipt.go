package lease

import (
	"context"
	"errors"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
)

// maxAckedSpans bounds the runs of acknowledged messages that a cursor remembers.
const maxAckedSpans = 256

// maxFailedHold is the longest wait for which a failed attempt keeps its lease: see Change.
const maxFailedHold = 10 * time.Minute

// Receipt names a lease that Pop has given. It is good until its time is up, or its message
// is settled or leased again. So it can outlive the process, though the lease does not.
type Receipt struct {
	Retry   bool // the message is in the group's retry topic
	QueueID int
	Offset  int64
	// The message is hidden for InvisibleMillis from PopMillis, which is in Unix milliseconds.
	PopMillis, InvisibleMillis int64
}

// Receipt returns the receipt for one of the batch's leases.
func (b Batch) Receipt(l *Lease, invisible time.Duration) Receipt {
	c := l.job.cursor
	return Receipt{c.id == retryQueue, c.queue.ID, l.job.offset, b.Since, invisible.Milliseconds()}
}

var (
	errReceiptExpired = fault.New(fault.ErrLeaseEnded,
		"the message's invisible time has run out, so it comes again or is a dead letter; ask for a longer time, or change it before it ends")
	errReceiptStale = fault.New(fault.ErrLeaseEnded,
		"the receipt is not for a message that this group holds: the message has been settled or handed out again, or its offset was reset")
	errAcknowledged = fault.New(fault.ErrLeaseEnded, "the message has already been acknowledged")
)

// redeem returns the cursor of a receipt's message, if the receipt is good. The message
// then has that lease, or none. Everything from here on needs the lock.
func (s *Service) redeem(n name, r Receipt) (*cursor, error) {
	id := r.QueueID
	if r.Retry {
		id = retryQueue
	}
	sub := s.table.Subscriptions[n]
	switch {
	case s.Now().UnixMilli()-r.PopMillis > r.InvisibleMillis:
		return nil, errReceiptExpired
	case sub == nil || sub.Cursors[id] == nil || sub.Cursors[id].queue.ID != r.QueueID:
		return nil, errReceiptStale
	}
	c := sub.Cursors[id]
	_, tried := c.Tried[r.Offset]
	switch j := c.jobs[r.Offset]; {
	case c.acked.Contains(r.Offset) && c.settled(r.Offset):
		return c, errAcknowledged
	case !tried:
		return nil, errReceiptStale
	case j == nil || j.lease == nil:
		return c, s.checkOlder(c, r)
	case j.lease.since == 0 || r.PopMillis < j.lease.since:
		return nil, errReceiptStale
	case !time.Now().Before(j.until):
		return nil, errReceiptExpired
	}
	return c, nil
}

// checkOlder returns an error if a message is newer than a receipt for its offset. A power
// cut, or the deletion of its topic, can have given the offset to another message.
func (s *Service) checkOlder(c *cursor, r Receipt) error {
	queue := s.Queues.Get(c.queue)
	if queue == nil {
		return errReceiptStale
	}
	message, _, err := s.At(queue, r.Offset)
	if errors.Is(err, fault.ErrExpired) || err == nil && message.StoreTime() > r.PopMillis {
		return errReceiptStale
	}
	return err
}

// whileLeading is Service.change on a master.
func (s *Service) whileLeading(ctx context.Context, do func() (record.Span, error)) error {
	return s.change(ctx, func() (record.Span, error) {
		if !s.leading {
			return record.Span{}, s.notLeading()
		}
		return do()
	})
}

// Ack settles the messages of receipts, and returns once that is as safe as a put. each has
// the error for each receipt that is not good. A recent acknowledgement can be repeated.
func (s *Service) Ack(ctx context.Context, group, topic string, receipts []Receipt) (each []error, err error) {
	each = make([]error, len(receipts))
	return each, s.whileLeading(ctx, func() (span record.Span, err error) {
		var sub *subscription
		var ops []op
		for i, r := range receipts {
			c, err := s.redeem(name{group, topic}, r)
			if errors.Is(err, errAcknowledged) {
				sub, err = c.sub, nil // the first one may still be waiting for its sync
			} else if err == nil {
				sub, ops = c.sub, append(ops, op{opSettle, c.id, r.Offset, 1})
			}
			each[i] = err
		}
		if sub == nil {
			return span, nil
		} else if len(ops) == 0 {
			return sub.lastAck, nil
		}
		if span, err = s.log(ctx, sub, ops...); err != nil {
			return span, err
		}
		sub.lastAck = span
		for _, o := range ops {
			c := sub.Cursors[o.queue]
			c.acked.Insert(o.offset, o.offset+1)
			c.acked = c.acked[max(len(c.acked)-maxAckedSpans, 0):]
		}
		return span, nil
	})
}

// Holder is a group that holds receipts, with the limit that it pops with.
type Holder struct {
	Group, Topic string
	MaxAttempts  int
}

// withJob calls do for the job of a good receipt. If its lease has ended with an earlier
// master, the job gets a new one. Nothing says whether that pop was ordered, so the job is
// retried in place, which is right either way.
func (s *Service) withJob(ctx context.Context, h Holder, r Receipt, do func(*job) (record.Span, error)) error {
	return s.whileLeading(ctx, func() (record.Span, error) {
		c, err := s.redeem(name{h.Group, h.Topic}, r)
		if err != nil {
			return record.Span{}, err
		}
		j := c.jobs[r.Offset]
		if j == nil {
			queue := s.Queues.Get(c.queue)
			if queue == nil {
				return record.Span{}, errReceiptStale
			}
			entry, err := queue.Entry(r.Offset)
			if err != nil {
				return record.Span{}, err
			}
			j = c.newJob(r.Offset, entry)
		}
		if j.lease == nil {
			number := max(c.Tried[r.Offset].Number, 1)
			j.suspect, j.alone = false, false
			j.beginLease(&terms{attempt: number, last: number >= h.MaxAttempts, inPlace: true, since: r.PopMillis})
			s.alarms.hold(j, time.Now().Add(retryPause)) // in case do fails
		}
		return do(j)
	})
}

// Change hides the message of a receipt for a time from now, even across a restart, and
// returns its new receipt. With uncounted, the message then comes as the same attempt.
//
// Clients change a lease with a Pop.While only when its attempt has failed. So for a long
// time it ends at once, and its message waits as a retry, which holds neither memory nor
// the consumer offset.
func (s *Service) Change(ctx context.Context, h Holder, r Receipt, invisible time.Duration, uncounted bool) (Receipt, error) {
	changed := r
	err := s.withJob(ctx, h, r, func(j *job) (record.Span, error) {
		t := j.lease
		changed.PopMillis, changed.InvisibleMillis = max(s.Now().UnixMilli(), t.since), invisible.Milliseconds()
		if t.grant != nil && t.grant.stop != nil && !uncounted && invisible > maxFailedHold {
			return s.giveBack(ctx, j, invisible)
		}
		span, err := s.logRelease(ctx, j, uncounted, invisible)
		if err == nil {
			t.uncounted = uncounted
			t.leaveGrant()
			s.alarms.hold(j, time.Now().Add(invisible))
		}
		return span, err
	})
	return changed, err
}

// Bury makes the message of a receipt a dead letter, and returns once that is as safe as a put.
func (s *Service) Bury(ctx context.Context, h Holder, r Receipt) error {
	return s.withJob(ctx, h, r, func(j *job) (record.Span, error) {
		j.lease.last, j.lease.uncounted = true, false
		return s.giveBack(ctx, j, 0)
	})
}
