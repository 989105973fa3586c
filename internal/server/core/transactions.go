package core

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/members"
	"github.com/silo/silo/internal/server/transaction"
	"github.com/silo/silo/internal/store/engine"
)

// maxTransactionAge is RocketMQ's default retention.
const maxTransactionAge = 72 * time.Hour

func (c *Core) transactionConfig() transaction.Config {
	return transaction.Config{Limits: c.transactionLimits, Ask: c.checkBack, Logger: c.config.Logger}
}

func (c *Core) transactionLimits() transaction.Limits {
	live, retention := c.Live(), min(c.store.Options().Retention.MaxAge, 2*maxTransactionAge) // or the product below could overflow
	return transaction.Limits{
		Timeout: live.TransactionTimeout, Interval: live.CheckInterval, MaxChecks: live.MaxChecks,
		// A transaction is discarded within the retention time, but late enough for all its check-backs.
		MaxAge: max(min(cmp.Or(retention*9/10, maxTransactionAge), maxTransactionAge), time.Hour/2),
	}
}

// TransactionEnd is a producer's request to commit or roll back a transaction. The
// offsets are those of its half message.
type TransactionEnd struct {
	Group                  string
	QueueOffset, LogOffset int64
	// Topic and UniqueKey, unless they are empty, name the half message instead of the offsets.
	Topic, UniqueKey string
	Commit           bool
	// Strict makes it an error, [transaction.ErrContrary], if the transaction has ended the other way.
	Strict bool
}

// EndTransaction commits a transaction or rolls it back.
func (c *Core) EndTransaction(ctx context.Context, from Caller, end TransactionEnd) (Pending, error) {
	if c.IsReplica() {
		return Pending{}, fault.New(ErrNotMaster, "the broker is a replica; a transaction ends at the master")
	}
	half, err := c.findHalf(from.reading(ctx), from, end)
	if err != nil {
		return Pending{}, c.logDamage(err)
	}
	if err := from.Account.Topic(half.Destination.Topic, acl.Publish); err != nil {
		return Pending{}, err
	}
	finish := c.transactions.End
	if end.Strict {
		finish = c.transactions.Decide
	}
	return c.submit(ctx, func(ctx context.Context) (engine.Pending, error) { return finish(ctx, half, end.Commit) })
}

func (c *Core) findHalf(ctx context.Context, from Caller, end TransactionEnd) (transaction.Half, error) {
	if end.UniqueKey == "" {
		return c.transactions.Find(ctx, end.Group, end.QueueOffset, end.LogOffset)
	}
	// This comes first, so that the error does not tell a stranger which ids exist.
	if err := from.Account.Topic(end.Topic, acl.Publish); err != nil {
		return transaction.Half{}, err
	}
	return c.transactions.FindByKey(ctx, end.Group, end.Topic, end.UniqueKey)
}

// checkBack asks one producer of the transaction's group, and reports whether there was
// one. The check-back shows the message, so only those who could have sent it are asked.
func (c *Core) checkBack(check transaction.CheckBack) bool {
	group := members.Group{Name: string(check.Record.Properties().Get(transaction.PropertyGroup))}
	producers := slices.DeleteFunc(c.members.Members(group), func(m members.Member) bool {
		account := c.access.Account(m.Session.Addr().Addr(), m.Account)
		return account == nil && m.Account != "" || account.Topic(check.Destination.Topic, acl.Publish) != nil
	})
	// A client that has reconnected may have left a dead connection behind.
	producers = slices.CompactFunc(producers, func(a, b members.Member) bool { return a.ClientID == b.ClientID })
	for _, i := range rand.Perm(len(producers)) {
		if producers[i].Session.Notify(members.CheckBack{BrokerName: c.config.Name, Half: check.Shown}) {
			return true
		}
	}
	return false
}

// ResumeTransaction opens a discarded transaction again, so that its producer gets more
// check-backs. The log offset is that of its message in the topic of discarded transactions.
func (c *Core) ResumeTransaction(ctx context.Context, from Caller, logOffset int64) (Pending, error) {
	if err := from.mayOnTopic(record.DiscardTopic, acl.Update); err != nil {
		return Pending{}, err
	}
	if c.IsReplica() {
		return Pending{}, fault.New(ErrNotMaster, "the broker is a replica; resume the transaction at its master")
	}
	r, err := c.lookupTo(ctx, from, acl.Update, logOffset)
	if err != nil {
		return Pending{}, err
	}
	return c.submit(ctx, func(ctx context.Context) (engine.Pending, error) { return c.transactions.Resume(ctx, r) })
}
