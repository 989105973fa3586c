package console

import (
	"testing"

	"github.com/silo/silo"
	st "github.com/silo/silo/internal/test/storetest"
)

func TestTheOverviewSaysWhoIsBehindAndWhy(t *testing.T) {
	r := start(t)
	r.fillShop()
	r.open("/")
	r.wantText("main", "The broker is healthy", "in 5 topics")
	r.wantText("#behind tr", "No consumer is online", "different subscriptions")
	r.wantNoText("#behind", "shipping")
	r.wantText("#disk", "% full", "never")
	r.wantText("#replication", "None is connected")
	r.wantText("#recovery", "new")
	r.wantCount(".chart polyline", 4)
	r.follow("60 min")
	r.wantText(".chart", "−1 h")
	r.follow("archive")
	r.wantText("main", "240 messages behind", "No member is online")
}

func TestAPageIsUpdatedOnlyWhileItIsWatched(t *testing.T) {
	r := start(t, withTopics("orders"))
	r.open("/")
	// It tells the page whether it is hidden, and returns how many updates that has started.
	setHidden := func(hidden bool) int {
		return evaluate[int](r.tab, `hidden => {
			const original = window.fetch;
			let calls = 0;
			window.fetch = (...args) => (calls++, original(...args));
			Object.defineProperty(document, "hidden", {value: hidden, configurable: true});
			document.dispatchEvent(new Event("visibilitychange"));
			window.fetch = original;
			return calls;
		}`, hidden)
	}
	st.WantEqual(t, "the updates of a hidden page", setHidden(true), 0)
	r.click("Pause updates")
	st.WantEqual(t, "the updates of a paused page", setHidden(false), 0)
	r.click("Resume updates")

	r.tabTo("15 min")
	r.put(silo.Message{Queue: silo.Queue{Topic: "orders"}, Body: []byte("first")})
	r.wantText(".tiles > :first-child dd", "1\nin 1 topic")
	r.wantText(":focus", "15 min")

	st.Must(t, r.broker.Close())
	setHidden(false)
	r.wantText("#stale", "The broker does not answer")
}
