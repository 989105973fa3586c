package controller

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/silo/silo/internal/test/hooks"
	"github.com/silo/silo/internal/test/simnet"
	st "github.com/silo/silo/internal/test/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// journal collects a log, and what the brokers are told.
type journal struct {
	mu   sync.Mutex
	text strings.Builder
}

func (j *journal) Write(p []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.Write(p)
}

func (j *journal) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.String()
}

func (j *journal) count(text string) int { return strings.Count(j.String(), text) }

func (j *journal) Announce(g Group, id int64, _ Connection) {
	_, _ = fmt.Fprintf(j, "told %d of %d\n", id, g.Master)
}

// Drain never succeeds.
func (j *journal) Drain(ctx context.Context, g Group, _ Connection) error {
	_, _ = fmt.Fprintf(j, "draining %d\n", g.Master)
	<-ctx.Done()
	return ctx.Err()
}

// cluster is controllers on a simulated network. Node i is on the host 10.0.0.i.
type cluster struct {
	*testing.T
	journal
	network   *simnet.Network
	disks     map[int]*Memory
	processes map[int]*simnet.Process
	nodes     map[int]*Controller
}

func host(i int) netip.Addr { return netip.AddrFrom4([4]byte{10, 0, 0, byte(i)}) }
func address(i int) string  { return netip.AddrPortFrom(host(i), 9878).String() }

func inBubble(t *testing.T, test func(*cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{T: t, network: simnet.New(1, time.Millisecond), disks: map[int]*Memory{}, processes: map[int]*simnet.Process{}, nodes: map[int]*Controller{}}
		defer func() {
			for i := range c.nodes {
				c.kill(i)
			}
			if t.Failed() {
				t.Log(c.String())
			}
		}()
		test(c)
	})
}

func (c *cluster) tryStart(i int, peers ...int) error {
	if c.disks[i] == nil {
		c.disks[i] = NewMemory()
	}
	config := Config{Memory: c.disks[i], Listen: address(i), Logger: slog.New(slog.NewTextHandler(&c.journal, nil)).With("at", i)}
	for _, peer := range peers {
		config.Peers = append(config.Peers, address(peer))
	}
	c.processes[i] = c.network.Start(host(i))
	node, err := Start(hooks.WithNetwork(c.Context(), c.processes[i]), config, &c.journal)
	if err != nil {
		c.processes[i].Kill()
		return err
	}
	c.nodes[i] = node
	return nil
}

func (c *cluster) start(i int, peers ...int) *Controller {
	c.Helper()
	st.Must(c, c.tryStart(i, peers...))
	return c.nodes[i]
}

// startAll starts the nodes with each other as their peers, and waits until all are members.
func (c *cluster) startAll(all ...int) {
	c.Helper()
	for _, i := range all {
		c.start(i, all...)
	}
	c.awaitMembers()
}

func (c *cluster) kill(all ...int) {
	for _, i := range all {
		c.processes[i].Kill()
		st.Must(c, c.nodes[i].Close())
		delete(c.nodes, i)
	}
}

func (c *cluster) within(limit time.Duration, what string, holds func() bool) {
	c.Helper()
	start := time.Now()
	for !holds() {
		if time.Since(start) > limit {
			c.Fatalf("after %v, still waiting for %s", limit, what)
		}
		time.Sleep(5 * time.Millisecond)
	}
}

func (c *cluster) logs(text string) {
	c.Helper()
	c.within(20*time.Second, text, func() bool { return c.count(text) > 0 })
}

func (c *cluster) leader() (leader int) {
	c.Helper()
	c.within(10*time.Second, "a leader", func() bool {
		for i, node := range c.nodes {
			if _, err := node.Groups(c.Context()); err == nil {
				leader = i
			}
		}
		return leader != 0
	})
	return leader
}

func (c *cluster) awaitMembers() {
	c.Helper()
	c.within(20*time.Second, "all nodes to be members", func() bool {
		for _, node := range c.nodes {
			if node.Health() != nil || node.node.trouble.Load() != nil || node.Status().Members != len(c.nodes) {
				return false
			}
		}
		return true
	})
}

// beat sends every node a heartbeat of each broker.
func (c *cluster) beat(brokers ...int64) {
	for _, node := range c.nodes {
		for _, id := range brokers {
			st.Must(c, node.Heartbeat(heartbeat(id, id)))
		}
	}
}

func (c *cluster) keepBeating(d time.Duration, brokers ...int64) {
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(500 * time.Millisecond) {
		c.beat(brokers...)
	}
	c.beat(brokers...)
}

const (
	formed     = "master 1 in 1, set [1 2] in 2"
	failedOver = "master 2 in 2, set [2] in 3"
)

// formGroup leaves the group "a" as formed, with a third broker that is not in sync.
func formGroup(t *testing.T, leader *Controller) {
	t.Helper()
	for id := range int64(3) {
		st.Must(t, leader.ClaimID(t.Context(), "c", "a", id+1, fmt.Sprintf("h:%d;0", id+1)))
		st.Must(t, leader.Heartbeat(heartbeat(id+1, id+1)))
	}
	_, err := leader.Elect(t.Context(), "a", 1, false)
	st.Must(t, err)
	_, err = leader.AlterInSyncSet(t.Context(), SetChange{"a", 1, 1, 1, ids(2, 1)})
	st.Must(t, err)
}

func rolesAt(t *testing.T, node *Controller) string {
	t.Helper()
	g, err := node.Group(t.Context(), "a")
	st.Must(t, err)
	return roles(g)
}

func (c *cluster) formGroup() { c.Helper(); formGroup(c.T, c.nodes[c.leader()]) }

func (c *cluster) roles() string { c.Helper(); return rolesAt(c.T, c.nodes[c.leader()]) }

func (c *cluster) wantRoles(want string) { c.Helper(); st.WantEqual(c, "the group", c.roles(), want) }

func (c *cluster) awaitRoles(limit time.Duration, want string) {
	c.Helper()
	c.within(limit, want, func() bool { return c.roles() == want })
}
