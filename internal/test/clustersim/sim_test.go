package clustersim

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"testing"
	"testing/synctest"
	"time"
)

var (
	wantFailovers = flag.Int("failovers", quickFailovers, "simulate at least this many failovers under sync flush")
	firstSeed     = flag.Uint64("from", 1, "the first seed")
	onlySeed      = flag.Uint64("seed", 0, "run this seed alone, and print its whole trace if it fails; its course varies, so add -count")
	traceDir      = flag.String("traces", "", "keep the whole trace of each failing seed in this directory")
	maxFailures   = flag.Int("failures", 3, "stop when this many seeds have failed")
)

const (
	// hangTime is real time. A seed takes about a second, or several with the race detector.
	hangTime = 2 * time.Minute
	// shownLines is how much of a failing seed's trace a sweep prints.
	shownLines = 60
)

// play runs one seed in a bubble of its own.
func play(t *testing.T, seed uint64) (w *world, err error) {
	defer time.AfterFunc(hangTime, func() {
		debug.SetTraceback("all")
		panic(fmt.Sprintf("seed %d hangs: the bubble's clock stands still while a goroutine spins, or waits for a sync.Mutex", seed))
	}).Stop()
	defer func() {
		if cause := recover(); cause != nil { // goroutines have outlived their servers
			stacks := make([]byte, 1<<16)
			err = errors.Join(err, fmt.Errorf("%v\n%s", cause, stacks[:runtime.Stack(stacks, true)]))
		}
	}()
	confDir := t.TempDir()
	pprof.Do(t.Context(), pprof.Labels("seed", fmt.Sprint(seed)), func(context.Context) {
		synctest.Test(t, func(*testing.T) {
			w = newWorld(seed, confDir)
			err = w.run()
		})
	})
	return w, err
}

func report(t *testing.T, w *world, err error) {
	lines := shownLines
	if *traceDir != "" {
		path := filepath.Join(*traceDir, fmt.Sprint(w.seed))
		err = errors.Join(err, os.MkdirAll(*traceDir, 0o755), os.WriteFile(path, fmt.Appendf(nil, "%s\n%v\n", w.trace.text(0), err), 0o644))
	} else if *onlySeed != 0 {
		lines = 0
	}
	t.Errorf("seed %d (%v): %v\nto run it again: go test ./internal/test/clustersim -run 'TestFailovers$' -seed %d -slowdisks=%t -count 20 -failfast\n%s",
		w.seed, w.setup, err, w.seed, *slowDisks, w.trace.text(lines))
}

func TestFailovers(t *testing.T) {
	if *slowDisks && os.Getenv(patchedVariable) == "" {
		rerunWithIdleMutexes(t)
		return
	}
	// One core is cheaper, since the processes mostly wake each other. So is a heap that is collected less often.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	defer debug.SetGCPercent(debug.SetGCPercent(400))
	// A panic in a server ends the test, so its traceback must name the seed and the process.
	t.Setenv("GODEBUG", os.Getenv("GODEBUG")+",tracebacklabels=1")
	first, want := *firstSeed, *wantFailovers
	if *onlySeed != 0 {
		first, want = *onlySeed, 0
	}
	var total tally
	seed, failures, began := first, 0, time.Now()
	for ; failures < *maxFailures && (seed == first || total[syncFailovers] < want); seed++ {
		w, err := play(t, seed)
		if err != nil {
			report(t, w, err)
			failures++
		}
		total.add(&w.tally)
	}
	t.Logf("seeds %d to %d, of which %d failed, in %v: %v", first, seed-1, failures, time.Since(began).Round(time.Millisecond), &total)
	for _, e := range []event{cuts, ackedSends, reads, deliveries, ackedJobs} {
		if total[e] == 0 && want >= quickFailovers && failures == 0 {
			t.Errorf("the run proves too little: it has 0 %s", eventNames[e])
		}
	}
}
