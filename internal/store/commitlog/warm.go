package commitlog

import (
	"math"
	"sync/atomic"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/segment"
)

// warmer faults in the pages ahead of the writer, on another core and outside the
// append lock. In Async mode, puts then take no page faults. In Sync mode, the pages'
// blocks are written once in advance, so that a put's sync need not also wait for the
// file system's journal. Warming changes no byte, so it may safely race with any write.
//
// It starts only after warmStep bytes have been appended, so that opening a store stays cheap.
type warmer struct {
	next int64 // the log end at which to warm again; only the appender uses it
	done atomic.Int64
}

const (
	// warmStep is how much is warmed at a time. In Sync mode, each step adds a commit
	// of the file system's journal to one sync.
	warmStep = 1 << 20
	// stepsAhead is how many steps the warmer stays ahead of the writer.
	stepsAhead = 4
	// In Sync mode, an append of this size asks for no warming. Writing all of its blocks
	// twice would cost more than the journal's commit.
	unwarmedBytes = 16 << 10
)

func (a *warmer) start(mode Mode, end int64) {
	a.done.Store(math.MaxInt64)
	a.next = end + warmStep
	if mode == Buffered {
		a.next = math.MaxInt64
	}
}

// due reports whether warm has work to do for a log that ends at end.
func (a *warmer) due(end int64) bool {
	if end < a.next {
		return false
	}
	a.next = end + warmStep
	a.done.CompareAndSwap(math.MaxInt64, end)
	return true
}

func (w *Writer) warm() {
	a := &w.warmer
	for range 2 * stepsAhead {
		end, reserved := w.appended.Load(), w.allocator.Reserved()
		from := max(a.done.Load(), end+warmStep/2)
		if from >= min(end+stepsAhead*warmStep, reserved) {
			return
		}
		to := min(from-from%warmStep+warmStep, reserved)
		if w.eachSegment(record.Span{From: from, To: to}, func(handle *segment.Handle, from, to int64) error {
			handle.Mapping.Warm(from, to-from)
			if w.mode == Sync {
				handle.Mapping.Detach(from, to-from) // nothing is written through the mapping; see syncUpTo
			}
			return nil
		}) != nil {
			return // the writer will get the same error
		}
		a.done.Store(to)
	}
}
