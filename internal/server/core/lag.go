package core

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/members"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/store/fetch"
	"github.com/silo/silo/internal/store/lease"
	"github.com/silo/silo/internal/store/meter"
)

// Backlog is how far a group is behind, and why.
type Backlog struct {
	// Lag counts the messages that the group has not handled, even those that its filter will skip.
	Lag int64 `json:"lag"`
	// LagSeconds is the age of the oldest of them.
	LagSeconds int64 `json:"lagSeconds"`
	// A group that leases holds Leased messages now, and Retrying ones have failed and will come again.
	Leased   int64 `json:"leased"`
	Retrying int64 `json:"retrying"`
	// GetRate is in messages a second.
	GetRate float64 `json:"getRate"`
	// Cause is empty while the group keeps up. Why says it in a sentence, with the cure.
	Cause Cause  `json:"cause"`
	Why   string `json:"why"`
}

// LagRow is a group's backlog in one topic.
type LagRow struct {
	Group string `json:"group"`
	Topic string `json:"topic"`
	Backlog
	// Oldest is the queue with the oldest message that the group has not handled. It is nil without lag.
	Oldest *OffsetRow `json:"oldest,omitempty"`
}

// OffsetRow is a group's progress in one queue.
type OffsetRow struct {
	ID int `json:"queueId"`
	// Next is the first message that the group has not handled. Without a commit, it is the queue's oldest.
	Next       int64 `json:"offset"`
	Committed  bool  `json:"committed"`
	Min        int64 `json:"minOffset"`
	Max        int64 `json:"maxOffset"`
	Lag        int64 `json:"lag"`
	LagSeconds int64 `json:"lagSeconds"`
	Leased     int64 `json:"leased"`

	// unmoved is for how long Next is known to have stayed the same, with a message waiting there.
	unmoved time.Duration
}

// consumption is what is known of a group at one moment.
type consumption struct {
	name      string
	settings  catalog.Group
	positions []engine.Position // sorted by queue
	consumer  members.Consumer
	clients   int
	online    time.Time // since when it has had clients
	disagrees bool
	dead      int64
}

func (c *Core) consumptionOf(ctx context.Context, group string, positions []engine.Position) (g *consumption, err error) {
	g = &consumption{name: group, settings: c.settingsOf(group), positions: positions}
	g.consumer, _ = c.members.Consumer(group)
	g.clients, g.online, g.disagrees = c.members.Census(group)
	g.dead, err = c.deadLetterCount(ctx, group)
	return g, err
}

// isRetryOf reports whether a topic is named like one that holds a group's retries.
func isRetryOf(group, topic string) bool {
	rest, isRetry := strings.CutPrefix(topic, record.RetryPrefix+group)
	return isRetry && (rest == "" || rest[0] == '_')
}

// lagRows returns a group's backlog in each topic that it subscribes to or has offsets in, by
// topic. Its retry topics are included while they hold something for it.
func (c *Core) lagRows(ctx context.Context, g *consumption) (rows []LagRow) {
	byTopic := maps.Collect(runs(g.positions, func(p *engine.Position) string { return p.Queue.Topic }))
	for _, s := range g.consumer.Subscriptions {
		if _, exists := c.topics.Get(s.Topic); exists && byTopic[s.Topic] == nil {
			byTopic[s.Topic] = nil
		}
	}
	delete(byTopic, lease.DeadTopic(g.name)) // dead letters are counted apart
	for _, topic := range slices.Sorted(maps.Keys(byTopic)) {
		if row := c.lagRow(ctx, g, topic, byTopic[topic]); row.Lag+row.Retrying > 0 || !isRetryOf(g.name, topic) {
			rows = append(rows, row)
		}
	}
	return rows
}

func (c *Core) lagRow(ctx context.Context, g *consumption, topic string, positions []engine.Position) LagRow {
	row := LagRow{Group: g.name, Topic: topic, Backlog: Backlog{GetRate: c.rates.group(g.name, topic)}}
	if g.consumer.Broadcasts() {
		return row
	}
	t, _ := c.topics.Get(topic)
	for _, q := range c.offsetRows(ctx, GroupTopic{g.name, topic}, t.ReadQueues, positions) {
		row.Lag, row.Leased = row.Lag+q.Lag, row.Leased+q.Leased
		if q.Lag > 0 && (row.Oldest == nil || q.LagSeconds > row.LagSeconds) {
			row.Oldest, row.LagSeconds = new(q), q.LagSeconds
		}
	}
	for _, p := range positions {
		row.Retrying += p.Retrying
	}
	if row.Lag > 0 {
		row.Cause, row.Why = c.diagnose(g, t, &row)
	}
	return row
}

// offsetRows returns a group's progress in a topic's readable queues, and in any other where it has a position.
func (c *Core) offsetRows(ctx context.Context, of GroupTopic, readable int, positions []engine.Position) []OffsetRow {
	rows := make([]OffsetRow, readable)
	for id := range rows {
		rows[id].ID = id
	}
	for _, p := range positions {
		if row := (OffsetRow{ID: p.Queue.ID, Next: p.Next, Committed: true, Lag: p.Lag, Leased: p.Leased}); row.ID < readable {
			rows[row.ID] = row
		} else {
			rows = append(rows, row)
		}
	}
	now := time.Now()
	for i := range rows {
		row := &rows[i]
		at := GroupQueue{of.Group, record.Queue{Topic: of.Topic, ID: row.ID}}
		held := c.store.Range(at.Queue)
		row.Min, row.Max, row.Next = held.Min, held.Max, max(row.Next, held.Min)
		if !row.Committed {
			row.Lag = held.Max - held.Min
		}
		if row.Lag == 0 {
			continue
		}
		if head := c.headOf(ctx, at, row.Next, now); head.storeMillis > 0 {
			row.LagSeconds, row.unmoved = max(now.UnixMilli()-head.storeMillis, 0)/1000, now.Sub(head.since)
		}
	}
	return rows
}

// heads remembers the first message that each group has not handled in each queue. A group
// that is behind is then not the cause of a read from the cold log at every look.
type heads struct {
	mu    sync.Mutex
	known map[GroupQueue]head
}

type head struct {
	offset, storeMillis int64
	since               time.Time // when it was first seen there
}

// maxHeads bounds heads at about 40 MiB.
const maxHeads = 1 << 18

func (c *Core) headOf(ctx context.Context, at GroupQueue, offset int64, now time.Time) head {
	h := &c.heads
	h.mu.Lock()
	known, found := h.known[at]
	h.mu.Unlock()
	if found && known.offset == offset {
		return known
	}
	known = head{offset, c.millisOrZero(fetch.Unmetered(ctx), at.Queue, offset), now}
	if known.storeMillis == 0 {
		return known
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.known == nil || len(h.known) >= maxHeads {
		h.known = map[GroupQueue]head{}
	}
	h.known[at] = known
	return known
}

func (h *heads) forget(match func(GroupQueue) bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.known, func(at GroupQueue, _ head) bool { return match(at) })
}

// Cause is why a group is behind.
type Cause string

// The causes.
const (
	// Forbidden means that a setting of the group, the topic or the broker stops the reads.
	Forbidden Cause = "forbidden"
	// Offline means that nobody consumes as the group.
	Offline Cause = "offline"
	// Disagreeing means that the members' subscriptions differ.
	Disagreeing Cause = "disagreeing"
	// Unsubscribed means that the group has offsets in a topic that its members do not subscribe to.
	Unsubscribed Cause = "unsubscribed"
	// Stuck means that the group has members, and does not get past one message.
	Stuck Cause = "stuck"
	// Slow means that messages arrive faster than the group consumes them.
	Slow Cause = "slow"
	// CatchingUp means that the lag shrinks.
	CatchingUp Cause = "catchingUp"
)

const (
	// keepingUpSeconds is the lag of a healthy group. Classic clients commit every 5 seconds.
	keepingUpSeconds = 15
	stuckAfter       = time.Minute
)

// diagnose finds the likeliest cause of a lag. It names no topic, since it is shown to
// whoever may see the group.
func (c *Core) diagnose(g *consumption, t catalog.Topic, row *LagRow) (Cause, string) {
	active := g.clients > 0 || row.Leased > 0 || row.GetRate > 0 // the library's receivers send no heartbeats
	_, subscribed := g.consumer.Subscription(row.Topic)
	putRate, _ := c.rates.topic(row.Topic)
	idle := c.rates.rate(Series{Consumed, row.Topic, g.name}, meter.Minute) == 0 // a slow consumer pulls seldom
	switch oldest, listed := row.Oldest, t.Name != ""; {
	case !g.settings.MayConsume:
		return Forbidden, "The group is disabled. Enable it in its settings."
	case c.Live().Permission&catalog.Read == 0:
		return Forbidden, "The broker serves no reads. Change its brokerPermission."
	case listed && t.Perm&catalog.Read == 0 || catalog.Forbidden(c.groups, g.name, row.Topic):
		return Forbidden, "The group may not read the topic. Change the topic's permission, or the group's."
	case listed && oldest.ID >= t.ReadQueues:
		return Forbidden, fmt.Sprintf("Queue %d is beyond the topic's read queues. Raise their number.", oldest.ID)
	case !active:
		return Offline, "No consumer is online. Start one, or delete the group if it is no longer used."
	case g.disagrees:
		return Disagreeing, "Its members have different subscriptions, so messages wait or are skipped. Give them all the same one."
	case row.LagSeconds < keepingUpSeconds:
		return "", ""
	case len(g.consumer.Subscriptions) > 0 && !subscribed && !isRetryOf(g.name, row.Topic) && row.GetRate == 0:
		return Unsubscribed, "It has offsets in a topic that its members no longer subscribe to."
	case time.Since(g.online) >= stuckAfter && (oldest.unmoved >= stuckAfter || idle && row.LagSeconds >= int64(stuckAfter/time.Second)):
		return Stuck, fmt.Sprintf("It does not get past offset %d of queue %d. A consumer hangs, or keeps failing on that message.", oldest.Next, oldest.ID)
	case row.GetRate == 0:
		return Slow, "Its consumers have taken nothing lately. Check their logs."
	case row.GetRate > putRate:
		left := time.Duration(min(float64(row.Lag)/(row.GetRate-putRate), 1e9)) * time.Second
		return CatchingUp, fmt.Sprintf("It consumes %.1f messages a second and %.1f arrive, so it will catch up in about %v.", row.GetRate, putRate, cmp.Or(left, time.Second))
	}
	return Slow, fmt.Sprintf("It consumes %.1f messages a second and %.1f arrive. Add consumers, or make them faster.", row.GetRate, putRate)
}
