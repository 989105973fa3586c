package wire

import (
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/silo/silo/internal/buffers"
	"github.com/silo/silo/internal/server/budget"
	"github.com/silo/silo/internal/socket"
)

const (
	// A body larger than maxCopiedBytes is written directly, not copied into the outbox.
	maxCopiedBytes = 4 << 10
	// Once flushBytes are waiting, add writes them before it returns.
	flushBytes = 64 << 10
	// Once maxPostedBytes are waiting, post drops further one-way requests. The others
	// may be a burst of large replies, and get more room.
	maxPostedBytes, maxAskedBytes = 1 << 20, 12 << 20
)

// outbox writes frames. Frames that are added during a write share the next write.
type outbox struct {
	peer   *Peer
	stream net.Conn

	mu       sync.Mutex
	waiting  *[]byte // nil if empty, so that an idle connection holds no buffer
	posts    claim   // the memory for what post has added to waiting
	posted   bool    // a goroutine is about to flush
	closed   bool
	flushers sync.WaitGroup

	writeMu sync.Mutex
	writing transfer
	limit   deadline
	err     error
}

// transfer records when the write in progress began, if there is one.
type transfer struct{ began atomic.Int64 } // since epoch; 0 for none

var epoch = time.Now()

func (t *transfer) begin() { t.began.Store(int64(time.Since(epoch)) + 1) }
func (t *transfer) end()   { t.began.Store(0) }

func (t *transfer) stalled() bool {
	began := t.began.Load()
	return began != 0 && time.Since(epoch)-time.Duration(began) > budget.StallTime
}

func (o *outbox) size() int {
	if o.waiting == nil {
		return 0
	}
	return len(*o.waiting)
}

func (o *outbox) append(c *Command, body []byte) {
	if o.waiting == nil {
		o.waiting = buffers.Get(2 * maxCopiedBytes)
	}
	*o.waiting = append(c.appendHead(*o.waiting), body...)
}

// add queues a frame, and keeps no reference to c. The caller must flush.
func (o *outbox) add(c *Command) error {
	if len(c.Body) > maxCopiedBytes {
		return o.write(c)
	}
	o.mu.Lock()
	o.append(c, c.Body)
	full := o.size() >= flushBytes
	o.mu.Unlock()
	if full {
		return o.flush()
	}
	return nil
}

// post queues a frame and flushes it in the background. It drops c and returns false if
// there is no room for it.
func (o *outbox) post(c *Command) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed || o.size() >= maxAskedBytes || o.size() >= maxPostedBytes && c.Flag&flagOneWay != 0 {
		return false
	}
	if size := o.size() + len(c.Body); size > unclaimedBytes && !o.posts.resize(size) {
		return false
	}
	o.append(c, c.Body)
	if !o.posted {
		o.posted = true
		o.flushers.Go(func() { _ = o.flush() }) // a failure closes the socket
	}
	return true
}

// flush waits until all frames added so far have been written.
func (o *outbox) flush() error { return o.write(nil) }

func (o *outbox) write(last *Command) error {
	o.writeMu.Lock()
	defer o.writeMu.Unlock()
	var body []byte
	o.mu.Lock()
	if last != nil {
		o.append(last, nil)
		body = last.Body
	}
	data, posts := o.waiting, o.posts
	o.waiting, o.posts.bytes, o.posted = nil, 0, false
	o.mu.Unlock()

	if data == nil {
		return o.err
	}
	defer posts.release()
	defer buffers.Put(data)
	if o.err == nil {
		if o.err = o.send(*data, body); o.err != nil {
			o.peer.cancel(o.err)
			_ = o.peer.socket.Close()
		}
	}
	return o.err
}

// send writes both parts, piece by piece.
func (o *outbox) send(first, second []byte) (err error) {
	defer o.writing.end()
	_ = o.limit.extend(o.peer.server.limits.Write, o.peer.socket.SetWriteDeadline) // if this fails, so does the write
	for err == nil && len(first)+len(second) > 0 {
		n := min(len(first), budget.PieceBytes)
		m := min(len(second), budget.PieceBytes-n)
		o.writing.begin()
		err = socket.WriteBoth(o.stream, first[:n], second[:m])
		first, second = first[n:], second[m:]
	}
	return err
}

func (o *outbox) close() {
	o.mu.Lock()
	o.closed = true
	o.mu.Unlock()
	_ = o.flush()
	_ = o.peer.socket.Close()
	o.flushers.Wait()
}
