package engine

import (
	"context"
	"errors"
	"iter"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/lease"
)

// Receive yields leases of a topic's messages for a group.
func (e *Engine) Receive(ctx context.Context, group, topic string, opts lease.Options) iter.Seq2[*lease.Lease, error] {
	return func(yield func(*lease.Lease, error) bool) {
		if err := e.checkLeasing(ctx); err != nil {
			yield(nil, err)
			return
		}
		for l, err := range e.leases.Receive(ctx, group, topic, opts) {
			if err == nil && e.Controlled() {
				if err := e.confirmLeases(ctx, lease.Batch{Leases: []*lease.Lease{l}}); err != nil {
					yield(nil, err)
					return
				}
			}
			if err == nil {
				e.countLease(group, topic, l)
			}
			if !yield(l, err) {
				return
			}
		}
	}
}

func (e *Engine) countLease(group, topic string, l *lease.Lease) {
	e.traffic.gets.Of(topic).AddUntimed(len(l.Record))
	e.traffic.groups.Of(group).AddUntimed(len(l.Record))
}

// Leases returns the service, for a broker's requests that name a lease or take none.
func (e *Engine) Leases() *lease.Service { return e.leases }

// Pop leases a batch of a topic's messages for a group.
func (e *Engine) Pop(ctx context.Context, pop lease.Pop) (lease.Batch, error) {
	if err := e.checkLeasing(ctx); err != nil {
		return lease.Batch{}, err
	}
	batch, err := e.leases.Pop(ctx, pop)
	if err := e.confirmLeases(ctx, batch); err != nil {
		return lease.Batch{}, err
	}
	for _, l := range batch.Leases {
		e.countLease(pop.Group, pop.Topic, l)
	}
	return batch, err
}

// confirmLeases waits for the in-sync set under a controller, and returns the leases if that fails. A master that
// has been deposed, and does not know it, would otherwise hand out messages that its successor has settled.
func (e *Engine) confirmLeases(ctx context.Context, batch lease.Batch) error {
	if !e.Controlled() || len(batch.Leases) == 0 {
		return nil
	}
	if err := e.acknowledge(ctx, record.Span{To: e.Appended()}); err != nil {
		batch.Return()
		return fault.New(fault.ErrUnconfirmed, "no message is handed out, because its lease is not confirmed: %v", err)
	}
	return nil
}

// checkLeasing waits for a change of role that is under way.
func (e *Engine) checkLeasing(ctx context.Context) error {
	if err := e.checkWritable(ctx); err != nil {
		return err
	}
	e.roles.switching.Lock()
	defer e.roles.switching.Unlock()
	if e.services.paused {
		return fault.Invalid("the store is Paused, so no lease would ever run out; open it without that")
	}
	return nil
}

// DeadLetters yields those of a group's dead letters that have not been sent again.
func (e *Engine) DeadLetters(ctx context.Context, group string) iter.Seq2[record.Record, error] {
	return func(yield func(record.Record, error) bool) {
		resent, err := e.resent(ctx, group)
		if err != nil {
			yield(nil, err)
			return
		}
		q := record.Queue{Topic: lease.DeadTopic(group)}
		for next, end := int64(0), e.Range(q).Max; next < end; {
			if span, found := resent.Find(next); found {
				next = span.To
				continue
			}
			page, err := e.Get(ctx, q, next, nil)
			for _, r := range page.Records {
				if r.QueueOffset() < end && !resent.Contains(r.QueueOffset()) && !yield(r, nil) {
					return
				}
			}
			if _, damage := errors.AsType[*fault.Corruption](err); damage {
				if !yield(nil, err) {
					return
				}
				page.Next++
			} else if err != nil && !errors.Is(err, fault.ErrExpired) {
				yield(nil, err)
				return
			} else if page.Next <= next {
				return // the topic has been deleted
			}
			next = page.Next
		}
	}
}

func (e *Engine) resent(ctx context.Context, group string) (record.Spans, error) {
	if err := e.checkOpen(ctx); err != nil {
		return nil, err
	} else if err := record.ValidateGroup(group); err != nil {
		return nil, err
	}
	return e.leases.Resent(ctx, group, 0)
}

// Resend gives the dead letter at a log offset back to its group.
func (e *Engine) Resend(ctx context.Context, group string, logOffset int64) error {
	if err := e.checkWritable(ctx); err != nil {
		return err
	} else if err := record.ValidateGroup(group); err != nil {
		return err
	}
	r, err := e.Lookup(ctx, logOffset)
	if err != nil {
		return err
	}
	return e.leases.Resend(ctx, group, r)
}
