package broker

import (
	"context"
	"errors"
	"maps"
	"strconv"
	"sync"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/acl"
	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/members"
	"github.com/silo/silo/internal/progress"
	"github.com/silo/silo/internal/protocol"
	"github.com/silo/silo/internal/remoting"
	"github.com/silo/silo/internal/transaction"
)

// position is a group's place in a queue.
type position struct {
	group string
	queue silo.Queue
}

// youngBytes is how near the log's end a queue must start for a new group to read all of it.
const youngBytes = 4 << 30

func (c call) position() (position, error) {
	at := position{c.Text("consumerGroup"), c.queue()}
	return at, c.allowed(c.account.Group(at.group), c.account.Topic(at.queue.Topic, acl.Subscribe))
}

// queryOffset starts a new group at the beginning of a young queue, wherever the
// consumer would start by itself. Clients count on that for a topic that the
// first send has only just created.
func (b *Broker) queryOffset(c call) (reply, error) {
	at, err := c.position()
	if err != nil {
		return reply{}, err
	}
	next, found, err := b.store.Committed(c.Context(), at.group, at.queue)
	if err == nil && !found && next == 0 && c.Fields.Get("setZeroIfNotFound") != "false" {
		var first silo.Record
		first, err = b.recordAt(c.Context(), at.queue, 0)
		found = first.Bytes() == nil || b.parts.Source.Log.End()-int64(first.LogOffset) < youngBytes
	}
	if err != nil {
		return reply{}, err
	} else if !found {
		return refuse(remoting.QueryNotFound, "the group %.255s has no offset in queue %.255s", at.group, at.queue)
	}
	return fields(remoting.Int("offset", next))
}

func (b *Broker) updateOffset(c call) (reply, error) {
	next := silo.QueueOffset(c.Int64("commitOffset"))
	at, err := c.position()
	if err != nil {
		return reply{}, err
	}
	if _, err := b.group(at.group); err != nil {
		return reply{}, err
	}
	if t, err := b.topic(at.queue.Topic); err != nil {
		return reply{}, err
	} else if at.queue.ID >= t.Queues() && b.store.Range(at.queue).Max == 0 {
		return refuse(remoting.InvalidParameter, "topic %s has no queue %d", t.Name, at.queue.ID)
	}
	return reply{}, b.commit(c.Context(), at, next)
}

// resumeAt returns where a consumer goes on that is beyond its queue's end, because
// a crash has cut the queue or its topic has been made anew. Sending it to the end
// would skip what has come since, so that is only for those who keep their own offsets.
func (b *Broker) resumeAt(ctx context.Context, at position, end silo.QueueOffset) (silo.QueueOffset, error) {
	next, found, err := b.store.Committed(ctx, at.group, at.queue)
	consumer, online := b.members.Consumer(at.group)
	if consumer.Broadcasts() || !found && (!online || consumer.Type == "CONSUME_ACTIVELY") {
		return end, err
	}
	return next, err
}

// commit passes over what a client says before it has heard of a reset.
func (b *Broker) commit(ctx context.Context, at position, next silo.QueueOffset) error {
	if at.group == transaction.Group {
		return remoting.Errorf(remoting.NoPermission, "the group %s is the broker's own", at.group)
	}
	b.resets.mu.Lock()
	defer b.resets.mu.Unlock()
	if _, reset := b.resets.pending[at]; reset {
		return nil
	}
	return b.store.Commit(ctx, at.group, at.queue, next)
}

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

func (b *Broker) allOffsets(c call) (reply, error) {
	positions, err := b.store.Positions(c.Context())
	document := new(jsonfile.Object)
	table := document.Child(progress.Table)
	for _, p := range positions {
		table.Child(p.Queue.Topic+"@"+p.Group).SetIndex(p.Queue.ID, int64(p.Next))
	}
	document.Set("dataVersion", jsonfile.From(protocol.DataVersion{}))
	return reply{Body: document.Compact()}, err
}

func (b *Broker) allDelayOffsets(call) (reply, error) {
	table := map[string]int64{}
	for i, next := range b.parts.Dispatcher.State().Delivered {
		table[strconv.Itoa(i+1)] = next
	}
	return protocol.Reply(protocol.Members{progress.Table: table, "dataVersion": protocol.DataVersion{}})
}
