package core_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/members"
	st "github.com/silo/silo/internal/test/storetest"
)

func (c *client) showGroup() core.GroupDetail {
	c.t.Helper()
	return resultOf(c, c.ShowGroup, core.GroupName{Group: "g"})
}

func (c *client) wantCause(want core.Cause, words string) {
	c.t.Helper()
	if g := c.showGroup(); g.Cause != want || !strings.Contains(g.Why, words) {
		c.t.Fatalf("the cause is %q (%s), want %q with %q", g.Cause, g.Why, want, words)
	}
}

func TestLagCountsMessagesAndTheAgeOfTheOldest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, second := start(t), record.Queue{Topic: orders.Topic, ID: 1}
		for _, q := range []record.Queue{orders, second, orders} {
			c.send(message(q, "m"))
			pass(10 * time.Second)
		}
		wantLag := func(messages, seconds int64, queue int) {
			t.Helper()
			row := resultOf(c, c.ListLag, core.LagListing{Topic: orders.Topic}).Items[0]
			st.WantEqual(t, "the lag, its seconds and its queue", []int64{row.Lag, row.LagSeconds, int64(row.Oldest.ID)}, []int64{messages, seconds, int64(queue)})
			progress, err := c.Progress(t.Context())
			st.Must(t, err)
			st.WantEqual(t, "the metric", progress.LagSeconds[core.GroupTopic{Group: "g", Topic: orders.Topic}], seconds)
		}
		c.commit("g", 0)
		wantLag(3, 30, 0)
		c.commit("g", 1)
		wantLag(2, 20, 1) // the group has no offset in that queue, and has still to consume it
		st.Must(t, c.tryCommit("g", second, 1))
		wantLag(1, 10, 0)

		offsets := resultOf(c, c.ListOffsets, core.OffsetListing{Group: "g", Topic: orders.Topic})
		st.WantEqual(t, "the queues", offsets.Total, 4)
		st.WantEqual(t, "which have a commit", []bool{offsets.Items[1].Committed, offsets.Items[2].Committed}, []bool{true, false})
		st.WantEqual(t, "the reads that were counted", c.Store.Stats().Gets.Calls, 0)
	})
}

func TestTheAgeIsThatOfTheNewMessageAfterATopicIsMadeAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := startWithMessages(t)
		c.commit("g", 0)
		pass(time.Minute)
		st.WantEqual(t, "the seconds", c.showGroup().LagSeconds, 60)
		resultOf(c, c.RemoveTopic, core.TopicName{Topic: orders.Topic})
		resultOf(c, c.CreateTopic, core.TopicChange{Topic: orders.Topic})
		c.send(message(orders, "new"))
		c.commit("g", 0)
		st.WantEqual(t, "the seconds", c.showGroup().LagSeconds, 0)
	})
}

func TestEachCauseOfLagIsNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := startWithMessages(t)
		c.commit("g", 1)
		c.wantCause(core.Offline, "No consumer")
		c.join("one")
		c.wantCause("", "")

		resultOf(c, c.EditGroup, core.GroupChange{Group: "g", Enabled: new(false)})
		c.wantCause(core.Forbidden, "disabled")
		resultOf(c, c.EditGroup, core.GroupChange{Group: "g", Enabled: new(true)})
		resultOf(c, c.EditTopic, core.TopicChange{Topic: orders.Topic, Readable: new(false)})
		c.wantCause(core.Forbidden, "permission")
		resultOf(c, c.EditTopic, core.TopicChange{Topic: orders.Topic, Readable: new(true)})

		pass(20 * time.Second)
		c.wantCause(core.Slow, "nothing lately")
		pass(40 * time.Second)
		c.wantCause(core.Stuck, "offset 1 of queue 0")

		next := int64(1)
		work := func(sends, pulls int) {
			for range 20 {
				for range sends {
					c.send(message(orders, "m"))
				}
				pull := pullOf("g", orders, next)
				pull.MaxCount, next = pulls, next+int64(pulls)
				c.pull(committing(pull, next))
				c.join("one")
				pass(2 * time.Second)
			}
		}
		work(10, 1)
		c.wantCause(core.Slow, "Add consumers")
		work(0, 2)
		c.wantCause(core.CatchingUp, "will catch up")

		st.Must(t, c.updateTopic("other", 1))
		st.Must(t, c.heartbeat(heartbeatOf("one", "g", "other")))
		pass(100 * time.Second)
		c.wantCause(core.Unsubscribed, "no longer subscribe")
	})
}

func TestSubscriptionsDisagreeOnlyIfTheySelectOtherMessages(t *testing.T) {
	c := startWithMessages(t)
	subscribe := func(id, expression string) {
		subscriptions := []members.Subscription{{Topic: "%RETRY%g", Expression: id}, {Topic: orders.Topic, Expression: expression}}
		st.Must(t, c.as("").heartbeat(core.Heartbeat{ClientID: id, Consumers: []members.Consumer{{Group: "g", Subscriptions: subscriptions}}}))
	}
	subscribe("a", "red || blue")
	subscribe("b", "blue||red")
	st.WantEqual(t, "the subscriptions", c.showGroup().Subscriptions, []core.SubscriptionRow{{Subscribed: "orders (blue || red)", Members: 2, ClientID: "a"}})
	c.wantCause("", "")

	subscribe("c", "")
	st.WantEqual(t, "the rarer subscription", c.showGroup().Subscriptions[1], core.SubscriptionRow{Subscribed: "orders (*)", Members: 1, ClientID: "c"})
	c.wantCause(core.Disagreeing, "different subscriptions")
	subscribe("c", "red||blue") // on a new connection, while the old one still looks open
	c.wantCause("", "")

	var tags []string
	for i := range 200 {
		tags = append(tags, fmt.Sprint("tag", i))
	}
	for _, id := range []string{"a", "b", "c"} {
		subscribe(id, strings.Join(tags, "||")+"||z"+id)
	}
	st.WantEqual(t, "long subscriptions that differ at their ends", len(c.showGroup().Subscriptions), 3)
}

func TestALeasingGroupShowsWhatItHoldsAndHasGivenUp(t *testing.T) {
	c := startWithMessages(t)
	c.bury()
	c.lease(2)
	st.Eventually(t, "the dead letter", func() bool { return c.showGroup().DeadLetters == 1 })
	g := c.showGroup()
	st.WantEqual(t, "the lag, the leases and the topics", []int64{g.Lag, g.Leased, int64(g.Topics)}, []int64{2, 1, 1})
	st.WantEqual(t, "whether it leases", g.Leases, true)
	st.WantEqual(t, "the groups with dead letters", resultOf(c, c.ListGroups, core.GroupListing{DeadLetters: true}).Total, 1)
}

func TestAGroupThatHasJustStartedOrPullsSeldomIsNotStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := startWithMessages(t)
		c.commit("g", 0)
		c.wantCause(core.Offline, "")
		pass(time.Hour)
		c.join("one")
		c.wantCause(core.Slow, "nothing lately")
		pass(40 * time.Second)
		c.pull(committing(pullOf("g", orders, 1), 1))
		pass(30 * time.Second)
		c.wantCause(core.Slow, "nothing lately")
	})
}
