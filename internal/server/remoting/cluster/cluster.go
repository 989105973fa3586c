// Package cluster makes the requests that a broker sends to other servers, over the
// remoting protocol: it registers with name servers, looks up routes for gRPC clients
// and, on a replica, finds the master and fetches its tables. In controller mode, a
// [Member] also keeps the broker in the role that its controller gives it.
package cluster

import (
	"context"
	"crypto/tls"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/silo/silo/internal/notify"
	"github.com/silo/silo/internal/periodic"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/namesrv"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/test/hooks"
)

// Config is a broker's place in its cluster.
type Config struct {
	Core *core.Core
	// Registry is the name server of this process.
	Registry *namesrv.Registry
	// Addr is the broker's address, and HAAddr that from which replicas copy its log.
	Addr, HAAddr string
	// Certificate is set if the broker takes nothing but TLS, and so expects it of others. It returns the current one.
	Certificate func() *tls.Certificate
	Network     hooks.Network
}

// Node keeps a broker in its cluster.
type Node struct {
	Config
	// self is nil until a broker in controller mode has an id.
	self       atomic.Pointer[registration]
	announcing sync.Mutex // held to tell the name server of this process
	controlled bool
	logger     *slog.Logger
	client     *wire.Server // holds the connections that the broker makes
	registrars []*registrar

	routes memo[namesrv.Route] // by topic, from the name servers of namesrvAddr
	probes memo[bool]          // by address, whether a broker serves gRPC

	mu     sync.Mutex
	master namesrv.Broker // as far as a replica knows

	// stopMirror ends the copying of a master's tables under a controller, and waits for that. It is nil if there is none.
	stopMirror func()

	lifetime context.Context
	stop     context.CancelFunc
	running  sync.WaitGroup
}

// registration is how a broker appears at the name servers.
type registration struct {
	namesrv.Broker
	masterEpoch int // under a controller
}

// expireInterval is how often the name server of this process drops silent brokers.
const expireInterval = 5 * time.Second

// New registers the broker with its own name server, and keeps that up to date. Call it
// before any request is served, and [Node.Start] once requests are served.
func New(config Config) *Node {
	settings := config.Core.Config()
	n := &Node{Config: config, logger: settings.Logger, client: wire.NewServer(wire.Config{Network: config.Network, Logger: settings.Logger})}
	n.lifetime, n.stop = context.WithCancel(context.Background())
	n.controlled = settings.Controller != nil
	for _, addr := range settings.NameServers {
		n.registrars = append(n.registrars, &registrar{remote: remote{node: n, addr: addr}, bell: notify.NewBell(), changed: map[string]bool{}})
	}
	n.Core.WatchTopics(n.topicsChanged)
	n.Core.UseRoutes(n.route)
	n.Core.UseAddrs(n.Addr, n.HAAddr)
	if !n.controlled {
		n.announce(settings.ID, 0)
	}
	return n
}

// announce makes the broker register under an id.
func (n *Node) announce(id int64, masterEpoch int) {
	settings := n.Core.Config()
	self := registration{namesrv.Broker{Cluster: settings.Cluster, Name: settings.Name, ID: id, Zone: settings.Zone, Addr: n.Addr, HAAddr: n.HAAddr}, masterEpoch}
	if old := n.self.Swap(&self); old == nil || *old != self {
		n.topicsChanged(nil)
	}
}

// advertised returns the named topics, or all if names is nil.
func (n *Node) advertised(self *registration, names []string) catalog.TopicTable {
	table := n.Core.Advertised(names)
	if n.controlled {
		table.Version.StateVersion = int64(self.masterEpoch)
	}
	return table
}

// Start returns once the broker has tried each of the other name servers. In controller mode it does not wait.
func (n *Node) Start() {
	ctx := n.lifetime
	var tried sync.WaitGroup
	for _, r := range n.registrars {
		tried.Add(1)
		n.running.Go(func() { r.run(ctx, sync.OnceFunc(tried.Done)) })
	}
	if !n.controlled {
		tried.Wait()
	}
	n.running.Go(func() {
		periodic.Repeat(ctx, n.logger, expireInterval, "dropping silent brokers", func(context.Context) error { n.Registry.Expire(); return nil })
	})
	if n.Core.IsReplica() && !n.controlled {
		m := &masterLink{remote: remote{node: n}}
		n.running.Go(func() {
			periodic.Repeat(ctx, n.logger, mirrorInterval, "copying the master's topics, groups and offsets", m.copy)
		})
	}
}

// Leave starts to unregister the broker, and does not wait for that.
func (n *Node) Leave() {
	n.stop()
	if n.controlled { // the name server of this process goes on
		n.announcing.Lock()
		defer n.announcing.Unlock()
		n.Registry.UnregisterOwn(n.Core.Config().Name)
	}
}

// Close returns when the broker has left its cluster.
func (n *Node) Close() {
	n.stop()
	n.running.Wait()
	n.client.Close()
}

// topicsChanged tells the broker's own name server at once, and the others soon.
// nil stands for all topics.
func (n *Node) topicsChanged(names []string) {
	n.announcing.Lock()
	defer n.announcing.Unlock()
	self := n.self.Load()
	if self == nil || n.lifetime.Err() != nil {
		return
	}
	table := n.advertised(self, names)
	if names != nil {
		n.Registry.UpdateOwn(self.Broker, names, table)
	} else if _, err := n.Registry.Register(self.Broker, nil, table, true); err != nil {
		n.logger.Error("the broker can't register with its own name server", "error", err)
	}
	whole := names == nil || len(table.Topics) < len(names) // only the whole table can show a deletion
	for _, r := range n.registrars {
		r.addChanges(names, whole)
	}
}
