package core

import (
	"sync"
	"time"

	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/store/meter"
)

// RequestCounts is the statistics of one front end, or of all.
type RequestCounts struct {
	Connections        int64 // open now
	Requests, Refusals int64 // since the start
}

// AddFrontEnd includes a front end's statistics in [Core.Status]. Call it before any request is served.
func (c *Core) AddFrontEnd(counts func() RequestCounts) { c.frontEnds = append(c.frontEnds, counts) }

// Status is the broker's statistics.
type Status struct {
	Store engine.Stats
	RequestCounts
	Rates
	Started          time.Time
	ParkedPulls      int64
	OpenTransactions int
}

// Status returns the broker's statistics. Its cost grows with the number of queues. Like
// [Core.Progress] and [Core.Health], it needs no rights.
func (c *Core) Status() Status {
	status := Status{Store: c.store.Stats(), Rates: c.rates.current(), Started: c.started, ParkedPulls: c.parked.Load(), OpenTransactions: c.transactions.Open()}
	for _, frontEnd := range c.frontEnds {
		counts := frontEnd()
		status.Connections += counts.Connections
		status.Requests += counts.Requests
		status.Refusals += counts.Refusals
	}
	return status
}

// Health returns an error if the store takes no writes, or a replica has stopped.
func (c *Core) Health() error { return c.store.WriteError() }

// Settings returns [Config.Effective], which the caller must not change, and when it took effect.
func (c *Core) Settings(from Caller) (map[string]string, time.Time, error) {
	if err := c.mayOnCluster(from, acl.Get); err != nil {
		return nil, time.Time{}, err
	}
	return c.config.Effective, c.started, nil
}

// Rates is what the periodic samples of the store's counts show.
type Rates struct {
	PutRate, GetRate float64 // messages a second, between the last two samples
	// Today is the totals at the last midnight, and Yesterday those at the one before.
	Today, Yesterday struct{ Put, Got int64 }

	groupRates map[string]float64 // replaced, never changed
}

type rateSampler struct {
	mu      sync.Mutex
	last    engine.Stats
	sampled time.Time
	rates   Rates
}

func (s *rateSampler) sample(now engine.Stats, at time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := &s.rates; !s.sampled.IsZero() {
		rate := func(now, last meter.Reading) float64 {
			return float64(max(now.Messages-last.Messages, 0)) / at.Sub(s.sampled).Seconds()
		}
		r.PutRate, r.GetRate, r.groupRates = rate(now.Puts, s.last.Puts), rate(now.Gets, s.last.Gets), map[string]float64{}
		for group, gets := range now.GetsByGroup {
			r.groupRates[group] = rate(gets, s.last.GetsByGroup[group])
		}
		if at.YearDay() != s.sampled.YearDay() {
			r.Yesterday = r.Today
			r.Today.Put, r.Today.Got = now.Puts.Messages, now.Gets.Messages
		}
	}
	s.last, s.sampled = now, at
}

func (s *rateSampler) current() Rates {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.rates
}
