package core

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// lazyTimeout is a context whose timeout starts when somebody first waits on it. Almost no send
// waits, and context.WithTimeout would cost each of them a timer and a place in its parent.
type lazyTimeout struct {
	parent  context.Context
	timeout time.Duration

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
		l.timed, l.cancel = context.WithTimeout(l.parent, l.timeout)
		l.started.Store(true)
	})
	return l.timed.Done()
}

func (l *lazyTimeout) Deadline() (time.Time, bool) { return l.parent.Deadline() }
func (l *lazyTimeout) Err() error                  { return l.current().Err() }
func (l *lazyTimeout) Value(key any) any           { return l.current().Value(key) }

// release stops the timer, if there is one.
func (l *lazyTimeout) release() {
	if l.started.Load() {
		l.cancel()
	}
}
