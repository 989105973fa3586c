package timer

import (
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
)

// Waiting yields the waiting timers of some kinds, in log order. If topic is not empty, it
// yields only those that are bound for it. It continues after a timer that it can't read.
// A timer that is put or rolled meanwhile may be missed. The records belong to the caller.
func (s *Service) Waiting(ctx context.Context, kinds Kind, topic string) iter.Seq2[record.Record, error] {
	return func(yield func(record.Record, error) bool) {
		var numbers []int64
		err := s.locked(ctx, func() error {
			numbers = slices.DeleteFunc(s.pages(), func(number int64) bool { return s.index.Pages[number].Kinds&kinds == 0 })
			return nil
		})
		var entries []entry
		for ; err == nil && len(numbers) > 0; numbers = numbers[1:] {
			entries = entries[:0]
			err = s.locked(ctx, func() error {
				return s.visitPage(numbers[0], func(all []entry) error {
					entries = append(entries, all...)
					return nil
				})
			})
			slices.SortFunc(entries, byOffset)
			if !s.yieldWaiting(ctx, entries, kinds, topic, yield) {
				return
			}
		}
		if err != nil {
			yield(nil, err)
		}
	}
}

func (s *Service) yieldWaiting(ctx context.Context, entries []entry, kinds Kind, topic string, yield func(record.Record, error) bool) bool {
	hash := record.Hash([]byte(topic))
	for _, e := range entries {
		if ctx.Err() != nil {
			yield(nil, context.Cause(ctx))
			return false
		} else if e.kind&kinds == 0 || topic != "" && e.known() && e.topicHash != hash {
			continue
		}
		reader := s.Log.Reader()
		r, err := s.recordOf(&reader, e)
		reader.Release() // the caller may take long, or close the store
		if errors.Is(err, fault.ErrExpired) || err == nil && (entryOf(r).kind&kinds == 0 || !s.isFor(r, topic)) {
			continue
		}
		if !yield(r, err) {
			return false
		}
	}
	return true
}

func (s *Service) isFor(r record.Record, topic string) bool {
	return !isRecall(r) && !s.ofDeletedTopic(r) && (topic == "" || string(r.Properties().Get(record.PropertyRealTopic)) == topic)
}

// Waits reports whether a record of the timer queue is a timer that waits.
func (s *Service) Waits(ctx context.Context, r record.Record) (bool, error) {
	waits, err := s.WaitsAt(ctx, r.QueueOffset())
	return waits && s.isFor(r, ""), err
}

// WaitsAt reports whether the index has a waiting timer at an offset of the timer queue.
func (s *Service) WaitsAt(ctx context.Context, offset int64) (waits bool, err error) {
	err = s.locked(ctx, func() error {
		waits = s.waits(offset)
		return nil
	})
	return waits, err
}

// CountRetries returns how many timers wait for each retry topic, by the topic's [record.Hash].
func (s *Service) CountRetries(ctx context.Context) (map[int32]int64, error) {
	return s.CountByHash(ctx, Retry)
}

// CountByHash is CountRetries for the timers of some kinds. It reads the index of them all.
func (s *Service) CountByHash(ctx context.Context, kinds Kind) (map[int32]int64, error) {
	counts := map[int32]int64{}
	return counts, s.eachPage(ctx, func(p *page) bool { return p.Kinds&kinds != 0 }, func(entries []entry) error {
		for _, e := range entries {
			if e.known() && e.kind&kinds != 0 {
				counts[e.topicHash]++
			}
		}
		return nil
	})
}
