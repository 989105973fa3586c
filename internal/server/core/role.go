package core

import (
	"context"

	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/store/engine"
)

// IsReplica reports whether the broker copies a master's log.
func (c *Core) IsReplica() bool { return c.store.IsReplica() }

// UseAddrs sets the broker's advertised address, and that from which replicas copy its log. Call
// it once, before any request is served.
func (c *Core) UseAddrs(addr, haAddr string) { c.addr, c.haAddr = addr, haAddr }

// Addr returns the broker's advertised address.
func (c *Core) Addr() string { return c.addr }

// HAStatus is the state of a broker's replication.
type HAStatus struct {
	engine.ReplicationStats
	// HAAddr is where replicas copy the log from.
	HAAddr string
	// LogEnd is where the log ends, and StartedAt where it did when the broker started.
	LogEnd, StartedAt int64
}

// HAStatus returns the state of the broker's replication.
func (c *Core) HAStatus(from Caller) (HAStatus, error) {
	if err := c.MayOnCluster(from, acl.Get); err != nil {
		return HAStatus{}, err
	}
	return HAStatus{c.store.Stats().Replication, c.haAddr, c.store.LogEnd(), c.store.Recovery().LogEnd}, nil
}

// Following reports whether a replica is connected to its master, and agrees with it.
func (c *Core) Following() bool { return c.store.Following() }

// MasterIsFixed reports whether the replica was told its master's address (haMasterAddress).
func (c *Core) MasterIsFixed() bool { return c.store.Options().Replication.Master != "" }

// Follow makes a replica copy the log from an address, unless its master is fixed.
func (c *Core) Follow(ctx context.Context, address string) error {
	if c.MasterIsFixed() {
		return nil
	}
	replication := c.store.Options().Replication
	replication.Master = address
	return c.store.SetReplication(ctx, replication)
}
