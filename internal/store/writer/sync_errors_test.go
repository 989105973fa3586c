package writer_test

import (
	"errors"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/test/hooks"
	"github.com/silo/silo/internal/test/simfs"
	st "github.com/silo/silo/internal/test/storetest"
)

// These tests check that the error of a failed sync names its first cause, and does not
// promise that writing will resume.

// wantWritingStopped fails unless Put, Stats and the last line logged all report that writing
// has stopped because of cause.
func wantWritingStopped(r *st.Rig, cause error) {
	r.T.Helper()
	lines := r.Logs.Containing("writable")
	for _, err := range []error{st.ErrorOf(r.Put(r.T.Context(), st.NthMessage(st.Orders, 0))), r.Stats().WriteError} {
		st.WantError(r.T, err, cause, "until it is opened again")
		if last := lines[len(lines)-1]; errors.Is(err, silo.ErrDiskFull) || strings.Contains(err.Error()+last, "writing resumes") || !strings.Contains(last, cause.Error()) {
			r.T.Fatalf("the error is %q, and the log ends in %q", err, last)
		}
	}
}

func TestASyncWithoutSpaceStopsWritingAndReportsIt(t *testing.T) {
	for _, path := range []string{"/commitlog/", "/consumequeue/", "/index/"} {
		t.Run(strings.Trim(path, "/"), func(t *testing.T) {
			st.InRig(t, st.SmallOptions(silo.FlushAsync), func(t *testing.T, r *st.Rig) {
				r.FailCalls(simfs.OpSync, path, syscall.ENOSPC)
				r.Fill(st.Orders, 1)
				r.Advance(2 * time.Second)
				r.SetHook(nil)
				r.Advance(time.Minute)
				wantWritingStopped(r, syscall.ENOSPC)
				r.WantCloseToFail(syscall.ENOSPC)
			})
		})
	}
}

func TestADescriptorShortageDoesNotHideAFailedSync(t *testing.T) {
	st.InRig(t, st.SmallOptions(silo.FlushAsync), func(t *testing.T, r *st.Rig) {
		// A put succeeds while the consume queue's sync is failing, so the mark still
		// has to move.
		var failed atomic.Bool
		r.SetHook(func(call simfs.Call) error {
			if call.Op == simfs.OpSync && strings.Contains(call.Path, "/consumequeue/") && !failed.Swap(true) {
				return errors.Join(syscall.EIO, st.ErrorOf(r.Put(t.Context(), st.NthMessage(st.Orders, 1))))
			} else if failed.Load() && st.NeedsDescriptor(call) {
				return syscall.EMFILE
			}
			return nil
		})
		r.Fill(st.Orders, 1)
		r.Advance(time.Minute)
		wantWritingStopped(r, syscall.EIO)
		r.SetHook(nil)
		r.Advance(time.Minute)
		wantWritingStopped(r, syscall.EIO)
		r.WantCloseToFail(syscall.EIO)
	})
}

// The disk fails one sync and then works again. A later successful sync does not show
// that the pages of the failed one reached the disk.
func TestFailedSyncIsNeverAcknowledged(t *testing.T) {
	for mode, flush := range st.FlushModes {
		for seed, cause := range []error{syscall.EIO, syscall.ENOSPC} {
			t.Run(mode+"/"+cause.Error(), func(t *testing.T) {
				var armed atomic.Bool
				disk := simfs.New(uint64(seed))
				process := disk.Start(func(call simfs.Call) error {
					if call.Op == simfs.OpSync && strings.Contains(call.Path, "commitlog") && armed.Swap(false) {
						return cause
					}
					return nil
				})
				ctx := hooks.WithFS(t.Context(), process)
				store, err := silo.Open(ctx, "/store", st.SmallOptions(flush))
				st.Must(t, err)
				defer func() { _ = store.Close() }() // its error is checked below
				st.MustPut(t, store, st.KeyedOrder)
				st.Must(t, store.Flush(ctx))

				armed.Store(true)
				if _, err := store.Put(ctx, st.KeyedOrder); flush == silo.FlushSync {
					st.WantError(t, err, silo.ErrMaybeStored)
					st.WantEqual(t, "readable messages", len(st.ReadQueue(t, store, st.Orders)), 1)
				} else {
					st.Must(t, err)
				}
				for range 2 {
					st.WantError(t, store.Flush(ctx), cause, "opened again")
					st.WantError(t, st.ErrorOf(store.Put(ctx, st.KeyedOrder)), cause, "opened again")
				}
				st.WantError(t, store.Close(), cause)

				process.Kill()
				disk.CutPower()
				reopened, err := silo.Open(hooks.WithFS(ctx, disk.Start(nil)), "/store", st.SmallOptions(flush))
				st.Must(t, err)
				defer func() { st.Must(t, reopened.Close()) }()
				if n := len(st.ReadQueue(t, reopened, st.Orders)); n != 1 && n != 2 {
					t.Fatalf("the store holds %d messages, want the durable one and at most one more", n)
				}
			})
		}
	}
}

func TestACleanCloseLeavesNoHalfMadeSegment(t *testing.T) {
	st.InRig(t, st.SmallOptions(silo.FlushSync), func(t *testing.T, r *st.Rig) {
		r.SetHook(func(call simfs.Call) error {
			if (call.Op == simfs.OpResize || call.Op == simfs.OpRemove) && strings.Contains(call.Path, "commitlog") {
				return syscall.EIO
			}
			return nil
		})
		st.WantError(t, st.ErrorOf(r.Put(t.Context(), st.NthMessage(st.Orders, 0))), syscall.EIO)
		r.SetHook(nil)
		r.Stop()
		r.WantCure("")
	})
}

func TestAFailedLookReplacesNoSegmentThatIsOpen(t *testing.T) {
	st.InRig(t, st.SmallOptions(silo.FlushSync), func(t *testing.T, r *st.Rig) {
		// The first put fails once it has opened the segment. For the second, only removing it works.
		var resizes atomic.Int32
		var opened atomic.Bool
		r.SetHook(func(call simfs.Call) error {
			if !strings.HasSuffix(call.Path, st.SegmentAt(0)) || call.Op == simfs.OpRemove {
				return nil
			} else if opened.Load() || call.Op == simfs.OpResize && resizes.Add(1) == 3 {
				opened.Store(true)
				return syscall.EIO
			}
			return nil
		})
		for range 2 {
			st.WantError(t, st.ErrorOf(r.Put(t.Context(), st.NthMessage(st.Orders, 0))), syscall.EIO)
		}
		r.SetHook(nil)
		r.Fill(st.Orders, 1)
		r.CutPower()
		r.Open()
		r.WantRange(st.Orders, 0, 1)
	})
}
