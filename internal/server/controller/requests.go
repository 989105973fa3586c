package controller

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/silo/silo/internal/fault"
)

const (
	maxNameBytes = 255
	maxTimeout   = 24 * time.Hour
	// drainTime leaves time for the election within the 3 s that mqadmin waits.
	drainTime = 2 * time.Second
	// electionTries bounds how often a request starts over because another election came first.
	electionTries = 3
)

// checkNames checks texts that are about to be kept.
func checkNames(names ...string) error {
	for _, name := range names {
		if name == "" || len(name) > maxNameBytes || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
			return fault.Invalid("%.40q is no name or address for a controller, which takes 1 to %d bytes of text", name, maxNameBytes)
		}
	}
	return nil
}

// Heartbeat records that a broker is alive. Every node takes heartbeats, not only the leader.
func (c *Controller) Heartbeat(h Heartbeat) error {
	if err := checkNames(h.Cluster, h.Group); err != nil {
		return err
	}
	h.Timeout = min(max(h.Timeout, 0), maxTimeout)
	revived, err := c.liveness.beat(h)
	if revived {
		c.changed.Ring()
	}
	return err
}

// Disconnect declares the brokers dead whose latest heartbeat connection this was.
func (c *Controller) Disconnect(connection Connection) {
	if c.liveness.disconnect(connection) {
		c.changed.Ring()
	}
}

// Alive reports whether this node has a heartbeat of the broker that has not run out.
func (c *Controller) Alive(g Group, id int64) bool { return c.liveness.presence(g, id).alive }

// Groups returns those of the named groups that exist. It sees every change that was answered before the call.
func (c *Controller) Groups(ctx context.Context, names ...string) ([]Group, error) {
	if _, err := c.node.confirm(ctx); err != nil {
		return nil, err
	}
	var groups []Group
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if g, known := c.machine.group(name); known {
			groups = append(groups, g)
		}
	}
	return groups, nil
}

// Group is Groups for one group, which must exist.
func (c *Controller) Group(ctx context.Context, name string) (Group, error) {
	g, _, err := c.read(ctx, name, ErrUnknownGroup)
	return g, err
}

// read is a linearizable read. If there is no such group, the error is of the kind unknown.
func (c *Controller) read(ctx context.Context, name string, unknown error) (g Group, term uint64, err error) {
	if term, err = c.node.confirm(ctx); err != nil {
		return Group{}, 0, err
	}
	g, known := c.machine.group(name)
	if !known {
		return Group{}, 0, unknownGroup(unknown, name)
	}
	return g, term, nil
}

// NextID returns the id that a new broker of the group should claim.
func (c *Controller) NextID(ctx context.Context, cluster, name string) (int64, error) {
	if _, err := c.node.confirm(ctx); err != nil {
		return 0, err
	}
	g := c.machine.groupOrNew(cluster, name)
	return g.NextID, g.checkCluster(cluster)
}

// ClaimID gives an id to the broker that knows code, which is its address, a semicolon and anything.
func (c *Controller) ClaimID(ctx context.Context, cluster, name string, id int64, code string) error {
	if err := checkNames(cluster, name, code); err != nil {
		return err
	}
	_, err := c.change(ctx, name, func(sighting) command { return command{ClaimID: &claimID{cluster, id, code}} })
	return err
}

// Register records a broker's address. The group that it returns has no master if that is dead.
func (c *Controller) Register(ctx context.Context, cluster, name string, id int64, address string) (Group, error) {
	if err := checkNames(address); err != nil {
		return Group{}, err
	}
	g, term, err := c.read(ctx, name, ErrUnregistered)
	if err == nil {
		err = g.checkCluster(cluster)
	}
	if err == nil && !g.has(id) {
		err = g.unregistered(id)
	}
	if err == nil && g.Brokers[id].Address != address {
		g, err = c.propose(ctx, command{Term: term, Group: name, UpdateBroker: &updateBroker{ID: id, Address: address}})
	}
	if c.liveness.presence(g, g.Master).dead {
		g.Master = 0
	}
	return g, err
}

// SetChange is a master's request to replace its group's in-sync set.
type SetChange struct {
	Group  string
	Master int64
	// The epochs are those that the master knows, before the change.
	MasterEpoch, SetEpoch int
	InSync                []int64
}

// AlterInSyncSet replaces an in-sync set. Even a refusal goes through the log, so
// it is never given while an earlier request that this node has proposed is undecided.
func (c *Controller) AlterInSyncSet(ctx context.Context, change SetChange) (Group, error) {
	ids, err := boundedSet(change.Group, change.InSync)
	if err != nil {
		return Group{}, err
	}
	return c.change(ctx, change.Group, func(seen sighting) command {
		return command{AlterSet: &alterSet{change.Master, change.MasterEpoch, change.SetEpoch, ids, seen}}
	})
}

// Forget removes some brokers of a group, or without ids the group.
func (c *Controller) Forget(ctx context.Context, name string, ids []int64, evenAlive bool) error {
	ids, err := boundedSet(name, ids)
	if err != nil {
		return err
	}
	if _, err = c.change(ctx, name, func(seen sighting) command { return command{Forget: &forget{ids, evenAlive, seen}} }); err == nil {
		c.logger.Info("brokers are forgotten", "group", name, "ids", ids, "all", len(ids) == 0)
	}
	return err
}

// boundedSet sorts a request's ids, and keeps a request that is too large out of the log.
func boundedSet(name string, ids []int64) ([]int64, error) {
	if len(ids) > maxBrokersPerGroup {
		return nil, fault.Invalid("the request has %d broker ids, and a group has at most %d", len(ids), maxBrokersPerGroup)
	}
	return slices.Compact(slices.Sorted(slices.Values(ids))), checkNames(name)
}

// Elect gives a group a master unless it has a live one, and then returns the group with ErrMasterAlive.
// id is the broker that asks, which wins only a group's first election, or 0. A designated
// broker replaces even a live master, which is drained first.
func (c *Controller) Elect(ctx context.Context, name string, id int64, designated bool) (g Group, err error) {
	for range electionTries {
		g, err = c.electOnce(ctx, name, elect{ID: id, Designated: designated})
		if designated || !errors.Is(err, ErrMasterEpoch) {
			break
		}
	}
	if errors.Is(err, ErrMasterEpoch) {
		err = fault.New(ErrNoCandidate, "%v", err)
	}
	return g, err
}

func (c *Controller) electOnce(ctx context.Context, name string, election elect) (Group, error) {
	g, term, err := c.read(ctx, name, ErrUnregistered)
	if err != nil {
		return g, err
	}
	// A trial keeps what would change nothing out of the log, and the master from being drained in vain.
	election.Seen = c.liveness.sight(g)
	after, err := election.decide(g, c.machine.settings())
	if after.MasterEpoch == g.MasterEpoch {
		return g, err
	}
	if g.MasterEpoch == 0 {
		c.liveness.expect(g, after.Master) // its request may have overtaken its first heartbeat
	}
	if master := c.liveness.presence(g, g.Master); election.Designated && master.alive && master.direct != nil {
		c.drain(ctx, g, master.direct)
		election.Seen = c.liveness.sight(g)
	}
	return c.propose(ctx, command{Term: term, Group: name, Elect: &election})
}

func (c *Controller) drain(ctx context.Context, g Group, master Connection) {
	ctx, cancel := context.WithTimeout(ctx, drainTime)
	defer cancel()
	if err := c.brokers.Drain(ctx, g, master); err != nil {
		c.logger.Warn("the master could not be drained, and is replaced all the same", "group", g.Name, "master", g.Master, "error", err)
	}
}

// Settings returns the settings as this node has them, which on a follower may be slightly behind.
func (c *Controller) Settings() Settings { return c.machine.settings() }

// Configure replaces the settings of all nodes.
func (c *Controller) Configure(ctx context.Context, settings Settings) error {
	_, err := c.change(ctx, "", func(sighting) command { return command{Settings: &settings} })
	if err == nil {
		c.logger.Info("the settings are changed", "enableElectUncleanMaster", settings.ElectUnclean)
	}
	return err
}

// change proposes the command that build makes from the group's liveness.
func (c *Controller) change(ctx context.Context, name string, build func(sighting) command) (Group, error) {
	term, err := c.node.awaitLeading(ctx)
	if err != nil {
		return Group{}, err
	}
	g, _ := c.machine.group(name)
	proposal := build(c.liveness.sight(g))
	proposal.Term, proposal.Group = term, name
	return c.propose(ctx, proposal)
}

// propose returns the command's group as the command has left it.
func (c *Controller) propose(ctx context.Context, proposal command) (Group, error) {
	result, err := c.node.apply(ctx, proposal, c.report)
	if err != nil {
		return Group{}, err
	}
	return result.after, result.err
}

// report logs a change of a group, and tells its brokers of a new master.
func (c *Controller) report(o outcome) {
	before, g := o.before, o.after
	switch elected := g.MasterEpoch > before.MasterEpoch; {
	case elected && g.Master != 0:
		c.announce(g)
		c.elections.Add(1)
		c.logger.Info("a master is elected", "group", g.Name, "master", g.Master, "address", g.Brokers[g.Master].Address, "epoch", g.MasterEpoch, "former", before.Master)
		if before.MasterEpoch != 0 && !slices.Contains(before.InSync, g.Master) {
			c.logger.Warn("the new master was not in the in-sync set, so acknowledged messages may be lost", "group", g.Name, "inSync", before.InSync)
		}
	case elected:
		c.logger.Warn("a master is gone, and no broker can replace it yet", "group", g.Name, "former", before.Master, "epoch", g.MasterEpoch, "inSync", g.InSync)
	case g.SetEpoch > before.SetEpoch:
		c.logger.Info("an in-sync set is changed", "group", g.Name, "inSync", g.InSync, "former", before.InSync, "setEpoch", g.SetEpoch)
	}
}

func (c *Controller) announce(g Group) {
	others := slices.DeleteFunc(g.IDs(), func(id int64) bool { return id == g.Master })
	for _, id := range append([]int64{g.Master}, others...) {
		// A master that was deposed for its silence may still be listening.
		if is := c.liveness.presence(g, id); is.alive || is.direct != nil {
			c.brokers.Announce(g, id, is.direct)
		}
	}
}
