package controller

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/silo/silo/internal/notify"
)

const (
	// rpcTimeout bounds one exchange with a peer, which may include a disk sync.
	rpcTimeout    = 2 * time.Second
	retryInterval = 100 * time.Millisecond
	// pooled is how many idle connections are kept for each peer: one for heartbeats, and one for entries.
	pooled = 2
)

// transport is raft's own, with retries and a record of which followers have answered.
type transport struct {
	*raft.NetworkTransport
	peers *peers
	// follows reports whether this node still leads that one in that term.
	follows func(id raft.ServerID, term uint64) bool

	mu       sync.Mutex
	sent     uint64 // numbers the requests
	answered map[string]answer
}

// answer is the latest request that a follower has answered without knowing a later term.
type answer struct{ number, term uint64 }

func newTransport(p *peers, logger hclog.Logger, follows func(raft.ServerID, uint64) bool) *transport {
	return &transport{peers: p, follows: follows, answered: map[string]answer{}, NetworkTransport: raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream: stream{p.incoming, p}, Logger: logger, MaxPool: pooled, Timeout: rpcTimeout, MsgpackUseNewTimeFormat: true,
		MaxRPCsInFlight: 1, // a pipeline would bypass AppendEntries
	})}
}

// AppendEntries keeps trying. Raft itself would back off for up to 10 s, and commit nothing
// for that long if one follower came back just before the other was lost.
func (t *transport) AppendEntries(id raft.ServerID, target raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	for {
		number := t.mark()
		err := t.NetworkTransport.AppendEntries(id, target, request, response)
		if err == nil && response.Term <= request.Term {
			t.record(string(id), answer{number, request.Term})
		}
		if err == nil || !notify.Sleep(t.peers.ctx, retryInterval) || !t.follows(id, request.Term) {
			return err
		}
	}
}

func (t *transport) RequestVote(id raft.ServerID, target raft.ServerAddress, request *raft.RequestVoteRequest, response *raft.RequestVoteResponse) error {
	return pastStale(func() error { return t.NetworkTransport.RequestVote(id, target, request, response) })
}

func (t *transport) RequestPreVote(id raft.ServerID, target raft.ServerAddress, request *raft.RequestPreVoteRequest, response *raft.RequestPreVoteResponse) error {
	return pastStale(func() error { return t.NetworkTransport.RequestPreVote(id, target, request, response) })
}

// pastStale keeps pooled connections to a peer's former process from costing an election round each.
func pastStale(ask func() error) (err error) {
	for range pooled + 1 {
		if err = ask(); err == nil {
			break
		}
	}
	return err
}

// mark returns a number above those of all requests so far, and below those of later ones.
func (t *transport) mark() uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sent++
	return t.sent
}

func (t *transport) record(id string, a answer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if a.number > t.answered[id].number {
		t.answered[id] = a
	}
}

// followersSince counts the members that have answered a request of term that was sent after mark.
func (t *transport) followersSince(mark, term uint64, members []string) (count int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, id := range members {
		if a := t.answered[id]; a.number > mark && a.term == term {
			count++
		}
	}
	return count
}

// stream gives raft its connections. What raft takes for a node's address is its id.
type stream struct {
	*queue
	peers *peers
}

func (s stream) Addr() net.Addr { return nodeAddr(s.peers.id) }

func (s stream) Dial(id raft.ServerAddress, _ time.Duration) (net.Conn, error) {
	return s.peers.dial(string(id))
}

type nodeAddr string

func (nodeAddr) Network() string  { return "raft" }
func (a nodeAddr) String() string { return string(a) }

// raftLogger sends raft's log to logger: its errors as warnings, and the rest for debugging.
func raftLogger(logger *slog.Logger) hclog.Logger {
	intercepted := hclog.NewInterceptLogger(&hclog.LoggerOptions{Output: io.Discard, Level: hclog.Off})
	intercepted.RegisterSink(&logSink{logger})
	return intercepted
}

type logSink struct{ logger *slog.Logger }

// routineErrors are parts of the messages that raft logs while a peer is away or needs a snapshot, or the leader changes.
// keepMembers and followLeadership log those events once.
var routineErrors = []string{"heartbeat", "appendEntries", "RPC", "incoming command", "flush response", "send snapshot", "install snapshot", "accept connection", "newer term", "get log"}

func (s *logSink) Accept(_ string, severity hclog.Level, message string, args ...any) {
	level := slog.LevelDebug
	if severity >= hclog.Error && !slices.ContainsFunc(routineErrors, func(part string) bool { return strings.Contains(message, part) }) {
		level = slog.LevelWarn
	}
	if !s.logger.Enabled(context.Background(), level) {
		return
	}
	texts := make([]any, len(args))
	for i, arg := range args {
		texts[i] = fmt.Sprint(arg)
	}
	s.logger.Log(context.Background(), level, "raft: "+message, texts...)
}
