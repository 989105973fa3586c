// Package delay delivers the messages that wait in the schedule topic, each
// level in order, once they are due.
//
// Each copy names its original, so the delay offsets follow from the
// log, and a crash neither loses nor repeats a delivery.
package delay

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/consumequeue"
	"github.com/silo/silo/internal/store/fetch"
	"github.com/silo/silo/internal/store/writer"
)

const (
	batchEntries = 256
	batchBytes   = 256 << 10
	retryPause   = time.Second
	overdue      = time.Second // more than the rounding of store times explains
)

// Service is the delayed delivery of one store. It is an engine.Service.
type Service struct {
	Fetcher    fetch.Fetcher
	Dispatcher *writer.Dispatcher
	Levels     record.DelayLevels
	Now        func() time.Time
	Logger     *slog.Logger

	// Skipped counts the messages that could not be delivered.
	Skipped atomic.Int64
}

// Lead has nothing to load, since recovery has found the delay offsets.
func (s *Service) Lead(ctx context.Context) (run func(), err error) {
	return func() { s.run(ctx) }, nil
}

// Pin returns the log offset of the oldest message that is not durably delivered.
func (s *Service) Pin(_ context.Context, wanted int64) (int64, error) {
	pin, delivered := int64(math.MaxInt64), s.Dispatcher.State().Delivered
	for _, queue := range s.Fetcher.Queues.Levels() {
		extent := queue.Extent(wanted)
		next := max(delivered.Of(queue.Name.ID+1), extent.Min)
		if lost, found := extent.Lost.Find(next); found {
			next = lost.To
		}
		if next < extent.Max {
			entry, err := queue.Entry(next)
			if err != nil {
				return 0, err
			}
			pin = min(pin, entry.LogOffset)
		}
	}
	return pin, nil
}

// TopicDeleted does nothing: a message for a deleted topic is dropped when it is due.
func (s *Service) TopicDeleted(string, int64) {}

// run delivers until ctx ends. It serves the levels of the table, and any higher
// ones that an earlier table has left messages in.
func (s *Service) run(ctx context.Context) {
	var levels sync.WaitGroup
	defer levels.Wait()
	running := map[int]bool{}
	for {
		added := s.Fetcher.Queues.AddedLevel.Next()
		for _, queue := range s.Fetcher.Queues.Levels() {
			if number := queue.Name.ID + 1; !running[number] && number <= record.MaxDelayLevels {
				running[number] = true
				levels.Go(func() { (&level{Service: s, number: number, queue: queue}).run(ctx) })
			}
		}
		select {
		case <-added:
		case <-ctx.Done():
			return
		}
	}
}

// level is the delivery of one level.
type level struct {
	*Service
	number  int
	queue   *consumequeue.Queue
	entries consumequeue.Entries
	failing bool

	searched int64 // a record boundary that no waiting message lies before

	warnedOfEntry, warnedOfDue, warnedOfWait bool
}

func (l *level) run(ctx context.Context) {
	l.entries = make(consumequeue.Entries, batchEntries*consumequeue.EntrySize)
	for ctx.Err() == nil {
		wait, err := l.round(ctx)
		switch {
		case ctx.Err() != nil || errors.Is(err, fault.ErrClosed):
			return
		case err != nil && !l.failing:
			l.Logger.Error("delayed messages can't be delivered", "level", l.number, "error", err)
		case wait > l.delay()+overdue && !l.warnedOfWait:
			// A due time that was damaged before the state recorded the delay tables
			// looks the same as one from an earlier table.
			l.warnedOfWait = true
			l.Logger.Warn("a level waits longer than its delay; unless messageDelayLevel was shortened, stop the store and remove this queue's directory, which is then rebuilt",
				"queue", l.queue.Name, "delay", l.delay(), "wait", wait)
		}
		l.failing = err != nil
		if l.failing {
			wait = retryPause
		}
		if wait > 0 {
			select {
			case <-time.After(wait):
			case <-ctx.Done():
			}
		}
	}
}

// round delivers one batch, and returns how long it is until the next is due.
func (l *level) round(ctx context.Context) (wait time.Duration, err error) {
	extent := l.queue.Extent(l.Fetcher.Log.End()).From(l.Dispatcher.Delivered(l.number))
	if extent.Min == extent.Max {
		_, err := l.Fetcher.Await(ctx, l.queue.Name, extent.Max, nil)
		return 0, err
	}
	count := min(extent.Max-extent.Min, batchEntries)
	if len(extent.Lost) > 0 {
		count = min(count, extent.Lost[0].From-extent.Min)
		if count == 0 {
			l.Dispatcher.Skip(record.ScheduleSlot{Level: l.number, Offset: extent.Lost[0].To - 1}) // the repair has reported them
			return 0, nil
		}
	}
	entries, err := l.queue.Read(extent.Min, l.entries[:count*consumequeue.EntrySize])
	if err != nil {
		return 0, err
	}
	batch := writer.NewBatch()
	defer batch.Release()
	wait, err = l.collect(ctx, batch, extent.Min, entries)
	if len(batch.Items) == 0 {
		return wait, l.skipIfUndeliverable(extent.Min, err)
	}
	// An error from collect can be ignored: the next round meets it again, at its first message.
	if err = l.Dispatcher.Relay(ctx, batch, l.Now().UnixMilli()); errors.Is(err, writer.ErrTopicDeleted) {
		return 0, nil
	}
	l.Dispatcher.RequestSync()
	return wait, err
}

// collect adds the copies of the messages that are due, from the first on.
func (l *level) collect(ctx context.Context, batch *writer.Batch, first int64, entries consumequeue.Entries) (wait time.Duration, err error) {
	reader := l.Fetcher.Log.Reuser()
	defer reader.Release()
	room := int(l.Fetcher.Log.Segments.Size - record.BlankSize)
	state, now := l.Dispatcher.State(), time.Now()
	for i := range entries.Len() {
		entry, slot := entries.At(i), record.ScheduleSlot{Level: l.number, Offset: first + int64(i)}
		if i > 0 && batch.Size()+int(entry.Size)+maxGrowth > min(room, batchBytes) {
			break
		}
		r, err := l.Fetcher.Of(&reader, l.queue, slot.Offset, entry)
		if err != nil && i == 0 && isDamage(err) {
			r, err = l.search(ctx, &reader, slot.Offset, err)
			entry = consumequeue.Entry{} // its due time can't be trusted either
		}
		if err != nil {
			return 0, err
		}
		if wait := l.dueAt(r, entry).Sub(now); wait > 0 {
			return wait, nil
		}
		draft, err := copyOf(r, slot, room, batch.Scratch[:0])
		if err != nil {
			return 0, err
		} else if r.LogOffset() < state.DeletedBefore(draft.Queue.Topic) {
			return 0, writer.ErrTopicDeleted
		}
		batch.Add(&draft, nil)
		batch.Continues(draft.Queue.Topic, r.LogOffset())
		batch.Scratch, batch.Delivers = draft.Properties, slot
	}
	return 0, nil
}

func (l *level) delay() time.Duration { return l.Levels[min(l.number, len(l.Levels))-1] }

// dueAt keeps the delay that a message was given, even if the table has changed. If
// the entry does not have a known delay, it uses the level's longest, which is never early.
func (l *level) dueAt(r record.Record, entry consumequeue.Entry) time.Time {
	known, millis := l.Dispatcher.State().Delays.Of(l.number), entry.TagCode-r.StoreTime()
	if !known.Holds(millis) {
		millis = known.Longest
		if entry.Present() && !entry.Extended() && !l.warnedOfDue {
			l.warnedOfDue = true
			l.Logger.Error("a due time is damaged, and the message gets the longest delay that its level has had; run `silo repair`",
				"queue", l.queue.Name, "offset", r.QueueOffset())
		}
	}
	return l.Dispatcher.Arrival(r.LogOffset(), r.StoreTime()).Add(time.Duration(millis) * time.Millisecond)
}

// skipIfUndeliverable skips a message that no retry would deliver, so that
// it does not block its level. It returns any other error.
func (l *level) skipIfUndeliverable(offset int64, err error) error {
	switch {
	case isDamage(err) || errors.Is(err, errUndeliverable):
		l.Skipped.Add(1)
		l.Logger.Error("a delayed message can't be delivered, and is skipped", "queue", l.queue.Name, "offset", offset, "error", err)
	case !errors.Is(err, writer.ErrTopicDeleted):
		return err
	}
	l.Dispatcher.Skip(record.ScheduleSlot{Level: l.number, Offset: offset})
	return nil
}
