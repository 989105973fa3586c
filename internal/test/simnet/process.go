package simnet

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"time"
)

const (
	firstFreePort = 32768
	// As on Linux, a dial that hears nothing tries again, and gives up in the end.
	dialRetry   = time.Second
	dialTimeout = 127 * time.Second
)

// Process is one life of the only program on a host. It implements hooks.Network.
type Process struct {
	network   *Network
	host      netip.Addr
	dead      bool
	listeners map[uint16]*listener
	conns     []*conn // the open ones
}

// Start turns a host on if it is off, and starts a process on it. The last one must have ended.
func (n *Network) Start(host netip.Addr) *Process {
	n.mu.Lock()
	defer n.mu.Unlock()
	if last := n.hosts[host]; last != nil && !last.dead {
		panic(fmt.Sprintf("simnet: a process still runs on %s; kill it first", host))
	}
	n.hosts[host] = &Process{network: n, host: host, listeners: map[uint16]*listener{}}
	return n.hosts[host]
}

// Kill ends the process. Its peers get what it has sent and then a reset, and its host refuses
// connections. Every later call of the process fails.
func (p *Process) Kill() {
	p.network.mu.Lock()
	defer p.network.mu.Unlock()
	p.end()
}

// CutPower ends the process and turns its host off. Of what it has sent, a random part still arrives.
// A peer then hears nothing, until it sends something after the host's next Start and gets a reset.
func (p *Process) CutPower() {
	n := p.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.hosts[p.host] != p {
		return
	}
	delete(n.hosts, p.host)
	p.end()
	for ends, l := range n.links {
		if ends[0] == p.host {
			for _, c := range l.senders {
				c.outgoing = c.outgoing[:l.random.IntN(len(c.outgoing)+1)]
			}
			l.senders = slices.DeleteFunc(l.senders, func(c *conn) bool { return len(c.outgoing) == 0 })
		}
	}
}

func (p *Process) end() {
	p.dead = true
	for len(p.conns) > 0 {
		p.conns[0].close(reset)
	}
	for _, l := range p.listeners {
		l.close()
	}
}

func (p *Process) freePort() uint16 {
	for {
		port := max(p.network.ports[p.host]+1, firstFreePort)
		p.network.ports[p.host] = port
		if p.listeners[port] == nil {
			return port
		}
	}
}

// Listen opens a port on the process's host. The address is numeric, and port 0 is any free one.
func (p *Process) Listen(_ context.Context, address string) (net.Listener, error) {
	if len(address) > 0 && address[0] == ':' {
		address = "0.0.0.0" + address
	}
	at, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: "tcp", Err: err}
	}
	p.network.mu.Lock()
	defer p.network.mu.Unlock()
	switch {
	case p.dead:
		return nil, failure("listen", at, net.ErrClosed)
	case at.Addr() != p.host && !at.Addr().IsUnspecified():
		return nil, failure("listen", at, syscall.EADDRNOTAVAIL)
	case p.listeners[at.Port()] != nil:
		return nil, failure("listen", at, syscall.EADDRINUSE)
	case at.Port() == 0:
		at = netip.AddrPortFrom(at.Addr(), p.freePort())
	}
	l := &listener{process: p, at: at}
	l.changed.L = &p.network.mu
	p.listeners[at.Port()] = l
	return l, nil
}

// Dial connects to a numeric address.
func (p *Process) Dial(ctx context.Context, address string) (net.Conn, error) {
	to, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: err}
	}
	giveUp := time.Now().Add(dialTimeout)
	for time.Now().Before(giveUp) {
		c, err := p.attempt(ctx, to)
		if err != nil {
			return nil, failure("dial", to, err)
		}
		if c != nil {
			return c, nil
		}
	}
	return nil, failure("dial", to, syscall.ETIMEDOUT)
}

// attempt returns neither a connection nor an error if the other host has not answered in time.
func (p *Process) attempt(ctx context.Context, to netip.AddrPort) (*conn, error) {
	n := p.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if p.dead {
		return nil, net.ErrClosed
	}
	from := netip.AddrPortFrom(p.host, p.freePort())
	c, peer := n.newConn(from, to), n.newConn(to, from)
	c.peer, peer.peer = peer, c
	p.adopt(c)
	defer context.AfterFunc(ctx, c.wakeLocking)()
	c.reading.set(&c.waiter, time.Now().Add(dialRetry))
	defer c.reading.set(&c.waiter, time.Time{})
	c.send(packet{kind: connect})
	for {
		switch {
		case c.closed:
			return nil, net.ErrClosed
		case ctx.Err() != nil:
			c.close(reset)
			return nil, ctx.Err()
		case c.connected:
			return c, nil
		case c.err != nil:
			c.close(reset)
			return nil, syscall.ECONNREFUSED
		case c.reading.passed():
			c.discard()
			c.close(reset)
			return nil, nil
		}
		c.changed.Wait()
	}
}

func (p *Process) adopt(c *conn) {
	c.process = p
	p.conns = append(p.conns, c)
}

func (p *Process) forget(c *conn) {
	p.conns = slices.DeleteFunc(p.conns, func(other *conn) bool { return other == c })
}

// failure wraps an error as package net does.
func failure(op string, at netip.AddrPort, err error) error {
	if errno, ok := err.(syscall.Errno); ok { //nolint:errorlint // only a bare number needs the name of its call
		err = os.NewSyscallError(op, errno)
	}
	return &net.OpError{Op: op, Net: "tcp", Addr: net.TCPAddrFromAddrPort(at), Err: err}
}
