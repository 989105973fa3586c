package core_test

import (
	"encoding/base64"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/test/coretest"
	"github.com/silo/silo/internal/test/simfs"
	st "github.com/silo/silo/internal/test/storetest"
)

const recalls = "recallMessageEnable=true"

var timerProperties = []string{"TIMER_DELAY_SEC", "TIMER_DELAY_MS", "TIMER_DELIVER_MS", "__STARTDELIVERTIME"}

func inAnHour(q record.Queue, body string) engine.Message {
	return message(q, body, "TIMER_DELAY_SEC", "3600")
}

// sendTimed returns the message's recall handle.
func (c *client) sendTimed(m engine.Message) string {
	c.t.Helper()
	sent, err := c.Send(c.t.Context(), c.from, &core.Send{Message: m})
	st.Must(c.t, err)
	st.Must(c.t, sent.Pending.Wait())
	return sent.RecallHandle
}

func (c *client) recall(topic, handle string) error {
	return st.ErrorOf(c.Recall(c.t.Context(), c.from, topic, handle))
}

// timers returns how many timers wait.
func (c *client) timers() int64 {
	c.t.Helper()
	st.Must(c.t, engine.Of(c.Store).Timers().Refresh(c.t.Context()))
	return c.Status().Store.Timers
}

// pass lets simulated time pass, and returns when all that is due has been done.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestEachPropertyTimesAMessageToItsMillisecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := start(t)
		pass(123 * time.Millisecond)
		q, due := record.Queue{Topic: orders.Topic, ID: 2}, fmt.Sprint(time.Now().UnixMilli()+2000)
		values := []string{"2", "2000", due, due}
		for i, value := range values {
			c.send(message(q, timerProperties[i], timerProperties[i], value))
		}
		pass(1999 * time.Millisecond)
		c.pull(pullOf("g", q, 0)).wantBodies()
		pass(time.Millisecond)
		for i, r := range c.pull(pullOf("g", q, 0)).wantBodies(timerProperties...).records {
			st.WantEqual(t, "the fired message's "+timerProperties[i], string(r.Properties().Get(timerProperties[i])), values[i])
		}
	})
}

func TestWhatIsNotTimedHasNoHandle(t *testing.T) {
	c := start(t)
	for _, m := range []engine.Message{
		message(orders, "past", "TIMER_DELIVER_MS", "1"),
		message(orders, "negative", "TIMER_DELAY_SEC", "-5"),
		message(orders, "fired before", "TIMER_DELAY_SEC", "3600", "TIMER_OUT_MS", "1000"),
		delayed(message(orders, "by level", "TIMER_DELAY_SEC", "no number")),
	} {
		st.WantEqual(t, "the handle", c.sendTimed(m), "")
	}
	st.WantEqual(t, "timers", c.timers(), 0)
	st.WantEqual(t, "the first message", string(c.await("g", orders, 2).Body()), "fired before")
}

func TestARefusedTimerNamesItsCause(t *testing.T) {
	c := start(t, "timerMaxDelaySec=3600")
	for _, name := range timerProperties {
		timed := func(value string) engine.Message { return message(orders, "m", name, value) }
		st.WantError(t, c.sendError(timed("9223372036854775807")), core.ErrIllegalMessage, "raise timerMaxDelaySec")
		st.WantError(t, c.sendError(timed("1.5")), core.ErrIllegalMessage, name+` is "1.5"; give a whole number`)
		st.WantError(t, c.sendError(half(timed("1"))), core.ErrIllegalMessage, "a transaction's message can't be timed")
		st.WantError(t, st.ErrorOf(c.trySend(batchOf(orders, message(orders, "m"), timed("1")))), core.ErrIllegalMessage, "a batch can't be timed")
		st.WantError(t, st.ErrorOf(c.trySend(core.Send{Message: timed("1"), Batch: []engine.Message{message(orders, "m")}})), core.ErrIllegalMessage, "a batch can't be timed")
	}
	st.WantError(t, c.sendError(message(orders, "m", "TIMER_DELAY_MS", "3600001")), core.ErrIllegalMessage, "due in 3601 seconds, and the limit is 3600")
	st.WantError(t, c.sendError(message(orders, "m", "TIMER_DEL_UNIQKEY", "k")), core.ErrIllegalMessage, "recall handle")
	st.WantEqual(t, "stored messages", c.Store.Stats().Messages, 0)
	c.send(inAnHour(orders, "at the limit"))
}

func TestWithoutTheTimerWheelOnlyOldTimersFire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := start(t)
		c.send(message(orders, "old", "TIMER_DELAY_SEC", "1"))
		c = c.restart("timerWheelEnable=false")
		if err := c.sendError(inAnHour(orders, "new")); err == nil || !strings.Contains(err.Error(), "timerWheelEnable=false") {
			t.Errorf("got %v", err)
		}
		pass(time.Second)
		c.pull(pullOf("g", orders, 0)).wantBodies("old")
	})
}

// largest returns the longest message that the broker accepts, of those that build makes for a length.
func (c *client) largest(build func(n int) engine.Message, from int) engine.Receipt {
	for n := from; ; n-- {
		if receipt, err := c.trySend(core.Send{Message: build(n)}); err == nil {
			return receipt
		} else if n == 0 {
			c.t.Fatal(err)
		}
	}
}

func TestTheLargestFiredMessageIsRetriedOnceAndBecomesADeadLetter(t *testing.T) {
	q, group := record.Queue{Topic: strings.Repeat("t", 127)}, strings.Repeat("g", 120)
	retryQueue, deadQueue := record.Queue{Topic: record.RetryPrefix + group}, record.Queue{Topic: record.DeadPrefix + group}
	filler := strings.Repeat("x", 1<<16)
	for name, build := range map[string]func(int) engine.Message{
		"properties": func(n int) engine.Message { return message(q, "m", "TIMER_DELAY_SEC", "5", "filler", filler[:n/2]) },
		"body":       func(n int) engine.Message { return message(q, filler[:n], "TIMER_DELAY_SEC", "5") },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := startWith(t, coretest.Setup{Topics: []string{q.Topic}, Conf: []string{"mappedFileSizeCommitLog=65536"}})
				c.largest(build, len(filler))
				fired := c.await(group, q, 0)
				st.Must(t, c.retry(group, fired.LogOffset(), soon))
				retried := c.await(group, retryQueue, 0)

				// A consumer whose send-back fails sends the message itself.
				again := engine.MessageOf(retried)
				again.ReconsumeTimes = 99
				again.Properties.Set("TIMER_DELAY_SEC", "5")
				st.WantEqual(t, "the handle", c.sendTimed(again), "")
				st.Must(t, c.retry(group, retried.LogOffset(), never))
				st.Must(t, c.retry(group, fired.LogOffset(), never))
				for _, r := range c.pull(pullOf(group, deadQueue, 0)).wantStatus(core.PullFound, 3).records {
					st.WantEqual(t, "the original topic", string(r.Properties().Get(core.PropertyRetryTopic)), q.Topic)
				}
				st.WantEqual(t, "timers", c.timers(), 0)
			})
		})
	}
}

func TestARecallEndsItsTimerAndNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := startWith(t, coretest.Setup{Conf: []string{recalls}, Topics: []string{"other"}})
		other := record.Queue{Topic: "other"}
		timed := func(q record.Queue, body, millis string) string {
			return c.sendTimed(message(q, body, "TIMER_DELAY_MS", millis, "UNIQ_KEY", "one key"))
		}
		recalled, later := timed(orders, "recalled", "2000"), timed(orders, "later", "2001")
		timed(other, "elsewhere", "2000")
		c = c.restart()
		pass(1999 * time.Millisecond)
		for range 2 {
			key, err := c.Recall(t.Context(), c.from, orders.Topic, recalled)
			st.Must(t, err)
			st.WantEqual(t, "the key", key, "one key")
		}
		c = c.restart()
		pass(time.Second)
		c.pull(pullOf("g", orders, 0)).wantBodies("later")
		c.pull(pullOf("g", other, 0)).wantBodies("elsewhere")
		st.WantError(t, c.recall(orders.Topic, later), fault.ErrTooLate, "has fired")
	})
}

func TestARecallThatIsNotSyncedFailsAlsoWhenRepeated(t *testing.T) {
	disk, fail := coretest.FailingDisk(simfs.OpSync, syscall.EIO)
	c := startWith(t, coretest.Setup{FS: disk, Conf: []string{recalls}})
	handle := c.sendTimed(inAnHour(orders, "m"))
	fail()
	for range 2 {
		st.WantError(t, c.recall(orders.Topic, handle), core.ErrUnavailable, "input/output error")
	}
	st.WantError(t, c.Stop(), syscall.EIO)
}

func TestARefusedRecallNamesItsCause(t *testing.T) {
	c := startWith(t, coretest.Setup{Topics: []string{"other", retries.Topic}})
	handle := c.sendTimed(inAnHour(orders, "m"))
	st.WantError(t, c.recall(orders.Topic, handle), core.ErrDenied, "set recallMessageEnable=true")

	c = c.restart(recalls)
	encoded := func(text string) string { return base64.URLEncoding.EncodeToString([]byte(text)) }
	for _, bad := range []string{"", "?", encoded("v2 orders broker-a 1 k"), encoded("v1 orders broker-a soon k"), encoded("v1 orders broker-a 1")} {
		st.WantError(t, c.recall(orders.Topic, bad), core.ErrBadHandle, "not a recall handle")
	}
	st.WantError(t, c.recall("other", handle), core.ErrBadHandle, `for the topic "orders"`)
	st.WantError(t, c.recall(orders.Topic, encoded("v1 orders broker-b 1 k")), core.ErrBadHandle, `from the broker "broker-b"`)
	st.WantError(t, c.recall(orders.Topic, encoded("v1 orders broker-a 1 k")), fault.ErrTooLate)
	st.WantError(t, c.recall("none", handle), core.ErrNoTopic)
	st.WantError(t, c.recall(retries.Topic, handle), core.ErrDenied, "the broker's own")

	c = c.restart("brokerPermission=4", "allowRecallWhenBrokerNotWriteable=false")
	st.WantError(t, c.recall(orders.Topic, handle), core.ErrUnavailable, "allowRecallWhenBrokerNotWriteable")
	st.WantEqual(t, "timers", c.timers(), 1)
	c = c.restart("allowRecallWhenBrokerNotWriteable=true")
	st.Must(t, c.recall(orders.Topic, handle))
	st.WantEqual(t, "timers", c.timers(), 0)
}
