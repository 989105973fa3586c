package core_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
)

func TestRetriesEndAsDeadLetters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := start(t, "messageDelayLevel=1s")
		retry := func(offset int64) {
			st.Must(t, acknowledged(c.Retry(t.Context(), c.from, core.Retry{Group: "g", LogOffset: offset, MaxRetries: new(1)})))
		}
		sent := c.send(message(orders, "hard"))
		retry(sent.LogOffset)
		second := c.await("g", retries, 0)
		if waited := second.StoreTime() - sent.StoreTime; waited < 1000 {
			t.Errorf("the retry came after %d ms", waited)
		}
		retry(second.LogOffset())
		for i, m := range []record.Record{second, c.pull(pullOf("g", deadLetters, 0)).wantBodies("hard").records[0]} {
			st.WantEqual(t, "the body", string(m.Body()), "hard")
			st.WantEqual(t, "the count of retries", int(m.ReconsumeTimes()), i+1)
			st.WantEqual(t, "the original topic", string(m.Properties().Get("RETRY_TOPIC")), orders.Topic)
			st.WantEqual(t, "the original id", string(m.Properties().Get("ORIGIN_MESSAGE_ID")), sent.ID())
		}
	})
}

func TestASendToARetryTopicIsDeadOnlyPastTheLimitOrIfOrderly(t *testing.T) {
	c := start(t)
	send := func(body string, times int32, limit int) {
		m := message(retries, body)
		m.ReconsumeTimes = times
		st.Must(t, st.ErrorOf(c.trySend(core.Send{Message: m, MaxRetries: &limit})))
	}
	send("first", 0, 0)
	send("last", 3, 3)
	send("spent", 4, 3)
	st.WantEqual(t, "the lock", c.lock("g", "one"), true)
	send("orderly", 3, 3)
	c.pull(pullOf("g", retries, 0)).wantBodies("first", "last")
	c.pull(pullOf("g", deadLetters, 0)).wantBodies("spent", "orderly")
}

func TestARetryTopicThatMayNotBeWrittenTakesNothingBack(t *testing.T) {
	c := start(t)
	topic := catalog.NewTopic(retries.Topic, 1)
	topic.Perm = catalog.Read
	st.Must(t, c.UpdateTopic(c.from, topic, ""))
	st.WantError(t, c.retry("g", c.send(message(orders, "m")).LogOffset, never), core.ErrDenied, retries.Topic)
}

// sendLargest sends the largest message that the broker takes, of up to that size.
func (c *client) sendLargest(size int, sized func(size int) engine.Message) engine.Receipt {
	c.t.Helper()
	for ; ; size -= 16 {
		if receipt, err := c.trySend(core.Send{Message: sized(size)}); !errors.Is(err, core.ErrIllegalMessage) {
			st.Must(c.t, err)
			return receipt
		}
	}
}

func TestWhatIsAcceptedCanBeRetriedAndBecomeADeadLetter(t *testing.T) {
	const segment = 64 << 10
	q, group, filler := record.Queue{Topic: strings.Repeat("t", 127)}, strings.Repeat("g", core.MaxGroupBytes), strings.Repeat("x", segment)
	plain := func(m engine.Message) engine.Message { return m }
	for name, sized := range map[string]func(int) engine.Message{
		"properties": func(size int) engine.Message { return message(q, "m", "filler", filler[:size/2]) },
		"body":       func(size int) engine.Message { return message(q, filler[:size]) },
	} {
		t.Run(name, func(t *testing.T) {
			c := startWith(t, coretest.Setup{Topics: []string{q.Topic}, Conf: []string{"messageDelayLevel=0s", fmt.Sprint("mappedFileSizeCommitLog=", segment)}})
			st.Must(t, c.heartbeat(heartbeatOf("c", group, q.Topic)))
			for i, kind := range []func(engine.Message) engine.Message{plain, delayed, half} {
				sent := c.sendLargest(segment, func(size int) engine.Message { return kind(sized(size)) })
				if sent.Queue.Topic == record.HalfTopic {
					st.Must(t, c.end(sent, true))
				}
				m := c.await(group, q, int64(i))
				st.Must(t, c.retry(group, m.LogOffset(), soon))
				m = c.await(group, record.Queue{Topic: record.RetryPrefix + group}, int64(i))
				st.Must(t, c.retry(group, m.LogOffset(), never))
				c.pull(pullOf(group, record.Queue{Topic: record.DeadPrefix + group}, int64(i))).wantBodies(string(m.Body()))
			}
			st.WantError(t, c.heartbeat(heartbeatOf("c", group+"g", q.Topic)), fault.ErrInvalid, "could not be retried")
		})
	}
}

func TestALowerSizeLimitStrandsNoMessage(t *testing.T) {
	c, body := start(t), strings.Repeat("x", 2000)
	sent, prepared := c.send(message(orders, body)), c.send(half(message(orders, body)))

	c = c.restart("maxMessageSize=1000")
	st.WantError(t, c.sendError(message(orders, body)), core.ErrIllegalMessage, "maxMessageSize")
	st.Must(t, c.retry("g", sent.LogOffset, never))
	st.Must(t, c.end(prepared, true))
	c.pull(pullOf("g", orders, 0)).wantBodies(body, body)
	c.pull(pullOf("g", deadLetters, 0)).wantBodies(body)
}

func TestAMessageWithoutRoomForARetryBecomesADeadLetter(t *testing.T) {
	c := start(t)
	stored := st.MustPut(t, c.Store, silo.Message{Queue: st.Orders, Body: []byte("full"), Tag: strings.Repeat("x", 32_740)})
	st.Must(t, c.retry("g", int64(stored.LogOffset), soon))
	c.pull(pullOf("g", deadLetters, 0)).wantBodies("full")
}
