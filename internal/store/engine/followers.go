package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/store/lease"
	"github.com/silo/silo/internal/store/pop"
	"github.com/silo/silo/internal/store/recovery"
	"github.com/silo/silo/internal/store/replay"
	"github.com/silo/silo/internal/store/timer"
)

// Timers and leases have state in every role, which package replay keeps equal to the log.
// A read-only store loads it only when it is asked for.

func (e *Engine) assembleFollowers(plan *recovery.Plan, snapshots replay.Snapshots) {
	store := &replay.Store{
		Fetcher: e.fetcher, Dir: e.dir, Dispatcher: e.dispatcher, State: e.State, Now: e.now, Logger: e.options.Logger, Snapshots: snapshots,
	}
	e.timers = timer.New(store, plan.Timers, func(ctx context.Context, key string) ([]record.Span, error) {
		spans, _, err := e.find(ctx, Search{Topic: record.TimerTopic, Key: key})
		return spans, err
	})
	e.leases = lease.New(lease.Config{Store: store, Offsets: e.groups, Timers: e.timers, Crashed: plan.Exit == recovery.ExitCrashed, Acknowledge: e.acknowledge})
	e.handsBack = !plan.TimersInRocksDB
}

func (e *Engine) followers() []*replay.Follower {
	return []*replay.Follower{e.timers.Follower(), e.leases.Follower()}
}

func (e *Engine) loadFollowers(ctx context.Context) error {
	if err := e.timers.Refresh(ctx); err != nil {
		return fmt.Errorf("loading the timers: %w", err)
	}
	if err := e.leases.Refresh(ctx); err != nil {
		return fmt.Errorf("loading the leases: %w", err)
	}
	e.loaded = true
	return nil
}

// refreshFollowers is the periodic task that bounds how much of the log a start must read.
func (e *Engine) refreshFollowers() error {
	err := errors.Join(e.timers.Refresh(e.lifetime), e.leases.Refresh(e.lifetime))
	for _, f := range e.followers() {
		err = errors.Join(err, f.Save(e.lifetime))
	}
	return err
}

func (e *Engine) closeFollowers() error {
	if !e.loaded {
		return nil
	}
	if e.State().Sharing.Role != checkpoint.Replica && e.dispatcher.Confirmed() < e.Appended() {
		// Their state stems from records that may be cut. The next opening reads the log instead.
		for _, f := range e.followers() {
			f.Abandon()
		}
		return nil
	}
	err := pop.Service{Leases: e.leases}.HandBack()
	if err != nil {
		err = fmt.Errorf("listing the retry topics for RocketMQ: %w", err)
	}
	// Leases come before timers, because a retry can add a timer.
	err = errors.Join(err, e.leases.Close())
	if timersErr := e.timers.Close(e.handsBack); timersErr != nil {
		err = errors.Join(err, fmt.Errorf("saving the timers for RocketMQ: %w", timersErr))
	}
	return err
}
