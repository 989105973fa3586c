package remoting

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/members"
	"github.com/silo/silo/internal/server/remoting/wire"
)

// This file passes an administrator's questions on to consumers.

const relayTimeout = 10 * time.Second

// relay asks one consumer for its state, or has it consume a message.
func relay(c call) (reply, error) {
	id, group := c.Text("clientId"), c.Text("consumerGroup")
	if err := c.Invalid(); err != nil {
		return reply{}, err
	}
	member, message, err := c.consumerToAsk(group, id)
	if err != nil {
		return reply{}, err
	}
	c.Release() // the response may have to come over this same connection
	ctx, cancel := context.WithTimeout(c.Context(), relayTimeout)
	defer cancel()
	var answer reply
	switch consumer := member.Session.(type) {
	case session:
		answer, err = c.askRemoting(ctx, consumer, member, message)
	case members.Inspectable:
		answer, err = c.askInspectable(ctx, consumer, message)
	default:
		err = fault.New(fault.ErrUnsupported, "the consumer %s uses a protocol in which it can't be asked this", id)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return reply{}, wire.Errorf(wire.ConsumerTimeout, "the consumer %s has not answered within %v", id, relayTimeout)
	}
	return answer, err
}

// consumerToAsk also returns the message that it is to consume, if any.
func (c call) consumerToAsk(group, clientID string) (members.Member, record.Record, error) {
	if c.Code != wire.ConsumeDirectly {
		member, err := c.core.Consumer(c.from, group, clientID)
		return member, nil, err
	}
	_, offset, err := record.ParseID(c.Text("msgId"))
	if err != nil {
		return members.Member{}, nil, err
	}
	return c.core.ConsumerFor(c.Context(), c.from, group, clientID, offset)
}

func (c call) askRemoting(ctx context.Context, consumer session, member members.Member, message record.Record) (reply, error) {
	request := wire.Command{Code: c.Code, Fields: wire.Fields{
		wire.Text("consumerGroup", c.Text("consumerGroup")), wire.Text("clientId", member.ClientID),
		wire.Bool("jstackEnable", c.Bool("jstackEnable")), wire.Text("brokerName", c.core.Config().Name),
	}}
	if message != nil {
		request.Body = appendRecord(nil, message, member.Language, member.Version)
		request.Fields = append(request.Fields, wire.Text("msgId", c.Text("msgId")))
	}
	answer, err := consumer.Ask(ctx, request)
	if err != nil {
		return reply{}, err
	}
	return reply{Code: answer.Code, Remark: answer.Remark, Fields: answer.Fields, Body: answer.Body}, nil
}

// askInspectable answers for a gRPC consumer. Of its state it can tell only its threads' stacks,
// so the rest is what the broker knows.
func (c call) askInspectable(ctx context.Context, consumer members.Inspectable, message record.Record) (reply, error) {
	if message != nil {
		began := time.Now()
		consumed, err := consumer.Consume(ctx, message)
		result := "CR_LATER"
		if consumed {
			result = "CR_SUCCESS"
		}
		return jsonReply(object{"consumeResult": result, "spentTimeMills": time.Since(began).Milliseconds(), "order": false, "autoCommit": true}), err
	}
	how, since := consumer.Consumer(c.Text("consumerGroup"))
	subscriptions := []tagged{}
	for _, s := range how.Subscriptions {
		s.Version = 0 // it is when the broker heard of it, and would make equal subscriptions differ
		subscriptions = append(subscriptions, withTags(s))
	}
	body := object{"subscriptionSet": subscriptions, "properties": object{
		"PROP_CONSUME_TYPE": how.Type, "PROP_CONSUMER_START_TIMESTAMP": strconv.FormatInt(since.UnixMilli(), 10), "protocol": "gRPC",
	}}
	var err error
	if c.Bool("jstackEnable") {
		body["jstack"], err = consumer.StackTrace(ctx)
	}
	return jsonReply(body), err
}

// clientOffsets asks this many consumers at once, and waits this long for all of them.
const maxAsked, offsetsTimeout = 16, 4 * time.Second

// clientOffsets asks a group's consumers for the offsets that they hold in memory. As in RocketMQ,
// it leaves out those that don't answer. gRPC consumers hold none.
func clientOffsets(c call) (reply, error) {
	of, onlyID := c.groupAndTopic("group"), c.Fields.Get("clientAddr")
	if err := c.Invalid(); err != nil {
		return reply{}, err
	}
	all, err := c.core.ConsumersToAsk(c.from, of)
	if errors.Is(err, core.ErrOffline) {
		return reply{}, wire.Errorf(wire.SystemError, "%v", err) // RocketMQ's code for this request
	} else if err != nil {
		return reply{}, err
	}
	c.Release()
	ctx, cancel := context.WithTimeout(c.Context(), offsetsTimeout)
	defer cancel()
	tables, turns := make([]*jsonfile.Object, len(all)), make(chan struct{}, maxAsked)
	var asking sync.WaitGroup
	for i, m := range all {
		if consumer, ok := m.Session.(session); ok && (onlyID == "" || onlyID == m.ClientID) {
			turns <- struct{}{}
			asking.Go(func() {
				defer func() { <-turns }()
				tables[i] = consumer.offsets(ctx, of)
			})
		}
	}
	asking.Wait()
	body := new(jsonfile.Object)
	body.Child("messageQueueTable")
	byClient := body.Child("consumerTable")
	for i, table := range tables {
		if table != nil {
			byClient.Set(all[i].ClientID, table)
		}
	}
	return reply{Body: body.Compact()}, nil
}

// maxOffsetsBytes bounds one consumer's answer to [wire.ReportOffsets].
const maxOffsetsBytes = 64 << 10

// offsets returns a consumer's offsets by queue, or nil if it does not tell them.
func (s session) offsets(ctx context.Context, of core.GroupTopic) *jsonfile.Object {
	answer, err := s.Ask(ctx, wire.Command{Code: wire.ReportOffsets, Fields: wire.Fields{wire.Text("topic", of.Topic), wire.Text("group", of.Group)}})
	if err != nil || answer.Code != wire.Success || len(answer.Body) > maxOffsetsBytes {
		return nil
	}
	body, err := jsonfile.ParseLenient(answer.Body)
	if err != nil {
		return nil
	}
	return body.Object("messageQueueTable")
}
