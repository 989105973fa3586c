package wire

import (
	"sync"
	"sync/atomic"
)

// maxIdleWorkers bounds the goroutines that a server keeps for further requests.
const maxIdleWorkers = 128

// workers runs jobs at once, each on a goroutine of its own. It keeps some goroutines for the next
// jobs, because a new one would spend longer on growing its stack than on answering a send.
type workers struct {
	next    chan func() // an idle worker receives from it
	idle    atomic.Int32
	running sync.WaitGroup
}

func (w *workers) start(job func()) {
	select {
	case w.next <- job:
	default:
		w.running.Go(func() { w.work(job) })
	}
}

func (w *workers) work(job func()) {
	for job != nil {
		job()
		job = nil
		if w.idle.Add(1) <= maxIdleWorkers {
			job = <-w.next
		}
		w.idle.Add(-1)
	}
}

// close waits until the workers have ended. No start may follow or overlap it.
func (w *workers) close() {
	close(w.next)
	w.running.Wait()
}
