package timer

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/timerlog"
)

// The properties with which a producer asks RocketMQ for a timer, or for its recall.
const (
	propertyDelaySeconds = "TIMER_DELAY_SEC"
	propertyDelayMillis  = "TIMER_DELAY_MS"
	PropertyDue          = "TIMER_DELIVER_MS"
	propertyStartTime    = "__STARTDELIVERTIME"
	PropertyRecalls      = "TIMER_DEL_UNIQKEY"
)

// The properties that a broker adds.
const (
	// PropertySlot is the start of the last second before the due time. A message that
	// has it has been timed already.
	PropertySlot     = "TIMER_OUT_MS"
	PropertyRolls    = "TIMER_ROLL_TIMES"
	propertyEnqueued = "TIMER_ENQUEUE_MS"
	PropertyDequeued = "TIMER_DEQUEUE_MS"
)

// requests lists the properties that ask for a timer. The first one that is present counts.
var requests = [...]string{propertyDelaySeconds, propertyDelayMillis, PropertyDue, propertyStartTime}

const (
	second = 1000
	// maxDue keeps sums of times from overflowing. It is in about 146 million years.
	maxDue = math.MaxInt64 / 2
	// growth is more than the properties of a timer can gain when it is rolled or fired.
	growth = 128
	// unknownFirst stands for the first log offset of a timer that only RocketMQ has rolled.
	unknownFirst = -1
)

// IsProperty reports whether a property asks for a timer, or was added by one.
func IsProperty(name string) bool {
	switch name {
	case propertyDelaySeconds, propertyDelayMillis, PropertyDue, propertyStartTime, PropertyRecalls,
		PropertySlot, PropertyRolls, propertyEnqueued, PropertyDequeued:
		return true
	}
	return false
}

// Mentioned reports whether any of the properties is a timer's. If none is, Requested finds nothing.
func Mentioned(properties record.Pairs) bool {
	return slices.ContainsFunc(properties, func(pair record.Pair) bool { return IsProperty(pair.Name) })
}

// Requested returns the due time that a message's properties ask for, or the zero time.
// As in RocketMQ, those of a message that has been fired ask for none. now is in Unix milliseconds.
func Requested(properties record.Pairs, now int64) (time.Time, error) {
	if _, recalls := properties.Lookup(PropertyRecalls); recalls {
		return time.Time{}, fault.New(fault.ErrUnsupported, "Silo does not recall a timer by the property %s; use the timer's receipt or recall handle", PropertyRecalls)
	}
	for _, name := range requests {
		text, given := properties.Lookup(name)
		if !given {
			continue
		} else if properties.Get(PropertySlot) != "" {
			break
		}
		value, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			return time.Time{}, fault.Invalid("the property %s is %.40q; give a whole number", name, text)
		}
		switch value = min(max(value, 0), maxDue+1); name {
		case propertyDelaySeconds:
			value = now + min(value, maxDue/second)*second
		case propertyDelayMillis:
			value += now
		}
		return time.UnixMilli(value), nil
	}
	return time.Time{}, nil
}

// DropRequest keeps the copy of a delivered message from being timed, and reports
// whether it would have been. A message has such properties if its broker had no timers, or
// if a delay level overruled them. Those of a fired message ask for nothing.
func DropRequest(properties map[string]string) bool {
	now := time.Now()
	if due, err := Requested(record.PairsOf(properties), now.UnixMilli()); err == nil && !due.After(now) {
		return false
	}
	maps.DeleteFunc(properties, func(name, _ string) bool { return IsProperty(name) })
	return true
}

// Millis returns a due time in Unix milliseconds. It rounds up, so that no timer is early.
func Millis(due time.Time) (int64, error) {
	if due.After(time.UnixMilli(maxDue)) {
		return 0, fault.Invalid("the due time is too far ahead to be stored; check its unit, which is milliseconds in RocketMQ's properties")
	} else if due.Unix() < 0 {
		return 0, nil
	}
	return due.Add(time.Millisecond - 1).UnixMilli(), nil
}

// Hold turns a draft into that of a timer for its queue. It writes the new properties into
// scratch. It returns an error unless the timer, and all its copies, fit room bytes.
func Hold(d *record.Draft, due int64, room int, scratch record.Properties) error {
	var keyed bool
	p := scratch.AddExcept(d.Properties, func(name []byte) bool {
		switch string(name) {
		case record.PropertyUniqueKey:
			keyed = true
		case propertyDelaySeconds, propertyDelayMillis, propertyStartTime:
		default:
			return IsProperty(string(name)) || isRoute(name)
		}
		return false
	})
	if !keyed {
		p = p.Add(record.PropertyUniqueKey, fmt.Sprintf("%016X%016X", rand.Uint64(), rand.Uint64()))
	}
	to := d.Queue
	d.Queue, d.Properties = record.TimerQueue, p.AddInt(PropertyDue, due).AddInt(PropertySlot, timerlog.SecondOf(due-1)).
		Add(record.PropertyRealTopic, to.Topic).AddInt(record.PropertyRealQueue, int64(to.ID))
	if size, limit := len(d.Properties), record.MaxPropertiesBytes-record.SealSize-growth; size > limit {
		return fault.Invalid("the tag, keys and properties of a timer take %d bytes, and there is room for %d; move some into the body", size, limit)
	}
	if size, limit := d.Size(), room-growth-len(to.Topic); size > limit {
		return fault.Invalid("the timer takes %d bytes, and a log segment has room for %d and the properties of its delivery; shorten it, or raise mappedFileSizeCommitLog", size, limit)
	}
	return nil
}

func isRoute(name []byte) bool {
	return string(name) == record.PropertyRealTopic || string(name) == record.PropertyRealQueue
}

// Slot returns the second in which RocketMQ files a timer, in Unix milliseconds.
func Slot(r record.Record) int64 {
	slot, _ := r.Properties().Int(PropertySlot)
	return min(max(slot, 0), maxDue)
}

// Due returns when a timer fires, in Unix milliseconds. Unless it has an exact time, that
// is when its second has ended.
func Due(r record.Record) int64 {
	slot := Slot(r)
	if exact, _ := r.Properties().Int(PropertyDue); slot < exact && exact <= slot+second {
		return exact
	}
	return slot + second
}

func isRecall(r record.Record) bool { return r.Properties().Get(PropertyRecalls) != nil }

func rolls(r record.Record) int64 {
	n, _ := r.Properties().Int(PropertyRolls)
	return n
}

// first returns the log offset at which a timer was put.
func first(r record.Record) int64 {
	if offset, found := r.Properties().Int(record.PropertyFirstTimer); found {
		return offset
	} else if rolls(r) > 0 {
		return unknownFirst
	}
	return r.LogOffset()
}

// ID returns the name of a timer, which is the same for all its rolled copies. The key in
// it finds them, and the rest tells them from other timers with that key.
func ID(r record.Record) string {
	p := r.Properties()
	id := append(strconv.AppendInt(make([]byte, 0, 96), first(r), 10), ':')
	id = append(strconv.AppendInt(id, Slot(r)/second, 10), ':')
	id = append(append(id, p.Get(record.PropertyRealTopic)...), '/')
	return string(append(id, p.Get(record.PropertyUniqueKey)...))
}

func parseID(id string) (first int64, which Selector, err error) {
	offset, rest, _ := strings.Cut(id, ":")
	seconds, rest, _ := strings.Cut(rest, ":")
	topic, key, found := strings.Cut(rest, "/")
	first, badOffset := strconv.ParseInt(offset, 10, 64)
	slot, badSlot := strconv.ParseInt(seconds, 10, 64)
	if badOffset != nil || badSlot != nil || !found {
		return 0, which, fault.Invalid("%.80q is not the id of a timer; pass the receipt as it was returned", id)
	}
	return first, Selector{Topic: topic, Key: key, Slot: slot * second}, nil
}

// fired returns the record that delivers a timer to its queue. RocketMQ's timers leave no
// room to grow, so if the copy is too large, it drops the properties of the timer.
// That frees more than the real topic and the hidden properties take.
func fired(r record.Record, to record.Queue, now int64, room int, scratch record.Properties) record.Draft {
	d := record.DraftOf(r)
	d.Queue = to
	d.Properties = scratch.AddExcept(r.Properties(), func(name []byte) bool {
		return isStale(name) || string(name) == propertyEnqueued || string(name) == PropertyDequeued
	}).AddInt(propertyEnqueued, r.StoreTime()).AddInt(PropertyDequeued, now).AddEndsTimer(r.QueueOffset())
	if !d.Fits(room) {
		d.Properties = scratch.AddExcept(r.Properties(), func(name []byte) bool {
			return isStale(name) || IsProperty(string(name)) || isRoute(name)
		}).AddEndsTimer(r.QueueOffset())
	}
	return d
}

// isStale reports whether a hidden property describes only the record that has it.
func isStale(name []byte) bool {
	return record.Hidden(string(name)) && string(name) != record.PropertyMoved && string(name) != record.PropertyOrigin
}

// rolled returns the copy that replaces a timer in the timer queue.
func rolled(r record.Record, scratch record.Properties) record.Draft {
	d := record.DraftOf(r)
	d.Queue = record.TimerQueue
	d.Properties = scratch.AddExcept(r.Properties(), func(name []byte) bool { return isStale(name) || string(name) == PropertyRolls }).
		AddInt(PropertyRolls, rolls(r)+1).AddInt(record.PropertyFirstTimer, first(r)).AddEndsTimer(r.QueueOffset())
	return d
}

// recalling returns RocketMQ's record for the recall of a timer, which its slaves need.
func recalling(r record.Record, now int64) record.Draft {
	p := record.Properties{}.Add(record.PropertyTags, "_RECALL_TAG_")
	p = p.AddExcept(r.Properties(), func(name []byte) bool {
		return !isRoute(name) && string(name) != record.PropertyUniqueKey && string(name) != PropertySlot
	})
	p = p.AddBytes([]byte(PropertyRecalls), r.Properties().Get(record.PropertyUniqueKey))
	return record.Draft{
		Queue: record.TimerQueue, Body: []byte{'0'}, BornTime: now, BornHost: r.StoreHost(), StoreHost: r.StoreHost(),
		Properties: p.AddInt(record.PropertyFirstTimer, first(r)).AddEndsTimer(r.QueueOffset()),
	}
}

// recalledKey returns the key of the timers that a recall record is for. Some releases of
// RocketMQ put the topic before it.
func recalledKey(r record.Record) string {
	p := r.Properties()
	return string(bytes.TrimPrefix(p.Get(PropertyRecalls), []byte(string(p.Get(record.PropertyRealTopic))+"+")))
}
