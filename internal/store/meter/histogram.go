package meter

import (
	"iter"
	"math/bits"
	"sync/atomic"
	"time"
)

// Bucket i counts the calls that took less than 2^i units, and not less than half that.
// The last also counts all that took longer.
const (
	unit    = 256 * time.Nanosecond
	buckets = 30
)

// Stopwatch collects how long calls take. It is safe for concurrent use.
type Stopwatch struct {
	elapsed, longest atomic.Int64
	calls            [buckets]atomic.Int64
}

// Observe counts a call.
func (s *Stopwatch) Observe(elapsed time.Duration) {
	s.elapsed.Add(int64(elapsed))
	s.calls[min(bits.Len64(uint64(max(elapsed, 0)/unit)), buckets-1)].Add(1)
	s.stretch(int64(elapsed))
}

func (s *Stopwatch) stretch(elapsed int64) {
	for longest := s.longest.Load(); elapsed > longest && !s.longest.CompareAndSwap(longest, elapsed); {
		longest = s.longest.Load()
	}
}

func (s *Stopwatch) absorb(other *Stopwatch) {
	s.elapsed.Add(other.elapsed.Load())
	s.stretch(other.longest.Load())
	for i := range s.calls {
		if n := other.calls[i].Load(); n != 0 {
			s.calls[i].Add(n)
		}
	}
}

// Histogram is the reading of a stopwatch.
type Histogram struct {
	Calls            int64
	Elapsed, Longest time.Duration

	buckets [buckets]int64
}

// Histogram returns what has been observed so far.
func (s *Stopwatch) Histogram() Histogram {
	h := Histogram{Elapsed: time.Duration(s.elapsed.Load()), Longest: time.Duration(s.longest.Load())}
	for i := range h.buckets {
		h.buckets[i] = s.calls[i].Load()
		h.Calls += h.buckets[i]
	}
	return h
}

// Below yields times that double, each with the number of calls that took less.
func (h *Histogram) Below() iter.Seq2[time.Duration, int64] {
	return func(yield func(time.Duration, int64) bool) {
		var calls int64
		for i, n := range h.buckets[:buckets-1] {
			calls += n
			if !yield(unit<<i, calls) {
				return
			}
		}
	}
}

func (h *Histogram) quantile(perMille int64) time.Duration {
	left := (h.Calls*perMille + 999) / 1000
	for i, n := range h.buckets {
		if left -= n; left <= 0 && n > 0 {
			return unit << i
		}
	}
	return 0
}
