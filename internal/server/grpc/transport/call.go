package transport

import (
	"context"
	"errors"
	"runtime/debug"
	"slices"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/budget"
	"github.com/silo/silo/internal/server/core"
)

const (
	// unclaimedBytes is how much a handler may use without a claim on the Memory, and how
	// much all requests of a connection may.
	unclaimedBytes = 16 << 10
	// Metadata up to smallHeaderBytes is not counted: the limit on calls bounds its total size.
	smallHeaderBytes = 2 << 10
)

// routeMethods is what a port that serves routes only does not refuse.
var routeMethods = []string{"QueryRoute", "QueryAssignment", "Telemetry", "Heartbeat", "NotifyClientTermination"}

// Call is a call in progress. It is a [core.Memory].
type Call struct {
	ctx    callContext
	cancel context.CancelFunc
	conn   *Conn
	header metadata.MD
	stream stream

	refusal error
	kept    int64 // see [budget.Budget.Keep]
	counted atomic.Bool

	// These are guarded by conn.mu.
	claimed      int64
	unclaimed    int
	interruption error
}

type (
	callKey struct{}
	// callContext is context.WithValue without the allocation.
	callContext struct {
		context.Context
		call *Call
	}
)

func (c *callContext) Value(key any) any {
	if key == (callKey{}) {
		return c.call
	}
	return c.Context.Value(key)
}

// newCall runs before grpc-go sets a stream up. Only a context that is made here can
// interrupt the stream's reads. A handler need not follow, so it claims nothing.
func newCall(ctx context.Context, info *tap.Info) (context.Context, error) {
	client, _ := peer.FromContext(ctx)
	c := &Call{conn: client.Addr.(clientAddr).conn, header: info.Header}
	c.ctx.call = c
	c.ctx.Context, c.cancel = context.WithCancel(ctx)
	return &c.ctx, nil
}

// CallOf returns the call that a handler's context belongs to.
func CallOf(ctx context.Context) *Call { return ctx.Value(callKey{}).(*Call) }

// Conn returns the same pointer for all calls of a connection.
func (c *Call) Conn() *Conn { return c.conn }

// Header returns the first value of a key of the metadata, in lower case, or "". It copies nothing.
func (c *Call) Header(key string) string {
	if values := c.header[key]; len(values) > 0 {
		return values[0]
	}
	return ""
}

// Refusal, if not nil, is what the handler must answer, and then its request is empty. The
// kind is core.ErrBusy for a limit, core.ErrDenied if TLS is required or the port serves
// routes only, core.ErrUnavailable while the server stops, or [ErrTooLarge].
func (c *Call) Refusal() error { return c.refusal }

// CountRefusal counts the call as refused in the statistics, once. A call whose
// handler returns an error is counted anyway.
func (c *Call) CountRefusal() {
	if !c.counted.Swap(true) {
		c.conn.server.refusals.Add(1)
	}
}

func busy(err error) error { return fault.New(core.ErrBusy, "%w", err) }

// Reserve raises the claim to that many bytes, and may wait for them. The claim passes to
// the responses as they are sent, and ends when they are written.
func (c *Call) Reserve(bytes int) error {
	if bytes <= unclaimedBytes {
		return nil
	}
	c.conn.mu.Lock()
	enough := c.conn.server.memory.Clamp(bytes) <= c.claimed
	c.conn.mu.Unlock()
	if enough {
		return nil
	}
	c.Release() // only a call that holds nothing may wait
	return c.await(bytes)
}

// await waits for a further claim.
func (c *Call) await(bytes int) error {
	memory := c.conn.server.memory
	wanted := memory.Clamp(bytes)
	if memory.TryTake(wanted) {
		c.add(wanted)
		return nil
	}
	ctx, cancel := context.WithCancel(&c.ctx)
	defer cancel()
	defer context.AfterFunc(c.conn.ctx, cancel)()
	switch err := memory.Take(ctx, wanted); {
	case err == nil:
		c.add(wanted)
		return nil
	case errors.Is(err, budget.ErrShort):
		return busy(err)
	case c.conn.server.ctx.Err() != nil:
		return errStopping
	default:
		return err
	}
}

// tryClaim adds to the claim if the memory is available, and never waits.
func (c *Call) tryClaim(bytes int) error {
	memory := c.conn.server.memory
	wanted := memory.Clamp(bytes)
	if !memory.TryTake(wanted) {
		return busy(memory.Refusal())
	}
	c.add(wanted)
	return nil
}

func (c *Call) add(taken int64) {
	c.conn.mu.Lock()
	defer c.conn.mu.Unlock()
	c.claimed += taken
}

// Release frees the claim. Call it before a long wait, such as that for a message.
func (c *Call) Release() {
	c.conn.mu.Lock()
	claimed := c.claimed
	c.conn.unclaimed -= c.unclaimed
	c.claimed, c.unclaimed = 0, 0
	c.conn.mu.Unlock()
	c.conn.server.memory.Add(-claimed)
}

// keep counts bytes that the call holds until it ends, if they are many.
func (c *Call) keep(bytes int) error {
	if bytes <= smallHeaderBytes {
		return nil
	}
	if err := c.conn.server.memory.Keep(&c.conn.kept, int64(bytes)); err != nil {
		return busy(err)
	}
	c.kept += int64(bytes)
	return nil
}

// wrap returns the method with a handler that runs handle within the limits.
func wrap(method grpc.StreamDesc, handle func(grpc.ServerStream) error) grpc.StreamDesc {
	forRoutes := slices.Contains(routeMethods, method.StreamName)
	method.Handler = func(_ any, inner grpc.ServerStream) (err error) {
		c := CallOf(inner.Context())
		c.stream = stream{ServerStream: inner, call: c, method: &method}
		defer c.end(&err)
		c.refusal = c.begin(forRoutes)
		return handle(&c.stream)
	}
	return method
}

// begin counts the call, and returns the reason to refuse it, if there is one.
func (c *Call) begin(forRoutes bool) error {
	s := c.conn.server
	inProgress := s.memory.Requests.Add(1)
	s.requests.Add(1)
	switch {
	case c.conn.refusal != nil:
		return c.conn.refusal
	case s.ctx.Err() != nil:
		return errStopping
	case c.conn.routesOnly && !forRoutes:
		return fault.New(core.ErrDenied, "this is the name server's port, which serves routes only; send %s to the address in the route", c.stream.method.StreamName)
	case inProgress > s.limits.Calls:
		s.memory.Reclaim() // some may be calls whose request never comes
		return fault.New(core.ErrBusy, "too many requests are in progress (the limit is %d); try again", s.limits.Calls)
	}
	headerBytes := 0
	for key, values := range c.header {
		for _, value := range values {
			headerBytes += len(key) + len(value) + 32 // as HTTP/2 counts them
		}
	}
	return c.keep(headerBytes)
}

// end releases what the call holds. It turns a panic into an error, so that a bug in one
// handler does not kill the process that embeds the server.
func (c *Call) end(err *error) {
	s, method := c.conn.server, c.stream.method.StreamName
	if cause := recover(); cause != nil {
		s.logger.Error("a request caused a panic, which is a bug in Silo; please report it", "method", method, "panic", cause, "stack", string(debug.Stack()))
		*err = status.Errorf(codes.Internal, "internal error: %v", cause)
	}
	if c.refusal != nil || *err != nil && c.ctx.Err() == nil { // a client that hangs up has not been refused
		c.CountRefusal()
		s.logger.Debug("a request is refused", "peer", c.conn.addr, "method", method, "error", errors.Join(c.refusal, *err))
	}
	c.Release()
	s.memory.Drop(&c.conn.kept, c.kept)
	s.memory.Requests.Add(-1)
}

func (s *Server) refuseUnknown(_ any, stream grpc.ServerStream) error {
	s.requests.Add(1)
	s.refusals.Add(1)
	method, _ := grpc.MethodFromServerStream(stream)
	return status.Errorf(codes.Unimplemented, "Silo does not serve the method %.200q", method)
}
