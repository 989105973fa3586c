package core

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/filter"
	"github.com/silo/silo/internal/server/members"
	"github.com/silo/silo/internal/store/lease"
)

const (
	// MaxPopCount is RocketMQ's limit for the messages of one pop.
	MaxPopCount = 32
	// maxPopLeased bounds the messages of a topic that a group holds. Its pops wait then.
	maxPopLeased = 1 << 17
	// maxRenewedTime is RocketMQ's limit for automatic renewal.
	maxRenewedTime = 3 * time.Hour
	// maxInvisibleTime bounds how long a lease holds back retention.
	maxInvisibleTime  = 7 * 24 * time.Hour
	maxAttemptIDBytes = 256
)

// Pop is a consumer's request for messages that it will acknowledge one by one.
type Pop struct {
	GroupTopic
	QueueID  int // below 0 for all queues
	MaxCount int
	// Invisible is how long the messages are hidden from the rest of the group, and Wait
	// how long the pop waits if there is none.
	Invisible, Wait time.Duration
	Filter          members.Subscription
	// Ordered asks for order even if the group's settings don't.
	Ordered bool
	// FromStart makes a new group begin at the oldest message, even in a queue that is not young.
	FromStart bool
	// AttemptID is repeated by a consumer that has had no response. It counts only if a lost
	// response would block messages for long: in an ordered pop, or with RenewWhile.
	AttemptID string
	// RenewWhile, if not nil, replaces Invisible. The messages stay hidden until a second
	// after it ends, and for 3 hours at most.
	RenewWhile context.Context
}

// Popped is the result of a pop.
type Popped struct {
	Messages []Leased
	// These two are those of every receipt.
	PopMillis, InvisibleMillis int64
	// Rest is about how many more messages there are.
	Rest    int64
	Ordered bool

	batch lease.Batch
}

// Leased is a message that has been popped.
type Leased struct {
	// Record is as it is stored, so that of a retry is in the group's retry topic.
	Record  record.Record
	Attempt int // from 1
	Receipt Receipt
}

// Return is for messages whose response could not be sent. They come again at once, as the
// same attempt.
func (p Popped) Return() { p.batch.Return() }

// Pop leases messages to a group, and waits for one if there is none. It creates the group
// if that is new. It is no error if no message comes.
func (c *Core) Pop(ctx context.Context, from Caller, pop Pop) (Popped, error) {
	if pop.RenewWhile != nil {
		pop.Invisible = maxRenewedTime
	}
	if pop.Invisible <= 0 || pop.Invisible > maxInvisibleTime {
		return Popped{}, badInvisibleTime(pop.Invisible)
	}
	request, done, err := c.beginPop(ctx, from, pop)
	if err != nil {
		return Popped{}, err
	}
	defer done()
	request.Lease, request.While = pop.Invisible, pop.RenewWhile
	if request.Ordered || request.While != nil {
		request.AttemptID = pop.AttemptID
	}
	batch, err := c.store.Pop(ctx, request)
	if err != nil {
		return Popped{}, c.leaseError(err)
	}
	popped := Popped{make([]Leased, len(batch.Leases)), batch.Since, pop.Invisible.Milliseconds(), batch.Rest, request.Ordered, batch}
	for i, l := range batch.Leases {
		popped.Messages[i] = Leased{l.Record, l.Attempt, Receipt(batch.Receipt(l, pop.Invisible))}
	}
	c.rates.popped(pop.GroupTopic, popped.Messages)
	c.resets.popped(pop.Group, popped.Messages)
	return popped, nil
}

func badInvisibleTime(d time.Duration) error {
	return fault.Invalid("a message can't be invisible for %v; give a positive time of up to %v", d, maxInvisibleTime)
}

// AwaitPop waits as Pop does, and reports whether there is a message, but takes none.
func (c *Core) AwaitPop(ctx context.Context, from Caller, pop Pop) (bool, error) {
	request, done, err := c.beginPop(ctx, from, pop)
	if err != nil {
		return false, err
	}
	defer done()
	found, err := c.store.Leases().Await(ctx, request)
	return found, c.leaseError(err)
}

// checkPop returns the settings of a pop's group and topic, if the caller may make that pop.
func (c *Core) checkPop(from Caller, pop Pop) (g catalog.Group, t catalog.Topic, err error) {
	if err := from.mayConsume(pop.Group, pop.Topic); err != nil {
		return g, t, err
	} else if err := checkUserGroup(pop.Group); err != nil {
		return g, t, err
	}
	if g, err = c.findGroup(pop.Group); err != nil {
		return g, t, err
	}
	t, err = c.readableTopic(g, record.Queue{Topic: pop.Topic, ID: max(pop.QueueID, 0)})
	return g, t, err
}

// beginPop checks a pop and counts it as waiting, until done is called.
func (c *Core) beginPop(ctx context.Context, from Caller, pop Pop) (request lease.Pop, done func(), err error) {
	g, t, err := c.checkPop(from, pop)
	if err != nil {
		return request, nil, err
	} else if err := lease.Validate(g.Name, t.Name); err != nil {
		return request, nil, err
	}
	selects, err := filter.Compile(pop.Filter.Type, pop.Filter.Expression)
	if err != nil {
		return request, nil, err
	} else if len(pop.AttemptID) > maxAttemptIDBytes {
		return request, nil, fault.Invalid("the attempt id has %d bytes, and the limit is %d", len(pop.AttemptID), maxAttemptIDBytes)
	} else if c.IsReplica() {
		return request, nil, fault.New(ErrUnavailable, "the broker is a replica; pop from the master")
	} else if err := c.checkInSync(); err != nil {
		return request, nil, err
	}
	request = lease.Pop{
		Group: g.Name, Topic: t.Name, QueueID: max(pop.QueueID, lease.AllQueues), Match: selects.Match(),
		MaxCount: min(max(pop.MaxCount, 1), MaxPopCount), MaxBytes: c.Live().PullBytes,
		Wait: min(pop.Wait, maxParkTime), Memory: twice{from.Memory},
	}
	request.Options = lease.Options{Lease: lease.DefaultLease, MaxAttempts: maxAttempts(g), MaxLeased: maxPopLeased, Tags: selects.Tags(), Ordered: pop.Ordered || g.Ordered}
	request.ByPriority = c.popsByPriority(t) && rand.IntN(100) < g.PriorityFactor()
	if request.Match != nil {
		request.Expression = pop.Filter.Expression
		c.warnOfIgnored(t.Name, selects)
	}
	if err := c.ensureGroup(g); err != nil {
		return request, nil, err
	} else if err := c.ensureOffsets(from.reading(ctx), g.Name, t, pop.FromStart); err != nil {
		return request, nil, err
	}
	at := GroupQueue{g.Name, record.Queue{Topic: t.Name, ID: request.QueueID}}
	done = func() { c.parked.Add(-1); c.pops.add(at, -1) }
	c.pops.add(at, 1)
	if c.parked.Add(1) > maxParked {
		done()
		return request, nil, fault.New(ErrTooManyPolls, "%d requests are waiting for messages, which is the limit; try again", maxParked)
	}
	return request, done, nil
}

func maxAttempts(g catalog.Group) int { return min(max(g.MaxRetries, 0), 1<<30) + 1 }

// ensureOffsets decides where a group begins, at its first pop of a topic. Empty queues get an
// offset too, so that the group misses none of their messages if it stays away for long.
func (c *Core) ensureOffsets(ctx context.Context, group string, t catalog.Topic, fromStart bool) error {
	if _, found, err := c.store.Offsets().Get(group, record.Queue{Topic: t.Name}); found || err != nil {
		return err
	}
	for id := t.ReadQueues - 1; id >= 0; id-- { // queue 0 is last, because its offset says that all are set
		q := record.Queue{Topic: t.Name, ID: id}
		held := c.store.Range(q)
		next := held.Min
		if !fromStart {
			// As in RocketMQ, the group gets all of a young queue, and otherwise the last message.
			if young, err := c.isYoung(ctx, q); err == nil && (!young || held.Min > 0) {
				next = max(held.Min, held.Max-1)
			}
		}
		if err := c.commitFirst(ctx, GroupQueue{group, q}, next); err != nil {
			return err
		}
	}
	return nil
}

// commitFirst sets a consumer offset, unless the group has a place in the queue. During a
// promotion that can be only its cursor, and the commit would settle the group's backlog.
func (c *Core) commitFirst(ctx context.Context, at GroupQueue, next int64) error {
	c.resets.mu.Lock() // as every commit does
	defer c.resets.mu.Unlock()
	if _, found, err := c.store.Offsets().Get(at.Group, at.Queue); found || err != nil || c.store.Leases().HasCursor(at.Group, at.Queue) {
		return err
	}
	return c.store.Commit(ctx, at.Group, at.Queue, next)
}

// twice reserves memory for records and for their copy in a response.
type twice struct{ Memory }

func (m twice) Reserve(bytes int) error { return m.Memory.Reserve(2 * bytes) }

// leaseError gives an error of the lease service its kind.
func (c *Core) leaseError(err error) error {
	switch {
	case errors.Is(err, fault.ErrLeaseEnded):
		return fault.New(ErrBadReceipt, "%v", err)
	case errors.Is(err, fault.ErrNoReplica), errors.Is(err, fault.ErrSlowReplica):
		return nil // see Pending.Wait
	case errors.Is(err, fault.ErrNotFound):
		return fault.New(ErrNoGroup, "%v", err)
	case errors.Is(err, fault.ErrReadOnly), errors.Is(err, fault.ErrMaybeStored), errors.Is(err, fault.ErrUnconfirmed), errors.Is(err, fault.ErrEnded), fault.Shortage(err):
		return fault.New(ErrUnavailable, "%v", err)
	}
	return c.logDamage(err)
}

// popCounts counts the pops that are under way. Its zero value is ready for use.
type popCounts struct {
	mu     sync.Mutex
	counts map[GroupQueue]int
}

func (p *popCounts) add(at GroupQueue, n int) (count int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.counts == nil {
		p.counts = map[GroupQueue]int{}
	}
	count = p.counts[at] + n
	if p.counts[at] = count; count == 0 {
		delete(p.counts, at)
	}
	return count
}

// WaitingPops returns how many pops of a group wait for a queue or, if its id is below 0, for all queues.
func (c *Core) WaitingPops(from Caller, at GroupQueue) (int, error) {
	if _, _, err := c.checkPop(from, Pop{GroupTopic: GroupTopic{at.Group, at.Queue.Topic}, QueueID: at.Queue.ID}); err != nil {
		return 0, err
	}
	at.Queue.ID = max(at.Queue.ID, lease.AllQueues)
	return c.pops.add(at, 0), nil
}
