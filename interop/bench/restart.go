package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/silo/silo/interop/rocketmq"
)

const (
	restartBodyBytes = 1024
	restartMessages  = 3 << 30 / (restartBodyBytes + recordOverhead)
	// burstMessages are put at full speed before each SIGKILL. They fit in a
	// tenth of the data, so that both sizes have the same work left unfinished.
	burstMessages = 250_000
)

// A process is a store that can be killed.
type process interface {
	put(context.Context, rocketmq.Load) (time.Duration, error)
	readable(context.Context) (messages int64, err error)
	Flood(rocketmq.Load) error
	Stop() error
	Kill()
}

// An opening is what it took to open a store, put a message and get it.
type opening struct {
	Elapsed time.Duration
	MiB     float64 // of anonymous memory; Silo only
}

// A restartJob opens a filled store again and again, each time in a new process.
type restartJob struct {
	killRow, cleanRow string
	queues            int
	shared            bool // its stores also serve the rows of growth and scans
}

func (j restartJob) rows() []string {
	if j.shared {
		return []string{j.killRow, j.cleanRow, growthOpenRow, growthMemoryRow, verifyRow, adoptRow}
	}
	return []string{j.killRow, j.cleanRow}
}

func (j restartJob) run(ctx context.Context, b *bench, dir string) error {
	load := part(newLoad(restartBodyBytes, 1, b.fewerQueues(j.queues)), 0, b.scaled(burstMessages, 1))
	if b.runs(siloPeer) {
		r := &restarter{peer: siloPeer, settings: "FlushAsync", start: restartSilo, dir: filepath.Join(dir, siloPeer), burst: load}
		if err := j.runSilo(ctx, b, r); err != nil {
			return fmt.Errorf("%s: %w", r.peer, err)
		}
	}
	adopts := j.shared && b.wants(adoptRow) && b.runs(siloPeer)
	if !b.runs(rocketMQPeer) || (!adopts && !b.wants(j.killRow, j.cleanRow)) {
		return nil
	}
	r := &restarter{peer: rocketMQPeer, settings: describe(mapped.config(false)), start: restartRocketMQ, dir: filepath.Join(dir, rocketMQPeer), burst: load}
	if err := j.measure(ctx, b, r, b.wants(j.killRow)); err != nil {
		return fmt.Errorf("%s: %w", r.peer, err)
	}
	if !adopts {
		return nil
	}
	if b.wants(j.killRow) {
		// A kill can lose keys from RocketMQ's index, and the rounds must find nothing to
		// repair.
		if err := os.RemoveAll(r.dir); err != nil {
			return err
		} else if err := r.fill(ctx, b.scaled(restartMessages, 1)); err != nil {
			return fmt.Errorf("%s: %w", r.peer, err)
		}
	}
	return measureAdoption(ctx, b, siloPeer, r.dir)
}

func (j restartJob) runSilo(ctx context.Context, b *bench, r *restarter) error {
	grows := j.shared && b.wants(growthOpenRow, growthMemoryRow)
	standsIn := j.shared && b.wants(adoptRow) && !b.runs(rocketMQPeer)
	verifies := j.shared && b.wants(verifyRow)
	if !grows && !standsIn && !verifies && !b.wants(j.killRow, j.cleanRow) {
		return nil
	}
	err := j.measure(ctx, b, r, grows || b.wants(j.killRow))
	if err == nil && verifies {
		err = measureVerify(ctx, b, r.dir)
	}
	if err == nil && standsIn {
		err = measureAdoption(ctx, b, ownFilesPeer, r.dir)
	}
	if err = errors.Join(err, os.RemoveAll(r.dir)); err != nil || !grows {
		return err
	}
	return measureGrowth(ctx, b, r)
}

// measure leaves the store filled and cleanly stopped.
func (j restartJob) measure(ctx context.Context, b *bench, r *restarter, kills bool) error {
	log.Printf("%s: filling %s", j.killRow, r.peer)
	messages := b.scaled(restartMessages, 1)
	if kills {
		// The middle round is the one at the stated size.
		messages = max(messages/2, messages-(b.rounds+1)/2*r.burst.Messages)
	}
	if err := r.fill(ctx, messages); err != nil || (!kills && !b.wants(j.cleanRow)) {
		return err
	}
	for range b.rounds {
		if err := r.round(ctx, kills); err != nil {
			return err
		}
	}
	if err := b.record(j.cleanRow, r.times(r.afterStop)); err != nil || !kills {
		return err
	}
	return b.record(j.killRow, r.times(r.afterKill))
}

// measureGrowth compares the openings of full with those of a tenth of its data, in a new store each round.
func measureGrowth(ctx context.Context, b *bench, full *restarter) error {
	tenth := &restarter{peer: tenthPeer, settings: full.settings, start: full.start, dir: full.dir, burst: full.burst}
	for range b.rounds {
		err := tenth.fill(ctx, b.scaled(restartMessages/10-burstMessages, 1))
		if err == nil {
			err = tenth.round(ctx, true)
		}
		if err = errors.Join(err, os.RemoveAll(tenth.dir)); err != nil {
			return err
		}
	}
	if err := b.record(growthOpenRow, full.times(full.afterKill), tenth.times(tenth.afterKill)); err != nil {
		return err
	}
	if b.wants(growthMemoryRow) && full.afterKill[0].MiB == 0 {
		return errors.New("memory is measured on Linux only")
	}
	memory := func(o opening) float64 { return o.MiB }
	return b.record(growthMemoryRow, full.series(full.afterKill, memory), tenth.series(tenth.afterKill, memory))
}

// A restarter is one peer's directory, and the openings that it has had.
type restarter struct {
	peer, settings, dir string
	start               func(ctx context.Context, dir string, first rocketmq.Load) (process, opening, error)
	burst               rocketmq.Load

	acknowledged         int
	afterStop, afterKill []opening
}

// open fails if an acknowledged message is missing.
func (r *restarter) open(ctx context.Context) (process, opening, error) {
	p, opened, err := r.start(ctx, r.dir, part(r.burst, r.acknowledged, 1))
	if err != nil {
		return nil, opened, err
	}
	r.acknowledged++
	readable, err := p.readable(ctx)
	if err == nil && readable < int64(r.acknowledged) {
		err = fmt.Errorf("%d messages are readable, but %d were acknowledged", readable, r.acknowledged)
	}
	if err != nil {
		p.Kill()
	}
	r.acknowledged = int(readable)
	return p, opened, err
}

// fill makes a new store.
func (r *restarter) fill(ctx context.Context, messages int) error {
	r.acknowledged = 0
	p, _, err := r.open(ctx)
	if err != nil {
		return err
	}
	defer p.Kill()
	if err := r.fillUp(ctx, p, messages); err != nil {
		return err
	}
	return p.Stop()
}

// fillUp puts messages until the store has that many.
func (r *restarter) fillUp(ctx context.Context, p process, messages int) error {
	for r.acknowledged < messages {
		step := part(r.burst, r.acknowledged, min(fillStep, messages-r.acknowledged))
		if _, err := p.put(ctx, step); err != nil {
			return err
		}
		r.acknowledged += step.Messages
	}
	return nil
}

// round goes from one clean stop to the next.
func (r *restarter) round(ctx context.Context, kill bool) error {
	syscall.Sync()
	p, opened, err := r.open(ctx)
	if err != nil {
		return err
	}
	r.afterStop = append(r.afterStop, opened)
	if kill {
		err := p.Flood(part(r.burst, r.acknowledged, r.burst.Messages))
		p.Kill()
		if err != nil {
			return err
		}
		r.acknowledged += r.burst.Messages
		if p, opened, err = r.open(ctx); err != nil {
			return err
		}
		r.afterKill = append(r.afterKill, opened)
	}
	return p.Stop()
}

func (r *restarter) of(values ...float64) series {
	return series{Peer: r.peer, Settings: r.settings, Values: values}
}

func (r *restarter) times(openings []opening) series {
	return r.series(openings, func(o opening) float64 { return o.Elapsed.Seconds() * 1000 })
}

func (r *restarter) series(openings []opening, value func(opening) float64) series {
	s := r.of()
	for _, o := range openings {
		s.Values = append(s.Values, value(o))
	}
	return s
}
