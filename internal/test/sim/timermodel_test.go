package sim

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/record"
)

// A timer is a record of the timer queue that waits, or has waited.
type timer struct {
	silo.Record
	to      silo.Queue
	due     time.Time
	duty    duty
	endedAt silo.LogOffset
	deleted bool // with its topic
	blurred bool // it has been optional
}

func (t *timer) String() string {
	return fmt.Sprintf("the timer %v (offset %d, log offset %d, due at %d)", t.Keys(), t.QueueOffset, t.LogOffset, t.due.UnixMilli())
}

func millisIn(r silo.Record, property string) time.Time {
	millis, _ := strconv.ParseInt(r.Property(property), 10, 64)
	return time.UnixMilli(millis)
}

func (m *model) addTimer(r silo.Record, to silo.Queue, due time.Time) *timer {
	t := &timer{Record: r, to: to, due: due, endedAt: endless}
	if m.lost {
		t.duty, t.blurred = optional, true
	}
	m.timers[r.QueueOffset] = t
	return t
}

// finish ends a timer. If the record that says so is destroyed, only a snapshot may remember that.
func (m *model) finish(t *timer, at silo.LogOffset) {
	if m.lost {
		t.duty, t.blurred = optional, true
		return
	}
	t.duty, t.endedAt = over, min(t.endedAt, at)
	delete(m.timers, t.QueueOffset)
}

// endTimer applies a timer's fired copy, rolled copy or recall.
func (m *model) endTimer(r silo.Record, offset silo.QueueOffset) error {
	t, recalled := m.timers[offset], r.Property("TIMER_DEL_UNIQKEY")
	if deleted := m.byKey[recalled]; t == nil && deleted != nil && deleted.deleted {
		t = deleted // a recall can succeed while the deletion is under way
	}
	if t == nil {
		return fmt.Errorf("%v ends the timer at offset %d, which has fired or been recalled, rolled or deleted", r.Keys(), offset)
	}
	m.finish(t, r.LogOffset)
	key := t.Property(record.PropertyUniqueKey)
	t.deleted = false
	if recalled != "" {
		if m.claim(request{verb: verbRecall, key: key}, r) == nil {
			return fmt.Errorf("%v is recalled, and nobody has asked for that", t)
		}
		return nil
	}
	if err := checkCopy(t.Record, r); err != nil {
		return err
	}
	switch {
	case r.Message().ReconsumeTimes != t.Message().ReconsumeTimes:
		return fmt.Errorf("the copy of %v has lost its count of attempts", t)
	case r.Queue.Topic == record.TimerTopic:
		m.seen.rolled++
		rolled := m.addTimer(r, t.to, t.due)
		if rolled.blurred = rolled.blurred || t.blurred; m.byKey[key] == t {
			m.byKey[key] = rolled
		}
	case r.Queue != t.to:
		return fmt.Errorf("%v is for %v", t, t.to)
	// The clock can be set back between the decision to fire and the append.
	case millisIn(r, "TIMER_DEQUEUE_MS").Before(t.due) || !m.stepsClock && r.StoreTime().Before(t.due):
		return fmt.Errorf("%v has fired early, at %d", t, r.StoreTime().UnixMilli())
	default:
		m.seen.fired++
		m.enqueue(r)
	}
	return nil
}

// discardTimers applies a control record, which may end only the retries that a deletion or a rewind has ended.
func (m *model) discardTimers(r silo.Record) error {
	for body := r.Body; len(body) > 0; {
		offset, n := binary.Varint(body)
		body = body[n:]
		t := m.timers[silo.QueueOffset(offset)]
		if t == nil {
			continue // the topic that it was bound for has been deleted too
		}
		// A subscription whose other records have all expired needs no record of its deletion.
		owner := ownerOf(t.Record)
		deleted := slices.ContainsFunc(m.byRequest[request{verb: verbDeleteGroup, group: owner.group}], func(c *call) bool {
			return c.spans(r.LogOffset) && movedAt(t.Record) < c.from
		})
		if owner.group == "" || !deleted && m.reader(owner).retryDuty(t.Record) == owed {
			return fmt.Errorf("%v is discarded without a reason", t)
		}
		m.finish(t, r.LogOffset)
	}
	return nil
}

// checkRefusals requires that no timer waited when its recall was refused as too late, in a log that ends at end.
func (m *model) checkRefusals(end silo.LogOffset) error {
	for _, c := range m.calls {
		if t := m.byKey[c.key]; c.verb == verbTooLate && c.returned && c.to <= end && t != nil && !t.blurred && t.endedAt >= c.to {
			return fmt.Errorf("%v still waited after %v", t, c)
		}
	}
	return nil
}

func (m *model) checkRetained(start silo.LogOffset) error {
	for _, t := range m.timers {
		if t.duty == owed && t.LogOffset < start {
			return fmt.Errorf("%v has expired while it waited", t)
		}
	}
	return nil
}

// checkFired requires that no timer that was due by some time still waits.
func (m *model) checkFired(by time.Time) error {
	for _, t := range m.timers {
		if t.duty == owed && !t.due.After(by) {
			return fmt.Errorf("%v has not fired by %d", t, by.UnixMilli())
		}
	}
	return nil
}
