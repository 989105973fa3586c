package remoting

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/namesrv"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/vfs"
)

// nameFixture is a name server whose own broker, "own", has the topic orders.
type nameFixture struct {
	*testing.T
	*nameServer
	peer *wire.Peer // which requests come from
}

var ownBroker = namesrv.Broker{Cluster: "east", Name: "own", Addr: "own:1", HAAddr: "own:2"}

func startNameServer(t *testing.T, path string) *nameFixture {
	s := &nameServer{registry: new(namesrv.Registry), authorize: func(*wire.Request) error { return nil }}
	s.listLeaseTopics = func(context.Context, string) {}
	var err error
	if s.values, err = namesrv.OpenValues(checkpoint.Dir{FS: vfs.OS, Path: path}); err != nil {
		t.Fatal(err)
	}
	if _, err := s.registry.Register(ownBroker, nil, tableOf("orders"), true); err != nil {
		t.Fatal(err)
	}
	return &nameFixture{t, s, new(wire.Peer)}
}

func tableOf(topics ...string) catalog.TopicTable {
	table := catalog.TopicTable{Version: catalog.DataVersion{Counter: 7}, Topics: map[string]catalog.Topic{}}
	for _, name := range topics {
		table.Topics[name] = catalog.NewTopic(name, 4)
	}
	return table
}

// ask takes fields as "name=value name=value", and returns the answer's fields and body, or its error, as text.
func (f *nameFixture) ask(code wire.Code, fields string, body any) string {
	r := &wire.Request{Peer: f.peer, Command: wire.Command{Code: code}}
	for field := range strings.FieldsSeq(fields) {
		name, value, _ := strings.Cut(field, "=")
		r.Fields = append(r.Fields, wire.Text(name, value))
	}
	if body != nil {
		r.Body = Encode(body)
	}
	reply, err := f.dispatch(r)
	if err != nil {
		return fmt.Sprintf("error %d: %v", codeOf(err), err)
	}
	return fmt.Sprintf("ok %v %s", reply.Fields, reply.Body)
}

func (f *nameFixture) join(fields string, topics ...string) string {
	return f.ask(wire.RegisterBroker, fields, Registration{Table: tableOf(topics...)})
}

func (f *nameFixture) routeOf(topic string) string { return f.ask(wire.Route, "topic="+topic, nil) }

func (f *nameFixture) want(got string, parts ...string) {
	f.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			f.Errorf("got %.500s, want %s in it", got, part)
		}
	}
}

// The name server's documented limits.
const (
	heartbeatTimeout = 2 * time.Minute
	maxBrokers       = 1024
	maxValuesBytes   = 4 << 20
)

const other = "clusterName=west brokerName=other brokerId=0 brokerAddr=other:1"

func TestRoutesSpanBrokers(t *testing.T) {
	f := startNameServer(t, t.TempDir())
	f.want(f.join(other, "orders"), "ok")
	f.want(f.join(other, "audit"), "ok") // only what has changed
	f.want(f.routeOf("orders"), `{0:"own:1"}`, `{0:"other:1"}`, `{"brokerName":"other","perm":6,"readQueueNums":4,`)
	f.want(f.routeOf("orders acceptStandardJsonOnly=true"), `{"0":"own:1"}`)
	f.want(f.routeOf("absent"), "error 17")
	f.want(f.ask(wire.TopicList, "", nil), `["audit","orders"]`)
	f.want(f.ask(wire.TopicsOfCluster, "cluster=east", nil), `["orders"]`)
	f.want(f.ask(wire.ClusterInfo, "", nil), `"east":["own"]`, `"west":["other"]`)

	f.want(f.ask(wire.DeleteRoute, "topic=audit clusterName=east", nil), "ok")
	f.want(f.routeOf("audit"), "other:1")
	f.want(f.ask(wire.DeleteRoute, "topic=orders", nil), "ok")
	f.want(f.routeOf("orders"), `"brokerDatas":[{"brokerAddrs":{0:"own:1"},"brokerName":"own","cluster":"east"}]`)
}

func TestAReplicaLearnsItsMasterAndAddsNoTopic(t *testing.T) {
	f := startNameServer(t, t.TempDir())
	f.want(f.join("clusterName=east brokerName=own brokerId=1 brokerAddr=replica:1", "stale"), "{masterAddr own:1}", "{haServerAddr own:2}")
	f.want(f.ask(wire.BrokerMembers, "clusterName=east brokerName=own", nil), `{0:"own:1",1:"replica:1"}`)
	f.want(f.routeOf("stale"), "error 17")
}

func TestAPromotedReplicaIsListedOnce(t *testing.T) {
	f := startNameServer(t, t.TempDir())
	f.join("clusterName=west brokerName=other brokerId=1 brokerAddr=other:1")
	f.join(other, "audit")
	f.want(f.routeOf("audit"), `{0:"other:1"}`)
}

func TestOnlyOtherBrokersLeave(t *testing.T) {
	for name, leave := range map[string]func(*nameFixture){
		"unregistered": func(f *nameFixture) {
			f.ask(wire.UnregisterBroker, other, nil)
			f.ask(wire.UnregisterBroker, "brokerName=own brokerAddr=own:1", nil)
		},
		"disconnected": func(f *nameFixture) { f.registry.Disconnect(f.peer) },
		"silent":       func(f *nameFixture) { time.Sleep(heartbeatTimeout + time.Second); f.registry.Expire() },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := startNameServer(t, t.TempDir())
				f.join(other, "audit")
				f.want(f.routeOf("audit"), "other:1")
				leave(f)
				f.want(f.routeOf("audit"), "error 17")
				f.want(f.routeOf("orders"), "own:1")
			})
		})
	}
}

func TestSignsOfLifeKeepABroker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startNameServer(t, t.TempDir())
		f.want(f.ask(wire.CompareVersion, other, tableOf().Version), "{changed true}")
		f.join(other, "audit")
		for _, code := range []wire.Code{wire.BrokerHeartbeat, wire.CompareVersion} {
			time.Sleep(heartbeatTimeout + time.Second)
			f.ask(code, other, tableOf().Version)
			f.registry.Expire()
			f.want(f.routeOf("audit"), "other:1")
		}
		f.want(f.ask(wire.CompareVersion, other, tableOf().Version), "{changed false}")
		f.want(f.ask(wire.CompareVersion, other, catalog.DataVersion{Counter: 8}), "{changed true}")
	})
}

func TestBadRegistrationsChangeNothing(t *testing.T) {
	f := startNameServer(t, t.TempDir())
	before := f.ask(wire.ClusterInfo, "", nil)
	for fields, reason := range map[string]string{
		"clusterName=east brokerName=own brokerId=0 brokerAddr=other:1": "its own brokerName or brokerId",
		"clusterName=east brokerName=own brokerId=1 brokerAddr=own:1":   "its own brokerIP1 or listenPort",
		"clusterName=west brokerName=other brokerId=0":                  "brokerAddr",
		other + " compressed=true":                                      "compressedRegister=false",
		other + " bodyCrc32=1":                                          "CRC",
	} {
		f.want(f.join(fields, "audit"), "error", reason)
		f.want(f.ask(wire.ClusterInfo, "", nil), before)
	}
}

func TestBrokersAreBounded(t *testing.T) {
	f := startNameServer(t, t.TempDir())
	join := func(i int) string {
		return f.join(fmt.Sprintf("clusterName=c brokerName=b%d brokerId=0 brokerAddr=b%d:1", i, i))
	}
	for i := 1; i < maxBrokers; i++ {
		f.want(join(i), "ok")
	}
	f.want(join(maxBrokers), "1024 brokers")
	f.want(join(1), "ok")
	f.registry.Disconnect(f.peer)
	f.want(join(maxBrokers), "ok")
}

func TestValuesOutliveTheServer(t *testing.T) {
	path := t.TempDir()
	f := startNameServer(t, path)
	f.want(f.ask(wire.DeleteValue, "namespace=n key=absent", nil), "ok")
	f.want(f.ask(wire.PutValue, "namespace=n key=kept value=1", nil), "ok")
	f.want(f.ask(wire.PutValue, "namespace=n key=gone value=2", nil), "ok")
	f.want(f.ask(wire.DeleteValue, "namespace=n key=gone", nil), "ok")
	f.want(f.ask(wire.PutValue, "namespace=n key=kept", nil), "error", "value")
	f.want(f.ask(wire.PutValue, "namespace=n key=kept value="+strings.Repeat("x", maxValuesBytes), nil), "delete some")
	for _, f := range []*nameFixture{f, startNameServer(t, path)} {
		f.want(f.ask(wire.GetValue, "namespace=n key=kept", nil), "{value 1}")
		f.want(f.ask(wire.GetValue, "namespace=n key=gone", nil), "error 22")
	}
}

func TestOnlyChangesNeedAuthorization(t *testing.T) {
	f := startNameServer(t, t.TempDir())
	f.authorize = func(*wire.Request) error { return core.ErrDenied }
	for code := range nameChanges {
		f.want(f.ask(code, other+" topic=orders namespace=n key=k value=v", nil), "error 16")
	}
	f.want(f.routeOf("orders"), "own:1")
	f.want(f.ask(9999, "", nil), "error 3", "9999")
}

func TestRoutesFollowTheBrokers(t *testing.T) {
	f := startNameServer(t, t.TempDir())
	const replica = "clusterName=west brokerName=other brokerId=1 brokerAddr=replica:1"
	f.join(replica, "audit", "template")
	f.want(f.routeOf("audit"), `{1:"replica:1"}`)
	f.join(replica) // one that has copied nothing yet
	f.want(f.routeOf("audit"), `{1:"replica:1"}`)

	f.join(other, "audit", "ledger")
	f.want(f.routeOf("template"), "error 17")
	f.join(other+" "+WholeField+"=true", "audit")
	f.want(f.routeOf("ledger"), "error 17")
	f.want(f.routeOf("audit"), `{0:"other:1",1:"replica:1"}`)

	f.registry.UpdateOwn(ownBroker, []string{"orders", "fresh"}, tableOf("fresh"))
	f.want(f.routeOf("orders"), "error 17")
	f.want(f.routeOf("fresh"), "own:1")
}

func TestAClientCanKeepToItsZone(t *testing.T) {
	f := startNameServer(t, t.TempDir())
	f.join(other+" __ZONE_NAME=z1", "orders")
	f.want(f.routeOf("orders __ZONE_NAME=z1"), "own:1", "other:1")
	f.want(f.routeOf("orders __ZONE_NAME=Z1 __ZONE_MODE=true"), `"brokerDatas":[{"brokerAddrs":{0:"other:1"},"brokerName":"other","cluster":"west"}]`)
}

func TestARegistrationIsBounded(t *testing.T) {
	f := startNameServer(t, t.TempDir())
	f.want(f.ask(wire.RegisterBroker, other, object{"unknown": make([]struct{}, maxObjects)}), "error 29", "170000 objects")
}

func TestAWipedWritePermissionLastsUntilTheTopicIsRegisteredAnew(t *testing.T) {
	f := startNameServer(t, t.TempDir())
	f.join(other, "a", "b")
	f.want(f.ask(wire.WipeWritePerm, "brokerName=absent", nil), "wipeTopicCount 0")
	f.want(f.ask(wire.WipeWritePerm, "brokerName=other", nil), "wipeTopicCount 2")
	f.want(f.routeOf("a"), `"perm":4`)
	f.want(f.routeOf("orders"), `"perm":6`)

	f.join(other+" siloWholeTable=true", "a", "b") // as every 30 seconds
	f.want(f.routeOf("a"), `"perm":4`)
	changed := tableOf("a")
	changed.Version.Counter++
	f.ask(wire.RegisterBroker, other, Registration{Table: changed})
	f.want(f.routeOf("a"), `"perm":6`)
	f.want(f.routeOf("b"), `"perm":4`)
	f.want(f.ask(wire.AddWritePerm, "brokerName=other", nil), "addTopicCount 2")
	f.want(f.routeOf("b"), `"perm":6`)

	f.ask(wire.WipeWritePerm, "brokerName=own", nil)
	f.registry.UpdateOwn(ownBroker, []string{"new"}, tableOf("new"))
	f.want(f.routeOf("orders"), `"perm":4`)
	f.registry.UpdateOwn(ownBroker, []string{"orders"}, tableOf("orders"))
	f.want(f.routeOf("orders"), `"perm":6`)
}

func TestTheListsThatToolsAskTheNameServerFor(t *testing.T) {
	f := startNameServer(t, t.TempDir())
	f.join("clusterName=west brokerName=remote brokerAddr=remote:1 brokerId=0")
	for flag, topic := range []string{"plain", "unit", "sub", "both"} {
		f.want(f.ask(wire.RegisterTopic, "topic="+topic, namesrv.Route{Queues: []namesrv.Queues{{BrokerName: "remote", Perm: 6, SysFlag: flag}}}), "ok")
	}
	f.want(f.ask(wire.RegisterTopic, "topic=t", namesrv.Route{Queues: []namesrv.Queues{{BrokerName: "absent"}}}), "error 29", "absent")
	f.want(f.ask(wire.UnitTopics, "", nil), `["both","unit"]`)
	f.want(f.ask(wire.UnitSubTopics, "", nil), `["both","sub"]`)
	f.want(f.ask(wire.OnlyUnitSubTopics, "", nil), `["sub"]`)
	f.want(f.ask(wire.SystemTopics, "", nil), `{"brokerAddr":"own:1","topicList":["east","own","remote","west"]}`)

	f.want(f.ask(wire.ValuesOfNamespace, "namespace=n", nil), "error 22")
	f.ask(wire.PutValue, "namespace=n key=k value=v", nil)
	f.want(f.ask(wire.ValuesOfNamespace, "namespace=n", nil), `{"table":{"k":"v"}}`)
}
