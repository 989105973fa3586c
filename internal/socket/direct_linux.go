//go:build !race

package socket

import (
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Direct returns a connection that behaves as conn does. It returns conn itself unless that is TCP.
func Direct(conn net.Conn) net.Conn {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return conn
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return conn
	}
	c := &direct{TCPConn: tcp, raw: raw}
	c.in.try, c.out.try = c.in.read, c.out.write
	return c
}

type direct struct {
	*net.TCPConn
	raw     syscall.RawConn
	in, out transfer
}

// transfer is the state of one direction. It lives in the connection, so that a call allocates nothing.
type transfer struct {
	mu            sync.Mutex
	try           func(fd uintptr) (done bool) // is called again once the socket is ready
	first, second []byte
	n             int
	errno         syscall.Errno
}

func (c *direct) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	n, err := c.run(&c.in, "read", c.raw.Read, p, nil)
	if n == 0 && err == nil {
		err = io.EOF
	}
	return n, err
}

func (c *direct) Write(p []byte) (int, error) { return c.writeBoth(p, nil) }

func (c *direct) writeBoth(first, second []byte) (int, error) {
	return c.run(&c.out, "write", c.raw.Write, first, second)
}

func (c *direct) run(t *transfer, op string, whenReady func(func(uintptr) bool) error, first, second []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.first, t.second, t.n, t.errno = first, second, 0, 0
	err := whenReady(t.try)
	t.first, t.second = nil, nil
	if failure, ok := err.(*net.OpError); ok { //nolint:errorlint // it is not wrapped
		failure.Op = op // in place of "raw-read"
	} else if t.errno != 0 {
		err = &net.OpError{Op: op, Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: os.NewSyscallError(op, t.errno)}
	}
	return t.n, err
}

// maxUnwatched is how long the runtime's monitor thread may sleep on after a request has arrived.
const maxUnwatched = 50 * time.Millisecond

var watched atomic.Bool

// wakeMonitor makes sure that a request which computes for long is preempted. The monitor does that.
// Once the process is idle, it sleeps until the next timer is due, or an ordinary system call wakes it.
func wakeMonitor() {
	if !watched.Load() && !watched.Swap(true) {
		time.AfterFunc(maxUnwatched, func() { watched.Store(false) })
		_, _, _ = syscall.Syscall(syscall.SYS_GETPID, 0, 0, 0)
	}
}

func (t *transfer) read(fd uintptr) bool {
	wakeMonitor()
	for {
		// Unlike read, recvfrom goes straight to the socket, and skips the checks for files.
		n, _, errno := syscall.RawSyscall6(unix.SYS_RECVFROM, fd, uintptr(unsafe.Pointer(&t.first[0])), uintptr(len(t.first)), 0, 0, 0)
		if errno == 0 {
			t.n = int(n)
			return true
		} else if errno != syscall.EINTR {
			return t.failed(errno)
		}
	}
}

func (t *transfer) write(fd uintptr) bool {
	for len(t.first)+len(t.second) > 0 {
		var n uintptr
		var errno syscall.Errno
		if len(t.second) == 0 {
			n, _, errno = syscall.RawSyscall6(unix.SYS_SENDTO, fd, uintptr(unsafe.Pointer(&t.first[0])), uintptr(len(t.first)), syscall.MSG_NOSIGNAL, 0, 0)
		} else {
			parts := [2]syscall.Iovec{{Base: unsafe.SliceData(t.first)}, {Base: &t.second[0]}}
			parts[0].SetLen(len(t.first))
			parts[1].SetLen(len(t.second))
			n, _, errno = syscall.RawSyscall(unix.SYS_WRITEV, fd, uintptr(unsafe.Pointer(&parts)), uintptr(len(parts)))
		}
		if errno == 0 {
			ofFirst := min(int(n), len(t.first))
			t.n, t.first, t.second = t.n+int(n), t.first[ofFirst:], t.second[int(n)-ofFirst:]
		} else if errno != syscall.EINTR {
			return t.failed(errno)
		}
	}
	return true
}

// failed records an error, and returns false if it only means that the socket is not ready.
func (t *transfer) failed(errno syscall.Errno) bool {
	if errno != syscall.EAGAIN {
		t.errno = errno
	}
	return t.errno != 0
}
