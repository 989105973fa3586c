package clustersim

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"github.com/silo/silo/internal/server/remoting/wire"
)

// noAnswer is the code of a request whose outcome is unknown.
const noAnswer wire.Code = -1

// A client is a host that speaks the remoting protocol, over one connection to each address.
type client struct {
	host     netip.Addr
	server   *wire.Server
	greeting *wire.Command // is sent first on each connection, unless it is nil

	mu    sync.Mutex
	peers map[string]*wire.Peer
}

func newClient(w *world, host netip.Addr, handler wire.Handler) *client {
	return &client{host: host, server: wire.NewServer(wire.Config{Network: w.network.Start(host), Handler: handler}), peers: map[string]*wire.Peer{}}
}

func (c *client) close() { c.server.Close() }

func (c *client) ask(ctx context.Context, address string, timeout time.Duration, request wire.Command) *wire.Command {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	peer, err := c.connect(ctx, address)
	if err != nil {
		return &wire.Command{Code: noAnswer, Remark: err.Error()}
	}
	answer, err := peer.Ask(ctx, request)
	if err != nil {
		peer.Close()
		return &wire.Command{Code: noAnswer, Remark: err.Error()}
	}
	return answer
}

func (c *client) connect(ctx context.Context, address string) (*wire.Peer, error) {
	c.mu.Lock()
	peer := c.peers[address]
	c.mu.Unlock()
	if peer != nil && !peer.Closed() {
		return peer, nil
	}
	fresh, err := c.server.Dial(ctx, address, nil)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if other := c.peers[address]; other != peer { // another request was quicker
		fresh.Close()
		return other, nil
	}
	c.peers[address] = fresh
	if c.greeting != nil {
		fresh.Notify(*c.greeting)
	}
	return fresh, nil
}
