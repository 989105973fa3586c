package notify

import (
	"context"
	"sync/atomic"
)

// Lock is a mutex whose callers can stop waiting.
//
// A channel alone would do that, but it hands the lock to the next in line at every
// release, which costs a switch of goroutines each time. Here a running goroutine may take
// the lock again at once, until the first in line has been passed over too often.
type Lock struct {
	held atomic.Bool
	line chan struct{} // held by the first in line
	free Bell          // wakes it
	// waiting is set while there is a first in line, and starved once nobody may pass it.
	waiting, starved atomic.Bool
}

// maxPasses is how often the first in line wakes in vain before it is served.
const maxPasses = 8

// NewLock returns a lock that is not held.
func NewLock() *Lock { return &Lock{line: make(chan struct{}, 1), free: NewBell()} }

// Acquire takes the lock, unless ctx ends while it waits.
func (l *Lock) Acquire(ctx context.Context) error {
	if !l.starved.Load() && l.held.CompareAndSwap(false, true) {
		return nil
	}
	select {
	case l.line <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	l.waiting.Store(true)
	defer func() {
		l.waiting.Store(false)
		l.starved.Store(false)
		<-l.line
	}()
	for passes := 0; !l.held.CompareAndSwap(false, true); passes++ {
		l.starved.Store(passes >= maxPasses)
		select {
		case <-l.free:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// Release releases the lock.
func (l *Lock) Release() {
	l.held.Store(false)
	if l.waiting.Load() {
		l.free.Ring()
	}
}
