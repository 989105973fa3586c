package lease

import (
	"context"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/consumequeue"
)

// Position is silo.Position, which documents it.
type Position struct {
	Group                  string
	Queue                  record.Queue
	Next, Lag              int64
	Leased, Retrying, Dead int64
	// Leases is set if the group leases the messages, so that the last three counts apply.
	Leases bool
}

// Positions returns the progress of the groups that lease messages, or of one such group:
// in each queue of their topics, in their retry topics, and in their dead letters.
func (s *Service) Positions(ctx context.Context, group string) (all []Position, err error) {
	if !s.follower.Used() {
		return nil, nil
	}
	timers, err := s.Timers.CountRetries(ctx)
	if err != nil {
		return nil, err
	}
	err = s.locked(ctx, func() error {
		for _, at := range s.queuesOf(group) {
			p, err := s.position(at.name, at.id)
			switch {
			case err != nil:
				return err
			case at.id == retryQueue:
				p.Retrying = p.Lag - p.Leased + timers[record.Hash([]byte(p.Queue.Topic))]
			case at.name == deadLetters(at.Group):
				p.Dead, p.Lag = p.Lag, 0
			}
			if p.Retrying > 0 || s.Queues.Get(p.Queue) != nil {
				all = append(all, p)
			}
		}
		return nil
	})
	return all, err
}

// place is a queue of a subscription.
type place struct {
	name
	id int
}

// queuesOf lists what Positions reports on, whether it exists or not.
func (s *Service) queuesOf(group string) (places []place) {
	for _, sub := range s.subscriptionsOf(group) {
		n := sub.name
		if len(sub.Cursors) == 0 && !sub.Lapsed {
			continue
		}
		if len(places) == 0 || places[len(places)-1].Group != n.Group {
			places = append(places, place{deadLetters(n.Group), 0})
		}
		for _, queue := range s.Queues.Of(n.Topic) {
			if len(sub.Cursors) > 0 && n != deadLetters(n.Group) {
				places = append(places, place{n, queue.Name.ID})
			}
		}
		places = append(places, place{n, retryQueue})
	}
	return places
}

// peek returns a queue's cursor or, if it has none, the one that it would begin with.
func (s *Service) peek(n name, id int) (*cursor, error) {
	if sub := s.table.Subscriptions[n]; sub != nil && sub.Cursors[id] != nil {
		return sub.Cursors[id], nil
	}
	next, found, err := s.Offsets.Get(n.Group, n.queue(id))
	if !found {
		_, extent := s.Extent(n.queue(id))
		next = extent.Min
	}
	return &cursor{Floor: next}, err
}

func (s *Service) position(n name, id int) (Position, error) {
	c, err := s.peek(n, id)
	_, extent := s.Extent(n.queue(id))
	p := Position{Group: n.Group, Queue: n.queue(id), Next: min(c.Floor, extent.Max), Lag: c.unsettled(extent), Leases: true}
	for offset := range c.Tried {
		switch {
		case offset < extent.Min:
		case s.isLeased(c, offset):
			p.Leased++
		default:
			p.Retrying++
		}
	}
	return p, err
}

// unsettled returns how many of a queue's messages are not settled.
func (c *cursor) unsettled(extent consumequeue.Extent) int64 {
	extent = extent.From(c.Floor)
	gone := c.Settled.Clip(extent.Min, extent.Max)
	for _, lost := range extent.Lost {
		gone.Insert(lost.From, lost.To)
	}
	return extent.Max - extent.Min - gone.Len()
}

// RetryQueue stands for a group's retry topic, in the place of a queue's id.
const RetryQueue = retryQueue

// Upcoming returns the offsets of up to count messages of a queue that a group has neither
// tried nor settled, and how many such messages there are.
func (s *Service) Upcoming(ctx context.Context, group, topic string, id, count int) (offsets []int64, all int64, err error) {
	err = s.locked(ctx, func() error {
		n := name{group, topic}
		c, err := s.peek(n, id)
		_, extent := s.Extent(n.queue(id))
		all = max(c.unsettled(extent)-int64(len(c.Tried)), 0)
		for next := max(c.Floor, extent.Min); next < extent.Max && len(offsets) < count; next++ {
			if settled, found := c.Settled.Find(next); found {
				next = settled.To - 1
			} else if lost, found := extent.Lost.Find(next); found {
				next = lost.To - 1
			} else if _, tried := c.Tried[next]; !tried {
				offsets = append(offsets, next)
			}
		}
		return err
	})
	return offsets, all, err
}
