package transaction

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/store/fetch"
)

// table is the open transactions.
type table struct {
	open map[int64]*entry // by first.queueOffset
	// copies finds the half messages that RocketMQ has appended again, for a producer
	// that names an earlier one.
	copies map[identity]*entry
	// named finds the latest open transaction of a name without a search of the index.
	named map[name]*entry
	// The table has taken in the two queues up to these offsets.
	nextHalf, nextOp int64
}

// entry is an open transaction.
type entry struct {
	topic string
	first place // of its half message, as producers know it
	// The offsets of the half message, or of its latest copy.
	queueOffset, logOffset int64
	opsFrom                int64     // no earlier op message is about that half message or a later one
	due                    time.Time // for the first check-back
	checks                 int
	// inherited says that the transaction was open when the service began to lead.
	// A crash before that may have kept its message and lost the op message.
	inherited bool
	copyOf    identity // its key in table.copies, if it has one
	name      name     // its key in table.named, if it has one
}

func (e *entry) age() time.Duration { return time.Since(time.UnixMilli(e.first.storeTime)) }

// name is a hash of a transaction's topic and unique key, either of which may be long.
type name uint64

var nameSeed = maphash.MakeSeed()

func nameOf(topic, uniqueKey string) name {
	return name(maphash.Comparable(nameSeed, [2]string{topic, uniqueKey}))
}

func newTable() *table {
	return &table{open: map[int64]*entry{}, copies: map[identity]*entry{}, named: map[name]*entry{}}
}

func (t *table) add(e *entry, uniqueKey string) {
	e.name = nameOf(e.topic, uniqueKey)
	t.open[e.first.queueOffset], t.named[e.name] = e, e
}

// entryOf returns nil if the transaction is not open.
func (t *table) entryOf(half Half) *entry {
	if e := t.open[half.Record.QueueOffset()]; e != nil {
		return e
	}
	return t.copies[identify(half.Record)]
}

// remove does nothing if e is nil.
func (t *table) remove(e *entry) {
	if e == nil {
		return
	}
	delete(t.open, e.first.queueOffset)
	if t.copies[e.copyOf] == e {
		delete(t.copies, e.copyOf)
	}
	if t.named[e.name] == e {
		delete(t.named, e.name)
	}
}

// replay brings a table up to date with the log. The open transactions are
// the half messages from the group's offset on that no op message ends.
func (s *Service) replay(ctx context.Context, t *table, skipDamage bool) error {
	savedHalf, savedOp, err := s.savedOffsets(ctx)
	if err != nil {
		return err
	}
	// A replica's log grows meanwhile. In this order, no op message is read before its half message.
	opsEnd := s.engine.Range(opQueue).Max
	halves := s.engine.Range(halfQueue)
	from, opsFrom := min(max(savedHalf, halves.Min), halves.Max), max(savedOp, t.nextOp)

	ended := make([]byte, (halves.Max-from)/8+1) // a bit for each half message from that offset on
	isEnded := func(half int64) bool { return half < from || ended[(half-from)/8]&(1<<((half-from)%8)) != 0 }
	err = s.each(ctx, opQueue, opsFrom, opsEnd, skipDamage, func(op record.Record) {
		for number := range strings.SplitSeq(string(op.Body()), ",") {
			half, err := strconv.ParseInt(number, 10, 64)
			if err == nil && half >= from && half < halves.Max && property(op, record.PropertyTags) == endedTag {
				ended[(half-from)/8] |= 1 << ((half - from) % 8)
			}
		}
	})
	if err != nil {
		return err
	}
	for _, e := range t.open {
		if e.queueOffset >= halves.Max || isEnded(e.queueOffset) {
			t.remove(e)
		}
	}

	// Of a half message and its copies, the last one counts.
	latest := map[identity]*entry{}
	err = s.each(ctx, halfQueue, max(from, t.nextHalf), halves.Max, skipDamage, func(r record.Record) {
		id, first := identify(r), firstPlace(r)
		t.remove(t.open[first.queueOffset])
		if copiedByRocketMQ(r) {
			t.remove(latest[id])
		}
		if isEnded(r.QueueOffset()) {
			delete(latest, id)
			return
		}
		e := &entry{
			topic: property(r, record.PropertyRealTopic), first: first,
			queueOffset: r.QueueOffset(), logOffset: r.LogOffset(), opsFrom: opsFrom, inherited: true,
		}
		e.checks, _ = strconv.Atoi(property(r, propertyChecks)) // 0 if there is none
		e.due = time.Now().Add(s.checkDelay(property(r, PropertyImmunity)) - max(e.age(), 0))
		t.add(e, id.uniqueKey)
		latest[id] = e
		if copiedByRocketMQ(r) {
			e.copyOf, t.copies[id] = id, e
		}
	})
	if err != nil {
		return err
	}
	t.nextHalf, t.nextOp = halves.Max, opsEnd
	return nil
}

// each visits a queue's messages in [from, to).
func (s *Service) each(ctx context.Context, q record.Queue, from, to int64, skipDamage bool, visit func(record.Record)) error {
	var logOnce sync.Once
	for from < to {
		page, err := s.engine.Get(fetch.Unmetered(ctx), q, from, &engine.GetOptions{MaxCount: 1024})
		if _, damaged := errors.AsType[*fault.Corruption](err); damaged && skipDamage {
			logOnce.Do(func() { s.config.Logger.Error("a transaction's record is damaged, and is skipped", "error", err) })
			page.Next++
		} else if err != nil && !errors.Is(err, fault.ErrExpired) {
			return fmt.Errorf("reading the open transactions: %w", err)
		}
		for _, r := range page.Records {
			if r.QueueOffset() < to {
				visit(r)
			}
		}
		from = page.Next
	}
	return nil
}

func (s *Service) savedOffsets(ctx context.Context) (half, op int64, err error) {
	if half, _, err = s.engine.Committed(ctx, Group, halfQueue); err != nil {
		return 0, 0, err
	}
	op, _, err = s.engine.Committed(ctx, Group, opQueue)
	return half, op, err
}

// SaveOffsets moves the group's offsets up to the oldest open transaction. It does
// nothing unless the service leads.
func (s *Service) SaveOffsets(ctx context.Context) error {
	if err := s.saving.Acquire(ctx); err != nil {
		return err
	}
	defer s.saving.Release()
	half, op := s.oldestOffsets()
	savedHalf, savedOp, err := s.savedOffsets(ctx)
	if err != nil || half <= savedHalf && op <= savedOp {
		return err
	}
	// The group passes a half message only once its end is durable, and an op message
	// only once it has passed the half message. In any other order, a crash could
	// lose a message or bring back one that was rolled back.
	if err := s.engine.FlushLog(ctx); err != nil {
		return err
	}
	if err := s.engine.Commit(ctx, Group, halfQueue, half); err != nil {
		return err
	}
	return s.engine.Commit(ctx, Group, opQueue, op)
}

// oldestOffsets returns zeros unless the service leads.
func (s *Service) oldestOffsets() (half, op int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.leading {
		return 0, 0
	}
	half, op = s.table.nextHalf, s.engine.Range(opQueue).Max
	for _, e := range s.table.open {
		if e.queueOffset < half {
			half, op = e.queueOffset, e.opsFrom
		}
	}
	// If the offset has expired, RocketMQ reads no op message in its first round. It
	// then checks back on transactions that have ended, and delivers them again.
	return half, max(op, s.engine.Range(opQueue).Min)
}
