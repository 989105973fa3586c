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
	"strings"
	"sync"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/brokerconf"
	"github.com/silo/silo/internal/server/budget"
	"github.com/silo/silo/internal/server/console"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/grpc"
	"github.com/silo/silo/internal/server/grpc/transport"
	"github.com/silo/silo/internal/server/namesrv"
	"github.com/silo/silo/internal/server/remoting"
	"github.com/silo/silo/internal/server/remoting/cluster"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/server/web"
	"github.com/silo/silo/internal/store/engine"
)

// Broker is a running broker and name server. It is safe for concurrent use.
type Broker struct {
	settings *settings
	ports    ports

	store              *silo.Store
	core               *core.Core
	node               *cluster.Node
	server, nameServer *wire.Server
	grpcServer         *transport.Server
	stopWeb            func()          // nil without Config.HTTP
	console            *console.Server // nil without Config.Console

	reloading sync.Mutex
	closed    bool // guarded by reloading

	closing  sync.Once
	closeErr error
}

// Start opens the store, recovers it if need be, and returns when clients are
// served. The context bounds the start, not the broker's life. Without a ConfigFile
// or Store, the ports are free ones on 127.0.0.1, a message is on the disk when its
// send is answered, and nothing expires. A process can run several brokers, each on
// a directory of its own.
func Start(ctx context.Context, config Config) (*Broker, error) {
	s, err := config.resolve()
	if err != nil {
		return nil, err
	}
	b := &Broker{settings: s}
	if b.ports, err = s.listen(ctx); err != nil {
		return nil, err
	}
	s.store.StoreHost, s.store.Paused = b.ports.storeHost, true // core.Start resumes it
	if b.store, err = silo.Open(ctx, s.Dir, &s.store); err != nil {
		b.ports.close()
		return nil, err
	}
	if err := b.serve(ctx); err != nil {
		b.ports.close()
		return nil, errors.Join(exported(err), b.store.Close())
	}
	return b, nil
}

// serve starts the core on the open store, and then its front ends.
func (b *Broker) serve(ctx context.Context) error {
	s, store := b.settings, engine.Of(b.store)
	s.advertiseReplication(&b.ports, store.Stats().Replication.Listen)
	values, err := namesrv.OpenValues(store.Dir())
	if err != nil {
		return err
	}
	b.core, err = core.Start(ctx, store, core.Config{
		Broker: s.conf, File: cmp.Or(s.file, brokerconf.WithoutFile(s.store, s.Logger)), Topics: s.topics,
		Access: s.access, MaxResponseBytes: wire.MaxResponseBytes, Fixed: b.fixedSettings(store), Logger: s.Logger,
		KeepHistory: s.Console != "",
	})
	if err != nil {
		return err
	}
	place := cluster.Config{Core: b.core, Registry: new(namesrv.Registry), Addr: b.Addr(), HAAddr: b.ReplicationAddr()}
	if s.TLSRequired {
		place.Certificate = s.certificate.Load
	}
	b.node = cluster.New(place)

	memory := budget.New(budget.DefaultBytes)
	b.makeFrontEnds(memory, place.Registry, values, store.Options().MaxBodyBytes)
	b.server.Serve(b.ports.broker)
	if b.ports.vip != nil {
		b.server.Serve(b.ports.vip)
	}
	if b.ports.namesrv != nil {
		b.nameServer.Serve(b.ports.namesrv)
	}
	if b.ports.grpc != nil {
		b.grpcServer.Serve(b.ports.grpc)
	}
	if b.ports.http != nil {
		b.stopWeb = web.Serve(b.core, b.ports.http, s.Pprof)
	}
	if b.ports.console != nil {
		b.serveConsole(memory)
	}
	b.node.Start()
	return nil
}

// makeFrontEnds makes the servers, which share one memory budget. Remoting's ports hand gRPC connections on.
func (b *Broker) makeFrontEnds(memory *budget.Budget, registry *namesrv.Registry, values *namesrv.Values, messageBytes int) {
	s := b.settings
	b.grpcServer = transport.NewServer(transport.Config{
		TLS: s.tls, RequireTLS: s.TLSRequired, Limits: transport.Limits{MessageBytes: messageBytes}, Memory: memory, Logger: s.Logger,
	})
	b.core.AddFrontEnd(b.grpcServer.Counts)
	grpc.Register(b.grpcServer, grpc.Config{Core: b.core, Addr: b.Addr(), Route: b.node.GRPCRoute})

	config := wire.Config{
		GRPC: b.grpcServer.TakeOver,
		TLS:  s.tls, RequireTLS: s.TLSRequired, Limits: wire.Limits{MessageBytes: messageBytes}, Memory: memory, Logger: s.Logger,
	}
	b.server = remoting.NewBroker(b.core, config)
	if !b.ports.nameServerIsBeside() {
		config.GRPC = b.grpcServer.TakeOverForRoutes
	}
	b.nameServer = remoting.NewNameServer(b.core, registry, values, config)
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
// [Config.Topics].
func (b *Broker) Store() *silo.Store { return b.store }

// Close answers the requests under way, ends every connection, and closes the
// store cleanly, which makes every message and consumer offset durable. Shut
// consumers down first, since they send their last offsets then. Further calls
// return the same result.
func (b *Broker) Close() error {
	b.closing.Do(func() {
		b.endReloads()
		b.node.Leave()
		if b.console != nil {
			b.console.Close()
		}
		var stopping sync.WaitGroup // each may wait a while for a client that does not read
		stopping.Go(b.grpcServer.Close)
		b.nameServer.Close()
		b.server.Close()
		stopping.Wait()
		if b.stopWeb != nil {
			b.stopWeb()
		}
		b.node.Close()
		ctx, cancel := context.WithTimeout(context.Background(), b.settings.store.SyncTimeout)
		defer cancel()
		coreErr := b.core.Close(ctx)
		storeErr := b.store.Close()
		b.closeErr = cmp.Or(storeErr, exported(coreErr)) // the store's error is likely the cause of the other
	})
	return b.closeErr
}
