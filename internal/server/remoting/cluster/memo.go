package cluster

import (
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
)

// maxMemos bounds the entries of a memo.
const maxMemos = 10_000

// memo remembers what other servers have answered. The zero memo is ready, and safe for concurrent use.
type memo[V any] struct {
	mu      sync.Mutex
	entries map[string]memoEntry[V]
	loading singleflight.Group
}

type memoEntry[V any] struct {
	value V
	until time.Time
}

// get returns a key's value. If that has expired, load replaces it, once for all who ask
// meanwhile. load gets the expired value, and returns for how long its result holds.
func (m *memo[V]) get(key string, load func(expired V) (V, time.Duration)) V {
	m.mu.Lock()
	entry := m.entries[key]
	m.mu.Unlock()
	if time.Now().Before(entry.until) {
		return entry.value
	}
	loaded, _, _ := m.loading.Do(key, func() (any, error) {
		value, lifetime := load(entry.value)
		m.put(key, memoEntry[V]{value, time.Now().Add(lifetime)})
		return value, nil
	})
	return loaded.(V)
}

func (m *memo[V]) put(key string, entry memoEntry[V]) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.entries == nil {
		m.entries = map[string]memoEntry[V]{}
	}
	delete(m.entries, key)
	for other := range m.entries { // in random order
		if len(m.entries) < maxMemos {
			break
		}
		delete(m.entries, other)
	}
	m.entries[key] = entry
}
