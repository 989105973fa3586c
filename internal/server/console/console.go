// Package console is the operator's front end: HTML pages, and package api's operations as JSON.
//
// To add a page, write a handler that calls the core and ends in [request.show], put its
// template in templates/, and add a row to [pages]. templates/parts.html has the components.
package console

import (
	"context"
	"crypto/tls"
	"html/template"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/silo/silo/internal/descriptors"
	"github.com/silo/silo/internal/gate"
	"github.com/silo/silo/internal/server/budget"
	"github.com/silo/silo/internal/server/core"
)

const (
	maxConnections = 256
	maxRequests    = 32 // of those who have signed in, at a time
	maxHeaderBytes = 64 << 10
	maxBodyBytes   = 16 << 20 // a form may take three bytes for each of a message's body
	maxSignInBytes = 8 << 10

	idleTime     = 30 * time.Second // of a connection, and for reading a request or writing a response
	queueTime    = 5 * time.Second  // that a request waits for its turn
	requestTime  = time.Minute
	downloadTime = 10 * time.Minute
)

// Config is what a console needs.
type Config struct {
	Core *core.Core
	// TLS is offered on the same port as plain text, which RequireTLS refuses.
	TLS        *tls.Config
	RequireTLS bool
	// Hosts is the names by which the console may be reached, besides localhost and IP addresses.
	Hosts  []string
	Memory *budget.Budget
}

// Server is a running console.
type Server struct {
	config    Config
	logger    *slog.Logger
	templates *template.Template
	origins   http.CrossOriginProtection
	sessions  sessions
	throttle  throttle
	turns     chan struct{} // holds a value for each request in progress

	gate    *gate.Gate
	http    *http.Server
	stop    context.CancelFunc
	running sync.WaitGroup // the accept loop, and each connection
}

// connKey is the key of the *gate.Conn in a request's context.
type connKey struct{}

// Serve serves the console in the background, and takes the listener over.
func Serve(config Config, listener net.Listener) *Server {
	s := &Server{config: config, logger: config.Core.Config().Logger, templates: parseTemplates(), turns: make(chan struct{}, maxRequests)}
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	s.http = &http.Server{
		Handler: s.routes(), MaxHeaderBytes: maxHeaderBytes, ReadTimeout: idleTime, WriteTimeout: idleTime, IdleTimeout: idleTime,
		ErrorLog:    slog.NewLogLogger(s.logger.Handler(), slog.LevelWarn),
		BaseContext: func(net.Listener) context.Context { return ctx },
		ConnContext: func(ctx context.Context, c net.Conn) context.Context { return context.WithValue(ctx, connKey{}, c) },
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				s.running.Add(1)
			case http.StateClosed:
				s.running.Done()
			}
		},
	}
	admitted := &admitted{ctx: ctx, addr: listener.Addr(), conns: make(chan net.Conn)}
	s.running.Go(func() { _ = s.http.Serve(admitted) }) // it ends with Close

	// The gate gives Remoting whatever is not HTTP/2, so browsers must not be offered that.
	offer := config.TLS.Clone()
	offer.NextProtos = []string{"http/1.1"}
	s.gate = gate.New(gate.Config{
		Remoting: admitted.add, TLS: offer, RequireTLS: config.RequireTLS,
		Connections: int64(min(maxConnections, descriptors.Shares().Connections/4)), Idle: idleTime, Logger: s.logger,
	})
	s.gate.Serve(listener)
	return s
}

// Close cancels the requests under way, closes every connection, and returns when nothing uses the core any more.
func (s *Server) Close() {
	s.stop()
	s.gate.Close()
	_ = s.http.Close() // it fails only if closing the listener does
	s.running.Wait()
}

// admitted is the listener from which net/http takes the connections that the gate has let in. It ends with ctx.
type admitted struct {
	ctx   context.Context
	addr  net.Addr
	conns chan net.Conn
}

func (l *admitted) add(c *gate.Conn) {
	select {
	case l.conns <- c:
	case <-l.ctx.Done():
		_ = c.Close()
	}
}

func (l *admitted) Accept() (net.Conn, error) {
	select {
	case c := <-l.conns:
		return c, nil
	case <-l.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (l *admitted) Addr() net.Addr { return l.addr }
func (*admitted) Close() error     { return nil }
