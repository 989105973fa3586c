package backup

import (
	"slices"

	"github.com/silo/silo/internal/record"
)

// A Generation is one history of the log: a range of it, without a gap, that the source had
// at one time. Only the newest generation grows. Times are Unix milliseconds, and slices
// are replaced, never changed in place.
type Generation struct {
	Number       int   `json:"number"`
	Cause        Cause `json:"cause"`
	SegmentBytes int64 `json:"segmentBytes"`

	// The range of the log, with the store times of its first and last record, and the running
	// CRC at its two ends. Start begins a segment.
	Start     int64  `json:"start"`
	StartTime int64  `json:"startTime"`
	StartSum  uint32 `json:"startSum"`
	End       int64  `json:"end"`
	EndTime   int64  `json:"endTime"`
	EndSum    uint32 `json:"endSum"`

	// Branch is the offset from which the generation has records of its own, and BranchTime is
	// the store time of the first. Shared says where the log before that is.
	Branch     int64   `json:"branch"`
	BranchTime int64   `json:"branchTime"`
	Shared     []Share `json:"shared,omitempty"`
	// PreviousEnd is the End of the generation before.
	PreviousEnd int64 `json:"previousEnd"`
	// Replaced is when the next generation began.
	Replaced int64 `json:"replaced,omitempty"`

	// Anchor and Trail show whether the source still has this history.
	Anchor Anchor `json:"anchor"`
	Trail  Trail  `json:"trail,omitempty"`
	// Cut is where the source's log ended in the last run, if that was before End.
	Cut int64 `json:"cut,omitempty"`
	// Covers has the offset of each run of covers, up to maxCovers. The source may get the true bytes back.
	Covers []int64 `json:"covers,omitempty"`

	// Bundle names the newest bundle, and Digest stands for its files.
	Bundle string `json:"bundle,omitempty"`
	Digest string `json:"digest,omitempty"`
	// SourceStart is where the source's log started in that bundle.
	SourceStart int64 `json:"sourceStart,omitempty"`
	// FirstSegmentTime is the store time at the end of the first segment, if it is known.
	FirstSegmentTime int64 `json:"firstSegmentTime,omitempty"`
}

// Cause says why a generation began.
type Cause string

// The values of Cause.
const (
	First   Cause = "first"
	Changed Cause = "changed" // the source's log was cut, or a repair put bytes back into it
	Expired Cause = "expired" // the end of the generation before had expired at the source
)

// Share says that the log before End is the same as in an earlier generation.
type Share struct {
	Generation int   `json:"generation"`
	End        int64 `json:"end"`
}

const maxCovers = 256

// Finished reports whether the generation has a bundle, without which a restore would have
// no topics and groups. It has none until a backup has first caught up with the source.
func (g Generation) Finished() bool { return g.Bundle != "" }

// Gap returns the part of the log that expired before it could be copied. It may be empty.
func (g Generation) Gap() record.Span {
	if g.Cause != Expired {
		return record.Span{}
	}
	return record.Span{From: g.PreviousEnd, To: g.Branch}
}

// has reports whether an object that was written for generation number, and relies on the log
// up to end, is true of g.
func (g Generation) has(number int, end int64) bool {
	if number == g.Number {
		return end <= g.End
	}
	return slices.ContainsFunc(g.Shared, func(s Share) bool { return s.Generation == number && end <= s.End })
}

// sharedEnd returns the end of what g shares with the generation before, or 0.
func (g Generation) sharedEnd() int64 {
	if len(g.Shared) == 0 {
		return 0
	}
	return g.Branch
}

func (g Generation) segmentEnd(offset int64) int64 {
	return offset - offset%g.SegmentBytes + g.SegmentBytes
}

// branchAt returns the next generation, which shares the log before offset. The caller sets its end.
func (g Generation) branchAt(offset int64) Generation {
	next := Generation{
		Number: g.Number + 1, Cause: Changed, SegmentBytes: g.SegmentBytes,
		Start: g.Start, StartTime: g.StartTime, StartSum: g.StartSum, Branch: offset, PreviousEnd: g.End,
	}
	for _, s := range append(slices.Clip(g.Shared), Share{Generation: g.Number, End: offset}) {
		if s.End > g.Start {
			next.Shared = append(next.Shared, Share{Generation: s.Generation, End: min(s.End, offset)})
		}
	}
	next.Covers = slices.DeleteFunc(slices.Clone(g.Covers), func(at int64) bool { return at >= offset })
	return next
}
