package core_test

import (
	"errors"
	"testing"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/server/core"
	st "github.com/silo/silo/internal/test/storetest"
)

// wantLag checks what tools compute for the group g, with and without its topic, and that
// the library and the metrics agree.
func (c *client) wantLag(lag, inflight int64) {
	c.t.Helper()
	for _, topic := range []string{orders.Topic, ""} {
		queues, _, err := c.GroupStats(c.t.Context(), c.from, "g", topic)
		st.Must(c.t, err)
		var got [2]int64
		for _, q := range queues {
			got[0], got[1] = got[0]+q.Max-q.Consumed, got[1]+q.Delivered-q.Consumed
		}
		st.WantEqual(c.t, "the lag and the messages in flight of the topic "+topic, got, [2]int64{lag, inflight})
	}
	progress, err := c.Progress(c.t.Context())
	st.Must(c.t, err)
	metric := progress.Lag[core.GroupTopic{Group: "g", Topic: orders.Topic}] + progress.Lag[core.GroupTopic{Group: "g", Topic: sharedRetries.Topic}]
	st.WantEqual(c.t, "the metric", metric, lag)
}

func (c *client) popAll(invisible time.Duration) []core.Leased {
	c.t.Helper()
	popped, err := c.Pop(c.t.Context(), c.from, core.Pop{
		GroupTopic: core.GroupTopic{Group: "g", Topic: orders.Topic}, QueueID: -1, MaxCount: 32, Invisible: invisible, FromStart: true,
	})
	st.Must(c.t, err)
	return popped.Messages
}

func TestTheLagOfAGroupThatPopsLeavesOutWhatItHasAcknowledged(t *testing.T) {
	c := start(t)
	for range 5 {
		c.send(message(orders, "m"))
	}
	held := c.popAll(time.Hour)
	c.send(message(orders, "m"))
	c.wantLag(6, 5)
	each, err := c.Ack(t.Context(), c.from, core.GroupTopic{Group: "g", Topic: orders.Topic}, []core.Receipt{held[1].Receipt, held[2].Receipt, held[4].Receipt})
	st.Must(t, err)
	st.Must(t, errors.Join(each...))
	c.wantLag(3, 2)
}

// The account may not use the group whose name the retry topic seems to have.
func TestARetryCountsOnceAndADeadLetterNotAtAll(t *testing.T) {
	c := startGuarded(t).as("user")
	c.send(message(orders, "m"))
	c.fail(0)
	st.Eventually(t, "the retry is stored", func() bool { return c.Store.Range(silo.Queue(sharedRetries)) == silo.Range{Max: 1} })
	c.wantLag(1, 0)
	job := c.lease(2)
	c.wantLag(1, 1)
	st.Must(t, job.Retry(t.Context(), 0))
	c.wantLag(0, 0)
}
