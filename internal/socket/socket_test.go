package socket

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"runtime"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// pair returns the two ends of a connection. Only the first is direct.
func pair(t *testing.T) (direct net.Conn, plain *net.TCPConn) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check(t, err)
	defer func() { _ = listener.Close() }()
	dialed, err := new(net.Dialer).DialContext(t.Context(), "tcp", listener.Addr().String())
	check(t, err)
	plain, err = listener.AcceptTCP()
	check(t, err)
	t.Cleanup(func() { _, _ = dialed.Close(), plain.Close() })
	return Direct(dialed), plain
}

// The parts are larger than the kernel's buffers, so each takes several calls.
func TestEveryByteArrivesInOrder(t *testing.T) {
	data := make([]byte, 24<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	for _, cut := range []int{0, 1, len(data) / 2, len(data)} {
		direct, plain := pair(t)
		go func() {
			_, _ = io.CopyN(plain, struct{ io.Reader }{plain}, int64(len(data)))
			_ = plain.Close()
		}()
		written := make(chan error, 1)
		go func() { written <- WriteBoth(direct, data[:cut], data[cut:]) }()
		echoed, err := io.ReadAll(direct)
		check(t, errors.Join(err, <-written))
		if !bytes.Equal(echoed, data) {
			t.Errorf("with %d bytes in the first part, the echo differs and has %d bytes", cut, len(echoed))
		}
	}
}

func TestErrorsAreThoseOfPackageNet(t *testing.T) {
	want := func(what string, err, kind error) {
		t.Helper()
		if failure, ok := errors.AsType[*net.OpError](err); !ok || failure.Op != what || !errors.Is(err, kind) {
			t.Errorf("%s: got %v, want %v", what, err, kind)
		}
	}
	direct, plain := pair(t)
	check(t, direct.SetDeadline(time.Now().Add(10*time.Millisecond)))
	_, err := direct.Read(make([]byte, 1))
	want("read", err, os.ErrDeadlineExceeded)
	_, err = direct.Write(make([]byte, 64<<20))
	want("write", err, os.ErrDeadlineExceeded)

	check(t, errors.Join(direct.SetDeadline(time.Time{}), plain.SetLinger(0), plain.Close()))
	_, err = direct.Read(make([]byte, 1))
	want("read", err, syscall.ECONNRESET)
	_, err = direct.Write([]byte{1})
	want("write", err, syscall.EPIPE)

	direct, _ = pair(t)
	go func() { _ = direct.Close() }()
	_, err = direct.Read(make([]byte, 1))
	want("read", err, net.ErrClosed)
}

// Another process sends the byte, because a call or a timer in this one would wake the runtime's monitor.
func TestAReaderThatComputesAfterAnIdleTimeIsPreempted(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	direct, plain := pair(t)
	file, err := plain.File()
	check(t, err)
	defer file.Close()
	sender := exec.CommandContext(t.Context(), "sh", "-c", "sleep 0.3; echo")
	sender.Stdout = file
	check(t, sender.Start())
	defer func() { check(t, sender.Wait()) }()

	_, err = direct.Read(make([]byte, 1))
	check(t, err)
	var ran atomic.Bool
	go ran.Store(true)
	for start := time.Now(); !ran.Load(); {
		if time.Since(start) > 20*time.Second {
			t.Fatal("no other goroutine gets to run")
		}
	}
}
