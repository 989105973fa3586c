package remoting

import (
	"errors"
	"strings"
	"testing"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/budget"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/test/wiretest"
)

func operationRequest(name, body string) wire.Command {
	return wiretest.Request(wire.Operation, body, OperationField, name)
}

func TestAnOperationKeepsItsKindOfError(t *testing.T) {
	c := connect(t)
	for _, test := range []struct {
		name, body string
		kind       error
	}{
		{"showTopic", `{"topic":"absent"}`, core.ErrNoTopic},
		{"showGroup", `{"group":"absent"}`, core.ErrNoGroup},
		{"createTopic", `{"topic":"orders"}`, core.ErrExists},
		{"showTopic", `{"topic":`, fault.ErrInvalid},
		{"levitate", `{}`, fault.ErrUnsupported},
	} {
		if got := c.Ask(operationRequest(test.name, test.body)); !errors.Is(KindOf(got.Code), test.kind) {
			t.Errorf("%s %s: got code %d and %q, want %v", test.name, test.body, got.Code, got.Remark, test.kind)
		}
	}
}

func TestAnOperationMayHaveALargeBody(t *testing.T) {
	c, body := connect(t), strings.Repeat("x", 4*maxCopiedBytes)
	c.Ask(operationRequest("sendMessage", `{"topic":"orders","queueId":0,"body":"`+body+`"}`)).WantSuccess()
	c.Ask(wiretest.Pull(orders, 0)).WantBodies(body)
}

func TestAnOperationEndsWithItsConnection(t *testing.T) {
	memory := budget.New(budget.DefaultBytes)
	c := wiretest.Dial(t, wiretest.Serve(t, NewBroker(coretest.Start(t, coretest.Setup{}).Core, wire.Config{Memory: memory})))
	_, err := c.Peer.Begin(operationRequest("search", `{"topic":"orders","follow":true,"waitMillis":30000}`))
	st.Must(t, err)
	st.Eventually(t, "the search to wait", func() bool { return memory.Requests.Load() == 1 })
	c.Peer.Close()
	st.Eventually(t, "the search to end", func() bool { return memory.Requests.Load() == 0 })
}
