package console

import (
	"net/http"
	"testing"

	st "github.com/silo/silo/internal/test/storetest"
)

// everyPage returns the path of each view of a shop, by the name of its screenshots.
func everyPage(shop) map[string]string {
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
	}
}

func TestEveryPageFitsANarrowScreenAndNamesItsControls(t *testing.T) {
	r := start(t)
	for name, path := range everyPage(r.fillShop()) {
		st.WantEqual(t, "the status of "+path, r.open(path), http.StatusOK)
		r.inspect(name)
	}
}
