// Package transport carries gRPC calls between clients and the handlers of a service. It
// holds them to the limits and the memory budget that remoting has, which grpc-go alone
// can't do: it reads a whole request before a handler runs, and queues any response.
package transport

import (
	"cmp"
	"context"
	"crypto/tls"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"

	"github.com/silo/silo/internal/gate"
	"github.com/silo/silo/internal/server/budget"
	"github.com/silo/silo/internal/server/core"
)

// Limits bounds what clients can make a server hold. A zero field is its default.
type Limits struct {
	// Connections is for the listeners of [Server.Serve].
	Connections int64
	// Calls includes the requests of the other servers that share the Memory. A client
	// is told CallsPerConn, and holds further calls back.
	Calls        int64
	CallsPerConn uint32
	// MessageBytes is maxMessageSize. A request may be envelopeBytes larger.
	MessageBytes int
	// Idle is how long a connection may be without calls.
	Idle time.Duration
	// A client that has been silent for Ping is pinged, and has as long again to answer.
	Ping time.Duration
	// Stop is how long a stopping server tries to deliver its last responses.
	Stop time.Duration
}

func (l Limits) complete() Limits {
	l.Calls, l.CallsPerConn = cmp.Or(l.Calls, budget.DefaultRequests), cmp.Or(l.CallsPerConn, budget.DefaultRequestsPerConnection)
	l.MessageBytes, l.Idle = cmp.Or(l.MessageBytes, 4<<20), cmp.Or(l.Idle, gate.DefaultIdle)
	l.Ping, l.Stop = cmp.Or(l.Ping, 25*time.Second), cmp.Or(l.Stop, 3*time.Second)
	return l
}

const (
	maxHeaderBytes = 16 << 10
	// A client can send streamWindow bytes of a call before the server asks for them. That is
	// the least that HTTP/2 starts with, and it is fixed, since it lies outside the budget.
	streamWindow = 64 << 10
	// grpc-go renews the connection's window as data arrives, so its size holds no memory.
	connWindow = 4 << 20
	// Write buffers are pooled, but thousands are in use at once when many polls end together.
	writeBufferBytes = 8 << 10
	// workers is how many goroutines are kept for calls, which saves growing a new stack for each.
	workers = 256
)

// Config is what a server needs.
type Config struct {
	// TLS and RequireTLS are for the listeners of [Server.Serve].
	TLS        *tls.Config
	RequireTLS bool
	Limits     Limits
	// Memory, if set, is shared with other servers. Otherwise the server has its own.
	Memory *budget.Budget
	Logger *slog.Logger
}

// Server is a gRPC server. Register its services before it gets a connection.
type Server struct {
	limits   Limits
	memory   *budget.Budget
	logger   *slog.Logger
	gate     *gate.Gate
	services []grpc.ServiceDesc

	ctx  context.Context
	stop context.CancelFunc

	mu      sync.Mutex
	grpc    *grpc.Server // nil until the first connection, so that a broker without any pays nothing
	conns   map[*Conn]struct{}
	arrived chan net.Conn
	running sync.WaitGroup

	requests, refusals         atomic.Int64
	smallWaiters, largeWaiters atomic.Int64 // the calls that wait for memory to read their request
}

// NewServer returns a server without services and connections.
func NewServer(config Config) *Server {
	s := &Server{
		limits: config.Limits.complete(), memory: cmp.Or(config.Memory, budget.New(budget.DefaultBytes)),
		logger: cmp.Or(config.Logger, slog.New(slog.DiscardHandler)), conns: map[*Conn]struct{}{}, arrived: make(chan net.Conn),
	}
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.gate = gate.New(gate.Config{
		GRPC: s.TakeOver, TLS: config.TLS, RequireTLS: config.RequireTLS, Connections: s.limits.Connections, Idle: s.limits.Idle, Logger: s.logger,
	})
	return s
}

// RegisterService implements [grpc.ServiceRegistrar].
func (s *Server) RegisterService(desc *grpc.ServiceDesc, service any) {
	// Every method is registered as a stream, because that leaves reading the request to this package.
	wrapped := grpc.ServiceDesc{ServiceName: desc.ServiceName}
	for _, unary := range desc.Methods {
		wrapped.Streams = append(wrapped.Streams, wrap(grpc.StreamDesc{StreamName: unary.MethodName}, func(stream grpc.ServerStream) error {
			response, err := unary.Handler(service, stream.Context(), stream.RecvMsg, nil)
			if err != nil {
				return err
			}
			return stream.SendMsg(response)
		}))
	}
	for _, method := range desc.Streams {
		wrapped.Streams = append(wrapped.Streams, wrap(method, func(stream grpc.ServerStream) error { return method.Handler(service, stream) }))
	}
	s.services = append(s.services, wrapped)
}

// Serve takes a listener over, and serves gRPC alone there, in the background.
func (s *Server) Serve(listener net.Listener) { s.gate.Serve(listener) }

// TakeOver serves a connection to a port that is shared with remoting.
func (s *Server) TakeOver(c *gate.Conn) { s.takeOver(c, false) }

// TakeOverForRoutes is TakeOver for a port that serves routes only. See [Conn.RoutesOnly].
func (s *Server) TakeOverForRoutes(c *gate.Conn) { s.takeOver(c, true) }

func (s *Server) takeOver(accepted *gate.Conn, routesOnly bool) {
	s.mu.Lock()
	if s.ctx.Err() != nil {
		s.mu.Unlock()
		_ = accepted.Close()
		return
	}
	if s.grpc == nil {
		s.start()
	}
	c := s.newConn(accepted, routesOnly)
	s.conns[c] = struct{}{}
	s.running.Add(1) // until its close has finished, on whichever goroutine
	s.mu.Unlock()
	c.lingerIfRefused()
	select {
	case s.arrived <- &c.socket:
	case <-s.ctx.Done():
		c.close(net.ErrClosed)
	}
}

// start is called with mu held.
func (s *Server) start() {
	s.grpc = grpc.NewServer(
		grpc.InTapHandle(newCall), grpc.UnknownServiceHandler(s.refuseUnknown), grpc.ForceServerCodecV2(codec{}),
		grpc.MaxConcurrentStreams(s.limits.CallsPerConn), grpc.MaxHeaderListSize(maxHeaderBytes), grpc.MaxRecvMsgSize(s.maxRequestBytes()),
		grpc.StaticStreamWindowSize(streamWindow), grpc.StaticConnWindowSize(connWindow),
		grpc.ReadBufferSize(0), // a socket does the buffering
		grpc.WriteBufferSize(writeBufferBytes),
		grpc.NumStreamWorkers(workers), grpc.ConnectionTimeout(s.limits.Idle),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: s.limits.Idle, Time: s.limits.Ping, Timeout: s.limits.Ping}),
		// By default, grpc-go closes the connection of a client that pings as RocketMQ's do.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Nanosecond, PermitWithoutStream: true}),
		grpc.RPCDecompressor(grpc.NewGZIPDecompressor()), //nolint:staticcheck // its successor would change the whole process
	)
	for i := range s.services {
		s.grpc.RegisterService(&s.services[i], nil)
	}
	s.running.Go(func() { _ = s.grpc.Serve(handedOver{s}) }) // it ends with Close
}

// handedOver is the listener from which grpc-go gets its connections.
type handedOver struct{ server *Server }

func (l handedOver) Addr() net.Addr { return &net.TCPAddr{} }
func (l handedOver) Close() error   { return nil }

func (l handedOver) Accept() (net.Conn, error) {
	select {
	case c := <-l.server.arrived:
		return c, nil
	case <-l.server.ctx.Done():
		return nil, net.ErrClosed
	}
}

// Counts returns the server's statistics.
func (s *Server) Counts() core.RequestCounts {
	s.mu.Lock()
	defer s.mu.Unlock()
	return core.RequestCounts{Connections: int64(len(s.conns)) + s.gate.Undecided(), Requests: s.requests.Load(), Refusals: s.refusals.Load()}
}

func (s *Server) eachConn(visit func(*Conn)) {
	s.mu.Lock()
	conns := slices.Collect(maps.Keys(s.conns))
	s.mu.Unlock()
	for _, c := range conns {
		visit(c)
	}
}

// Close refuses further calls, sends the responses that are due, and returns when every
// handler has returned and every connection and listener is closed.
func (s *Server) Close() {
	s.gate.Close()
	s.mu.Lock()
	s.stop()
	started := s.grpc != nil
	s.mu.Unlock()
	if !started {
		return
	}
	closeAll := func() { s.eachConn(func(c *Conn) { c.close(net.ErrClosed) }) }
	defer time.AfterFunc(s.limits.Stop, closeAll).Stop()
	s.eachConn((*Conn).stopReading)
	s.grpc.GracefulStop()
	closeAll()
	s.running.Wait()
}
