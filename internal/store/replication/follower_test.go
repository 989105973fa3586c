package replication_test

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/store/epoch"
	"github.com/silo/silo/internal/store/replication"
	"github.com/silo/silo/internal/test/simfs"
	st "github.com/silo/silo/internal/test/storetest"
)

func (n *node) wantCut(master *node) *int64 {
	n.T.Helper()
	err := n.follow(master)
	cut, ok := errors.AsType[*replication.CutError](err)
	if !ok {
		n.T.Fatalf("got %v; want a cut", err)
	}
	return &cut.Offset
}

// rejoin makes the node follow a master, with as many cuts as it takes.
func (n *node) rejoin(master *node) {
	n.T.Helper()
	for range 3 {
		err := n.follow(master)
		if cut, ok := errors.AsType[*replication.CutError](err); ok {
			n.reopen(&cut.Offset)
			continue
		}
		st.Must(n.T, err)
		st.Eventually(n.T, "the whole log", func() bool { return n.Stats().LogEnd == master.Stats().Appended })
		st.WantEqual(n.T, "the epochs", n.engine().Epochs(), master.engine().Epochs())
		st.WantEqual(n.T, "the queues", n.Queues(), master.Queues())
		st.WantEqual(n.T, "the messages", st.StoredOf(st.ReadQueue(n.T, n.Store, st.Orders)...), st.StoredOf(st.ReadQueue(n.T, master.Store, st.Orders)...))
		return
	}
	n.T.Fatal("the cuts do not end")
}

var tailQueue = silo.Queue{Topic: "tail"}

// deposed returns a master with a tail over several segments, and its successor, which lacks that tail.
// If confirmed is set, the successor had left the in-sync set, so the election was unclean.
func deposed(t *testing.T, confirmed bool) (old, next *node) {
	old, next = leaderAndReplica(t, replication.Policy{})
	old.Fill(st.Orders, 5)
	old.strand(next)
	if confirmed {
		old.grant(1)
	}
	for i := range silo.QueueOffset(6) {
		old.submit(st.NthMessage(tailQueue, i))
	}
	old.submit(silo.Message{Queue: st.Orders, Keys: []string{"key"}, Body: []byte("never seen")})
	old.reopen(nil)
	next.lead(2, replication.Policy{})
	next.Fill(st.Orders, 3)
	return old, next
}

func TestAnUnconfirmedTailIsCutWithoutReadingTheLog(t *testing.T) {
	old, next := deposed(t, false)
	old.wantUnconfirmed(5)
	cut := old.wantCut(next)
	old.reopen(cut)
	report := old.Recovery()
	st.WantEqual(t, "the log's end", int64(report.LogEnd), *cut)
	st.WantEqual(t, "records read", report.Records, 0)
	st.WantEqual(t, "the finding", report.Findings[0].Kind, "cut")
	if saved := strings.Join(slices.Collect(maps.Values(old.Quarantine())), ""); !strings.Contains(saved, "never seen") {
		t.Fatal("the quarantine lacks the tail")
	}
	old.rejoin(next)
	old.WantFound(st.Orders.Topic, 8)
}

func TestACutCanBeInterruptedAnywhere(t *testing.T) {
	for _, confirmed := range []bool{false, true} {
		old, next := deposed(t, confirmed)
		cut := old.wantCut(next)
		old.Stop()
		old.Disk.Sync()
		before := old.Disk.Clone()
		for n, done := int64(0), false; !done; n++ {
			old.Disk.Become(before)
			old.KillAt(n)
			if done = old.open(cut) == nil; done {
				old.CutPower()
			} else if n%2 == 0 {
				old.Disk.CutPower()
			}
			old.SetHook(nil)
			st.Must(t, old.open(nil))
			old.rejoin(next)
			old.WantFound(st.Orders.Topic, 8)
			old.Stop()
		}
	}
}

func TestACutOfConfirmedRecordsUndoesWhatTheyDid(t *testing.T) {
	old, next := newNode(t, 1), newNode(t, 2)
	for _, n := range []*node{old, next} {
		n.Options.DelayLevels = []time.Duration{time.Hour}
		n.reopen(nil)
	}
	old.lead(1, replication.Policy{})
	old.Fill(tailQueue, 2)
	st.MustPut(t, old.Store, silo.Message{Queue: st.Orders, Body: []byte("delayed"), DelayLevel: 1})
	st.MustPut(t, old.Store, silo.Message{Queue: st.Orders, Body: []byte("timer"), DeliverAt: old.Now().Add(time.Hour)})
	old.strand(next)
	old.StepClock(2 * time.Hour)
	old.reopen(nil)
	old.lead(2, replication.Policy{})
	st.Eventually(t, "the deliveries", func() bool { return old.Range(st.Orders).Max == 2 })
	st.Must(t, old.DeleteTopic(t.Context(), tailQueue.Topic))
	old.reopen(nil)

	next.lead(3, replication.Policy{})
	old.rejoin(next)
	old.WantRange(tailQueue, 0, 2)
	old.reopen(nil)
	old.lead(4, replication.Policy{})
	st.Eventually(t, "the deliveries once more", func() bool { return old.Range(st.Orders).Max == 2 })
}

// RocketMQ does not record an epoch that follows an empty one, so its master writes under the old number.
func TestATailIsFoundUnderAMasterThatHasNotRecordedItsEpoch(t *testing.T) {
	old, next := deposed(t, false)
	next.Fill(st.Orders, 8)
	next.Stop()
	next.WriteFile("epochFileCheckpoint", "1\n0\n1-0\n")
	st.Must(t, next.open(nil))
	next.lead(3, replication.Policy{})
	old.rejoin(next)
	st.WantEqual(t, "the epochs", old.engine().Epochs()[0], epoch.Epoch{Number: 1})
}

func TestAReplicaWithoutACommonEpochChangesNothing(t *testing.T) {
	master, replica := newNode(t, 1), newNode(t, 2)
	master.lead(5, replication.Policy{})
	replica.lead(2, replication.Policy{})
	replica.Fill(st.Orders, 2)
	replica.reopen(nil)
	if err := replica.follow(master); err == nil || !strings.Contains(err.Error(), "no epoch in common") || !strings.Contains(err.Error(), "empty this replica's directory") {
		t.Fatalf("got %v; want the cause and the cure", err)
	}
	replica.WantRange(st.Orders, 0, 2)
	st.WantEqual(t, "its epochs", replica.engine().Epochs(), epoch.List{{Number: 2}})
}

func TestAnotherGroupsLogWithTheSameEpochIsNotCut(t *testing.T) {
	master, replica := leaderAndReplica(t, replication.Policy{})
	master.Fill(tailQueue, 2)
	replica.StepClock(time.Hour)
	replica.lead(1, replication.Policy{})
	replica.Fill(st.Orders, 9)
	replica.reopen(nil)
	if err := replica.follow(master); err == nil || !strings.Contains(err.Error(), "has another history") {
		t.Fatalf("got %v; want a refusal", err)
	}
	replica.WantRange(st.Orders, 0, 9)
}

func TestAReplicaThatEndsInAnUnconfirmedTombstoneCatchesUp(t *testing.T) {
	master, replica := leaderAndReplica(t, replication.Policy{})
	master.Fill(st.Orders, 1)
	master.strand(newNode(t, 3))
	appended, deleted := master.Stats().Appended, make(chan error)
	go func() { deleted <- master.DeleteTopic(t.Context(), st.Orders.Topic) }()
	st.Must(t, replica.follow(master))
	st.Eventually(t, "the tombstone's copy", func() bool { return replica.Stats().Appended > appended })
	st.Must(t, replica.engine().FollowLeader(t.Context(), "", replication.Candidate{}, nil))
	st.Eventually(t, "its disconnection", func() bool { return len(master.Stats().Replication.Replicas) == 0 })
	master.grant(1)
	st.Must(t, <-deleted)
	master.Fill(st.Orders, 1)
	replica.rejoin(master)
}

func TestAnEmptyReplicaStartsAtTheMastersFirstSegment(t *testing.T) {
	master, replica := leaderAndReplica(t, replication.Policy{})
	master.Fill(st.Orders, 14)
	st.Eventually(t, "expiry", func() bool {
		st.Must(t, st.ErrorOf(master.Expire(t.Context(), silo.Retention{MaxBytes: 2 * st.SmallSegment})))
		return master.Stats().LogStart > 0
	})
	replica.rejoin(master)
	st.WantEqual(t, "the log's start", replica.Stats().LogStart, master.Stats().LogStart)
}

func TestARebuildKeepsTheConfirmOffset(t *testing.T) {
	old, next := deposed(t, false)
	confirmed := old.engine().ConfirmOffset()
	old.Stop()
	old.Remove("consumequeue")
	st.Must(t, old.open(nil))
	st.WantEqual(t, "the confirm offset", old.engine().ConfirmOffset(), confirmed)
	st.WantEqual(t, "reads are unsafe", old.engine().ShowsUnconfirmed(), true)
	old.rejoin(next)
	st.WantEqual(t, "reads are unsafe", old.engine().ShowsUnconfirmed(), false)
}

func TestAMemberThatHasLostItsStateStaysAMember(t *testing.T) {
	old, next := deposed(t, false)
	confirmed := old.engine().ConfirmOffset()
	old.Stop()
	old.PatchFile("silo/state", 10, []byte("damage"))
	st.WantError(t, old.TryOpen(), silo.ErrUnsupported, "controller's group")
	st.Must(t, st.ErrorOf(silo.Recover(old.NewProcess(), st.RigDir, nil)))
	st.WantError(t, old.TryOpen(), silo.ErrUnsupported, "controller's group")
	st.Must(t, old.open(nil))
	st.WantEqual(t, "the confirm offset", old.engine().ConfirmOffset(), confirmed)
	old.rejoin(next)
}

func TestAnUnconfirmedTailHoldsUpNeitherExpiryNorForgettingATopic(t *testing.T) {
	master, replica := leaderAndReplica(t, replication.Policy{})
	master.Fill(st.Orders, 9)
	master.strand(newNode(t, 3))
	master.submit(st.NthMessage(tailQueue, 0))
	st.Must(t, replica.follow(master))
	st.Eventually(t, "the tail's copy", func() bool { return replica.Stats().Appended == master.Stats().Appended })

	st.Must(t, st.ErrorOf(replica.Expire(t.Context(), silo.Retention{MaxBytes: st.SmallSegment})))
	st.Must(t, replica.engine().ForgetTopic(t.Context(), st.Orders.Topic, int64(replica.Stats().Appended)))
	st.WantEqual(t, "the queues", len(replica.Queues()), 0)
}

func TestForgettingATopicKeepsItsUnconfirmedTombstone(t *testing.T) {
	master, replica := leaderAndReplica(t, replication.Policy{})
	st.MustPut(t, master.Store, st.NthMessage(st.Orders, 0))
	master.strand(newNode(t, 3))
	st.Must(t, replica.follow(master))
	master.submit(silo.Message{Queue: st.Orders, DelayLevel: 10})
	before, deleted := master.Stats().Appended, make(chan error, 1)
	go func() { deleted <- master.DeleteTopic(t.Context(), st.Orders.Topic) }()
	st.Eventually(t, "the tombstone's copy", func() bool { return replica.Stats().Appended > before })

	st.Must(t, replica.engine().ForgetTopic(t.Context(), st.Orders.Topic, replica.engine().Appended()))
	master.grant(1)
	st.Must(t, <-deleted)
	st.MustPut(t, master.Store, st.NthMessage(st.Orders, 0))
	st.Eventually(t, "the same deletion on both", func() bool {
		return replica.engine().State().DeletedBefore(st.Orders.Topic) == master.engine().State().DeletedBefore(st.Orders.Topic)
	})
}

func TestWhatOnlyTheReplicaHasSyncedIsNotConfirmedAndCanBeCut(t *testing.T) {
	master, replica := leaderAndReplica(t, replication.Policy{})
	st.Must(t, replica.follow(master))
	master.grant(1, 2)
	master.Fill(st.Orders, 2)
	st.Eventually(t, "the confirm offset at the replica", func() bool { return replica.Stats().LogEnd == master.Stats().Appended })

	powerCut, before := make(chan struct{}), master.Disk.Clone()
	master.SetHook(func(call simfs.Call) error {
		if call.Op == simfs.OpSync && strings.Contains(call.Path, "commitlog") {
			<-powerCut
			return simfs.ErrKilled
		}
		return nil
	})
	pending, err := master.Submit(t.Context(), silo.Message{Queue: st.Orders, Body: []byte("never seen")})
	st.Must(t, err)
	end := master.Stats().Appended
	st.Eventually(t, "the replica's report", func() bool {
		replicas := master.Stats().Replication.Replicas
		return len(replicas) == 1 && replicas[0].Confirmed == end
	})
	st.Must(t, replica.follow(master)) // a new connection finds nothing to cut
	master.wantUnconfirmed(2)
	replica.wantUnconfirmed(2)

	close(powerCut)
	if _, err := pending.Wait(t.Context()); !errors.Is(err, silo.ErrMaybeStored) {
		t.Fatalf("the put ends with %v, although the master has not synced it", err)
	}
	master.CutPower()
	master.Disk.Become(before) // a power cut may keep the record, and this one does not
	st.Must(t, master.open(nil))
	master.lead(2, replication.Policy{})
	master.WantRange(st.Orders, 0, 2)
	master.Fill(st.Orders, 1)
	replica.reopen(replica.wantCut(master))
	replica.rejoin(master)
}
