package backup_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/store/backup"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/test/hooks"
	"github.com/silo/silo/internal/test/simfs"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/vfs"
)

// These tests are about what people and other programs do to a store or a backup.

func TestALogThatHasLostItsLastSegmentIsDamaged(t *testing.T) {
	for name, lose := range map[string]func(path string) error{
		"removed": os.Remove,
		"zeroed":  func(path string) error { return os.WriteFile(path, make([]byte, 16384), 0o600) },
	} {
		for _, writer := range []string{"rocketmq", "silo"} {
			t.Run(writer+"/"+name, func(t *testing.T) {
				root := t.TempDir()
				st.Unpack(t, st.Testdata(t, "rocketmq/5.5.1-clean.tar.gz"), root)
				dir := filepath.Join(root, "store")
				if writer == "silo" {
					st.Must(t, st.ErrorOf(silo.Recover(t.Context(), dir, nil)))
				}
				last := filepath.Join(dir, "commitlog/00000000000000049152")
				st.Must(t, lose(last))
				source, err := engine.Locate(t.Context(), dir, engine.Options{})
				st.Must(t, err)
				dest := backup.Directory{FS: vfs.OS, Path: t.TempDir()}
				for range 2 {
					report, err := backup.Run(t.Context(), source, dest, backup.Options{})
					st.WantEqual(t, fmt.Sprintf("mentions of the segment in %q", err), strings.Count(fmt.Sprint(err), last+" is damaged"), 1)
					st.WantEqual(t, "the backup's end", report.Generation.End, 49152)
				}
			})
		}
	}
}

func TestATableThatIsGoneIsNamedWithTheWayBack(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.options.Logger = r.Options.Logger
		r.Fill(st.Orders, 3)
		r.MustCommit("billing", st.Orders, 2)
		r.Stop()
		before := r.backUp().Generation.BundleTime()
		r.Advance(time.Minute)
		for _, name := range r.List("config") {
			r.Remove("config/" + filepath.Base(name))
		}
		r.backUp()
		r.backUp()
		st.WantEqual(t, "warnings", len(r.Logs.Containing(fmt.Sprint("files=config/consumerOffset.json until=@", before))), 1)
		r.restore(backup.RestoreOptions{Until: backup.Until{Time: time.UnixMilli(before)}}).WantCommitted("billing", st.Orders, 2)
	})
}

func TestAFollowerMakesNoBundleOfAStoreThatIsBeingDeleted(t *testing.T) {
	for _, away := range []time.Duration{time.Minute, time.Hour} {
		inRig(t, func(t *testing.T, r *rig) {
			r.Fill(st.Orders, 3)
			r.MustCommit("billing", st.Orders, 2)
			r.Stop()
			stop := r.follow()
			r.Remove("config")
			r.Advance(away)
			_, err := stop()
			st.Must(t, err)
			_, found, err := r.restoreAll().Committed(t.Context(), "billing", st.Orders)
			st.Must(t, err)
			st.WantEqual(t, fmt.Sprint("the offset is restored after ", away), found, away == time.Minute)
		})
	}
}

func TestAFollowerKeepsTheUsersOfAStoreThatIsBeingDeleted(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.options.Logger = r.Options.Logger
		r.Fill(st.Orders, 3)
		r.Stop()
		r.WriteFile("silo/accounts.json", "{}")
		stop := r.follow()
		r.Remove("silo")
		r.Advance(time.Minute)
		st.Must(t, st.ErrorOf(stop()))
		st.WantEqual(t, "the users", r.restoreAll().ReadFile("silo/accounts.json"), "{}")
		st.WantEqual(t, "warnings", len(r.Logs.Containing("no bundle is made")), 1)
	})
}

func TestALeftoverBundleIsNotNewerAfterTheClockWasSetBack(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		ctx := t.Context()
		r.Fill(st.Orders, 3)
		r.backUp()
		manifest, err := r.dest.Get(ctx, "manifest.json", nil, 1<<20)
		st.Must(t, err)
		r.StepClock(time.Hour)
		r.MustCommit("billing", st.Orders, 1)
		r.backUp()
		st.Must(t, r.dest.Put(ctx, "manifest.json", manifest)) // as if it was killed before it wrote that
		r.StepClock(-time.Minute)
		r.MustCommit("billing", st.Orders, 2)
		r.backUp()
		r.restoreAll().WantCommitted("billing", st.Orders, 2)
	})
}

func TestASegmentThatARepairMakesMeanwhileIsNotTakenForMisplaced(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.Fill(st.Orders, 10)
		r.handToRocketMQ()
		r.Remove(st.SegmentAt(st.SmallSegment))
		broken := r.Disk.Clone()
		// The repair comes before each of the backup's calls in turn.
		for n, reached := 0, true; reached; n++ {
			r.Disk, r.dest.FS = broken.Clone(), simfs.New(2).Start(nil)
			var calls atomic.Int64
			ctx := hooks.WithFS(t.Context(), r.Disk.Start(func(call simfs.Call) error {
				if strings.Contains(call.Path, "commitlog") && calls.Add(1) == int64(n) {
					r.repair()
				}
				return nil
			}))
			settings, err := engine.Locate(ctx, st.RigDir, engine.Options{})
			st.Must(t, err)
			if _, err := backup.Run(ctx, settings, r.dest, r.options); errors.Is(err, silo.ErrInvalid) {
				t.Fatalf("after a repair at call %d: %v", n, err)
			}
			reached = calls.Load() >= int64(n)
		}
		r.repair()
	})
}

func TestAFileOfAnyNameIsRestored(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		names := []string{"config/caf\xe9.txt", `config/old\notes.txt`}
		for _, name := range names {
			r.WriteFile(name, name)
		}
		r.backUp()
		restored := r.restoreAll()
		for _, name := range names {
			st.WantEqual(t, "the file", restored.ReadFile(name), name)
		}
	})
}

func TestALinkDoesNotHideThatABackupIsInsideItsStore(t *testing.T) {
	dir, logDir, links := t.TempDir(), t.TempDir(), t.TempDir()
	opts := st.SmallOptions(silo.FlushSync)
	opts.LogDirs = []string{logDir}
	store, err := silo.Open(t.Context(), dir, opts)
	st.Must(t, err)
	for name, target := range map[string]string{"store": dir, "log": logDir} {
		st.Must(t, os.Symlink(target, filepath.Join(links, name)))
		_, err := store.Backup(t.Context(), filepath.Join(links, name, "new/backup"), nil)
		st.WantError(t, err, silo.ErrInvalid, "inside the store")
	}
	st.Must(t, store.Close())
}

func TestHiddenFilesAtTheDestinationAreLeftAlone(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		st.Must(t, vfs.MkdirAll(r.dest.FS, "/backup/tmp"))
		st.Must(t, vfs.Replace(r.dest.FS, "/backup/tmp/.notes", []byte("x")))
		r.backUp()
		st.WantEqual(t, "what is left", r.objects("tmp"), []string{"tmp/.notes"})
	})
}

func (r *rig) emptyDestination() {
	for _, name := range append(append(r.objects("log"), r.objects("files")...), "manifest.json", "manifest.json.bak", backup.LockName) {
		st.Must(r.T, r.dest.Delete(r.T.Context(), name))
	}
}

func TestAnIdleFollowerEndsWhenItsBackupIsRemoved(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.Fill(st.Orders, 3)
		stop := r.follow()
		r.emptyDestination()
		r.StepClock(time.Minute)
		r.backUp()
		r.Advance(time.Hour)
		_, err := stop()
		st.WantError(t, err, fault.ErrLocked, "removed or changed")
		st.WantEqual(t, "problems of the new backup", r.check(), nil)
	})
}

func TestAFollowerStopsCleanlyAsSoonAsItHasCaughtUp(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.Fill(st.Orders, 3)
		ctx, settings := r.source()
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		r.options.Observe = func(report backup.Report) {
			if !report.CaughtUp.IsZero() {
				stop()
			}
		}
		st.Must(t, st.ErrorOf(backup.Follow(ctx, settings, r.dest, 0, r.options)))
		r.restoreAll().WantRange(st.Orders, 0, 3)
	})
}

// interrupting is a storage that calls meanwhile before each read of an object in a folder.
type interrupting struct {
	backup.Storage
	folder    string
	meanwhile func()
}

func (s interrupting) Get(ctx context.Context, name string, buffer []byte, limit int64) ([]byte, error) {
	if strings.HasPrefix(name, s.folder) {
		s.meanwhile()
	}
	return s.Storage.Get(ctx, name, buffer, limit)
}

// openBeforeExpiry returns a backup whose first segment expires when a reader has listed its objects.
func (r *rig) openBeforeExpiry() *backup.Backup {
	r.options.Keep = time.Hour
	r.Fill(st.Orders, 4)
	r.backUp()
	r.StepClock(2 * time.Hour)
	r.Fill(st.Orders, 9)
	r.MustCommit("billing", st.Orders, 9) // or else a second bundle would depend on when the store saves its state
	r.backUp()
	r.WantExpiry(silo.Retention{MaxBytes: 1}, 3)
	ctx, settings := r.source()
	st.Must(r.T, r.Flush(ctx))
	// One goroutine reads the bundles, before any piece is read.
	b, err := backup.Open(ctx, interrupting{Storage: r.dest, folder: "files/", meanwhile: sync.OnceFunc(func() {
		report, err := backup.Run(ctx, settings, r.dest, r.options)
		st.Must(r.T, err)
		st.WantEqual(r.T, "expired", report.Expired, st.SmallSegment)
	})})
	st.Must(r.T, err)
	return b
}

func TestWhatExpiresUnderAReaderIsNotDamage(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		report, err := r.openBeforeExpiry().Check(t.Context(), nil)
		st.Must(t, err)
		st.WantEqual(t, "damage", report.Damage, nil)
	})
	for _, skip := range []bool{false, true} {
		inRig(t, func(t *testing.T, r *rig) {
			_, err := r.openBeforeExpiry().Restore(r.NewProcess(), "/restored", backup.RestoreOptions{SkipDamaged: skip})
			st.WantError(t, err, fault.ErrExpired, "--keep", "empty it")
		})
	}
}
