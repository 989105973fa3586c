package cluster

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/namesrv"
	"github.com/silo/silo/internal/server/remoting"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/test/wiretest"
	"github.com/silo/silo/internal/vfs"
)

// member starts a broker that has the topic "shared", and registers with a name server.
func member(t *testing.T, name, nameServer string) (*coretest.Broker, *Node) {
	b := coretest.Start(t, coretest.Setup{Conf: []string{"brokerName=" + name, "namesrvAddr=" + nameServer}, Topics: []string{"shared"}})
	node := New(Config{Core: b.Core, Registry: new(namesrv.Registry), Addr: wiretest.Serve(t, remoting.NewBroker(b.Core, wire.Config{}))})
	node.Start()
	t.Cleanup(node.Close)
	return b, node
}

func newNameServer(t *testing.T, registry *namesrv.Registry) *wire.Server {
	values, err := namesrv.OpenValues(checkpoint.Dir{FS: vfs.OS, Path: t.TempDir()})
	st.Must(t, err)
	c := coretest.Start(t, coretest.Setup{}).Core
	return remoting.NewNameServer(func() *core.Core { return c }, registry, values, wire.Config{})
}

func wantRoute(t *testing.T, n *Node, topic string, want ...*Node) {
	t.Helper()
	route, known, err := n.GRPCRoute(t.Context(), topic)
	st.Must(t, err)
	var got, wanted []string
	for i, b := range route.Brokers {
		got = append(got, fmt.Sprint(b.Name, route.Queues[i].BrokerName, b.Addrs))
	}
	for _, w := range want {
		wanted = append(wanted, fmt.Sprint(w.self.Load().Name, w.self.Load().Name, map[int]string{0: w.Addr}))
	}
	st.WantEqual(t, "the route of "+topic, got, wanted)
	st.WantEqual(t, "whether it is known", known, len(want) > 0)
}

func TestGRPCRoutesNameTheBrokersThatServeIt(t *testing.T) {
	registry := new(namesrv.Registry)
	nameServer := newNameServer(t, registry)
	address := wiretest.Serve(t, nameServer)
	broker, a := member(t, "a", address)
	_, b := member(t, "b", address)

	// Like RocketMQ, this refuses the requests that it does not know.
	other := wiretest.Serve(t, wire.NewServer(wire.Config{}))
	table := catalog.TopicTable{Topics: map[string]catalog.Topic{"shared": catalog.NewTopic("shared", 1), "theirs": catalog.NewTopic("theirs", 1)}}
	st.Must(t, st.ErrorOf(registry.Register(namesrv.Broker{Name: "c", Addr: other}, "c", table, true)))
	st.Must(t, st.ErrorOf(registry.Register(namesrv.Broker{Name: "b", ID: 1, Addr: other}, "c", table, true)))

	wantRoute(t, a, "shared", a, b)
	wantRoute(t, b, "shared", a, b)
	wantRoute(t, a, "theirs")

	// A broker's own topics are current, whatever it remembers of the name server.
	wantRoute(t, a, "fresh")
	st.Must(t, broker.UpdateTopic(broker.Caller(""), catalog.NewTopic("fresh", 1), ""))
	wantRoute(t, a, "fresh", a)
	st.Must(t, broker.DeleteTopic(t.Context(), broker.Caller(""), "shared"))
	wantRoute(t, a, "shared", b)

	nameServer.Close()
	st.Eventually(t, "the broker to miss the name server", func() bool { peer := a.registrars[0].shared.Load(); return peer == nil || peer.Closed() })
	a.routes.put("shared", memoEntry[namesrv.Route]{value: a.routes.entries["shared"].value}) // as if it had expired
	wantRoute(t, a, "shared", b)
	wantRoute(t, a, "fresh", a)
}

func TestASilentNameServerDelaysARouteOnlyBriefly(t *testing.T) {
	t.Parallel()
	_, n := member(t, "a", wiretest.Serve(t, wire.NewServer(wire.Config{Handler: func(r *wire.Request) (wire.Reply, error) {
		return wire.Later(func() (wire.Reply, error) {
			if r.Code == wire.Route {
				<-r.Context().Done()
			}
			return wire.Reply{}, nil
		})
	}})))
	wantRoute(t, n, "shared", n)
}

func TestAMemoIsBounded(t *testing.T) {
	var m memo[int]
	for i := range maxMemos + 10 {
		m.get(strconv.Itoa(i), func(int) (int, time.Duration) { return i, time.Hour })
	}
	st.WantEqual(t, "the entries", len(m.entries), maxMemos)
	st.WantEqual(t, "the newest", m.get(strconv.Itoa(maxMemos+9), nil), maxMemos+9)
}

func TestGRPCRoutesLackAWritePermissionThatAnyNameServerHasWiped(t *testing.T) {
	theirs := new(namesrv.Registry)
	_, n := member(t, "a", wiretest.Serve(t, newNameServer(t, theirs)))
	for topic, registry := range map[string]*namesrv.Registry{"shared": theirs, "orders": n.Registry} {
		registry.SetWritable("a", false)
		route, _, err := n.GRPCRoute(t.Context(), topic)
		st.Must(t, err)
		st.WantEqual(t, "the permission of "+topic, route.Queues[0].Perm, catalog.Read)
		registry.SetWritable("a", true)
	}
}
