package commitlog

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/segment"
	"github.com/silo/silo/internal/vfs"
)

var errShortened = errors.New("the file was shortened while the store was open")

// stage holds appended bytes that are not in the files yet.
type stage struct {
	data []byte
	runs []record.Span // the log offsets that data is for, in order
}

func (s *stage) add(p []byte, offset int64) {
	if len(p) == 0 {
		return
	}
	if n := len(s.runs); n == 0 || s.runs[n-1].To != offset {
		s.runs = append(s.runs, record.Span{From: offset, To: offset})
	}
	s.runs[len(s.runs)-1].To += int64(len(p))
	s.data = append(s.data, p...)
}

// reset empties the stage. It keeps the buffer, unless the buffer grew for a burst that is over.
func (s *stage) reset() {
	if cap(s.data) > keptStageBytes && len(s.data) < cap(s.data)/64 {
		s.data = nil
	}
	s.data, s.runs = s.data[:0], s.runs[:0]
}

// drain writes the staged bytes to the files.
func (w *Writer) drain() error {
	w.drainMu.Lock()
	defer w.drainMu.Unlock()
	defer w.drained.Notify()
	for target := w.appended.Load(); w.written.Load() < target; {
		if err := w.Failure(); err != nil {
			return err
		}
		if len(w.draining.runs) == 0 {
			w.mu.Lock()
			w.staged, w.draining = w.draining, w.staged
			w.mu.Unlock()
		}
		if err := w.writeRuns(); err != nil {
			if err = w.pauseOrFail(err); fault.Shortage(err) {
				w.shortage.Store(&err)
			}
			return err
		}
		w.written.Store(w.draining.runs[len(w.draining.runs)-1].To)
		w.draining.reset()
		w.shortage.Store(nil)
		w.log.Wrote.Notify()
	}
	return nil
}

func (w *Writer) writeRuns() error {
	data := w.draining.data
	for _, run := range w.draining.runs {
		if err := w.eachSegment(run, func(handle *segment.Handle, from, to int64) error {
			_, err := handle.WriteAt(data[:to-from], from)
			data = data[to-from:]
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

// eachSegment calls use for each segment that span overlaps, with the file positions of
// the overlap.
func (w *Writer) eachSegment(span record.Span, use func(handle *segment.Handle, from, to int64) error) error {
	segments := w.log.Segments
	for at := span.From; at < span.To; {
		start := segments.Floor(at)
		handle, err := segments.Acquire(start)
		if err != nil {
			return err
		}
		end := min(span.To, start+segments.Size)
		err = use(handle, at-start, end-start)
		handle.Release()
		if err != nil {
			return err
		}
		at = end
	}
	return nil
}

// syncGroup is the set of waiters that share one sync.
type syncGroup struct {
	end  int64 // set when the sync begins
	size int   // guarded by Writer.mu
	done chan struct{}
	err  error // set before done is closed
}

func newSyncGroup() *syncGroup { return &syncGroup{done: make(chan struct{})} }

// RequestSync asks for a sync of everything appended so far, and does not wait for it.
func (w *Writer) RequestSync() { w.syncBell.Ring() }

// WaitSynced waits until the log is durable up to end, which must have been appended. A
// timeout of 0 means no timeout.
func (w *Writer) WaitSynced(ctx context.Context, end int64, timeout time.Duration) error {
	w.mu.Lock()
	if w.synced.Load() >= end {
		w.mu.Unlock()
		return nil
	}
	group := w.syncing
	if group == nil || group.end < end {
		group = w.next
		w.syncBell.Ring()
	}
	group.size++
	w.mu.Unlock()

	var expired <-chan struct{}
	if timeout > 0 {
		expired = w.timeouts.After(timeout)
	}
	var err error
	select {
	case <-group.done:
		return group.err
	case <-w.stop:
		err = fault.ErrClosed
	case <-ctx.Done():
		err = context.Cause(ctx)
	case <-expired:
		err = fmt.Errorf("the disk has not synced the log within %v: %w", timeout, context.DeadlineExceeded)
	}
	if w.synced.Load() >= end {
		return nil
	}
	return err
}

func (w *Writer) syncLoop() {
	for woken := 0; ; {
		select {
		case <-w.stop:
			return
		case <-w.syncBell:
		}
		// Yield, so that the writers that the last sync has just woken can join this
		// one. With a single writer, yielding would only wake another thread.
		if woken > 1 {
			runtime.Gosched()
		}

		w.mu.Lock()
		group := w.next
		group.end = w.published.Load()
		w.syncing, w.next = group, newSyncGroup()
		w.mu.Unlock()

		group.err = w.syncUpTo(group.end)

		w.mu.Lock()
		if group.err == nil {
			// Make the bytes readable first: a put that sees its sync finish may read at once.
			if w.mode == Sync {
				w.log.end.Store(group.end)
			}
			w.synced.Store(group.end)
		}
		w.syncing, woken = nil, group.size+w.next.size
		w.mu.Unlock()
		close(group.done)
		w.log.notify()
	}
}

// syncUpTo makes the log durable up to end. It is safe to call again after a shortage:
// if a file or directory could not be opened, then no sync of it has failed.
func (w *Writer) syncUpTo(end int64) error {
	if err := w.Failure(); err != nil {
		return err
	}
	if err := w.rewriteTail(); err != nil {
		return w.pauseOrFail(err)
	}
	if err := w.drain(); err != nil {
		return err
	}
	segments := w.log.Segments
	if err := w.eachSegment(record.Span{From: w.synced.Load(), To: end}, func(handle *segment.Handle, from, to int64) error {
		// The kernel write-protects each mapped page that it writes back, and interrupts the
		// appending core once per page. Detaching the pages together costs one interrupt.
		if w.mode == Async && to-from >= detachBytes {
			handle.Mapping.Detach(from, to-from)
		}
		began := time.Now()
		if err := handle.Sync(); err != nil {
			return w.fail(err)
		}
		w.SyncTimes.Observe(time.Since(began))
		return nil
	}); err != nil {
		return w.pauseOrFail(err)
	}
	if err := w.checkLengths(record.Span{From: w.synced.Load(), To: end}); err != nil {
		return w.pauseOrFail(err)
	}
	var last string
	for start := segments.Floor(max(w.namesUpTo, w.log.Start()) + segments.Size - 1); start < end; start += segments.Size {
		path, err := segments.Locate(start)
		if err != nil {
			return w.pauseOrFail(err)
		}
		if dir := filepath.Dir(path); dir != last {
			if err := segments.FS.SyncDir(dir); err != nil {
				return w.pauseOrFail(fault.SyncFailed(err))
			}
			last = dir
		}
	}
	w.namesUpTo = end
	return nil
}

// checkLengths returns an error if a segment has been shortened. Writing to such a segment
// succeeds, and so does the sync, but the acknowledged records would then lie behind a hole.
func (w *Writer) checkLengths(span record.Span) error {
	segments := w.log.Segments
	start := segments.Floor(span.From)
	return w.eachSegment(span, func(handle *segment.Handle, _, _ int64) error {
		length, err := handle.Size()
		if err == nil && length < segments.Size {
			return Damage(segments.Layout, start+length, errShortened)
		}
		start += segments.Size
		return err
	})
}

// Rewrite writes part of a segment over itself. After a failed sync, the page cache
// treats unwritten bytes as if they were on disk, so no later sync would write them.
func Rewrite(file vfs.File, from, to int64) error {
	return vfs.Copy(file, from, file, from, to-from, make([]byte, min(to-from, maxWindowBytes)))
}

// rewriteTail rewrites the records that recovery kept past the mark, in case the
// previous writer stopped because a sync failed.
func (w *Writer) rewriteTail() error {
	if w.recoveredTail.From >= w.recoveredTail.To {
		return nil
	}
	if err := w.eachSegment(w.recoveredTail, func(handle *segment.Handle, from, to int64) error { return Rewrite(handle, from, to) }); err != nil {
		return err
	}
	// The kernel may have dropped unwritten pages since recovery read them, so check
	// the records again. The pages are dirty at this point, and can't be dropped.
	if _, err := w.log.Scan(new(Scanner), w.recoveredTail.From, w.recoveredTail.To, func(record.Record) bool { return true }); err != nil {
		return err
	}
	w.recoveredTail = record.Span{}
	return nil
}
