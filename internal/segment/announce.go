package segment

import (
	"sync/atomic"

	"github.com/silo/silo/internal/vfs"
)

// Announce has each segment from a log offset on reported before it is first
// opened, and so before it gets a record. If report fails, so does Acquire, and
// the next one reports again. Call it before any Acquire.
func (s *Set) Announce(from int64, report func(start int64) error) {
	open := s.open
	var reported atomic.Int64
	reported.Store(from)
	s.open = func(start int64) (vfs.File, vfs.Mapping, error) {
		if start >= reported.Load() {
			if _, err := s.FS.Stat(s.Path(start)); err != nil {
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
