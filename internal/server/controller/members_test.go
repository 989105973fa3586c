package controller

import (
	"testing"
	"time"

	"github.com/silo/silo/internal/fault"
	st "github.com/silo/silo/internal/test/storetest"
)

func (c *cluster) wantNoLeader() {
	c.Helper()
	for range 10 {
		time.Sleep(raftTimeout)
		for _, node := range c.nodes {
			_, err := node.Groups(c.Context())
			st.WantError(c, err, ErrNotLeader)
			st.WantError(c, node.Health(), ErrNotLeader)
		}
	}
}

func TestANodeThatLostItsDirectoryHasNoVoteUntilItIsTakenIn(t *testing.T) {
	inBubble(t, func(c *cluster) {
		c.startAll(1, 2, 3)
		c.kill(3)
		c.formGroup() // which only 1 and 2 have
		c.kill(1, 2)
		delete(c.disks, 1)
		c.start(1, 1, 2, 3)
		c.start(3, 1, 2, 3)
		c.wantNoLeader()
		c.logs(address(2) + " does not answer")
		c.start(2, 1, 2, 3)
		c.awaitMembers()
		c.beat(1)
		c.kill(2)
		c.wantRoles(formed)
	})
}

func TestAMajorityOfEmptyNodesStartsNoRivalHistory(t *testing.T) {
	inBubble(t, func(c *cluster) {
		c.startAll(1, 2, 3)
		c.kill(1, 2, 3)
		delete(c.disks, 1)
		delete(c.disks, 2)
		c.start(1, 1, 2, 3)
		c.start(2, 1, 2, 3)
		c.wantNoLeader()
		c.start(3, 1, 2, 3)
		c.wantNoLeader()
		c.logs("--reset-peers")
	})
}

func TestNodesThatRanAloneDoNotServeAsOneCluster(t *testing.T) {
	inBubble(t, func(c *cluster) {
		for _, i := range []int{1, 2} {
			c.start(i)
			c.kill(i)
		}
		for _, i := range []int{1, 2, 3} {
			c.start(i, 1, 2, 3)
		}
		c.wantNoLeader()
		c.logs("the state of another cluster")
	})
}

func TestPeersAreReplacedAndMoved(t *testing.T) {
	inBubble(t, func(c *cluster) {
		c.startAll(1, 2, 3)
		c.formGroup()
		c.kill(3, 1)
		c.start(4, 1, 2, 4)
		c.start(1, 1, 2, 4)
		c.keepBeating(2*troubleTime, 1)
		c.logs("give every controller the same list")
		c.kill(2)
		c.start(2, 1, 2, 4)
		c.awaitMembers()
		c.kill(1, 2, 4)
		c.disks[5], c.disks[6] = c.disks[2], c.disks[4]
		c.start(5, 5, 6, 7)
		c.start(6, 5, 6, 7)
		c.wantRoles(formed)
	})
}

func TestPeersThatCannotWorkAreRefused(t *testing.T) {
	inBubble(t, func(c *cluster) {
		st.WantError(c, c.tryStart(1, 2, 3), fault.ErrInvalid, "this one too")
		st.WantError(c, c.tryStart(1, 1, 1), fault.ErrInvalid, "twice")
		c.startAll(1, 2, 3)
		c.kill(1)
		st.WantError(c, c.tryStart(1), fault.ErrInvalid, "cluster of 3", "--reset-peers")
		c.disks[1] = &Memory{id: c.disks[2].id, store: NewMemory().store}
		c.disks[1].snapshots.latest.Store(NewMemory().snapshots.latest.Load())
		st.WantError(c, c.tryStart(1, 1, 2, 3), fault.ErrInvalid, "a copy", address(2))
	})
	for _, bad := range []string{"", "h", "h:0", "h:x", "h:70000", ":1", "0.0.0.0:1", "h:1;i:1"} {
		_, err := checkPeers([]string{bad})
		st.WantError(t, err, fault.ErrInvalid, "HOST:PORT")
	}
}
