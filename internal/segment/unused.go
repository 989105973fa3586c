package segment

import "github.com/silo/silo/internal/vfs"

// SyncUnused makes the length durable of a segment that was made for a log which
// ends at end, and got no record. RocketMQ does not start on a short one.
func (l Layout) SyncUnused(end int64) error {
	if err := vfs.With(l.FS, l.Path(end+l.Size-1), vfs.ReadWrite, vfs.File.Sync); !vfs.Missing(err) {
		return err
	}
	return nil
}
