package remoting

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/silo/silo/internal/accept"
)

const (
	// A frame that fits the read buffer is handled where it lies.
	readBufferBytes = 16 << 10
	// partingTime is how long a connection that is being closed gets to hear why.
	partingTime = time.Second
	// One connection's waiting requests may hold one part in this many of Limits.Bytes.
	peerShare = 4
)

// Peer is the other end of a connection. It is safe for concurrent use.
type Peer struct {
	server *Server
	addr   netip.AddrPort
	socket net.Conn // under TLS, if there is any
	in     *bufio.Reader
	out    outbox

	ctx    context.Context
	cancel context.CancelFunc
	later  sync.WaitGroup
	nLater atomic.Int64
	held   atomic.Int64 // bytes, of the large headers among those
	turns  chan struct{}

	mu     sync.Mutex
	opaque int32
	asked  map[int32]chan *Command
}

func (s *Server) newPeer(socket net.Conn) *Peer {
	p := &Peer{server: s, socket: socket, turns: make(chan struct{}, buffersPerPeer), asked: map[int32]chan *Command{}}
	p.ctx, p.cancel = context.WithCancel(s.ctx)
	p.addr = accept.Plain(socket.RemoteAddr())
	p.use(socket)
	return p
}

func (p *Peer) use(stream net.Conn) {
	p.in = bufio.NewReaderSize(stream, readBufferBytes)
	p.out.stream, p.out.socket, p.out.timeout = stream, p.socket, p.server.limits.Write
}

// Addr returns the peer's address.
func (p *Peer) Addr() netip.AddrPort { return p.addr }

// Notify sends a one-way request, and never waits. It reports false if the peer
// has gone, or is too far behind with reading.
func (p *Peer) Notify(c Command) bool {
	c.Flag = flagOneWay
	p.stamp(&c, nil)
	return p.out.post(&c)
}

// Ask sends a request and waits for its response, whatever code that has.
func (p *Peer) Ask(ctx context.Context, c Command) (*Command, error) {
	answer := make(chan *Command, 1)
	p.stamp(&c, answer)
	defer p.claim(c.Opaque)
	if !p.out.post(&c) {
		return nil, fmt.Errorf("%s has gone, or does not read", p.addr)
	}
	select {
	case response := <-answer:
		return response, nil
	case <-ctx.Done():
		return nil, fmt.Errorf("waiting for %s: %w", p.addr, context.Cause(ctx))
	case <-p.ctx.Done():
		if len(answer) > 0 {
			return <-answer, nil
		}
		return nil, fmt.Errorf("the connection to %s has ended", p.addr)
	}
}

func (p *Peer) stamp(c *Command, answer chan *Command) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.opaque++
	if c.Opaque, c.Language, c.Version = p.opaque, ownLanguage, Version; answer != nil {
		p.asked[c.Opaque] = answer
	}
}

func (p *Peer) claim(opaque int32) chan *Command {
	p.mu.Lock()
	defer p.mu.Unlock()
	answer := p.asked[opaque]
	delete(p.asked, opaque)
	return answer
}

// allow gives the next reads some time, unless the server is stopping.
func (p *Peer) allow(span time.Duration) error {
	// In this order: Server.Close cancels, and then cuts the time short.
	return errors.Join(p.socket.SetReadDeadline(time.Now().Add(span)), p.ctx.Err())
}

// serve handles frames until one can't be read.
func (p *Peer) serve() error {
	for {
		// Answers collect while whole requests are at hand, and share one write.
		if !p.frameAtHand() {
			if err := errors.Join(p.out.flush(), p.allow(p.server.limits.Idle)); err != nil {
				return err
			}
		}
		r, shape, err := p.readHeader()
		if err == nil {
			err = p.readBody(r, shape)
		}
		if err != nil {
			return err
		}
	}
}

func (p *Peer) frameAtHand() bool {
	at, _ := p.in.Peek(p.in.Buffered())
	return len(at) >= prefixBytes && int64(len(at)) >= 4+int64(be.Uint32(at))
}

func (p *Peer) readHeader() (*Request, prefix, error) {
	start, err := p.in.Peek(4)
	if err != nil {
		return nil, prefix{}, err
	}
	if length := int32(be.Uint32(start)); length < 4 {
		return nil, prefix{}, fmt.Errorf("%w: it claims %d bytes", errMalformed, length)
	} else if length > MaxFrameBytes-4 {
		_ = p.allow(partingTime) // a failure shows in the read
	}
	if start, err = p.in.Peek(prefixBytes); err != nil {
		return nil, prefix{}, err
	}
	shape, err := parsePrefix(start)
	if err != nil {
		return nil, shape, err
	}
	_, _ = p.in.Discard(prefixBytes)
	r := &Request{Peer: p}
	r.Fields = r.room[:0]
	err = p.receive(shape.header, func(header []byte) error { return r.parseHeader(header, shape.binary) })
	return r, shape, err
}

func (p *Peer) readBody(r *Request, shape prefix) error {
	if size := prefixBytes + shape.header + shape.body; size > MaxFrameBytes {
		return p.part(r, Errorf(MessageIllegal, "the frame has %d bytes, and the limit is %d; send less at once", size, MaxFrameBytes))
	}
	err := p.receive(shape.body, func(body []byte) error {
		if r.Body = body; r.Flag&flagResponse == 0 {
			return p.handle(r, shape.header)
		}
		if answer := p.claim(r.Opaque); answer != nil {
			r.Body = bytes.Clone(body)
			answer <- &r.Command
		}
		return nil
	})
	if errors.Is(err, errNoMemory) && r.Flag&flagResponse == 0 {
		return p.answer(r, Reply{}, Errorf(SystemBusy, "%d bytes of requests are under way, which is the limit; try again", p.server.limits.Bytes))
	}
	return err
}

var errNoMemory = errors.New("too many bytes are under way")

// receive lends the next bytes to use. It takes memory as they arrive, and not on
// the peer's word. If the server has none to spare, it passes over them.
func (p *Peer) receive(size int, use func([]byte) error) error {
	if size <= readBufferBytes {
		data, err := p.in.Peek(size)
		if err == nil {
			err = use(data)
			_, _ = p.in.Discard(size)
		}
		return err
	}
	var data []byte
	var charged int64
	defer func() { p.server.bytes.Add(-charged) }()
	for len(data) < size {
		if _, err := p.in.Peek(1); err != nil {
			return err
		}
		step := min(max(3*len(data), readBufferBytes), size-len(data))
		if charged += int64(step); p.server.bytes.Add(int64(step)) > p.server.limits.Bytes {
			p.server.bytes.Add(-charged)
			charged = 0
			if _, err := p.in.Discard(size - len(data)); err != nil {
				return err
			}
			return errNoMemory
		}
		data = slices.Grow(data, step)[:len(data)+step]
		if _, err := io.ReadFull(p.in, data[len(data)-step:]); err != nil {
			return err
		}
	}
	return use(data)
}

func (p *Peer) handle(r *Request, headerBytes int) error {
	s := p.server
	s.requests.Add(1)
	if p.nLater.Load() >= s.limits.RequestsPerPeer || s.nLater.Load() >= s.limits.Requests {
		return p.answer(r, Reply{}, Errorf(SystemBusy, "too many requests are under way (the limits are %d for a connection and %d in all); try again",
			s.limits.RequestsPerPeer, s.limits.Requests))
	}
	// A request that waits keeps its header. Whether it will wait is known only
	// when it has had its effect, and that is too late to refuse it.
	var held int64
	if headerBytes > smallHeaderBytes {
		held = int64(headerBytes)
		if p.held.Load()+held > s.limits.Bytes/peerShare || s.bytes.Load()+held > s.limits.Bytes {
			return p.answer(r, Reply{}, Errorf(SystemBusy, "too many bytes of large headers are under way (the limits are %d for a connection and %d in all); try again",
				s.limits.Bytes/peerShare, s.limits.Bytes))
		}
	}
	reply, err := p.shielded(r, func() (Reply, error) { return s.config.Handler(r) })
	if r.Body = nil; err != nil || reply.Later == nil {
		return p.answer(r, reply, err)
	}
	p.nLater.Add(1)
	s.nLater.Add(1)
	p.held.Add(held)
	s.bytes.Add(held)
	later := reply.Later
	p.later.Go(func() {
		defer s.bytes.Add(-held)
		defer p.held.Add(-held)
		defer s.nLater.Add(-1)
		defer p.nLater.Add(-1)
		defer r.DropBuffer()
		if reply, err := p.shielded(r, later); p.answer(r, reply, err) == nil {
			_ = p.out.flush() // a failure closes the socket, and so ends serve
		}
	})
	return nil
}

// shielded keeps a fault in one handler from ending the process that embeds the server.
func (p *Peer) shielded(r *Request, answer func() (Reply, error)) (reply Reply, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			p.server.config.Logger.Error("a request has met a fault in Silo; please report it", "code", r.Code, "panic", cause, "stack", string(debug.Stack()))
			err = fmt.Errorf("internal error: %v", cause)
		}
	}()
	return answer()
}

func (p *Peer) answer(r *Request, reply Reply, err error) error {
	if err == nil && len(reply.Body) > MaxFrameBytes-maxHeaderBytes { // a client would hang up on it
		err = Errorf(SystemError, "the answer has %d bytes, which is more than a frame holds", len(reply.Body))
	}
	if err != nil {
		reply = refusal(err)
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

// part refuses a request, as the last thing that the connection does.
func (p *Peer) part(r *Request, reason error) error {
	if p.answer(r, Reply{}, reason) == nil && p.out.flush() == nil && p.allow(partingTime) == nil {
		// Closing with bytes unread resets the connection, and the answer would go with it.
		if stream, ok := p.out.stream.(interface{ CloseWrite() error }); ok && stream.CloseWrite() == nil {
			_, _ = io.Copy(io.Discard, p.in)
		}
	}
	return reason
}

// finish gives the answers that are due, and closes the connection.
func (p *Peer) finish() {
	p.cancel()
	p.later.Wait()
	p.out.close()
}
