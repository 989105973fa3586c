package core

import (
	"context"
	"slices"
	"strings"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/store/lease"
	"github.com/silo/silo/internal/store/meter"
	"github.com/silo/silo/internal/store/offsets"
)

// QueueStats is a queue's range, and the store time of one of its messages.
type QueueStats struct {
	Queue record.Queue
	engine.Range
	// Consumed and Delivered are in the result of [Core.GroupStats]. For a group that pulls,
	// both are its offset. One that leases acknowledges in any order, so they are counts:
	// Max less Consumed is its lag, and Delivered less Consumed the messages that it holds.
	Consumed, Delivered int64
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

// GroupStats returns a group's statistics for each readable queue of some topics, and for
// the retries that its leases have of them. Without a topic other than "", it reports on
// all in which the group has offsets. rate is the messages a second that it has got of
// them during the last minute.
func (c *Core) GroupStats(ctx context.Context, from Caller, group string, topics ...string) (all []QueueStats, rate float64, err error) {
	if err := from.mayInspectGroup(group); err != nil {
		return nil, 0, err
	}
	positions, err := c.store.Positions(ctx, offsets.Choice{Group: group})
	if err != nil {
		return nil, 0, err
	}
	shown := c.topicsToShow(ctx, from, group, topics, positions)
	queues := 0
	for _, t := range shown {
		queues += t.ReadQueues
	}
	if err := from.reserveList(queues); err != nil {
		return nil, 0, err
	}
	byQueue := map[record.Queue]engine.Position{}
	for _, p := range positions {
		byQueue[p.Queue] = p
	}
	for _, t := range shown {
		rate += c.rates.rate(Series{Consumed, t.Name, group}, meter.Minute)
		for id := range t.ReadQueues {
			q := record.Queue{Topic: t.Name, ID: id}
			s := c.progressIn(q, byQueue[q])
			if s.LastMillis, err = c.storeMillis(from.reading(ctx), q, byQueue[q].Next-1); err != nil {
				return nil, 0, err
			}
			all = append(all, s)
		}
	}
	return all, rate, nil
}

// progressIn expresses a position as the offsets from which RocketMQ's tools compute the lag.
func (c *Core) progressIn(q record.Queue, p engine.Position) QueueStats {
	s := QueueStats{Queue: q, Range: c.store.Range(q), Consumed: p.Next, Delivered: p.Next}
	if p.Leases {
		s.Consumed = max(s.Max-p.Lag-p.Dead, 0) // the topic may have been deleted since
		s.Delivered = s.Consumed + p.Leased
	}
	return s
}

// topicsToShow returns the topics of [Core.GroupStats] that exist, and that the caller may see.
func (c *Core) topicsToShow(ctx context.Context, from Caller, group string, named []string, positions []engine.Position) map[string]catalog.Topic {
	named = slices.DeleteFunc(slices.Clone(named), func(name string) bool { return name == "" })
	all := len(named) == 0
	retries := map[string]engine.Position{}
	for _, p := range positions {
		if p.Leases && strings.HasPrefix(p.Queue.Topic, record.RetryPrefix) {
			retries[p.Queue.Topic] = p
		}
		if all && p.Dead == 0 { // tools would add the dead letters to the lag
			named = append(named, p.Queue.Topic)
		}
	}
	c.listRetries(ctx, retries)
	shown := map[string]catalog.Topic{}
	for _, name := range named {
		t, err := c.Topic(from, name)
		if err != nil {
			continue
		}
		shown[name] = t
		// Whoever may see the group and the topic may see these, although their name is like that of another group's.
		retry := lease.RetryTopic(group, name)
		if t, found := c.topics.Get(retry); found && retries[retry].Lag > 0 {
			shown[retry] = t
		}
	}
	return shown
}

// listRetries adds retry topics that have just got their first message to the table, without
// waiting for the next housekeeping. Tools look up the route of each topic that they are shown.
func (c *Core) listRetries(ctx context.Context, retries map[string]engine.Position) {
	for name, p := range retries {
		if _, listed := c.topics.Get(name); !listed && p.Lag > 0 {
			_ = c.addLeaseTopics(ctx) // housekeeping tries again, and logs the error
			return
		}
	}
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
