// Package lease hands a topic's messages to the receivers of a group, one by one, and brings
// back each that is not acknowledged in time. RocketMQ calls this POP.
//
// Each lease and acknowledgement is an op in a control record, so the state follows from
// the log. A message that fails is copied to the group's retry topic or dead-letter
// topic, and that copy names the message that it settles. So a crash can't separate the two.
//
// The group's consumer offset is kept at the first message that is not settled. RocketMQ
// can take over from there at any moment, repeating some messages and losing none.
package lease

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/notify"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/store/offsets"
	"github.com/silo/silo/internal/store/replay"
	"github.com/silo/silo/internal/store/timer"
	"github.com/silo/silo/internal/store/writer"
)

// Config is the parts that a Service works with.
type Config struct {
	*replay.Store
	Offsets *offsets.Groups
	Timers  *timer.Service
	// Crashed is set if the last process did not close the store.
	Crashed bool
	// Acknowledge waits until records that have been appended are as safe as a put.
	Acknowledge func(context.Context, record.Span) error
}

// Service is the leases of one store. It is an engine.Service.
type Service struct {
	Config
	// Undeliverable counts the messages that could not be read when their turn came.
	Undeliverable atomic.Int64

	cursors sync.Map // from groupQueue to *cursor, so that other groups' commits need no lock
	alarms  alarms
	// published is a log offset within the last record that has moved a consumer offset.
	published atomic.Int64

	// The follower's lock guards the rest.
	follower *replay.Follower
	table    table
	leading  bool
	suspects suspects
	moved    map[*cursor]bool  // those whose Floor is not in Offsets yet
	noticed  *checkpoint.State // see noticeDeletions
	body     []byte            // a buffer
}

type groupQueue struct {
	group string
	queue record.Queue
}

// New returns the leases of a store.
func New(config Config) *Service {
	s := &Service{Config: config, moved: map[*cursor]bool{}, alarms: alarms{bell: notify.NewBell()}}
	s.follower = replay.NewFollower(config.Store, record.Leases, &machine{Service: s})
	if s.Dispatcher != nil {
		// A group resumes at its saved offset once its cursor's records have expired. So
		// that offset must not pass a job whose retry a power cut could still undo.
		s.Offsets.BeforeSave(func() error {
			return s.Dispatcher.Writer.WaitSynced(context.Background(), s.published.Load(), 0)
		})
	}
	return s
}

// Follower returns what keeps the service's state equal to the log.
func (s *Service) Follower() *replay.Follower { return s.follower }

// locked calls do with the lock held.
func (s *Service) locked(ctx context.Context, do func() error) error {
	if err := s.follower.Lock(ctx); err != nil {
		return err
	}
	defer s.follower.Unlock()
	s.noticeDeletions()
	return do()
}

// publish sets the consumer offsets of the cursors that have moved. That is too slow to do
// at each acknowledgement. The caller holds the lock.
func (s *Service) publish() {
	for c := range s.moved {
		s.published.Store(max(s.published.Load(), c.LastOp+1))
		// Only a table that is full or can't be read fails, and then no cursor can begin.
		_ = s.setOffset(c.sub.name.Group, c.queue, c.Floor, c.Deleted)
	}
	clear(s.moved)
}

// Publish brings the consumer offsets up to date. Otherwise they are as of the last Refresh.
func (s *Service) Publish(ctx context.Context) error {
	if !s.follower.Used() {
		return nil
	}
	return s.locked(ctx, func() error {
		s.publish()
		return nil
	})
}

// HasCursor reports whether a group receives from a queue, as far as the state is loaded.
func (s *Service) HasCursor(group string, q record.Queue) bool {
	_, found := s.cursors.Load(groupQueue{group, q})
	return found
}

// setOffset sets a consumer offset, unless the topic has been deleted again since deleted.
func (s *Service) setOffset(group string, q record.Queue, next, deleted int64) error {
	return s.Offsets.Set(offsets.Position{Group: group, Queue: q, Next: next}, func() error {
		if s.State().DeletedBefore(q.Topic) > deleted {
			return writer.ErrTopicDeleted
		}
		return nil
	})
}

// log appends ops, and applies them. It returns the last record. The caller holds the lock.
func (s *Service) log(ctx context.Context, sub *subscription, ops ...op) (span record.Span, err error) {
	for ; len(ops) > 0 && err == nil; ops = ops[min(len(ops), opsPerRecord):] {
		span, err = s.logWith(ctx, sub, nil, ops[:min(len(ops), opsPerRecord)]...)
	}
	return span, err
}

// logWith is like log, for ops that fit one record. If there is a copy, it is appended first.
func (s *Service) logWith(ctx context.Context, sub *subscription, c *replacement, ops ...op) (record.Span, error) {
	batch := writer.NewBatch()
	defer batch.Release()
	if c != nil {
		batch.Add(&c.Draft, nil)
	}
	if c == nil || !c.settles {
		s.body = appendOps(s.body[:0], sub.name, ops)
		batch.AddControl(record.Leases, s.body, s.Now().UnixMilli())
	}
	batch.Continues(sub.name.Topic, sub.Since)
	if retries := sub.Cursors[retryQueue]; retries != nil {
		batch.Continues(retries.queue.Topic, retries.Deleted)
	}
	if err := s.follower.Append(ctx, batch); err != nil {
		return record.Span{}, err
	}
	s.apply(sub, batch.Span().From, ops...)
	return batch.Span(), nil
}

// Refresh brings the state and the consumer offsets up to date, and forgets the
// subscriptions that no longer say anything.
func (s *Service) Refresh(ctx context.Context) error {
	return s.locked(ctx, func() error {
		s.publish()
		for n, sub := range s.table.Subscriptions {
			if len(sub.Cursors) == 0 && !sub.Lapsed && sub.receivers == 0 && sub.lastEnding() <= s.Log.Start() {
				delete(s.table.Subscriptions, n)
			}
		}
		return nil
	})
}

// Pin returns the log offset of the oldest message that is leased now.
func (s *Service) Pin(ctx context.Context, _ int64) (int64, error) {
	pin := int64(math.MaxInt64)
	if !s.follower.Used() {
		return pin, nil
	}
	if err := s.locked(ctx, func() error {
		for _, sub := range s.table.Subscriptions {
			for _, c := range sub.Cursors {
				for _, j := range c.jobs {
					if j.lease != nil {
						pin = min(pin, j.entry.LogOffset)
					}
				}
			}
		}
		return nil
	}); err != nil {
		return 0, err
	}
	return pin, s.Dispatcher.Flush(ctx) // the copy that has replaced a message must be durable
}

// TopicDeleted does nothing: see noticeDeletions.
func (s *Service) TopicDeleted(string, int64) {}

// Close saves a snapshot. The service must not lead any more.
func (s *Service) Close() error {
	if err := s.Refresh(context.Background()); err != nil {
		return err
	}
	return s.follower.Close(func() error { return nil })
}

// Move applies a commit, or with reset a reset, to a queue that the group receives from,
// unless valid returns an error. A commit that moves forward settles the messages before
// its offset. One that moves back, and any reset, forgets all leases, acknowledgements
// and retries from its offset on. Move reports false if the queue has no cursor, or the store is a replica.
func (s *Service) Move(ctx context.Context, to offsets.Position, reset bool, valid func() error) (moved bool, err error) {
	if !s.HasCursor(to.Group, to.Queue) {
		return false, nil
	}
	var rewound *subscription
	var before int64 // read under the lock, because a retry that is made after that must stay
	err = s.locked(ctx, func() error {
		found, _ := s.cursors.Load(groupQueue{to.Group, to.Queue})
		c, _ := found.(*cursor)
		if moved = c != nil && s.follower.Owned(); !moved {
			return nil
		}
		defer s.publish()
		err := valid()
		switch {
		case err != nil:
		case reset || to.Next < c.Floor:
			rewound, err = c.sub, s.rewind(ctx, c, to.Next)
			before = s.Dispatcher.Writer.Appended()
		case to.Next > c.Floor:
			_, err = s.log(ctx, c.sub, op{opSettle, c.id, c.Floor, to.Next - c.Floor})
		}
		return err
	})
	if err != nil || rewound == nil {
		return moved, err
	}
	return true, s.discardRewound(ctx, rewound.name, to, before)
}

// rewind makes a queue's messages come again from an offset on. The caller holds the lock.
func (s *Service) rewind(ctx context.Context, c *cursor, to int64) error {
	// A message that has expired does not come again, so its retry must stay.
	_, extent := s.Extent(c.queue)
	if _, err := s.log(ctx, c.sub, op{opRewind, c.id, to, max(to, extent.Min)}); err != nil {
		return err
	}
	// The retries that are not leased are filtered out when their turn comes.
	var ops []op
	if retries := c.sub.Cursors[retryQueue]; retries != nil {
		for _, offset := range slices.Sorted(maps.Keys(retries.jobs)) {
			if r, err := s.read(retries.jobs[offset]); err == nil && !c.sub.owns(r) {
				ops = append(ops, op{opSettle, retryQueue, offset, 1})
			}
		}
	}
	_, err := s.log(ctx, c.sub, ops...)
	return err
}

// discardRewound ends the timers of the retries that a rewind has made needless.
func (s *Service) discardRewound(ctx context.Context, owner name, to offsets.Position, before int64) error {
	if s.Timers.Count() == 0 && s.Log.End() >= before {
		return nil
	}
	_, extent := s.Extent(to.Queue)
	return s.discardRetries(ctx, before, func(r record.Record) bool {
		id, offset, found := originOf(r)
		return ownerOf(r) == owner && found && owner.queue(id) == to.Queue && offset >= max(to.Next, extent.Min)
	})
}

// DeleteGroup durably removes a group's consumer offsets, leases and retries.
func (s *Service) DeleteGroup(ctx context.Context, group string) error {
	var owned bool
	var before int64 // as in Move
	if err := s.locked(ctx, func() error {
		// The offsets go first. If that is all that happens, the cursors bring them back.
		err := s.Offsets.Forget(offsets.Choice{Group: group})
		owned = s.follower.Owned() && s.follower.Used()
		// There can be retries without a cursor, as when one has waited longer than the log keeps records.
		for _, queue := range s.Queues.All() {
			if topic, found := strings.CutPrefix(queue.Name.Topic, RetryTopic(group, "")); found && owned {
				s.subscription(name{group, topic})
			}
		}
		for _, sub := range s.subscriptionsOf(group) {
			for _, c := range sub.Cursors {
				s.moved[c] = true
			}
			if len(sub.Cursors) == 0 {
				sub.drops++ // its receivers end, though there may be nothing to log
				sub.changed.Notify()
			}
			if err == nil && owned && (len(sub.Cursors) > 0 || sub.Lapsed || s.Queues.Get(sub.name.queue(retryQueue)) != nil) {
				if _, err = s.log(ctx, sub, op{kind: opDrop}); errors.Is(err, writer.ErrTopicDeleted) {
					s.noticeDeletions()
					_, err = s.log(ctx, sub, op{kind: opDrop})
				}
			}
		}
		before = s.Dispatcher.Writer.Appended()
		return err
	}); err != nil || !owned {
		return err
	}
	return s.discardRetries(ctx, before, func(r record.Record) bool { return ownerOf(r).Group == group })
}

// DiscardRetries durably ends the timers of a deleted topic's retries.
func (s *Service) DiscardRetries(ctx context.Context, topic string) error {
	if !s.follower.Used() {
		return nil
	}
	return s.discardRetries(ctx, s.State().DeletedBefore(topic), func(r record.Record) bool { return ownerOf(r).Topic == topic })
}

// discardRetries only keeps the counts true. A timer that a crash saves from it still
// fires, but its message is filtered out: see subscription.owns.
func (s *Service) discardRetries(ctx context.Context, before int64, concerns func(record.Record) bool) error {
	if err := s.Dispatcher.Flush(ctx); err != nil { // with sync flush, that makes the timers visible
		return err
	}
	if err := s.Timers.Discard(ctx, timer.Retry, func(r record.Record) bool {
		moved, found := r.Properties().Int(record.PropertyMoved)
		return found && moved < before && concerns(r)
	}); err != nil {
		return err
	}
	return s.Dispatcher.Flush(ctx)
}

// subscriptionsOf returns a group's subscriptions, or all if group is empty, in order.
func (s *Service) subscriptionsOf(group string) (subs []*subscription) {
	for n, sub := range s.table.Subscriptions {
		if group == "" || n.Group == group {
			subs = append(subs, sub)
		}
	}
	slices.SortFunc(subs, func(a, b *subscription) int {
		return cmp.Or(cmp.Compare(a.name.Group, b.name.Group), cmp.Compare(a.name.Topic, b.name.Topic))
	})
	return subs
}

// notLeading returns the reason why nothing can be leased. The caller holds the lock.
func (s *Service) notLeading() error {
	select {
	case <-s.Closed:
		return fault.ErrClosed
	default:
		return fault.New(fault.ErrReadOnly, "the store is a replica or is changing its role, so it leases no messages; receive from the master")
	}
}
