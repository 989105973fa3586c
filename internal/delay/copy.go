package delay

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/silo/silo/internal/record"
)

var errUndeliverable = errors.New("it names no queue that it may go to")

// maxGrowth is how much longer than its source a copy can be.
const maxGrowth = record.MaxRetryTopicBytes + 64

// copyOf returns the record that delivers r, of room bytes at most. Like
// RocketMQ's, it keeps the properties that routed r. Where those leave no room,
// they give way, and then the name of the source does: what they free is more
// than the real topic and a whole-record CRC take.
func copyOf(r record.Record, source record.Source, room int, scratch record.Properties) (record.Draft, error) {
	draft := record.Draft{
		Body: r.Body(), Flag: r.Flag(), SysFlag: r.SysFlag(), BornTime: r.BornTime(), BornHost: r.BornHost(),
		StoreHost: r.StoreHost(), ReconsumeTimes: r.ReconsumeTimes(), PreparedOffset: r.PreparedOffset(),
	}
	topic, id := r.Properties().Get(record.PropertyRealTopic), r.Properties().Get(record.PropertyRealQueue)
	number, err := strconv.ParseUint(string(id), 10, 31)
	draft.Queue = record.Queue{Topic: string(topic), ID: int(number)}
	if err != nil || !record.StorableTopic(topic) || draft.Queue.Topic == record.ScheduleTopic || draft.Queue.Topic == record.HalfTopic {
		return draft, fmt.Errorf("%w (%.140q, %.20q)", errUndeliverable, topic, id)
	}
	for _, try := range [...]struct{ routing, named bool }{{true, true}, {false, true}, {false, false}} {
		p := scratch[:0]
		for name, value := range r.Properties().All() {
			if !record.Hidden(string(name)) && (try.routing || !isRouting(string(name))) {
				p = p.AddBytes(name, value)
			}
		}
		if try.named {
			p = p.AddSource(source)
		}
		if draft.Properties = p; len(p)+record.SealSize <= record.MaxPropertiesBytes && draft.Size() <= room {
			return draft, nil
		}
	}
	return draft, fmt.Errorf("%w: its copy is too large", errUndeliverable)
}

func isRouting(name string) bool {
	return name == record.PropertyDelay || name == record.PropertyRealTopic || name == record.PropertyRealQueue
}
