package core

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/store/engine"
)

// Switch asks a master to hand over to one of its replicas.
type Switch struct {
	// To is the replica's id. 0 chooses the connected member of the in-sync set that has the most.
	To int64 `json:"to,omitempty"`
	// DryRun only checks the request, and chooses the replica.
	DryRun bool `json:"dryRun,omitempty"`
}

// Switched is the outcome of a [Switch].
type Switched struct {
	MasterID int64 `json:"masterId"`
	// MasterEpoch is the new master's, or 0 in a dry run.
	MasterEpoch int `json:"masterEpoch"`
}

// switchDrainTimeout leaves the election a part of [drainTime], so that no send is taken between the two.
const switchDrainTimeout = 3 * time.Second

// SwitchMaster drains the master, and has the controller elect a replica. It returns
// once the controller has done so, which is a moment before the new master leads.
func (c *Core) SwitchMaster(ctx context.Context, from Caller, request Switch) (Switched, error) {
	if err := c.MayOnCluster(from, acl.Update); err != nil {
		return Switched{}, err
	}
	to, err := c.successor(request.To)
	if err != nil || request.DryRun {
		return Switched{MasterID: to}, err
	}
	c.config.Logger.Info("the master is asked to hand over", "to", to)
	draining, cancel := context.WithTimeout(ctx, switchDrainTimeout)
	defer cancel()
	if err := c.Drain(draining); err != nil {
		return Switched{}, fault.New(ErrBusy, "the master stays, since its in-sync set has not confirmed its whole log within %v (%v); check the replicas, and try again", switchDrainTimeout, err)
	}
	// The drain also ends when a slow replica leaves the set, and with enableElectUncleanMaster a controller would still elect that one.
	if _, err := c.successor(to); err != nil {
		return Switched{}, err
	}
	// The election ends the request's context, since a deposed master closes its connections. The
	// front end still sends the answer. Elect has a time limit of its own.
	masterEpoch, err := c.config.Link.Elect(context.WithoutCancel(ctx), to)
	if err != nil {
		return Switched{}, err
	}
	return Switched{to, masterEpoch}, nil
}

// successor returns the id of a replica that can take over now: the wanted one, or the best if that is 0.
func (c *Core) successor(wanted int64) (int64, error) {
	f := c.FailoverState()
	switch {
	case f == nil:
		return 0, ErrNoController
	case !f.IsMaster && f.MasterID == 0:
		return 0, fault.New(ErrNotMaster, "the group has no master to hand over; start a broker of its in-sync set %v", f.InSync)
	case !f.IsMaster:
		return 0, fault.New(ErrNotMaster, "the broker is a replica; ask the master, which is broker %d at %s", f.MasterID, f.MasterAddr)
	case wanted == f.BrokerID:
		return 0, fault.Invalid("broker %d is the master already", wanted)
	case wanted != 0 && !slices.Contains(f.InSync, wanted):
		return 0, fault.Invalid("broker %d is not in the in-sync set %v, and may lack acknowledged messages; choose a member, or let it catch up", wanted, f.InSync)
	case f.Leader == "":
		return 0, fault.New(ErrBusy, "no controller that leads is reached, so no master can be elected; start a majority of the controllers")
	}
	ready := slices.DeleteFunc(c.store.ReplicationStats().Replicas, func(r engine.ReplicaStats) bool {
		return !slices.Contains(f.InSync, r.ID) || r.ID != cmp.Or(wanted, r.ID)
	})
	if len(ready) == 0 && wanted != 0 {
		return 0, fault.Invalid("broker %d is not connected to the master; start it, or choose another", wanted)
	} else if len(ready) == 0 {
		return 0, fault.Invalid("no replica of the in-sync set %v is connected, so none can take over; start one, or let it catch up", f.InSync)
	}
	return slices.MinFunc(ready, func(a, b engine.ReplicaStats) int {
		return cmp.Or(cmp.Compare(b.Confirmed, a.Confirmed), cmp.Compare(a.ID, b.ID))
	}).ID, nil
}
