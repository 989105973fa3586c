package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/interop/rocketmq"
)

const (
	waitingTimers = 10_000_000
	waitingSpan   = 30 * 24 * time.Hour
	// killedTimers are put at full speed before each SIGKILL. They fit in a hundredth of
	// the timers, so that both sizes have the same work left unfinished.
	killedTimers = 50_000
	// runMillis is how long memory is watched after the last put.
	runMillis = 5000
	// firstTopic gets the plain message of each opening.
	firstTopic = "first"
)

var timerQueue = silo.Queue{Topic: "rmq_sys_wheel_timer"}

// A waitingJob measures what timers cost while they wait. It fills the large store only once.
type waitingJob struct{}

func (waitingJob) rows() []string { return []string{timerMemoryRow, timerOpenRow, timerCloseRow} }

func (waitingJob) run(ctx context.Context, b *bench, dir string) error {
	if !b.runs(siloPeer) {
		return nil
	}
	log.Printf("%s: filling %s", timerMemoryRow, siloPeer)
	full := newTimerRestarter(b, siloPeer, dir)
	peak, err := full.fillWatching(ctx, b.scaled(waitingTimers, 1), time.Duration(b.scaled(runMillis, 1))*time.Millisecond)
	if err != nil {
		return err
	}
	if err := b.record(timerMemoryRow, full.of(peak)); err != nil || !b.wants(timerOpenRow, timerCloseRow) {
		return err
	}

	// The first Close is left out, since it also syncs what the fill has left in the page cache.
	full.closeMillis = nil
	hundredth := newTimerRestarter(b, hundredthPeer, dir)
	for range b.rounds {
		if err := full.round(ctx, true); err != nil {
			return err
		}
		err := hundredth.fill(ctx, b.scaled(waitingTimers/100-killedTimers, 1))
		if err == nil {
			err = hundredth.round(ctx, true)
		}
		if err = errors.Join(err, os.RemoveAll(hundredth.dir)); err != nil {
			return fmt.Errorf("%s: %w", hundredthPeer, err)
		}
	}
	return errors.Join(
		b.record(timerOpenRow, full.times(full.afterKill), hundredth.times(hundredth.afterKill)),
		b.record(timerCloseRow, full.of(full.closeMillis...)))
}

// A timerRestarter is a restarter whose messages are timers, except for the first of each opening.
type timerRestarter struct {
	restarter
	closeMillis []float64
}

func newTimerRestarter(b *bench, peer, dir string) *timerRestarter {
	r := &timerRestarter{restarter: restarter{
		peer: peer, settings: "FlushAsync", dir: filepath.Join(dir, peer),
		burst: part(newLoad(timerBodyBytes, 1, 64), 0, b.scaled(killedTimers, 1)),
	}}
	r.start = func(ctx context.Context, dir string, first rocketmq.Load) (process, opening, error) {
		first.Topic = firstTopic
		c, opened, err := startChild(ctx, dir, first)
		return timerChild{c, r}, opened, err
	}
	return r
}

// fillWatching is fill. It returns the most anonymous memory that the process held while
// it put the timers, and then ran for a while.
func (r *timerRestarter) fillWatching(ctx context.Context, timers int, run time.Duration) (peakMiB float64, err error) {
	p, _, err := r.open(ctx)
	if err != nil {
		return 0, err
	}
	defer p.Kill()
	peakMiB, err = peakDuring([]int{p.(timerChild).cmd.Process.Pid}, func() error {
		if err := r.fillUp(ctx, p, r.acknowledged+timers); err != nil {
			return err
		}
		time.Sleep(run)
		return nil
	})
	if err != nil {
		return 0, err
	}
	return peakMiB, p.Stop()
}

// A timerChild is the process of a timerRestarter.
type timerChild struct {
	child
	owner *timerRestarter
}

func (c timerChild) put(_ context.Context, load rocketmq.Load) (time.Duration, error) {
	start := time.Now()
	err := c.do("putWaiting", load)
	return time.Since(start), err
}

func (c timerChild) Flood(load rocketmq.Load) error { return c.do("floodWaiting", load) }

func (c timerChild) readable(context.Context) (int64, error) {
	answer, err := c.call(request{Op: "countWaiting", Load: c.owner.burst})
	return answer.Messages, err
}

func (c timerChild) Stop() error {
	defer c.Kill()
	start := time.Now()
	err := c.do("stop", rocketmq.Load{})
	c.owner.closeMillis = append(c.owner.closeMillis, time.Since(start).Seconds()*1000)
	return err
}

// The rest runs in the child.

// waitingPutter returns a function that puts a load's timers. Each is due at least a second
// after its put, so that none bypasses the timer queue, and a few fire during the run.
func (s siloStore) waitingPutter(ctx context.Context, load rocketmq.Load) func(i int) error {
	body := randomBytes(load.BodyBytes)
	return func(i int) error {
		due := dueTimes{After: time.Now().Add(time.Second).UnixMilli(), Span: waitingSpan.Milliseconds()}
		return s.putTimer(ctx, load, i, body, due.of(load.First+i))
	}
}

// countWaiting returns how many timers and first messages have been put. It fails if a
// timer neither waits nor has fired.
func (s siloStore) countWaiting(ctx context.Context, load rocketmq.Load) (int64, error) {
	// In this order, a timer that fires meanwhile is counted twice rather than missed.
	put, waiting := int64(s.Range(timerQueue).Max), s.Stats().Timers
	fired, err := s.fired(ctx, load)
	if err == nil && waiting+fired < put {
		err = fmt.Errorf("of %d timers, %d wait and %d have fired", put, waiting, fired)
	}
	return put + int64(s.Range(silo.Queue{Topic: firstTopic}).Max), err
}
