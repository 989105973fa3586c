package sim

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/record"
)

// fate is what is promised of a message.
type fate int

const (
	gone          fate = iota // refused, or known to be lost: it must never appear
	possible                  // it may be there
	survivesKill              // it is there unless the power is cut or a sync fails
	survivesPower             // it is there
)

func (f fate) String() string {
	return [...]string{"gone", "possible", "safe from a kill", "safe from a power cut"}[f]
}

// entry is a message that has been given to the store.
type entry struct {
	id      int
	message silo.Message
	fate    fate
	placed  bool // receipt is known
	receipt silo.Receipt

	// A delayed message has two entries: one as it waits, and one as it is delivered.
	source, delivery *entry

	deleted bool   // with its topic, and the deletion was acknowledged
	harmed  bool   // the simulation has destroyed its record; its queue offset stays taken
	remains []byte // of that record
}

func (e *entry) String() string {
	return fmt.Sprintf("message %d (%v; placed %v at log offset %d, %v offset %d)", e.id, e.fate, e.placed, e.receipt.LogOffset, e.receipt.Queue, e.receipt.QueueOffset)
}

// A ledger is what the store has promised so far.
type ledger struct {
	entries []*entry
	// unreported is the harmed entries that the next repair must list.
	unreported []*entry
	// deleted is the log offset of each topic's newest tombstone, which may have expired since.
	deleted map[string]silo.LogOffset
	// flushed is the group's durable consumer offset in each topic.
	flushed map[string]silo.QueueOffset
	// start is where the log started when it was last opened.
	start     silo.LogOffset
	mayExpire bool
}

var topics = []string{"orders", "payments"}

func randomQueue(r *rand.Rand) silo.Queue {
	return silo.Queue{Topic: topics[r.IntN(len(topics))], ID: r.IntN(2)}
}

func key(id int) string { return "k" + strconv.Itoa(id) }

func (l *ledger) newEntry(r *rand.Rand, mayDelay bool) *entry {
	e := &entry{id: len(l.entries), fate: possible}
	// Zeros in a body look like sectors that were never written.
	body := bytes.Repeat([]byte{[]byte{0, 'x', 0xDA}[r.IntN(3)]}, r.IntN([]int{20, 200, 1200}[r.IntN(3)]))
	e.message = silo.Message{Queue: randomQueue(r), Tag: "tag", Keys: []string{key(e.id), "all"}, Body: append(body, key(e.id)...)}
	if r.IntN(10) == 0 {
		e.message.Properties = map[string]string{"WAIT": "false"}
	}
	l.entries = append(l.entries, e)
	if mayDelay && r.IntN(5) == 0 {
		e.message.DelayLevel = 1 + r.IntN(len(delayLevels))
		e.delivery = &entry{id: e.id, message: e.message, fate: possible, source: e}
		l.entries = append(l.entries, e.delivery)
	}
	return e
}

// identify returns the entry of a record that the store has served, if the
// record is right in every respect.
func (l *ledger) identify(r silo.Record) (*entry, error) {
	id := -1
	if keys := r.Keys(); len(keys) > 0 {
		id, _ = strconv.Atoi(strings.TrimPrefix(keys[0], "k"))
	}
	if id < 0 || id >= len(l.entries) {
		return nil, fmt.Errorf("the record at log offset %d was never put", r.LogOffset)
	}
	e, queue := l.entries[id], l.entries[id].message.Queue
	if e.delivery != nil && r.Queue == queue {
		e = e.delivery
	} else if e.delivery != nil {
		queue = silo.Queue(record.LevelQueue(e.message.DelayLevel))
	}
	switch m := e.message; {
	case r.Queue != queue || !bytes.Equal(r.Body, m.Body) || r.Tag() != m.Tag || !slices.Equal(r.Keys(), m.Keys):
		return nil, fmt.Errorf("%v has changed", e)
	case e.placed && !sameReceipt(e.receipt, r.Receipt()):
		return nil, fmt.Errorf("%v has moved to %+v", e, r.Receipt())
	}
	return e, nil
}

func sameReceipt(a, b silo.Receipt) bool {
	return a.Queue == b.Queue && a.QueueOffset == b.QueueOffset && a.LogOffset == b.LogOffset && a.Size == b.Size
}

// saw records that the store has shown a record, and so promises something of it.
func (l *ledger) saw(r silo.Record, promise fate) error {
	e, err := l.identify(r)
	if err != nil {
		return err
	} else if e.fate == gone {
		return fmt.Errorf("%v has appeared", e)
	}
	e.placed, e.receipt, e.fate = true, r.Receipt(), max(e.fate, promise)
	return nil
}

// placed returns the messages that are known to be in the running store.
func (l *ledger) placed() (entries []*entry) {
	for _, e := range l.entries {
		if e.placed && e.fate != gone {
			entries = append(entries, e)
		}
	}
	return entries
}

// loseCache takes back what was promised only while the page cache lasts.
func (l *ledger) loseCache() {
	for _, e := range l.entries {
		if e.fate == survivesKill {
			e.fate = possible
		}
	}
}

// forgetDeliveries lets the copies that may be lost be delivered again, elsewhere.
func (l *ledger) forgetDeliveries() {
	for _, e := range l.entries {
		if e.source != nil && e.fate == possible {
			e.placed = false
		}
	}
}

// shown is what a store's log holds.
type shown struct {
	start, end silo.LogOffset
	records    []silo.Record             // the ledger's messages
	all        []silo.Record             // every record but the covers
	deleted    map[string]silo.LogOffset // each topic's newest tombstone
	model      *model                    // set by inspectOpen
}

// queues reports whether a record has a place in a queue that has not been deleted.
func (s *shown) queues(r silo.Record) bool { return raw(r).Queued() && s.current(r.Receipt()) }

func (s *shown) expired(e *entry) bool {
	return e.placed && e.fate != gone && e.receipt.LogOffset < s.start
}

// current reports whether a record is of its topic's present life.
func (s *shown) current(r silo.Receipt) bool { return r.LogOffset >= s.deleted[r.Queue.Topic] }

// checkLog checks all that a log shows against the promises, and returns the
// entries of its records.
func (l *ledger) checkLog(log *shown) (map[*entry]bool, error) {
	if log.start < l.start || log.start > l.start && !l.mayExpire {
		return nil, fmt.Errorf("the log's start has moved from %d to %d", l.start, log.start)
	}
	present := map[*entry]bool{}
	for _, r := range log.records {
		e, err := l.identify(r)
		switch {
		case err != nil:
			return nil, err
		case e.fate == gone || present[e] || e.deleted && log.current(e.receipt):
			return nil, fmt.Errorf("%v has come back, at log offset %d", e, r.LogOffset)
		}
		present[e] = true
	}
	for _, e := range l.entries {
		switch {
		case present[e] || e.fate == gone || log.expired(e):
		case e.fate != possible:
			return nil, fmt.Errorf("%v is lost; the log ends at %d", e, log.end)
		case e.placed && e.receipt.LogOffset < log.end:
			return nil, fmt.Errorf("%v is missing from a log that goes on to %d", e, log.end)
		}
	}
	return present, nil
}

// adopt checks the log that a newly opened store shows, and updates the ledger to match it.
func (l *ledger) adopt(log *shown, promise fate) error {
	present, err := l.checkLog(log)
	if err != nil {
		return err
	}
	for _, e := range l.entries {
		switch {
		case present[e] || log.expired(e) || e.harmed:
		case e.source != nil:
			e.fate, e.placed = possible, false // it is delivered again
		default:
			e.fate = gone
		}
	}
	for _, r := range log.records {
		if err := l.saw(r, promise); err != nil {
			return err
		}
	}
	l.start, l.deleted = log.start, log.deleted
	return nil
}
