package timer

import (
	"context"
	"errors"
	"slices"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/timerlog"
)

const (
	day       = 24 * 60 * 60 * second
	wheelSpan = 14 * day
	// RocketMQ rolls a timer that is this far ahead.
	rollWindow = 2 * day
)

// Checkpoint returns what RocketMQ's checkpoint would say of the timers now.
func (s *Service) Checkpoint(ctx context.Context) (c timerlog.Checkpoint, err error) {
	// The offset is read first. A timer that is rolled during the rest lies past it.
	if err := s.locked(ctx, func() error {
		c = timerlog.Checkpoint{ReadTime: timerlog.SecondOf(s.Now().UnixMilli()), QueueOffset: s.index.Next, MasterOffset: s.index.Next}
		return nil
	}); err != nil {
		return c, err
	}
	err = s.eachPage(ctx, func(p *page) bool { return p.Earliest <= c.ReadTime }, func(entries []entry) error {
		exclude(&c, entries)
		return nil
	})
	return c, err
}

// exclude moves a checkpoint back until it covers none of the entries, which are sorted by due time.
func exclude(c *timerlog.Checkpoint, entries []entry) {
	c.ReadTime = min(c.ReadTime, timerlog.SecondOf(entries[0].due-1))
}

// Adopt ends the timers that a master's checkpoint covers. The log must durably hold all
// that the master had appended when it made the checkpoint.
func (s *Service) Adopt(ctx context.Context, c timerlog.Checkpoint) error {
	if err := s.locked(ctx, func() error {
		if c.MasterOffset = min(c.MasterOffset, s.index.Next); s.follower.Owned() {
			c = timerlog.Checkpoint{} // the store has been promoted since
		} else {
			s.covered = c
		}
		return nil
	}); err != nil {
		return err
	}
	return s.eachPage(ctx, func(p *page) bool { return p.Earliest <= c.ReadTime }, func(entries []entry) error {
		for _, e := range entries {
			if e.known() && c.Covers(e.offset, e.due) {
				s.end(e.offset)
			}
		}
		return nil
	})
}

// Close saves a snapshot and, if handBack is set, the files from which RocketMQ fires the
// timers that wait. The service must not lead any more.
func (s *Service) Close(handBack bool) error {
	ctx := context.Background()
	if s.follower.Used() {
		// A replica must see all that it has copied.
		if err := s.Dispatcher.Flush(ctx); err != nil {
			return err
		}
		if err := s.Refresh(ctx); err != nil {
			return err
		}
	}
	return s.follower.Close(func() error {
		if !handBack {
			return nil
		}
		// RocketMQ's checkpoint must not count a timer as fired whose copy is not durable.
		if err := s.Dispatcher.Flush(ctx); err != nil {
			return err
		}
		return s.Dir.WithRoom(s.handBack)
	})
}

func (s *Service) handBack() error {
	now := timerlog.SecondOf(s.Now().UnixMilli())
	c := timerlog.Checkpoint{ReadTime: now, QueueOffset: s.index.Next, MasterOffset: s.index.Next}
	pages, firstWaiting := s.pages(), s.index.Next
	for _, number := range pages {
		if s.index.Pages[number].Earliest > c.ReadTime {
			continue
		}
		if err := s.visitPage(number, func(entries []entry) error {
			exclude(&c, entries)
			return nil
		}); err != nil {
			return err
		}
	}
	if len(pages) > 0 {
		for firstWaiting = pages[0] * pageSize; !s.waits(firstWaiting); {
			firstWaiting++
		}
	}
	return timerlog.Replace(s.Dir, c, firstWaiting, now, func(yield func(timerlog.Unit, error) bool) {
		if err := s.eachUnit(pages, now, c.ReadTime, func(u timerlog.Unit) bool { return yield(u, nil) }); err != nil {
			yield(timerlog.Unit{}, err)
		}
	})
}

// eachUnit yields the unit of each waiting timer, in log order.
func (s *Service) eachUnit(pages []int64, now, readTime int64, yield func(timerlog.Unit) bool) error {
	reader := s.Log.Reuser()
	defer reader.Release()
	var last int64
	for _, number := range pages {
		entries, _, err := s.load(s.index.Pages[number])
		if err != nil {
			return err
		}
		slices.SortFunc(entries, byOffset)
		for _, e := range entries {
			if !e.known() {
				r, err := s.recordOf(&reader, e)
				if isDamage(err) || err == nil && isRecall(r) {
					continue // damage needs a repair, which hands back afresh
				} else if err != nil {
					return err
				}
				e = entryOf(r)
			}
			if last = e.offset; !yield(unitOf(e, now)) {
				return nil
			}
		}
	}
	// RocketMQ resumes after the record of the last unit, and would fire the later ones
	// again. So the queue's last record gets a unit too, in a slot that has fired.
	_, extent := s.Extent(record.TimerQueue)
	for offset := s.index.Next - 1; len(pages) > 0 && offset > last; offset-- {
		if lost, found := extent.Lost.Find(offset); found {
			offset = lost.From
			continue
		}
		r, err := s.recordOf(&reader, unreadable(offset))
		if isDamage(err) {
			continue
		} else if err != nil {
			return err
		}
		yield(timerlog.Unit{Time: firedSlot(now, readTime), LogOffset: r.LogOffset(), Size: int32(len(r)), TopicHash: entryOf(r).topicHash})
		break
	}
	return nil
}

func isDamage(err error) bool {
	_, damaged := errors.AsType[*fault.Corruption](err)
	return damaged
}

// firedSlot returns a time before readTime that is half a turn of the wheel away from now,
// and so does not share its place with a waiting timer.
func firedSlot(now, readTime int64) int64 {
	slot := now - wheelSpan/2
	if slot >= readTime {
		slot -= ((slot-readTime)/wheelSpan + 1) * wheelSpan
	}
	return max(slot, 0)
}

// unitOf returns the unit of a timer. now is a whole second.
func unitOf(e entry, now int64) timerlog.Unit {
	// RocketMQ drops a timer that is a week overdue, so none is handed back as more than a day.
	slot := max(timerlog.SecondOf(e.due-1), now-day)
	roll := slot-now >= rollWindow
	if roll {
		slot = now + day + e.offset%(day/second)*second // spread out, since RocketMQ loads a whole slot
	}
	return timerlog.Unit{Time: slot + second - 1, Roll: roll, LogOffset: e.logOffset, Size: e.size, TopicHash: e.topicHash}
}
