package core_test

import (
	"strings"
	"testing"

	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/filter"
	"github.com/silo/silo/internal/server/members"
	st "github.com/silo/silo/internal/test/storetest"
)

func selecting(p core.Pull, expression string) core.Pull {
	p.Filter = members.Subscription{Type: filter.SQL92, Expression: expression}
	return p
}

// joinSelecting makes the client a consumer of orders in the group g, with an SQL92 filter.
func (c *client) joinSelecting(expression string) {
	c.t.Helper()
	beat := heartbeatOf("one", "g", orders.Topic)
	beat.Consumers[0].Subscriptions = []members.Subscription{{Topic: orders.Topic, Type: filter.SQL92, Expression: expression}, {Topic: retries.Topic, Expression: "*"}}
	st.Must(c.t, c.heartbeat(beat))
}

func TestAPullSelectsBySQL(t *testing.T) {
	c := start(t)
	c.send(message(orders, "cheap", "price", "5"))
	c.send(message(orders, "dear", "price", "50"))
	c.send(message(orders, "odd", "price", "much"))
	c.send(tagged("red", "red"))
	all := pullOf("g", orders, 0)
	c.pull(selecting(all, "price > 9 OR TAGS = 'red'")).wantStatus(core.PullFound, 4).wantBodies("dear", "red")
	c.pull(selecting(all, "price > 99")).wantStatus(core.PullNoMatch, 4)
	st.WantError(t, c.pull(selecting(all, "price >")).err, filter.ErrBad, "character 8")
	all.MaxCount = 1
	c.pull(selecting(all, "price > 9")).wantStatus(core.PullFound, 2).wantBodies("dear")

	c.joinSelecting("price < 9")
	c.pull(subscribed(all)).wantBodies("cheap")
	c.joinSelecting("price <")
	st.WantError(t, c.pull(subscribed(all)).err, core.ErrBadSubscription, "character 8")
}

func TestAParkedPullMovesPastWhatSQLRejects(t *testing.T) {
	c := start(t)
	outcome := c.park(selecting(pullOf("g", orders, 0), "price > 9"))
	c.send(message(orders, "cheap", "price", "5"))
	c.send(message(orders, "dear", "price", "50"))
	(<-outcome).wantStatus(core.PullFound, 2).wantBodies("dear")
}

func TestRetriesAreNotFilteredAgain(t *testing.T) {
	c := start(t)
	c.joinSelecting("price > 9")
	c.send(message(retries, "cheap", "price", "5"))
	c.pull(subscribed(pullOf("g", retries, 0))).wantBodies("cheap")
}

func TestAFilterThatMatchesLittleMovesTheOffsetOnInBoundedSteps(t *testing.T) {
	for name, test := range map[string]struct {
		conf                 string
		batches, size, bytes int
		step                 int64
	}{
		"records":  {"", 5, 1000, 1, 4096},
		"bytes":    {"", 10, 1, 512 << 10, 8},
		"segments": {"mappedFileSizeCommitLog=4096", 40, 1, 2500, 32},
	} {
		t.Run(name, func(t *testing.T) {
			c := start(t, test.conf, "flushDiskType=ASYNC_FLUSH")
			for range test.batches {
				batch := batchOf(orders)
				for range test.size {
					batch.Batch = append(batch.Batch, message(orders, strings.Repeat("x", test.bytes)))
				}
				st.Must(t, st.ErrorOf(c.trySend(batch)))
			}
			last := c.send(message(orders, "wanted", "price", "50")).QueueOffset
			// It may park, and must not while it is behind.
			c.pull(parking(selecting(pullOf("g", orders, 0), "price > 9"))).wantStatus(core.PullNoMatch, test.step)
			c.pull(selecting(pullOf("g", orders, test.step), "price > 9")).wantStatus(core.PullFound, last+1).wantBodies("wanted")
		})
	}
}

func TestTheIgnoredEndOfAnExpressionIsLogged(t *testing.T) {
	c := start(t)
	for _, expression := range []string{"a = 1 /* whole */ ", "a LIKE 'b%'"} {
		st.Must(t, c.CheckFilter(members.Subscription{Type: filter.SQL92, Expression: expression}))
	}
	st.WantEqual(t, "warnings", len(c.Logs.Containing("is ignored")), 1)
	c.wantLogged(`ignored="LIKE 'b%'"`)
}
