package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/silo/silo"
	"github.com/silo/silo/interop/rocketmq"
)

// siloName is the peer that the others are compared with.
const siloName = "silo"

// A peer is a product with one choice of settings.
type peer struct {
	name     string
	settings map[string]string // for the report
	open     func(ctx context.Context, dir string) (store, error)
}

// A store is a running peer.
type store interface {
	// run returns the time from the first put until the last is readable.
	run(context.Context, rocketmq.Load) (time.Duration, error)
	readable() (messages int64, err error)
	flush(context.Context) error
	close() error
}

// peers lists who runs a row. Which of RocketMQ's settings is fastest depends on
// the machine, so it runs with several, all as durable as Silo's. Its transient
// pool is not among them: that loses acknowledged messages with the process.
func peers(r row) []peer {
	mapped := rocketmq.Settings{"putConsumeQueueDataByFileChannel": "false"}
	third := rocketMQPeer(r, "spin", rocketmq.Settings{
		"putConsumeQueueDataByFileChannel": "false", "useReentrantLockWhenPutMessage": "false",
	})
	if r.sync {
		third = rocketMQPeer(r, "write", rocketmq.Settings{
			"putConsumeQueueDataByFileChannel": "false", "writeWithoutMmap": "true",
		})
	}
	return []peer{siloPeer(r), rocketMQPeer(r, "default", rocketmq.Settings{}), rocketMQPeer(r, "mapped", mapped), third}
}

func rocketMQPeer(r row, variant string, settings rocketmq.Settings) peer {
	settings["flushDiskType"] = "ASYNC_FLUSH"
	if r.sync {
		settings["flushDiskType"] = "SYNC_FLUSH"
	}
	config := rocketmq.Config{
		Version:  rocketmq.V5,
		Settings: settings,
		// The collector with the best throughput, on a heap that is paged in beforehand.
		JVMFlags: []string{"-Xms2g", "-Xmx2g", "-XX:+UseParallelGC", "-XX:+AlwaysPreTouch"},
	}
	open := func(ctx context.Context, dir string) (store, error) {
		s, err := rocketmq.Open(ctx, dir, config)
		return rocketMQStore{s}, err
	}
	return peer{name: "rocketmq-" + string(config.Version) + "/" + variant, settings: settings, open: open}
}

type rocketMQStore struct{ *rocketmq.Store }

func (s rocketMQStore) run(_ context.Context, load rocketmq.Load) (time.Duration, error) {
	return s.Run(load)
}

func (s rocketMQStore) readable() (messages int64, err error) {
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

func siloPeer(r row) peer {
	opts, mode := &silo.Options{Flush: silo.FlushAsync}, "async"
	if r.sync {
		opts.Flush, mode = silo.FlushSync, "sync"
	}
	open := func(ctx context.Context, dir string) (store, error) {
		s, err := silo.Open(ctx, dir, opts)
		return siloStore{s}, err
	}
	return peer{name: siloName, settings: map[string]string{"flush": mode}, open: open}
}

type siloStore struct{ *silo.Store }

func (s siloStore) run(ctx context.Context, load rocketmq.Load) (time.Duration, error) {
	body := make([]byte, load.BodyBytes)
	for i := range body {
		body[i] = byte(rand.Uint32())
	}
	keys := make([]string, load.Messages)
	for i := range keys {
		keys[i] = "key-" + strconv.Itoa(load.First+i)
	}
	runtime.GC()

	var writers errgroup.Group
	start := time.Now()
	for w := range load.Writers {
		writers.Go(func() error {
			for i := w; i < load.Messages; i += load.Writers {
				queue := silo.Queue{Topic: load.Topic, ID: i % load.Queues}
				if _, err := s.Put(ctx, silo.Message{Queue: queue, Tag: load.Tag, Keys: keys[i : i+1], Body: body}); err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err := writers.Wait(); err != nil {
		return 0, err
	}
	// Reading the last message back, by key and by offset, counts any dispatch that was put off.
	last := load.Messages - 1
	found, err := s.Query(ctx, load.Topic, keys[last], nil)
	if err != nil {
		return 0, err
	}
	if len(found) != 1 {
		return 0, fmt.Errorf("found %d messages with key %s, want 1", len(found), keys[last])
	}
	_, err = s.Get(ctx, found[0].Queue, found[0].QueueOffset, nil)
	return time.Since(start), err
}

func (s siloStore) readable() (messages int64, err error) {
	for _, q := range s.Queues() {
		messages += int64(q.Max - q.Min)
	}
	return messages, nil
}

func (s siloStore) flush(ctx context.Context) error { return s.Flush(ctx) }

func (s siloStore) close() error { return s.Close() }
