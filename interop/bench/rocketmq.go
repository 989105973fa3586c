package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/silo/silo/interop/rocketmq"
)

// storeJVM is the collector with the best throughput, on a heap that is paged in beforehand.
var storeJVM = []string{"-Xms2g", "-Xmx2g", "-XX:+UseParallelGC", "-XX:+AlwaysPreTouch"}

// A variant is a choice of RocketMQ's settings that is as durable as Silo's. The
// transient pool is not among them: it loses acknowledged messages with the process.
type variant struct {
	name     string
	settings rocketmq.Settings
}

const queuesByChannel = "putConsumeQueueDataByFileChannel"

var (
	defaults = variant{"default", rocketmq.Settings{}}
	mapped   = variant{"mapped", rocketmq.Settings{queuesByChannel: "false"}}
	spin     = variant{"spin", rocketmq.Settings{queuesByChannel: "false", "useReentrantLockWhenPutMessage": "false"}}
	written  = variant{"write", rocketmq.Settings{queuesByChannel: "false", "writeWithoutMmap": "true"}}
)

// variants returns those that differ in what a row spends its time on.
func variants(j putJob) []variant {
	switch {
	case j.sync:
		return []variant{defaults, mapped, written}
	case j.queues > 64:
		return []variant{defaults, mapped}
	case j.bodyBytes < 1024:
		return []variant{defaults, mapped, spin}
	}
	return []variant{defaults, mapped, spin, written}
}

func (v variant) config(sync bool) rocketmq.Config {
	settings := maps.Clone(v.settings)
	settings["flushDiskType"] = flushDiskType(sync)
	return rocketmq.Config{Version: rocketmq.V5, Settings: settings, JVMFlags: storeJVM}
}

func flushDiskType(sync bool) string {
	if sync {
		return "SYNC_FLUSH"
	}
	return "ASYNC_FLUSH"
}

func describe(config rocketmq.Config) string {
	words := []string{string(config.Version)}
	for _, name := range slices.Sorted(maps.Keys(config.Settings)) {
		words = append(words, name+"="+config.Settings[name])
	}
	return strings.Join(append(words, config.JVMFlags...), " ")
}

// fastestRocketMQ gives each variant a short trial, since the best depends on
// the machine, and keeps the winner's warm JVM.
func fastestRocketMQ(ctx context.Context, b *bench, j putJob, dir string) (best *entrant, err error) {
	var bestRate float64
	var trials []string
	discardBest := func() error { return nil }
	for _, v := range variants(j) {
		config, path := v.config(j.sync), filepath.Join(dir, v.name)
		s, err := rocketmq.Open(ctx, path, config)
		if err != nil {
			return nil, errors.Join(err, discardBest())
		}
		e := &entrant{store: rocketMQStore{s}, peer: rocketMQPeer, settings: describe(config)}
		discard := func() error { return errors.Join(e.close(), os.RemoveAll(path)) }
		rate, err := trial(ctx, b, j, e)
		trials = append(trials, fmt.Sprintf("%s %s/s", v.name, figure(rate)))
		if rate > bestRate {
			best, bestRate, discardBest, discard = e, rate, discard, discardBest
		}
		if err = errors.Join(err, discard()); err != nil {
			return nil, errors.Join(err, discardBest())
		}
	}
	best.settings += "; trials: " + strings.Join(trials, ", ")
	return best, nil
}

// trial returns the better rate of two short rounds.
func trial(ctx context.Context, b *bench, j putJob, e *entrant) (best float64, err error) {
	syscall.Sync()
	if _, err := e.round(ctx, j.warmUp(b)); err != nil {
		return 0, err
	}
	load := j.load(b)
	load.Messages = max(load.Writers, load.Messages/8)
	for range 2 {
		rate, err := e.round(ctx, load)
		if err != nil {
			return 0, err
		}
		best = max(best, rate)
	}
	return best, nil
}

// The context of rocketMQStore's JVM is the one that opened it.
type rocketMQStore struct{ *rocketmq.Store }

func restartRocketMQ(ctx context.Context, dir string, load rocketmq.Load) (process, opening, error) {
	s, elapsed, err := rocketmq.Restart(ctx, dir, mapped.config(false), load)
	return rocketMQStore{s}, opening{Elapsed: elapsed}, err
}

func (s rocketMQStore) put(_ context.Context, load rocketmq.Load) (time.Duration, error) {
	return s.Run(load)
}

func (s rocketMQStore) pace(_ context.Context, load rocketmq.Load, perSecond int) (time.Duration, error) {
	return s.Pace(load, perSecond)
}

func (s rocketMQStore) consume(_ context.Context, load rocketmq.Load, passes int, use rocketmq.BodyUse) (time.Duration, error) {
	return s.Consume(load, passes, use)
}

func (s rocketMQStore) find(_ context.Context, load rocketmq.Load, among int) (time.Duration, error) {
	return s.Find(load, among)
}

func (s rocketMQStore) readable(context.Context) (messages int64, err error) {
	queues, err := s.Queues()
	for _, q := range queues {
		messages += q.Max - q.Min
	}
	return messages, err
}

func (s rocketMQStore) flush(context.Context) error { return s.Flush() }

func (s rocketMQStore) close() error {
	s.Kill() // a clean stop sleeps for seconds
	return nil
}
