package wire

import (
	"context"
	"strconv"
	"strings"

	"github.com/silo/silo/internal/buffers"
)

// Handler answers a request. A connection's requests reach it one at a time and
// in order, so whatever may take long belongs in Reply.Later. An error is
// answered with its own code if it is an *Error, and otherwise as Config.ErrorCode says.
type Handler func(*Request) (Reply, error)

// Reply is a handler's response. The zero Reply is Success.
type Reply struct {
	Code   Code
	Remark string
	Fields Fields
	Body   []byte
	// Later, if set, returns the response instead. It runs on a goroutine of its own,
	// while the connection's next requests are handled.
	Later func() (Reply, error)
	// Unsent, in a Reply that Later returns, is called if the peer does not get this response:
	// it has asked for none, the response is replaced by a refusal, or the write fails.
	Unsent func()
}

// Later returns the Reply that leaves the response to a function.
func Later(answer func() (Reply, error)) (Reply, error) { return Reply{Later: answer}, nil }

// Request is a command from a peer. Its Body is valid only until the handler
// returns, and not in Reply.Later. The Request of a send is reused once it is
// answered, and only its strings stay valid.
//
// The methods that read a field record the first error, which Invalid returns.
type Request struct {
	Command
	Peer *Peer

	invalid     error
	fieldBuffer [16]Field // backs Fields, which then needs no allocation

	largeHeader        int64 // its size, if keepHeader has counted it
	claim              claim
	buffer             *[]byte
	deferred           bool // it runs in Reply.Later
	refused            bool // its response is an error
	throttled, hasTurn bool
}

// Context ends when the connection does, or the server stops.
func (r *Request) Context() context.Context { return r.Peer.ctx }

// Invalid returns an error if a field that has been read was missing or malformed.
func (r *Request) Invalid() error { return r.invalid }

func (r *Request) reject(name, problem string) {
	if r.invalid == nil {
		r.invalid = Errorf(InvalidParameter, "the field %s of request %d %s", name, r.Code, problem)
	}
}

// Text returns a field that is required.
func (r *Request) Text(name string) string {
	value := r.Fields.Get(name)
	if value == "" {
		r.reject(name, "is missing")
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

// Bool reports whether a field is present and true. Older C++ clients write 1.
func (r *Request) Bool(name string) bool {
	value := r.Fields.Get(name)
	return value == "1" || strings.EqualFold(value, "true")
}

func (r *Request) number(name, value string, bits int) int64 {
	n, err := strconv.ParseInt(value, 10, bits)
	if err != nil {
		r.reject(name, "is not an integer of "+strconv.Itoa(bits)+" bits")
		return 0
	}
	return n
}

const (
	// turnsPerPeer is how many large responses a connection may have in progress.
	// throttledPerPeer is how many of its requests may have such a turn, or wait for one.
	turnsPerPeer     = 2
	throttledPerPeer = 8
	// unclaimedBytes is how much a request may use without a claim on the Memory.
	unclaimedBytes = readBufferBytes
)

var errClosing = Errorf(ServiceNotAvailable, "the connection is closing")

// Throttle is Later for a request that may get a large response. It waits while the
// connection has throttledPerPeer of those in progress. No further request is read meanwhile,
// so a peer that does not read its responses can't pile up requests either.
func (r *Request) Throttle(answer func() (Reply, error)) (Reply, error) {
	if err := r.acquire(r.Peer.throttled); err != nil {
		return Reply{}, err
	}
	r.throttled = true
	return Later(answer)
}

func (r *Request) acquire(semaphore chan<- struct{}) error {
	select {
	case semaphore <- struct{}{}:
		return nil
	default: // a request that needs no waiting is answered even while the server stops
	}
	select {
	case semaphore <- struct{}{}:
		return nil
	case <-r.Context().Done():
		return errClosing
	}
}

// Reserve claims memory for what the request is about to read or build, and waits
// for it if necessary. A further call replaces the claim if it asks for more. The
// claim ends when the handler has returned or, in Reply.Later, when the response is
// written. There it also waits until the peer has read its earlier large responses.
func (r *Request) Reserve(bytes int) error {
	if r.deferred && !r.hasTurn {
		if err := r.acquire(r.Peer.turns); err != nil {
			return err
		}
		r.hasTurn = true
	}
	if bytes <= unclaimedBytes {
		return nil
	}
	return r.claim.wait(bytes)
}

// Buffer returns an empty buffer for a response's body of that size, which Reserve
// must have covered. It is valid until the response is written, or Release is called.
func (r *Request) Buffer(size int) []byte {
	r.buffer = buffers.Get(size)
	return *r.buffer
}

// Release frees the request's memory, its turn and its place in Throttle. Call it before a
// long wait, such as that for a message.
func (r *Request) Release() {
	r.claim.release()
	if r.buffer != nil {
		buffers.Put(r.buffer)
	}
	if r.hasTurn {
		<-r.Peer.turns
	}
	if r.throttled {
		<-r.Peer.throttled
	}
	r.buffer, r.hasTurn, r.throttled = nil, false, false
}
