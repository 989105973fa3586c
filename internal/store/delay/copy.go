package delay

import (
	"errors"
	"fmt"

	"github.com/silo/silo/internal/record"
)

var errUndeliverable = errors.New("it names no queue that it may go to")

// maxGrowth is how much longer than its original a copy can be.
const maxGrowth = record.MaxRetryTopicBytes + 64

// copyOf returns the record that delivers r, of room bytes at most. Like
// RocketMQ's, it keeps the properties that routed r. If the copy is too large, it
// drops those, and then the property that names the original. That frees more than
// the real topic and a whole-record CRC take.
func copyOf(r record.Record, slot record.ScheduleSlot, room int, scratch record.Properties) (record.Draft, error) {
	draft := record.DraftOf(r)
	properties, topic, id := keptProperties(r, scratch, true)
	var ok bool
	if draft.Queue, ok = record.ParseDestination(topic, id); !ok {
		return draft, fmt.Errorf("%w (%.140q, %.20q)", errUndeliverable, topic, id)
	}
	fits := func(p record.Properties) bool {
		draft.Properties = p
		return draft.Fits(room)
	}
	if fits(properties.AddDelivers(slot)) {
		return draft, nil
	}
	properties, _, _ = keptProperties(r, scratch, false)
	if fits(properties.AddDelivers(slot)) || fits(properties) {
		return draft, nil
	}
	return draft, fmt.Errorf("%w: its copy is too large", errUndeliverable)
}

// keptProperties returns the properties of r's copy and, from the same pass, its destination.
func keptProperties(r record.Record, scratch record.Properties, routing bool) (kept record.Properties, topic, id []byte) {
	kept = scratch[:0]
	for name, value := range r.Properties().All() {
		keep := routing
		switch string(name) {
		case record.PropertyRealTopic:
			topic = value
		case record.PropertyRealQueue:
			id = value
		case record.PropertyDelay:
		default:
			keep = !record.Hidden(string(name))
		}
		if keep {
			kept = kept.AddBytes(name, value)
		}
	}
	return kept, topic, id
}
