package wire

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/silo/silo/internal/buffers"
	"github.com/silo/silo/internal/gate"
	"github.com/silo/silo/internal/server/budget"
)

// setReadTimeout also returns an error if the connection or the server is stopping.
func (p *Peer) setReadTimeout(timeout time.Duration) error {
	// The order matters: Server.Close first cancels the context, and then shortens the deadline.
	return errors.Join(p.readDeadline.extend(timeout, p.socket.SetReadDeadline), p.ctx.Err())
}

// serve handles frames until one can't be read.
func (p *Peer) serve() error {
	for {
		// While whole requests are buffered, their responses collect and share one write.
		if !p.frameBuffered() {
			if err := errors.Join(p.out.flush(), p.setReadTimeout(p.server.limits.Idle)); err != nil {
				return err
			}
		}
		r, sizes, err := p.readHeader()
		if err == nil {
			err = p.readBody(r, sizes)
		}
		if err != nil {
			return err
		}
	}
}

func (p *Peer) frameBuffered() bool {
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
		_ = p.setReadTimeout(gate.LingerTime) // if this fails, so does the read
	}
	if start, err = p.in.Peek(prefixBytes); err != nil {
		return nil, prefix{}, err
	}
	sizes, err := parsePrefix(start)
	if err != nil {
		return nil, sizes, err
	}
	_, _ = p.in.Discard(prefixBytes)
	r := requests.Get().(*Request)
	r.Peer, r.claim.peer, r.Fields = p, p, r.fieldBuffer[:0]
	defer r.claim.release()
	shortage, err := p.receive(r, sizes.header, headerWeight, func(header []byte) error { return r.parseHeader(header, sizes.binary) })
	return r, sizes, cmp.Or(err, shortage) // without its header, a request can't be answered
}

// The memory that each part of a frame needs until it is handled, in multiples of its size. A
// header is copied twice, a message is copied once by the store, and a JSON body is parsed.
const headerWeight, messageWeight, jsonWeight = 3, 2, 32

func (p *Peer) readBody(r *Request, sizes prefix) error {
	if size := prefixBytes + sizes.header + sizes.body; size > MaxFrameBytes {
		return p.refuseAndClose(r, Errorf(MessageIllegal, "the frame has %d bytes, and the limit is %d; send less at once", size, MaxFrameBytes))
	}
	isResponse, isSend := r.Flag&flagResponse != 0, r.Code.carriesMessage()
	weight := jsonWeight
	if isResponse || isSend {
		weight = messageWeight
	}
	if limit := p.server.limits.MessageBytes; isSend && !isResponse && sizes.body > max(limit, readBufferBytes) {
		return p.skipAndRefuse(r, sizes.body, Errorf(MessageIllegal, "the body has %d bytes, and the limit is %d; send less at once, or raise maxMessageSize", sizes.body, limit))
	}
	if sizes.header > smallHeaderBytes && !isResponse {
		if refusal := p.keepHeader(r, int64(sizes.header)); refusal != nil {
			return p.skipAndRefuse(r, sizes.body, refusal)
		}
	}
	var reply Reply
	var refusal error
	shortage, err := p.receive(r, sizes.body, weight, func(body []byte) error {
		r.Body = body
		if !isResponse {
			reply, refusal = p.handle(r)
			r.Body = nil
		} else if answer := p.takePending(r.Opaque); answer != nil {
			r.Body = bytes.Clone(body)
			answer <- &r.Command
		}
		return nil
	})
	if refusal == nil && reply.Later != nil {
		p.answerLater(r, reply.Later)
		return nil
	}
	defer p.end(r)
	if err != nil || isResponse {
		return cmp.Or(err, shortage)
	}
	return p.answer(r, reply, cmp.Or(shortage, refusal))
}

// skipAndRefuse discards a request's body and refuses the request, without keeping any of it.
func (p *Peer) skipAndRefuse(r *Request, bodyBytes int, refusal error) error {
	r.Remark, r.Fields, r.fieldBuffer = "", nil, [len(r.fieldBuffer)]Field{}
	if _, err := p.in.Discard(bodyBytes); err != nil {
		return err
	}
	return p.answer(r, Reply{}, refusal)
}

// receive calls use with the next size bytes, which are valid only during the call. If they do not
// fit in the read buffer, it claims weight times their size for the request. If the claim is
// refused, or released because the client stalls, receive discards the bytes and returns the
// reason as shortage.
func (p *Peer) receive(r *Request, size, weight int, use func([]byte) error) (shortage, err error) {
	// Fill the read buffer first, so that a client can't claim memory by sending only a length.
	start, err := p.in.Peek(min(size, readBufferBytes))
	if err != nil {
		return nil, err
	}
	if len(start) == size {
		err = use(start)
		_, _ = p.in.Discard(size)
		return nil, err
	}
	got := 0
	if shortage = r.claim.wait(weight * size); shortage == nil {
		buffer := buffers.Get(size)
		data := (*buffer)[:size]
		if got, err = p.fill(data); err == nil && got == size {
			err = use(data)
		}
		buffers.Put(buffer)
		if err != nil || got == size {
			return nil, err
		}
		r.claim.release()
		shortage = coded(p.server.memory.Refusal())
	}
	_, err = p.in.Discard(size - got)
	return shortage, err
}

// fill reads all of data, but stops early if the client stalls while others wait for memory.
func (p *Peer) fill(data []byte) (got int, err error) {
	end := time.Now().Add(p.server.limits.Idle)
	for got < len(data) {
		if err := p.setReadTimeout(min(budget.StallTime, time.Until(end))); err != nil {
			return got, err
		}
		n, err := io.ReadFull(p.in, data[got:min(got+budget.PieceBytes, len(data))])
		got += n
		if err != nil && (!errors.Is(err, os.ErrDeadlineExceeded) || time.Until(end) <= 0) {
			return got, err
		} else if err != nil && p.server.memory.Short() {
			break
		}
	}
	_ = p.setReadTimeout(time.Until(end)) // if this fails, so does the next read
	return got, nil
}
