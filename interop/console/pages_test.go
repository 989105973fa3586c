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
	}
}

func TestEveryPageFitsANarrowScreenAndNamesItsControls(t *testing.T) {
	r := start(t)
	for name, path := range everyPage(r.fillShop()) {
		st.WantEqual(t, "the status of "+path, r.open(path), http.StatusOK)
		r.inspect(name)
	}
}
