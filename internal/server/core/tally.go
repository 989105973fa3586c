package core

import (
	"context"
	"iter"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/transaction"
	"github.com/silo/silo/internal/store/consumequeue"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/store/offsets"
)

// A tally is the figures of all topics and groups at one moment, sorted in every way that a
// list offers. It never changes. Taking one visits every queue and offset, so a large broker
// answers from the last one for a while, and a page then costs the same as on a small broker.
type tally struct {
	taken    time.Time
	versions [2]catalog.DataVersion // of the tables of topics and groups
	size     int                    // queues and offsets

	status    Status
	topics    ranking[TopicRow]
	groups    ranking[GroupRow]
	lag       ranking[LagRow]
	consumers map[string][]*LagRow // by topic
	totals    Totals
}

const (
	// smallTally is the size up to which each request takes a tally of its own.
	smallTally = 1000
	// A larger one serves this long, unless a topic or group is changed or an offset is reset.
	tallyLifetime = 2 * housekeepingInterval
	// historyPoints covers an hour.
	historyPoints = int(time.Hour / housekeepingInterval)
)

// tallies holds the last tally, and the history that earlier ones have left.
type tallies struct {
	taking sync.Mutex // one at a time, so that many requests can't take many

	mu      sync.Mutex
	last    *tally
	changed time.Time // tallies from before this are out of date
	history []Point
}

// outdate is called after an operator has changed some offsets or deleted their queues, which the next page must show.
func (c *Core) outdate(changed func(GroupQueue) bool) {
	c.heads.forget(changed)
	c.tallies.mu.Lock()
	defer c.tallies.mu.Unlock()
	c.tallies.changed = time.Now()
}

func (c *Core) tableVersions() [2]catalog.DataVersion {
	return [2]catalog.DataVersion{c.topics.Version(), c.groups.Version()}
}

// currentTally returns the last tally if it can answer a request from that time, or else nil.
func (c *Core) currentTally(asked time.Time) *tally {
	s := &c.tallies
	s.mu.Lock()
	defer s.mu.Unlock()
	switch last := s.last; {
	case last == nil:
	case last.taken.After(asked):
		return last
	case last.size > smallTally && asked.Sub(last.taken) < tallyLifetime && last.taken.After(s.changed) && last.versions == c.tableVersions():
		return last
	}
	return nil
}

// tally returns a tally that is recent enough.
func (c *Core) tally(ctx context.Context) (*tally, error) {
	asked := time.Now()
	if s := c.currentTally(asked); s != nil {
		return s, nil
	}
	c.tallies.taking.Lock()
	defer c.tallies.taking.Unlock()
	if s := c.currentTally(asked); s != nil {
		return s, nil
	}
	return c.takeTally(ctx)
}

// recordHistory takes a tally, and adds its point to the history.
func (c *Core) recordHistory(ctx context.Context) error {
	c.tallies.taking.Lock()
	defer c.tallies.taking.Unlock()
	s, err := c.takeTally(ctx)
	if err != nil {
		return err
	}
	c.tallies.mu.Lock()
	defer c.tallies.mu.Unlock()
	history := append(c.tallies.history, Point{s.taken.UnixMilli(), s.status.PutRate, s.status.GetRate, s.totals.Lag, s.totals.LagSeconds})
	c.tallies.history = history[max(len(history)-historyPoints, 0):]
	return nil
}

// takeTally is called with tallies.taking held.
func (c *Core) takeTally(ctx context.Context) (*tally, error) {
	// The time and the versions come first, so that a change during the tally outdates it.
	s := &tally{taken: time.Now(), versions: c.tableVersions(), status: c.Status(), consumers: map[string][]*LagRow{}}
	if err := c.tallyGroups(ctx, s); err != nil {
		return nil, err
	}
	c.tallyTopics(s)
	if err := ctx.Err(); err != nil { // which has cut some reads short
		return nil, err
	}
	c.tallies.mu.Lock()
	defer c.tallies.mu.Unlock()
	c.tallies.last = s
	return s, nil
}

// runs yields the items of each key, without copying them. They must be sorted by it.
func runs[T any](items []T, key func(*T) string) iter.Seq2[string, []T] {
	return func(yield func(string, []T) bool) {
		for start, end := 0, 0; start < len(items); start = end {
			name := key(&items[start])
			for end < len(items) && key(&items[end]) == name {
				end++
			}
			if !yield(name, items[start:end:end]) {
				return
			}
		}
	}
}

func isSystemGroup(name string) bool { return name == transaction.Group }

func (c *Core) tallyGroups(ctx context.Context, s *tally) error {
	positions, err := c.store.Positions(ctx, offsets.Choice{})
	if err != nil {
		return err
	}
	s.size += len(positions)
	byGroup := map[string][]engine.Position{}
	listed, _ := c.groups.Select(nil)
	for name := range listed {
		byGroup[name] = nil
	}
	maps.Insert(byGroup, runs(positions, func(p *engine.Position) string { return p.Group }))
	var groups []GroupRow
	lag := make([]LagRow, 0, c.store.Offsets().Len())
	for _, name := range slices.Sorted(maps.Keys(byGroup)) {
		if isSystemGroup(name) {
			continue
		}
		g, err := c.consumptionOf(ctx, name, byGroup[name])
		if err != nil {
			return err
		}
		topics := c.lagRows(ctx, g)
		row := c.groupRow(g, topics)
		groups, lag = append(groups, row), append(lag, topics...)
		s.totals.add(&row)
	}
	for i := range lag {
		s.consumers[lag[i].Topic] = append(s.consumers[lag[i].Topic], &lag[i])
	}
	s.groups, s.lag = groupColumns.rankAll(groups), lagColumns.rankAll(lag)
	return nil
}

func (c *Core) tallyTopics(s *tally) {
	queues := maps.Collect(runs(c.store.Queues(), func(q *consumequeue.Extent) string { return q.Queue.Topic }))
	listed, _ := c.topics.Select(nil)
	s.size += max(s.status.Store.Queues, len(listed))
	topics := make([]TopicRow, 0, len(listed))
	for _, name := range slices.Sorted(maps.Keys(listed)) {
		row := c.topicRow(listed[name], queues[name], s.consumers[name])
		if topics = append(topics, row); row.Kind == UserTopic {
			s.totals.Topics++
			s.totals.Messages += row.Messages
		}
	}
	s.topics = topicColumns.rankAll(topics)
}
