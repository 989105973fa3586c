package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/store/commitlog"
	"github.com/silo/silo/internal/store/consumequeue"
	"github.com/silo/silo/internal/store/epoch"
	"github.com/silo/silo/internal/store/fetch"
	"github.com/silo/silo/internal/store/keyindex"
	"github.com/silo/silo/internal/store/offsets"
	"github.com/silo/silo/internal/store/recovery"
	"github.com/silo/silo/internal/store/replay"
	"github.com/silo/silo/internal/store/segment"
	"github.com/silo/silo/internal/store/writer"
	"github.com/silo/silo/internal/test/hooks"
	"github.com/silo/silo/internal/vfs"
)

// Open opens the store in dir, recovers it if it has crashed, and makes it if dir is new or empty.
func Open(ctx context.Context, dir string, opts Options) (*Engine, error) {
	o, err := newOpening(ctx, dir, opts, recovery.ForWriting)
	if err != nil {
		return nil, err
	}
	if o.options.ReadOnly {
		o.settings.Purpose = recovery.ForReading
	}
	return o.open(ctx)
}

// opening holds what is known of a directory while it is being opened.
type opening struct {
	options   Options
	settings  recovery.Settings
	now       func() time.Time
	network   hooks.Network
	began     time.Time
	epochs    *epoch.File
	plan      *recovery.Plan // nil until the survey is done
	snapshots replay.Snapshots
	prepared  bool // the plan was made before the lock was taken, and can be applied
}

func newOpening(ctx context.Context, dir string, opts Options, purpose recovery.Purpose) (*opening, error) {
	if dir == "" {
		return nil, fault.Invalid("the store's directory is an empty string; give a path")
	}
	options, err := opts.complete(dir)
	if err != nil {
		return nil, err
	}
	return &opening{options: options, now: hooks.Clock(ctx), network: hooks.Net(ctx), began: time.Now(), settings: recovery.Settings{
		Dir:     checkpoint.Dir{FS: hooks.FS(ctx), Path: filepath.Clean(dir)},
		LogDirs: options.LogDirs, Sizes: options.sizes(), DelayLevels: options.DelayLevels,
		Purpose: purpose, Progress: options.Progress, Restoring: options.Restoring, Control: controlOf(ctx),
	}}, nil
}

// Locate returns where the files of the store in dir are, or would be, and checks opts.
func Locate(ctx context.Context, dir string, opts Options) (recovery.Settings, error) {
	o, err := newOpening(ctx, dir, opts, recovery.ForReading)
	if err != nil {
		return recovery.Settings{}, err
	}
	return o.settings, nil
}

// identify returns an error unless the directory holds a store, or may be given a new one.
func (o *opening) identify() error {
	exists, err := recovery.Identify(o.settings)
	if err == nil && !exists && (o.options.ReadOnly || o.settings.Purpose != recovery.ForWriting) {
		return fault.New(fault.ErrNoStore, "there is no store at %s; check the path, which must be the directory that holds commitlog/", o.settings.Dir.Path)
	}
	return err
}

// survey looks at the store without the lock.
func (o *opening) survey(ctx context.Context) (err error) {
	if err = o.identify(); err == nil {
		o.plan, err = recovery.Survey(ctx, o.settings)
	}
	return err
}

func (o *opening) open(ctx context.Context) (*Engine, error) {
	o.snapshots = replay.ReadSnapshots(o.settings.Dir)
	if o.options.ReadOnly {
		if err := o.survey(ctx); err != nil {
			return nil, err
		} else if o.plan.Damage != nil {
			return nil, o.plan.Damage
		}
		e := o.assemble(nil)
		e.report.logConfigs(o.options.Logger)
		return e, nil
	}
	e, err := o.openWritable(ctx)
	if fault.NoSpace(err) && !errors.Is(err, fault.ErrDiskFull) {
		err = fault.New(fault.ErrDiskFull, "the disk is full, so %s can't be opened for writing; free some space, or only read (ReadOnly): %w", o.settings.Dir.Path, err)
	}
	return e, err
}

func (o *opening) openWritable(ctx context.Context) (*Engine, error) {
	lock, err := o.lock(ctx)
	if err != nil {
		return nil, err
	}
	if err := o.settings.Dir.WithRoom(func() error { return o.recover(ctx, lock) }); err != nil {
		return nil, errors.Join(err, lock.Release())
	}
	o.settings.Dir.KeepBallast(o.plan.State.Sizes)
	e := o.assemble(lock)
	// With sync flush, readers see only what is durable, and that includes what
	// recovery has kept.
	if o.options.Flush == FlushSync {
		if err := e.dispatcher.Sync(ctx); err != nil {
			_ = e.Close() // it fails for the same reason
			return nil, err
		}
	}
	e.report.log(o.options.Logger)
	if err := e.loadFollowers(ctx); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	if o.settings.Purpose == recovery.ForWriting {
		if err := e.startBackground(ctx); err != nil {
			return nil, errors.Join(err, e.Close())
		}
	}
	return e, nil
}

// lock takes the directory's lock. If that means making the lock file, or the
// directory itself, it first makes sure that the opening will not be refused: a
// lock file can't be removed again, since another process may have opened it.
func (o *opening) lock(ctx context.Context) (*checkpoint.Lock, error) {
	dir := o.settings.Dir
	if err := o.identify(); err != nil {
		return nil, err
	}
	o.settings.Locked = true
	hasLockFile, err := vfs.Exists(dir.FS, dir.Join(checkpoint.LockFile))
	if err != nil {
		return nil, err
	}
	if !hasLockFile {
		// Every writer begins with that file, so the survey stays valid while none appears.
		refusal := o.prepare(ctx)
		hasLockFile, err = vfs.Exists(dir.FS, dir.Join(checkpoint.LockFile))
		if err != nil || !hasLockFile && refusal != nil {
			return nil, cmp.Or(refusal, err)
		}
		o.prepared = !hasLockFile
	}
	if o.prepared {
		// These may be on other disks, and so are the likeliest to fail.
		for _, logDir := range o.settings.LogDirs {
			if err := vfs.MkdirSynced(dir.FS, logDir); err != nil {
				return nil, fmt.Errorf("making the log's directory %s: %w", logDir, err)
			}
		}
	}
	if err := vfs.MkdirSynced(dir.FS, dir.Path); err != nil {
		return nil, err
	}
	return dir.Lock()
}

// prepare makes the plan, and returns an error if it must not be applied. It changes nothing.
func (o *opening) prepare(ctx context.Context) (err error) {
	if o.plan, err = recovery.Survey(ctx, o.settings); err != nil {
		return err
	}
	switch purpose := o.settings.Purpose; {
	case o.plan.Damage != nil && purpose != recovery.ForRepairing:
		return o.plan.Damage
	case purpose != recovery.ForWriting:
		return nil
	case o.plan.Unsupported != nil:
		return o.plan.Unsupported
	}
	// Try the port here. It is bound for good only after recovery has changed files,
	// which is too late to refuse the opening.
	listener, err := o.options.Replication.listen(ctx)
	if listener != nil {
		err = listener.Close()
	}
	return err
}

func (o *opening) recover(ctx context.Context, lock *checkpoint.Lock) error {
	// A plan from before the lock is still valid, unless another writer has had the store since.
	holder, err := o.settings.Dir.Holder()
	if err != nil {
		return err
	}
	if !o.prepared || holder.Silo || holder.RocketMQ {
		if err := o.prepare(ctx); err != nil {
			return err
		}
	}
	if o.settings.Control != nil {
		if o.epochs, err = epoch.Open(o.settings.Dir); err != nil {
			return err
		}
	}
	o.prepared = false // Apply uses the plan up, also if it fails
	return recovery.Apply(ctx, o.settings, o.plan, lock)
}

// assemble wires the parts together as the plan describes them. lock is nil for
// a read-only store.
func (o *opening) assemble(lock *checkpoint.Lock) *Engine {
	dir, plan, state := o.settings.Dir, o.plan, o.plan.State
	mode := vfs.ReadWrite
	if lock == nil {
		mode = vfs.ReadOnly
		if plan.Exit == recovery.ExitRunning && plan.Writer == "silo" && state.Sharing.Role != checkpoint.Replica {
			state.Encoded = state.Encoded.With(plan.Tip.End, checkpoint.Unbounded)
		}
	}
	o.options.SegmentBytes, o.options.DelayLevels = state.Sizes.Segment, state.DelayLevels
	e := &Engine{
		dir: dir, options: o.options, now: o.now, network: o.network, epochs: o.epochs, lock: lock, closed: make(chan struct{}),
		groups: offsets.OpenGroups(dir),
		log:    commitlog.Open(segment.NewSet(plan.Log, mode), record.Span{From: state.LogStart, To: plan.Tip.End}, state.Encoded),
		queues: consumequeue.NewSet(consumequeue.NewFiles(dir.FS, dir.Join(checkpoint.QueueDir), state.Sizes.QueueFile, mode), plan.Queues),
		index:  keyindex.Open(dir.FS, dir.Join(checkpoint.IndexDir), state.Sizes.Index, mode, state.Index, plan.IndexAhead),
	}
	e.index.Resume(plan.Keys)
	e.fetcher = fetch.Fetcher{Log: e.log, Queues: e.queues, Closed: e.closed}
	if lock == nil {
		e.surveyed, e.fetcher.Refresh = plan, e.noticeRemovals
	} else {
		if len(state.LogDirs) > 0 {
			// Only an append begins a segment, so the dispatcher is there by then.
			e.log.ReportReach(func(end int64) error { return e.dispatcher.RecordReach(end) })
		}
		var confirmTimeout time.Duration
		if e.Controlled() {
			confirmTimeout = o.options.Replication.withDefaults().Timeout
		}
		e.dispatcher = writer.Start(writer.Config{
			Dir: dir, State: state, Tip: plan.Tip, Delivered: plan.Delivered, Log: e.log, Queues: e.queues, Index: e.index,
			Mode: o.options.Flush, Interval: o.options.FlushInterval, Now: o.now(), ConfirmTimeout: confirmTimeout,
			Guard:   segment.Guard{MinFree: o.options.MinFreeBytes, MaxPercent: o.options.FullPercent},
			Deleted: e.topicDeleted, Checkpointed: offsets.OpenDelays(dir).Record, WriteErrorChanged: e.logWriteError,
		})
	}
	e.assembleFollowers(plan, o.snapshots)
	if lock != nil {
		e.assembleBackground()
	}
	e.report = o.newReport(lock != nil)
	return e
}
