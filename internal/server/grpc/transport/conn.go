package transport

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/silo/silo/internal/accept"
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/gate"
	"github.com/silo/silo/internal/server/budget"
	"github.com/silo/silo/internal/server/core"
)

// maxWriteTime is how long one response may stay unwritten while memory is short, even
// if its client reads other responses briskly.
const maxWriteTime = 30 * time.Second

var errStopping = fault.New(core.ErrUnavailable, "the broker is stopping")

// Conn is a client's connection. It is safe for concurrent use.
type Conn struct {
	// AskedForRoute is set by the service. Clients ask for routes only at the endpoints in their settings.
	AskedForRoute atomic.Bool

	server     *Server
	socket     socket
	addr       netip.AddrPort
	routesOnly bool
	refusal    error // of every call

	ctx    context.Context
	cancel context.CancelFunc
	forget func()
	kept   atomic.Int64 // see [budget.Budget.Keep]

	mu        sync.Mutex // also guards the claims of its calls
	closed    bool
	unclaimed int // bytes of requests that have needed no claim
	// reading is the calls that wait for their client, and when they began to wait for
	// the present piece. That time is untimed between the messages of a stream.
	reading map[*Call]time.Duration
	// unwritten is the responses that grpc-go has queued, and queued is their claims.
	unwritten map[*response]struct{}
	queued    int64
}

const untimed = -1

var epoch = time.Now()

// now reads only the monotonic clock, which costs half of what time.Now does.
func now() time.Duration { return time.Since(epoch) }

func (s *Server) newConn(accepted *gate.Conn, routesOnly bool) *Conn {
	c := &Conn{
		server: s, addr: accept.Plain(accepted.RemoteAddr()), routesOnly: routesOnly,
		reading: map[*Call]time.Duration{}, unwritten: map[*response]struct{}{},
	}
	if errors.Is(accepted.Refusal, gate.ErrPlainText) {
		c.refusal = fault.New(core.ErrDenied, "%w", accepted.Refusal)
	} else if accepted.Refusal != nil {
		c.refusal = busy(accepted.Refusal)
	}
	c.socket.init(c, accepted)
	c.ctx, c.cancel = context.WithCancel(s.ctx)
	c.forget = s.memory.Watch(c.shed)
	return c
}

// lingerIfRefused closes a connection that is over the limit, once its first calls have learnt why.
func (c *Conn) lingerIfRefused() {
	if errors.Is(c.refusal, gate.ErrFull) {
		time.AfterFunc(gate.LingerTime, func() { c.close(c.refusal) })
	}
}

// Addr returns the client's address.
func (c *Conn) Addr() netip.AddrPort { return c.addr }

// Context ends with the connection, and when the server begins to stop.
func (c *Conn) Context() context.Context { return c.ctx }

// RoutesOnly reports whether the connection is to a name server's port on another host than
// the broker's. That port serves routes, and the calls that a client needs to start.
func (c *Conn) RoutesOnly() bool { return c.routesOnly }

// shed refuses the requests that the client is slow to send, and closes the connection
// if the client is slow to read. It is called while memory is short.
func (c *Conn) shed() {
	c.mu.Lock()
	at, stalled := now(), false
	for call, since := range c.reading {
		if since != untimed && at-since > budget.StallTime {
			call.interrupt(busy(c.server.memory.Refusal()))
		}
	}
	patience := budget.StallTime
	if at-time.Duration(c.socket.wrotePieceAt.Load()) <= budget.StallTime {
		patience = maxWriteTime // the responses of a connection take turns, so any one may be slow
	}
	for r := range c.unwritten {
		stalled = stalled || at-r.queuedAt > patience
	}
	c.mu.Unlock()
	if stalled {
		c.close(budget.ErrStalled)
	}
}

// stopReading ends the calls that wait for their client, when the server stops.
func (c *Conn) stopReading() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for call := range c.reading {
		call.interrupt(errStopping)
	}
}

func (c *Conn) close(reason error) {
	c.mu.Lock()
	closed, queued := c.closed, c.queued
	// grpc-go does not free what is still queued when a connection ends.
	c.closed, c.unwritten, c.queued = true, nil, 0
	c.mu.Unlock()
	if closed {
		return
	}
	s := c.server
	defer s.running.Done()
	_ = c.socket.Conn.Close()
	c.cancel()
	c.forget()
	s.memory.Add(-queued)
	level := slog.LevelDebug
	if c.refusal != nil {
		level, reason = slog.LevelWarn, c.refusal
	} else if errors.Is(reason, budget.ErrStalled) {
		level = slog.LevelWarn
	}
	s.logger.Log(c.ctx, level, "a connection is closed", "peer", c.addr, "reason", reason)
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.conns, c)
}
