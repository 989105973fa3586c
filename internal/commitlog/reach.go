package commitlog

import (
	"path/filepath"

	"github.com/silo/silo/internal/fault"
)

// ReportReach has report called with the end of each new segment, once its name is
// durable and before it gets a record. Call it before NewWriter. Any failure but a
// lack of space or of descriptors ends writing, since it may be that of a sync.
func (l *Log) ReportReach(report func(end int64) error) {
	segments := l.Segments
	segments.Announce(l.End(), func(start int64) error {
		err := fault.SyncFailed(segments.FS.SyncDir(filepath.Dir(segments.Path(start))))
		if err == nil {
			err = report(start + segments.Size)
		}
		if err == nil || fault.NoSpace(err) || fault.NoDescriptor(err) {
			return err
		}
		return l.writer.fail(err)
	})
}
