package recovery

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/store/commitlog"
	"github.com/silo/silo/internal/store/segment"
)

// checkLogDirs looks for the segments that the last writer started past the mark. The walk
// would mistake a missing one for the log's end, but a crash can't remove such a segment.
func (s *surveyor) checkLogDirs(context.Context) error {
	if !s.reached || s.saved.Clean || s.live {
		return nil
	}
	for start := s.log.Floor(s.saved.Mark.End + s.log.Size - 1); start < s.saved.Reach; start += s.log.Size {
		if _, found := segment.Find(s.segments, start); !found {
			s.reportMissingSegment(start)
			break
		}
	}
	return nil
}

// findMisplacedLog returns an error if segments that seem lost are in a directory that the
// settings omit. That is not damage, and a repair would discard their messages.
func (s *surveyor) findMisplacedLog(context.Context) error {
	if len(s.missing) == 0 {
		return nil
	}
	for _, dir := range slices.Concat(s.saved.LogDirs, []string{s.Dir.Join(checkpoint.LogDir)}) {
		if slices.Contains(s.LogDirs, dir) {
			continue // what is new there since the inventory was made by a running repair
		}
		files, _, err := segment.List(s.Dir.FS, dir)
		if err != nil {
			return err
		}
		for _, file := range files {
			if _, seen := segment.Find(s.segments, file.Start); !seen && (len(s.segments) == 0 || slices.Contains(s.missing, file.Start)) {
				return fault.Invalid("the log in %s is missing segments that are in %s; add that directory to LogDirs (storePathCommitLog), or move it away if it belongs to a different store",
					strings.Join(s.LogDirs, ", "), dir)
			}
		}
	}
	return nil
}

// lacksLogDir reports whether one of several log directories may have been omitted, or its
// disk not mounted. If so, missing oldest segments can't be assumed to have expired.
func (s *surveyor) lacksLogDir() bool {
	return len(s.saved.LogDirs) > 1 && (len(s.LogDirs) < len(s.saved.LogDirs) || slices.ContainsFunc(s.LogDirs, func(dir string) bool {
		return !slices.ContainsFunc(s.segments, func(file segment.Info) bool { return filepath.Dir(file.Path) == dir })
	}))
}

func (s *surveyor) reportMissingSegment(start int64) *Finding {
	s.missing = append(s.missing, start)
	damage := commitlog.Damage(s.log, start, commitlog.ErrMissing)
	damage.Reason = s.missingSegmentReason()
	s.plan.Damage = cmp.Or(s.plan.Damage, damage)
	return s.plan.addFinding(KindMissingLog, fault.CureRepair, damage.File, 0, "the log is missing the data from log offset %d: %s", start, damage.Reason)
}

// missingSegmentReason tells the operator what to try first, since a repair discards the
// messages.
func (s *surveyor) missingSegmentReason() string {
	var had string
	if len(s.saved.LogDirs) > 0 {
		had = "; it was last in " + strings.Join(s.saved.LogDirs, ", ")
	}
	return fmt.Sprintf("%v (before any repair, check that LogDirs or storePathCommitLog names every directory of the log, and that their disks are mounted%s)",
		commitlog.ErrMissing, had)
}
