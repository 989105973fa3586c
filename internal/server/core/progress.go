package core

import (
	"context"

	"github.com/silo/silo/internal/store/offsets"
)

// GroupTopic names a group's consumption of a topic.
type GroupTopic struct{ Group, Topic string }

// Progress is the sums of all groups' positions.
type Progress struct {
	// Lag is how many messages a group has not handled, in the queues where it has an offset.
	Lag map[GroupTopic]int64
	// LagSeconds is [Backlog.LagSeconds], from a [tally].
	LagSeconds map[GroupTopic]int64
	// DeadLetters has every group's, less those that were sent again, from a [tally].
	DeadLetters map[string]int64
	// Jobs has the groups that lease their messages.
	Jobs map[string]Jobs
}

// Jobs counts the messages that a group has leased, and has not acknowledged.
type Jobs struct{ Leased, Retrying, Dead int64 }

// Progress returns how far the groups have come.
func (c *Core) Progress(ctx context.Context) (Progress, error) {
	positions, err := c.store.Positions(ctx, offsets.Choice{})
	if err != nil {
		return Progress{}, err
	}
	sums := Progress{map[GroupTopic]int64{}, map[GroupTopic]int64{}, map[string]int64{}, map[string]Jobs{}}
	for _, p := range positions {
		sums.Lag[GroupTopic{p.Group, p.Queue.Topic}] += p.Lag
		if jobs := sums.Jobs[p.Group]; p.Leases {
			sums.Jobs[p.Group] = Jobs{jobs.Leased + p.Leased, jobs.Retrying + p.Retrying, jobs.Dead + p.Dead}
		}
	}
	s, err := c.tally(ctx)
	if err != nil {
		return sums, err
	}
	for _, row := range s.lag.all() {
		sums.LagSeconds[GroupTopic{row.Group, row.Topic}] = row.LagSeconds
	}
	for _, row := range s.groups.all() {
		sums.DeadLetters[row.Name] = row.DeadLetters
	}
	return sums, nil
}
