package lease

import (
	"context"
	"errors"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/timer"
	"github.com/silo/silo/internal/store/writer"
)

// Adopt makes a retry of a message that RocketMQ has handed to a group. The message is of
// topic, or of one of its retry topics. It has been tried attempts times, and stays hidden
// until a time in Unix milliseconds. Adopt does not wait for the sync. It returns
// fault.ErrInvalid if the message can have no retry.
func (s *Service) Adopt(ctx context.Context, group, topic string, r record.Record, attempts int, hiddenUntil int64) error {
	owner, from := name{group, topic}, r.QueueID()
	if err := owner.validate(); err != nil {
		return fault.Invalid("%v", err)
	} else if string(r.Topic()) != topic {
		from = retryQueue
	}
	err := s.locked(ctx, func() error {
		sub := s.subscription(owner)
		if r.LogOffset() < sub.Since {
			return nil // its topic or group has been deleted
		}
		retry := s.adopted(r, owner, from, attempts, hiddenUntil)
		if retry == nil {
			return fault.Invalid("the message has no room for the properties of a retry")
		}
		// With a cursor, the retry is counted for its group, and deleted with it.
		if err := s.begin(ctx, sub, from); err != nil {
			return err
		}
		_, err := s.logWith(ctx, sub, retry)
		return err
	})
	if errors.Is(err, writer.ErrTopicDeleted) {
		return nil
	}
	return err
}

// adopted is like retryOf, but the copy names no message to settle: RocketMQ has moved the
// consumer offset already. If a timer would be too large, the copy is visible at once.
func (s *Service) adopted(r record.Record, owner name, from, attempts int, hiddenUntil int64) *replacement {
	for _, timed := range []bool{time.UnixMilli(hiddenUntil).After(s.Now()), false} {
		retry := &replacement{Draft: s.retryDraft(r, owner, from, attempts, timed), settles: true}
		if timed && timer.Hold(&retry.Draft, hiddenUntil, s.Room(), nil) != nil {
			continue
		}
		if retry.Fits(s.Room()) {
			return retry
		}
	}
	return nil
}
