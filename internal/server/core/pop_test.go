package core_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/filter"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/store/offsets"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
)

func popOf(group string) core.Pop {
	return core.Pop{GroupTopic: core.GroupTopic{Group: group, Topic: orders.Topic}, QueueID: -1, MaxCount: 32, Invisible: time.Minute}
}

// wantPopped fails unless a pop returns these bodies, each followed by # and its attempt
// unless that is the first.
func (c *client) wantPopped(pop core.Pop, want ...string) (receipts []core.Receipt) {
	c.t.Helper()
	if len(want) > 0 {
		pop.Wait = time.Minute
	}
	popped, err := c.Pop(c.t.Context(), c.from, pop)
	st.Must(c.t, err)
	var got []string
	for _, m := range popped.Messages {
		got = append(got, strings.TrimSuffix(fmt.Sprint(string(m.Record.Body()), "#", m.Attempt), "#1"))
		receipts = append(receipts, m.Receipt)
	}
	st.WantEqual(c.t, "popped", got, want)
	return receipts
}

func (c *client) nack(pop core.Pop, r core.Receipt) {
	c.t.Helper()
	st.Must(c.t, st.ErrorOf(c.ChangeInvisible(c.t.Context(), c.from, pop.GroupTopic, r, 0, false)))
}

func TestAPopFollowsItsGroupsSettings(t *testing.T) {
	c, pop, g := start(t), popOf("g"), catalog.NewGroup("g")
	g.MaxRetries, g.Ordered = 1, true
	st.Must(t, c.UpdateGroup(c.from, g, new(jsonfile.Object)))
	for _, body := range []string{"fails", "forwarded", "last"} {
		c.send(message(orders, body))
	}
	c.nack(pop, c.wantPopped(pop, "fails")[0])
	c.nack(pop, c.wantPopped(pop, "fails#2")[0])
	forwarded := c.wantPopped(pop, "forwarded")[0]
	st.Must(t, c.DeadLetter(t.Context(), c.from, pop.GroupTopic, forwarded))
	each, err := c.Ack(t.Context(), c.from, pop.GroupTopic, append(c.wantPopped(pop, "last"), forwarded))
	st.Must(t, err)
	st.Must(t, each[0])
	st.WantError(t, each[1], core.ErrBadReceipt)
	st.WantEqual(t, "dead letters", c.Store.Range(silo.Queue(deadLetters)).Max, 2)

	g.MayConsume = false
	st.Must(t, c.UpdateGroup(c.from, g, new(jsonfile.Object)))
	st.WantError(t, st.ErrorOf(c.Pop(t.Context(), c.from, pop)), core.ErrDenied, "consumeEnable")
}

func TestARefusedPopCreatesNothing(t *testing.T) {
	c := start(t)
	groups := c.groupCount()
	for _, test := range []struct {
		change func(*core.Pop)
		kind   error
	}{
		{func(p *core.Pop) { p.Topic = "unknown" }, core.ErrNoTopic},
		{func(p *core.Pop) { p.QueueID = 99 }, fault.ErrInvalid},
		{func(p *core.Pop) { p.Group = strings.Repeat("g", 245) }, fault.ErrInvalid}, // no room for its retry topic's name
		{func(p *core.Pop) { p.Invisible = 0 }, fault.ErrInvalid},
		{func(p *core.Pop) { p.Invisible = 8 * 24 * time.Hour }, fault.ErrInvalid},
		{func(p *core.Pop) { p.AttemptID = strings.Repeat("x", 257) }, fault.ErrInvalid},
		{func(p *core.Pop) { p.Filter.Type, p.Filter.Expression = "SQL92", "a >" }, filter.ErrBad},
	} {
		pop := popOf("new")
		test.change(&pop)
		st.WantError(t, st.ErrorOf(c.Pop(t.Context(), c.from, pop)), test.kind)
	}
	st.WantEqual(t, "groups", c.groupCount(), groups)
	st.WantEqual(t, "offsets", len(c.OffsetsByGroup(t)), 0)
}

func TestOnlyANewGroupSkipsTheBacklogOfAnOldQueue(t *testing.T) {
	c := startWith(t, coretest.Setup{Options: func(o *silo.Options) { o.SegmentBytes = 4096 }})
	c.wantPopped(popOf("away"))
	c.send(message(orders, strings.Repeat("x", 2500)))
	second := c.send(message(orders, strings.Repeat("y", 2500)))
	c.send(message(orders, "last"))
	st.Must(t, st.ErrorOf(c.Store.Expire(t.Context(), silo.Retention{MaxBytes: 1})))
	st.WantEqual(t, "the queue's start", c.Store.Range(silo.Queue(orders)).Min, silo.QueueOffset(second.QueueOffset))

	c.wantPopped(popOf("new"), "last")
	c.wantPopped(popOf("away"), strings.Repeat("y", 2500), "last")
	fromStart := popOf("from-start")
	fromStart.FromStart = true
	c.wantPopped(fromStart, strings.Repeat("y", 2500), "last")
}

func TestAPriorityTopicIsDrainedFromItsHighestQueue(t *testing.T) {
	c := start(t)
	st.Must(t, c.UpdateTopic(c.from, catalog.NewTopic(orders.Topic, 3), "+message.type=PRIORITY"))
	for id := range 3 {
		c.send(message(record.Queue{Topic: orders.Topic, ID: id}, fmt.Sprint(id)))
	}
	c.wantPopped(popOf("g"), "2", "1", "0")
}

func TestATopicWithoutATypeGoesByItsLatestMessage(t *testing.T) {
	c := start(t)
	st.Must(t, c.updateTopic(orders.Topic, 3))
	for _, priority := range []string{"1", "0", "7"} {
		c.send(message(orders, priority, core.PropertyPriority, priority))
	}
	c.wantPopped(popOf("g"), "7", "1", "0")
	c.send(message(orders, "plain"))
	c.wantPopped(popOf("later"), "0", "plain", "1", "7")
}

func TestAPopLogsThePartOfAFilterThatIsIgnored(t *testing.T) {
	c, pop := start(t), popOf("g")
	pop.Filter.Type, pop.Filter.Expression = filter.SQL92, "a LIKE 'x%'"
	c.wantPopped(pop)
	c.wantLogged("LIKE 'x%'")
}

func TestPeekingAndWaitingTakeNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, pop, woken := start(t), popOf("g"), make(chan bool)
		pop.MaxCount, pop.Wait = 1, time.Minute
		go func() {
			found, err := c.AwaitPop(t.Context(), c.from, pop)
			woken <- found && err == nil
		}()
		synctest.Wait()
		waiting, err := c.WaitingPops(c.from, core.GroupQueue{Group: "g", Queue: record.Queue{Topic: orders.Topic, ID: -1}})
		st.Must(t, err)
		st.WantEqual(t, "waiting", []int64{int64(waiting), c.Status().ParkedPulls}, []int64{1, 1})
		for _, body := range []string{"failed", "held", "next", "later"} {
			c.send(message(orders, body))
		}
		st.WantEqual(t, "woken", <-woken, true)
		failed := c.wantPopped(pop, "failed")[0]
		c.wantPopped(pop, "held")
		c.nack(pop, failed)
		synctest.Wait()

		for count, want := range map[int][]string{1: {"next"}, 32: {"next", "later", "failed"}} {
			pop.MaxCount = count
			records, rest, err := c.Peek(t.Context(), c.from, pop)
			st.Must(t, err)
			var bodies []string
			for _, r := range records {
				bodies = append(bodies, string(r.Body()))
			}
			st.WantEqual(t, "peeked", bodies, want)
			st.WantEqual(t, "the rest", rest, int64(3-len(want)))
		}
	})
}

func FuzzParseReceipt(f *testing.F) {
	f.Add("0 1798219768202 10000 4 0 b0 0 1 125787")
	f.Add("7 1 2 999 2 broker-a 3 9")
	f.Add("0 -1 0 0 0 b 0 0")
	f.Add("       ")
	f.Fuzz(func(t *testing.T, text string) {
		r, err := core.ParseReceipt(text)
		if err != nil {
			st.WantError(t, err, core.ErrBadReceipt)
			return
		}
		if min(r.Offset, r.PopMillis, r.InvisibleMillis, int64(r.QueueID)) < 0 {
			t.Errorf("%q gives a negative number: %+v", text, r)
		}
		again, err := core.ParseReceipt(r.Format("b", false))
		st.Must(t, err)
		st.WantEqual(t, "the receipt, formatted and parsed again", again, r)
	})
}

func TestAReceiptHasRocketMQsForm(t *testing.T) {
	r, err := core.ParseReceipt("0 1798219768202 10000 4 1 b0 2 3 125787")
	st.Must(t, err)
	st.WantEqual(t, "parsed", r, core.Receipt{Retry: true, QueueID: 2, Offset: 3, PopMillis: 1798219768202, InvisibleMillis: 10000})
	st.WantEqual(t, "formatted", r.Format("b0", true), "3 1798219768202 10000 999 1 b0 2 3")
}

func TestAPeekAtARetryTopicNeedsTheRightsOfTheLease(t *testing.T) {
	const account = `  - {accessKey: twin, secretKey: fifth, groupPerms: [g_orders=SUB]}`
	root := startWith(t, coretest.Setup{Accounts: coretest.Accounts + account, Topics: []string{sharedRetries.Topic}}).as("root")
	root.send(message(orders, "leased"))
	root.fail(0)
	other, peek := root.as("twin"), popOf(twin)
	other.send(message(sharedRetries, "own"))
	peek.Topic = sharedRetries.Topic
	records, _, err := other.Peek(t.Context(), other.from, peek)
	st.Must(t, err)
	st.WantEqual(t, "records", len(records), 1)
	st.WantEqual(t, "peeked", string(records[0].Body()), "own")
}

func TestAResetThatPopsHaveFollowedDoesNotRedirectALaterPull(t *testing.T) {
	c, pop := start(t), popOf("g")
	c.send(message(orders, "acked"))
	c.wantPopped(pop, "acked")
	c.resetTo("g", 0)
	st.Must(t, st.ErrorOf(c.Ack(t.Context(), c.from, pop.GroupTopic, c.wantPopped(pop, "acked"))))
	c.send(message(orders, "next"))
	c.pull(pullOf("g", orders, 1)).wantBodies("next")
}

func TestAGroupThatHasLeasedIsNotTakenForANewOne(t *testing.T) {
	c, pop := startWith(t, coretest.Setup{Options: func(o *silo.Options) { o.SegmentBytes = 4096 }}), popOf("g")
	for _, body := range []string{strings.Repeat("x", 2500), strings.Repeat("y", 2500), "backlog", "last"} {
		c.send(message(orders, body))
	}
	st.Must(t, st.ErrorOf(c.Store.Expire(t.Context(), silo.Retention{MaxBytes: 1})))
	first := pop
	first.FromStart, first.MaxCount = true, 1
	c.wantPopped(first, strings.Repeat("y", 2500))
	// A replica can be like this until its promotion has finished.
	st.Must(t, engine.Of(c.Store).Offsets().Forget(offsets.Choice{Group: "g"}))
	c.wantPopped(pop, "backlog", "last")
}
