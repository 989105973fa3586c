package timer

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/writer"
)

// The reasons why a recall finds no timer that waits.
var (
	ErrRecalled = fault.New(fault.ErrTooLate, "the timer has already been recalled")
	errNotFound = fault.New(fault.ErrTooLate, "the timer no longer waits: it has fired, or its topic has been deleted")
)

// Selector names timers as RocketMQ's recall handles do.
type Selector struct {
	Topic, Key string
	Slot       int64
}

func (which Selector) selects(r record.Record) bool {
	return Slot(r)/second == which.Slot/second && string(r.Properties().Get(record.PropertyRealTopic)) == which.Topic
}

// eachWithKey calls visit with each record of the timer queue whose UNIQ_KEY is key, in log order.
func (s *Service) eachWithKey(ctx context.Context, key string, visit func(record.Record)) error {
	if key == "" {
		return nil
	}
	spans, err := s.find(ctx, key)
	if err != nil {
		return err
	}
	reader := s.Log.Reuser()
	defer reader.Release()
	for _, span := range spans {
		r, err := reader.Read(span.From, int(span.To-span.From))
		if err != nil && !errors.Is(err, fault.ErrExpired) {
			return err
		} else if err == nil && r.Queued() && r.In(record.TimerQueue) && string(r.Properties().Get(record.PropertyUniqueKey)) == key {
			visit(r)
		}
	}
	return nil
}

// RecallID ends the timer that [ID] has named. It returns the records that say so, which
// the caller must wait for.
func (s *Service) RecallID(ctx context.Context, id string) (record.Span, error) {
	putAt, which, err := parseID(id)
	if err != nil {
		return record.Span{}, err
	} else if which.Key == "" {
		return record.Span{}, fault.New(fault.ErrUnsupported, "the timer has no %s, without which it can't be recalled", record.PropertyUniqueKey)
	}
	return s.recall(ctx, which.Key, func(r record.Record) bool {
		return which.selects(r) && (first(r) == putAt || first(r) == unknownFirst)
	})
}

// Recall is like RecallID, for all the timers that a selector names.
func (s *Service) Recall(ctx context.Context, which Selector) (record.Span, error) {
	return s.recall(ctx, which.Key, which.selects)
}

func (s *Service) recall(ctx context.Context, key string, selects func(record.Record) bool) (span record.Span, err error) {
	attempt := func() error {
		if !s.follower.Owned() {
			return writer.ErrCopying
		}
		refusal, drafts, offsets := errNotFound, []record.Draft(nil), []int64(nil)
		if err := s.eachWithKey(ctx, key, func(r record.Record) {
			if !selects(r) {
				return
			} else if isRecall(r) {
				refusal = ErrRecalled
			} else if s.waits(r.QueueOffset()) && !s.ofDeletedTopic(r) && len(drafts) < endsPerRecord {
				drafts, offsets = append(drafts, recalling(r, s.Now().UnixMilli())), append(offsets, r.QueueOffset())
			}
		}); err != nil {
			return err
		} else if len(drafts) == 0 {
			return refusal
		}
		span, err = s.appendEnds(ctx, offsets, drafts)
		return err
	}
	err = s.locked(ctx, func() error {
		// With sync flush, a search does not find a timer or a rolled copy before its sync.
		unsynced := s.Log.End() < s.Dispatcher.Writer.Appended()
		if err := attempt(); !errors.Is(err, fault.ErrTooLate) || !unsynced {
			return err
		}
		if err := s.Dispatcher.Flush(ctx); err != nil {
			return err
		}
		if err := s.readAll(ctx); err != nil {
			return err
		}
		return attempt()
	})
	return span, err
}

// appendEnds ends timers by their recall records or, if there are none or those don't
// fit, by a control record. The caller holds the lock.
func (s *Service) appendEnds(ctx context.Context, offsets []int64, recalls []record.Draft) (record.Span, error) {
	batch := writer.NewBatch()
	defer batch.Release()
	size := 0
	for i := range recalls {
		size += recalls[i].Size()
	}
	if len(recalls) > 0 && size <= s.Room() && !slices.ContainsFunc(recalls, func(d record.Draft) bool { return !d.Fits(s.Room()) }) {
		for i := range recalls {
			batch.Add(&recalls[i], nil)
		}
	} else {
		var body []byte
		for _, offset := range offsets {
			body = binary.AppendVarint(body, offset)
		}
		batch.AddControl(record.Timers, body, s.Now().UnixMilli())
	}
	batch.Continues(record.TimerTopic, 0) // it frees a pin, so the disk guard must let it pass
	if err := s.follower.Append(ctx, batch); err != nil {
		return record.Span{}, err
	}
	for _, offset := range offsets {
		s.end(offset)
	}
	s.Dispatcher.RequestSync()
	return batch.Span(), nil
}

// endsPerRecord keeps a control record within the smallest segment.
const endsPerRecord = 64

// Discard ends the timers of some kinds that selects chooses. It does not wait for the sync.
func (s *Service) Discard(ctx context.Context, kinds Kind, selects func(record.Record) bool) error {
	return s.eachPage(ctx, func(p *page) bool { return p.Kinds&kinds != 0 }, func(entries []entry) error {
		reader := s.Log.Reuser()
		defer reader.Release()
		var offsets []int64
		for _, e := range entries {
			if e.kind&kinds == 0 {
				continue
			}
			if r, err := s.recordOf(&reader, e); err == nil && entryOf(r).kind&kinds != 0 && selects(r) {
				offsets = append(offsets, e.offset)
			} else if fault.Shortage(err) {
				return err
			}
		}
		for some := range slices.Chunk(offsets, endsPerRecord) {
			if _, err := s.appendEnds(ctx, some, nil); err != nil {
				return err
			}
		}
		return nil
	})
}
