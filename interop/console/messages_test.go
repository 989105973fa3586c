package console

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/fetch"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/silo/silo"
	st "github.com/silo/silo/internal/test/storetest"
)

const (
	scanRows   = "#scan tbody tr"
	scanKeys   = `#scan td[data-label="Keys"]`
	scanStatus = "#scan-status"
	sqlField   = "SQL92 on properties"
)

func pageOf(m silo.Receipt) string { return fmt.Sprint("/messages/", m.LogOffset) }

// shownKeys waits for a search to end, and returns the keys of its rows.
func (r *rig) shownKeys() []string {
	r.t.Helper()
	r.waitFor("the search to end", `() => !document.querySelector("#scan-status").textContent.startsWith("Searching")`)
	return r.texts(scanKeys)
}

// wantOrders requires that the list is complete, and has the keys of exactly these orders.
func (r *rig) wantOrders(numbers ...int) {
	r.t.Helper()
	want := []string{}
	for _, n := range numbers {
		want = append(want, fmt.Sprint("order-", n))
	}
	st.WantEqual(r.t, "the keys at "+r.location(), r.shownKeys(), want)
}

// downFrom returns n numbers.
func downFrom(first, n int) (numbers []int) {
	for i := range n {
		numbers = append(numbers, first-i)
	}
	return numbers
}

func TestBrowsingATopicPageByPage(t *testing.T) {
	r := start(t, withTopics("orders"))
	r.putOrders(120)
	r.open("/messages")
	r.follow("orders")
	r.wantOrders(downFrom(1119, 50)...)
	r.follow("Next")
	r.wantOrders(downFrom(1069, 50)...)

	second := r.location()
	r.put(silo.Message{Queue: silo.Queue{Topic: "orders"}, Body: []byte("later")})
	r.follow("Next")
	r.wantOrders(downFrom(1019, 20)...)
	r.wantNoText("#scan", "Next")
	r.open(second)
	r.wantOrders(downFrom(1069, 50)...)
	r.follow("First page")
	r.wantText(scanRows+":first-child", "later")

	r.click("More filters")
	r.fill("Queue", "2")
	r.fill("From offset", "27")
	r.choose("Order", "Oldest first")
	r.follow("Search")
	r.wantOrders(1110, 1114, 1118)
	st.WantEqual(t, "the URL", r.location(), "/messages?topic=orders&queue=2&offset=27&order=oldest")
}

func TestSearchingByEachField(t *testing.T) {
	r := start(t, withTopics("orders"))
	orders := r.putOrders(12)
	for _, search := range []struct {
		field, text string
		want        []int
	}{
		{"Key", " order-1004 ", []int{1004}},
		{"Tag", "paid", []int{1009, 1006, 1003, 1000}},
		{sqlField, "region = 'eu' AND amount > 20", []int{1008, 1004}},
		{"Message id", uniqueKey(7), []int{1007}},
		{"Message id", orders[3].ID(), []int{1003}},
		{"Key", "Order-1004", nil},
	} {
		r.open("/messages?topic=orders")
		r.click("More filters")
		r.fill(search.field, search.text)
		r.navigate(func() { r.press(kb.Enter) })
		r.wantOrders(search.want...)
	}
	r.wantText("#scan", "Nothing matches")
	r.follow("Clear the filters")
	r.wantCount(scanRows, 12)

	const asTyped = "2006-01-02T15:04:05"
	r.click("More filters")
	r.choose("css:#field-since", orders[0].StoreTime.Format(asTyped))
	r.choose("css:#field-until", orders[11].StoreTime.Format(asTyped))
	r.follow("Search")
	r.wantOrders(downFrom(1011, 12)...)
	r.open("/messages?topic=orders&since=" + orders[11].StoreTime.Add(time.Second).Format(asTyped))
	r.wantOrders()
}

func TestAMistakeIsExplainedBesideItsField(t *testing.T) {
	r := start(t, withTopics("orders"))
	for _, mistake := range []struct {
		field, text, where, want string
		status                   int
	}{
		{sqlField, "region = " + hostile, "#problem-sql", "is invalid at character", http.StatusBadRequest},
		{"Tag", "||", "#problem-tag", "separated by ||", http.StatusBadRequest},
		{"Topic", "odrers", "#problem-topic", "odrers", http.StatusNotFound},
	} {
		r.open("/messages?topic=orders")
		r.fill(mistake.field, mistake.text)
		st.WantEqual(t, "the status", r.follow("Search"), mistake.status)
		r.wantText(mistake.where, mistake.want)
		st.WantEqual(t, "the field", r.value(mistake.field), mistake.text)
		r.inspect("messages-mistake-" + strings.TrimPrefix(mistake.where, "#problem-"))
	}
	for query, want := range map[string]string{"offset=3": "name the queue too", "queue=9": "no queue 9", "since=yesterday": "give a time such as", "cursor=x": "cursor"} {
		st.WantEqual(t, "the status of "+query, r.open("/messages?topic=orders&"+query), http.StatusBadRequest)
		r.wantText("[role=alert]", want)
	}
	r.open("/messages?tag=paid")
	r.wantText("[role=alert]", "name a topic")
}

func TestTheBoxOnEveryPageFindsAnIDOrAKey(t *testing.T) {
	r := start(t)
	s := r.fillShop()
	find := func(text string) {
		r.open("/timers")
		r.fill("Find a message by id or key", text)
		r.follow("Find")
	}
	find(strings.ToLower(s.order.ID()))
	st.WantEqual(t, "the page of an offset id", r.location(), pageOf(s.order))
	find(uniqueKey(0))
	r.wantText("main", "order-1000")
	find("order-1001")
	r.wantCount(scanRows, 2)
	st.WantEqual(t, "the topics", r.texts(`td[data-label="Topic"]`), []string{"orders", "payments"})
	find(hostile)
	r.wantText(scanRows, "uploads", hostile)
	find("order-9")
	r.wantText("#scan", "No message was found")

	const likeAnID = "7f00000100002a9f00000000ffffffff"
	r.put(silo.Message{Queue: silo.Queue{Topic: "returns"}, Keys: []string{likeAnID}, Body: []byte("a digest")})
	find(likeAnID)
	r.wantText(scanRows, "a digest")
}

// holdSteps stops each request of scan.js in the browser, and returns them.
func (r *rig) holdSteps() <-chan fetch.RequestID {
	held := make(chan fetch.RequestID, 100)
	st.Must(r.t, chromedp.Listen(r.ctx, func(event any) {
		if paused, ok := event.(*fetch.EventRequestPaused); ok {
			held <- paused.RequestID
		}
	}))
	_, err := chromedp.Call(r.ctx, fetch.Enable, fetch.EnableParams{Patterns: []*fetch.RequestPattern{{URLPattern: "*&rows=*"}}})
	st.Must(r.t, err)
	return held
}

func (r *rig) nextHeld(held <-chan fetch.RequestID) (id fetch.RequestID) {
	r.t.Helper()
	select {
	case id = <-held:
	case <-time.After(st.Patience):
		r.t.Fatal("the page asks for no further step")
	}
	return id
}

func TestASearchShowsItsProgressAndIsCancelledAndContinued(t *testing.T) {
	r := start(t, withTopics("orders:1"))
	// A step ends after 2 MiB of results, however fast the machine is.
	for i := range 45 {
		r.put(silo.Message{Queue: silo.Queue{Topic: "orders"}, Keys: []string{fmt.Sprint("order-", 1000+i)}, Body: []byte("m"),
			Properties: map[string]string{"filler": strings.Repeat("<", 30_000)}})
	}
	held := r.holdSteps()
	r.open("/messages?topic=orders&sql=" + url.QueryEscape("filler IS NOT NULL"))
	r.nextHeld(held)
	first := len(r.texts(scanRows))
	r.wantText(scanStatus, fmt.Sprintf("Searching: %d shown, %d examined, %d left.", first, first, 45-first))
	st.WantEqual(t, "the bar", evaluate[int](r.tab, `() => Math.round(document.querySelector("progress").value * 45)`), first)
	r.inspect("messages-searching")

	r.click("Cancel")
	r.wantText(scanStatus, fmt.Sprintf("Stopped: %d shown", first))
	r.click("Continue")
	_, err := chromedp.Call(r.ctx, fetch.FailRequest, fetch.FailRequestParams{RequestID: r.nextHeld(held), ErrorReason: network.ErrorReasonConnectionRefused})
	st.Must(t, err)
	r.wantText(scanStatus, "The broker does not answer.")

	_, err = chromedp.Call(r.ctx, fetch.Disable, struct{}{})
	st.Must(t, err)
	r.click("Continue")
	r.wantText(scanStatus, "45 shown, 45 examined.")
	r.wantOrders(downFrom(1044, 45)...)
}

func TestALiveTailPausesAndKeepsABoundedNumberOfRows(t *testing.T) {
	r := start(t, withTopics("orders"))
	r.putOrders(3)
	r.open("/messages?topic=orders&tag=paid")
	r.follow("Live tail")
	r.wantText("#scan", "Waiting for messages")
	r.putOrders(4)
	r.put(silo.Message{Queue: silo.Queue{Topic: "orders"}, Tag: "paid", Keys: []string{hostile}, Body: []byte(hostile)})
	r.wantCount(scanRows, 3)
	st.WantEqual(t, "the keys", r.texts(scanKeys), []string{hostile, "order-1003", "order-1000"})
	r.inspect("messages-tail-running")

	r.click("Pause")
	r.putOrders(3 * 250)
	r.wantText(scanStatus, "Paused: 3 received.")
	r.click("Resume")
	r.wantText(scanStatus, "Live: 253 received, the newest 200 shown.")
	r.wantCount(scanRows, 200)
	r.wantText(scanRows+":first-child", "order-1747")

	r.click("Pause")
	r.putOrders(3 * 500)
	r.click("Resume")
	r.wantText(scanStatus, "were skipped to keep up")
	r.put(silo.Message{Queue: silo.Queue{Topic: "orders"}, Tag: "paid", Body: []byte("after the flood")})
	r.wantText(scanRows+":first-child", "after the flood")
}
