package remoting

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/silo/silo/internal/server/controller"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/test/hooks"
)

const (
	// deliveryTime bounds a request that needs a connection of its own.
	deliveryTime     = 3 * time.Second
	maxAnnouncements = 1024
)

// messenger sends a controller's own requests.
type messenger struct {
	client *wire.Server
	logger *slog.Logger
	slots  chan struct{}

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
}

func newMessenger(network hooks.Network, logger *slog.Logger) *messenger {
	m := &messenger{client: wire.NewServer(wire.Config{Network: network, Logger: logger}), logger: logger, slots: make(chan struct{}, maxAnnouncements)}
	m.ctx, m.stop = context.WithCancel(context.Background())
	return m
}

// close must follow the last call of Announce.
func (m *messenger) close() {
	m.stop()
	m.running.Wait()
	m.client.Close()
}

func (m *messenger) Announce(g controller.Group, id int64, direct controller.Connection) {
	request := wire.Command{Code: wire.RoleChanged, Fields: roleFields(g), Body: inSyncBody(g)}
	if peer, ok := direct.(*wire.Peer); ok && peer.Notify(request) {
		return
	}
	select {
	case m.slots <- struct{}{}:
	default:
		return
	}
	m.running.Go(func() {
		defer func() { <-m.slots }()
		if err := m.deliver(g.Brokers[id].Address, request); err != nil && m.ctx.Err() == nil {
			m.logger.Warn("a broker can't be told of its new master, and will learn of it when it next asks", "group", g.Name, "broker", id, "error", err)
		}
	})
}

// deliver asks for an answer, unlike RocketMQ's controller, to know when the connection may be closed.
func (m *messenger) deliver(address string, request wire.Command) error {
	ctx, cancel := context.WithTimeout(m.ctx, deliveryTime)
	defer cancel()
	peer, err := m.client.Dial(ctx, address, nil)
	if err != nil {
		return err
	}
	defer peer.Close()
	return askPeer(ctx, peer, request)
}

func (m *messenger) Drain(ctx context.Context, g controller.Group, master controller.Connection) error {
	return askPeer(ctx, master.(*wire.Peer), wire.Command{Code: wire.Drain, Fields: roleFields(g)})
}

func askPeer(ctx context.Context, peer *wire.Peer, request wire.Command) error {
	response, err := peer.Ask(ctx, request)
	if err != nil {
		return err
	}
	return response.Err()
}
