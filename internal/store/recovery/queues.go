package recovery

import (
	"context"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/commitlog"
	"github.com/silo/silo/internal/store/consumequeue"
	"github.com/silo/silo/internal/store/segment"
	"github.com/silo/silo/internal/vfs"
)

// Up to this many queues, every open checks the files of each queue. With more, it checks
// only queues whose directory is new or gone, so that its cost depends only on the
// unfinished work. Problems in other queues are detected when they are read.
const fewQueues = 256

// planQueues determines each queue's offset range once the log's end is known, and checks
// the queue's files against it.
func (s *surveyor) planQueues(ctx context.Context) error {
	plan := s.plan
	if s.whole && s.Purpose != ForReading {
		plan.rebuild = &rebuild{queuesFrom: plan.Tip.End}
	}
	claims := map[commitlog.Claim]bool{}
	for _, d := range s.damage {
		for _, claim := range d.claims {
			if s.reached && d.From < s.saved.Mark.End {
				break // the state is more reliable than damaged bytes
			}
			claims[claim] = true
			if len(s.queueDirs) == 0 && s.plausible(claim.Queue) {
				s.track(claim.Queue)
			}
		}
	}
	for _, t := range s.tracks.sorted() {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		var err error
		if s.whole {
			err = s.finishTrack(t, claims)
		} else {
			err = s.checkResumed(t)
		}
		if err != nil {
			return err
		}
		unconfirmed := s.trusted && s.saved.Controlled && !s.crashed() // a clean stop writes no entries for such records
		if t.wrong && t.behind && !s.live && (s.trusted || s.whole) && !unconfirmed {
			path, position := s.files.Place(t.Queue, t.wrongFrom)
			plan.addFinding(KindQueueBehind, fault.CureRecover, path, position, "the queue's last entries were not synced, and are taken from the log").
				addMessages(t.Queue, t.wrongFrom, t.Max)
		}
		if t.Max > 0 {
			plan.Queues = append(plan.Queues, consumequeue.Recovered{Extent: t.Extent, Tail: t.tail})
			plan.State.Queues = append(plan.State.Queues, t.Extent)
		}
	}
	if s.trusted && !s.whole {
		plan.State.Queues = s.saved.Queues
	}
	return nil
}

// plausible reports whether a queue that only a bad record names is likely to have
// existed. Its name may be the damaged part.
func (s *surveyor) plausible(q record.Queue) bool {
	const usualQueues = 128
	return q.ID >= 0 && q.ID < usualQueues && (s.tracks.topics[q.Topic] || s.config.topics.Object(q.Topic) != nil && record.StorableTopic(q.Topic))
}

// checkResumed checks a queue's files against the state.
func (s *surveyor) checkResumed(t *track) error {
	var synced consumequeue.Extent
	if t.saved != nil {
		synced = *t.saved
	}
	suspect := t.hasDir != (t.saved != nil) || len(s.tracks.byQueue) <= fewQueues || s.Purpose == ForRecovering
	if !s.trusted || s.live || !suspect {
		return nil
	}
	problem, _, err := s.checkFiles(t, synced.Max)
	if problem != "" {
		return errNeedWholeLog
	}
	// The entries must be present and in order. Only ForRecovering checks more than the last.
	from := max(synced.Max-1, 0)
	if s.Purpose == ForRecovering && len(t.files) > 0 {
		from = min(from, t.files[0].Start/consumequeue.EntrySize)
	}
	for previous := int64(0); from < synced.Max && err == nil; from++ {
		entry := t.disk.At(from)
		if !entry.Expired(s.from) || entry.Expired(s.start) != (from < synced.Min) || entry.End() < previous && from >= synced.Min {
			return errNeedWholeLog
		}
		previous = entry.End()
		if entry == consumequeue.Filler {
			previous = 0
		}
	}
	return err
}

// checkFiles describes what is wrong with a queue's set of files, if anything, and at which
// offset. The files must hold the entries before synced, and nothing from t.Max on.
func (s *surveyor) checkFiles(t *track, synced int64) (problem string, at int64, err error) {
	if err := s.list(t); err != nil {
		return "", 0, err
	}
	const entry = consumequeue.EntrySize
	size := s.Sizes.QueueFile
	start := s.files.FirstFile(t.Extent) * entry
	if len(t.files) > 0 {
		start = min(start, t.files[0].Start)
	}
	for ; start < synced*entry; start += size {
		// A rebuild truncates the last file at the queue's end, and may have crashed before
		// extending it again.
		if file, _ := segment.Find(t.files, start); file.Length != size && (!s.saved.Rebuilding || start+file.Length != t.Max*entry) {
			return "a file is missing, or has the wrong length", start / entry, nil
		}
	}
	for _, file := range t.files {
		if file.Start%size != 0 || file.Length > size || file.Start >= t.Max*entry {
			return "a file does not belong to the queue", file.Start / entry, nil
		}
	}
	file, found := segment.Find(t.files, s.files.FileStart(t.Max)*entry)
	if !found {
		return "", 0, nil
	}
	err = vfs.With(s.Dir.FS, file.Path, vfs.ReadOnly, func(opened vfs.File) error {
		from := t.Max*entry - file.Start
		end, err := vfs.DataEnd(opened, from, size)
		if end > from {
			problem, at = "it has entries beyond its last message in the log", t.Max
		}
		return err
	})
	return problem, at, err
}

// finishTrack determines a queue's end and plans its rebuild, after a walk of the whole
// log.
func (s *surveyor) finishTrack(t *track, claims map[commitlog.Claim]bool) error {
	if t.deleted && !t.begun {
		return s.finishDeletion(t)
	}
	if !t.begun {
		s.beginEmpty(t)
	}
	s.reportRemovedStart(t)
	standIn, near := t.last, t.last.LogOffset
	if standIn.Size == 0 && len(s.holes) > 0 {
		standIn, near = s.placeholder(t.Queue)
	}
	if standIn.Size > 0 && !s.live {
		s.markLost(t, s.knownEnd(t, claims), standIn, near)
	}
	if s.Purpose == ForReading {
		return nil
	}

	// Entries that are merely not written yet need no file.
	synced := t.Max
	if t.wrong && t.behind {
		synced = t.wrongFrom
	}
	problem, at, err := s.checkFiles(t, synced)
	if err != nil {
		return err
	}
	if problem == "" && len(t.files) > 0 {
		for offset := t.files[0].Start / consumequeue.EntrySize; offset < t.Min && problem == ""; offset++ {
			if !t.disk.At(offset).Expired(s.start) {
				problem, at = "an entry before its first message is wrong", offset
			}
		}
	}
	cure := fault.CureRecover
	if s.live {
		problem = "" // its files are growing, and the oldest may be expiring
	}
	if problem == "" && t.wrong && !t.behind && !t.explained && (!s.live || s.trusted) {
		problem, at = "an entry is missing, or does not point at its record", t.wrongFrom
		if s.trusted && s.Purpose == ForRepairing {
			cure = fault.CureRepair // recover does not read the old log
		}
	}
	if problem != "" {
		path, position := s.files.Place(t.Queue, at)
		finding := s.plan.addFinding(KindQueueWrong, cure, path, position, "a queue disagrees with the log, and is rebuilt from it: %s", problem)
		if t.wrong {
			finding.addMessages(t.Queue, t.wrongFrom, t.Max)
		}
		end := s.searchFiles(t, consumequeue.Entry.Present)
		if end > t.Max && t.disk.At(t.Max).LogOffset >= s.plan.Tip.End {
			s.plan.addFinding(KindQueueAhead, fault.CureRecover, path, position,
				"the queues list messages beyond the log's end; those entries are dropped, and new messages get their offsets").addMessages(t.Queue, t.Max, end)
		}
	}

	fix := queueFix{Extent: t.Extent, files: t.files, from: s.plan.Tip.End, placeholder: standIn}
	fix.sound = problem == "" && !t.wrong && !s.saved.Rebuilding
	if t.wrong {
		fix.from = t.wrongAt
	}
	s.plan.rebuild.queues = append(s.plan.rebuild.queues, fix)
	s.plan.rebuild.queuesFrom = min(s.plan.rebuild.queuesFrom, fix.from)
	return nil
}

// reportRemovedStart lists the queue's messages that were removed with the log's first
// segments.
func (s *surveyor) reportRemovedStart(t *track) {
	switch finding := s.tracks.removedStart; {
	case finding == nil:
	case t.saved != nil:
		finding.addMessages(t.Queue, t.saved.Min, t.Min)
	default:
		first := s.searchFiles(t, func(e consumequeue.Entry) bool { return e == consumequeue.Filler })
		finding.addMessages(t.Queue, first, t.Min)
	}
}

// beginEmpty handles a queue that has no record in the log. It starts the queue after its
// expired messages, which only its files and the state still record.
func (s *surveyor) beginEmpty(t *track) {
	end := s.firstFrom(t, s.start)
	if s.start == 0 || end > 0 && !t.disk.At(end-1).Expired(s.start) && !t.disk.At(end).Present() {
		end = 0
	}
	switch {
	case s.start == 0:
	case len(s.holes) == 0:
		end = max(end, t.marked)
	case t.saved != nil:
		end = max(end, t.saved.Min) // the rest may lie in the holes
	}
	t.Min, t.Max = end, end
}

// knownEnd returns the end of a queue whose last messages the log may have lost. It uses
// the state, the queue's files and the claims of damaged records.
func (s *surveyor) knownEnd(t *track, claims map[commitlog.Claim]bool) int64 {
	end := t.Max
	if saved := t.saved; saved != nil {
		if span, lost := saved.Lost.Find(end); lost {
			end = span.To
		}
	}
	if s.reached || s.Restoring && len(s.holes) > 0 { // a restore has written the state, even for RocketMQ's store
		end = max(end, t.marked)
	}
	for ; ; end++ {
		entry := t.disk.At(end)
		intoHole := entry.LogOffset >= t.last.End() && s.holes.Contains(entry.LogOffset) && entry != consumequeue.Filler
		if (!entry.Present() || !intoHole && !s.standsIn(t, entry, t.last)) && !claims[commitlog.Claim{Queue: t.Queue, QueueOffset: end}] {
			return end
		}
	}
}

// placeholder returns the entry that serves as the neighbour for the lost offsets of a
// queue with no intact message, and the log offset of the record in which that entry ends.
// The entry points at the log's first cover or at an edge of the cover's segment, so that
// it expires no later than the cover. Clients receive the cover itself only if the log has
// one segment: there, any entry that RocketMQ can't read would make it skip later messages.
func (s *surveyor) placeholder(q record.Queue) (consumequeue.Entry, int64) {
	cover := s.entryAt(s.firstCover())
	edge := min(s.log.Floor(cover.LogOffset)+s.log.Size, s.log.Floor(s.plan.Tip.End-1))
	if consumequeue.TakesLastByte(q) || edge <= s.start {
		return cover, cover.LogOffset
	}
	return consumequeue.Straddling(s.entryAt(edge)), edge
}

// firstCover returns the log offset of the first planned cover, or else of an existing one.
func (s *surveyor) firstCover() int64 {
	for _, c := range s.plan.covers {
		if s.plan.coverSize(c.Span) > 0 {
			return c.From
		}
	}
	return s.holes[0].From
}

// entryAt returns an entry for the record that will be at offset once the plan is applied.
func (s *surveyor) entryAt(offset int64) consumequeue.Entry {
	entry := consumequeue.Entry{LogOffset: offset, Size: record.MinSize}
	for _, c := range s.plan.covers {
		if size := s.plan.coverSize(c.Span); c.From == offset && size > 0 {
			entry.Size = int32(size)
			return entry
		}
	}
	_, err := s.recordAt(offset, func(r record.Record) { entry.Size = int32(len(r)) })
	s.keepError(err)
	return entry
}
