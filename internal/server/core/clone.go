package core

import (
	"context"
	"slices"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/store/lease"
	"github.com/silo/silo/internal/store/offsets"
)

// Clone is a request to give one group the offsets of another.
type Clone struct {
	Source, Destination string
	// Topic is "" for all topics in which the source has offsets, except those of its retries and dead letters.
	Topic string
	// Offline includes the topics that the source's consumers no longer subscribe to.
	Offline bool
}

// CloneOffsets sets a group's offsets durably. If the source leases its messages, the destination
// starts at the first that it has not acknowledged.
func (c *Core) CloneOffsets(ctx context.Context, from Caller, clone Clone) error {
	if err := from.mayOnGroup(clone.Destination, acl.Update); err != nil {
		return err
	}
	if err := from.mayOnGroup(clone.Source, acl.Get|acl.Update); err != nil {
		return err
	}
	if err := checkUserGroup(clone.Destination); err != nil {
		return err
	}
	if c.IsReplica() {
		return fault.New(ErrUnavailable, "the broker is a replica; clone the offsets at its master")
	}
	positions, err := c.store.Positions(ctx, offsets.Choice{Group: clone.Source, Topic: clone.Topic})
	if err != nil || clone.Source == clone.Destination { // that would only end the group's leases
		return err
	}
	consumer, online := c.members.Consumer(clone.Source)
	positions = slices.DeleteFunc(positions, func(p engine.Position) bool {
		_, exists := c.topics.Get(p.Queue.Topic)
		_, subscribed := consumer.Subscription(p.Queue.Topic)
		own := p.Queue.Topic == lease.DeadTopic(clone.Source) || isRetryOf(clone.Source, p.Queue.Topic)
		return !exists || own && clone.Topic == "" || p.Group != clone.Source || online && !subscribed && !clone.Offline
	})
	for _, p := range positions {
		if err := from.mayOnTopic(p.Queue.Topic, acl.Update); err != nil {
			return err
		}
	}
	defer c.outdate(func(at GroupQueue) bool { return at.Group == clone.Destination })
	for _, p := range positions {
		if err := c.reset(ctx, GroupQueue{clone.Destination, p.Queue}, p.Next, false); err != nil {
			return err
		}
	}
	c.config.Logger.Info("a group's offsets are cloned", "from", clone.Source, "group", clone.Destination, "queues", len(positions), "by", from.String())
	return c.store.Flush(ctx)
}
