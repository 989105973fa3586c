package remoting

import (
	"context"
	"fmt"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/members"
	"github.com/silo/silo/internal/server/remoting/wire"
)

// replyToRequest takes a responder's reply to a request message.
func replyToRequest(c call) (reply, error) {
	names := c.sendNames()
	request := core.Reply{ProducerGroup: c.Fields.Get(names.group), Properties: record.Properties(c.Fields.Get(names.properties))}
	if err := c.decodeSend(new(decoder), &request.Send); err != nil {
		return reply{}, err
	}
	replied, err := c.core.Reply(c.Context(), c.from, &request)
	if err != nil {
		return reply{}, err
	}
	// The requester's confirmation may have to come over this same connection.
	return wire.Later(func() (reply, error) {
		receipts, warning, err := replied.Wait(c.Context())
		if err != nil {
			return reply{}, err
		}
		return sendResponse(replied.Sent, receipts, warning, c.core.Live()), nil
	})
}

// Push makes a session a [members.Requester].
func (s session) Push(r *members.Reply) (confirmed func(context.Context) error, err error) {
	await, err := s.Begin(wire.Command{Code: wire.PushReply, Body: r.Body, Fields: wire.Fields{
		wire.Text("producerGroup", r.ProducerGroup), wire.Text("defaultTopic", r.Template), wire.Int("defaultTopicQueueNums", r.TemplateQueues),
		wire.Text("topic", r.Queue.Topic), wire.Int("queueId", r.Queue.ID), wire.Text("properties", string(r.Properties)),
		wire.Int("sysFlag", r.SysFlag), wire.Int("flag", r.Flag), wire.Int("reconsumeTimes", r.ReconsumeTimes), wire.Bool("unitMode", false),
		wire.Int("bornTimestamp", r.BornMillis), wire.Text("bornHost", r.BornHost.String()),
		wire.Int("storeTimestamp", r.StoreMillis), wire.Text("storeHost", r.StoreHost.String()),
	}})
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) error {
		answer, err := await(ctx)
		if err == nil && answer.Code != wire.Success {
			return fmt.Errorf("the client has answered with code %d and %.200q", answer.Code, answer.Remark)
		}
		return err
	}, nil
}
