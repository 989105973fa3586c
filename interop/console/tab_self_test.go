package console

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	st "github.com/silo/silo/internal/test/storetest"
)

// The other tests rely on the tab to notice these.
func TestTheTabNoticesWhatIsWrongWithAPage(t *testing.T) {
	t.Parallel()
	other := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(other.Close)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/file" {
			w.Header().Set("Content-Disposition", "attachment")
			_, _ = fmt.Fprint(w, "saved")
			return
		} else if r.URL.Path != "/" {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Content-Security-Policy", "style-src 'none'")
		_, _ = fmt.Fprintf(w, `<!doctype html><img src="%s/picture"><style>p {}</style><script>alert("hello"); missing()</script>
			<img src="/gone"> <input size="100"> <a href="/file">Save</a>`, other.URL)
	}))
	t.Cleanup(server.Close)

	b := newTab(t, server.URL)
	b.open("/")
	st.WantEqual(t, "the download", string(b.download("Save")), "saved")
	noticed := b.flaws()
	for _, want := range []string{"wider than the narrow", "no name: <input", "another origin", "status 404", "Content Security Policy", `alert "hello"`, "missing is not defined"} {
		st.Eventually(t, "a report with "+want, func() bool {
			noticed = append(noticed, b.takeProblems()...)
			return slices.ContainsFunc(noticed, func(problem string) bool { return strings.Contains(problem, want) })
		})
	}
}
