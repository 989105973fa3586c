package broker

import (
	"math"
	"testing"

	"github.com/silo/silo/internal/remoting"
	"github.com/silo/silo/internal/transaction"
)

func TestAResetStaysWithinItsQueueAndSparesTheBrokersGroup(t *testing.T) {
	c := dial(t, start(t, configured(t)).Addr())
	c.send(orders, "a")
	reset := func(group string, more ...any) response {
		c.ask(request(remoting.UpdateGroup, `{"groupName":"`+group+`"}`)).ok()
		return c.ask(request(remoting.ResetOffsets, "", append([]any{
			"group", group, "topic", orders.Topic, "queueId", orders.ID, "timestamp", 0, "isForce", true,
		}, more...)...))
	}
	reset("billing", "offset", 2).is(remoting.InvalidParameter, "from 0 to 1, not 2")
	reset("billing", "offset", -2).is(remoting.InvalidParameter, "from 0 to 1, not -2")
	reset("billing", "offset", 0).ok().says("}:0}")
	reset("billing", "timestamp", int64(math.MaxInt64)).ok().says("}:1}")
	reset(transaction.Group).is(remoting.NoPermission, "the broker's own")
}
