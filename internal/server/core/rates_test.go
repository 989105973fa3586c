package core_test

import (
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/store/meter"
	"github.com/silo/silo/internal/test/coretest"
	"github.com/silo/silo/internal/test/simfs"
	st "github.com/silo/silo/internal/test/storetest"
)

func stored(topic string) core.Series { return core.Series{Activity: core.Stored, Topic: topic} }

func consumed(topic, group string) core.Series {
	return core.Series{Activity: core.Consumed, Topic: topic, Group: group}
}

// wantCounted checks the messages of the last hour. A series without any must not exist.
func (c *client) wantCounted(want map[core.Series]int64) {
	c.t.Helper()
	for series, messages := range want {
		history, err := c.History(c.from, series)
		if messages == 0 {
			st.WantError(c.t, err, fault.ErrNotFound)
		} else if got := history[meter.Hour].Messages; got != messages || err != nil {
			c.t.Errorf("%+v has %d messages and the error %v, want %d", series, got, err, messages)
		}
	}
}

func TestAMessageCountsWhereItWaitsAndAgainWhenItIsDelivered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := start(t)
		c.send(message(orders, "timed", "TIMER_DELAY_SEC", "1"))
		c.send(delayed(message(orders, "delayed")))
		open := c.send(half(message(orders, "half")))
		c.wantCounted(map[core.Series]int64{stored(record.TimerTopic): 1, stored(record.ScheduleTopic): 1, stored(record.HalfTopic): 1, stored(orders.Topic): 0})
		st.Must(t, c.end(open, true))
		pass(6 * time.Second)
		c.wantCounted(map[core.Series]int64{stored(orders.Topic): 3})
		status := c.Status()
		st.WantEqual(t, "the totals", status.Now, core.Turnover{Put: 3})
		st.WantEqual(t, "timers", []int64{status.TimersSet[meter.Minute].Messages, status.TimersFired[meter.Minute].Messages}, []int64{1, 1})
	})
}

func TestPullsAndPopsAreConsumptionAndLookingIsNot(t *testing.T) {
	c := start(t)
	first := c.send(keyed(message(orders, "a"), "k"))
	c.send(message(orders, "b"))
	c.pull(pullOf("puller", orders, 0)).wantBodies("a", "b")
	c.pull(pullOf("puller", orders, 2)).wantStatus(core.PullAtEnd, 2)
	st.Must(t, c.retry("puller", first.LogOffset, never))
	c.popAll(time.Hour)
	gets := c.Status().Store.Gets

	c.pull(pullOf("TOOLS_CONSUMER", orders, 0)).wantBodies("a", "b")
	st.Must(t, st.ErrorOf(c.query(orders.Topic, "k")))
	st.Must(t, st.ErrorOf(c.TopicStats(t.Context(), c.from, orders.Topic)))
	_, _, err := c.Peek(t.Context(), c.from, core.Pop{GroupTopic: core.GroupTopic{Group: "peeker", Topic: orders.Topic}, QueueID: -1})
	st.Must(t, err)

	c.wantCounted(map[core.Series]int64{
		consumed(orders.Topic, "puller"): 2, consumed(orders.Topic, "g"): 2, consumed(orders.Topic, ""): 4, consumed("", "g"): 2, consumed("", ""): 4,
		consumed(orders.Topic, "TOOLS_CONSUMER"): 0, {Activity: core.SentBack, Topic: orders.Topic, Group: "puller"}: 1,
	})
	status := c.Status()
	st.WantEqual(t, "reads that found and missed", []int64{status.Consumed[meter.Hour].Calls, status.Missed[meter.Hour].Calls}, []int64{2, 1})
	st.WantEqual(t, "the store's gets", status.Store.Gets, gets)
}

func TestRatesFollowTheTraffic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		other := record.Queue{Topic: "other"}
		c := startWith(t, coretest.Setup{Topics: []string{other.Topic}})
		for second := range int64(30) {
			c.send(message(orders, "m"))
			c.send(message(other, "m"))
			c.pull(pullOf("g", orders, second)).wantBodies("m")
			pass(time.Second)
		}
		st.WantEqual(t, "the rates", []float64{c.Status().PutRate, c.Status().GetRate}, []float64{2, 1})
		pass(30 * time.Second)
		puts := c.Status().Stored
		st.WantEqual(t, "puts after a pause", []float64{puts[meter.TenSeconds].Rate(), puts[meter.Minute].Rate()}, []float64{0, 1})
		for topic, want := range map[string]float64{orders.Topic: 0.5, other.Topic: 0} {
			_, rate, err := c.GroupStats(t.Context(), c.from, "g", topic)
			st.Must(t, err)
			st.WantEqual(t, "the group's rate in "+topic, rate, want)
		}
	})
}

func TestDeletedTopicsAndGroupsAreForgotten(t *testing.T) {
	c := start(t)
	c.send(message(orders, "m"))
	c.pull(pullOf("g", orders, 0)).wantBodies("m")
	c.pull(pullOf("h", orders, 0)).wantBodies("m")
	st.Must(t, c.DeleteGroup(t.Context(), c.from, "g", false))
	c.wantCounted(map[core.Series]int64{consumed(orders.Topic, "g"): 0, consumed("", "g"): 0, consumed(orders.Topic, "h"): 1, stored(orders.Topic): 1})
	c.send(message(orders, "m"))
	st.Must(t, c.DeleteTopic(t.Context(), c.from, orders.Topic))
	c.wantCounted(map[core.Series]int64{consumed(orders.Topic, "h"): 0, consumed(orders.Topic, ""): 0, stored(orders.Topic): 0, stored(""): 2})
}

func TestARetryOfAPopCountsUnderItsRetryTopic(t *testing.T) {
	c := start(t)
	c.send(message(orders, "m"))
	c.fail(0)
	st.Eventually(t, "the retry", func() bool { return len(c.popAll(time.Hour)) == 1 })
	c.wantCounted(map[core.Series]int64{stored(sharedRetries.Topic): 1, consumed(sharedRetries.Topic, "g"): 1, consumed(orders.Topic, "g"): 0})
}

func TestAReplicaCountsWhatItCopies(t *testing.T) {
	replica := startPair(t).replica
	st.Eventually(t, "the count", func() bool { return replica.Status().Now == core.Turnover{Put: 10} })
}

func TestTheTotalsAreNotedAtMidnight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		year, month, day := time.Now().Date()
		time.Sleep(time.Until(time.Date(year, month, day+1, 23, 59, 58, 0, time.Local)))
		c := start(t)
		c.send(message(orders, "before"))
		pass(meter.Tick)
		c.send(message(orders, "after"))
		status := c.Status()
		st.WantEqual(t, "the totals", []core.Turnover{status.Yesterday, status.Today, status.Now}, []core.Turnover{{}, {Put: 1}, {Put: 2}})
	})
}

func TestATimerThatCannotFireShowsAsLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, fail := coretest.FailingDisk(simfs.OpSync, syscall.EIO)
		c := startWith(t, coretest.Setup{FS: disk})
		c.send(message(orders, "timed", "TIMER_DELAY_SEC", "2"))
		pass(time.Second)
		st.WantEqual(t, "the lateness before it is due", c.Status().TimersLate, 0)
		fail()
		st.WantError(t, st.ErrorOf(c.Store.Put(t.Context(), st.KeyedOrder)), syscall.EIO)
		pass(4 * time.Second)
		st.WantEqual(t, "the lateness", c.Status().TimersLate, 3*time.Second)
		st.WantError(t, c.Stop(), syscall.EIO)
	})
}
