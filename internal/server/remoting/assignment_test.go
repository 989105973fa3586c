package remoting

import (
	"strings"
	"testing"

	"github.com/silo/silo/internal/server/remoting/wire"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/test/wiretest"
)

func TestTheBodiesOfAssignmentsAndModes(t *testing.T) {
	c := connect(t)
	ask := func(code wire.Code, body string) string {
		return string(c.Ask(wiretest.Request(code, body)).WantSuccess().Body)
	}
	query := func(id, model string) string {
		return ask(wire.QueryAssignment, `{"topic":"orders","consumerGroup":"g","clientId":"`+id+`","strategyName":"AVG","messageModel":`+model+`}`)
	}
	st.WantEqual(t, "the modes of a new store", ask(wire.AllRequestModes, ""), `{"messageRequestModeMap":{}}`)
	st.WantEqual(t, "an assignment that is not known", query("one", `"CLUSTERING"`), `{}`)
	st.WantEqual(t, "the queues of a broadcasting member", strings.Count(query("one", "0"), `"mode":"PULL"`), 4)
	c.Ask(heartbeatRequest("one")).WantSuccess()
	st.WantEqual(t, "an empty assignment", query("two", `"CLUSTERING"`), `{"messageQueueAssignments":[]}`)

	const entry = `{"consumerGroup":"g","mode":"POP","popShareQueueNum":0,"topic":"orders"}`
	ask(wire.SetRequestMode, entry)
	st.WantEqual(t, "the modes", ask(wire.AllRequestModes, ""), `{"messageRequestModeMap":{"orders":{"g":`+entry+`}}}`)
	st.WantEqual(t, "an assignment by POP", query("one", `"CLUSTERING"`),
		`{"messageQueueAssignments":[{"messageQueue":{"brokerName":"broker-a","queueId":-1,"topic":"orders"},"mode":"POP"}]}`)
	c.Ask(wiretest.Request(wire.QueryAssignment, `{"topic":"`+strings.Repeat("t", maxSmallBodyBytes)+`"}`)).Want(wire.InvalidParameter, "the limit")
}
