package sim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/checkpoint"
	"github.com/silo/silo/internal/seam"
	"github.com/silo/silo/internal/segment"
	"github.com/silo/silo/internal/vfs"
	"github.com/silo/silo/internal/vfs/simfs"
)

const (
	dir          = "/data/store"
	livesPerSeed = 10
)

// A world is one disk and the processes that follow one another on it.
type world struct {
	ledger
	rand      *rand.Rand
	disk      *simfs.Disk
	scheduler *scheduler
	sizes     silo.Options
	omit      func(simfs.Call) bool // the calls that a mutant does not make
	tracef    func(format string, args ...any)

	intact     map[*entry]bool // seen whole on the device
	cold       bool            // reads see what the device holds
	syncFailed bool            // since the cache was last lost
	damaged    bool            // and not repaired yet

	tally
	failure error
}

// tally counts accidents.
type tally struct{ crashes, powerCuts, faults, repairs int }

func (t *tally) add(more tally) {
	*t = tally{t.crashes + more.crashes, t.powerCuts + more.powerCuts, t.faults + more.faults, t.repairs + more.repairs}
}

func newWorld(seed uint64) *world {
	r := rand.New(rand.NewPCG(seed, 1))
	w := &world{
		rand: r, disk: simfs.New(seed), scheduler: newScheduler(rand.New(rand.NewPCG(seed, 2))),
		intact: map[*entry]bool{}, tracef: func(string, ...any) {},
		// Most of the files have several sectors, which can be kept apart.
		sizes: silo.Options{
			SegmentBytes: 2048 << r.IntN(3), QueueFileBytes: 20 * []int64{4, 40}[r.IntN(2)],
			IndexSlots: []int{3, 150}[r.IntN(2)], IndexEntries: []int{16, 100}[r.IntN(2)],
			FlushInterval: time.Duration(100+r.IntN(500)) * time.Millisecond,
		},
	}
	if r.IntN(6) == 0 {
		w.sizes.LogDirs = []string{"/a/commitlog", "/b/commitlog"}
	}
	return w
}

func (w *world) options() *silo.Options {
	options := w.sizes
	return &options
}

func (w *world) logDirs() []string {
	if w.sizes.LogDirs == nil {
		return []string{filepath.Join(dir, checkpoint.LogDir)}
	}
	return w.sizes.LogDirs
}

func (w *world) fail(err error) {
	if w.failure == nil {
		w.failure = err
	}
}

// run returns the first promise that is broken.
func (w *world) run() error {
	for i := range livesPerSeed {
		l := w.newLife()
		if w.scheduler.run(l.live); w.failure == nil {
			w.fail(w.aftermath(l))
		}
		if w.failure != nil {
			return fmt.Errorf("life %d: %w", i+1, w.failure)
		}
	}
	return nil
}

// aftermath is what happens between two lives.
func (w *world) aftermath(l *life) error {
	if l.died {
		w.crashes++
	}
	if l.faulted {
		w.faults++
	}
	if w.syncFailed {
		w.loseCache()
	}
	switch w.cold = w.rand.IntN(5) < 3; {
	case w.cold:
		w.tracef("the power is cut")
		w.powerCuts++
		w.disk.CutPower()
		w.loseCache()
		w.syncFailed = false
	case w.syncFailed && w.rand.IntN(2) == 0:
		w.tracef("the page cache is dropped")
		w.disk.DropCaches()
	}
	if w.cold && !w.damaged && w.rand.IntN(8) == 0 {
		if err := w.decay(); err != nil {
			return fmt.Errorf("harming the store: %w", err)
		}
	}
	return w.inspect()
}

// decay does to a stopped store what bad disks, operators and other programs do.
func (w *world) decay() error {
	fsys := w.disk.Start(nil)
	home := checkpoint.Dir{FS: fsys, Path: dir}
	state, err := home.ReadState()
	if holder, _ := home.Holder(); state == nil || !holder.Silo || state.Rebuilding || len(state.Unsure) > 0 {
		return err
	}
	defer w.disk.Sync()
	synced := slices.DeleteFunc(w.placed(), func(e *entry) bool { return int64(e.end()) > state.Mark.End })
	switch kind := w.rand.IntN(6); {
	case kind == 0:
		w.tracef("the queues are deleted")
		return removeAll(fsys, home.Join(checkpoint.QueueDir))
	case kind == 1:
		w.tracef("the index is deleted")
		return removeAll(fsys, home.Join(checkpoint.IndexDir))
	case kind == 2 && state.Clean:
		w.tracef("RocketMQ starts and stops")
		return vfs.Replace(fsys, home.Join(checkpoint.LockFile), []byte("lock"))
	case len(synced) == 0:
		return nil
	}
	return w.destroy(fsys, state, synced[w.rand.IntN(len(synced))])
}

// destroy harms a synced message, and perhaps its neighbours.
func (w *world) destroy(fsys vfs.FS, state *checkpoint.State, victim *entry) error {
	// A message whose put was cut short may be in the log without the ledger knowing where.
	before, err := w.locate(fsys)
	if err != nil {
		return err
	}
	log := segment.Layout{FS: fsys, Dirs: w.logDirs(), Size: w.sizes.SegmentBytes}
	at := int64(victim.receipt.LogOffset) + w.rand.Int64N(int64(victim.receipt.Size))
	garbage := make([]byte, min(1+w.rand.Int64N([]int64{1, 100, 3000}[w.rand.IntN(3)]), state.Mark.End-at, log.Size-at%log.Size))
	for i := range garbage {
		garbage[i] = byte(w.rand.Uint32())
	}
	if w.rand.IntN(2) == 0 {
		clear(garbage)
	}
	if start := log.Floor(at); start > state.LogStart && start+log.Size <= state.Mark.End && w.rand.IntN(5) == 0 {
		w.tracef("the segment at %d is deleted", start)
		err = fsys.Remove(log.Path(at))
	} else {
		w.tracef("%d bytes at log offset %d are overwritten", len(garbage), at)
		err = vfs.With(fsys, log.Path(at), vfs.ReadWrite, func(file vfs.File) error {
			_, err := file.WriteAt(garbage, at%log.Size)
			return err
		})
	}
	if err != nil {
		return err
	}
	after, err := w.locate(fsys)
	for _, e := range w.entries {
		if receipt, was := before[e]; was && after[e].Size == 0 {
			e.placed, e.receipt, e.fate = true, receipt, gone
			w.harmed = append(w.harmed, e)
		}
	}
	w.damaged = true
	w.repairs++
	return err
}

// locate returns the messages that are intact in the log, by their whole bytes.
func (w *world) locate(fsys vfs.FS) (map[*entry]silo.Receipt, error) {
	found := map[*entry]silo.Receipt{}
	for r, err := range silo.Dump(seam.WithFS(context.Background(), fsys), dir, w.options()) {
		if err != nil || isCover(r) {
			continue
		}
		e, err := w.identify(r)
		if err != nil {
			return nil, err
		}
		found[e] = r.Receipt()
	}
	return found, nil
}

func removeAll(fsys vfs.FS, path string) error {
	entries, err := vfs.List(fsys, path)
	for _, entry := range entries {
		if err == nil {
			err = removeAll(fsys, filepath.Join(path, entry.Name))
		}
	}
	if err != nil {
		return err
	}
	return vfs.Remove(fsys, path)
}
