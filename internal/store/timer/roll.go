package timer

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/commitlog"
	"github.com/silo/silo/internal/store/writer"
)

const (
	// One round of retention rolls a segment's worth of timers at most, or this much if that
	// is more. The copies take space before any is freed.
	minRollBytes = 64 << 20
	// A round that rolls more than this, and more than half of what it frees, is followed by
	// a pause. Otherwise a log that is mostly timers would be rewritten at the disk's full speed.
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
	began := r.bytes
	for _, e := range entries {
		if r.bytes-began >= batchBytes {
			return errPageAgain // so that other timers are not late
		}
		timer, err := r.recordOf(&reader, e)
		if err == nil {
			e = entryOf(timer)
		} else if !e.known() {
			e.logOffset = r.lowerBound(&reader, e.offset)
		}
		switch {
		case e.logOffset >= r.wanted:
		case !r.follower.Owned() && e.known() && e.due < r.Dispatcher.Tip().Time-day:
			r.Logger.Warn("a timer that the master has not fired for a day holds back retention; if a repair has lost it there, seed this replica again", "logOffset", e.logOffset)
		case r.mayRoll():
			if err == nil {
				err = r.roll(ctx, timer)
			}
			if err == nil {
				continue
			}
			r.Logger.Error("a timer can't be rolled forward, and holds back retention", "logOffset", e.logOffset, "error", err)
		}
		r.pin = e.logOffset
		return errDone
	}
	return nil
}

// lowerBound returns a log offset that an unreadable timer does not lie before. Its own
// queue entry can't be trusted, so it goes by the record before it.
func (r *rolling) lowerBound(reader *commitlog.Reader, offset int64) int64 {
	if previous, err := r.recordOf(reader, unreadable(offset-1)); err == nil {
		return previous.LogOffset()
	}
	return r.Log.Start()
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
