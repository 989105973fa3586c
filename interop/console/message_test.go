package console

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"

	"github.com/silo/silo"
	st "github.com/silo/silo/internal/test/storetest"
)

func TestAMessagesPageShowsEachKindOfBody(t *testing.T) {
	r := start(t)
	s := r.fillShop()
	r.open("/messages?topic=orders&key=order-1000")
	r.follow("css:" + scanRows + " a")
	r.wantText("#body", "{\n  \"order\": 1000,\n  \"status\": \"paid\",\n  \"customer\": {\n    \"id\": 9007199254740993,", `"total": 12.90,`)
	r.wantText("#fields", "orders", "paid", "order-1000", uniqueKey(0), s.order.ID())
	r.wantText("#properties", "region", "eu")
	r.follow("Text")
	r.wantText("#body", `{"order":1000,"status":"paid"`)
	r.follow("Hex")
	r.wantText("#body", "00000000  7b 22 6f 72")

	r.open(pageOf(s.hostile))
	for _, part := range []string{"#body", "#fields", "#properties dt", "#properties dd"} {
		r.wantText(part, hostile)
	}
	r.open(pageOf(s.binary))
	r.wantText("#body", "89 50 4e 47", "|.PNG")
	r.open(pageOf(s.compressed))
	r.wantText("#body", "stored with zlib", `"report": "all is well all is well`)
	st.WantEqual(t, "the expanded download", string(r.download("Download")), `{"report":"`+strings.Repeat("all is well ", 500)+`"}`)

	r.open(pageOf(s.large))
	r.wantText("#body", "only the start of the body", "1.0 MiB")
	st.WantEqual(t, "the bytes shown", evaluate[int](r.tab, `() => document.querySelector("pre").textContent.length`), 64<<10)
	st.WantEqual(t, "the bytes downloaded", len(r.download("Download")), largeBytes)
	st.WantEqual(t, "the page after the download", r.location(), pageOf(s.large))

	for _, path := range []string{"/messages/1", "/messages/-1", "/messages/99999999999", "/messages/x", "/messages/1/body"} {
		if status := r.open(path); status != http.StatusNotFound && status != http.StatusBadRequest {
			t.Errorf("%s has status %d: %s", path, status, r.text("main"))
		}
	}
}

func TestAMessagesPageSaysWhatBecameOfItInEachGroup(t *testing.T) {
	r := start(t)
	r.fillShop()
	wantFates := func(query string, want ...string) {
		t.Helper()
		r.open("/messages?order=oldest&" + query)
		r.follow("css:" + scanRows + " a")
		st.WantEqual(t, "the fates at "+query, r.texts("#fates td:not(.wide)"), want)
	}
	wantFates("topic=emails&queue=0&offset=0", "mailer", "Dead letter")
	wantFates("topic=emails&queue=0&offset=5", "mailer", "Acknowledged")
	wantFates("topic=emails&queue=0&offset=11", "mailer", "Leased")
	wantFates("topic=orders&key=order-1238", "archive", "Not reached", "billing", "Not reached", "shipping", "Consumed")
	wantFates("topic=orders&key=order-1005", "archive", "Not reached", "billing", "Dead letter", "shipping", "Consumed")
	r.follow("Show its latest copy")
	r.wantText("#fields", "%DLQ%billing")
}

func TestSendingATestMessage(t *testing.T) {
	r := start(t, withTopics("orders"))
	r.open("/messages?topic=orders")
	r.follow("Send a test message")
	r.fill("Tag", hostile)
	r.fill("Keys", "one  "+hostile)
	r.fill("Body", "\n"+hostile+"\n李明 ")
	r.fill("Properties", "region = eu\n\nnote")
	r.click("Queue, order and delay")
	r.fill("Queue", "3")
	st.WantEqual(t, "the status", r.follow("Send"), http.StatusBadRequest)
	r.wantText("[role=alert]", `"note" needs a name and a value`)
	r.inspect("send-mistake")

	r.fill("Properties", "region = eu\n\nnote=a="+hostile)
	r.tabTo("Send")
	r.navigate(func() { r.press(kb.Enter) })
	r.wantText("main", "The message is sent", "Queue 3, offset 0")
	sent := st.ReadQueue(t, r.store, silo.Queue{Topic: "orders", ID: 3})[0]
	st.WantEqual(t, "the message", []string{string(sent.Body), sent.Tag(), strings.Join(sent.Keys(), ","), sent.Property("region"), sent.Property("note")},
		[]string{"\n" + hostile + "\n李明 ", hostile, "one," + hostile, "eu", "a=" + hostile})

	r.open("/messages/send")
	r.fill("Topic", "odrers")
	r.fill("Body", "00 FF\n10")
	r.choose("Format of the body", "Hex")
	r.click("Queue, order and delay")
	r.fill("Delay", "2h")
	st.WantEqual(t, "the status", r.follow("Send"), http.StatusNotFound)
	r.fill("Topic", "orders")
	r.follow("Send")
	r.wantText("main", "Timer for orders", "Waiting", "00 ff 10")
	for waiting, err := range r.store.Waiting(t.Context(), nil) {
		st.Must(t, err)
		st.WantEqual(t, "the delay", time.Until(waiting.DeliverAt).Round(time.Hour), 2*time.Hour)
	}
}
