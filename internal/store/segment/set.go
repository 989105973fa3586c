package segment

import (
	"path/filepath"
	"sync/atomic"

	"github.com/silo/silo/internal/descriptors"
	"github.com/silo/silo/internal/store/filecache"
	"github.com/silo/silo/internal/vfs"
)

// Layout describes where the log's segments are.
type Layout struct {
	FS   vfs.FS
	Dirs []string // at least one
	Size int64
}

// Floor returns the start of the segment that holds offset.
func (l Layout) Floor(offset int64) int64 { return offset - offset%l.Size }

// NewPath returns the default path of a new segment that starts at start. The
// directories are used in turn, as in RocketMQ.
func (l Layout) NewPath(start int64) string {
	return filepath.Join(l.Dirs[start/l.Size%int64(len(l.Dirs))], Name(start))
}

// Locate returns the path of the segment that holds offset, or its NewPath if it does not exist.
// If it can't tell, it returns an error, along with the path that it could not look at.
func (l Layout) Locate(offset int64) (string, error) {
	start := l.Floor(offset)
	if len(l.Dirs) > 1 {
		for _, dir := range l.Dirs {
			path := filepath.Join(dir, Name(start))
			if _, err := l.FS.Stat(path); !vfs.Missing(err) {
				return path, err
			}
		}
	}
	return l.NewPath(start), nil
}

// Path is Locate for messages. Its result may be wrong, so no file may be opened or changed by it.
func (l Layout) Path(offset int64) string {
	path, _ := l.Locate(offset)
	return path
}

// With calls use with the file of the segment that holds offset.
func (l Layout) With(offset int64, mode vfs.Mode, use func(vfs.File) error) error {
	path, err := l.Locate(offset)
	if err != nil {
		return err
	}
	return vfs.With(l.FS, path, mode, use)
}

// Stat returns an error unless the segment that holds offset exists.
func (l Layout) Stat(offset int64) error {
	path, err := l.Locate(offset)
	if err == nil {
		_, err = l.FS.Stat(path)
	}
	return err
}

// Space describes the emptiest of the log's disks. A disk of unknown size counts as empty.
func (l Layout) Space() (emptiest vfs.Space, err error) {
	for i, dir := range l.Dirs {
		space, err := l.FS.Space(dir)
		if err != nil {
			return space, err
		}
		if i == 0 || space.Percent() < emptiest.Percent() {
			emptiest = space
		}
	}
	return emptiest, nil
}

// SyncUnused syncs the segment after a log that ends at end, if one was created but got no
// record. That makes its length durable: RocketMQ does not start if a segment is too short.
func (l Layout) SyncUnused(end int64) error {
	return vfs.IgnoreMissing(l.With(end+l.Size-1, vfs.ReadWrite, func(file vfs.File) error {
		size, err := file.Size()
		if err == nil && size < l.Size { // its creation has failed halfway
			err = file.Truncate(l.Size)
		}
		if err != nil {
			return err
		}
		return file.Sync()
	}))
}

// Handle is an open, mapped segment.
type Handle = filecache.Handle[int64]

// Set gives access to the segments of an open store. It is safe for concurrent use.
type Set struct {
	Layout
	cache *filecache.Cache[int64]
	open  filecache.Opener[int64]
}

// NewSet returns a Set whose files are opened in the given mode.
func NewSet(layout Layout, mode vfs.Mode) *Set {
	return &Set{Layout: layout, cache: filecache.New[int64](descriptors.Shares().Segments), open: func(start int64) (vfs.File, vfs.Mapping, error) {
		path, err := layout.Locate(start)
		if err != nil {
			return nil, nil, err
		}
		return vfs.OpenMapped(layout.FS, path, mode, layout.Size)
	}}
}

// Acquire returns the segment that starts at start.
func (s *Set) Acquire(start int64) (*Handle, error) { return s.cache.Acquire(start, s.open) }

// BeforeFirstOpen arranges for report to be called for each segment that starts at or after
// from, before the segment is first opened, and thus before it gets a record. If report fails,
// Acquire fails too, and the next Acquire calls report again. Call it before any Acquire.
func (s *Set) BeforeFirstOpen(from int64, report func(start int64) error) {
	open := s.open
	var reported atomic.Int64
	reported.Store(from)
	s.open = func(start int64) (vfs.File, vfs.Mapping, error) {
		if start >= reported.Load() {
			if err := s.Stat(start); err != nil {
				return nil, nil, err
			}
			if err := report(start); err != nil {
				return nil, nil, err
			}
			reported.Store(start + s.Size)
		}
		return open(start)
	}
}

// Forget closes a segment once nobody uses it. Acquire opens it again.
func (s *Set) Forget(start int64) { s.cache.Forget(start) }

// Remove removes a segment, durably. Readers that have it open can keep reading.
func (s *Set) Remove(start int64) error {
	path, err := s.Locate(start)
	if err == nil {
		err = vfs.Remove(s.FS, path)
	}
	s.Forget(start)
	for _, dir := range s.Dirs {
		if err == nil {
			err = s.FS.SyncDir(dir)
		}
	}
	return err
}

// Close closes each segment once it is released.
func (s *Set) Close() error { return s.cache.Close() }
