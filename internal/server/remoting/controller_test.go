package remoting

import (
	"fmt"
	"log/slog"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/silo/silo/internal/server/controller"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/test/hooks"
	"github.com/silo/silo/internal/test/simnet"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/test/wiretest"
)

func groupRequest(code wire.Code, body string, fields ...any) wire.Command {
	return wiretest.Request(code, body, append([]any{"clusterName", "c", "brokerName", "a"}, fields...)...)
}

func serveController(t *testing.T) string {
	c, err := StartController(t.Context(), controller.Config{Memory: controller.NewMemory(), Listen: "127.0.0.1:0"})
	st.Must(t, err)
	t.Cleanup(func() { st.Must(t, c.Close()) })
	return c.Addr()
}

// joinGroup registers a broker, and returns its heartbeat connection.
func joinGroup(t *testing.T, controllerAddr string, id int, address string, silo bool) *wiretest.Client {
	c := wiretest.Dial(t, controllerAddr)
	c.Ask(groupRequest(wire.NextBrokerID, "")).WantSuccess().WantField("nextBrokerId", id)
	c.Ask(groupRequest(wire.ApplyBrokerID, "", "appliedBrokerId", id, "registerCheckCode", "former:1;5")).WantSuccess()
	c.Ask(groupRequest(wire.RegisterAtController, "", "brokerId", id, "brokerAddress", address)).WantSuccess().WantText(`"syncStateSet":[`)
	c.Ask(groupRequest(wire.BrokerHeartbeat, "", "brokerId", id, "heartbeatTimeoutMills", 600_000, wire.SiloBrokerField, silo)).WantSuccess()
	return c
}

func TestAGroupsLifeAtAController(t *testing.T) {
	addr := serveController(t)
	announced := make(chan GroupMaster, 8)
	javaAddr := wiretest.Serve(t, wire.NewServer(wire.Config{Handler: func(r *wire.Request) (reply, error) {
		announced <- ReadGroupMaster(r.Fields)
		return reply{}, nil
	}}))
	tool := wiretest.Dial(t, addr)
	st.WantEqual(t, "the metadata", ReadControllerMetadata(tool.Ask(wire.Command{Code: wire.ControllerMetadata}).Fields),
		ControllerMetadata{"silo", "n0", addr, true, []ControllerPeer{{"n0", addr}}})
	tool.Ask(groupRequest(wire.ReplicaInfo, "")).Want(wire.UnknownBrokerName, "")

	one, two := joinGroup(t, addr, 1, "one:1", true), joinGroup(t, addr, 2, javaAddr, false)
	one.Ask(groupRequest(wire.ElectMaster, "", "brokerId", 1)).WantSuccess().WantField("masterAddress", "one:1").
		WantText(`"brokerAddrs":{"1":"one:1","2":"` + javaAddr + `"}`)
	two.Ask(groupRequest(wire.ElectMaster, "", "brokerId", 2)).Want(wire.MasterStillExists, "").WantField("masterBrokerId", 1).WantText(`{"syncStateSet":[1]}`)
	one.Await(wire.RoleChanged).WantField("masterEpoch", 1).WantField("syncStateSetEpoch", 1)
	st.WantEqual(t, "the announcement", <-announced, GroupMaster{1, "one:1", 1})

	alter := func(set string, setEpoch int, fields ...any) wiretest.Frame {
		body := fmt.Sprintf(`{"syncStateSet":%s,"syncStateSetEpoch":%d}`, set, setEpoch)
		return one.Ask(groupRequest(wire.AlterInSyncSet, body, append([]any{"masterBrokerId", 1, "masterEpoch", 1}, fields...)...))
	}
	alter("[1]", 1).Want(wire.AlterInSyncSetRefused, "already")
	alter("[1,2]", 1, "masterBrokerId", 2).Want(wire.InvalidMaster, "")
	alter("[1,2]", 1, "masterEpoch", 2).Want(wire.FencedMasterEpoch, "")
	alter("[1,2]", 0).Want(wire.FencedSetEpoch, "")
	alter("[1,3]", 1).Want(wire.InvalidReplicas, "")
	tool.Ask(groupRequest(wire.ElectMaster, "", "brokerId", 2, "designateElect", true)).Want(wire.ElectionFailed, "not in the in-sync set")
	alter("[2,1]", 1).WantSuccess().WantField("newSyncStateSetEpoch", 2).WantText(`{"syncStateSet":[1,2],"syncStateSetEpoch":2}`)

	tool.Ask(groupRequest(wire.ElectMaster, "", "brokerId", 2, "designateElect", true)).WantSuccess().WantField("masterEpoch", 2)
	one.Await(wire.Drain).WantField("masterEpoch", 1)
	st.WantEqual(t, "the announcement", <-announced, GroupMaster{2, javaAddr, 2})

	two.Peer.Close()
	st.Eventually(t, "the master is cleared", func() bool {
		return ReadGroupMaster(tool.Ask(groupRequest(wire.ReplicaInfo, "")).Fields) == GroupMaster{Epoch: 3}
	})
	tool.Ask(groupRequest(wire.ElectMaster, "", "brokerId", -1)).Want(wire.MasterNotAvailable, "")
	tool.Ask(wiretest.Request(wire.InSyncSets, `["a","b"]`)).WantText(`{"replicasInfoTable":{"a":{"masterEpoch":3,"syncStateSetEpoch":3,` +
		`"inSyncReplicas":[{"brokerName":"a","brokerId":2,"brokerAddress":"` + javaAddr + `","alive":false}],` +
		`"notInSyncReplicas":[{"brokerName":"a","brokerId":1,"brokerAddress":"one:1","alive":true}]}}}`)

	tool.Ask(wiretest.Request(wire.UpdateControllerConfig, "enableElectUncleanMaster=true\n")).WantSuccess()
	tool.Ask(wire.Command{Code: wire.ControllerConfig}).WantText("enableElectUncleanMaster=true\n")
	st.Eventually(t, "an unclean election", func() bool { return ReadGroupMaster(tool.Ask(groupRequest(wire.ReplicaInfo, "")).Fields).ID == 1 })
	tool.Ask(groupRequest(wire.CleanBrokerData, "", "brokerControllerIdsToClean", "1;2")).Want(wire.CleanRefused, "alive")
	tool.Ask(groupRequest(wire.CleanBrokerData, "", "brokerControllerIdsToClean", "2")).WantSuccess()
	tool.Ask(groupRequest(wire.RegisterAtController, "", "brokerId", 2, "brokerAddress", "h:1")).Want(wire.BrokerNotRegistered, "brokerIdentity")
}

func TestAControllerRefusesByName(t *testing.T) {
	c := wiretest.Dial(t, serveController(t))
	c.Ask(wire.Command{Code: wire.Route}).Want(wire.NotSupported, "name server")
	c.Ask(wire.Command{Code: wire.BrokerEpochs}).Want(wire.NotSupported, "broker's address")
	c.Ask(wire.Command{Code: firstJRaftCode}).Want(wire.NotSupported, "jRaft")
	c.Ask(wiretest.Request(wire.UpdateControllerConfig, "controllerStorePath=/x")).Want(wire.NotSupported, "controllerStorePath")
	c.Ask(wiretest.Request(wire.UpdateControllerConfig, "enableElectUncleanMaster=yes")).Want(wire.InvalidRequest, "true or false")
	c.Ask(wiretest.Request(wire.InSyncSets, "{")).Want(wire.InvalidRequest, "JSON list")
	c.Ask(groupRequest(wire.CleanBrokerData, "", "brokerControllerIdsToClean", ";")).Want(wire.CleanRefused, "1;2")
	c.Ask(groupRequest(wire.ApplyBrokerID, "", "appliedBrokerId", 2, "registerCheckCode", "h:1;5")).Want(wire.BrokerIDTaken, "")
	c.Ask(groupRequest(wire.ApplyBrokerID, "", "brokerName", "a\n", "appliedBrokerId", 1, "registerCheckCode", "h:1;5")).Want(wire.InvalidRequest, "no name")
	for code := range controllerHandlers {
		if answer := c.Ask(wire.Command{Code: code}); answer.Code < 0 {
			t.Errorf("request %d without fields: %s", code, answer.Remark)
		}
	}
}

func TestThreeControllersAndWhomTheyTrust(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network, log := simnet.New(1, time.Millisecond), new(st.LogLines)
		peers := []string{"10.0.0.1:9878", "10.0.0.2:9878", "10.0.0.3:9878"}
		start := func(address string, peers ...string) *Controller {
			process := network.Start(netip.MustParseAddrPort(address).Addr())
			c, err := StartController(hooks.WithNetwork(t.Context(), process), controller.Config{
				Memory: controller.NewMemory(), Listen: "0.0.0.0:9878", Peers: peers,
				Allow: []netip.Prefix{netip.MustParsePrefix("10.0.1.0/24")}, Logger: slog.New(slog.NewTextHandler(log, nil)),
			})
			st.Must(t, err)
			t.Cleanup(func() { st.Must(t, c.Close()) })
			return c
		}
		from := func(host string) func(string, wire.Command) *wire.Command {
			client := wire.NewServer(wire.Config{Network: network.Start(netip.MustParseAddr(host))})
			t.Cleanup(client.Close)
			return func(address string, request wire.Command) *wire.Command {
				peer, err := client.Dial(t.Context(), address, nil)
				st.Must(t, err)
				answer, _ := peer.Ask(t.Context(), request)
				return answer
			}
		}
		nodes := map[string]*Controller{}
		for _, address := range peers {
			nodes[address] = start(address, peers...)
		}
		ask, metadata := from("10.0.1.7"), wire.Command{Code: wire.ControllerMetadata}
		// roles returns the leader, and a follower that knows it.
		roles := func() (leader, follower string) {
			st.Eventually(t, "a follower knows the leader", func() bool {
				for follower = range nodes {
					leader = ReadControllerMetadata(ask(follower, metadata).Fields).LeaderAddress
					if nodes[leader] != nil && leader != follower {
						return true
					}
				}
				return false
			})
			return leader, follower
		}
		leader, follower := roles()
		st.WantEqual(t, "a follower's answer", ask(follower, groupRequest(wire.NextBrokerID, "")).Code, wire.NotLeader)
		st.Must(t, ask(follower, wiretest.Request(wire.UpdateControllerConfig, "enableElectUncleanMaster=true")).Err())
		st.Must(t, nodes[leader].Close())
		delete(nodes, leader)
		leader, _ = roles()
		st.Must(t, ask(leader, groupRequest(wire.NextBrokerID, "")).Err())
		st.WantEqual(t, "the settings", nodes[leader].Settings().ElectUnclean, true)

		stranger := from("10.0.2.7")
		for range 2 {
			if stranger(leader, metadata) != nil {
				t.Error("an address that is not allowed got an answer")
			}
		}
		st.WantEqual(t, "refusals in the log", len(log.Containing("add it to --allow")), 1)
		start("10.0.1.8:9878", "10.0.1.8:9878", leader) // allowed as a broker, but no peer
		st.WantEqual(t, "refusals in the log", len(log.Containing("not in --peers")), 1)
	})
}
