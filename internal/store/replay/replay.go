// Package replay keeps the state of a service equal to what the log says.
//
// The state follows from the log alone. An open store loads it from a snapshot, and
// applies the records after that. A replica keeps applying the records that it copies. A
// master need not read the log at all: it owns the state, which means that only the
// service appends records that change it, and does both under one lock.
package replay

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"sync/atomic"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/notify"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/store/commitlog"
	"github.com/silo/silo/internal/store/fetch"
	"github.com/silo/silo/internal/store/writer"
)

// Store is the parts of an open store that a service works with.
type Store struct {
	fetch.Fetcher
	Dir        checkpoint.Dir
	Dispatcher *writer.Dispatcher // nil in a read-only store
	State      func() *checkpoint.State
	Now        func() time.Time // the wall clock
	Logger     *slog.Logger
	// Snapshots is what ReadSnapshots returned before the log's end was found. A snapshot
	// that another process saved after that would be ahead of this store's log.
	Snapshots Snapshots
}

// Room returns how many bytes of records fit one batch.
func (s *Store) Room() int { return int(s.Log.Segments.Size - record.BlankSize) }

// Began returns a log offset before which no record can be about a queue's messages.
//
// A replica does not have a queue whose messages had all expired when it joined. Once it is
// promoted, it uses that queue's offsets again, though its log may still have records that
// end or settle the old messages.
func (s *Store) Began(q record.Queue) (int64, error) {
	queue, extent := s.Extent(q)
	if queue == nil || extent.Max == 0 {
		return math.MaxInt64, nil
	} else if extent.Min > 0 {
		return 0, nil
	}
	_, first, err := s.At(queue, 0)
	if err == nil || fault.Shortage(err) {
		return first.LogOffset, err
	}
	return 0, nil // whoever needs the message reports that
}

// Machine is the state of a service. Its methods are called with the Follower's lock held.
type Machine interface {
	// Reset empties the state, and returns a pointer to it for package gob to fill.
	Reset() any
	// Prepare is called before the records up to a log offset are applied.
	Prepare(ctx context.Context, end int64) error
	// Apply is called for each record, in log order. It must not keep the record.
	Apply(ctx context.Context, r record.Record) error
}

// Follower holds the lock of a Machine, and knows how much of the log the machine has seen.
type Follower struct {
	store   *Store
	service record.Service
	machine Machine

	// lock guards the rest, and the machine.
	lock       *notify.Lock
	state      any            // from Machine.Reset; nil until the first Lock
	seen       checkpoint.Tip // the end of what the machine has seen; not kept up while it is owned
	generation int64          // of the state; see checkpoint.Use
	owned      bool
	closed     bool

	savedAt, savedBytes atomic.Int64 // the log offset and size of the last snapshot
}

// NewFollower returns a follower that reads nothing until it is first locked.
func NewFollower(store *Store, service record.Service, machine Machine) *Follower {
	return &Follower{store: store, service: service, machine: machine, lock: notify.NewLock()}
}

// Used reports whether the log may have records of the service. If not, its state is empty.
func (f *Follower) Used() bool { return f.store.State().Uses[f.service].Used }

// Lock takes the lock, and brings the machine up to date.
func (f *Follower) Lock(ctx context.Context) error {
	if err := f.acquire(ctx); err != nil || f.owned {
		return err
	}
	err := f.catchUp(ctx)
	if err != nil {
		f.Unlock()
	}
	return err
}

func (f *Follower) acquire(ctx context.Context) error {
	if err := f.lock.Acquire(ctx); err != nil {
		return err
	}
	if f.closed {
		f.Unlock()
		return fault.ErrClosed
	}
	return nil
}

// Unlock releases the lock.
func (f *Follower) Unlock() { f.lock.Release() }

// Backlog returns how many bytes of log Lock would have to read.
func (f *Follower) Backlog(ctx context.Context) (int64, error) {
	if err := f.acquire(ctx); err != nil {
		return 0, err
	}
	defer f.Unlock()
	if f.owned || !f.Used() {
		return 0, nil
	}
	return f.store.Log.End() - f.resume(), nil
}

// resume loads the snapshot if that has not been done, and returns where to continue in the log.
func (f *Follower) resume() int64 {
	use := f.store.State().Uses[f.service]
	if stale := f.state != nil && f.generation != use.Generation; stale || f.state == nil && !f.load(use) {
		f.state, f.seen = f.machine.Reset(), checkpoint.Tip{}
		f.savedAt.Store(0)
	}
	f.generation = use.Generation
	return max(f.seen.End, use.Since, f.store.Log.Start())
}

func (f *Follower) catchUp(ctx context.Context) error {
	// A use is recorded before its first record, so the end must be read first.
	log := f.store.Log
	end := log.End()
	from := f.resume()
	if !f.Used() {
		return nil
	}
	if err := f.machine.Prepare(ctx, end); err != nil {
		return err
	}
	var failure error
	_, err := log.Scan(new(commitlog.Scanner), from, end, func(r record.Record) bool {
		if failure = context.Cause(ctx); failure == nil {
			failure = f.machine.Apply(ctx, r)
		}
		if failure == nil {
			f.seen = checkpoint.Tip{End: r.LogOffset() + int64(len(r)), Last: r.LogOffset()}
		}
		return failure == nil
	})
	return cmp.Or(failure, err)
}

// Own makes the machine see all of the log, and then stops reading it. Appends must be
// refused meanwhile, or not have begun.
func (f *Follower) Own(ctx context.Context) error {
	if f.Used() && f.store.Log.End() < f.store.Dispatcher.Writer.Appended() {
		if err := f.store.Dispatcher.Flush(ctx); err != nil {
			return err
		}
	}
	if err := f.Lock(ctx); err != nil {
		return err
	}
	defer f.Unlock()
	f.owned = true
	return nil
}

// Disown undoes Own. Appends must be refused by now, and no record copied yet.
func (f *Follower) Disown() {
	_ = f.lock.Acquire(context.Background()) // it can't fail
	defer f.Unlock()
	if f.owned {
		f.owned, f.seen = false, f.store.Dispatcher.Tip()
	}
}

// Owned reports whether the service may append. The caller holds the lock.
func (f *Follower) Owned() bool { return f.owned }

// Append appends a batch of the service. The caller holds the lock, and changes the
// machine to match if this succeeds. A failure that may have stored the batch ends all
// writing, so the machine then stays out of snapshots.
func (f *Follower) Append(ctx context.Context, batch *writer.Batch) error {
	if !f.owned {
		return writer.ErrCopying
	}
	return f.store.Dispatcher.Relay(ctx, batch, f.store.Now().UnixMilli())
}

// Close saves a snapshot and calls last with the lock held, if the log has records of the
// service. Lock fails from then on.
func (f *Follower) Close(last func() error) error {
	ctx := context.Background()
	if err := f.Lock(ctx); err != nil {
		return err
	}
	defer f.Unlock()
	f.closed = true
	if !f.Used() {
		return nil
	}
	if err := f.write(ctx, f.encode()); err != nil {
		f.store.Logger.Warn("a snapshot can't be saved, so the next start reads more of the log", "of", f.service, "error", err)
	}
	return last()
}

// Abandon is Close without the snapshot.
func (f *Follower) Abandon() {
	_ = f.lock.Acquire(context.Background()) // it can't fail
	defer f.Unlock()
	f.closed = true
}
