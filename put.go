package silo

import (
	"context"
	"sync"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/engine"
)

// pairStorage keeps a message with properties from allocating.
var pairStorage = sync.Pool{New: func() any { return new(record.Pairs) }}

// releasePairs returns storage to the pool, without the caller's strings.
func releasePairs(storage *record.Pairs) {
	const maxPooled = 256
	if cap(*storage) <= maxPooled {
		clear((*storage)[:cap(*storage)])
		pairStorage.Put(storage)
	}
}

// Put stores a message, and returns when it is as safe as [Options.Flush] makes
// it. From then on, unless it is delayed or timed, gets and queries find it. The message is
// copied, so its Body can be used again. Concurrent puts share their syncs, and
// take their offsets in no particular order.
//
// If the error is [ErrMaybeStored], the message may be in the store, and the
// receipt, unless it is zero, says where. Any other error means that it is not.
func (s *Store) Put(ctx context.Context, m Message) (receipt Receipt, err error) {
	var message engine.Message
	var stored engine.Receipt
	var storage *record.Pairs
	if len(m.Properties) > 0 {
		storage = pairStorage.Get().(*record.Pairs)
		defer releasePairs(storage)
	}
	m.copyTo(&message, storage)
	err = s.engine().Put(ctx, &message, &stored)
	if stored.Size > 0 {
		receipt.copyFrom(&stored)
	}
	return receipt, exported(err)
}

// PutBatch is [Store.Put] for messages, of any queues, that are to follow one another
// in the log. They must fit one segment. If one is refused, all are. It is not a
// transaction: a crash before they are acknowledged may keep only the first few.
func (s *Store) PutBatch(ctx context.Context, messages []Message) ([]Receipt, error) {
	pending, err := s.Submit(ctx, messages...)
	if err != nil {
		return nil, err
	}
	return pending.Wait(ctx)
}

// Pending holds messages that have their offsets, and are not acknowledged yet.
type Pending struct {
	ack      engine.Ack
	receipts []Receipt
}

// Submit is the first half of [Store.PutBatch]: it gives the messages their place
// in the log, and does not wait for the sync. So one goroutine can keep many
// puts under way, in order. The messages are copied before it returns, and nothing
// is promised of them until [Pending.Wait] or [Store.Flush] has returned. Its errors
// mean the same as those of [Store.Put].
func (s *Store) Submit(ctx context.Context, messages ...Message) (Pending, error) {
	var receipts []Receipt
	if len(messages) > 0 {
		receipts = make([]Receipt, len(messages))
	}
	storage := pairStorage.Get().(*record.Pairs)
	defer releasePairs(storage)
	ack, err := s.engine().SubmitEach(ctx, len(messages),
		func(i int) (m engine.Message) {
			messages[i].copyTo(&m, storage)
			return m
		},
		func(i int, r engine.Receipt) { receipts[i].copyFrom(&r) })
	if err != nil {
		return Pending{}, exported(err)
	}
	return Pending{ack: ack, receipts: receipts}, nil
}

// Receipts returns where the messages will be, if they are acknowledged. The slice is
// the one that [Pending.Wait] returns, and must not be changed before that.
func (p Pending) Receipts() []Receipt { return p.receipts }

// Wait returns when the messages are as safe as after [Store.Put]. Every error is
// [ErrMaybeStored], and comes with the receipts. Call it once, from any goroutine:
// that is when [Store.Stats] counts the messages.
func (p Pending) Wait(ctx context.Context) ([]Receipt, error) {
	err := p.ack.Wait(ctx, len(p.receipts), func(i int) (string, int) { return p.receipts[i].Queue.Topic, p.receipts[i].Size })
	return p.receipts, exported(err)
}

// Flush returns once every message that was put or submitted before it is on the
// disk, and every [Store.Commit], whatever the flush mode. It waits for no replica.
func (s *Store) Flush(ctx context.Context) error { return exported(s.engine().Flush(ctx)) }
