package recovery

import (
	"context"
	"strconv"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/store/offsets"
)

// This file has the rules for a store in a controller's group: its confirm offset, and the cut
// that makes its log agree with a new master's.
//
// The mark does not pass the confirm offset, so a cut is normally at or after the mark, and is made
// like that of a torn tail. A cut before the mark takes a survey of the whole log, and a rebuild.

// Control is how a store is opened under a controller.
type Control struct {
	// Cut, if set, is where the log must end. A record that straddles it is cut too.
	Cut *int64
}

// cutsBelowMark reports whether the state describes records that are to be cut.
func (inv *inventory) cutsBelowMark() bool {
	return inv.Control != nil && inv.Control.Cut != nil && (!inv.trusted || *inv.Control.Cut < inv.saved.Mark.End)
}

// forgetPastCut drops what the state says about the log beyond the cut.
func (s *surveyor) forgetPastCut(context.Context) error {
	if !s.cutsBelowMark() {
		return nil
	}
	cut := *s.Control.Cut
	s.mark = min(s.mark, cut)
	for _, t := range s.tracks.byQueue {
		t.marked = 0 // the log decides where a queue ends, unless all of its messages have expired
		if t.saved != nil {
			t.marked = t.saved.Min
		}
	}
	for _, deletion := range s.saved.Deleted {
		if deletion.Before > cut {
			delete(s.tracks.deleted, deletion.Topic)
		}
	}
	return nil
}

// reachesCut reports whether a record or a blank ends beyond the cut.
func (s *surveyor) reachesCut(next *step) bool {
	if s.Control == nil || s.Control.Cut == nil || next.gap != nil {
		return false
	}
	if next.blank {
		return next.LogOffset > *s.Control.Cut
	}
	return next.End() > *s.Control.Cut
}

// undoCutDeliveries moves back the delay offsets whose delivered copies are cut.
func (s *surveyor) undoCutDeliveries(context.Context) error {
	if !s.cutsBelowMark() {
		return nil
	}
	table := s.config.documents[offsets.DelayFile].Object(offsets.Table)
	for level, first := range s.cutDeliveries {
		s.saved.Delivered = s.saved.Delivered.Set(level, min(s.saved.Delivered.Of(level), first))
		if next, _ := table.Int(strconv.Itoa(level)); next > first {
			table.SetIndex(level, first)
			s.config.changed[offsets.DelayFile] = true
		}
	}
	return nil
}

// planControl decides whether the store belongs to a controller's group, and its confirm offset.
func (s *surveyor) planControl(context.Context) error {
	hasEpochs, err := hasBytes(s, checkpoint.EpochFile)
	if err != nil {
		return err
	}
	state, end := &s.plan.State, s.plan.Tip.End
	lostState := s.holder.Silo && !s.hasState
	state.Controlled = hasEpochs && (s.saved.Controlled || lostState)
	if s.Control != nil {
		// A store without records may have lost them. Its broker enlists it once it has a new identity.
		neverWritten := s.holder.RocketMQ && s.times.Log == 0
		state.Controlled = s.saved.Controlled || end > s.start || neverWritten
	}
	switch {
	case !state.Controlled && s.Control == nil:
	case s.reached && s.saved.Controlled:
		state.Confirmed = min(s.saved.Confirmed, end)
	case !s.reached && hasEpochs:
		state.Confirmed = min(max(s.times.Confirmed, s.start), end)
	case hasEpochs: // Silo has had it outside controller mode, so nothing is known
		state.Confirmed = s.start
	default:
		state.Confirmed = end
	}

	if !hasEpochs || s.Control != nil || s.Purpose == ForReading {
		return nil
	}
	const cure = "serve it with enableControllerMode=true, or take it out of its group: move " + checkpoint.EpochFile + " and " + checkpoint.IdentityFile + " away"
	path := s.Dir.Join(checkpoint.EpochFile)
	if !state.Controlled {
		s.plan.addFinding(kindUnsupported, "", path, 0, "the store has the epochs of a controller, which are ignored outside controller mode; %s", cure)
	}
	// What is written outside the group would pass for part of the last epoch.
	if s.plan.Unsupported == nil && (state.Controlled || !s.hasState && !s.badState) {
		s.plan.Unsupported = fault.New(fault.ErrUnsupported, "%s belongs to a controller's group (see %s), so only that group's master may write to it; %s", s.Dir.Path, path, cure)
	}
	return nil
}
