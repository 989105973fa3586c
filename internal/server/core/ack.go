package core

import (
	"context"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/store/lease"
)

// MaxReceipts bounds the messages of one ack, and so the time for which it holds up the others.
const MaxReceipts = 1 << 12

// holder returns the group that names a receipt, if the caller may act for it. The topic is
// the one that was popped, even for a retry.
func (c *Core) holder(from Caller, of GroupTopic) (lease.Holder, error) {
	if err := from.mayConsume(of.Group, of.Topic); err != nil {
		return lease.Holder{}, err
	}
	if _, err := c.findTopic(of.Topic); err != nil {
		return lease.Holder{}, err
	}
	g, err := c.findGroup(of.Group)
	return lease.Holder{Group: of.Group, Topic: of.Topic, MaxAttempts: maxAttempts(g)}, err
}

// Ack acknowledges popped messages, and returns once that is as safe as [Pending.Wait] makes
// a write. Unless err is set, each has the result for each receipt. A message whose result
// is nil never comes again. A recent acknowledgement can be repeated.
func (c *Core) Ack(ctx context.Context, from Caller, of GroupTopic, receipts []Receipt) (each []error, err error) {
	if _, err := c.holder(from, of); err != nil {
		return nil, err
	} else if len(receipts) > MaxReceipts {
		return nil, fault.Invalid("the request acknowledges %d messages, and the limit is %d; send several", len(receipts), MaxReceipts)
	}
	named := make([]lease.Receipt, len(receipts))
	for i, r := range receipts {
		named[i] = lease.Receipt(r)
	}
	each, err = c.store.Leases().Ack(ctx, of.Group, of.Topic, named)
	for i := range each {
		each[i] = c.leaseError(each[i])
	}
	return each, c.leaseError(err)
}

// ChangeInvisible makes a popped message come again after a time from now, unless it is
// acknowledged with the new receipt before that. With suspend, this attempt does not count.
func (c *Core) ChangeInvisible(ctx context.Context, from Caller, of GroupTopic, r Receipt, invisible time.Duration, suspend bool) (Receipt, error) {
	h, err := c.holder(from, of)
	if err != nil {
		return Receipt{}, err
	} else if invisible < 0 || invisible > maxInvisibleTime {
		return Receipt{}, badInvisibleTime(invisible)
	}
	changed, err := c.store.Leases().Change(ctx, h, lease.Receipt(r), invisible, suspend)
	return Receipt(changed), c.leaseError(err)
}

// DeadLetter moves a popped message to the group's dead letters.
func (c *Core) DeadLetter(ctx context.Context, from Caller, of GroupTopic, r Receipt) error {
	h, err := c.holder(from, of)
	if err != nil {
		return err
	}
	if err := from.Account.DeadLetters(of.Group); err != nil {
		return err
	}
	return c.leaseError(c.store.Leases().Bury(ctx, h, lease.Receipt(r)))
}
