package sim

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/backup"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/test/simfs"
)

// This file has what backups add to a world. Most seeds have none, because a backup syncs the
// log, and could hide that the store has not.

func hasBackups(seed uint64) bool { return seed%5 == 0 }

// backups is the processes that follow one another on a world's archive.
type backups struct {
	archive
	world      *world
	rand       *rand.Rand
	pieceBytes int
	keep       time.Duration

	sawForeign bool // a backup has read the store without Silo's own files
	logChanged bool // since it was last witnessed
	// saved is the consumer offsets that were durable before a backup that has finished began, at log offset savedAt.
	saved   map[string]silo.QueueOffset
	savedAt silo.LogOffset
}

func newBackups(w *world, seed uint64) *backups {
	r := rand.New(rand.NewPCG(seed, 3))
	return &backups{
		archive: archive{disk: simfs.New(r.Uint64()), sizes: w.sizes, destroyed: w.destroyed},
		world:   w, rand: r, pieceBytes: oneOf(r, 200, 1000, 1<<13), keep: oneOf(r, 0, 0, time.Millisecond, 5*time.Second),
	}
}

// beside runs a life, and perhaps backups meanwhile.
func (b *backups) beside(l *life) {
	ctx, stop := context.WithCancel(b.world.context(nil))
	var running sync.WaitGroup
	if b.rand.IntN(3) > 0 {
		running.Go(func() {
			for n := 0; n < 3 && ctx.Err() == nil; n++ {
				select {
				case <-time.After(oneOf(b.rand, 0, 0, time.Duration(b.rand.Int64N(int64(2*time.Second))))):
					b.world.scheduler.wait("backup", "start", 0)
					b.run(ctx, oneOf(b.rand, 0, 100*time.Millisecond, time.Second))
				case <-ctx.Done():
				}
			}
		})
	}
	l.live()
	stop()
	running.Wait()
}

// between perhaps backs up a store that no process has open, and then inspects the backup.
func (b *backups) between() error {
	w := b.world
	for i := range w.commits {
		w.commits[i].at = min(w.commits[i].at, w.inspected.end) // a crash may have cut the log since
	}
	if b.rand.IntN(2) == 0 {
		w.scheduler.run(func() { b.run(w.context(nil), 0) })
	}
	if w.failure != nil || b.rand.IntN(2) == 0 {
		return nil
	}
	return b.inspect()
}

// run is one process. If it follows the log, it does so until ctx ends.
func (b *backups) run(ctx context.Context, interval time.Duration) {
	w := b.world
	if interval == 0 {
		ctx = context.WithoutCancel(ctx)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	crash, failure := trigger{left: oneOf(b.rand, never, never, b.rand.IntN(30), b.rand.IntN(200))}, trigger{left: oneOf(b.rand, never, never, b.rand.IntN(500))}
	errno, faultCalls := oneOf(b.rand, syscall.EIO, syscall.ENOSPC, syscall.EMFILE), oneOf(b.rand, 1, 1, 20, never)
	var struck bool
	hook := func(call simfs.Call) (err error) {
		w.scheduler.wait("backup", "backup "+call.Path+" "+string(call.Op), call.Offset)
		// A sync of the log must not fail: the store would get that error too, which the simulated disk can't do.
		switch {
		case crash.left < 0 && syncsLog(call):
			err = simfs.ErrSkip
		case crash.left < 0 || call.Op.Changes() && !syncsLog(call) && crash.fired(call):
			struck, err = true, simfs.ErrKilled
			cancel()
		case faultCalls > 0 && failure.fired(call) && canFail(call.Op, errno) && !syncsLog(call):
			struck, err, faultCalls = true, errno, faultCalls-1
		case w.omit != nil && w.omit(call):
			err = simfs.ErrSkip
		case classOf(call.Path) == checkpoint.LogDir && b.logChanged:
			w.fail(b.witnessSource())
		}
		w.tracef("backup: %s %s at %d, %d bytes: %v", call.Op, call.Path, call.Offset, len(call.Data), err)
		return err
	}

	b.sawForeign = b.sawForeign || w.foreign
	damaged, flushed, durable := w.damaged, maps.Clone(w.flushed), w.durableEnd()
	w.fail(b.witnessSource())
	run := backupRun{Options: backup.Options{PieceBytes: b.pieceBytes, Keep: b.keep, Repair: b.rand.IntN(8) == 0}, interval: interval}
	o := b.backUp(ctx, w.disk, run, hook)
	w.tracef("the backup %+v ends with %+v: %v", run, o.Report, o.err)
	w.backupRuns++
	_, corrupt := errors.AsType[*fault.Corruption](o.err)
	switch {
	case o.broken != nil:
		w.fail(o.broken)
	case o.err == nil && o.Generation.End < int64(durable):
		w.fail(fmt.Errorf("a backup has finished at log offset %d, and the log was durable up to %d when it began", o.Generation.End, durable))
	case o.err == nil && o.Failures > 0 && !struck && !damaged:
		w.fail(errors.New("following the log fails on sound disks"))
	case o.err == nil && o.Behind == 0:
		b.saved, b.savedAt = flushed, durable
	case o.err == nil || struck || corrupt && damaged || errors.Is(o.err, context.Canceled):
	case errors.Is(o.err, backup.ErrGap) && (w.mayExpire || w.aged), errors.Is(o.err, silo.ErrNoStore) && durable == 0:
	case errors.Is(o.err, silo.ErrInvalid) && b.sharesNothing(o.Generation):
	default:
		w.fail(fmt.Errorf("a backup fails on sound disks: %w", o.err))
	}
	if b.rand.IntN(2) == 0 {
		b.disk.CutPower()
	}
}

// sharesNothing reports whether the source has lost all of a generation's records, and so passes for another store.
func (b *backups) sharesNothing(g backup.Generation) bool {
	ctx, end := b.world.context(b.world.disk.Start(nil)), endless
	if verified, err := silo.Verify(ctx, dir, b.world.options()); err == nil {
		end = verified.LogEnd // a dump also shows what lies after a torn tail
	}
	log, err := b.world.readLog(ctx, 0, end, true)
	if err != nil {
		return false
	}
	return slices.ContainsFunc(b.histories, func(old []silo.Record) bool {
		old = between(old, g.Start, g.End)
		return int64(endOf(old)) > g.Anchor.Offset && !slices.ContainsFunc(log.all, func(r silo.Record) bool { return has(old, r) })
	})
}

// durableEnd returns a log offset that the log is promised to keep reaching.
func (w *world) durableEnd() (end silo.LogOffset) {
	for _, e := range w.placed() {
		if e.fate == survivesPower {
			end = max(end, e.receipt.LogOffset+silo.LogOffset(e.receipt.Size))
		}
	}
	for _, c := range w.calls {
		if c.fate == survivesPower && c.receipt.Size > 0 {
			end = max(end, c.receipt.LogOffset+silo.LogOffset(c.receipt.Size))
		}
	}
	return end
}

func (b *backups) witnessSource() error {
	w := b.world
	b.logChanged = false
	if err := w.noteExpired(); err != nil {
		return err
	}
	log, err := w.readLog(w.context(w.disk.Start(nil)), 0, endless, true)
	if errors.Is(err, silo.ErrNoStore) {
		log = new(shown)
	} else if err != nil {
		return err
	}
	log.start = endless
	if log.all = without(log.all, w.destroyed); len(log.all) > 0 {
		log.start = log.all[0].LogOffset
	}
	b.witness(w.whole(log))
	return nil
}

// inspect restores the newest state, and one at a random offset or time.
func (b *backups) inspect() error {
	ctx := b.world.context(nil)
	newest, err := b.check(ctx, b.rand.Uint64())
	if err != nil || newest == nil {
		return err
	}
	if err := b.inspectRestored(newest, backup.Until{}); err != nil || len(newest.records) == 0 {
		return err
	}
	var until backup.Until
	if r := oneOf(b.rand, newest.records...); b.rand.IntN(2) == 0 {
		until.Offset = new(int64(r.LogOffset) + int64(len(r.Bytes())+oneOf(b.rand, 0, 0, b.rand.IntN(300))))
	} else {
		until.Time = r.StoreTime().Add(oneOf(b.rand, 0, time.Duration(b.rand.Int64N(int64(2*time.Second)))))
	}
	earlier, err := b.restore(ctx, b.rand.Uint64(), backup.RestoreOptions{Until: until})
	if errors.Is(err, silo.ErrInvalid) && !until.Time.IsZero() && b.world.stepsClock {
		return nil // the first record may be later than that
	} else if err == nil {
		err = errors.Join(earlier.checkCut(until, b.destroyed), b.inspectRestored(earlier, until))
	}
	if err != nil && until.Offset != nil {
		return fmt.Errorf("up to log offset %d: %w", *until.Offset, err)
	} else if err != nil {
		return fmt.Errorf("up to %d: %w", until.Time.UnixMilli(), err)
	}
	return nil
}

// checkCut requires the log to end just where it was to.
func (r *restored) checkCut(until backup.Until, destroyed map[silo.LogOffset]silo.Record) error {
	tooLate := func(next silo.Record) bool {
		return until.Offset != nil && int64(endOf([]silo.Record{next})) > *until.Offset || !until.Time.IsZero() && next.StoreTime().After(until.Time)
	}
	if slices.ContainsFunc(r.records, tooLate) {
		return fmt.Errorf("the restored log goes on to %d", r.End)
	}
	if rest := between(r.history, r.End, r.Generation.End); len(rest) > 0 && len(destroyed) == 0 && r.Generation.Number == 1 && r.Generation.Replaced == 0 && !tooLate(rest[0]) {
		return fmt.Errorf("the restored log ends at %d already", r.End)
	}
	return nil
}

// inspectRestored requires a restored store to carry on as the source would have from the cut.
func (b *backups) inspectRestored(r *restored, until backup.Until) error {
	w := b.world
	w.restores++
	w.tracef("restored: %+v", r.RestoreReport)
	ctx, past := w.context(r.disk.Start(nil)), between(r.history, 0, r.End)
	log := &shown{start: silo.LogOffset(r.Generation.Start), end: silo.LogOffset(r.End), all: r.records, deleted: map[string]silo.LogOffset{}}
	for _, next := range past {
		if topic := deletes(next); topic != "" {
			log.deleted[topic] = next.LogOffset
		}
	}
	options := w.options()
	options.Paused, options.Retention = true, silo.Retention{}
	store, err := silo.Open(ctx, dir, options)
	if err != nil {
		return fmt.Errorf("opening the restored store: %w", err)
	}
	if err := errors.Join(b.checkRestoredQueues(ctx, store, log, r), b.checkRestoredOffsets(ctx, store, log, until), store.Close()); err != nil {
		return fmt.Errorf("in the store restored up to %d: %w", r.End, err)
	}
	// Retention rolls a timer forward, or waits for a delayed message. At an earlier point than
	// that, what has expired may still have been waiting.
	mayLack := until != backup.Until{} || r.FilesTime.IsZero()
	switch {
	case w.services:
		err = b.checkRestoredDelays(ctx, log, past, mayLack)
	case w.hasJobs() && startsWith(w.whole(w.inspected), past): // the calls of another history are forgotten
		err = b.checkRestoredJobs(ctx, log, r, past, mayLack)
	}
	if err != nil {
		return fmt.Errorf("draining the store restored up to %d: %w", r.End, err)
	}
	return nil
}

// checkRestoredQueues requires the queues to give the log's records, and to end after all that they have held.
func (b *backups) checkRestoredQueues(ctx context.Context, store *silo.Store, log *shown, from *restored) error {
	ends := map[silo.Queue]silo.QueueOffset{}
	for _, r := range between(from.history, 0, from.End) {
		// Only a bundle knows the offsets that have expired, or that a cover stands for. There may be
		// none that saw the record before its topic was deleted, and none from between the repair and the cut.
		covered := r.LogOffset >= log.start && !has(log.all, r)
		unknown := from.mayHaveForgotten(r) || covered && !from.endsAtBundle()
		if log.queues(r) && !unknown {
			ends[r.Queue] = r.QueueOffset + 1
		}
	}
	for _, q := range store.Queues() {
		page, err := store.Get(ctx, q.Queue, q.Min, &silo.GetOptions{MaxCount: 1 << 20, MaxBytes: 1 << 30})
		if err != nil {
			return fmt.Errorf("reading %v: %w", q, err)
		}
		want := slices.DeleteFunc(slices.Clone(log.all), func(r silo.Record) bool { return r.Queue != q.Queue || !log.queues(r) })
		if !slices.EqualFunc(page.Records, want, sameRecord) || q.Max < ends[q.Queue] {
			return fmt.Errorf("%v has %d records, want %d and the end %d", q, len(page.Records), len(want), ends[q.Queue])
		}
		delete(ends, q.Queue)
	}
	if len(ends) > 0 {
		return fmt.Errorf("the queues that end at %v are missing", ends)
	}
	return nil
}

// mayHaveForgotten reports whether a record is older than the restored log, and its topic was deleted after the cut.
func (r *restored) mayHaveForgotten(old silo.Record) bool {
	return int64(old.LogOffset) < r.Generation.Start &&
		slices.ContainsFunc(between(r.history, r.End, int64(endless)), func(later silo.Record) bool { return deletes(later) == old.Queue.Topic })
}

// endsAtBundle reports whether the store has the generation's last bundle, and no later record.
func (r *restored) endsAtBundle() bool {
	return strings.Contains(r.Generation.Bundle, fmt.Sprintf("%d-%d-", r.FilesTime.UnixMilli(), r.End))
}

// A commit is a call of Commit for the ledger's group, and when it began.
type commit struct {
	topic string
	next  silo.QueueOffset
	at    silo.LogOffset
	time  time.Time
}

func (b *backups) checkRestoredOffsets(ctx context.Context, store *silo.Store, log *shown, until backup.Until) error {
	positions, err := store.Positions(ctx)
	for _, p := range positions {
		if held := store.Range(p.Queue); p.Next > held.Max {
			return fmt.Errorf("%+v is past the end of %v", p, held)
		}
	}
	for _, topic := range topics {
		most := store.Range(silo.Queue{Topic: topic}).Min
		for _, c := range b.world.commits {
			if c.topic == topic && c.at >= log.deleted[topic] && c.at <= log.end && (until.Time.IsZero() || !c.time.Truncate(time.Millisecond).After(until.Time)) {
				most = max(most, c.next)
			}
		}
		got, _, readErr := store.Committed(ctx, group, silo.Queue{Topic: topic})
		if err = errors.Join(err, readErr); got > most {
			return fmt.Errorf("the group is at offset %d of %s, and had committed only %d by then", got, topic, most)
		}
		if _, still := b.world.flushed[topic]; still && until == (backup.Until{}) && b.world.deleted[topic] < b.savedAt && got < b.saved[topic] {
			return fmt.Errorf("the group is at offset %d of %s, and had flushed %d before a backup", got, topic, b.saved[topic])
		}
	}
	return err
}

// checkRestoredDelays lets every delay run out, and requires one copy of each delayed message.
func (b *backups) checkRestoredDelays(ctx context.Context, log *shown, past []silo.Record, mayLack bool) error {
	w := b.world
	after, err := w.deliverAll(ctx)
	if err != nil {
		return err
	}
	copies, lost := map[string]int{}, map[string]bool{}
	for _, r := range slices.Concat(past, between(after.records, int64(log.end), int64(after.end))) {
		if slices.Contains(topics, r.Queue.Topic) && deletes(r) == "" {
			copies[r.Keys()[0]]++
		}
	}
	for _, r := range w.destroyed {
		lost[r.Keys()[0]] = true
	}
	for _, r := range past {
		if r.Queue.Topic != record.ScheduleTopic || lost[r.Keys()[0]] {
			continue
		}
		to, _ := raw(r).Destination()
		owed := r.LogOffset > log.deleted[to.Topic] || log.deleted[to.Topic] == 0
		if n := copies[r.Keys()[0]]; n > 1 || n == 0 && owed && (r.LogOffset >= log.start || !mayLack) {
			return fmt.Errorf("the delayed message %v at log offset %d is delivered %d times", r.Keys(), r.LogOffset, n)
		}
	}
	return nil
}

// checkRestoredJobs requires what inspectPromotion does of a replica.
func (b *backups) checkRestoredJobs(ctx context.Context, log *shown, from *restored, past []silo.Record, mayLack bool) error {
	w := b.world
	defer func(all []silo.LogOffset) { w.takeovers, w.reusable = all, nil }(w.takeovers)
	w.reusable = map[silo.LogOffset]bool{}
	for _, r := range past {
		w.reusable[r.LogOffset] = from.mayHaveForgotten(r)
	}
	if len(w.takeovers) > 0 || b.sawForeign { // the bundle may be RocketMQ's, and then only its consumer offsets count
		w.takeovers = append(slices.DeleteFunc(slices.Clone(w.takeovers), func(at silo.LogOffset) bool { return at > log.end }), log.end)
	}
	c, mayBeExpired := &storeCopy{world: w, calls: w.calls.upTo(log.end)}, max(log.start, w.inspected.start)
	m, err := w.newModel(past, c.calls, mayBeExpired)
	if err != nil {
		return err
	}
	if err := m.checkRetained(log.start); err != nil && mayLack {
		return nil
	} else if err != nil {
		return err
	}
	store, err := c.open(ctx, silo.FlushAsync, silo.RoleMaster)
	if err != nil {
		return err
	}
	return c.drain(ctx, store, past, mayBeExpired)
}
