package main

import (
	"context"
	"errors"
	"maps"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/silo/silo"
)

// firstLife names the directory of a process that is to die at work.
const firstLife = "JOBQUEUE_TEST_DIR"

func TestResumesAfterAKill(t *testing.T) {
	workers, options.Backoff = 2, []time.Duration{time.Millisecond}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()

	if dir := os.Getenv(firstLife); dir != "" {
		// One worker is stuck, so the other does the rest in order.
		t.Fatal(run(ctx, dir, []string{"stuck", "done", "killed", "waiting"}, func(job string) error {
			switch job {
			case "stuck":
				<-ctx.Done()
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

	var mutex sync.Mutex
	tries, want := map[string]int{}, map[string]int{"stuck": 1, "killed": 1, "waiting": 1, "hopeless": options.MaxAttempts}
	err := run(ctx, dir, []string{"hopeless"}, func(job string) error {
		mutex.Lock()
		defer mutex.Unlock()
		tries[job]++
		if maps.Equal(tries, want) {
			cancel()
		}
		if job == "hopeless" {
			return errors.New("it fails")
		}
		return nil
	})
	if err != nil || !maps.Equal(tries, want) {
		t.Fatalf("the second life tried %v and ended with %v, want %v", tries, err, want)
	}

	store, err := silo.Open(t.Context(), dir, &silo.Options{ReadOnly: true})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = store.Close() }()
	var dead []string
	for letter, err := range store.DeadLetters(t.Context(), "workers") {
		if err != nil {
			t.Fatal(err)
		}
		dead = append(dead, string(letter.Body))
	}
	if !slices.Equal(dead, []string{"hopeless"}) {
		t.Errorf("the dead letters are %q, want the hopeless job", dead)
	}
	positions, err := store.Positions(t.Context())
	if err != nil || len(positions) == 0 || slices.ContainsFunc(positions, func(p silo.Position) bool { return p.Lag+p.Retrying > 0 }) {
		t.Errorf("the workers stand at %v (%v), want no job left", positions, err)
	}
}
