package core

import (
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/transaction"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/store/timer"
)

// This file has the rules for a message's type, and for the queue that follows from it.

const (
	// PropertyPriority holds a message's priority, from 0. A higher one is delivered first.
	PropertyPriority = "_SYS_MSG_PRIORITY_"
	// PropertyLiteTopic names a message's lite topic. Send refuses such a message.
	PropertyLiteTopic = "__LITE_TOPIC"
)

// TypeOf returns the type of a stored message.
func TypeOf(p record.Properties) catalog.MessageType {
	var found typeMarks
	for name, value := range p.All() {
		found.add(string(name), string(value))
	}
	return found.messageType()
}

// typeOfSent is TypeOf for a message that is not encoded yet.
func typeOfSent(m *engine.Message) catalog.MessageType {
	found := typeMarks{delay: m.DelayLevel > 0}
	for _, pair := range m.Properties {
		if pair.Value != "" {
			found.add(pair.Name, pair.Value)
		}
	}
	return found.messageType()
}

// typeMarks says which of the properties that decide its type a message has.
type typeMarks struct{ transaction, delay, group, priority, lite bool }

func (t *typeMarks) add(name, value string) {
	switch name {
	case transaction.PropertyPrepared:
		t.transaction = strings.EqualFold(value, "true")
	case record.PropertyDelay, timer.PropertyDue, "TIMER_DELAY_SEC", "TIMER_DELAY_MS":
		t.delay = true
	case record.PropertyMessageGroup:
		t.group = true
	case PropertyPriority:
		t.priority = true
	case PropertyLiteTopic:
		t.lite = true
	}
}

func (t typeMarks) messageType() catalog.MessageType {
	switch {
	case t.transaction:
		return catalog.Transaction
	case t.delay:
		return catalog.Delay
	case t.group:
		return catalog.FIFO
	case t.priority:
		return catalog.Priority
	case t.lite:
		return catalog.Lite
	}
	return catalog.Normal
}

// checkNotLite refuses a message for a lite topic, whatever its type. A retry may be of a
// message that RocketMQ has stored, and must pass.
func (s *Send) checkNotLite() error {
	for m := range s.each {
		if name := m.Properties.Get(PropertyLiteTopic); name != "" && !isRetried(m) {
			return fault.New(fault.ErrUnsupported, "Silo does not support lite topics, such as %.80q; give the message a message group instead", name)
		}
	}
	return nil
}

// checkType returns an error if the send enforces the topic's type, and a message has another.
func (s *Send) checkType(t catalog.Topic) error {
	if !s.EnforceType {
		return nil
	}
	for m := range s.each {
		if own := typeOfSent(m); !t.Takes(own) {
			return fault.New(ErrWrongType, "the topic %s takes %s messages, and this one is %s; send it to another topic, or change the topic's message.type", t.Name, t.Type(), own)
		}
	}
	return nil
}

// queueFor returns the queue of a send among a topic's write queues. As in RocketMQ, a
// priority overrides the sender's choice, but not in a batch. A message whose type is
// another loses its priority, which would otherwise be shown and have no effect.
func (s *Send) queueFor(queues int) int {
	m := &s.Message
	if priority, given := priorityOf(m); given && s.Batch == nil {
		if typeOfSent(m) == catalog.Priority {
			return min(priority, queues-1)
		}
		m.Properties.Delete(PropertyPriority)
	}
	if m.Queue.ID >= 0 {
		return m.Queue.ID
	}
	if len(s.Batch) > 0 {
		m = &s.Batch[0]
	}
	if group := m.Properties.Get(record.PropertyMessageGroup); group != "" {
		return QueueOfGroup(group, queues)
	}
	return rand.IntN(queues)
}

func priorityOf(m *engine.Message) (int, bool) {
	text := m.Properties.Get(PropertyPriority)
	if text == "" {
		return 0, false // ParseInt would allocate an error
	}
	priority, err := strconv.ParseInt(text, 10, 32)
	return int(priority), err == nil && priority >= 0
}

// notePriority records whether the latest message of a topic has a priority.
func (c *Core) notePriority(m *engine.Message) {
	_, has := priorityOf(m)
	if _, had := c.prioritized.Load(m.Queue.Topic); has && !had {
		c.prioritized.Store(strings.Clone(m.Queue.Topic), true)
	} else if had && !has {
		c.prioritized.Delete(m.Queue.Topic)
	}
}

// popsByPriority reports whether pops drain a topic's highest queue first. That would starve
// the low queues of other messages, so a topic that takes every type goes by its latest one.
func (c *Core) popsByPriority(t catalog.Topic) bool {
	_, latest := c.prioritized.Load(t.Name)
	return t.Type() == catalog.Priority || latest && t.Takes(catalog.Priority)
}

// QueueOfGroup returns the queue of a message group among so many. It is Lamping and
// Veach's jump consistent hash of the group's Java hash, with the same results as Guava's,
// which RocketMQ uses. Any other would reorder a group's messages when the broker is switched.
func QueueOfGroup(group string, queues int) int {
	state, queue := uint64(record.Hash([]byte(group))), 0
	for {
		state = state*2862933555777941757 + 1
		// Guava adds the 1 in 32 bits, where the highest value turns negative and ends the search.
		fraction := float64(int32(state>>33)+1) / (1 << 31)
		next := float64(queue+1) / fraction
		if next < 0 || next >= float64(queues) {
			return queue
		}
		queue = int(next)
	}
}
