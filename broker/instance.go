package broker

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/server/brokerconf"
	"github.com/silo/silo/internal/server/console"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/grpc"
	"github.com/silo/silo/internal/server/grpc/transport"
	"github.com/silo/silo/internal/server/remoting"
	"github.com/silo/silo/internal/server/remoting/cluster"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/server/web"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/test/hooks"
)

// instance is the open store and all that depends on it: everything but the ports and the name server.
// A broker has only one, except in controller mode, where a new one follows each term and each cut.
type instance struct {
	store      *silo.Store
	core       *core.Core
	node       *cluster.Node
	server     *wire.Server
	grpcServer *transport.Server
	stopWeb    func()          // nil without Config.HTTP
	console    *console.Server // nil without Config.Console

	close func() error // further calls return the same result
}

// startInstance starts the core on an open store, and then its front ends. If it fails, the store stays open.
func (b *Broker) startInstance(ctx context.Context, store *silo.Store) (_ *instance, err error) {
	s, e := b.settings, engine.Of(store)
	in := &instance{store: store}
	config := core.Config{
		Broker: s.conf, File: cmp.Or(b.reloaded, s.file, brokerconf.WithoutFile(s.store, s.Logger)), Topics: s.topics,
		Access: s.access, MaxResponseBytes: wire.MaxResponseBytes, Fixed: b.fixedSettings(e), Logger: s.Logger,
		KeepHistory: s.Console != "",
	}
	if b.member != nil {
		config.Link = b.member
	}
	if in.core, err = core.Start(ctx, e, config); err != nil {
		return nil, err
	}
	place := cluster.Config{Core: in.core, Registry: &b.registry, Addr: b.Addr(), HAAddr: b.ReplicationAddr(), Network: hooks.Net(ctx)}
	if s.TLSRequired {
		place.Certificate = s.certificate.Load
	}
	in.node = cluster.New(place)

	in.grpcServer = transport.NewServer(transport.Config{
		TLS: s.tls, RequireTLS: s.TLSRequired, Limits: transport.Limits{MessageBytes: e.Options().MaxBodyBytes}, Memory: b.memory, Logger: s.Logger,
	})
	in.core.AddFrontEnd(in.grpcServer.Counts)
	grpc.Register(in.grpcServer, grpc.Config{Core: in.core, Addr: b.Addr(), Route: in.node.GRPCRoute, InCluster: b.inCluster})
	remotingConfig := b.wireConfig(in)
	remotingConfig.GRPC = in.grpcServer.TakeOver
	in.server = remoting.NewBroker(in.core, remotingConfig)
	in.close = sync.OnceValue(func() error { return b.closeInstance(in) })
	b.current.Store(in)

	in.server.Serve(b.lend(b.ports.broker))
	if b.ports.vip != nil {
		in.server.Serve(b.lend(b.ports.vip))
	}
	if b.ports.grpc != nil {
		in.grpcServer.Serve(b.lend(b.ports.grpc))
	}
	if b.ports.http != nil {
		in.stopWeb = web.Serve(in.core, b.lend(b.ports.http), s.Pprof)
	}
	if b.ports.console != nil {
		in.console = b.serveConsole(in.core)
	}
	return in, nil
}

// inCluster reports whether the broker registers with other name servers, or other brokers with its own.
func (b *Broker) inCluster() bool {
	if len(b.settings.conf.NameServers) > 0 {
		return true
	}
	all := b.registry.Brokers()
	return len(all) > 1 || len(all) == 1 && len(all[0].Addrs) > 1
}

// wireConfig is for both remoting servers, which share one memory budget with the other front ends.
func (b *Broker) wireConfig(in *instance) wire.Config {
	s := b.settings
	return wire.Config{TLS: s.tls, RequireTLS: s.TLSRequired, Limits: wire.Limits{MessageBytes: in.core.MaxBodyBytes()}, Memory: b.memory, Logger: s.Logger}
}

func (b *Broker) closeInstance(in *instance) error {
	in.node.Leave()
	if in.console != nil {
		in.console.Close()
	}
	var stopping sync.WaitGroup // each may wait a while for a client that does not read
	stopping.Go(in.grpcServer.Close)
	in.server.Close()
	stopping.Wait()
	if in.stopWeb != nil {
		in.stopWeb()
	}
	in.node.Close()
	ctx, cancel := context.WithTimeout(context.Background(), b.settings.store.SyncTimeout)
	defer cancel()
	coreErr := in.core.Close(ctx)
	storeErr := in.store.Close()
	return cmp.Or(storeErr, exported(coreErr)) // the store's error is likely the cause of the other
}

// reopen is [cluster.MemberConfig.Reopen].
func (b *Broker) reopen(ctx context.Context, control engine.Control) (*cluster.Running, error) {
	b.reloading.Lock()
	defer b.reloading.Unlock()
	s := b.settings
	if err := b.current.Load().close(); err != nil {
		s.Logger.Debug("the store was not closed cleanly, and is recovered", "error", err)
	}
	store, err := silo.Open(engine.WithControl(ctx, control), s.Dir, &s.store)
	if err != nil {
		return nil, err
	}
	in, err := b.startInstance(ctx, store)
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	in.node.Start()
	return in.running(), nil
}

func (in *instance) running() *cluster.Running {
	return &cluster.Running{Store: engine.Of(in.store), Node: in.node}
}
