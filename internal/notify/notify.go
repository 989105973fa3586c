// Package notify has the two ways in which the store's goroutines wake one another.
package notify

import "sync/atomic"

// Signal wakes all who wait for something to change. It costs the notifier one
// load while nobody waits. The zero Signal is ready for use.
type Signal struct {
	waiting atomic.Pointer[chan struct{}]
}

// Next returns a channel that the next Notify closes. Take it before looking at
// the condition, or a change in between is missed.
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

// Bell asks one worker, which receives from it, for another round.
type Bell chan struct{}

// NewBell returns a bell that has not been rung.
func NewBell() Bell { return make(Bell, 1) }

// Ring never blocks. Rings that the worker has not heard yet count as one.
func (b Bell) Ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}
