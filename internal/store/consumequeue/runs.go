package consumequeue

import "sync"

// A consumer asks for a few entries at a time, and a system call for each request would take
// a tenth of a read. So Queue.Read takes a run of entries from the file, and keeps it for the next
// requests. A run can't become stale: to change written entries, the set replaces the whole Queue.
const (
	runEntries = 256
	runSlots   = 256 // queues share them, which bounds the memory at 1.25 MiB
)

// run holds consecutive entries of the queue that has used it last.
type run struct {
	mu      sync.Mutex
	queue   *Queue
	from    int64
	entries Entries
	next    int64 // the offset after the queue's last request
}

// readWritten is Read for entries before written, which are in the files.
func (q *Queue) readWritten(offset, written int64, buffer Entries) (Entries, error) {
	buffer = buffer[:min(int64(len(buffer)), (written-offset)*EntrySize)]
	r := q.run
	if buffer.Len() > runEntries/2 || !r.mu.TryLock() { // its holder may be waiting for the disk
		return q.set.files.Read(q.Name, offset, buffer)
	}
	defer r.mu.Unlock()
	if r.queue != q {
		r.queue, r.entries, r.next = q, r.entries[:0], -1
	}
	inOrder := offset == r.next
	r.next = offset + int64(buffer.Len())
	if offset < r.from || r.next > r.from+int64(r.entries.Len()) {
		if !inOrder {
			return q.set.files.Read(q.Name, offset, buffer)
		}
		if r.entries == nil {
			r.entries = make(Entries, runEntries*EntrySize)
		}
		var err error
		r.from = offset
		if r.entries, err = q.set.files.Read(q.Name, offset, r.entries[:min(runEntries, written-offset)*EntrySize]); err != nil {
			r.entries = nil
			return nil, err
		}
	}
	buffer = buffer[:copy(buffer, r.entries[(offset-r.from)*EntrySize:])]
	if !r.entries.At(r.entries.Len() - 1).Present() {
		r.entries = r.entries[:0] // the file is short or missing, and may be put back
	}
	return buffer, nil
}
