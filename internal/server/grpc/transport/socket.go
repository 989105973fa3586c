package transport

import (
	"cmp"
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"

	"github.com/silo/silo/internal/buffers"
	"github.com/silo/silo/internal/gate"
	"github.com/silo/silo/internal/server/budget"
)

const readBufferBytes = 32 << 10

// socket is a connection as grpc-go sees it. It holds a read buffer only while that has
// data, which matters with thousands of connections that wait.
type socket struct {
	*gate.Conn
	owner *Conn

	raw     syscall.RawConn // nil if the connection is not a socket of the system
	tryRead func(fd uintptr) bool
	buffer  *[]byte
	unread  []byte
	readErr error

	written      int          // since the last whole piece
	wrotePieceAt atomic.Int64 // a result of now
}

func (s *socket) init(owner *Conn, accepted *gate.Conn) {
	s.Conn, s.owner, s.tryRead = accepted, owner, s.readIfReady
	if conn, ok := accepted.Socket.(syscall.Conn); ok {
		s.raw, _ = conn.SyscallConn() // without it, reads are not buffered
	}
}

func (s *socket) Read(p []byte) (int, error) {
	if len(s.unread) == 0 {
		if s.raw == nil || !s.Direct() { // TLS has a buffer of its own
			return s.Conn.Read(p)
		}
		err := s.raw.Read(s.tryRead)
		if err = cmp.Or(err, s.readErr); err != nil {
			return 0, err
		}
	}
	n := copy(p, s.unread)
	s.consume(n)
	return n, nil
}

func (s *socket) consume(n int) {
	s.unread = s.unread[n:]
	if len(s.unread) == 0 {
		buffers.Put(s.buffer)
		s.buffer, s.unread = nil, nil
	}
}

// readIfReady fills the buffer, or returns false to be called again when there is data.
func (s *socket) readIfReady(fd uintptr) bool {
	s.buffer = buffers.Get(readBufferBytes)
	room := (*s.buffer)[:readBufferBytes]
	n, err := syscall.Read(int(fd), room)
	for errors.Is(err, syscall.EINTR) {
		n, err = syscall.Read(int(fd), room)
	}
	s.unread = room[:max(n, 0)]
	s.consume(0)
	switch {
	case n > 0:
	case errors.Is(err, syscall.EAGAIN):
		return false
	case err == nil:
		s.readErr = io.EOF
	default:
		s.readErr = os.NewSyscallError("read", err)
	}
	return true
}

func (s *socket) Write(p []byte) (int, error) {
	n, err := s.Conn.Write(p)
	s.written += n
	if s.written >= budget.PieceBytes {
		s.written = 0
		s.wrotePieceAt.Store(int64(now()))
	}
	return n, err
}

var errEnded = errors.New("the client has left, has been idle, or has not answered a ping")

func (s *socket) Close() error {
	s.owner.close(errEnded)
	return nil
}

// clientAddr leads from a call to its connection: grpc-go passes nothing else of a connection on.
type clientAddr struct {
	net.Addr
	conn *Conn
}

func (s *socket) RemoteAddr() net.Addr { return clientAddr{s.Conn.RemoteAddr(), s.owner} }
