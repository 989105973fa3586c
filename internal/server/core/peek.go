package core

import (
	"context"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/store/lease"
)

// Peek returns messages that a group has yet to pop, with its retries last, and how many more
// there are. It changes nothing, and as in RocketMQ it applies no filter.
func (c *Core) Peek(ctx context.Context, from Caller, pop Pop) (records []record.Record, rest int64, err error) {
	_, t, err := c.checkPop(from, pop)
	if err != nil {
		return nil, 0, err
	}
	if err := from.Memory.Reserve(2 * c.Live().PullBytes); err != nil {
		return nil, 0, err
	}
	var ids []int
	for id := range t.ReadQueues {
		if pop.QueueID < 0 || id == pop.QueueID {
			ids = append(ids, id)
		}
	}
	count, bytes := min(max(pop.MaxCount, 1), MaxPopCount), 0
	for _, id := range append(ids, lease.RetryQueue) {
		q := record.Queue{Topic: t.Name, ID: id}
		if id == lease.RetryQueue {
			q = record.Queue{Topic: lease.RetryTopic(pop.Group, t.Name)}
		}
		offsets, all, err := c.store.Leases().Upcoming(ctx, pop.Group, t.Name, id, count-len(records))
		if err != nil {
			return nil, 0, c.leaseError(err)
		}
		rest += all
		for _, offset := range offsets {
			if bytes >= c.Live().PullBytes {
				break
			}
			r, err := c.recordAt(from.reading(ctx), q, offset)
			if err != nil {
				return nil, 0, err
			} else if r == nil {
				continue // it has expired
			}
			// A retry topic can hold other groups' messages, whether it is the group's or the one that is named.
			if owner, _ := leaseOf(r, q.Topic); owner == pop.GroupTopic || id != lease.RetryQueue && from.mayRead(r, acl.Subscribe) == nil {
				records, bytes = append(records, r), bytes+len(r)
			}
			rest--
		}
	}
	return records, rest, nil
}
