// Package meter counts calls and their latency by name, and keeps a history of counts,
// cheaply and in bounded memory.
package meter

import (
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Counts sums up calls.
type Counts struct{ Calls, Messages, Bytes int64 }

// Plus returns the sum.
func (c Counts) Plus(d Counts) Counts {
	return Counts{c.Calls + d.Calls, c.Messages + d.Messages, c.Bytes + d.Bytes}
}

func (c Counts) minus(d Counts) Counts { return c.Plus(Counts{-d.Calls, -d.Messages, -d.Bytes}) }

// Reading is silo.Traffic, which documents it.
type Reading struct {
	Calls, Messages, Bytes int64
	Elapsed                time.Duration
	P50, P99, P999         time.Duration
}

// Meter counts one kind of call. It is safe for concurrent use.
type Meter struct {
	name      string
	forgotten atomic.Bool

	messages, bytes, untimed atomic.Int64
	times                    Stopwatch

	drained Counts // guarded by the table's moving
}

// Add counts a call.
func (m *Meter) Add(messages, bytes int, elapsed time.Duration) {
	m.messages.Add(int64(messages))
	m.bytes.Add(int64(bytes))
	m.times.Observe(elapsed)
}

// AddUntimed counts a call for one message, and leaves the latencies as they are.
func (m *Meter) AddUntimed(bytes int) {
	m.messages.Add(1)
	m.bytes.Add(int64(bytes))
	m.untimed.Add(1)
}

func (m *Meter) absorb(other *Meter) {
	m.messages.Add(other.messages.Load())
	m.bytes.Add(other.bytes.Load())
	m.untimed.Add(other.untimed.Load())
	m.times.absorb(&other.times)
	m.drained = m.drained.Plus(other.drained)
}

func read(m *Meter) Reading {
	h := m.times.Histogram()
	return Reading{h.Calls + m.untimed.Load(), m.messages.Load(), m.bytes.Load(), h.Elapsed, h.quantile(500), h.quantile(990), h.quantile(999)}
}

func (m *Meter) drain(use func(name string, c Counts)) {
	if m.messages.Load() == m.drained.Messages {
		return
	}
	r := read(m)
	now := Counts{r.Calls, r.Messages, r.Bytes}
	use(m.name, now.minus(m.drained))
	m.drained = now
}

// maxNames bounds a table. Further names share one meter, which counts in the total only.
const maxNames = 1 << 14

// Table holds meters by name. The zero Table is ready for use, and is safe for concurrent use.
type Table struct {
	named sync.Map // of *Meter
	count atomic.Int64
	rest  Meter                 // for calls without a name of their own
	last  atomic.Pointer[Meter] // a recently used meter, which saves a map lookup

	moving sync.Mutex // so that Read counts a meter once while Forget moves it to rest
}

// Of returns the meter of a name. The empty name gets the shared meter.
func (t *Table) Of(name string) *Meter {
	if last := t.last.Load(); last != nil && last.name == name && !last.forgotten.Load() {
		return last
	}
	if m, found := t.named.Load(name); found {
		// Update last only rarely, or the cores would contend for its cache line.
		if rand.N(64) == 0 {
			t.last.Store(m.(*Meter))
		}
		return m.(*Meter)
	}
	if name == "" || t.count.Load() >= maxNames {
		return &t.rest
	}
	fresh := &Meter{name: strings.Clone(name)}
	m, loaded := t.named.LoadOrStore(fresh.name, fresh)
	if !loaded {
		t.count.Add(1)
	}
	return m.(*Meter)
}

// Forget removes a name from the table. Its calls still count in the total.
func (t *Table) Forget(name string) {
	t.moving.Lock()
	defer t.moving.Unlock()
	if found, loaded := t.named.LoadAndDelete(name); loaded {
		m := found.(*Meter)
		m.forgotten.Store(true)
		t.count.Add(-1)
		t.rest.absorb(m)
	}
}

// Read returns the total, its latencies, and the reading of each name.
func (t *Table) Read() (Reading, Histogram, map[string]Reading) {
	t.moving.Lock()
	defer t.moving.Unlock()
	var total Meter
	total.absorb(&t.rest)
	byName := map[string]Reading{}
	for name, m := range t.named.Range {
		total.absorb(m.(*Meter))
		byName[name.(string)] = read(m.(*Meter))
	}
	return read(&total), total.times.Histogram(), byName
}

// Drain passes on what a name has counted since it was last drained, if that includes a
// message. With "" it does so for each name, and for the shared meter. Readings don't change.
func (t *Table) Drain(name string, use func(name string, c Counts)) {
	t.moving.Lock()
	defer t.moving.Unlock()
	if name == "" {
		t.rest.drain(use)
		for _, m := range t.named.Range {
			m.(*Meter).drain(use)
		}
	} else if m, found := t.named.Load(name); found {
		m.(*Meter).drain(use)
	}
}
