package replication_test

import (
	"fmt"
	"testing"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/store/replication"
	st "github.com/silo/silo/internal/test/storetest"
)

func leaderAndReplica(t *testing.T, policy replication.Policy) (master, replica *node) {
	master, replica = newNode(t, 1), newNode(t, 2)
	master.lead(1, policy)
	return master, replica
}

func (n *node) wantUnconfirmed(visible silo.QueueOffset) {
	n.T.Helper()
	if e := n.engine(); e.ConfirmOffset() >= e.Appended() {
		n.T.Fatalf("the log is confirmed up to its end, %d", e.Appended())
	}
	n.WantRange(st.Orders, 0, visible)
}

func TestTheHandshakeHasRocketMQsBytes(t *testing.T) {
	master := newNode(t, 1)
	master.lead(1, replication.Policy{})
	start := master.Stats().Appended
	master.reopen(nil)
	master.lead(2, replication.Policy{})
	want := fmt.Sprintf("00000001"+"00000018"+"%016x"+"00000002"+"00000001"+"0000000000000000"+"00000002"+"%016x", master.Stats().Appended, start)
	st.WantEqual(t, "the handshake", fmt.Sprintf("%x", master.handshake(2)), want)
	st.WantEqual(t, "the answer to its own id", len(master.handshake(1)), 0)
	wantReplicationError(t, master.Store, "remove brokerIdentity")
}

func TestAMemberCountsUntilItsRemovalIsConfirmed(t *testing.T) {
	master, replica := leaderAndReplica(t, replication.Policy{})
	master.Fill(st.Orders, 2)
	master.strand(replica)
	pending := master.submit(st.NthMessage(st.Orders, 2))
	master.proposal(1)
	master.wantUnconfirmed(2)

	master.grant(1)
	st.Must(t, st.ErrorOf(pending.Wait(t.Context())))
	master.WantRange(st.Orders, 0, 3)
}

func TestAReplicaCountsWhileItsAdditionIsInDoubt(t *testing.T) {
	master, replica := leaderAndReplica(t, replication.Policy{})
	st.Must(t, replica.follow(master))
	master.proposal(1, 2) // the answer is lost
	replica.reopen(nil)
	pending := master.submit(st.NthMessage(st.Orders, 0))
	master.proposal(1, 2)
	master.set.Refused(nil) // which says nothing about the first request
	master.wantUnconfirmed(0)
	st.WantEqual(t, "resigning", master.set.Propose().Resign, true)

	master.engine().Depose()
	st.WantError(t, st.ErrorOf(pending.Wait(t.Context())), silo.ErrMaybeStored, "no longer the master")
}

func TestAReplicaThatTheControllerRefusesDoesNotCount(t *testing.T) {
	master, replica := leaderAndReplica(t, replication.Policy{})
	st.Must(t, replica.follow(master))
	master.proposal(1, 2)
	replica.reopen(nil)
	master.set.Refused(nil)
	master.proposal()
	master.Fill(st.Orders, 1)
	master.WantRange(st.Orders, 0, 1)
}

func TestAReplicaThatNoControllerHasHeardOfDoesNotCount(t *testing.T) {
	master, replica := leaderAndReplica(t, replication.Policy{})
	st.Must(t, replica.follow(master))
	master.proposal(1, 2)
	master.set.Unsent()
	replica.reopen(nil)
	pending := master.submit(st.NthMessage(st.Orders, 0))
	st.Eventually(t, "no more proposals", func() bool {
		defer master.set.Unsent()
		return master.set.Propose().Members == nil
	})
	st.Must(t, st.ErrorOf(pending.Wait(t.Context())))
}

func TestAMemberThatTheControllerTakesForDeadMakesWayForOthers(t *testing.T) {
	master, replica := leaderAndReplica(t, replication.Policy{})
	st.Must(t, replica.follow(master))
	master.grant(1, 2)
	st.Must(t, newNode(t, 3).follow(master))
	master.proposal(1, 2, 3)
	master.set.Refused([]int64{1, 3})
	st.WantEqual(t, "the next proposal", master.set.Propose().Members, []int64{1})
}

func TestABatchAfterADeletionIsConfirmed(t *testing.T) {
	master, replica := leaderAndReplica(t, replication.Policy{})
	st.Must(t, replica.follow(master))
	master.grant(1, 2)
	for range 5 {
		master.Fill(tailQueue, 1)
		st.Must(t, master.DeleteTopic(t.Context(), tailQueue.Topic))
		st.Must(t, st.ErrorOf(master.PutBatch(t.Context(), []silo.Message{st.NthMessage(st.Orders, 0), st.NthMessage(tailQueue, 0)})))
	}
}

func TestADeposedMasterHandsOutNoJob(t *testing.T) {
	master, replica := newNode(t, 1), newNode(t, 2)
	master.lead(1, replication.Policy{})
	master.Fill(st.Orders, 1)
	master.strand(replica)
	appended, received := master.Stats().Appended, make(chan error)
	go func() {
		for _, err := range master.Receive(t.Context(), "g", st.Orders.Topic, nil) {
			received <- err
			return
		}
	}()
	st.Eventually(t, "the lease", func() bool { return master.Stats().Appended > appended })
	master.engine().Depose()
	if <-received == nil {
		t.Fatal("a job was handed out, which the next master may have settled")
	}
}

func TestFewerCopiesAcknowledgeSoonerButShowNothingSooner(t *testing.T) {
	master, replica := leaderAndReplica(t, replication.Policy{Copies: 1})
	master.strand(replica)
	master.Fill(st.Orders, 1)
	master.wantUnconfirmed(0)

	master.set.Drain()
	pending := master.submit(st.NthMessage(st.Orders, 1))
	master.engine().Depose()
	st.WantError(t, st.ErrorOf(pending.Wait(t.Context())), silo.ErrMaybeStored)
}

func TestAWaitingPutNeedsMinCopiesAfterTheSetHasShrunk(t *testing.T) {
	master, replica := leaderAndReplica(t, replication.Policy{MinCopies: 2})
	master.strand(replica)
	pending := master.submit(st.NthMessage(st.Orders, 0))
	master.grant(1)
	st.WantError(t, master.engine().CheckInSync(), fault.ErrUnconfirmed, "not enough")
	master.engine().Depose()
	st.WantError(t, st.ErrorOf(pending.Wait(t.Context())), silo.ErrMaybeStored)
}

func TestALearnerNeverJoins(t *testing.T) {
	master, learner := leaderAndReplica(t, replication.Policy{})
	st.Must(t, learner.engine().FollowLeader(t.Context(), master.addr, replication.Candidate{ID: 2, Learner: true}, func() {}))
	master.Fill(st.Orders, 6)
	st.Eventually(t, "the copy", func() bool {
		r := master.Stats().Replication.Replicas
		return len(r) == 1 && r[0].Confirmed == master.Stats().Appended
	})
	st.WantEqual(t, "the proposal", master.set.Propose(), replication.Proposal{})
}
