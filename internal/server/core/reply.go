package core

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/members"
	"github.com/silo/silo/internal/store/engine"
)

const (
	propertyRequester = "REPLY_TO_CLIENT" // a client id, in a request and in its reply
	propertyPushTime  = "PUSH_REPLY_TIME"

	// replyTimeout is how long a requester has to confirm a reply.
	replyTimeout = 10 * time.Second
)

// replyTopic is where clients send their replies. They derive it from a request's CLUSTER.
func (c *Core) replyTopic() string { return c.config.Cluster + "_REPLY_TOPIC" }

// noteRequester lets the sender of a request get its reply even before its first
// heartbeat, which may be 30 seconds away when it or the broker has just started.
func (c *Core) noteRequester(from Caller, m *engine.Message) {
	id := m.Properties.Get(propertyRequester)
	if id != "" && len(id) <= members.MaxIDBytes && m.Properties.Get("MSG_TYPE") != "reply" && !record.IsRetryOrDead(m.Queue.Topic) {
		c.requesters.Presume(members.Member{Session: from.Session, ClientID: strings.Clone(id), Account: from.Account.Key()})
	}
}

// Reply is a responder's answer to a request message.
type Reply struct {
	Send
	ProducerGroup string
	// Properties are those of the message as the responder has encoded them.
	Properties record.Properties
}

// Replied is a reply that is on its way.
type Replied struct {
	Sent
	confirmed func(context.Context) error // nil if the push has failed
	failure   error
}

// Reply stores a message as [Core.Send] does, unless storeReplyMessageEnable is off, and
// pushes it to the client that it names. After a nil error, the caller must call Wait,
// which also reports a failure of the push.
func (c *Core) Reply(ctx context.Context, from Caller, r *Reply) (Replied, error) {
	// A reply can name any topic, and the right to send to just any must not reach into other clients.
	if err := from.Account.Topic(c.replyTopic(), acl.Publish); err != nil {
		return Replied{}, err
	}
	m := &r.Message
	if r.Batch != nil || isHalf(m) {
		return Replied{}, illegal("a reply can't be a batch or part of a transaction; send it by itself")
	}
	if err := c.accept(from, &r.Send); err != nil {
		return Replied{}, err
	}
	replied := Replied{Sent: Sent{QueueID: m.Queue.ID}}
	if c.Live().StoreReplies {
		var err error
		if replied.Sent, err = c.write(ctx, &r.Send); err != nil {
			return Replied{}, err
		}
	}
	replied.confirmed, replied.failure = c.push(r)
	return replied, nil
}

func (c *Core) push(r *Reply) (confirmed func(context.Context) error, err error) {
	m := &r.Message
	id := m.Properties.Get(propertyRequester)
	if id == "" {
		return nil, fmt.Errorf("it lacks the property %s; make it from its request, with createReplyMessage", propertyRequester)
	}
	requester, err := c.requesters.Find(id)
	if err != nil {
		return nil, err
	}
	now := time.Now().UnixMilli()
	properties := record.Properties(nil).AddExcept(r.Properties, func(name []byte) bool { return string(name) == propertyPushTime })
	return requester.Push(&members.Reply{
		Queue: m.Queue, Body: m.Body, Properties: properties.AddInt(propertyPushTime, now),
		SysFlag: m.SysFlag, Flag: m.Flag, ReconsumeTimes: m.ReconsumeTimes,
		BornMillis: m.BornTime.UnixMilli(), BornHost: m.BornHost, StoreMillis: now, StoreHost: c.store.Options().StoreHost,
		ProducerGroup: r.ProducerGroup, Template: r.Template, TemplateQueues: r.TemplateQueues,
	})
}

// Wait is [Sent.Wait], after the requester has confirmed the reply. There is no receipt
// if replies are not stored. A failed push is an error without a kind, as in RocketMQ.
func (r Replied) Wait(ctx context.Context) (receipts []engine.Receipt, warning, err error) {
	failure := r.failure
	if failure == nil {
		ctx, cancel := context.WithTimeout(ctx, replyTimeout)
		defer cancel()
		failure = r.confirmed(ctx)
	}
	receipts, warning, err = r.Sent.Wait()
	switch {
	case errors.Is(failure, context.DeadlineExceeded):
		return nil, nil, fmt.Errorf("the requester has not confirmed the reply within %v", replyTimeout)
	case failure != nil:
		return nil, nil, errors.New("the reply has not reached its requester: " + failure.Error())
	}
	return receipts, warning, err
}
