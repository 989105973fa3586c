package core

import (
	"context"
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

// A survey is the figures of all topics and groups at one moment, sorted in every way that a
// list offers. It never changes. Taking one visits every queue and offset, so a large broker
// answers from the last one for a while, and a page then costs the same as on a small broker.
type survey struct {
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
	// smallSurvey is the size up to which each request takes a survey of its own.
	smallSurvey = 1000
	// A larger one serves this long, unless a topic or group is changed or an offset is reset.
	surveyLifetime = 2 * housekeepingInterval
	// historyPoints covers an hour.
	historyPoints = int(time.Hour / housekeepingInterval)
)

// surveys holds the last survey, and the history that earlier ones have left.
type surveys struct {
	taking sync.Mutex // one at a time, so that many requests can't take many

	mu      sync.Mutex
	last    *survey
	changed time.Time // surveys from before this are out of date
	history []Point
}

// outdate is called after an operator has changed some offsets or deleted their queues, which the next page must show.
func (c *Core) outdate(changed func(GroupQueue) bool) {
	c.heads.forget(changed)
	c.surveys.mu.Lock()
	defer c.surveys.mu.Unlock()
	c.surveys.changed = time.Now()
}

func (c *Core) tableVersions() [2]catalog.DataVersion {
	return [2]catalog.DataVersion{c.topics.Version(), c.groups.Version()}
}

// currentSurvey returns the last survey if it can answer a request from that time, or else nil.
func (c *Core) currentSurvey(asked time.Time) *survey {
	s := &c.surveys
	s.mu.Lock()
	defer s.mu.Unlock()
	switch last := s.last; {
	case last == nil:
	case last.taken.After(asked):
		return last
	case last.size > smallSurvey && asked.Sub(last.taken) < surveyLifetime && last.taken.After(s.changed) && last.versions == c.tableVersions():
		return last
	}
	return nil
}

// survey returns a survey that is recent enough.
func (c *Core) survey(ctx context.Context) (*survey, error) {
	asked := time.Now()
	if s := c.currentSurvey(asked); s != nil {
		return s, nil
	}
	c.surveys.taking.Lock()
	defer c.surveys.taking.Unlock()
	if s := c.currentSurvey(asked); s != nil {
		return s, nil
	}
	return c.takeSurvey(ctx)
}

// recordHistory takes a survey, and adds its point to the history.
func (c *Core) recordHistory(ctx context.Context) error {
	c.surveys.taking.Lock()
	defer c.surveys.taking.Unlock()
	s, err := c.takeSurvey(ctx)
	if err != nil {
		return err
	}
	c.surveys.mu.Lock()
	defer c.surveys.mu.Unlock()
	history := append(c.surveys.history, Point{s.taken.UnixMilli(), s.status.PutRate, s.status.GetRate, s.totals.Lag, s.totals.LagSeconds})
	c.surveys.history = history[max(len(history)-historyPoints, 0):]
	return nil
}

// takeSurvey is called with surveys.taking held.
func (c *Core) takeSurvey(ctx context.Context) (*survey, error) {
	// The time and the versions come first, so that a change during the survey outdates it.
	s := &survey{taken: time.Now(), versions: c.tableVersions(), status: c.Status(), consumers: map[string][]*LagRow{}}
	if err := c.surveyGroups(ctx, s); err != nil {
		return nil, err
	}
	c.surveyTopics(s)
	if err := ctx.Err(); err != nil { // which has cut some reads short
		return nil, err
	}
	c.surveys.mu.Lock()
	defer c.surveys.mu.Unlock()
	c.surveys.last = s
	return s, nil
}

func isSystemGroup(name string) bool { return name == transaction.Group }

func (c *Core) surveyGroups(ctx context.Context, s *survey) error {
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
	for _, p := range positions {
		byGroup[p.Group] = append(byGroup[p.Group], p)
	}
	var groups []GroupRow
	var lag []LagRow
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

func (c *Core) surveyTopics(s *survey) {
	queues := map[string][]consumequeue.Extent{}
	for _, q := range c.store.Queues() {
		queues[q.Queue.Topic] = append(queues[q.Queue.Topic], q)
	}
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
