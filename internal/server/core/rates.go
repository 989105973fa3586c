package core

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/store/meter"
)

// Activity is something that the broker keeps a day's history of.
type Activity uint8

const (
	// Stored is the messages that enter a topic, however they come. As in RocketMQ, one that
	// waits counts under the topic in which it waits, and under its own when it is delivered.
	Stored Activity = iota
	// Consumed is the messages that pulls and pops return. A call is a read that found some.
	Consumed
	// SentBack is the messages that consumers return for a retry, by their original topic.
	SentBack
	// The rest are kept for the whole broker only. The first two leave out the system topics.
	StoredForUsers
	ConsumedForUsers
	Missed // reads that found no message
	Fired  // timers

	activities
)

// Series selects an activity in a topic, of a group, or both. "" stands for all.
type Series struct {
	Activity     Activity
	Topic, Group string
}

func (s Series) key() meter.Key {
	return meter.Key{Kind: uint8(s.Activity), Topic: s.Topic, Group: s.Group}
}

// sumsOf returns the wider series that include one. Only the narrowest are added to.
func sumsOf(key meter.Key) (sums []meter.Key) {
	activity := Activity(key.Kind)
	if key.Topic == "" || activity == Consumed && key.Group == "" || activity == SentBack {
		return nil
	}
	sums = append(sums, meter.Key{Kind: key.Kind})
	forUsers := StoredForUsers
	if activity == Consumed {
		forUsers = ConsumedForUsers
		sums = append(sums, meter.Key{Kind: key.Kind, Topic: key.Topic}, meter.Key{Kind: key.Kind, Group: key.Group})
	}
	if !record.IsSystemTopic(key.Topic) {
		sums = append(sums, Series{Activity: forUsers}.key())
	}
	return sums
}

// History is what a series has counted during each [meter.Span].
type History [meter.Day + 1]meter.Recent

// Turnover counts the messages of the users' topics since the start.
type Turnover struct{ Put, Got int64 }

// Rates is the traffic of the whole broker.
type Rates struct {
	// PutRate and GetRate are messages a second in the users' topics, over about ten seconds.
	PutRate, GetRate float64
	// Today is the totals at the last midnight, and Yesterday those at the one before.
	Now, Today, Yesterday Turnover

	Stored, Consumed, Missed History
	TimersSet, TimersFired   History
	FiredTimers              int64 // since the start
}

// rateSampler keeps the history of the broker's traffic. Consumers add to it as they read.
// What is stored is taken from the store's own counters, so that a send pays nothing.
type rateSampler struct {
	store   *engine.Engine
	history *meter.History

	mu               sync.Mutex
	fired            int64
	sampled          time.Time
	today, yesterday Turnover
}

func newRateSampler(store *engine.Engine) *rateSampler {
	var wholeBroker []meter.Key
	for activity := range activities {
		wholeBroker = append(wholeBroker, Series{Activity: activity}.key())
	}
	return &rateSampler{store: store, history: meter.NewHistory(sumsOf, wholeBroker...), sampled: time.Now()}
}

// run uses a ticker, because the history needs ticks that don't drift.
func (s *rateSampler) run(ctx context.Context) {
	ticker := time.NewTicker(meter.Tick)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case now := <-ticker.C:
			s.sample(now)
		}
	}
}

func (s *rateSampler) sample(now time.Time) {
	s.collect("")
	s.history.Advance()
	s.mu.Lock()
	defer s.mu.Unlock()
	if now.YearDay() != s.sampled.YearDay() {
		s.yesterday, s.today = s.today, s.totals()
	}
	s.sampled = now
}

// collect brings the history up to date with the store, for a topic or, with "", for all.
func (s *rateSampler) collect(topic string) {
	s.store.DrainStored(topic, func(topic string, c meter.Counts) {
		const unnamed = "*" // for what the store has counted without its topic
		s.history.Add(Series{Activity: Stored, Topic: cmp.Or(topic, unnamed)}.key(), c)
	})
	if topic != "" {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if fired := s.store.Timers().Fired.Load(); fired != s.fired {
		s.history.Add(Series{Activity: Fired}.key(), meter.Counts{Messages: fired - s.fired})
		s.fired = fired
	}
}

// read counts a consumer's read, which has found the messages in c, or none.
func (s *rateSampler) read(of GroupTopic, c meter.Counts) {
	c.Calls = 1
	switch {
	case of.Group == toolsGroup: // an operator is looking
	case c.Messages == 0:
		s.history.Add(Series{Activity: Missed}.key(), c)
	default:
		s.history.Add(Series{Consumed, of.Topic, of.Group}.key(), c)
	}
}

// popped counts a pop. As in RocketMQ, retries count under the topic that holds them.
func (s *rateSampler) popped(of GroupTopic, messages []Leased) {
	var fresh, retries meter.Counts
	var retryTopic []byte
	for _, m := range messages {
		one := meter.Counts{Messages: 1, Bytes: int64(len(m.Record))}
		if topic := m.Record.Topic(); string(topic) == of.Topic {
			fresh = fresh.Plus(one)
		} else {
			retries, retryTopic = retries.Plus(one), topic
		}
	}
	if retries.Messages > 0 {
		s.read(GroupTopic{of.Group, string(retryTopic)}, retries)
	}
	if fresh.Messages > 0 || len(messages) == 0 {
		s.read(of, fresh)
	}
}

func (s *rateSampler) sentBack(of GroupTopic) {
	s.history.Add(Series{SentBack, of.Topic, of.Group}.key(), meter.Counts{Calls: 1, Messages: 1})
}

func (s *rateSampler) forgetTopic(name string) {
	s.history.Forget(func(key meter.Key) bool { return key.Topic == name })
}

func (s *rateSampler) forgetGroup(name string) {
	s.history.Forget(func(key meter.Key) bool { return key.Group == name && name != "" })
}

func (s *rateSampler) rate(of Series, span meter.Span) float64 {
	recent, _ := s.history.Recent(of.key(), span)
	return recent.Rate()
}

// topic returns the messages a second that enter a topic and that its groups get, over about ten seconds.
func (s *rateSampler) topic(name string) (put, got float64) {
	s.collect(name)
	return s.rate(Series{Activity: Stored, Topic: name}, meter.TenSeconds), s.group("", name)
}

// group returns the messages a second that a group gets of a topic or, with "", of all, over about ten seconds.
func (s *rateSampler) group(name, topic string) float64 {
	return s.rate(Series{Consumed, topic, name}, meter.TenSeconds)
}

func (s *rateSampler) historyOf(of Series) (h History, found bool) {
	for span := range h {
		h[span], found = s.history.Recent(of.key(), meter.Span(span))
	}
	return h, found
}

func (s *rateSampler) totals() Turnover {
	return Turnover{s.history.Total(Series{Activity: StoredForUsers}.key()).Messages, s.history.Total(Series{Activity: ConsumedForUsers}.key()).Messages}
}

// current costs more with more topics.
func (s *rateSampler) current() Rates {
	s.collect("")
	r := Rates{PutRate: s.rate(Series{Activity: StoredForUsers}, meter.TenSeconds), GetRate: s.rate(Series{Activity: ConsumedForUsers}, meter.TenSeconds)}
	r.Stored, _ = s.historyOf(Series{Activity: Stored})
	r.Consumed, _ = s.historyOf(Series{Activity: Consumed})
	r.Missed, _ = s.historyOf(Series{Activity: Missed})
	r.TimersSet, _ = s.historyOf(Series{Activity: Stored, Topic: record.TimerTopic})
	r.TimersFired, _ = s.historyOf(Series{Activity: Fired})
	s.mu.Lock()
	defer s.mu.Unlock()
	r.FiredTimers = s.fired
	r.Now, r.Today, r.Yesterday = s.totals(), s.today, s.yesterday
	return r
}

// History returns what a series has counted lately. It is [fault.ErrNotFound] if that is
// nothing for a day. The caller must be able to see the cluster, or else what the series names.
func (c *Core) History(from Caller, of Series) (History, error) {
	err := c.MayOnCluster(from, acl.Get)
	if err != nil && of.Topic != "" {
		err = from.mayInspectTopic(of.Topic)
		if err == nil && of.Group != "" {
			err = from.mayInspectGroup(of.Group)
		}
	}
	if err != nil {
		return History{}, err
	}
	c.rates.collect(of.Topic)
	h, found := c.rates.historyOf(of)
	if !found {
		return h, fault.New(fault.ErrNotFound, "the broker has counted no such message during the last day")
	}
	return h, nil
}
