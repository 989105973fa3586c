package silo

import (
	"context"
	"fmt"
	"time"

	"github.com/silo/silo/internal/dispatch"
)

// Put stores a message, and returns when it is as safe as [Options.Flush] makes
// it. From then on, unless it is delayed, gets and queries find it. The message is
// copied, so its Body can be used again. Concurrent puts share their syncs, and
// take their offsets in no set order.
//
// If the error is [ErrMaybeStored], the message may be in the store, and the
// receipt, unless it is zero, says where. Any other error means that it is not.
func (s *Store) Put(ctx context.Context, m Message) (Receipt, error) {
	batch := dispatch.NewBatch()
	defer batch.Release()
	began, err := s.append(ctx, batch, []Message{m})
	if err != nil {
		return Receipt{}, s.traffic.refused(err)
	}
	receipt := s.receipt(batch, 0)
	if !m.waits() {
		s.dispatcher.Hasten()
	} else if err := s.acknowledge(ctx, receipt, receipt); err != nil {
		return receipt, s.traffic.refused(err)
	}
	s.traffic.put([]Receipt{receipt}, time.Since(began))
	return receipt, nil
}

// PutBatch is [Store.Put] for messages, of any queues, that are to follow one another
// in the log. They must fit one segment. If one is refused, all are. It is no
// transaction: a crash before they are acknowledged can keep the first few only.
func (s *Store) PutBatch(ctx context.Context, messages []Message) ([]Receipt, error) {
	pending, err := s.Submit(ctx, messages...)
	if err != nil {
		return nil, err
	}
	return pending.Wait(ctx)
}

// Pending is messages that have their offsets, and are not acknowledged yet.
type Pending struct {
	store    *Store // nil if there are no messages
	receipts []Receipt
	waits    bool
	began    time.Time
}

// Submit is the first half of [Store.PutBatch]: it gives the messages their place
// in the log, and does not wait for the sync. So one goroutine can keep many
// puts under way, in order. The messages are copied before it returns, and nothing
// is promised of them until [Pending.Wait] or [Store.Flush] has returned. Its errors
// mean what those of [Store.Put] do.
func (s *Store) Submit(ctx context.Context, messages ...Message) (Pending, error) {
	batch := dispatch.NewBatch()
	defer batch.Release()
	began, err := s.append(ctx, batch, messages)
	if err != nil || len(messages) == 0 {
		return Pending{}, s.traffic.refused(err)
	}
	pending := Pending{store: s, receipts: make([]Receipt, len(messages)), began: began}
	for i := range messages {
		pending.receipts[i], pending.waits = s.receipt(batch, i), pending.waits || messages[i].waits()
	}
	s.dispatcher.Hasten()
	return pending, nil
}

// Receipts says where the messages will be, if they are acknowledged. The slice is
// the one that [Pending.Wait] returns, and must not be changed before that.
func (p Pending) Receipts() []Receipt { return p.receipts }

// Wait returns when the messages are as safe as after [Store.Put]. Every error is
// [ErrMaybeStored], and comes with the receipts. Call it once, from any goroutine:
// that is when [Store.Stats] counts the messages.
func (p Pending) Wait(ctx context.Context) ([]Receipt, error) {
	if p.store == nil {
		return nil, nil
	}
	if p.waits {
		if err := p.store.acknowledge(ctx, p.receipts[0], p.receipts[len(p.receipts)-1]); err != nil {
			return p.receipts, p.store.traffic.refused(err)
		}
	}
	p.store.traffic.put(p.receipts, time.Since(p.began))
	return p.receipts, nil
}

// Flush returns once every message that was put or submitted before it is on the
// disk, and every [Store.Commit], whatever the flush mode. It waits for no replica.
func (s *Store) Flush(ctx context.Context) error {
	if err := s.writable(ctx); err != nil {
		return err
	}
	if err := s.dispatcher.Flush(ctx); err != nil {
		return exported(err)
	}
	return exported(s.groups.Save())
}

func (s *Store) append(ctx context.Context, batch *dispatch.Batch, messages []Message) (began time.Time, err error) {
	if err := s.writable(ctx); err != nil || len(messages) == 0 {
		return began, err
	}
	began = s.now()
	now := began.UnixMilli()
	for i := range messages {
		if err := messages[i].encode(batch, &s.options, now); err != nil {
			if len(messages) > 1 {
				err = fmt.Errorf("message %d of the batch: %w", i+1, err)
			}
			return began, err
		}
	}
	return began, exported(s.dispatcher.Append(ctx, batch, now))
}

func (s *Store) receipt(batch *dispatch.Batch, i int) Receipt {
	item := &batch.Items[i]
	return Receipt{
		Queue: Queue(item.Queue), QueueOffset: QueueOffset(item.QueueOffset), LogOffset: LogOffset(item.LogOffset),
		Size: item.Size, StoreTime: time.UnixMilli(batch.StoreTime), StoreHost: s.options.StoreHost,
	}
}

// acknowledge waits for what the flush mode and the role promise of records that have been appended.
func (s *Store) acknowledge(ctx context.Context, first, last Receipt) error {
	if s.options.Flush == FlushSync {
		if err := s.dispatcher.Writer.WaitSynced(ctx, int64(last.LogOffset)+int64(last.Size), s.options.SyncTimeout); err != nil {
			return exported(dispatch.MaybeStored(err))
		}
	}
	return s.confirm(ctx, first, last)
}
