package replication_test

import (
	"encoding/binary"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/store/replication"
	st "github.com/silo/silo/internal/test/storetest"
)

// node is a store under a controller, whose part the test plays.
type node struct {
	*st.Rig
	id   int64
	set  *replication.InSync
	addr string
}

func newNode(t *testing.T, id int64) *node {
	opts := st.SmallOptions(silo.FlushSync)
	opts.Replication = silo.Replication{Role: silo.RoleReplica, Timeout: st.Patience}
	n := &node{Rig: st.NewRig(t, uint64(id), opts), id: id}
	st.Must(t, n.open(nil))
	st.Must(t, n.engine().Enlist())
	return n
}

func (n *node) engine() *engine.Engine { return engine.Of(n.Store) }

func (n *node) open(cut *int64) (err error) {
	n.Store, err = silo.Open(engine.WithControl(n.NewProcess(), engine.Control{Cut: cut}), st.RigDir, n.Options)
	return err
}

func (n *node) reopen(cut *int64) {
	n.T.Helper()
	n.engine().Depose()
	n.Stop()
	st.Must(n.T, n.open(cut))
}

func (n *node) lead(epoch int, policy replication.Policy) {
	n.T.Helper()
	listener, err := new(net.ListenConfig).Listen(n.T.Context(), "tcp", "127.0.0.1:0")
	st.Must(n.T, err)
	policy.MaxLag = time.Hour
	n.addr = listener.Addr().String()
	n.set, err = n.engine().Lead(n.T.Context(), engine.Term{Epoch: epoch, SetEpoch: 1, Self: n.id, Policy: policy}, listener)
	st.Must(n.T, err)
}

// follow returns once the node follows a master or has stopped, and why it has.
func (n *node) follow(master *node) error {
	n.T.Helper()
	st.Must(n.T, n.engine().FollowLeader(n.T.Context(), master.addr, replication.Candidate{ID: n.id}, func() {}))
	st.Eventually(n.T, "following or stopping", func() bool { r := n.Stats().Replication; return r.Following || r.Stopped })
	return n.engine().WriteError()
}

// proposal waits until the master wants these members.
func (n *node) proposal(members ...int64) (p replication.Proposal) {
	n.T.Helper()
	st.Eventually(n.T, "the proposal", func() bool { p = n.set.Propose(); return slices.Equal(p.Members, members) })
	return p
}

// grant plays a controller that agrees to these members.
func (n *node) grant(members ...int64) {
	n.T.Helper()
	p := n.proposal(members...)
	n.set.Adopt(replication.Set{Members: p.Members, Epoch: p.Epoch + 1})
}

// strand leaves a master with a member that has gone, so that nothing more is confirmed.
func (n *node) strand(replica *node) {
	n.T.Helper()
	st.Must(n.T, replica.follow(n))
	n.grant(slices.Sorted(slices.Values([]int64{n.id, replica.id}))...)
	st.Eventually(n.T, "the confirm offset at the replica", func() bool { return replica.Stats().LogEnd == n.Stats().Appended })
	replica.reopen(nil)
}

// submit appends a message, and returns once it is synced.
func (n *node) submit(m silo.Message) silo.Pending {
	n.T.Helper()
	pending, err := n.Submit(n.T.Context(), m)
	st.Must(n.T, err)
	st.Eventually(n.T, "the sync", func() bool { s := n.Stats(); return s.Synced == s.Appended })
	return pending
}

// handshake returns the master's answer to a replica with that id.
func (n *node) handshake(id int64) []byte {
	conn, err := new(net.Dialer).DialContext(n.T.Context(), "tcp", n.addr)
	st.Must(n.T, err)
	defer func() { _ = conn.Close() }()
	st.Must(n.T, binary.Write(conn, binary.BigEndian, [2]int64{1 << 32, id}))
	st.Must(n.T, conn.(*net.TCPConn).CloseWrite())
	answer, _ := io.ReadAll(conn) // a refusal may reset the connection
	return answer
}
