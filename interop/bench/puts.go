package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"path/filepath"
	"syscall"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/silo/silo/interop/rocketmq"
)

// A store is a running peer.
type store interface {
	// put returns the time from the first put until the last is readable.
	put(context.Context, rocketmq.Load) (time.Duration, error)
	readable(context.Context) (messages int64, err error)
	flush(context.Context) error
	close() error
}

// An entrant is a peer's store in one job.
type entrant struct {
	store
	peer, settings string
	stored         int // messages, whose keys are numbered from 0
}

// A putJob is a row of puts, and then the rows that go on with its stores.
// Every peer keeps one store throughout, so that its JIT stays warm.
type putJob struct {
	row                        string
	then                       []string
	sync                       bool // a put is acknowledged only once it is on disk
	bodyBytes, writers, queues int
	messages                   int // in one round
}

func (j putJob) rows() []string { return append([]string{j.row}, j.then...) }

func (j putJob) load(b *bench) rocketmq.Load {
	return part(newLoad(j.bodyBytes, j.writers, b.fewerQueues(j.queues)), 0, b.scaled(j.messages, j.writers))
}

// warmUp is enough puts for the JIT, and makes every queue.
func (j putJob) warmUp(b *bench) rocketmq.Load {
	load := j.load(b)
	load.Messages = b.scaled(250_000, load.Queues)
	if j.sync {
		// One writer waiting for the disk would take long to get the JIT going.
		load.Messages, load.Writers = b.scaled(30_000, load.Queues), 64
	}
	return load
}

// roundFor gives JetStream, which is much slower, about as many seconds as the others.
func (j putJob) roundFor(peer string, load rocketmq.Load) rocketmq.Load {
	if peer == jetStreamPeer && (!j.sync || load.Writers > 1) {
		load.Messages = max(load.Writers, load.Messages/16)
	}
	return load
}

func (j putJob) run(ctx context.Context, b *bench, dir string) (err error) {
	var entrants []*entrant
	for _, peer := range []string{rocketMQPeer, siloPeer, jetStreamPeer, barePeer} {
		if !b.runs(peer) || (peer == jetStreamPeer && !b.wants(j.row)) {
			continue
		}
		e, failure := j.enter(ctx, b, peer, filepath.Join(dir, peer))
		if failure != nil {
			return fmt.Errorf("%s: %w", peer, failure)
		}
		defer func() { err = errors.Join(err, e.close()) }()
		entrants = append(entrants, e)
	}

	load := j.load(b)
	if b.wants(j.row) {
		measured, err := takeTurns(ctx, b, entrants, func(e *entrant) (float64, error) {
			return e.round(ctx, j.roundFor(e.peer, load))
		})
		if err != nil {
			return err
		}
		if err := b.record(j.row, measured...); err != nil {
			return err
		}
	}
	for _, row := range j.then {
		if b.wants(row) {
			if err := followUps[row](ctx, b, entrants, load); err != nil {
				return fmt.Errorf("%s: %w", row, err)
			}
		}
	}
	return nil
}

// enter returns a store that is warmed up.
func (j putJob) enter(ctx context.Context, b *bench, peer, dir string) (e *entrant, err error) {
	log.Printf("%s: starting %s", j.row, peer)
	switch peer {
	case rocketMQPeer:
		return fastestRocketMQ(ctx, b, j, dir)
	case siloPeer:
		e, err = openSilo(ctx, dir, j.sync)
	case jetStreamPeer:
		e, err = openJetStream(ctx, dir, j.sync, jetstream.LimitsPolicy)
	default:
		return openBare(dir, j.sync)
	}
	if err != nil {
		return nil, err
	}
	if _, err := e.round(ctx, j.roundFor(peer, j.warmUp(b))); err != nil {
		return nil, errors.Join(err, e.close())
	}
	return e, nil
}

// A turnTaker is an entrant of any job.
type turnTaker interface {
	label() series // without values
	flush(context.Context) error
}

func (e *entrant) label() series { return series{Peer: e.peer, Settings: e.settings} }

// takeTurns alternates the peers, so that a slow spell hits them all.
func takeTurns[E turnTaker](ctx context.Context, b *bench, entrants []E, measure func(E) (float64, error)) ([]series, error) {
	all := make([]series, len(entrants))
	for i, e := range entrants {
		all[i] = e.label()
	}
	for round := range b.rounds {
		for turn := range entrants {
			i := (turn + round) % len(entrants)
			e := entrants[i]
			// Untimed, so that no peer pays for another's dirty pages.
			syscall.Sync()
			value, err := measure(e)
			if err = errors.Join(err, e.flush(ctx), ctx.Err()); err != nil {
				return nil, fmt.Errorf("%s: %w", all[i].Peer, err)
			}
			all[i].Values = append(all[i].Values, value)
		}
	}
	return all, nil
}

// round puts the load under new keys, and returns messages a second.
func (e *entrant) round(ctx context.Context, load rocketmq.Load) (float64, error) {
	load.First = e.stored
	elapsed, err := e.put(ctx, load)
	if err != nil {
		return 0, err
	}
	return perSecond(load.Messages, elapsed), e.count(ctx, load.Messages)
}

// count checks that the store has gained just so many messages.
func (e *entrant) count(ctx context.Context, more int) error {
	e.stored += more
	readable, err := e.readable(ctx)
	if err == nil && readable != int64(e.stored) {
		err = fmt.Errorf("%d messages are readable, want %d", readable, e.stored)
	}
	return err
}

// inWriters deals the numbers of a load's messages out to its writers.
func inWriters(load rocketmq.Load, put func(i int) error) error {
	var writers errgroup.Group
	for w := range load.Writers {
		writers.Go(func() error {
			for i := w; i < load.Messages; i += load.Writers {
				if err := put(i); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return writers.Wait()
}
