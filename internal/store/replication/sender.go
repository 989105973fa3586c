package replication

import (
	"context"
	"errors"
	"math"
	"net"
	"runtime"
	"time"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/commitlog"
)

// sender writes the log to one replica. It checks each record first, because a replica
// can't tell a damaged whole-record CRC from a stale one.
type sender struct {
	*Master
	conn net.Conn
	link *link

	scanner commitlog.Scanner
	frame   []byte // a frame head, and the bytes from link.sent on
	next    int64  // the offset after the last byte that was given to add
	err     error  // the first write error

	headBytes int
	told      int64 // under a controller, the confirm offset in the last frame
}

func newSender(m *Master, conn net.Conn, l *link) *sender {
	s := &sender{Master: m, conn: conn, link: l, headBytes: headBytes}
	if m.set != nil {
		s.headBytes = epochHeadBytes
	}
	return s
}

// confirmDelay is how long a new confirm offset waits for a frame with data to carry it.
const confirmDelay = 10 * time.Millisecond

func (s *sender) run(ctx context.Context) error {
	s.frame = make([]byte, s.headBytes, s.headBytes+frameBytes)
	if err := s.findRecord(ctx); err != nil {
		return err
	}
	// Send the first frame at once, even if it is empty: it tells a new replica its offset.
	heartbeat := time.NewTimer(0)
	defer heartbeat.Stop()
	for hurried := false; ctx.Err() == nil && s.err == nil; {
		grown := s.grown().Next()
		if s.next < s.sendable() {
			s.gather(heartbeat)
			if err := s.sendUpTo(ctx, s.sendable()); err != nil {
				return err
			}
		} else {
			if s.set != nil && s.told < s.Log.End() && !hurried {
				hurried = true
				heartbeat.Reset(confirmDelay)
			}
			select {
			case <-grown:
				continue
			case <-ctx.Done():
				continue
			case <-heartbeat.C:
				s.flush()
			}
		}
		hurried = false
		heartbeat.Reset(s.Heartbeat)
	}
	return errors.Join(s.err, context.Cause(ctx))
}

// gatherTime bounds how long a small frame waits for the one before it to be confirmed.
const gatherTime = time.Millisecond

// gather gives the writers time to fill a frame. If records were sent one by one, each
// would cost both sides two system calls, and wake every waiting put.
func (s *sender) gather(timer *time.Timer) {
	if s.sendable()-s.next >= frameBytes {
		return
	}
	changed := s.changed.Next()
	if s.link.confirmed.Load() < s.link.sent.Load() {
		timer.Reset(gatherTime)
		select {
		case <-changed:
		case <-timer.C:
		}
	}
	// Yield until the writers that a confirmation has woken have appended their records.
	for end, turns := int64(-1), 0; end != s.sendable() && turns < 4; turns++ {
		end = s.sendable()
		runtime.Gosched()
	}
}

// findRecord sets next to the start of the record or blank that holds the first byte to
// send. A RocketMQ replica may have stopped in the middle of one.
func (s *sender) findRecord(ctx context.Context) error {
	from := s.link.from
	s.next = from
	if from == s.sendable() {
		return nil
	}
	if _, err := s.Log.Scan(&s.scanner, from, s.sendable(), func(record.Record) bool { return false }); err == nil {
		return nil
	}
	s.next = s.Log.Segments.Floor(from)
	_, err := s.Log.Scan(&s.scanner, s.next, s.sendable(), func(r record.Record) bool {
		end := r.LogOffset() + int64(len(r))
		if end <= from {
			s.next = end
		}
		return end < from && ctx.Err() == nil
	})
	return err
}

func (s *sender) sendUpTo(ctx context.Context, end int64) error {
	next, err := s.Log.Scan(&s.scanner, s.next, end, func(r record.Record) bool {
		s.closeSegment(r.LogOffset())
		s.add(r)
		return s.err == nil && ctx.Err() == nil
	})
	if err == nil {
		s.closeSegment(next)
	}
	if len(s.frame) > s.headBytes {
		s.flush()
	}
	return err
}

var zeros [32 << 10]byte

// closeSegment adds a blank if there is a gap before offset. The blank is padded with
// zeros to the end of its segment.
func (s *sender) closeSegment(offset int64) {
	if s.next < offset {
		s.add(record.AppendBlank(nil, offset-s.next))
	}
	for s.next < offset && s.err == nil {
		s.add(zeros[:min(int64(len(zeros)), offset-s.next)])
	}
}

// add appends the log's next bytes to the frame. A frame is sent when it is full, or its
// segment or epoch ends.
func (s *sender) add(p []byte) {
	skipped := min(max(s.link.from-s.next, 0), int64(len(p)))
	for p, s.next = p[skipped:], s.next+skipped; len(p) > 0; {
		n, epochEnd := min(len(p), cap(s.frame)-len(s.frame)), int64(math.MaxInt64)
		if s.next < s.epochs.Last().Start {
			_, epochEnd = s.epochs.At(s.next)
			n = int(min(int64(n), epochEnd-s.next))
		}
		s.frame, p, s.next = append(s.frame, p[:n]...), p[n:], s.next+int64(n)
		if len(s.frame) == cap(s.frame) || s.next%s.Log.Segments.Size == 0 || s.next == epochEnd {
			s.flush()
		}
	}
}

func (s *sender) flush() {
	offset, size := s.link.sent.Load(), len(s.frame)-s.headBytes
	// Update sent before the write, because the replica may confirm before the write returns.
	end := s.link.sent.Add(int64(size))
	for maxSent := s.maxSent.Load(); maxSent < end && !s.maxSent.CompareAndSwap(maxSent, end); {
		maxSent = s.maxSent.Load()
	}
	s.putHead(s.frame, offset, size)
	s.write(s.frame)
	s.link.speed.add(len(s.frame))
	s.frame = s.frame[:s.headBytes]
}

func (s *sender) putHead(frame []byte, offset int64, size int) {
	if s.set != nil {
		s.told = s.putEpochHead(frame, offset, size)
		return
	}
	be.PutUint64(frame, uint64(offset))
	be.PutUint32(frame[8:], uint32(size))
}

func (s *sender) write(p []byte) {
	if s.err == nil {
		_ = s.conn.SetWriteDeadline(time.Now().Add(s.Silence)) // if this fails, so does the write
		_, s.err = s.conn.Write(p)
	}
}

// sendRefusal refuses a replica in the only way that the protocol allows: with a
// heartbeat at an offset other than the one that the replica expects.
func (s *sender) sendRefusal(offset int64) {
	head := make([]byte, s.headBytes)
	s.putHead(head, offset, 0)
	s.write(head)
}
