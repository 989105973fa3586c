package checkpoint

import (
	"errors"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/vfs"
)

const maxBallastBytes = 8 << 20

// KeepBallast sets some disk space aside for WithRoom, if there is any. A store
// of small segments gets a small ballast.
func (d Dir) KeepBallast(sizes Sizes) {
	path, size := d.Join(BallastFile), min(maxBallastBytes, 4*sizes.Segment)
	if info, err := d.FS.Stat(path); err == nil && info.Size == size {
		return
	}
	if space, err := d.FS.Space(d.Path); err != nil || space.Free < 2*size {
		return
	}
	if vfs.With(d.FS, path, vfs.Create, func(file vfs.File) error {
		return errors.Join(file.Truncate(size), file.Reserve(0, size))
	}) != nil {
		_ = d.FS.Remove(path) // only to give the space back
	}
}

// WithRoom does work that must not wait for somebody to free the disk. If that
// is full, it gives up the ballast and tries once more.
func (d Dir) WithRoom(work func() error) error {
	err := work()
	if fault.NoSpace(err) && d.FS.Remove(d.Join(BallastFile)) == nil {
		err = work()
	}
	return err
}
