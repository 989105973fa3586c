package core_test

import (
	"testing"

	"github.com/silo/silo/internal/server/core"
	st "github.com/silo/silo/internal/test/storetest"
)

// startWithMessages returns a broker whose first queue of orders has the messages a, b and c.
func startWithMessages(t *testing.T) *client {
	c := start(t)
	for _, body := range []string{"a", "b", "c"} {
		c.send(message(orders, body))
	}
	return c
}

func TestCommitsAndPullsSetAnOffsetThatSurvivesARestart(t *testing.T) {
	c := startWithMessages(t)
	c.wantOffset(0)
	st.WantError(t, st.ErrorOf(c.Offset(t.Context(), c.from, core.GroupQueue{Group: "g", Queue: orders}, false)), core.ErrNoResult, "no offset")
	c.commit("g", 1)
	c.wantOffset(1)
	c.pull(committing(pullOf("g", orders, 2), 2)).wantBodies("c")
	c.restart().wantOffset(2)
}

// A crash that loses the log's unsynced end leaves a consumer in the same place.
func TestAConsumerBeyondAQueuesEndSkipsNothing(t *testing.T) {
	c := startWithMessages(t)
	c.join("one")
	c.commit("g", 3)
	st.Must(t, c.DeleteTopic(t.Context(), c.from, orders.Topic))
	st.Must(t, c.updateTopic(orders.Topic, 1))
	c.send(message(orders, "new"))
	c.send(message(orders, "new"))
	c.pull(pullOf("g", orders, 3)).wantStatus(core.PullBeyondEnd, 0)
	c.commit("g", 1)
	c.pull(pullOf("g", orders, 3)).wantStatus(core.PullBeyondEnd, 1)
}
