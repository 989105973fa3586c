package broker

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/server/controller"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/remoting"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/test/hooks"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/test/wiretest"
	"github.com/silo/silo/internal/vfs"
)

// testGroup is brokers under one controller.
type testGroup struct {
	*testing.T
	controller string
	stop       func() error // stops the controller
}

func newGroup(t *testing.T) *testGroup {
	c, err := remoting.StartController(t.Context(), controller.Config{Memory: controller.NewMemory(), Listen: "127.0.0.1:0"})
	st.Must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return &testGroup{t, c.Addr(), c.Close}
}

// config returns that of a new broker, whose log is in logged.
func (g *testGroup) config(lines ...string) (config Config, logged *logs) {
	config, logged = configured(g.T, append([]string{
		"enableControllerMode=true", "controllerAddr=" + g.controller,
		"slaveTimeout=20000", "haMaxTimeSlaveNotCatchup=20000", "controllerHeartBeatTimeoutMills=20000",
	}, lines...)...), new(logs)
	config.Logger = logged.logger()
	g.Cleanup(func() {
		if g.Failed() {
			g.Log(config.Dir, "\n", logged)
		}
	})
	return config, logged
}

// join starts a broker, and waits until the in-sync set has that size.
func (g *testGroup) join(size int, lines ...string) (*Broker, Config) {
	config, _ := g.config(lines...)
	b := start(g.T, config)
	g.awaitSet(b, size)
	return b, config
}

func failoverOf(b *Broker) *core.Failover { return b.current.Load().core.FailoverState() }

func (g *testGroup) awaitSet(b *Broker, size int) {
	g.Helper()
	st.Eventually(g, fmt.Sprint("an in-sync set of ", size), func() bool {
		f := failoverOf(b)
		return f.Problem == nil && len(f.InSync) == size && slices.Contains(f.InSync, f.BrokerID)
	})
}

func (g *testGroup) awaitProblem(b *Broker, words string) {
	g.Helper()
	st.Eventually(g, "the problem "+words, func() bool { return strings.Contains(fmt.Sprint(failoverOf(b).Problem), words) })
}

func (g *testGroup) send(b *Broker, body string) wiretest.Frame {
	return wiretest.Dial(g.T, b.Addr()).Ask(wiretest.Send(orders, body))
}

func (g *testGroup) awaitBodies(b *Broker, want ...string) {
	g.Helper()
	st.Eventually(g, fmt.Sprint("the messages ", want), func() bool {
		page, _ := b.Store().Get(g.Context(), orders, 0, nil)
		return slices.EqualFunc(page.Records, want, func(r silo.Record, body string) bool { return string(r.Body) == body })
	})
}

func (g *testGroup) elect(b *Broker) {
	g.Helper()
	_, err := b.member.Elect(g.Context(), failoverOf(b).BrokerID)
	st.Must(g, err)
	st.Eventually(g, "the switch", func() bool { f := failoverOf(b); return f.IsMaster && f.Problem == nil && f.MasterID == f.BrokerID })
}

func (g *testGroup) read(dir, name string) string {
	data, err := os.ReadFile(filepath.Join(dir, name))
	st.Must(g, err)
	return string(data)
}

func TestAReplicaTakesOverAndTheOldMasterFollowsIt(t *testing.T) {
	g := newGroup(t)
	a, configA := g.join(1)
	b, configB := g.join(2)
	g.send(a, "one").WantSuccess()
	g.send(b, "refused").Want(wire.ServiceNotAvailable, "replica")

	st.Must(t, a.Close())
	g.awaitSet(b, 1)
	g.send(b, "two").WantSuccess()
	a = start(t, configA)
	g.awaitSet(a, 2)
	g.awaitBodies(a, "one", "two")

	g.elect(a)
	g.awaitSet(b, 2)
	g.send(a, "three").WantSuccess()
	g.awaitBodies(b, "one", "two", "three")
	st.WantEqual(t, "the identity", g.read(configB.Dir, "brokerIdentity"), "DefaultCluster#broker-a#2")
	st.WantEqual(t, "the replica's epochs", g.read(configB.Dir, "epochFileCheckpoint"), g.read(configA.Dir, "epochFileCheckpoint"))
	ask(t, a.Addr(), wire.AllTopics, "").WantText("RMQ_SYS_TRANS_HALF_TOPIC")
	ask(t, b.Addr(), wire.BrokerEpochs, "").WantText(`"epoch":3`)
	for _, each := range []*Broker{b, a} {
		st.Must(t, each.Close())
	}
	st.WantVerified(t, configA.Dir)
	st.WantVerified(t, configB.Dir)
}

func TestAReplicaCountsUntilTheControllerHasRemovedIt(t *testing.T) {
	g := newGroup(t)
	a, _ := g.join(1, "slaveTimeout=100")
	b, _ := g.join(2)
	g.awaitSet(a, 2)
	st.Must(t, g.stop())
	st.Must(t, b.Close())

	g.send(a, "alone").Want(wire.ServiceNotAvailable, "have not confirmed")
	wiretest.Dial(t, a.Addr()).Ask(wiretest.Pull(orders, 0)).Want(wire.PullNotFound, "")
}

func TestRebuiltQueuesServeNothingUntilTheLogIsConfirmed(t *testing.T) {
	g := newGroup(t)
	a, config := g.join(1, "slaveTimeout=100")
	b, _ := g.join(2)
	g.awaitSet(a, 2)
	g.send(a, "both") // its confirmation may come after slaveTimeout
	g.awaitBodies(a, "both")
	st.Must(t, g.stop())
	st.Must(t, b.Close())
	at := int64(a.Store().Stats().Appended)
	g.send(a, "alone").Want(wire.ServiceNotAvailable, "have not confirmed")
	st.Must(t, a.Close())
	st.Must(t, os.RemoveAll(filepath.Join(config.Dir, "consumequeue")))

	client := wiretest.Dial(t, start(t, config).Addr())
	for _, read := range []wire.Command{
		wiretest.Pull(orders, 0),
		wiretest.Request(wire.ViewByID, "", "offset", at),
		wiretest.Request(wire.MaxOffset, "", "topic", orders.Topic, "queueId", orders.ID),
		wiretest.Request(wire.OffsetByTime, "", "topic", orders.Topic, "queueId", orders.ID, "timestamp", 0),
		wiretest.Request(wire.QueryByKey, "", "topic", orders.Topic, "key", "k", "maxNum", 1, "beginTimestamp", 0, "endTimestamp", 1),
	} {
		client.Ask(read).Want(wire.ServiceNotAvailable, "once a master has confirmed")
	}
}

// stallingFS makes each sync wait while stall is held.
type stallingFS struct {
	vfs.FS
	stall *sync.RWMutex
}

type stallingFile struct {
	vfs.File
	stall *sync.RWMutex
}

func (s stallingFS) Open(path string, mode vfs.Mode) (vfs.File, error) {
	file, err := s.FS.Open(path, mode)
	if err != nil {
		return nil, err
	}
	return stallingFile{file, s.stall}, nil
}

func (s stallingFile) Sync() error {
	s.stall.RLock()
	defer s.stall.RUnlock()
	return s.File.Sync()
}

// Producers take FLUSH_DISK_TIMEOUT for a success, but the replicas may not have the message.
func TestASendThatIsNotSyncedInTimeFails(t *testing.T) {
	g := newGroup(t)
	config, _ := g.config("flushDiskType=SYNC_FLUSH", "syncFlushTimeout=100")
	stall := new(sync.RWMutex)
	a := startWith(hooks.WithFS(t.Context(), stallingFS{vfs.OS, stall}), t, config)
	g.awaitSet(a, 1)
	stall.Lock()
	defer stall.Unlock()
	g.send(a, "stalled").Want(wire.ServiceNotAvailable, "has not synced")
}

func TestMinInSyncReplicasRefusesSendsToAMasterAlone(t *testing.T) {
	g := newGroup(t)
	a, _ := g.join(1, "minInSyncReplicas=2")
	g.send(a, "alone").Want(wire.ServiceNotAvailable, "in-sync replicas not enough")
	g.join(2)
	g.awaitSet(a, 2)
	g.send(a, "both").WantSuccess()
	g.awaitBodies(a, "both")
}

func TestARestartedMasterBeginsANewEpoch(t *testing.T) {
	g := newGroup(t)
	a, config := g.join(1)
	first := failoverOf(a).MasterEpoch
	st.Must(t, a.Close())
	a = start(t, config)
	g.awaitSet(a, 1)
	if epochs := failoverOf(a).Epochs; len(epochs) != 2 || epochs[1].Number <= first || epochs[1].Start == 0 {
		t.Fatalf("the epochs are %v; want a second one, after the first one's marker", epochs)
	}
}

// Nobody would confirm what it appends after that, so its stop would wait for slaveTimeout.
func TestAStoppingMasterAppendsNothingAfterItsHandover(t *testing.T) {
	g := newGroup(t)
	a, _ := g.join(1)
	b, _ := g.join(2)
	a.member.Close() // the first step of a stop
	g.awaitSet(b, 1)
	store := a.current.Load().running().Store
	end := store.Appended()
	if _, err := a.Store().Put(t.Context(), silo.Message{Queue: orders, Body: []byte("late")}); err == nil {
		t.Fatal("a put has succeeded")
	}
	st.WantEqual(t, "the end of the log", store.Appended(), end)
}

func TestAReplicaWithAnotherHistoryStopsAndKeepsItsLog(t *testing.T) {
	g := newGroup(t)
	a, _ := g.join(1)
	g.send(a, "one").WantSuccess()
	g.send(a, "two").WantSuccess()
	config, logged := g.config()
	store := st.OpenStore(t, config.Dir, &silo.Options{SegmentBytes: 1 << 20, QueueFileBytes: 20000, IndexSlots: 100, IndexEntries: 4000})
	st.MustPut(t, store, silo.Message{Queue: orders, Body: []byte("other")})
	st.Must(t, store.Close())

	b := start(t, config)
	st.Eventually(t, "the cure", func() bool { return logged.has("empty this replica's directory") })
	_, err := a.member.Elect(t.Context(), 2)
	st.WantError(t, err, silo.ErrInvalid, "does not elect broker 2")
	g.awaitBodies(b, "other")
}

func TestAnUncleanElectionCutsConfirmedMessagesIntoTheQuarantine(t *testing.T) {
	g := newGroup(t)
	a, configA := g.join(1)
	b, configB := g.join(2)
	g.send(a, "both").WantSuccess()
	st.Must(t, b.Close())
	g.awaitSet(a, 1)
	g.send(a, "only on the first").WantSuccess()
	st.Must(t, a.Close())

	ask(t, g.controller, wire.UpdateControllerConfig, "enableElectUncleanMaster=true").WantSuccess()
	b = start(t, configB)
	g.awaitSet(b, 1)
	g.send(b, "later").WantSuccess()
	a = start(t, configA)
	g.awaitSet(a, 2)
	g.awaitBodies(a, "both", "later")
	cut, _ := filepath.Glob(filepath.Join(configA.Dir, "silo/quarantine/*"))
	if len(cut) != 1 || !strings.Contains(g.read("", cut[0]), "only on the first") {
		t.Fatalf("the quarantine has %v; want the message that was cut", cut)
	}
	st.Must(t, a.Close())
	st.WantVerified(t, configA.Dir)
}

func TestAReplicaWithAnotherAccountIsToldTheCure(t *testing.T) {
	g := newGroup(t)
	const auth = "authenticationEnabled=true\nauthorizationEnabled=true\n"
	g.join(1, auth+`initAuthenticationUser={"username":"root","password":"the first one"}`)
	config, _ := g.config(auth + `initAuthenticationUser={"username":"root","password":"another one"}`)
	g.awaitProblem(start(t, config), "innerClientAuthenticationCredentials")
}

func TestAGroupsDirectoryTakesNoWritesOutsideTheGroup(t *testing.T) {
	g := newGroup(t)
	a, config := g.join(1)
	st.Must(t, a.Close())
	_, err := silo.Open(t.Context(), config.Dir, nil)
	st.WantError(t, err, silo.ErrUnsupported, "enableControllerMode=true", "move epochFileCheckpoint")

	st.Must(t, os.Remove(filepath.Join(config.Dir, "epochFileCheckpoint")))
	st.MustPut(t, st.OpenStore(t, config.Dir, nil), silo.Message{Queue: orders, Body: []byte("on its own")})
}

func TestAReplicaFollowsATopicsDeletion(t *testing.T) {
	g := newGroup(t)
	a, _ := g.join(1)
	b, _ := g.join(2)
	g.awaitSet(a, 2)
	g.send(a, "old").WantSuccess()
	ask(t, a.Addr(), wire.DeleteTopic, "", "topic", orders.Topic).WantSuccess()
	st.MustPut(t, a.Store(), silo.Message{Queue: orders, Body: []byte("new")})
	g.awaitBodies(b, "new")
}

// A push consumer takes PullOffsetMoved as an order to drop what it has pulled, and to commit that offset.
func TestAReplicaThatIsBehindAConsumerDoesNotMoveItsOffset(t *testing.T) {
	g := newGroup(t)
	g.join(1)
	b, _ := g.join(2)
	wiretest.Dial(t, b.Addr()).Ask(wiretest.Pull(orders, 5)).Want(wire.PullRetryImmediately, "").WantField("nextBeginOffset", 5)
}

func TestTheNameServerOfADeposedMasterStaysUp(t *testing.T) {
	g := newGroup(t)
	a, _ := g.join(1)
	b, _ := g.join(2, "namesrvAddr="+a.NamesrvAddr())
	g.send(a, "one").WantSuccess()
	names := wiretest.Dial(t, a.NamesrvAddr())
	g.elect(b)
	st.Eventually(t, "the new route", func() bool {
		route := string(names.Ask(wiretest.Request(wire.Route, "", "topic", orders.Topic)).Body)
		route = strings.ReplaceAll(route, `"`, "")
		return strings.Contains(route, "0:"+b.Addr()) && strings.Contains(route, "1:"+a.Addr())
	})
}
