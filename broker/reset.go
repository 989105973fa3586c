package broker

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/members"
	"github.com/silo/silo/internal/protocol"
	"github.com/silo/silo/internal/remoting"
	"github.com/silo/silo/internal/transaction"
)

// resets holds the offsets that an administrator has set, until each queue's
// next pull has been told. There are no more of them than the store has positions.
type resets struct {
	mu      sync.Mutex
	pending map[position]silo.QueueOffset
}

func (r *resets) take(at position) (next silo.QueueOffset, found bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if next, found = r.pending[at]; found {
		delete(r.pending, at)
	}
	return next, found
}

func (r *resets) forget(match func(position) bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.pending, func(at position, _ silo.QueueOffset) bool { return match(at) })
}

func (b *Broker) reset(ctx context.Context, at position, next silo.QueueOffset, online bool) error {
	b.resets.mu.Lock()
	defer b.resets.mu.Unlock()
	if err := b.store.Commit(ctx, at.group, at.queue, next); err != nil {
		return err
	}
	if b.resets.pending == nil {
		b.resets.pending = map[position]silo.QueueOffset{}
	}
	if delete(b.resets.pending, at); online {
		b.resets.pending[at] = next
	}
	return nil
}

// resetOffsets moves a group to a time in each queue of a topic, or to an offset in one.
func (b *Broker) resetOffsets(c call) (reply, error) {
	name, when := c.Text("group"), min(c.Int64("timestamp"), latestMillis)
	only, offset := c.IntOr("queueId", -1), silo.QueueOffset(c.Int64Or("offset", -1))
	t, err := b.topic(c.Text("topic"))
	if err := c.allowed(err); err != nil {
		return reply{}, err
	} else if _, found := b.groups.Get(name); !found {
		return refuse(remoting.GroupNotExist, "the broker has no group %.255s", name)
	} else if only >= t.Queues() {
		return refuse(remoting.InvalidParameter, "topic %s has no queue %d", t.Name, only)
	} else if name == transaction.Group { // RocketMQ's files list it among the groups
		return refuse(remoting.NoPermission, "the group %s is the broker's own", name)
	}
	if held := b.store.Range(silo.Queue{Topic: t.Name, ID: only}); only >= 0 && offset != -1 && (offset < held.Min || offset > held.Max) {
		return refuse(remoting.InvalidParameter, "queue %d of topic %s takes an offset from %d to %d, not %d", only, t.Name, held.Min, held.Max, offset)
	}
	consumer, online := b.members.Consumer(name)
	table := map[protocol.QueueKey]silo.QueueOffset{}
	for id := range t.Queues() {
		at, next := position{name, silo.Queue{Topic: t.Name, ID: id}}, offset
		if only >= 0 && id != only {
			continue
		} else if only < 0 || offset < 0 {
			next, err = b.resetTarget(c, at, when)
		}
		if err == nil {
			err = b.reset(c.Context(), at, next, online && !consumer.Broadcasts())
		}
		if err != nil {
			return reply{}, err
		}
		table[b.queueKey(at.queue)] = next
	}
	body := protocol.Encode(protocol.Members{"offsetTable": table})
	if consumer.Broadcasts() { // each member keeps offsets of its own
		for _, m := range b.members.Members(members.Group{Name: name, Consumes: true}) {
			m.Peer.Notify(remoting.Command{Code: remoting.ResetClientOffsets, Body: body, Fields: remoting.Fields{
				remoting.Text("topic", t.Name), remoting.Text("group", name), remoting.Int("timestamp", when), remoting.Bool("isForce", c.Bool("isForce")),
			}})
		}
	}
	b.settings.Logger.Info("a group's offsets are reset", "group", name, "topic", t.Name, "by", c.Peer.Addr())
	return reply{Body: body}, b.store.Flush(c.Context())
}

// resetTarget skips messages only by force. A time of -1 is the queue's end.
func (b *Broker) resetTarget(c call, at position, when int64) (silo.QueueOffset, error) {
	now, found, err := b.store.Committed(c.Context(), at.group, at.queue)
	next := b.store.Range(at.queue).Max
	if when != -1 {
		var timeErr error
		next, timeErr = b.store.OffsetAt(c.Context(), at.queue, time.UnixMilli(when))
		err = errors.Join(err, timeErr)
	}
	if found && !c.Bool("isForce") {
		next = min(next, now)
	}
	return next, err
}
