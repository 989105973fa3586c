package transaction_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/test/simfs"
	st "github.com/silo/silo/internal/test/storetest"
)

func TestARenewalIsInvisibleToProducersAndConsumers(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.end(r.prepare("earlier"), rollback)
		m := message("open")
		m.Tag, m.Keys, m.Flag = "paid", []string{"a", "b"}, 7
		half, err := r.tryPrepare(m)
		st.Must(t, err)
		original := r.records(halves, half.QueueOffset)[0]
		r.Advance(checkDelay)
		r.wantChecks("open 1")

		for range 2 {
			r.expirePast(engine.Receipt{LogOffset: r.engine.LogEnd()})
			st.WantEqual(t, "open to RocketMQ", r.openToRocketMQ(), []string{"open"})
			r.restart()
		}
		r.wantChecks("open 2")
		shown := record.Record(r.asked[0].Shown)
		st.WantEqual(t, "the offsets and store time shown", []int64{shown.QueueOffset(), shown.LogOffset(), shown.StoreTime()}, []int64{half.QueueOffset, half.LogOffset, half.StoreTime})
		st.WantEqual(t, "the property shown", shown.Properties().Get("SILO_FIRST_HALF"), nil)

		r.end(half, commit)
		r.wantBodies(payments, "open")
		delivered := r.records(payments, 0)[0]
		st.WantEqual(t, "properties", engine.PropertiesOf(delivered), engine.PropertiesOf(original))
		st.WantEqual(t, "flag, born time and prepared offset", []int64{int64(delivered.Flag()), delivered.BornTime(), delivered.PreparedOffset()}, []int64{7, original.BornTime(), half.LogOffset})
		st.WantEqual(t, "open to RocketMQ", r.openToRocketMQ(), nil)
	})
}

func TestARenewalKeepsTheAge(t *testing.T) {
	inRig(t, func(_ *testing.T, r *rig) {
		half := r.prepare("open")
		r.Advance(maxAge - time.Second)
		r.expirePast(half)
		r.restart()
		r.wantChecks("open 1")
		r.Advance(2 * time.Second)
		r.wantChecks()
		r.wantBodies(discarded, "open")
	})
}

// After a start, the open transactions share the oldest one's offset in the op queue.
func TestRocketMQFindsTheOpMessagesAfterOlderOnesHaveExpired(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.end(r.prepare("first"), rollback) // so that the group's offsets are saved
		r.prepare("renewed")
		r.end(r.prepare("earlier"), rollback)
		r.fill()
		r.prepare("recent")
		r.end(r.prepare("committed"), commit)
		r.restart()

		r.expire()
		st.WantEqual(t, "the first op message left", r.engine.Range(ops).Min, 2)
		st.WantEqual(t, "open to RocketMQ", r.openToRocketMQ(), []string{"recent", "renewed"})
	})
}

func TestRetentionKeepsAnOverdueTransactionAtAStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, st.RetentionOptions(silo.Retention{MaxAge: maxAge}))
		half := r.prepare("open")
		r.fill()
		r.Stop()
		r.Advance(2 * maxAge)
		r.start()
		r.Advance(st.RetentionRound)
		st.WantError(t, st.ErrorOf(r.engine.Lookup(t.Context(), half.LogOffset)), silo.ErrExpired)
		r.end(half, commit)
		r.wantBodies(payments, "open")
	})
}

func TestACopyIsDurableBeforeTheOriginalExpires(t *testing.T) {
	for seed := range uint64(8) {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, seed, st.SmallOptions(silo.FlushAsync))
			half := r.prepare("open")
			r.expirePast(half)
			r.CutPower()
			r.start()
			r.end(half, commit)
			r.wantBodies(payments, "open")
		})
	}
}

func TestAnOpenTransactionDoesNotKeepTheDiskFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts := st.SmallOptions(silo.FlushSync)
		opts.FullPercent = 80
		r := newRig(t, 1, opts)
		r.Disk.SetCapacity(64 * st.SmallSegment)
		m := message("open")
		m.Body = make([]byte, 3*st.SmallSegment/4) // its copy needs a new segment
		half, err := r.tryPrepare(m)
		for i := 0; err == nil && i < 64*st.PerSegment; i++ {
			_, err = r.Put(t.Context(), st.NthMessage(st.Orders, 0))
		}
		st.WantError(t, err, silo.ErrDiskFull)
		st.WantError(t, st.ErrorOf(r.tryPrepare(m)), silo.ErrDiskFull)

		st.Must(t, st.ErrorOf(r.Expire(t.Context(), silo.Retention{ForcePercent: 50})))
		r.fill()
		r.end(half, commit)
		st.WantEqual(t, "delivered", r.engine.Range(payments).Max, 1)
	})
}

func TestADiskWithNoRoomForARenewalIsFreedAtMaxAge(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		m := message("open")
		m.Body = make([]byte, 3*st.SmallSegment/4)
		_, err := r.tryPrepare(m)
		st.Must(t, err)
		r.Fill(st.Orders, 40*st.PerSegment)
		r.Advance(time.Minute)
		r.Disk.SetCapacity(r.UsedBytes() - 2*st.SmallSegment) // another program has taken the rest
		for i := 0; err == nil && i < 100*st.PerSegment; i++ {
			_, err = r.Put(t.Context(), silo.Message{Queue: st.Orders})
		}
		st.WantError(t, err, silo.ErrDiskFull)

		st.WantEqual(t, "the log's start", r.expire(), 0)
		r.wantOpen(1)
		r.Advance(maxAge)
		r.expire()
		r.wantLogged("left to expire")
		r.Advance(time.Second)
		r.Fill(st.Orders, 1)
	})
}

func TestRetentionFreesSpaceForASyncThatLacksIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, st.SmallOptions(silo.FlushBuffered))
		r.end(r.prepare("ended"), commit)
		r.fill()
		half := r.prepare("open")
		r.fill()
		st.Must(t, r.service.SaveOffsets(t.Context()))
		r.Advance(time.Minute)

		var full atomic.Bool
		full.Store(true)
		r.SetHook(func(c simfs.Call) error {
			if c.Op == simfs.OpWrite && strings.Contains(c.Path, "commitlog/") && full.Load() {
				return syscall.ENOSPC
			}
			return nil
		})
		r.end(half, commit) // it stays in memory, so its half message is still needed
		st.WantEqual(t, "the log's start", r.expire(), half.LogOffset-half.LogOffset%st.SmallSegment)
		full.Store(false)
		r.Advance(time.Minute)
		r.expirePast(half)
	})
}

func TestDamageDoesNotStopAReplicasRetention(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		damaged := r.prepare("damaged")
		r.fill()
		open := r.prepare("open")
		r.fill()
		r.Stop()
		name, at := st.SegmentAt(silo.LogOffset(damaged.LogOffset)), damaged.LogOffset%st.SmallSegment+90
		r.PatchFile(name, at, []byte{^r.ReadFile(name)[at]})
		r.Options.Replication.Role = silo.RoleReplica
		r.start()
		st.WantEqual(t, "the log's start", r.expire(), open.LogOffset-open.LogOffset%st.SmallSegment)
		r.wantLogged("is damaged, and is skipped")
	})
}

func TestAHalfMessageThatCannotBeRenewedIsPinnedUntilMaxAge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts := st.SmallOptions(silo.FlushSync)
		opts.SegmentBytes = 16 * st.SmallSegment
		r := newRig(t, 1, opts)
		filler := engine.Message{Queue: record.Queue(st.Orders), Body: make([]byte, 15*st.SmallSegment)}
		r.put(filler)
		m := foreignHalf("no room for more properties")
		m.Properties.Set("large", strings.Repeat("x", record.MaxPropertiesBytes-m.PropertyBytes()-record.SealSize-10))
		r.put(m)
		r.put(filler)
		r.takeOver()

		st.WantEqual(t, "the log's start", r.expire(), opts.SegmentBytes)
		r.wantLogged("holds up retention")
		r.wantOpen(1)
		r.Advance(maxAge + time.Second)
		st.WantEqual(t, "the log's start", r.expire(), 2*opts.SegmentBytes)
		r.wantLogged("left to expire")
		r.wantOpen(0)
	})
}

func TestAReplicaPinsOpenTransactions(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		var prepared []engine.Receipt
		for _, body := range []string{"committed", "renewed", "abandoned"} {
			r.fill()
			prepared = append(prepared, r.prepare(body))
		}
		r.fill()
		wantPinned := func(logOffset int64) {
			t.Helper()
			r.become(silo.RoleReplica)
			st.WantEqual(t, "the log's start", r.expire(), logOffset-logOffset%st.SmallSegment)
			r.become(silo.RoleMaster)
		}
		wantPinned(prepared[0].LogOffset)
		r.end(prepared[0], commit)
		wantPinned(prepared[1].LogOffset)
		st.Must(t, st.ErrorOf(r.service.Pin(t.Context(), prepared[2].LogOffset)))
		wantPinned(prepared[2].LogOffset)
		r.end(prepared[1], commit)
		r.wantBodies(payments, "committed", "renewed")

		r.Advance(maxAge + time.Second)
		wantPinned(r.engine.LogEnd())
		r.wantOpen(0)
	})
}

// It runs in real time, because simulated time stands still while a goroutine waits for a mutex.
func TestCommitsRaceWithRenewals(t *testing.T) {
	r := newRig(t, 1, st.SmallOptions(silo.FlushAsync))
	stop := st.Repeat(t,
		func() error { return st.ErrorOf(r.service.Pin(t.Context(), r.engine.LogEnd())) },
		func() error { return r.service.SaveOffsets(t.Context()) },
		func() error { return r.service.SaveOffsets(t.Context()) })
	var want []string
	var work errgroup.Group
	work.SetLimit(4)
	for i := range 40 {
		body := fmt.Sprintf("%02d", i)
		half := r.prepare(body)
		work.Go(func() error { return errors.Join(r.tryEnd(half, i%2 == 0), r.tryEnd(half, commit)) })
		if i%2 == 0 {
			want = append(want, body)
		}
	}
	st.Must(t, work.Wait())
	stop()
	r.restart()
	r.wantOpen(0)
	var got []string
	for _, m := range r.records(payments, 0) {
		got = append(got, string(m.Body()))
	}
	slices.Sort(got)
	st.WantEqual(t, "delivered", got, want)
}
