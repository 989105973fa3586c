package consumequeue

import (
	"fmt"
	"sync"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/notify"
	"github.com/silo/silo/internal/record"
)

// Queue is one consume queue of an open store. Its older entries are in files, and its
// newest are in memory. It is safe for concurrent use.
//
// An entry is appended together with its record, which may be before the record is visible
// to readers. So readers pass in the end of the part of the log that they may see.
type Queue struct {
	Name record.Queue
	// Grown is notified by Append.
	Grown notify.Signal

	set        *Set
	topicGrown *notify.Signal // nil until the queue is in its set
	run        *run           // likewise
	claimed    int64

	mu      sync.Mutex
	min     int64
	written int64   // the files hold the entries before this offset
	tail    Entries // the entries from written on
	lost    record.Spans
	active  bool // the queue is in set.active
}

// Claim reserves and returns the offset of the next entry, which must then be appended.
// Only the appender calls it.
func (q *Queue) Claim() int64 {
	q.claimed++
	return q.claimed - 1
}

// Append adds an entry. Entries must be added in log order.
func (q *Queue) Append(entry Entry) {
	q.mu.Lock()
	q.tail = q.tail.Append(entry)
	q.unlockGrown(1)
}

// unlockGrown unlocks q.mu after n entries were added, counts them and wakes the readers.
func (q *Queue) unlockGrown(n int64) {
	activate := !q.active
	q.active = true
	q.mu.Unlock()
	if activate {
		q.set.activate(q)
	}
	q.set.unwritten.Add(n)
	q.Grown.Notify()
	q.topicGrown.Notify()
}

// Extent returns the queue's offsets, counting only the records before logEnd.
func (q *Queue) Extent(logEnd int64) Extent {
	q.mu.Lock()
	defer q.mu.Unlock()
	return Extent{Queue: q.Name, Min: q.min, Max: q.written + int64(q.tail.before(logEnd).Len()), Lost: q.lost}
}

// Read reads at least one entry from offset into buffer, and returns the entries that
// it read. offset must be below a Max that Extent has returned.
func (q *Queue) Read(offset int64, buffer Entries) (Entries, error) {
	q.mu.Lock()
	written := q.written
	if offset >= written {
		defer q.mu.Unlock()
		return buffer[:copy(buffer, q.tail[(offset-written)*EntrySize:])], nil
	}
	q.mu.Unlock()
	return q.readWritten(offset, written, buffer)
}

// Entry returns the entry at offset.
func (q *Queue) Entry(offset int64) (Entry, error) {
	entries, err := q.Read(offset, make(Entries, EntrySize))
	if err != nil {
		return Entry{}, err
	}
	return entries.At(0), nil
}

// Damage returns the error for an invalid entry.
func (q *Queue) Damage(offset int64, problem string) error {
	path, position := q.set.files.Place(q.Name, offset)
	return &fault.Corruption{
		File: path, Offset: position, Cure: fault.CureRepair,
		Reason: fmt.Sprintf("entry %d of queue %s %s", offset, q.Name, problem),
	}
}

// writeOut moves the entries that point before logEnd to the files, and reports whether
// the queue stays active. Calls must not overlap.
func (q *Queue) writeOut(logEnd int64) (active bool, err error) {
	q.mu.Lock()
	from, entries := q.written, q.tail.before(logEnd)
	// A busy queue keeps its buffer, so that appending allocates nothing. A queue that
	// has been idle since the previous call frees it.
	if len(q.tail) == 0 {
		q.tail, q.active = nil, false
	}
	active = q.active
	q.mu.Unlock()
	if len(entries) == 0 {
		return active, nil
	}

	if err := q.set.files.Write(q.Name, from, entries); err != nil {
		return true, err
	}
	q.mu.Lock()
	q.written += int64(entries.Len())
	rest := q.tail[len(entries):]
	if cap(q.tail) > 16*len(q.tail) {
		q.tail = append(Entries(nil), rest...)
	} else {
		q.tail = q.tail[:copy(q.tail, rest)]
	}
	q.mu.Unlock()
	q.set.unwritten.Add(-int64(entries.Len()))
	return true, nil
}
