package main

import (
	"context"
	"errors"
	"log"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/test/hooks"
)

// work DIR keeps a store open until the script ends, as startWork has left it.
func work(ts *testscript.TestScript, _ bool, args []string) {
	store, err := startWork(ts.MkAbs(args[0]))
	ts.Check(err)
	ts.Defer(func() { ts.Check(store.Close()) })
}

// workAndDie is a program that is killed after startWork.
func workAndDie() {
	if _, err := startWork(os.Args[1]); err != nil {
		log.Fatal(err)
	}
	_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	time.Sleep(time.Minute)
}

// startWork opens a store, and makes what no command can: timers and jobs in each state.
// Each body names its message's state.
func startWork(dir string) (*silo.Store, error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	var step atomic.Int64
	now := func() time.Time { return time.Now().Add(time.Duration(step.Load())) }
	store, err := silo.Open(hooks.WithClock(ctx, now), dir, &silo.Options{SegmentBytes: 65536, QueueFileBytes: 2000, IndexSlots: 100, IndexEntries: 4000})
	if err != nil {
		return nil, err
	}
	check := func(next error) { err = errors.Join(err, next) }
	put := func(topic, body string, due time.Time) silo.Receipt {
		receipt, err := store.Put(ctx, silo.Message{Queue: silo.Queue{Topic: topic}, Body: []byte(body), DeliverAt: due})
		check(err)
		return receipt
	}
	take := func(group, topic string, attempts int) silo.Job {
		for job, err := range store.Receive(ctx, group, topic, &silo.ReceiveOptions{Lease: time.Hour, MaxAttempts: attempts}) {
			check(err)
			return job
		}
		return silo.Job{}
	}
	far := time.Date(2200, 1, 1, 0, 0, 0, 250e6, time.UTC)
	put("alarms", "waiting", far)
	check(store.Recall(ctx, put("alarms", "recalled", far)))
	put("alarms", "fired", now().Add(time.Minute))
	step.Store(int64(time.Minute))

	for _, body := range []string{"leased", "done", "retrying", "dead", "new"} {
		put("jobs", body, time.Time{})
	}
	take("mailer", "jobs", 5)
	check(take("mailer", "jobs", 5).Ack(ctx))
	check(take("mailer", "jobs", 5).Retry(ctx, 24*time.Hour))
	check(take("mailer", "jobs", 1).Retry(ctx, 0))

	put("chores", "dropped", time.Time{})
	check(take("gone", "chores", 5).Retry(ctx, 24*time.Hour))
	check(store.DeleteGroup(ctx, "gone"))
	check(store.DeleteTopic(ctx, "chores"))

	_, fireErr := store.Get(ctx, silo.Queue{Topic: "alarms"}, 0, &silo.GetOptions{Wait: time.Minute})
	return store, errors.Join(err, fireErr, store.Flush(ctx))
}
