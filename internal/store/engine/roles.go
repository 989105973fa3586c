package engine

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/replication"
	"github.com/silo/silo/internal/store/writer"
	"github.com/silo/silo/internal/test/hooks"
)

// Role is a store's part in replication.
type Role int

// The roles.
const (
	RoleMaster Role = iota
	RoleSyncMaster
	RoleReplica
)

// Replication specifies how a store's log is copied. The zero Replication is a store on its own.
type Replication struct {
	Role                        Role
	Listen                      string
	Allow                       []netip.Prefix
	Master                      string
	Timeout, Heartbeat, Silence time.Duration
}

// ErrReplica refuses a put to a store that is a replica, or is between two roles.
var ErrReplica = writer.ErrCopying

func (r Replication) withDefaults() Replication {
	r.Timeout, r.Heartbeat, r.Silence = cmp.Or(r.Timeout, 3*time.Second), cmp.Or(r.Heartbeat, 5*time.Second), cmp.Or(r.Silence, 20*time.Second)
	return r
}

func (r Replication) validate() error {
	r = r.withDefaults()
	for _, prefix := range r.Allow {
		if !prefix.IsValid() || prefix.Addr().Is4In6() {
			return fault.Invalid("haAllowedAddresses (Replication.Allow) has %s, which matches no address; give one such as 192.0.2.0/24", prefix)
		}
	}
	switch _, _, badMaster := net.SplitHostPort(r.Master); {
	case r.Role < RoleMaster || r.Role > RoleReplica:
		return fault.Invalid("Replication.Role is %d; use one of the Role constants", r.Role)
	case min(r.Timeout, r.Heartbeat, r.Silence) < 0:
		return fault.Invalid("Replication's Timeout, Heartbeat and Silence can't be negative")
	case r.Listen != "" && r.Heartbeat >= r.Silence:
		return fault.Invalid("haSendHeartbeatInterval (Replication.Heartbeat) is %v; it must be shorter than haHousekeepingInterval (Silence), which is %v, or an idle replica is dropped", r.Heartbeat, r.Silence)
	case r.Role == RoleSyncMaster && r.Listen == "":
		return fault.Invalid("a sync master needs Replication.Listen, or no replica can reach it")
	case r.Role == RoleReplica && r.Listen != "":
		return fault.Invalid("a replica serves no replicas of its own; leave Replication.Listen out")
	case r.Role != RoleReplica && r.Master != "":
		return fault.Invalid("only a replica has a Replication.Master; set Role to RoleReplica")
	case r.Master != "" && badMaster != nil:
		return fault.Invalid("the master's address is %q; give HOST:PORT", r.Master)
	}
	return nil
}

// listen returns the listener for replicas, or nil if none are served.
func (r Replication) listen(ctx context.Context) (net.Listener, error) {
	if r.Listen == "" {
		return nil, nil
	}
	listener, err := hooks.Net(ctx).Listen(ctx, r.Listen)
	if err != nil {
		return nil, fmt.Errorf("replicas can't be served; choose another haListenPort (Replication.Listen): %w", err)
	}
	return listener, nil
}

// ReplicationStats is the state of a store's replication.
type ReplicationStats struct {
	Role               Role
	Listen             netip.AddrPort
	Replicas           []ReplicaStats
	Upstream           replication.Upstream // of a replica
	Following, Stopped bool
	Error              error
}

// ReplicaStats is a replica as its master sees it.
type ReplicaStats = replication.Follower

// roles is what a writable store runs for its part in replication.
type roles struct {
	current   atomic.Pointer[role]
	switching sync.Mutex // held to change the role, and to start or stop the services
}

// role is replaced, never changed.
type role struct {
	Replication
	master  *replication.Master  // nil in a store that has never been one
	replica *replication.Replica // nil unless it is copying
	set     *replication.InSync  // of a master under a controller
	// waits is true if puts wait for a replica. It stays true when a sync master
	// becomes a replica, for the puts that are under way.
	waits bool
}

// SetReplication changes the store's role, or its master. The services stop, and lead
// again if the store is then a master. If it fails after that has begun, the store
// refuses puts until a further call succeeds.
func (e *Engine) SetReplication(ctx context.Context, r Replication) error {
	e.roles.switching.Lock()
	defer e.roles.switching.Unlock()
	if err := e.checkWritable(ctx); err != nil {
		return err
	} else if err := r.validate(); err != nil {
		return err
	} else if e.Controlled() {
		return errControlled
	}
	// Refuse puts between the two roles, where the rules of neither would apply to them.
	e.dispatcher.Hold()
	return e.enterRole(ctx, r)
}

func (e *Engine) enterRole(ctx context.Context, r Replication) error {
	old := e.leaveRole()
	r = r.withDefaults()
	next := &role{Replication: r, master: old.master, waits: old.waits}
	config := e.replicationConfig(r)
	if r.Role == RoleReplica {
		err := e.dispatcher.Follow()
		for _, f := range e.followers() {
			f.Disown()
		}
		if err == nil && r.Master != "" {
			next.replica = replication.StartReplica(config, r.Master)
		}
		e.roles.current.Store(next)
		return err
	}

	if err := e.promote(ctx); err != nil {
		return err
	}
	listener, err := r.listen(ctx)
	if err != nil {
		return err
	}
	next.master, next.waits = replication.StartMaster(config, listener, r.Allow), r.Role == RoleSyncMaster
	e.roles.current.Store(next)
	e.dispatcher.Release(e.now())
	return e.startServices(context.WithoutCancel(ctx)) // the role has changed, so finish
}

func (e *Engine) replicationConfig(r Replication) replication.Config {
	return replication.Config{Log: e.log, Dispatcher: e.dispatcher, Network: e.network, Logger: e.options.Logger, Heartbeat: r.Heartbeat, Silence: r.Silence}
}

// promote prepares the store to append records of its own.
func (e *Engine) promote(ctx context.Context) error {
	// This comes first, because the last records must still be applied as copied ones.
	for _, f := range e.followers() {
		if err := f.Own(ctx); err != nil {
			return err
		}
	}
	return e.dispatcher.Promote()
}

// leaveRole stops what the store runs for its role, and returns that role.
func (e *Engine) leaveRole() *role {
	old := cmp.Or(e.roles.current.Load(), new(role))
	if old.set != nil {
		old.set.Close()
	}
	e.stopServices()
	if old.replica != nil {
		old.replica.Close()
	}
	if old.master != nil {
		old.master.Close()
	}
	return old
}

// awaitReplica waits for a replica, if the store's role requires that.
func (e *Engine) awaitReplica(ctx context.Context, span record.Span) error {
	r := e.roles.current.Load()
	if r.set != nil {
		if err := r.set.Await(ctx, span.To, r.Timeout); err != nil {
			return writer.MaybeStored(err)
		}
	}
	if !r.waits {
		return nil
	}
	if err := r.master.Await(ctx, span, r.Timeout); err != nil {
		return fault.New(fault.ErrMaybeStored, "the message is stored on this master, and perhaps nowhere else: %w", err)
	}
	return nil
}

// ReplicationStats returns that part of Stats, and costs less.
func (e *Engine) ReplicationStats() (stats ReplicationStats) {
	r := e.roles.current.Load()
	stats.Role = r.Role
	switch {
	case r.Role != RoleReplica:
		stats.Listen, stats.Replicas, stats.Error = r.master.Status()
	case r.replica != nil:
		stats.Following, stats.Stopped, stats.Error = r.replica.Status()
		stats.Upstream = r.replica.Upstream()
	default:
		stats.Error = fault.New(fault.ErrNotFound, "the replica has not been told of a master")
	}
	return stats
}

// IsReplica reports whether the store copies a master's log, or waits to be told of one.
func (e *Engine) IsReplica() bool { return e.roles.current.Load().Role == RoleReplica }

// Following reports whether a replica is connected to its master, and agrees with it.
func (e *Engine) Following() bool { return e.ReplicationStats().Following }

// AdoptDelivered is [writer.Dispatcher.AdoptDelivered].
func (e *Engine) AdoptDelivered(level int, next int64) { e.dispatcher.AdoptDelivered(level, next) }

// ForgetTopic is [writer.Dispatcher.ForgetTopic].
func (e *Engine) ForgetTopic(ctx context.Context, topic string, logEnd int64) error {
	return e.dispatcher.ForgetTopic(ctx, topic, logEnd)
}
