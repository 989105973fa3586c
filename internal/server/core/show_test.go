package core_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
)

func (c *client) show(logOffset int64) core.MessageDetail {
	c.t.Helper()
	detail, err := c.ShowMessage(c.t.Context(), c.from, core.MessageName{LogOffset: &logOffset})
	st.Must(c.t, err)
	return detail
}

// wantFates takes each group's name and state, then #attempt and the topic of its latest copy, if it has those.
func (c *client) wantFates(logOffset int64, want ...string) []core.Fate {
	c.t.Helper()
	var got []string
	fates := c.show(logOffset).Fates
	for _, fate := range fates {
		text := strings.TrimSuffix(fmt.Sprintf("%s %s #%d", fate.Group, fate.State, fate.Attempt), " #0")
		if fate.LogOffset != nil {
			text += " " + c.as("").show(*fate.LogOffset).Message.Topic
		}
		got = append(got, text)
	}
	st.WantEqual(c.t, "the fates", got, want)
	return fates
}

// wantHeld takes the state, and then the topic of the resulting message if there is one.
func (c *client) wantHeld(logOffset int64, want string) {
	c.t.Helper()
	held := c.show(logOffset).Held
	got := string(held.State)
	if held.LogOffset != nil {
		got += " " + c.show(*held.LogOffset).Message.Topic
	}
	st.WantEqual(c.t, "the state, of which it says: "+held.Detail, got, want)
}

func TestTheFateOfAMessageInAGroupThatPulls(t *testing.T) {
	simulated(t, coretest.Setup{}, func(t *testing.T, c *client) {
		offset := c.send(tagged("m", "red")).LogOffset
		twin := c.send(message(orders, "sent twice", "UNIQ_KEY", c.show(offset).Message.UniqueKey())).LogOffset
		c.wantFates(offset)
		c.join("c")
		c.wantFates(offset, "g notReached")
		c.commit("g", 2)
		c.wantFates(offset, "g consumed")

		st.Must(t, c.retry("g", offset, soon))
		fates := c.wantFates(offset, "g retrying #2 SCHEDULE_TOPIC_XXXX")
		st.WantEqual(t, "the time of the retry", fates[0].RetryAt, time.Now().Add(time.Second).UnixMilli())
		c.wantFates(twin, "g filteredOut")
		retried := c.await("g", retries, 0).LogOffset()
		c.wantFates(offset, "g retrying #2 %RETRY%g")
		st.Must(t, c.tryCommit("g", retries, 1))
		c.wantFates(offset, "g consumed #2 %RETRY%g")

		st.Must(t, c.retry("g", retried, never))
		c.wantFates(retried, "g deadLetter #2 %DLQ%g")
		dead := *c.wantFates(offset, "g deadLetter #2 %DLQ%g")[0].LogOffset
		c.wantFates(dead, "g deadLetter #2")
		c.resend(dead)
		c.wantFates(offset, "g retrying #1 %RETRY%g")
		c.wantFates(dead, "g retrying #1 %RETRY%g")
	})
}

func TestTheFateOfAMessageInAGroupThatLeases(t *testing.T) {
	simulated(t, coretest.Setup{}, func(t *testing.T, c *client) {
		first, second, blue, last := c.send(tagged("1", "red")), c.send(tagged("2", "red")), c.send(tagged("3", "blue")), c.send(tagged("4", "red"))
		pop := popOf("g")
		pop.MaxCount, pop.Filter.Expression = 2, "red"
		receipts := c.wantPopped(pop, "1", "2")
		st.Must(t, st.ErrorOf(c.Ack(t.Context(), c.from, pop.GroupTopic, receipts[1:])))
		c.wantFates(first.LogOffset, "g leased #1")
		c.wantFates(second.LogOffset, "g acknowledged")
		c.wantFates(blue.LogOffset, "g filteredOut")
		c.wantFates(last.LogOffset, "g notReached")
		st.Must(t, st.ErrorOf(c.Ack(t.Context(), c.from, pop.GroupTopic, c.wantPopped(pop, "4"))))

		pass(2 * time.Minute)
		c.wantFates(first.LogOffset, "g retrying #2 %RETRY%g_orders")
		receipts = c.wantPopped(pop, "1#2")
		c.wantFates(first.LogOffset, "g leased #2 %RETRY%g_orders")
		st.Must(t, c.DeadLetter(t.Context(), c.from, pop.GroupTopic, receipts[0]))
		c.wantFates(first.LogOffset, "g deadLetter #2 %DLQ%g")
	})
}

func TestARetryThatAResetHasEndedIsNotReported(t *testing.T) {
	simulated(t, coretest.Setup{}, func(t *testing.T, c *client) {
		offset := c.send(message(orders, "m")).LogOffset
		st.Must(t, c.createGroup("g"))
		c.fail(time.Hour)
		c.wantFates(offset, "g retrying #2 rmq_sys_wheel_timer")
		c.resetTo("g", 0)
		c.wantFates(offset, "g notReached")
		st.Must(t, c.lease(2).Ack(t.Context()))
		c.wantFates(offset, "g acknowledged")
	})
}

func TestFatesSayWhatTheBrokerCannotKnow(t *testing.T) {
	simulated(t, coretest.Setup{}, func(t *testing.T, c *client) {
		keyed := c.send(message(orders, "m")).LogOffset
		c.putAll(1, func(int) engine.Message { return message(orders, "put without a UNIQ_KEY") })
		beat := heartbeatOf("c", "all", orders.Topic)
		beat.Consumers[0].Model = "BROADCASTING"
		st.Must(t, c.heartbeat(beat))
		c.commit("g", 2)
		if detail := c.wantFates(keyed, "all broadcasting", "g consumed")[1].Detail; !strings.Contains(detail, "offline") {
			t.Errorf("the detail is %q", detail)
		}
		c.wantFates(c.step(inOrders(core.Selection{})).Messages[0].LogOffset, "all broadcasting", "g unknown")
	})
}

func TestFatesAreThoseOfTheGroupsThatTheCallerMaySee(t *testing.T) {
	simulated(t, coretest.Setup{Topics: []string{"other"}, Accounts: coretest.Accounts}, func(t *testing.T, c *client) {
		q := record.Queue{Topic: "other"}
		offset := c.send(message(q, "m")).LogOffset
		st.Must(t, c.tryCommit("own", q, 1))
		for i := range 200 {
			st.Must(t, engine.Of(c.Store).Commit(t.Context(), fmt.Sprint("g", i), q, 0))
		}
		c.as("outsider").wantFates(offset, "own consumed")
		detail := c.show(offset)
		st.WantEqual(t, "the groups shown and left out", []int{len(detail.Fates), detail.MoreGroups}, []int{200, 1})
		detail, err := c.ShowMessage(t.Context(), c.from, core.MessageName{LogOffset: &offset, Group: "own"})
		st.Must(t, err)
		st.WantEqual(t, "the groups shown", len(detail.Fates), 1)
		st.WantError(t, st.ErrorOf(c.ShowMessage(t.Context(), c.from, core.MessageName{})), fault.ErrInvalid, "log offset or by its id")
		st.WantError(t, st.ErrorOf(c.ShowMessage(t.Context(), c.from, core.MessageName{LogOffset: new(offset + 1)})), fault.ErrNotFound)
	})
}

func TestWhatBecomesOfAHeldMessage(t *testing.T) {
	setup := coretest.Setup{Topics: []string{"other"}, Conf: []string{"transactionCheckMax=0"}}
	simulated(t, setup, func(t *testing.T, c *client) {
		fired, recalled, level := c.send(message(orders, "m", "TIMER_DELAY_SEC", "9")), c.send(inAnHour(orders, "m")), c.send(delayed(message(orders, "m")))
		orphan := c.send(inAnHour(record.Queue{Topic: "other"}, "m"))
		committed, rolledBack, forgotten := c.send(half(message(orders, "m"))), c.send(half(message(orders, "m"))), c.send(half(message(orders, "m")))
		for _, r := range []engine.Receipt{fired, recalled, level, orphan, committed, rolledBack, forgotten} {
			c.wantHeld(r.LogOffset, "waiting")
		}
		st.Must(t, refusal(c.RecallTimers(t.Context(), c.from, core.RecallRequest{LogOffsets: []int64{recalled.LogOffset}})))
		st.Must(t, c.end(committed, true))
		st.Must(t, c.end(rolledBack, false))
		st.Must(t, c.DeleteTopic(t.Context(), c.from, "other"))
		pass(2 * time.Minute)

		c.wantHeld(fired.LogOffset, "delivered orders")
		c.wantHeld(recalled.LogOffset, "recalled")
		c.wantHeld(level.LogOffset, "delivered orders")
		c.wantHeld(orphan.LogOffset, "unknown")
		c.wantHeld(committed.LogOffset, "committed orders")
		c.wantHeld(rolledBack.LogOffset, "rolledBack")
		c.wantHeld(forgotten.LogOffset, "discarded "+record.DiscardTopic)
		st.Must(t, c.end(forgotten, true))
		c.wantHeld(forgotten.LogOffset, "committed orders")
	})
}

func TestATimerIsFollowedThroughItsRolledCopies(t *testing.T) {
	simulated(t, coretest.Setup{Conf: []string{"mappedFileSizeCommitLog=4096"}}, func(t *testing.T, c *client) {
		fired, recalled := c.send(message(orders, "fired", "TIMER_DELAY_SEC", "100")).LogOffset, c.send(inAnHour(orders, "recalled")).LogOffset
		c.putAll(4, func(int) engine.Message { return message(orders, strings.Repeat("x", 1500)) })
		// This rolls them as retention does, but leaves the originals in the log.
		st.Must(t, st.ErrorOf(engine.Of(c.Store).Timers().Pin(t.Context(), recalled+1)))
		rolled := c.waiting(core.TimersRequest{})
		st.WantEqual(t, "the timers", bodiesOf(rolled), []string{"fired", "recalled"})
		st.WantEqual(t, "whether they were rolled", rolled[0].LogOffset > recalled, true)
		c.wantHeld(fired, "waiting")

		st.Must(t, refusal(c.RecallTimers(t.Context(), c.from, core.RecallRequest{LogOffsets: []int64{recalled}})))
		pass(101 * time.Second)
		for i, want := range []string{"delivered orders", "recalled"} {
			c.wantHeld([]int64{fired, recalled}[i], want)
			c.wantHeld(rolled[i].LogOffset, want)
		}
	})
}

func TestGroupsThatShareARetryTopicKeepTheirOwnFates(t *testing.T) {
	simulated(t, coretest.Setup{}, func(t *testing.T, c *client) {
		leased, pulled := c.send(message(orders, "fails in g")).LogOffset, c.send(message(orders, "fails in g_orders")).LogOffset
		c.fail(time.Second)
		st.Must(t, c.lease(2).Ack(t.Context()))
		c.commit("g_orders", 2)
		st.Must(t, c.retry("g_orders", pulled, soon))
		c.wantFates(leased, "g retrying #2 rmq_sys_wheel_timer", "g_orders consumed")
		c.wantFates(pulled, "g acknowledged", "g_orders retrying #2 SCHEDULE_TOPIC_XXXX")
		pass(5 * time.Second)
		c.wantFates(leased, "g retrying #2 %RETRY%g_orders", "g_orders consumed")
		c.wantFates(pulled, "g acknowledged", "g_orders retrying #2 %RETRY%g_orders")
	})
}

func TestARetryThatWasDeletedWithItsGroupIsNotReported(t *testing.T) {
	simulated(t, coretest.Setup{}, func(t *testing.T, c *client) {
		offset := c.send(message(orders, "m")).LogOffset
		st.Must(t, c.retry("g", offset, soon))
		resultOf(c, c.RemoveGroup, core.GroupName{Group: "g"})
		c.commit("g", 0)
		c.wantFates(offset, "g notReached")
	})
}

func TestADeadLetterIsFollowedInItsGroupAndInOneThatConsumesIt(t *testing.T) {
	simulated(t, coretest.Setup{}, func(t *testing.T, c *client) {
		// This is how RocketMQ stores one that was a retry of a pop.
		c.putAll(1, func(int) engine.Message {
			return message(deadLetters, "m", "RETRY_TOPIC", sharedRetries.Topic, "UNIQ_KEY", "k", "ORIGIN_MESSAGE_ID", "k")
		})
		dead := c.wantDead("g", "m")[0]
		st.WantEqual(t, "its original topic", c.show(dead).Message.OriginalTopic(), orders.Topic)
		for job, err := range c.Store.Receive(t.Context(), "h", deadLetters.Topic, nil) {
			st.Must(t, err)
			st.Must(t, job.Retry(t.Context(), time.Hour))
			break
		}
		c.resend(dead)
		c.wantFates(dead, "g retrying #1 %RETRY%g_orders", "h retrying #2 rmq_sys_wheel_timer")
	})
}

func TestADiscardedTransactionIsFollowedOnceItIsResumed(t *testing.T) {
	for _, commit := range []bool{false, true} {
		simulated(t, coretest.Setup{Conf: []string{"transactionCheckMax=0"}}, func(t *testing.T, c *client) {
			c.send(half(message(orders, "m")))
			pass(2 * time.Minute)
			discarded := c.step(core.SearchRequest{Topic: record.DiscardTopic}).Messages[0].LogOffset
			c.wantHeld(discarded, "discarded "+record.DiscardTopic)
			st.Must(t, acknowledged(c.ResumeTransaction(t.Context(), c.from, discarded)))
			c.wantHeld(discarded, "waiting")
			again := resultOf(c, c.ListTransactions, core.TransactionsRequest{}).Transactions[0].Message
			st.Must(t, c.end(engine.Receipt{QueueOffset: again.QueueOffset, LogOffset: again.LogOffset}, commit))
			if commit {
				c.wantHeld(discarded, "committed orders")
			} else {
				c.wantHeld(again.LogOffset, "rolledBack")
			}
		})
	}
}
