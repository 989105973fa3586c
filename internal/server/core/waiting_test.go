package core_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
)

// waiting returns the messages of all steps of a list of timers.
func (c *client) waiting(request core.TimersRequest) (all []core.Message) {
	c.t.Helper()
	for {
		list, err := c.ListTimers(c.t.Context(), c.from, request)
		st.Must(c.t, err)
		st.WantEqual(c.t, "the problems", list.Problems, nil)
		for _, timer := range list.Timers {
			all = append(all, timer.Message)
		}
		if request.Cursor = list.Cursor; list.Cursor == "" {
			return all
		}
	}
}

func (c *client) compose(m core.NewMessage) core.SentMessage {
	c.t.Helper()
	m.Topic = cmp.Or(m.Topic, orders.Topic)
	sent, err := c.SendMessage(c.t.Context(), c.from, m)
	st.Must(c.t, err)
	return sent
}

func TestTimersAndDelayedMessagesAreListedSoonestFirst(t *testing.T) {
	simulated(t, coretest.Setup{Topics: []string{"Aa", "BB"}, Accounts: coretest.Accounts}, func(t *testing.T, c *client) {
		due := map[string]int64{}
		for _, m := range []core.NewMessage{
			{Body: "1h", DelayMillis: 3_600_000}, {Body: "10s", DelayLevel: 3, Tag: "red"}, {Body: "7s", DelayMillis: 7000, Topic: "Aa"},
			{Body: "5s", DelayLevel: 2, Topic: "BB"}, {Body: "2s", DelayMillis: 2000, Tag: "red"}, {Body: "8s", DelayMillis: 8000, Topic: "BB"},
			{Body: "9s", DelayMillis: 9000, Topic: "BB"},
		} {
			due[m.Body] = c.compose(m).DeliverAt
		}
		want := func(c *client, request core.TimersRequest, bodies ...string) {
			t.Helper()
			request.Limit = 1
			all := c.waiting(request)
			st.WantEqual(t, "the waiting messages", bodiesOf(all), bodies)
			for _, m := range all {
				st.WantEqual(t, "the due time of "+m.Text(), m.DeliverAt, due[m.Text()])
			}
		}
		want(c, core.TimersRequest{}, "2s", "5s", "7s", "8s", "9s", "10s", "1h")
		want(c, core.TimersRequest{Topic: "BB"}, "5s", "8s", "9s")
		want(c, core.TimersRequest{Selection: core.Selection{Tag: "red"}}, "2s", "10s")
		want(c, core.TimersRequest{Selection: core.Selection{Since: due["7s"], Until: due["9s"]}}, "7s", "8s", "9s")
		want(c.as("outsider"), core.TimersRequest{}, "5s", "7s", "8s", "9s")
		st.WantError(t, errorOf(c, c.ListTimers, core.TimersRequest{Topic: "misspelt"}), core.ErrNoTopic)
		counts, err := c.TimerCounts(t.Context(), c.from)
		st.Must(t, err)
		st.WantEqual(t, "the counts, of which two topics have one hash", counts, map[string]int64{"orders": 2, "Aa": 1, "BB": 2})

		pass(8 * time.Second)
		want(c, core.TimersRequest{}, "9s", "10s", "1h")
		for key, total := range map[string]*int64{"root": new(int64(3)), "user": nil} {
			list, err := c.ListTimers(t.Context(), c.as(key).from, core.TimersRequest{})
			st.Must(t, err)
			st.WantEqual(t, "the total for "+key, list.Total, total)
		}
	})
}

func TestTimersOfSeveralPagesOfTheIndexAreListedInOrder(t *testing.T) {
	simulated(t, coretest.Setup{Topics: []string{"rare"}, Conf: []string{"maxIndexNum=40000"}}, func(t *testing.T, c *client) {
		type timer struct{ second, n int }
		var rare []timer
		random, now := rand.New(rand.NewPCG(1, 2)), time.Now()
		c.putAll(34_000, func(n int) engine.Message {
			m, second := message(orders, fmt.Sprint(n)), 60+random.IntN(40) // many are due at once
			if m.DeliverAt = now.Add(time.Duration(second) * time.Second); n%250 == 0 {
				m.Queue.Topic, rare = "rare", append(rare, timer{second, n})
			}
			return m
		})
		slices.SortStableFunc(rare, func(a, b timer) int { return a.second - b.second })
		for _, second := range []int{0, 62} {
			pass(time.Duration(second) * time.Second)
			var want []string
			for _, timer := range rare {
				if timer.second > second {
					want = append(want, fmt.Sprint(timer.n))
				}
			}
			st.WantEqual(t, "the timers", bodiesOf(c.waiting(core.TimersRequest{Topic: "rare", Paging: core.Paging{Limit: 7}})), want)
		}
	})
}

func TestARecallReportsTheOutcomeOfEachTimer(t *testing.T) {
	const reader = `  - {accessKey: reader, secretKey: fifth, defaultTopicPerm: SUB}`
	simulated(t, coretest.Setup{Accounts: coretest.Accounts + reader}, func(t *testing.T, c *client) {
		timed, fired := c.send(inAnHour(orders, "m")).LogOffset, c.compose(core.NewMessage{Body: "m", DelayMillis: 1}).LogOffset
		pass(time.Second)
		recall := func(key string, logOffsets ...int64) []core.MessageOutcome {
			all, err := c.RecallTimers(t.Context(), c.as(key).from, core.RecallRequest{LogOffsets: logOffsets})
			st.Must(t, err)
			return all.Outcomes
		}
		wantProblem(t, recall("reader", timed)[0], "PUB")
		wantProblem(t, recall("user", timed)[0], "recallMessageEnable")
		outcomes := recall("root", timed, timed, fired, c.send(delayed(message(orders, "m"))).LogOffset, c.send(message(orders, "m")).LogOffset)
		st.WantEqual(t, "the first outcome", outcomes[0], core.MessageOutcome{LogOffset: timed, Done: true, Topic: orders.Topic})
		for i, words := range []string{"already been recalled", "has fired", "delay level", "not a timer"} {
			wantProblem(t, outcomes[i+1], words)
		}
		st.WantError(t, st.ErrorOf(c.RecallTimers(t.Context(), c.from, core.RecallRequest{})), fault.ErrInvalid, "name 1 to 1000")
		pass(2 * time.Second)
		st.WantEqual(t, "the timers", c.restart().waiting(core.TimersRequest{}), nil)
	})
}

func TestOpenTransactionsAreListedOldestFirst(t *testing.T) {
	setup := coretest.Setup{Topics: []string{"other"}, Accounts: coretest.Accounts, Conf: []string{"transactionCheckInterval=60000"}}
	simulated(t, setup, func(t *testing.T, c *client) {
		c.send(half(message(orders, "old")))
		st.Must(t, c.end(c.send(half(message(orders, "ended"))), true))
		st.Must(t, c.heartbeat(core.Heartbeat{ClientID: "c", ProducerGroups: []string{"p"}}))
		pass(61 * time.Second)
		young := half(message(record.Queue{Topic: "other"}, "young"))
		young.Properties.Set("PGROUP", "q")
		c.send(young)
		want := func(c *client, request core.TransactionsRequest, total int, want ...string) {
			t.Helper()
			var got []string
			for request.Limit = 1; ; {
				list, err := c.ListTransactions(t.Context(), c.from, request)
				st.Must(t, err)
				st.WantEqual(t, "the total", list.Total, total)
				for _, o := range list.Transactions {
					got = append(got, fmt.Sprintf("%s in %s by %s with %d online, %d ms, %d checks", o.Message.Text(), o.Topic, o.ProducerGroup, o.Producers, o.AgeMillis, o.CheckBacks))
				}
				if request.Cursor = list.Cursor; list.Cursor == "" {
					break
				}
			}
			st.WantEqual(t, "the transactions", got, want)
		}
		const first, second = "old in orders by p with 1 online, 61000 ms, 1 checks", "young in other by q with 0 online, 0 ms, 0 checks"
		want(c, core.TransactionsRequest{}, 2, first, second)
		want(c, core.TransactionsRequest{Topic: orders.Topic}, 1, first)
		want(c, core.TransactionsRequest{ProducerGroup: "q"}, 2, second)
		want(c.as("outsider"), core.TransactionsRequest{}, 1, second)
	})
}

func TestAnOperatorsMessageIsSentAsAProducersIs(t *testing.T) {
	simulated(t, coretest.Setup{}, func(t *testing.T, c *client) {
		sent := c.compose(core.NewMessage{QueueID: new(2), Tag: "red", Keys: []string{"a", "b"}, Properties: map[string]string{"n": "1"}, Binary: []byte{0xff}})
		m := c.show(sent.LogOffset).Message
		st.WantEqual(t, "the place", m.Place, sent.Place)
		st.WantEqual(t, "the message", []any{m.QueueID, m.Keys(), m.Tag(), m.Binary, m.Properties["n"], len(m.UniqueKey())}, []any{2, []string{"a", "b"}, "red", []byte{0xff}, "1", 32})
		st.WantEqual(t, "its id", m.UniqueKey(), sent.UniqueKey)

		st.Must(t, c.UpdateTopic(c.from, catalog.NewTopic("fifo", 8), "+message.type=FIFO"))
		st.WantEqual(t, "the queue of a message group", c.compose(core.NewMessage{Topic: "fifo", Body: "m", MessageGroup: "a"}).QueueID, core.QueueOfGroup("a", 8))

		topics := c.TopicCount()
		for _, test := range []struct {
			core.NewMessage
			kind  error
			words string
		}{
			{core.NewMessage{Topic: "fifo"}, core.ErrWrongType, "takes FIFO"},
			{core.NewMessage{Topic: "new"}, core.ErrNoTopic, "create it first"},
			{core.NewMessage{Topic: record.TimerTopic}, core.ErrDenied, "broker's own"},
			{core.NewMessage{QueueID: new(4)}, fault.ErrInvalid, "no queue 4"},
			{core.NewMessage{Binary: []byte{1}}, fault.ErrInvalid, "give one"},
			{core.NewMessage{DelayLevel: 19}, fault.ErrInvalid, "1 to 18"},
			{core.NewMessage{DelayLevel: 1, DelayMillis: 1}, fault.ErrInvalid, "only one"},
			{core.NewMessage{DeliverAt: time.Now().Unix() + 60}, fault.ErrInvalid, "Unix milliseconds"},
			{core.NewMessage{DelayMillis: 1 << 62}, core.ErrTooFarAhead, "timerMaxDelaySec"},
			{core.NewMessage{Properties: map[string]string{"TRAN_MSG": "true"}}, fault.ErrInvalid, "commits it"},
			{core.NewMessage{Properties: map[string]string{"TIMER_DELAY_SEC": "1"}}, fault.ErrInvalid, "give a delay"},
			{core.NewMessage{Keys: []string{"a b"}}, core.ErrIllegalMessage, "space"},
		} {
			test.Topic, test.Body = cmp.Or(test.Topic, orders.Topic), "m"
			st.WantError(t, st.ErrorOf(c.SendMessage(t.Context(), c.from, test.NewMessage)), test.kind, test.words)
		}
		st.WantError(t, st.ErrorOf(c.SendMessage(t.Context(), c.from, core.NewMessage{Topic: orders.Topic})), fault.ErrInvalid, "empty")
		st.WantEqual(t, "the topics", c.TopicCount(), topics)
	})
}
