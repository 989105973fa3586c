package main

import (
	"bytes"
	"context"
	"errors"
	"log"
	"net"
	"os"
	"os/exec"
	"sync"
	"time"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/socket"
	"github.com/silo/silo/internal/vfs"
)

// bareBrokerVariable turns this program into a bareBroker with that flushDiskType. It inherits its listener.
const bareBrokerVariable = "SILO_BENCH_BARE_BROKER"

// A bareBroker is the ceiling of the remoting rows. It appends each send to a file as it has arrived,
// and answers each pull with the same messages. It decodes, checks and indexes nothing.
type bareBroker struct {
	file vfs.File
	sync bool

	mu       sync.Mutex
	waiting  []byte
	appended int64

	writeMu sync.Mutex
	writing []byte
	written int64
}

func startBareBroker(ctx context.Context, dir string, setup brokerSetup) (broker, error) {
	self, err := os.Executable()
	if err = errors.Join(err, os.MkdirAll(dir, 0o755)); err != nil {
		return broker{}, err
	}
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return broker{}, err
	}
	defer func() { _ = listener.Close() }()
	inherited, err := listener.File()
	if err != nil {
		return broker{}, err
	}
	defer inherited.Close()
	cmd := exec.CommandContext(ctx, self)
	cmd.Dir, cmd.ExtraFiles = dir, []*os.File{inherited}
	cmd.Env = append(cmd.Environ(), bareBrokerVariable+"="+flushDiskType(setup.sync))
	child, err := startRemote(cmd)
	if err != nil {
		return broker{}, err
	}
	return broker{settings: "flushDiskType=" + flushDiskType(setup.sync), addr: listener.Addr().String(), pid: cmd.Process.Pid, kill: child.Kill}, nil
}

// serveIfBareBroker does not return in a bare broker, which ends with its input.
func serveIfBareBroker() {
	flush := os.Getenv(bareBrokerVariable)
	if flush == "" {
		return
	}
	check := func(err error) {
		if err != nil {
			log.Fatal("the bare broker: ", err)
		}
	}
	listener, err := net.FileListener(os.NewFile(3, "listener"))
	check(err)
	b := &bareBroker{sync: flush == flushDiskType(true)}
	b.file, err = vfs.OS.Open("log", vfs.Create)
	check(err)
	check(b.file.Truncate(1 << 40)) // so that no write changes the length
	go func() {
		for range time.Tick(500 * time.Millisecond) {
			check(b.file.Sync())
		}
	}()
	go func() {
		for {
			conn, err := listener.Accept()
			check(err)
			go func() { check(b.serve(socket.Direct(conn))) }()
		}
	}()
	_, _ = os.Stdin.Read(make([]byte, 1))
	os.Exit(0)
}

// serve returns nil once the client has left.
func (b *bareBroker) serve(conn net.Conn) error {
	defer func() { _ = conn.Close() }()
	one := record.Append(nil, &record.Draft{
		Queue: record.Queue{Topic: topic}, Body: randomBytes(wireBodyBytes), Properties: appendProperties(nil, 0, "\x01", "\x02"),
	})
	success, pulled := responseWith(nil), responseWith(bytes.Repeat(one, batch))
	var frame []byte
	for {
		var err error
		if frame, err = readFrame(conn, frame); err != nil {
			return nil
		}
		header, _ := splitFrame(frame)
		response := success
		switch wire.Code(numberAfter(header, `"code":`)) {
		case wire.SendShort, wire.SendBatch:
			if err := b.append(frame); err != nil {
				return err
			}
		case wire.Pull:
			const atQueueOffset = 20
			_, records := splitFrame(pulled)
			from := numberAfter(header, `"queueOffset":"`)
			for i := range batch {
				be.PutUint64(records[i*len(one)+atQueueOffset:], uint64(from)+uint64(i))
			}
			response = pulled
		}
		if _, err := conn.Write(response); err != nil {
			return nil
		}
	}
}

func responseWith(body []byte) []byte {
	const header = `{"code":0}`
	frame := be.AppendUint32(be.AppendUint32(nil, uint32(4+len(header)+len(body))), uint32(len(header)))
	return append(append(frame, header...), body...)
}

// append writes 32 KiB at a time. With sync flush it writes and syncs all that is waiting.
func (b *bareBroker) append(p []byte) error {
	b.mu.Lock()
	b.waiting, b.appended = append(b.waiting, p...), b.appended+int64(len(p))
	end, due := b.appended, b.sync || len(b.waiting) >= 32<<10
	b.mu.Unlock()
	if !due {
		return nil
	}
	b.writeMu.Lock()
	defer b.writeMu.Unlock()
	if b.written >= end {
		return nil
	}
	b.mu.Lock()
	b.waiting, b.writing = b.writing[:0], b.waiting
	b.mu.Unlock()
	_, err := b.file.WriteAt(b.writing, b.written)
	if b.written += int64(len(b.writing)); err == nil && b.sync {
		err = b.file.Sync()
	}
	return err
}
