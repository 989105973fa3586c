package timer_test

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/segment"
	"github.com/silo/silo/internal/test/simfs"
	st "github.com/silo/silo/internal/test/storetest"
)

// foreignLog makes a directory with the records that RocketMQ writes for timers.
type foreignLog struct {
	*st.Rig
	log  []byte
	ends map[record.Queue]int64
	now  int64 // in Unix milliseconds, a whole second
}

func inForeignLog(t *testing.T, test func(*testing.T, *foreignLog)) {
	synctest.Test(t, func(t *testing.T) {
		opts := st.SmallOptions(silo.FlushSync)
		opts.SegmentBytes = 1 << 17
		test(t, &foreignLog{Rig: st.NewRig(t, 1, opts), ends: map[record.Queue]int64{}, now: time.Now().UnixMilli()})
	})
}

// add appends a record for the timer with that key, which is due a number of seconds from now.
func (f *foreignLog) add(q record.Queue, key string, seconds int64, more ...string) {
	p := record.Properties{}.Add("UNIQ_KEY", key).AddInt("TIMER_OUT_MS", f.now+1000*(seconds-1)).Add("REAL_TOPIC", "orders").Add("REAL_QID", "0")
	for pair := range slices.Chunk(more, 2) {
		p = p.Add(pair[0], pair[1])
	}
	r := record.Record(record.Append(nil, &record.Draft{Queue: q, Body: []byte(key), Properties: p}))
	r.Seal(f.ends[q], int64(len(f.log)), f.now)
	f.log, f.ends[q] = append(f.log, r...), f.ends[q]+1
}

func (f *foreignLog) timer(key string, seconds int64, more ...string) {
	f.add(record.TimerQueue, key, seconds, more...)
}

func (f *foreignLog) fired(key string, seconds int64) {
	f.add(record.Queue(st.Orders), key, seconds, "TIMER_DEQUEUE_MS", "1")
}

// leave writes the directory as a killed broker leaves it, with a read time some seconds from now.
func (f *foreignLog) leave(seconds, offset int64) {
	f.WriteFile(st.SegmentAt(0), string(f.log)+strings.Repeat("\x00", int(f.Options.SegmentBytes)-len(f.log)))
	f.WriteFile("config/timercheck", string(st.Encode(nil, f.now+1000*seconds, int64(0), offset, offset)))
	f.WriteFile("abort", "")
	f.WriteFile("lock", "lock")
}

func TestTakeoverFiresWhatRocketMQHasNot(t *testing.T) {
	inForeignLog(t, func(_ *testing.T, f *foreignLog) {
		f.timer("covered", -2000)
		f.timer("fired since", -5)
		f.timer("overdue", -5)
		f.timer("rolled", 100)
		f.timer("rolled twice", 101)
		f.timer("recalled", 100)
		f.timer("recalled with topic", 100)
		f.timer("recalled and rolled", 100)
		f.timer("twin", -4)
		f.timer("twin", -4)
		f.timer("rolled late", -2000)
		covered := f.ends[record.TimerQueue]
		f.timer("not taken", -2000)
		f.timer("rolled late", -2000, "TIMER_ROLL_TIMES", "1")
		f.fired("fired since", -5)
		f.fired("twin", -4)
		f.timer("rolled", 100, "TIMER_ROLL_TIMES", "1")
		f.timer("rolled twice", 101, "TIMER_ROLL_TIMES", "1")
		f.timer("rolled twice", 101, "TIMER_ROLL_TIMES", "1")
		f.timer("r1", 100, "TIMER_DEL_UNIQKEY", "recalled")
		f.timer("r2", 100, "TIMER_DEL_UNIQKEY", "orders+recalled with topic")
		f.timer("r3", 100, "TIMER_DEL_UNIQKEY", "recalled and rolled")
		f.timer("r4", 99, "TIMER_DEL_UNIQKEY", "rolled") // for another slot
		f.timer("recalled and rolled", 100, "TIMER_ROLL_TIMES", "1")
		f.leave(-10, covered)

		f.Open()
		f.Advance(time.Millisecond)
		fired := []string{"fired since", "twin", "not taken", "rolled late", "overdue", "twin"}
		wantFired(f.Rig, fired...)
		f.CutPower()
		f.Open()
		wantWaiting(f.Rig, "rolled", "rolled twice")
		f.Advance(99*time.Second + 998*time.Millisecond)
		wantFired(f.Rig, fired...)
		f.Advance(2 * time.Second)
		wantFired(f.Rig, append(fired, "rolled", "rolled twice")...)
	})
}

func TestACheckpointAheadOfTheLogLosesNoTimer(t *testing.T) {
	inForeignLog(t, func(t *testing.T, f *foreignLog) {
		f.timer("its copy was cut off", 5)
		f.leave(10, 7)
		f.StepClock(time.Minute)
		f.Options.Paused = true
		f.Open()
		f.StepClock(-2 * time.Minute)
		put(f.Rig, "at an offset that was counted", time.Second)
		f.StepClock(2 * time.Minute)
		st.MustPut(t, f.Store, silo.Message{Queue: filler})
		f.CutPower()
		f.Remove("silo/timers.snapshot")
		f.Options.Paused = false
		f.Open()
		f.Advance(time.Second)
		wantFired(f.Rig, "at an offset that was counted", "its copy was cut off")
	})
}

func TestTakeoverFiresTheRestOfASlotThatTheLogEndsIn(t *testing.T) {
	for _, crashed := range []bool{true, false} { // or it is a slave that lags
		inForeignLog(t, func(_ *testing.T, f *foreignLog) {
			f.timer("a", 0)
			f.timer("b", 0)
			f.fired("a", 0)
			f.leave(5, 2)
			if !crashed {
				f.Remove("abort")
			}
			f.Open()
			f.Advance(time.Second)
			wantFired(f.Rig, "a", "b")
		})
	}
}

func TestRecallOfATimerThatRocketMQHasRolledEndsNoOther(t *testing.T) {
	inForeignLog(t, func(t *testing.T, f *foreignLog) {
		f.timer("same", 100, "TIMER_ROLL_TIMES", "1")
		f.timer("same", 200, "TIMER_ROLL_TIMES", "1")
		f.leave(0, 0)
		f.Open()
		st.Must(t, f.Recall(t.Context(), st.ReadQueue(t, f.Store, silo.Queue(record.TimerQueue))[0].Receipt()))
		wantWaiting(f.Rig, "same")
	})
}

func TestOddTimersOfRocketMQStallNothing(t *testing.T) {
	inForeignLog(t, func(t *testing.T, f *foreignLog) {
		f.timer("nowhere", 1, "REAL_QID", "minus one")
		f.timer("full", 1, "p", strings.Repeat("v", record.MaxPropertiesBytes-100))
		f.timer("plain", 1)
		f.leave(0, 0)
		f.Open()
		f.Advance(2 * time.Second)
		wantFired(f.Rig, "full", "plain")
		wantWaiting(f.Rig)
		st.WantEqual(t, "undeliverable", f.Stats().Undeliverable, 1)
	})
}

// handedBack follows RocketMQ's start, and returns the seconds from now at which it
// acts on each timer: negative for a roll, and 0 for one that it takes from the queue again.
func handedBack(r *st.Rig) map[string][]int64 {
	be, now := binary.BigEndian, r.Now().UnixMilli()
	timers := map[int64]silo.Record{}
	for found, err := range silo.Dump(r.NewProcess(), st.RigDir, nil) {
		if st.Must(r.T, err); found.Queue.Topic == record.TimerTopic {
			timers[int64(found.LogOffset)] = found
		}
	}
	var log string
	for _, name := range r.List("timerlog") {
		log += r.ReadFile("timerlog/" + name)
	}
	check := []byte(r.ReadFile("config/timercheck"))
	readTime, resume := int64(be.Uint64(check)), int64(be.Uint64(check[24:]))
	wheel, next := map[int64]int64{}, resume
	for at := int64(0); at+16 <= int64(len(log)) && log[at+3] != 0; at += int64(be.Uint32([]byte(log[at:]))) {
		if unit := []byte(log[at:]); be.Uint32(unit[12:]) != 0xCBD43194 {
			wheel[(int64(be.Uint64(unit[16:]))+int64(int32(be.Uint32(unit[24:]))))/1000] = at
			next = int64(timers[int64(be.Uint64(unit[28:]))].QueueOffset) + 1
		}
	}
	acts := map[string][]int64{}
	for _, slot := range slices.Sorted(maps.Keys(wheel)) {
		for at := wheel[slot]; at >= 0 && slot*1000 >= readTime; at = int64(be.Uint64([]byte(log[at+4:]))) {
			timer, found := timers[int64(be.Uint64([]byte(log[at+28:])))]
			if !found {
				r.T.Fatalf("the unit at %d points at no timer", at)
			}
			seconds := slot + 1 - now/1000
			if log[at+15]&2 != 0 {
				seconds = -seconds
			}
			acts[string(timer.Body)] = append(acts[string(timer.Body)], seconds)
		}
	}
	for _, timer := range timers {
		if int64(timer.QueueOffset) >= min(next, resume) {
			acts[string(timer.Body)] = append(acts[string(timer.Body)], 0)
		}
	}
	return acts
}

// withSmallTimerLog makes the files of the timer log hold three units each.
func withSmallTimerLog(r *st.Rig) {
	r.WriteFile("timerlog/"+st.FirstFile, strings.Repeat("\x00", 3*52+20))
	r.WriteFile("timerwheel", "slots")
	r.WriteFile("timerwheel.208", "a snapshot")
}

func TestHandBackListsExactlyTheWaitingTimers(t *testing.T) {
	inRig(t, func(t *testing.T, r *st.Rig) {
		withSmallTimerLog(r)
		want := map[string][]int64{"far": {-(24*60*60 + 1)}}
		put(r, "far", 365*24*time.Hour)
		for i := range 7 {
			put(r, fmt.Sprint(i), time.Duration(5000+400*i)*time.Millisecond)
			want[fmt.Sprint(i)] = []int64{int64(4000+400*i+999) / 1000}
		}
		st.Must(t, r.Recall(t.Context(), put(r, "recalled", time.Hour)))
		put(r, "fired", time.Second)
		r.Advance(time.Second)
		r.Stop()
		r.Disk.CutPower()
		st.WantEqual(t, "RocketMQ's timers", handedBack(r), want)
		st.WantEqual(t, "wheels", slices.ContainsFunc(r.List(""), func(name string) bool { return strings.HasPrefix(name, "timerwheel") }), false)

		r.Open()
		r.Advance(time.Minute)
		r.Stop()
		st.WantEqual(t, "RocketMQ's timers", handedBack(r), map[string][]int64{"far": want["far"]})
		st.WantEqual(t, "files", r.List("timerlog"), []string{st.FirstFile})
	})
}

func TestAFailedHandBackKeepsTheSizeOfRocketMQsFiles(t *testing.T) {
	inRig(t, func(t *testing.T, r *st.Rig) {
		const fileBytes = 4096
		put(r, "waits", time.Hour)
		r.Stop()
		r.Remove("timerlog/" + st.FirstFile)
		r.WriteFile("timerlog/"+segment.Name(2*fileBytes), strings.Repeat("\x00", fileBytes)) // the earlier ones have expired
		r.Open()
		r.FailCalls(simfs.OpWrite, "silo/timerlog", syscall.EIO)
		st.WantError(t, r.Close(), syscall.EIO)
		r.SetHook(nil)
		r.Open()
		r.Stop()
		st.WantEqual(t, "files", r.List("timerlog"), []string{st.FirstFile})
		st.WantEqual(t, "their size", len(r.ReadFile("timerlog/"+st.FirstFile)), fileBytes)
	})
}

func TestARepairHandsBackNoLostTimer(t *testing.T) {
	inRig(t, func(t *testing.T, r *st.Rig) {
		withSmallTimerLog(r)
		lost := []silo.Receipt{put(r, "first", time.Second)}
		put(r, "long overdue", time.Second)
		lost = append(lost, put(r, "last", time.Second))
		r.Stop()
		for _, receipt := range lost {
			r.PatchFile(st.SegmentAt(0), int64(receipt.LogOffset)+90, []byte("harm"))
		}
		r.StepClock(30 * 24 * time.Hour)
		st.Must(t, st.ErrorOf(silo.Repair(r.NewProcess(), st.RigDir, nil)))
		// RocketMQ skips the entry of the last one, which points at no record.
		st.WantEqual(t, "RocketMQ's timers", handedBack(r), map[string][]int64{"long overdue": {-24*60*60 + 1}})
		r.Open()
		r.Advance(time.Second)
		wantFired(r, "long overdue")
	})
}
