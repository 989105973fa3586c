package controller

import (
	"context"
	"net"
	"sync"
)

// queue is a listener for connections that the port has accepted.
type queue struct {
	addr   net.Addr
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func newQueue(addr net.Addr) *queue {
	return &queue{addr: addr, conns: make(chan net.Conn), closed: make(chan struct{})}
}

// put closes the connection if nobody accepts it.
func (q *queue) put(ctx context.Context, socket net.Conn) {
	select {
	case q.conns <- socket:
		return
	case <-q.closed:
	case <-ctx.Done():
	}
	_ = socket.Close()
}

func (q *queue) Accept() (net.Conn, error) {
	select {
	case socket := <-q.conns:
		return socket, nil
	case <-q.closed:
		return nil, net.ErrClosed
	}
}

func (q *queue) Close() error {
	q.once.Do(func() { close(q.closed) })
	return nil
}

func (q *queue) Addr() net.Addr { return q.addr }

// peekedConn reads again what has been read to tell its protocol.
type peekedConn struct {
	net.Conn
	unread []byte
}

func (c *peekedConn) Read(p []byte) (int, error) {
	if len(c.unread) > 0 {
		n := copy(p, c.unread)
		c.unread = c.unread[n:]
		return n, nil
	}
	return c.Conn.Read(p)
}

// hookedConn calls closing each time that it is closed.
type hookedConn struct {
	net.Conn
	closing func()
}

func (c *hookedConn) Close() error {
	c.closing()
	return c.Conn.Close()
}

// closeWith returns a connection that is closed when ctx ends, if not before.
func closeWith(ctx context.Context, socket net.Conn) net.Conn {
	stop := context.AfterFunc(ctx, func() { _ = socket.Close() })
	return &hookedConn{socket, func() { stop() }}
}
