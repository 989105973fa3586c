package broker

import (
	"net"
	"sync/atomic"
	"time"
)

// loan is a listener whose Close leaves the port open for the next loan. Clients
// that connect in between wait, and no other program can take the port.
type loan struct {
	interruptible
	closed atomic.Bool
}

type interruptible interface {
	net.Listener
	SetDeadline(time.Time) error
}

// lend returns the listener for an instance to take over. The last loan's Accept must have returned.
func (b *Broker) lend(listener net.Listener) net.Listener {
	port, ok := listener.(interruptible)
	if b.member == nil || !ok {
		return listener
	}
	_ = port.SetDeadline(time.Time{}) // if this fails, so does Accept
	return &loan{interruptible: port}
}

func (l *loan) Accept() (net.Conn, error) {
	conn, err := l.interruptible.Accept()
	if err != nil && l.closed.Load() {
		err = net.ErrClosed
	}
	return conn, err
}

func (l *loan) Close() error {
	if l.closed.Swap(true) {
		return nil
	}
	return l.SetDeadline(time.Now())
}
