package console

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/silo/silo/internal/accept"
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/gate"
	"github.com/silo/silo/internal/server/core"
)

var securityHeaders = map[string]string{
	"Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
	"X-Content-Type-Options":       "nosniff",
	"Cross-Origin-Resource-Policy": "same-origin",
	"Referrer-Policy":              "same-origin",
	"Cache-Control":                "no-store",
}

// guarded applies the checks that every request must pass, and shows the handler's error.
func (s *Server) guarded(next handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, raw *http.Request) {
		for name, value := range securityHeaders {
			w.Header().Set(name, value)
		}
		conn := raw.Context().Value(connKey{}).(*gate.Conn)
		r := &request{Request: raw, w: w, server: s, core: s.config.Core, conn: conn, peer: accept.Plain(conn.RemoteAddr())}
		var cancel context.CancelFunc
		r.ctx, cancel = context.WithTimeout(raw.Context(), requestTime)
		defer cancel()
		r.memory = claim{ctx: raw.Context(), budget: s.config.Memory}
		defer r.memory.Release()

		err := r.checkOrigin()
		if err == nil {
			err = next(r)
		}
		if err != nil {
			r.fail(err)
		}
	})
}

// checkOrigin refuses a request that another site may have made a browser send.
func (r *request) checkOrigin() error {
	if host, _ := splitHost(r.Host); !r.server.answersTo(host) {
		return fault.New(errForeign, "the console does not answer to the name %.100q; if that name is yours, start the broker with --console-host and that name", host)
	}
	if err := r.server.origins.Check(r.Request); err != nil {
		return fault.New(errForeign, "the request comes from another site, and nothing was changed; use the console's own pages")
	}
	return nil
}

// answersTo reports whether a name is the console's. Any site can point a name of its own at
// the console's address, and then read its pages. It can't do that with an IP address.
func (s *Server) answersTo(host string) bool {
	if _, err := netip.ParseAddr(host); err == nil || host == "localhost" {
		return true
	}
	return slices.ContainsFunc(s.config.Hosts, func(given string) bool {
		name, _ := splitHost(given)
		return name != "" && name == host
	})
}

// splitHost splits HOST or HOST:PORT, and returns the host in the form in which names are compared.
func splitHost(address string) (host, port string) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		host = strings.Trim(address, "[]")
	}
	return strings.ToLower(strings.TrimSuffix(host, ".")), port
}

// checkConnection refuses a connection beyond the limit, and one that would show a password or a session to the network.
func (r *request) checkConnection() error {
	if r.conn.Refusal != nil {
		r.w.Header().Set("Connection", "close")
		return r.conn.Refusal
	}
	if r.core.HasAccessControl() && !r.hasTLS() && !r.peer.Addr().IsLoopback() {
		return fault.New(gate.ErrPlainText, "signing in from another machine needs TLS; use https://%.100s", r.Host)
	}
	return nil
}

func (r *request) hasTLS() bool { return r.conn.Conn != r.conn.Socket }

// signedIn runs a handler as the request's account, when it is its turn, and with its form parsed.
func signedIn(next handler) handler {
	return func(r *request) error {
		if err := r.checkConnection(); err != nil {
			return err
		}
		if err := r.authenticate(); err != nil {
			return err
		}
		select {
		case r.server.turns <- struct{}{}:
			defer func() { <-r.server.turns }()
		case <-time.After(queueTime):
			return fault.New(core.ErrBusy, "the console is serving %d requests, which is the limit; try again", maxRequests)
		case <-r.ctx.Done():
			return r.ctx.Err()
		}
		if !r.isAPI() {
			if err := r.readBody(maxBodyBytes, r.parseForm); err != nil {
				return err
			}
		}
		return next(r)
	}
}
