package core

import (
	"context"
	"strings"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/catalog"
)

type topicEdit = catalog.Edit[catalog.Topic]

// CheckUserTopic returns an error if a topic can't be created or deleted on request.
func CheckUserTopic(name string) error {
	if record.IsSystemTopic(name) && name != record.TraceTopic {
		return fault.Invalid("the topic %.140s is the broker's own; choose another name", name)
	}
	return record.ValidateTopic(name)
}

func noTopic(name string) error {
	return fault.New(ErrNoTopic, "the broker has no topic %.255s; create it first", name)
}

func (c *Core) findTopic(name string) (catalog.Topic, error) {
	t, found := c.topics.Get(name)
	if !found {
		return t, noTopic(name)
	}
	return t, nil
}

// ensureTopic returns the topic with the name of t, and creates it as t if there is none.
func (c *Core) ensureTopic(t catalog.Topic) (catalog.Topic, error) {
	if known, found := c.topics.Get(t.Name); found {
		return known, nil
	}
	err := c.topics.Edit(func(e *topicEdit) error {
		if err := record.ValidateTopic(t.Name); err != nil {
			return err
		}
		if err := c.checkNotDeleting(t.Name); err != nil {
			return err
		}
		e.Add(t.Name, t)
		t, _ = e.Get(t.Name)
		return nil
	})
	return t, err
}

func (c *Core) checkNotDeleting(name string) error {
	if _, deleting := c.deleting.Load(name); deleting {
		return fault.New(ErrNoTopic, "the topic %s is being deleted; try again", name)
	}
	return nil
}

// fromTemplate returns the topic that a first send would create from the template
// that the producer names, and whether that is allowed.
func (c *Core) fromTemplate(name, templateName string, queues int) (catalog.Topic, bool) {
	template, found := c.topics.Get(templateName)
	t := catalog.NewTopic(name, max(min(queues, template.WriteQueues), 1))
	t.Perm = template.Perm &^ catalog.Inherit
	return t, found && template.Perm&catalog.Inherit != 0 && c.Live().CreateTopics
}

// Topic returns a topic's settings.
func (c *Core) Topic(from Caller, name string) (catalog.Topic, error) {
	if err := from.mayInspectTopic(name); err != nil {
		return catalog.Topic{}, err
	}
	return c.findTopic(name)
}

// RouteTopic is Topic for a client that sends or receives, and need not have the right to inspect.
func (c *Core) RouteTopic(from Caller, name string) (catalog.Topic, error) {
	if err := from.mayRoute(name); err != nil {
		return catalog.Topic{}, err
	}
	return c.findTopic(name)
}

// UseTopic is RouteTopic for a client that is about to send or receive, and names no template.
// Where automatic creation is on, it creates an unknown topic as a first send would.
func (c *Core) UseTopic(from Caller, name string) (catalog.Topic, error) {
	// Every account may publish traces, which does not let it inspect their topic.
	if from.Account.Topic(name, acl.Publish) != nil {
		if err := from.mayRoute(name); err != nil {
			return catalog.Topic{}, err
		}
	}
	t, unknown := c.findTopic(name)
	if unknown == nil {
		return t, nil
	}
	if err := record.ValidateTopic(name); err != nil {
		return catalog.Topic{}, err
	}
	t, mayCreate := c.fromTemplate(name, record.TemplateTopic, DefaultQueues)
	if group, isDead := strings.CutPrefix(name, record.DeadPrefix); isDead {
		// A consumer may subscribe before the first dead letter, which would create the topic like this.
		t, mayCreate = catalog.NewTopic(name, 1), mayCreate && checkNewGroup(group) == nil
	}
	if !mayCreate || record.IsSystemTopic(name) || strings.HasPrefix(name, record.RetryPrefix) || c.checkSendable(name) != nil {
		return catalog.Topic{}, unknown
	}
	return c.ensureTopic(t)
}

// Topics returns the table of all topics, as config/topics.json holds it.
func (c *Core) Topics(from Caller) ([]byte, error) {
	if err := from.mayOnTopic(acl.Every, acl.List); err != nil {
		return nil, err
	}
	if err := from.reserveList(c.topics.Len()); err != nil {
		return nil, err
	}
	return c.topics.Compact(), nil
}

// UpdateTopic creates a topic or replaces its settings. The topic keeps its
// attributes, apart from the changes, which are a list such as +name=value,-name.
func (c *Core) UpdateTopic(from Caller, t catalog.Topic, attributeChanges string) (err error) {
	if t.Attributes, err = catalog.ParseChanges(attributeChanges); err != nil {
		return err
	}
	return c.UpdateTopics(from, t)
}

// UpdateTopics is UpdateTopic for several topics, of which it changes all or none. Their
// Attributes are changes: see [catalog.Topic.ChangedAttributes].
func (c *Core) UpdateTopics(from Caller, topics ...catalog.Topic) error {
	for _, t := range topics {
		if err := from.mayOnTopic(t.Name, acl.Create); err != nil {
			return err
		}
	}
	var shrunk []string
	err := c.topics.EditMany(len(topics), func(e *topicEdit) (err error) {
		for _, t := range topics {
			if err := CheckUserTopic(t.Name); err != nil {
				return err
			}
			if err := c.checkNotDeleting(t.Name); err != nil {
				return err
			}
			old, _ := e.Get(t.Name)
			if t.Attributes, err = old.ChangedAttributes(t.Attributes); err != nil {
				return err
			}
			e.Set(t.Name, t)
			if t.ReadQueues < old.ReadQueues {
				shrunk = append(shrunk, t.Name)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, name := range shrunk {
		c.warnOfUnreadQueues(c.store.QueuesOf(name))
	}
	return nil
}

// DeleteTopic removes a topic from the table first, and then its messages from the
// store. After a crash between the two, the next start restores the topic.
func (c *Core) DeleteTopic(ctx context.Context, from Caller, name string) error {
	if err := from.mayOnTopic(name, acl.Delete); err != nil {
		return err
	}
	return c.deleteTopic(ctx, from, name)
}

func (c *Core) deleteTopic(ctx context.Context, from Caller, name string) error {
	if err := CheckUserTopic(name); err != nil {
		return err
	}
	if c.IsReplica() {
		return fault.New(ErrUnavailable, "the broker is a replica; delete the topic at its master")
	}
	// The deletion appends a tombstone, so a store that takes no writes would fail halfway.
	if err := c.store.WriteError(); err != nil {
		return writeError(err)
	}
	if err := c.checkHoldsNoJobs(ctx, name); err != nil {
		return err
	}
	if _, already := c.deleting.LoadOrStore(name, true); already {
		return fault.New(ErrBusy, "the topic %s is being deleted already", name)
	}
	defer c.deleting.Delete(name)
	if err := c.topics.Edit(func(e *topicEdit) error { e.Delete(name); return nil }); err != nil {
		return err
	}
	c.prioritized.Delete(name)
	defer c.rates.forgetTopic(name) // once the store has forgotten it
	c.resets.forget(func(at GroupQueue) bool { return at.Queue.Topic == name })
	c.config.Logger.Info("a topic is deleted", "topic", name, "by", from.String())
	defer c.outdate(func(at GroupQueue) bool { return at.Queue.Topic == name })
	return c.store.DeleteTopic(ctx, name)
}

// WatchTopics sets a function to call after each change, as [catalog.Config] describes.
// Call it once, before any request is served.
func (c *Core) WatchTopics(changed func(names []string)) { c.topicsChanged = changed }

// Advertised returns the named topics, or all if names is nil, as name servers are to
// show them: without the permissions that the broker itself lacks.
func (c *Core) Advertised(names []string) (table catalog.TopicTable) {
	table.Topics, table.Version = c.topics.Select(names)
	for name, t := range table.Topics {
		t.Perm &= c.Live().Permission | catalog.Inherit
		table.Topics[name] = t
	}
	return table
}

// TopicCount returns the number of topics, the broker's own included.
func (c *Core) TopicCount() int { return c.topics.Len() }
