package grpc

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/grpc/transport"
	"github.com/silo/silo/internal/server/members"
)

// sessionTimeout is how long a session lasts without settings, a heartbeat or a receive.
const sessionTimeout = 2 * time.Minute

type sessionLimits struct {
	all, ofConn int
	// joinedBytes bounds the groups, topics and filters that all sessions remember together.
	joinedBytes int64
}

var defaultSessionLimits = sessionLimits{all: 100_000, ofConn: 16_384, joinedBytes: 64 << 20}

// Why a session has ended, unless its connection has.
var (
	errTerminated = errors.New("the client has shut down")
	errSilent     = errors.New("the client has sent no heartbeat for 2 minutes")
)

// sessionKey has the connection, so that a client's old connection can't remove anything of
// its new one. It has the id, because some clients share a connection.
type sessionKey struct {
	conn     *transport.Conn
	clientID string
}

// sessions is the clients that are in groups, or have a Telemetry stream. Other calls need no session.
type sessions struct {
	core   *core.Core
	limits sessionLimits

	mu     sync.Mutex
	all    map[sessionKey]*session
	ofConn map[*transport.Conn]int

	joinedBytes    atomic.Int64
	checkBackBytes atomic.Int64 // that wait to be sent
}

// session is a client on a connection. It is a [members.Session].
type session struct {
	peer
	began time.Time
	// ctx ends with the session, and with it the renewal of the client's leases.
	ctx context.Context
	end context.CancelCauseFunc
	// silence ends the session. The lock of sessions guards it.
	silence *time.Timer
	// outbox is that of the client's latest Telemetry stream, or nil.
	outbox atomic.Pointer[outbox]

	// mu is held while the session joins or leaves groups.
	mu     sync.Mutex
	joined joined
	lite   bool // it is a lite consumer
}

// Notify passes on check-backs. The other events are for consumers that own their queues.
func (s *session) Notify(event members.Event) bool {
	check, isCheck := event.(members.CheckBack)
	box := s.outbox.Load()
	return isCheck && box != nil && box.add(check.Half)
}

// LeasesOnly makes the session a [members.Leaser].
func (*session) LeasesOnly() {}

var _ members.Leaser = (*session)(nil)

// find returns a client's session, or nil.
func (t *sessions) find(key sessionKey) *session {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.all[key]
}

// open returns a client's session, which it begins or keeps alive.
func (t *sessions) open(key sessionKey) (*session, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	old := t.all[key]
	switch {
	case old != nil && old.ctx.Err() == nil:
		old.silence.Reset(sessionTimeout)
		return old, nil
	case len(t.all) >= t.limits.all:
		return nil, fault.New(core.ErrBusy, "the broker has %d gRPC clients, which is the limit", t.limits.all)
	case t.ofConn[key.conn] >= t.limits.ofConn:
		return nil, fault.New(core.ErrBusy, "the connection has %d client ids, which is the limit; keep one id for each client", t.limits.ofConn)
	case t.all == nil:
		t.all, t.ofConn = map[sessionKey]*session{}, map[*transport.Conn]int{}
	}
	s := &session{peer: peer{key.conn}, began: time.Now()}
	s.ctx, s.end = context.WithCancelCause(key.conn.Context())
	s.silence = time.AfterFunc(sessionTimeout, func() { s.end(errSilent) })
	t.all[key] = s
	t.ofConn[key.conn]++
	context.AfterFunc(s.ctx, func() { t.remove(key, s) })
	return s, nil
}

// remove forgets a session that has ended. A new one may have its key already.
func (t *sessions) remove(key sessionKey, s *session) {
	t.leave(s)
	t.mu.Lock()
	defer t.mu.Unlock()
	s.silence.Stop()
	if t.all[key] == s {
		delete(t.all, key)
	}
	if t.ofConn[key.conn]--; t.ofConn[key.conn] == 0 {
		delete(t.ofConn, key.conn)
	}
}

// leave takes a session that has ended out of its groups.
func (t *sessions) leave(s *session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t.joinedBytes.Add(-s.joined.bytes())
	s.joined = joined{}
	t.core.Disconnect(s)
}

func (c *call) sessionKey() sessionKey { return sessionKey{c.transport.Conn(), c.clientID} }

// session returns the client's session, and makes it that of the call.
func (c *call) session() (*session, error) {
	s, err := c.sessions.open(c.sessionKey())
	if err == nil {
		c.from.Session = s
	}
	return s, err
}
