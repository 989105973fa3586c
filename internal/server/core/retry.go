package core

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/store/engine"
)

const (
	// PropertyRetryTopic holds the original topic of a retried message or a dead letter.
	PropertyRetryTopic = record.PropertyRetryTopic
	propertyOriginID   = record.PropertyOriginID
	// firstRetryLevel is 10 seconds in RocketMQ's table of delay levels.
	firstRetryLevel = 3
	// delayBytes is more than the store adds to the properties of a retry, not counting the group's name.
	delayBytes = 128
)

// Retry is a consumer's request to get a message again later. RocketMQ calls it a send-back.
type Retry struct {
	Group     string
	LogOffset int64
	// DelayLevel is 0 to leave the delay to the broker, or below 0 to make the message a dead letter.
	DelayLevel int
	// MaxRetries, if not nil, overrides the group's limit.
	MaxRetries *int
}

func retryLimit(g catalog.Group, override *int) int {
	if override != nil {
		return *override
	}
	return g.MaxRetries
}

// Retry stores a copy of a message in a group's retry topic or, after too many
// attempts, in its dead-letter topic.
func (c *Core) Retry(ctx context.Context, from Caller, r Retry) (Pending, error) {
	if err := from.Account.Group(r.Group, acl.Subscribe); err != nil {
		return Pending{}, err
	}
	if err := c.checkSendable(record.DeadPrefix + r.Group); err != nil {
		return Pending{}, err
	}
	g, err := c.findGroup(r.Group)
	if err != nil || g.RetryQueues <= 0 {
		return Pending{}, err
	}
	if t, found := c.topics.Get(record.RetryPrefix + g.Name); found && t.Perm&catalog.Write == 0 {
		return Pending{}, fault.New(ErrDenied, "the topic %s lacks the permission to be written", t.Name)
	}
	failed, err := c.lookupTo(ctx, from, acl.Subscribe, r.LogOffset)
	if err != nil {
		return Pending{}, err
	}
	m := engine.MessageOf(failed)
	if record.HoldsOthers(m.Queue.Topic) {
		return Pending{}, fmt.Errorf("the message at log offset %d has not been delivered, and so can't be sent back", r.LogOffset)
	} else if isOthersRetry(failed, g.Name) {
		return Pending{}, fault.New(ErrDenied, "the message at log offset %d is a retry of another group, which leases its messages", r.LogOffset)
	}

	m.Properties.Set(PropertyRetryTopic, cmp.Or(m.Properties.Get(PropertyRetryTopic), m.Queue.Topic))
	m.Properties.Set(propertyOriginID, cmp.Or(m.Properties.Get(propertyOriginID), record.FormatID(failed.StoreHost(), r.LogOffset)))
	// The consumer moves past the original once it has the response, so the copy must wait for its sync.
	m.Properties.Delete(record.PropertyWait, record.PropertyRealTopic, record.PropertyRealQueue)
	m.Copy, m.Queue.ID, m.DelayLevel = true, -1, cmp.Or(r.DelayLevel, firstRetryLevel+max(int(m.ReconsumeTimes), 0))
	dead := int(m.ReconsumeTimes) >= retryLimit(g, r.MaxRetries) || r.DelayLevel < 0
	if m.PropertyBytes()+len(g.Name)+delayBytes > record.MaxPropertiesBytes {
		// The message did not come through Send, which keeps room. Refusing it would block its queue for good.
		c.config.Logger.Warn("a message has no room for the properties of a retry, and becomes a dead letter", "group", g.Name, "offset", r.LogOffset)
		m.Properties.Delete(PropertyRetryTopic, propertyOriginID)
		dead = true
	}
	if err := c.routeRetry(from, &m, g, dead); err != nil {
		return Pending{}, err
	}
	m.ReconsumeTimes++
	pending, err := c.submit(ctx, func(ctx context.Context) (engine.Pending, error) { return c.store.Submit(ctx, m) })
	if err == nil {
		c.rates.sentBack(GroupTopic{g.Name, cmp.Or(m.Properties.Get(PropertyRetryTopic), string(failed.Topic()))})
	}
	return pending, err
}

// routeRetry addresses a message to a group's retry topic or dead-letter topic. It
// creates the group and the topic if they are new.
func (c *Core) routeRetry(from Caller, m *engine.Message, g catalog.Group, dead bool) error {
	disown(m)
	t := retryTopic(g)
	if dead {
		if err := from.Account.DeadLetters(g.Name); err != nil {
			return err
		}
		t, m.DelayLevel = catalog.NewTopic(record.DeadPrefix+g.Name, 1), 0
	}
	existing, topicExists := c.topics.Get(t.Name)
	if topicExists {
		t = existing
	}
	m.Queue.Topic = t.Name
	if queues := max(min(t.ReadQueues, t.WriteQueues), 1); m.Queue.ID < 0 || m.Queue.ID >= queues {
		m.Queue.ID = rand.IntN(queues)
	}
	if _, groupExists := c.groups.Get(g.Name); groupExists && topicExists {
		return nil
	}
	if err := c.checkStorable(*m); err != nil {
		return err
	}
	if _, err := c.ensureTopic(t); err != nil {
		return err
	}
	return c.ensureGroup(g)
}

func retryTopic(g catalog.Group) catalog.Topic {
	return catalog.NewTopic(record.RetryPrefix+g.Name, max(g.RetryQueues, 1))
}
