package lease

import (
	"context"

	"github.com/silo/silo/internal/record"
)

// Standing is how far a group's leases have come with one message.
type Standing struct {
	// Leases is false if the group has no cursor in the message's queue. The rest is zero then.
	Leases          bool
	Settled, Leased bool
	Attempts        int   // so far, unless it is settled
	NotBefore       int64 // of the next attempt, in Unix milliseconds, or 0
	// FilterKnown is set if the group has asked for messages since the store was opened, and
	// Unwanted if its last filter turns this one down.
	FilterKnown, Unwanted bool
}

// StandingOf returns the standing of the message at a queue offset, which has the properties p.
func (s *Service) StandingOf(ctx context.Context, group string, q record.Queue, offset int64, p record.Properties) (now Standing, err error) {
	if !s.follower.Used() {
		return now, nil
	}
	err = s.locked(ctx, func() error {
		found, _ := s.cursors.Load(groupQueue{group, q})
		c, _ := found.(*cursor)
		if c == nil {
			return nil
		}
		tried := c.Tried[offset]
		now = Standing{Leases: true, Settled: c.settled(offset), Leased: s.isLeased(c, offset), Attempts: tried.Number, NotBefore: tried.NotBefore}
		now.FilterKnown = c.sub.started
		now.Unwanted = c.sub.started && c.id != retryQueue && tried.Number == 0 && !c.sub.filter.passes(p)
		return nil
	})
	return now, err
}

// isLeased reports whether a message is leased now. A master knows which of the log's leases
// an earlier one has left open. The caller holds the lock.
func (s *Service) isLeased(c *cursor, offset int64) bool {
	j := c.jobs[offset]
	return j != nil && j.lease != nil || c.Tried[offset].Leased && !s.leading
}

// Leases reports whether a group has leased messages of a topic.
func (s *Service) Leases(ctx context.Context, group, topic string) (leases bool, err error) {
	err = s.locked(ctx, func() error {
		sub := s.table.Subscriptions[name{group, topic}]
		leases = sub != nil && (len(sub.Cursors) > 0 || sub.started)
		return nil
	})
	return leases, err
}
