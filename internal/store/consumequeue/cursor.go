package consumequeue

import (
	"sort"

	"github.com/silo/silo/internal/record"
)

// cursorEntries is small, because recovery may hold a cursor for each of many thousands of queues.
const cursorEntries = 128

// Cursor reads single entries from one queue's files, and is fast when they are read in
// order. After an error it returns zero entries. Check Err once at the end.
type Cursor struct {
	files  *Files
	queue  record.Queue
	from   int64
	buffer Entries
	err    error
}

// Cursor returns a cursor on a queue's files.
func (f *Files) Cursor(q record.Queue) *Cursor { return &Cursor{files: f, queue: q} }

// CursorFailed reports whether any cursor on the files has an error.
func (f *Files) CursorFailed() bool { return f.cursorFailed.Load() }

// Err returns the first error.
func (c *Cursor) Err() error { return c.err }

// At returns the entry at offset.
func (c *Cursor) At(offset int64) Entry {
	if c.err != nil {
		return Entry{}
	}
	if offset < c.from || offset >= c.from+int64(c.buffer.Len()) {
		if c.buffer == nil {
			c.buffer = make(Entries, cursorEntries*EntrySize)
		}
		if c.buffer, c.err = c.files.Read(c.queue, offset, c.buffer[:cap(c.buffer)]); c.err != nil {
			c.files.cursorFailed.Store(true)
			return Entry{}
		}
		c.from = offset
	}
	return c.buffer.At(int(offset - c.from))
}

// Search returns the first offset in [from, to) for whose entry before returns false,
// or to if there is none. The entries for which before returns true must come first.
func (c *Cursor) Search(from, to int64, before func(Entry) bool) int64 {
	return from + int64(sort.Search(int(to-from), func(i int) bool { return !before(c.At(from + int64(i))) }))
}
