package cluster

import (
	"testing"

	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/namesrv"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/test/wiretest"
)

// A consumer asks any one broker, so an assignment that lacked the others would leave their queues unread.
func TestAnAssignmentHasTheQueuesOfOtherBrokers(t *testing.T) {
	const route = `{"brokerDatas":[{"brokerName":"broker-b","brokerAddrs":{0:"other:1"}}],"queueDatas":[{"brokerName":"broker-b","perm":6,"readQueueNums":2}]}`
	nameServer := wiretest.Serve(t, wire.NewServer(wire.Config{Handler: func(r *wire.Request) (wire.Reply, error) {
		if r.Code == wire.Route {
			return wire.Reply{Body: []byte(route)}, nil
		}
		return wire.Reply{}, nil
	}}))
	b := coretest.Start(t, coretest.Setup{Conf: []string{"namesrvAddr=" + nameServer, "defaultMessageRequestMode=POP"}})
	node := New(Config{Core: b.Core, Registry: new(namesrv.Registry), Addr: ownAddr})
	node.Start()
	defer node.Close()

	assigned, err := b.Assign(t.Context(), b.Caller(""), core.Assign{GroupTopic: core.GroupTopic{Group: "g", Topic: st.Orders.Topic}, ClientID: "c"})
	st.Must(t, err)
	st.WantEqual(t, "the queues", assigned.Queues, []core.BrokerQueue{{Broker: "broker-a", ID: -1}, {Broker: "broker-b", ID: -1}})
}
