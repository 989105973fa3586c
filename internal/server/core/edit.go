package core

import (
	"context"
	"fmt"
	"maps"
	"strings"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/store/lease"
)

// This file has the changes that an operator makes. RocketMQ's requests replace all settings
// of a topic or group at once, whereas these leave alone whatever they don't name.

// Changed is the result of a change that has been made.
type Changed struct {
	// Warning, if not empty, is a consequence that the operator may not expect.
	Warning string `json:"warning,omitempty"`
}

// TopicChange is the settings to give a topic. A nil field keeps its value, or has its default.
type TopicChange struct {
	Topic       string `json:"topic"`
	ReadQueues  *int   `json:"readQueues,omitempty"`
	WriteQueues *int   `json:"writeQueues,omitempty"`
	Readable    *bool  `json:"readable,omitempty"`
	Writable    *bool  `json:"writable,omitempty"`
	// Type is the name of a [catalog.MessageType], or "" for none.
	Type *string `json:"messageType,omitempty"`
}

// assign sets a field if there is a new value for it.
func assign[T any](field, value *T) {
	if value != nil {
		*field = *value
	}
}

func (change TopicChange) applyTo(t catalog.Topic) (catalog.Topic, error) {
	for _, queues := range []*int{change.ReadQueues, change.WriteQueues} {
		if queues != nil && (*queues < 1 || *queues > catalog.MaxQueues) {
			return t, fault.Invalid("a topic has 1 to %d queues, not %d", catalog.MaxQueues, *queues)
		}
	}
	assign(&t.ReadQueues, change.ReadQueues)
	assign(&t.WriteQueues, change.WriteQueues)
	for bit, allowed := range map[catalog.Perm]*bool{catalog.Read: change.Readable, catalog.Write: change.Writable} {
		if allowed != nil && *allowed {
			t.Perm |= bit
		} else if allowed != nil {
			t.Perm &^= bit
		}
	}
	switch {
	case change.Type == nil:
	case *change.Type == "":
		t.Attributes = maps.Clone(t.Attributes)
		delete(t.Attributes, catalog.TypeAttribute)
	default:
		to, err := catalog.ParseType(*change.Type)
		if err != nil {
			return t, fault.Invalid("%v", err)
		}
		t = t.WithType(to)
	}
	return t, nil
}

// CreateTopic makes a topic, and returns [ErrExists] if there is one of that name.
func (c *Core) CreateTopic(_ context.Context, from Caller, change TopicChange) (Changed, error) {
	return c.changeTopic(from, change, true)
}

// EditTopic changes some settings of a topic.
func (c *Core) EditTopic(_ context.Context, from Caller, change TopicChange) (Changed, error) {
	return c.changeTopic(from, change, false)
}

func (c *Core) changeTopic(from Caller, change TopicChange, create bool) (Changed, error) {
	name := change.Topic
	if err := c.mayChange(from.mayOnTopic(name, acl.Create)); err != nil { // RocketMQ needs Create for a change too
		return Changed{}, err
	}
	if err := CheckUserTopic(name); err != nil {
		return Changed{}, err
	}
	var before, after catalog.Topic
	err := c.topics.Edit(func(e *topicEdit) (err error) {
		if err := c.checkNotDeleting(name); err != nil {
			return err
		}
		var found bool
		switch before, found = e.Get(name); {
		case found && create:
			return fault.New(ErrExists, "the topic %s exists already; change it, or choose another name", name)
		case create:
			before = catalog.NewTopic(name, DefaultQueues)
		case !found:
			return noTopic(name)
		}
		if after, err = change.applyTo(before); err == nil {
			e.Set(name, after)
		}
		return err
	})
	if err != nil {
		return Changed{}, err
	}
	c.config.Logger.Info("a topic is set", "topic", name, "created", create, "by", from.String())
	return Changed{c.warningOf(before, after, create)}, nil
}

func (c *Core) warningOf(before, after catalog.Topic, created bool) string {
	var hidden int64
	for _, q := range c.store.QueuesOf(after.Name) {
		if q.Queue.ID >= after.ReadQueues {
			hidden += q.Len()
		}
	}
	switch {
	case hidden > 0:
		return fmt.Sprintf("%d messages are in queues beyond the %d read queues, where no consumer gets them. They are kept; raise the number if they are still wanted.", hidden, after.ReadQueues)
	case after.WriteQueues > after.ReadQueues:
		return "The topic has more write queues than read queues, so some messages will reach no consumer."
	case !created && after.WriteQueues != before.WriteQueues && after.Type() == catalog.FIFO:
		return "Message groups now map to other queues, so new messages can overtake those that still wait."
	}
	return ""
}

// mayChange adds to the result of an authorization that a replica only copies its topics and groups.
func (c *Core) mayChange(denied error) error {
	if denied == nil && c.IsReplica() {
		return fault.New(ErrNotMaster, "the broker is a replica; make the change at its master")
	}
	return denied
}

// RemoveTopic deletes a topic with its messages, timers and consumer offsets.
func (c *Core) RemoveTopic(ctx context.Context, from Caller, name TopicName) (Changed, error) {
	if err := c.mayChange(from.mayOnTopic(name.Topic, acl.Delete)); err != nil {
		return Changed{}, err
	}
	if _, err := c.findTopic(name.Topic); err != nil {
		return Changed{}, err
	}
	return Changed{}, c.deleteTopic(ctx, from, name.Topic)
}

// GroupChange is the settings to give a consumer group. A nil field keeps its value, or has its default.
type GroupChange struct {
	Group        string `json:"group"`
	Enabled      *bool  `json:"enabled,omitempty"`
	Ordered      *bool  `json:"ordered,omitempty"`
	MayBroadcast *bool  `json:"broadcast,omitempty"`
	MaxRetries   *int   `json:"maxRetries,omitempty"`
}

// CreateGroup makes a consumer group, and returns [ErrExists] if there is one of that name.
func (c *Core) CreateGroup(ctx context.Context, from Caller, change GroupChange) (Changed, error) {
	return Changed{}, c.changeGroup(ctx, from, change, true)
}

// EditGroup changes some settings of a consumer group.
func (c *Core) EditGroup(ctx context.Context, from Caller, change GroupChange) (Changed, error) {
	return Changed{}, c.changeGroup(ctx, from, change, false)
}

func (c *Core) changeGroup(ctx context.Context, from Caller, change GroupChange, create bool) error {
	name := change.Group
	if err := c.mayChange(from.mayOnGroup(name, acl.Create)); err != nil {
		return err
	}
	if err := checkUserGroup(name); err != nil {
		return err
	}
	if change.MaxRetries != nil && *change.MaxRetries < 0 {
		return fault.Invalid("a group's retries can't be %d; give 0 or more", *change.MaxRetries)
	}
	if !create {
		if _, err := c.groupPositions(ctx, name); err != nil {
			return err
		}
	}
	err := c.groups.Edit(func(e *groupEdit) error {
		g, found := e.Get(name)
		if found && create {
			return fault.New(ErrExists, "the group %s exists already; change it, or choose another name", name)
		} else if !found {
			if err := checkNewGroup(name); err != nil {
				return err
			}
			g = catalog.NewGroup(name)
		}
		assign(&g.MayConsume, change.Enabled)
		assign(&g.Ordered, change.Ordered)
		assign(&g.MayBroadcast, change.MayBroadcast)
		assign(&g.MaxRetries, change.MaxRetries)
		e.Set(name, g)
		return nil
	})
	if err == nil {
		c.config.Logger.Info("a group is set", "group", name, "created", create, "by", from.String())
	}
	return err
}

// RemoveGroup deletes a consumer group with its offsets, leases and retries. Its dead letters
// may be the only copies left, so they stay until their topic is deleted.
func (c *Core) RemoveGroup(ctx context.Context, from Caller, name GroupName) (Changed, error) {
	group := name.Group
	if err := c.mayChange(from.mayOnGroup(group, acl.Delete)); err != nil {
		return Changed{}, err
	}
	if _, err := c.groupPositions(ctx, group); err != nil {
		return Changed{}, err
	}
	if err := c.DeleteGroup(ctx, from, group, true); err != nil {
		return Changed{}, err
	}
	var warnings []string
	if err := c.deleteRetryTopic(ctx, from, group); err != nil {
		warnings = append(warnings, "its retry topic is kept: "+err.Error())
	}
	if held := c.store.Range(record.Queue{Topic: lease.DeadTopic(group)}); held.Max > held.Min {
		warnings = append(warnings, "its dead letters are kept in the topic "+lease.DeadTopic(group))
	}
	if clients, _, _ := c.members.Census(group); clients > 0 {
		warnings = append(warnings, "its consumers are still online, and may create it again")
	}
	if len(warnings) == 0 {
		return Changed{}, nil
	}
	return Changed{"The group is deleted, but " + strings.Join(warnings, "; ") + "."}, nil
}

// deleteRetryTopic keeps the retry topic of a group a_b if it has messages, and a group a may pop
// a topic b. RocketMQ can have left that group's retries there before it had an offset in them.
func (c *Core) deleteRetryTopic(ctx context.Context, from Caller, group string) error {
	topic := record.RetryPrefix + group
	if _, listed := c.topics.Get(topic); !listed {
		return nil
	}
	held := c.store.Range(record.Queue{Topic: topic})
	for i, letter := range group {
		if letter != '_' || held.Max == held.Min {
			continue
		}
		_, isGroup := c.groups.Get(group[:i])
		if _, isTopic := c.topics.Get(group[i+1:]); isGroup && isTopic {
			return fault.Invalid("%s may also hold the retries of the group %s in the topic %s", topic, group[:i], group[i+1:])
		}
	}
	return c.deleteTopic(ctx, from, topic)
}
