package timer

import (
	"bytes"
	"context"
	"math"

	"github.com/silo/silo/internal/record"
)

// machine is the service as a replay.Machine. Timers are added from their queue, and
// ended by the records of the log.
type machine struct {
	*Service
	// uncovered is the log offset of the first timer that is past Service.covered.
	uncovered int64
	began     int64 // see replay.Store.Began
}

func (m *machine) Reset() any {
	m.index = index{Pages: map[int64]*page{}}
	return &m.index
}

func (m *machine) Prepare(ctx context.Context, end int64) (err error) {
	if m.began, err = m.Began(record.TimerQueue); err != nil {
		return err
	}
	ended := m.index.Next
	for _, p := range m.index.Pages {
		ended -= int64(p.Count)
	}
	m.ended.Store(ended)
	m.endMissing()
	m.uncovered = m.firstUncovered()
	_, err = m.read(ctx, end, unlimited)
	return err
}

// firstUncovered returns the value of uncovered, or 0 if it is not known. That only costs time.
func (m *machine) firstUncovered() int64 {
	queue, extent := m.Extent(record.TimerQueue)
	if offset := m.covered.MasterOffset; offset >= extent.Max {
		return math.MaxInt64
	} else if offset >= extent.Min {
		if first, err := queue.Entry(offset); err == nil {
			return first.LogOffset
		}
	}
	return 0
}

func (m *machine) Apply(ctx context.Context, r record.Record) error {
	if r.LogOffset() < m.began {
		return nil
	}
	named := false
	for offset := range r.EndedTimers {
		m.end(offset)
		named = true
	}
	if !named && r.Queued() && bytes.Contains(r.Properties(), []byte(PropertySlot)) {
		return m.applyRocketMQ(ctx, r)
	}
	return nil
}

// applyRocketMQ applies a record with which RocketMQ has fired, rolled or recalled a
// timer. Such a record does not name the timer, but has its key, topic and slot.
func (m *machine) applyRocketMQ(ctx context.Context, r record.Record) error {
	p, inQueue := r.Properties(), r.In(record.TimerQueue)
	which := Selector{Key: string(p.Get(record.PropertyUniqueKey)), Topic: string(p.Get(record.PropertyRealTopic)), Slot: Slot(r)}
	overdue := Due(r) <= m.covered.ReadTime
	switch {
	case overdue && r.LogOffset() < m.uncovered:
		return nil // RocketMQ's checkpoint has ended the timer, which saves the search
	case inQueue && isRecall(r):
		which.Key = recalledKey(r)
		return m.eachWithKey(ctx, which.Key, func(other record.Record) {
			if other.LogOffset() < r.LogOffset() && which.selects(other) {
				m.end(other.QueueOffset())
			}
		})
	case inQueue && rolls(r) > 0:
		return m.applyRoll(ctx, r, which, overdue)
	case inQueue || p.Get(PropertyDequeued) == nil || r.StoreTime() < which.Slot:
		return nil
	case m.State().Encoded.Contains(r.LogOffset()):
		return nil // Silo wrote it, so it is a fired message that has been put again
	}
	which.Topic = string(r.Topic())
	found := false
	return m.eachWithKey(ctx, which.Key, func(other record.Record) {
		if !found && other.LogOffset() < r.LogOffset() && which.selects(other) && m.waits(other.QueueOffset()) {
			found = true
			m.end(other.QueueOffset())
		}
	})
}

// applyRoll ends the timer that a copy replaces. RocketMQ rolls a recalled timer like any
// other, and after a crash it can roll a timer twice. Then the copy is ended too.
func (m *machine) applyRoll(ctx context.Context, r record.Record, which Selector, overdue bool) error {
	var seen, replaced, recalled bool
	if err := m.eachWithKey(ctx, which.Key, func(other record.Record) {
		switch {
		case other.LogOffset() >= r.LogOffset() || !which.selects(other):
		case isRecall(other):
			recalled = true
		case rolls(other) == rolls(r)-1:
			seen = true
			if !replaced && m.waits(other.QueueOffset()) {
				replaced = true
				m.end(other.QueueOffset())
			}
		}
	}); err != nil {
		return err
	}
	// The checkpoint ends the original of an overdue copy, though that copy has yet to fire.
	if !replaced && (recalled || seen && !overdue) {
		m.end(r.QueueOffset())
	}
	return nil
}
