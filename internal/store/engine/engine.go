// Package engine is an open store: the commit log, the consume queues, the key
// index and the consumer offsets, with their read paths, roles and services.
//
// Package silo is a thin layer over it, and documents the types, fields and methods
// that have the same name in both. The broker uses the engine directly, through [Of].
// Errors are those of package fault, and damage is a *fault.Corruption.
package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/store/commitlog"
	"github.com/silo/silo/internal/store/consumequeue"
	"github.com/silo/silo/internal/store/epoch"
	"github.com/silo/silo/internal/store/fetch"
	"github.com/silo/silo/internal/store/keyindex"
	"github.com/silo/silo/internal/store/lease"
	"github.com/silo/silo/internal/store/offsets"
	"github.com/silo/silo/internal/store/recovery"
	"github.com/silo/silo/internal/store/timer"
	"github.com/silo/silo/internal/store/writer"
	"github.com/silo/silo/internal/test/hooks"
)

// Engine is an open store. It is safe for concurrent use.
type Engine struct {
	dir     checkpoint.Dir
	options Options                 // with the store's own segment size and delay levels
	changed atomic.Pointer[Options] // nil until SetRetention
	report  Report
	now     func() time.Time // the wall clock
	network hooks.Network

	log     *commitlog.Log
	queues  *consumequeue.Set
	index   *keyindex.Index
	fetcher fetch.Fetcher
	groups  *offsets.Groups
	traffic traffic
	timers  *timer.Service
	leases  *lease.Service

	// A read-only store has none of these.
	lock       *checkpoint.Lock
	dispatcher *writer.Dispatcher
	epochs     *epoch.File // nil except under a controller
	background
	// It keeps what its survey found instead.
	surveyed *recovery.Plan

	closed   chan struct{}
	closing  sync.Once
	closeErr error
}

// Handle is what silo.Store embeds. Its method is unexported, so this module can get
// from a store to its engine, and the public API gains nothing.
type Handle struct{ engine *Engine }

func (h *Handle) unwrap() *Engine { return h.engine }

// Handle returns the engine's handle.
func (e *Engine) Handle() Handle { return Handle{e} }

// Of returns the engine of a *silo.Store.
func Of(store interface{ unwrap() *Engine }) *Engine { return store.unwrap() }

// Dir returns the store's directory.
func (e *Engine) Dir() checkpoint.Dir { return e.dir }

// Options returns the options that the store was opened with, with their defaults and
// the store's own segment size and delay levels, and with what SetRetention has
// changed since. The caller must not change them.
func (e *Engine) Options() *Options {
	if changed := e.changed.Load(); changed != nil {
		return changed
	}
	return &e.options
}

// State returns the newest state that the store knows. The caller must not change it.
func (e *Engine) State() *checkpoint.State {
	if e.dispatcher == nil {
		return &e.surveyed.State
	}
	return e.dispatcher.State()
}

// LogEnd returns the end of the log as readers see it.
func (e *Engine) LogEnd() int64 { return e.log.End() }

// Appended returns the end of what has been appended to a writable store, readable or not.
func (e *Engine) Appended() int64 { return e.dispatcher.Writer.Appended() }

// WriteError returns the reason that a writable store refuses puts, or that a replica
// has stopped copying. It costs less than Stats.
func (e *Engine) WriteError() error {
	if stats := e.ReplicationStats(); stats.Stopped {
		return stats.Error
	}
	return e.dispatcher.Err()
}

// RecordJournal is [writer.Dispatcher.RecordJournal].
func (e *Engine) RecordJournal(present bool) error { return e.dispatcher.RecordJournal(present) }

// Close makes everything durable and releases the directory. Further calls return the same result.
func (e *Engine) Close() error {
	e.closing.Do(func() {
		close(e.closed)
		var err error
		if e.dispatcher != nil {
			err = e.stopWriting()
		}
		err = errors.Join(err, e.queues.Close(), e.index.Close(), e.log.Segments.Close())
		if e.lock != nil {
			err = errors.Join(err, e.lock.Release())
		}
		if err != nil {
			e.closeErr = fmt.Errorf("closing %s: %w", e.dir.Path, err)
		}
	})
	return e.closeErr
}

// checkOpen returns an error if the store is closed or the context has ended.
func (e *Engine) checkOpen(ctx context.Context) error {
	select {
	case <-e.closed:
		return fault.ErrClosed
	default:
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return nil
}

// checkWritable is checkOpen for a call that writes.
func (e *Engine) checkWritable(ctx context.Context) error {
	if err := e.checkOpen(ctx); err != nil || e.dispatcher != nil {
		return err
	}
	return fault.ErrReadOnly
}
