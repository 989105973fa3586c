package core_test

import (
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/transaction"
	st "github.com/silo/silo/internal/test/storetest"
)

func TestAConsumerThatChoosesItsOwnOffsetsIsRedirectedOnlyForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := start(t)
		c.send(message(orders, "m"))
		st.Must(t, c.createGroup("g"))
		c.resetTo("g", 0)
		for _, wait := range []time.Duration{2 * core.RedirectTime, core.RedirectTime} {
			time.Sleep(wait)
			c.pull(pullOf("g", orders, 1)).wantStatus(core.PullReset, 0)
		}
		time.Sleep(time.Second)
		for range 2 {
			c.pull(pullOf("g", orders, 1)).wantStatus(core.PullAtEnd, 1)
		}
	})
}

func TestAConsumerCantUndoAResetUntilSomebodyHasPulledFromIt(t *testing.T) {
	c := startWithMessages(t)
	c.join("one")
	c.commit("g", 2)
	_, err := c.ResetOffsets(t.Context(), c.from, core.Reset{Group: "g", Topic: orders.Topic, QueueID: -1, Offset: -1})
	st.Must(t, err)

	// The consumer has not heard of the reset yet.
	c.commit("g", 3)
	c.wantOffset(0)
	c.pull(pullOf("g", orders, 3)).wantStatus(core.PullReset, 0)
	st.WantError(t, c.tryCommit("g", orders, 4), fault.ErrInvalid, "can't be committed")
	// Now it has, and still commits its old offset.
	c.commit("g", 3)
	c.pull(committing(pullOf("g", orders, 3), 3)).wantStatus(core.PullReset, 0)
	c.wantOffset(0)

	c.pull(pullOf("g", orders, 0)).wantBodies("a", "b", "c")
	c.commit("g", 1)
	c.wantOffset(1)
	c.pull(pullOf("untouched", orders, 2)).wantBodies("c")
}

func TestAResetStaysWithinItsQueueAndSparesTheBrokersGroup(t *testing.T) {
	c := startWithMessages(t)
	reset := func(group string, offset, millis int64) (map[record.Queue]int64, error) {
		st.Must(t, c.createGroup(group))
		return c.ResetOffsets(t.Context(), c.from, core.Reset{Group: group, Topic: orders.Topic, Offset: offset, Millis: millis, Force: true})
	}
	st.WantError(t, st.ErrorOf(reset("g", 4, 0)), fault.ErrInvalid, "from 0 to 3, not 4")
	st.WantError(t, st.ErrorOf(reset("g", -2, 0)), fault.ErrInvalid, "from 0 to 3, not -2")
	st.WantError(t, st.ErrorOf(reset(transaction.Group, -1, 0)), core.ErrDenied, "the broker's own")
	for _, test := range []struct{ offset, millis, want int64 }{{0, 0, 0}, {-1, math.MaxInt64, 3}} {
		got, err := reset("g", test.offset, test.millis)
		st.Must(t, err)
		st.WantEqual(t, "the new offsets", got, map[record.Queue]int64{orders: test.want})
	}
}
