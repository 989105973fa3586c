package core

import (
	"context"
	"slices"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/store/offsets"
)

// QueueStats is a queue's range, and the store time of one of its messages.
type QueueStats struct {
	Queue record.Queue
	engine.Range
	// Consumed is the group's offset, in the result of [Core.GroupStats].
	Consumed int64
	// LastMillis is when the newest message was stored or, for a group, the last that it
	// has consumed. It is 0 if there is none.
	LastMillis int64
}

// TopicStats returns the statistics of each queue of a topic.
func (c *Core) TopicStats(ctx context.Context, from Caller, topic string) ([]QueueStats, error) {
	t, err := c.Topic(from, topic)
	if err == nil {
		err = from.reserveList(t.Queues())
	}
	if err != nil {
		return nil, err
	}
	all := make([]QueueStats, t.Queues())
	for id := range all {
		s := &all[id]
		s.Queue = record.Queue{Topic: t.Name, ID: id}
		s.Range = c.store.Range(s.Queue)
		if s.LastMillis, err = c.storeMillis(from.reading(ctx), s.Queue, s.Max-1); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// GroupStats returns a group's statistics for each readable queue of a topic or, if
// that is "", of all topics in which it has offsets. rate is in messages a second.
func (c *Core) GroupStats(ctx context.Context, from Caller, group, topic string) (all []QueueStats, rate float64, err error) {
	if err := from.mayInspectGroup(group); err != nil {
		return nil, 0, err
	}
	positions, err := c.store.Positions(ctx, offsets.Choice{Group: group, Topic: topic})
	if err != nil {
		return nil, 0, err
	}
	topics, consumed := map[string]bool{topic: true}, map[record.Queue]int64{}
	for _, p := range positions {
		if p.Dead == 0 || topic != "" { // tools would add the dead letters to the lag
			topics[p.Queue.Topic], consumed[p.Queue] = true, p.Next
		}
	}
	var readable []catalog.Topic
	queues := 0
	for name := range topics {
		if t, err := c.Topic(from, name); err == nil {
			readable, queues = append(readable, t), queues+t.ReadQueues
		}
	}
	if err := from.reserveList(queues); err != nil {
		return nil, 0, err
	}
	for _, t := range readable {
		for id := range t.ReadQueues {
			q := record.Queue{Topic: t.Name, ID: id}
			last, err := c.storeMillis(from.reading(ctx), q, consumed[q]-1)
			if err != nil {
				return nil, 0, err
			}
			all = append(all, QueueStats{q, c.store.Range(q), consumed[q], last})
		}
	}
	return all, c.rates.current().groupRates[group], nil
}

// GroupsOf returns the sorted groups that subscribe to a topic, or have offsets in it.
func (c *Core) GroupsOf(ctx context.Context, from Caller, topic string) ([]string, error) {
	if err := from.mayInspectTopic(topic); err != nil {
		return nil, err
	}
	positions, err := c.store.Positions(ctx, offsets.Choice{Topic: topic})
	names := append([]string{}, c.members.Subscribers(topic)...)
	for _, p := range positions {
		names = append(names, p.Group)
	}
	slices.Sort(names)
	return slices.Compact(names), err
}
