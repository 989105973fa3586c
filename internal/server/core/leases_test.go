package core_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
)

// The group g leases orders, and the group twin pulls. They have the same retry topic.
const twin = "g_orders"

var sharedRetries = record.Queue{Topic: "%RETRY%g_orders"}

// lease returns the next job of the group g, which has that many attempts.
func (c *client) lease(attempts int) silo.Job {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), st.Patience)
	defer cancel()
	for job, err := range c.Store.Receive(ctx, "g", orders.Topic, &silo.ReceiveOptions{Lease: time.Hour, MaxAttempts: attempts}) {
		st.Must(c.t, err)
		return job
	}
	panic("Receive has ended without an error")
}

// fail fails the next job, which comes again after that time.
func (c *client) fail(after time.Duration) {
	c.t.Helper()
	st.Must(c.t, c.lease(2).Retry(c.t.Context(), after))
}

// bury makes the next job a dead letter.
func (c *client) bury() {
	c.t.Helper()
	st.Must(c.t, c.lease(1).Retry(c.t.Context(), 0))
}

// jobs returns the sums of the group g's positions.
func (c *client) jobs() (sum silo.Position) {
	c.t.Helper()
	positions, err := c.Store.Positions(c.t.Context())
	st.Must(c.t, err)
	for _, p := range positions {
		if p.Group == "g" {
			sum.Leased, sum.Retrying, sum.Dead = sum.Leased+p.Leased, sum.Retrying+p.Retrying, sum.Dead+p.Dead
		}
	}
	return sum
}

func (c *client) firstOffset(q record.Queue) int64 {
	c.t.Helper()
	return int64(st.ReadQueue(c.t, c.Store, silo.Queue(q))[0].LogOffset)
}

func (c *client) wantFound(topic string, want ...string) {
	c.t.Helper()
	found, err := c.query(topic, "k")
	st.Must(c.t, err)
	st.WantEqual(c.t, "the messages with the key", found, want)
}

func TestTheRetriesOfALeaseAreNotThoseOfTheGroupWithTheirTopicsName(t *testing.T) {
	const accounts = `  - {accessKey: twin, secretKey: fifth, defaultTopicPerm: SUB, groupPerms: [g_orders=SUB]}
  - {accessKey: owner, secretKey: sixth, topicPerms: [orders=SUB], groupPerms: [g=SUB]}`
	root := startWith(t, coretest.Setup{Accounts: coretest.Accounts + accounts}).as("root")
	other, owner := root.as("twin"), root.as("owner")
	root.send(keyed(message(orders, "timed"), "k"))
	root.fail(time.Hour)
	root.send(keyed(message(orders, "leased"), "k"))
	root.fail(0)
	other.send(keyed(message(sharedRetries, "own"), "k"))
	leased, timed := root.firstOffset(sharedRetries), root.firstOffset(record.TimerQueue)

	one := pullOf(twin, sharedRetries, 0)
	one.MaxCount = 1
	other.pull(one).wantStatus(core.PullNoMatch, 1)
	for _, c := range []*client{other, root} {
		c.pull(pullOf(twin, sharedRetries, 0)).wantStatus(core.PullFound, 2).wantBodies("own")
		st.WantError(t, c.retry(twin, leased, never), core.ErrDenied)
	}
	root.pull(pullOf("TOOLS_CONSUMER", sharedRetries, 0)).wantBodies("leased", "own")
	other.wantFound(sharedRetries.Topic, "own")
	root.wantFound(sharedRetries.Topic, "own", "leased")
	for _, offset := range []int64{leased, timed} {
		st.WantError(t, st.ErrorOf(other.Lookup(t.Context(), other.from, offset)), core.ErrDenied, "group g;")
		st.Must(t, st.ErrorOf(owner.Lookup(t.Context(), owner.from, offset)))
	}
	st.WantEqual(t, "the job", string(root.lease(2).Body), "leased")
}

func TestAPullUnderAnotherNameNeedsTheRightsOfTheLease(t *testing.T) {
	const account = `  - {accessKey: twin, secretKey: fifth, defaultTopicPerm: SUB, groupPerms: [g_orders=SUB, spare=SUB]}`
	root := startWith(t, coretest.Setup{Accounts: coretest.Accounts + account, Topics: []string{sharedRetries.Topic}}).as("root")
	root.send(message(orders, "leased"))
	root.fail(0)
	root.as("twin").pull(pullOf("spare", sharedRetries, 0)).wantStatus(core.PullNoMatch, 1)
}

func TestAClientsRetryNeverBecomesAJob(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := start(t)
		c.send(message(orders, "dead"))
		c.bury()
		st.Must(t, c.retry(twin, c.firstOffset(deadLetters), soon)) // the dead letter names the group g
		c.await(twin, sharedRetries, 0)
		c.send(message(sharedRetries, "named", "ORIGIN_GROUP", "g", "RETRY_TOPIC", orders.Topic))
		c.send(message(sharedRetries, "popped", "1ST_POP_TIME", "1"))
		c.pull(pullOf(twin, sharedRetries, 0)).wantBodies("dead", "named", "popped")

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		for _, err := range c.Store.Receive(ctx, "g", orders.Topic, nil) {
			st.WantError(t, err, context.DeadlineExceeded)
		}
	})
}

func TestControlRecordsCantBeLookedUp(t *testing.T) {
	c := start(t)
	sent := c.send(message(orders, "m"))
	st.Must(t, c.lease(1).Ack(t.Context()))
	control := sent.LogOffset + int64(sent.Size)
	st.Must(t, engine.Of(c.Store).Lend(record.Span{From: control, To: control}, func(r record.Record) {
		st.WantEqual(t, "the service of the next record", r.Controls(), record.Leases)
	}))
	st.WantError(t, st.ErrorOf(c.Lookup(t.Context(), c.from, control)), fault.ErrNotFound)
	st.WantError(t, c.retry("g", control, never), fault.ErrNotFound)
	st.WantEqual(t, "queues", len(c.restart().Store.Queues()), 1)
}

func TestAResetBringsBackAcknowledgedJobs(t *testing.T) {
	c := start(t)
	for _, body := range []string{"stuck", "done"} {
		c.send(message(orders, body))
	}
	stuck := c.lease(9)
	st.Must(t, c.lease(9).Ack(t.Context()))
	c.resetTo("g", 0) // where its offset is
	st.WantError(t, stuck.Ack(t.Context()), silo.ErrLeaseEnded)
	st.WantEqual(t, "the jobs", []string{string(c.lease(9).Body), string(c.lease(9).Body)}, []string{"stuck", "done"})
	for _, group := range []string{"unknown", ""} {
		st.WantError(t, st.ErrorOf(c.ResetOffsets(t.Context(), c.from, core.Reset{Group: group, Topic: orders.Topic})), core.ErrNoGroup)
	}
}

func TestOnlyTheDeletionOfItsGroupDropsALeasesRetries(t *testing.T) {
	c := start(t)
	c.send(message(orders, "retried"))
	c.fail(time.Hour)
	c.send(message(orders, "leased"))
	job := c.lease(2)
	st.Must(t, c.DeleteGroup(t.Context(), c.from, twin, true))
	st.WantError(t, c.DeleteTopic(t.Context(), c.from, sharedRetries.Topic), fault.ErrInvalid, "1 retries of the group g")
	st.Must(t, c.DeleteGroup(t.Context(), c.from, "g", false))
	st.WantEqual(t, "the jobs", c.jobs(), silo.Position{Leased: 1, Retrying: 1})

	st.Must(t, c.DeleteGroup(t.Context(), c.from, "g", true))
	st.WantError(t, job.Ack(t.Context()), silo.ErrLeaseEnded)
	st.WantEqual(t, "the jobs after the deletion", c.jobs(), silo.Position{})
	st.WantEqual(t, "timers", c.timers(), 0)
	st.Must(t, c.DeleteTopic(t.Context(), c.from, sharedRetries.Topic))
}

func TestTheTopicsOfLeasesAreListedForToolsAndRocketMQ(t *testing.T) {
	c := start(t)
	c.send(message(orders, "dead"))
	c.bury()
	st.Must(t, c.SaveTables(t.Context()))
	c.pull(pullOf("TOOLS_CONSUMER", deadLetters, 0)).wantBodies("dead")
	queues, _, err := c.GroupStats(t.Context(), c.from, "g", "")
	st.Must(t, err)
	for _, q := range queues {
		st.WantEqual(t, "the lag in "+q.Queue.String(), q.Max-q.Consumed, 0)
	}
	st.Must(t, c.DeleteTopic(t.Context(), c.from, deadLetters.Topic))

	c.send(message(orders, "waits"))
	c.fail(time.Hour) // so the retry topic has no message yet
	st.Must(t, c.Stop())
	saved, err := os.ReadFile(filepath.Join(c.Setup.Dir, "config", "topics.json"))
	st.Must(t, err)
	if !strings.Contains(string(saved), sharedRetries.Topic) || strings.Contains(string(saved), deadLetters.Topic) {
		t.Errorf("the saved topics are %s", saved)
	}
}

func TestTheJobsOfALeaseOutlastAReplicasMirrorAndItsPromotion(t *testing.T) {
	p := startPair(t)
	p.master.StopHousekeeping() // so that it does not list the topics
	p.master.bury()
	p.master.fail(time.Hour)
	stuck := p.master.lease(2)
	st.Must(t, p.master.lease(2).Ack(t.Context()))
	st.Must(t, stuck.Retry(t.Context(), 0))
	want := silo.Position{Retrying: 2, Dead: 1}
	st.WantEqual(t, "the master's jobs", p.master.jobs(), want)
	p.awaitLog()
	for range 2 {
		st.Must(t, p.mirror.Copy(t.Context()))
		st.WantEqual(t, "the replica's jobs", p.replica.jobs(), want)
		p.replica = p.replica.restart()
		p.connect()
	}
	st.Must(t, p.master.Stop())

	promoted := p.replica.restart("brokerRole=ASYNC_MASTER")
	st.WantEqual(t, "the promoted replica's jobs", promoted.jobs(), want)
	promoted.wantOffset(4)
	promoted.pull(pullOf("TOOLS_CONSUMER", deadLetters, 0)).wantBodies("m")
	attempts := 0
	for range 7 {
		attempts += promoted.lease(2).Attempt
	}
	st.WantEqual(t, "the attempts at six new jobs and a retry", attempts, 8)
}

func TestTheLibrarysListOfTopicsHidesNoQueue(t *testing.T) {
	dir, last := t.TempDir(), silo.Queue{Topic: "jobs", ID: 3}
	store := st.OpenStore(t, dir, &silo.Options{SegmentBytes: 1 << 20, QueueFileBytes: 20000, IndexSlots: 100, IndexEntries: 4000})
	st.MustPut(t, store, silo.Message{Queue: last})
	for job, err := range store.Receive(t.Context(), "g", last.Topic, nil) {
		st.Must(t, errors.Join(err, job.Ack(t.Context())))
		break
	}
	st.Must(t, store.Close())
	// This is what a crash leaves of a list from before that queue's first message.
	st.WriteFile(t, dir+"/config/topics.json", `{"topicConfigTable":{"jobs":{"topicName":"jobs","perm":6,"readQueueNums":1,"writeQueueNums":1}}}`)
	broker := coretest.Start(t, coretest.Setup{Dir: dir})
	st.WantEqual(t, "warnings", broker.Logs.Containing("no consumer can pull"), nil)
}
