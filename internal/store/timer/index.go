package timer

import (
	"context"
	"maps"
	"slices"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/commitlog"
	"github.com/silo/silo/internal/store/consumequeue"
)

// index says which timers wait. It is what a snapshot holds.
type index struct {
	Next  int64           // the first offset of the timer queue that has not been read
	Pages map[int64]*page // by number; only those in which a timer waits
	Open  []byte          // the encoded entries of Next's page, which has no file yet
	// Swept is the log offset of the last deletion of a topic whose timers have been ended.
	Swept int64
}

const entriesPerRead = 256

// The methods in this file need the lock.

func (s *Service) waits(offset int64) bool {
	p := s.index.Pages[offset/pageSize]
	return offset >= 0 && p != nil && p.waits(offset)
}

// end ends a timer, if it waits.
func (s *Service) end(offset int64) {
	if !s.waits(offset) {
		return
	}
	p := s.index.Pages[offset/pageSize]
	p.flip(offset)
	p.Count--
	s.ended.Add(1)
	if p.Count == 0 {
		delete(s.index.Pages, p.Number)
		s.strayFiles = true
	}
}

// add adds the timer at index.Next.
func (s *Service) add(e entry) {
	p := s.index.Pages[e.offset/pageSize]
	if p == nil {
		p = newPage(e.offset / pageSize)
		s.index.Pages[p.Number] = p
	}
	p.flip(e.offset)
	p.Count, p.Earliest, p.Kinds = p.Count+1, min(p.Earliest, e.due), p.Kinds|e.kind
	s.index.Open = e.appendTo(s.index.Open)
	s.schedule.add(e)
	s.advance(e.offset + 1)
}

// skipTo passes over offsets at which no timer waits.
func (s *Service) skipTo(next int64) {
	s.ended.Add(next - s.index.Next)
	s.advance(next)
}

// advance moves index.Next, and writes the file of the page that it leaves.
func (s *Service) advance(next int64) {
	number := s.index.Next / pageSize
	s.index.Next = next
	if next/pageSize == number {
		return
	}
	if p := s.index.Pages[number]; p != nil {
		s.entries = p.decode(s.entries[:0], s.index.Open)
		s.writePage(p, s.entries)
		s.schedule.unload(p, s.waits)
	}
	s.index.Open = s.index.Open[:0]
}

func (s *Service) writePage(p *page, entries []entry) {
	if err := s.files.write(p, entries); err != nil {
		s.Logger.Warn("a file of timers can't be written, so they will be read from the log", "error", err)
	}
}

// pages returns the pages in order.
func (s *Service) pages() []int64 { return slices.Sorted(maps.Keys(s.index.Pages)) }

// load returns the waiting timers of a page, sorted by due time. They are valid until the
// next call of load or read. changed is set if it has rebuilt the page's file with other
// entries, which the page's items in the schedule may no longer fit.
func (s *Service) load(p *page) (entries []entry, changed bool, err error) {
	sum := p.Sum
	if p.Number == s.index.Next/pageSize {
		s.entries = p.decode(s.entries[:0], s.index.Open)
		slices.SortFunc(s.entries, byDue)
	} else if data, err := s.files.read(p); data != nil {
		s.entries = p.decode(s.entries[:0], data)
	} else if fault.Shortage(err) {
		return nil, false, err
	} else if err := s.rebuild(p); err != nil {
		return nil, false, err
	}
	p.Earliest, p.Kinds = s.entries[0].due, 0
	for _, e := range s.entries {
		p.Kinds |= e.kind
	}
	return s.entries, p.Sum != sum, nil
}

// rebuild makes a page's file again, and leaves its entries in s.entries.
func (s *Service) rebuild(p *page) error {
	reader := s.Log.Reuser()
	defer reader.Release()
	s.entries = s.entries[:0]
	for offset := p.first(); offset < p.first()+pageSize; offset++ {
		if !p.waits(offset) {
			continue
		}
		e := unreadable(offset)
		if r, err := s.recordOf(&reader, e); err == nil {
			e = entryOf(r)
		} else if fault.Shortage(err) {
			return err
		}
		s.entries = append(s.entries, e)
	}
	s.writePage(p, s.entries)
	return nil
}

// recordOf reads a timer's record.
func (s *Service) recordOf(reader *commitlog.Reader, e entry) (record.Record, error) {
	queue := s.Queues.Get(record.TimerQueue)
	if queue == nil || e.offset < queue.Extent(0).Min {
		return nil, fault.New(fault.ErrExpired, "the timer at offset %d of its queue has expired", e.offset)
	}
	at := consumequeue.Entry{LogOffset: e.logOffset, Size: e.size}
	if !e.known() {
		var err error
		if at, err = queue.Entry(e.offset); err != nil {
			return nil, err
		}
	}
	return s.Of(reader, queue, e.offset, at)
}

// read adds the timers that have been put since the last call: at most limit of them, and
// only those before a log offset. It reports whether there may be more.
func (s *Service) read(ctx context.Context, logEnd int64, limit int64) (more bool, err error) {
	queue := s.Queues.Get(record.TimerQueue)
	if queue == nil {
		return false, nil
	}
	reader := s.Log.Reuser()
	defer reader.Release()
	var buffer [entriesPerRead * consumequeue.EntrySize]byte
	extent := queue.Extent(logEnd)
	s.skipTo(max(s.index.Next, extent.Min))
	for start := s.index.Next; s.index.Next < extent.Max; {
		if s.index.Next-start >= limit {
			return true, nil
		} else if ctx.Err() != nil {
			return false, context.Cause(ctx)
		}
		entries, err := queue.Read(s.index.Next, buffer[:min(extent.Max-s.index.Next, entriesPerRead)*consumequeue.EntrySize])
		if err != nil {
			return false, err
		}
		for i := range entries.Len() {
			offset := s.index.Next
			if extent.Lost.Contains(offset) {
				s.skipTo(offset + 1)
				continue
			}
			switch r, err := s.Of(&reader, queue, offset, entries.At(i)); {
			case fault.Shortage(err):
				return false, err
			case err != nil:
				s.add(unreadable(offset))
			case r.LogOffset() >= logEnd:
				return false, nil
			case isRecall(r):
				s.skipTo(offset + 1)
			default:
				s.addUnlessCovered(entryOf(r))
			}
		}
	}
	return false, nil
}

func (s *Service) addUnlessCovered(e entry) {
	if s.covered.Covers(e.offset, e.due) {
		s.skipTo(e.offset + 1)
	} else {
		s.add(e)
	}
}

// readAll adds all the timers that readers can see.
func (s *Service) readAll(ctx context.Context) error {
	_, err := s.read(ctx, s.Log.End(), unlimited)
	return err
}

// endMissing ends the timers whose records a repair has reported lost, or another program has removed.
func (s *Service) endMissing() {
	_, extent := s.Extent(record.TimerQueue)
	for _, gone := range append(record.Spans{{From: 0, To: extent.Min}}, extent.Lost...) {
		for _, p := range s.index.Pages {
			for offset := max(gone.From, p.first()); offset < min(gone.To, p.first()+pageSize); offset++ {
				s.end(offset)
			}
		}
	}
}
