package simnet

import (
	"sync"
	"time"
)

// waiter is what the blocked calls of a connection or a listener wait on. Its lock is the network's.
type waiter struct{ changed sync.Cond }

func (w *waiter) wakeLocking() {
	w.changed.L.Lock()
	defer w.changed.L.Unlock()
	w.changed.Broadcast()
}

// deadline wakes a waiter when its time comes. The zero value never does.
type deadline struct {
	at    time.Time
	timer *time.Timer
}

func (d *deadline) set(w *waiter, at time.Time) {
	d.at = at
	switch {
	case at.IsZero():
		if d.timer != nil {
			d.timer.Stop()
		}
	case d.timer == nil:
		d.timer = time.AfterFunc(time.Until(at), w.wakeLocking)
	default:
		d.timer.Reset(time.Until(at))
	}
}

func (d *deadline) passed() bool { return !d.at.IsZero() && !time.Now().Before(d.at) }
