package recovery_test

import (
	"errors"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/store/segment"
	"github.com/silo/silo/internal/test/simfs"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/vfs"
)

func twoLogDirs() *silo.Options {
	opts := st.SmallOptions(silo.FlushSync)
	opts.LogDirs = []string{"/a/log", "/b/log"}
	return opts
}

// moveSegments moves every file of one directory to the other.
func moveSegments(r *st.Rig, from, to string) {
	r.T.Helper()
	st.Must(r.T, vfs.MkdirSynced(r.FS, to))
	for _, name := range r.List(".." + from) {
		st.Must(r.T, r.FS.Rename(path.Join(from, name), path.Join(to, name)))
	}
	r.Disk.Sync()
}

// wantOpenAsksForDirs fails unless Open changes nothing, and its error tells the
// operator to check the log directories.
func wantOpenAsksForDirs(r *st.Rig) {
	r.T.Helper()
	r.SetHook(func(call simfs.Call) error {
		if call.Op.Changes() && call.Op != simfs.OpSyncDir && !strings.HasSuffix(call.Path, "/lock") {
			r.T.Errorf("the open makes the call %s of %s", call.Op, call.Path)
		}
		return nil
	})
	err := r.TryOpen()
	r.SetHook(nil)
	damage, damaged := errors.AsType[*silo.CorruptionError](err)
	if !damaged {
		r.T.Fatalf("opening with a part of the log gives the error %v", err)
	}
	st.WantError(r.T, err, damage, "LogDirs", "storePathCommitLog", "mount", "silo repair")
}

func TestAMissingLogDirectoryIsRefused(t *testing.T) {
	for name, c := range map[string]struct {
		marked, unmarked int // messages before and after the mark
		gone             string
	}{
		"its first segment is past the mark":  {2, st.PerSegment, "/b/log"},
		"a later segment follows that":        {2, 2 * st.PerSegment, "/b/log"},
		"the mark has never moved":            {0, 2, "/a/log"},
		"the mark has passed":                 {st.PerSegment + 2, 0, "/b/log"},
		"it has only the log's first segment": {st.PerSegment + 2, 0, "/a/log"},
	} {
		t.Run(name, func(t *testing.T) {
			st.InRig(t, twoLogDirs(), func(t *testing.T, r *st.Rig) {
				both := r.Options.LogDirs
				r.Fill(st.Orders, c.marked)
				r.Advance(2 * time.Second)
				r.Fill(st.Orders, c.unmarked)
				r.CutPower()

				r.Options.LogDirs = slices.DeleteFunc(slices.Clone(both), func(dir string) bool { return dir == c.gone })
				st.WantError(t, r.TryOpen(), silo.ErrInvalid, "storePathCommitLog", "are in "+c.gone)
				st.WantError(t, st.ErrorOf(silo.Repair(r.NewProcess(), st.RigDir, r.Options)), silo.ErrInvalid, "are in "+c.gone)
				r.Options.LogDirs = both
				moveSegments(r, c.gone, "/elsewhere")
				wantOpenAsksForDirs(r)
				r.Remove(".." + c.gone)
				wantOpenAsksForDirs(r)

				// It does not matter which directory has which segment.
				moveSegments(r, "/a/log", "/elsewhere")
				moveSegments(r, "/b/log", "/elsewhere")
				r.Options.LogDirs = []string{"/elsewhere"}
				r.Open()
				r.WantRange(st.Orders, 0, silo.QueueOffset(c.marked+c.unmarked))
			})
		})
	}
}

func TestRepairDropsALogDirectoryThatIsGone(t *testing.T) {
	st.InRig(t, twoLogDirs(), func(t *testing.T, r *st.Rig) {
		r.Fill(st.Orders, 1)
		synctest.Wait() // or a round of syncing that is due could move the mark into the second segment
		r.Fill(st.Orders, st.PerSegment+1)
		r.CutPower()
		r.Remove("../b/log")
		report, err := silo.Repair(r.NewProcess(), st.RigDir, r.Options)
		st.Must(t, err)
		st.WantEqual(t, "the first finding", report.Findings[0].Kind, "missing-log")
		r.Open()
		r.WantRange(st.Orders, 0, st.PerSegment)
	})
}

func TestACrashAtAnyStepOfARollNeedsNoOperator(t *testing.T) {
	for n, done := int64(0), false; !done && !t.Failed(); n++ {
		synctest.Test(t, func(t *testing.T) {
			r := st.NewRig(t, uint64(n), twoLogDirs())
			r.Open()
			r.Fill(st.Orders, st.PerSegment)
			r.KillAt(n)
			done = st.ErrorOf(r.Put(t.Context(), st.NthMessage(st.Orders, st.PerSegment))) == nil
			r.CutPower()
			r.Open()
			r.WantRange(st.Orders, 0, max(r.Range(st.Orders).Max, st.PerSegment))
			if done {
				r.WantRange(st.Orders, 0, st.PerSegment+1)
			}
		})
	}
}

// The second segment belongs in /b/log, and /a/log can't say whether it has it.
func failToLookForSecondSegment(r *st.Rig) {
	r.FailCalls(simfs.OpRead, "/a/log/"+segment.Name(st.SmallSegment), syscall.EIO)
}

func TestAFailingLogDirectoryGetsNoSecondCopyOfASegment(t *testing.T) {
	st.InRig(t, twoLogDirs(), func(t *testing.T, r *st.Rig) {
		r.Fill(st.Orders, st.PerSegment)
		r.WriteFile("../b/log/"+segment.Name(st.SmallSegment), strings.Repeat("\x00", st.SmallSegment)) // as a crash leaves it
		failToLookForSecondSegment(r)
		st.WantError(t, st.ErrorOf(r.Put(t.Context(), st.NthMessage(st.Orders, st.PerSegment))), syscall.EIO)
		r.SetHook(nil)
		r.Fill(st.Orders, 1)
		r.CutPower()
		r.Open()
		r.WantRange(st.Orders, 0, st.PerSegment+1)
	})
}

func TestAFailingLogDirectoryHidesNoSegmentFromExpiry(t *testing.T) {
	st.InRig(t, twoLogDirs(), func(t *testing.T, r *st.Rig) {
		r.Fill(st.Orders, 2*st.PerSegment+1)
		failToLookForSecondSegment(r)
		st.WantError(t, st.ErrorOf(r.Expire(t.Context(), st.AllButLastSegment)), syscall.EIO)
		r.SetHook(nil)
		st.Must(t, st.ErrorOf(r.Expire(t.Context(), st.AllButLastSegment)))
		st.WantEqual(t, "segments left in /b/log", len(r.List("../b/log")), 0)
	})
}

func TestAFailingLogDirectoryIsNotSyncedInPlaceOfAnother(t *testing.T) {
	for n, failed := int64(1), true; failed && !t.Failed(); n++ {
		synctest.Test(t, func(t *testing.T) {
			r := st.NewRig(t, uint64(n), twoLogDirs())
			r.Open()
			r.Fill(st.Orders, st.PerSegment)
			var looks atomic.Int64
			r.SetHook(func(call simfs.Call) error {
				if call.Op == simfs.OpSyncDir && call.Path == "/a/log" {
					t.Errorf("after look %d has failed, /a/log is synced for a segment in /b/log", n)
				} else if call.Path == "/a/log/"+segment.Name(st.SmallSegment) && looks.Add(1) == n {
					return syscall.EIO
				}
				return nil
			})
			_, _ = r.Put(t.Context(), st.NthMessage(st.Orders, st.PerSegment)) // it may fail
			failed = looks.Load() >= n
			r.CutPower()
			r.SetHook(nil)
			r.Open()
		})
	}
}

func TestALogOnSeveralDirectories(t *testing.T) {
	opts := st.SmallOptions(silo.FlushSync)
	opts.LogDirs = []string{"/a/log", "/b/log"}
	st.InRig(t, opts, func(t *testing.T, r *st.Rig) {
		wantSegments := func(want ...int) {
			t.Helper()
			st.WantEqual(t, "segments in each", []int{len(r.List("../a/log")), len(r.List("../b/log")), len(r.List("../c/log"))}, want)
		}
		r.Fill(st.Orders, 4*st.PerSegment)
		wantSegments(2, 2, 0)
		r.Advance(time.Second)
		r.CutPower()

		opts.LogDirs = []string{"/a/log"}
		st.WantError(t, r.TryOpen(), silo.ErrInvalid, "are in /b/log")
		opts.LogDirs = []string{"/c/log", "/b/log", "/a/log"}
		r.Open()
		r.Fill(st.Orders, 3*st.PerSegment)
		wantSegments(3, 3, 1)
		r.WantRange(st.Orders, 0, 28)

		r.WantExpiry(silo.Retention{MaxBytes: 2 * st.SmallSegment}, 5)
		wantSegments(1, 0, 1)
		st.Restarts["without queues"](r)
		r.Open()
		r.WantRange(st.Orders, 20, 28)
	})
}
