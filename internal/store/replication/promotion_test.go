package replication_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/silo/silo"
	st "github.com/silo/silo/internal/test/storetest"
)

// This follows the steps in SetReplication's documentation.
func TestPromotionWhenTheMastersLogEndsWithASegment(t *testing.T) {
	dir, opts := t.TempDir(), st.SmallOptions(silo.FlushSync)
	store, err := silo.Open(t.Context(), dir, opts)
	st.Must(t, err)
	large := silo.Message{Queue: st.Orders, Body: make([]byte, st.SmallSegment/2)}
	first := st.MustPut(t, store, large)
	st.MustPut(t, store, large)
	st.Must(t, store.Close())
	// What is left is a log whose second segment never reached the disk.
	for _, name := range []string{st.SegmentAt(st.SmallSegment), "silo", "consumequeue", "index", "checkpoint"} {
		st.Must(t, os.RemoveAll(filepath.Join(dir, name)))
	}
	st.WriteFile(t, filepath.Join(dir, "abort"), "")

	master := st.OpenStore(t, dir, asMaster(opts, silo.RoleMaster))
	st.WantEqual(t, "the master's end", master.Stats().Appended, st.SmallSegment)
	replica := st.OpenStore(t, t.TempDir(), asReplica(opts, master))
	st.Eventually(t, "the replica has the record", func() bool { return replica.Range(st.Orders).Max == 1 })
	st.WantEqual(t, "the replica's end", int(replica.Stats().Appended), first.Size)

	st.MustPut(t, master, silo.Message{Queue: silo.Queue{Topic: "any"}})
	caughtUp(t, master, replica)
	st.Must(t, master.SetReplication(t.Context(), silo.Replication{Role: silo.RoleReplica}))
	st.Must(t, replica.SetReplication(t.Context(), asMaster(opts, silo.RoleMaster).Replication))
	st.Must(t, master.SetReplication(t.Context(), replicaOf(replica)))
	st.MustPut(t, replica, large)
	caughtUp(t, replica, master)
}

func TestPromotionDeliversWaitingMessagesOnce(t *testing.T) {
	opts := st.SmallOptions(silo.FlushAsync)
	opts.DelayLevels = []time.Duration{0, 500 * time.Millisecond}
	master := st.OpenStore(t, t.TempDir(), asMaster(opts, silo.RoleMaster))
	replica := st.OpenStore(t, t.TempDir(), asReplica(opts, master))
	for level := 1; level <= 2; level++ {
		_, err := master.Put(t.Context(), silo.Message{Queue: st.Orders, DelayLevel: level, Body: []byte{byte(level)}})
		st.Must(t, err)
	}
	st.Eventually(t, "the first is delivered", func() bool { return master.Range(st.Orders).Max > 0 })
	st.Must(t, master.SetReplication(t.Context(), silo.Replication{Role: silo.RoleMaster, Listen: master.Stats().Replication.Listen.String()}))
	caughtUp(t, master, replica)
	st.Must(t, master.SetReplication(t.Context(), silo.Replication{Role: silo.RoleReplica}))
	st.Must(t, replica.SetReplication(t.Context(), asMaster(opts, silo.RoleMaster).Replication))
	st.Eventually(t, "nothing waits", func() bool { return replica.Stats().Delayed == 0 })
	page, err := replica.Get(t.Context(), st.Orders, 0, nil)
	st.Must(t, err)
	if len(page.Records) != 2 || page.Records[0].Body[0] != 1 || page.Records[1].Body[0] != 2 {
		t.Fatalf("the promoted replica has delivered %+v", page.Records)
	}
}

func TestTheOldMasterFollowsThePromotedReplica(t *testing.T) {
	opts := st.SmallOptions(silo.FlushSync)
	first := st.OpenStore(t, t.TempDir(), asMaster(opts, silo.RoleMaster))
	second := st.OpenStore(t, t.TempDir(), asReplica(opts, first))
	putSome(t, first, 0, 30)
	caughtUp(t, first, second)
	st.Must(t, second.SetReplication(t.Context(), asMaster(opts, silo.RoleMaster).Replication))
	st.Must(t, first.SetReplication(t.Context(), replicaOf(second)))
	putSome(t, second, 30, 60)
	st.Must(t, second.DeleteTopic(t.Context(), "orders"))
	putSome(t, second, 60, 62)
	caughtUp(t, second, first)
	wantSameQueues(t, second, first)
}

func TestPromotionKeepsTimersAndLeasesExact(t *testing.T) {
	st.InEachFlushMode(t, func(t *testing.T, opts *silo.Options) {
		ctx := t.Context()
		master := st.OpenStore(t, t.TempDir(), asMaster(opts, silo.RoleMaster))
		replica := st.OpenStore(t, t.TempDir(), asReplica(opts, master))
		put := func(body string, after time.Duration) silo.Receipt {
			return st.MustPut(t, master, silo.Message{Queue: st.Orders, Body: []byte(body), DeliverAt: time.Now().Add(after)})
		}
		next := func(store *silo.Store, want string) silo.Job {
			t.Helper()
			for job, err := range store.Receive(ctx, "g", "orders", nil) {
				st.Must(t, err)
				st.WantEqual(t, "job", fmt.Sprint(string(job.Body), job.Attempt), want)
				return job
			}
			return silo.Job{}
		}
		waiting := put("waits", time.Hour)
		st.Must(t, master.Recall(ctx, put("recalled", time.Hour)))
		put("leased", 0)
		leased := next(master, "leased1")
		put("fired", 20*time.Millisecond)
		st.Must(t, next(master, "fired1").Ack(ctx))
		caughtUp(t, master, replica)
		st.WantError(t, replica.Recall(ctx, waiting), silo.ErrReadOnly)

		st.Must(t, master.SetReplication(ctx, silo.Replication{Role: silo.RoleReplica}))
		st.WantError(t, leased.Ack(ctx), silo.ErrLeaseEnded)
		st.Must(t, replica.SetReplication(ctx, asMaster(opts, silo.RoleMaster).Replication))
		st.Must(t, master.SetReplication(ctx, replicaOf(replica)))
		st.WantEqual(t, "timers", replica.Stats().Timers, 1)
		st.Must(t, replica.Recall(ctx, waiting))
		st.Must(t, next(replica, "leased2").Ack(ctx))
		caughtUp(t, replica, master)
		st.Eventually(t, "the old master has no timer", func() bool { return master.Stats().Timers == 0 })
		positions, err := master.Positions(ctx)
		st.Must(t, err)
		st.WantEqual(t, "positions", positions, []silo.Position{{Group: "g", Queue: st.Orders, Next: 2}})
	})
}

// takeJob returns the next job of the group g, which must have that body.
func takeJob(t *testing.T, store *silo.Store, want string) (job silo.Job) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	for job, err := range store.Receive(ctx, "g", "orders", nil) {
		st.Must(t, err)
		st.WantEqual(t, "job", string(job.Body), want)
		return job
	}
	return job
}

func TestAPromotedReplicaUsesTheOffsetsOfExpiredQueuesAgain(t *testing.T) {
	ctx, opts, replicaDir := t.Context(), st.SmallOptions(silo.FlushAsync), t.TempDir()
	master := st.OpenStore(t, t.TempDir(), asMaster(opts, silo.RoleMaster))
	st.MustPut(t, master, silo.Message{Queue: st.Orders, Body: []byte("old")})
	timer := silo.Message{Queue: silo.Queue{Topic: "reminders"}, DeliverAt: time.Now().Add(200 * time.Millisecond)}
	st.MustPut(t, master, timer)
	// The acknowledgement and the fired copy are in the second segment, and the first one expires.
	for range 2 {
		st.MustPut(t, master, silo.Message{Queue: silo.Queue{Topic: "filler"}, Body: make([]byte, st.SmallSegment/2)})
	}
	st.Must(t, takeJob(t, master, "old").Ack(ctx))
	st.Eventually(t, "the timer has fired", func() bool { return master.Stats().Timers == 0 })
	_, err := master.Expire(ctx, silo.Retention{MaxBytes: 1})
	st.Must(t, err)

	replica := st.OpenStore(t, replicaDir, asReplica(opts, master))
	caughtUp(t, master, replica)
	st.Must(t, replica.SetReplication(ctx, silo.Replication{}))
	st.MustPut(t, replica, silo.Message{Queue: st.Orders, Body: []byte("new")})
	takeJob(t, replica, "new")
	timer.DeliverAt = time.Now().Add(time.Hour)
	st.MustPut(t, replica, timer)
	st.Must(t, replica.Close())
	st.Must(t, errors.Join(os.Remove(replicaDir+"/silo/timers.snapshot"), os.Remove(replicaDir+"/config/timercheck")))
	st.WantEqual(t, "timers", st.OpenStore(t, replicaDir, opts).Stats().Timers, 1)
}

func TestARewindEndsARetryOnAReplicaThatNeverHadTheQueue(t *testing.T) {
	ctx, opts, replicaDir := t.Context(), st.SmallOptions(silo.FlushAsync), t.TempDir()
	master := st.OpenStore(t, t.TempDir(), asMaster(opts, silo.RoleMaster))
	st.MustPut(t, master, silo.Message{Queue: st.Orders, Body: []byte("old")})
	for range 2 {
		st.MustPut(t, master, silo.Message{Queue: silo.Queue{Topic: "filler"}, Body: make([]byte, st.SmallSegment/2)})
	}
	st.Must(t, takeJob(t, master, "old").Retry(ctx, 0))
	st.Must(t, master.Commit(ctx, "g", st.Orders, 0))
	st.Must(t, st.ErrorOf(master.Expire(ctx, st.AllButLastSegment)))

	replica := st.OpenStore(t, replicaDir, asReplica(opts, master))
	caughtUp(t, master, replica)
	st.Must(t, replica.Close()) // which forgets the subscriptions that no longer say anything
	replica = st.OpenStore(t, replicaDir, asReplica(opts, master))
	st.Must(t, replica.SetReplication(ctx, silo.Replication{}))
	st.MustPut(t, replica, silo.Message{Queue: st.Orders, Body: []byte("new")})
	takeJob(t, replica, "new")
}

func TestARetryCountsOnAReplicaThatNeverHadAControlRecord(t *testing.T) {
	ctx, opts := t.Context(), st.SmallOptions(silo.FlushAsync)
	master := st.OpenStore(t, t.TempDir(), asMaster(opts, silo.RoleMaster))
	st.MustPut(t, master, silo.Message{Queue: st.Orders, Body: []byte("job")})
	job := takeJob(t, master, "job")
	st.PutQuarterSegments(t, master, 4)
	st.Must(t, job.Retry(ctx, time.Hour))
	st.Must(t, st.ErrorOf(master.Expire(ctx, st.AllButLastSegment)))

	replica := st.OpenStore(t, t.TempDir(), asReplica(opts, master))
	caughtUp(t, master, replica)
	st.Must(t, replica.SetReplication(ctx, silo.Replication{}))
	positions, err := replica.Positions(ctx)
	st.Must(t, err)
	if !slices.ContainsFunc(positions, func(p silo.Position) bool { return p.Retrying == 1 }) {
		t.Fatalf("got the positions %+v, want one with the retry", positions)
	}
}

func TestADeletedGroupStartsAfreshOnAPromotedReplica(t *testing.T) {
	ctx, opts := t.Context(), st.SmallOptions(silo.FlushAsync)
	master := st.OpenStore(t, t.TempDir(), asMaster(opts, silo.RoleMaster))
	replica := st.OpenStore(t, t.TempDir(), asReplica(opts, master))
	st.MustPut(t, master, silo.Message{Queue: st.Orders, Body: []byte("job")})
	st.Must(t, takeJob(t, master, "job").Ack(ctx))
	st.Eventually(t, "the replica has the consumer offset", func() bool {
		next, _, _ := replica.Committed(ctx, "g", st.Orders)
		return next == 1
	})
	st.Must(t, master.DeleteGroup(ctx, "g"))
	caughtUp(t, master, replica)
	st.Must(t, replica.SetReplication(ctx, silo.Replication{}))
	takeJob(t, replica, "job")
}

func TestTheOldMasterFollowsTimersAtOffsetsThatItHasUsed(t *testing.T) {
	ctx, opts := t.Context(), st.SmallOptions(silo.FlushAsync)
	first := st.OpenStore(t, t.TempDir(), asMaster(opts, silo.RoleMaster))
	timer := silo.Message{Queue: st.Orders, DeliverAt: time.Now().Add(time.Hour)}
	st.Must(t, first.Recall(ctx, st.MustPut(t, first, timer)))
	st.PutQuarterSegments(t, first, 4)
	st.Must(t, st.ErrorOf(first.Expire(ctx, st.AllButLastSegment)))
	second := st.OpenStore(t, t.TempDir(), asReplica(opts, first))
	caughtUp(t, first, second)

	st.Must(t, second.SetReplication(ctx, asMaster(opts, silo.RoleMaster).Replication))
	st.Must(t, first.SetReplication(ctx, replicaOf(second)))
	st.WantEqual(t, "the new timer's offset", st.MustPut(t, second, timer).QueueOffset, 0)
	caughtUp(t, second, first)
	st.Must(t, first.SetReplication(ctx, silo.Replication{}))
	st.WantEqual(t, "timers", first.Stats().Timers, 1)
}
