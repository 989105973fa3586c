package core

import (
	"context"
)

const (
	HousekeepingInterval = housekeepingInterval
	MaxGroupBytes        = maxGroupBytes
	MaxParked            = maxParked
	RedirectTime         = redirectTime
)

// AddParked changes the count of parked pulls, so that a test need not park that many.
func (c *Core) AddParked(n int64) { c.parked.Add(n) }

// SaveTables does now what housekeeping would do later.
func (c *Core) SaveTables(ctx context.Context) error { return c.saveTables(ctx) }

// StopHousekeeping returns when no periodic task runs any more.
func (c *Core) StopHousekeeping() {
	c.stop()
	c.running.Wait()
}

const MaxRequestModes = maxRequestModes
