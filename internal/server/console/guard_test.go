package console

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/silo/silo/internal/gate"
	"github.com/silo/silo/internal/server/budget"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
)

// eachRoute calls visit with the method and a path of each of the pages.
func eachRoute(visit func(method, path string)) {
	wildcard := regexp.MustCompile(`\{\w+\}`)
	for pattern := range pages {
		method, path, hasMethod := strings.Cut(pattern, " ")
		if !hasMethod {
			method, path = http.MethodPost, pattern
		}
		visit(method, wildcard.ReplaceAllString(strings.TrimSuffix(path, "{$}"), "orders"))
	}
}

func TestEveryRouteIsGuarded(t *testing.T) {
	t.Parallel()
	s := start(t, setup{accounts: coretest.Accounts})
	eachRoute(func(method, path string) {
		if a := s.ask(method, path, "confirmed=yes"); strings.HasPrefix(path, "/api/") {
			a.want(http.StatusUnauthorized)
		} else if !strings.HasPrefix(a.want(http.StatusSeeOther).Header.Get("Location"), "/sign-in") {
			t.Errorf("%s %s leads a stranger to %s", method, path, a.Header.Get("Location"))
		}
	})
	s.signIn("root", "first").wantRedirect("/")
	eachRoute(func(method, path string) {
		s.ask(method, path, "confirmed=yes", "Host", "other.test").want(http.StatusForbidden, "--console-host")
		if method == http.MethodPost {
			s.post(path, "confirmed=yes", "Sec-Fetch-Site", "same-site").want(http.StatusForbidden, "another site")
			s.post(path, "confirmed=yes", "Origin", "http://other.test").want(http.StatusForbidden, "another site")
		} else {
			s.get(path + "?confirmed=yes")
		}
	})
	s.post("/sign-out", "", "Sec-Fetch-Site", "cross-site").want(http.StatusForbidden)
	s.get("/topics/orders").want(http.StatusOK) // none of it has deleted the topic, or ended the session
}

func TestTheConsoleAnswersToItsOwnNames(t *testing.T) {
	t.Parallel()
	s := start(t, setup{})
	for _, host := range []string{"localhost", "LOCALHOST:8080", "[::1]:80", "[::1]", "192.0.2.1:80", "silo.test", "silo.test.:8443"} {
		s.get("/", "Host", host).want(http.StatusOK)
	}
	for _, host := range []string{"localhost.other.test", "127.0.0.1.other.test:80", "a.silo.test", ":80"} {
		if a := s.get("/", "Host", host).want(http.StatusForbidden); strings.Contains(a.text, "broker-a") {
			t.Errorf("the refusal of %s names the broker", host)
		}
	}
}

func TestEveryAnswerHasThePolicy(t *testing.T) {
	t.Parallel()
	s := start(t, setup{})
	for _, path := range []string{"/", "/missing", "/static/console.js", "/static/missing", "/api/overview", "/sign-in"} {
		header := s.get(path).Header
		if policy := header.Get("Content-Security-Policy"); !strings.Contains(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
			t.Errorf("%s has the policy %q", path, policy)
		}
		st.WantEqual(t, "the type options of "+path, header.Get("X-Content-Type-Options"), "nosniff")
	}
	tag := s.get("/static/console.css").want(http.StatusOK).Header.Get("ETag")
	s.get("/static/console.css", "If-None-Match", tag).want(http.StatusNotModified)
}

func TestRequiredTLS(t *testing.T) {
	t.Parallel()
	s := start(t, setup{requireTLS: true})
	s.get("/").want(http.StatusForbidden, "This needs TLS", `href="https://127.0.0.1:`)
	s.get("/api/overview").want(http.StatusForbidden, "TLS")
	s.useTLS()
	s.get("/").want(http.StatusOK, "The broker is healthy")
}

func TestBadInputIsNamed(t *testing.T) {
	t.Parallel()
	s := start(t, setup{})
	s.post("/groups/+new", "name=billing").wantRedirect("/groups/billing")
	for path, words := range map[string]string{
		"/?minutes=7":                   "choose one of",
		"/topics?offset=-1":             "whole number",
		"/topics?sort=colour":           "colour",
		"/topics?q=%zz":                 "invalid URL escape",
		"/topics/orders?queue-offset=x": "queue-offset",
		"/groups/billing/reset?preview=yes&topic=orders&to=time&time=noon": "give a time such as",
		"/groups/billing/reset?preview=yes&topic=orders&to=offset&queue=0": "needs that offset",
	} {
		s.get(path).want(http.StatusBadRequest, words)
	}
	s.get("/topics?offset=9999999999999").want(http.StatusOK, "beyond the end")
	s.post("/topics/+new", "name=large&queues=4294967297").want(http.StatusBadRequest, "too large")
	s.post("/topics/+new", "name=x", "Content-Type", "multipart/form-data; boundary=x").want(http.StatusBadRequest, "urlencoded")
	s.post("/sign-in", "name="+strings.Repeat("x", maxSignInBytes)).want(http.StatusRequestEntityTooLarge)
}

// startUpload sends the start of a request with a body of that size, and no more.
func (s *site) startUpload(size int) net.Conn {
	s.t.Helper()
	c, err := net.Dial("tcp", strings.TrimPrefix(s.origin, "http://"))
	st.Must(s.t, err)
	s.t.Cleanup(func() { _ = c.Close() })
	_, err = fmt.Fprintf(c, "POST /api/listTopics HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n{", size)
	st.Must(s.t, err)
	return c
}

func TestCloseEndsTheRequestsThatWait(t *testing.T) {
	t.Parallel()
	s := start(t, setup{})
	var uploads []net.Conn
	for range maxRequests + 2 {
		uploads = append(uploads, s.startUpload(100))
	}
	st.Eventually(t, "every turn is taken", func() bool { return s.server.config.Memory.Used() == maxRequests*2*100 })
	s.server.Close()
	st.WantEqual(t, "the requests in progress", len(s.server.turns), 0)
	for _, c := range uploads {
		if text, _ := io.ReadAll(c); strings.Contains(string(text), "200 OK") {
			t.Errorf("half a request is answered with %s", text)
		}
	}
}

func TestAStalledUploadGivesItsMemoryUp(t *testing.T) {
	t.Parallel()
	s := start(t, setup{})
	memory := s.server.config.Memory
	s.startUpload(100_000)
	st.Eventually(t, "the body is reserved", func() bool { return memory.Used() > 0 })
	others := budget.DefaultBytes - memory.Used()
	memory.Add(others)
	defer memory.Add(-others)
	s.get("/topics").want(http.StatusOK, "orders")

	refused := s.startUpload(maxBodyBytes + 1)
	status := make([]byte, len("HTTP/1.1 413"))
	st.Must(t, st.ErrorOf(io.ReadFull(refused, status)))
	st.WantEqual(t, "the status", string(status), "HTTP/1.1 413")
}

func TestABrokenDownloadDoesNotLookWhole(t *testing.T) {
	t.Parallel()
	s := start(t, setup{})
	failing := httptest.NewUnstartedServer(s.server.guarded(func(r *request) error {
		return r.download("export.jsonl", "application/jsonl", func(w io.Writer) error {
			if r.URL.Path == "/late" {
				_, _ = w.Write(make([]byte, 1<<16))
			}
			return errors.New("the disk has failed")
		})
	}))
	failing.Config.ConnContext = withGateConn
	failing.Start()
	defer failing.Close()
	s.origin = failing.URL

	st.WantEqual(t, "the disposition", s.get("/early").want(http.StatusInternalServerError, "disk has failed").Header.Get("Content-Disposition"), "")
	response, err := s.client.Get(failing.URL + "/late")
	st.Must(t, err)
	st.WantError(t, st.ErrorOf(io.ReadAll(response.Body)), io.ErrUnexpectedEOF)
	st.Must(t, response.Body.Close())
}

func withGateConn(ctx context.Context, c net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, &gate.Conn{Conn: c, Socket: c})
}
