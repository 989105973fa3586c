package backup_test

import (
	"strings"
	"testing"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/store/backup"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/test/simfs"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/vfs"
)

func (r *rig) ack(count int) {
	for job, err := range r.Receive(r.T.Context(), "mailer", "orders", nil) {
		st.Must(r.T, err)
		st.Must(r.T, job.Ack(r.T.Context()))
		if count--; count == 0 {
			return
		}
	}
}

var filler = silo.Queue{Topic: "filler"}

func TestAGroupThatWasDeletedBeforeTheCutStartsAgain(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.Fill(st.Orders, 3)
		r.ack(2)
		r.backUp()
		st.Must(t, r.DeleteGroup(t.Context(), "mailer"))
		cut := r.Fill(filler, 2)[1].LogOffset
		r.backUp()
		next, _, err := r.restore(untilOffset(cut)).Committed(t.Context(), "mailer", st.Orders)
		st.Must(t, err)
		st.WantEqual(t, "the group's offset", next, 0)
	})
}

func TestAResetAfterRocketMQsBundleSkipsNoJob(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.Fill(st.Orders, 3)
		r.ack(2)
		r.handToRocketMQ()
		r.backUp()
		r.Open()
		r.ack(1)
		r.MustCommit("mailer", st.Orders, 1)
		cut := r.Fill(filler, 2)[1].LogOffset
		r.backUp()
		r.restore(untilOffset(cut)).WantCommitted("mailer", st.Orders, 1)
	})
}

func TestALostOffsetThatWasAcknowledgedIsNotUsedAgain(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		lost := r.Fill(st.Orders, 2)[1]
		r.ack(2)
		cut := r.Fill(filler, 2)[1].LogOffset
		r.Stop()
		r.damage(lost)
		r.repair()
		r.Open()
		r.backUp()
		st.WantEqual(t, "the queue's end", r.restore(untilOffset(cut)).Range(st.Orders).Max, 2)
	})
}

func TestAnUnfinishedDeletionIsFinishedInALogWithCovers(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.cover(r.Fill(filler, 2)[0])
		r.Fill(st.Orders, 2)
		r.MustCommit("billing", st.Orders, 1)
		r.Stop()
		r.Open()
		r.SetHook(func(call simfs.Call) error {
			if call.Op.Changes() && strings.Contains(call.Path, "consumequeue/orders") {
				r.Process.Kill()
				return simfs.ErrKilled
			}
			return nil
		})
		st.WantError(t, r.DeleteTopic(t.Context(), "orders"), simfs.ErrKilled)
		r.CloseKilled()
		r.SetHook(nil)
		r.backUp()
		restored := r.restoreAll()
		restored.WantRange(st.Orders, 0, 0)
		_, found, err := restored.Committed(t.Context(), "billing", st.Orders)
		st.Must(t, err)
		st.WantEqual(t, "the group has an offset", found, false)
		r.Open()
	})
}

func TestALostOffsetOutlastsATombstoneThatOnlyTheBackupHas(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.Fill(st.Orders, 1)
		st.Must(t, r.DeleteTopic(t.Context(), "orders"))
		r.Fill(filler, 4)
		r.backUp()
		r.WantExpiry(st.AllButLastSegment, 1)
		lost := r.Fill(st.Orders, 2)[1]
		r.Fill(filler, 1)
		r.Stop()
		r.damage(lost)
		r.repair()
		r.Open()
		r.backUp()
		st.WantEqual(t, "the queue's end", r.restoreAll().Range(st.Orders).Max, 2)
	})
}

func TestATimerThatEndedBeforeATakeoverStaysEnded(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		timer := st.MustPut(t, r.Store, silo.Message{Queue: st.Orders, DeliverAt: r.Now().Add(time.Hour)})
		st.Must(t, r.Recall(t.Context(), timer))
		r.Fill(filler, 5)
		r.backUp()
		r.WantExpiry(st.AllButLastSegment, 1)
		r.Stop()
		r.WriteFile("lock", "lock")
		r.Open()
		r.backUp()
		st.WantEqual(t, "timers", r.restoreAll().Stats().Timers, 0)
	})
}

func TestKeepWaitsUntilTheBackupHasWhatLetTheSourceExpire(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.options.Keep = time.Minute
		st.MustPut(t, r.Store, silo.Message{Queue: st.Orders, DeliverAt: r.Now().Add(time.Hour)})
		r.Fill(filler, 5)
		stop := r.follow()
		bad := r.Fill(filler, 1)[0]
		r.WantExpiry(st.AllButLastSegment, 1) // which rolls the timer
		r.damage(bad)
		r.Advance(20 * time.Minute)
		_, err := stop()
		st.WantError(t, err, err, "damaged")
		st.WantEqual(t, "timers", r.restoreAll().Stats().Timers, 1)
		r.Stop()
		r.repair()
	})
}

func TestATopicThatARunningRocketMQHasJustDeletedStaysDeleted(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.Fill(st.Orders, 2)
		r.Fill(filler, 2)
		r.handToRocketMQ()
		r.Remove("consumequeue/filler")
		r.WriteFile("config/topics.json", topicsFile(map[string]int{"orders": 1}))
		r.PatchFile("checkpoint", 0, make([]byte, 16))
		st.Must(t, vfs.With(r.FS, st.RigDir+"/lock", vfs.Create, func(lock vfs.File) error {
			_, err := lock.TryLock()
			r.backUp()
			return err
		}))
		restored := r.restoreAll()
		restored.WantRange(st.Orders, 0, 2)
		restored.WantRange(filler, 0, 0)
		r.repair()
	})
}

func TestAnExpiredQueueEndsWhereABundleThatHasSeenAllOfItSays(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.options.Keep = time.Hour
		r.Fill(st.Orders, 1)
		r.Stop()
		lagging := r.ReadFile("silo/state")
		r.Open()
		r.Fill(st.Orders, 3)
		cut := r.Fill(filler, 2)[1].LogOffset
		r.Stop()
		current := r.ReadFile("silo/state")
		r.WriteFile("silo/state", lagging)
		r.backUp()
		r.WriteFile("silo/state", current)
		r.Open()
		r.StepClock(2 * time.Hour)
		r.WantExpiry(st.AllButLastSegment, 1)
		st.WantEqual(t, "expired", r.backUp().Expired, st.SmallSegment)
		r.restore(untilOffset(cut)).WantRange(st.Orders, 4, 4)
	})
}

func TestAnExpiredQueueKeepsItsEndIfItsTopicIsDeletedAfterTheCut(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.Fill(st.Orders, 4)
		r.Fill(filler, 2)
		r.WantExpiry(st.AllButLastSegment, 1)
		r.backUp()
		cut := r.Fill(filler, 1)[0].LogOffset
		st.Must(t, r.DeleteTopic(t.Context(), "orders"))
		r.backUp()
		r.restore(untilOffset(cut)).WantRange(st.Orders, 4, 4)
	})
}

func TestAnExpiredOffsetThatWasAcknowledgedIsNotUsedAgain(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.options.Keep = time.Hour
		r.Fill(st.Orders, 4)
		r.Fill(filler, 1)
		r.ack(4)
		cut := r.Fill(filler, 1)[0].LogOffset
		st.Must(t, r.DeleteTopic(t.Context(), "orders")) // before any bundle has seen it
		r.backUp()
		r.StepClock(2 * time.Hour)
		r.WantExpiry(st.AllButLastSegment, 1)
		st.WantEqual(t, "expired", r.backUp().Expired, st.SmallSegment)
		r.restore(untilOffset(cut)).WantRange(st.Orders, 4, 4)
	})
}

func TestABundleOfAStoreThatIsBeingMadeIsNotRocketMQs(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.Stop()
		r.Remove("silo", "lock")
		r.backUp()
		r.Open()
		r.Fill(st.Orders, 2)
		r.ack(1)
		cut := r.Fill(filler, 2)[1].LogOffset
		r.backUp()
		options := untilOffset(cut)
		options.Store = engine.Options{QueueFileBytes: 200, IndexSlots: 7, IndexEntries: 32} // the first bundle knows no sizes
		r.restore(options).WantCommitted("mailer", st.Orders, 1)
	})
}

func TestAMissingPieceCostsOnlyItsOwnRange(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		receipts := r.Fill(st.Orders, 9)
		r.backUp()
		r.spoil(r.objects("log")[0], true)
		r.options.Repair = true
		st.WantEqual(t, "copied again", r.backUp().Refilled, int64(receipts[2].LogOffset))
	})
}

func TestARestoreIntoTheBackupIsRefused(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.backUp()
		_, err := r.openBackup().Restore(r.NewProcess(), r.dest.Path+"/log/store", backup.RestoreOptions{})
		st.WantError(t, err, silo.ErrInvalid, "inside the backup")
	})
}

func TestOldAcknowledgementsDoNotExtendAQueueThatBeganAfresh(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.Fill(st.Orders, 4)
		r.Fill(filler, 1)
		r.ack(4)
		r.WantExpiry(st.AllButLastSegment, 1)
		r.Stop()
		r.Remove("silo", "lock", "consumequeue", "config")
		r.Open()
		r.Fill(st.Orders, 2)
		cut := r.Fill(filler, 2)[1].LogOffset
		r.backUp()
		r.restore(untilOffset(cut)).WantRange(st.Orders, 0, 2)
	})
}
