package segment

import (
	"errors"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/silo/silo/internal/vfs"
)

// reserveStep is how much disk space is reserved at a time. It is large enough that
// reserving is rare at any write rate, and small enough that an empty store stays small.
const reserveStep = 16 << 20

// Allocator creates segments and reserves their disk space ahead of the log's writer.
//
// The next segment is prepared as a spare file outside the log's directory. A Java
// broker started by mistake runs its recovery before it tries the lock, and would
// delete an empty segment that it found in that directory.
type Allocator struct {
	set   *Set
	spare string
	guard atomic.Pointer[Guard]

	reserved atomic.Int64 // the log offset up to which segments exist and have space

	mu         sync.Mutex
	spareReady bool
	noSpare    bool // the log and the spare file are on different file systems
}

// NewAllocator returns an allocator for a log that ends at end.
func NewAllocator(set *Set, spare string, guard Guard, end int64) *Allocator {
	a := &Allocator{set: set, spare: spare}
	a.SetGuard(guard)
	a.reserved.Store(end)
	return a
}

// SetGuard replaces the guard. Space that is reserved already stays usable.
func (a *Allocator) SetGuard(guard Guard) { a.guard.Store(&guard) }

// Reserve makes sure that the segments up to end exist and have disk space up to end. It
// syncs nothing. If useMargin is true, it may use the space that the guard keeps free.
func (a *Allocator) Reserve(end int64, useMargin bool) error {
	if end <= a.reserved.Load() {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for a.reserved.Load() < end {
		if err := a.step(useMargin); err != nil {
			return err
		}
	}
	return nil
}

// MoveTo forgets the reserved space, when the log's end moves to the start of a later segment.
func (a *Allocator) MoveTo(end int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.reserved.Store(end)
}

// Check returns an error if all of the log's disks are too full.
func (a *Allocator) Check() (err error) {
	for _, dir := range a.set.Dirs {
		if err = a.checkRoom(dir, 0); err == nil {
			break
		}
	}
	return err
}

func (a *Allocator) checkRoom(dir string, more int64) error {
	return a.guard.Load().check(a.set.FS, dir, more, min(reserveStep, a.set.Size))
}

// Reserved returns the log offset up to which segments exist and have space.
func (a *Allocator) Reserved() int64 { return a.reserved.Load() }

// NeedsPrepare reports whether Prepare has work to do for a log that ends at end.
func (a *Allocator) NeedsPrepare(end int64) bool {
	return a.reserved.Load()-end < min(reserveStep, a.set.Size/2)
}

// Prepare does in advance the work that Reserve will soon need after end. It ignores
// errors: if they persist, Reserve gets them too.
func (a *Allocator) Prepare(end int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case !a.NeedsPrepare(end):
	case a.reserved.Load()%a.set.Size != 0:
		_ = a.step(false)
	case !a.spareReady && !a.noSpare && a.checkRoom(filepath.Dir(a.spare), 0) == nil:
		// Unlink the old spare file instead of reusing it: after a crash in the middle
		// of a rename, it may be a second name of a segment.
		a.spareReady = vfs.Remove(a.set.FS, a.spare) == nil && a.create(a.spare) == nil
	}
}

func (a *Allocator) step(useMargin bool) error {
	from := a.reserved.Load()
	start := a.set.Floor(from)
	path, err := a.choosePath(start)
	if err != nil {
		return err
	}
	dir, step := filepath.Dir(path), min(reserveStep, a.set.Size)
	if err := a.checkRoom(dir, 0); err != nil && (!useMargin || marginGuard(step).check(a.set.FS, dir, 0, step) != nil) {
		return err
	}
	if from == start {
		if err := a.add(path); err != nil {
			return err
		}
	}
	handle, err := a.set.Acquire(start)
	if err != nil {
		return err
	}
	defer handle.Release()
	n := min(reserveStep, start+a.set.Size-from)
	if err := handle.Reserve(from-start, n); err != nil {
		return err
	}
	a.reserved.Store(from + n)
	return nil
}

// choosePath returns the path of a segment. New segments go to the directories in turn,
// but a directory that has no room for a whole segment is skipped if another one has.
func (a *Allocator) choosePath(start int64) (string, error) {
	path, err := a.set.Locate(start)
	if err != nil || len(a.set.Dirs) == 1 {
		return path, err
	}
	if exists, err := vfs.Exists(a.set.FS, path); exists || err != nil {
		return path, err
	}
	for _, more := range []int64{a.set.Size, 0} {
		for turn := range int64(len(a.set.Dirs)) {
			if dir := filepath.Dir(a.set.NewPath(start + turn*a.set.Size)); a.checkRoom(dir, more) == nil {
				return filepath.Join(dir, Name(start)), nil
			}
		}
	}
	return path, nil
}

// add puts an empty segment at path, unless a full-length one is already there. Such a one
// must never be replaced: an earlier step may have opened it, and would keep writing to it.
func (a *Allocator) add(path string) error {
	if info, err := a.set.FS.Stat(path); err == nil && info.Size == a.set.Size {
		return nil
	} else if vfs.IgnoreMissing(err) != nil {
		return err
	}
	if a.spareReady {
		a.spareReady = false
		err := a.set.FS.Rename(a.spare, path)
		if a.noSpare = errors.Is(err, syscall.EXDEV); !a.noSpare {
			return err
		}
		_ = a.set.FS.Remove(a.spare) // only to free the space
	}
	return a.create(path)
}

func (a *Allocator) create(path string) error {
	err := vfs.With(a.set.FS, path, vfs.Create, func(file vfs.File) error {
		if err := file.Truncate(a.set.Size); err != nil {
			return err
		}
		return file.Reserve(0, min(reserveStep, a.set.Size))
	})
	if err != nil {
		_ = a.set.FS.Remove(path) // if this fails, recovery removes it
	}
	return err
}

// Close removes the spare segment.
func (a *Allocator) Close() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.spareReady = false
	return vfs.Remove(a.set.FS, a.spare)
}
