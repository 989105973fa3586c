package core

import (
	"context"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/store/offsets"
)

// GroupQueue names a consumer offset: that of a group in a queue.
type GroupQueue struct {
	Group string
	Queue record.Queue
}

// youngBytes defines a young queue: one whose first message is this close to the log's end.
const youngBytes = 4 << 30

func (c *Core) isYoung(ctx context.Context, q record.Queue) (bool, error) {
	first, err := c.recordAt(ctx, q, 0)
	return first == nil || c.store.LogEnd()-first.LogOffset() < youngBytes, err
}

// Offset returns a group's consumer offset, or [ErrNoResult]. With zeroIfYoung, a group
// that has none gets 0 in a young queue, wherever its consumers would start by
// themselves. Clients rely on that for a topic that the first send has just created.
func (c *Core) Offset(ctx context.Context, from Caller, at GroupQueue, zeroIfYoung bool) (int64, error) {
	if err := from.mayOnOffsets(at.Group, at.Queue.Topic, acl.Subscribe|acl.Get); err != nil {
		return 0, err
	}
	next, found, err := c.store.Committed(ctx, at.Group, at.Queue)
	if err == nil && !found && next == 0 && zeroIfYoung {
		found, err = c.isYoung(from.reading(ctx), at.Queue)
	}
	if err == nil && !found {
		err = fault.New(ErrNoResult, "the group %.255s has no offset in queue %.255s", at.Group, at.Queue)
	}
	return next, err
}

// Commit is a request to set a consumer offset.
type Commit struct {
	GroupQueue
	Next int64
	// FromReplica marks a commit that a consumer made on a replica, which passes it on.
	FromReplica bool
}

// Commit sets a consumer offset, and creates the group if it is new.
func (c *Core) Commit(ctx context.Context, from Caller, commit Commit) error {
	q := commit.Queue
	if err := from.mayOnOffsets(commit.Group, q.Topic, acl.Subscribe|acl.Update); err != nil {
		return err
	}
	g, err := c.findGroup(commit.Group)
	if err != nil {
		return err
	}
	t, err := c.findTopic(q.Topic)
	if err != nil {
		return err
	}
	if q.ID >= t.Queues() && c.store.Range(q).Max == 0 {
		return fault.Invalid("topic %s has no queue %d", t.Name, q.ID)
	}
	if err := c.commit(ctx, commit); err != nil {
		return err
	}
	return c.ensureGroup(g)
}

// commit ignores a commit that comes between a reset and the first pull from the new offset.
func (c *Core) commit(ctx context.Context, commit Commit) error {
	if err := checkUserGroup(commit.Group); err != nil {
		return err
	}
	c.resets.mu.Lock()
	defer c.resets.mu.Unlock()
	_, resetPending := c.resets.pending[commit.GroupQueue]
	switch {
	case commit.FromReplica && c.resets.ever[commit.GroupQueue]:
		return fault.Invalid("the offset has been reset here, and the replica's may be from before that")
	case resetPending && commit.Next >= 0 && commit.Next <= c.store.Range(commit.Queue).Max:
		return nil // an offset outside the queue goes on to be refused
	case c.IsReplica():
		return c.commitOnReplica(ctx, commit)
	}
	return c.store.Commit(ctx, commit.Group, commit.Queue, commit.Next)
}

// resumeOffset returns the offset for a consumer that is beyond its queue's end,
// because a crash has cut the queue or its topic was created again. Resuming at the end
// would skip the messages that have arrived since, so only consumers that keep their own
// offsets do that.
func (c *Core) resumeOffset(ctx context.Context, at GroupQueue, end int64) (int64, error) {
	next, found, err := c.store.Committed(ctx, at.Group, at.Queue)
	consumer, online := c.members.Consumer(at.Group)
	if consumer.Broadcasts() || !found && (!online || consumer.Pulls()) {
		return end, err
	}
	return next, err
}

// Offsets returns all consumer offsets, and saves them before it returns.
func (c *Core) Offsets(ctx context.Context, from Caller) ([]engine.Position, error) {
	if err := c.MayOnCluster(from, acl.Get); err != nil {
		return nil, err
	}
	store := c.store
	if err := from.reserveList(store.Offsets().Len()); err != nil {
		return nil, err
	}
	positions, err := store.Positions(ctx, offsets.Choice{})
	// To a replica, an offset below one that it has copied looks like a reset, so a crash
	// here must not move offsets back. If one does, the replica only passes fewer commits on.
	_ = store.Offsets().Save()
	return positions, err
}

// DelayOffsets returns the durable offset of the next message to deliver, for each delay level from 1.
func (c *Core) DelayOffsets(from Caller) ([]int64, error) {
	if err := c.MayOnCluster(from, acl.Get); err != nil {
		return nil, err
	}
	return c.store.State().Delivered, nil
}
