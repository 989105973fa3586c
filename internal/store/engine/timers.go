package engine

import (
	"context"
	"errors"
	"iter"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/delay"
	"github.com/silo/silo/internal/store/timer"
)

// Timers returns the store's timers.
func (e *Engine) Timers() *timer.Service { return e.timers }

// Recall ends the timer that a receipt is for, and returns once that is as safe as a put.
func (e *Engine) Recall(ctx context.Context, r Receipt) error {
	if err := e.checkWritable(ctx); err != nil {
		return err
	}
	switch {
	case r.Queue.Topic == record.ScheduleTopic:
		return fault.Invalid("a message with a delay level can't be recalled; use DeliverAt for one that may have to be")
	case r.TimerID != "":
	case r.Queue.Topic == "":
		return fault.Invalid("the receipt is empty; pass the one that the timer's put returned")
	case r.Queue.Topic != record.TimerTopic:
		return fault.New(fault.ErrTooLate, "the message was delivered to %s at once, because it was not timed or was already due", r.Queue)
	default:
		found, err := e.Lookup(ctx, r.LogOffset)
		if err != nil {
			return err
		} else if !found.In(record.TimerQueue) || found.QueueOffset() != r.QueueOffset || found.StoreTime() != r.StoreTime {
			return fault.New(fault.ErrNotFound, "the receipt has no TimerID, and its timer is not at log offset %d", r.LogOffset)
		}
		r.TimerID = timer.ID(found)
	}
	span, err := e.timers.RecallID(ctx, r.TimerID)
	if err != nil {
		return err
	}
	return e.AcknowledgeRecall(ctx, span)
}

// RecallSelected is Recall for the timers that one of RocketMQ's recall handles names.
func (e *Engine) RecallSelected(ctx context.Context, which timer.Selector) error {
	if err := e.checkWritable(ctx); err != nil {
		return err
	}
	span, err := e.timers.Recall(ctx, which)
	if err != nil {
		return err
	}
	return e.AcknowledgeRecall(ctx, span)
}

// AcknowledgeRecall returns once the records of a recall are as safe as a put.
func (e *Engine) AcknowledgeRecall(ctx context.Context, span record.Span) error {
	err := e.acknowledge(ctx, span)
	_ = e.timers.Refresh(ctx) // only for the count, which includes the recall's record until that is read
	return err
}

// maxCountedBytes is how much log a read-only store reads for Stats, to count its timers.
const maxCountedBytes = 256 << 20

// countTimers returns -1 if the number can't be had quickly.
func (e *Engine) countTimers() int64 {
	if ctx := context.Background(); e.dispatcher == nil && e.timers.Follower().Used() {
		if backlog, err := e.timers.Follower().Backlog(ctx); err != nil || backlog > maxCountedBytes || e.checkOpen(ctx) != nil || e.timers.Refresh(ctx) != nil {
			return -1
		}
	}
	return e.timers.Count()
}

// Waiting is a timed or delayed message that has not been delivered.
type Waiting struct {
	Record record.Record // belongs to the caller
	To     record.Queue
	Due    int64 // in Unix milliseconds
}

// Waiting yields the delayed messages, level by level, and then the timers, in log order.
// topic, if not empty, selects by destination, and key by key. It continues after a
// message that it can't read.
func (e *Engine) Waiting(ctx context.Context, topic, key string) iter.Seq2[Waiting, error] {
	return func(yield func(Waiting, error) bool) {
		more := true
		visit := func(r record.Record, due int64, err error) bool {
			if closed := e.checkOpen(ctx); closed != nil {
				yield(Waiting{}, closed)
				more = false
			} else if err != nil {
				more = yield(Waiting{}, err)
			} else if to, _ := r.Destination(); (topic == "" || to.Topic == topic) && r.LogOffset() >= e.State().DeletedBefore(to.Topic) {
				more = yield(Waiting{Record: r, To: to, Due: due}, nil)
			}
			return more
		}
		if err := e.checkOpen(ctx); err != nil {
			yield(Waiting{}, err)
			return
		}
		if key != "" {
			e.waitingWithKey(ctx, key, visit)
			return
		}
		delay.EachWaiting(e.fetcher, e.options.DelayLevels, e.Delivered, visit)
		if !more {
			return
		}
		for r, err := range e.timers.Waiting(ctx, timer.AnyKind, topic) {
			if !visit(r, dueOf(r), err) {
				return
			}
		}
	}
}

func dueOf(r record.Record) int64 {
	if r == nil {
		return 0
	}
	return timer.Due(r)
}

// Delivered returns a level's delay offset.
func (e *Engine) Delivered(level int) int64 {
	if e.dispatcher == nil {
		return e.surveyed.Delivered.Of(level)
	}
	return e.dispatcher.Delivered(level)
}

func (e *Engine) waitingWithKey(ctx context.Context, key string, visit func(r record.Record, due int64, err error) bool) {
	for _, topic := range []string{record.ScheduleTopic, record.TimerTopic} {
		spans, searchErr := e.Find(ctx, Search{Topic: topic, Key: key})
		for _, span := range spans {
			r, due, err := e.stillWaiting(ctx, span.From)
			if (r != nil || err != nil && !errors.Is(err, fault.ErrExpired)) && !visit(r, due, err) {
				return
			}
		}
		if searchErr != nil && !visit(nil, 0, searchErr) {
			return
		}
	}
}

// stillWaiting returns the delayed message or timer at a log offset, or nil if it no longer waits.
func (e *Engine) stillWaiting(ctx context.Context, logOffset int64) (r record.Record, due int64, err error) {
	if r, err = e.Lookup(ctx, logOffset); err != nil || !r.Queued() {
		return nil, 0, err
	}
	if r.In(record.TimerQueue) {
		if waits, err := e.timers.Waits(ctx, r); !waits {
			return nil, 0, err
		}
		return r, timer.Due(r), nil
	}
	queue := e.queues.Get(r.Queue())
	if queue == nil || string(r.Topic()) != record.ScheduleTopic || r.QueueOffset() < e.Delivered(r.QueueID()+1) {
		return nil, 0, nil
	}
	entry, err := queue.Entry(r.QueueOffset())
	if err != nil {
		return nil, 0, err
	}
	return r, delay.Due(r, entry, e.options.DelayLevels), nil
}
