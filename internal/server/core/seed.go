package core

import (
	"errors"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/brokerconf"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/store/consumequeue"
)

// seedTopics adds the topics that clients and tools rely on, those that the
// Config names, and those that the library has put messages to without a broker.
func (c *Core) seedTopics() error {
	held := c.store.Queues()
	err := c.topics.Rewrite(func(e *topicEdit) error {
		// A table without the broker's own topics is the library's list for RocketMQ, which a crash leaves behind.
		_, ofBroker := e.Get(record.ScheduleTopic)
		ofLibrary := !ofBroker && c.store.State().Uses[record.Leases].Used
		c.seedOwnTopics(e, c.Live(), c.settings.Load().Setting("defaultTopicQueueNums").Source != brokerconf.FromDefault)
		stored := map[string]int{}
		for _, q := range held {
			stored[q.Queue.Topic] = min(q.Queue.ID+1, catalog.MaxQueues)
		}
		for _, t := range c.config.Topics {
			e.Add(t.Name, catalog.NewTopic(t.Name, max(t.Queues(), stored[t.Name])))
			c.applyType(e, t)
		}
		for name, queues := range stored {
			if !record.IsSystemTopic(name) {
				e.Add(name, catalog.NewTopic(name, queues))
			}
			if t, found := e.Get(name); ofLibrary && found && t.ReadQueues < queues {
				t.ReadQueues, t.WriteQueues = queues, queues
				e.Set(name, t)
			}
		}
		return nil
	})
	// Start anyway: topics can only be read or deleted while the broker runs.
	if fault.NoSpace(err) || errors.Is(err, catalog.ErrFull) {
		c.config.Logger.Error("the broker starts with the topics that it has had", "error", err)
		err = nil
	}
	c.warnOfUnreadQueues(held)
	c.warnOfLiteSettings()
	return err
}

// applyType gives a topic the message type with which the Config names it, if any.
func (c *Core) applyType(e *topicEdit, wanted catalog.Topic) {
	t, found := e.Get(wanted.Name)
	if !found || wanted.Type() == "" || wanted.Type() == t.Type() {
		return
	}
	if _, existed := c.topics.Get(t.Name); existed {
		c.config.Logger.Info("a topic's message type is changed", "topic", t.Name, "from", t.Type(), "to", wanted.Type())
	}
	e.Set(t.Name, t.WithType(wanted.Type()))
}

// reseedOwnTopics makes the broker's own topics follow a change of the settings that govern them.
func (c *Core) reseedOwnTopics(before, after *brokerconf.Live) error {
	governing := func(l *brokerconf.Live) [6]any {
		return [...]any{l.CreateTopics, l.TemplateQueues, l.ClusterTopic, l.BrokerTopic, l.Trace, l.TraceTopic}
	}
	if governing(before) == governing(after) {
		return nil
	}
	return c.topics.Edit(func(e *topicEdit) error {
		c.seedOwnTopics(e, after, after.TemplateQueues != before.TemplateQueues)
		return nil
	})
}

// seedOwnTopics makes the topics that broker.conf governs agree with it, including those
// that an earlier start has created. Without resizeTemplate, an existing template keeps its queues.
func (c *Core) seedOwnTopics(e *topicEdit, conf *brokerconf.Live, resizeTemplate bool) {
	seed := func(name string, queues int, adjust func(*catalog.Topic)) {
		t, found := e.Get(name)
		if !found {
			t = catalog.NewTopic(name, queues)
		}
		before := t
		adjust(&t)
		if !found || t.Perm != before.Perm || t.ReadQueues != before.ReadQueues || t.WriteQueues != before.WriteQueues {
			e.Set(name, t)
		}
	}
	// Tools find a cluster's brokers by these two, so disabling them only takes their permissions away.
	usable := func(enabled bool) func(*catalog.Topic) {
		return func(t *catalog.Topic) {
			if !enabled {
				t.Perm = catalog.Inherit
			} else if _, found := e.Get(t.Name); !found || t.Perm == catalog.Inherit {
				t.Perm = catalog.Inherit | catalog.Read | catalog.Write
			}
		}
	}
	seed(c.config.Cluster, 16, usable(conf.ClusterTopic))
	seed(c.config.Name, 1, usable(conf.BrokerTopic))
	if conf.CreateTopics {
		seed(record.TemplateTopic, conf.TemplateQueues, func(t *catalog.Topic) {
			t.Perm |= catalog.Inherit
			if resizeTemplate {
				t.ReadQueues, t.WriteQueues = conf.TemplateQueues, conf.TemplateQueues
			}
		})
	} else {
		e.Delete(record.TemplateTopic)
	}
	seed(record.ScheduleTopic, 0, func(t *catalog.Topic) {
		t.ReadQueues = max(t.ReadQueues, len(c.store.Options().DelayLevels))
		t.WriteQueues = t.ReadQueues
	})
	e.Add(record.DiscardTopic, catalog.NewTopic(record.DiscardTopic, 1))
	if c.config.Controller != nil {
		// A RocketMQ replica deletes the topics that its master lacks. Without these two, it deadlocks
		// for 90 seconds if it is elected, and deposed again soon.
		e.Add(record.HalfTopic, catalog.NewTopic(record.HalfTopic, 1))
		e.Add(record.OpTopic, catalog.NewTopic(record.OpTopic, 1))
	}
	if record.ValidateTopic(c.replyTopic()) == nil { // otherwise no client could send to it
		e.Add(c.replyTopic(), catalog.NewTopic(c.replyTopic(), 1))
	}
	if conf.Trace {
		e.Add(conf.TraceTopic, catalog.NewTopic(conf.TraceTopic, 1))
	}
}

// warnOfUnreadQueues logs, for each topic, the first of these queues that holds
// messages and is in no consumer's route.
func (c *Core) warnOfUnreadQueues(queues []consumequeue.Extent) {
	last := ""
	for _, q := range queues {
		t, found := c.topics.Get(q.Queue.Topic)
		if found && t.Name != last && !record.IsSystemTopic(t.Name) && q.Queue.ID >= t.ReadQueues && q.Min < q.Max {
			last = t.Name
			c.config.Logger.Warn("a queue holds messages that no consumer can pull; raise the topic's readQueueNums if they are still wanted",
				"topic", t.Name, "queue", q.Queue.ID, "readQueueNums", t.ReadQueues)
		}
	}
}

// warnOfLiteSettings names the first lite topic, and the first group that is bound to one,
// in tables that RocketMQ has written. They hold no state, so they don't prevent a takeover.
func (c *Core) warnOfLiteSettings() {
	if name, found := c.topics.First(func(t catalog.Topic) bool { return t.Type() == catalog.Lite }); found {
		c.config.Logger.Warn("Silo does not support lite topics, and gRPC clients can't send to a topic of the type LITE; give it another message.type", "topic", name)
	}
	if name, found := c.groups.First(func(g catalog.Group) bool { return g.LiteTopic() != "" }); found {
		c.config.Logger.Warn("Silo does not support lite topics, and serves a group with lite.bind.topic like any other", "group", name)
	}
}
