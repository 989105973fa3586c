package recovery

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/commitlog"
	"github.com/silo/silo/internal/store/segment"
	"github.com/silo/silo/internal/vfs"
)

// ending is the part of a survey that decides whether each bad place in the log is damage
// or the log's end.
type ending struct {
	mark    int64 // the log reaches at least this far, if hasMark is set
	hasMark bool
	// guessedMark is the end of the last record that RocketMQ's checkpoint shows as synced.
	guessedMark int64

	ended     bool // the walk is past the log's end
	endCause  error
	cut       bool                         // what follows the end is cut for a new master
	leftovers bool                         // what follows the end is from an earlier cut
	dirty     bool                         // something other than zeros follows the end
	dirtyEnd  int64                        // only zeros follow this
	beyond    map[record.Queue]record.Span // the messages that follow the end
	tail      Finding                      // the store times of those messages

	// cutDeliveries has, by level, the first delayed message whose delivered copy follows the end.
	cutDeliveries map[int]int64

	genuine *step // the first record after the last gap that is not a leftover

	damage     []damage
	missing    []int64      // the start offsets of missing segments
	holes      record.Spans // damage, and the covers of earlier repairs
	covers     record.Spans
	encodedEnd int64 // RocketMQ has overwritten Silo's records from here on
}

// damage is a span of the log that was synced but is bad. It may cross segments.
type damage struct {
	record.Span
	finding *Finding
	claims  []commitlog.Claim
}

var errMisfiled = errors.New("the record's topic, queue or queue offset is wrong")

func (s *surveyor) walkLog(ctx context.Context) error {
	s.encodedEnd, s.beyond, s.cutDeliveries = math.MaxInt64, map[record.Queue]record.Span{}, map[int]int64{}
	if skip, err := s.endsAsClosed(); skip || err != nil {
		return err
	}
	last := s.mark - 1
	if n := len(s.segments); n > 0 {
		last = max(last, s.segments[n-1].Start)
	}
	visit := func(next *step) (bool, error) {
		err := s.visit(next)
		return !s.ended || !s.live, err
	}
	if err := s.walk(ctx, "checking the log", s.from, last, visit); err != nil {
		return err
	}
	if !s.ended && !s.hasMark {
		// The last segment is closed. The queues may know of later ones.
		end := s.plan.Tip.End
		if err := s.gap(&commitlog.Gap{From: end, To: end + s.log.Size, DataEnd: end, Cause: commitlog.ErrMissing}); err != nil {
			return err
		}
	}
	if !s.ended && s.plan.Tip.End < s.mark {
		return s.walk(ctx, "checking the log", s.plan.Tip.End, s.mark-1, visit)
	}
	return nil
}

// endsAsClosed reports whether a store that Silo closed still ends where it did.
func (s *surveyor) endsAsClosed() (bool, error) {
	last, found := segment.Find(s.segments, s.log.Floor(s.from))
	if s.whole || !s.trusted || s.crashed() || s.Purpose == ForRecovering || !found || last != s.segments[len(s.segments)-1] {
		return false, nil
	}
	var head [record.BlankSize]byte
	err := vfs.ReadAt(s.Dir.FS, last.Path, head[:], s.from-last.Start)
	return vfs.IsZero(head[:]), err
}

func (s *surveyor) visit(next *step) error {
	switch {
	case s.ended:
		s.visitPastEnd(next)
		return nil
	case s.reachesCut(next):
		s.ended, s.cut = true, true
		s.visitPastEnd(next)
		return nil
	case next.gap != nil:
		return s.gap(next.gap)
	case next.blank:
		// A cover that is followed by a blank replaces the rest of its segment too.
		if n := len(s.covers); n > 0 && s.covers[n-1].To == s.plan.Tip.End {
			s.holes.Add(s.plan.Tip.End, next.LogOffset)
		}
		s.plan.Tip.End = next.LogOffset
		return nil
	}
	if n := len(s.damage); n > 0 && s.damage[n-1].To == next.LogOffset {
		s.damage[n-1].finding.addTime(next.storeTime)
	}
	if next.cover {
		s.resumeCover(next)
		s.covers.Add(next.LogOffset, next.End())
		s.holes.Add(next.LogOffset, next.End())
	}
	if !s.trusted && s.anchor != anchorIntact && next.storeTime > s.saved.Mark.Time {
		s.encodedEnd = min(s.encodedEnd, next.LogOffset)
	}
	if s.misfiled(next) {
		return s.addDamage(&commitlog.Gap{From: next.LogOffset, Cause: errMisfiled}, next.End())
	}
	// RocketMQ does not zero what it cuts off, so an old record can directly follow the end.
	if !s.hasMark && next.queued && next.storeTime < s.plan.Tip.Time && s.offsetTaken(next) && !s.inQueueFiles(next) {
		if genuine, _, err := s.lookAhead(next.LogOffset); err != nil {
			return err
		} else if genuine == nil {
			s.ended, s.leftovers = true, true
			s.visitPastEnd(next)
			return nil
		}
	}
	if next.storeTime < s.syncedBefore() {
		s.guessedMark = next.End()
	}
	return s.record(next)
}

func (s *surveyor) gap(gap *commitlog.Gap) error {
	if !s.hasMark {
		isDamage, err := s.judgeWithoutMark(gap)
		if err != nil {
			return err
		} else if isDamage {
			return s.addDamage(gap, gap.To)
		}
	}
	if gap.From < s.mark {
		end, err := s.damageEnd(gap)
		if err != nil {
			return err
		}
		if err := s.addDamage(gap, end); err != nil || end == gap.To {
			return err
		}
	}
	s.ended, s.endCause, s.dirty = true, gap.Cause, gap.DataEnd > s.plan.Tip.End
	s.dirtyEnd = gap.DataEnd
	return nil
}

// damageEnd returns where the damage ends in a gap that starts before the mark. The gap may
// include a blank at the mark. That is not a torn write: the log continues after it.
func (s *surveyor) damageEnd(gap *commitlog.Gap) (int64, error) {
	if gap.To <= s.mark {
		return gap.To, nil
	}
	closed, err := s.scanSegment(&commitlog.Scanner{StopAtGap: true}, s.mark, func(commitlog.Item) bool { return false })
	if closed {
		return gap.To, err
	}
	return s.mark, err
}

// judgeWithoutMark reports whether a gap is damage when no mark is recorded. If the queues
// show how far the log reached, it sets the mark to that offset.
func (s *surveyor) judgeWithoutMark(gap *commitlog.Gap) (isDamage bool, err error) {
	genuine, stale, err := s.lookAhead(gap.To)
	if err != nil {
		return false, err
	}
	if s.reached && gap.From < s.saved.Mark.End {
		if genuine == nil {
			s.mark, s.hasMark = s.saved.Mark.End, true
		}
		return genuine != nil, nil
	}
	file, _ := segment.Find(s.segments, s.log.Floor(gap.From))
	if genuine != nil {
		torn := s.live || gap.Unwritten && file.Length == s.log.Size
		return !s.crashed() || genuine.storeTime < s.syncedBefore() || !torn, nil
	}
	// A crash can't remove a file whose records RocketMQ's checkpoint shows as synced.
	vanished := file.Length < gap.From%s.log.Size+record.MinSize && s.plan.Tip.Time < s.syncedBefore()
	if (!s.crashed() || vanished && !s.live) && s.queuesPointAt(gap.From) {
		s.mark, s.hasMark = s.queuedEnd(), true
	} else if !s.crashed() && s.continuesLostQueue(gap) {
		if s.mark, err = s.claimedEnd(gap); err != nil {
			return false, err
		}
		s.hasMark = true
	}
	s.leftovers = stale || !s.crashed()
	return false, nil
}

// continuesLostQueue reports whether a gap starts with the next message of a queue whose
// files are gone. Such a queue can't show whether RocketMQ had cut the message off.
func (s *surveyor) continuesLostQueue(gap *commitlog.Gap) bool {
	if len(gap.Claims) == 0 {
		return false
	}
	t := s.tracks.byQueue[gap.Claims[0].Queue]
	return t != nil && t.begun && !t.hasDir && t.Max == gap.Claims[0].QueueOffset
}

// claimedEnd returns the end of the first len(gap.Claims) records in a gap.
func (s *surveyor) claimedEnd(gap *commitlog.Gap) (int64, error) {
	end := gap.From
	err := s.log.With(end, vfs.ReadOnly, func(file vfs.File) error {
		var size [4]byte
		for range gap.Claims {
			if err := vfs.ReadPadded(file, size[:], end%s.log.Size); err != nil {
				return err
			}
			end += int64(binary.BigEndian.Uint32(size[:]))
		}
		return nil
	})
	return end, err
}

// lookAhead returns the first intact record from offset on that is not left over from an
// earlier cut. stale reports whether it skipped any leftover records.
func (s *surveyor) lookAhead(offset int64) (genuine *step, stale bool, err error) {
	if s.genuine != nil && s.genuine.LogOffset >= offset {
		return s.genuine, false, nil
	}
	scanner, digester := commitlog.Scanner{Encoded: s.encoded()}, digester{levels: s.DelayLevels}
	for _, file := range s.segments {
		if file.Start+s.log.Size <= offset {
			continue
		}
		if _, err := s.scanSegment(&scanner, max(offset, file.Start), func(item commitlog.Item) bool {
			if item.Record == nil {
				return true
			}
			var next step
			digester.digest(&next, item)
			older := next.storeTime < s.plan.Tip.Time
			if next.queued && s.inQueueFiles(&next) || !older && (!next.queued || !s.offsetTaken(&next)) {
				genuine = &next
			}
			stale = stale || genuine == nil
			return genuine == nil
		}); err != nil || genuine != nil {
			s.genuine = genuine
			return genuine, stale, err
		}
	}
	return nil, stale, nil
}

// addDamage records that the log is bad from gap.From up to end.
func (s *surveyor) addDamage(gap *commitlog.Gap, end int64) error {
	plan, start := s.plan, s.log.Floor(gap.From)
	corruption := commitlog.Damage(s.log, gap.From, gap.Cause)
	file, found := segment.Find(s.segments, start)
	if found && file.Length < end-start {
		corruption.Reason = fmt.Sprintf("the segment file has only %d of its %d bytes", file.Length, s.log.Size)
	} else if !found {
		corruption.Reason, s.missing = s.missingSegmentReason(), append(s.missing, start)
	}
	plan.Damage = cmp.Or(plan.Damage, corruption)
	if end-gap.From < record.MinSize && end != start+s.log.Size {
		return corruption // too short for a record, and so for a cover
	}
	if n := len(s.damage); n > 0 && s.damage[n-1].To == gap.From {
		s.damage[n-1].To = end
	} else {
		finding := plan.addFinding(KindDamagedLog, fault.CureRepair, corruption.File, corruption.Offset, "")
		finding.addTime(plan.Tip.Time)
		s.damage = append(s.damage, damage{Span: record.Span{From: gap.From, To: end}, finding: finding})
	}
	last := &s.damage[len(s.damage)-1]
	last.claims = append(last.claims, gap.Claims...)
	if last.finding.Count == 1 {
		last.finding.Summary = fmt.Sprintf("the log is damaged for %s from log offset %d: %s", plural(last.To-last.From, "byte"), last.From, corruption.Reason)
	}
	if !found {
		plan.resize = append(plan.resize, segment.Info{Start: start, Path: s.log.NewPath(start)})
	} else if err := s.salvageLog(file, gap.From, end, last.finding); err != nil {
		return err
	}
	span := record.Span{From: gap.From, To: end}
	plan.covers = append(plan.covers, cover{Span: span, storeTime: plan.Tip.Time, lastTime: s.lastTimeIn(span, plan.Tip.Time)})
	plan.Tip.End = end
	s.holes.Add(gap.From, end)
	return nil
}

// visitPastEnd records what lies beyond the log's end.
func (s *surveyor) visitPastEnd(next *step) {
	s.dirty = s.dirty || next.gap == nil || next.gap.DataEnd > next.gap.From
	s.dirtyEnd = max(s.dirtyEnd, next.End())
	if next.gap != nil && next.gap.DataEnd > next.gap.From {
		s.dirtyEnd = next.gap.DataEnd
	}
	s.tail.addTime(next.storeTime)
	if _, known := s.cutDeliveries[next.delivers.Level]; next.delivers.Level > 0 && !known {
		s.cutDeliveries[next.delivers.Level] = next.delivers.Offset
	}
	if next.queued {
		span, known := s.beyond[next.queue]
		if !known {
			span.From = next.queueOffset
		}
		s.beyond[next.queue] = record.Span{From: min(span.From, next.queueOffset), To: max(span.To, next.queueOffset+1)}
	}
}
