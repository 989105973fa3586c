package remoting

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/test/wiretest"
)

// ackEntry names messages of a pop by their bits, counted from the offset of a handle.
func ackEntry(handle string, bits ...byte) string {
	w := strings.Fields(handle)
	return fmt.Sprintf(`{"c":"g","t":"orders","r":%q,"so":%s,"q":%s,"rq":0,"pt":%s,"it":%s,"b":%q}`, w[4], w[0], w[6], w[1], w[2], base64.StdEncoding.EncodeToString(bits))
}

func batchAckRequest(entries ...string) wire.Command {
	return wiretest.Request(wire.BatchAck, `{"brokerName":"broker-a","acks":[`+strings.Join(entries, ",")+`]}`)
}

// unsettled returns how many messages the groups have yet to acknowledge.
func (s *served) unsettled() (n int64) {
	positions, err := s.Store.Positions(s.t.Context())
	st.Must(s.t, err)
	for _, p := range positions {
		n += p.Lag
	}
	return n
}

func TestAnAckSucceedsOnlyIfItIsFinal(t *testing.T) {
	s := serve(t, coretest.Setup{})
	c := s.dial("")
	c.MustSend(orders, "m")
	first := c.Ask(popRequest())
	again := failAndPop(c, first)
	c.Ask(aboutHandle(wire.Ack, handleOf(first))).Want(wire.NoMessage, "")
	c.Ask(aboutHandle(wire.ChangeInvisible, handleOf(first))).Want(wire.NoMessage, "")
	c.Ask(batchAckRequest(ackEntry(handleOf(first), 1))).Want(wire.NoMessage, "")
	st.WantEqual(t, "the messages to come", s.unsettled(), 1)

	changed := c.Ask(aboutHandle(wire.ChangeInvisible, handleOf(again), "invisibleTime", 90_000)).WantField("invisibleTime", 90_000).WantField("reviveQid", 0)
	short := "0 " + changed.Fields.Get("popTime") + " 90000 0 1 broker-a 0"
	c.Ask(aboutHandle(wire.Ack, short+" 0", "extraInfo", short)).WantSuccess()
	st.WantEqual(t, "the messages to come", s.unsettled(), 0)
}

func TestABadAckIsRefusedWithRocketMQsCode(t *testing.T) {
	c := connect(t)
	c.MustSend(orders, "m")
	handle := handleOf(c.Ask(popRequest()))
	for _, code := range []wire.Code{wire.Ack, wire.ChangeInvisible} {
		c.Ask(aboutHandle(code, handle, "offset", 9)).Want(wire.NoMessage, "")
		c.Ask(aboutHandle(code, handle, "queueId", 4)).Want(wire.MessageIllegal, "no queue 4")
		c.Ask(aboutHandle(code, handle, "queueId", -1)).Want(wire.MessageIllegal, "no queue -1")
		c.Ask(aboutHandle(code, handle, "topic", "missing")).Want(wire.TopicNotExist, "missing")
		c.Ask(aboutHandle(code, handle, "extraInfo", "junk")).Want(wire.InvalidParameter, "not a receipt handle")
	}
	c.Ask(wiretest.Request(wire.BatchAck, "")).Want(wire.NoMessage, "no message")
	c.Ask(batchAckRequest(`{"b":"!"}`)).Want(wire.InvalidParameter, "entry 1 of the batch ack has a bit set")
	c.Ask(batchAckRequest(`{}`, `{"r":3}`)).Want(wire.InvalidParameter, `entry 2 of the batch ack has the kind "3"`)
	c.Ask(batchAckRequest(ackEntry(handle, slices.Repeat([]byte{0xff}, core.MaxReceipts/8+1)...))).Want(wire.InvalidParameter, "over 4096 messages")
}

func TestABatchAckSettlesTheMessagesOfItsBits(t *testing.T) {
	s := serve(t, coretest.Setup{})
	c := s.dial("")
	c.MustSend(orders, "retried")
	retry := handleOf(failAndPop(c, c.Ask(popRequest())))
	c.Ask(batchRequest(make([]item, 12)...)).WantSuccess()
	first := handleOf(c.Ask(popRequest()).WantField("startOffsetInfo", "0 0 1"))

	long := strings.NewReplacer(`"c"`, `"consumerGroup"`, `"t"`, `"topic"`, `"r"`, `"retry"`, `"pt"`, `"popTime"`, `"it"`, `"invisibleTime"`, `"b"`, `"bitSet"`)
	c.Ask(batchAckRequest(ackEntry(first, 0b101, 0b1000), long.Replace(ackEntry(retry, 1)))).WantSuccess()
	st.WantEqual(t, "the messages to come", s.unsettled(), 9)
	c.Ask(aboutHandle(wire.ChangeInvisible, first, "offset", 12)).Want(wire.NoMessage, "already been acknowledged")
	// Bits for messages that the group does not hold fail the request, and not the other messages.
	c.Ask(batchAckRequest(ackEntry(first, slices.Repeat([]byte{0xff}, 100)...))).Want(wire.NoMessage, "")
	st.WantEqual(t, "the messages to come", s.unsettled(), 0)
}

func FuzzDecodeBatchAck(f *testing.F) {
	f.Add(batchAckRequest(ackEntry("5 1000 60000 0 1 broker-a 2 5", 0b101, 0, 0x80), `{"topic":"t","bitSet":"AQ"}`).Body)
	f.Add([]byte(`{acks:{so:9223372036854775807,b:"Ag=="}}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		lists, count, err := decodeBatchAck(&wire.Request{Command: wire.Command{Code: wire.BatchAck, Body: body}})
		for _, list := range lists {
			for _, r := range list.receipts {
				if r.Offset < 0 || r.QueueID < 0 || r.PopMillis < 0 || r.InvisibleMillis < 0 {
					t.Fatalf("got the receipt %+v", r)
				}
			}
		}
		if count > core.MaxReceipts || len(lists) > maxBatchLists || err != nil && lists != nil {
			t.Fatalf("got %d receipts in %d lists, and the error %v", count, len(lists), err)
		}
	})
}
