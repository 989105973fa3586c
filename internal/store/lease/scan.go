package lease

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/consumequeue"
)

// This file turns the entries of queues into jobs. Everything here needs the lock.

const (
	// One step of a scan makes this many jobs at most, and then the next queue has its turn.
	jobsPerStep = 32
	// One step with a filter reads this many entries.
	entriesPerStep = 512
	// One step with an expression reads about this many bytes of messages. They count once
	// more for each expressionUnit bytes of the expression, which is evaluated under the lock.
	bytesPerStep, expressionUnit = 1 << 20, 128
	// A queue's scan waits while this many of its jobs are held back, behind their message
	// group or for a retry. All scans wait while the subscription has maxHeldBackInAll.
	maxHeldBack, maxHeldBackInAll = 1 << 14, 1 << 16
)

// restore does one step of scanning the messages that have been tried. They are scanned
// before anything is leased, so that the attempts that must run alone come first.
func (r *receiver) restore(ctx context.Context) error {
	c := r.sub.restoring[0]
	_, extent := r.Extent(c.queue)
	if max(c.next, c.Floor) >= min(c.triedEnd, extent.Max) || c.failures > 0 {
		r.sub.restoring = r.sub.restoring[1:]
		return nil
	}
	return r.scanStep(ctx, c)
}

// scanNext scans the next queue that has messages. The queues take turns.
func (r *receiver) scanNext(ctx context.Context, found *search) error {
	sub := r.sub
	for fresh := false; ; sub.lap = sub.lap[1:] {
		if len(sub.lap) == 0 && !fresh {
			fresh = true
			lap, err := r.cursors(ctx)
			if sub.lap = lap; err != nil {
				return err
			}
		}
		if len(sub.lap) == 0 {
			return nil
		}
		if c := sub.lap[0]; r.mayScan(c, found) {
			sub.lap, found.more = sub.lap[1:], true
			return r.scanStep(ctx, c)
		}
	}
}

// mayScan reports whether a queue's scan can go on. If not, it notes in found what to wait for.
func (r *receiver) mayScan(c *cursor, found *search) bool {
	queue, extent := r.Extent(c.queue)
	switch next := max(c.next, c.Floor); {
	case len(c.jobs)-c.leased >= maxHeldBack || r.sub.jobs-r.sub.leased >= maxHeldBackInAll:
	case c.failures > 0 && time.Now().Before(c.pausedUntil):
		if found.paused.IsZero() || c.pausedUntil.Before(found.paused) {
			found.paused = c.pausedUntil
		}
	case next < extent.Max:
		return true
	case queue != nil && next < queue.Extent(math.MaxInt64).Max:
		found.unsynced = true
	}
	return false
}

// cursors lists the cursors that the receiver asks for, with the retries first. It begins
// one for each queue that is new.
func (r *receiver) cursors(ctx context.Context) (list []*cursor, err error) {
	ids := []int{retryQueue}
	if r.queueID != AllQueues {
		ids = append(ids, r.queueID)
	} else {
		for _, queue := range r.Queues.Of(r.sub.name.Topic) {
			ids = append(ids, queue.Name.ID)
		}
	}
	if err := r.begin(ctx, r.sub, ids...); err != nil {
		return nil, err
	}
	slices.Sort(ids)
	for _, id := range ids {
		if c := r.sub.Cursors[id]; c != nil {
			list = append(list, c)
		}
	}
	return list, nil
}

// begin begins a cursor at the group's consumer offset, for each queue that exists and has none.
func (s *Service) begin(ctx context.Context, sub *subscription, ids ...int) error {
	var ops []op
	for _, id := range ids {
		if sub.Cursors[id] != nil {
			continue
		}
		// In this order: a queue that exists after a deletion is known has none of the old offsets.
		q := sub.name.queue(id)
		deleted := s.State().DeletedBefore(q.Topic)
		queue, extent := s.Extent(q)
		if queue == nil {
			continue
		}
		next, found, err := s.Offsets.Get(sub.name.Group, q)
		if err != nil {
			return err
		} else if !found {
			next = extent.Min
		}
		// The table of offsets is bounded, and so this bounds the cursors.
		if err := s.setOffset(sub.name.Group, q, next, deleted); err != nil {
			return err
		}
		ops = append(ops, op{kind: opBegin, queue: id, offset: min(next, extent.Max)})
	}
	_, err := s.log(ctx, sub, ops...)
	return err
}

// dropExpired settles the messages that retention has removed. No record says so, because
// the queue does. It returns an error for the receiver if any was not settled.
func (s *Service) dropExpired(c *cursor) error {
	_, extent := s.Extent(c.queue)
	if c.Floor >= extent.Min {
		return nil
	}
	from, count := c.Floor, extent.Min-c.Floor-c.Settled.Clip(0, extent.Min).Len()
	s.settle(c, from, extent.Min)
	return passingError{fault.New(fault.ErrExpired, "%d messages of queue %s, from offset %d on, expired before group %s had handled them", count, c.queue, from, c.sub.name.Group)}
}

// scanStep scans some entries of a queue.
func (r *receiver) scanStep(ctx context.Context, c *cursor) error {
	if err := r.dropExpired(c); err != nil {
		return err
	}
	queue, extent := r.Extent(c.queue)
	c.next = max(c.next, c.Floor)
	if settled, found := c.Settled.Find(c.next); found {
		c.next = settled.To
	}
	if lost, found := extent.Lost.Find(c.next); found { // the repair has reported them
		_, err := r.log(ctx, c.sub, op{opSettle, c.id, c.next, lost.To - c.next})
		return err
	} else if c.next >= extent.Max {
		return nil
	}
	count := min(extent.Max-c.next, jobsPerStep)
	if r.filter.selects() {
		count = min(extent.Max-c.next, entriesPerStep)
	}
	if lost := extent.Lost.Clip(c.next, c.next+count); len(lost) > 0 {
		count = lost[0].From - c.next
	}
	entries, err := queue.Read(c.next, make(consumequeue.Entries, count*consumequeue.EntrySize))
	if err != nil {
		return r.pause(c, err)
	}
	wanted, filtered, scanned := r.sift(c, queue, entries)
	if _, err := r.log(ctx, c.sub, filtered...); err != nil {
		return err
	}
	first := c.next
	for _, i := range wanted {
		if err := r.admit(c, first+int64(i), entries.At(i)); err != nil {
			return r.pause(c, err)
		}
	}
	c.next, c.failures = first+int64(scanned), 0
	return nil
}

// sift goes through the entries from c.next on, until it has enough jobs. It returns the
// indexes of those that need one, the ops that settle the others, and how many it has seen.
func (r *receiver) sift(c *cursor, queue *consumequeue.Queue, entries consumequeue.Entries) (wanted []int, filtered []op, i int) {
	reader, bytes := r.Log.Reuser(), 0
	defer reader.Release()
	mayWant := func(offset int64, entry consumequeue.Entry) bool {
		if r.filter.match == nil {
			return r.filter.mayPass(entry)
		}
		bytes += int(entry.Size) * (1 + len(r.filter.expression)/expressionUnit)
		message, err := r.Of(&reader, queue, offset, entry)
		return err != nil || r.filter.match(message.Properties()) // its job reports the error
	}
	for ; i < entries.Len() && len(wanted) < jobsPerStep && bytes < bytesPerStep; i++ {
		offset := c.next + int64(i)
		_, tried := c.Tried[offset]
		switch last := len(filtered) - 1; {
		case c.settled(offset):
		case tried || c.id == retryQueue || mayWant(offset, entries.At(i)):
			wanted = append(wanted, i)
		case last >= 0 && filtered[last].offset+filtered[last].value == offset:
			filtered[last].value++
		default:
			filtered = append(filtered, op{opSettle, c.id, offset, 1})
		}
	}
	return wanted, filtered, i
}

// admit makes the job for a message, and moves the scan past it.
func (r *receiver) admit(c *cursor, offset int64, entry consumequeue.Entry) error {
	var line string
	if c.sub.filter.ordered {
		message, err := r.read(&job{cursor: c, offset: offset, entry: entry})
		if err != nil {
			return err
		}
		line = ":" + string(message.Properties().Get(record.PropertyMessageGroup)) // no group is a group too
	}
	c.next = offset + 1
	j := c.jobs[offset]
	if j == nil {
		j = c.newJob(offset, entry)
	} else if j.lease == nil { // its lease from before the scan has ended
		j.end()
		j = c.newJob(offset, entry)
	}
	tried := c.Tried[offset]
	if j.lease == nil && !r.remote {
		j.suspect = tried.Abandoned || tried.Leased
		j.alone = j.suspect && tried.Number+1 >= r.MaxAttempts
	}
	switch wait := time.UnixMilli(tried.NotBefore).Sub(r.Now()); {
	case !j.join(line) || j.lease != nil:
	case wait > 0:
		r.alarms.hold(j, time.Now().Add(wait))
	default:
		j.makeReady()
	}
	return nil
}

// pause stops a queue's scan for a while. It can't go past a message whose entry or message
// group it does not know, but the other queues carry on.
func (r *receiver) pause(c *cursor, cause error) error {
	if err := r.dropExpired(c); err != nil {
		return err
	} else if errors.Is(cause, fault.ErrExpired) {
		c.failures = 0 // its topic is being deleted, and may be back soon
	}
	c.pausedUntil = time.Now().Add(pauseAfter(c.failures))
	c.failures++
	return r.reportUnreadable(c.failures, cause)
}
