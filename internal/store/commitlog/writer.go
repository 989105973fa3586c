package commitlog

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/notify"
	"github.com/silo/silo/internal/prefetch"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/meter"
	"github.com/silo/silo/internal/store/segment"
)

// Mode is the way in which appended bytes reach the files.
type Mode int

const (
	// Sync stages bytes in memory, and writes and syncs them in groups.
	// Readers see only what is synced.
	Sync Mode = iota
	// Async copies bytes into a shared mapping, which outlives the process.
	Async
	// Buffered stages bytes in memory and writes them in the background.
	Buffered
)

const (
	// drainBytes is the number of staged bytes at which a background write starts.
	drainBytes = 1 << 20
	// maxStagedBytes is the number of staged bytes at which appends have to wait.
	maxStagedBytes = 16 << 20
	// keptStageBytes is the size up to which a staging buffer is always kept for reuse.
	keptStageBytes = 4 << 20
	// A sync of less than detachBytes leaves its pages mapped, for readers of the log's end.
	detachBytes = 1 << 20
)

// Writer is the appending side of a log. Calls to Place, Append and Publish must not
// overlap. The other methods are safe to call at any time.
type Writer struct {
	// SyncTimes is how long the disk has taken for each sync of a segment.
	SyncTimes meter.Stopwatch

	log       *Log
	mode      Mode
	allocator *segment.Allocator

	// head is the segment that holds the log's end. It stays open even if descriptors run
	// out. So does following, the next segment, once Place has returned an offset in it.
	head, following *segment.Handle
	headStart       int64

	appended, published, written, synced atomic.Int64

	failure  atomic.Pointer[error] // stops writing permanently
	shortage atomic.Pointer[error] // pauses writing until a write succeeds

	mu            sync.Mutex
	staged        stage
	next, syncing *syncGroup // the next sync, and the one in progress
	timeouts      notify.Timeouts

	drainMu  sync.Mutex
	draining stage // empty between calls, unless a write failed in a shortage
	drained  notify.Signal

	recoveredTail record.Span // see rewriteTail
	namesUpTo     int64       // segments that start before this offset have durable names

	warmer warmer

	syncBell, aheadBell notify.Bell
	stop                chan struct{}
	workers             sync.WaitGroup
}

// NewWriter starts appending at the log's end. The log must be durable up to synced.
// The next segment is prepared at the path spare.
func NewWriter(log *Log, mode Mode, synced int64, spare string, guard segment.Guard) *Writer {
	end := log.End()
	w := &Writer{
		log:           log,
		mode:          mode,
		allocator:     segment.NewAllocator(log.Segments, spare, guard, end),
		next:          newSyncGroup(),
		recoveredTail: record.Span{From: synced, To: end},
		namesUpTo:     synced,
		syncBell:      notify.NewBell(),
		aheadBell:     notify.NewBell(),
		stop:          make(chan struct{}),
	}
	w.warmer.start(mode, end)
	w.appended.Store(end)
	w.published.Store(end)
	w.written.Store(end)
	w.synced.Store(synced)
	log.writer = w
	w.workers.Go(w.syncLoop)
	w.workers.Go(w.aheadLoop)
	return w
}

// Mode returns the writer's mode.
func (w *Writer) Mode() Mode { return w.mode }

// Appended returns the offset after the last byte appended and published.
func (w *Writer) Appended() int64 { return w.published.Load() }

// Synced returns the offset up to which the log is durable.
func (w *Writer) Synced() int64 { return w.synced.Load() }

// Err returns an error if nothing can be appended at the moment.
func (w *Writer) Err() error {
	if err := w.failure.Load(); err != nil {
		return *err
	}
	if err := w.shortage.Load(); err != nil {
		return *err
	}
	return nil
}

// Failure returns the error that has stopped writing permanently, or nil.
func (w *Writer) Failure() error {
	if err := w.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// fail stops writing until the store is reopened, and returns the error that reports
// this. After a failed sync the kernel may have dropped the pages, so a later
// successful sync would prove nothing.
func (w *Writer) fail(cause error) error {
	err := fault.Ended(cause)
	w.failure.CompareAndSwap(nil, &err)
	w.drained.Notify()
	w.log.notify()
	return w.Failure()
}

// pauseOrFail calls fail, unless the cause is a temporary shortage.
func (w *Writer) pauseOrFail(cause error) error {
	if fault.Shortage(cause) {
		return fault.Paused(cause)
	}
	return w.fail(cause)
}

// CheckSpace returns an error if all of the log's disks are too full.
func (w *Writer) CheckSpace() error { return w.allocator.Check() }

// SetGuard replaces the disk guard.
func (w *Writer) SetGuard(guard segment.Guard) { w.allocator.SetGuard(guard) }

// Admit waits until the writer has room to stage more bytes.
func (w *Writer) Admit(ctx context.Context) error {
	for w.appended.Load()-w.written.Load() >= maxStagedBytes {
		drained := w.drained.Next()
		if err := w.Err(); err != nil || w.appended.Load()-w.written.Load() < maxStagedBytes {
			return err
		}
		w.aheadBell.Ring()
		select {
		case <-drained:
		case <-w.stop:
			return fault.ErrClosed
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// Place returns the offset at which size bytes of records will be appended, and
// reserves disk space for them. The records and a blank must fit in an empty segment.
// If useMargin is true, they may use the space that the disk guard keeps free.
func (w *Writer) Place(size int, useMargin bool) (int64, error) {
	offset := w.appended.Load()
	if boundary := w.log.Segments.Floor(offset) + w.log.Segments.Size; offset+int64(size)+record.BlankSize > boundary {
		offset = boundary
	}
	return offset, w.PlaceAt(offset, size, useMargin)
}

// PlaceAt is like Place, for records whose offset is already fixed. The offset must be
// the log's end or the start of the next segment.
func (w *Writer) PlaceAt(offset int64, size int, useMargin bool) error {
	if err := w.Err(); err != nil {
		return err
	}
	err := w.allocator.Reserve(offset+int64(size)+record.BlankSize, useMargin)
	if err == nil {
		err = w.openSegments(offset)
	}
	switch {
	case err == nil:
		return nil
	case fault.Shortage(err):
		return fault.Paused(err)
	default:
		return fmt.Errorf("making room in the log: %w", err)
	}
}

// MoveTo makes an empty log start at a later segment.
func (w *Writer) MoveTo(start int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.releaseSegments()
	w.allocator.MoveTo(start)
	// Move the start first, so that no reader sees a range of offsets that has no bytes.
	for _, offset := range []*atomic.Int64{&w.log.start, &w.synced, &w.written, &w.appended, &w.published, &w.log.end} {
		offset.Store(start)
	}
}

// Append adds records at the offset that Place returned for them. If it fails, writing
// has stopped permanently, and some of the records may be in the log.
func (w *Writer) Append(records []byte, offset int64) error {
	at, end := w.appended.Load(), offset+int64(len(records))
	var blank []byte
	if offset > at {
		blank = record.AppendBlank(nil, offset-at)
	}
	if w.mode == Async {
		if err := w.copyIn(blank, at); err != nil {
			return w.fail(err)
		}
		if err := w.copyIn(records, offset); err != nil {
			return w.fail(err)
		}
		w.written.Store(end)
		w.appended.Store(end)
	} else {
		w.advanceHead(offset)
		w.mu.Lock()
		w.staged.add(blank, at)
		w.staged.add(records, offset)
		w.appended.Store(end)
		w.mu.Unlock()
	}
	warm := w.mode == Async || len(records) < unwarmedBytes
	if warm && w.warmer.due(end) || w.allocator.NeedsPrepare(end) || w.mode == Buffered && end-w.written.Load() >= drainBytes {
		w.aheadBell.Ring()
	}
	return nil
}

// Publish makes the appended records visible to readers. In Sync mode they become
// visible with the next sync. The consume queues must already have their entries.
func (w *Writer) Publish() {
	end := w.appended.Load()
	w.published.Store(end)
	if w.mode != Sync {
		w.log.end.Store(end)
		w.log.notify()
	} else if w.written.Load() >= end {
		w.log.Wrote.Notify()
	}
}

// openSegments opens the segments that an append at offset writes to, so that the
// append itself needs no new descriptor.
func (w *Writer) openSegments(offset int64) (err error) {
	segments := w.log.Segments
	if w.head == nil {
		w.headStart = segments.Floor(w.appended.Load())
		if w.head, err = segments.Acquire(w.headStart); err != nil {
			return err
		}
	}
	if w.following == nil && offset >= w.headStart+segments.Size {
		w.following, err = segments.Acquire(offset)
	}
	return err
}

// advanceHead makes the segment that holds offset the head.
func (w *Writer) advanceHead(offset int64) {
	if offset >= w.headStart+w.log.Segments.Size {
		w.head.Release()
		w.head, w.headStart, w.following = w.following, offset, nil
	}
}

func (w *Writer) releaseSegments() {
	for _, handle := range []*segment.Handle{w.head, w.following} {
		if handle != nil {
			handle.Release()
		}
	}
	w.head, w.following = nil, nil
}

func (w *Writer) copyIn(p []byte, offset int64) error {
	if len(p) == 0 {
		return nil
	}
	w.advanceHead(offset)
	at := offset - w.headStart
	if err := w.head.Mapping.Write(p, at); err != nil {
		return fmt.Errorf("writing %s: %w", w.log.Segments.Path(offset), err)
	}
	// The next append is probably as long, and would wait for memory that another core has zeroed.
	next := w.head.Mapping.Bytes()[at+int64(len(p)):]
	prefetch.Bytes(next[:min(len(next), len(p))])
	return nil
}

// aheadLoop does the background work that should not wait for a sync: it writes staged
// bytes, reserves disk space and warms pages.
func (w *Writer) aheadLoop() {
	for {
		select {
		case <-w.stop:
			return
		case <-w.aheadBell:
		}
		if w.mode == Buffered || w.appended.Load()-w.written.Load() >= maxStagedBytes {
			_ = w.drain() // Err reports a failure
		}
		w.allocator.Prepare(w.appended.Load())
		w.warm()
	}
}

// Close stops the writer without syncing. No Append may follow or overlap it.
func (w *Writer) Close() error {
	close(w.stop)
	w.workers.Wait()
	w.releaseSegments()
	return w.allocator.Close()
}
