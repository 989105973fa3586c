// Package namesrv is RocketMQ's name server: it tells clients which brokers have a topic.
package namesrv

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/catalog"
)

const (
	// heartbeatTimeout is how long a broker stays registered without being heard from.
	heartbeatTimeout = 2 * time.Minute
	maxBrokers       = 1024
	maxTopics        = 200_000 // of the brokers of one name
)

// Broker is a broker as it registers.
type Broker struct {
	Cluster, Name string
	ID            int64
	Zone          string
	Addr          string
	HAAddr        string // where replicas copy its log
}

// Connection identifies the connection over which a broker has registered. It must be comparable.
type Connection any

type registration struct {
	Broker
	conn    Connection // nil for the broker of this process, which never expires
	seen    time.Time
	version catalog.DataVersion
}

// brokerGroup is a master and its replicas.
type brokerGroup struct {
	brokers map[int64]*registration
	topics  map[string]Queues // as they were registered
	// perms replaces the permissions of topics in their routes. See [Registry.SetWritable].
	perms map[string]catalog.Perm
}

// Registry is the brokers and their topics. The zero Registry is ready, and safe
// for concurrent use.
type Registry struct {
	mu     sync.RWMutex
	groups map[string]*brokerGroup // by name
}

// UpdateOwn changes the named topics of this process's broker. Those that the table lacks are deleted.
func (r *Registry) UpdateOwn(b Broker, names []string, table catalog.TopicTable) {
	r.mu.Lock()
	defer r.mu.Unlock()
	g := r.groups[b.Name]
	if g == nil || g.brokers[b.ID] == nil || g.brokers[b.ID].conn != nil {
		return // Register has reported the cause, or a newer master has taken its place
	}
	own := g.brokers[b.ID]
	own.version = table.Version
	if g.ownsTopics(own) {
		for _, name := range names {
			g.deleteTopic(name)
		}
		g.setTopics(own, table, true)
	}
}

// ownsTopics reports whether a broker's topics replace those that are known of its group.
func (g *brokerGroup) ownsTopics(b *registration) bool {
	return b.ID == MasterID || b.conn == nil && g.brokers[MasterID] == nil
}

// setTopics takes in a broker's topics. isNew is false for a table that it has registered before.
func (g *brokerGroup) setTopics(b *registration, table catalog.TopicTable, isNew bool) {
	for name, t := range table.Topics {
		queues := Queues{BrokerName: b.Name, Perm: t.Perm, ReadQueues: t.ReadQueues, WriteQueues: t.WriteQueues, SysFlag: t.SysFlag}
		if old, known := g.topics[name]; !known || g.ownsTopics(b) && (isNew || queues != old) {
			g.topics[name] = queues
			delete(g.perms, name)
		}
	}
}

func (g *brokerGroup) deleteTopic(name string) {
	delete(g.topics, name)
	delete(g.perms, name)
}

// ledHere reports whether the group's master is the broker of this process.
func (g *brokerGroup) ledHere() bool {
	master := g.brokers[MasterID]
	return master != nil && master.conn == nil
}

// Register adds or updates a broker, and returns its master if that is known. conn is
// nil for the broker of this process. whole says that the table has all of the
// broker's topics, and not only those that have changed.
func (r *Registry) Register(broker Broker, conn Connection, table catalog.TopicTable, whole bool) (master Broker, err error) {
	b := &registration{Broker: broker, conn: conn}
	r.mu.Lock()
	defer r.mu.Unlock()
	g := r.groups[b.Name]
	if g == nil {
		g = &brokerGroup{brokers: map[int64]*registration{}, topics: map[string]Queues{}, perms: map[string]catalog.Perm{}}
	}
	for _, own := range g.brokers {
		if own.conn == nil && b.conn != nil && own.Addr == b.Addr {
			return master, fault.Invalid("%s is the address of the broker that runs this name server; give the other its own brokerIP1 or listenPort", b.Addr)
		}
	}
	old := g.brokers[b.ID]
	switch {
	// Under a controller, the state version is the master epoch. A deposed master may not know yet.
	case old != nil && old.Addr != b.Addr && old.version.StateVersion > table.Version.StateVersion:
		return master, nil
	case old != nil && old.conn == nil && b.conn != nil && old.version.StateVersion == table.Version.StateVersion:
		return master, fault.Invalid("broker %s with id %d is the one that runs this name server; give the other its own brokerName or brokerId", b.Name, b.ID)
	case old == nil && r.count() >= maxBrokers || len(g.topics)+len(table.Topics) > 2*maxTopics:
		return master, fault.Invalid("the name server takes %d brokers with %d topics each at most", maxBrokers, maxTopics)
	case old == nil:
		// RocketMQ does not say which kind it sends, but it starts with all topics, and a change has only one.
		whole = whole || len(table.Topics) > 1
	}
	// A replica that has been promoted comes back at the same address.
	maps.DeleteFunc(g.brokers, func(id int64, other *registration) bool { return other.Addr == b.Addr && id != b.ID })
	if r.groups == nil {
		r.groups = map[string]*brokerGroup{}
	}
	b.seen, b.version = time.Now(), table.Version
	r.groups[b.Name], g.brokers[b.ID] = g, b

	if whole && g.ownsTopics(b) {
		for name := range g.topics {
			if _, kept := table.Topics[name]; !kept {
				g.deleteTopic(name)
			}
		}
	}
	// Without a master, a replica adds the topics that are missing, so that consumers
	// can start. It takes none away, since it may not have copied them yet.
	if b.ID == MasterID || g.brokers[MasterID] == nil {
		g.setTopics(b, table, old == nil || old.Addr != b.Addr || old.version != b.version)
	}
	if found := g.brokers[MasterID]; found != nil {
		master = found.Broker
	}
	return master, nil
}

// count returns the number of brokers. The caller holds mu.
func (r *Registry) count() (n int) {
	for _, g := range r.groups {
		n += len(g.brokers)
	}
	return n
}

// Master returns the master among the brokers of a name.
func (r *Registry) Master(name string) (Broker, bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if g := r.groups[name]; g != nil && g.brokers[MasterID] != nil {
		return g.brokers[MasterID].Broker, true
	}
	return Broker{}, false
}

// Touch renews a registration, and returns the version that the broker last registered.
func (r *Registry) Touch(name, addr string) (version catalog.DataVersion, found bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if g := r.groups[name]; g != nil {
		for _, b := range g.brokers {
			if b.Addr == addr {
				b.seen = time.Now()
				return b.version, true
			}
		}
	}
	return version, false
}

// drop removes the other processes' brokers that match.
func (r *Registry) drop(match func(*registration) bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, g := range r.groups {
		maps.DeleteFunc(g.brokers, func(_ int64, b *registration) bool { return b.conn != nil && match(b) })
		if len(g.brokers) == 0 {
			delete(r.groups, name)
		}
	}
}

// Unregister drops a broker.
func (r *Registry) Unregister(name, addr string) {
	r.drop(func(b *registration) bool { return b.Name == name && b.Addr == addr })
}

// UnregisterOwn drops the broker of this process.
func (r *Registry) UnregisterOwn(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if g := r.groups[name]; g != nil {
		maps.DeleteFunc(g.brokers, func(_ int64, b *registration) bool { return b.conn == nil })
		if len(g.brokers) == 0 {
			delete(r.groups, name)
		}
	}
}

// Disconnect drops the brokers that registered over a connection.
func (r *Registry) Disconnect(conn Connection) {
	r.drop(func(b *registration) bool { return b.conn == conn })
}

// Expire drops the brokers that have been silent for too long.
func (r *Registry) Expire() {
	r.drop(func(b *registration) bool { return time.Since(b.seen) > heartbeatTimeout })
}

// each visits the groups of a cluster, or of all if that is "", in order of name. The caller holds mu.
func (r *Registry) each(cluster string, visit func(*brokerGroup, Brokers)) {
	for _, name := range slices.Sorted(maps.Keys(r.groups)) {
		g, brokers := r.groups[name], Brokers{Name: name, Addrs: map[int64]string{}}
		for id, b := range g.brokers {
			brokers.Addrs[id], brokers.Cluster = b.Addr, b.Cluster
		}
		if brokers.Cluster == cmp.Or(cluster, brokers.Cluster) {
			visit(g, brokers)
		}
	}
}

// DeleteTopic removes a topic's routes in a cluster, or in all if that is "". It keeps
// those of this process's broker, which follow its own table.
func (r *Registry) DeleteTopic(cluster, topic string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.each(cluster, func(g *brokerGroup, _ Brokers) {
		if !g.ledHere() {
			g.deleteTopic(topic)
		}
	})
}

// AddTopic adds a topic to the routes of brokers that have registered. Those of this
// process's broker follow its own table.
func (r *Registry) AddTopic(topic string, all []Queues) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, queues := range all {
		switch g := r.groups[queues.BrokerName]; {
		case g == nil:
			return fault.Invalid("no broker of the name %.255s has registered", queues.BrokerName)
		case len(g.topics) >= maxTopics:
			return fault.Invalid("the name server takes %d topics of a broker at most", maxTopics)
		}
	}
	for _, queues := range all {
		if g := r.groups[queues.BrokerName]; !g.ledHere() {
			g.deleteTopic(topic)
			g.topics[topic] = queues
		}
	}
	return nil
}

// SetWritable takes the write permission out of the routes of a broker's topics, or gives
// each the permission to be read and written. It returns the number of topics. As in
// RocketMQ, that lasts for a topic until the broker registers it in a newer table, or starts again.
func (r *Registry) SetWritable(brokerName string, writable bool) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	g := r.groups[brokerName]
	if g == nil {
		return 0
	}
	for name := range g.topics {
		perm := catalog.Read | catalog.Write
		if !writable {
			queues, _ := g.queuesOf(name)
			perm = queues.Perm &^ catalog.Write
		}
		g.perms[name] = perm
	}
	return len(g.topics)
}
