package sim

import (
	"bytes"
	"context"
	"errors"
	"path/filepath"
	"slices"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/store/segment"
	"github.com/silo/silo/internal/test/hooks"
	"github.com/silo/silo/internal/test/simfs"
	"github.com/silo/silo/internal/vfs"
)

// decay does to a stopped store what bad disks, operators and other programs do.
func (w *world) decay() error {
	fsys := w.disk.Start(nil)
	home := checkpoint.Dir{FS: fsys, Path: dir}
	state, err := home.ReadState()
	if holder, _ := home.Holder(); state == nil || !holder.Silo || state.Rebuilding || len(state.Unsure) > 0 {
		return err
	}
	defer w.disk.Sync()
	log := segment.Layout{FS: fsys, Dirs: w.logDirs(), Size: w.sizes.SegmentBytes}
	// A message whose put was cut short may be in the log without the ledger knowing where.
	before, err := w.locate(fsys)
	if err != nil {
		return err
	}
	// Only in what Silo knows that it encoded can it notice every change.
	synced := slices.DeleteFunc(slices.Clone(before), func(r silo.Record) bool {
		at := int64(r.LogOffset)
		return at+int64(len(r.Bytes())) > state.Mark.End || at < state.LogStart || !state.Encoded.Contains(log.Floor(at))
	})
	switch kind := w.rand.IntN(8); {
	case kind == 0:
		w.tracef("the queues are deleted")
		return removeAll(fsys, home.Join(checkpoint.QueueDir))
	case kind == 1:
		w.tracef("the index is deleted")
		return removeAll(fsys, home.Join(checkpoint.IndexDir))
	case kind == 2 && state.Clean:
		w.tracef("RocketMQ starts and stops")
		w.takeovers = append(w.takeovers, silo.LogOffset(state.Mark.End))
		return vfs.Replace(fsys, home.Join(checkpoint.LockFile), []byte("lock"))
	case kind == 3 && w.exit == cleanExit && w.repairs == 0:
		w.tracef("the store is copied to another disk, without Silo's own files and without a sync")
		w.disk, w.foreign, w.copiedTimerLog, w.cold = simfs.New(w.rand.Uint64()), true, true, false
		clear(w.intact)
		return copyAll(fsys, w.disk.Start(nil), "/")
	case len(synced) == 0:
		return nil
	case kind == 4 && w.exit == cleanExit:
		w.tracef("the last segment loses its unused end")
		return vfs.With(fsys, log.Path(state.Mark.End), vfs.Create, func(file vfs.File) error { return file.Truncate(state.Mark.End % log.Size) })
	}
	return w.destroy(log, state, before, synced[w.rand.IntN(len(synced))].Receipt())
}

// loseDerivedFile deletes or spoils a snapshot, or a page file of the timers.
func (w *world) loseDerivedFile() error {
	home := checkpoint.Dir{FS: w.disk.Start(nil), Path: dir}
	path := home.Join(checkpoint.SiloDir, oneOf(w.rand, "timers.snapshot", "leases.snapshot", "timers/"+segment.Name(0)))
	info, err := home.FS.Stat(path)
	if vfs.Missing(err) {
		return nil
	}
	w.tracef("%s is lost", path)
	if info.Size == 0 || w.rand.IntN(2) == 0 {
		return home.FS.Remove(path)
	}
	return vfs.With(home.FS, path, vfs.ReadWrite, writeGarbageAt(w.rand.Int64N(info.Size)))
}

// destroy harms a synced record, and perhaps its neighbours. before is all the records.
func (w *world) destroy(log segment.Layout, state *checkpoint.State, before []silo.Record, victim silo.Receipt) (err error) {
	fsys := log.FS
	at := int64(victim.LogOffset) + w.rand.Int64N(int64(victim.Size))
	garbage := make([]byte, min(1+w.rand.Int64N([]int64{1, 100, 3000}[w.rand.IntN(3)]), state.Mark.End-at, log.Size-at%log.Size))
	for i := range garbage {
		garbage[i] = byte(w.rand.Uint32())
	}
	if w.rand.IntN(2) == 0 {
		clear(garbage)
	}
	// A deletion that is under way may or may not survive the loss of its tombstone.
	if slices.ContainsFunc(before, func(r silo.Record) bool { return deletes(r) != "" && log.Floor(int64(r.LogOffset)) == log.Floor(at) }) {
		return nil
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
	for _, r := range before {
		remains := make([]byte, len(r.Bytes()))
		if err := vfs.With(fsys, log.Path(int64(r.LogOffset)), vfs.ReadOnly, func(file vfs.File) error {
			return vfs.ReadPadded(file, remains, int64(r.LogOffset)%log.Size)
		}); err != nil && !vfs.Missing(err) {
			return err
		}
		if bytes.Equal(remains, r.Bytes()) {
			continue
		}
		w.destroyed[r.LogOffset] = r
		if !ofServices(r) {
			e, _ := w.identify(r)
			e.placed, e.receipt, e.fate, e.harmed, e.remains = true, r.Receipt(), gone, true, bytes.Trim(remains, "\x00")
			w.unreported = append(w.unreported, e)
		}
	}
	w.damaged = true
	w.repairs++
	return nil
}

// locate returns the messages in the log.
func (w *world) locate(fsys vfs.FS) (found []silo.Record, err error) {
	for r, err := range silo.Dump(hooks.WithFS(context.Background(), fsys), dir, w.options()) {
		if err != nil || isCover(r) {
			continue // a torn tail
		}
		if _, err := w.identify(r); err != nil && deletes(r) == "" && !ofServices(r) {
			return nil, err
		}
		found = append(found, r)
	}
	return found, nil
}

// copyAll makes only the directories above the store's own durable.
func copyAll(from, to vfs.FS, path string) error {
	entries, err := from.List(path)
	for _, entry := range entries {
		switch path := filepath.Join(path, entry.Name); {
		case err != nil, entry.Name == checkpoint.SiloDir, entry.Name == checkpoint.LockFile:
		case entry.IsDir && filepath.Dir(path) == "/":
			err = errors.Join(vfs.MkdirSynced(to, path), copyAll(from, to, path))
		case entry.IsDir:
			err = errors.Join(to.Mkdir(path), copyAll(from, to, path))
		default:
			err = vfs.With(to, path, vfs.Create, func(file vfs.File) error {
				return vfs.With(from, path, vfs.ReadOnly, func(original vfs.File) error { return copySparse(original, file) })
			})
		}
	}
	return err
}

// copySparse copies a file whose first 64 KiB hold all its data.
func copySparse(from, to vfs.File) error {
	size, err := from.Size()
	if err != nil {
		return err
	}
	data := make([]byte, min(size, 64<<10))
	if err := vfs.ReadPadded(from, data, 0); err != nil {
		return err
	}
	_, err = to.WriteAt(data, 0)
	return errors.Join(err, to.Truncate(size))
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
