package replication

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/silo/silo/internal/descriptors"
)

// stream is a replica's end of a connection.
type stream struct {
	conn       net.Conn
	in         *bufio.Reader
	silence    time.Duration
	stopCloser func() bool
	withEpochs bool // the master is under a controller
	buffer     [4 + reportBytes]byte
}

// connect connects to a master. The stream is closed when ctx is done.
func (c *Config) connect(ctx context.Context, address string, bufferBytes int) (*stream, error) {
	dialing, cancel := context.WithTimeout(ctx, c.Silence)
	defer cancel()
	conn, err := descriptors.Take(func() (net.Conn, error) { return c.Network.Dial(dialing, address) })
	if err != nil {
		return nil, err
	}
	s := &stream{conn: conn, silence: c.Silence, stopCloser: context.AfterFunc(ctx, func() { _ = conn.Close() })}
	s.in = bufio.NewReaderSize(s, bufferBytes)
	return s, nil
}

// dial connects to the master, and requests the log from an offset on.
func (r *Replica) dial(ctx context.Context, from int64, bufferBytes int) (*stream, error) {
	s, err := r.connect(ctx, r.master, bufferBytes)
	if err != nil {
		return nil, err
	}
	if err := s.report(from); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *stream) close() {
	s.stopCloser()
	_ = s.conn.Close() // losing unsent reports is harmless
}

// Read is the source of s.in. The same failure always gets the same text, so that it is
// logged once.
func (s *stream) Read(p []byte) (int, error) {
	_ = s.conn.SetReadDeadline(time.Now().Add(s.silence)) // if this fails, so does the read
	n, err := s.conn.Read(p)
	return n, s.explain(err)
}

func (s *stream) explain(err error) error {
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("it has been silent for %v", s.silence)
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE):
		return errors.New("it has closed the connection (if it does so at once, see its log: it may not allow this address)")
	}
	return err
}

func (s *stream) report(offset int64) error {
	report := s.buffer[:0]
	if s.withEpochs {
		report = be.AppendUint32(report, kindTransfer)
	}
	return s.write(be.AppendUint64(report, uint64(offset)))
}

func (s *stream) write(p []byte) error {
	_ = s.conn.SetWriteDeadline(time.Now().Add(s.silence)) // if this fails, so does the write
	_, err := s.conn.Write(p)
	return s.explain(err)
}

// maxFrameBytes is more than any master sends. A larger size means that the server is not a master.
const maxFrameBytes = 64 << 20

// head reads the head of the next frame.
func (s *stream) head() (offset int64, size int, err error) {
	head, err := s.in.Peek(headBytes)
	if err != nil {
		return 0, 0, err
	}
	offset, size = int64(be.Uint64(head)), int(be.Uint32(head[8:]))
	if offset < 0 || size > maxFrameBytes {
		return 0, 0, errors.New("it does not speak RocketMQ's replication protocol; give the master's haListenPort, which is 10912 by default")
	}
	_, err = s.in.Discard(headBytes)
	return offset, size, err
}

func (s *stream) frameBuffered() bool {
	at, _ := s.in.Peek(s.in.Buffered())
	if s.withEpochs {
		return len(at) >= epochHeadBytes && int64(len(at)) >= epochHeadBytes+int64(be.Uint32(at[4:]))
	}
	return len(at) >= headBytes && int64(len(at)) >= headBytes+int64(be.Uint32(at[8:]))
}

// silentFrames is how many heartbeats without data show that a master lacks an offset.
// RocketMQ may send one heartbeat before it first looks for the data.
const silentFrames = 2

// first reads the head of the first frame that has data, or whose offset differs from
// asked. If no such frame arrives, size is 0.
func (s *stream) first(asked int64) (offset int64, size int, err error) {
	for range silentFrames {
		if offset, size, err = s.head(); err != nil || size > 0 || offset != asked {
			break
		}
	}
	return offset, size, err
}
