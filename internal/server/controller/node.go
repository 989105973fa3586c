package controller

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/notify"
)

const (
	// raftTimeout is the silence after which a leader steps down, or a follower stands for election.
	// Raft sends heartbeats ten times as often, and looks at random times, so a lost leader
	// is replaced after one to three times this.
	raftTimeout = 500 * time.Millisecond
	// answerTime bounds a caller's wait for raft.
	answerTime = 5 * time.Second
	// maxCalls bounds the calls that raft has not answered, including those that nobody waits for any more.
	maxCalls = 4096
	// The log is cut to keptEntries once it has grown by that many, which is checked every snapshotInterval or two.
	keptEntries      = 1024
	snapshotInterval = 10 * time.Second
)

// node is this controller's part in raft.
type node struct {
	ctx       context.Context // ends when the controller stops
	raft      *raft.Raft
	transport *transport
	peers     *peers
	logger    *slog.Logger

	// readyTerm is the last term in which this node, as the leader, has applied all earlier terms' entries.
	readyTerm atomic.Uint64
	ready     notify.Signal
	trouble   atomic.Pointer[string] // what keeps the members from matching the peers

	mu    sync.Mutex // orders the start of a call and close
	calls sync.WaitGroup
	slots chan struct{}
}

func raftConfig(id string, logger *slog.Logger) *raft.Config {
	config := raft.DefaultConfig()
	config.LocalID, config.Logger, config.NoLegacyTelemetry = raft.ServerID(id), raftLogger(logger), true
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = raftTimeout, raftTimeout, raftTimeout
	config.CommitTimeout = raftTimeout / 2 // only the followers' copies wait for it
	config.SnapshotThreshold, config.TrailingLogs, config.SnapshotInterval = keptEntries, keptEntries, snapshotInterval
	config.ShutdownOnRemove, config.BatchApplyCh = false, true
	return config
}

func startNode(ctx context.Context, s *storage, m *machine, p *peers, logger *slog.Logger) (*node, error) {
	n := &node{ctx: ctx, peers: p, logger: logger, slots: make(chan struct{}, maxCalls)}
	config := raftConfig(s.id, logger)
	started := make(chan struct{})
	defer close(started)
	n.transport = newTransport(p, config.Logger, func(id raft.ServerID, term uint64) bool {
		<-started
		return n.raft.State() == raft.Leader && n.raft.CurrentTerm() == term && slices.Contains(n.members(), string(id))
	})
	if err := catchDamage(func() (err error) {
		n.raft, err = raft.NewRaft(config, m, s.log, s.stable, s.snapshots, n.transport)
		return err
	}); err != nil {
		_ = n.transport.Close() // it never fails
		return nil, fmt.Errorf("the controller's state can't be loaded (%w); %s", err, damageCure)
	}
	return n, nil
}

// close must follow the end of n.ctx. Raft never answers the calls that it has queued when it
// shuts down, so they are waited for first. Without its connections, raft soon fails them.
func (n *node) close() error {
	n.mu.Lock() // no call begins after this
	n.peers.close()
	n.mu.Unlock()
	n.calls.Wait()
	return n.raft.Shutdown().Error()
}

// call runs wait, which waits for raft, but returns early if ctx ends or raft takes too long.
func (n *node) call(ctx context.Context, wait func() error) error {
	done := make(chan error, 1)
	if err := n.begin(func() { done <- wait() }); err != nil {
		return err
	}
	late := time.NewTimer(answerTime)
	defer late.Stop()
	select {
	case err := <-done:
		if err != nil {
			return fault.New(ErrNotLeader, "this controller can't act as the leader: %v", err)
		}
		return nil
	case <-late.C:
		return fmt.Errorf("the controllers have not agreed within %v; check their disks and their network", answerTime)
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-n.ctx.Done():
		return n.notLeader()
	}
}

func (n *node) begin(run func()) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.ctx.Err() != nil {
		return n.notLeader()
	}
	select {
	case n.slots <- struct{}{}:
	default:
		return fmt.Errorf("%d requests are waiting for the controllers to agree; check their disks and their network", maxCalls)
	}
	n.calls.Go(func() {
		run()
		<-n.slots
	})
	return nil
}

// apply commits a command. It calls applied with the outcome, even if it has stopped waiting by then.
func (n *node) apply(ctx context.Context, c command, applied func(outcome)) (outcome, error) {
	c.Version = formatVersion
	data, err := json.Marshal(c)
	if err != nil {
		return outcome{}, err
	}
	var future raft.ApplyFuture
	if err := n.call(ctx, func() error {
		future = n.raft.Apply(data, answerTime)
		if future.Error() == nil {
			applied(future.Response().(outcome))
		}
		return future.Error()
	}); err != nil {
		return outcome{}, err
	}
	return future.Response().(outcome), nil
}

// followLeadership brings the state up to date each time that this node becomes the leader, and then calls begin.
func (n *node) followLeadership(begin func()) {
	for {
		select {
		case <-n.ctx.Done():
			return
		case leader := <-n.raft.LeaderCh():
			if !leader && n.readyTerm.Load() != 0 {
				n.logger.Info("this controller is no longer the leader")
			}
		}
		for n.ctx.Err() == nil && n.raft.State() == raft.Leader && n.readyTerm.Load() != n.raft.CurrentTerm() {
			term := n.raft.CurrentTerm()
			if n.call(n.ctx, func() error { return n.raft.Barrier(answerTime).Error() }) != nil {
				notify.Sleep(n.ctx, retryInterval)
			} else if term == n.raft.CurrentTerm() {
				begin()
				n.readyTerm.Store(term)
				n.logger.Info("this controller is the leader", "term", term)
			}
		}
		n.ready.Notify()
	}
}

// leader returns the id of the leader, or "" if none is known. Members that are a minority of the peers
// have none: they may be a node that once ran alone, beside a cluster with another history.
func (n *node) leader() string {
	if n.ctx.Err() != nil || 2*len(n.members()) <= len(n.peers.addresses) {
		return ""
	}
	_, id := n.raft.LeaderWithID()
	return string(id)
}

// leading reports whether this node believes that it is the leader, and has caught up.
func (n *node) leading() (term uint64, ok bool) {
	term = n.readyTerm.Load()
	return term, n.raft.State() == raft.Leader && n.leader() == n.peers.id && n.raft.CurrentTerm() == term
}

// awaitLeading waits for a new leader to catch up. On any other node it fails at once.
func (n *node) awaitLeading(ctx context.Context) (term uint64, err error) {
	for {
		next := n.ready.Next()
		if term, ok := n.leading(); ok {
			return term, nil
		}
		if n.leader() != n.peers.id {
			return 0, n.notLeader()
		}
		select {
		case <-next:
		case <-ctx.Done():
			return 0, context.Cause(ctx)
		case <-n.ctx.Done():
		case <-time.After(answerTime):
			return 0, fault.New(ErrNotLeader, "this controller has been elected, but has not caught up within %v", answerTime)
		}
	}
}

// confirm returns once a majority has shown that this node was the leader after the call began.
// The machine then has every change that any node had answered before.
func (n *node) confirm(ctx context.Context) (term uint64, err error) {
	if term, err = n.awaitLeading(ctx); err != nil {
		return 0, err
	}
	// VerifyLeader also counts answers to requests that were sent before it was called. After a
	// pause, those may be older than another node's election. So it is repeated until newer ones have come.
	mark := n.transport.mark()
	return term, n.call(ctx, func() error {
		for {
			if err := n.raft.VerifyLeader().Error(); err != nil {
				return err
			}
			if now, ok := n.leading(); !ok || now != term {
				return raft.ErrLeadershipLost
			}
			if members := n.members(); 2*(1+n.transport.followersSince(mark, term, members)) > len(members) {
				return nil
			}
		}
	})
}

func (n *node) notLeader() error {
	if n.ctx.Err() != nil {
		return fault.New(ErrNotLeader, "this controller is stopping")
	}
	if address := n.peers.addressOf(n.leader()); address != "" {
		return fault.New(ErrNotLeader, "this controller is not the leader; ask %s", address)
	}
	if trouble := n.trouble.Load(); trouble != nil {
		return fault.New(ErrNotLeader, "this controller knows no leader: %s", *trouble)
	}
	return fault.New(ErrNotLeader, "this controller knows no leader; a majority of the controllers must run, and reach each other")
}

func (n *node) handOver(ctx context.Context) {
	if _, ok := n.leading(); ok && len(n.members()) > 1 {
		ctx, cancel := context.WithTimeout(ctx, 2*raftTimeout)
		defer cancel()
		_ = n.call(ctx, func() error { return n.raft.LeadershipTransfer().Error() }) // failing that, the others hold an election
	}
}
