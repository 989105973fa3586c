package controller

import (
	"maps"
	"slices"
	"strings"

	"github.com/silo/silo/internal/fault"
)

// The bounds of the state. The state machine checks them, so changing one needs a new [formatVersion].
const (
	maxGroups          = 1024
	maxBrokersPerGroup = 64
)

// state is what raft replicates. Its JSON is the format of a snapshot.
type state struct {
	Version  int              `json:"version"`
	Settings Settings         `json:"settings"`
	Groups   map[string]Group `json:"groups"`
	// Forgotten has the next id of up to maxGroups groups that were removed. If their ids were given
	// out again, a former broker that came back would be taken for a member, and could be elected.
	Forgotten map[string]int64 `json:"forgotten,omitempty"`
}

func newState() state {
	return state{Version: formatVersion, Groups: map[string]Group{}, Forgotten: map[string]int64{}}
}

func (s *state) groupOrNew(cluster, name string) Group {
	if g, known := s.Groups[name]; known {
		return g
	}
	return Group{Cluster: cluster, Name: name, NextID: max(s.Forgotten[name], 1)}
}

// Settings is what can be changed while the controllers run.
type Settings struct {
	// ElectUnclean lets a broker outside the in-sync set be elected if no member is alive.
	// That loses acknowledged messages.
	ElectUnclean bool `json:"electUnclean"`
}

// Group is the brokers that share a name and a log. Its slice and map are never
// changed in place, so a copy of a Group is a snapshot of it.
type Group struct {
	Cluster string           `json:"cluster"`
	Name    string           `json:"name"`
	Brokers map[int64]Broker `json:"brokers"`
	NextID  int64            `json:"nextId"`
	// Master is 0 if there is none. MasterEpoch is 0 until the first election.
	Master      int64   `json:"master"`
	MasterEpoch int     `json:"masterEpoch"`
	InSync      []int64 `json:"inSync"` // sorted
	SetEpoch    int     `json:"setEpoch"`
}

// Broker is one broker of a group.
type Broker struct {
	Address string `json:"address"`
	// Claim is the code with which it claimed its id.
	Claim string `json:"claim"`
	// TimeoutMillis is its heartbeat timeout, for a leader that has not heard from it. It is 0 if unknown.
	TimeoutMillis int64 `json:"timeoutMillis,omitempty"`
}

// IDs returns the ids of the group's brokers, in order.
func (g Group) IDs() []int64 { return slices.Sorted(maps.Keys(g.Brokers)) }

func (g Group) has(id int64) bool {
	_, ok := g.Brokers[id]
	return ok
}

func (g *Group) put(id int64, b Broker) {
	brokers := map[int64]Broker{}
	maps.Copy(brokers, g.Brokers)
	brokers[id] = b
	g.Brokers = brokers
}

func (g *Group) clearMaster() {
	g.Master = 0
	g.MasterEpoch++
}

// checkCluster keeps two clusters that use the same broker name from being taken for one group.
func (g Group) checkCluster(cluster string) error {
	if cluster != g.Cluster {
		return fault.Invalid("the broker name %s belongs to the cluster %s, not to %s; correct brokerClusterName, or choose another brokerName", g.Name, g.Cluster, cluster)
	}
	return nil
}

func unknownGroup(kind error, name string) error {
	return fault.New(kind, "no broker with the name %.255s has registered at this controller", name)
}

func (g Group) unregistered(id int64) error {
	return fault.New(ErrUnregistered, "%s has no broker with the id %d; delete that broker's brokerIdentity file, so that it takes a new id", g.Name, id)
}

// claimID gives a broker its id. It may be repeated with the same code.
type claimID struct {
	Cluster string `json:"cluster"`
	ID      int64  `json:"id"`
	Code    string `json:"code"`
}

func (c *claimID) apply(s *state, name string) error {
	g := s.groupOrNew(c.Cluster, name)
	if err := g.checkCluster(c.Cluster); err != nil {
		return err
	}
	switch {
	case g.has(c.ID) && g.Brokers[c.ID].Claim == c.Code:
		return nil
	case c.ID != g.NextID:
		return fault.New(ErrIDTaken, "the id %d is not the next free one in %s; ask for that", c.ID, name)
	case len(g.Brokers) == 0 && len(s.Groups) >= maxGroups:
		return fault.Invalid("the controller has %d groups, which is the limit; remove unused ones with mqadmin cleanBrokerMetadata", maxGroups)
	case len(g.Brokers) >= maxBrokersPerGroup:
		return fault.Invalid("%s has %d brokers, which is the limit; remove former ones with mqadmin cleanBrokerMetadata", name, maxBrokersPerGroup)
	}
	address, _, _ := strings.Cut(c.Code, ";")
	g.put(c.ID, Broker{Address: address, Claim: c.Code})
	g.NextID++
	s.Groups[name] = g
	delete(s.Forgotten, name)
	return nil
}

// updateBroker records those of its values that are not zero.
type updateBroker struct {
	ID            int64  `json:"id"`
	Address       string `json:"address,omitempty"`
	TimeoutMillis int64  `json:"timeoutMillis,omitempty"`
}

func (u *updateBroker) apply(s *state, name string) error {
	g, known := s.Groups[name]
	if !known {
		return unknownGroup(ErrUnregistered, name)
	}
	b, known := g.Brokers[u.ID]
	if !known {
		return g.unregistered(u.ID)
	}
	if u.Address != "" {
		b.Address = u.Address
	}
	if u.TimeoutMillis != 0 {
		b.TimeoutMillis = u.TimeoutMillis
	}
	g.put(u.ID, b)
	s.Groups[name] = g
	return nil
}

// alterSet replaces the in-sync set at the master's request.
type alterSet struct {
	Master      int64    `json:"master"`
	MasterEpoch int      `json:"masterEpoch"`
	SetEpoch    int      `json:"setEpoch"`
	InSync      []int64  `json:"inSync"` // sorted
	Seen        sighting `json:"seen"`
}

// apply makes its checks in RocketMQ's order, so that a request gets the same code from both.
func (a *alterSet) apply(s *state, name string) error {
	g, known := s.Groups[name]
	switch {
	case !known:
		return unknownGroup(ErrBadSet, name)
	case slices.Equal(a.InSync, g.InSync):
		return fault.New(ErrBadSet, "the in-sync set of %s is %v already", name, g.InSync)
	case g.Master == 0 || a.Master != g.Master:
		return fault.New(ErrNotMaster, "broker %d is not the master of %s", a.Master, name)
	case a.MasterEpoch != g.MasterEpoch:
		return fault.New(ErrMasterEpoch, "the master epoch of %s is %d, not %d", name, g.MasterEpoch, a.MasterEpoch)
	case a.SetEpoch != g.SetEpoch:
		return fault.New(ErrSetEpoch, "the epoch of the in-sync set of %s is %d, not %d", name, g.SetEpoch, a.SetEpoch)
	}
	for _, id := range a.InSync {
		if !g.has(id) {
			return fault.New(ErrUnknownMember, "%s has no broker with the id %d", name, id)
		}
		if mayStay := slices.Contains(g.InSync, id) && !a.Seen.dead(id); !mayStay && !slices.Contains(a.Seen.Alive, id) {
			return fault.New(ErrDeadMember, "the controller gets no heartbeats from broker %d of %s", id, name)
		}
	}
	if !slices.Contains(a.InSync, g.Master) {
		return fault.New(ErrBadSet, "the in-sync set of %s must include its master, broker %d", name, g.Master)
	}
	g.InSync = a.InSync
	g.SetEpoch++
	s.Groups[name] = g
	return nil
}

// forget removes some brokers, or without IDs the whole group.
type forget struct {
	IDs       []int64  `json:"ids,omitempty"`
	EvenAlive bool     `json:"evenAlive,omitempty"`
	Seen      sighting `json:"seen"`
}

func (f *forget) apply(s *state, name string) error {
	g, known := s.Groups[name]
	if !known {
		return unknownGroup(ErrNotForgotten, name)
	}
	if f.Seen.MasterEpoch != g.MasterEpoch {
		return fault.New(ErrNotForgotten, "%s has just had an election; try again", name)
	}
	ids := f.IDs
	if len(ids) == 0 {
		ids = g.IDs()
	}
	for _, id := range ids {
		if !g.has(id) {
			return fault.New(ErrNotForgotten, "%s has no broker with the id %d", name, id)
		}
		if !f.EvenAlive && !f.Seen.dead(id) {
			return fault.New(ErrNotForgotten, "broker %d of %s may still be alive; stop it, and wait for its heartbeat timeout", id, name)
		}
		// Once its group is gone, nothing would depose it, and it would acknowledge sends beside the next master.
		if id == g.Master && !f.Seen.dead(id) {
			return fault.New(ErrNotForgotten, "broker %d is the master of %s, and may still be alive; stop it, or switch to another master first", id, name)
		}
	}
	gone := func(id int64) bool { return slices.Contains(ids, id) }
	g.Brokers = maps.Clone(g.Brokers)
	maps.DeleteFunc(g.Brokers, func(id int64, _ Broker) bool { return gone(id) })
	if len(g.Brokers) == 0 {
		delete(s.Groups, name)
		if len(s.Forgotten) < maxGroups {
			s.Forgotten[name] = g.NextID
		}
		return nil
	}
	if slices.ContainsFunc(g.InSync, gone) {
		left := slices.DeleteFunc(slices.Clone(g.InSync), gone)
		if len(left) == 0 {
			return fault.New(ErrNotForgotten, "only the in-sync set of %s, which is %v, is known to have every acknowledged message; start one of those brokers, or else %s", name, g.InSync, uncleanCure)
		}
		g.InSync = left
		g.SetEpoch++
	}
	if gone(g.Master) {
		g.clearMaster()
	}
	s.Groups[name] = g
	return nil
}
