package backup_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/store/backup"
	"github.com/silo/silo/internal/test/simfs"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/vfs"
)

func TestASecondRunCopiesOnlyWhatIsNew(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.backUp()
		r.restoreAll().WantRange(st.Orders, 0, 0)
		r.Fill(st.Orders, 9)
		first, old := r.backUp(), r.objects("log")
		added := r.Fill(st.Orders, 1)[0]
		second := r.backUp()
		st.WantEqual(t, "bytes copied", second.Copied, int64(added.Size))
		st.WantEqual(t, "the end", second.Generation.End, first.Generation.End+second.Copied)
		st.WantEqual(t, "the old pieces", r.objects("log")[:len(old)], old)
		restored := r.restoreAll()
		restored.WantRange(st.Orders, 0, 10)
		restored.WantFound("orders", 10)
	})
}

func TestARunWithNothingNewMakesTheSameCallsAtAnySize(t *testing.T) {
	calls := func(messages int) (n int64) {
		inRig(t, func(_ *testing.T, r *rig) {
			r.Fill(st.Orders, messages)
			r.Stop()
			var count atomic.Int64
			r.dest.FS = simfs.New(2).Start(func(call simfs.Call) error {
				if strings.HasPrefix(call.Path, "/backup/log") {
					count.Add(1)
				}
				return nil
			})
			r.options.Keep = time.Hour
			r.backUp()
			count.Store(0)
			r.backUp()
			n = count.Load()
		})
		return n
	}
	st.WantEqual(t, "calls about pieces", calls(101), calls(1))
}

func TestAWrongDestinationIsRefusedAndLeftAlone(t *testing.T) {
	for _, name := range []string{"notes.txt", "log/syslog", "commitlog/00000000000000000000"} {
		inRig(t, func(t *testing.T, r *rig) {
			st.Must(t, vfs.MkdirAll(r.dest.FS, "/backup/"+strings.Split(name, "/")[0]+"/."))
			if strings.Contains(name, "/") {
				st.Must(t, vfs.Replace(r.dest.FS, "/backup/"+name, []byte("x")))
			}
			_, err := r.tryBackup()
			st.WantError(t, err, silo.ErrInvalid, "is not a backup")
			st.WantEqual(t, "its names", len(r.objects("")), 1)
		})
	}
	inRig(t, func(t *testing.T, r *rig) {
		_, err := r.Backup(t.Context(), st.RigDir+"/backup", nil)
		st.WantError(t, err, silo.ErrInvalid, "inside the store")
		wantMissing(t, r.FS, st.RigDir+"/backup")
	})
}

func TestOnlyOneBackupWritesToADestination(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		unlock, err := r.dest.Lock(t.Context())
		st.Must(t, err)
		_, err = r.tryBackup()
		st.WantError(t, err, silo.ErrLocked, "another backup")
		st.Must(t, unlock())
		r.backUp()
	})
}

func TestANewerManifestIsRefused(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.backUp()
		st.Must(t, r.dest.Put(t.Context(), "manifest.json", []byte(`{"siloBackupVersion":2}`)))
		_, err := r.tryBackup()
		st.WantError(t, err, silo.ErrUnsupported, "version 2", "upgrade")
	})
}

func TestEveryBadObjectIsFoundAndReplaced(t *testing.T) {
	for _, remove := range []bool{false, true} {
		for i, objects := 0, 1; i < objects; i++ {
			inRig(t, func(t *testing.T, r *rig) {
				r.Fill(st.Orders, 9)
				r.backUp()
				names := slices.Concat(r.objects("log"), r.objects("files"), []string{"manifest.json", "manifest.json.bak"})
				objects = len(names)
				r.spoil(names[i], remove)
				st.WantEqual(t, "problems with "+names[i], len(r.check()), 1)
				if strings.HasPrefix(names[i], "manifest") {
					r.restoreAll().WantRange(st.Orders, 0, 9)
				} else {
					restored, _, err := r.tryRestore(backup.RestoreOptions{})
					wantDamage(t, err, "--repair")
					if len(restored.List("")) > 0 {
						st.WantError(t, restored.TryOpen(), silo.ErrNoStore, "has not finished")
					}
				}
				r.options.Repair = true
				r.backUp()
				st.WantEqual(t, "problems after the repair", r.check(), nil)
				r.restoreAll().WantRange(st.Orders, 0, 9)
			})
		}
	}
}

func TestTheLogBeforeALostPieceCanBeRestored(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		receipts := r.Fill(st.Orders, 13)
		r.backUp()
		r.spoil(r.objects("log")[1], true)
		r.WantExpiry(silo.Retention{MaxBytes: 1}, 3)
		r.Fill(st.Orders, 1)
		_, err := r.tryBackup()
		wantDamage(t, err, "can't supply")
		_, _, err = r.tryRestore(backup.RestoreOptions{})
		wantDamage(t, err, fmt.Sprint("log offsets ", receipts[2].LogOffset), "--skip-damaged")
		r.restore(untilOffset(receipts[2].LogOffset)).WantRange(st.Orders, 0, 2)
	})
}

func TestABrokenTableDoesNotReplaceItsLastGoodCopy(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.Fill(st.Orders, 3)
		r.MustCommit("billing", st.Orders, 2)
		r.backUp()
		r.Fill(st.Orders, 1)
		r.Stop()
		r.WriteFile("config/consumerOffset.json", "{")
		r.WriteFile("config/consumerOffset.json.bak", "")
		_, err := r.tryBackup()
		st.WantEqual(t, "the error names the file", strings.Contains(fmt.Sprint(err), "consumerOffset.json"), true)
		restored := r.restoreAll()
		restored.WantRange(st.Orders, 0, 4)
		restored.WantCommitted("billing", st.Orders, 2)
		r.repair()
	})
}

func TestStateInRocksDBIsNamed(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.WriteFile("kvStore/000004.log", "x")
		st.WantEqual(t, "skipped by the backup", r.backUp().Skipped, []string{"kvStore"})
		_, report, err := r.tryRestore(backup.RestoreOptions{})
		st.Must(t, err)
		st.WantEqual(t, "missing from the restore", report.Skipped, []string{"kvStore"})
	})
}

func TestUnderAControllerOnlyTheConfirmedLogIsCopied(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		receipts := r.Fill(st.Orders, 7)
		r.MustCommit("billing", st.Orders, 3)
		r.handToRocketMQ()
		r.WriteFile("epochFileCheckpoint", "1\n0\n1-0\n")
		confirm := func(offset silo.LogOffset) {
			r.PatchFile("checkpoint", 32, binary.BigEndian.AppendUint64(nil, uint64(offset)))
		}
		confirm(receipts[5].LogOffset + 100)
		for range 2 { // a stopped broker will confirm no more, so the backup must not pass for whole
			report, err := r.tryBackup()
			st.WantError(t, err, err, "--unconfirmed")
			st.WantEqual(t, "left out", report.Unconfirmed, int64(receipts[5].Size+receipts[6].Size))
		}
		restored := r.restoreAll()
		restored.WantRange(st.Orders, 0, 5)
		restored.WantCommitted("billing", st.Orders, 0)

		confirm(math.MaxInt32)
		st.WantEqual(t, "left out", r.backUp().Unconfirmed, 0)
		restored = r.restoreAll()
		restored.WantRange(st.Orders, 0, 7)
		restored.WantCommitted("billing", st.Orders, 3)
		st.WantEqual(t, "the epochs are restored", slices.Contains(restored.List(""), "epochFileCheckpoint"), false)
	})
}

func TestKeepExpiresOnlyWhatIsOldAndGoneFromTheSource(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		quiet := silo.Queue{Topic: "quiet"}
		r.options.Keep = time.Hour
		r.Fill(quiet, 4)
		r.Fill(st.Orders, 4)
		r.StepClock(2 * time.Hour)
		r.Fill(st.Orders, 5)
		st.WantEqual(t, "expired while the source has it", r.backUp().Expired, 0)

		r.WantExpiry(silo.Retention{MaxBytes: 1}, 3)
		st.WantEqual(t, "expired", r.backUp().Expired, 2*st.SmallSegment)
		st.WantEqual(t, "pieces", len(r.objects("log")), 3)
		restored := r.restoreAll()
		restored.WantRange(st.Orders, 4, 9)
		restored.WantRange(quiet, 4, 4)

		r.StepClock(2 * time.Hour)
		st.WantEqual(t, "expired later", r.backUp().Expired, st.SmallSegment)
		st.WantEqual(t, "bundles", len(r.objects("files")), 1)
		r.restoreAll().WantRange(st.Orders, 8, 9)
	})
}

func TestKeepExpiresAReplacedGeneration(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.options.Keep = time.Hour
		receipts := r.Fill(st.Orders, 9)
		r.backUp()
		r.rollBack(receipts[3].LogOffset)
		st.MustPut(t, r.Store, silo.Message{Queue: st.Orders, Body: []byte("other")})
		r.backUp()
		st.WantEqual(t, "generations", len(r.causes()), 2)
		r.StepClock(2 * time.Hour)
		st.WantEqual(t, "expired", r.backUp().Expired, int64(receipts[8].LogOffset-receipts[3].LogOffset)+int64(receipts[8].Size))
		st.WantEqual(t, "generations", r.causes(), []backup.Cause{backup.Changed})
		st.WantEqual(t, "pieces", len(r.objects("log")), 3)
		st.WantEqual(t, "messages", bodies(t, r.restoreAll()), bodies(t, r.Rig))
	})
}

// follow starts a following backup. stop ends it, and returns its result.
func (r *rig) follow() (stop func() (backup.Report, error)) {
	ctx, settings := r.source()
	ctx, cancel := context.WithCancel(ctx)
	var report backup.Report
	done := make(chan error, 1)
	go func() {
		var err error
		report, err = backup.Follow(ctx, settings, r.dest, 0, r.options)
		done <- err
	}()
	r.Advance(0)
	return func() (backup.Report, error) {
		cancel()
		err := <-done
		return report, err
	}
}

func TestFollowKeepsUpAndMergesItsSmallPieces(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.options.PieceBytes = 0
		stop := r.follow()
		for range 20 {
			receipt := st.MustPut(t, r.Store, silo.Message{Queue: st.Orders, Body: []byte("small")})
			r.Advance(time.Second)
			st.WantEqual(t, "the backup's end", r.openBackup().Generations()[0].End, int64(receipt.LogOffset)+int64(receipt.Size))
		}
		r.Advance(2 * time.Hour)
		st.WantEqual(t, "pieces", len(r.objects("log")), 1)
		st.WantEqual(t, "bundles", len(r.objects("files")), 1)

		r.MustCommit("billing", st.Orders, 7)
		st.MustPut(t, r.Store, silo.Message{Queue: st.Orders, Body: []byte("last")})
		st.Must(t, r.Flush(t.Context()))
		_, err := stop()
		st.Must(t, err)
		restored := r.restoreAll()
		st.WantEqual(t, "messages", bodies(t, restored), bodies(t, r.Rig))
		restored.WantCommitted("billing", st.Orders, 7)
	})
}

func TestFollowLeavesTheSyncToTheBrokerForOneInterval(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.Stop()
		r.Options.Flush, r.Options.FlushInterval = silo.FlushAsync, time.Hour
		r.Open()
		stop := r.follow()
		size := int64(r.Fill(st.Orders, 1)[0].Size)
		for _, want := range []int64{0, size} {
			r.Advance(time.Second)
			st.WantEqual(t, "the backup's end", r.openBackup().Generations()[0].End, want)
		}
		report, err := stop()
		st.Must(t, err)
		st.WantEqual(t, "unconfirmed", report.Unconfirmed, 0)
	})
}

func TestABusyFollowerCatchesUpWithAStoreThatWasRolledBack(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.Options.Flush, r.Options.FlushInterval = silo.FlushAsync, time.Hour
		receipts := r.Fill(st.Orders, 7)
		var caughtUp time.Time
		r.options.Observe = func(report backup.Report) {
			if caughtUp = report.CaughtUp; report.Generation.Number == 2 { // so the log grows during each round
				_, _ = r.Put(t.Context(), silo.Message{Queue: st.Orders, Body: []byte("more")})
			}
		}
		stop := r.follow()
		r.rollBack(receipts[1].LogOffset)
		st.MustPut(t, r.Store, silo.Message{Queue: st.Orders, Body: []byte("other")})
		r.Advance(5 * time.Second)
		lag := r.Now().Sub(caughtUp)
		st.Must(t, st.ErrorOf(stop()))
		st.WantEqual(t, "the lag", lag, time.Second)
	})
}

func TestFollowOutlastsAnOutageAndNamesTheGap(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		var down atomic.Bool
		r.dest.FS = simfs.New(2).Start(func(simfs.Call) error {
			if down.Load() {
				return syscall.EIO
			}
			return nil
		})
		r.Fill(st.Orders, 1)
		stop := r.follow()
		down.Store(true)
		r.Fill(st.Orders, 8)
		r.WantExpiry(silo.Retention{MaxBytes: 1}, 2)
		r.Advance(5 * time.Minute)
		down.Store(false)
		r.Advance(time.Minute)
		r.restoreAll().WantRange(st.Orders, 8, 9)
		report, err := stop()
		st.WantError(t, err, fault.ErrExpired, "to 8192")
		st.WantEqual(t, "it has counted failures", report.Failures > 0, true)
	})
}
