package commitlog

import (
	"errors"
	"fmt"

	"github.com/silo/silo/internal/prefetch"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/segment"
	"github.com/silo/silo/internal/vfs"
)

// recentBytes is how much of the log's end is read through the mapping. Older records are
// probably not in the page cache, and a page fault reads far more from disk than pread does.
const recentBytes = 4 << 30

// ErrNoRecord means that no record starts at the requested offset. The reader can't
// tell whether the log is damaged or the offset is wrong.
var ErrNoRecord = errors.New("no record of that size starts there")

// Reader reads and checks single records. It keeps segments open until Release, and is
// not safe for concurrent use.
type Reader struct {
	log    *Log
	lend   bool
	reuse  bool
	buffer []byte

	start  int64
	handle *segment.Handle
	held   []*segment.Handle // earlier segments, which returned records still point into
}

// Reader returns a reader whose records belong to the caller.
func (l *Log) Reader() Reader { return Reader{log: l} }

// Lender returns a reader whose records may point into a mapping. They are valid until
// Release, and may be read only inside vfs.Guard.
func (l *Log) Lender() Reader { return Reader{log: l, lend: true} }

// Reuser returns a reader whose records are valid until its next Read.
func (l *Log) Reuser() Reader { return Reader{log: l, reuse: true} }

// Expect tells the reader the total size of the next records, so that they share one allocation.
func (r *Reader) Expect(size int) {
	if !r.lend {
		r.buffer = make([]byte, min(size, trustedRecordBytes))
	}
}

// Prefetch starts to load the first bytes of a record into the CPU's cache. A queue's records
// lie far apart, so a reader would otherwise wait for memory at each of them.
func (r *Reader) Prefetch(offset int64, size int) {
	if r.handle == nil && offset >= r.log.Start() && offset < r.log.End() {
		_ = r.seek(offset, 0) // Read reports an error
	}
	if r.handle != nil && offset >= r.start && offset < r.start+r.log.Segments.Size {
		data := r.handle.Mapping.Bytes()[offset-r.start:]
		prefetch.Bytes(data[:min(len(data), max(size, 0))])
	}
}

// Release releases the segments that the reader has open.
func (r *Reader) Release() {
	if r.handle != nil {
		r.handle.Release()
	}
	for _, handle := range r.held {
		handle.Release()
	}
	r.handle, r.held = nil, nil
}

// Read returns the record at offset. size is its size, or 0 if that is not known.
func (r *Reader) Read(offset int64, size int) (record.Record, error) {
	found, err := r.read(offset, size, true)
	if err != nil && errors.Is(err, vfs.ErrFault) {
		found, err = r.readAfterFault(offset, size)
	}
	if err != nil {
		return nil, r.log.readError(offset, err)
	}
	return found, nil
}

// readAfterFault finds the cause of a memory fault, which the fault itself does not report. Only a
// short file is damage. If the disk is failing, a plain read returns the disk's own error.
func (r *Reader) readAfterFault(offset int64, size int) (record.Record, error) {
	if length, err := r.handle.Size(); err != nil {
		return nil, err
	} else if length < r.log.Segments.Size {
		return nil, Damage(r.log.Segments.Layout, offset, errShortened)
	}
	return r.read(offset, size, false)
}

func (r *Reader) read(offset int64, size int, mayMap bool) (found record.Record, err error) {
	end := r.log.End()
	if offset < r.log.Start() || offset > end-record.MinSize {
		return nil, ErrNoRecord
	}
	if err := r.seek(offset, end); err != nil {
		return nil, err
	}
	room := min(end, r.start+r.log.Segments.Size) - offset
	mapped := mayMap && end-offset <= recentBytes
	if size == 0 || size > trustedRecordBytes {
		if size, err = r.readSize(offset, size, room, mapped); err != nil {
			return nil, err
		}
	}
	if size < record.MinSize || int64(size) > room {
		return nil, ErrNoRecord
	}
	if size > trustedRecordBytes {
		if err := r.checkLarge(offset, size); err != nil {
			return nil, err
		}
	}
	err = vfs.Guard(func() error {
		data, err := r.fetch(offset, size, mapped)
		if err != nil {
			return err
		}
		var cause error
		if found, cause = record.Parse(data); cause != nil || len(found) != size {
			return ErrNoRecord
		}
		sealed, cause := check(found, offset, *r.log.encoded.Load())
		if cause == nil && !sealed && found.EndsInNUL() {
			var next [record.BlankSize]byte
			if err := vfs.ReadPadded(r.handle, next[:], offset-r.start+int64(size)); err != nil {
				return err
			}
			if vfs.IsZero(next[:]) {
				cause = record.ErrTorn
			}
		}
		if cause != nil {
			return Damage(r.log.Segments.Layout, offset, cause)
		}
		return nil
	})
	return found, err
}

func (r *Reader) seek(offset, end int64) (err error) {
	if r.handle == nil || offset < r.start || offset >= r.start+r.log.Segments.Size {
		if r.lend && r.handle != nil {
			r.held = append(r.held, r.handle)
		} else {
			r.Release()
		}
		r.start = r.log.Segments.Floor(offset)
		if r.handle, err = r.log.Segments.Acquire(r.start); err != nil {
			return err
		}
	}
	// Only whole records are written to the files, so a record is there if its first byte is.
	return r.log.EnsureWritten(min(offset+1, end))
}

// readSize returns the size in the record's head. It must equal expected, unless that is 0.
func (r *Reader) readSize(offset int64, expected int, room int64, mapped bool) (size int, err error) {
	err = vfs.Guard(func() error {
		var space [record.MaxHeadSize]byte
		head := space[:min(room, record.MaxHeadSize)]
		if mapped {
			copy(head, r.handle.Mapping.Bytes()[offset-r.start:])
		} else if err := vfs.ReadPadded(r.handle, head, offset-r.start); err != nil {
			return err
		}
		var cause error
		if size, _, cause = record.Extent(head); cause != nil || !record.NamesOffset(head, offset) || expected != 0 && size != expected {
			return ErrNoRecord
		}
		return nil
	})
	return size, err
}

// checkLarge checks a large record in pieces, before memory is allocated for all of it.
func (r *Reader) checkLarge(offset int64, size int) error {
	scanner := Scanner{source: LogFile{File: r.handle, Base: r.start}, limit: offset + int64(size)}
	head, err := scanner.bytesAt(offset, record.MaxHeadSize)
	if err != nil {
		return err
	}
	claimed, bodyEnd, cause := record.Extent(head)
	if cause != nil || claimed != size {
		return ErrNoRecord
	}
	if cause, err = scanner.checkLarge(offset, head, size, bodyEnd); errors.Is(cause, record.ErrFields) {
		return ErrNoRecord
	} else if cause != nil {
		return Damage(r.log.Segments.Layout, offset, cause)
	}
	return err
}

func (r *Reader) fetch(offset int64, size int, mapped bool) ([]byte, error) {
	var inMapping []byte
	if mapped {
		inMapping = r.handle.Mapping.Bytes()[offset-r.start:][:size]
		if r.lend {
			return inMapping, nil
		}
	}
	if len(r.buffer) < size {
		r.buffer = make([]byte, size)
	}
	data := r.buffer[:size:size]
	if !r.reuse {
		r.buffer = r.buffer[size:]
	}
	if mapped {
		copy(data, inMapping)
		return data, nil
	}
	return data, vfs.ReadPadded(r.handle, data, offset-r.start)
}

// AsDamage turns ErrNoRecord into a damage error. Use it when offset came from the
// store's own data, which pointer names. It returns any other error unchanged.
func (l *Log) AsDamage(err error, offset int64, pointer string) error {
	if !errors.Is(err, ErrNoRecord) {
		return err
	}
	cause := fmt.Errorf("%s points at log offset %d, but its record is not there", pointer, offset)
	return Damage(l.Segments.Layout, max(offset, 0), cause)
}
