package core_test

import (
	"bytes"
	"compress/zlib"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/filter"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/test/coretest"
	"github.com/silo/silo/internal/test/simfs"
	st "github.com/silo/silo/internal/test/storetest"
)

// simulated runs a test in simulated time, with a broker on a simulated disk.
func simulated(t *testing.T, setup coretest.Setup, test func(*testing.T, *client)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		if setup.FS == nil {
			setup.FS = simfs.New(1).Start(nil)
		}
		test(t, startWith(t, setup))
	})
}

// step returns one step of a search.
func (c *client) step(request core.SearchRequest) core.SearchResult {
	c.t.Helper()
	result, err := c.Search(c.t.Context(), c.from, request)
	st.Must(c.t, err)
	return result
}

// searchAll returns the bodies and the problems of all steps of a search.
func (c *client) searchAll(request core.SearchRequest) (bodies, problems []string) {
	c.t.Helper()
	for {
		result := c.step(request)
		bodies, problems = append(bodies, bodiesOf(result.Messages)...), append(problems, result.Problems...)
		if request.Cursor = result.Cursor; result.Cursor == "" {
			return bodies, problems
		}
	}
}

func (c *client) wantSearch(request core.SearchRequest, want ...string) {
	c.t.Helper()
	bodies, problems := c.searchAll(request)
	st.WantEqual(c.t, "the problems", problems, nil)
	st.WantEqual(c.t, "the messages found", bodies, want)
}

func bodiesOf(messages []core.Message) (bodies []string) {
	for _, m := range messages {
		bodies = append(bodies, m.Text())
	}
	return bodies
}

func inOrders(s core.Selection) core.SearchRequest {
	return core.SearchRequest{Topic: orders.Topic, Selection: s}
}

// putAll stores many messages at once.
func (c *client) putAll(count int, nth func(i int) engine.Message) {
	c.t.Helper()
	store := engine.Of(c.Store)
	for i := range count {
		st.Must(c.t, st.ErrorOf(store.Submit(c.t.Context(), nth(i))))
	}
	st.Must(c.t, store.FlushLog(c.t.Context()))
}

func TestASearchAgreesWithAPlainFilterOfAllMessages(t *testing.T) {
	setup := coretest.Setup{Topics: []string{"other"}, Conf: []string{"mappedFileSizeConsumeQueue=140"}}
	simulated(t, setup, func(t *testing.T, c *client) {
		type sent struct {
			engine.Receipt
			n        int
			tag, key string
		}
		var all []sent
		random, tags := rand.New(rand.NewPCG(1, 2)), []string{"Aa", "BB", "red"} // the first two have one hash
		for n := range 150 {
			m := message(record.Queue{Topic: orders.Topic, ID: random.IntN(4)}, fmt.Sprint(n), "n", fmt.Sprint(n))
			m.Tag, m.Keys = tags[random.IntN(3)], []string{tags[random.IntN(3)]}
			all = append(all, sent{c.send(m), n, m.Tag, m.Keys[0]})
			c.send(keyed(message(record.Queue{Topic: "other"}, "other"), "red"))
			pass(time.Duration(random.IntN(2)) * 700 * time.Millisecond)
			if n == 100 {
				c = c.restart() // the earlier entries and keys are in files, and the later ones in memory
			}
		}
		for range 200 {
			often := func() bool { return random.IntN(3) == 0 }
			r := core.SearchRequest{Topic: orders.Topic, OldestFirst: random.IntN(2) == 0, Paging: core.Paging{Limit: 1 + random.IntN(30)}}
			wanted, first := slices.Clone(all), random.IntN(len(all))
			keep := func(keeps func(sent) bool) {
				wanted = slices.DeleteFunc(wanted, func(m sent) bool { return !keeps(m) })
			}
			if often() {
				r.QueueID = new(random.IntN(4))
				keep(func(m sent) bool { return m.Queue.ID == *r.QueueID })
				if often() {
					r.Offset = new(random.Int64N(50))
					keep(func(m sent) bool { return m.QueueOffset == *r.Offset || m.QueueOffset > *r.Offset == r.OldestFirst })
				}
			}
			if often() {
				r.Tag = "Aa || red"
				keep(func(m sent) bool { return m.tag != "BB" })
			}
			if often() {
				r.Key = tags[random.IntN(3)]
				keep(func(m sent) bool { return m.key == r.Key })
			}
			if often() {
				r.SQL = "n BETWEEN 20 AND 120"
				keep(func(m sent) bool { return m.n >= 20 && m.n <= 120 })
			}
			if often() {
				r.Since = all[first].StoreTime + random.Int64N(2)
				keep(func(m sent) bool { return m.StoreTime >= r.Since })
			}
			if often() {
				r.Until = max(all[first+random.IntN(len(all)-first)].StoreTime-random.Int64N(2), r.Since)
				keep(func(m sent) bool { return m.StoreTime <= r.Until })
			}
			var want []string
			for _, m := range wanted {
				want = append(want, fmt.Sprint(m.n))
			}
			if !r.OldestFirst {
				slices.Reverse(want)
			}
			got, problems := c.searchAll(r)
			st.WantEqual(t, fmt.Sprintf("the search %+v", r), append(got, problems...), want)
		}
	})
}

func TestASearchShowsItsProgressAndCanBeCancelled(t *testing.T) {
	simulated(t, coretest.Setup{}, func(t *testing.T, c *client) {
		c.putAll(10, func(i int) engine.Message { return tagged("m", fmt.Sprint(i%2)) })
		request := core.SearchRequest{Topic: orders.Topic, Selection: core.Selection{Tag: "0"}, Paging: core.Paging{Limit: 2}}
		result := c.step(request)
		st.WantEqual(t, "scanned and remaining", []int64{result.Scanned, *result.Remaining}, []int64{4, 6})

		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		st.WantError(t, st.ErrorOf(c.Search(ctx, c.from, request)), context.Canceled)
	})
}

func TestTheCostOfAPageDoesNotDependOnTheMessagesBeforeIt(t *testing.T) {
	const queues = 200
	var reads atomic.Int64
	disk := simfs.New(1).Start(func(call simfs.Call) error {
		if call.Op == simfs.OpRead {
			reads.Add(1)
		}
		return nil
	})
	simulated(t, coretest.Setup{FS: disk, Conf: []string{"mappedFileSizeConsumeQueue=4000"}}, func(t *testing.T, c *client) {
		costAfter := func(messages int) int64 {
			c.putAll(messages, func(i int) engine.Message { return message(record.Queue{Topic: orders.Topic, ID: i % queues}, "m") })
			c = c.restart()
			synctest.Wait() // what the broker starts in the background reads too
			before := reads.Load()
			st.WantEqual(t, "the messages examined", c.step(inOrders(core.Selection{})).Scanned, core.DefaultPageItems)
			return reads.Load() - before
		}
		if few, many := costAfter(10*queues), costAfter(90*queues); many > few || few > 3*queues {
			t.Errorf("the first page takes %d reads, and %d with ten times the messages", few, many)
		}
	})
}

func TestAKeyIsPagedBeyondTheLimitsOfTheIndex(t *testing.T) {
	simulated(t, coretest.Setup{}, func(t *testing.T, c *client) {
		var want []string
		c.putAll(1100, func(i int) engine.Message {
			want = append(want, fmt.Sprint(i))
			return keyed(message(orders, want[i]), "common")
		})
		request := core.SearchRequest{Selection: core.Selection{Key: "common"}, OldestFirst: true, Paging: core.Paging{Limit: 300}}
		c.wantSearch(request, want...)
		slices.Reverse(want)
		request.OldestFirst = false
		c.wantSearch(request, want...)
	})
}

func TestAnIDIsFoundWithoutItsTopic(t *testing.T) {
	simulated(t, coretest.Setup{Topics: []string{"other"}, Accounts: coretest.Accounts}, func(t *testing.T, c *client) {
		const id = "7F00000100002A9F0000000000000000" // it looks like the offset id of the first message
		const key = "C0A8000100002A9F0000000000000000"
		c.send(message(orders, "first"))
		c.send(message(orders, "in orders", "UNIQ_KEY", key))
		c.send(message(record.Queue{Topic: "other"}, "in other", "UNIQ_KEY", key))
		c.send(message(orders, "timed", "UNIQ_KEY", key, "TIMER_DELAY_SEC", "60"))
		byID := func(id string) core.SearchRequest {
			return core.SearchRequest{Selection: core.Selection{ID: id}, Paging: core.Paging{Limit: 1}}
		}
		c.wantSearch(byID(id), "first")
		c.wantSearch(byID(" "+strings.ToLower(key)+"\r\n"), "in orders", "in other", "timed")
		c.wantSearch(inOrders(core.Selection{ID: key}), "in orders")
		c.wantSearch(core.SearchRequest{Topic: "other", Selection: core.Selection{ID: id}})
		c.wantSearch(byID("unknown"))

		c.as("user").wantSearch(byID(key), "in orders", "in other", "timed")
		c.as("outsider").wantSearch(byID(key), "in other")
		c.as("outsider").wantSearch(byID(id))

		shown, err := c.ShowMessage(t.Context(), c.from, core.MessageName{ID: key})
		st.Must(t, err)
		st.WantEqual(t, "the message shown", shown.Message.Text(), "in orders")
		st.WantError(t, st.ErrorOf(c.ShowMessage(t.Context(), c.as("outsider").from, core.MessageName{ID: id})), fault.ErrNotFound, "no message has the id")
	})
}

func TestASearchOfASharedRetryTopicShowsOnlyTheCallersMessages(t *testing.T) {
	const account = `  - {accessKey: twin, secretKey: fifth, defaultTopicPerm: SUB, groupPerms: [g_orders=SUB]}`
	simulated(t, coretest.Setup{Accounts: coretest.Accounts + account}, func(_ *testing.T, c *client) {
		c.send(keyed(message(orders, "of g"), "k"))
		c.fail(0)
		c.send(keyed(message(sharedRetries, "of the twin"), "k"))
		for _, selection := range []core.Selection{{}, {Key: "k"}} {
			request := core.SearchRequest{Topic: sharedRetries.Topic, Selection: selection}
			c.wantSearch(request, "of the twin", "of g")
			c.as("twin").wantSearch(request, "of the twin")
		}
	})
}

func TestFollowingReturnsEachNewMatchOnce(t *testing.T) {
	simulated(t, coretest.Setup{}, func(t *testing.T, c *client) {
		c.send(tagged("before", "red"))
		request := core.SearchRequest{Topic: orders.Topic, Selection: core.Selection{Tag: "red"}, Follow: true, WaitMillis: 5000}
		follow := func(took time.Duration, want ...string) {
			t.Helper()
			began := time.Now()
			result := c.step(request)
			request.Cursor = result.Cursor
			st.WantEqual(t, "the new messages", bodiesOf(result.Messages), want)
			st.WantEqual(t, "the wait", time.Since(began).Truncate(time.Second), took)
		}
		follow(5 * time.Second)
		c.send(tagged("between", "red"))
		follow(0, "between")
		go func() {
			for id, tag := range []string{"blue", "red"} { // in queues that have had no message
				time.Sleep(time.Second)
				m := tagged(tag, tag)
				m.Queue.ID = id + 1
				if err := c.sendError(m); err != nil {
					t.Error(err)
				}
			}
		}()
		follow(2*time.Second, "red")
		follow(5 * time.Second)

		request.Cursor, request.Since = "", 1
		follow(0, "before", "between", "red")
	})
}

func TestASearchRefusesWhatItCannotDo(t *testing.T) {
	simulated(t, coretest.Setup{}, func(t *testing.T, c *client) {
		c.putAll(2, func(int) engine.Message { return message(orders, "m") })
		cursor := c.step(core.SearchRequest{Topic: orders.Topic, Paging: core.Paging{Limit: 1}}).Cursor
		for _, test := range []struct {
			change func(*core.SearchRequest)
			kind   error
			words  string
		}{
			{func(r *core.SearchRequest) { r.Topic = "" }, fault.ErrInvalid, "name a topic"},
			{func(r *core.SearchRequest) { r.Topic = "none" }, core.ErrNoTopic, "no topic none"},
			{func(r *core.SearchRequest) { r.QueueID = new(4) }, fault.ErrInvalid, "no queue 4"},
			{func(r *core.SearchRequest) { r.Offset = new(int64(1)) }, fault.ErrInvalid, "name the queue"},
			{func(r *core.SearchRequest) { r.Limit = 1001 }, fault.ErrInvalid, "1 to 1000"},
			{func(r *core.SearchRequest) { r.Since, r.Until = 2, 1 }, fault.ErrInvalid, "ends before it starts"},
			{func(r *core.SearchRequest) { r.Follow, r.Until = true, 1 }, fault.ErrInvalid, "no end"},
			{func(r *core.SearchRequest) { r.SQL = "a >" }, filter.ErrBad, ""},
			{func(r *core.SearchRequest) { r.SQL = "a = 1 b = 2" }, filter.ErrBad, "need AND or OR"},
			{func(r *core.SearchRequest) { r.Cursor = cursor[:len(cursor)-2] }, fault.ErrInvalid, "cursor"},
			{func(r *core.SearchRequest) { r.Cursor, r.OldestFirst = cursor, true }, fault.ErrInvalid, "cursor"},
			{func(r *core.SearchRequest) { r.Cursor, r.Tag = cursor, "red" }, fault.ErrInvalid, "cursor"},
		} {
			request := inOrders(core.Selection{})
			test.change(&request)
			st.WantError(t, st.ErrorOf(c.Search(t.Context(), c.from, request)), test.kind, test.words)
		}
	})
}

func compressed(t *testing.T, body []byte) engine.Message {
	var packed bytes.Buffer
	writer := zlib.NewWriter(&packed)
	st.Must(t, st.ErrorOf(writer.Write(body)))
	st.Must(t, writer.Close())
	m := message(orders, packed.String())
	m.SysFlag = record.FlagCompressed | record.CodecZlib
	return m
}

func TestBodiesAreCutExpandedOrLeftAsTheyAre(t *testing.T) {
	simulated(t, coretest.Setup{}, func(t *testing.T, c *client) {
		text := strings.Repeat("€", 1000)
		newest := func(p core.Paging) (core.Message, string) {
			p.Limit = 1
			result := c.step(core.SearchRequest{Topic: orders.Topic, Paging: p})
			return result.Messages[0], strings.Join(result.Problems, "\n")
		}
		packed := compressed(t, []byte(text))
		c.send(packed)
		m, _ := newest(core.Paging{})
		st.WantEqual(t, "the preview", []any{m.Text(), m.BodyCut}, []any{text[:255], true})
		m, _ = newest(core.Paging{Whole: true})
		st.WantEqual(t, "the stored body", []any{m.Binary, m.SysFlag, m.BodyCut}, []any{packed.Body, packed.SysFlag, false})
		m, _ = newest(core.Paging{Whole: true, Decompress: true})
		st.WantEqual(t, "the expanded body", []any{m.Text(), m.SysFlag, m.BodyCut}, []any{text, int32(0), false})

		huge := compressed(t, make([]byte, 5<<20))
		shown := c.show(c.send(huge).LogOffset)
		st.WantEqual(t, "the message's page", []any{len(shown.Message.Binary), shown.Message.BodyCut, shown.Compression}, []any{4 << 20, true, "zlib"})
		m, problem := newest(core.Paging{Whole: true, Decompress: true})
		st.WantEqual(t, "a body that is too long", []any{m.Binary, strings.Contains(problem, "left compressed")}, []any{huge.Body, true})

		packed.Body = []byte("not zlib")
		c.send(packed)
		m, problem = newest(core.Paging{})
		st.WantEqual(t, "a broken body", []any{m.Text(), m.SysFlag, strings.Contains(problem, "can't be expanded")}, []any{"not zlib", packed.SysFlag, true})
	})
}

// claim is a request's memory, which notes the most that it was asked for.
type claim struct{ most int }

func (c *claim) Reserve(bytes int) error { c.most = max(c.most, bytes); return nil }
func (*claim) Release()                  {}

func TestLargeBodiesEndAStepEarly(t *testing.T) {
	simulated(t, coretest.Setup{}, func(t *testing.T, c *client) {
		const size = 900 << 10
		c.putAll(5, func(int) engine.Message { return message(orders, strings.Repeat("x", size)) })
		memory := new(claim)
		c.from.Memory = memory
		result := c.step(core.SearchRequest{Topic: orders.Topic, Paging: core.Paging{Whole: true}})
		if len(result.Messages) != 3 || *result.Remaining != 2 || memory.most < 2*3*size {
			t.Errorf("the step has %d messages, leaves %d, and has reserved %d bytes", len(result.Messages), *result.Remaining, memory.most)
		}
	})
}

func TestASearchReportsDamageAndGoesOn(t *testing.T) {
	c := start(t)
	var receipts []engine.Receipt
	for i := range 6 {
		receipts = append(receipts, c.send(keyed(message(orders, fmt.Sprint(i)), "k")))
	}
	c = c.restart()
	patch := func(name string, at int64, data []byte) {
		file, err := os.OpenFile(filepath.Join(c.Setup.Dir, name, "00000000000000000000"), os.O_WRONLY, 0)
		st.Must(t, err)
		st.Must(t, st.ErrorOf(file.WriteAt(data, at)))
		st.Must(t, file.Close())
	}
	want := func(request core.SearchRequest, words string, bodies ...string) {
		t.Helper()
		for _, request.OldestFirst = range []bool{true, false} {
			for _, request.Limit = range []int{1, 50} {
				got, problems := c.searchAll(request)
				slices.Sort(got)
				st.WantEqual(t, "the messages found", got, bodies)
				if !strings.Contains(strings.Join(problems, "\n"), words) {
					t.Errorf("the problems lack %q: %q", words, problems)
				}
			}
		}
	}
	patch("commitlog", receipts[2].LogOffset+88, []byte("x"))
	for _, selection := range []core.Selection{{}, {Key: "k"}, {Since: 1, Until: time.Now().UnixMilli()}} {
		want(inOrders(selection), "is damaged", "0", "1", "3", "4", "5")
	}
	patch("consumequeue/orders/0", 4*20, make([]byte, 20))
	want(inOrders(core.Selection{}), "entry 4 of queue orders/0", "0", "1", "3", "5")

	st.Must(t, c.Stop())
	st.Must(t, st.ErrorOf(silo.Repair(t.Context(), c.Setup.Dir, nil)))
	c = c.restart()
	want(inOrders(core.Selection{}), "offsets 2 to 2 of queue orders/0 were lost", "0", "1", "3", "4", "5")
}

func TestASearchReportsWhatExpiresBeforeItsNextStep(t *testing.T) {
	simulated(t, coretest.Setup{Conf: []string{"mappedFileSizeCommitLog=4096"}}, func(t *testing.T, c *client) {
		c.putAll(9, func(i int) engine.Message {
			return message(orders, fmt.Sprint(i), "padding", strings.Repeat("x", 1100))
		})
		request := core.SearchRequest{Topic: orders.Topic, OldestFirst: true, Paging: core.Paging{Limit: 1}}
		request.Cursor = c.step(request).Cursor
		pass(time.Hour)
		st.Must(t, st.ErrorOf(c.Store.Expire(t.Context(), silo.Retention{MaxAge: time.Minute})))

		for _, request := range []core.SearchRequest{request, {Topic: orders.Topic, OldestFirst: true, QueueID: new(0), Offset: new(int64(1))}} {
			bodies, problems := c.searchAll(request)
			st.WantEqual(t, "the messages that are left", bodies, []string{"6", "7", "8"})
			if len(problems) != 1 || !strings.Contains(problems[0], "has expired") {
				t.Errorf("the problems are %q", problems)
			}
		}
	})
}

func TestLookingChangesNothing(t *testing.T) {
	simulated(t, coretest.Setup{}, func(t *testing.T, c *client) {
		var offsets []int64
		for _, m := range []engine.Message{
			keyed(message(orders, "dead"), "k"), message(orders, "leased"), message(orders, "new"),
			half(message(orders, "half")), inAnHour(orders, "timed"), delayed(message(orders, "delayed")),
		} {
			offsets = append(offsets, c.send(m).LogOffset)
		}
		c.bury()
		c.lease(2)
		st.Must(t, c.retry("puller", offsets[0], never))
		c.commit("puller", 1)
		state := func() string {
			synctest.Wait()
			st.Must(t, engine.Of(c.Store).FlushLog(t.Context()))
			positions, err := c.Store.Positions(t.Context())
			st.Must(t, err)
			stats := engine.Of(c.Store).Stats()
			return fmt.Sprint(positions, stats.Gets, stats.Puts, stats.GetsByTopic, stats.GetsByGroup, engine.Of(c.Store).LogEnd(), c.TopicCount(), c.groupCount())
		}
		before, ctx := state(), t.Context()

		for _, selection := range []core.Selection{{}, {Key: "k"}, {Since: 1, SQL: "TAGS IS NULL"}} {
			c.searchAll(inOrders(selection))
		}
		c.step(core.SearchRequest{Topic: orders.Topic, Follow: true, Selection: core.Selection{Since: 1}})
		for _, offset := range offsets {
			st.Must(t, st.ErrorOf(c.ShowMessage(ctx, c.from, core.MessageName{ID: c.show(offset).Message.UniqueKey()})))
		}
		st.Must(t, st.ErrorOf(c.ListTimers(ctx, c.from, core.TimersRequest{})))
		st.Must(t, st.ErrorOf(c.TimerCounts(ctx, c.from)))
		st.Must(t, st.ErrorOf(c.ListTransactions(ctx, c.from, core.TransactionsRequest{})))
		c.wantDead("g", "dead")
		c.wantDead("puller", "dead")
		st.WantError(t, st.ErrorOf(c.ListDeadLetters(ctx, c.from, core.DeadLettersRequest{Group: "new"})), core.ErrNoGroup)
		st.WantError(t, st.ErrorOf(c.Search(ctx, c.from, core.SearchRequest{Topic: "new"})), core.ErrNoTopic)

		st.WantEqual(t, "the broker's state", state(), before)
	})
}
