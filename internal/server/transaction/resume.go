package transaction

import (
	"context"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/engine"
)

// Resume opens a discarded transaction again, so that its producer gets more check-backs. r is
// its message in the topic of discarded transactions. If it is open already, nothing happens.
//
// The new half message has the form of RocketMQ's copies, so that a late commit of the
// original finds it, also after a restart, and the message is still delivered only once.
func (s *Service) Resume(ctx context.Context, r record.Record) (engine.Pending, error) {
	half, id := Half{r, destinationOf(r)}, identify(r)
	switch {
	case !r.In(discardQueue):
		return engine.Pending{}, fault.Invalid("the message is in the topic %s, and so is no discarded transaction; give the id of a message in %s", r.Topic(), discardQueue.Topic)
	case half.Destination.Topic == "" || id.uniqueKey == "":
		return engine.Pending{}, fault.Invalid("the discarded message lacks its destination or its unique key; send it again instead")
	case r.LogOffset() < s.engine.State().DeletedBefore(half.Destination.Topic):
		return engine.Pending{}, fault.Invalid("the transaction's topic %.255s has been deleted since it was discarded", half.Destination.Topic)
	}
	if err := s.late.Acquire(ctx); err != nil {
		return engine.Pending{}, err
	}
	defer s.late.Release()
	// Only this method opens a copy. So if none is open now, none can commit during the search.
	if s.isOpenAs(half.Destination.Topic, id) {
		return engine.Pending{}, nil
	}
	if done, err := s.committed(ctx, half); err != nil {
		return engine.Pending{}, err
	} else if done {
		return engine.Pending{}, fault.New(ErrContrary, "the transaction has been committed since it was discarded, and consumers get its message")
	}
	m := engine.MessageOf(r)
	m.Queue, m.Copy, m.PreparedOffset = half.Destination, true, 0
	m.Properties.Set(propertyChecks, "0")
	m.Properties.Delete(propertyFirstOffset)

	s.mu.Lock()
	defer s.mu.Unlock()
	e, pending, err := s.begin(ctx, m)
	if err == nil {
		e.copyOf, s.table.copies[id] = id, e
	}
	return pending, err
}

func (s *Service) isOpenAs(topic string, id identity) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.table.copies[id] != nil || s.table.named[nameOf(topic, id.uniqueKey)] != nil
}
