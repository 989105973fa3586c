// Package notify provides the ways in which goroutines wait for and wake one another.
package notify

import (
	"math"
	"sync/atomic"
	"time"
)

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

// Timeouts gives out timeouts for waits that almost always end sooner. Calls that come at
// about the same time share one timer. The zero Timeouts is ready for use.
type Timeouts struct {
	latest atomic.Pointer[timeout]
}

type timeout struct {
	at      time.Time
	expired chan struct{}
}

// Slack returns how much later than asked a shared timeout may end.
func Slack(d time.Duration) time.Duration { return min(d/64, math.MaxInt64-max(d, 0)) }

// After returns a channel that is closed after d, and at most Slack(d) later.
func (t *Timeouts) After(d time.Duration) <-chan struct{} {
	if latest := t.latest.Load(); latest != nil {
		if late := time.Until(latest.at) - d; late >= 0 && late <= Slack(d) {
			return latest.expired
		}
	}
	d += Slack(d)
	fresh := &timeout{time.Now().Add(d), make(chan struct{})}
	time.AfterFunc(d, func() { close(fresh.expired) })
	t.latest.Store(fresh)
	return fresh.expired
}
