package remoting

import (
	"context"
	"errors"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/members"
	"github.com/silo/silo/internal/server/remoting/wire"
)

// session is a connection as a [members.Session].
type session struct{ *wire.Peer }

// Notify sends an event as a one-way request.
func (s session) Notify(event members.Event) bool {
	switch e := event.(type) {
	case members.Rebalance:
		return s.Peer.Notify(wire.Command{Code: wire.MembersChanged, Fields: wire.Fields{wire.Text("consumerGroup", e.Group)}})
	case members.OffsetsReset:
		return s.Peer.Notify(wire.Command{Code: wire.ResetClientOffsets, Body: resetBody(e.To.Language, e.BrokerName, e.Offsets), Fields: wire.Fields{
			wire.Text("topic", e.Topic), wire.Text("group", e.Group), wire.Int("timestamp", e.Millis), wire.Bool("isForce", e.Force),
		}})
	case members.CheckBack:
		id := string(e.Half.Properties().Get(record.PropertyUniqueKey))
		return s.Peer.Notify(wire.Command{Code: wire.CheckTransaction, Body: e.Half, Fields: wire.Fields{
			wire.Int("tranStateTableOffset", e.Half.QueueOffset()), wire.Int("commitLogOffset", e.Half.LogOffset()),
			wire.Text("offsetMsgId", record.FormatID(e.Half.StoreHost(), e.Half.LogOffset())), wire.Text("msgId", id), wire.Text("transactionId", id),
			wire.Text("topic", string(e.Half.Topic())), wire.Text("bname", e.BrokerName),
		}})
	}
	return false
}

const relayTimeout = 10 * time.Second

// relay passes an administrator's request on to a consumer, and its response back.
func relay(c call) (reply, error) {
	id, group := c.Text("clientId"), c.Text("consumerGroup")
	if err := c.Invalid(); err != nil {
		return reply{}, err
	}
	member, err := c.core.Consumer(c.from, group, id)
	if err != nil {
		return reply{}, err
	}
	consumer, ok := member.Session.(session)
	if !ok {
		return reply{}, fault.New(fault.ErrUnsupported, "the consumer %s does not use the remoting protocol, and can't be asked this", id)
	}
	request := wire.Command{Code: c.Code, Fields: wire.Fields{
		wire.Text("consumerGroup", group), wire.Text("clientId", id),
		wire.Bool("jstackEnable", c.Bool("jstackEnable")), wire.Text("brokerName", c.core.Config().Name),
	}}
	if c.Code == wire.ConsumeDirectly {
		_, offset, err := record.ParseID(c.Text("msgId"))
		if err != nil {
			return reply{}, err
		}
		r, err := c.core.Lookup(c.Context(), c.from, offset)
		if err != nil {
			return reply{}, err
		}
		request.Body = appendRecord(nil, r, member.Language, member.Version)
		request.Fields = append(request.Fields, wire.Text("msgId", c.Text("msgId")))
	}
	c.Release() // the response may have to come over this same connection
	ctx, cancel := context.WithTimeout(c.Context(), relayTimeout)
	defer cancel()
	answer, err := consumer.Ask(ctx, request)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return reply{}, wire.Errorf(wire.ConsumerTimeout, "the consumer %s has not answered within %v", id, relayTimeout)
	case err != nil:
		return reply{}, err
	}
	return reply{Code: answer.Code, Remark: answer.Remark, Fields: answer.Fields, Body: answer.Body}, nil
}
