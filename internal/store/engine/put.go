package engine

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/timer"
	"github.com/silo/silo/internal/store/writer"
)

// Receipt says where a message was stored.
type Receipt struct {
	Queue                  record.Queue
	QueueOffset, LogOffset int64
	Size                   int
	StoreTime              int64 // in Unix milliseconds
	StoreHost              netip.AddrPort
	TimerID                string
	TimerSlot              int64 // see [timer.Slot]
}

// ID returns RocketMQ's offset message id.
func (r Receipt) ID() string { return record.FormatID(r.StoreHost, r.LogOffset) }

// Put stores a message and waits for its acknowledgement. It sets the receipt as soon
// as the message is appended. Both are pointers because copies show in the cost of a put.
func (e *Engine) Put(ctx context.Context, m *Message, receipt *Receipt) error {
	if err := e.checkWritable(ctx); err != nil {
		return e.traffic.countFailure(err)
	}
	began := e.now()
	now := began.UnixMilli()
	batch, err := e.dispatcher.BatchFor(ctx, m.roughSize())
	if err != nil {
		return e.traffic.countFailure(err)
	}
	if err = m.encode(batch, &e.options, now); err == nil {
		err = e.dispatcher.Append(ctx, batch, now)
	}
	if err != nil {
		batch.Release()
		return e.traffic.countFailure(err)
	}
	e.fillReceipt(receipt, batch, 0)
	span := batch.Span()
	batch.Release() // before the wait, so that other large puts can join the sync
	if !m.waits() {
		e.dispatcher.RequestSync()
	} else if err := e.acknowledge(ctx, span); err != nil {
		return e.traffic.countFailure(err)
	}
	e.traffic.puts.Of(receipt.Queue.Topic).Add(1, receipt.Size, time.Since(began))
	return nil
}

// Pending holds messages that have their offsets, and are not acknowledged yet.
// The zero Pending waits for nothing.
type Pending struct {
	ack      Ack
	receipts []Receipt
}

// Submit appends messages to the log, one after the other, and does not wait for the sync.
func (e *Engine) Submit(ctx context.Context, messages ...Message) (Pending, error) {
	receipts := make([]Receipt, len(messages))
	ack, err := e.SubmitEach(ctx, len(messages), func(i int) Message { return messages[i] }, func(i int, r Receipt) { receipts[i] = r })
	if err != nil {
		return Pending{}, err
	}
	return Pending{ack: ack, receipts: receipts}, nil
}

// Receipts returns where the messages will be, if they are acknowledged. The caller must not change them.
func (p Pending) Receipts() []Receipt { return p.receipts }

// Wait returns when the messages are as safe as after Put. Every error is fault.ErrMaybeStored.
func (p Pending) Wait(ctx context.Context) error {
	return p.ack.Wait(ctx, len(p.receipts), func(i int) (string, int) { return p.receipts[i].Queue.Topic, p.receipts[i].Size })
}

// Ack is the acknowledgement that submitted messages wait for.
type Ack struct {
	engine *Engine     // nil if there are no messages
	span   record.Span // of the log
	waits  bool
	began  time.Time
}

// SubmitEach is Submit for a caller that has its own types for messages and receipts,
// and should not pay for a second slice of either. It gets each of count messages
// from message, perhaps more than once, and is done with one before it gets the next. If it
// succeeds, it passes each receipt to stored.
func (e *Engine) SubmitEach(ctx context.Context, count int, message func(i int) Message, stored func(i int, r Receipt)) (Ack, error) {
	if err := e.checkWritable(ctx); err != nil || count == 0 {
		return Ack{}, e.traffic.countFailure(err)
	}
	ack, size := Ack{engine: e, began: e.now()}, 0
	for i := range count {
		m := message(i)
		size += m.roughSize()
	}
	batch, err := e.dispatcher.BatchFor(ctx, size)
	if err != nil {
		return Ack{}, e.traffic.countFailure(err)
	}
	defer batch.Release()
	now := ack.began.UnixMilli()
	for i := range count {
		m := message(i)
		if err := m.encode(batch, &e.options, now); err != nil {
			if count > 1 {
				err = fmt.Errorf("message %d of the batch: %w", i+1, err)
			}
			return Ack{}, e.traffic.countFailure(err)
		}
		ack.waits = ack.waits || m.waits()
	}
	if err := e.dispatcher.Append(ctx, batch, now); err != nil {
		return Ack{}, e.traffic.countFailure(err)
	}
	ack.span = batch.Span()
	for i := range count {
		var receipt Receipt
		e.fillReceipt(&receipt, batch, i)
		stored(i, receipt)
	}
	e.dispatcher.RequestSync()
	return ack, nil
}

// Wait waits for the acknowledgement, and then counts the messages in the store's
// traffic, as one call for each run of one topic. receipt returns the topic and size
// from each of the count receipts.
func (a *Ack) Wait(ctx context.Context, count int, receipt func(i int) (topic string, size int)) error {
	e := a.engine
	if e == nil {
		return nil
	}
	if a.waits {
		if err := e.acknowledge(ctx, a.span); err != nil {
			return e.traffic.countFailure(err)
		}
	}
	elapsed := time.Since(a.began)
	var runTopic string
	var messages, bytes int
	for i := range count {
		topic, size := receipt(i)
		if i > 0 && topic != runTopic {
			e.traffic.puts.Of(runTopic).Add(messages, bytes, elapsed)
			messages, bytes = 0, 0
		}
		runTopic, messages, bytes = topic, messages+1, bytes+size
	}
	e.traffic.puts.Of(runTopic).Add(messages, bytes, elapsed)
	return nil
}

// Flush returns once every earlier message and commit is on the disk.
func (e *Engine) Flush(ctx context.Context) error {
	if err := e.FlushLog(ctx); err != nil {
		return err
	}
	if err := e.leases.Publish(ctx); err != nil {
		return err
	}
	return e.groups.Save()
}

// FlushLog is Flush without the consumer offsets.
func (e *Engine) FlushLog(ctx context.Context) error {
	if err := e.checkWritable(ctx); err != nil {
		return err
	}
	return e.dispatcher.Flush(ctx)
}

func (e *Engine) fillReceipt(r *Receipt, batch *writer.Batch, i int) {
	item := &batch.Items[i]
	r.Queue, r.QueueOffset, r.LogOffset = item.Queue, item.QueueOffset, item.LogOffset
	r.Size, r.StoreTime, r.StoreHost = item.Size, batch.StoreTime, e.options.StoreHost
	if item.Queue.Topic == record.TimerTopic {
		r.TimerID, r.TimerSlot = timer.ID(batch.Record(i)), timer.Slot(batch.Record(i))
	}
}

// acknowledge waits for what the flush mode and the role promise of records that have been appended.
func (e *Engine) acknowledge(ctx context.Context, records record.Span) error {
	if e.options.Flush == FlushSync {
		if err := e.dispatcher.Writer.WaitSynced(ctx, records.To, e.options.SyncTimeout); err != nil {
			// A slow disk is only a warning to a producer. But the replicas may not have it either, so a failover can lose it.
			if e.Controlled() && errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
				err = fault.New(fault.ErrUnconfirmed, "the disk has not synced the log within %v, so it is not confirmed", e.options.SyncTimeout)
			}
			return writer.MaybeStored(err)
		}
	}
	return e.awaitReplica(ctx, records)
}
