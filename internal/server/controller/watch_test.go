package controller

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	st "github.com/silo/silo/internal/test/storetest"
)

func alone(t *testing.T, test func(*cluster, *Controller)) {
	inBubble(t, func(c *cluster) {
		start := time.Now()
		node := c.start(1)
		st.WantEqual(c, "the time to start", time.Since(start), 0)
		c.formGroup()
		test(c, node)
	})
}

func TestAClosedConnectionElectsAtOnce(t *testing.T) {
	alone(t, func(c *cluster, node *Controller) {
		node.Disconnect(int64(1))
		synctest.Wait()
		c.wantRoles(failedOver)
		st.WantEqual(c, "announcements, with the winner's first", c.count("told 2 of 2\ntold 3 of 2\n"), 1)
	})
}

func TestSilenceElectsAfterTheBrokersTimeout(t *testing.T) {
	alone(t, func(c *cluster, _ *Controller) {
		c.keepBeating(testTimeout-500*time.Millisecond, 2)
		time.Sleep(499 * time.Millisecond)
		c.wantRoles(formed)
		c.awaitRoles(2*lookInterval, failedOver)
	})
}

func TestAGroupWaitsForAMemberAndSaysSoOnce(t *testing.T) {
	alone(t, func(c *cluster, _ *Controller) {
		time.Sleep(500 * time.Millisecond)
		c.beat(2) // it outlives the master, but only just
		c.keepBeating(15*time.Second, 3)
		c.wantRoles("master 0 in 2, set [1 2] in 2")
		st.WantEqual(c, "complaints", c.count("enableElectUncleanMaster"), 1)
		c.beat(1)
		synctest.Wait()
		c.wantRoles("master 1 in 3, set [1] in 3")
	})
}

func TestAnUncleanElectionIsLogged(t *testing.T) {
	alone(t, func(c *cluster, node *Controller) {
		c.keepBeating(2*testTimeout, 3)
		st.Must(c, node.Configure(c.Context(), Settings{ElectUnclean: true}))
		c.awaitRoles(2*lookInterval, "master 3 in 3, set [3] in 3")
		c.logs("acknowledged messages may be lost")
	})
}

func TestAPlannedSwitchDoesNotDependOnTheDrain(t *testing.T) {
	alone(t, func(c *cluster, node *Controller) {
		_, err := node.Elect(c.Context(), "a", 3, true)
		st.WantError(c, err, ErrNoCandidate, "not in the in-sync set")
		st.WantEqual(c, "drains for a broker that can't be elected", c.count("draining"), 0)
		start := time.Now()
		time.AfterFunc(drainTime/2, func() { _ = node.Heartbeat(heartbeat(2, int64(2))) })
		g, err := node.Elect(c.Context(), "a", 2, true)
		st.Must(c, err)
		st.WantEqual(c, "the group", roles(g), failedOver)
		st.WantEqual(c, "the wait", time.Since(start), drainTime)
		st.WantEqual(c, "the drain comes first", strings.Index(c.String(), "draining 1") < strings.Index(c.String(), "told 2 of 2"), true)
	})
}

func TestARestartedNodeGivesTheMasterOneOfItsTimeouts(t *testing.T) {
	alone(t, func(c *cluster, _ *Controller) {
		c.keepBeating(time.Second, 1, 2)
		c.kill(1)
		time.Sleep(time.Minute)
		c.start(1)
		c.keepBeating(testTimeout-time.Second/2, 2)
		c.wantRoles(formed)
		c.awaitRoles(time.Second/2+2*lookInterval, failedOver)
	})
}
