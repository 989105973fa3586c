package silo

import (
	"context"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/offsets"
)

// Position is a group's consumer offset in one queue.
type Position struct {
	Group string
	Queue Queue
	// Next is the offset of the first message that the group has not handled.
	Next QueueOffset
	// Lag is how many messages the queue holds from there on, less those that the group
	// has acknowledged.
	Lag int64

	// The rest is for groups that use [Store.Receive], and can be summed over a group's
	// positions. Such a group also has one in its retry topic, and one in its dead letters.

	Leased   int64 // jobs that are being worked on
	Retrying int64 // jobs that have failed, and will come again
	Dead     int64 // dead letters that have not been sent again; they are not in Lag
}

// Commit records that a group has handled a queue's messages before next. It can
// move back too, and the last of concurrent commits wins. A group need not be
// created, and its name allows the same characters as a topic's.
// It is only a name: the store does not assign queues to a group's members.
//
// Commit does not wait for the disk. Consumer offsets are saved within five seconds,
// and by [Store.Flush] and [Store.Close], so after a crash a consumer can get its
// last messages again. To commit a message that was handled while the context
// ended, use [context.WithoutCancel].
//
// If the group uses [Store.Receive], a commit that moves forward acknowledges the
// messages before next. One that moves back waits for the disk. It ends the group's leases
// in the queue and the retries of the messages from next on, which all come again.
func (s *Store) Commit(ctx context.Context, group string, q Queue, next QueueOffset) error {
	return exported(s.engine().Commit(ctx, group, record.Queue(q), int64(next)))
}

// Committed returns the offset at which a group is to resume. For a group that
// has committed none, that is the queue's oldest message, and found is false.
// It sees a commit at once, saved or not. Its offset may have expired since, which
// [Store.Follow] then reports.
func (s *Store) Committed(ctx context.Context, group string, q Queue) (next QueueOffset, found bool, err error) {
	offset, found, err := s.engine().Committed(ctx, group, record.Queue(q))
	return QueueOffset(offset), found, exported(err)
}

// Positions returns every group's last commit in each queue, saved or not, by
// group and then queue.
func (s *Store) Positions(ctx context.Context) ([]Position, error) {
	found, err := s.engine().Positions(ctx, offsets.Choice{})
	if found == nil {
		return nil, exported(err)
	}
	positions := make([]Position, len(found))
	for i, p := range found {
		positions[i] = Position{Group: p.Group, Queue: Queue(p.Queue), Next: QueueOffset(p.Next), Lag: p.Lag, Leased: p.Leased, Retrying: p.Retrying, Dead: p.Dead}
	}
	return positions, exported(err)
}

// DeleteGroup removes a group's consumer offsets, leases and retries, and returns once
// that is durable. Its receivers end with [ErrNotFound], and its dead letters stay. An
// unknown group is not an error, and a later commit or receiver starts the group afresh.
func (s *Store) DeleteGroup(ctx context.Context, group string) error {
	return exported(s.engine().DeleteGroup(ctx, group))
}
