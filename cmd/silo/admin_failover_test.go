package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/silo/silo/broker"
	"github.com/silo/silo/internal/cli/admin"
	"github.com/silo/silo/internal/server/api"
	"github.com/silo/silo/internal/server/controller"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/remoting"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/test/wiretest"
)

// underController returns the lines of a broker.conf with which no broker is taken for dead on a busy machine.
func underController(addr string) string {
	return "enableControllerMode=true\ncontrollerAddr=" + addr + "\nbrokerHeartbeatInterval=50\n" +
		"slaveTimeout=20000\nhaMaxTimeSlaveNotCatchup=20000\ncontrollerHeartBeatTimeoutMills=20000\n"
}

// controller runs a controller at $controller. Its brokers take $controlled as an argument.
func startController(ts *testscript.TestScript, _ bool, _ []string) {
	c, err := remoting.StartController(context.Background(), controller.Config{Memory: controller.NewMemory(), Listen: "127.0.0.1:0"})
	ts.Check(err)
	ts.Defer(func() { ts.Check(c.Close()) })
	ts.Setenv("controller", c.Addr())
	ts.Setenv("controlled", underController(c.Addr()))
}

// A pair is two brokers under a controller, of which the first is the master at first.
type pair struct {
	*testing.T
	brokers        []*broker.Broker
	client         *admin.Client
	stopController func() error
}

func startPair(t *testing.T) *pair {
	c, err := remoting.StartController(t.Context(), controller.Config{Memory: controller.NewMemory(), Listen: "127.0.0.1:0"})
	st.Must(t, err)
	t.Cleanup(func() { st.Must(t, c.Close()) })
	p := &pair{T: t, client: admin.New(admin.Config{Timeout: st.Patience}), stopController: c.Close}
	t.Cleanup(p.client.Close)
	conf := coretest.BaseConf + underController(c.Addr()) + "haListenPort=0\n"
	for size := 1; size <= 2; size++ {
		path := filepath.Join(t.TempDir(), "broker.conf")
		st.WriteFile(t, path, conf)
		b, err := broker.Start(t.Context(), broker.Config{
			Dir: t.TempDir(), ConfigFile: path, Topics: []string{st.Orders.Topic}, Listen: "127.0.0.1:0", NamesrvListen: "127.0.0.1:0", HTTP: "127.0.0.1:0",
		})
		st.Must(t, err)
		t.Cleanup(func() { st.Must(t, b.Close()) })
		p.brokers, conf = append(p.brokers, b), conf+"namesrvAddr="+b.NamesrvAddr()+"\n"
		p.awaitSet(p.brokers[0], size)
	}
	return p
}

func (p *pair) awaitSet(master *broker.Broker, size int) {
	st.Eventually(p, fmt.Sprint("an in-sync set of ", size), func() bool {
		f, _ := p.client.Failover(p.Context(), admin.Broker{Addr: master.Addr()})
		return f.IsMaster && len(f.InSyncSet) == size
	})
}

func (p *pair) failover(args ...string) (string, error) {
	output, err := exec.Command("silo", append([]string{"admin", "failover", "--namesrv", p.brokers[0].NamesrvAddr()}, args...)...).CombinedOutput()
	return string(output), err
}

// keepSending sends to both brokers in turn. stop returns the bodies that were acknowledged.
func (p *pair) keepSending(count *atomic.Int64) (stop func() []string) {
	var senders sync.WaitGroup
	var stopping atomic.Bool
	var mu sync.Mutex
	var acknowledged []string
	for sender := range 4 {
		senders.Go(func() {
			client := admin.New(admin.Config{Timeout: st.Patience})
			defer client.Close()
			for i, at := 0, 0; !stopping.Load(); i++ {
				body := fmt.Sprint(sender, "-", i)
				if _, err := client.Ask(context.Background(), p.brokers[at].Addr(), wiretest.Send(st.Orders, body)); err != nil {
					at = 1 - at
					time.Sleep(time.Millisecond) // leaves the processors to the election
					continue
				}
				mu.Lock()
				acknowledged = append(acknowledged, body)
				mu.Unlock()
				count.Add(1)
			}
		})
	}
	stop = func() []string {
		stopping.Store(true)
		senders.Wait()
		return acknowledged
	}
	p.Cleanup(func() { stop() })
	return stop
}

func TestASwitchUnderLoadKeepsEveryAcknowledgedSend(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	var count atomic.Int64
	stop := p.keepSending(&count)
	awaitSends := func() {
		want := count.Load() + 50
		st.Eventually(t, "more sends", func() bool { return count.Load() >= want })
	}
	for round, id := range []int{2, 1} {
		awaitSends()
		output, err := p.failover("switch", "broker-a", "--yes")
		if want := fmt.Sprintf("broker %d at %s is the master, in epoch %d", id, p.brokers[id-1].Addr(), round+2); err != nil || !strings.Contains(output, want) {
			t.Fatalf("got %v and %q; want %q", err, output, want)
		}
		p.awaitSet(p.brokers[id-1], 2)
	}
	awaitSends()
	acknowledged, stored := stop(), map[string]bool{}
	for _, r := range st.ReadQueue(t, p.brokers[0].Store(), st.Orders) {
		stored[string(r.Body)] = true
	}
	for _, body := range acknowledged {
		if !stored[body] {
			t.Errorf("the master lacks %s, which was acknowledged", body)
		}
	}

	response, err := http.Get("http://" + p.brokers[0].HTTPAddr() + "/metrics")
	st.Must(t, err)
	metrics, err := io.ReadAll(response.Body)
	st.Must(t, err)
	st.Must(t, response.Body.Close())
	for _, want := range []string{"silo_is_master 1", "silo_master_id 1", "silo_master_epoch 3", "silo_in_sync_replicas 2", "silo_controller_reached 1"} {
		st.WantEqual(t, "whether the metrics have "+want, strings.Contains(string(metrics), "\n"+want+"\n"), true)
	}
}

func TestWithoutAControllerASwitchIsRefusedBeforeTheDrain(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	st.Must(t, p.stopController())
	st.Eventually(t, "the warning", func() bool {
		output, err := p.failover("status", "--broker", p.brokers[0].Addr())
		return err == nil && strings.Contains(output, "can't change: no controller that leads is reached")
	})
	if output, err := p.failover("switch", "broker-a", "--yes"); err == nil || !strings.Contains(output, "start a majority of the controllers") {
		t.Fatalf("got %v and %q; want a refusal with its cure", err, output)
	}
	wiretest.Dial(t, p.brokers[0].Addr()).Ask(wiretest.Send(st.Orders, "still taken")).WantSuccess()
}

func TestTheStatusOfAMixedGroup(t *testing.T) {
	t.Parallel()
	java := wiretest.Serve(t, wire.NewServer(wire.Config{Handler: func(r *wire.Request) (wire.Reply, error) {
		if r.Code != wire.BrokerEpochs {
			return wire.Reply{}, wire.Errorf(wire.NotSupported, " request type %d not supported", r.Code)
		}
		return wire.Reply{Body: []byte(`{"brokerId":0,"brokerName":"a","epochList":[{"endOffset":9223372036854775807,"epoch":4,"startOffset":0}],"maxOffset":700}`)}, nil
	}}))
	m := &adminApp{client: admin.New(admin.Config{Timeout: st.Patience})}
	defer m.client.Close()
	master := admin.Broker{Name: "a", Addr: java}
	told, err := m.client.Failover(t.Context(), master)
	st.Must(t, err)
	replica := core.FailoverView{Membership: core.Membership{BrokerID: 1, MasterID: 2, MasterAddr: java, MasterEpoch: 4, InSyncSet: []int64{1, 2}}, LogEnd: 600}

	rows, err := json.Marshal(m.groupRows([]failoverAnswer{{From: master, Value: told}, {From: admin.Broker{Name: "a", ID: 1}, Value: admin.Failover{FailoverView: replica}}}))
	st.Must(t, err)
	st.WantEqual(t, "the rows", string(rows),
		`[{"brokerId":1,"state":"ok","role":"replica","masterEpoch":4,"inSync":true,"logEnd":600,"confirmOffset":0,"behindBytes":100},`+
			`{"brokerId":2,"state":"up","role":"master","masterEpoch":4,"inSync":true,"logEnd":700,"epochs":[{"epoch":4,"startOffset":0}]}]`)
}

func TestASwitchWhoseAnswerIsLostAsksTheNewMaster(t *testing.T) {
	t.Parallel()
	answer := func(view core.FailoverView) (wire.Reply, error) {
		body, err := json.Marshal(view)
		return wire.Reply{Body: body}, err
	}
	for _, test := range []struct {
		elected       bool
		timeout, want string
	}{{true, "1m", `"outcome":"switched","brokerId":2,"masterEpoch":8`}, {false, "1s", `"outcome":"unknown"`}} {
		successor := wiretest.Serve(t, wire.NewServer(wire.Config{Handler: func(*wire.Request) (wire.Reply, error) {
			return answer(core.FailoverView{IsMaster: test.elected, Membership: core.Membership{MasterEpoch: 8}})
		}}))
		master := wiretest.Serve(t, wire.NewServer(wire.Config{Handler: func(r *wire.Request) (wire.Reply, error) {
			if r.Fields.Get(remoting.OperationField) == api.ShowFailover.Name {
				return answer(core.FailoverView{BrokerName: "a", Membership: core.Membership{MasterEpoch: 7, MasterID: 2, MasterAddr: successor}})
			} else if !strings.Contains(string(r.Body), "dryRun") {
				r.Peer.Close()
			}
			return wire.Reply{Body: []byte(`{"masterId":2}`)}, nil
		}}))
		output, err := exec.Command("silo", "admin", "failover", "switch", "a", "--yes", "--json", "--broker", master, "--timeout", test.timeout).Output()
		if (err == nil) != test.elected || !strings.Contains(string(output), test.want) {
			t.Errorf("got %v and %s; want %s", err, output, test.want)
		}
	}
}
