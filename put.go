package silo

import (
	"context"
	"fmt"
	"time"

	"github.com/silo/silo/internal/dispatch"
)

// Put stores a message, and returns when it is as safe as [Options.Flush] makes
// it. From then on, unless it is delayed, gets and queries find it.
//
// If the error is [ErrMaybeStored], the message may be in the store. Any other
// error means that it is not.
func (s *Store) Put(ctx context.Context, m Message) (Receipt, error) {
	batch := dispatch.NewBatch()
	defer batch.Release()
	if err := s.append(ctx, batch, []Message{m}); err != nil {
		return Receipt{}, err
	}
	receipt := s.receipt(batch, 0)
	if !m.waits() {
		s.hasten()
	} else if err := s.acknowledge(ctx, receipt); err != nil {
		return Receipt{}, err
	}
	return receipt, nil
}

// PutBatch is Put for messages that are to follow one another in the log. They
// must fit one segment. If one is refused, all are. A crash before they are
// acknowledged can keep the first few only.
func (s *Store) PutBatch(ctx context.Context, messages []Message) ([]Receipt, error) {
	pending, err := s.Submit(ctx, messages...)
	if err != nil {
		return nil, err
	}
	return pending.Wait(ctx)
}

// Pending is messages that have their offsets, and are not acknowledged yet.
type Pending struct {
	store    *Store // nil if there is nothing to wait for
	receipts []Receipt
}

// Submit is the first half of [Store.PutBatch]: it gives the messages their place
// in the log, and does not wait for the sync. So one goroutine can keep many
// puts under way, in order.
func (s *Store) Submit(ctx context.Context, messages ...Message) (Pending, error) {
	batch := dispatch.NewBatch()
	defer batch.Release()
	if err := s.append(ctx, batch, messages); err != nil {
		return Pending{}, err
	}
	pending := Pending{receipts: make([]Receipt, len(messages))}
	for i := range messages {
		if pending.receipts[i] = s.receipt(batch, i); messages[i].waits() {
			pending.store = s
		}
	}
	s.hasten()
	return pending, nil
}

// Wait returns when the messages are acknowledged. Every error is [ErrMaybeStored].
func (p Pending) Wait(ctx context.Context) ([]Receipt, error) {
	if p.store != nil {
		if err := p.store.acknowledge(ctx, p.receipts[len(p.receipts)-1]); err != nil {
			return nil, err
		}
	}
	return p.receipts, nil
}

// Flush returns once every message that was put or submitted before it is on the disk.
func (s *Store) Flush(ctx context.Context) error {
	if err := s.writable(ctx); err != nil {
		return err
	}
	return exported(s.dispatcher.Flush(ctx))
}

func (s *Store) append(ctx context.Context, batch *dispatch.Batch, messages []Message) error {
	if err := s.writable(ctx); err != nil || len(messages) == 0 {
		return err
	}
	now := time.Now().UnixMilli()
	for i := range messages {
		if err := messages[i].encode(batch, &s.options, now); err != nil {
			if len(messages) > 1 {
				return fmt.Errorf("message %d of the batch: %w", i+1, err)
			}
			return err
		}
	}
	return exported(s.dispatcher.Append(ctx, batch, now))
}

func (s *Store) receipt(batch *dispatch.Batch, i int) Receipt {
	item := &batch.Items[i]
	return Receipt{
		Queue: Queue(item.Queue), QueueOffset: QueueOffset(item.QueueOffset), LogOffset: LogOffset(item.LogOffset),
		Size: item.Size, StoreTime: time.UnixMilli(batch.StoreTime), StoreHost: s.options.StoreHost,
	}
}

// hasten starts the sync that readers wait for, where no put is waiting for it yet.
func (s *Store) hasten() {
	if s.options.Flush == FlushSync {
		s.dispatcher.Writer.RequestSync()
	}
}

// acknowledge waits for what the flush mode promises of a record that has been appended.
func (s *Store) acknowledge(ctx context.Context, last Receipt) error {
	if s.options.Flush != FlushSync {
		return nil
	}
	if err := s.dispatcher.Writer.WaitSynced(ctx, int64(last.LogOffset)+int64(last.Size), s.options.SyncTimeout); err != nil {
		return exported(dispatch.MaybeStored(err))
	}
	return nil
}
