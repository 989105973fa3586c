package remoting

import (
	"context"
	"strconv"
	"strings"
	"sync"
)

// Handler answers a request. A connection's requests reach it one at a time and
// in order, so whatever may take long belongs in Reply.Later. An error is
// answered with its code if it is an *Error, and else by its class.
type Handler func(*Request) (Reply, error)

// Reply is a handler's answer. The zero Reply is Success.
type Reply struct {
	Code   Code
	Remark string
	Fields Fields
	Body   []byte
	// Later, if set, gives the answer instead. It runs on a goroutine of its own,
	// while the connection's next requests are handled.
	Later func() (Reply, error)
}

// Later returns the Reply that leaves the answer to a function.
func Later(answer func() (Reply, error)) (Reply, error) { return Reply{Later: answer}, nil }

// Request is a command from a peer. Its Body is valid only until the handler
// returns, and not in Reply.Later.
//
// The methods that read a field keep their first complaint for Invalid.
type Request struct {
	Command
	Peer *Peer

	invalid error
	buffer  *[]byte
	room    [16]Field
}

// Context ends when the connection does, or the server stops.
func (r *Request) Context() context.Context { return r.Peer.ctx }

// Invalid says which field was missing or wrong.
func (r *Request) Invalid() error { return r.invalid }

func (r *Request) complain(name, problem string) {
	if r.invalid == nil {
		r.invalid = Errorf(InvalidParameter, "the field %s of request %d %s", name, r.Code, problem)
	}
}

// Text returns a field that is required.
func (r *Request) Text(name string) string {
	value := r.Fields.Get(name)
	if value == "" {
		r.complain(name, "is missing")
	}
	return value
}

// Int64 returns a field that is required.
func (r *Request) Int64(name string) int64 { return r.number(name, r.Text(name), 64) }

// Int returns a field that is required, and fits a Java int.
func (r *Request) Int(name string) int { return int(r.number(name, r.Text(name), 32)) }

// Int64Or returns a field that may be absent.
func (r *Request) Int64Or(name string, absent int64) int64 {
	if value := r.Fields.Get(name); value != "" {
		return r.number(name, value, 64)
	}
	return absent
}

// IntOr returns a field that may be absent, and fits a Java int.
func (r *Request) IntOr(name string, absent int) int {
	if value := r.Fields.Get(name); value != "" {
		return int(r.number(name, value, 32))
	}
	return absent
}

// Bool reports whether a field is there and says true.
func (r *Request) Bool(name string) bool { return strings.EqualFold(r.Fields.Get(name), "true") }

func (r *Request) number(name, value string, bits int) int64 {
	n, err := strconv.ParseInt(value, 10, bits)
	if err != nil {
		r.complain(name, "is not an integer of "+strconv.Itoa(bits)+" bits")
		return 0
	}
	return n
}

const (
	// buffersPerPeer is how many large answers a connection may have under way.
	buffersPerPeer = 2
	maxPooledBytes = 1 << 20
)

var buffers = sync.Pool{New: func() any { return new([]byte) }}

// Buffer returns an empty buffer for a large answer's body, to be called in
// Reply.Later before the body is made. It waits while the peer has not read its
// last ones, so that a peer which stops reading ties up little memory. The buffer
// is taken back when the answer has been written, or by DropBuffer.
func (r *Request) Buffer() (*[]byte, error) {
	if r.buffer == nil {
		select {
		case r.Peer.turns <- struct{}{}:
			r.buffer = buffers.Get().(*[]byte)
		case <-r.Context().Done():
			return nil, Errorf(ServiceNotAvailable, "the connection is closing")
		}
	}
	*r.buffer = (*r.buffer)[:0]
	return r.buffer, nil
}

// DropBuffer gives the buffer back, if the request has one.
func (r *Request) DropBuffer() {
	if r.buffer == nil {
		return
	}
	if cap(*r.buffer) <= maxPooledBytes {
		buffers.Put(r.buffer)
	}
	r.buffer = nil
	<-r.Peer.turns
}
