package sim

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/record"
)

// The model of timers and leases goes through all the records that the log has ever kept,
// expired and destroyed ones too. It refuses each that breaks a promise, and works out
// what must still happen. It shares no code with the two services, and has no snapshot.

// history is what the log no longer shows.
type history struct {
	expired   map[silo.LogOffset]silo.Record
	destroyed map[silo.LogOffset]silo.Record
	takeovers []silo.LogOffset // where the log ended when RocketMQ had the directory
	// reusable has the expired records whose queue offsets the restored store at hand may use again.
	reusable map[silo.LogOffset]bool

	lastModelled []silo.Record // see traceHistory
}

// missing returns the records that have expired from a log or were destroyed.
func (h *history) missing(log *shown) []silo.Record {
	records := slices.Collect(maps.Values(h.destroyed))
	for offset, r := range h.expired {
		if _, destroyed := h.destroyed[offset]; offset < log.start && !destroyed {
			records = append(records, r)
		}
	}
	return records
}

// whole returns all the records that a log has kept, in order.
func (h *history) whole(log *shown) []silo.Record {
	records := append(h.missing(log), log.all...)
	slices.SortFunc(records, func(a, b silo.Record) int { return cmp.Compare(a.LogOffset, b.LogOffset) })
	return records
}

// ofServices reports whether a record is the model's, and not the ledger's.
func ofServices(r silo.Record) bool {
	return deletes(r) == "" && !slices.Contains(topics, r.Queue.Topic) && r.Queue.Topic != record.ScheduleTopic
}

func endOf(records []silo.Record) silo.LogOffset {
	if len(records) == 0 {
		return 0
	}
	last := records[len(records)-1]
	return last.LogOffset + silo.LogOffset(len(last.Bytes()))
}

func raw(r silo.Record) record.Record { return r.Bytes() }

// A duty says whether a timer is to fire, or a job to come.
type duty int

const (
	owed     duty = iota
	optional      // damage or RocketMQ has left that open
	over
)

type model struct {
	*world
	calls     calls
	byRequest map[request][]*call
	done      map[*call]bool // those whose record has been seen
	// mayBeExpired is how far retention may have got when a record was written.
	mayBeExpired silo.LogOffset

	timers  map[silo.QueueOffset]*timer // those that are not over
	byKey   map[string]*timer           // the newest record of each that a client has put
	queues  map[silo.Queue][]*message
	readers map[subscription]*reader

	seen    events
	lost    bool // the record at hand has been destroyed
	blurred bool // some record has, or RocketMQ has had the directory
}

// events counts what has happened to timers and jobs, to show that the workload reaches it.
type events struct{ fired, rolled, acked, dead int }

// A message is a record in a queue that a group can receive from.
type message struct {
	silo.Record
	lost bool
}

// newModel returns the model of some records, or the first promise that they break.
func (w *world) newModel(records []silo.Record, made calls, mayBeExpired silo.LogOffset) (*model, error) {
	m := &model{
		world: w, calls: made, byRequest: map[request][]*call{}, done: map[*call]bool{}, mayBeExpired: mayBeExpired,
		timers: map[silo.QueueOffset]*timer{}, byKey: map[string]*timer{}, queues: map[silo.Queue][]*message{}, readers: map[subscription]*reader{},
	}
	for _, c := range made {
		m.byRequest[c.request] = append(m.byRequest[c.request], c)
	}
	w.lastModelled = records
	takeovers := w.takeovers
	for _, r := range records {
		for ; len(takeovers) > 0 && takeovers[0] <= r.LogOffset; takeovers = takeovers[1:] {
			m.takeOver()
		}
		destroyed, found := w.destroyed[r.LogOffset]
		m.lost = found && bytes.Equal(destroyed.Bytes(), r.Bytes())
		m.blurred = m.blurred || m.lost
		if err := m.apply(r); err != nil {
			return nil, fmt.Errorf("at log offset %d, in %v: %w", r.LogOffset, r.Queue, err)
		}
	}
	if len(takeovers) > 0 {
		m.takeOver()
	}
	for _, c := range made {
		if c.hasRecord() && c.fate > possible && !m.done[c] {
			return nil, fmt.Errorf("%v is lost", c)
		}
	}
	return m, errors.Join(m.checkRefusals(endOf(records)), m.checkGroupDeletions(endless))
}

// traceHistory shows what the model was last given, for a seed that has failed.
func (w *world) traceHistory() {
	for _, r := range w.lastModelled {
		_, destroyed := w.destroyed[r.LogOffset]
		if raw(r).Controls() == record.Leases {
			sub, ops := decodeOps(r.Body)
			w.tracef("record at %d (destroyed: %v): %v %+v", r.LogOffset, destroyed, sub, ops)
		} else {
			w.tracef("record at %d (destroyed: %v): %v offset %d, %q", r.LogOffset, destroyed, r.Queue, r.QueueOffset, []byte(raw(r).Properties()))
		}
	}
	for _, c := range w.calls {
		w.tracef("%v", c)
	}
}

// modelOf returns the model of the log of the world's own store.
func (w *world) modelOf(log *shown) (*model, error) {
	m, err := w.newModel(w.whole(log), w.calls, log.start)
	if err != nil {
		return nil, err
	}
	return m, m.checkRetained(log.start)
}

// claim returns the call that has caused a record, or nil.
func (m *model) claim(asked request, r silo.Record) *call { return m.claimOf(m.byRequest[asked], r) }

func (m *model) claimOf(calls []*call, r silo.Record) (found *call) {
	for _, c := range calls {
		if !c.spans(r.LogOffset) || c.fate == gone || m.done[c] {
			continue
		}
		// One that has returned needs a record most, and of those, the one that returned first.
		if found == nil || c.returned && (!found.returned || c.to < found.to) {
			found = c
		}
	}
	if found != nil {
		m.done[found] = true
	}
	return found
}

func (m *model) apply(r silo.Record) error {
	ended, ends := raw(r).EndsTimer()
	id, offset, settles := raw(r).Settles()
	switch {
	case deletes(r) != "":
		m.deleteTopic(deletes(r), r.LogOffset)
		return nil
	case !ofServices(r):
		return nil
	case raw(r).Controls() == record.Timers:
		return m.discardTimers(r)
	case raw(r).Controls() == record.Leases:
		return m.applyOps(r)
	case ends:
		return m.endTimer(r, silo.QueueOffset(ended))
	case settles:
		return m.moveJob(r, id, silo.QueueOffset(offset))
	}
	return m.put(r)
}

func (m *model) put(r silo.Record) error {
	c := m.claim(request{verb: verbPut, key: r.Property(record.PropertyUniqueKey)}, r)
	switch {
	case c == nil:
		return fmt.Errorf("%v was not put, was refused, or is there twice", r.Keys())
	case !bytes.Equal(r.Body, c.message.Body) || r.Tag() != c.message.Tag || r.MessageGroup() != c.message.MessageGroup || r.Message().Flag != c.message.Flag:
		return fmt.Errorf("the message of %v has changed", c)
	case r.Queue.Topic == record.TimerTopic:
		m.byKey[c.key] = m.addTimer(r, c.message.Queue, c.message.DeliverAt)
	case r.Queue != c.message.Queue || r.StoreTime().Before(c.message.DeliverAt):
		return fmt.Errorf("%v is for %v at %v, and was delivered at %v", c, c.message.Queue, c.message.DeliverAt, r.StoreTime())
	default:
		m.enqueue(r)
	}
	return nil
}

func (m *model) enqueue(r silo.Record) {
	if r.QueueOffset == 0 { // a replica that has never seen a queue begins it afresh once it is promoted
		m.queues[r.Queue] = slices.DeleteFunc(m.queues[r.Queue], func(old *message) bool { return old.LogOffset < m.mayBeExpired })
	}
	// A restored store may not know which offsets a cover stands for, or have expired. In any other, checkQueues refuses this.
	m.queues[r.Queue] = slices.DeleteFunc(m.queues[r.Queue], func(old *message) bool {
		return (old.lost || m.reusable[old.LogOffset]) && old.QueueOffset >= r.QueueOffset
	})
	m.queues[r.Queue] = append(m.queues[r.Queue], &message{Record: r, lost: m.lost})
}

func (m *model) deleteTopic(topic string, at silo.LogOffset) {
	for _, t := range m.timers {
		if t.to.Topic == topic {
			m.finish(t, at)
			t.deleted = true
		}
	}
	maps.DeleteFunc(m.queues, func(q silo.Queue, _ []*message) bool { return q.Topic == topic })
	for _, sub := range m.subscriptions {
		for _, r := range []*reader{m.reader(sub.subscription), m.reader(sub.deadLetters())} {
			if r.topic == topic {
				m.clear(r, at)
			} else if r.queue(retryQueue).Topic == topic {
				delete(r.lastOp, retryQueue)
			}
		}
	}
}

// checkCopy requires a copy that the store has made to be the same message as its source.
func checkCopy(source, copied silo.Record) error {
	a, b := source.Message(), copied.Message()
	if !bytes.Equal(a.Body, b.Body) || a.Tag != b.Tag || !slices.Equal(a.Keys, b.Keys) || a.Flag != b.Flag || a.SysFlag != b.SysFlag || !a.BornTime.Equal(b.BornTime) ||
		source.MessageGroup() != copied.MessageGroup() || source.Property(record.PropertyUniqueKey) != copied.Property(record.PropertyUniqueKey) {
		return fmt.Errorf("the copy of %v at log offset %d is another message, %v", a.Keys, source.LogOffset, b.Keys)
	}
	return nil
}
