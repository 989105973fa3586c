package transaction

import (
	"cmp"
	"context"
	"slices"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/engine"
)

// Opened describes an open transaction.
type Opened struct {
	// Key orders transactions by age, and stays the same for life.
	Key   int64
	Topic string
	// LogOffset is that of the latest half message, and PreparedAt is in Unix milliseconds.
	LogOffset, PreparedAt int64
	Checks                int
}

// List returns the open transactions, oldest first. Only a service that leads knows them.
func (s *Service) List() ([]Opened, error) {
	s.mu.Lock()
	all, leading := make([]Opened, 0, len(s.table.open)), s.leading
	for key, e := range s.table.open {
		all = append(all, Opened{key, e.topic, e.logOffset, e.first.storeTime, e.checks})
	}
	s.mu.Unlock()
	if !leading {
		return nil, engine.ErrReplica
	}
	slices.SortFunc(all, func(a, b Opened) int { return cmp.Compare(a.Key, b.Key) })
	return all, nil
}

// State is what has become of a transaction.
type State int

// The states.
const (
	Unknown State = iota
	IsOpen
	Committed
	RolledBack
	Discarded
)

// Outcome is a transaction's state.
type Outcome struct {
	State  State
	Checks int // if it is open
	// LogOffset is that of the message that was committed or discarded.
	LogOffset int64
}

// OutcomeOf returns what has become of the transaction of a half message, or of a discarded one.
func (s *Service) OutcomeOf(ctx context.Context, r record.Record) (Outcome, error) {
	half := halfOf(r)
	id := identify(half.Record)
	s.mu.Lock()
	leading, now, e := s.leading, Outcome{}, s.table.entryOf(half)
	if r.In(discardQueue) {
		half, e = Half{r, destinationOf(r)}, s.table.copies[id]
	}
	if e != nil {
		now = Outcome{State: IsOpen, Checks: e.checks}
	}
	s.mu.Unlock()
	if now.State == IsOpen {
		return now, nil
	}
	// A search sees only what is synced or confirmed, so it might miss a commit that has just come.
	if leading && (s.engine.Options().Flush == engine.FlushSync || s.engine.Controlled()) {
		if err := s.engine.FlushLog(ctx); err != nil {
			return Outcome{}, err
		}
	}
	for _, end := range []struct {
		state State
		topic string
	}{{Committed, half.Destination.Topic}, {Discarded, discardQueue.Topic}} {
		found, err := s.search(ctx, end.topic, id, func(other record.Record) bool {
			now = Outcome{State: end.state, LogOffset: other.LogOffset()}
			// A half message that follows the discarded one has resumed the transaction.
			return identify(other) == id && (isCommit(other) && end.state == Committed || other.LogOffset() >= r.LogOffset() && end.state == Discarded)
		})
		if err != nil {
			return Outcome{}, err
		} else if found {
			return now, nil
		}
	}
	if r.In(discardQueue) {
		return Outcome{State: Discarded, LogOffset: r.LogOffset()}, nil
	}
	// Without a key, or after its topic's deletion, a commit would not have been found.
	if leading && id.uniqueKey != "" && half.Record.LogOffset() >= s.engine.State().DeletedBefore(half.Destination.Topic) {
		return Outcome{State: RolledBack}, nil
	}
	return Outcome{}, nil
}
