package core

import (
	"context"
	"maps"
	"slices"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/store/fetch"
	"github.com/silo/silo/internal/store/offsets"
)

// Destination is a kind of place to which a group's offsets can be moved.
type Destination string

// The destinations.
const (
	ToStart  Destination = "start"
	ToEnd    Destination = "end"
	ToTime   Destination = "time"
	ToOffset Destination = "offset"
)

// Move is an operator's request to reset a group's offsets in a topic.
type Move struct {
	Group string `json:"group"`
	Topic string `json:"topic"`
	// QueueID is nil for all queues. ToOffset needs one, unless the topic has no other.
	QueueID *int        `json:"queueId,omitempty"`
	To      Destination `json:"to"`
	// Millis goes with ToTime, and Offset with ToOffset.
	Millis int64 `json:"timestamp,omitempty"`
	Offset int64 `json:"offset,omitempty"`
	// DryRun changes nothing, and tells what would happen.
	DryRun bool `json:"dryRun,omitempty"`
}

// Moved is what a [Move] has done, or would do.
type Moved struct {
	Queues []MovedQueue `json:"queues"`
	// Repeated and Skipped are the sums of the queues' counts.
	Repeated int64 `json:"repeated"`
	Skipped  int64 `json:"skipped"`
	// Warning, if not empty, is a consequence that the counts don't show.
	Warning string `json:"warning,omitempty"`
}

// MovedQueue is the move of one offset.
type MovedQueue struct {
	ID int `json:"queueId"`
	// From is the queue's oldest offset if the group had none.
	From int64 `json:"from"`
	To   int64 `json:"to"`
	// Repeated messages come again, and Skipped ones never come.
	Repeated int64 `json:"repeated"`
	Skipped  int64 `json:"skipped"`
}

// MoveOffsets is [Core.ResetOffsets] with an account of what it does.
func (c *Core) MoveOffsets(ctx context.Context, from Caller, m Move) (Moved, error) {
	if err := c.mayChange(from.mayOnBoth(m.Group, m.Topic, acl.Update)); err != nil {
		return Moved{}, err
	}
	reset, err := c.resetOf(m)
	if err != nil {
		return Moved{}, err
	}
	targets, err := c.resetTargets(fetch.Unmetered(ctx), from, reset)
	if err != nil {
		return Moved{}, err
	}
	moved, err := c.preview(ctx, GroupTopic{m.Group, m.Topic}, targets)
	if err != nil || m.DryRun {
		return moved, err
	}
	return moved, c.applyReset(ctx, from, reset, targets)
}

func (c *Core) resetOf(m Move) (Reset, error) {
	r := Reset{Group: m.Group, Topic: m.Topic, QueueID: -1, Offset: -1, Force: true}
	t, err := c.findTopic(m.Topic)
	if err != nil {
		return r, err
	}
	if m.QueueID != nil || t.Queues() == 1 {
		r.QueueID = 0
		assign(&r.QueueID, m.QueueID)
	}
	switch {
	case m.QueueID != nil && r.QueueID < 0:
		return r, fault.Invalid("topic %s has no queue %d", t.Name, r.QueueID)
	case m.To == ToStart:
	case m.To == ToEnd:
		r.Millis = -1
	case m.To == ToTime && m.Millis > 0:
		r.Millis = min(m.Millis, latestMillis)
	case m.To == ToTime:
		return r, fault.Invalid("a reset to a time needs that time, after 1970")
	case m.To != ToOffset:
		return r, fault.Invalid("offsets can't be moved to %.40q; choose start, end, time or offset", m.To)
	case r.QueueID < 0:
		return r, fault.Invalid("an offset belongs to one queue; name one of the topic's %d, or reset to a time", t.Queues())
	case m.Offset < 0:
		return r, fault.Invalid("an offset can't be %d; give 0 or more", m.Offset)
	default:
		r.Offset = m.Offset
	}
	return r, nil
}

func (c *Core) preview(ctx context.Context, of GroupTopic, targets map[record.Queue]int64) (Moved, error) {
	positions, err := c.store.Positions(ctx, offsets.Choice{Group: of.Group, Topic: of.Topic})
	current := map[record.Queue]engine.Position{}
	for _, p := range positions {
		current[p.Queue] = p
	}
	moved := Moved{Queues: []MovedQueue{}}
	for _, q := range slices.SortedFunc(maps.Keys(targets), record.Queue.Compare) {
		held, p := c.store.Range(q), current[q]
		step := MovedQueue{ID: q.ID, From: max(p.Next, held.Min), To: targets[q]}
		step.Repeated, step.Skipped = max(step.From-step.To, 0), max(step.To-step.From, 0)
		if p.Leases && p.Lag < held.Max-step.From {
			moved.Warning = "The group has acknowledged messages beyond its offset. Those after the new offset come again too, and those before it are counted as skipped."
		}
		moved.Queues = append(moved.Queues, step)
		moved.Repeated, moved.Skipped = moved.Repeated+step.Repeated, moved.Skipped+step.Skipped
	}
	if consumer, _ := c.members.Consumer(of.Group); consumer.Broadcasts() {
		moved.Warning = "The group broadcasts, so each member keeps its own offsets. Only those that are online are moved, and the counts may not apply to them."
	}
	return moved, err
}
