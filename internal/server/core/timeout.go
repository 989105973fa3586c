package core

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// lazyTimeout is a context with a deadline that only ends waits: it sets its timer when somebody first asks
// for Done. Almost no send waits, and context.WithTimeout would cost each a timer and a place in its parent.
type lazyTimeout struct {
	parent   context.Context
	deadline time.Time

	once    sync.Once
	started atomic.Bool
	timed   context.Context
	cancel  context.CancelFunc
}

func (l *lazyTimeout) current() context.Context {
	if l.started.Load() {
		return l.timed
	}
	return l.parent
}

func (l *lazyTimeout) Done() <-chan struct{} {
	l.once.Do(func() {
		l.timed, l.cancel = context.WithDeadline(l.parent, l.deadline)
		l.started.Store(true)
	})
	return l.timed.Done()
}

func (l *lazyTimeout) Deadline() (time.Time, bool) { return l.deadline, true }
func (l *lazyTimeout) Err() error                  { return l.current().Err() }
func (l *lazyTimeout) Value(key any) any           { return l.current().Value(key) }

// release stops the timer, if there is one.
func (l *lazyTimeout) release() {
	if l.started.Load() {
		l.cancel()
	}
}
