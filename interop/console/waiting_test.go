package console

import (
	"bytes"
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/server/remoting/wire"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/test/wiretest"
	"github.com/silo/silo/interop/siloserve"
)

const outcomeCells = "main td:not(.wide)"

func waitingIn(t *testing.T, store *silo.Store) (all []silo.Waiting) {
	t.Helper()
	for waiting, err := range store.Waiting(t.Context(), nil) {
		st.Must(t, err)
		all = append(all, waiting)
	}
	slices.SortFunc(all, func(a, b silo.Waiting) int { return a.DeliverAt.Compare(b.DeliverAt) })
	return all
}

func TestEachListOfMessagesSaysThatItIsEmpty(t *testing.T) {
	r := start(t)
	for section, want := range map[string]string{
		"messages": "There are no topics", "timers": "No timers are waiting", "transactions": "No transactions are open", "dead-letters": "No dead letters",
	} {
		r.open("/" + section)
		r.wantText(".empty", want)
		r.inspect(section + "-none")
	}
}

func TestRecallingTimersAsksFirstAndShowsEachOutcome(t *testing.T) {
	r := start(t)
	r.fillShop()
	r.open("/timers")
	st.WantEqual(t, "the keys, soonest first", r.shownKeys(), []string{"order-1237", "–", "order-1238", hostile, "order-1239"})
	r.wantText(scanRows, "delay level 18")
	r.wantCount("[name=picked]", 4)
	r.wantCount("button[data-picks]:disabled", 1)

	r.fill("Topic", "orders")
	r.follow("Search")
	r.click("Select all on this page")
	r.click("Select order-1239")
	r.follow("Recall selected")
	r.wantText("main", "Recall 2 timers?", "order-1237, order-1238", "never delivered")
	r.inspect("recall-confirmation")
	r.follow("Cancel")
	r.wantOrders(1237, 1238, 1239)

	for _, control := range []string{"Select order-1237", "Select order-1238"} {
		r.tabTo(control)
		r.press(" ")
	}
	r.navigate(func() { r.press(kb.Enter) })
	first := waitingIn(t, r.store)[0].Receipt()
	st.Must(t, r.store.Recall(t.Context(), first)) // someone else is faster
	r.tabTo("Recall")
	r.navigate(func() { r.press(kb.Enter) })
	st.WantEqual(t, "the outcomes", r.texts(outcomeCells), []string{"order-1237", "Failed", "order-1238", "Done"})
	r.inspect("recall-outcomes")
	r.follow("Back to the list")
	r.wantOrders(1239)

	r.open("/timers?topic=uploads")
	r.follow("css:" + scanRows + " a")
	page := r.location()
	r.follow("Recall")
	r.wantText("main", "Recall 1 timer?", hostile[:40])
	r.follow("Recall")
	r.open(page)
	r.wantText("#held", "Recalled")
	st.WantEqual(t, "the messages that still wait", len(waitingIn(t, r.store)), 2)
}

func TestOpenTransactionsAreListedUntilTheyEnd(t *testing.T) {
	r := start(t)
	r.fillShop()
	c := r.dial()
	c.Ask(wiretest.Request(wire.Heartbeat, `{"clientID":"till","producerDataSet":[{"groupName":"checkout"}]}`)).WantSuccess()
	half := c.MustSend(silo.Queue{Topic: "orders"}, "m", "TRAN_MSG", "true", "PGROUP", "checkout", "UNIQ_KEY", uniqueKey(242), "KEYS", "order-1242")
	r.open("/transactions")
	r.wantText("#scan", "4 open", hostile, "None online", "1 online", "0 of 15")
	r.click("More filters")
	r.fill("Producer group", "checkout")
	r.follow("Search")
	r.wantOrders(1240, 1241, 1242)
	list := r.location()
	r.follow("css:" + scanRows + ":last-child a")
	r.wantText("#held", "Its transaction is open")
	page := r.location()

	c.Ask(wiretest.Request(wire.EndTransaction, "", "producerGroup", "checkout", "commitOrRollback", 8,
		"commitLogOffset", half.LogOffset(), "tranStateTableOffset", half.Fields.Get("queueOffset"))).WantSuccess()
	r.open(list)
	r.wantOrders(1240, 1241)
	r.open(page)
	r.wantText("#held", "Committed")
	r.follow("Show that message")
	r.wantText("#fields", "orders", "order-1242", "Its half message")
}

func TestResendingDeadLetters(t *testing.T) {
	r := start(t)
	r.fillShop()
	retries := func(topic string) (bodies []string) {
		for _, m := range st.ReadQueue(t, r.store, silo.Queue{Topic: topic}) {
			bodies = append(bodies, fmt.Sprintf("%.13s", m.Body))
		}
		return bodies
	}
	r.open("/dead-letters")
	st.WantEqual(t, "the groups", r.texts("main td"), []string{"billing", "3", "2", "mailer", "2", "0"})
	r.follow("billing")
	st.WantEqual(t, "the keys", r.shownKeys(), []string{hostile, "order-1017", "order-1005"})
	r.click("Select order-1017")
	r.follow("Resend selected")
	r.wantText("main", "Resend 1 dead letter to billing?", "order-1017", "No other group")
	st.WantEqual(t, "the retries before the confirmation", retries("%RETRY%billing"), nil)
	r.follow("Resend")
	st.WantEqual(t, "the outcomes", r.texts(outcomeCells), []string{"order-1017", "Done"})
	r.follow("Back to the list")
	st.WantEqual(t, "the keys", r.shownKeys(), []string{hostile, "order-1005"})

	r.follow("css:" + scanRows + " a")
	r.follow("Resend to billing")
	r.follow("Resend")
	r.follow("css:main td a")
	r.wantNoText("main", "Resend to")
	st.WantEqual(t, "the retries", retries("%RETRY%billing"), []string{`{"order":1017`, hostile[:13]})

	r.open("/dead-letters?group=mailer")
	r.follow("Resend all")
	r.follow("Resend")
	r.wantText("main", "2 done, 0 failed")
	r.follow("Back to the list")
	r.wantText("#scan", "This group has no dead letters")
	st.WantEqual(t, "the retries of a group that leases", len(retries("%RETRY%mailer_emails")), 2)
	st.WantEqual(t, "the status of an unknown group", r.open("/dead-letters?group=unknown"), http.StatusNotFound)
}

func TestResendingAllTakesEveryPageAndOnlyWhatWasConfirmed(t *testing.T) {
	r := start(t, withTopics("orders"))
	orders := r.putOrders(1600)
	r.commit("billing", "orders")
	r.giveUp("billing", orders[:1599]...)
	r.open("/dead-letters?group=billing")
	r.fill("Tag", "paid || created")
	r.follow("Search")
	r.follow("Resend all that match")
	r.wantText("main", "Resend 1,066 dead letters to billing?", "and 1,061 others")
	r.giveUp("billing", orders[1599]) // it matches too
	r.follow("Resend")
	r.wantText("main", "1,066 done, 0 failed")
	r.follow("Back to the list")
	r.wantOrders(2599)
	r.wantText("#scan", "534 dead letters")
}

func TestSiloPutTakesEachExport(t *testing.T) {
	r := start(t)
	s := r.fillShop()
	r.putOrders(3000)
	var exports []byte
	for _, path := range []string{"/messages?topic=orders&tag=paid&order=oldest", "/messages?topic=uploads&order=oldest", "/timers", "/dead-letters?group=billing"} {
		r.open(path)
		exports = append(exports, r.download("Export")...)
	}
	binary, err := siloserve.Binary()
	st.Must(t, err)
	dir := t.TempDir()
	put := exec.CommandContext(t.Context(), binary, "put", dir)
	put.Stdin = bytes.NewReader(exports)
	if output, err := put.CombinedOutput(); err != nil {
		t.Fatalf("silo put: %v\n%s", err, output[max(len(output)-1000, 0):])
	}

	copied := st.OpenStore(t, dir, nil)
	contents := func(store *silo.Store, topic string) (all []string) {
		for _, m := range st.ReadQueue(t, store, silo.Queue{Topic: topic}) {
			if topic != "orders" || m.Tag() == "paid" {
				all = append(all, fmt.Sprint(m.Properties(), m.Message().SysFlag, string(m.Body)))
			}
		}
		return all
	}
	for _, topic := range []string{"orders", s.hostile.Queue.Topic, "%DLQ%billing"} {
		st.WantEqual(t, "the copy of "+topic, contents(copied, topic), contents(r.store, topic))
	}
	due := func(store *silo.Store) (all []string) {
		for _, w := range waitingIn(t, store) {
			all = append(all, fmt.Sprint(w.To, w.DeliverAt.Format(time.RFC3339Nano), string(w.Body)))
		}
		return all
	}
	st.WantEqual(t, "the copies that wait", due(copied), due(r.store))
}
