// Package budget bounds the memory that requests and responses in progress take, whatever their protocol.
package budget

import (
	"container/list"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/silo/silo/internal/fault"
)

const (
	// DefaultBytes is the size of a broker's budget.
	DefaultBytes = 64 << 20
	// DefaultRequests and DefaultRequestsPerConnection limit the requests in progress.
	DefaultRequests, DefaultRequestsPerConnection = 100_000, 20_000
	// MaxSmallClaim is enough for an ordinary pull. Larger claims leave a quarter of
	// the memory free, so that clients with small messages are still served.
	MaxSmallClaim = 1 << 20
	// maxWait is how long a claim waits before its request is refused.
	maxWait = 5 * time.Second

	// Large messages are read and written in pieces. While memory is short, a client may
	// take at most StallTime for one piece. If it sends too slowly, its request is
	// refused. If it reads a response too slowly, its connection is closed.
	PieceBytes   = 320 << 10
	StallTime    = time.Second
	reapInterval = 100 * time.Millisecond

	// What Keep counts may take 1/keptShare of the memory in total, and
	// 1/keptSharePerConnection for one connection.
	keptShare, keptSharePerConnection = 4, 8
)

var (
	// ErrShort is the kind of every refusal for lack of memory.
	ErrShort = errors.New("too little memory")
	// ErrStalled is the reason why a holder closes its connection.
	ErrStalled = errors.New("the client is too slow to read its responses, and others need the memory that it holds")
)

// Budget is the memory for all requests and responses in progress. A broker's front ends
// share one. It is safe for concurrent use.
//
// A request waits for memory only while it holds none. Otherwise two requests could deadlock.
type Budget struct {
	// Requests counts the requests that run on goroutines of their own. Their number
	// bounds the memory that is too little to be claimed.
	Requests atomic.Int64

	limit int64
	kept  atomic.Int64

	mu   sync.Mutex
	used int64
	// The waiting claims. The newest is granted first: after a burst from clients that
	// have stalled, a first-in, first-out queue would make all others wait behind them.
	small, large list.List // of *waiter
	holders      map[*func()]struct{}
	reaping      bool
}

type waiter struct {
	bytes   int64
	granted chan struct{}
}

// New returns a budget of the given size.
func New(bytes int64) *Budget { return &Budget{limit: bytes, holders: map[*func()]struct{}{}} }

// Limit returns the budget's size.
func (b *Budget) Limit() int64 { return b.limit }

// Used returns how many bytes are claimed.
func (b *Budget) Used() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used
}

// Clamp limits a claim's size, so that it can be granted while other claims are held.
func (b *Budget) Clamp(bytes int) int64 { return min(int64(bytes), b.limit/4) }

func (b *Budget) fits(bytes int64) bool {
	if bytes > MaxSmallClaim {
		return b.used+bytes <= b.limit-b.limit/4
	}
	return b.used+bytes <= b.limit
}

// Refusal returns the error for a request that can't have the memory that it needs.
func (b *Budget) Refusal() error {
	return fault.New(ErrShort, "other requests and responses leave too little of the %d bytes of memory that they share; try again", b.limit)
}

// Short reports whether claims are waiting, or one has just been refused.
func (b *Budget) Short() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.reaping
}

// TryTake claims memory if it is available, and never waits.
func (b *Budget) TryTake(bytes int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.takeLocked(bytes)
}

func (b *Budget) takeLocked(bytes int64) bool {
	if b.fits(bytes) {
		b.used += bytes
		return true
	}
	b.reclaimLocked()
	return false
}

// Reclaim makes the holders give up their stalled requests and responses, as a shortage does.
func (b *Budget) Reclaim() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.reclaimLocked()
}

func (b *Budget) reclaimLocked() {
	if !b.reaping {
		b.reaping = true
		time.AfterFunc(reapInterval, b.reap)
	}
}

// Take claims memory, and waits for it if necessary. Its error is a refusal, or that of ctx.
func (b *Budget) Take(ctx context.Context, bytes int64) (err error) {
	b.mu.Lock()
	if b.takeLocked(bytes) {
		b.mu.Unlock()
		return nil
	}
	queue := &b.small
	if bytes > MaxSmallClaim {
		queue = &b.large
	}
	w := &waiter{bytes, make(chan struct{})}
	element := queue.PushFront(w)
	b.mu.Unlock()

	select {
	case <-w.granted:
		return nil
	case <-time.After(maxWait):
		err = b.Refusal()
	case <-ctx.Done():
		err = ctx.Err()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	select {
	case <-w.granted: // just in time
		return nil
	default:
		queue.Remove(element)
		b.grant()
		return err
	}
}

// Add changes the claimed bytes without checking whether they fit.
func (b *Budget) Add(bytes int64) {
	if bytes == 0 {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used += bytes
	b.grant()
}

func (b *Budget) grant() {
	for _, queue := range []*list.List{&b.small, &b.large} {
		for queue.Len() > 0 && b.fits(queue.Front().Value.(*waiter).bytes) {
			w := queue.Remove(queue.Front()).(*waiter)
			b.used += w.bytes
			close(w.granted)
		}
	}
}

// Keep counts a large header, which a request holds until it ends, however long it waits. So
// headers have their own share, and a request never waits for it. own is the connection's count.
func (b *Budget) Keep(own *atomic.Int64, bytes int64) error {
	forAll, forOne := b.limit/keptShare, b.limit/keptSharePerConnection
	inAll, inOne := b.kept.Add(bytes), own.Add(bytes)
	if inAll > forAll || inOne > forOne {
		b.kept.Add(-bytes)
		own.Add(-bytes)
		return fault.New(ErrShort, "too many bytes of large headers are in use (the limits are %d for a connection and %d in all); try again", forOne, forAll)
	}
	b.Add(bytes)
	return nil
}

// Drop undoes Keep.
func (b *Budget) Drop(own *atomic.Int64, bytes int64) {
	if bytes > 0 {
		b.kept.Add(-bytes)
		own.Add(-bytes)
		b.Add(-bytes)
	}
}

// Watch calls shed again and again while memory is short, until forget is called. shed
// frees what a connection holds for a client that has stalled.
func (b *Budget) Watch(shed func()) (forget func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.holders[&shed] = struct{}{}
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.holders, &shed)
	}
}

// reap calls the holders, and schedules itself again while any claim is waiting.
func (b *Budget) reap() {
	b.mu.Lock()
	holders := slices.Collect(maps.Keys(b.holders))
	b.reaping = false
	if b.small.Len()+b.large.Len() > 0 {
		b.reclaimLocked()
	}
	b.mu.Unlock()
	for _, shed := range holders {
		(*shed)()
	}
}
