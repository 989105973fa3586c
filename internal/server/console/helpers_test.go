package console

import (
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/silo/silo/internal/server/budget"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type setup struct {
	accounts   string
	conf       []string
	dir        string
	requireTLS bool
	remote     bool // whether its clients seem to come from another machine
}

// A site is a console, and a client that keeps cookies and follows no redirect.
type site struct {
	*coretest.Broker
	t      *testing.T
	server *Server
	client *http.Client
	origin string
}

func start(t *testing.T, with setup) *site {
	t.Helper()
	s := &site{t: t, Broker: coretest.Start(t, coretest.Setup{Accounts: with.accounts, Conf: with.conf, Dir: with.dir})}
	certified := httptest.NewTLSServer(nil) // for its certificate, and a client that trusts it
	certified.Close()
	s.client = certified.Client()
	s.client.Jar, _ = cookiejar.New(nil) // it never fails
	s.client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	st.Must(t, err)
	s.origin = "http://" + listener.Addr().String()
	if with.remote {
		listener = remoteListener{listener}
	}
	s.server = Serve(Config{
		Core: s.Core, TLS: &tls.Config{Certificates: certified.TLS.Certificates}, RequireTLS: with.requireTLS,
		Hosts: []string{"Silo.test:443"}, Memory: budget.New(budget.DefaultBytes),
	}, listener)
	t.Cleanup(func() {
		s.server.Close()
		s.client.CloseIdleConnections()
		st.WantEqual(t, "the memory that is still claimed", s.server.config.Memory.Used(), 0)
	})
	return s
}

type remoteListener struct{ net.Listener }

func (l remoteListener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	return remoteConn{c}, err
}

type remoteConn struct{ net.Conn }

func (remoteConn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(192, 0, 2, 7), Port: 1} }

func (s *site) useTLS() { s.origin = strings.Replace(s.origin, "http:", "https:", 1) }

type answer struct {
	*http.Response
	t    *testing.T
	text string
}

// ask sends a request with pairs of a header's name and its value.
func (s *site) ask(method, path, body string, headers ...string) answer {
	s.t.Helper()
	request, err := http.NewRequestWithContext(s.t.Context(), method, s.origin+path, strings.NewReader(body))
	st.Must(s.t, err)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := s.client.Do(request)
	st.Must(s.t, err)
	text, err := io.ReadAll(response.Body)
	st.Must(s.t, err)
	st.Must(s.t, response.Body.Close())
	return answer{response, s.t, string(text)}
}

func (s *site) get(path string, headers ...string) answer {
	s.t.Helper()
	return s.ask(http.MethodGet, path, "", headers...)
}

func (s *site) post(path, body string, headers ...string) answer {
	s.t.Helper()
	return s.ask(http.MethodPost, path, body, headers...)
}

func (s *site) signIn(name, password string) answer {
	s.t.Helper()
	return s.post("/sign-in", url.Values{"name": {name}, "password": {password}}.Encode())
}

func (a answer) want(status int, texts ...string) answer {
	a.t.Helper()
	if a.StatusCode != status {
		a.t.Fatalf("%s %s has the status %d, want %d:\n%s", a.Request.Method, a.Request.URL, a.StatusCode, status, a.text)
	}
	for _, text := range texts {
		if !strings.Contains(a.text, text) {
			a.t.Fatalf("%s lacks %q:\n%s", a.Request.URL, text, a.text)
		}
	}
	return a
}

func (a answer) wantRedirect(target string) answer {
	a.t.Helper()
	st.WantEqual(a.t, "the redirect of "+a.Request.URL.String(), a.want(http.StatusSeeOther).Header.Get("Location"), target)
	return a
}
