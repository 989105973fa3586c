package core_test

import (
	"testing"

	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/store/engine"
	st "github.com/silo/silo/internal/test/storetest"
)

func TestAReplicaLeavesWritesToItsMaster(t *testing.T) {
	c := start(t, "brokerRole=SLAVE", recalls)
	st.WantError(t, c.sendError(message(orders, "m")), core.ErrUnavailable, "replica")
	st.WantError(t, c.retry("g", 0, soon), core.ErrUnavailable, "replica")
	st.WantError(t, c.DeleteTopic(t.Context(), c.from, orders.Topic), core.ErrUnavailable, "at its master")
	st.WantError(t, st.ErrorOf(c.Pop(t.Context(), c.from, popOf("g"))), core.ErrUnavailable, "replica")
	st.WantError(t, st.ErrorOf(c.Ack(t.Context(), c.from, popOf("g").GroupTopic, []core.Receipt{{}})), core.ErrUnavailable, "replica")
	st.WantError(t, c.end(engine.Receipt{}, true), core.ErrNotMaster)
	st.WantError(t, c.recall(orders.Topic, "h"), core.ErrNotMaster, "recalled at the master")
}

func TestAReplicaMovesNoConsumerThatIsAheadOfIt(t *testing.T) {
	start(t, "brokerRole=SLAVE").pull(pullOf("g", orders, 9)).wantStatus(core.PullNotOnReplica, 9)
}
