package clustersim

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/silo/silo/internal/test/simfs"
	st "github.com/silo/silo/internal/test/storetest"
)

// A file call can't take time in a bubble: its caller may hold a mutex, and a goroutine that waits for
// one stops the clock. So slow disks need a test binary whose runtime counts that wait as idle.

var slowDisks = flag.Bool("slowdisks", false, "let file calls take time, and disks stall; this compiles everything again, with a patched copy of one file of the Go runtime")

// patchedVariable is set for the test binary that has the patched runtime.
const patchedVariable = "SILO_TEST_IDLE_MUTEXES"

// rerunWithIdleMutexes runs TestFailovers with the same flags in such a binary.
func rerunWithIdleMutexes(t *testing.T) {
	root, err := exec.CommandContext(t.Context(), "go", "env", "GOROOT").Output()
	st.Must(t, err)
	const table = "var isIdleInSynctest = [len(waitReasonStrings)]bool{\n"
	path := overlay(t, []patch{{
		filepath.Join(strings.TrimSpace(string(root)), "src/runtime/runtime2.go"),
		table, table + "waitReasonSyncMutexLock: true, waitReasonSyncRWMutexRLock: true, waitReasonSyncRWMutexLock: true,\n",
	}})
	args := []string{"test", "-overlay", path, "-vet=off", "-count=1", "-timeout=0", "-v", "-run", "TestFailovers$", "."}
	flag.Visit(func(f *flag.Flag) {
		if !strings.HasPrefix(f.Name, "test.") {
			args = append(args, fmt.Sprintf("-%s=%v", f.Name, f.Value))
		}
	})
	run := exec.CommandContext(t.Context(), "go", args...)
	run.Env, run.Stdout, run.Stderr = append(os.Environ(), patchedVariable+"=1"), os.Stdout, os.Stderr
	st.Must(t, run.Run())
}

// takeTime is how a slow disk begins a call.
func (n *node) takeTime(call simfs.Call) {
	if call.Op == simfs.OpSync || call.Op == simfs.OpSyncDir {
		time.Sleep(n.dice.upTo(n.world.syncTime))
	} else if n.dice.oneIn(8) {
		time.Sleep(n.dice.upTo(n.world.syncTime / 4))
	}
	for n.stalls.Load() > 0 {
		time.Sleep(20 * time.Millisecond)
	}
}

// stall keeps a node's disk from changing anything. It has no effect unless disks are slow.
func (w *world) stall(n *node) fault {
	return fault{stalls, fmt.Sprint("stall the disk of ", n), func() func() {
		n.stalls.Add(1)
		return func() { n.stalls.Add(-1) }
	}}
}
