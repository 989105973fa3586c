package filter

import (
	"strings"
	"sync"
)

// Estimates of memory, by which a cache is bounded.
const (
	cacheBytes  = 8 << 20
	entryBytes  = 512
	nodeBytes   = 160
	stringBytes = 32
)

var tagCache, sqlCache cache

// cache holds the results of compiling, by expression. Errors are kept too, because a
// consumer repeats a pull that has failed.
type cache struct {
	mu      sync.RWMutex
	entries map[string]entry
	bytes   int
}

type entry struct {
	filter *Filter
	err    error
	bytes  int
}

func (c *cache) get(expression string, compile func(string) (*Filter, error)) (*Filter, error) {
	c.mu.RLock()
	e, found := c.entries[expression]
	c.mu.RUnlock()
	if found {
		return e.filter, e.err
	}
	expression = strings.Clone(expression) // it may be a part of a large request
	e.filter, e.err = compile(expression)
	e.bytes = entryBytes + len(expression)
	if e.filter != nil {
		e.bytes += e.filter.bytes
	}
	if e.bytes <= cacheBytes/4 {
		c.add(expression, e)
	}
	return e.filter, e.err
}

// add evicts at random, which spares a hit any bookkeeping.
func (c *cache) add(expression string, e entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, found := c.entries[expression]; found {
		return
	}
	for other, old := range c.entries {
		if c.bytes+e.bytes <= cacheBytes {
			break
		}
		delete(c.entries, other)
		c.bytes -= old.bytes
	}
	if c.entries == nil {
		c.entries = map[string]entry{}
	}
	c.entries[expression] = e
	c.bytes += e.bytes
}
