package consumequeue

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/silo/silo/internal/notify"
	"github.com/silo/silo/internal/record"
)

// Recovered is a queue as recovery leaves it.
type Recovered struct {
	Extent
	Tail Entries // its last entries, which may be missing or wrong in the files
}

// Set holds all the consume queues of an open store. It is safe for concurrent use,
// except where a method's comment says otherwise.
type Set struct {
	// AddedLevel is notified when the queue of a delay level is created.
	AddedLevel notify.Signal
	added      [1 << 10]notify.Signal // see Added
	grown      [1 << 10]notify.Signal // see TopicGrown

	files     *Files
	unwritten atomic.Int64
	swept     bool // a Sweep has finished

	mu     sync.RWMutex
	topics map[string]map[int]*Queue // by name and then id
	sorted []*Queue                  // nil if topics has changed since

	runs    [runSlots]run
	created uint // queues so far, which take the runs in turn; guarded by mu

	recent [1 << 14]*Queue // the appender's cache, by id, so that a put seldom needs the map

	activeMu sync.Mutex
	active   []*Queue // the queues that may have entries in memory
}

// NewSet returns a set of the given queues, and takes over their tails.
func NewSet(files *Files, queues []Recovered) *Set {
	s := &Set{files: files, topics: map[string]map[int]*Queue{}}
	for _, from := range queues {
		q := &Queue{
			Name: from.Queue, set: s, claimed: from.Max,
			min: from.Min, written: from.Max - int64(from.Tail.Len()), tail: from.Tail, lost: from.Lost,
			active: len(from.Tail) > 0,
		}
		s.put(q)
		if q.active {
			s.active = append(s.active, q)
			s.unwritten.Add(int64(q.tail.Len()))
		}
	}
	return s
}

// Get returns a queue, or nil if it has never had a message.
func (s *Set) Get(name record.Queue) *Queue {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.topics[name.Topic][name.ID]
}

// Added returns the signal that is notified when the named queue is created. Queues share a
// fixed table of signals, so waiting allocates nothing here, and a new queue wakes few waiters.
func (s *Set) Added(name record.Queue) *notify.Signal {
	hash := 31*uint(record.Hash([]byte(name.Topic))) + uint(name.ID)
	return &s.added[hash%uint(len(s.added))]
}

// TopicGrown returns the signal that is notified when any queue of a topic gets an entry.
// Topics share a fixed table of signals, so it can also be notified for another topic.
func (s *Set) TopicGrown(topic string) *notify.Signal {
	return &s.grown[uint(record.Hash([]byte(topic)))%uint(len(s.grown))]
}

// put adds a queue, and replaces any queue of the same name.
func (s *Set) put(q *Queue) {
	q.topicGrown = s.TopicGrown(q.Name.Topic)
	s.mu.Lock()
	defer s.mu.Unlock()
	q.run = &s.runs[s.created%runSlots]
	s.created++
	if s.topics[q.Name.Topic] == nil {
		s.topics[q.Name.Topic] = map[int]*Queue{}
	}
	s.topics[q.Name.Topic][q.Name.ID], s.sorted = q, nil
}

// Ensure returns a queue, and creates it if necessary. Only the appender calls it, so
// it reads the map without the lock.
func (s *Set) Ensure(name record.Queue) *Queue {
	slot := s.recentSlot(name)
	if *slot == nil || (*slot).Name != name {
		*slot = s.ensure(name)
	}
	return *slot
}

func (s *Set) recentSlot(name record.Queue) **Queue {
	return &s.recent[uint(name.ID)%uint(len(s.recent))]
}

func (s *Set) ensure(name record.Queue) *Queue {
	q := s.topics[name.Topic][name.ID]
	if q == nil {
		// The caller's string may be part of a large buffer.
		q = &Queue{Name: record.Queue{Topic: strings.Clone(name.Topic), ID: name.ID}, set: s}
		s.put(q)
		s.Added(name).Notify()
		if name.Topic == record.ScheduleTopic {
			s.AddedLevel.Notify()
		}
	}
	return q
}

// All returns the queues in order. The caller must not change the slice.
func (s *Set) All() []*Queue {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sorted == nil {
		for _, topic := range slices.Sorted(maps.Keys(s.topics)) {
			s.sorted = append(s.sorted, s.ofLocked(topic)...)
		}
	}
	return s.sorted
}

// Of returns the queues of one topic, in order.
func (s *Set) Of(topic string) []*Queue {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.ofLocked(topic)
}

func (s *Set) ofLocked(topic string) []*Queue {
	return slices.SortedFunc(maps.Values(s.topics[topic]), func(a, b *Queue) int { return cmp.Compare(a.Name.ID, b.Name.ID) })
}

// Levels returns the queues of the schedule topic, in order.
func (s *Set) Levels() []*Queue { return s.Of(record.ScheduleTopic) }

// Extents returns, in order, the extents of the queues that have begun in the log before logEnd.
func (s *Set) Extents(logEnd int64) []Extent { return extents(s.All(), logEnd) }

// ExtentsOf is like Extents, for one topic. Its cost does not depend on the other topics.
func (s *Set) ExtentsOf(topic string, logEnd int64) []Extent { return extents(s.Of(topic), logEnd) }

func extents(queues []*Queue, logEnd int64) []Extent {
	extents := make([]Extent, 0, len(queues))
	for _, q := range queues {
		if extent := q.Extent(logEnd); extent.Max > 0 {
			extents = append(extents, extent)
		}
	}
	return extents
}

// Unwritten returns how many entries are in memory only.
func (s *Set) Unwritten() int64 { return s.unwritten.Load() }

// Active returns how many queues have received entries recently.
func (s *Set) Active() int {
	s.activeMu.Lock()
	defer s.activeMu.Unlock()
	return len(s.active)
}

func (s *Set) activate(queues ...*Queue) {
	s.activeMu.Lock()
	defer s.activeMu.Unlock()
	s.active = append(s.active, queues...)
}

// WriteOut moves the entries that point before logEnd to the files. It is safe to call
// again after a failure. Calls to WriteOut and Sync must not overlap.
func (s *Set) WriteOut(logEnd int64) error {
	s.activeMu.Lock()
	queues := s.active
	s.active = nil
	s.activeMu.Unlock()

	var failure error
	s.activate(slices.DeleteFunc(queues, func(q *Queue) bool {
		active := true
		if failure == nil {
			active, failure = q.writeOut(logEnd)
		}
		return !active
	})...)
	return failure
}

// Sync makes what has been written out durable.
func (s *Set) Sync() error { return s.files.Sync() }

// Close closes the files without writing anything.
func (s *Set) Close() error { return s.files.Close() }
