package core

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/members"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/store/offsets"
)

// redirectTime is how long pulls from other offsets are redirected to that of a reset.
// After that, a consumer that chooses its own offsets is served as it asks.
const redirectTime = time.Minute

// resets holds each offset that an administrator has set, until somebody pulls or pops
// from it. Commits are ignored meanwhile, because some clients keep committing their old
// offset for a while. There are no more resets than the store has consumer offsets.
type resets struct {
	mu      sync.Mutex
	pending map[GroupQueue]pendingReset
	ever    map[GroupQueue]bool // reset since the start, whether pending or not
}

type pendingReset struct {
	next          int64
	firstRedirect time.Time // zero until a pull has been redirected
}

// redirect is called for each pull, and reports whether it must move to another offset.
func (r *resets) redirect(at GroupQueue, from int64) (next int64, moved bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	reset, found := r.pending[at]
	switch {
	case !found:
		return from, false
	case from == reset.next || !reset.firstRedirect.IsZero() && time.Since(reset.firstRedirect) > redirectTime:
		delete(r.pending, at)
		return from, false
	case reset.firstRedirect.IsZero():
		r.pending[at] = pendingReset{reset.next, time.Now()}
	}
	return reset.next, true
}

// popped ends the resets of the queues that a group has popped from. It has followed them
// then, and a pull after a later switch of its mode must not go back there.
func (r *resets) popped(group string, messages []Leased) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.pending) == 0 {
		return
	}
	for _, m := range messages {
		delete(r.pending, GroupQueue{group, m.Record.Queue()})
	}
}

func (r *resets) forget(match func(GroupQueue) bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.pending, func(at GroupQueue, _ pendingReset) bool { return match(at) })
	maps.DeleteFunc(r.ever, func(at GroupQueue, _ bool) bool { return match(at) })
}

// Reset is a request to move a group's offsets in a topic. -1 means, as in RocketMQ:
// for QueueID, all queues; for Offset, go by Millis; for Millis, the queue's end.
type Reset struct {
	Group, Topic string
	QueueID      int
	Offset       int64 // counts only with a QueueID
	Millis       int64
	// Force allows a reset by time to skip messages that the group has not consumed.
	Force bool
}

// ResetOffsets moves a group's offsets durably, and returns the new ones. A group that
// leases its messages gets all from there on again, even those that it has acknowledged.
func (c *Core) ResetOffsets(ctx context.Context, from Caller, r Reset) (map[record.Queue]int64, error) {
	if err := from.mayOnBoth(r.Group, r.Topic, acl.Update); err != nil {
		return nil, err
	}
	r.Millis = min(r.Millis, latestMillis)
	targets, err := c.resetTargets(ctx, from, r)
	if err != nil {
		return nil, err
	}
	return targets, c.applyReset(ctx, from, r, targets)
}

// applyReset takes all targets at once, so that an unreadable queue leaves the others unchanged.
func (c *Core) applyReset(ctx context.Context, from Caller, r Reset, targets map[record.Queue]int64) error {
	defer c.outdate(func(at GroupQueue) bool { return at.Group == r.Group && at.Queue.Topic == r.Topic })
	consumer, _ := c.members.Consumer(r.Group)
	for q, next := range targets {
		if err := c.reset(ctx, GroupQueue{r.Group, q}, next, !consumer.Broadcasts()); err != nil {
			return err
		}
	}
	if consumer.Broadcasts() { // each member keeps offsets of its own
		for _, m := range c.members.Members(members.ConsumerGroup(r.Group)) {
			m.Session.Notify(members.OffsetsReset{To: m, BrokerName: c.config.Name, Group: r.Group, Topic: r.Topic, Offsets: targets, Millis: r.Millis, Force: r.Force})
		}
	}
	c.config.Logger.Info("a group's offsets are reset", "group", r.Group, "topic", r.Topic, "by", from.String())
	return c.store.Flush(ctx)
}

// resetTargets checks a reset, and returns the offsets that it is to set.
func (c *Core) resetTargets(ctx context.Context, from Caller, r Reset) (map[record.Queue]int64, error) {
	t, err := c.findTopic(r.Topic)
	if err != nil {
		return nil, err
	}
	if err := c.checkConsumes(ctx, r.Group, t.Name); err != nil {
		return nil, err
	}
	if r.QueueID >= t.Queues() {
		return nil, fault.Invalid("topic %s has no queue %d", t.Name, r.QueueID)
	}
	if err := checkUserGroup(r.Group); err != nil { // RocketMQ's files list its own groups too
		return nil, err
	}
	if q := (record.Queue{Topic: t.Name, ID: r.QueueID}); q.ID >= 0 && r.Offset != -1 {
		if held := c.store.Range(q); r.Offset < held.Min || r.Offset > held.Max {
			return nil, fault.Invalid("queue %d of topic %s takes an offset from %d to %d, not %d", q.ID, t.Name, held.Min, held.Max, r.Offset)
		}
		return map[record.Queue]int64{q: r.Offset}, nil
	}
	if err := from.reserveList(t.Queues()); err != nil {
		return nil, err
	}
	targets := map[record.Queue]int64{}
	for id := range t.Queues() {
		if q := (record.Queue{Topic: t.Name, ID: id}); r.QueueID < 0 || id == r.QueueID {
			if targets[q], err = c.targetByTime(ctx, from, r, q); err != nil {
				return nil, err
			}
		}
	}
	return targets, nil
}

// checkConsumes returns an error for an unknown group. One that receives through the library
// is not in the table, and is known by its leases. Offsets alone can be those of a deleted group.
func (c *Core) checkConsumes(ctx context.Context, group, topic string) error {
	if _, found := c.groups.Get(group); found {
		return nil
	}
	positions, err := c.store.Positions(ctx, offsets.Choice{Group: group, Topic: topic})
	if err == nil && !slices.ContainsFunc(positions, func(p engine.Position) bool { return p.Leases && p.Group == group }) {
		return noGroup(group)
	}
	return err
}

func (c *Core) targetByTime(ctx context.Context, from Caller, r Reset, q record.Queue) (int64, error) {
	store := c.store
	current, found, err := store.Committed(ctx, r.Group, q)
	next := store.Range(q).Max
	if err == nil && r.Millis != -1 {
		next, err = store.OffsetAt(from.reading(ctx), q, time.UnixMilli(r.Millis))
	}
	if found && !r.Force {
		next = min(next, current)
	}
	return next, err
}

// reset sets one offset. With redirect, pulls are sent there until one has arrived.
func (c *Core) reset(ctx context.Context, at GroupQueue, next int64, redirect bool) error {
	c.resets.mu.Lock()
	defer c.resets.mu.Unlock()
	if err := c.store.Reset(ctx, at.Group, at.Queue, next); err != nil {
		return err
	}
	c.resets.ever[at] = true
	delete(c.resets.pending, at)
	if redirect {
		c.resets.pending[at] = pendingReset{next: next}
	}
	return nil
}
