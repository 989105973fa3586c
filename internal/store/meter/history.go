package meter

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

// Tick is the resolution of a [History].
const Tick = 5 * time.Second

// Span is a stretch of time that ends now.
type Span int

// The spans that a [History] knows.
const (
	TenSeconds Span = iota
	Minute
	TenMinutes
	Hour
	Day
)

// A window is a span in ticks. It begins at a multiple of step, so it covers up to one
// step more than its length. Each step divides the next, which lets the windows share marks.
type window struct{ length, step int }

const minute = int(time.Minute / Tick)

var windows = [...]window{
	TenSeconds: {minute / 6, 1},
	Minute:     {minute, minute / 6},
	TenMinutes: {10 * minute, 2 * minute},
	Hour:       {60 * minute, 10 * minute},
	Day:        {24 * 60 * minute, 60 * minute},
}

func (w window) start(now int) int { return max(now-w.length, 0) / w.step * w.step }

// maxSeries bounds a history. Further keys count only in the sums that include them.
const maxSeries = 1 << 16

// Key names a series of counts. The history's user gives the fields their meaning.
type Key struct {
	Kind         uint8
	Topic, Group string
}

// Recent is what a series has counted during a span.
type Recent struct {
	Counts
	// Over is how long the counting took: less than the span for a young series, but at least a Tick.
	Over time.Duration
}

// Rate returns the messages a second.
func (r Recent) Rate() float64 { return r.PerSecond(r.Messages) }

// PerSecond turns one of the counts into a rate.
func (r Recent) PerSecond(count int64) float64 {
	if count == 0 {
		return 0
	}
	return float64(count) / r.Over.Seconds()
}

// A mark is a series' total at the start of a tick in which it changed. Idle ticks have
// none, so only a series that is busy all day has the maximum of about 45.
type mark struct {
	tick   int
	before Counts
}

type series struct {
	total     Counts
	marks     []mark // oldest first
	born      int    // a tick
	changed   int    // the last tick that has had a mark, or -1
	sums      []*series
	permanent bool
}

func (s *series) add(now int, c Counts) {
	if s.changed != now {
		if n := len(s.marks); n == cap(s.marks) { // doubling would waste a third of a history's memory
			s.marks = append(make([]mark, 0, min(2*n+1, n+4)), s.marks...)
		}
		s.changed, s.marks = now, append(s.marks, mark{now, s.total})
		s.thin(now)
	}
	s.total = s.total.Plus(c)
}

// thin keeps only the first mark of each step that a window can still begin at.
func (s *series) thin(now int) {
	kept := s.marks[:0]
	for _, m := range s.marks {
		if slices.ContainsFunc(windows[:], func(w window) bool {
			return m.tick >= w.start(now) && (len(kept) == 0 || kept[len(kept)-1].tick/w.step != m.tick/w.step)
		}) {
			kept = append(kept, m)
		}
	}
	s.marks = kept
}

// History keeps counts by key for a day, in bounded memory. It is safe for concurrent use.
type History struct {
	sumsOf func(Key) []Key
	began  time.Time

	mu     sync.Mutex
	now    int // the current tick
	series map[Key]*series
}

// NewHistory returns an empty history. What is added to a key is also added to each of
// sumsOf(key). The permanent keys count from now on, and are never dropped.
func NewHistory(sumsOf func(Key) []Key, permanent ...Key) *History {
	h := &History{sumsOf: sumsOf, began: time.Now(), series: map[Key]*series{}}
	for _, key := range permanent {
		h.ensure(key).permanent = true
	}
	return h
}

// ensure returns a series that is not in the table if that is full.
func (h *History) ensure(key Key) *series {
	s := h.series[key]
	if s != nil {
		return s
	}
	s = &series{born: h.now, changed: -1}
	for _, sum := range h.sumsOf(key) {
		s.sums = append(s.sums, h.ensure(sum))
	}
	if len(h.series) < maxSeries {
		h.series[Key{key.Kind, strings.Clone(key.Topic), strings.Clone(key.Group)}] = s
	}
	return s
}

// Add counts under a key and its sums.
func (h *History) Add(key Key, c Counts) {
	h.mu.Lock()
	defer h.mu.Unlock()
	s := h.ensure(key)
	s.add(h.now, c)
	for _, sum := range s.sums {
		sum.add(h.now, c)
	}
}

// Advance begins the tick that the clock shows, which spares Add from reading the clock.
// Call it once each Tick. It drops the series that have counted nothing for a day.
func (h *History) Advance() {
	h.mu.Lock()
	defer h.mu.Unlock()
	before, day := h.now, windows[Day]
	h.now = int(time.Since(h.began) / Tick)
	if start := day.start(h.now); start != day.start(before) {
		maps.DeleteFunc(h.series, func(_ Key, s *series) bool { return s.changed < start && !s.permanent })
	}
}

// Forget drops the series that selects returns true for. It must select every series
// that adds to one that it selects.
func (h *History) Forget(selects func(Key) bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.series, func(key Key, s *series) bool { return !s.permanent && selects(key) })
}

// Total returns all that a series has counted.
func (h *History) Total(key Key) Counts {
	h.mu.Lock()
	defer h.mu.Unlock()
	if s := h.series[key]; s != nil {
		return s.total
	}
	return Counts{}
}

// Recent returns what a series has counted during a span, and whether there is such a series.
func (h *History) Recent(key Key, span Span) (r Recent, found bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	s := h.series[key]
	if s == nil {
		return r, false
	}
	start := max(windows[span].start(h.now), s.born)
	if i := slices.IndexFunc(s.marks, func(m mark) bool { return m.tick >= start }); i >= 0 {
		r.Counts = s.total.minus(s.marks[i].before)
	}
	r.Over = max(time.Since(h.began)-time.Duration(start)*Tick, Tick)
	return r, true
}
