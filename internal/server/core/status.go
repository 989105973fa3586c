package core

import (
	"time"

	"github.com/silo/silo/internal/store/engine"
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
	// TimersLate is for how long the next timer has been due. UnreadTimers have yet to be scheduled.
	TimersLate   time.Duration
	UnreadTimers int64
}

// Status returns the broker's statistics. Its cost grows with the number of queues. Like
// [Core.Progress] and [Core.Health], it needs no rights.
func (c *Core) Status() Status {
	status := Status{Store: c.store.Stats(), Rates: c.rates.current(), Started: c.started, ParkedPulls: c.parked.Load(), OpenTransactions: c.transactions.Open()}
	status.TimersLate, status.UnreadTimers = c.store.Timers().Behind()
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
