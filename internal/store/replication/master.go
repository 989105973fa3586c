package replication

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/silo/silo/internal/accept"
	"github.com/silo/silo/internal/descriptors"
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/notify"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/store/epoch"
)

// maxLag is how far behind a replica may be for a put to wait for it. The value is RocketMQ's.
const maxLag = 256 << 20

// Master sends the log to the replicas that connect. It is safe for concurrent use.
type Master struct {
	Config
	addr  netip.AddrPort
	allow []netip.Prefix
	// These are set under a controller.
	epochs epoch.List
	set    *InSync

	stop        context.CancelFunc
	running     sync.WaitGroup
	connections atomic.Int32
	refused     lastError

	// maxSent is the highest offset up to which a replica can have received this log's bytes.
	maxSent atomic.Int64

	mu      sync.Mutex // held to change links
	links   atomic.Pointer[[]*link]
	last    atomic.Pointer[link] // the closed link that had confirmed the most
	changed notify.Signal

	timeouts notify.Timeouts
}

// link is one replica's connection.
type link struct {
	addr   netip.AddrPort
	from   int64 // where sending began
	hangUp func()
	// Under a controller, a replica says who it is.
	id      int64
	learner bool
	// confirmed is never beyond sent.
	sent, confirmed atomic.Int64
	speed           speedometer
}

// hasConfirmed reports whether the replica has received span over this link and confirmed it.
func (l *link) hasConfirmed(span record.Span) bool {
	return l != nil && l.from <= span.From && span.To <= l.confirmed.Load()
}

// StartMaster starts a master that owns listener. If listener is nil, no replica can
// connect. Only loopback addresses and those in allow are served.
func StartMaster(config Config, listener net.Listener, allow []netip.Prefix) *Master {
	m := &Master{Config: config}
	m.start(listener, allow)
	return m
}

func (m *Master) start(listener net.Listener, allow []netip.Prefix) {
	ctx, stop := context.WithCancel(context.Background())
	m.allow, m.stop = slices.Clone(allow), stop
	m.links.Store(new([]*link))
	m.maxSent.Store(checkpoint.Unbounded)
	if sharing := m.Dispatcher.State().Sharing; sharing.Role == checkpoint.Master && m.set == nil {
		m.maxSent.Store(sharing.End)
	}
	if listener != nil {
		m.addr = accept.Plain(listener.Addr())
		m.running.Go(func() { accept.Each(ctx, listener, m.Logger, func(conn net.Conn) { m.handle(ctx, conn) }) })
	}
}

// Close closes every connection. Puts that are waiting fail with ErrNoReplica.
func (m *Master) Close() {
	m.stop()
	m.running.Wait()
}

func (m *Master) handle(ctx context.Context, conn net.Conn) {
	addr := accept.Plain(conn.RemoteAddr())
	var refusal error
	if !allowed(addr.Addr(), m.allow) {
		refusal = errors.New("its address is not allowed; add it to haAllowedAddresses (Replication.Allow)")
	} else if limit := descriptors.Shares().Replicas; int(m.connections.Load()) >= limit {
		refusal = fmt.Errorf("%d are connected, which is the limit; it is lower where ulimit -n is below 4096", limit)
	}
	if refusal != nil {
		m.refuse(addr, refusal)
		_ = conn.Close()
		return
	}
	m.connections.Add(1)
	m.running.Go(func() {
		defer m.connections.Add(-1)
		defer func() { _ = conn.Close() }()
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		m.serve(ctx, conn, addr)
	})
}

func allowed(ip netip.Addr, allow []netip.Prefix) bool {
	return ip.IsLoopback() || slices.ContainsFunc(allow, func(p netip.Prefix) bool { return p.Contains(ip) })
}

func (m *Master) refuse(addr netip.AddrPort, reason error) {
	if err := fmt.Errorf("the replica at %s is refused: %w", addr.Addr(), reason); m.refused.set(err) {
		m.Logger.Error(err.Error())
	}
}

// greet reads where a replica wants to start, and reports whether it is served.
func (m *Master) greet(s *sender, in *bufio.Reader) bool {
	if m.set != nil {
		return m.shakeHands(s, in)
	}
	asked, err := m.readReport(s.conn, in)
	if err != nil {
		return false
	}
	l := s.link
	if l.from, err = m.admit(asked); err != nil {
		// An empty replica asks for offset 1 to learn where the log starts, so don't log that.
		if asked != 1 {
			m.refuse(l.addr, err)
		}
		s.sendRefusal(l.from)
		return false
	}
	// Record first that a replica may get bytes beyond this point. After a restart, the
	// master can't tell how many it has received.
	if err := m.Dispatcher.Share(checkpoint.Sharing{Role: checkpoint.Master, End: checkpoint.Unbounded}); err != nil {
		// Send nothing, so that the replica retries. It would take any frame as a fact
		// about the log.
		m.refuse(l.addr, err)
		return false
	}
	return true
}

func (m *Master) serve(ctx context.Context, conn net.Conn, addr netip.AddrPort) {
	in := bufio.NewReaderSize(conn, 256)
	l := &link{addr: addr, hangUp: func() { _ = conn.Close() }}
	s := newSender(m, conn, l)
	if !m.greet(s, in) {
		return
	}
	if m.set != nil {
		if old := m.set.connect(l); old != nil {
			old.hangUp()
		}
		defer m.set.disconnect(l)
	}
	l.sent.Store(l.from)
	l.confirmed.Store(l.from)
	m.updateLinks(func(links []*link) []*link { return append(links, l) })

	sending, cancel := context.WithCancelCause(ctx)
	var reader sync.WaitGroup
	reader.Go(func() { cancel(m.readConfirmations(conn, in, l)) })
	err := s.run(sending)
	if err != nil && sending.Err() == nil && s.err == nil { // the log could not be read
		m.refuse(addr, err)
	}
	if errors.Is(err, fault.ErrExpired) {
		s.sendRefusal(m.Log.Start())
	}
	cancel(err)
	_ = conn.Close()
	reader.Wait()

	m.updateLinks(func(links []*link) []*link {
		if last := m.last.Load(); last == nil || last.confirmed.Load() < l.confirmed.Load() {
			m.last.Store(l)
		}
		return slices.DeleteFunc(links, func(other *link) bool { return other == l })
	})
	if l.confirmed.Load() > l.from && ctx.Err() == nil {
		m.Logger.Warn("a replica has disconnected", "replica", addr, "confirmed", l.confirmed.Load(), "reason", context.Cause(sending))
	}
}

func (m *Master) updateLinks(change func([]*link) []*link) {
	m.mu.Lock()
	defer m.mu.Unlock()
	links := change(slices.Clone(*m.links.Load()))
	m.links.Store(&links)
	m.changed.Notify()
}

// sendable returns how far replicas may have the log. With sync flush that is what is synced: after
// a power cut, a replica that had more would have diverged. Under a controller the next epoch makes
// it cut those records, so there the two disks sync at the same time. None of them has been acknowledged
// or read: a put waits for the master's sync first, and Log.End does not pass it.
func (m *Master) sendable() int64 {
	if m.set != nil {
		return m.Log.Written()
	}
	return m.Log.Ready()
}

// grown returns a signal that is notified when sendable or the log's End has advanced.
func (m *Master) grown() *notify.Signal {
	if m.set != nil {
		return &m.Log.Wrote
	}
	return &m.Log.Grown
}

// admit returns the offset at which to start sending to a replica. If it returns an
// error, the offset is the nearest one that could be served.
func (m *Master) admit(asked int64) (from int64, err error) {
	start, end := m.Log.Start(), m.sendable()
	const advice = "empty its directory, and start it again"
	switch maxSent := m.maxSent.Load(); {
	case asked == 0:
		asked = max(m.Log.Segments.Floor(end), start)
	case asked < start:
		return start, fmt.Errorf("it is at log offset %d, which has expired here, where the log starts at %d; %s", asked, start, advice)
	case asked > end:
		return end, fmt.Errorf("it is at log offset %d, beyond this log's end at %d, and has messages that this master lacks; promote it, or save them with `silo dump`, %s", asked, end, advice)
	case asked > maxSent && asked != 1:
		return maxSent, fmt.Errorf("it is at log offset %d, and this master has sent nothing beyond %d since its crash or promotion, so the two logs may differ there; save its last messages with `silo dump`, %s",
			asked, maxSent, advice)
	}
	return asked, nil
}

func (m *Master) readReport(conn net.Conn, in *bufio.Reader) (int64, error) {
	size := reportBytes
	if m.set != nil {
		size += 4 // for its kind
	}
	if in.Buffered() < size {
		_ = conn.SetReadDeadline(time.Now().Add(m.Silence)) // if this fails, so does the read
	}
	report, err := in.Peek(size)
	if errors.Is(err, io.EOF) {
		return 0, errors.New("it has closed the connection")
	} else if err != nil {
		return 0, err
	}
	if m.set != nil && be.Uint32(report) != kindTransfer {
		return 0, errNoEpochs
	}
	offset := int64(be.Uint64(report[size-reportBytes:]))
	_, err = in.Discard(size)
	return offset, err
}

func (m *Master) readConfirmations(conn net.Conn, in *bufio.Reader, l *link) error {
	for {
		offset, err := m.readReport(conn, in)
		if err != nil {
			return err
		} else if sent := l.sent.Load(); offset > sent {
			return fmt.Errorf("it confirms log offset %d, and was sent only up to %d", offset, sent)
		}
		if m.set != nil {
			m.set.confirm(l, offset)
		}
		if before := l.confirmed.Load(); offset > before {
			l.confirmed.Store(offset)
			m.changed.Notify()
			if before == l.from {
				m.Logger.Info("a replica is following", "replica", l.addr, "from", l.from)
			}
		}
	}
}

// Await waits until a replica has confirmed a span of the log.
func (m *Master) Await(ctx context.Context, span record.Span, timeout time.Duration) error {
	var expired <-chan struct{}
	for {
		changed := m.changed.Next()
		near := false
		for _, l := range *m.links.Load() {
			if l.hasConfirmed(span) {
				return nil
			}
			near = near || l.from <= span.From && span.To-l.confirmed.Load() < maxLag
		}
		if m.last.Load().hasConfirmed(span) {
			return nil
		} else if !near {
			return fault.New(fault.ErrNoReplica, "no replica is connected and caught up")
		}
		if expired == nil {
			expired = m.timeouts.After(timeout)
		}
		select {
		case <-changed:
		case <-expired:
			return fault.New(fault.ErrSlowReplica, "no replica has confirmed it within %v", timeout)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// Follower is a replica as its master sees it.
type Follower struct {
	Addr      netip.AddrPort
	ID        int64 // under a controller
	Confirmed int64
	// Sent is the log offset of the next byte to be sent.
	Sent           int64
	BytesPerSecond int64
	// InSync reports whether it is near enough to the log's end for a put to wait for it.
	InSync bool
}

// Status returns the master's address, its replicas, and the reason why it last refused one.
func (m *Master) Status() (addr netip.AddrPort, followers []Follower, refusal error) {
	for _, l := range *m.links.Load() {
		confirmed := l.confirmed.Load()
		inSync := m.Log.End()-confirmed < maxLag
		if m.set != nil {
			inSync = slices.Contains(m.set.Agreed().Members, l.id)
		}
		followers = append(followers, Follower{
			Addr: l.addr, ID: l.id, Confirmed: confirmed, Sent: l.sent.Load(), BytesPerSecond: l.speed.bytesPerSecond(), InSync: inSync,
		})
	}
	return m.addr, followers, m.refused.get()
}
