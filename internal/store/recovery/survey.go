package recovery

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/store/consumequeue"
	"github.com/silo/silo/internal/store/segment"
	"github.com/silo/silo/internal/vfs"
)

const (
	// maxKept bounds the entries and keys that a plan holds in memory.
	maxKept = 32 << 20
	// Without a state, a reader checks the whole of a log up to this size. That is cheap, and
	// detects queues that lack old entries.
	smallLogBytes = 256 << 20
)

// errNeedWholeLog ends a survey of the tail that has found something that only the whole
// log can explain.
var errNeedWholeLog = errors.New("the whole log must be surveyed")

// Survey examines a store that Identify has accepted. It changes nothing.
func Survey(ctx context.Context, settings Settings) (*Plan, error) {
	inv, err := takeInventory(settings)
	if err != nil {
		return nil, err
	}
	if settings.Source != nil {
		return inv.surveyToHeal(ctx)
	}
	return inv.surveyEnough(ctx)
}

// surveyEnough surveys the tail if that is enough, and otherwise the whole log.
func (inv *inventory) surveyEnough(ctx context.Context) (*Plan, error) {
	stateUsable := inv.trusted && !inv.saved.Rebuilding && inv.anchor == anchorIntact
	if inv.Purpose == ForRepairing || inv.cutsBelowMark() || !stateUsable && inv.Purpose != ForReading {
		return inv.survey(ctx, true)
	}
	if !stateUsable && (inv.trusted || int64(len(inv.segments))*inv.log.Size <= smallLogBytes) {
		// If there is older damage, a survey of only the tail still lets a reader read the
		// rest.
		if plan, err := inv.survey(ctx, true); err != nil || plan.Damage == nil || inv.trusted {
			return plan, err
		}
	}
	plan, err := inv.survey(ctx, false)
	if errors.Is(err, errNeedWholeLog) {
		return inv.survey(ctx, true)
	}
	return plan, err
}

// A surveyor runs one survey, of the whole log or of its tail.
type surveyor struct {
	*inventory
	plan  *Plan
	whole bool

	start  int64 // the start of the log
	from   int64 // where the walk begins
	kept   int64 // entries and keys held in memory
	config configs
	leases bool // the walk has met a control record of the leases
	delays checkpoint.Delays
	failed error // see keepError

	ending
	files  *consumequeue.Files
	tracks tracks
	index  *indexAudit // nil unless the index is checked against the whole log
}

func (inv *inventory) survey(ctx context.Context, whole bool) (*Plan, error) {
	s := &surveyor{
		inventory: inv,
		whole:     whole,
		delays:    inv.saved.Delays.WithTable(inv.DelayLevels),
		plan:      &Plan{Log: inv.log, Tip: checkpoint.Tip{Last: checkpoint.NoRecord}},
		files:     consumequeue.NewFiles(inv.Dir.FS, inv.Dir.Join(checkpoint.QueueDir), inv.Sizes.QueueFile, vfs.ReadOnly),
	}
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		cancel()
		s.index.close()
		_ = s.files.Close() // they were only read
	}()
	for _, stage := range []func(context.Context) error{
		s.describe, s.loadConfigs, s.openTracks, s.findStart, s.forgetPastCut, s.checkLogDirs, s.openIndex, s.walkLog,
		s.planSegments, s.planQueues, s.planIndex, s.healConfigs, s.undoCutDeliveries, s.planOffsets, s.planDelivery, s.planTimers, s.planUses,
		s.findUnsupported, s.planState, s.planControl, s.planJournals, s.findMisplacedLog, s.planPatches, s.reportHealing,
	} {
		err := stage(ctx)
		// A read error comes first: whatever the stage concluded after it is unreliable.
		if readErr := s.readError(); readErr != nil {
			return nil, readErr
		} else if err != nil {
			return nil, err
		}
	}
	for _, finding := range s.plan.Findings {
		finding.mergeMessages()
	}
	s.plan.sortFindings()
	return s.plan, nil
}

// readError returns an error saved by keepError or by a queue's cursor.
func (s *surveyor) readError() error {
	if s.failed != nil || !s.files.CursorFailed() { // asking thousands of cursors after each stage would be slow
		return s.failed
	}
	for _, t := range s.tracks.byQueue {
		if err := t.disk.Err(); err != nil {
			return err
		}
	}
	return nil
}

// keepError saves the first error for readError, for callers that can't return one.
func (s *surveyor) keepError(err error) { s.failed = cmp.Or(s.failed, err) }

func (s *surveyor) describe(context.Context) error {
	plan := s.plan
	switch {
	case s.live:
		plan.Exit = ExitRunning
	case s.crashed():
		plan.Exit = ExitCrashed
	case len(s.segments) == 0 && len(s.queueDirs) == 0 && s.saved.Sizes.Segment == 0:
		plan.Exit = ExitNew
	default:
		plan.Exit = ExitClean
	}
	if s.holder.RocketMQ || s.anchor == anchorDiffers {
		plan.Writer = "rocketmq"
	} else if s.holder.Silo {
		plan.Writer = "silo"
	}
	if s.badState {
		plan.addFinding(kindStateDamaged, fault.CureRecover, s.Dir.Join(checkpoint.StateFile), 0, "the state file fails its checksum, so the whole log is checked")
	}
	s.reportStrays(s.strays)
	return s.reportInterruption()
}

func (s *surveyor) reportStrays(paths []string) {
	for _, path := range paths {
		s.plan.addFinding(kindStrayFile, "", path, 0, "this file does not belong to the store, and is left alone; RocketMQ may not start until it is moved away")
	}
}

// findStart finds where the log starts, and where the walk starts.
func (s *surveyor) findStart(context.Context) error {
	if len(s.segments) > 0 {
		s.start = s.segments[0].Start
	}
	if s.trusted {
		s.mark, s.hasMark = s.saved.Mark.End, true
		if len(s.segments) == 0 || s.start > s.mark {
			s.start = s.saved.LogStart
		}
	}
	if len(s.segments) == 0 {
		if err := s.checkAbsentLog(); err != nil {
			return err
		}
	} else if s.trusted && s.start > s.saved.LogStart && !s.live && s.lacksLogDir() {
		s.tracks.removedStart = s.reportMissingSegment(s.saved.LogStart)
	} else if s.trusted && s.start > s.saved.LogStart && !s.live {
		s.tracks.removedStart = s.plan.addFinding(KindSegmentsRemoved, fault.CureRecover, s.log.Path(s.saved.LogStart), 0,
			"another program removed %s from the log's start; the messages there count as expired", plural((s.start-s.saved.LogStart)/s.log.Size, "segment"))
	}
	if len(s.segments) > 0 && s.tracks.removedStart != nil {
		s.noteRemoved(s.start)
	}

	s.from = s.start
	switch {
	case s.whole:
	case !s.trusted:
		if err := s.guessTail(); err != nil {
			return err
		}
	case s.start != s.saved.LogStart || s.Purpose != ForReading && !s.segmentsComplete(s.saved.Derived.End):
		return errNeedWholeLog
	default:
		s.from, s.plan.Tip = s.saved.Derived.End, s.saved.Derived
	}
	s.plan.Tip.End = s.from
	if !s.whole {
		s.resumeTracks()
	}
	return nil
}

// segmentsComplete reports whether the log up to end has all its files, at full length.
func (s *surveyor) segmentsComplete(end int64) bool {
	for start := s.start; start < end; start += s.log.Size {
		if file, _ := segment.Find(s.segments, start); file.Length != s.log.Size {
			return false
		}
	}
	return true
}

// guessTail picks where a reader without a state starts its walk: at the last segment whose
// first record can be assumed to have its queue entry on disk.
func (s *surveyor) guessTail() error {
	for _, file := range slices.Backward(s.segments) {
		var old bool
		if _, err := s.recordAt(file.Start, func(r record.Record) { old = !s.crashed() || r.StoreTime() < s.syncedBefore() }); err != nil {
			return err
		}
		if old && file.Start > s.start && len(s.queueDirs) > 0 {
			s.from = file.Start
			return nil
		}
	}
	return errNeedWholeLog
}

// checkAbsentLog distinguishes a store that never had a log from one that has lost it. A
// repair starts a new log beyond the old one's end, so that no offset is used twice.
func (s *surveyor) checkAbsentLog() error {
	end := max(s.queuedEnd(), s.saved.Mark.End)
	if end <= s.start {
		if s.start > 0 { // an earlier repair was interrupted
			s.plan.resize = append(s.plan.resize, segment.Info{Start: s.start, Path: s.log.NewPath(s.start)})
		}
		return nil
	}
	const reason = "the log is gone, though the queues or the state show that there was one; if it is elsewhere, set LogDirs (storePathCommitLog) or mount its disk instead"
	s.tracks.removedStart = s.plan.addFinding(KindMissingLog, fault.CureRepair, s.LogDirs[0], 0, reason)
	s.plan.Damage = &fault.Corruption{File: s.LogDirs[0], Reason: reason, Cure: fault.CureRepair}
	s.missing = append(s.missing, s.start)
	s.noteRemoved(end)
	s.start = s.log.Floor(end) + s.log.Size
	s.mark, s.hasMark = s.start, true
	s.plan.resize = append(s.plan.resize, segment.Info{Start: s.start, Path: s.log.NewPath(s.start)})
	if !s.whole {
		return errNeedWholeLog
	}
	return nil
}

// record processes a record that is part of the log.
func (s *surveyor) record(r *step) error {
	plan := s.plan
	plan.Records++
	plan.Bytes += int64(r.Size)
	plan.Tip = checkpoint.Tip{End: r.End(), Last: r.LogOffset, Time: r.storeTime}
	if s.findsStretches() {
		s.noteRecord(r)
	}
	if r.staleSeal && s.Purpose == ForRepairing {
		plan.addFinding(kindStaleCRC, "", s.log.Path(r.LogOffset), r.LogOffset%s.log.Size,
			"a record written by RocketMQ has a wrong whole-record CRC but an intact body; RocketMQ leaves such CRCs in retried and delayed messages")
	}
	if r.deletes != "" {
		if !s.whole {
			return errNeedWholeLog
		}
		s.deleteTopic(r)
	}
	s.leases = s.leases || r.ofLeases
	if r.queued {
		s.trackDelivery(r)
		s.queueRecord(r)
	}
	switch {
	case s.index != nil:
		if err := s.index.record(r); err != nil {
			return err
		}
	case !s.whole && s.Purpose != ForReading:
		plan.Keys.Add(r.hashes, r.LogOffset, r.storeTime)
		s.kept += int64(len(r.hashes))
	}
	if s.kept > maxKept && s.Purpose == ForReading {
		return &fault.Corruption{File: s.Dir.Join(checkpoint.QueueDir), Reason: "the queues lack more entries than a reader can hold in memory", Cure: fault.CureRecover}
	}
	if s.kept > maxKept || s.tracks.outOfStep {
		return errNeedWholeLog
	}
	return nil
}

// planState computes the state that describes the recovered store.
func (s *surveyor) planState(context.Context) error {
	plan := s.plan
	if plan.Tip.Last >= s.from {
		if _, err := s.recordAt(plan.Tip.Last, func(r record.Record) { plan.Tip.CRC = record.CRC(r) }); err != nil {
			return err
		}
	}
	state := &plan.State
	state.Sizes, state.LogStart, state.DelayLevels = s.Sizes, s.start, s.DelayLevels
	state.Encoded = s.encodedSpans().Clip(s.start, min(plan.Tip.End, s.encodedEnd))
	state.Deleted = s.tracks.deletions(s.start)
	state.Mark, state.Derived, state.Delivered = plan.Tip, plan.Tip, plan.Delivered
	state.Delays = s.delays
	if !slices.Equal(s.LogDirs, []string{s.Dir.Join(checkpoint.LogDir)}) {
		state.LogDirs = s.LogDirs
	}
	if s.reached {
		state.Sharing = s.saved.Sharing
		state.Reach = min(s.saved.Reach, s.log.Floor(plan.Tip.End+s.log.Size-1)) // later segments are removed
	}
	if s.crashed() {
		state.Sharing.End = min(state.Sharing.End, plan.Tip.End)
	}
	state.Swept = s.start
	if s.sweeping() {
		state.Swept = min(s.start, s.saved.Swept)
	}
	if s.trusted && !s.whole {
		state.Mark, state.Ends, state.Derived = s.saved.Mark, s.saved.Ends, s.saved.Derived
		state.Delivered = s.saved.Delivered
	}
	plan.Found = Found{Synced: plan.Tip.End, Checkpointed: plan.Tip.End, LastTime: plan.Tip.Time, IndexFiles: len(s.indexFiles)}
	if s.trusted {
		plan.Found.Synced, plan.Found.Checkpointed = s.saved.Mark.End, s.saved.Derived.End
	} else if s.crashed() {
		plan.Found.Synced, plan.Found.Checkpointed = max(s.from, s.guessedMark), max(s.from, s.guessedMark)
	}
	if s.whole && !s.live && plan.Records > 0 {
		path := s.Dir.Join(checkpoint.TimesFile)
		if exists, err := vfs.Exists(s.Dir.FS, path); err != nil {
			return err
		} else if !exists || s.trusted && s.times.Log > max(plan.Tip.Time, s.saved.Mark.Time) {
			plan.addFinding(kindCheckpoint, fault.CureRecover, path, 0, "RocketMQ's checkpoint is missing, or ahead of the log")
		}
	}
	return nil
}
