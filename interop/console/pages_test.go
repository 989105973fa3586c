package console

import (
	"net/http"
	"testing"

	st "github.com/silo/silo/internal/test/storetest"
)

// everyPage returns the path of each view of a shop, by the name of its screenshots.
func everyPage(s shop) map[string]string {
	return map[string]string{
		"overview": "/",

		"topics":          "/topics?show=all",
		"topics-no-match": "/topics?q=nothing",
		"topic":           "/topics/orders",
		"topic-new":       "/topics/+new",
		"topic-settings":  "/topics/orders/settings",
		"topic-delete":    "/topics/orders/delete",

		"groups":          "/groups",
		"group":           "/groups/billing",
		"group-disagrees": "/groups/analytics",
		"group-leases":    "/groups/mailer",
		"group-new":       "/groups/+new",
		"group-settings":  "/groups/billing/settings",
		"group-delete":    "/groups/billing/delete",
		"group-offsets":   "/groups/billing/topics/orders",
		"reset":           "/groups/billing/reset",
		"reset-preview":   "/groups/billing/reset?topic=orders&to=end&preview=yes",

		"messages-choose":    "/messages",
		"messages":           "/messages?topic=orders",
		"messages-odd":       "/messages?topic=uploads",
		"messages-search":    "/messages?topic=orders&queue=0&tag=paid&sql=amount+>+50",
		"messages-key":       "/messages?q=order-1005",
		"messages-empty":     "/messages?topic=returns",
		"messages-tail":      "/messages?topic=orders&tail=true",
		"message":            pageOf(s.order),
		"message-hostile":    pageOf(s.hostile),
		"message-binary":     pageOf(s.binary),
		"message-compressed": pageOf(s.compressed),
		"message-large":      pageOf(s.large),
		"send":               "/messages/send",
		"timers":             "/timers",
		"transactions":       "/transactions",
		"dead-letter-groups": "/dead-letters",
		"dead-letters":       "/dead-letters?group=billing",
	}
}

func TestEveryPageFitsANarrowScreenAndNamesItsControls(t *testing.T) {
	r := start(t)
	for name, path := range everyPage(r.fillShop()) {
		st.WantEqual(t, "the status of "+path, r.open(path), http.StatusOK)
		r.inspect(name)
	}
}
