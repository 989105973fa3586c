package timer

import (
	"container/heap"
	"slices"
)

// An item is a timer in the schedule, or stands for the timers of a page that are not in it.
type item struct {
	entry
	at       int64 // when to act: the due time, or later after a failed read
	failures uint8
	// restOfPage is set if the item stands for the timers of its page from entry on.
	restOfPage bool
	// behind is the rest of a window. Its timers enter the heap one by one, which keeps that small.
	behind []entry
}

// schedule is a heap of what a master does next. It holds the timers of the open page, and
// up to a window of each other page. A timer that has ended stays in it until it is due.
type schedule struct {
	items   []item
	running bool // if not, it stays empty
}

func (s *schedule) Len() int { return len(s.items) }
func (s *schedule) Less(i, j int) bool {
	a, b := &s.items[i], &s.items[j]
	return a.at < b.at || a.at == b.at && a.offset < b.offset
}
func (s *schedule) Swap(i, j int) { s.items[i], s.items[j] = s.items[j], s.items[i] }

// Push and Pop only complete heap.Interface: push and pop do without their allocations.
func (s *schedule) Push(x any) { s.items = append(s.items, x.(item)) }
func (s *schedule) Pop() any {
	s.items = slices.Delete(s.items, len(s.items)-1, len(s.items))
	return nil
}

func (s *schedule) push(next item) {
	if s.running {
		s.items = append(s.items, next)
		heap.Fix(s, len(s.items)-1)
	}
}

func (s *schedule) pop() item {
	next := s.items[0]
	if behind := next.behind; len(behind) > 0 {
		s.items[0], next.behind = headOf(behind), nil
		heap.Fix(s, 0)
	} else {
		heap.Pop(s)
	}
	return next
}

func headOf(window []entry) item {
	return item{entry: window[0], at: window[0].due, behind: window[1:]}
}

func (s *schedule) add(e entry) { s.push(item{entry: e, at: e.due}) }

// addRest adds the item for a page's timers from one entry on.
func (s *schedule) addRest(from entry) { s.push(item{entry: from, at: from.due, restOfPage: true}) }

// addWindow adds up to a window of timers from one entry on, and an item for the rest, if
// there are more. entries are waiting timers of one page, sorted by due time.
func (s *schedule) addWindow(from entry, entries []entry) {
	start, _ := slices.BinarySearchFunc(entries, from, byDue)
	entries = entries[start:]
	if len(entries) > 0 {
		s.push(headOf(slices.Clone(entries[:min(len(entries), windowSize)])))
	}
	if len(entries) > windowSize {
		s.addRest(entries[windowSize])
	}
}

// drop removes the items of a page, and those whose timers have all ended.
func (s *schedule) drop(p *page, waits func(offset int64) bool) {
	waiting := func(e entry) bool { return waits(e.offset) }
	s.items = slices.DeleteFunc(s.items, func(i item) bool {
		return i.offset/pageSize == p.Number || !i.restOfPage && !waiting(i.entry) && !slices.ContainsFunc(i.behind, waiting)
	})
	heap.Init(s)
}

// unload replaces the items of a page with one that stands for all its timers.
func (s *schedule) unload(p *page, waits func(offset int64) bool) {
	s.drop(p, waits)
	s.addRest(entry{due: p.Earliest, offset: p.first()})
}
