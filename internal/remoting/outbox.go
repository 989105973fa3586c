package remoting

import (
	"net"
	"sync"
	"time"
)

const (
	// A body above this size is written from where it lies.
	maxCopiedBytes = 4 << 10
	// With this much waiting, whoever adds more writes it first.
	flushBytes = 64 << 10
	// With this much waiting, what can't wait is dropped.
	maxPostedBytes = 1 << 20
)

// outbox writes frames. Those that come while a write is under way share the next.
type outbox struct {
	stream  net.Conn
	socket  net.Conn
	timeout time.Duration

	mu       sync.Mutex
	waiting  []byte
	posted   bool // a goroutine is about to flush
	closed   bool
	flushers sync.WaitGroup

	writeMu sync.Mutex
	spare   []byte
	err     error
}

// add keeps nothing of c. The caller must flush.
func (o *outbox) add(c *Command) error {
	if len(c.Body) > maxCopiedBytes {
		return o.write(c)
	}
	o.mu.Lock()
	o.waiting = append(c.appendHead(o.waiting), c.Body...)
	full := len(o.waiting) >= flushBytes
	o.mu.Unlock()
	if full {
		return o.flush()
	}
	return nil
}

// post is add and flush without the waiting.
func (o *outbox) post(c *Command) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed || len(o.waiting) >= maxPostedBytes {
		return false
	}
	if o.waiting = append(c.appendHead(o.waiting), c.Body...); !o.posted {
		o.posted = true
		o.flushers.Go(func() { _ = o.flush() }) // a failure closes the socket
	}
	return true
}

// flush returns once all that was added before it is written.
func (o *outbox) flush() error { return o.write(nil) }

func (o *outbox) write(last *Command) error {
	o.writeMu.Lock()
	defer o.writeMu.Unlock()
	o.mu.Lock()
	data := o.waiting
	o.waiting, o.posted = o.spare[:0], false
	o.mu.Unlock()

	if o.err == nil && (len(data) > 0 || last != nil) {
		_ = o.socket.SetWriteDeadline(time.Now().Add(o.timeout)) // a failure shows in the write
		if last == nil {
			_, o.err = o.stream.Write(data)
		} else {
			data = last.appendHead(data)
			_, o.err = (&net.Buffers{data, last.Body}).WriteTo(o.stream)
		}
		if o.err != nil {
			_ = o.socket.Close()
		}
	}
	if o.spare = data; cap(data) > 2*flushBytes {
		o.spare = nil
	}
	return o.err
}

func (o *outbox) close() {
	o.mu.Lock()
	o.closed = true
	o.mu.Unlock()
	_ = o.flush()
	_ = o.socket.Close()
	o.flushers.Wait()
}
