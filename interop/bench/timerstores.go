package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/interop/rocketmq"
)

// This file has the two timerStores. Silo's is the twin of BenchTimers.java.

const pollInterval = time.Millisecond

func openSiloTimers(ctx context.Context, dir string) (*timerEntrant, error) {
	e, err := openSilo(ctx, dir, false)
	if err != nil {
		return nil, err
	}
	return &timerEntrant{timerStore: e.store.(siloStore), peer: e.peer, settings: e.settings, slot: time.Millisecond}, nil
}

func (s siloStore) putTimer(ctx context.Context, load rocketmq.Load, i int, body []byte, due time.Time) error {
	m := message(load, i, []string{key(load.First + i)}, body)
	m.DeliverAt = due
	_, err := s.Put(ctx, m)
	return err
}

func (s siloStore) putTimers(ctx context.Context, load rocketmq.Load, due dueTimes) error {
	body := randomBytes(load.BodyBytes)
	for i := range load.Messages {
		if err := s.putTimer(ctx, load, i, body, due.of(load.First+i)); err != nil {
			return err
		}
	}
	// Waiting brings the index up to date before it yields.
	for _, err := range s.Waiting(ctx, nil) {
		return err
	}
	return nil
}

func (s siloStore) fired(_ context.Context, load rocketmq.Load) (messages int64, err error) {
	for id := range load.Queues {
		messages += int64(s.Range(silo.Queue{Topic: load.Topic, ID: id}).Max)
	}
	return messages, nil
}

func (s siloStore) awaitFired(ctx context.Context, load rocketmq.Load, due dueTimes) (time.Duration, error) {
	for want := int64(load.First + load.Messages); ; time.Sleep(pollInterval) {
		fired, err := s.fired(ctx, load)
		if fired >= want || err != nil {
			return time.Since(time.UnixMilli(due.After)), err
		}
		if ctx.Err() != nil {
			return 0, fmt.Errorf("%d timers have not fired: %w", want-fired, ctx.Err())
		}
	}
}

func (s siloStore) lateness(ctx context.Context, load rocketmq.Load, due dueTimes) (time.Duration, error) {
	late := make([]time.Duration, 0, load.Messages)
	for r, err := range s.Follow(ctx, silo.Queue{Topic: load.Topic}, silo.QueueOffset(load.First)) {
		if err != nil {
			return 0, err
		}
		number, err := strconv.Atoi(strings.TrimPrefix(strings.Join(r.Keys(), " "), "key-"))
		if err != nil {
			return 0, err
		}
		late = append(late, time.Since(due.of(number)))
		if len(late) == load.Messages {
			break
		}
	}
	slices.Sort(late)
	if late[0] < 0 {
		return 0, fmt.Errorf("a timer fired %v early", -late[0])
	}
	return late[len(late)*99/100], nil
}

// timerJVM has the heap of RocketMQ's own start script, because its timer store keeps
// every message of a second in memory until the last has fired.
var timerJVM = []string{"-Xms8g", "-Xmx8g", "-XX:+UseParallelGC", "-XX:+AlwaysPreTouch"}

// The context of rocketMQTimers' JVM is the one that opened it.
type rocketMQTimers struct{ *remote }

func openRocketMQTimers(ctx context.Context, dir string) (_ *timerEntrant, err error) {
	if dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	config := mapped.config(false)
	config.JVMFlags = timerJVM
	home := dir + "-home"
	if err := os.Mkdir(home, 0o755); err != nil {
		return nil, err
	}
	cmd, err := rocketmq.Command(ctx, config.Version, home, config.JVMFlags, "silo.BenchTimers")
	if err != nil {
		return nil, err
	}
	var s rocketMQTimers
	if s.remote, err = startRemote(cmd); err != nil {
		return nil, err
	}
	if _, err := s.call(request{Op: "open", Dir: dir, Settings: config.Settings}); err != nil {
		return nil, errors.Join(err, s.close())
	}
	return &timerEntrant{timerStore: s, peer: rocketMQPeer, settings: describe(config), slot: time.Second}, nil
}

func (s rocketMQTimers) putTimers(_ context.Context, load rocketmq.Load, due dueTimes) error {
	_, err := s.call(request{Op: "putTimers", Load: load, Due: due})
	return err
}

func (s rocketMQTimers) fired(_ context.Context, load rocketmq.Load) (int64, error) {
	answer, err := s.call(request{Op: "fired", Load: load})
	return answer.Messages, err
}

func (s rocketMQTimers) awaitFired(_ context.Context, load rocketmq.Load, due dueTimes) (time.Duration, error) {
	answer, err := s.call(request{Op: "awaitFired", Load: load, Due: due})
	return answer.Elapsed, err
}

func (s rocketMQTimers) lateness(_ context.Context, load rocketmq.Load, due dueTimes) (time.Duration, error) {
	answer, err := s.call(request{Op: "lateness", Load: load, Due: due})
	return answer.Elapsed, err
}

func (s rocketMQTimers) flush(context.Context) error {
	_, err := s.call(request{Op: "flush"})
	return err
}

func (s rocketMQTimers) close() error {
	s.Kill() // a clean stop sleeps for seconds
	return nil
}
