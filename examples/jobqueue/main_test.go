package main

import (
	"context"
	"errors"
	"maps"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/silo/silo"
)

// firstLife names the directory of a process that is to die at work.
const firstLife = "JOBQUEUE_TEST_DIR"

func TestResumesAfterAKill(t *testing.T) {
	retryDelays = []time.Duration{time.Millisecond, 2 * time.Millisecond}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()

	if dir := os.Getenv(firstLife); dir != "" {
		t.Fatal(run(ctx, dir, []string{"done", "hopeless", "killed", "waiting"}, func(job string) error {
			switch job {
			case "hopeless":
				return errors.New("it fails")
			case "killed":
				_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
				<-ctx.Done()
			}
			return nil
		}))
	}
	dir := t.TempDir()
	child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), firstLife+"="+dir)
	if output, err := child.CombinedOutput(); err == nil || err.Error() != "signal: killed" {
		t.Fatalf("the first life ended with %v:\n%s", err, output)
	}

	tries := map[string]int{}
	err := run(ctx, dir, nil, func(job string) error {
		if tries[job]++; job != "hopeless" {
			return nil
		} else if tries[job] == len(retryDelays) {
			cancel()
		}
		return errors.New("it fails again")
	})
	if want := map[string]int{"killed": 1, "waiting": 1, "hopeless": 2}; err != nil || !maps.Equal(tries, want) {
		t.Fatalf("the second life tried %v and ended with %v, want %v", tries, err, want)
	}

	store, err := silo.Open(t.Context(), dir, &silo.Options{ReadOnly: true})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = store.Close() }()
	if page, err := store.Get(t.Context(), failed, 0, nil); err != nil || len(page.Records) != 1 || string(page.Records[0].Body) != "hopeless" {
		t.Errorf("the failed jobs are %v (%v), want the hopeless one", page.Records, err)
	}
	if positions, err := store.Positions(t.Context()); err != nil || len(positions) != 1 || positions[0].Lag != 0 {
		t.Errorf("the worker stands at %v (%v), want the queue's end", positions, err)
	}
}
