// Package gate lets the front ends share a port, and the limits on connections.
package gate

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/silo/silo/internal/accept"
	"github.com/silo/silo/internal/descriptors"
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/socket"
)

const (
	// DefaultConnections and DefaultIdle stand for the zero values in a Config.
	DefaultConnections = 10_000
	DefaultIdle        = 2 * time.Minute
	// LingerTime is how long a client gets to learn why its connection is refused.
	LingerTime = time.Second

	// No remoting frame starts with either of these, since it would be too long.
	tlsHandshake = 0x16
	http2Preface = "PRI "
)

// The kinds of a [Conn.Refusal].
var (
	ErrFull      = errors.New("too many connections")
	ErrPlainText = errors.New("the connection lacks TLS")
)

var (
	errNoTLS      = errors.New("the client wants TLS, which this port does not offer")
	errNoGRPC     = errors.New("the client speaks gRPC, which this port does not serve")
	errNoRemoting = errors.New("the client does not speak gRPC, and this port serves nothing else")
)

// Config is what a gate needs.
type Config struct {
	// Remoting and GRPC take a connection over, and must not block. Without one of
	// them, that protocol's connections are closed.
	Remoting, GRPC func(*Conn)
	// TLS, if set, is offered on the same port. RequireTLS refuses clients without it.
	TLS        *tls.Config
	RequireTLS bool
	// Connections limits the open connections of both protocols together.
	Connections int64
	// Idle is how long a new connection has to show its protocol.
	Idle   time.Duration
	Logger *slog.Logger
}

// Gate accepts clients' connections, limits their number, and hands each to the front end
// of its protocol. It tells TLS from plain text by the first bytes, and then gRPC from remoting.
type Gate struct {
	config Config

	ctx     context.Context
	stop    context.CancelFunc
	mu      sync.Mutex // orders stop and the start of a listener
	running sync.WaitGroup

	open, undecided atomic.Int64
}

// openInProcess counts the connections of all gates, which share the process's descriptors.
var openInProcess atomic.Int64

// New returns a gate without listeners.
func New(config Config) *Gate {
	config.Connections, config.Idle = cmp.Or(config.Connections, DefaultConnections), cmp.Or(config.Idle, DefaultIdle)
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	g := &Gate{config: config}
	g.ctx, g.stop = context.WithCancel(context.Background())
	return g
}

// Serve takes the listener over, and accepts connections in the background.
func (g *Gate) Serve(listener net.Listener) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ctx.Err() != nil {
		_ = listener.Close()
		return
	}
	g.running.Go(func() { accept.Each(g.ctx, listener, g.config.Logger, g.admit) })
}

// Undecided returns the number of connections that have not yet shown their protocol.
func (g *Gate) Undecided() int64 { return g.undecided.Load() }

// Close closes the listeners, and the connections that no front end has taken over.
func (g *Gate) Close() {
	g.mu.Lock()
	g.stop()
	g.mu.Unlock()
	g.running.Wait()
}

func (g *Gate) admit(accepted net.Conn) {
	limitUnsent(accepted)
	setLinger(accepted, 0)
	direct := socket.Direct(accepted)
	c := &Conn{Conn: direct, Socket: direct, gate: g}
	shares := descriptors.Shares()
	overOwn, overAll := g.open.Add(1)-g.config.Connections, openInProcess.Add(1)-int64(shares.Connections)
	switch {
	case max(overOwn, overAll) > int64(shares.Refused):
		_ = c.Close() // too many connections are being refused already
		return
	case overOwn > 0:
		c.Refusal = fault.New(ErrFull, "the server has %d connections, which is the limit", g.config.Connections)
	case overAll > 0:
		c.Refusal = fault.New(ErrFull, "the server has %d connections, which is all that its limit on open files allows; raise that (ulimit -n)", shares.Connections)
	}
	g.undecided.Add(1)
	g.running.Go(func() { g.handOver(c) })
}

func (g *Gate) handOver(c *Conn) {
	keep := context.AfterFunc(g.ctx, func() { _ = c.Close() })
	frontEnd, err := g.detect(c)
	g.undecided.Add(-1)
	if !keep() {
		err = net.ErrClosed
	}
	if err == nil {
		frontEnd(c)
		return
	}
	_ = c.Close()
	level := slog.LevelDebug
	if errors.Is(err, errNoTLS) || errors.Is(err, errNoGRPC) || errors.Is(err, errNoRemoting) {
		level = slog.LevelWarn
	}
	g.config.Logger.Log(g.ctx, level, "a connection is closed", "peer", accept.Plain(c.RemoteAddr()), "reason", err)
}

// detect reads the first bytes, shakes hands if they are TLS, and returns the front end.
func (g *Gate) detect(c *Conn) (frontEnd func(*Conn), err error) {
	timeout := g.config.Idle
	if c.Refusal != nil {
		timeout = LingerTime
	}
	if err := c.SetDeadline(time.Now().Add(timeout)); err != nil {
		return nil, err
	}
	if err := c.peek(); err != nil {
		return nil, err
	}
	switch secure := c.unread[0] == tlsHandshake; {
	case secure && g.config.TLS == nil:
		return nil, errNoTLS
	case secure:
		c.Conn = tls.Server(&Conn{Conn: c.Socket, Socket: c.Socket, unread: c.unread}, g.config.TLS)
		if err := c.peek(); err != nil {
			return nil, err
		}
	case g.config.RequireTLS && c.Refusal == nil:
		c.Refusal = fault.New(ErrPlainText, "this server takes TLS connections only; turn TLS on in the client")
	}
	frontEnd, unserved := g.config.Remoting, errNoRemoting
	if string(c.unread) == http2Preface {
		frontEnd, unserved = g.config.GRPC, errNoGRPC
	}
	if frontEnd == nil {
		return nil, unserved
	}
	return frontEnd, c.SetDeadline(time.Time{})
}

func (c *Conn) peek() error {
	c.unread = make([]byte, len(http2Preface))
	_, err := io.ReadFull(c.Conn, c.unread)
	return err
}
