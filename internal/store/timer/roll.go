package timer

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/writer"
)

const (
	// One round of retention rolls a segment's worth of timers at most, or this much if that
	// is more. The copies take space before any is freed.
	minRollBytes = 64 << 20
	// A round that rolls more than this, and more than half of what it frees, is followed by
	// a pause. Otherwise a log that is mostly timers would be rewritten without end.
	denseRollBytes = 16 << 20
	// The pause is a second for this many bytes.
	denseBytesPerSecond = 1 << 20
)

var errDone = errors.New("no further page is needed")

// Pin rolls the timers that lie before wanted, if the store is a master that fires them.
// It returns the log offset of the oldest timer that is left.
func (s *Service) Pin(ctx context.Context, wanted int64) (int64, error) {
	if !s.follower.Used() {
		return math.MaxInt64, nil
	}
	// The record of a deletion expires with its tombstone, so its timers must end first.
	if err := s.Refresh(ctx); err != nil {
		return 0, err
	}
	r := rolling{Service: s, wanted: wanted, pin: math.MaxInt64}
	if err := s.eachPage(ctx, anyPage, func(entries []entry) error { return r.page(ctx, entries) }); err != nil && !errors.Is(err, errDone) {
		return 0, err
	}
	if r.bytes > max(denseRollBytes, (min(r.pin, wanted)-s.Log.Start())/2) {
		s.rollAfter = time.Now().Add(time.Duration(r.bytes/denseBytesPerSecond) * time.Second)
	}
	return r.pin, s.Dispatcher.Flush(ctx) // what has ended or replaced a timer must be durable
}

// rolling is one call of Pin.
type rolling struct {
	*Service
	wanted, pin int64
	bytes       int64 // rolled so far
}

// page rolls the timers of one page. It returns errDone once it has found the pin.
func (r *rolling) page(ctx context.Context, entries []entry) error {
	slices.SortFunc(entries, byOffset)
	reader := r.Log.Reuser()
	defer reader.Release()
	for _, e := range entries {
		timer, err := r.recordOf(&reader, e)
		if err != nil && !e.known() {
			return err
		} else if err == nil {
			e.logOffset = timer.LogOffset()
		}
		if e.logOffset >= r.wanted || !r.mayRoll() {
			r.pin = e.logOffset
			return errDone
		}
		if err == nil {
			err = r.roll(ctx, timer)
		}
		if err != nil {
			r.Logger.Error("a timer can't be rolled forward, and holds back retention", "logOffset", e.logOffset, "error", err)
			r.pin = e.logOffset
			return errDone
		}
	}
	return nil
}

func (r *rolling) mayRoll() bool {
	return r.follower.Owned() && r.schedule.running && r.bytes < max(r.Log.Segments.Size, minRollBytes) && !time.Now().Before(r.rollAfter)
}

func (r *rolling) roll(ctx context.Context, timer record.Record) error {
	batch := writer.NewBatch()
	defer batch.Release()
	draft := rolled(timer, batch.Scratch[:0])
	batch.Scratch = draft.Properties
	if !draft.Fits(r.Room()) {
		return errors.New("its copy would be too large")
	}
	batch.Add(&draft, nil)
	batch.Continues(string(timer.Properties().Get(record.PropertyRealTopic)), timer.LogOffset())
	if err := r.follower.Append(ctx, batch); err != nil && !errors.Is(err, writer.ErrTopicDeleted) {
		return err
	}
	r.end(timer.QueueOffset())
	r.bytes += int64(batch.Size())
	return nil
}
