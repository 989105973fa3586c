package core

import (
	"context"
	"maps"
	"math"
	"slices"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/members"
	"github.com/silo/silo/internal/store/consumequeue"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/store/offsets"
)

// This file has the queries that only RocketMQ's tools make.

// mayInspect returns an error if the caller may not see how a group consumes a topic.
func (from Caller) mayInspect(of GroupTopic) error {
	return from.mayOnBoth(of.Group, of.Topic, acl.Get)
}

// SystemTopics returns the sorted names of the topics that tools don't count as an application's.
// As in RocketMQ, not all of them exist.
func (c *Core) SystemTopics() []string {
	names := append(record.SystemTopics(), c.config.Cluster, c.config.Name, c.replyTopic(), record.RevivePrefix+c.config.Cluster,
		// A directory that RocketMQ has written may list these.
		"BenchmarkTest", "CHECKPOINT_TOPIC", "RMQ_SYS_ROCKSDB_TRANS_HALF_TOPIC", "RMQ_SYS_ROCKSDB_TRANS_OP_HALF_TOPIC", "rmq_sys_SYNC_BROKER_MEMBER_"+c.config.Name)
	if live := c.Live(); live.Trace {
		names = append(names, live.TraceTopic)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// AllProducers returns the members of all producer groups, by group.
func (c *Core) AllProducers(from Caller) (map[string][]members.Member, error) {
	if err := c.MayOnCluster(from, acl.Get); err != nil {
		return nil, err
	}
	all, count := c.members.Producers(), 0
	for _, producers := range all {
		count += len(producers)
	}
	return all, from.reserveList(count)
}

// TopicsOf returns the sorted topics in which a group has offsets.
func (c *Core) TopicsOf(ctx context.Context, from Caller, group string) ([]string, error) {
	if err := from.mayOnGroup(group, acl.Get); err != nil {
		return nil, err
	}
	positions, err := c.store.Positions(ctx, offsets.Choice{Group: group})
	names := []string{}
	for _, p := range positions {
		names = append(names, p.Queue.Topic)
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

// Subscription returns what a group that is online wants of a topic, or nil.
func (c *Core) Subscription(from Caller, of GroupTopic) (*members.Subscription, error) {
	if err := from.mayInspect(of); err != nil {
		return nil, err
	}
	consumer, _ := c.members.Consumer(of.Group)
	if subscription, found := consumer.Subscription(of.Topic); found {
		return &subscription, nil
	}
	return nil, nil
}

// ConsumersToAsk returns a group's clients, so that an administrator can ask them for their offsets in a topic.
func (c *Core) ConsumersToAsk(from Caller, of GroupTopic) ([]members.Member, error) {
	if err := from.mayInspect(of); err != nil {
		return nil, err
	}
	_, all, err := c.Consumers(from, of.Group)
	return all, err
}

// maxEntries bounds the result of [Core.QueueEntries].
const maxEntries = 10_000

// QueueEntries returns a queue's entries from an offset on, and its range.
func (c *Core) QueueEntries(ctx context.Context, from Caller, q record.Queue, offset int64, count int) ([]consumequeue.Entry, engine.Range, error) {
	if err := from.mayOnTopic(q.Topic, acl.Get); err != nil {
		return nil, engine.Range{}, err
	}
	if err := c.checkHasMessages(q.Topic, &q.ID); err != nil {
		return nil, engine.Range{}, fault.New(fault.ErrNotFound, "%v", err)
	}
	count = min(max(count, 0), maxEntries)
	if err := from.reserveList(count); err != nil {
		return nil, engine.Range{}, err
	}
	entries, held, err := c.store.Entries(ctx, q, offset, count)
	return entries, held, c.logDamage(err)
}

// TimeSpan has the store times of some of a queue's messages, or 0 where it has no such message.
type TimeSpan struct {
	Queue                   record.Queue
	FirstMillis, LastMillis int64
	// These are of the last message that a group has consumed, and of the next.
	ConsumedMillis, NextMillis int64
}

// TimeSpans returns how far in time a group has come in each queue of a topic.
func (c *Core) TimeSpans(ctx context.Context, from Caller, of GroupTopic) ([]TimeSpan, error) {
	if err := from.mayInspect(of); err != nil {
		return nil, err
	}
	t, err := c.findTopic(of.Topic)
	if err == nil {
		err = from.reserveList(t.WriteQueues)
	}
	if err != nil {
		return nil, err
	}
	spans := make([]TimeSpan, t.WriteQueues)
	for id := range spans {
		s, q := &spans[id], record.Queue{Topic: t.Name, ID: id}
		next, _, err := c.store.Committed(ctx, of.Group, q)
		if err != nil {
			return nil, err
		}
		held := c.store.Range(q)
		s.Queue = q
		for millis, offset := range map[*int64]int64{
			&s.FirstMillis: held.Min, &s.LastMillis: held.Max - 1, &s.ConsumedMillis: next - 1, &s.NextMillis: max(next, held.Min),
		} {
			if *millis, err = c.storeMillis(from.reading(ctx), q, offset); err != nil {
				return nil, err
			}
		}
	}
	return spans, nil
}

// CorrectionOffsets returns, by queue id, the lowest offset that has not expired among a topic's
// groups, apart from some. Where the compared group is behind even that, it is math.MaxInt64.
func (c *Core) CorrectionOffsets(ctx context.Context, from Caller, compared GroupTopic, ignoredGroups []string) (map[int]int64, error) {
	if err := from.mayInspect(compared); err != nil {
		return nil, err
	}
	positions, err := c.store.Positions(ctx, offsets.Choice{Topic: compared.Topic})
	lowest := map[int]int64{}
	for _, p := range positions {
		if slices.Contains(ignoredGroups, p.Group) {
			continue
		} else if err := from.mayInspectGroup(p.Group); err != nil {
			return nil, err
		}
		if known, found := lowest[p.Queue.ID]; (!found || p.Next < known) && p.Next >= c.store.Range(p.Queue).Min {
			lowest[p.Queue.ID] = p.Next
		}
	}
	for _, p := range positions {
		if p.Group == compared.Group && p.Next < lowest[p.Queue.ID] {
			lowest[p.Queue.ID] = math.MaxInt64
		}
	}
	return lowest, err
}

// TopicProgress is a group's statistics in one topic.
type TopicProgress struct {
	Queues []QueueStats
	Rate   float64 // messages a second
}

// AllGroupStats returns [Core.GroupStats] for every group, divided by topic. With
// orderedOnly, it leaves out the topics that are not marked as ordered.
func (c *Core) AllGroupStats(ctx context.Context, from Caller, orderedOnly bool) (map[string][]TopicProgress, error) {
	if err := c.MayOnCluster(from, acl.Get); err != nil {
		return nil, err
	}
	from.Account = nil // as in RocketMQ, that right covers every group and topic
	groups, _ := c.groups.Select(nil)
	all, listed := map[string][]TopicProgress{}, len(groups)
	for group := range groups {
		queues, _, err := c.GroupStats(ctx, from, group)
		if err != nil {
			return nil, err
		}
		listed += len(queues)
		if err := from.reserveList(listed / 2); err != nil { // these entries are short
			return nil, err
		}
		byTopic := map[string][]QueueStats{}
		for _, q := range queues {
			byTopic[q.Queue.Topic] = append(byTopic[q.Queue.Topic], q)
		}
		all[group] = nil
		for _, topic := range slices.Sorted(maps.Keys(byTopic)) {
			if t, _ := c.topics.Get(topic); t.Order || !orderedOnly {
				all[group] = append(all[group], TopicProgress{byTopic[topic], c.rates.group(group, topic)})
			}
		}
	}
	return all, nil
}
