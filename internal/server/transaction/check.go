package transaction

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/silo/silo/internal/store/engine"
)

// CheckBack asks a producer whether a transaction is to be committed.
type CheckBack struct {
	Half
	// Shown is the half message as the producer is to see it: in its destination.
	Shown []byte
}

// checkDelay returns how long a transaction with that PropertyImmunity waits for its first check-back.
func (s *Service) checkDelay(immunity string) time.Duration {
	if seconds, err := strconv.ParseInt(immunity, 10, 32); err == nil && seconds >= 0 {
		return time.Duration(seconds) * time.Second
	}
	return s.config.Limits().Timeout
}

// Check is one round of check-backs on the transactions that have been open for
// too long. It also ends those whose topic was deleted, and saves the group's offsets.
func (s *Service) Check(ctx context.Context) error {
	now := time.Now()
	var failure error
	for _, e := range s.oldestFirst(func(e *entry) bool { return !now.Before(e.due) || s.orphaned(e) }) {
		err := s.check(ctx, e.first.queueOffset)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		failure = cmp.Or(failure, err)
	}
	return errors.Join(failure, s.SaveOffsets(ctx))
}

func (s *Service) check(ctx context.Context, key int64) error {
	e, open := s.lookUp(key)
	if !open {
		return nil
	}
	half, err := s.read(ctx, e.logOffset)
	switch {
	case err != nil:
	case s.orphaned(&e):
		_, _, err = s.end(ctx, half, nil)
	case half.Destination.Topic == "" || e.checks >= s.config.Limits().MaxChecks || e.age() > s.config.Limits().MaxAge:
		s.config.Logger.Warn("a transaction is given up and discarded; its message moves to "+discardQueue.Topic,
			"topic", e.topic, "id", identify(half.Record).uniqueKey, "checks", e.checks)
		m := internal(engine.MessageOf(half.Record))
		m.Queue = discardQueue
		_, _, err = s.end(ctx, half, &m)
	case s.config.Ask(CheckBack{Half: half, Shown: shown(half, e.checks+1)}):
		s.countCheck(key) // only if a producer was there to get it
	}
	return err
}

func (s *Service) countCheck(key int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.table.open[key]; e != nil {
		e.checks++
	}
}
