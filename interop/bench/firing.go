package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"path/filepath"
	"time"

	"github.com/silo/silo/interop/rocketmq"
)

const (
	timerBodyBytes = 128
	burstTimers    = 1_000_000
	warmUpTimers   = 200_000
	// latenessMillis is the length of a round at light load, which has a timer in each millisecond.
	latenessMillis = 3000
	// firstIntake is a guess at the time that a cold store needs to take in one timer.
	firstIntake = 25 * time.Microsecond
	intakeTries = 3
)

// dueTimes scatters timers evenly over the Span milliseconds that follow After, which is
// in Unix milliseconds.
type dueTimes struct {
	After int64 `json:"after"`
	Span  int64 `json:"span"`
}

// of returns the due time of the timer whose key has that number.
func (d dueTimes) of(number int) time.Time {
	return time.UnixMilli(d.After + 1 + int64(number)*rocketmq.KeyStride%d.Span)
}

// A timerStore is a running peer that has timers. A load's topic must hold load.First
// messages before its timers fire.
type timerStore interface {
	// putTimers returns once the store has put the timers in its index or wheel.
	putTimers(context.Context, rocketmq.Load, dueTimes) error
	// fired counts the readable messages of the load's topic.
	fired(context.Context, rocketmq.Load) (int64, error)
	// awaitFired returns the time from due.After until all the timers are readable.
	awaitFired(context.Context, rocketmq.Load, dueTimes) (time.Duration, error)
	// lateness reads the timers of a load with one queue as they fire. It returns the
	// 99th percentile of the times since they were due, and fails if one is early.
	lateness(context.Context, rocketmq.Load, dueTimes) (time.Duration, error)
	flush(context.Context) error
	close() error
}

// A timerEntrant is a peer's store in a firingJob.
type timerEntrant struct {
	timerStore
	peer, settings string
	slot           time.Duration  // due times begin with one of its slots
	intake         time.Duration  // for each timer, in the last round
	stored         map[string]int // by topic
}

func (e *timerEntrant) label() series { return series{Peer: e.peer, Settings: e.settings} }

// A firingJob measures how fast and how late timers fire. Every peer keeps one store
// throughout, so that its JIT stays warm.
type firingJob struct{}

func (firingJob) rows() []string { return []string{burstRow, latenessRow} }

func (firingJob) run(ctx context.Context, b *bench, dir string) (err error) {
	burst, burstSpan := newLoad(timerBodyBytes, 1, 64), min(b.scaled(1000, 1), 1000)
	opens := map[string]func(context.Context, string) (*timerEntrant, error){siloPeer: openSiloTimers, rocketMQPeer: openRocketMQTimers}
	var entrants []*timerEntrant
	for _, peer := range []string{rocketMQPeer, siloPeer} {
		if !b.runs(peer) {
			continue
		}
		log.Printf("%s: starting %s", burstRow, peer)
		e, failure := opens[peer](ctx, filepath.Join(dir, peer))
		if failure != nil {
			return fmt.Errorf("%s: %w", peer, failure)
		}
		defer func() { err = errors.Join(err, e.close()) }()
		e.intake, e.stored = firstIntake, map[string]int{}
		if _, _, err := e.try(ctx, part(burst, 0, b.scaled(warmUpTimers, 1)), burstSpan, e.awaitFired); err != nil {
			return fmt.Errorf("%s: %w", peer, err)
		}
		entrants = append(entrants, e)
	}

	if b.wants(burstRow) {
		burst.Messages = b.scaled(burstTimers, 1)
		measured, err := takeTurns(ctx, b, entrants, func(e *timerEntrant) (float64, error) {
			elapsed, err := e.round(ctx, burst, burstSpan, e.awaitFired)
			return perSecond(burst.Messages, elapsed), err
		})
		if err != nil {
			return err
		}
		if err := b.record(burstRow, measured...); err != nil {
			return err
		}
	}
	if !b.wants(latenessRow) {
		return nil
	}
	light := part(newLoad(timerBodyBytes, 1, 1), 0, b.scaled(latenessMillis, 1))
	light.Topic += "-light"
	measured, err := takeTurns(ctx, b, entrants, func(e *timerEntrant) (float64, error) {
		late, err := e.round(ctx, light, light.Messages, e.lateness)
		return late.Seconds() * 1000, err
	})
	if err != nil {
		return err
	}
	return b.record(latenessRow, measured...)
}

// A watch waits for timers to fire, and returns a figure.
type watch func(context.Context, rocketmq.Load, dueTimes) (time.Duration, error)

// round returns the figure of the first try whose timers were taken in before any was due.
func (e *timerEntrant) round(ctx context.Context, load rocketmq.Load, spanMillis int, measure watch) (time.Duration, error) {
	for range intakeTries {
		result, inTime, err := e.try(ctx, load, spanMillis, measure)
		if inTime || err != nil {
			return result, err
		}
		log.Printf("%s took in its timers too late, so the round is repeated with more time", e.peer)
	}
	return 0, fmt.Errorf("the timers were due before they were taken in, %d times; use an idle machine", intakeTries)
}

// try puts timers that are due soon after it expects them to be taken in, and checks that
// just so many fire.
func (e *timerEntrant) try(ctx context.Context, load rocketmq.Load, spanMillis int, measure watch) (result time.Duration, inTime bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*callTimeout)
	defer cancel()
	load.First = e.stored[load.Topic]
	e.stored[load.Topic] += load.Messages

	start := time.Now()
	lead := e.intake*time.Duration(load.Messages)*3/2 + 300*time.Millisecond
	after := start.Add(lead + e.slot).Truncate(e.slot)
	due := dueTimes{After: after.UnixMilli(), Span: int64(spanMillis)}
	if err := e.putTimers(ctx, load, due); err != nil {
		return 0, false, err
	}
	e.intake, inTime = time.Since(start)/time.Duration(load.Messages), time.Now().Before(after)
	log.Printf("%s took in %d timers in %.1f s, and they are due in %.1f s", e.peer, load.Messages, time.Since(start).Seconds(), time.Until(after).Seconds())

	// The wait is spent here, so that it does not count towards the timeout of a call to the JVM.
	select {
	case <-time.After(time.Until(after) - 100*time.Millisecond):
	case <-ctx.Done():
		return 0, false, ctx.Err()
	}
	if result, err = measure(ctx, load, due); err != nil {
		return 0, false, err
	}
	fired, err := e.fired(ctx, load)
	if want := int64(e.stored[load.Topic]); err == nil && fired != want {
		err = fmt.Errorf("%d timers have fired, want %d", fired, want)
	}
	return result, inTime, err
}
