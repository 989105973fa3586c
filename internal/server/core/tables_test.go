package core_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/test/coretest"
	"github.com/silo/silo/internal/test/hooks"
	"github.com/silo/silo/internal/test/simfs"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/vfs"
)

// journalsIn returns the journals of a store, and whether its state records that there are any.
func journalsIn(t *testing.T, dir checkpoint.Dir) (names []string, announced bool) {
	t.Helper()
	entries, err := dir.FS.List(dir.Join(checkpoint.SiloDir))
	st.Must(t, err)
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name, ".journal") {
			names = append(names, entry.Name)
		}
	}
	state, err := dir.ReadState()
	st.Must(t, err)
	return names, state.Journal
}

// dying returns a process that is killed at its nth change to the disk after arm is called.
func dying(disk *simfs.Disk, n int64) (process *simfs.Process, arm func(), died func() bool) {
	var left atomic.Int64 // until it is set, it only moves away from zero
	process = disk.Start(func(call simfs.Call) error {
		if call.Op.Changes() && left.Add(-1) == 0 {
			process.Kill()
			return simfs.ErrKilled
		}
		return nil
	})
	return process, func() { left.Store(n) }, func() bool { return left.Load() <= 0 }
}

// The broker dies at each change to the disk in turn, and so does the recovery after it.
func TestTopicsAndGroupsSurviveACrashAtEveryPoint(t *testing.T) {
	for point, crashed := int64(1), true; crashed; point++ {
		for seed := range uint64(2) { // a kill, and a power cut
			t.Run(fmt.Sprint(point, "-", seed), func(t *testing.T) { crashed = crashTables(t, point, seed) })
		}
	}
}

func crashTables(t *testing.T, point int64, seed uint64) (crashed bool) {
	disk := simfs.New(uint64(point)<<8 | seed)
	process, arm, died := dying(disk, point)
	setup := coretest.Setup{FS: process, Conf: []string{"mappedFileSizeCommitLog=4096", "mappedFileSizeConsumeQueue=200", "maxIndexNum=100"}}
	c := startWith(t, setup)
	arm()
	done := 0
	for i, change := range []func() error{
		func() error { return c.updateTopic("a", 1) },
		func() error { return c.createGroup("g") },
		func() error { return c.updateTopic("a", 2) },
		func() error { return c.DeleteGroup(t.Context(), c.from, "g", false) },
		func() error { return c.updateTopic("a", 3) },
	} {
		if change() != nil {
			break
		}
		done++
		if i == 2 {
			_ = c.SaveTables(t.Context()) // it fails once the process is dead
		}
	}
	_ = c.Stop() // likewise
	crashed = died()

	for life := range 2 {
		process.Kill()
		if seed > 0 {
			disk.CutPower()
		}
		process, arm, _ = dying(disk, 1+point%40)
		dir := checkpoint.Dir{FS: process, Path: st.RigDir}
		if names, announced := journalsIn(t, dir); len(names) > 0 && !announced || !crashed && life == 0 && announced {
			t.Fatalf("the journals are %v, and the state records journals: %t", names, announced)
		}
		if life == 0 {
			arm()
			_, _ = silo.Recover(hooks.WithFS(t.Context(), process), st.RigDir, nil) // it may die too
		}
	}
	_, err := silo.Recover(hooks.WithFS(t.Context(), process), st.RigDir, nil)
	st.Must(t, err)
	if names, announced := journalsIn(t, checkpoint.Dir{FS: process, Path: st.RigDir}); len(names) > 0 || announced {
		t.Errorf("recovery leaves the journals %v, or the state records journals: %t", names, announced)
	}

	setup.FS = process
	c = startWith(t, setup)
	got := [2]int{c.readQueues("a"), c.groupCount()}
	after := [][2]int{{0, 0}, {1, 0}, {1, 1}, {2, 1}, {2, 0}, {3, 0}}
	if possible := after[done:min(done+2, len(after))]; !slices.Contains(possible, got) {
		t.Errorf("after %d acknowledged changes, the queues and groups are %v, want one of %v", done, got, possible)
	}
	return crashed
}

func TestAJournalThatCantBeTrustedIsReportedAndKept(t *testing.T) {
	for name, test := range map[string]struct {
		damage func(dir string) error
		queues [2]int // of orders and fresh
	}{
		"RocketMQ has changed the file": {func(dir string) error {
			return os.WriteFile(filepath.Join(dir, "config", "topics.json"),
				[]byte(`{"dataVersion":{"counter":2,"timestamp":7},"topicConfigTable":{"orders":{"readQueueNums":7}}}`), 0o600)
		}, [2]int{7, 2}},
		"a line is damaged": {func(dir string) error {
			path := filepath.Join(dir, "silo", "topics.journal")
			data, err := os.ReadFile(path)
			return errors.Join(err, os.WriteFile(path, []byte(strings.Replace(string(data), `"readQueueNums":9`, `"readQueueNums":8`, 1)), 0o600))
		}, [2]int{core.DefaultQueues, 2}},
	} {
		t.Run(name, func(t *testing.T) {
			c := start(t)
			c.StopHousekeeping() // which would move the journal into the file
			st.Must(t, c.updateTopic(orders.Topic, 9))
			st.Must(t, c.updateTopic("fresh", 2))
			crashed := t.TempDir()
			st.Must(t, os.CopyFS(crashed, os.DirFS(c.Setup.Dir)))
			st.Must(t, test.damage(crashed))

			c = startWith(t, coretest.Setup{Dir: crashed})
			if got := [2]int{c.readQueues(orders.Topic), c.readQueues("fresh")}; got != test.queues {
				t.Errorf("the topics have %v queues, want %v", got, test.queues)
			}
			if !slices.ContainsFunc(c.Store.Recovery().Findings, func(f silo.Finding) bool { return f.Kind == "journal-unsure" && len(f.Quarantine) == 1 }) {
				t.Errorf("the findings are %+v", c.Store.Recovery().Findings)
			}
		})
	}
}

func TestAStartNeedsNoJournal(t *testing.T) {
	c := start(t)
	if names, announced := journalsIn(t, checkpoint.Dir{FS: vfs.OS, Path: c.Setup.Dir}); len(names) > 0 || announced {
		t.Errorf("the journals are %v, and the state records journals: %t", names, announced)
	}
}
