package core

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/filter"
	"github.com/silo/silo/internal/server/members"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/store/fetch"
	"github.com/silo/silo/internal/store/meter"
)

const (
	maxParked   = 50_000
	maxParkTime = time.Minute
)

// Pull is a consumer's request for the messages of a queue from an offset on.
type Pull struct {
	GroupQueue
	From int64
	// The broker's settings cap these two. A MaxBytes of 0 is the broker's.
	MaxCount, MaxBytes int
	// MayPark lets the pull wait at the queue's end, for up to ParkMillis.
	MayPark    bool
	ParkMillis int64
	// Commits says that the pull also commits the offset Commit.
	Commits bool
	Commit  int64
	// Filter is used if HasFilter is set. Otherwise the group's heartbeats give the
	// filter, which must be at least as new as Filter.Version.
	HasFilter bool
	Filter    members.Subscription
}

// PullStatus says what a pull has found.
type PullStatus int

// The statuses. After each, the consumer goes on at [Pulled.Next].
const (
	PullFound        PullStatus = iota
	PullAtEnd                   // there is no message yet
	PullNoMatch                 // none of those examined passes the filter
	PullNoMatchAtEnd            // likewise, and the pull has waited at the queue's end
	PullReset                   // an administrator has reset the offset
	PullBeforeStart             // the messages have expired
	PullBeyondEnd               // the queue is shorter than the consumer believes
	PullNotOnReplica            // this replica lacks the offset, but its master may have it
)

// Pulled is the result of a pull.
type Pulled struct {
	Status PullStatus
	Next   int64
	Range  engine.Range
}

// Puller is a pull that has been accepted.
type Puller struct {
	Pull
	core *Core
	from Caller
	park time.Duration
}

// Pull checks a pull and commits its offset, which must happen in the order of the
// connection's requests. [Puller.Read] does the rest, and may take long.
func (c *Core) Pull(ctx context.Context, from Caller, pull Pull) (*Puller, error) {
	if err := from.mayPull(pull.Group, pull.Queue.Topic); err != nil {
		return nil, err
	}
	p := &Puller{Pull: pull, core: c, from: from}
	live := c.Live()
	p.MaxCount = min(max(p.MaxCount, 1), live.PullCount)
	if p.MaxBytes <= 0 || p.MaxBytes > live.PullBytes {
		p.MaxBytes = live.PullBytes
	}
	if p.MayPark && live.LongPolling {
		p.park = time.Duration(min(p.ParkMillis, maxParkTime.Milliseconds())) * time.Millisecond
	} else if p.MayPark {
		p.park = min(live.ShortPollingTime, maxParkTime)
	}
	g, err := c.findGroup(p.Group)
	if err != nil {
		return nil, err
	}
	if err := p.checkReadable(g); err != nil {
		return nil, err
	}
	if err := c.checkConfirmed(); err != nil {
		return nil, err
	}
	if _, err := p.filter(); err != nil {
		return nil, err
	}
	if err := c.ensureGroup(g); err != nil {
		return nil, err
	}
	if p.Commits && p.Commit >= 0 && !c.IsReplica() {
		_ = c.commit(ctx, Commit{GroupQueue: p.GroupQueue, Next: p.Commit}) // the result tells a consumer that is out of range
	}
	return p, nil
}

func (p *Puller) checkReadable(g catalog.Group) error {
	if _, err := p.core.readableTopic(g, p.Queue); err != nil {
		return err
	} else if p.core.Live().RejectPullConsumers && g.Name != toolsGroup && !p.isKnownConsumer() {
		return fault.New(ErrNoSubscription, "no heartbeat of this connection has named the group %s (rejectPullConsumerEnable)", g.Name)
	}
	return nil
}

// readableTopic returns a queue's topic, if the settings let a group pull or pop from that queue.
func (c *Core) readableTopic(g catalog.Group, q record.Queue) (catalog.Topic, error) {
	t, err := c.findTopic(q.Topic)
	switch {
	case err != nil:
	case !g.MayConsume:
		err = fault.New(ErrDenied, "the group %s is barred from consuming (consumeEnable)", g.Name)
	case catalog.Forbidden(c.groups, g.Name, t.Name):
		err = fault.New(ErrDenied, "the group %s is barred from reading the topic %s (forbiddenTable in subscriptionGroup.json)", g.Name, t.Name)
	case t.Perm&c.Live().Permission&catalog.Read == 0:
		err = fault.New(ErrDenied, "the topic %s, or the broker, lacks the permission to be read", t.Name)
	case q.ID < 0 || q.ID >= t.ReadQueues:
		err = fault.Invalid("topic %s has %d queues to read, and so no queue %d", t.Name, t.ReadQueues, q.ID)
	}
	return t, err
}

func (p *Puller) isKnownConsumer() bool {
	consumer, online := p.core.members.Consumer(p.Group)
	return online && (!consumer.Pulls() || p.core.members.Has(members.ConsumerGroup(p.Group), p.from.Session))
}

// filter is called for each read, so that a parked pull holds no compiled filter, and
// follows a change of its group's subscription.
func (p *Puller) filter() (*filter.Filter, error) {
	if p.HasFilter {
		return p.core.pullFilter(p.Filter)
	}
	g, exists := p.core.groups.Get(p.Group)
	consumer, _ := p.core.members.Consumer(p.Group)
	subscription, found := consumer.Subscription(p.Queue.Topic)
	switch {
	case !found:
		return nil, fault.New(ErrNoSubscription, "no heartbeat of group %s has subscribed to %s yet", p.Group, p.Queue.Topic)
	case consumer.Broadcasts() && exists && !g.MayBroadcast:
		return nil, fault.New(ErrDenied, "the group %s is barred from broadcasting (consumeBroadcastEnable)", p.Group)
	case subscription.Version < p.Filter.Version:
		return nil, fault.New(ErrStaleSubscription, "no heartbeat of group %s has brought this subscription yet", p.Group)
	}
	compiled, err := p.core.pullFilter(subscription)
	if errors.Is(err, filter.ErrBad) && subscription.Type == filter.SQL92 {
		return nil, fault.New(ErrBadSubscription, "%v", err)
	}
	return compiled, err
}

// replicaPause is how long a replica holds a pull for an offset that it lacks.
const replicaPause = 500 * time.Millisecond

// Read reads the queue, and waits at its end if the pull may. It calls use at most
// once, with records that are valid only during that call. Discard what use has made of
// them unless the status is PullFound.
func (p *Puller) Read(ctx context.Context, use func([]record.Record)) (Pulled, error) {
	result, err := p.readOnce(ctx, use, false)
	if err != nil || p.park <= 0 || result.Status != PullAtEnd && result.Status != PullNotOnReplica {
		return result, err
	}
	defer p.core.parked.Add(-1)
	if p.core.parked.Add(1) > maxParked {
		return Pulled{}, fault.New(ErrBusy, "%d pulls are waiting, which is the limit; try again", maxParked)
	}
	if result.Status == PullNotOnReplica {
		// The consumer asks again at once. It should neither spin, nor stay away from a new master for long.
		p.from.Memory.Release()
		select {
		case <-time.After(min(p.park, replicaPause)):
		case <-ctx.Done():
		}
		return result, nil
	}
	timer := time.NewTimer(p.park)
	defer timer.Stop()
	// While nothing matches, the pull stays parked and moves past what it has examined.
	for arrived := true; arrived && err == nil && (result.Status == PullAtEnd || result.Status == PullNoMatchAtEnd); {
		p.From = result.Next
		p.from.Memory.Release()
		if arrived, err = p.core.store.Await(ctx, p.Queue, p.From, timer.C); err != nil {
			return result, nil // the connection or the broker is closing
		}
		result, err = p.readOnce(ctx, use, true)
	}
	return result, err
}

func (p *Puller) readOnce(ctx context.Context, use func([]record.Record), parked bool) (Pulled, error) {
	c := p.core
	held := c.store.Range(p.Queue)
	switch next, reset := c.resets.redirect(p.GroupQueue, p.From); {
	case reset:
		return Pulled{PullReset, next, held}, nil
	case p.From == held.Max:
		c.rates.read(GroupTopic{p.Group, p.Queue.Topic}, meter.Counts{})
		return Pulled{PullAtEnd, p.From, held}, nil
	case p.From < 0:
		return Pulled{PullBeforeStart, held.Min, held}, nil
	}

	// Reserve before the read, so that a client which does not read its responses holds no segment open.
	if err := p.from.Memory.Reserve(0); err != nil {
		return Pulled{}, err
	}
	selected, err := p.filter()
	if err != nil {
		return Pulled{}, err
	}
	if p.Group == toolsGroup {
		ctx = fetch.Unmetered(ctx)
	}
	// The records are checked where they lie, and copied once, by use.
	var next int64
	var found, completed bool
	options := engine.GetOptions{Group: p.Group, MaxCount: p.MaxCount, MaxBytes: p.MaxBytes, Tags: selected.Tags()}
	err = engine.ViewAs(p.from.reading(ctx), c.store, p.Queue, p.From, &options, selected.Match(), engine.Unconverted, func(page engine.Page) error {
		if strings.HasPrefix(p.Queue.Topic, record.RetryPrefix) {
			page.Records = slices.DeleteFunc(page.Records, func(r record.Record) bool {
				return isOthersRetry(r, p.Group) || p.from.mayRead(r, acl.Subscribe) != nil
			})
		}
		found = len(page.Records) > 0
		if found {
			use(page.Records)
		}
		got := meter.Counts{Messages: int64(len(page.Records))}
		for _, r := range page.Records {
			got.Bytes += int64(len(r))
		}
		c.rates.read(GroupTopic{p.Group, p.Queue.Topic}, got)
		next, held, completed = page.Next, page.Range, true
		return nil
	})
	switch {
	case !completed:
		return Pulled{}, err
	case found && (err == nil || next > p.From && !errors.Is(err, fault.ErrExpired)):
		return Pulled{PullFound, next, held}, nil // the next pull gets the error
	case c.IsReplica() && (errors.Is(err, fault.ErrExpired) || errors.Is(err, fault.ErrNotFound)):
		return Pulled{PullNotOnReplica, p.From, held}, nil
	case errors.Is(err, fault.ErrExpired):
		return Pulled{PullBeforeStart, next, held}, nil
	case errors.Is(err, fault.ErrNotFound):
		next, err = c.resumeOffset(ctx, p.GroupQueue, next)
		return Pulled{PullBeyondEnd, next, held}, err
	case err != nil:
		return Pulled{}, c.logDamage(err)
	case next == held.Max && parked:
		return Pulled{PullNoMatchAtEnd, next, held}, nil
	}
	return Pulled{PullNoMatch, next, held}, nil
}
