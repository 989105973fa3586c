package sim

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/silo/silo"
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
	remains []byte // what harm has left of its record
}

func (e *entry) String() string {
	return fmt.Sprintf("message %d (%v; placed %v at log offset %d, %v offset %d)", e.id, e.fate, e.placed, e.receipt.LogOffset, e.receipt.Queue, e.receipt.QueueOffset)
}

func (e *entry) end() silo.LogOffset { return e.receipt.LogOffset + silo.LogOffset(e.receipt.Size) }

// A ledger is what the store has promised so far.
type ledger struct {
	entries []*entry
	// harmed is the messages whose bytes the simulation has destroyed. Their queue
	// offsets stay taken.
	harmed []*entry
	// unreported is those of them that the next repair must list.
	unreported []*entry
}

var topics = []string{"orders", "payments"}

func randomQueue(r *rand.Rand) silo.Queue {
	return silo.Queue{Topic: topics[r.IntN(len(topics))], ID: r.IntN(2)}
}

func key(id int) string { return "k" + strconv.Itoa(id) }

func (l *ledger) newEntry(r *rand.Rand) *entry {
	e := &entry{id: len(l.entries), fate: possible}
	// Zeros in a body look like sectors that were never written.
	body := bytes.Repeat([]byte{[]byte{0, 'x', 0xDA}[r.IntN(3)]}, r.IntN([]int{20, 200, 1200}[r.IntN(3)]))
	e.message = silo.Message{Queue: randomQueue(r), Tag: "tag", Keys: []string{key(e.id), "all"}, Body: append(body, key(e.id)...)}
	if r.IntN(10) == 0 {
		e.message.Properties = map[string]string{"WAIT": "false"}
	}
	l.entries = append(l.entries, e)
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
	e := l.entries[id]
	switch m := e.message; {
	case r.Queue != m.Queue || !bytes.Equal(r.Body, m.Body) || r.Tag() != m.Tag || !slices.Equal(r.Keys(), m.Keys):
		return nil, fmt.Errorf("%v has changed", e)
	case e.placed && !sameReceipt(e.receipt, r.Receipt()):
		return nil, fmt.Errorf("%v has moved to %+v", e, r.Receipt())
	}
	return e, nil
}

func sameReceipt(a, b silo.Receipt) bool {
	return a.Queue == b.Queue && a.QueueOffset == b.QueueOffset && a.LogOffset == b.LogOffset && a.Size == b.Size
}

// saw takes in that the store has shown a record, and so promises something of it.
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

func madeDurable(entries []*entry) {
	for _, e := range entries {
		e.fate = survivesPower
	}
}

// loseCache takes back what was promised only while the page cache lasts.
func (l *ledger) loseCache() {
	for _, e := range l.entries {
		if e.fate == survivesKill {
			e.fate = possible
		}
	}
}

// checkLog holds all that a log shows against the promises, and returns the
// entries of its records.
func (l *ledger) checkLog(records []silo.Record, end silo.LogOffset) (map[*entry]bool, error) {
	present := map[*entry]bool{}
	for _, r := range records {
		e, err := l.identify(r)
		switch {
		case err != nil:
			return nil, err
		case e.fate == gone || present[e]:
			return nil, fmt.Errorf("%v has come back, at log offset %d", e, r.LogOffset)
		}
		present[e] = true
	}
	for _, e := range l.entries {
		switch {
		case present[e] || e.fate == gone:
		case e.fate != possible:
			return nil, fmt.Errorf("%v is lost; the log ends at %d", e, end)
		case e.placed && e.receipt.LogOffset < end:
			return nil, fmt.Errorf("%v is missing from a log that goes on to %d", e, end)
		}
	}
	return present, nil
}

// adopt makes the ledger that of a store which has been opened and shows these records.
func (l *ledger) adopt(records []silo.Record, end silo.LogOffset, promise fate) error {
	present, err := l.checkLog(records, end)
	if err != nil {
		return err
	}
	for _, e := range l.entries {
		if !present[e] {
			e.fate = gone
		}
	}
	for _, r := range records {
		if err := l.saw(r, promise); err != nil {
			return err
		}
	}
	return nil
}
