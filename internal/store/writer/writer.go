// Package writer is the write path of an open store. It appends records to
// the log, adds each to its queue and to the index, and in the background
// makes all three durable, in the order that recovery relies on.
package writer

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/notify"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/store/commitlog"
	"github.com/silo/silo/internal/store/consumequeue"
	"github.com/silo/silo/internal/store/keyindex"
	"github.com/silo/silo/internal/store/meter"
	"github.com/silo/silo/internal/store/segment"
)

// Entries and keys stay in memory until the mark has passed their records.
const (
	// With this many keys in memory, the log is synced without waiting for the interval.
	earlySyncKeys = 1 << 18
	// With this many entries or keys in memory, appends wait.
	maxUnwritten = 1 << 21
)

// With earlySyncBytes of log past the mark, or past the checkpoint, the next sync or
// checkpoint does not wait for its interval. That keeps the disk busy under load, and
// a recovery short.
const earlySyncBytes = 64 << 20

// Config holds the parts that a Dispatcher writes to, as recovery has left them.
type Config struct {
	Dir       checkpoint.Dir
	State     checkpoint.State // as on disk
	Tip       checkpoint.Tip
	Delivered checkpoint.Delivered // at Tip
	Log       *commitlog.Log
	Queues    *consumequeue.Set
	Index     *keyindex.Index

	Mode     commitlog.Mode
	Interval time.Duration // between syncs that nobody has asked for
	Guard    segment.Guard
	Now      time.Time // by the wall clock
	// ConfirmTimeout is set under a controller, and bounds each wait for a confirmation.
	ConfirmTimeout time.Duration

	// Deleted durably removes the rest of a topic's state, once its queues are gone.
	Deleted func(topic string, before int64) error
	// Checkpointed is called with each new checkpoint, once it is durable.
	Checkpointed func(*checkpoint.State) error
	// WriteErrorChanged is called with an error when background work begins to fail, and
	// with nil when it works again.
	WriteErrorChanged func(error)
}

// Dispatcher appends to a store. It is safe for concurrent use.
type Dispatcher struct {
	// Writer is for waiting on syncs. Only the dispatcher appends to it.
	Writer *commitlog.Writer
	// Relayed counts, by topic, the messages that no put has brought: see Relay and Copy.
	Relayed meter.Table

	config      Config
	batchBudget *semaphore.Weighted // see BatchFor

	mu        sync.Mutex // the append lock
	tip       checkpoint.Tip
	closed    bool
	held      bool // Append is refused: records come from another log, or not at all
	delivered checkpoint.Delivered
	arrivals  arrivals
	deleting  map[string]int64 // the end of the tombstone of each topic that is not gone yet

	confirmation confirmation

	rewinding *Item // see finishRewind; guarded by checkpointMu

	// Locks are taken in the order copyMu, checkpointMu, markMu, mu, stateMu.
	copyMu       sync.Mutex // held to change a replica's queues
	markMu       sync.Mutex // held to move the mark
	checkpointMu sync.Mutex // held to change the files of queues and index, or the checkpointer's fields
	stateMu      sync.Mutex // held to write silo/state
	state        atomic.Pointer[checkpoint.State]

	fatal    atomic.Pointer[error] // the first failure that has stopped a worker for good
	reportMu sync.Mutex
	reported error // what was last passed to Config.WriteErrorChanged

	logSyncer, checkpointer, guard worker
	urgent                         atomic.Bool   // somebody waits for a checkpoint
	roundDone                      notify.Signal // the checkpointer has finished a round, or a worker has failed
	lastCheckpoint                 time.Time
	checkpointPause                time.Duration // idle time after the last checkpoint; see pauseFactor
	stop                           context.CancelFunc
	stopped                        <-chan struct{}
	workers                        sync.WaitGroup
}

// Start begins the background work.
func Start(config Config) *Dispatcher {
	ctx, stop := context.WithCancel(context.Background())
	d := &Dispatcher{
		Writer:       commitlog.NewWriter(config.Log, config.Mode, config.State.Mark.End, config.Dir.Join(checkpoint.SpareSegment), config.Guard),
		config:       config,
		tip:          config.Tip,
		delivered:    config.Delivered,
		arrivals:     newArrivals(config.Now, config.Tip.End),
		deleting:     map[string]int64{},
		logSyncer:    worker{bell: notify.NewBell()},
		checkpointer: worker{bell: notify.NewBell()},
		stop:         stop,
		stopped:      ctx.Done(),

		batchBudget:    semaphore.NewWeighted(batchBudgetBytes),
		lastCheckpoint: time.Now(),
	}
	d.state.Store(&config.State)
	d.startConfirming()
	_ = d.checkSpace() // Err reports it
	d.workers.Go(func() { d.logSyncLoop(ctx) })
	d.workers.Go(func() { d.checkpointLoop(ctx) })
	return d
}

// State returns the content of silo/state. The caller must not change it.
func (d *Dispatcher) State() *checkpoint.State { return d.state.Load() }

// Tip returns the end of what has been appended. Its CRC is not set.
func (d *Dispatcher) Tip() checkpoint.Tip {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.tip
}

// Err returns an error if nothing can be appended now.
func (d *Dispatcher) Err() error {
	if err := d.durabilityErr(); err != nil || d.guard.failure.Load() == nil {
		return err
	}
	return d.checkSpace()
}

func (d *Dispatcher) checkSpace() error {
	err := d.Writer.CheckSpace()
	d.recordResult(context.Background(), &d.guard, err)
	return err
}

// durabilityErr returns an error if the store can't be made durable now. A fatal error
// takes priority over a shortage, whose message promises that writing will resume.
func (d *Dispatcher) durabilityErr() error {
	if err := d.fatal.Load(); err != nil {
		return *err
	}
	if err := d.Writer.Err(); err != nil {
		return err
	}
	if err := d.logSyncer.err(); err != nil {
		return err
	}
	return d.checkpointer.err()
}

func (d *Dispatcher) unwritten() int64 {
	return max(d.config.Queues.Unwritten(), d.config.Index.Unwritten())
}

// admit waits until memory has room for more. A batch that continues a waiting record
// passes the disk guard.
func (d *Dispatcher) admit(ctx context.Context, continues bool) error {
	refusal := d.Err
	if continues {
		refusal = d.durabilityErr
	}
	if err := refusal(); err != nil {
		return err
	}
	if d.config.Index.Unwritten() >= earlySyncKeys || d.Writer.Appended()-d.State().Mark.End >= earlySyncBytes {
		d.logSyncer.bell.Ring()
	}
	if d.confirmation.backlog.Load() >= maxUnconfirmed {
		if err := d.waitConfirmed(ctx, d.Writer.Appended()); err != nil {
			return err
		}
	}
	for d.unwritten() >= maxUnwritten {
		roundDone := d.roundDone.Next()
		if err := refusal(); err != nil || d.unwritten() < maxUnwritten {
			return err
		}
		if err := d.requestRound(ctx, roundDone); err != nil {
			return err
		}
	}
	return d.Writer.Admit(ctx)
}

// Append adds a batch, which must fit an empty segment, to the log, its queues
// and the index. now is the time in Unix milliseconds. Unless the error is
// fault.ErrMaybeStored, a batch that fails has taken no offset.
func (d *Dispatcher) Append(ctx context.Context, b *Batch, now int64) error {
	continues := len(b.origins) > 0
	if err := d.admit(ctx, continues); err != nil {
		return err
	}
	if b.needs != [record.ServiceCount]bool{} {
		if err := d.recordNeeds(b); err != nil {
			return err
		}
	}
	if err := d.lockFor(ctx, b); err != nil {
		return err
	}
	defer d.mu.Unlock()
	if d.closed {
		return fault.ErrClosed
	} else if d.held {
		return ErrCopying
	}
	if err := d.checkOrigins(b); err != nil {
		return err
	}
	start, err := d.Writer.Place(len(b.data), continues)
	if err != nil {
		return err
	}

	b.StoreTime = max(now, d.tip.Time)
	at := 0
	for i := range b.Items {
		item := &b.Items[i]
		item.LogOffset = start + int64(at)
		if item.queued {
			item.target = d.config.Queues.Ensure(item.Queue)
			item.QueueOffset = item.target.Claim()
		}
		record.Record(b.data[at:at+item.Size]).Seal(item.QueueOffset, item.LogOffset, b.StoreTime)
		at += item.Size
	}
	return d.commit(b, b.data)
}

// Relay is Append for the records that the store makes itself, such as a timer's delivery.
func (d *Dispatcher) Relay(ctx context.Context, b *Batch, now int64) error {
	return d.countRelayed(b, d.Append(ctx, b, now))
}

// countRelayed counts the messages of a batch if err is nil, and returns err.
func (d *Dispatcher) countRelayed(b *Batch, err error) error {
	for i := range b.Items {
		if item := &b.Items[i]; err == nil && item.queued {
			d.Relayed.Of(item.Queue.Topic).AddUntimed(item.Size)
		}
	}
	return err
}

// commit appends the records of a batch, which already have their offsets.
func (d *Dispatcher) commit(b *Batch, records []byte) error {
	start := b.Items[0].LogOffset
	if err := d.Writer.Append(records, start); err != nil {
		return MaybeStored(err)
	}
	hashes := b.hashes
	for i := range b.Items {
		item := &b.Items[i]
		d.config.Index.Add(hashes[:item.keys], item.LogOffset, b.StoreTime)
		hashes = hashes[item.keys:]
		if item.route.Timed && !d.held {
			d.arrivals.add(item.LogOffset, b.StoreTime)
		}
		if item.queued {
			item.target.Append(consumequeue.Entry{LogOffset: item.LogOffset, Size: int32(item.Size), TagCode: item.route.TagCode(b.StoreTime)})
		}
	}
	before := unconfirmed{start + int64(len(records)), int64(1 + len(b.Items) + len(b.hashes)), d.tip, d.delivered}
	d.tip = checkpoint.Tip{End: before.end, Last: b.Items[len(b.Items)-1].LogOffset, Time: max(b.StoreTime, d.tip.Time)}
	if b.Delivers.Level > 0 {
		d.delivered = d.delivered.With(b.Delivers)
	} else if b.deletes != "" {
		d.deleting[b.deletes] = d.tip.End
	}
	if d.Confirmed() != checkpoint.Unbounded {
		d.confirmation.waiting = append(d.confirmation.waiting, before)
		d.confirmation.backlog.Add(before.weight)
		d.showConfirmed()
	}
	d.Writer.Publish()
	return nil
}

// MaybeStored marks the failure of a put whose record has been appended.
func MaybeStored(cause error) error {
	return fault.New(fault.ErrMaybeStored, "the message may have been stored: %w", cause)
}

// RequestSync starts a sync for records whose put does not wait for one. With sync
// flush, readers see them only after it.
func (d *Dispatcher) RequestSync() {
	if d.config.Mode == commitlog.Sync {
		d.Writer.RequestSync()
	}
}

// Flush returns once all that has been appended is durable. On a master under a controller,
// that includes its confirmation.
func (d *Dispatcher) Flush(ctx context.Context) error {
	end := d.Writer.Appended()
	if err := d.Sync(ctx); err != nil || d.State().Sharing.Role == checkpoint.Replica {
		return err
	}
	return d.waitConfirmed(ctx, end)
}

// Sync is Flush without the confirmation.
func (d *Dispatcher) Sync(ctx context.Context) error {
	defer d.logSyncer.bell.Ring()
	return d.Writer.WaitSynced(ctx, d.Writer.Appended(), 0)
}

// Close makes everything durable and marks the store as closed cleanly. If it
// can't, it leaves the store as a crash would.
func (d *Dispatcher) Close() error {
	d.mu.Lock()
	d.closed = true
	d.mu.Unlock()
	d.stop()
	d.workers.Wait()

	d.checkpointMu.Lock()
	defer d.checkpointMu.Unlock()
	dir := d.config.Dir
	err := dir.WithRoom(func() error { return d.advanceMark(context.Background()) })
	if first := d.fatal.Load(); first != nil && !errors.Is(err, *first) {
		err = errors.Join(*first, err)
	}
	if err := errors.Join(err, d.Writer.Close()); err != nil {
		return err
	}
	if err := d.config.Log.Segments.SyncUnused(d.tip.End); err != nil {
		return err
	}
	if err := dir.WithRoom(func() error { return d.checkpoint(true) }); err != nil {
		return err
	}
	return dir.RemoveAbort()
}
