package sim

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/store/writer"
	"github.com/silo/silo/internal/test/simfs"
	st "github.com/silo/silo/internal/test/storetest"
)

// A replica gets its records without a socket, from the calls that package replication makes.

func dispatcherOf(store *silo.Store) *writer.Dispatcher { return engine.Of(store).Timers().Dispatcher }

// copyRecord appends a master's record, unless the replica has it already.
func copyRecord(ctx context.Context, store *silo.Store, r record.Record) error {
	dispatcher, batch := dispatcherOf(store), writer.NewBatch()
	defer batch.Release()
	if dispatcher.Empty() {
		if err := dispatcher.Begin(r.LogOffset()); err != nil {
			return err
		}
	}
	if r.LogOffset() < dispatcher.Writer.Appended() {
		return nil
	}
	defer dispatcher.RequestSync()
	return dispatcher.Copy(ctx, batch, r, true)
}

// A replica is a copy of the store on a second disk.
type replica struct {
	storeCopy
	rand *rand.Rand
	disk *simfs.Disk
}

// inspectPromotion has a replica copy a part of the log, through crashes of its own. Once
// promoted, it must do exactly what the model says of that part.
func (w *world) inspectPromotion(log *shown) error {
	r := &replica{storeCopy: storeCopy{world: w}, rand: rand.New(rand.NewPCG(w.rand.Uint64(), 0)), disk: simfs.New(w.rand.Uint64())}
	// A replica that joins late starts at the master's oldest segment, and must catch up with what retention has rolled.
	past, copied := w.whole(log), log.all
	if len(copied) == 0 {
		return nil
	} else if log.start == 0 || r.rand.IntN(2) == 0 {
		past = past[:1+r.rand.IntN(len(past))]
		copied = past
	}
	for range r.rand.IntN(3) {
		if err := r.crash(copied[:1+r.rand.IntN(len(copied))]); err != nil {
			return err
		}
	}

	process := r.disk.Start(nil)
	ctx := w.context(process)
	store, err := r.open(ctx, silo.FlushMode(r.rand.IntN(len(acknowledged))), silo.RoleReplica)
	if err != nil {
		return err
	}
	err = r.follow(ctx, store, copied)
	end := endOf(past)
	r.calls = w.calls.upTo(end)
	if err == nil && appended(store) != end {
		err = fmt.Errorf("the replica's log ends at %d, and what it has copied at %d", appended(store), end)
	}
	if err == nil {
		err = errors.Join(store.SetReplication(ctx, silo.Replication{}), r.putJobs(ctx, store))
	}
	if err != nil {
		return errors.Join(err, store.Close())
	}
	w.promotions++
	if r.rand.IntN(2) == 0 {
		process.Kill()
		_ = store.Close() // only to end its goroutines
		ctx = w.context(r.disk.Start(nil))
		if store, err = r.open(ctx, silo.FlushAsync, silo.RoleMaster); err != nil {
			return err
		}
	}
	return r.drain(ctx, store, past, log.start)
}

// putJobs gives the new master messages of its own, whose queue offsets the old one may have used too.
func (r *replica) putJobs(ctx context.Context, store *silo.Store) error {
	for range 6 {
		m := r.newJob(r.rand)
		put := r.calls.begin(store, request{verb: verbPut, key: m.Keys[0]})
		if _, err := store.Put(ctx, m); err != nil {
			return err
		}
		put.message = m
		put.end(store, nil, survivesPower)
	}
	return store.Flush(ctx)
}

// follow copies records, with pauses in which the replica saves snapshots, and with retention of its own.
func (r *replica) follow(ctx context.Context, store *silo.Store, records []silo.Record) error {
	for _, next := range records {
		err := copyRecord(ctx, store, raw(next))
		switch n := r.rand.IntN(len(records) + 2); {
		case err != nil:
		case n == 0:
			_, err = store.Expire(ctx, silo.Retention{MaxBytes: 1})
		case n < 3:
			time.Sleep(600 * time.Millisecond)
		case n%4 == 0:
			_, err = store.Positions(ctx) // which applies what has been copied
		}
		if err != nil {
			return fmt.Errorf("copying the record at log offset %d: %w", next.LogOffset, err)
		}
	}
	return nil
}

// crash runs one process of the replica, which dies at some call, or else closes the store.
func (r *replica) crash(records []silo.Record) error {
	crash := trigger{left: r.rand.IntN(50 + 4*len(records))}
	process := r.disk.Start(func(call simfs.Call) error {
		if call.Op.Changes() && crash.fired(call) {
			return simfs.ErrKilled
		}
		return nil
	})
	ctx := r.context(process)
	store, err := r.open(ctx, silo.FlushMode(r.rand.IntN(len(acknowledged))), silo.RoleReplica)
	if err == nil {
		err = errors.Join(r.follow(ctx, store, records), store.Close())
	}
	process.Kill()
	if r.rand.IntN(2) == 0 {
		r.disk.CutPower()
	}
	if crash.left < 0 {
		return nil
	}
	return err
}

// timerPage is how many timers share a file in silo/timers/.
const timerPage = 1 << 14

// age makes the store an old one, whose timer queue is about to fill its first page. It
// copies one timer from a master at which all else has expired.
func (w *world) age() error {
	ctx := w.context(simfs.New(0).Start(nil))
	master, err := silo.Open(ctx, dir, w.options())
	if err != nil {
		return err
	}
	m := w.newJob(w.rand)
	m.DeliverAt = w.now().Add(time.Second)
	receipt, putErr := master.Put(ctx, m)
	timer, lookupErr := master.Lookup(ctx, receipt.LogOffset)
	if err := errors.Join(putErr, lookupErr, master.Close()); err != nil {
		return err
	}
	r := slices.Clone(raw(timer))
	r.Seal(timerPage-1-w.rand.Int64N(12), w.sizes.SegmentBytes, r.StoreTime())
	w.start = silo.LogOffset(r.LogOffset())
	w.calls = calls{{request: request{verb: verbPut, key: m.Keys[0]}, message: m, to: w.start + 1, fate: survivesPower}}

	process := w.disk.Start(nil)
	ctx = w.context(process)
	store, err := (&storeCopy{world: w}).open(ctx, silo.FlushAsync, silo.RoleReplica)
	if err != nil {
		return err
	}
	defer w.disk.Sync()
	return errors.Join(copyRecord(ctx, store, r), shortenTimerLog(checkpoint.Dir{FS: process, Path: dir}, 1+w.rand.Int64N(5)), store.Close())
}

func TestAReplicaFinishesADeletionBeforeItCopiesLaterLeases(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, sub := newWorld(1), receiver{subscription{"mail", "jobs"}, silo.ReceiveOptions{Lease: time.Minute, MaxAttempts: 1}}
		c, ctx := &storeCopy{world: w}, w.context(w.disk.Start(nil))
		master, err := c.open(ctx, silo.FlushAsync, silo.RoleMaster)
		st.Must(t, err)
		st.MustPut(t, master, silo.Message{Queue: sub.queue(0)})
		for job, err := range master.Receive(ctx, sub.group, sub.topic, &sub.options) {
			st.Must(t, errors.Join(err, job.Retry(ctx, 0), master.DeleteTopic(ctx, sub.topic)))
			break
		}
		for dead, err := range master.DeadLetters(ctx, sub.group) {
			st.Must(t, errors.Join(err, master.Resend(ctx, sub.group, dead)))
		}
		for _, err := range master.Receive(ctx, sub.group, sub.topic, &sub.options) {
			st.Must(t, err)
			break
		}
		st.MustPut(t, master, silo.Message{Queue: sub.queue(0)}) // a replica takes this only after the deletion
		st.Must(t, master.Close())
		log, err := w.readLog(ctx, 0, endless, false)
		st.Must(t, err)

		replica, err := c.open(w.context(simfs.New(1).Start(nil)), silo.FlushAsync, silo.RoleReplica)
		st.Must(t, err)
		defer func() { st.Must(t, replica.Close()) }()
		var positions []silo.Position
		for _, r := range log.all {
			st.Must(t, copyRecord(ctx, replica, raw(r)))
			positions, err = replica.Positions(ctx) // which applies the record
			st.Must(t, err)
		}
		if want := (silo.Position{Group: sub.group, Queue: sub.queue(retryQueue), Lag: 1, Leased: 1}); !slices.Contains(positions, want) {
			t.Fatalf("the positions are %+v, without %+v", positions, want)
		}
	})
}
