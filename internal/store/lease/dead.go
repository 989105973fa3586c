package lease

import (
	"cmp"
	"context"
	"slices"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
)

// A group's dead letters are a topic like any other. The group's cursors in it say which
// have been sent again, also for a group that pulls.

func deadLetters(group string) name { return name{group, DeadTopic(group)} }

// Resent returns the offsets of the dead letters that a group has sent again, or acknowledged.
// id is a queue of its dead-letter topic, which has only queue 0 unless somebody has added more.
func (s *Service) Resent(ctx context.Context, group string, id int) (resent record.Spans, err error) {
	err = s.locked(ctx, func() error {
		c, err := s.peek(deadLetters(group), id)
		resent = slices.Concat(record.Spans{{From: 0, To: c.Floor}}, c.Settled)
		return err
	})
	return resent, err
}

// CountDead returns how many of a group's dead letters have not been sent again.
func (s *Service) CountDead(ctx context.Context, group string) (count int64, err error) {
	extents := s.Queues.ExtentsOf(DeadTopic(group), s.Log.End())
	if len(extents) == 0 {
		return 0, nil
	}
	err = s.locked(ctx, func() error {
		for _, extent := range extents {
			c, err := s.peek(deadLetters(group), extent.Queue.ID)
			if err != nil {
				return err
			}
			count += c.unsettled(extent)
		}
		return nil
	})
	return count, err
}

// Resend replaces a dead letter with a retry that has had no attempt, and returns once that is
// as safe as a put. r must have been read from the store just now.
func (s *Service) Resend(ctx context.Context, group string, r record.Record) error {
	owner := name{group, ownerOf(r).Topic}
	if !r.In(deadLetters(group).queue(0)) {
		return fault.Invalid("the message is in %s, and so is not a dead letter of group %s", r.Queue(), group)
	} else if ownerOf(r) != owner || owner.validate() != nil {
		return fault.Invalid("the dead letter is not from Receive, or had no room to name its group and topic; put its Message to its topic instead")
	}
	span, err := s.ResendTo(ctx, r, group, owner.Topic, owner.queue(retryQueue))
	if err != nil {
		return err
	}
	return s.Acknowledge(ctx, span)
}

// ResendTo is Resend for any of a group's dead letters, whose original was in topic. The retry goes
// to the queue to: that of the group's leases, or one that it pulls. The caller must wait for the records.
func (s *Service) ResendTo(ctx context.Context, r record.Record, group, topic string, to record.Queue) (span record.Span, err error) {
	id := r.QueueID()
	err = s.locked(ctx, func() (err error) {
		// The refusals come before the cursor's first record, which raises the store's format version.
		letters, owner := deadLetters(group), name{group, topic}
		gone := fault.New(fault.ErrNotFound, "dead letter %d of group %s has already been sent again, or is gone", r.QueueOffset(), group)
		if c, err := s.peek(letters, id); err != nil || c.settled(r.QueueOffset()) {
			return cmp.Or(err, gone)
		}
		// Only a dead letter of queue 0 can be named by its copy. For any other an op follows the
		// copy, so a crash between the two leaves the dead letter in the list, and loses nothing.
		retry := &replacement{Draft: s.retryDraft(r, owner, deadQueue, 0, false), settles: id == 0}
		retry.Queue = to
		if retry.settles {
			retry.Properties = retry.Properties.AddSettles(deadQueue, r.QueueOffset())
		}
		if !retry.Fits(s.Room()) {
			return fault.Invalid("the dead letter has no room for the properties of a retry; send its message to its topic instead")
		}
		sub := s.subscription(letters)
		if err := s.begin(ctx, sub, id); err != nil {
			return err
		} else if c := sub.Cursors[id]; c == nil || r.LogOffset() < c.Deleted {
			return gone
		}
		span, err = s.logWith(ctx, sub, retry, op{opSettle, id, r.QueueOffset(), 1})
		if err == nil && to == owner.queue(retryQueue) {
			// Only a cursor shows whose retry it is. If this fails, the group's next receiver begins one.
			_ = s.begin(ctx, s.subscription(owner), retryQueue)
		}
		return err
	})
	return span, err
}
