package wire

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"github.com/silo/silo/internal/accept"
	"github.com/silo/silo/internal/gate"
)

// A frame that fits the read buffer is handled in place.
const readBufferBytes = 16 << 10

// Peer is the other end of a connection, whichever side dialed. It is safe for concurrent use.
type Peer struct {
	server *Server
	addr   netip.AddrPort
	socket net.Conn // for deadlines and Close, which never blocks
	in     *bufio.Reader
	out    outbox

	readDeadline deadline // only the goroutine that reads uses it

	ctx     context.Context
	cancel  context.CancelCauseFunc
	later   sync.WaitGroup
	nLater  atomic.Int64
	headers atomic.Int64 // bytes in the large headers of its requests
	claimed atomic.Int64 // bytes of the server's Memory

	// Semaphores of the sizes throttledPerPeer and turnsPerPeer.
	throttled, turns chan struct{}

	mu      sync.Mutex
	opaque  int32
	pending map[int32]chan *Command
}

// newPeer returns a peer that reads from in, and writes to out. Closing socket ends both.
func (s *Server) newPeer(socket net.Conn, in io.Reader, out net.Conn) *Peer {
	p := &Peer{server: s, socket: socket, in: bufio.NewReaderSize(in, readBufferBytes), pending: map[int32]chan *Command{}}
	p.throttled, p.turns = make(chan struct{}, throttledPerPeer), make(chan struct{}, turnsPerPeer)
	p.out.peer, p.out.posts.peer, p.out.stream = p, p, out
	p.ctx, p.cancel = context.WithCancelCause(s.ctx)
	p.addr = accept.Plain(socket.RemoteAddr())
	return p
}

// Addr returns the remote address.
func (p *Peer) Addr() netip.AddrPort { return p.addr }

// LocalAddr returns the address at this end.
func (p *Peer) LocalAddr() netip.AddrPort { return accept.Plain(p.socket.LocalAddr()) }

// Close ends the connection, once the responses that are due have been sent.
func (p *Peer) Close() { p.cancel(nil) }

// Closed reports whether the connection has ended, or is about to.
func (p *Peer) Closed() bool { return p.ctx.Err() != nil }

// Notify sends a one-way request, and never waits. It returns false if the connection
// is closed, or if the other end is too far behind in reading.
func (p *Peer) Notify(c Command) bool {
	c.Flag = flagOneWay
	p.prepareRequest(&c, nil)
	return p.out.post(&c)
}

// Ask sends a request and waits for its response, whatever the response's code.
func (p *Peer) Ask(ctx context.Context, c Command) (*Command, error) {
	await, err := p.Begin(c)
	if err != nil {
		return nil, err
	}
	return await(ctx)
}

// Begin is the first half of Ask. It never waits, and keeps no reference to c. Unless it
// fails, the caller must call await, which is the second half.
func (p *Peer) Begin(c Command) (await func(context.Context) (*Command, error), err error) {
	answer := make(chan *Command, 1)
	p.prepareRequest(&c, answer)
	opaque := c.Opaque
	if !p.out.post(&c) {
		p.takePending(opaque)
		if p.Closed() {
			return nil, p.closedError()
		}
		return nil, fmt.Errorf("%s is not reading, or there is not enough memory for the request", p.addr)
	}
	return func(ctx context.Context) (*Command, error) {
		defer p.takePending(opaque)
		return p.await(ctx, answer)
	}, nil
}

func (p *Peer) await(ctx context.Context, answer <-chan *Command) (*Command, error) {
	select {
	case response := <-answer:
		return response, nil
	case <-ctx.Done():
		return nil, fmt.Errorf("waiting for %s: %w", p.addr, context.Cause(ctx))
	case <-p.ctx.Done():
		if len(answer) > 0 {
			return <-answer, nil
		}
		return nil, p.closedError()
	}
}

// closedError does not wrap the cause, whose kind does not apply to the caller.
func (p *Peer) closedError() error {
	return fmt.Errorf("the connection to %s has ended: %s", p.addr, context.Cause(p.ctx).Error())
}

func (p *Peer) prepareRequest(c *Command, answer chan *Command) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.opaque++
	c.Opaque, c.Language, c.Version = p.opaque, ownLanguage, Version
	if answer != nil {
		p.pending[c.Opaque] = answer
	}
}

func (p *Peer) takePending(opaque int32) chan *Command {
	p.mu.Lock()
	defer p.mu.Unlock()
	answer := p.pending[opaque]
	delete(p.pending, opaque)
	return answer
}

func (p *Peer) handle(r *Request) (Reply, error) {
	s := p.server
	s.requests.Add(1)
	if p.nLater.Load() >= s.limits.RequestsPerPeer || s.memory.Requests.Load() >= s.limits.Requests {
		return Reply{}, Errorf(SystemBusy, "too many requests are in progress (the limits are %d for a connection and %d in all); try again",
			s.limits.RequestsPerPeer, s.limits.Requests)
	}
	return p.callRecovering(r, func() (Reply, error) { return s.config.Handler(r) })
}

// answerLater finishes a request on a goroutine of its own.
func (p *Peer) answerLater(r *Request, answer func() (Reply, error)) {
	r.claim.release()
	r.deferred = true
	p.nLater.Add(1)
	p.server.memory.Requests.Add(1)
	p.later.Add(1)
	p.server.workers.start(func() {
		defer p.later.Done()
		defer p.server.memory.Requests.Add(-1)
		defer p.nLater.Add(-1)
		defer p.end(r)
		reply, err := p.callRecovering(r, answer)
		if err = p.answer(r, reply, err); err == nil {
			err = p.out.flush() // a failure closes the socket, and so ends serve
		}
		if reply.Unsent != nil && (err != nil || r.refused || r.Flag&flagOneWay != 0) {
			reply.Unsent()
		}
	})
}

// keepHeader counts a large header against the Memory, until the request ends.
func (p *Peer) keepHeader(r *Request, bytes int64) error {
	err := p.server.memory.Keep(&p.headers, bytes)
	if err == nil {
		r.largeHeader = bytes
	}
	return coded(err)
}

// requests recycles the Requests of sends. Others are not recycled, so their handlers may keep them.
var requests = sync.Pool{New: func() any { return new(Request) }}

// end releases everything that a request holds.
func (p *Peer) end(r *Request) {
	r.Release()
	p.server.memory.Drop(&p.headers, r.largeHeader)
	if r.Code.carriesMessage() && r.Flag&flagResponse == 0 {
		*r = Request{}
		requests.Put(r)
	}
}

// callRecovering calls answer, and turns a panic into an error, so that a bug in one
// handler does not kill the process that embeds the server.
func (p *Peer) callRecovering(r *Request, answer func() (Reply, error)) (reply Reply, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			p.server.config.Logger.Error("a request caused a panic, which is a bug in Silo; please report it", "code", r.Code, "panic", cause, "stack", string(debug.Stack()))
			err = fmt.Errorf("internal error: %v", cause)
		}
	}()
	return answer()
}

func (p *Peer) answer(r *Request, reply Reply, err error) error {
	if err == nil && len(reply.Body) > MaxResponseBytes { // a client would close the connection
		err = Errorf(SystemError, "the response has %d bytes, which is more than a frame holds", len(reply.Body))
	}
	// From here on the request holds only its response, for as long as the client takes to read it.
	if err != nil || len(reply.Body) <= unclaimedBytes {
		r.claim.release()
	} else if !r.claim.resize(cap(reply.Body)) {
		err = coded(p.server.memory.Refusal())
	}
	if err != nil {
		if known, ok := errors.AsType[*Error](err); ok {
			reply = Reply{Code: known.Code, Remark: known.Remark}
		} else {
			reply = Reply{Code: p.server.config.ErrorCode(err), Remark: err.Error()}
		}
		r.refused = true
		p.server.refusals.Add(1)
		p.server.config.Logger.Debug("a request is refused", "peer", p.addr, "code", r.Code, "error", err)
	}
	if r.Flag&flagOneWay != 0 {
		return nil
	}
	return p.out.add(&Command{
		Code: reply.Code, Language: ownLanguage, Version: Version, Opaque: r.Opaque, Flag: flagResponse,
		Remark: reply.Remark, Fields: reply.Fields, Body: reply.Body, Binary: r.Binary,
	})
}

// refuseAndClose refuses a request with reason and returns it, which closes the connection.
func (p *Peer) refuseAndClose(r *Request, reason error) error {
	if p.answer(r, Reply{}, reason) == nil && p.out.flush() == nil && p.setReadTimeout(gate.LingerTime) == nil {
		// Closing a socket that has unread bytes resets the connection, which would
		// lose the response.
		if stream, ok := p.out.stream.(interface{ CloseWrite() error }); ok && stream.CloseWrite() == nil {
			_, _ = io.Copy(io.Discard, p.in)
		}
	}
	return reason
}
