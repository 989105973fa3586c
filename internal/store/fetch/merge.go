package fetch

import (
	"container/heap"
	"math"
	"math/rand/v2"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/consumequeue"
)

// The queues of a merge share bufferedEntries, and each reads between the other two at once.
const bufferedEntries, minEntriesPerRead, maxEntriesPerRead = 1 << 16, 4, 256

// Place is an entry of a queue, and its offset there.
type Place struct {
	Queue  *consumequeue.Queue
	Offset int64
	consumequeue.Entry
}

// Merge goes through the entries of several queues in log order, or in its reverse. So one
// log offset says how far it has come in all of them. It leaves out the lost offsets. It is
// not safe for concurrent use.
type Merge struct {
	fetcher Fetcher
	report  func(error)
	lanes   lanes
	span    record.Span
}

// A lane is what is left of one queue in a merge.
type lane struct {
	consumequeue.Extent
	head    Place
	buffer  consumequeue.Entries
	entries consumequeue.Entries // those from the offset first on
	first   int64
	damaged bool // that has been reported
}

// lanes is a heap, whose top has the next entry.
type lanes struct {
	all      []*lane
	backward bool
}

func (h *lanes) Len() int      { return len(h.all) }
func (h *lanes) Swap(i, j int) { h.all[i], h.all[j] = h.all[j], h.all[i] }
func (h *lanes) Push(x any)    { h.all = append(h.all, x.(*lane)) }
func (h *lanes) Pop() any      { h.all = h.all[:len(h.all)-1]; return nil }
func (h *lanes) Less(i, j int) bool {
	return h.all[i].head.LogOffset < h.all[j].head.LogOffset != h.backward
}

// Merge returns a merge of parts of queues, which is ready once it has been started. It
// calls report for entries that it leaves out because they can't be read.
func (f Fetcher) Merge(extents []consumequeue.Extent, report func(error)) *Merge {
	m := &Merge{fetcher: f, report: report}
	share := min(max(bufferedEntries/max(len(extents), 1), minEntriesPerRead), maxEntriesPerRead)
	for _, extent := range extents {
		if queue := f.Queues.Get(extent.Queue); queue != nil && extent.Min < extent.Max {
			buffer := make(consumequeue.Entries, min(int64(share), extent.Max-extent.Min)*consumequeue.EntrySize)
			m.lanes.all = append(m.lanes.all, &lane{Extent: extent, head: Place{Queue: queue}, buffer: buffer})
		}
	}
	return m
}

// Divide returns the log offset in span that divides the entries that early accepts from the
// later ones. Call it before Start. It asks early about few entries, however many queues
// there are: each answer holds for all queues, and they are searched in random order.
func (m *Merge) Divide(span record.Span, early func(Place) bool) int64 {
	for _, i := range rand.Perm(len(m.lanes.all)) {
		m.seek(m.lanes.all[i], func(p Place) bool {
			if p.LogOffset >= span.From && p.LogOffset < span.To {
				if early(p) {
					span.From = p.LogOffset + 1
				} else {
					span.To = p.LogOffset
				}
			}
			return p.LogOffset < span.From
		})
	}
	return span.To
}

// Start limits the merge to the records that start in a span of the log. It returns the
// offsets in there that a repair has found lost, as extents.
func (m *Merge) Start(span record.Span, backward bool) (lost []consumequeue.Extent) {
	all := m.lanes.all
	m.span, m.lanes = span, lanes{backward: backward}
	for _, l := range all {
		if span.From > m.fetcher.Log.Start() {
			l.Min = m.seek(l, func(p Place) bool { return p.LogOffset < span.From })
		}
		end := m.seek(l, func(p Place) bool { return p.LogOffset < span.To })
		for _, gap := range l.Lost.Clip(l.Min, l.Max) {
			if gap.From <= end {
				lost = append(lost, consumequeue.Extent{Queue: l.Queue, Min: gap.From, Max: gap.To})
			}
		}
		l.Max = end
		if m.loadHead(l) {
			m.lanes.all = append(m.lanes.all, l)
		}
	}
	heap.Init(&m.lanes)
	return lost
}

// Head returns the next entry, if there is one.
func (m *Merge) Head() (Place, bool) {
	if m.lanes.Len() == 0 {
		return Place{}, false
	}
	return m.lanes.all[0].head, true
}

// Advance moves past the head.
func (m *Merge) Advance() {
	l := m.lanes.all[0]
	if m.lanes.backward {
		l.Max, m.span.To = l.head.Offset, l.head.LogOffset
	} else {
		l.Min, m.span.From = l.head.Offset+1, l.head.LogOffset+1
	}
	if m.loadHead(l) {
		heap.Fix(&m.lanes, 0)
	} else {
		heap.Pop(&m.lanes)
	}
}

// Rest returns the span with which another merge goes on from here, and how many entries are in it.
func (m *Merge) Rest() (span record.Span, entries int64) {
	for _, l := range m.lanes.all {
		entries += l.Max - l.Min - l.Lost.Clip(l.Min, l.Max).Len()
	}
	return m.span, entries
}

// loadHead reports whether the lane has another entry.
func (m *Merge) loadHead(l *lane) bool {
	head, found := m.firstIn(l, record.Span{From: l.Min, To: l.Max}, m.lanes.backward, m.span)
	if found {
		l.head = head
	}
	return found
}

// seek returns the offset after the lane's last entry that early accepts.
func (m *Merge) seek(l *lane, early func(Place) bool) int64 {
	from, to := l.Min, l.Max
	for probes := 0; from < to; probes++ {
		middle := from + (to-from)/2
		switch probes { // most queues lie on one side
		case 0:
			middle = to - 1
		case 1:
			middle = from
		}
		p, found := m.firstIn(l, record.Span{From: middle, To: to}, false, record.Span{To: math.MaxInt64})
		if found && early(p) {
			from = p.Offset + 1
		} else {
			to = middle
		}
	}
	return from
}

// firstIn returns the first intact entry among some offsets or, if backward is set, the last.
// An entry that points outside of log is damaged.
func (m *Merge) firstIn(l *lane, offsets record.Span, backward bool, log record.Span) (Place, bool) {
	queue := l.head.Queue
	for offsets.From < offsets.To {
		offset := offsets.From
		if backward {
			offset = offsets.To - 1
		}
		skipped, isLost := l.Lost.Find(offset)
		if !isLost {
			entry, err := l.entry(offset, backward)
			if err == nil && entry.Present() && entry != consumequeue.Filler && entry.LogOffset >= log.From && entry.LogOffset < min(log.To, m.fetcher.Log.End()) {
				return Place{queue, offset, entry}, true
			}
			skipped = m.skip(l, offset, err)
		}
		if backward {
			offsets.To = skipped.From
		} else {
			offsets.From = skipped.To
		}
	}
	return Place{}, false
}

// skip reports an entry that can't be used, and returns the offsets to pass over with it.
func (m *Merge) skip(l *lane, offset int64, cause error) record.Span {
	queue, all := l.head.Queue, record.Span{From: l.Min, To: l.Max}
	if m.fetcher.Queues.Get(queue.Name) != queue {
		m.report(fault.New(fault.ErrExpired, "the topic %s has been deleted meanwhile", queue.Name.Topic))
		return all
	} else if start := queue.Extent(0).Min; offset < start {
		m.report(fault.New(fault.ErrExpired, "the messages of queue %s before offset %d have expired meanwhile", queue.Name, start))
		return record.Span{From: l.Min, To: start}
	} else if cause != nil {
		m.report(cause)
		return all
	} else if !l.damaged {
		l.damaged = true
		m.report(queue.Damage(offset, "is missing or out of order, and so may be others"))
	}
	return record.Span{From: offset, To: offset + 1}
}

// entry returns the entry at an offset that is not lost. It reads ahead in the direction of travel.
func (l *lane) entry(offset int64, backward bool) (consumequeue.Entry, error) {
	if offset < l.first || offset >= l.first+int64(l.entries.Len()) {
		from, to := offset, min(offset+int64(l.buffer.Len()), l.Max)
		if backward {
			from, to = max(offset+1-int64(l.buffer.Len()), l.Min), offset+1
		}
		for _, lost := range l.Lost.Clip(from, to) { // their files may not exist
			if lost.From < offset {
				from = lost.To
			} else {
				to = min(to, lost.From)
			}
		}
		// A read ends with its file.
		for l.first, l.entries = from, nil; offset >= l.first+int64(l.entries.Len()); {
			l.first += int64(l.entries.Len())
			var err error
			if l.entries, err = l.head.Queue.Read(l.first, l.buffer[:(to-l.first)*consumequeue.EntrySize]); err != nil {
				l.entries = nil
				return consumequeue.Entry{}, err
			}
		}
	}
	return l.entries.At(int(offset - l.first)), nil
}
