package core

import (
	"context"
	"strings"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/store/engine"
)

// DefaultQueues is how many queues clients ask for when they create a topic by sending to it.
const DefaultQueues = 4

// Send is a producer's request to store a message or a batch.
type Send struct {
	// A Queue.ID below 0 leaves the choice of the queue to the broker, which keeps a
	// message group in one queue. A priority selects the queue whatever Queue.ID is.
	Message engine.Message
	// EnforceType refuses a message whose type is not its topic's, with [ErrWrongType].
	EnforceType bool
	// Batch, if not nil, is stored instead. Each of its messages brings its body, flag,
	// tag, keys and properties, and takes the rest from Message.
	Batch []engine.Message
	// A topic that does not exist is created from Template, with up to TemplateQueues queues.
	Template       string
	TemplateQueues int
	// MaxRetries, if not nil, overrides the group's limit in a send to its retry topic.
	MaxRetries *int
}

// messages returns those that the request stores.
func (s *Send) messages() []engine.Message {
	if s.Batch != nil {
		return s.Batch
	}
	return []engine.Message{s.Message}
}

// each yields the same messages, without copying them.
func (s *Send) each(yield func(*engine.Message) bool) {
	if s.Batch == nil {
		yield(&s.Message)
	}
	for i := range s.Batch {
		if !yield(&s.Batch[i]) {
			return
		}
	}
}

// Sent is the result of a send.
type Sent struct {
	Pending
	// QueueID is the queue that the messages are bound for. The receipts of a delayed,
	// timed or half message name the queue in which it waits.
	QueueID   int
	UniqueKey string
	// RecallHandle is for [Core.Recall]. It is "" unless the message waits as a timer.
	RecallHandle string
}

// Wait returns when the messages are as safe as the store promises. With a warning
// they are stored, but less safely: see [ErrSlowDisk], [fault.ErrNoReplica] and
// [fault.ErrSlowReplica].
func (s Sent) Wait() (receipts []engine.Receipt, warning, err error) {
	warning, err = s.wait()
	return s.write.Receipts(), warning, err
}

// Send gives the messages their place in the log before it returns, so a front end
// that calls it in the order of a connection keeps that order. It changes s. A send
// that is refused creates no topic and no group.
func (c *Core) Send(ctx context.Context, from Caller, s *Send) (Sent, error) {
	if err := c.accept(from, s); err != nil {
		return Sent{}, err
	}
	c.noteRequester(from, &s.Message) // before a responder can see the message
	return c.write(ctx, s)
}

// accept checks and completes the messages of a send, and chooses their queue.
func (c *Core) accept(from Caller, s *Send) error {
	if err := c.MaySend(from, s.Message.Queue.Topic); err != nil {
		return err
	}
	if err := s.checkNotLite(); err != nil {
		return err
	}
	if err := c.completeAll(s); err != nil {
		return err
	}
	if err := c.route(from, s); err != nil {
		return err
	}
	c.notePriority(&s.Message)
	return nil
}

// write stores a send that has been accepted.
func (c *Core) write(ctx context.Context, s *Send) (Sent, error) {
	m := &s.Message
	pending, err := c.submit(ctx, func(ctx context.Context) (engine.Pending, error) {
		if s.Batch == nil && isHalf(m) {
			return c.transactions.Prepare(ctx, *m)
		}
		return c.store.Submit(ctx, s.messages()...)
	})
	if err != nil {
		return Sent{}, err
	}
	sent := Sent{Pending: pending, QueueID: m.Queue.ID, UniqueKey: m.Properties.Get(record.PropertyUniqueKey)}
	if s.Batch == nil {
		sent.RecallHandle = c.recallHandle(m, pending.write.Receipts()[0])
	}
	return sent, nil
}

// MaySend returns the error with which Send would refuse any message of the caller's to
// a topic. A front end asks this before it decodes a batch, which takes much memory.
func (c *Core) MaySend(from Caller, topic string) error {
	if err := from.Account.Topic(topic, acl.Publish); err != nil {
		return err
	}
	return c.checkSendable(topic)
}

func (c *Core) checkSendable(topic string) error {
	switch {
	case c.IsReplica():
		return fault.New(ErrUnavailable, "%v", engine.ErrReplica)
	case c.Live().Permission&catalog.Write == 0:
		return fault.New(ErrDenied, "the broker takes no messages (brokerPermission=%d)", c.Live().Permission)
	case record.IsSystemTopic(topic) && !isTraceTopic(topic) && topic != record.TemplateTopic:
		return fault.New(ErrDenied, "the topic %.140s is the broker's own, and can't be sent to", topic)
	}
	if err := record.ValidateTopic(topic); err != nil {
		return err
	}
	return c.checkLeading()
}

// isTraceTopic reports whether clients send their traces to a system topic. The
// prefix is that of clients whose access channel is CLOUD.
func isTraceTopic(topic string) bool {
	return topic == record.TraceTopic || strings.HasPrefix(topic, "rmq_sys_TRACE_DATA_")
}

// route chooses the queue of a send. It creates the topic if that is allowed, and the
// store would accept the messages.
func (c *Core) route(from Caller, s *Send) error {
	m := &s.Message
	if group, isRetry := strings.CutPrefix(m.Queue.Topic, record.RetryPrefix); isRetry {
		g, err := c.findGroup(group)
		if err != nil {
			return err
		}
		// An orderly consumer retries by itself, and sends a message only after its last attempt.
		return c.routeRetry(from, m, g, int(m.ReconsumeTimes) > retryLimit(g, s.MaxRetries) || c.locks.Orderly(group))
	}
	t, err := c.findTopic(m.Queue.Topic)
	if err == nil {
		return s.chooseQueue(t)
	}
	t, mayCreate := c.fromTemplate(m.Queue.Topic, s.Template, s.TemplateQueues)
	if !mayCreate {
		return err
	}
	wanted := m.Queue.ID
	if err := s.chooseQueue(t); err != nil {
		return err
	}
	if err := c.checkStorable(s.messages()...); err != nil {
		return err
	}
	if t, err = c.ensureTopic(t); err != nil {
		return err
	}
	// Another request may have created the topic first, with other queues.
	m.Queue.ID = wanted
	return s.chooseQueue(t)
}

func (s *Send) chooseQueue(t catalog.Topic) error {
	if err := s.checkType(t); err != nil {
		return err
	}
	q := &s.Message.Queue
	if q.ID >= t.Queues() || t.Queues() == 0 {
		return fault.Invalid("topic %s has %d queues, and so no queue %d", t.Name, t.Queues(), q.ID)
	}
	q.ID = s.queueFor(max(t.WriteQueues, 1))
	for i := range s.Batch {
		s.Batch[i].Queue = *q
	}
	return nil
}

// checkStorable returns an error if the store would refuse the messages now. It costs
// as much as a put, so call it only before creating a topic or a group.
func (c *Core) checkStorable(messages ...engine.Message) error {
	if err := c.store.WriteError(); err != nil {
		return writeError(err)
	}
	for i := range messages {
		if err := c.store.Validate(&messages[i]); err != nil {
			return writeError(err)
		}
	}
	return nil
}
