// Package transaction holds messages back until their producers commit them. It
// uses RocketMQ's two topics: each message waits as a half message in one, and an
// op message in the other records that the transaction has ended.
//
// Unlike RocketMQ, it does not append a half message again for a check-back, but
// only to let retention delete the segment that holds it. That is a renewal. Producers
// never see the copy's offsets, so a transaction has one offset for life, and ends once.
package transaction

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/notify"
	"github.com/silo/silo/internal/periodic"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/engine"
)

const (
	// Group is the consumer group whose offsets mark the oldest open transaction.
	Group = "CID_RMQ_SYS_TRANS"
	// maxOpen bounds the transactions that have not ended.
	maxOpen = 500_000
	// commitMargin is more than an op message, the fields of another record and the
	// properties that a copy gains take together.
	commitMargin = 768
)

// ErrUnknown is the kind of error that Find and FindByKey return if a producer names no transaction of its group.
var ErrUnknown = errors.New("no such transaction")

// ErrContrary is the kind of error that Decide returns for a commit after a rollback, and the reverse.
var ErrContrary = errors.New("the transaction has ended the other way")

// Limits says how a Service checks back on transactions that stay open.
type Limits struct {
	// Timeout is the delay before a transaction's first check-back, and Interval
	// the time between rounds of them.
	Timeout, Interval time.Duration
	// A transaction is discarded at MaxAge, or after MaxChecks check-backs.
	MaxAge    time.Duration
	MaxChecks int
}

// Config is what a Service needs besides its store.
type Config struct {
	// Limits returns the current limits. After a change of Interval, call [Service.Reschedule].
	Limits func() Limits
	// Ask sends a check-back to one of the producers, and reports whether there was one.
	Ask    func(CheckBack) bool
	Logger *slog.Logger
}

// Service is an engine.Service. It is safe for concurrent use.
type Service struct {
	engine      *engine.Engine
	config      Config
	rescheduled notify.Bell

	// mu is held across each append, so that the table and the two queues agree.
	mu      sync.Mutex
	leading bool
	table   *table // empty unless the service leads

	// These two are held while the log is flushed, which can take seconds under a controller.
	late   *notify.Lock // held for a late commit, so that two of them don't both deliver
	saving *notify.Lock // held to save the group's two offsets, so that they are one call's pair

	followed *table // what Pin has read from the log while the service did not lead
}

// New returns a service that does nothing until it is passed to the engine's Resume.
func New(e *engine.Engine, config Config) *Service {
	return &Service{engine: e, config: config, rescheduled: notify.NewBell(), late: notify.NewLock(), saving: notify.NewLock(), table: newTable(), followed: newTable()}
}

// Lead finds the open transactions. run checks back on them until ctx ends.
func (s *Service) Lead(ctx context.Context) (run func(), err error) {
	t := newTable()
	if err := s.replay(ctx, t, false); err != nil {
		return nil, err
	}
	s.setRole(true, t)
	return func() {
		defer s.setRole(false, newTable())
		interval := func() time.Duration { return s.config.Limits().Interval }
		periodic.RepeatVarying(ctx, s.config.Logger, interval, s.rescheduled, "checking transactions", s.Check)
	}, nil
}

// Reschedule makes the next round of check-backs come one Interval from now.
func (s *Service) Reschedule() { s.rescheduled.Ring() }

func (s *Service) setRole(leading bool, t *table) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leading, s.table = leading, t
}

// TopicDeleted does nothing. Ending the topic's transactions takes appends, which
// must not be waited for here, so End, Check and Pin look for the deletion instead.
func (*Service) TopicDeleted(string, int64) {}

// orphaned reports whether a transaction's topic has been deleted since it was prepared.
func (s *Service) orphaned(e *entry) bool {
	return e.first.logOffset < s.engine.State().DeletedBefore(e.topic)
}

// Open returns how many transactions have not ended, or 0 unless the service leads.
func (s *Service) Open() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.table.open)
}

// lookUp returns a copy of an open transaction's entry.
func (s *Service) lookUp(key int64) (e entry, open bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.table.open[key] == nil {
		return entry{}, false
	}
	return *s.table.open[key], true
}

// oldestFirst returns the open transactions that match, in the order of their latest
// half messages. Without mu, the caller may read only an entry's first place.
func (s *Service) oldestFirst(match func(*entry) bool) (entries []*entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.table.open {
		if match(e) {
			entries = append(entries, e)
		}
	}
	slices.SortFunc(entries, func(a, b *entry) int { return cmp.Compare(a.logOffset, b.logOffset) })
	return entries
}

// read returns the half message at a log offset.
func (s *Service) read(ctx context.Context, logOffset int64) (Half, error) {
	if logOffset >= s.engine.LogEnd() { // with sync flush, a record is readable only after its sync
		if err := s.engine.FlushLog(ctx); err != nil {
			return Half{}, err
		}
	}
	r, err := s.engine.Lookup(ctx, logOffset)
	if err != nil {
		return Half{}, err
	}
	return halfOf(r), nil
}

// Prepare submits a message, which must have PropertyGroup, as a half message.
func (s *Service) Prepare(ctx context.Context, m engine.Message) (engine.Pending, error) {
	m.Properties = slices.Clone(m.Properties)
	m.Properties.Delete(propertyChecks, propertyFirstOffset, propertyFirst)
	m.Properties.Set(record.PropertyRealTopic, m.Queue.Topic)
	m.Properties.Set(record.PropertyRealQueue, strconv.Itoa(m.Queue.ID))
	m.SysFlag &^= record.TransactionMask
	// A half message is accepted only if its commit, which shares a batch with the op message, will fit too.
	if size := int64(len(m.Body) + m.PropertyBytes()); size+commitMargin > s.engine.State().Sizes.Segment {
		return engine.Pending{}, fault.Invalid("a transaction's message of %d bytes leaves too little room in a log segment; raise mappedFileSizeCommitLog", size)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	_, pending, err := s.begin(ctx, m)
	return pending, err
}

// begin submits a message as a half message, and opens its transaction. The caller holds mu.
func (s *Service) begin(ctx context.Context, m engine.Message) (*entry, engine.Pending, error) {
	topic := strings.Clone(m.Queue.Topic) // it may be part of a whole request
	m.Queue = halfQueue
	if !s.leading {
		return nil, engine.Pending{}, engine.ErrReplica
	}
	if open := len(s.table.open); open >= maxOpen {
		return nil, engine.Pending{}, fault.Invalid("%d transactions are open, which is the limit; commit some, or roll them back", open)
	}
	pending, err := s.engine.Submit(ctx, m)
	if err != nil {
		return nil, pending, err
	}
	stored := pending.Receipts()[0]
	e := &entry{
		topic: topic, first: place{stored.QueueOffset, stored.LogOffset, stored.StoreTime},
		due: time.Now().Add(s.checkDelay(m.Properties.Get(PropertyImmunity))),
	}
	s.table.add(e, m.Properties.Get(record.PropertyUniqueKey))
	s.storedAt(e, stored)
	return e, pending, nil
}

// storedAt records where a transaction's half message has just been appended. The caller holds mu.
func (s *Service) storedAt(e *entry, r engine.Receipt) {
	e.queueOffset, e.logOffset, e.opsFrom = r.QueueOffset, r.LogOffset, s.engine.Range(opQueue).Max
	s.table.nextHalf = r.QueueOffset + 1
}
