package lease

import (
	"context"
	"slices"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
)

// A group's dead letters are a topic like any other. The group's cursor in it says which
// have been sent again.

func deadLetters(group string) name { return name{group, DeadTopic(group)} }

// Resent returns the offsets of the dead letters that a group has sent again, or acknowledged.
func (s *Service) Resent(ctx context.Context, group string) (resent record.Spans, err error) {
	err = s.locked(ctx, func() error {
		c, err := s.peek(deadLetters(group), 0)
		resent = slices.Concat(record.Spans{{From: 0, To: c.Floor}}, c.Settled)
		return err
	})
	return resent, err
}

// Resend replaces a dead letter with a retry that has had no attempt, and returns once that is
// as safe as a put. r must have been read from the store just now.
func (s *Service) Resend(ctx context.Context, group string, r record.Record) error {
	letters, owner := deadLetters(group), name{group, ownerOf(r).Topic}
	if !r.In(letters.queue(0)) {
		return fault.Invalid("the message is in %s, and so is not a dead letter of group %s", r.Queue(), group)
	} else if ownerOf(r) != owner || owner.validate() != nil {
		return fault.Invalid("the dead letter is not from Receive, or had no room to name its group and topic; put its Message to its topic instead")
	}
	var span record.Span
	if err := s.locked(ctx, func() (err error) {
		sub := s.subscription(letters)
		if err := s.begin(ctx, sub, 0); err != nil {
			return err
		}
		if c := sub.Cursors[0]; c == nil || r.LogOffset() < c.Deleted || c.settled(r.QueueOffset()) {
			return fault.New(fault.ErrNotFound, "dead letter %d of group %s has already been sent again, or is gone", r.QueueOffset(), group)
		}
		retry := s.retryOf(r, owner, deadQueue, 0, 0)
		if retry == nil {
			return fault.Invalid("the dead letter has no room for the properties of a retry; put its Message to its topic instead")
		}
		span, err = s.logWith(ctx, sub, retry, op{opSettle, 0, r.QueueOffset(), 1})
		return err
	}); err != nil {
		return err
	}
	return s.Acknowledge(ctx, span)
}
