package replication

import (
	"context"
	"encoding/binary"
	"errors"
	"math"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/store/epoch"
	"github.com/silo/silo/internal/store/writer"
)

// This file has what a replica does differently under a controller.

// StartFollower is StartReplica under a controller. stopped is called if the replica stops for good.
func StartFollower(config Config, master string, self Candidate, file *epoch.File, stopped func()) *Replica {
	r := &Replica{Config: config, master: master}
	differs := int64(math.MaxInt64)
	r.start(func(ctx context.Context) error {
		f := &follower{copier: &copier{Replica: r, batch: writer.NewBatch()}, self: self, file: file, differs: &differs}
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

	theirs    epoch.List
	confirmed int64 // as the current frame says
	// nextEpoch is the log offset at which the epoch file must be saved next.
	nextEpoch int64
	// differs is the offset of a record that an earlier connection has found to differ from the master's.
	differs *int64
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
			// The next record needs an earlier one confirmed, such as a topic's tombstone. The
			// frame that says so may be far behind in this connection, and is first in the next.
			return errors.Join(f.confirm(ctx, s), errors.New("a record has to wait until the log before it is confirmed"))
		case errors.Is(err, errDiverged) && f.toCompare != nil:
			*f.differs = f.done
			return nil
		case err != nil:
			return err
		}
	}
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
	f.confirmed = min(head.Confirmed, f.received+int64(head.Length))
	if err := f.readFrame(ctx, s.in, int(head.Length)); err != nil || f.toCompare != nil {
		return err
	}
	if err := f.reach(f.Dispatcher.Writer.Appended()); err != nil {
		return err
	}
	f.noteFrame(epochHeadBytes + int(head.Length))
	if s.frameBuffered() {
		return nil
	}
	return f.confirm(ctx, s)
}

// reach takes over the master's confirm offset, and its epochs up to a log offset. It must come after the logs
// have been found to agree, and before a record at that offset is appended. That record would otherwise count as
// part of an earlier epoch, and it may need an earlier record confirmed.
func (f *follower) reach(offset int64) error {
	f.Dispatcher.Confirm(f.confirmed)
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
