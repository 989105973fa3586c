package recovery_test

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/store/recovery"
	"github.com/silo/silo/internal/test/simfs"
	st "github.com/silo/silo/internal/test/storetest"
)

// grow opens the store, puts orders that each have a store time of their own, and stops it.
func (w *ward) grow(count int) (receipts []silo.Receipt) {
	w.Open()
	for range count {
		w.StepClock(time.Second)
		receipts = append(receipts, w.Fill(st.Orders, 1)...)
	}
	w.Stop()
	return receipts
}

// savedWard has ten orders, in the segments 0 to 3, 4 to 7, and 8 to 9.
func savedWard(t *testing.T) *ward {
	w := newWard(t)
	w.grow(10)
	w.save()
	return w
}

// withAndWithoutState runs test on a clone of the store, and on one as RocketMQ would leave it.
func (w *ward) withAndWithoutState(name string, test func(*ward)) {
	w.T.Run(name+"/with state", func(t *testing.T) { test(w.clone(t)) })
	w.T.Run(name+"/without state", func(t *testing.T) {
		clone := w.clone(t)
		clone.RemoveSiloState()
		test(clone)
	})
}

func removeSegment(n silo.LogOffset) func(*ward) {
	return func(w *ward) { w.Remove(st.SegmentAt(n * st.SmallSegment)) }
}

// The other history has records of the same sizes, in the same queue, with the same bodies.
func TestAnotherHistoryIsRefused(t *testing.T) {
	for name, c := range map[string]struct {
		shared, other int // records in both logs, and after that only in the source
		tamper        func(*ward)
	}{
		"it parts before the damage":          {3, 7, func(w *ward) { w.harm(w.intact[6]) }},
		"it parts at the damage":              {6, 4, func(w *ward) { w.harm(w.intact[6]) }},
		"it parts inside the damage":          {6, 4, removeSegment(1)},
		"it parts and ends inside":            {5, 2, removeSegment(1)},
		"it parts inside damage at the end":   {9, 1, removeSegment(2)},
		"it parts and goes on past the end":   {8, 5, removeSegment(2)},
		"no record of the store is intact":    {9, 1, func(w *ward) { w.Remove("commitlog") }},
		"it is another store":                 {0, 10, func(w *ward) { w.harm(w.intact[0]) }},
		"it is another store, and not needed": {0, 10, func(*ward) {}},
	} {
		w := newWard(t)
		w.intact = w.grow(c.shared)
		w.copyTree(st.RigDir, "/shared")
		w.intact = append(w.intact, w.grow(10-c.shared)...)
		w.copyTree(st.RigDir, "/own")
		own := w.intact
		w.copyTree("/shared", st.RigDir)
		w.grow(c.other)
		w.save()
		w.copyTree("/own", st.RigDir)
		w.intact = own
		w.withAndWithoutState(name, func(w *ward) {
			c.tamper(w)
			w.eachSource(func(w *ward, source string, _ bool) { w.wantRefusal(source, "is not a copy of the log") })
		})
	}
}

func TestAnyGenerationMayServe(t *testing.T) {
	w := newWard(t)
	w.grow(5)
	w.copyTree(st.RigDir, "/shared")
	w.grow(5)
	w.save()
	w.copyTree(st.RigDir, "/own")
	w.copyTree("/shared", st.RigDir)
	w.grow(5)
	w.backUp(st.RigDir)
	w.copyTree("/own", st.RigDir)
	w.harm(w.intact[7])
	w.heal(backupDir)
}

// The store has cut its tail, and the backup's second generation has only a part of what came then.
func TestAnOlderGenerationServesOnlyWithProof(t *testing.T) {
	w := newWard(t)
	w.grow(4)
	w.copyTree(st.RigDir, "/shared")
	w.grow(3)
	w.save()
	w.copyTree("/shared", st.RigDir)
	w.grow(1)
	w.save()
	w.grow(5)
	removeSegment(1)(w)
	st.WantEqual(t, "healed", healedOffsets(w.tryToHeal(backupDir)), []int{4})
	w.plainRepair()
	receipts, _ := w.readAll()
	st.WantEqual(t, "messages", receipts[:5], w.intact)
}

// The source is the old master, whose last record never reached the replica that took over.
func TestAnOlderEndIsRefused(t *testing.T) {
	w := newWard(t)
	w.grow(9)
	w.copyTree(st.RigDir, "/shared")
	w.grow(1)
	w.save()
	w.copyTree("/shared", st.RigDir)
	w.grow(1)
	w.withAndWithoutState("last segment", func(w *ward) {
		removeSegment(2)(w)
		w.eachSource(func(w *ward, source string, _ bool) { w.wantRefusal(source, "is not a copy of the log") })
	})
}

func TestAnEndThatNoQueueKnowsOfIsHealed(t *testing.T) {
	for _, other := range []string{"index", "checkpoint"} { // either one proves the last record
		w := savedWard(t)
		w.RemoveSiloState()
		w.Remove("consumequeue")
		w.Remove(other)
		removeSegment(2)(w)
		for _, source := range sourceDirs {
			st.WantEqual(t, "healed", healedOffsets(w.clone(t).heal(source)), []int{8, 9})
		}
	}
}

func TestWhatPassesForExpiredIsNamed(t *testing.T) {
	w := savedWard(t)
	w.RemoveSiloState()
	removeSegment(0)(w)
	w.wantSummary(w.tryToHeal(backupDir), recovery.KindNotHealed, "has older records, from log offset 0")
}

func TestDamageBeforeASourcesBlankIsNoBlank(t *testing.T) {
	w := savedWard(t)
	w.harmIn(".."+replicaDir, w.intact[7])
	removeSegment(1)(w)
	st.WantEqual(t, "healed", healedOffsets(w.tryToHeal(replicaDir)), []int{4, 5, 6})
	w.heal(backupDir)
}

func TestWhatIsNoSourceIsRefused(t *testing.T) {
	w := savedWard(t)
	w.WriteFile("../notes/list.txt", "milk")
	for _, dir := range []string{"/nowhere", "/notes", "/notes/list.txt"} {
		st.WantError(t, st.ErrorOf(w.repairFrom(dir, false)), silo.ErrNoStore, "neither a backup nor a store")
	}
	w.Remove(".." + replicaDir + "/commitlog")
	w.wantRefusal(replicaDir, "has no log")
}

func TestASourceThatLacksARecordGivesNothingUp(t *testing.T) {
	for name, spoil := range map[string]func(*ward) (source string){
		"a damaged replica": func(w *ward) string {
			w.harmIn(".."+replicaDir, w.intact[5])
			return replicaDir
		},
		"a repaired replica": func(w *ward) string {
			w.harmIn(".."+replicaDir, w.intact[5])
			st.Must(t, st.ErrorOf(silo.Repair(w.NewProcess(), replicaDir, nil)))
			return replicaDir
		},
		"a damaged backup": func(w *ward) string {
			w.PatchFile(".."+backupDir+"/log/"+w.List(".." + backupDir + "/log")[5], 200, []byte("harm"))
			return backupDir
		},
	} {
		savedWard(t).withAndWithoutState(name, func(w *ward) {
			flawed := spoil(w)
			other := sourceDirs[1-slices.Index(sourceDirs, flawed)]
			removeSegment(1)(w)
			covered := w.clone(w.T)

			report := w.tryToHeal(flawed)
			st.WantEqual(w.T, "healed", healedOffsets(report), []int{4, 6, 7})
			st.WantEqual(w.T, "still at risk", st.OffsetsOf(report.Lost()), []int{5})
			st.WantEqual(w.T, "cure", report.Cure(), "silo repair")
			w.wantSummary(report, recovery.KindNotHealed, fmt.Sprintf("from log offset %d stay damaged", w.intact[5].LogOffset))
			w.heal(other)

			covered.plainRepair()
			report = covered.tryToHeal(flawed)
			st.WantEqual(w.T, "healed under the covers", healedOffsets(report), []int{4, 6, 7})
			covered.wantSummary(report, recovery.KindNotHealed, "stay covered")
			covered.WantCure("")
			covered.heal(other)
		})
	}
}

func TestABackupThatIsBehindHealsWhatItHas(t *testing.T) {
	w := newWard(t)
	w.grow(9)
	w.save()
	w.grow(2)
	for name, c := range map[string]struct {
		tamper func(*ward)
		healed []int
	}{
		"last segment": {removeSegment(2), []int{8}},
		"whole log":    {func(w *ward) { w.Remove("commitlog") }, st.UpTo(0, 9)},
	} {
		w.withAndWithoutState(name, func(w *ward) {
			c.tamper(w)
			w.eachSource(func(w *ward, source string, repaired bool) {
				if repaired && name == "whole log" {
					w.wantRefusal(source, "silo restore")
					return
				}
				report := w.tryToHeal(source)
				st.WantEqual(w.T, "healed", healedOffsets(report), c.healed)
				st.WantEqual(w.T, "applied", report.Applied, repaired)
				w.wantSummary(report, recovery.KindHealed, "no later record proves")
				w.plainRepair()
				receipts, ranges := w.readAll()
				st.WantEqual(w.T, "messages", receipts, w.intact)
				st.WantEqual(w.T, "the queue's end", ranges[0].Max, 11)
			})
		})
	}
}

func TestTheIndexTiesABackupThatIsBehindToALostLog(t *testing.T) {
	w := savedWard(t)
	w.grow(2)
	w.Remove("commitlog")
	w.Remove("consumequeue")
	st.WantEqual(t, "healed", healedOffsets(w.tryToHeal(backupDir)), st.UpTo(0, 10))
}

// The state then describes a cover, or the record before one, and no longer the true last record.
func TestCoversAtTheEndThatAreDamagedAgainAreHealed(t *testing.T) {
	for repairs := 1; repairs <= 2; repairs++ {
		w := savedWard(t)
		w.harm(w.intact[9])
		for range repairs {
			w.plainRepair()
		}
		removeSegment(2)(w)
		w.eachSource(func(w *ward, source string, _ bool) { w.heal(source) })
	}
}

func TestLargeCoversAreReplacedInPart(t *testing.T) {
	opts := st.SmallOptions(silo.FlushSync)
	opts.SegmentBytes = 1 << 20
	w := wardOn(t, simfs.New(1), opts)
	w.grow(1)
	w.Open()
	first := st.MustPut(t, w.Store, st.KeyedOrder)
	w.save()
	w.Open()
	large := st.MustPut(t, w.Store, silo.Message{Queue: st.Orders, Body: make([]byte, 700<<10)})
	w.Stop()
	w.PatchFile("commitlog/"+st.FirstFile, int64(first.LogOffset), make([]byte, first.Size+large.Size))
	w.plainRepair()
	st.WantEqual(t, "healed", healedOffsets(w.tryToHeal(replicaDir)), []int{1})
	w.WantCure("")
}

func TestRemovedSegmentsComeBackButExpiredOnesDoNot(t *testing.T) {
	w := savedWard(t)
	w.Open()
	w.WantExpiry(silo.Retention{MaxBytes: 2 * st.SmallSegment}, 1)
	w.Stop()
	w.intact, w.ranges = w.readAll()
	removeSegment(1)(w)
	for _, source := range sourceDirs {
		st.WantEqual(t, "healed", healedOffsets(w.clone(t).heal(source)), st.UpTo(4, 8))
	}
}

func TestAMissingLogDirectoryIsHealed(t *testing.T) {
	for name, c := range map[string]struct {
		marked, unmarked int
		gone             string
	}{
		"its first segment is past the mark":  {2, st.PerSegment, "/b/log"},
		"a later segment follows that":        {2, 2 * st.PerSegment, "/b/log"},
		"the mark has passed":                 {st.PerSegment + 2, 0, "/b/log"},
		"the mark is in it":                   {st.PerSegment + 1, 2, "/b/log"},
		"it has only the log's first segment": {st.PerSegment + 2, 0, "/a/log"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := wardOn(t, simfs.New(1), twoLogDirs())
				w.grow(c.marked)
				w.Open()
				w.Fill(st.Orders, c.unmarked)
				w.CutPower()
				w.save()
				w.Remove(".." + c.gone)
				for _, source := range sourceDirs {
					w.clone(t).heal(source)
				}
			})
		})
	}
}

func TestWhatFollowsALostEndIsNamedButNotCopied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWard(t)
		w.grow(6)
		w.Open()
		synctest.Wait() // the start's own sync must not move the mark past the next record
		w.Fill(st.Orders, 1)
		w.CutPower()
		w.save()
		removeSegment(1)(w)
		report := w.tryToHeal(replicaDir)
		st.WantEqual(t, "healed", healedOffsets(report), []int{4, 5})
		w.wantSummary(report, recovery.KindNotHealed, "goes on past log offset")
		w.WantCure("")
	})
}

// Without a whole-record CRC, the first of the two records passes for intact.
func TestDamageThatStartsInTheRecordBeforeIsHealed(t *testing.T) {
	w := savedWard(t)
	w.RemoveSiloState()
	before := w.ReadFile("commitlog/" + st.FirstFile)
	w.PatchFile("commitlog/"+st.FirstFile, int64(w.intact[2].LogOffset)-8, []byte("sixteen bytes..."))
	st.WantEqual(t, "healed", healedOffsets(w.heal(backupDir)), []int{1, 2})
	st.WantEqual(t, "the segment", w.ReadFile("commitlog/"+st.FirstFile), before)
}

func TestACoverStaysIfItsOffsetWasUsedAgain(t *testing.T) {
	w := newWard(t)
	solo := silo.Message{Queue: silo.Queue{Topic: "solo"}}
	w.Open()
	lost := st.MustPut(t, w.Store, solo)
	w.Fill(st.Orders, 1)
	w.save()
	w.RemoveSiloState()
	w.Remove("consumequeue/solo")
	w.harm(lost)
	w.plainRepair()
	w.Open()
	st.WantEqual(t, "the new message's offset", st.MustPut(t, w.Store, solo).QueueOffset, lost.QueueOffset)
	w.Stop()
	w.intact, w.ranges = w.readAll()
	w.wantSummary(w.tryToHeal(replicaDir), recovery.KindNotHealed, "offset 0 of queue solo/0 belongs to another message now")
	w.wantIntact()
}

func TestHealingBringsNoDeletedTopicBack(t *testing.T) {
	for name, c := range map[string]struct {
		remove    func(*ward)
		kind, why string
	}{
		"Silo deleted it": {func(w *ward) {
			w.Open()
			st.Must(t, w.DeleteTopic(t.Context(), "gone"))
			w.Stop()
		}, recovery.KindHealed, "covered"},
		"RocketMQ deleted it": {func(w *ward) {
			w.RemoveSiloState()
			w.Remove("consumequeue/gone")
			w.WriteFile("config/topics.json", ordersTopic)
			w.plainRepair()
		}, recovery.KindNotHealed, "would bring back topic gone"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWard(t)
			w.Open()
			lost := w.Fill(silo.Queue{Topic: "gone"}, 1)[0]
			w.Fill(st.Orders, 1)
			w.save()
			w.harm(lost)
			w.plainRepair()
			c.remove(w)
			w.intact, w.ranges = w.readAll()
			w.wantSummary(w.tryToHeal(backupDir), c.kind, c.why)
			w.wantIntact()
		})
	}
}

func TestServicesSeeTheRecordsThatReplaceCovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, jobs := newWard(t), silo.Queue{Topic: "jobs"}
		w.Open()
		lost := []silo.Receipt{
			st.MustPut(t, w.Store, silo.Message{Queue: st.Orders, DeliverAt: time.Now().Add(time.Hour)}),
			st.MustPut(t, w.Store, silo.Message{Queue: st.Orders, DelayLevel: 1}),
			st.MustPut(t, w.Store, silo.Message{Queue: jobs}),
		}
		st.MustPut(t, w.Store, silo.Message{Queue: st.Orders, DelayLevel: 1})
		st.MustPut(t, w.Store, silo.Message{Queue: jobs})
		w.save()
		for _, r := range lost {
			w.harm(r)
		}
		w.plainRepair()
		w.Open()
		w.MustCommit("billing", jobs, 2)
		w.Advance(time.Minute)
		st.WantEqual(t, "delivered before the healing", w.Range(st.Orders).Max, 1)
		w.Stop()

		var passed []string
		for _, f := range w.tryToHeal(backupDir).Findings {
			if who, _, found := strings.Cut(f.Summary, " is past"); found {
				passed = append(passed, fmt.Sprint(who, st.OffsetsOf(f.Messages)))
			}
		}
		st.WantEqual(t, "readers that are past", passed, []string{"group billing[0]", "the delivery of delayed messages[0]"})
		w.Open()
		st.WantEqual(t, "jobs", len(st.ReadQueue(t, w.Store, jobs)), 2)
		w.Advance(time.Minute)
		st.WantEqual(t, "delivered before the timer is due", w.Range(st.Orders).Max, 1)
		w.Advance(time.Hour)
		st.WantEqual(t, "delivered in the end", w.Range(st.Orders).Max, 2)
		w.Stop()
		w.WantCure("")
	})
}

func TestAnAcknowledgementThatReplacesACoverCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWard(t)
		receive := func(ack silo.QueueOffset) (offsets []silo.QueueOffset) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			for job, err := range w.Receive(ctx, "workers", st.Orders.Topic, nil) {
				if err != nil {
					break // the time is up
				} else if offsets = append(offsets, job.QueueOffset); job.QueueOffset == ack {
					st.Must(t, job.Ack(ctx))
				}
			}
			return offsets
		}
		w.Open()
		w.Fill(st.Orders, 2)
		w.Stop() // the leases then begin at the mark, and so at the start of the damage
		w.Open()
		from := w.Stats().LogEnd
		st.WantEqual(t, "jobs", receive(1), []silo.QueueOffset{0, 1})
		later := w.Fill(silo.Queue{Topic: "later"}, 1)[0] // the snapshot after the repair stays valid
		w.save()
		w.PatchFile(st.SegmentAt(from), int64(from), make([]byte, later.LogOffset-from))
		w.plainRepair()
		covered := w.clone(t)
		w.heal(backupDir)

		waiting := func(of *ward) int {
			w = of
			w.Open()
			defer w.Stop()
			w.Advance(time.Hour)
			return len(receive(-1))
		}
		st.WantEqual(t, "jobs that come again, healed and covered", []int{waiting(w), waiting(covered)}, []int{1, 2})
	})
}

func TestHealedProgressIsNeverAheadOfTheLog(t *testing.T) {
	w := newWard(t)
	commit := func(next silo.QueueOffset) {
		w.grow(3)
		w.Open()
		w.MustCommit("g", st.Orders, next)
		w.save()
	}
	commit(1)
	commit(2)
	w.copyTree(st.RigDir, "/own")
	commit(5) // within the store's queue, but it relies on more log than the store has
	w.copyTree("/own", st.RigDir)
	w.intact, w.ranges = w.readAll()
	w.WriteFile(st.ConsumerOffsetFile, "{")
	w.WriteFile(st.ConsumerOffsetFile+".bak", "")

	report := w.tryToHeal(replicaDir)
	w.wantSummary(report, recovery.KindNotHealed, "consumerOffset.json")
	st.WantEqual(t, "the file", w.ReadFile(st.ConsumerOffsetFile), "{")
	w.tryToHeal(backupDir)
	w.wantIntact()
	w.Open()
	w.WantCommitted("g", st.Orders, 2)
}

func TestASourceThatChangesAfterItsCheckIsNotCopied(t *testing.T) {
	w := savedWard(t)
	w.harm(w.intact[1])
	before := w.tree("commitlog")
	w.SetHook(func(call simfs.Call) error {
		if call.Op == simfs.OpCreate && strings.HasPrefix(call.Path, st.RigDir+"/commitlog/") {
			w.harmIn(".."+replicaDir, w.intact[1])
		}
		return nil
	})
	if _, err := w.repairFrom(replicaDir, false); err == nil || !strings.Contains(err.Error(), "has changed") {
		t.Fatalf("the repair gives the error %v", err)
	}
	st.WantEqual(t, "the log", w.tree("commitlog"), before)
}

func TestARunningReplicaServes(t *testing.T) {
	w := newWard(t)
	w.Options.Replication.Listen = "127.0.0.1:0"
	w.Open()
	opts := st.SmallOptions(silo.FlushSync)
	opts.Replication = silo.Replication{Role: silo.RoleReplica, Master: w.Stats().Replication.Listen.String()}
	replica, err := silo.Open(w.NewProcess(), replicaDir, opts)
	st.Must(t, err)
	defer func() { st.Must(t, replica.Close()) }()
	w.Fill(st.Orders, 10)
	st.Eventually(t, "the replica has all", func() bool { return replica.Range(st.Orders).Max == 10 })
	w.Stop()
	w.intact, w.ranges = w.readAll()
	w.Remove("commitlog")
	st.Must(t, st.ErrorOf(w.repairFrom(replicaDir, false)))
	w.wantIntact()
}

// A healing has patched the log after this many changes to the disk.
const patchingChanges = 48

// interruptions lists the damage that is healed with a crash at every call.
var interruptions = map[string]func(*ward){
	"records":        func(w *ward) { w.harm(w.intact[1]); w.harm(w.intact[9]) },
	"covers":         func(w *ward) { w.harm(w.intact[1]); removeSegment(2)(w); w.plainRepair(); w.plainRepair() },
	"first segments": func(w *ward) { removeSegment(0)(w); removeSegment(1)(w) },
	"RocketMQ's log": func(w *ward) { w.RemoveSiloState(); w.Remove("commitlog") },
	"RocketMQ's record and config": func(w *ward) {
		w.RemoveSiloState()
		w.harm(w.intact[5])
		w.WriteFile("config/topics.json", "harm")
	},
}

// interruptHealing kills a healing at its nth change, and returns what is wrong after that. With
// powerCut it also loses what was not synced. It skips the calls that omit picks.
func (w *ward) interruptHealing(n int64, powerCut bool, omit func(simfs.Call) bool) (finished bool, err error) {
	var changes atomic.Int64
	damaged, bySilo, records := w.count(".", "harm"), w.ReadFile("lock") == "silo", w.count("commitlog", "orders/0#")
	w.SetHook(func(call simfs.Call) error {
		if call.Op.Changes() && changes.Add(1) > n {
			return simfs.ErrKilled
		} else if omit(call) {
			return simfs.ErrSkip
		}
		return nil
	})
	_, err = w.repairFrom(backupDir, false)
	finished = err == nil
	if w.SetHook(nil); powerCut {
		w.Disk.CutPower()
	}
	if w.count(".", "harm") < damaged || w.count("commitlog", "orders/0#") < records {
		return finished, errors.New("damaged bytes or intact records are gone")
	}
	if !finished {
		if report, err := w.repairFrom(backupDir, false); err != nil || !report.Applied || report.Writer == "rocketmq" && bySilo {
			return false, fmt.Errorf("the next repair gives %+v and the error %w", report, err)
		}
	}
	report, err := silo.Verify(w.NewProcess(), st.RigDir, nil)
	if err != nil || report.Cure() != "" {
		return finished, fmt.Errorf("a check gives %+v and the error %w", report.Findings, err)
	}
	if receipts, _ := w.readAll(); !slices.Equal(receipts, w.intact) {
		return finished, fmt.Errorf("%d messages are left", len(receipts))
	}
	return finished, nil
}

// count returns how often the files under a directory have text.
func (w *ward) count(dir, text string) (n int) {
	for name, data := range w.tree(dir) {
		if !strings.HasSuffix(name, ".tmp") {
			n += strings.Count(data, text)
		}
	}
	return n
}

// reseeded returns a clone whose next power cut depends on n. Every clone starts with one seed.
func (w *ward) reseeded(t *testing.T, n int64) *ward {
	clone := w.clone(t)
	for range n % 61 {
		clone.Disk.CutPower()
	}
	return clone
}

func interruptedWard(t *testing.T, name string) *ward {
	w := newWard(t)
	w.grow(10)
	w.WriteFile("config/topics.json", ordersTopic)
	w.save()
	interruptions[name](w)
	w.Disk.Sync()
	return w
}

func TestHealingCanBeInterruptedAnywhere(t *testing.T) {
	for name := range interruptions {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := interruptedWard(t, name)
			for n, finished := int64(0), false; !finished; n++ {
				for _, powerCut := range []bool{false, true} {
					if !powerCut && n > patchingChanges {
						continue // the simulation covers an ordinary repair
					}
					var err error
					if finished, err = w.reseeded(t, n).interruptHealing(n, powerCut, func(simfs.Call) bool { return false }); err != nil {
						t.Fatalf("after change %d, with power cut %t: %v", n, powerCut, err)
					}
				}
			}
		})
	}
}

func TestEachSyncOfHealingIsNeeded(t *testing.T) {
	for _, c := range []struct {
		interruption string
		op           simfs.Op
		pattern      string
	}{
		{"records", simfs.OpSync, "/store/commitlog/*.tmp"},
		{"RocketMQ's log", simfs.OpSyncDir, "/store/commitlog"},
		{"RocketMQ's record and config", simfs.OpSyncDir, "/store/silo"},
	} {
		w := interruptedWard(t, c.interruption)
		omit := func(call simfs.Call) bool {
			matches, _ := path.Match(c.pattern, call.Path)
			return matches && call.Op == c.op
		}
		const tries = 1000
		var err error
		for try := int64(0); err == nil; try++ {
			if try == tries {
				t.Fatalf("nothing notices that there is no %s of %s", c.op, c.pattern)
			}
			_, err = w.reseeded(t, try).interruptHealing(try%patchingChanges, true, omit)
		}
		t.Log(err)
	}
}
