package lease

import (
	"context"
	"maps"
	"slices"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/store/offsets"
)

// This file is the state that follows from the log. Its exported fields are in snapshots.
// Everything here needs the lock.

// table is what a snapshot holds.
type table struct {
	Subscriptions map[name]*subscription
}

// name names a subscription.
type name struct{ Group, Topic string }

// These stand in the place of a queue's id.
const (
	retryQueue = -1
	deadQueue  = -2 // only in the hidden property of a dead letter's copy
)

func (n name) queue(id int) record.Queue {
	if id == retryQueue {
		return record.Queue{Topic: RetryTopic(n.Group, n.Topic)}
	}
	return record.Queue{Topic: n.Topic, ID: id}
}

// A subscription is one group's progress in one topic.
type subscription struct {
	// Since is the log offset of the last deletion of the group or the topic. Retries that
	// were made before it are not delivered.
	Since   int64
	Cursors map[int]*cursor  // by queue id
	Rewinds map[int][]rewind // by queue id, oldest first
	// Lapsed is set once a cursor has been dropped because its records have expired. A retry can
	// outlive those records, so the subscription is kept until it is deleted, to count its retries.
	Lapsed bool

	name name
	delivery
}

// A rewind is a reset or a backward commit. The messages from its offset on come again,
// so their earlier retries are not delivered.
type rewind struct{ LogOffset, From int64 }

// maxRewinds bounds the rewinds that are kept for a queue. Forgetting one can only repeat a job.
const maxRewinds = 16

// A cursor is a group's progress in one queue. A message is settled once it has been
// acknowledged, moved to another topic or filtered out.
type cursor struct {
	Floor   int64        // the first message that is not settled
	Settled record.Spans // past Floor
	Tried   map[int64]attempt
	// Deleted is the last deletion of the queue's topic that was known when the cursor began.
	Deleted int64
	LastOp  int64 // the log offset of the last record that has changed it

	sub   *subscription
	id    int
	queue record.Queue
	scan
}

// attempt is the last attempt at a message that is not settled.
type attempt struct {
	Number       int
	Last, Leased bool
	// Alone is set for a last attempt that follows an abandoned one, and Extra if that was a last one too.
	Alone, Extra bool
	Abandoned    bool  // its lease ended with the process, which it may have killed
	NotBefore    int64 // in Unix milliseconds
}

// machine is the service as a replay.Machine.
type machine struct {
	*Service
	linked bool
}

func (m *machine) Reset() any {
	m.table, m.linked, m.noticed = table{Subscriptions: map[name]*subscription{}}, false, nil
	m.cursors.Clear()
	clear(m.moved)
	return &m.table
}

func (m *machine) Prepare(context.Context, int64) error {
	if !m.linked {
		m.linked = true
		m.linkSnapshot()
	}
	m.noticeDeletions()
	return nil
}

// linkSnapshot completes the subscriptions that a snapshot has brought. It drops each cursor
// whose records have all expired, because the tombstone of its topic may have expired too.
func (s *Service) linkSnapshot() {
	for n, sub := range s.table.Subscriptions {
		if sub.turns == nil {
			for id, c := range sub.Cursors {
				if c.LastOp < s.Log.Start() {
					delete(sub.Cursors, id)
					sub.Lapsed = true
				}
			}
			s.link(n, sub)
		}
	}
}

func (m *machine) Apply(_ context.Context, r record.Record) error {
	if r.Controls() == record.Leases {
		to, ops, err := decodeOps(r.Body())
		if err != nil {
			return err
		}
		return m.replay(to, r.LogOffset(), ops...)
	}
	if queue, offset, found := r.Settles(); found {
		to := ownerOf(r)
		if queue == deadQueue {
			to.Topic, queue = DeadTopic(to.Group), 0
		}
		return m.replay(to, r.LogOffset(), op{opSettle, queue, offset, 1})
	}
	return nil
}

// replay applies ops that it has read from the log, except those for an earlier use of a queue's offsets.
func (m *machine) replay(to name, logOffset int64, ops ...op) error {
	sub, kept := m.subscription(to), ops[:0]
	for _, o := range ops {
		if o.kind != opDrop && o.kind != opAbandon && sub.Cursors[o.queue] == nil {
			if began, err := m.Began(to.queue(o.queue)); err != nil {
				return err
			} else if logOffset < began {
				if o.kind == opRewind && logOffset >= sub.Since { // the retries that it ends can outlive the queue
					sub.noteRewind(logOffset, o)
				}
				continue
			}
		}
		// A master removes the consumer offsets itself, and a later commit must survive a replay.
		if sharing := m.State().Sharing; o.kind == opDrop && m.Dispatcher != nil && sharing.Role == checkpoint.Replica && logOffset >= sharing.End {
			if err := m.Offsets.Forget(offsets.Choice{Group: to.Group}); err != nil {
				return err
			}
		}
		kept = append(kept, o)
	}
	m.apply(sub, logOffset, kept...)
	return nil
}

// subscription returns a subscription, and makes it if it is new.
func (s *Service) subscription(n name) *subscription {
	sub := s.table.Subscriptions[n]
	if sub == nil {
		sub = &subscription{Since: s.State().DeletedBefore(n.Topic)}
		s.table.Subscriptions[n] = sub
		s.link(n, sub)
	}
	return sub
}

// link fills in what a snapshot does not hold.
func (s *Service) link(n name, sub *subscription) {
	sub.name, sub.running = n, &s.suspects
	sub.turns, sub.grants = map[int]chan struct{}{}, map[string]*grant{}
	if sub.Cursors == nil {
		sub.Cursors = map[int]*cursor{}
	}
	for id, c := range sub.Cursors {
		s.linkCursor(sub, id, c)
	}
}

func (s *Service) linkCursor(sub *subscription, id int, c *cursor) {
	c.sub, c.id, c.queue, c.scan = sub, id, sub.name.queue(id), scan{jobs: map[int64]*job{}}
	if c.Tried == nil {
		c.Tried = map[int64]attempt{}
	}
	sub.Cursors[id], s.moved[c] = c, true
	s.cursors.Store(groupQueue{sub.name.Group, c.queue}, c)
}

// apply applies the ops of the record at a log offset.
func (s *Service) apply(sub *subscription, logOffset int64, ops ...op) {
	for _, o := range ops {
		switch {
		case logOffset < sub.Since:
		case o.kind == opDrop:
			s.clear(sub, logOffset)
			sub.drops++
		case o.kind == opAbandon:
			sub.abandon()
		default:
			if c := s.cursorFor(sub, o.queue, logOffset); c != nil {
				c.LastOp = logOffset
				s.applyTo(c, o)
			}
		}
	}
}

// cursorFor returns the cursor for an op at a log offset, or nil if its topic has been
// deleted since. If the op that began the cursor has expired, so have the messages that
// it skipped. The consumer offset then shows whether the group has missed some.
func (s *Service) cursorFor(sub *subscription, id int, logOffset int64) *cursor {
	c := sub.Cursors[id]
	if c == nil {
		queue := sub.name.queue(id)
		_, extent := s.Extent(queue)
		c = &cursor{Floor: extent.Min, Deleted: s.State().DeletedBefore(queue.Topic)}
		if saved, found, _ := s.Offsets.Get(sub.name.Group, queue); found {
			c.Floor = min(c.Floor, saved)
		}
		if logOffset >= c.Deleted {
			s.linkCursor(sub, id, c)
		}
	}
	if logOffset < c.Deleted {
		return nil
	}
	return c
}

func (s *Service) applyTo(c *cursor, o op) {
	switch o.kind {
	case opBegin, opRewind:
		if o.kind == opRewind {
			c.sub.noteRewind(c.LastOp, o)
		}
		c.endJobs()
		c.Floor, c.Settled, c.Tried, s.moved[c] = o.offset, nil, map[int64]attempt{}, true
	case opSettle:
		s.settle(c, o.offset, o.offset+o.value)
	case opLease, opLeaseLast:
		if !c.settled(o.offset) {
			before, last := c.Tried[o.offset], o.kind == opLeaseLast
			c.Tried[o.offset] = attempt{Number: int(o.value), Last: last, Leased: true, Alone: last && before.Abandoned, Extra: last && before.Last}
		}
	case opRelease:
		if tried, found := c.Tried[o.offset]; found {
			c.Tried[o.offset] = attempt{Number: tried.Number, NotBefore: o.value}
		}
	}
}

func (sub *subscription) noteRewind(logOffset int64, o op) {
	if sub.Rewinds == nil {
		sub.Rewinds = map[int][]rewind{}
	}
	kept := slices.DeleteFunc(sub.Rewinds[o.queue], func(r rewind) bool { return r.From >= o.value })
	sub.Rewinds[o.queue] = append(kept[max(len(kept)+1-maxRewinds, 0):], rewind{logOffset, o.value})
}

// lastEnding returns the log offset of the last deletion or rewind. The retries that it has
// ended lie before it.
func (sub *subscription) lastEnding() int64 {
	last := sub.Since
	for _, rewinds := range sub.Rewinds {
		last = max(last, rewinds[len(rewinds)-1].LogOffset)
	}
	return last
}

func (c *cursor) settled(offset int64) bool { return offset < c.Floor || c.Settled.Contains(offset) }

// settle settles the messages in [from, to).
func (s *Service) settle(c *cursor, from, to int64) {
	if to == from+1 {
		delete(c.Tried, from)
	} else {
		maps.DeleteFunc(c.Tried, func(offset int64, _ attempt) bool { return from <= offset && offset < to })
	}
	c.endJobsIn(from, to)
	c.Settled.Insert(max(from, c.Floor), to)
	if len(c.Settled) > 0 && c.Settled[0].From == c.Floor {
		c.Floor, s.moved[c] = c.Settled[0].To, true
		c.Settled = slices.Delete(c.Settled, 0, 1)
	}
}

func (sub *subscription) abandon() {
	sub.abandoned = false
	for _, c := range sub.Cursors {
		for offset, tried := range c.Tried {
			if tried.Leased {
				c.Tried[offset] = attempt{Number: tried.Number, Last: tried.Last, Abandoned: true}
			}
		}
	}
}

// clear empties a subscription whose group or topic was deleted at a log offset.
func (s *Service) clear(sub *subscription, logOffset int64) {
	sub.Since, sub.Rewinds, sub.Lapsed = logOffset, nil, false
	for _, c := range sub.Cursors {
		s.remove(c)
	}
}

func (s *Service) remove(c *cursor) {
	c.endJobs()
	delete(c.sub.Cursors, c.id)
	delete(s.moved, c)
	s.cursors.CompareAndDelete(groupQueue{c.sub.name.Group, c.queue}, c)
	c.sub.lap, c.sub.restoring = nil, slices.DeleteFunc(c.sub.restoring, func(other *cursor) bool { return other == c })
}

// noticeDeletions removes the cursors of topics that have been deleted. It goes by the
// state, because the engine reports a deletion at a moment when the lock can't be taken.
func (s *Service) noticeDeletions() {
	state := s.State()
	if state == s.noticed {
		return
	}
	var before []checkpoint.Deletion
	if s.noticed != nil {
		before = s.noticed.Deleted
	}
	if s.noticed = state; slices.Equal(before, state.Deleted) {
		return
	}
	for n, sub := range s.table.Subscriptions {
		if deleted := state.DeletedBefore(n.Topic); deleted > sub.Since {
			s.clear(sub, deleted)
		}
		if c := sub.Cursors[retryQueue]; c != nil && state.DeletedBefore(c.queue.Topic) > c.Deleted {
			s.remove(c)
		}
	}
}
