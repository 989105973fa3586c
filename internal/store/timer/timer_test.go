package timer_test

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/test/hooks"
	"github.com/silo/silo/internal/test/simfs"
	st "github.com/silo/silo/internal/test/storetest"
)

var filler = silo.Queue{Topic: "filler"}

func inRig(t *testing.T, test func(*testing.T, *st.Rig)) {
	st.InRig(t, st.SmallOptions(silo.FlushSync), test)
}

// put puts a timer for st.Orders.
func put(r *st.Rig, body string, after time.Duration) silo.Receipt {
	r.T.Helper()
	return st.MustPut(r.T, r.Store, silo.Message{Queue: st.Orders, Body: []byte(body), DeliverAt: r.Now().Add(after)})
}

func wantFired(r *st.Rig, want ...string) {
	r.T.Helper()
	var bodies []string
	for _, fired := range st.ReadQueue(r.T, r.Store, st.Orders) {
		bodies = append(bodies, string(fired.Body))
	}
	st.WantEqual(r.T, "fired", bodies, want)
}

// wantWaiting checks both the list and the count.
func wantWaiting(r *st.Rig, want ...string) {
	r.T.Helper()
	var bodies []string
	for waiting, err := range r.Waiting(r.T.Context(), nil) {
		st.Must(r.T, err)
		bodies = append(bodies, string(waiting.Body))
	}
	st.WantEqual(r.T, "waiting", bodies, want)
	st.WantEqual(r.T, "timers counted", r.Stats().Timers, int64(len(want)))
}

// jump steps the wall clock, and waits until the store has noticed.
func jump(r *st.Rig, by time.Duration) {
	r.StepClock(by)
	r.Advance(time.Second)
}

// rollAll makes retention remove every segment that has been begun.
func rollAll(r *st.Rig) {
	r.T.Helper()
	end := r.Stats().LogEnd
	for start := end / silo.LogOffset(r.Options.SegmentBytes); r.Stats().LogEnd/silo.LogOffset(r.Options.SegmentBytes) == start; {
		st.MustPut(r.T, r.Store, silo.Message{Queue: filler, Body: make([]byte, r.Options.SegmentBytes/4)})
	}
	st.Must(r.T, st.ErrorOf(r.Expire(r.T.Context(), st.AllButLastSegment)))
	if start := r.Stats().LogStart; start < end {
		r.T.Fatalf("the log starts at %d, before %d; the store has logged %q", start, end, r.Logs.Containing("ERROR"))
	}
}

func TestTimersFireAtTheirMillisecondInOrder(t *testing.T) {
	inRig(t, func(t *testing.T, r *st.Rig) {
		began := r.Now()
		put(r, "third", 1500*time.Millisecond+time.Microsecond)
		put(r, "first", 7*time.Millisecond)
		put(r, "second", 7*time.Millisecond)
		put(r, "far", 1000*365*time.Hour)
		r.Advance(6 * time.Millisecond)
		wantFired(r)
		r.Advance(2 * time.Second)
		wantFired(r, "first", "second", "third")
		wantWaiting(r, "far")
		for i, fired := range st.ReadQueue(t, r.Store, st.Orders) {
			st.WantEqual(t, "milliseconds waited", fired.StoreTime().Sub(began).Milliseconds(), []int64{7, 7, 1501}[i])
		}
	})
}

func TestTimersFollowTheWallClock(t *testing.T) {
	inRig(t, func(_ *testing.T, r *st.Rig) {
		put(r, "early", time.Second)
		put(r, "late", time.Hour)
		r.Advance(2 * time.Second)
		jump(r, -time.Hour)
		put(r, "after the step", 2*time.Second) // due before one that has fired
		r.CutPower()
		r.Open()
		r.Advance(time.Second)
		wantFired(r, "early")
		jump(r, time.Hour)
		wantFired(r, "early", "after the step")
		jump(r, time.Hour)
		wantFired(r, "early", "after the step", "late")
	})
}

func TestEveryCopyKeepsTheMessage(t *testing.T) {
	inRig(t, func(t *testing.T, r *st.Rig) {
		m := silo.Message{
			Queue: silo.Queue{Topic: "orders", ID: 3}, Body: []byte{0x78, 0x9C, 0, 0xFF}, Tag: "paid", Keys: []string{"a", "b"},
			Properties: map[string]string{"UNIQ_KEY": "mine", "colour": "red"}, ReconsumeTimes: 2, Flag: 7, SysFlag: record.FlagCompressed | record.CodecZlib,
			BornTime: time.UnixMilli(5), BornHost: netip.MustParseAddrPort("192.0.2.1:9"), DeliverAt: r.Now().Add(time.Hour),
		}
		st.MustPut(t, r.Store, m)
		rollAll(r)
		jump(r, time.Hour)
		got := st.ReadQueue(t, r.Store, m.Queue)[0].Message()
		st.WantEqual(t, "rolls", got.Properties["TIMER_ROLL_TIMES"], "1")
		maps.DeleteFunc(got.Properties, func(name, _ string) bool {
			return strings.HasPrefix(name, "TIMER_") || strings.HasPrefix(name, "REAL_")
		})
		m.DeliverAt = time.Time{}
		st.WantEqual(t, "the fired message", got, m)
	})
}

func TestTheLargestTimerIsRolledAndFired(t *testing.T) {
	to := silo.Queue{Topic: strings.Repeat("t", 127)}
	for name, c := range map[string]struct {
		segment int64
		message func(size int) silo.Message
	}{
		"body": {st.SmallSegment, func(size int) silo.Message { return silo.Message{Body: make([]byte, size)} }},
		"properties": {1 << 17, func(size int) silo.Message {
			return silo.Message{Properties: map[string]string{"p": strings.Repeat("v", size)}}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			opts := st.SmallOptions(silo.FlushSync)
			opts.SegmentBytes = c.segment
			st.InRig(t, opts, func(t *testing.T, r *st.Rig) {
				for size := min(int(c.segment), record.MaxPropertiesBytes); ; size-- {
					m := c.message(size)
					m.Queue, m.DeliverAt = to, r.Now().Add(time.Hour)
					_, err := r.Put(t.Context(), m)
					if err == nil {
						break
					}
					st.WantError(t, err, silo.ErrInvalid)
				}
				rollAll(r)
				rollAll(r)
				jump(r, time.Hour)
				st.WantEqual(t, "fired", r.Range(to).Max, 1)
			})
		})
	}
}

func TestPropertiesTimeAMessageOnlyOnce(t *testing.T) {
	inRig(t, func(t *testing.T, r *st.Rig) {
		at := strconv.FormatInt(r.Now().Add(3*time.Second).UnixMilli(), 10)
		requests := map[string]string{"TIMER_DELAY_SEC": "3", "TIMER_DELAY_MS": "3000", "TIMER_DELIVER_MS": at, "__STARTDELIVERTIME": at}
		names := slices.Sorted(maps.Keys(requests))
		for _, name := range names {
			st.MustPut(t, r.Store, silo.Message{Queue: st.Orders, Body: []byte(name), Properties: map[string]string{name: requests[name]}})
		}
		r.Advance(2999 * time.Millisecond)
		wantFired(r)
		r.Advance(time.Millisecond)
		wantFired(r, names...)

		r.StepClock(-time.Hour) // so that none of the times has passed
		for _, fired := range st.ReadQueue(t, r.Store, st.Orders) {
			st.WantEqual(t, "the queue of a copy", st.MustPut(t, r.Store, fired.Message()).Queue, st.Orders)
			again := fired.Message()
			again.DeliverAt = r.Now().Add(time.Minute)
			st.MustPut(t, r.Store, again)
		}
		jump(r, time.Minute)
		wantFired(r, slices.Repeat(names, 3)...)
	})
}

func TestBadTimersAreRefused(t *testing.T) {
	inRig(t, func(t *testing.T, r *st.Rig) {
		soon := r.Now().Add(time.Hour)
		for word, m := range map[string]silo.Message{
			"whole number":      {Properties: map[string]string{"TIMER_DELAY_SEC": "soon"}},
			"too far":           {Properties: map[string]string{"TIMER_DELAY_SEC": strconv.Itoa(math.MaxInt64)}},
			"check its unit":    {DeliverAt: time.Unix(math.MaxInt64/2, 0)},
			"delay level":       {DeliverAt: soon, DelayLevel: 1},
			"can't be timed":    {DeliverAt: soon, SysFlag: record.TransactionPrepared},
			"TIMER_DEL_UNIQKEY": {Properties: map[string]string{"TIMER_DEL_UNIQKEY": "k"}},
		} {
			m.Queue = st.Orders
			if _, err := r.Put(t.Context(), m); err == nil || !strings.Contains(err.Error(), word) {
				t.Errorf("got %v, want an error with %q", err, word)
			}
		}
		st.WantError(t, r.DeleteTopic(t.Context(), record.TimerTopic), silo.ErrInvalid)
		st.WantEqual(t, "the log's end", r.Stats().Appended, 0)
	})
}

func TestRestartsKeepWhatHasEnded(t *testing.T) {
	restarts := maps.Clone(st.Restarts)
	restarts["without the snapshot"] = func(r *st.Rig) { r.Stop(); r.Remove("silo/timers.snapshot", "config/timercheck") }
	restarts["with a damaged snapshot"] = func(r *st.Rig) { r.Stop(); r.PatchFile("silo/timers.snapshot", 70, []byte("harm")) }
	restarts["after RocketMQ"] = func(r *st.Rig) { r.Stop(); r.WriteFile("lock", "lock") }
	for name, restart := range restarts {
		t.Run(name, func(t *testing.T) {
			inRig(t, func(t *testing.T, r *st.Rig) {
				put(r, "rolled", time.Hour)
				rollAll(r)
				put(r, "fired", time.Second)
				put(r, "waits", 2*time.Hour)
				st.Must(t, r.Recall(t.Context(), put(r, "recalled", time.Hour)))
				r.Advance(2 * time.Second)
				restart(r)
				r.Open()
				wantWaiting(r, "rolled", "waits")
				jump(r, 2*time.Hour)
				wantFired(r, "fired", "rolled", "waits")
				wantWaiting(r)
			})
		})
	}
}

func TestACrashAtAnyPointFiresEachTimerOnce(t *testing.T) {
	for point, finished := int64(0), false; !finished; point++ {
		synctest.Test(t, func(t *testing.T) {
			r := st.NewRig(t, uint64(point), st.SmallOptions(silo.FlushSync))
			r.Open()
			put(r, "a", time.Second)
			put(r, "b", time.Second)
			put(r, "c", time.Hour)
			r.Fill(filler, st.PerSegment)
			r.KillAt(point)
			_, _ = r.Expire(t.Context(), st.AllButLastSegment) // it rolls them, unless it is killed
			r.Advance(time.Second)
			finished = r.Close() == nil
			r.CutPower()
			r.Open()
			jump(r, time.Hour)
			wantFired(r, "a", "b", "c")
		})
	}
}

func TestRecallEndsOnlyItsTimer(t *testing.T) {
	inRig(t, func(t *testing.T, r *st.Rig) {
		var receipts []silo.Receipt
		for _, body := range []string{"a", "b", "c"} { // as a producer's retries would look
			receipts = append(receipts, st.MustPut(t, r.Store, silo.Message{
				Queue: st.Orders, Body: []byte(body), DeliverAt: r.Now().Add(time.Hour), Properties: map[string]string{"UNIQ_KEY": "same"},
			}))
		}
		rollAll(r)
		rollAll(r)
		r.CutPower()
		r.Open()
		st.Must(t, r.Recall(t.Context(), receipts[1]))
		wantWaiting(r, "a", "c")
		st.WantError(t, r.Recall(t.Context(), receipts[1]), silo.ErrTooLate, "already been recalled")
		r.CutPower()
		r.Open()
		wantWaiting(r, "a", "c")
		jump(r, time.Hour)
		wantFired(r, "a", "c")
		st.WantError(t, r.Recall(t.Context(), receipts[0]), silo.ErrTooLate, "has fired")
	})
}

func TestRecallTakesAnyReceiptOfATimer(t *testing.T) {
	inRig(t, func(t *testing.T, r *st.Rig) {
		bare := put(r, "without its id", time.Hour)
		bare.TimerID = ""
		st.Must(t, r.Recall(t.Context(), bare))

		pending, err := r.Submit(t.Context(), silo.Message{Queue: st.Orders, DeliverAt: r.Now().Add(time.Hour)})
		st.Must(t, err)
		st.Must(t, r.Recall(t.Context(), pending.Receipts()[0]))

		put(r, "listed", time.Hour)
		rollAll(r)
		for waiting, err := range r.Waiting(t.Context(), nil) {
			st.Must(t, err)
			rollAll(r)
			st.Must(t, r.Recall(t.Context(), waiting.Receipt()))
		}
		wantWaiting(r)

		st.WantError(t, r.Recall(t.Context(), put(r, "overdue", -time.Second)), silo.ErrTooLate, "at once")
		st.WantError(t, r.Recall(t.Context(), silo.Receipt{}), silo.ErrInvalid)
		st.WantError(t, r.Recall(t.Context(), silo.Receipt{TimerID: "nonsense"}), silo.ErrInvalid)
		st.WantError(t, r.Recall(t.Context(), st.MustPut(t, r.Store, silo.Message{Queue: filler, DelayLevel: 1})), silo.ErrInvalid, "DeliverAt")
	})
}

func TestAReceiptFromACutTailRecallsNoOtherTimer(t *testing.T) {
	st.InRig(t, st.SmallOptions(silo.FlushBuffered), func(t *testing.T, r *st.Rig) {
		cut := put(r, "cut", time.Hour)
		r.CutPower()
		r.Open()
		st.WantEqual(t, "the log offset", put(r, "kept", time.Hour).LogOffset, cut.LogOffset)
		st.WantError(t, r.Recall(t.Context(), cut), silo.ErrTooLate)
		wantWaiting(r, "kept")
	})
}

func TestDeletingATopicEndsOnlyItsTimers(t *testing.T) {
	for name, restart := range st.Restarts {
		t.Run(name, func(t *testing.T) {
			inRig(t, func(t *testing.T, r *st.Rig) {
				deleted := put(r, "deleted", time.Hour)
				// The two topics have the same hash.
				st.MustPut(t, r.Store, silo.Message{Queue: silo.Queue{Topic: "ordesT"}, Body: []byte("other"), DeliverAt: r.Now().Add(time.Hour)})
				st.Must(t, r.DeleteTopic(t.Context(), st.Orders.Topic))
				put(r, "later", time.Hour)
				wantWaiting(r, "other", "later")
				restart(r)
				r.Open()
				st.WantError(t, r.Recall(t.Context(), deleted), silo.ErrTooLate)
				rollAll(r)
				wantWaiting(r, "other", "later")
				jump(r, time.Hour)
				wantFired(r, "later")
			})
		})
	}
}

func TestADeletionEndsATimerThatCouldNotBeReadAtFirst(t *testing.T) {
	const queueFile = "consumequeue/" + record.TimerTopic + "/0/" + st.FirstFile
	for name, deleteOrders := range map[string]func(*st.Rig){
		"during the deletion": func(r *st.Rig) {
			r.Open()
			r.FailCalls(simfs.OpOpen, st.SegmentAt(st.SmallSegment), syscall.EMFILE)
			st.Must(r.T, r.DeleteTopic(r.T.Context(), st.Orders.Topic))
			r.Advance(time.Second)
			st.WantEqual(r.T, "timers counted", r.Stats().Timers, 3)
			r.SetHook(nil)
		},
		"when it was indexed": func(r *st.Rig) {
			intact := r.ReadFile(queueFile)
			r.Remove("silo/timers.snapshot")
			r.PatchFile(queueFile, 20+7, []byte{9})
			r.Open()
			r.Stop()
			r.WriteFile(queueFile, intact)
			r.Open()
			r.Advance(time.Second)
			st.Must(r.T, r.DeleteTopic(r.T.Context(), st.Orders.Topic))
		},
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, func(t *testing.T, r *st.Rig) {
				// Open reads the first and the last timer, and so has their segments open.
				other := silo.Message{Queue: filler, Body: []byte("other"), DeliverAt: r.Now().Add(time.Hour)}
				st.MustPut(t, r.Store, other)
				r.Fill(filler, st.PerSegment+1)
				put(r, "deleted", time.Hour)
				r.Fill(filler, 2*st.PerSegment)
				st.MustPut(t, r.Store, other)
				r.Stop()
				deleteOrders(r)
				r.Advance(time.Second)
				wantWaiting(r, "other", "other")
			})
		})
	}
}

func TestTimersOutlastFailedWrites(t *testing.T) {
	inRig(t, func(_ *testing.T, r *st.Rig) {
		var bodies []string
		for i := range 2 * st.PerSegment { // their copies need a new segment
			bodies = append(bodies, fmt.Sprintf("%-500d", i))
			put(r, bodies[i], time.Second)
		}
		r.SetHook(func(call simfs.Call) error {
			if call.Op == simfs.OpResize || call.Op == simfs.OpCreate || call.Op == simfs.OpWrite {
				return syscall.ENOSPC
			}
			return nil
		})
		r.Advance(time.Minute)
		st.WantEqual(r.T, "fired on the full disk", r.Range(st.Orders).Max, 0)
		r.SetHook(nil)
		r.Advance(2 * time.Second)
		wantFired(r, bodies...)
	})
}

func TestADamagedTimerStallsNoOther(t *testing.T) {
	inRig(t, func(t *testing.T, r *st.Rig) {
		put(r, "before", time.Second)
		damaged := put(r, "damaged", time.Second)
		put(r, "after", time.Second)
		r.Stop()
		r.PatchFile(st.SegmentAt(0), int64(damaged.LogOffset)+90, []byte("harm"))
		r.Open()
		r.Advance(time.Minute)
		wantFired(r, "before", "after")
		st.WantEqual(t, "undeliverable", r.Stats().Undeliverable, 1)
		st.WantEqual(t, "advice", len(r.Logs.Containing("silo repair")), 1)

		r.Stop()
		st.Must(t, st.ErrorOf(silo.Repair(r.NewProcess(), st.RigDir, nil)))
		r.Open()
		wantWaiting(r)
		rollAll(r)
	})
}

func TestATimerWhoseQueueEntryIsDamagedFiresAfterARepair(t *testing.T) {
	inRig(t, func(t *testing.T, r *st.Rig) {
		put(r, "intact", time.Second)
		put(r, "other", time.Second)
		r.Stop()
		r.Remove("silo/timers.snapshot", "config/timercheck")
		r.PatchFile("consumequeue/"+record.TimerTopic+"/0/"+st.FirstFile, 7, []byte{9})
		r.Open()
		r.Advance(time.Minute)
		wantFired(r, "other")
		r.CutPower()
		st.Must(t, st.ErrorOf(silo.Repair(r.NewProcess(), st.RigDir, nil)))
		r.Open()
		r.Advance(time.Second)
		wantFired(r, "other", "intact")
	})
}

func TestWaitingSelectsByTopicAndKey(t *testing.T) {
	inRig(t, func(t *testing.T, r *st.Rig) {
		now := r.Now()
		for _, m := range []silo.Message{
			{Queue: st.Orders, Body: []byte("fired"), Keys: []string{"k"}, DeliverAt: now.Add(time.Second)},
			{Queue: st.Orders, Body: []byte("delivered"), Keys: []string{"k"}, DelayLevel: 1},
			{Queue: st.Orders, Body: []byte("timed"), Keys: []string{"k"}, DeliverAt: now.Add(time.Hour)},
			{Queue: st.Orders, Body: []byte("delayed"), Keys: []string{"k"}, DelayLevel: 5},
			{Queue: filler, Body: []byte("elsewhere"), DeliverAt: now.Add(2 * time.Hour)},
		} {
			st.MustPut(t, r.Store, m)
		}
		r.Advance(2 * time.Second)
		reader, err := silo.Open(r.NewProcess(), st.RigDir, &silo.Options{ReadOnly: true})
		st.Must(t, err)
		defer func() { st.Must(t, reader.Close()) }()
		orders := []string{"delayed orders/0 1m0s", "timed orders/0 1h0m0s"}
		for opts, want := range map[silo.WaitingOptions][]string{
			{}: append(orders, "elsewhere filler/0 2h0m0s"), {Topic: "orders"}: orders, {Key: "k"}: orders, {Topic: "filler", Key: "k"}: nil,
		} {
			for _, store := range []*silo.Store{r.Store, reader} {
				var got []string
				for w, err := range store.Waiting(t.Context(), &opts) {
					st.Must(t, err)
					got = append(got, fmt.Sprint(string(w.Body), " ", w.To, " ", w.DeliverAt.Sub(now)))
				}
				st.WantEqual(t, fmt.Sprint(opts), got, want)
			}
		}
		st.WantEqual(t, "a reader's count", reader.Stats().Timers, 2)
	})
}

// There are enough timers for two full pages, whose files are then lost or damaged.
func TestPagesAreMergedByTimeAndRebuiltFromTheLog(t *testing.T) {
	const count = 34_000
	dir, began := t.TempDir(), time.Now()
	var ahead atomic.Int64
	ctx := hooks.WithClock(t.Context(), func() time.Time { return began.Add(time.Duration(ahead.Load())) })
	opts := &silo.Options{Flush: silo.FlushAsync, IndexSlots: 1 << 12, IndexEntries: 4 * count}
	store, err := silo.Open(ctx, dir, opts)
	st.Must(t, err)
	for _, n := range rand.New(rand.NewPCG(1, 2)).Perm(count) {
		st.MustPut(t, store, silo.Message{Queue: st.Orders, Flag: int32(n), DeliverAt: began.Add(time.Duration(n+1) * time.Minute)})
	}
	for _, fired := range []int{0, count / 6, count / 3, 2 * count / 3, count} {
		ahead.Store(int64(time.Duration(fired)*time.Minute + time.Second))
		st.Eventually(t, "the due timers have fired", func() bool { return store.Stats().Timers <= int64(count-fired) })
		if fired == count/6 { // the open store has checked this file already
			st.WriteFile(t, dir+"/silo/timers/"+st.FirstFile, "harm")
			continue
		}
		st.Must(t, store.Close())
		if fired == 2*count/3 {
			st.WriteFile(t, dir+"/silo/timers/"+st.FirstFile, "harm")
			st.Must(t, os.Remove(dir+"/silo/timers/00000000000000016384"))
		}
		store, err = silo.Open(ctx, dir, opts)
		st.Must(t, err)
		st.WantEqual(t, "fired", int(store.Range(st.Orders).Max), fired)
	}
	for n, fired := range st.ReadQueue(t, store, st.Orders) {
		if flag := record.Record(fired.Bytes()).Flag(); int(flag) != n {
			t.Fatalf("timer %d has fired as number %d", flag, n)
		}
	}
	st.Must(t, store.Close())
	files, err := os.ReadDir(dir + "/silo/timers")
	st.Must(t, err)
	st.WantEqual(t, "page files left", len(files), 0)
}

func TestPuttingAFiredMessageAgainEndsNoTimer(t *testing.T) {
	inRig(t, func(t *testing.T, r *st.Rig) {
		for _, millis := range []int{100, 900} {
			st.MustPut(t, r.Store, silo.Message{
				Queue: st.Orders, Body: fmt.Append(nil, millis), DeliverAt: r.Now().Add(time.Duration(millis) * time.Millisecond), Properties: map[string]string{"UNIQ_KEY": "same"},
			})
		}
		r.Advance(200 * time.Millisecond)
		st.MustPut(t, r.Store, st.ReadQueue(t, r.Store, st.Orders)[0].Message())
		r.CutPower()
		r.Open()
		wantWaiting(r, "900")
	})
}

func TestAnUnreadableTimerHoldsBackOnlyTheLogFromThereOn(t *testing.T) {
	inRig(t, func(t *testing.T, r *st.Rig) {
		r.Fill(filler, st.PerSegment+1)
		st.Must(t, r.Recall(t.Context(), put(r, "recalled", time.Hour)))
		put(r, "unreadable", time.Hour)
		put(r, "last", time.Hour) // Open checks the last entry
		r.Fill(filler, 2*st.PerSegment)
		r.Stop()
		r.Remove("silo/timers.snapshot")
		r.PatchFile("consumequeue/"+record.TimerTopic+"/0/"+st.FirstFile, 2*20+4, []byte{9})
		r.Open()
		r.WantExpiry(st.AllButLastSegment, 1)
		r.Stop()
		st.Must(t, st.ErrorOf(silo.Repair(r.NewProcess(), st.RigDir, nil)))
		r.Open()
		wantWaiting(r, "unreadable", "last")
	})
}

// More timers are unreadable than the schedule takes at once, so their page is loaded twice.
func TestAPageThatCantBeWrittenStallsNoTimer(t *testing.T) {
	const count, damaged = 1<<14 + 1, 300
	opts := &silo.Options{Flush: silo.FlushAsync, SegmentBytes: 1 << 19, QueueFileBytes: 20 * count, IndexSlots: 1 << 10, IndexEntries: 4 * count}
	st.InRig(t, opts, func(t *testing.T, r *st.Rig) {
		timers := slices.Repeat([]silo.Message{{Queue: st.Orders, DeliverAt: r.Now().Add(time.Minute)}}, count)
		for some := range slices.Chunk(timers, 500) {
			st.Must(t, st.ErrorOf(r.PutBatch(t.Context(), some)))
		}
		r.Stop()
		r.Remove("silo/timers")
		intact := r.ReadFile(st.SegmentAt(0))
		r.WriteFile(st.SegmentAt(0), strings.Replace(intact, "REAL_QID", "harm____", damaged))
		r.FailCalls(simfs.OpCreate, "silo/timers/", syscall.EACCES)
		r.Open()
		r.Advance(time.Minute + time.Second)
		st.WantEqual(t, "fired", r.Range(st.Orders).Max, count-damaged)
		r.Stop()
		r.WriteFile(st.SegmentAt(0), intact)
	})
}

func TestTheMessageOfADeliveredRecordSetsNoTimer(t *testing.T) {
	inForeignLog(t, func(t *testing.T, f *foreignLog) {
		r := record.Record(record.Append(nil, &record.Draft{Queue: record.Queue(st.Orders), Properties: record.Properties{}.Add("TIMER_DELAY_SEC", "60")}))
		r.Seal(0, 0, f.now) // as a broker without timers has stored it
		f.log = r
		f.leave(0, 0)
		f.Open()
		st.WantEqual(t, "the copy's queue", st.MustPut(t, f.Store, st.ReadQueue(t, f.Store, st.Orders)[0].Message()).Queue, st.Orders)
	})
}
