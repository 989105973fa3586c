package transaction

import (
	"context"
	"errors"
	"slices"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/engine"
)

// Find returns the half message that a producer names. If its transaction is open and
// has been renewed, Find restores it from the copy, since the original may have expired.
func (s *Service) Find(ctx context.Context, group string, queueOffset, logOffset int64) (Half, error) {
	latest := logOffset
	if e, open := s.lookUp(queueOffset); open && e.first.logOffset == logOffset {
		latest = e.logOffset
	}
	half, err := s.read(ctx, latest)
	if err != nil {
		return Half{}, err
	}
	if half.Destination.Topic == "" || half.Record.QueueOffset() != queueOffset || property(half.Record, PropertyGroup) != group {
		return Half{}, fault.New(ErrUnknown, "group %.255s has no transaction at offset %d and log offset %d", group, queueOffset, logOffset)
	}
	return half, nil
}

// FindByKey is Find for a producer that knows only its message's topic and unique key. If
// several half messages have those, it returns the latest whose transaction is open, or
// else the latest.
func (s *Service) FindByKey(ctx context.Context, group, topic, uniqueKey string) (Half, error) {
	wanted := func(half Half) bool {
		return half.Destination.Topic == topic && identify(half.Record).uniqueKey == uniqueKey && property(half.Record, PropertyGroup) == group
	}
	if logOffset, open := s.latestNamed(nameOf(topic, uniqueKey)); open {
		if half, err := s.read(ctx, logOffset); err == nil && wanted(half) {
			return half, nil
		}
	}
	spans, damage := s.engine.Find(ctx, engine.Search{Topic: halfQueue.Topic, Key: uniqueKey, MaxCount: maxNamesakes})
	var ended Half
	for _, span := range slices.Backward(spans) {
		half, err := s.read(ctx, span.From)
		switch {
		case errors.Is(err, fault.ErrExpired):
		case err != nil:
			return Half{}, err
		case !wanted(half):
		case s.isOpen(half):
			return half, nil
		case ended.Record == nil:
			ended = half
		}
	}
	if damage == nil && ended.Record == nil {
		return Half{}, fault.New(ErrUnknown, "the topic %.255s has no transaction with the id %.80q", topic, uniqueKey)
	}
	return ended, damage
}

// maxNamesakes bounds the half messages with one unique key that FindByKey reads.
const maxNamesakes = 64

func (s *Service) latestNamed(n name) (logOffset int64, open bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.table.named[n]; e != nil {
		return e.logOffset, true
	}
	return 0, false
}

func (s *Service) isOpen(half Half) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.table.entryOf(half) != nil
}

// End commits a transaction or rolls it back. If it has ended before, nothing
// happens, unless it was discarded: then a commit still delivers its message.
// No commit delivers to a topic that was deleted after the transaction was prepared.
func (s *Service) End(ctx context.Context, half Half, commit bool) (engine.Pending, error) {
	if !commit {
		pending, _, err := s.end(ctx, half, nil)
		return pending, err
	}
	pending, err := s.commit(ctx, half)
	if errors.Is(err, ErrContrary) {
		return pending, nil
	}
	return pending, err
}

// Decide is End for a producer that reads the response. If the transaction has
// ended the other way, the error has the kind [ErrContrary].
func (s *Service) Decide(ctx context.Context, half Half, commit bool) (engine.Pending, error) {
	if commit {
		return s.commit(ctx, half)
	}
	pending, wasOpen, err := s.end(ctx, half, nil)
	if wasOpen || err != nil {
		return pending, err
	}
	if done, err := s.committed(ctx, half); !done || err != nil {
		return pending, err
	}
	return pending, fault.New(ErrContrary, "the transaction has been committed, perhaps in answer to a check-back, and consumers get its message; it can't be rolled back")
}

func (s *Service) commit(ctx context.Context, half Half) (engine.Pending, error) {
	m := engine.MessageOf(half.Record)
	m.Queue = half.Destination
	m.SysFlag, m.PreparedOffset = m.SysFlag&^record.TransactionMask|record.TransactionCommit, half.Record.LogOffset()
	m.Continues(half.Record.LogOffset())
	pending, wasOpen, err := s.end(ctx, half, &m)
	if wasOpen || err != nil {
		return pending, err
	}
	return s.commitLate(ctx, half, m)
}

// end ends a transaction if it is open.
func (s *Service) end(ctx context.Context, half Half, outcome *engine.Message) (_ engine.Pending, wasOpen bool, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.leading {
		return engine.Pending{}, false, engine.ErrReplica
	}
	e := s.table.entryOf(half)
	if e == nil {
		return engine.Pending{}, false, nil
	}
	pending, err := s.appendOp(ctx, e, half, outcome)
	if err == nil {
		s.table.remove(e)
	}
	return pending, true, err
}

// appendOp appends the outcome of a half message and then the op message that ends
// it. A crash keeps a prefix of the log, so it can't keep the op message alone.
// The outcome is left out if it is nil, if the transaction's topic was deleted, or
// if its message was delivered before a crash. The caller holds mu.
func (s *Service) appendOp(ctx context.Context, e *entry, half Half, outcome *engine.Message) (engine.Pending, error) {
	op, id := opMessage(e.queueOffset), identify(half.Record)
	if !s.orphaned(e) {
		if outcome == nil {
			return s.engine.Submit(ctx, op)
		}
		if delivered, err := s.delivered(ctx, e, id); err != nil {
			return engine.Pending{}, err
		} else if delivered {
			return s.engine.Submit(ctx, op)
		}
		// The store refuses a commit if a deletion has come first after all.
		if pending, err := s.engine.Submit(ctx, *outcome, op); !errors.Is(err, engine.ErrTopicDeleted) {
			return pending, err
		}
	}
	s.config.Logger.Warn("a transaction's message is dropped, since its topic has been deleted", "topic", e.topic, "id", id.uniqueKey)
	return s.engine.Submit(ctx, op)
}

// delivered reports whether an inherited transaction's message is in its topic already.
func (s *Service) delivered(ctx context.Context, e *entry, id identity) (bool, error) {
	if !e.inherited {
		return false, nil
	}
	_, copied := s.table.copies[id]
	return s.search(ctx, e.topic, id, func(r record.Record) bool {
		// Silo's commit names the original, and RocketMQ's whichever half message the producer named.
		named := r.PreparedOffset()
		return isCommit(r) && (named == e.first.logOffset || named == e.logOffset || copied && identify(r) == id)
	})
}

// commitLate delivers the message of a transaction that is not open if it was
// discarded: the producer has done its own work, and relies on the message.
func (s *Service) commitLate(ctx context.Context, half Half, m engine.Message) (engine.Pending, error) {
	if err := s.late.Acquire(ctx); err != nil {
		return engine.Pending{}, err
	}
	defer s.late.Release()
	if pending, wasOpen, err := s.end(ctx, half, &m); wasOpen || err != nil { // it has been resumed meanwhile
		return pending, err
	}
	id := identify(half.Record)
	logger := s.config.Logger.With("topic", m.Queue.Topic, "id", id.uniqueKey)
	if done, err := s.committed(ctx, half); done || err != nil {
		return engine.Pending{}, err
	}
	discarded, err := s.search(ctx, discardQueue.Topic, id, func(r record.Record) bool { return identify(r) == id })
	if err != nil {
		return engine.Pending{}, err
	}
	if !discarded {
		logger.Warn("a commit has come for a transaction that has ended without its message, and changes nothing")
		return engine.Pending{}, fault.New(ErrContrary, "the transaction has been rolled back, perhaps in answer to a check-back, or its topic has been deleted; send the message again")
	}
	// Nothing pins this half message, and the store forgets a deletion once the log
	// starts past it. So one state has to show that neither has happened.
	state, offset := s.engine.State(), half.Record.LogOffset()
	if offset < state.LogStart {
		return engine.Pending{}, fault.New(fault.ErrExpired, "the half message at log offset %d has expired", offset)
	}
	pending, err := engine.Pending{}, engine.ErrTopicDeleted
	if offset >= state.DeletedBefore(m.Queue.Topic) {
		pending, err = s.engine.Submit(ctx, m)
	}
	if errors.Is(err, engine.ErrTopicDeleted) {
		logger.Warn("a commit has come for a transaction that was discarded; its topic has been deleted, so nothing is delivered")
		return engine.Pending{}, nil
	}
	if err == nil {
		logger.Warn("a commit has come for a transaction that was discarded; its message is delivered, and a copy stays in " + discardQueue.Topic)
	}
	return pending, err
}

// committed reports whether the message of a transaction that has ended is in its topic.
func (s *Service) committed(ctx context.Context, half Half) (bool, error) {
	id := identify(half.Record)
	wanted := func(r record.Record) bool { return isCommit(r) && identify(r) == id }
	// A repeated commit is the usual case, and needs no sync.
	if done, err := s.search(ctx, half.Destination.Topic, id, wanted); done || err != nil {
		return done, err
	}
	// A search sees only what is synced, so it might have missed a commit that has just come.
	if err := s.engine.FlushLog(ctx); err != nil {
		return false, err
	}
	return s.search(ctx, half.Destination.Topic, id, wanted)
}

// search reports whether one of a topic's messages with that unique key is the wanted
// one. It holds one at a time in memory, since a producer may give many the same key.
func (s *Service) search(ctx context.Context, topic string, id identity, wanted func(record.Record) bool) (bool, error) {
	if id.uniqueKey == "" {
		return false, nil
	}
	spans, damage := s.engine.Find(ctx, engine.Search{Topic: topic, Key: id.uniqueKey})
	for _, span := range spans {
		var found bool
		err := s.engine.Lend(span, func(r record.Record) { found = wanted(r) })
		if found || err != nil && !errors.Is(err, fault.ErrExpired) {
			return found, err
		}
	}
	return false, damage
}
