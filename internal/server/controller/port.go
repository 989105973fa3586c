package controller

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/silo/silo/internal/accept"
	"github.com/silo/silo/internal/gate"
)

const (
	// MaxConnections bounds the connections of brokers and tools, and apart from that those that have sent nothing yet.
	MaxConnections = 4096
	// maxPeerConnections bounds raft's connections from other nodes.
	maxPeerConnections = 16 * maxPeers
	// Each address's refusal is logged once in refusalInterval, for at most maxRefused addresses.
	refusalInterval = time.Minute
	maxRefused      = 64
)

// port admits connections by their origin, and tells the peers' from the clients' by the first byte.
type port struct {
	listener net.Listener
	allow    []netip.Prefix
	peers    *peers
	clients  *queue
	logger   *slog.Logger
	silent   chan struct{} // a semaphore for the connections that have sent nothing yet
	sorting  sync.WaitGroup

	mu           sync.Mutex
	refused      map[netip.Addr]bool
	refusedSince time.Time
	fromPeers    []net.Conn // the open connections from peers, oldest first
}

func openPort(ctx context.Context, address string, allow []netip.Prefix, p *peers, logger *slog.Logger) (*port, error) {
	listener, err := p.network.Listen(ctx, address)
	if err != nil {
		return nil, fmt.Errorf("the controller can't listen on %s; choose another address with --listen: %w", address, err)
	}
	if !accept.Plain(listener.Addr()).Addr().IsLoopback() && len(allow) == 0 {
		logger.Warn("only brokers on this host and on those of --peers can connect; name the others with --allow")
	}
	return &port{
		listener: listener, allow: allow, peers: p, clients: newQueue(listener.Addr()), logger: logger,
		silent: make(chan struct{}, MaxConnections), refused: map[netip.Addr]bool{},
	}, nil
}

// serve accepts connections until ctx ends.
func (p *port) serve(ctx context.Context, members func() []string) {
	accept.Each(ctx, p.listener, p.logger, func(socket net.Conn) {
		ip := accept.Plain(socket.RemoteAddr()).Addr()
		if !ip.IsLoopback() && !p.peers.hasHost(ip) && !slices.ContainsFunc(p.allow, func(network netip.Prefix) bool { return network.Contains(ip) }) {
			p.refuse(socket, "its address is not allowed; add it to --allow if it is a broker or a tool, or to --peers if it is a controller")
			return
		}
		select {
		case p.silent <- struct{}{}:
			p.sorting.Go(func() {
				p.sort(ctx, socket, members)
				<-p.silent
			})
		default:
			p.refuse(socket, "too many connections have sent nothing yet; find the client that opens them")
		}
	})
}

func (p *port) sort(ctx context.Context, socket net.Conn, members func() []string) {
	keep := context.AfterFunc(ctx, func() { _ = socket.Close() })
	first := make([]byte, 1)
	_ = socket.SetReadDeadline(time.Now().Add(gate.DefaultIdle)) // if this fails, so does the read
	_, err := io.ReadFull(socket, first)
	switch peeked := (&peekedConn{socket, first}); {
	case !keep() || err != nil:
		_ = socket.Close()
	case first[0] != peerByte:
		p.clients.put(ctx, peeked)
	case !p.peers.hasHost(accept.Plain(socket.RemoteAddr()).Addr()):
		p.refuse(socket, "it is a controller whose address is not in --peers; give every controller the same list")
	default:
		p.peers.answer(p.track(peeked), members())
	}
}

// track bounds the connections from peers by closing the oldest. Raft never times out an idle
// one, so those whose other end vanished in a partition would pile up, and a peer redials at once.
func (p *port) track(socket net.Conn) net.Conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.fromPeers) >= maxPeerConnections {
		_ = p.fromPeers[0].Close()
		p.fromPeers = p.fromPeers[1:]
	}
	p.fromPeers = append(p.fromPeers, socket)
	return &hookedConn{socket, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.fromPeers = slices.DeleteFunc(p.fromPeers, func(c net.Conn) bool { return c == socket })
	}}
}

func (p *port) refuse(socket net.Conn, reason string) {
	defer func() { _ = socket.Close() }()
	ip := accept.Plain(socket.RemoteAddr()).Addr()
	p.mu.Lock()
	if time.Since(p.refusedSince) > refusalInterval {
		clear(p.refused)
		p.refusedSince = time.Now()
	}
	first := !p.refused[ip] && len(p.refused) < maxRefused
	if first {
		p.refused[ip] = true
	}
	p.mu.Unlock()
	if first {
		p.peers.news.Ring() // a peer's name may have a new address
		p.logger.Warn("a connection is refused", "from", ip, "reason", reason)
	}
}

// close must follow the end of serve, if that has run.
func (p *port) close() {
	_ = p.listener.Close() // serve has usually closed it
	p.sorting.Wait()
}
