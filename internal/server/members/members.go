// Package members tracks which clients are in which groups, what the groups
// subscribe to, and who holds which queue. All of it is in memory only, and is
// rebuilt from the clients' heartbeats.
package members

import (
	"cmp"
	"iter"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/silo/silo/internal/fault"
)

const (
	// heartbeatTimeout is how long a member stays without a heartbeat.
	heartbeatTimeout = 2 * time.Minute
	// MaxIDBytes bounds a client's id.
	MaxIDBytes = 512

	// Producers and consumers are counted separately, so that neither can crowd out the other.
	maxMemberships        = 200_000
	maxSessionMemberships = 20_000
	// maxSubscribedBytes is for all groups together.
	maxSubscribedBytes = 64 << 20
)

// Member is a client in a group.
type Member struct {
	Session  Session
	ClientID string
	Language string
	Version  int32
	// Account is the access key that signed its heartbeat, if any did.
	Account string
	// Subscribed is what a consumer has asked for itself, as [Consumer.Describe] puts it.
	Subscribed string

	seen time.Time
	// joined and heard number its first and its last heartbeat among all of the registry's.
	joined, heard uint64
}

// LastHeard returns the time of its last heartbeat.
func (m Member) LastHeard() time.Time { return m.seen }

// Group names a group of consumers or of producers.
type Group struct {
	Name     string
	Consumes bool
}

// ConsumerGroup returns the group of consumers with that name.
func ConsumerGroup(name string) Group { return Group{Name: name, Consumes: true} }

type group struct {
	members  map[Session]Member
	since    time.Time // it has had members from then on
	consumer Consumer  // its subscriptions are sorted by topic, and never changed in place
	// A group of consumers that lease may have thousands of members, so neither
	// joining nor leaving may visit them all.
	byID   map[string][]Session
	owners map[Session]bool // the members that are no [Leaser]
}

// Registry is safe for concurrent use.
type Registry struct {
	// changed is called with the members of a consumer group that must rebalance. It
	// must not block, or call the Registry.
	changed func(group string, members []Member)
	logger  *slog.Logger

	mu          sync.RWMutex
	groups      map[Group]*group
	ofSession   map[Session]map[Group]bool
	memberships map[bool]int // by Group.Consumes
	subscribed  int          // bytes
	heartbeats  uint64
}

// NewRegistry returns an empty registry.
func NewRegistry(changed func(group string, members []Member), logger *slog.Logger) *Registry {
	return &Registry{changed: changed, logger: logger, memberships: map[bool]int{}, groups: map[Group]*group{}, ofSession: map[Session]map[Group]bool{}}
}

// JoinProducers adds a member, or renews its membership.
func (r *Registry) JoinProducers(name string, m Member) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, _, err := r.join(Group{Name: name}, m)
	return err
}

// JoinConsumers is JoinProducers for a consumer. Subscriptions belong to the
// group: the last heartbeat names the topics, and for each the newest version wins.
func (r *Registry) JoinConsumers(c Consumer, m Member) error {
	c.Subscriptions = slices.SortedFunc(slices.Values(c.Subscriptions), byTopic)
	m.Subscribed = c.Describe()
	r.mu.Lock()
	defer r.mu.Unlock()
	key := ConsumerGroup(c.Group)
	var before Consumer
	if g := r.groups[key]; g != nil {
		before = g.consumer
	}
	changed := len(c.Subscriptions) != len(before.Subscriptions)
	for i, offered := range c.Subscriptions {
		if known, found := before.Subscription(offered.Topic); !found {
			changed = true
		} else if known.Version > offered.Version {
			c.Subscriptions[i] = known
		}
	}
	subscribed, err := r.subscribedWith(c)
	if err != nil {
		return err
	}
	g, joined, err := r.join(key, m)
	if err != nil {
		return err
	}
	g.consumer, r.subscribed = c, subscribed
	if joined || changed {
		r.announce(key)
	}
	return nil
}

// CheckJoin returns the error that JoinConsumers would return, and changes nothing.
func (r *Registry) CheckJoin(c Consumer, m Member) error {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if _, err := r.subscribedWith(c); err != nil {
		return err
	}
	return r.checkRoom(ConsumerGroup(c.Group), m.Session)
}

// subscribedWith returns the memory of all groups' subscriptions if c replaced its group's.
func (r *Registry) subscribedWith(c Consumer) (int, error) {
	subscribed := r.subscribed + memoryOf(c)
	if g := r.groups[ConsumerGroup(c.Group)]; g != nil {
		subscribed -= memoryOf(g.consumer)
	}
	if subscribed > maxSubscribedBytes {
		return 0, fault.Invalid("the subscriptions of the broker's groups would take over %d bytes, which is the limit", maxSubscribedBytes)
	}
	return subscribed, nil
}

func (r *Registry) checkRoom(key Group, session Session) error {
	switch {
	case r.ofSession[session][key]:
	case len(r.ofSession[session]) >= maxSessionMemberships:
		return fault.Invalid("the connection is in %d groups, which is the limit", maxSessionMemberships)
	case r.memberships[key.Consumes] >= maxMemberships:
		return fault.Invalid("the broker's groups of that kind have %d members together, which is the limit", maxMemberships)
	}
	return nil
}

// memoryOf estimates the bytes that a group's subscriptions take.
func memoryOf(c Consumer) int {
	const perSubscription = 64
	n := len(c.Type) + len(c.Model) + len(c.From)
	for _, s := range c.Subscriptions {
		n += perSubscription + len(s.Type) + len(s.Expression) + len(s.Topic)
	}
	return n
}

// join keeps every connection of one client id. An earlier one may be dead and only
// look open, and then it expires, but it may also be another process.
func (r *Registry) join(key Group, m Member) (g *group, joined bool, err error) {
	if err := r.checkRoom(key, m.Session); err != nil {
		return nil, false, err
	}
	joined = !r.ofSession[m.Session][key]
	if joined {
		if r.groups[key] == nil {
			r.groups[key] = &group{members: map[Session]Member{}, since: time.Now(), byID: map[string][]Session{}, owners: map[Session]bool{}}
		}
		if r.ofSession[m.Session] == nil {
			r.ofSession[m.Session] = map[Group]bool{}
		}
		r.ofSession[m.Session][key] = true
		r.memberships[key.Consumes]++
		r.warnOfDuplicateID(key, m)
	}
	r.heartbeats++
	g = r.groups[key]
	m.seen, m.heard, m.joined = time.Now(), r.heartbeats, cmp.Or(g.members[m.Session].joined, r.heartbeats)
	if joined || g.members[m.Session].ClientID != m.ClientID {
		g.unlist(m.Session)
		g.byID[m.ClientID] = append(g.byID[m.ClientID], m.Session)
		if ownsQueues(key, m) {
			g.owners[m.Session] = true
		}
	}
	g.members[m.Session] = m
	return g, joined, nil
}

func ownsQueues(key Group, m Member) bool {
	_, leases := m.Session.(Leaser)
	return key.Consumes && !leases
}

// unlist takes a session out of byID and owners.
func (g *group) unlist(session Session) {
	id := g.members[session].ClientID
	g.byID[id] = slices.DeleteFunc(g.byID[id], func(other Session) bool { return other == session })
	if len(g.byID[id]) == 0 {
		delete(g.byID, id)
	}
	delete(g.owners, session)
}

func (r *Registry) warnOfDuplicateID(key Group, m Member) {
	if others := r.groups[key].byID[m.ClientID]; len(others) > 0 && ownsQueues(key, m) {
		r.logger.Warn("two connections of a group have one client id; unless the client has reconnected, both consume the same queues, so give each its own instanceName",
			"group", key.Name, "clientId", m.ClientID, "first", others[0].Addr(), "second", m.Session.Addr())
	}
}

func (r *Registry) remove(key Group, session Session) {
	r.groups[key].unlist(session)
	delete(r.groups[key].members, session)
	if len(r.groups[key].members) == 0 {
		r.subscribed -= memoryOf(r.groups[key].consumer)
		delete(r.groups, key)
	}
	delete(r.ofSession[session], key)
	if len(r.ofSession[session]) == 0 {
		delete(r.ofSession, session)
	}
	r.memberships[key.Consumes]--
}

func (r *Registry) announce(key Group) {
	if g := r.groups[key]; g != nil && len(g.owners) > 0 {
		r.changed(key.Name, g.list(maps.Keys(g.owners)))
	}
}

func (g *group) list(sessions iter.Seq[Session]) (all []Member) {
	for session := range sessions {
		all = append(all, g.members[session])
	}
	slices.SortFunc(all, func(a, b Member) int {
		return cmp.Or(cmp.Compare(a.ClientID, b.ClientID), cmp.Compare(b.heard, a.heard))
	})
	return all
}

// drop removes those of the sessions that gone selects. The rest of the group rebalance only if a
// client id has left, and so not when the old connection of a client that has reconnected ends.
func (r *Registry) drop(key Group, sessions []Session, gone func(Member) bool) {
	g, left := r.groups[key], false
	for _, session := range sessions {
		if m := g.members[session]; gone(m) {
			r.remove(key, session)
			left = left || len(g.byID[m.ClientID]) == 0
		}
	}
	if left {
		r.announce(key)
	}
}

// Leave takes a session out of a group, if it is in it. The client's earlier connections go
// with it if they have been silent since it joined, or they would keep its queues until they expire.
func (r *Registry) Leave(key Group, session Session) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.ofSession[session][key] {
		return
	}
	leaving := r.groups[key].members[session]
	r.drop(key, slices.Clone(r.groups[key].byID[leaving.ClientID]), func(m Member) bool {
		return m.Session == session || m.Account == leaving.Account && m.heard < leaving.joined
	})
}

// LeaveAll takes a session out of all its groups.
func (r *Registry) LeaveAll(session Session) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for key := range r.ofSession[session] {
		r.drop(key, []Session{session}, func(Member) bool { return true })
	}
}

// Expire drops the members that have been silent for too long.
func (r *Registry) Expire() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for key, g := range r.groups {
		r.drop(key, slices.Collect(maps.Keys(g.members)), func(m Member) bool { return time.Since(m.seen) > heartbeatTimeout })
	}
}

// Has reports whether a session is in a group.
func (r *Registry) Has(key Group, session Session) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.ofSession[session][key]
}

// Members returns a group's members, by id. Of those with one id, the one that was
// last heard from comes first.
func (r *Registry) Members(key Group) []Member {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if g := r.groups[key]; g != nil {
		return g.list(maps.Keys(g.members))
	}
	return nil
}

// Clients is Members with one connection for each client id: the one that was last heard from.
func (r *Registry) Clients(key Group) []Member {
	return slices.CompactFunc(r.Members(key), func(a, b Member) bool { return a.ClientID == b.ClientID })
}

// Census counts a consumer group's clients, and reports since when it has had some, and whether
// their subscriptions differ.
func (r *Registry) Census(name string) (clients int, since time.Time, disagree bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	g := r.groups[ConsumerGroup(name)]
	if g == nil {
		return 0, since, false
	}
	var first string
	for _, sessions := range g.byID {
		latest := slices.MaxFunc(sessions, func(a, b Session) int { return cmp.Compare(g.members[a].heard, g.members[b].heard) })
		subscribed := g.members[latest].Subscribed
		first = cmp.Or(first, subscribed)
		disagree = disagree || subscribed != "" && subscribed != first
	}
	return len(g.byID), g.since, disagree
}

// Consumer returns how a group consumes, if it has members. The caller must not
// change the subscriptions.
func (r *Registry) Consumer(name string) (Consumer, bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if g := r.groups[ConsumerGroup(name)]; g != nil {
		return g.consumer, true
	}
	return Consumer{}, false
}

// Producers returns the members of all producer groups, by group.
func (r *Registry) Producers() map[string][]Member {
	r.mu.RLock()
	defer r.mu.RUnlock()
	all := map[string][]Member{}
	for key, g := range r.groups {
		if !key.Consumes {
			all[key.Name] = g.list(maps.Keys(g.members))
		}
	}
	return all
}

// Subscribers returns the groups that have members and subscribe to a topic.
func (r *Registry) Subscribers(topic string) (names []string) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for key, g := range r.groups {
		if _, found := g.consumer.Subscription(topic); found {
			names = append(names, key.Name)
		}
	}
	return names
}
