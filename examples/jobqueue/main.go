// Jobqueue is a pool of workers whose jobs survive crashes. A job here is the name of a
// file to checksum, and one that fails is tried again after 1, 5 and 30 seconds.
//
//	go run ./examples/jobqueue ./jobs go.mod not-there-yet.txt
//
// It adds the jobs that are given, and works until it is interrupted. Kill it at any
// moment and start it with the directory alone: only the jobs under way run again.
// To see the jobs that it has given up, run: silo get ./jobs --topic %DLQ%workers
package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/silo/silo"
)

var (
	workers = 4
	options = silo.ReceiveOptions{Lease: time.Minute, MaxAttempts: 4, Backoff: []time.Duration{time.Second, 5 * time.Second, 30 * time.Second}}
)

func main() {
	if len(os.Args) < 2 {
		log.Fatal("usage: jobqueue DIR [FILE...]")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Args[1], os.Args[2:], checksum)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func checksum(path string) error {
	data, err := os.ReadFile(path)
	if err == nil {
		fmt.Printf("%x  %s\n", sha256.Sum256(data), path)
	}
	return err
}

// run adds jobs, and then works until the context ends.
func run(ctx context.Context, dir string, added []string, do func(job string) error) (err error) {
	store, err := silo.Open(ctx, dir, nil) // a long-running queue would also set Retention
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close()) }()

	for _, job := range added {
		// When Put returns, the job is on the disk.
		if _, err := store.Put(ctx, silo.Message{Queue: silo.Queue{Topic: "jobs"}, Body: []byte(job)}); err != nil {
			return err
		}
	}
	pool, ctx := errgroup.WithContext(ctx)
	for range workers {
		pool.Go(func() error { return work(ctx, store, do) })
	}
	return pool.Wait()
}

// work returns once Receive can't go on, or the context has ended.
func work(ctx context.Context, store *silo.Store, do func(job string) error) (last error) {
	finish := context.WithoutCancel(ctx) // an interrupt must not lose a job's outcome
	for job, err := range store.Receive(ctx, "workers", "jobs", &options) {
		if err != nil && ctx.Err() != nil {
			return nil
		} else if err != nil {
			log.Print(err) // such as a damaged message, which holds up no other
			last = err
			continue
		}
		if failure := do(string(job.Body)); failure != nil {
			log.Printf("attempt %d of %d: %v", job.Attempt, options.MaxAttempts, failure)
			err = job.Retry(finish, 0) // after the backoff; or to the dead letters
		} else {
			err = job.Ack(finish)
		}
		if err != nil {
			log.Print(err) // the job comes again
		}
	}
	return last
}
