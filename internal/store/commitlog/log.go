// Package commitlog reads, scans and appends to the commit log: the sequence of segment
// files that holds every message, and from which all other files are derived.
package commitlog

import (
	"encoding/binary"
	"math"
	"path/filepath"
	"sync/atomic"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/notify"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/segment"
	"github.com/silo/silo/internal/vfs"
)

var be = binary.BigEndian

// Log is the reading side of an open log. It is safe for concurrent use.
type Log struct {
	Segments *segment.Set
	// Grown is notified when End or Ready has advanced.
	Grown notify.Signal
	// Wrote is notified along with Grown, and also when Written has advanced.
	Wrote notify.Signal

	encoded    atomic.Pointer[Encoded]
	start, end atomic.Int64
	limit      atomic.Int64 // see Limit
	writer     *Writer      // nil in a read-only store
}

// Open returns the log that consists of the bytes in span, which recovery has checked.
func Open(segments *segment.Set, span record.Span, encoded record.Spans) *Log {
	l := &Log{Segments: segments}
	l.SetEncoded(encoded)
	l.start.Store(span.From)
	l.end.Store(span.To)
	l.limit.Store(math.MaxInt64)
	return l
}

// SetEncoded sets the parts of the log in which every record must have a whole-record CRC.
func (l *Log) SetEncoded(spans record.Spans) {
	encoded := EncodedIn(spans)
	l.encoded.Store(&encoded)
}

// ReportReach arranges for report to be called with the end of each new segment, after the
// segment's name is durable and before it gets a record. Call it before NewWriter. If the sync
// or report fails, other than for lack of space or descriptors, the writer stops.
func (l *Log) ReportReach(report func(end int64) error) {
	segments := l.Segments
	segments.BeforeFirstOpen(l.End(), func(start int64) error {
		path, err := segments.Locate(start)
		if err != nil {
			return err
		}
		err = fault.SyncFailed(segments.FS.SyncDir(filepath.Dir(path)))
		if err == nil {
			err = report(start + segments.Size)
		}
		if err == nil || fault.Shortage(err) {
			return err
		}
		return l.writer.fail(err)
	})
}

// Start returns the offset of the oldest byte.
func (l *Log) Start() int64 { return l.start.Load() }

// Expire advances the log's start. It never moves it back.
func (l *Log) Expire(start int64) {
	for old := l.Start(); old < start && !l.start.CompareAndSwap(old, start); {
		old = l.Start()
	}
}

// NoticeExpiry advances the start of a read-only log past the segments that another
// process has removed.
func (l *Log) NoticeExpiry() {
	if l.writer != nil {
		return
	}
	if files, _, err := segment.List(l.Segments.FS, l.Segments.Dirs...); err == nil && len(files) > 0 {
		l.Expire(files[0].Start)
	}
}

// End returns the offset up to which readers may see the log.
func (l *Log) End() int64 {
	// Ready comes first: a limit is set before the records that it hides are appended.
	ready := l.Ready()
	return min(ready, l.limit.Load())
}

// Ready is End without the limit.
func (l *Log) Ready() int64 { return l.end.Load() }

// Written is Ready, but in Sync mode it includes the records whose sync is under way.
// A power cut can take those away. The log must be writable.
func (l *Log) Written() int64 {
	return max(l.Ready(), min(l.writer.written.Load(), l.writer.published.Load()))
}

// Limit hides the log from readers beyond a record boundary, which must not be before End.
func (l *Log) Limit(offset int64) {
	if l.limit.Swap(offset) != offset {
		l.notify()
	}
}

func (l *Log) notify() {
	l.Grown.Notify()
	l.Wrote.Notify()
}

// Damage returns the error for bad bytes at a log offset.
func Damage(layout segment.Layout, offset int64, cause error) *fault.Corruption {
	return &fault.Corruption{File: layout.Path(offset), Offset: offset % layout.Size, Reason: cause.Error(), Cure: fault.CureRepair}
}

// readError returns the error for a failed read at offset: ErrExpired if the offset has
// expired, damage if its segment is missing, and otherwise err.
func (l *Log) readError(offset int64, err error) error {
	if vfs.Missing(err) {
		l.NoticeExpiry()
	}
	switch {
	case offset < l.Start():
		return fault.New(fault.ErrExpired, "log offset %d has expired; the log now starts at %d", offset, l.Start())
	case vfs.Missing(err):
		return Damage(l.Segments.Layout, offset, ErrMissing)
	}
	return err
}

// EnsureWritten writes staged bytes, if necessary, so that the files hold the log up to end.
func (l *Log) EnsureWritten(end int64) error {
	if l.writer != nil && l.writer.written.Load() < end {
		return l.writer.drain()
	}
	return nil
}

// Scan calls visit for each record in [from, to), until visit returns false. from must
// be a record boundary, and to must not exceed Written. A record is valid only during the
// call. Scan returns the offset at which to continue.
func (l *Log) Scan(scanner *Scanner, from, to int64, visit func(record.Record) bool) (int64, error) {
	if err := l.EnsureWritten(to); err != nil {
		return from, err
	}
	next, gap, err := l.scan(scanner, from, to, visit)
	if gap != nil {
		err = l.readError(next, Damage(l.Segments.Layout, gap.From, gap.Cause))
	}
	return next, err
}

// ScanLive is like Scan, for a log that another process is writing. It stops without an
// error at the first offset that does not hold a whole record yet.
func (l *Log) ScanLive(scanner *Scanner, from int64, visit func(record.Record) bool) (int64, error) {
	next, err := l.Scan(scanner, from, l.End(), visit)
	if err != nil || next < l.End() || from < next {
		return next, err
	}
	if err := l.Segments.Stat(next); err != nil {
		l.NoticeExpiry()
		if next < l.Start() {
			return next, l.readError(next, nil)
		}
		return next, vfs.IgnoreMissing(err)
	}
	next, _, err = l.scan(scanner, next, l.Segments.Floor(next)+l.Segments.Size, visit)
	return next, err
}

func (l *Log) scan(scanner *Scanner, from, to int64, visit func(record.Record) bool) (next int64, gap *Gap, err error) {
	scanner.Encoded, scanner.StopAtGap = *l.encoded.Load(), true
	for more := true; more && from < to; {
		start := l.Segments.Floor(from)
		if start < l.Start() {
			return from, nil, l.readError(from, nil)
		}
		handle, err := l.Segments.Acquire(start)
		if err != nil {
			return from, nil, l.readError(from, err)
		}
		end := start + l.Segments.Size
		closed, err := scanner.Scan(LogFile{File: handle, Base: start, SegmentEnd: end}, from, min(to, end), func(item Item) bool {
			gap = item.Gap
			from += int64(len(item.Record))
			more = gap == nil && visit(item.Record)
			return more
		})
		handle.Release()
		if err != nil {
			return from, nil, err
		}
		if closed {
			from = end
		}
	}
	return from, gap, nil
}
