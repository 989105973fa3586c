package wire

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/silo/silo/internal/descriptors"
	"github.com/silo/silo/internal/gate"
	"github.com/silo/silo/internal/server/budget"
	"github.com/silo/silo/internal/test/hooks"
)

// Limits bounds what peers can make a server hold. A zero field is its default.
type Limits struct {
	// Connections counts those of gRPC too.
	Connections int64
	// Requests and RequestsPerPeer count the requests that run in Reply.Later.
	Requests, RequestsPerPeer int64
	// MessageBytes bounds the body of a send that needs a claim on the Memory.
	MessageBytes int
	// A peer is disconnected if no whole frame arrives within Idle, or if one write
	// to it takes longer than Write.
	Idle, Write time.Duration
}

func (l Limits) complete() Limits {
	return Limits{
		Connections:  l.Connections,
		MessageBytes: cmp.Or(l.MessageBytes, MaxFrameBytes),
		Requests:     cmp.Or(l.Requests, budget.DefaultRequests), RequestsPerPeer: cmp.Or(l.RequestsPerPeer, budget.DefaultRequestsPerConnection),
		Idle: cmp.Or(l.Idle, gate.DefaultIdle), Write: cmp.Or(l.Write, 30*time.Second),
	}
}

// stopTime is how long a stopping server tries to deliver its last responses.
const stopTime = 3 * time.Second

// Config is what a server needs.
type Config struct {
	// Handler, if nil, refuses every request.
	Handler Handler
	// ErrorCode gives the response code for a handler's error that is not an *Error.
	// The default is SystemError.
	ErrorCode func(error) Code
	// Gone, if set, is called for each peer after its last request.
	Gone func(*Peer)
	// GRPC, if set, takes over the connections that turn out to speak gRPC.
	GRPC func(*gate.Conn)
	// TLS, if set, is offered on the same port. RequireTLS refuses peers without it.
	TLS        *tls.Config
	RequireTLS bool
	Limits     Limits
	// Memory, if set, is shared with other servers. Otherwise the server has its own.
	Memory *budget.Budget
	// Network is what [Server.Dial] uses. The default is TCP.
	Network hooks.Network
	Logger  *slog.Logger
}

// Server handles the requests that come over its connections, whichever side dialed.
type Server struct {
	config Config
	limits Limits
	memory *budget.Budget
	gate   *gate.Gate

	ctx     context.Context
	stop    context.CancelFunc
	forced  context.Context // ends stopTime after ctx, and closes the remaining sockets
	force   context.CancelFunc
	mu      sync.Mutex // orders stop and the start of a goroutine
	running sync.WaitGroup
	workers workers // for Reply.Later
	closed  sync.Once

	connections, requests, refusals atomic.Int64
}

// NewServer returns a server without connections.
func NewServer(config Config) *Server {
	s := &Server{config: config, limits: config.Limits.complete(), memory: cmp.Or(config.Memory, budget.New(budget.DefaultBytes))}
	s.config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	if config.Handler == nil {
		s.config.Handler = func(r *Request) (Reply, error) {
			return Reply{}, Errorf(NotSupported, "Silo does not serve request code %d here", r.Code)
		}
	}
	if config.Network == nil {
		s.config.Network = hooks.TCP{}
	}
	if config.ErrorCode == nil {
		s.config.ErrorCode = func(error) Code { return SystemError }
	}
	s.workers.next = make(chan func())
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.forced, s.force = context.WithCancel(context.Background())
	s.gate = gate.New(gate.Config{
		Remoting: s.takeOver, GRPC: config.GRPC, TLS: config.TLS, RequireTLS: config.RequireTLS,
		Connections: s.limits.Connections, Idle: s.limits.Idle, Logger: config.Logger,
	})
	return s
}

// Counts is a server's statistics.
type Counts struct {
	Connections        int64 // open now
	Requests, Refusals int64 // since the start
}

// Counts returns the server's statistics.
func (s *Server) Counts() Counts {
	return Counts{s.connections.Load() + s.gate.Undecided(), s.requests.Load(), s.refusals.Load()}
}

// startPeer runs serve in the background. If the server has stopped, it closes the connection instead.
func (s *Server) startPeer(p *Peer, serve func() error) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		_ = p.socket.Close()
		return false
	}
	s.connections.Add(1)
	s.running.Go(func() { s.run(p, serve) })
	return true
}

// Serve takes the listener over, and accepts connections in the background.
func (s *Server) Serve(listener net.Listener) { s.gate.Serve(listener) }

// takeOver serves a client that has connected.
func (s *Server) takeOver(c *gate.Conn) {
	p := s.newPeer(c, c, c.Conn)
	serve := p.serve
	if c.Refusal != nil {
		serve = func() error { return p.refuseFirst(coded(c.Refusal)) }
	}
	s.startPeer(p, serve)
}

// refuseFirst refuses the first request with reason, which closes the connection.
func (p *Peer) refuseFirst(reason error) error {
	if err := p.setReadTimeout(gate.LingerTime); err != nil {
		return err
	}
	r, _, err := p.readHeader()
	if err != nil {
		return err
	}
	return p.refuseAndClose(r, reason)
}

func (s *Server) run(p *Peer, serve func() error) {
	defer s.connections.Add(-1)
	defer context.AfterFunc(p.ctx, func() { _ = p.socket.SetReadDeadline(time.Now()) })()
	defer context.AfterFunc(s.forced, func() { _ = p.socket.Close() })()
	defer s.memory.Watch(p.shed)()
	p.cancel(serve())
	err, level := context.Cause(p.ctx), slog.LevelDebug
	if _, refused := errors.AsType[*Error](err); refused || errors.Is(err, errMalformed) || errors.Is(err, budget.ErrStalled) {
		level = slog.LevelWarn
	}
	s.config.Logger.Log(p.ctx, level, "a connection is closed", "peer", p.addr, "reason", err)
	if s.config.Gone != nil {
		s.config.Gone(p)
	}
	p.later.Wait() // for the responses that are still due
	p.out.close()
}

// Dial opens a connection, with TLS if secure is not nil. It lasts until either
// side closes it.
func (s *Server) Dial(ctx context.Context, address string, secure *tls.Config) (*Peer, error) {
	socket, err := descriptors.Take(func() (net.Conn, error) { return s.config.Network.Dial(ctx, address) })
	if err != nil {
		return nil, err
	}
	stream := socket
	if secure != nil {
		stream = tls.Client(socket, secure)
	}
	p := s.newPeer(socket, stream, stream)
	if !s.startPeer(p, p.serve) {
		return nil, net.ErrClosed
	}
	return p, nil
}

// Close stops reading requests, sends the responses that are due, and returns when
// every connection and listener is closed.
func (s *Server) Close() {
	s.gate.Close()
	s.mu.Lock()
	s.stop()
	s.mu.Unlock()
	defer time.AfterFunc(stopTime, s.force).Stop()
	s.running.Wait()
	s.closed.Do(s.workers.close)
}
