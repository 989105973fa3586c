package timer

import (
	"context"
	"iter"

	"github.com/silo/silo/internal/record"
)

// Turn is a timer's place in the order of firing.
type Turn struct {
	Due    int64 // in Unix milliseconds; 0 if the timer could not be read
	Offset int64 // in the timer queue
}

// Listed is what the index knows of a waiting timer.
type Listed struct {
	Turn
	topicHash int32
	known     bool
}

// MayBeFor reports whether the timer can be bound for the topic with a [record.Hash].
func (l Listed) MayBeFor(topicHash int32) bool { return !l.known || l.topicHash == topicHash }

// Soonest yields the waiting timers of some kinds in the order of firing, from a turn on. It reads
// a window of a page only when the order has reached it, and holds the lock for one at a time.
func (s *Service) Soonest(ctx context.Context, kinds Kind, from Turn) iter.Seq2[Listed, error] {
	return func(yield func(Listed, error) bool) {
		order := schedule{running: true}
		err := s.locked(ctx, func() error {
			for _, p := range s.index.Pages {
				if p.Kinds&kinds != 0 {
					order.addRest(p.firstFrom(from))
				}
			}
			return nil
		})
		for err == nil && order.Len() > 0 {
			if next := order.pop(); next.restOfPage {
				err = s.locked(ctx, func() error { return s.listWindow(&order, next.entry) })
			} else if next.kind&kinds != 0 && !yield(Listed{Turn{next.due, next.offset}, next.topicHash, next.known()}, nil) {
				return
			}
		}
		if err != nil {
			yield(Listed{}, err)
		}
	}
}

// firstFrom returns an entry of the page that precedes all its timers from a turn on, and no other.
func (p *page) firstFrom(from Turn) entry {
	switch number := from.Offset / pageSize; {
	case p.Earliest > from.Due:
		return entry{due: p.Earliest, offset: p.first()}
	case p.Number < number:
		return entry{due: from.Due + 1, offset: p.first()}
	}
	return entry{due: from.Due, offset: max(from.Offset, p.first())}
}

// listWindow adds the next timers of a page to an order.
func (s *Service) listWindow(order *schedule, from entry) error {
	p := s.index.Pages[from.offset/pageSize]
	if p == nil || s.addWindowTo(order, p, from) {
		return nil
	}
	return s.visitPage(p.Number, func(entries []entry) error {
		order.addWindow(from, entries)
		return nil
	})
}

// Trail is what has become of a timer.
type Trail struct {
	// Latest is the log offset of the timer's last rolled copy, or of the record that has recalled it.
	Latest          int64
	QueueOffset     int64 // of the last rolled copy
	Waits, Recalled bool
}

// Follow returns what has become of a record of the timer queue, through all its rolled copies.
func (s *Service) Follow(ctx context.Context, r record.Record) (now Trail, err error) {
	now = Trail{Latest: r.LogOffset(), QueueOffset: r.QueueOffset(), Recalled: isRecall(r)}
	which := Selector{Topic: string(r.Properties().Get(record.PropertyRealTopic)), Slot: Slot(r)}
	err = s.locked(ctx, func() (err error) {
		if !s.waits(now.QueueOffset) {
			err = s.eachWithKey(ctx, string(r.Properties().Get(record.PropertyUniqueKey)), func(later record.Record) {
				ended, named := later.EndsTimer()
				byRocketMQ := !named && which.selects(later) && (isRecall(later) || rolls(later) > 0)
				if !now.Recalled && later.LogOffset() > now.Latest && (byRocketMQ || named && ended == now.QueueOffset) {
					now = Trail{Latest: later.LogOffset(), QueueOffset: later.QueueOffset(), Recalled: isRecall(later)}
				}
			})
		}
		now.Waits = !now.Recalled && s.waits(now.QueueOffset) && !s.ofDeletedTopic(r)
		return err
	})
	return now, err
}
