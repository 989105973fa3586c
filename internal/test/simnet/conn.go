package simnet

import (
	"bytes"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"
)

// conn is one end of a connection.
type conn struct {
	waiter
	network       *Network
	process       *Process // nil until a listener has taken the connection
	peer          *conn
	local, remote netip.AddrPort

	link     *link
	outgoing []packet
	timer    *time.Timer // delivers outgoing
	muted    bool        // a packet was lost, so none that follows it can arrive

	received         bytes.Buffer
	reading, writing deadline
	connected        bool
	sentEnd, gotEnd  bool
	closed           bool
	err              error // after a reset
}

func (n *Network) newConn(local, remote netip.AddrPort) *conn {
	c := &conn{network: n, local: local, remote: remote, link: n.link(local.Addr(), remote.Addr())}
	c.changed.L = &n.mu
	return c
}

func (c *conn) Read(p []byte) (int, error) {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	for {
		switch {
		case c.closed:
			return 0, failure("read", c.remote, net.ErrClosed)
		case c.reading.passed():
			return 0, failure("read", c.remote, os.ErrDeadlineExceeded)
		case c.err != nil:
			return 0, failure("read", c.remote, c.err)
		case c.received.Len() > 0 || len(p) == 0:
			return c.received.Read(p)
		case c.gotEnd:
			return 0, io.EOF
		}
		c.changed.Wait()
	}
}

func (c *conn) Write(p []byte) (int, error) {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	switch {
	case c.closed:
		return 0, failure("write", c.remote, net.ErrClosed)
	case c.writing.passed():
		return 0, failure("write", c.remote, os.ErrDeadlineExceeded)
	case c.err != nil:
		return 0, failure("write", c.remote, c.err)
	case c.sentEnd:
		return 0, failure("write", c.remote, syscall.EPIPE)
	}
	// Some writes arrive in two parts, so that a fault can tear them.
	rest := bytes.Clone(p)
	if len(rest) > 1 && c.link.random.IntN(16) == 0 {
		first := 1 + c.link.random.IntN(len(rest)-1)
		c.send(packet{kind: data, bytes: rest[:first]})
		rest = rest[first:]
	}
	c.send(packet{kind: data, bytes: rest})
	return len(p), nil
}

// CloseWrite is that of [net.TCPConn].
func (c *conn) CloseWrite() error {
	return c.ifOpen("close", func() {
		c.sentEnd = true
		c.send(packet{kind: end})
	})
}

// Close resets the connection if bytes are unread, as Linux does.
func (c *conn) Close() error {
	return c.ifOpen("close", func() {
		if c.received.Len() > 0 {
			c.close(reset)
		} else {
			c.close(end)
		}
	})
}

func (c *conn) close(last kind) {
	if c.closed {
		return
	}
	c.closed = true
	c.send(packet{kind: last})
	c.process.forget(c)
	c.reading.set(&c.waiter, time.Time{})
	c.changed.Broadcast()
}

func (c *conn) fail(err error) {
	c.err = err
	c.received.Reset()
	c.changed.Broadcast()
}

func (c *conn) ifOpen(op string, do func()) error {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	if c.closed {
		return failure(op, c.remote, net.ErrClosed)
	}
	do()
	return nil
}

func (c *conn) SetDeadline(at time.Time) error {
	return c.ifOpen("set", func() {
		c.reading.set(&c.waiter, at)
		c.writing.at = at
	})
}

func (c *conn) SetReadDeadline(at time.Time) error {
	return c.ifOpen("set", func() { c.reading.set(&c.waiter, at) })
}

// SetWriteDeadline needs no timer, since no write waits.
func (c *conn) SetWriteDeadline(at time.Time) error {
	return c.ifOpen("set", func() { c.writing.at = at })
}

func (c *conn) LocalAddr() net.Addr  { return net.TCPAddrFromAddrPort(c.local) }
func (c *conn) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(c.remote) }
