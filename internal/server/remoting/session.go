package remoting

import (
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
