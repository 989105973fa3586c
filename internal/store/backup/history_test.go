package backup_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/backup"
	"github.com/silo/silo/internal/store/checkpoint"
	st "github.com/silo/silo/internal/test/storetest"
)

var (
	oneGeneration = []backup.Cause{backup.First}
	branched      = []backup.Cause{backup.First, backup.Changed}
)

func TestACutSourceBeginsAGeneration(t *testing.T) {
	for cut := 1; cut < 10; cut++ {
		for _, added := range []int{1, 12} {
			inRig(t, func(t *testing.T, r *rig) {
				receipts := r.Fill(st.Orders, 10)
				old := bodies(t, r.Rig)
				r.backUp()
				r.Advance(time.Minute)
				beforeCut := r.Now()
				r.Advance(time.Minute)
				r.rollBack(receipts[cut-1].LogOffset + silo.LogOffset(receipts[cut-1].Size))
				if r.backUp().Behind == 0 {
					t.Fatal("a source that lacks the backup's last records is not behind")
				}
				st.WantEqual(t, "messages while the source is behind", bodies(t, r.restoreAll()), old)

				for i := range added {
					st.MustPut(t, r.Store, silo.Message{Queue: st.Orders, Body: fmt.Appendf(nil, "%-*d", 100+i*70, i)})
				}
				r.backUp()
				st.WantEqual(t, "generations", r.causes(), branched)
				st.WantEqual(t, "the new history", bodies(t, r.restoreAll()), bodies(t, r.Rig))
				st.WantEqual(t, "the old history", bodies(t, r.restore(backup.RestoreOptions{Generation: 1})), old)
				st.WantEqual(t, "the history at that time", bodies(t, r.restore(backup.RestoreOptions{Until: backup.Until{Time: beforeCut}})), old)
				st.WantEqual(t, "problems", r.check(), nil)
			})
		}
	}
}

func TestANewGenerationKeepsWhatIsDamagedBeforeTheCut(t *testing.T) {
	for _, pieceBytes := range []int{twoMessages, 0} {
		inRig(t, func(t *testing.T, r *rig) {
			r.options.PieceBytes = pieceBytes
			receipts := r.putNamed("abc")
			r.backUp()
			r.rollBack(receipts[2].LogOffset)
			r.Advance(time.Second)
			r.putNamed("X")
			r.cover(receipts[0])
			r.backUp()
			st.WantEqual(t, "generations", r.causes(), branched)
			st.WantEqual(t, "messages", bodies(t, r.restoreAll()), []string{"a", "b", "X"})
			st.WantEqual(t, "problems", r.check(), nil)
		})
	}
}

// RocketMQ cuts its log without zeroing the rest, so the backup's last record can still be there.
func TestLeftoversOfACutAreNotTakenForTheLog(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		receipts := r.Fill(st.Orders, 4)
		r.backUp()
		segment := r.ReadFile(st.SegmentAt(0))
		r.rollBack(receipts[1].LogOffset)
		r.Advance(time.Minute)
		r.Fill(st.Orders, 1)
		r.handToRocketMQ()
		r.PatchFile(st.SegmentAt(0), int64(receipts[2].LogOffset), []byte(segment[receipts[2].LogOffset:]))
		lock, err := checkpoint.Dir{FS: r.FS, Path: st.RigDir}.Lock() // the broker is running
		st.Must(t, err)
		r.backUp()
		r.backUp()
		st.WantEqual(t, "generations", r.causes(), branched)
		r.restoreAll().WantRange(st.Orders, 0, 2)
		st.Must(t, lock.Release())
		r.repair()
	})
}

func TestAClockThatStepsBackUnderRocketMQDoesNotEndTheLog(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.Advance(time.Hour)
		receipts := r.Fill(st.Orders, 3)
		r.handToRocketMQ()
		earlier := receipts[2].StoreTime.Add(-time.Minute).UnixMilli()
		last := record.Record(r.ReadFile(st.SegmentAt(0))[receipts[2].LogOffset:][:receipts[2].Size])
		last.Seal(2, int64(receipts[2].LogOffset), earlier)
		r.PatchFile(st.SegmentAt(0), int64(receipts[2].LogOffset), last)
		r.PatchFile("checkpoint", 0, st.Encode(nil, earlier, earlier))
		lock, err := checkpoint.Dir{FS: r.FS, Path: st.RigDir}.Lock()
		st.Must(t, err)
		r.backUp()
		r.restoreAll().WantRange(st.Orders, 0, 3)
		st.Must(t, lock.Release())
		r.repair()
	})
}

func TestTheBackupOfAnotherStoreIsRefused(t *testing.T) {
	for _, messages := range []int{0, 2, 20} {
		inRig(t, func(t *testing.T, r *rig) {
			r.Fill(st.Orders, 6)
			r.backUp()
			objects := slices.Concat(r.objects("log"), r.objects("files"))
			r.Stop()
			r.Remove(r.List("")...)
			r.Advance(time.Second)
			r.Open()
			r.Fill(st.Orders, messages)
			_, err := r.tryBackup()
			st.WantError(t, err, silo.ErrInvalid, "another store")
			st.WantEqual(t, "objects", slices.Concat(r.objects("log"), r.objects("files")), objects)
			r.restoreAll().WantRange(st.Orders, 0, 6)
		})
	}
}

func TestARepairAtTheSourceTakesNothingFromTheBackup(t *testing.T) {
	// The backup has the messages 0 to 5, and the store 0 to 9.
	for _, damaged := range [][]int{{2}, {5}, {3, 4, 5}, {5, 6}, {5, 6, 7}, {0, 1, 2, 3, 4, 5, 6, 7, 8}} {
		inRig(t, func(t *testing.T, r *rig) {
			receipts := r.Fill(st.Orders, 6)
			r.backUp()
			receipts = append(receipts, r.Fill(st.Orders, 4)...)
			want := bodies(t, r.Rig)
			r.Stop()
			for _, i := range slices.Backward(damaged) {
				if r.damage(receipts[i]); i > 5 {
					want = slices.Delete(want, i, i+1)
				}
			}
			r.repair()
			r.backUp()
			st.WantEqual(t, "copied by a further run", r.backUp().Copied, 0)
			st.WantEqual(t, "generations", r.causes(), oneGeneration)
			st.WantEqual(t, fmt.Sprint("messages after damage to ", damaged), bodies(t, r.restoreAll()), want)
		})
	}
}

func TestAQueueKeepsItsEndIfARepairHasCoveredItUpToTheSegmentsEnd(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.Fill(filler, 6)
		r.backUp()
		r.Fill(st.Orders, 2)
		r.Fill(filler, 2)
		r.Stop()
		r.Remove(st.SegmentAt(st.SmallSegment))
		r.repair()
		r.backUp()
		st.WantEqual(t, "generations", r.causes(), oneGeneration)
		st.WantEqual(t, "the queue's end", r.restoreAll().Range(st.Orders).Max, 2)
		st.WantEqual(t, "problems", r.check(), nil)
	})
}

func TestABridgeOverNothingLostHasNoCover(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		receipts := r.Fill(st.Orders, st.PerSegment)
		r.backUp()
		r.Fill(st.Orders, 2)
		r.Stop()
		r.damage(receipts[st.PerSegment-1])
		r.repair()
		st.WantEqual(t, "covers", r.backUp().Generation.Covers, nil)
		r.spoil(r.objects("log")[2], true) // the blank
		r.options.Repair = true
		r.backUp()
		r.restoreAll().WantRange(st.Orders, 0, st.PerSegment+2)
	})
}

func TestABadPieceDoesNotStopAComparison(t *testing.T) {
	for piece := range 4 {
		inRig(t, func(t *testing.T, r *rig) {
			for range 8 {
				r.Advance(time.Second)
				r.Fill(st.Orders, 1)
			}
			last := r.Fill(st.Orders, 1)[0]
			r.backUp()
			r.Fill(st.Orders, 2)
			r.Stop()
			r.damage(last)
			r.repair()
			r.spoil(r.objects("log")[piece], false)
			r.options.Repair = true
			r.backUp()
			st.WantEqual(t, "problems", r.check(), nil)
			st.WantEqual(t, "messages", len(bodies(t, r.restoreAll())), 11)
		})
	}
}

func TestABackupStopsAtDamage(t *testing.T) {
	for _, byRocketMQ := range []bool{false, true} {
		inRig(t, func(t *testing.T, r *rig) {
			receipts := r.Fill(st.Orders, 10)
			r.MustCommit("billing", st.Orders, 9)
			r.Stop()
			if byRocketMQ {
				r.RemoveSiloState()
			}
			r.damage(receipts[5])
			_, err := r.tryBackup()
			st.WantError(t, err, err, st.SegmentAt(receipts[5].LogOffset), "silo repair")
			restored := r.restoreAll()
			restored.WantRange(st.Orders, 0, 5)
			restored.WantCommitted("billing", st.Orders, 0)

			r.repair()
			r.backUp()
			st.WantEqual(t, "messages", len(bodies(t, r.restoreAll())), 9)
		})
	}
}

func TestTrueBytesReplaceTheBackupsCovers(t *testing.T) {
	for _, damaged := range []int{0, 5, 9} {
		inRig(t, func(t *testing.T, r *rig) {
			receipts := r.Fill(st.Orders, 10)
			r.Stop()
			whole := r.Disk.Clone()
			r.damage(receipts[damaged])
			r.repair()
			r.backUp()
			r.Disk = whole
			r.backUp()
			st.WantEqual(t, "generations", r.causes(), branched)
			r.restoreAll().WantRange(st.Orders, 0, 10)
		})
	}
}

func TestAGapIsNamedAndBothSidesAreKept(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.Fill(st.Orders, 2)
		end := r.backUp().Generation.End
		r.Fill(st.Orders, 8)
		r.WantExpiry(silo.Retention{MaxBytes: 1}, 2)
		_, err := r.tryBackup()
		st.WantError(t, err, backup.ErrGap, fmt.Sprintf("%d to %d", end, 2*st.SmallSegment))
		st.WantError(t, err, silo.ErrExpired)
		r.backUp()
		r.restoreAll().WantRange(st.Orders, 8, 10)
		r.restore(untilOffset(st.SmallSegment)).WantRange(st.Orders, 0, 2)
	})
}
