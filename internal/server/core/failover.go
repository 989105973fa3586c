package core

import (
	"context"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/store/epoch"
)

// Controller is a broker's link to its controllers. Its methods can be called concurrently.
type Controller interface {
	Standing() Standing
	// Refresh makes the broker ask for its role soon.
	Refresh()
	// Elect asks for a broker to be made the master, and returns the new master epoch.
	Elect(ctx context.Context, brokerID int64) (masterEpoch int, err error)
}

// Standing is what a broker knows of its group.
type Standing struct {
	BrokerID int64 // 0 until a controller has assigned one
	// The rest is as the controller last said. MasterID is 0 while the group has no master.
	MasterEpoch int
	MasterID    int64
	MasterAddr  string
	InSync      []int64
	// Leader is the address of the controller that leads, or "" if none is reached.
	Leader string
	// Problem is why the broker is neither the master nor following one, or can't reach its controllers.
	Problem error
}

// Failover is the state of a broker in controller mode.
type Failover struct {
	Standing
	IsMaster              bool
	Epochs                epoch.List
	LogEnd, ConfirmOffset int64
}

// ErrNoController refuses a request that only a broker in controller mode serves.
var ErrNoController = fault.New(fault.ErrUnsupported, "the broker is not in controller mode; set enableControllerMode=true and controllerAddr in its broker.conf")

// FailoverState returns nil outside controller mode. Like [Core.Status], it needs no rights.
func (c *Core) FailoverState() *Failover {
	if c.config.Link == nil {
		return nil
	}
	f := &Failover{Standing: c.config.Link.Standing(), IsMaster: !c.IsReplica(), Epochs: c.store.Epochs(), ConfirmOffset: c.store.ConfirmOffset()}
	f.LogEnd = c.store.Appended() // last, so that it is never before the confirm offset
	if f.IsMaster {
		f.InSync = c.store.InSync().Members
	}
	return f
}

// Failover is [Core.FailoverState] for a request.
func (c *Core) Failover(from Caller) (*Failover, error) {
	if err := c.MayOnCluster(from, acl.Get); err != nil {
		return nil, err
	} else if c.config.Link == nil {
		return nil, ErrNoController
	}
	return c.FailoverState(), nil
}

// RoleChanged is for a controller's notice of an election. It needs no rights, since
// the broker believes none of it, and only asks its controller.
func (c *Core) RoleChanged() error {
	if c.config.Link == nil {
		return ErrNoController
	}
	c.config.Link.Refresh()
	return nil
}

// Promoted is called when the store has become the master.
func (c *Core) Promoted() error {
	// The log may have topics that are newer than the last copy of the old master's table.
	return c.seedTopics()
}

// drainTime is how long a master refuses sends after [Core.Drain], in case no switch follows.
const drainTime = 5 * time.Second

// Drain prepares a master for a planned switch. It refuses sends for a while, so that
// producers go elsewhere, and returns once the in-sync set has the whole log.
func (c *Core) Drain(ctx context.Context) error {
	if c.IsReplica() {
		return fault.New(ErrNotMaster, "this broker is not the master")
	}
	c.drainedUntil.Store(int64(time.Since(c.started) + drainTime))
	return c.store.Drain(ctx)
}

// checkLeading returns an error if a master under a controller can't take a send now.
func (c *Core) checkLeading() error {
	if until := c.drainedUntil.Load(); until > 0 && time.Since(c.started) < time.Duration(until) {
		return fault.New(ErrUnavailable, "the master is handing over to another broker; look the route up again")
	}
	return c.checkInSync()
}

// checkInSync returns an error if the in-sync set is too small for any write to be acknowledged.
func (c *Core) checkInSync() error {
	if err := c.store.CheckInSync(); err != nil {
		return fault.New(ErrUnavailable, "%v", err)
	}
	return nil
}

// checkConfirmed returns an error while reads might return a message that a failover takes back.
func (c *Core) checkConfirmed() error {
	if c.store.ShowsUnconfirmed() {
		return fault.New(ErrUnavailable, "this replica serves reads once a master has confirmed its log; try again")
	}
	return nil
}
