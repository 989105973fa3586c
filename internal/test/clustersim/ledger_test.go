package clustersim

import (
	"fmt"
	"sync"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/remoting/wire"
)

// A message's body begins with its id, which is its kind and a number.
type kind byte

const (
	plain      kind = 'm'
	job        kind = 'j'
	delayed    kind = 'd'
	timed      kind = 't'
	committed  kind = 'c'
	rolledBack kind = 'r'

	idBytes = 7
)

func kindOf(id string) kind { return kind(id[0]) }

func idOf(r record.Record) string { return string(r.Body()[:min(idBytes, len(r.Body()))]) }

// A sighting is a broker's word to a client that a message is at some place.
type sighting struct {
	id          string
	how         string
	by          *node
	logOffset   int64
	queue       silo.Queue // zero if the client is not told
	queueOffset int64
	asked, at   time.Time
}

func (s sighting) String() string {
	text := fmt.Sprintf("%v %s %s at log offset %d", s.by, s.how, s.id, s.logOffset)
	if s.queue.Topic != "" {
		text += fmt.Sprintf(", offset %d of %v", s.queueOffset, s.queue)
	}
	return text
}

type slot struct {
	queue  silo.Queue
	offset int64
}

// A ledger is all that the clients have been told. It fails the seed as soon as two things contradict each other.
type ledger struct {
	world *world

	mu          sync.Mutex
	sends       []sighting // those that were acknowledged
	inLog       map[int64]sighting
	inQueue     map[slot]sighting
	settledAt   map[string]time.Time // when a transaction's end or a job's ack was first acknowledged
	done        map[string]bool      // the jobs for which an ack was sent
	deletions   int                  // of the side topic, whatever the answer
	lastDeleted time.Time            // when the last acknowledged one was asked for
}

func newLedger(w *world) *ledger {
	return &ledger{world: w, inLog: map[int64]sighting{}, inQueue: map[slot]sighting{}, settledAt: map[string]time.Time{}, done: map[string]bool{}}
}

func (l *ledger) saw(s sighting) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s.at = time.Now()
	first, known := l.inLog[s.logOffset]
	if !known {
		l.world.trace.add("client", "%v", s)
		l.inLog[s.logOffset] = s
	} else if first.id != s.id {
		l.contradiction(first, s)
	}
	if s.queue.Topic == "" || s.queue == side { // a deleted topic starts again at offset 0
		return
	}
	if first, known := l.inQueue[slot{s.queue, s.queueOffset}]; !known {
		l.inQueue[slot{s.queue, s.queueOffset}] = s
	} else if first.id != s.id {
		l.contradiction(first, s)
	}
}

func (l *ledger) contradiction(first, second sighting) {
	l.world.fail(fmt.Errorf("two messages have one offset: %v; %v later, %v", first, second.at.Sub(first.at), second))
}

func (l *ledger) acknowledged(s sighting) {
	l.saw(s)
	l.world.count(ackedSends, 1)
	l.mu.Lock()
	defer l.mu.Unlock()
	s.at = time.Now()
	l.sends = append(l.sends, s)
}

// refused fails the seed for the codes that producers take to mean that the message is stored.
func (l *ledger) refused(by *node, id string, answer *wire.Command) {
	if code := answer.Code; code == wire.FlushDiskTimeout || code == wire.FlushReplicaTimeout || code == wire.ReplicaNotAvailable {
		l.world.fail(fmt.Errorf("%v answers the send of %s with code %d, which producers don't retry: %s", by, id, code, answer.Remark))
	}
}

func (l *ledger) read(s sighting) {
	l.saw(s)
	l.world.count(reads, 1)
}

func (l *ledger) popped(s sighting) {
	l.read(s)
	if l.settledBefore(s.id, s.asked) {
		l.world.fail(fmt.Errorf("an acknowledged job has come back: %v", s))
	}
}

func (l *ledger) worked(id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.done[id] = true
}

func (l *ledger) settled(id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, found := l.settledAt[id]; !found {
		l.settledAt[id] = time.Now()
	}
}

func (l *ledger) settledBefore(id string, t time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	at, found := l.settledAt[id]
	return found && at.Before(t)
}

func (l *ledger) deleting() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.deletions++
}

func (l *ledger) deleted(asked time.Time) {
	l.world.count(deletions, 1)
	l.mu.Lock()
	defer l.mu.Unlock()
	if asked.After(l.lastDeleted) {
		l.lastDeleted = asked
	}
}
