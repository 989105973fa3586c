package controller

import (
	"context"
	"testing"
	"time"

	st "github.com/silo/silo/internal/test/storetest"
)

func others(leader int) (int, int) { return leader%3 + 1, (leader+1)%3 + 1 }

func TestThreeSurviveTheLossOfEach(t *testing.T) {
	inBubble(t, func(c *cluster) {
		c.startAll(1, 2, 3)
		c.formGroup()
		for range 3 {
			c.beat(1, 2)
			lost, start := c.leader(), time.Now()
			c.kill(lost)
			c.leader()
			if took := time.Since(start); took > 7*raftTimeout { // two rounds, in case the vote is split
				c.Errorf("a new leader took %v", took)
			}
			c.keepBeating(time.Second, 2) // the new leader may never have heard the master
			c.wantRoles(formed)
			c.beat(1)
			c.start(lost, 1, 2, 3)
			c.awaitMembers()
		}
		c.keepBeating(testTimeout, 2)
		c.awaitRoles(2*lookInterval, failedOver)
	})
}

func TestALeaderThatIsCutOffAnswersNothing(t *testing.T) {
	inBubble(t, func(c *cluster) {
		c.startAll(1, 2, 3)
		c.formGroup()
		old := c.leader()
		a, b := others(old)
		releases := []func(){c.network.Hold(host(old), host(a)), c.network.Hold(host(old), host(b))}
		time.Sleep(20 * time.Millisecond) // for what is on its way
		change := make(chan error)
		go func() {
			_, err := c.nodes[old].AlterInSyncSet(c.Context(), SetChange{"a", 1, 1, 2, ids(1)})
			change <- err
		}()
		_, err := c.nodes[old].Group(c.Context(), "a")
		st.WantError(c, err, ErrNotLeader)
		st.WantError(c, <-change, ErrNotLeader)
		c.leader()
		for _, release := range releases {
			release()
		}
		c.keepBeating(testTimeout, 1, 2)
		c.wantRoles(formed)
	})
}

func TestAReadTrustsNoAnswerThatIsOlderThanItself(t *testing.T) {
	inBubble(t, func(c *cluster) {
		c.startAll(1, 2, 3)
		leader := c.leader()
		a, b := others(leader)
		c.kill(b)
		release := c.network.Hold(host(a), host(leader))
		time.Sleep(raftTimeout / 2) // the answer to a heartbeat is now held back
		c.network.Hold(host(leader), host(a))
		time.AfterFunc(time.Millisecond, release)
		_, err := c.nodes[leader].Groups(c.Context())
		st.WantError(c, err, ErrNotLeader)
	})
}

func TestAFollowerThatWasLongAwayCountsAtOnce(t *testing.T) {
	inBubble(t, func(c *cluster) {
		c.startAll(1, 2, 3)
		leader := c.leader()
		a, b := others(leader)
		c.kill(a)
		time.Sleep(20 * time.Second)
		c.start(a, 1, 2, 3)
		time.Sleep(2 * retryInterval)
		c.kill(b)
		ctx, cancel := context.WithTimeout(c.Context(), 2*retryInterval)
		defer cancel()
		st.Must(c, c.nodes[leader].Configure(ctx, Settings{}))
		st.WantEqual(c, "complaints", c.count("not complete"), 2) // one from each node that stayed
		st.WantEqual(c, "raft's own", c.count("raft:"), 0)
	})
}

func TestHandOverIsQuickerThanAnElection(t *testing.T) {
	inBubble(t, func(c *cluster) {
		c.startAll(1, 2, 3)
		old, start := c.leader(), time.Now()
		c.nodes[old].HandOver(c.Context())
		if c.leader() == old || time.Since(start) >= raftTimeout {
			c.Errorf("node %d leads after %v", c.leader(), time.Since(start))
		}
	})
}

func TestTheLogIsCutAndANewNodeGetsASnapshot(t *testing.T) {
	inBubble(t, func(c *cluster) {
		node := c.start(1)
		c.formGroup()
		for range 2 * keptEntries {
			st.Must(c, node.Configure(c.Context(), Settings{}))
		}
		c.keepBeating(2*snapshotInterval, 1, 2)
		first, _ := c.disks[1].store.FirstIndex()
		last, _ := c.disks[1].store.LastIndex()
		st.WantEqual(c, "entries", last-first+1, keptEntries)
		c.kill(1)
		c.startAll(1, 2, 3)
		st.WantEqual(c, "raft's complaints", c.count("raft:"), 0)
		c.beat(1)
		c.kill(1)
		c.wantRoles(formed)
	})
}
