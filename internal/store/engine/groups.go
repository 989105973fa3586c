package engine

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/lease"
	"github.com/silo/silo/internal/store/offsets"
)

// Position is a group's consumer offset in one queue.
type Position = lease.Position

// Offsets returns the table of consumer offsets.
func (e *Engine) Offsets() *offsets.Groups { return e.groups }

// Commit records that a group has handled a queue's messages before next. Only a rewind of leases waits for the disk.
func (e *Engine) Commit(ctx context.Context, group string, q record.Queue, next int64) error {
	return e.move(ctx, group, q, next, false)
}

// Reset is Commit for a group that is to get every message from next on, even those
// that it has acknowledged.
func (e *Engine) Reset(ctx context.Context, group string, q record.Queue, next int64) error {
	return e.move(ctx, group, q, next, true)
}

func (e *Engine) move(ctx context.Context, group string, q record.Queue, next int64, reset bool) error {
	if err := e.checkWritable(ctx); err != nil {
		return err
	} else if err := record.ValidateGroup(group); err != nil {
		return err
	} else if !record.StorableTopic(q.Topic) || q.ID < 0 || q.ID > math.MaxInt32 {
		return fault.Invalid("%.140q is not the name of a queue", q.String())
	}
	valid := func() error {
		if end := e.Range(q).Max; next < 0 || next > end {
			return fault.Invalid("offset %d can't be committed for queue %s, whose next message gets offset %d", next, q, end)
		}
		return e.checkOpen(ctx)
	}
	if moved, err := e.leases.Move(ctx, offsets.Position{Group: group, Queue: q, Next: next}, reset, valid); moved || err != nil {
		return err
	}
	// The checks run under the table's lock, so that a commit can't outlive the
	// deletion of its topic, or slip in after the last save.
	return e.groups.Set(offsets.Position{Group: group, Queue: q, Next: next}, valid)
}

// Committed returns the offset at which a group is to resume. For a group that has
// committed none, that is the queue's oldest message, and found is false.
func (e *Engine) Committed(ctx context.Context, group string, q record.Queue) (next int64, found bool, err error) {
	if err := e.checkOpen(ctx); err != nil {
		return 0, false, err
	}
	if e.dispatcher == nil || e.leases.HasCursor(group, q) { // a read-only store has not loaded its cursors yet
		if err := e.leases.Publish(ctx); err != nil {
			return 0, false, err
		}
	}
	offset, found, err := e.groups.Get(group, q)
	held := e.Range(q)
	if !found {
		return held.Min, false, err
	}
	return min(offset, held.Max), true, nil
}

// Positions returns the chosen groups' last commits, by group and then queue.
func (e *Engine) Positions(ctx context.Context, choice offsets.Choice) ([]Position, error) {
	if err := e.checkOpen(ctx); err != nil {
		return nil, err
	}
	positions, err := e.leases.Positions(ctx, choice.Group)
	if err != nil {
		return nil, err
	}
	positions = slices.DeleteFunc(positions, func(p Position) bool { return choice.Topic != "" && p.Queue.Topic != choice.Topic })
	leasing := len(positions) > 0
	saved, err := e.groups.Find(choice)
	positions = append(make([]Position, 0, len(positions)+len(saved)), positions...)
	for _, p := range saved {
		_, extent := e.fetcher.Extent(p.Queue)
		positions = append(positions, Position{Group: p.Group, Queue: p.Queue, Next: min(p.Next, extent.Max), Lag: extent.From(p.Next).Len()})
	}
	if leasing { // where both have a position, that of the leases is first, and is kept
		order := func(a, b Position) int { return cmp.Or(cmp.Compare(a.Group, b.Group), a.Queue.Compare(b.Queue)) }
		slices.SortStableFunc(positions, order)
		positions = slices.CompactFunc(positions, func(a, b Position) bool { return order(a, b) == 0 })
	}
	return positions, err
}

// DeleteGroup removes a group's consumer offsets, leases and retries, and returns once that is durable.
func (e *Engine) DeleteGroup(ctx context.Context, group string) error {
	if err := e.checkWritable(ctx); err != nil {
		return err
	}
	e.traffic.groups.Forget(group)
	if group == "" { // which would select every group
		return nil
	}
	return e.leases.DeleteGroup(ctx, group)
}
