package gate

import (
	"net"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// UnsentBytes is how much unsent data the kernel buffers for a connection of a [Gate].
const UnsentBytes = 320 << 10

// Conn is a connection that a [Gate] has accepted. Read starts with the bytes that showed its protocol.
type Conn struct {
	net.Conn          // Socket, or TLS on top of it
	Socket   net.Conn // the raw connection
	// Refusal, if set, is the reason why the front end must refuse every request.
	Refusal error

	gate   *Gate
	unread []byte
	closed atomic.Bool
}

func (c *Conn) Read(p []byte) (int, error) {
	if len(c.unread) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

// Direct reports whether reading from Socket is the same as calling Read.
func (c *Conn) Direct() bool { return len(c.unread) == 0 && c.Conn == c.Socket }

// Close closes the socket, and makes room for another connection. It sends no TLS alert,
// since that write could block.
func (c *Conn) Close() error {
	setLinger(c.Socket, -1)
	err := c.Socket.Close()
	if c.gate != nil && !c.closed.Swap(true) {
		c.gate.open.Add(-1)
		openInProcess.Add(-1)
	}
	return err
}

// limitUnsent keeps the kernel from buffering more than UnsentBytes of unsent data.
// Otherwise it buffers megabytes, and wakes the writer only when a third of them have
// been sent, so a client that reads steadily would look stalled.
func limitUnsent(socket net.Conn) {
	tcp, ok := socket.(*net.TCPConn)
	if !ok {
		return
	}
	if raw, err := tcp.SyscallConn(); err == nil {
		// Without the option, only slow clients are affected.
		_ = raw.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, UnsentBytes)
		})
	}
}

// setLinger with 0 makes the kernel reset the connection if the process dies, and -1 undoes that.
// RocketMQ's Java client fails its pending requests at a reset. After an orderly close it
// waits out their timeouts, which for a parked pull is 30 seconds.
func setLinger(socket net.Conn, seconds int) {
	if tcp, ok := socket.(interface{ SetLinger(int) error }); ok {
		_ = tcp.SetLinger(seconds) // it fails only on a socket that is closed
	}
}
