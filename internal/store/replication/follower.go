package replication

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/commitlog"
	"github.com/silo/silo/internal/store/epoch"
	"github.com/silo/silo/internal/store/writer"
)

// This file has what a replica does differently under a controller.

// CutError stops a replica whose log must be cut at Offset before it can follow its master.
type CutError struct{ Offset int64 }

func (e *CutError) Error() string {
	return fmt.Sprintf("the master's log differs from log offset %d on", e.Offset)
}

// StartFollower is StartReplica under a controller. stopped is called if the replica stops for good.
func StartFollower(config Config, master string, self Candidate, file *epoch.File, stopped func()) *Replica {
	r := &Replica{Config: config, master: master}
	r.start(func(ctx context.Context) error {
		f := &follower{copier: &copier{Replica: r, batch: writer.NewBatch()}, self: self, file: file}
		defer f.batch.Release()
		f.beforeCopy = f.reach
		return f.session(ctx)
	}, stopped)
	return r
}

// follower is a replica's state for one connection.
type follower struct {
	*copier
	self Candidate
	file *epoch.File

	theirs epoch.List
	// nextEpoch is the log offset at which the epoch file must be saved next.
	nextEpoch int64
	// fallback is where to cut if the last record differs from the master's, or -1.
	fallback int64
}

func (f *follower) session(ctx context.Context) error {
	s, err := f.connect(ctx, f.master, frameBytes+epochHeadBytes)
	if err != nil {
		return err
	}
	defer s.close()
	s.withEpochs = true
	master, err := s.shakeHands(f.self, f.Dispatcher.Empty())
	if err != nil {
		return err
	}
	if err := f.agree(ctx, master); err != nil {
		return err
	}
	if err := s.report(f.received); err != nil {
		return err
	}
	for silent := 0; ; {
		head, err := s.epochHead()
		if err != nil {
			return err
		}
		if head.Length == 0 && f.toCompare != nil {
			if silent++; silent > silentFrames {
				return f.expired(head.Offset)
			}
		}
		switch err := f.take(ctx, s, head); {
		case errors.Is(err, fault.ErrUnconfirmed):
			return f.awaitConfirmation(ctx, s)
		case errors.Is(err, errDiverged) && f.toCompare != nil && f.fallback >= 0:
			return permanentError{&CutError{f.fallback}}
		case err != nil:
			return err
		}
	}
}

// agree returns a *CutError unless the log should be a prefix of the master's, and prepares to check that.
func (f *follower) agree(ctx context.Context, master epoch.Log) error {
	tip := f.Dispatcher.Tip()
	ours := epoch.Log{Epochs: f.file.List().Reached(tip.End), End: tip.End}
	f.theirs, f.received, f.done, f.fallback = master.Epochs, tip.End, tip.End, -1
	if f.Dispatcher.Empty() {
		return nil
	}
	if len(ours.Epochs) == 0 && ours.End > master.End {
		return f.diverged(fmt.Sprintf("it has no epochs, and ends at log offset %d, beyond the master's end at %d", ours.End, master.End))
	}
	if len(ours.Epochs) > 0 {
		var err error
		if f.fallback, err = f.checkEpochs(ours, master); err != nil {
			return permanentError{err}
		}
	}
	// RocketMQ takes even the first offset for a confirmation.
	if err := f.waitDurable(ctx); err != nil {
		return err
	}
	// RocketMQ can't send what lies before its first epoch.
	if tip.Last < max(f.Log.Start(), master.Epochs[0].Start) {
		return nil
	}
	f.received, f.done = tip.Last, tip.Last
	_, err := f.Log.Scan(new(commitlog.Scanner), tip.Last, tip.End, func(r record.Record) bool {
		f.toCompare = append([]byte(nil), r...)
		return false
	})
	return err
}

// checkEpochs returns a *CutError if the epochs show that the log has a tail that the master lacks. Otherwise
// it returns where to cut if the last record turns out to differ all the same, or -1 if no cut would help.
// That happens because a RocketMQ master may write under the number of the epoch before its own.
func (f *follower) checkEpochs(ours, master epoch.Log) (fallback int64, err error) {
	from, to, found := epoch.Common(ours, master)
	if !found {
		return -1, f.diverged(fmt.Sprintf("the two have no epoch in common (its last is %d, and the master's are %d to %d)",
			ours.Epochs.Last().Number, master.Epochs[0].Number, master.Epochs.Last().Number))
	}
	// Every properly elected master has what was confirmed, whatever RocketMQ has made of its epochs.
	confirmed, shared := min(f.Dispatcher.Confirmed(), ours.End), to
	if confirmed > to && confirmed <= master.Epochs.EndOf(ours.Epochs.Last().Number, master.End) {
		shared = confirmed
	}
	switch {
	case shared < f.Log.Start():
		return -1, f.diverged(fmt.Sprintf("the two logs differ from log offset %d on, which has expired here", shared))
	case shared < ours.End:
		return -1, &CutError{shared}
	case to < ours.End && to >= f.Log.Start():
		return to, nil
	case max(from, confirmed) < ours.End:
		return max(from, confirmed), nil
	}
	return -1, nil
}

// take processes one frame, and reports to the master when no further frame has arrived.
func (f *follower) take(ctx context.Context, s *stream, head epochHead) error {
	// A RocketMQ master that is elected again keeps its connections.
	if label := (epoch.Epoch{Number: int(head.Epoch), Start: head.Start}); label.Number > f.theirs.Last().Number && label.Start >= f.theirs.Last().Start {
		f.theirs, f.nextEpoch = f.theirs.With(label), 0
	}
	switch {
	case head.Offset == f.received, head.Offset < 0 && head.Length == 0: // an empty RocketMQ master sends -1
	case head.Offset < f.received || !f.Dispatcher.Empty():
		return f.wrongOffset(head.Offset)
	case head.Offset%f.Log.Segments.Size != 0:
		return f.sizeMismatch(head.Offset)
	default:
		if err := f.Dispatcher.Begin(head.Offset); err != nil {
			return err
		}
		f.received, f.done = head.Offset, head.Offset
	}
	// This comes before the records too, since one of them may need an earlier one confirmed.
	confirmed := min(head.Confirmed, f.received+int64(head.Length))
	if f.toCompare == nil {
		f.Dispatcher.Confirm(confirmed)
	}
	if err := f.readFrame(ctx, s.in, int(head.Length)); err != nil || f.toCompare != nil {
		return err
	}
	f.Dispatcher.Confirm(confirmed)
	if err := f.reach(f.Dispatcher.Writer.Appended()); err != nil {
		return err
	}
	f.noteFrame(epochHeadBytes + int(head.Length))
	if s.frameBuffered() {
		return nil
	}
	return f.confirm(ctx, s)
}

// reach saves the master's epochs up to a log offset. It must come after the logs have been found to
// agree, and before a record at that offset is appended: it would otherwise count as part of an earlier epoch.
func (f *follower) reach(offset int64) error {
	if offset < f.nextEpoch {
		return nil
	}
	reached := f.theirs.Reached(offset)
	if err := f.file.Save(reached.Since(f.Log.Start())); err != nil {
		return err
	}
	f.nextEpoch = f.theirs.EndOf(reached.Last().Number, math.MaxInt64)
	return nil
}

// awaitConfirmation is for a record that can't be appended until the log before it is confirmed, such
// as one that follows a topic's deletion. It skips frames until then, so a new session must follow.
func (f *follower) awaitConfirmation(ctx context.Context, s *stream) error {
	if _, err := s.in.Discard(f.unread); err != nil {
		return err
	}
	for deadline := time.Now().Add(f.Silence); f.Dispatcher.Confirmed() < f.done; {
		if time.Now().After(deadline) {
			return fmt.Errorf("it has not confirmed log offset %d within %v", f.done, f.Silence)
		} else if err := f.confirm(ctx, s); err != nil {
			return err
		}
		head, err := s.epochHead()
		if err != nil {
			return err
		}
		f.Dispatcher.Confirm(min(head.Confirmed, f.done))
		if _, err := s.in.Discard(int(head.Length)); err != nil {
			return err
		}
	}
	return nil
}

// shakeHands introduces the replica, and returns the master's epochs and the end of its log.
func (s *stream) shakeHands(self Candidate, empty bool) (master epoch.Log, err error) {
	ours, _ := binary.Append(nil, be, replicaHandshake{kindHandshake, flag(self.FromLastFile && empty), flag(self.Learner), self.ID})
	if err := s.write(ours); err != nil {
		return master, err
	}
	var theirs masterHandshake
	if err := binary.Read(s.in, be, &theirs); err != nil {
		return master, err
	} else if theirs.Kind != kindHandshake {
		return master, errNoEpochs
	}
	master.End = theirs.End
	master.Epochs, err = readEpochs(s.in, theirs.Length)
	return master, err
}

func (s *stream) epochHead() (head epochHead, err error) {
	if err := binary.Read(s.in, be, &head); err != nil {
		return head, err
	} else if head.Kind != kindTransfer || head.Length < 0 || head.Length > maxFrameBytes {
		return head, errNoEpochs
	}
	return head, nil
}
