// Package notify provides the ways in which goroutines wait for and wake one another.
package notify

import "sync/atomic"

// Signal wakes all goroutines that wait for a change. If none is waiting, Notify costs
// one atomic load. The zero Signal is ready for use.
type Signal struct {
	waiting atomic.Pointer[chan struct{}]
}

// Next returns a channel that the next Notify closes. Call it before checking the
// condition, or a change between the two is missed.
func (s *Signal) Next() <-chan struct{} {
	for {
		if waiting := s.waiting.Load(); waiting != nil {
			return *waiting
		}
		fresh := make(chan struct{})
		if s.waiting.CompareAndSwap(nil, &fresh) {
			return fresh
		}
	}
}

// Notify wakes the waiters. Call it after making the change.
func (s *Signal) Notify() {
	if s.waiting.Load() == nil {
		return
	}
	if waiting := s.waiting.Swap(nil); waiting != nil {
		close(*waiting)
	}
}

// Bell wakes a single worker, which receives from it, to do another round of work.
type Bell chan struct{}

// NewBell returns a bell that has not been rung.
func NewBell() Bell { return make(Bell, 1) }

// Ring wakes the worker, and never blocks. Rings that the worker has not received yet count as one.
func (b Bell) Ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}
