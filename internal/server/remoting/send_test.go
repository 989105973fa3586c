package remoting

import (
	"fmt"
	"strings"
	"testing"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/test/wiretest"
)

func TestSendsOfOneConnectionKeepTheirOrder(t *testing.T) {
	c := connect(t, "maxTransferCountOnMessageInMemory=1000")
	var bodies []string
	for i := range 500 {
		bodies = append(bodies, fmt.Sprint(i))
		if !c.Peer.Notify(wiretest.Send(orders, bodies[i])) {
			t.Fatal("the connection has ended")
		}
	}
	c.MustSend(orders, "last").WantField("queueOffset", 500).WantField("queueId", 0)
	c.Ask(wiretest.Pull(orders, 0)).WantBodies(append(bodies, "last")...)
}

func TestTheAnswerToASendHasTheTraceSettings(t *testing.T) {
	connect(t, "regionId=east", "traceOn=false").MustSend(orders, "m").WantField("MSG_REGION", "east").WantField("TRACE_ON", false)
}

func TestPropertiesBecomeTheFieldsOfAMessage(t *testing.T) {
	var m engine.Message
	st.Must(t, new(decoder).properties(&m, wiretest.Properties("TAGS", "red", "KEYS", "k1 k2", "DELAY", "2", "POP_CK", "stale", "colour", "blue")))
	st.WantEqual(t, "tag, keys, delay level and properties", []any{m.Tag, m.Keys, m.DelayLevel, m.Properties},
		[]any{"red", []string{"k1", "k2"}, 2, record.Pairs{{Name: "colour", Value: "blue"}}})
}

func TestBothFormsOfABatch(t *testing.T) {
	c := connect(t)
	sent := c.Ask(batchRequest(item{Body: "a"}, item{Body: "b"})).WantSuccess().WantField("queueOffset", 0)
	if ids := strings.Split(sent.Fields.Get("msgId"), ","); len(ids) != 2 || ids[0] == ids[1] {
		t.Errorf("the ids are %q", ids)
	}
	c.Ask(wiretest.Send(orders, string(encodeBatch(item{Body: "c"}, item{Body: "d"})), "batch", 1)).WantSuccess() // as the C++ client sends it
	c.Ask(wiretest.Pull(orders, 0)).WantBodies("a", "b", "c", "d")
}

func TestBothFormsOfARetryCarryTheConsumersLimit(t *testing.T) {
	c := connect(t)
	c.MustSend(orders, "sent back")
	c.Ask(anyRequest(wire.SendBack, "delayLevel", 0, "maxReconsumeTimes", 0)).WantSuccess()
	c.Ask(wiretest.Send(silo.Queue{Topic: "%RETRY%g"}, "sent again", "reconsumeTimes", 4, "maxReconsumeTimes", 3)).WantSuccess()
	c.Ask(wiretest.Pull(silo.Queue{Topic: "%DLQ%g"}, 0)).WantBodies("sent back", "sent again")
}

func TestTheOutcomesOfATransaction(t *testing.T) {
	s := serve(t, coretest.Setup{})
	c := s.dial("")
	end := func(body string, outcome int) wiretest.Frame {
		half := sendHalf(c, body)
		return c.Ask(anyRequest(wire.EndTransaction, "commitOrRollback", outcome, "commitLogOffset", half.LogOffset(), "tranStateTableOffset", half.Fields.Get("queueOffset")))
	}
	end("unknown", 0).WantSuccess()
	end("committed", 8).WantSuccess()
	end("rolled back", 12).WantSuccess()
	end("malformed", 4).Want(wire.InvalidParameter, "must be 8, 12 or 0")
	c.Ask(wiretest.Pull(orders, 0)).WantBodies("committed")
	st.WantEqual(t, "open transactions", s.Status().OpenTransactions, 2)
}
