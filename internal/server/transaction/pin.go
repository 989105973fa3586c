package transaction

import (
	"context"
	"errors"
	"math"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/store/fetch"
)

// maxRenewBytes is about how much one call of Pin appends again.
const maxRenewBytes = 16 << 20

// Pin returns the oldest log offset that an open transaction needs. A leading
// service first renews the half messages that lie before wanted, so that an
// abandoned transaction does not hold the whole log. Calls must not overlap.
func (s *Service) Pin(ctx context.Context, wanted int64) (int64, error) {
	// A half message that can't be renewed stays pinned, and what lies before it can still go.
	if err := s.renewBefore(ctx, wanted); err != nil && ctx.Err() == nil {
		s.config.Logger.Error("the half message of an open transaction can't be appended again, and holds up retention", "error", err)
	}
	s.mu.Lock()
	pin, leading := s.oldestNeeded(s.table), s.leading
	s.mu.Unlock()
	if !leading {
		if err := s.follow(ctx); err != nil {
			return 0, err
		}
		pin = s.oldestNeeded(s.followed)
	}
	// A half message is released only once its end, or its copy, is durable.
	if s.engine.FlushLog(ctx) == nil {
		return pin, nil
	}
	// The sync may be waiting for the space that retention is about to free.
	saved, err := s.savedPin(ctx)
	return min(pin, saved), err
}

// savedPin returns the log offset of the half message at the group's offset. Every
// earlier one has ended durably.
func (s *Service) savedPin(ctx context.Context) (int64, error) {
	half, _, err := s.savedOffsets(ctx)
	if err != nil {
		return 0, err
	}
	page, err := s.engine.Get(fetch.Unmetered(ctx), halfQueue, max(half, s.engine.Range(halfQueue).Min), &engine.GetOptions{MaxCount: 1})
	if len(page.Records) == 0 {
		return math.MaxInt64, err
	}
	return page.Records[0].LogOffset(), nil
}

// follow updates the table of a service that does not lead. A replica may never learn
// that a transaction has ended, so it releases those that its master would have discarded.
// It skips damaged records, which would otherwise stop all retention.
func (s *Service) follow(ctx context.Context) error {
	if err := s.replay(ctx, s.followed, true); err != nil {
		return err
	}
	for _, e := range s.followed.open {
		if e.age() > s.config.Limits().MaxAge {
			s.followed.remove(e)
		}
	}
	return nil
}

func (s *Service) oldestNeeded(t *table) int64 {
	oldest := int64(math.MaxInt64)
	for _, e := range t.open {
		oldest = min(oldest, s.needs(e))
	}
	return oldest
}

// needs returns the oldest log offset that a transaction needs. A copy can land
// just after its topic's tombstone, and the store forgets a deletion once the log
// starts past it. So until such a transaction has ended, the log's start stays put.
func (s *Service) needs(e *entry) int64 {
	if s.orphaned(e) {
		return e.first.logOffset
	}
	return e.logOffset
}

// renewBefore renews the transactions that need the log before an offset. It goes in
// log order and stops at the first failure. So if a crash keeps a copy and loses its op
// message, no open transaction holds the group's offset before the original, where
// RocketMQ would find both and deliver twice.
func (s *Service) renewBefore(ctx context.Context, offset int64) error {
	left := maxRenewBytes
	for _, e := range s.oldestFirst(func(e *entry) bool { return s.needs(e) < offset }) {
		size, err := s.renew(ctx, e.first.queueOffset)
		left -= size
		if err != nil || left <= 0 {
			return err
		}
	}
	return nil
}

// renew appends a transaction's half message again and ends the old one, and returns
// its size. If the transaction has nothing left to deliver, it ends instead.
func (s *Service) renew(ctx context.Context, key int64) (size int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.table.open[key]
	if e == nil {
		return 0, nil
	}
	half, err := s.read(ctx, e.logOffset)
	if err != nil {
		return 0, s.releaseIfHopeless(e, err)
	}
	m := copyOf(half, e.checks)
	pending, err := s.appendOp(ctx, e, half, &m)
	if err != nil {
		return 0, s.releaseIfHopeless(e, err)
	}
	if stored := pending.Receipts()[0]; stored.Queue == halfQueue {
		s.storedAt(e, stored)
	} else {
		s.table.remove(e)
	}
	return len(half.Record), nil
}

// releaseIfHopeless forgets a transaction that is past MaxAge if no later attempt
// to renew it would succeed, since it would pin the log for good. That includes a disk
// that its own pin keeps full. Until then, a repair or free space may save it. Any other error is returned. The caller holds mu.
func (s *Service) releaseIfHopeless(e *entry, err error) error {
	_, hopeless := errors.AsType[*fault.Corruption](err)
	for _, kind := range []error{fault.ErrExpired, fault.ErrNotFound, fault.ErrInvalid, fault.ErrUnsupported, fault.ErrDiskFull} {
		hopeless = hopeless || errors.Is(err, kind)
	}
	if !hopeless || e.age() <= s.config.Limits().MaxAge {
		return err
	}
	s.config.Logger.Error("the half message of an open transaction can't be appended again, and is left to expire", "logOffset", e.logOffset, "error", err)
	s.table.remove(e)
	return nil
}
