package grpc

import (
	"sync"
	"sync/atomic"

	"github.com/silo/silo/internal/record"
)

// These bound the check-backs that wait for one stream, and for all. A check-back that finds
// no room does not count, and comes again in the next round.
const maxOutboxBytes, maxCheckBackBytes = 1 << 20, 16 << 20

// outbox holds the check-backs for a Telemetry stream, so that a client that is slow to read
// holds up no other.
type outbox struct {
	ready     chan struct{}  // has a value if there may be check-backs
	allBytes  *atomic.Int64  // of all outboxes
	questions chan *question // unbuffered

	mu     sync.Mutex
	halves []record.Record
	bytes  int
	closed bool
}

func newOutbox(allBytes *atomic.Int64) *outbox {
	return &outbox{ready: make(chan struct{}, 1), allBytes: allBytes, questions: make(chan *question)}
}

// add reports whether there was room.
func (o *outbox) add(half record.Record) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed || o.bytes >= maxOutboxBytes || o.allBytes.Load() >= maxCheckBackBytes {
		return false
	}
	o.halves, o.bytes = append(o.halves, half), o.bytes+len(half)
	o.allBytes.Add(int64(len(half)))
	select {
	case o.ready <- struct{}{}:
	default:
	}
	return true
}

// take returns the oldest check-back, or nil.
func (o *outbox) take() (half record.Record) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.halves) == 0 {
		return nil
	}
	half, o.halves[0] = o.halves[0], nil
	o.halves, o.bytes = o.halves[1:], o.bytes-len(half)
	o.allBytes.Add(-int64(len(half)))
	return half
}

func (o *outbox) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.allBytes.Add(-int64(o.bytes))
	o.halves, o.bytes, o.closed = nil, 0, true
}
