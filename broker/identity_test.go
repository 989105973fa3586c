package broker

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/test/hooks"
	st "github.com/silo/silo/internal/test/storetest"
)

func TestABrokerThatHasLostItsLogIsNotElected(t *testing.T) {
	g := newGroup(t)
	config, logged := g.config()
	a := start(t, config)
	g.awaitSet(a, 1)
	g.send(a, "one").WantSuccess()
	st.Must(t, a.Close())
	for _, name := range []string{"commitlog", "consumequeue", "index", "silo"} {
		st.Must(t, os.RemoveAll(filepath.Join(config.Dir, name)))
	}
	st.Must(t, os.Mkdir(filepath.Join(config.Dir, "commitlog"), 0o755))

	a = start(t, config)
	g.awaitProblem(a, "enableElectUncleanMaster")
	logged.want(t, "its disk was lost or emptied")
	if f := failoverOf(a); f.IsMaster || f.BrokerID != 2 {
		t.Fatalf("got %+v; want a replica with a new id", f)
	}
}

// copyOfAMember returns the configs of a stopped broker, and of one on a copy of its directory.
func (g *testGroup) copyOfAMember(linesOfCopy ...string) (original, copied Config) {
	b, original := g.join(1)
	st.Must(g, b.Close())
	copied, _ = g.config(linesOfCopy...)
	st.Must(g, os.CopyFS(copied.Dir, os.DirFS(original.Dir)))
	return original, copied
}

func TestACopyOfALiveBrokersDirectoryStaysOut(t *testing.T) {
	g := newGroup(t)
	original, copied := g.copyOfAMember("brokerHeartbeatInterval=10", "controllerHeartBeatTimeoutMills=20")
	a := start(t, original)
	g.awaitSet(a, 1)
	g.send(a, "not in the copy").WantSuccess()
	twin := start(t, copied)
	g.awaitProblem(twin, "remove brokerIdentity from the copy")

	st.Must(t, a.Close())
	other, _ := g.config()
	g.awaitProblem(start(t, other), "the group has no master")
	a = start(t, original)
	g.awaitSet(a, 2)
	g.awaitBodies(a, "not in the copy")
	g.awaitProblem(twin, "remove brokerIdentity from the copy")
}

// flakyNetwork can be cut off from the servers that it calls.
type flakyNetwork struct {
	hooks.TCP
	mu    sync.Mutex
	down  bool
	conns []net.Conn
}

func (n *flakyNetwork) Dial(ctx context.Context, address string) (net.Conn, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.down {
		return nil, errors.New("the network is down")
	}
	conn, err := n.TCP.Dial(ctx, address)
	if err == nil {
		n.conns = append(n.conns, conn)
	}
	return conn, err
}

func (n *flakyNetwork) setDown(down bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.down = down; down {
		for _, conn := range n.conns {
			_ = conn.Close()
		}
	}
}

func TestAMasterWhoseIDACopyHasTakenDoesNotLeadBesideIt(t *testing.T) {
	g := newGroup(t)
	original, copied := g.copyOfAMember()
	network := new(flakyNetwork)
	a := startWith(hooks.WithNetwork(t.Context(), network), t, original)
	g.awaitSet(a, 1)
	network.setDown(true)
	g.awaitSet(start(t, copied), 1)

	network.setDown(false)
	g.awaitProblem(a, "remove brokerIdentity from the copy")
	g.send(a, "refused").Want(wire.ServiceNotAvailable, "replica")
}

// If a broker could bring its epochs to a new controller, a replica that is
// started first by mistake would lead, and the former master would cut its log.
func TestAGroupMovesToAnotherControllerWithoutItsEpochs(t *testing.T) {
	old, g := newGroup(t), newGroup(t)
	a, configA := old.join(1)
	b, configB := old.join(2)
	old.elect(b)
	old.awaitSet(a, 2)
	old.send(b, "one").WantSuccess()
	st.Must(t, a.Close())
	st.Must(t, b.Close())

	b = g.adopt(configB, "brokerIdentity")
	g.awaitProblem(b, "start the last master first")
	st.Must(t, b.Close())

	for i, from := range []Config{configB, configA} {
		b = g.adopt(from, "brokerIdentity", "epochFileCheckpoint")
		g.awaitSet(b, i+1)
		g.awaitBodies(b, "one")
	}
}

// adopt starts a broker on another group's directory, without some of its files.
func (g *testGroup) adopt(from Config, remove ...string) *Broker {
	config, _ := g.config("brokerHeartbeatInterval=10")
	config.Dir = from.Dir
	for _, name := range remove {
		st.Must(g, os.Remove(filepath.Join(config.Dir, name)))
	}
	return start(g.T, config)
}

// The replica's first epoch has the number of one in the former master's file.
func TestABrokerWithEpochsStaysOutWhenAStaleReplicaLeadsAtANewController(t *testing.T) {
	old, g := newGroup(t), newGroup(t)
	a, configA := old.join(1)
	b, configB := old.join(2)
	st.Must(t, b.Close())
	old.awaitSet(a, 1)
	old.send(a, "one").WantSuccess()
	st.Must(t, a.Close())

	a = g.adopt(configA, "brokerIdentity")
	g.awaitProblem(a, "start the last master first")
	b = g.adopt(configB, "brokerIdentity", "epochFileCheckpoint")
	g.awaitSet(b, 1)
	g.join(2) // which takes longer than a would need
	g.awaitProblem(a, "start the last master first")
	g.awaitBodies(a, "one")
}
