package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/interop/rocketmq"
)

const (
	jobsBehind = 1_000_000
	// killedJobs are the last of them, which are acknowledged between a clean start and the
	// SIGKILL. So both sizes have the same work left unfinished.
	killedJobs = 20_000
)

// A stuckJob holds the first job of a queue, and acknowledges those behind it. Each round
// has new stores.
type stuckJob struct{}

func (stuckJob) rows() []string { return []string{stuckOpenRow, stuckMemoryRow} }

func (stuckJob) run(ctx context.Context, b *bench, dir string) error {
	if !b.runs(siloPeer) {
		return nil
	}
	log.Printf("%s: starting %s", stuckOpenRow, siloPeer)
	// One queue, since only the jobs of its own queue are behind the stuck one.
	burst := part(newLoad(128, 1, 1), 0, b.scaled(killedJobs, 1))
	full := &stuckStore{restarter: restarter{peer: siloPeer}, behind: b.scaled(jobsBehind, 20)}
	tenth := &stuckStore{restarter: restarter{peer: tenthPeer}, behind: full.behind / 10}
	for range b.rounds {
		for _, s := range []*stuckStore{full, tenth} {
			s.settings, s.dir, s.start, s.burst = "FlushAsync", filepath.Join(dir, s.peer), restartSilo, burst
			if err := errors.Join(s.measure(ctx), os.RemoveAll(s.dir)); err != nil {
				return fmt.Errorf("%s: %w", s.peer, err)
			}
		}
	}
	return errors.Join(
		b.record(stuckOpenRow, full.times(full.afterKill), tenth.times(tenth.afterKill)),
		b.record(stuckMemoryRow, full.of(full.peakMiB...), tenth.of(tenth.peakMiB...)))
}

// A stuckStore is one size of a stuckJob, and its figures.
type stuckStore struct {
	restarter
	behind  int
	peakMiB []float64
}

// measure makes a store, and adds one figure of each kind.
func (s *stuckStore) measure(ctx context.Context) error {
	// The spare messages keep the workers busy until the kill.
	if err := s.fill(ctx, 1+s.behind+s.burst.Messages); err != nil {
		return err
	}
	_, err := s.holding(ctx, func(c child) error {
		peak, err := peakDuring([]int{c.cmd.Process.Pid}, func() error { return c.do("work", part(s.burst, 0, s.behind-s.burst.Messages)) })
		if err != nil {
			return err
		}
		s.peakMiB = append(s.peakMiB, peak)
		return c.Stop()
	})
	if err != nil {
		return err
	}
	syscall.Sync()
	if _, err := s.holding(ctx, func(c child) error { return c.do("floodWork", s.burst) }); err != nil {
		return err
	}
	opened, err := s.holding(ctx, func(c child) error {
		answer, err := c.call(request{Op: "lag"})
		if most := int64(s.acknowledged - s.behind); err == nil && answer.Messages > most {
			err = fmt.Errorf("the lag is %d after the kill, but only %d jobs were not acknowledged", answer.Messages, most)
		}
		return err
	})
	s.afterKill = append(s.afterKill, opened)
	return err
}

// holding calls use with a new process that holds the stuck job, and then kills the process.
func (s *stuckStore) holding(ctx context.Context, use func(child) error) (opening, error) {
	p, opened, err := s.open(ctx)
	if err != nil {
		return opened, err
	}
	defer p.Kill()
	c := p.(child)
	if err := c.do("hold", s.burst); err != nil {
		return opened, err
	}
	return opened, use(c)
}

// The rest runs in the child.

// hold takes the queue's first message, and extends its lease beyond the life of the process.
func (s siloStore) hold(ctx context.Context, load rocketmq.Load) error {
	for job, err := range s.Receive(ctx, group, load.Topic, nil) {
		if err != nil {
			return err
		}
		if job.QueueOffset != 0 || job.Queue != (silo.Queue{Topic: load.Topic}) {
			return fmt.Errorf("the first job is at offset %d of %v, so it is not the stuck one", job.QueueOffset, job.Queue)
		}
		return job.Extend(ctx, time.Hour)
	}
	return errors.New("the receiver ended without a job")
}

// floodWork returns once load.Messages have been acknowledged. The workers go on for as
// many again, so that a kill meets them at work.
func (s siloStore) floodWork(ctx context.Context, load rocketmq.Load) error {
	reached := make(chan error, 2) // the first counts
	var acknowledged atomic.Int64
	go func() {
		reached <- s.acknowledge(ctx, part(load, 0, 2*load.Messages), func() {
			if acknowledged.Add(1) == int64(load.Messages) {
				reached <- nil
			}
		})
	}()
	return <-reached
}
