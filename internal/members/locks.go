package members

import (
	"maps"
	"sync"
	"time"

	"github.com/silo/silo/internal/protocol"
)

const (
	// lockLife is twice as long as a Java client trusts a lock.
	lockLife = time.Minute
	maxLocks = 200_000
)

// Locks gives each queue to one orderly consumer of a group at a time. A lock
// outlives its holder's connection, since the holder may still be at work. The
// zero Locks is ready, and safe for concurrent use.
type Locks struct {
	mu   sync.Mutex
	held map[lockName]lock
}

type lockName struct {
	group string
	queue protocol.Queue
}

type lock struct {
	clientID string
	until    time.Time
}

// Lock takes or renews a lock, and reports whether the client has it.
func (l *Locks) Lock(group, clientID string, queue protocol.Queue) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	name, now := lockName{group, queue}, time.Now()
	held, found := l.held[name]
	if found && held.clientID != clientID && now.Before(held.until) || !found && len(l.held) >= maxLocks {
		return false
	}
	if l.held == nil {
		l.held = map[lockName]lock{}
	}
	l.held[name] = lock{clientID, now.Add(lockLife)}
	return true
}

// Unlock gives up a lock, if the client has it.
func (l *Locks) Unlock(group, clientID string, queue protocol.Queue) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if name := (lockName{group, queue}); l.held[name].clientID == clientID {
		delete(l.held, name)
	}
}

// Expire forgets the locks that have run out.
func (l *Locks) Expire() {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(l.held, func(_ lockName, held lock) bool { return !now.Before(held.until) })
}
