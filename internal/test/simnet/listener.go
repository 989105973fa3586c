package simnet

import (
	"net"
	"net/netip"
	"os"
	"time"
)

// Backlog is how many connections a port keeps for Accept. Further dials hear nothing, and try again.
const Backlog = 128

type listener struct {
	waiter
	process  *Process
	at       netip.AddrPort
	backlog  []*conn
	deadline deadline
	closed   bool
}

func (l *listener) Accept() (net.Conn, error) {
	l.changed.L.Lock()
	defer l.changed.L.Unlock()
	for {
		switch {
		case l.closed:
			return nil, failure("accept", l.at, net.ErrClosed)
		case l.deadline.passed():
			return nil, failure("accept", l.at, os.ErrDeadlineExceeded)
		case len(l.backlog) > 0:
			c := l.backlog[0]
			l.backlog = l.backlog[1:]
			return c, nil
		}
		l.changed.Wait()
	}
}

// SetDeadline is that of [net.TCPListener].
func (l *listener) SetDeadline(at time.Time) error {
	l.changed.L.Lock()
	defer l.changed.L.Unlock()
	if l.closed {
		return failure("set", l.at, net.ErrClosed)
	}
	l.deadline.set(&l.waiter, at)
	return nil
}

func (l *listener) Addr() net.Addr { return net.TCPAddrFromAddrPort(l.at) }

func (l *listener) Close() error {
	l.changed.L.Lock()
	defer l.changed.L.Unlock()
	if l.closed {
		return failure("close", l.at, net.ErrClosed)
	}
	l.close()
	return nil
}

func (l *listener) close() {
	l.closed = true
	delete(l.process.listeners, l.at.Port())
	for _, c := range l.backlog {
		c.close(reset)
	}
	l.backlog = nil
	l.deadline.set(&l.waiter, time.Time{})
	l.changed.Broadcast()
}
