package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/silo/silo"
	"github.com/silo/silo/interop/rocketmq"
)

const (
	group   = "workers"
	workers = 64
	// leaseTime is long enough that no job comes twice.
	leaseTime = callTimeout
)

// pullBatches are the sizes that JetStream's consumer tries.
var pullBatches = []int{64, 256, 1024, 4096}

// A receiver is a store whose messages are acknowledged one by one.
type receiver interface {
	// work returns how long the workers take to receive load.Messages, and to have each
	// acknowledgement confirmed.
	work(ctx context.Context, load rocketmq.Load) (time.Duration, error)
	// lag counts the messages that have not been acknowledged.
	lag(context.Context) (int64, error)
}

// A receiveJob works off a backlog.
//
// JetStream runs twice. A work-queue stream confirms an acknowledgement after it has
// written the message's removal, and with SyncAlways synced it, which is as durable as
// Silo. A stream with the default retention confirms from memory in both modes.
type receiveJob struct {
	row      string
	sync     bool
	messages int // in one round
}

func (j receiveJob) rows() []string { return []string{j.row} }

func (j receiveJob) run(ctx context.Context, b *bench, dir string) (err error) {
	var entrants []*entrant
	for _, peer := range []string{siloPeer, jetStreamPeer, limitsPeer} {
		program, _, _ := strings.Cut(peer, "-")
		if !b.runs(program) {
			continue
		}
		log.Printf("%s: starting %s", j.row, peer)
		e, failure := j.open(ctx, peer, filepath.Join(dir, peer))
		if failure != nil {
			return fmt.Errorf("%s: %w", peer, failure)
		}
		defer func() { err = errors.Join(err, e.close()) }()
		if err := j.warmUp(ctx, b, e); err != nil {
			return fmt.Errorf("%s: %w", peer, err)
		}
		entrants = append(entrants, e)
	}
	measured, err := takeTurns(ctx, b, entrants, func(e *entrant) (float64, error) { return e.workOff(ctx, j.load(b, e.peer, 1)) })
	if err != nil {
		return err
	}
	return b.record(j.row, measured...)
}

func (j receiveJob) open(ctx context.Context, peer, dir string) (*entrant, error) {
	if peer == siloPeer {
		return openSilo(ctx, dir, j.sync)
	}
	retention := jetstream.WorkQueuePolicy
	if peer == limitsPeer {
		retention = jetstream.LimitsPolicy
	}
	e, err := openJetStream(ctx, dir, j.sync, retention)
	if err != nil {
		return nil, err
	}
	e.peer, e.settings = peer, e.settings+" retention="+retention.String()
	return e, nil
}

// load returns a fraction of a round. JetStream gets fewer messages, since it is slow to fill.
func (j receiveJob) load(b *bench, peer string, fraction int) rocketmq.Load {
	if peer != siloPeer {
		fraction *= 8
	}
	return part(newLoad(1024, workers, 64), 0, b.scaled(j.messages/fraction, workers))
}

// warmUp also finds JetStream's fastest batch size.
func (j receiveJob) warmUp(ctx context.Context, b *bench, e *entrant) error {
	load := j.load(b, e.peer, 2)
	s, pulls := e.store.(*jetStreamStore)
	if !pulls {
		_, err := e.workOff(ctx, load)
		return err
	}
	var trials []string
	best, bestRate := 0, 0.0
	for _, s.pullBatch = range pullBatches {
		rate, err := e.workOff(ctx, load)
		if err != nil {
			return err
		}
		trials = append(trials, fmt.Sprintf("%d %s/s", s.pullBatch, figure(rate)))
		if rate > bestRate {
			best, bestRate = s.pullBatch, rate
		}
	}
	s.pullBatch = best
	e.settings += fmt.Sprintf(" batch=%d; trials: %s", best, strings.Join(trials, ", "))
	return nil
}

// workOff puts the load, untimed, and returns how many messages a second the workers finish.
func (e *entrant) workOff(ctx context.Context, load rocketmq.Load) (float64, error) {
	load.First = e.stored
	e.stored += load.Messages
	if _, err := e.put(ctx, load); err != nil {
		return 0, err
	}
	if err := e.flush(ctx); err != nil {
		return 0, err
	}
	syscall.Sync()
	runtime.GC()

	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	r := e.store.(receiver)
	elapsed, err := r.work(ctx, load)
	if err != nil {
		return 0, err
	}
	lag, err := r.lag(ctx)
	if err == nil && lag != 0 {
		err = fmt.Errorf("%d messages are not acknowledged after the round", lag)
	}
	return perSecond(load.Messages, elapsed), err
}

// inWorkers shares n messages out. A worker takes a message each time that claim returns true.
func inWorkers(ctx context.Context, n int, worker func(ctx context.Context, claim func() bool) error) error {
	var claimed atomic.Int64
	all, ctx := errgroup.WithContext(ctx)
	for range workers {
		all.Go(func() error { return worker(ctx, func() bool { return claimed.Add(1) <= int64(n) }) })
	}
	return all.Wait()
}

func (s siloStore) work(ctx context.Context, load rocketmq.Load) (time.Duration, error) {
	start := time.Now()
	err := s.acknowledge(ctx, load, func() {})
	return time.Since(start), err
}

// acknowledge calls done after each Ack.
func (s siloStore) acknowledge(ctx context.Context, load rocketmq.Load, done func()) error {
	return inWorkers(ctx, load.Messages, func(ctx context.Context, claim func() bool) error {
		if !claim() {
			return nil
		}
		for job, err := range s.Receive(ctx, group, load.Topic, &silo.ReceiveOptions{Lease: leaseTime}) {
			if err != nil {
				return err
			}
			if len(job.Body) != load.BodyBytes {
				return fmt.Errorf("a body has %d bytes, want %d", len(job.Body), load.BodyBytes)
			}
			if err := job.Ack(ctx); err != nil {
				return err
			}
			done()
			if !claim() {
				break
			}
		}
		return nil
	})
}

func (s siloStore) lag(ctx context.Context) (messages int64, err error) {
	positions, err := s.Positions(ctx)
	for _, p := range positions {
		messages += p.Lag
	}
	return messages, err
}

// work has one subscription pull batches ahead of the workers, so that none waits for a fetch.
func (s *jetStreamStore) work(ctx context.Context, load rocketmq.Load) (time.Duration, error) {
	consumer, err := s.stream.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{
		Durable: group, AckPolicy: jetstream.AckExplicitPolicy, AckWait: leaseTime, MaxAckPending: -1,
	})
	if err != nil {
		return 0, err
	}
	ctx, cancel := context.WithCancel(ctx)
	jobs := make(chan jetstream.Msg, workers)
	start := time.Now()
	pulling, err := consumer.Consume(func(m jetstream.Msg) {
		select {
		case jobs <- m:
		case <-ctx.Done():
		}
	}, jetstream.PullMaxMessages(s.pullBatch))
	if err != nil {
		cancel()
		return 0, err
	}
	err = inWorkers(ctx, load.Messages, func(ctx context.Context, claim func() bool) error {
		for claim() {
			select {
			case m := <-jobs:
				if len(m.Data()) != load.BodyBytes {
					return fmt.Errorf("a body has %d bytes, want %d", len(m.Data()), load.BodyBytes)
				}
				if err := m.DoubleAck(ctx); err != nil {
					return err
				}
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return nil
	})
	elapsed := time.Since(start)

	// The subscription must be gone before the next round's puts, or it would be sent them.
	cancel()
	closed := pulling.Closed()
	pulling.Stop()
	<-closed
	return elapsed, errors.Join(err, s.conn.Flush())
}

func (s *jetStreamStore) lag(ctx context.Context) (int64, error) {
	consumer, err := s.stream.Consumer(ctx, group)
	if err != nil {
		return 0, err
	}
	info := consumer.CachedInfo()
	return int64(info.NumPending) + int64(info.NumAckPending), nil
}
