package backup_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/store/backup"
	"github.com/silo/silo/internal/store/engine"
	st "github.com/silo/silo/internal/test/storetest"
)

func untilTime(t time.Time) backup.RestoreOptions {
	return backup.RestoreOptions{Until: backup.Until{Time: t}}
}

func TestUntilKeepsThePrefixThatItNames(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		var receipts []silo.Receipt
		for range 9 {
			r.Advance(time.Second)
			receipts = append(receipts, r.Fill(st.Orders, 1)...)
		}
		r.backUp()
		for i, receipt := range receipts {
			end, count := receipt.LogOffset+silo.LogOffset(receipt.Size), silo.QueueOffset(i+1)
			r.restore(untilOffset(end)).WantRange(st.Orders, 0, count)
			r.restore(untilOffset(end+50)).WantRange(st.Orders, 0, count)
			r.restore(untilTime(receipt.StoreTime)).WantRange(st.Orders, 0, count)
			r.restore(untilTime(receipt.StoreTime.Add(999*time.Millisecond))).WantRange(st.Orders, 0, count)
		}
		for _, early := range []backup.RestoreOptions{untilOffset(0), untilTime(receipts[0].StoreTime.Add(-time.Millisecond))} {
			restored, _, err := r.tryRestore(early)
			st.WantError(t, err, silo.ErrInvalid, "no record that old")
			wantMissing(t, restored.FS, st.RigDir)
		}
	})
}

func TestNoOffsetIsPastWhatTheGroupHadConsumedByThen(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		mark := func() time.Time {
			r.Advance(time.Minute)
			defer r.Advance(time.Minute)
			return r.Now()
		}
		r.Fill(st.Orders, 6)
		beforeAnyBundle := mark()
		r.MustCommit("billing", st.Orders, 2)
		r.backUp()
		whileIdle := mark()
		r.MustCommit("billing", st.Orders, 5)
		r.MustCommit("audit", st.Orders, 6)
		r.backUp()

		r.restore(untilTime(beforeAnyBundle)).WantCommitted("billing", st.Orders, 0)
		for until, want := range map[time.Time][2]silo.QueueOffset{whileIdle: {2, 0}, mark(): {5, 6}} {
			restored := r.restore(untilTime(until))
			restored.WantRange(st.Orders, 0, 6)
			restored.WantCommitted("billing", st.Orders, want[0])
			restored.WantCommitted("audit", st.Orders, want[1])
		}
	})
}

// RocketMQ's offset in a revive queue names the last pop that it has handled, and not the next.
func TestNoPopCountsAsHandledBeforeItWas(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.Fill(st.Orders, 1)
		r.backUp()
		cut := r.Fill(st.Orders, 2)[1].LogOffset
		r.Stop()
		r.WriteFile("config/consumerOffset.json", `{"offsetTable":{"rmq_sys_REVIVE_LOG_a@CID_RMQ_SYS_REVIVE_GROUP":{0:0},"orders@billing":{0:3}}}`)
		r.backUp()
		r.restore(untilOffset(cut)).WantPositions(silo.Position{Group: "billing", Queue: st.Orders, Lag: 2})
	})
}

func TestADeletionIsRestoredOnlyIfItCameBeforeTheCut(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		old := r.Fill(st.Orders, 3)
		r.MustCommit("billing", st.Orders, 3)
		r.backUp()
		st.Must(t, r.DeleteTopic(t.Context(), "orders"))
		again := r.Fill(st.Orders, 6)
		r.backUp()

		r.restore(untilOffset(old[2].LogOffset)).WantRange(st.Orders, 0, 2)
		restored := r.restore(untilOffset(again[5].LogOffset))
		restored.WantRange(st.Orders, 0, 5)
		restored.WantCommitted("billing", st.Orders, 0)
	})
}

func topicsFile(queues map[string]int) string {
	document := new(jsonfile.Object)
	for topic, n := range queues {
		document.Child("topicConfigTable").Set(topic, jsonfile.From(map[string]any{"topicName": topic, "readQueueNums": n, "writeQueueNums": n, "perm": 6}))
	}
	return string(document.Bytes())
}

func TestEveryRestoredQueueIsListedInItsTopic(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.WriteFile("config/topics.json", topicsFile(map[string]int{"grown": 1, "orders": 1}))
		r.Fill(st.Orders, 1)
		r.backUp()
		for _, q := range []silo.Queue{{Topic: "grown", ID: 3}, {Topic: "made", ID: 0}, {Topic: "gone", ID: 1}} {
			r.Fill(q, 1)
		}
		cut := r.Fill(silo.Queue{Topic: "later"}, 1)[0].LogOffset
		r.WriteFile("config/topics.json", topicsFile(map[string]int{"grown": 4, "made": 8, "later": 1}))
		r.backUp()

		document, err := jsonfile.Parse([]byte(r.restore(untilOffset(cut)).ReadFile("config/topics.json")))
		st.Must(t, err)
		got, table := map[string]int64{}, document.Object("topicConfigTable")
		for _, topic := range table.Keys() {
			got[topic], _ = table.Object(topic).Int("readQueueNums")
		}
		st.WantEqual(t, "queues by topic", got, map[string]int64{"grown": 4, "made": 8, "gone": 2, "orders": 1})
	})
}

func TestATopicThatRocketMQHasDeletedStaysDeleted(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		scrapped := silo.Queue{Topic: "scrapped"}
		r.Fill(scrapped, 2)
		cut := r.Fill(st.Orders, 2)[1].LogOffset
		r.handToRocketMQ()
		r.Remove("consumequeue/scrapped")
		r.WriteFile("config/topics.json", topicsFile(map[string]int{"orders": 1}))
		r.backUp()
		r.restoreAll().WantRange(scrapped, 0, 0)
		r.restore(untilOffset(cut)).WantRange(scrapped, 0, 2)
		r.repair()
	})
}

func TestTimersAndAcknowledgementsAreExactAtAnyCut(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		ctx, reminders := t.Context(), silo.Queue{Topic: "reminders"}
		r.Fill(st.Orders, 3)
		for _, after := range []time.Duration{time.Minute, time.Hour} {
			st.MustPut(t, r.Store, silo.Message{Queue: reminders, Body: []byte("wake up"), DeliverAt: r.Now().Add(after)})
		}
		for job, err := range r.Receive(ctx, "mailer", "orders", nil) {
			st.Must(t, err)
			st.Must(t, job.Ack(ctx))
			break
		}
		r.Advance(2 * time.Minute)
		between := r.Now()
		r.Advance(2 * time.Hour)
		r.backUp()

		restored := r.restore(untilTime(between))
		st.WantEqual(t, "fired", restored.Range(reminders).Max, 1)
		st.WantEqual(t, "waiting", restored.Stats().Timers, 1)
		restored.WantCommitted("mailer", st.Orders, 1)
	})
}

func TestFilesThatNothingCanRebuildAreRestored(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		names := []string{"silo/accounts.json", "silo/settings.json", "config/plugin.dat"}
		r.WriteFile("brokerIdentity", "DefaultCluster#broker-a#1")
		for _, name := range names {
			r.WriteFile(name, `{"of":"`+name+`"}`)
		}
		r.backUp()
		restored := r.restoreAll()
		for _, name := range names {
			st.WantEqual(t, name, restored.ReadFile(name), r.ReadFile(name))
		}
		st.WantEqual(t, "the identity is restored", slices.Contains(restored.List(""), "brokerIdentity"), false)
	})
}

func TestABadBundleCanBeSkipped(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		for i := range silo.QueueOffset(2) {
			r.Fill(st.Orders, 2)
			r.MustCommit("billing", st.Orders, i+1)
			r.backUp()
		}
		skipping, bundles := backup.RestoreOptions{SkipDamaged: true}, r.objects("files")
		r.spoil(bundles[1], true)
		r.restore(skipping).WantCommitted("billing", st.Orders, 1)
		r.spoil(bundles[0], false)
		skipping.Store = engine.Options{QueueFileBytes: 200, IndexSlots: 7, IndexEntries: 32} // only the bundles knew the sizes
		r.restore(skipping).WantRange(st.Orders, 0, 4)
	})
}

func TestALostPieceCostsOnlyItsOwnMessages(t *testing.T) {
	const pieces = 5 // two messages each
	for n := range 4 * pieces {
		bad, remove, byRocketMQ := n%pieces, n/pieces%2 == 0, n >= 2*pieces
		inRig(t, func(t *testing.T, r *rig) {
			receipts := r.Fill(st.Orders, 2*pieces)
			want := slices.Delete(bodies(t, r.Rig), 2*bad, 2*bad+2)
			r.Stop()
			if byRocketMQ {
				r.RemoveSiloState()
			}
			r.backUp()
			r.spoil(r.objects("log")[bad], remove)

			skipping := backup.RestoreOptions{SkipDamaged: true}
			_, report, err := r.tryRestore(skipping)
			st.Must(t, err)
			st.WantEqual(t, "bad objects", len(report.Damage), 1)
			st.WantEqual(t, "lost spans", len(report.Lost), 1)
			st.WantEqual(t, "the first lost offset", report.Lost[0].From, int64(receipts[2*bad].LogOffset))
			restored := r.restore(skipping)
			st.WantEqual(t, "messages", bodies(t, restored), want)
			st.WantEqual(t, "the next queue offset", restored.Fill(st.Orders, 1)[0].QueueOffset, 2*pieces)

			skipping.Until = untilOffset(receipts[2*bad+1].LogOffset).Until
			st.WantEqual(t, "messages up to an offset in the piece", bodies(t, r.restore(skipping)), want[:2*bad])
		})
	}
}

func TestADeletionInALostPieceIsNotRestoredIfItCameAfterTheCut(t *testing.T) {
	for n := range 8 {
		remove, byTime, olderBundle := n&1 != 0, n&2 != 0, n&4 != 0
		inRig(t, func(t *testing.T, r *rig) {
			if olderBundle {
				r.backUp()
			}
			last := r.Fill(st.Orders, 3)[2] // it shares the second piece with the tombstone
			want, skipping := bodies(t, r.Rig)[:2], untilOffset(last.LogOffset+silo.LogOffset(last.Size))
			if byTime {
				skipping = untilTime(r.Now())
			}
			r.Advance(time.Second)
			st.Must(t, r.DeleteTopic(t.Context(), "orders"))
			r.backUp()
			r.spoil(r.objects("log")[1], remove)
			skipping.SkipDamaged = true
			st.WantEqual(t, fmt.Sprint("messages in case ", n), bodies(t, r.restore(skipping)), want)
		})
	}
}

func TestSkippingDamageDoesNotPickAnUnfinishedGeneration(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		receipts := r.Fill(st.Orders, 9)
		want := bodies(t, r.Rig)
		r.backUp()
		r.rollBack(receipts[1].LogOffset)
		st.MustPut(t, r.Store, silo.Message{Queue: st.Orders, Body: []byte("other")})
		st.Must(t, r.Flush(t.Context()))
		ctx, settings := r.source()
		ctx, interrupt := context.WithCancel(ctx)
		defer interrupt()
		r.options.Observe = func(backup.Report) { interrupt() }
		report, _ := backup.Run(ctx, settings, r.dest, r.options)
		st.WantEqual(t, "generation 2 is unfinished", report.Generation.Number == 2 && !report.Generation.Finished(), true)

		st.WantEqual(t, "messages", bodies(t, r.restore(backup.RestoreOptions{SkipDamaged: true})), want)
		st.WantEqual(t, "messages of generation 2", bodies(t, r.restore(backup.RestoreOptions{SkipDamaged: true, Generation: 2})), bodies(t, r.Rig))
	})
}

func TestARestoreNeedsEmptyDirectories(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.Fill(st.Orders, 9)
		r.backUp()
		ctx, _ := r.source()
		restore := func(dir string, logDirs ...string) error {
			return st.ErrorOf(r.openBackup().Restore(ctx, dir, backup.RestoreOptions{Store: engine.Options{LogDirs: logDirs}}))
		}
		st.WantError(t, restore(st.RigDir), silo.ErrInvalid, "not empty")
		st.WantError(t, restore(st.RigDir+"/lock"), silo.ErrInvalid, "is a file")
		st.WantError(t, restore("/new", st.RigDir+"/commitlog"), silo.ErrInvalid, "commitlog is not empty")
		wantMissing(t, r.FS, "/new")

		logDirs := []string{"/disk1/log", "/new/log"}
		st.Must(t, restore("/new", logDirs...))
		report, err := silo.Verify(ctx, "/new", &silo.Options{LogDirs: logDirs})
		st.Must(t, err)
		st.WantEqual(t, "cure and records", fmt.Sprint(report.Cure(), report.Records), "9")
	})
}
