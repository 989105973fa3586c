package recovery

import (
	"context"
	"slices"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/segment"
	"github.com/silo/silo/internal/vfs"
)

// salvageLog plans to quarantine the log in [from, to), which must be within one segment.
// Trailing zeros are left out.
func (s *surveyor) salvageLog(file segment.Info, from, to int64, finding *Finding) error {
	return vfs.With(s.Dir.FS, file.Path, vfs.ReadOnly, func(opened vfs.File) error {
		end, err := vfs.DataEnd(opened, from-file.Start, to-file.Start)
		if end > from-file.Start {
			// A record can end in a few zeros of its own.
			end = min(end+record.BlankSize, to-file.Start, file.Length)
			s.plan.salvage = append(s.plan.salvage, salvage{path: file.Path, from: from - file.Start, to: end, name: segment.Name(from) + ".log", finding: finding})
		}
		return err
	})
}

// salvageFile plans to quarantine a whole file as name, unless it is missing or empty.
func (s *surveyor) salvageFile(finding *Finding, path, name string) error {
	info, err := s.Dir.FS.Stat(path)
	if err == nil && info.Size > 0 {
		s.plan.salvage = append(s.plan.salvage, salvage{path: path, to: info.Size, name: name, finding: finding})
	}
	return vfs.IgnoreMissing(err)
}

// planSegments plans the changes that make the segment files end where the log does.
func (s *surveyor) planSegments(context.Context) error {
	plan, end := s.plan, s.plan.Tip.End
	if s.live {
		return nil
	}
	tail := s.reportTail()
	for i, file := range s.segments {
		if tail != nil && file.Start+s.log.Size > end {
			kept := len(plan.salvage)
			if err := s.salvageLog(file, max(end, file.Start), file.Start+s.log.Size, tail); err != nil {
				return err
			}
			if len(plan.salvage) > kept && file.Start <= end {
				plan.cut.Add(end, file.Start+plan.salvage[kept].to)
			}
		}
		if file.Length > s.log.Size {
			finding := plan.addFinding(kindWrongLength, fault.CureRecover, file.Path, s.log.Size, "the segment file is longer than the %d bytes that it must have", s.log.Size)
			plan.salvage = append(plan.salvage, salvage{path: file.Path, from: s.log.Size, to: file.Length, name: segment.Name(file.Start) + ".excess", finding: finding})
		}
		switch {
		case file.Start > end || file.Start == end && file.Length == 0 && i > 0:
			plan.remove = append(plan.remove, file.Path)
			// RocketMQ preallocates a full-length segment, so only a zero-length file is
			// reported.
			if file.Length == 0 {
				plan.addFinding(kindEmptyFile, fault.CureRecover, file.Path, 0, "an empty file follows the log's end")
			}
		case file.Length != s.log.Size:
			plan.resize = append(plan.resize, file)
			damaged := slices.ContainsFunc(plan.covers, func(c cover) bool { return s.log.Floor(c.From) == file.Start })
			if file.Length < s.log.Size && !damaged {
				plan.addFinding(kindWrongLength, fault.CureRecover, file.Path, file.Length, "the segment file is shorter than the %d bytes that it must have, but no synced record is missing", s.log.Size)
			}
		}
	}
	s.planRewrite()
	return nil
}

func (s *surveyor) reportTail() *Finding {
	if !s.dirty {
		return nil
	}
	end := s.plan.Tip.End
	path, position := s.log.Path(end), end%s.log.Size
	if s.leftovers {
		return s.plan.addFinding(kindLeftovers, fault.CureRecover, path, position, "bytes that RocketMQ cut off earlier follow the log's end, at log offset %d", end)
	}
	var tail *Finding
	if s.cut {
		tail = s.plan.addFinding(KindCut, fault.CureRecover, path, position, "the log is cut at log offset %d, because the group's master does not have what follows", end)
	} else {
		tail = s.plan.addFinding(KindTornTail, fault.CureRecover, path, position,
			"the log ends at log offset %d, in writes that a crash left unfinished (%v); what follows was not known to be synced", end, s.endCause)
	}
	tail.Since, tail.Until = s.tail.Since, s.tail.Until
	for q, span := range s.beyond {
		tail.addMessages(q, span.From, span.To)
	}
	return tail
}

// maxGuessedRewrite limits how much of a log without a mark is rewritten.
const maxGuessedRewrite = 1 << 30

// planRewrite picks the bytes that may be in the page cache but not on the disk. After a
// survey of only the tail, the log's writer rewrites those past the mark.
func (s *surveyor) planRewrite() {
	plan, end := s.plan, s.plan.Tip.End
	if s.trusted {
		plan.rewrite, plan.resumed = s.saved.Unsure, s.saved.Unsure
	}
	switch {
	case !s.whole:
	case s.trusted:
		plan.rewrite = append(slices.Clone(plan.rewrite), record.Span{From: max(s.start, s.saved.Mark.End), To: end})
	case s.crashed():
		plan.rewrite = record.Spans{{From: max(s.start, s.guessedMark, end-maxGuessedRewrite), To: end}}
	}
}
