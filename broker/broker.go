// Package broker puts RocketMQ's remoting and gRPC protocols in front of a [silo.Store]:
// one call starts a broker and a name server that RocketMQ's own clients and mqadmin
// work with.
//
//	b, err := broker.Start(ctx, broker.Config{Dir: t.TempDir(), Topics: []string{"orders"}})
//	...
//	defer b.Close()
//	// Give b.NamesrvAddr() to remoting clients, and b.GRPCAddr() to gRPC clients.
//
// With rocketmq-client-go, give each client that address in
// primitive.NewPassthroughResolver, since its default resolver asks a host on the
// internet. interop/example has a whole test to copy.
//
// docs/broker.md says what is served, and within which limits.
package broker

import (
	"cmp"
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/gate"
	"github.com/silo/silo/internal/server/brokerconf"
	"github.com/silo/silo/internal/server/budget"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/namesrv"
	"github.com/silo/silo/internal/server/remoting"
	"github.com/silo/silo/internal/server/remoting/cluster"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/test/hooks"
)

// Broker is a running broker and name server. It is safe for concurrent use.
type Broker struct {
	settings *settings
	ports    ports

	current    atomic.Pointer[instance]
	memory     *budget.Budget
	registry   namesrv.Registry
	nameServer *wire.Server
	member     *cluster.Member // nil outside controller mode

	reloading sync.Mutex
	// These are guarded by reloading.
	closed   bool
	reloaded *brokerconf.Config // the ConfigFile as it was last reloaded, or nil

	closing  sync.Once
	closeErr error
}

// Start opens the store, recovers it if need be, and returns when clients are
// served. The context bounds the start, not the broker's life. Without a ConfigFile
// or Store, the ports are free ones on 127.0.0.1, a message is on the disk when its
// send is answered, and nothing expires. A process can run several brokers, each on
// a directory of its own. In controller mode, Start does not wait for the broker's role.
func Start(ctx context.Context, config Config) (*Broker, error) {
	s, err := config.resolve()
	if err != nil {
		return nil, err
	}
	b := &Broker{settings: s, memory: budget.New(budget.DefaultBytes)}
	if b.ports, err = s.listen(ctx); err != nil {
		return nil, err
	}
	if err := b.start(ctx); err != nil {
		b.ports.close()
		return nil, err
	}
	return b, nil
}

func (b *Broker) start(ctx context.Context) error {
	s, opening := b.settings, ctx
	if s.conf.Controller != nil {
		opening = engine.WithControl(ctx, engine.Control{})
		b.member = cluster.NewMember(cluster.MemberConfig{
			Broker: s.conf, Addr: b.Addr(), Reopen: b.reopen, Listener: func() net.Listener { return b.lend(b.ports.replicas) }, Network: hooks.Net(ctx), Logger: s.Logger,
		})
		s.advertiseReplication(&b.ports, addrOf(b.ports.replicas))
	}
	s.store.StoreHost, s.store.Paused = b.ports.storeHost, true // core.Start resumes it
	store, err := silo.Open(opening, s.Dir, &s.store)
	if err != nil {
		return err
	}
	s.advertiseReplication(&b.ports, store.Stats().Replication.Listen)
	values, err := namesrv.OpenValues(engine.Of(store).Dir())
	if err != nil {
		return errors.Join(exported(err), store.Close())
	}
	in, err := b.startInstance(ctx, store)
	if err != nil {
		return errors.Join(exported(err), store.Close())
	}
	b.serveNames(in, values)
	in.node.Start()
	if b.member != nil {
		if err := b.member.Start(context.WithoutCancel(ctx), in.running()); err != nil {
			return errors.Join(err, b.Close())
		}
	}
	return nil
}

// serveNames starts the name server, which hands gRPC connections on to the current instance.
func (b *Broker) serveNames(first *instance, values *namesrv.Values) {
	config := b.wireConfig(first)
	config.GRPC = func(c *gate.Conn) { b.current.Load().grpcServer.TakeOver(c) }
	if !b.ports.nameServerIsBeside() {
		config.GRPC = func(c *gate.Conn) { b.current.Load().grpcServer.TakeOverForRoutes(c) }
	}
	b.nameServer = remoting.NewNameServer(func() *core.Core { return b.current.Load().core }, &b.registry, values, config)
	if b.ports.namesrv != nil {
		b.nameServer.Serve(b.ports.namesrv)
	}
}

// exported lets [errors.As] find a [silo.CorruptionError] where the core has met damage.
func exported(err error) error {
	if damage, ok := errors.AsType[*fault.Corruption](err); ok {
		return fault.New((*silo.CorruptionError)(damage), "%w", err)
	}
	return err
}

// Addr returns the broker's address, as clients are told it.
func (b *Broker) Addr() string { return b.ports.advertised }

// NamesrvAddr returns what clients are given: the address of the name server here,
// or else those of namesrvAddr, joined by semicolons.
func (b *Broker) NamesrvAddr() string {
	return cmp.Or(reachable(b.ports.namesrv), strings.Join(b.settings.conf.NameServers, ";"))
}

// GRPCAddr returns the endpoint to give RocketMQ 5's gRPC clients: that of [Config.GRPCListen],
// or else the name server's if it listens on the broker's host, or else the broker's.
func (b *Broker) GRPCAddr() string {
	if b.ports.grpc == nil && b.ports.nameServerIsBeside() {
		return reachable(b.ports.namesrv)
	}
	return cmp.Or(reachable(b.ports.grpc), b.Addr())
}

// ReplicationAddr returns the address from which replicas copy the log, or "" if
// the broker serves none.
func (b *Broker) ReplicationAddr() string { return b.ports.replication }

// HTTPAddr returns the address of [Config.HTTP], or "".
func (b *Broker) HTTPAddr() string { return reachable(b.ports.http) }

// Store returns the broker's store, to read, to put to or to receive jobs from. Only
// [Broker.Close] may close it, and its role must stay the one that it was started with.
// A put does not create its topic for clients until the next start, so name it in
// [Config.Topics]. In controller mode the store is closed and opened again whenever the broker
// stops being the master, or cuts its log, so call Store again after [silo.ErrClosed].
func (b *Broker) Store() *silo.Store { return b.current.Load().store }

// Close answers the requests under way, ends every connection, and closes the
// store cleanly, which makes every message and consumer offset durable. Shut
// consumers down first, since they send their last offsets then. Further calls
// return the same result.
func (b *Broker) Close() error {
	b.closing.Do(func() {
		if b.member != nil {
			b.member.Close()
		}
		b.endReloads()
		var stopping sync.WaitGroup // it may wait a while for a client that does not read
		stopping.Go(b.nameServer.Close)
		b.closeErr = b.current.Load().close()
		stopping.Wait()
		b.ports.close()
	})
	return b.closeErr
}
