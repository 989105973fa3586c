package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"path/filepath"
	"slices"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/store/replication"
	"github.com/silo/silo/interop/observe"
)

const (
	syncReplicationRow       = "replication/sync"
	controllerReplicationRow = "replication/controller"
	syncAsyncFlushRow        = "replication/flush/sync-async"
	asyncAsyncFlushRow       = "replication/flush/async-async"

	// The stores' broker ids under a controller.
	masterID, replicaID = 1, 2

	// replicaPatience bounds every wait for a replica. It is long, so that a stalled disk does not fail a row.
	replicaPatience = time.Minute
)

var replicationRows = []row{
	{syncReplicationRow, "Replicated sync put", messagesPerSecond, []target{versus(alonePeer, 0.5)}},
	{controllerReplicationRow, "Replicated sync put, under a controller", messagesPerSecond, []target{versus(alonePeer, 0.5)}},
	{syncAsyncFlushRow, "Replicated sync put, async replica flush", messagesPerSecond, nil},
	{asyncAsyncFlushRow, "Replicated put, async flush on both", messagesPerSecond, nil},
}

// A replicationJob puts to a master that waits for a replica, in turns with a master that has none.
type replicationJob struct {
	row                       string
	controlled                bool // the stores use the protocol with epochs, and the job plays their controller
	masterFlush, replicaFlush silo.FlushMode
	messages                  int // in one round
}

func (j replicationJob) rows() []string { return []string{j.row} }

func (j replicationJob) run(ctx context.Context, b *bench, dir string) (err error) {
	if !b.runs(siloPeer) {
		return nil
	}
	log.Printf("%s: starting %s", j.row, siloPeer)
	var stores []siloStore
	for i, flush := range []silo.FlushMode{j.masterFlush, j.masterFlush, j.replicaFlush} {
		s, failure := j.open(ctx, filepath.Join(dir, fmt.Sprint(i)), flush)
		if failure != nil {
			return failure
		}
		defer func() { err = errors.Join(err, s.Close()) }()
		stores = append(stores, siloStore{s})
	}
	alone, pair := stores[0], replicatedPair{stores[1], stores[2]}
	if j.controlled {
		if _, err := lead(ctx, alone); err != nil {
			return err
		}
		err = pair.joinInSyncSet(ctx)
	} else {
		err = pair.joinSyncMaster(ctx)
	}
	if err != nil {
		return err
	}

	const writers = 64
	load := part(newLoad(1024, writers, 64), 0, b.scaled(j.messages, writers))
	entrants := []*entrant{{store: pair, peer: siloPeer}, {store: alone, peer: alonePeer}}
	measured, err := warmTurns(ctx, b, entrants, part(load, 0, 0), func(e *entrant) (float64, error) { return e.round(ctx, load) })
	if err != nil {
		return err
	}
	if err := pair.checkPutsWait(ctx); err != nil {
		return err
	}
	return b.record(j.row, measured...)
}

func (j replicationJob) open(ctx context.Context, dir string, flush silo.FlushMode) (*silo.Store, error) {
	opts := &silo.Options{Flush: flush}
	if !j.controlled {
		return silo.Open(ctx, dir, opts)
	}
	opts.Replication = silo.Replication{Role: silo.RoleReplica, Timeout: replicaPatience}
	s, err := silo.Open(engine.WithControl(ctx, engine.Control{}), dir, opts)
	if err != nil {
		return nil, err
	}
	if err := engine.Of(s).Enlist(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// lead makes a store under a controller the master. As in a broker by default, its puts wait for the whole in-sync set.
func lead(ctx context.Context, s siloStore) (*replication.InSync, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	term := engine.Term{Epoch: 1, SetEpoch: 1, Self: masterID, Policy: replication.Policy{MaxLag: replicaPatience}}
	return engine.Of(s.Store).Lead(ctx, term, listener)
}

// A replicatedPair is a master and its replica.
type replicatedPair struct {
	siloStore
	replica siloStore
}

func (p replicatedPair) masterAddr() string { return p.Stats().Replication.Listen.String() }

func (p replicatedPair) joinSyncMaster(ctx context.Context) error {
	if err := p.SetReplication(ctx, silo.Replication{Role: silo.RoleSyncMaster, Listen: "127.0.0.1:0", Timeout: replicaPatience}); err != nil {
		return err
	}
	if err := p.replica.SetReplication(ctx, silo.Replication{Role: silo.RoleReplica, Master: p.masterAddr()}); err != nil {
		return err
	}
	return awaitReplica(ctx, func() error {
		if stats := p.replica.Stats().Replication; !stats.Following {
			return errors.Join(errors.New("the replica does not follow"), stats.Error)
		}
		return nil
	})
}

// joinInSyncSet elects the master, and grants its request to add the replica to the in-sync set.
func (p replicatedPair) joinInSyncSet(ctx context.Context) error {
	set, err := lead(ctx, p.siloStore)
	if err != nil {
		return err
	}
	if err := engine.Of(p.replica.Store).FollowLeader(ctx, p.masterAddr(), replication.Candidate{ID: replicaID}, func() {}); err != nil {
		return err
	}
	return awaitReplica(ctx, func() error {
		proposal := set.Propose()
		if !slices.Contains(proposal.Members, replicaID) {
			return errors.Join(errors.New("the master does not ask to add the replica to the in-sync set"), p.replica.Stats().Replication.Error)
		}
		set.Adopt(replication.Set{Members: proposal.Members, Epoch: proposal.Epoch + 1})
		return nil
	})
}

// flush follows each timed round, and also checks that the replica has every message.
func (p replicatedPair) flush(ctx context.Context) error {
	want, err := p.readable(ctx)
	if err != nil {
		return err
	}
	err = awaitReplica(ctx, func() error {
		got, err := p.replica.readable(ctx)
		if err == nil && got != want {
			err = fmt.Errorf("the replica has %d messages, want %d", got, want)
		}
		return err
	})
	return errors.Join(err, p.Flush(ctx), p.replica.Flush(ctx))
}

// checkPutsWait closes the replica, and fails if the master still acknowledges a put.
func (p replicatedPair) checkPutsWait(ctx context.Context) error {
	if err := p.replica.Close(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_, err := p.Put(ctx, silo.Message{Queue: silo.Queue{Topic: topic}, Body: randomBytes(1)})
	switch {
	case err == nil:
		return errors.New("the master acknowledged a put without its replica")
	case errors.Is(err, silo.ErrMaybeStored):
		return nil
	}
	return err
}

func awaitReplica(ctx context.Context, check func() error) error {
	return observe.Await(ctx, replicaPatience, time.Millisecond, check)
}
