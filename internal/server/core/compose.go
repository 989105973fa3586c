package core

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/store/timer"
)

// NewMessage is a message that an operator sends.
type NewMessage struct {
	Topic string `json:"topic"`
	// QueueID is chosen by the broker if it is left out.
	QueueID      *int              `json:"queueId,omitempty"`
	Tag          string            `json:"tags,omitempty"`
	Keys         []string          `json:"keys,omitempty"`
	Properties   map[string]string `json:"properties,omitempty"`
	MessageGroup string            `json:"messageGroup,omitempty"`
	// The body is text or binary.
	Body   string `json:"body,omitempty"`
	Binary []byte `json:"bodyBase64,omitempty"`
	// One of these three delays the message.
	DelayLevel  int   `json:"delayLevel,omitempty"`
	DelayMillis int64 `json:"delayMillis,omitempty"`
	DeliverAt   int64 `json:"deliverAt,omitempty"`
}

// SentMessage says where a message has been stored. A delayed one is in the topic in which it waits.
type SentMessage struct {
	Place
	UniqueKey string `json:"uniqueKey"`
	// DeliverAt is set if the message waits.
	DeliverAt int64 `json:"deliverAt,omitempty"`
	// Warning says why the message is stored less safely than usual.
	Warning string `json:"warning,omitempty"`
}

// SendMessage stores a message in a topic that exists, by the rules of a producer's send.
func (c *Core) SendMessage(ctx context.Context, from Caller, request NewMessage) (SentMessage, error) {
	request.Topic = strings.TrimSpace(request.Topic)
	if err := c.MaySend(from, request.Topic); err != nil {
		return SentMessage{}, err
	} else if _, err := c.findTopic(request.Topic); err != nil {
		return SentMessage{}, err
	} else if err := from.Memory.Reserve(2 * (len(request.Body) + len(request.Binary))); err != nil {
		return SentMessage{}, err
	}
	levels := c.store.Options().DelayLevels
	m, due, err := request.compose(len(levels), time.Now())
	if err != nil {
		return SentMessage{}, err
	}
	m.BornHost = from.Session.Addr()
	sent, err := c.Send(ctx, from, &Send{Message: m, EnforceType: true})
	if err != nil {
		return SentMessage{}, err
	}
	receipts, warning, err := sent.Wait()
	if err != nil {
		return SentMessage{}, err
	}
	r := receipts[0]
	result := SentMessage{Place: Place{r.Queue.Topic, r.Queue.ID, r.QueueOffset, r.LogOffset, record.FormatID(r.StoreHost, r.LogOffset)}, UniqueKey: sent.UniqueKey}
	switch r.Queue.Topic {
	case record.TimerTopic:
		result.DeliverAt = due
	case record.ScheduleTopic:
		result.DeliverAt = r.StoreTime + levels[r.Queue.ID].Milliseconds()
	}
	if warning != nil {
		result.Warning = warning.Error()
	}
	return result, nil
}

// compose returns the message as a producer would send it, and the due time of its timer.
func (n NewMessage) compose(levels int, now time.Time) (m engine.Message, due int64, err error) {
	m = engine.Message{
		Queue: record.Queue{Topic: n.Topic, ID: -1}, Body: append([]byte(n.Body), n.Binary...), Tag: n.Tag, Keys: n.Keys,
		Properties: record.PairsOf(n.Properties), DelayLevel: n.DelayLevel, BornTime: now,
	}
	if n.QueueID != nil {
		m.Queue.ID = *n.QueueID
	}
	if n.MessageGroup != "" {
		m.Properties.Set(record.PropertyMessageGroup, n.MessageGroup)
	}
	due = n.DeliverAt
	if n.DelayMillis > 0 {
		due = now.UnixMilli() + min(n.DelayMillis, latestMillis)
	}
	for name := range n.Properties {
		if timer.IsProperty(name) {
			return m, 0, fault.Invalid("%s can't be given as a property; give a delay or a delivery time", name)
		}
	}
	switch {
	case len(m.Body) == 0:
		err = fault.Invalid("the body is empty, which RocketMQ's clients do not allow; give one")
	case n.Body != "" && len(n.Binary) > 0:
		err = fault.Invalid("the message has both body and bodyBase64; give one")
	case n.QueueID != nil && *n.QueueID < 0, n.DelayMillis < 0:
		err = fault.Invalid("a queue id and a delay can't be negative")
	case n.DelayLevel < 0 || n.DelayLevel > levels:
		err = fault.Invalid("the delay level is %d; the broker has levels 1 to %d", n.DelayLevel, levels)
	case n.DelayLevel > 0 && due != 0, n.DelayMillis > 0 && n.DeliverAt != 0:
		err = fault.Invalid("give only one of a delay level, a delay and a delivery time")
	case due != 0 && due < now.Add(-time.Minute).UnixMilli():
		err = fault.Invalid("the delivery time %s has passed; give a later one, in Unix milliseconds", time.UnixMilli(due).UTC().Format(time.RFC3339))
	case isHalf(&m):
		err = fault.Invalid("a transaction's message needs a producer that commits it; leave out the property TRAN_MSG")
	case due != 0:
		m.Properties.Set(timer.PropertyDue, strconv.FormatInt(due, 10))
	}
	return m, due, err
}
