package catalog

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/silo/silo/internal/checkpoint"
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/protocol"
)

const versionMember = "dataVersion"

// ErrFull is in the error of an edit that would outgrow its table.
var ErrFull = errors.New("delete those that are no longer used")

// kind is what tells the tables apart.
type kind[T any] struct {
	file, member string
	noun         string
	limit        int
	defaults     func(name string) T
	check        func(T) error // of what is set, not of what is found in the file
}

// Table is named settings in a file that is shared with RocketMQ, whose members
// stay when Silo does not know them. A change is durable before anybody sees it.
// A Table is safe for concurrent use, and reads never wait.
type Table[T any] struct {
	kind[T]
	dir     checkpoint.Dir
	changed func()

	mu      sync.Mutex // held to change
	current atomic.Pointer[contents[T]]
}

// contents is replaced, never changed in place.
type contents[T any] struct {
	document *jsonfile.Object
	version  protocol.DataVersion
	entries  map[string]T
}

func open[T any](dir checkpoint.Dir, k kind[T], changed func()) (*Table[T], error) {
	t := &Table[T]{kind: k, dir: dir, changed: changed}
	document, _, err := jsonfile.Load(dir.FS, t.path())
	if err != nil {
		return nil, err
	}
	loaded, err := t.decode(document)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; correct the file", t.path(), err)
	}
	t.current.Store(loaded)
	return t, nil
}

func (t *Table[T]) path() string { return t.dir.Join(checkpoint.ConfigDir, t.file) }

func (t *Table[T]) decode(document *jsonfile.Object) (*contents[T], error) {
	c := &contents[T]{document: document, entries: map[string]T{}}
	if err := document.Object(versionMember).Decode(&c.version); err != nil {
		return nil, err
	}
	table := document.Object(t.member)
	for _, name := range table.Keys() {
		entry := t.defaults(name)
		if err := table.Object(name).Decode(&entry); err != nil {
			return nil, fmt.Errorf("%s %s: %w", t.noun, name, err)
		}
		c.entries[name] = entry
	}
	return c, nil
}

// Get returns an entry. The caller must not change the maps in it.
func (t *Table[T]) Get(name string) (T, bool) {
	entry, found := t.current.Load().entries[name]
	return entry, found
}

// All returns the entries, which the caller must not change, and their version.
func (t *Table[T]) All() (map[string]T, protocol.DataVersion) {
	c := t.current.Load()
	return c.entries, c.version
}

// Document returns what the file holds, which the caller must not change.
func (t *Table[T]) Document() *jsonfile.Object { return t.current.Load().document }

// Entry returns an entry as the file holds it, or nil. The caller must not change it.
func (t *Table[T]) Entry(name string) *jsonfile.Object {
	return t.Document().Object(t.member).Object(name)
}

// Edit is a change under way.
type Edit[T any] struct {
	table *Table[T]
	*contents[T]
	touched bool
	err     error
}

// Get returns an entry as the edit has left it.
func (e *Edit[T]) Get(name string) (T, bool) {
	entry, found := e.entries[name]
	return entry, found
}

func (e *Edit[T]) touch() *jsonfile.Object {
	if !e.touched {
		e.contents, e.touched = &contents[T]{e.document.Clone(), e.version, maps.Clone(e.entries)}, true
	}
	return e.document.Child(e.table.member)
}

// Set makes or changes an entry. If it is refused, so is the whole edit.
func (e *Edit[T]) Set(name string, entry T) { e.SetWith(name, entry, new(jsonfile.Object)) }

// SetWith is Set for an entry that comes with members which Silo does not know.
func (e *Edit[T]) SetWith(name string, entry T, others *jsonfile.Object) {
	if _, found := e.entries[name]; !found && len(e.entries) >= e.table.limit {
		e.err = fault.New(fault.ErrInvalid, "the broker has %d %ss, which is the limit; %w", len(e.entries), e.table.noun, ErrFull)
	} else if err := e.table.check(entry); err != nil {
		e.err = err
	} else {
		others.Merge(jsonfile.From(entry))
		e.touch().Child(name).Merge(others)
		e.entries[name] = entry
	}
}

// Add is Set, unless the entry is there.
func (e *Edit[T]) Add(name string, entry T) {
	if _, found := e.entries[name]; !found {
		e.Set(name, entry)
	}
}

// Delete removes an entry, if it is there.
func (e *Edit[T]) Delete(name string) {
	if _, found := e.entries[name]; found {
		e.touch().Delete(name)
		delete(e.entries, name)
	}
}

// Edit makes a change, whole or not at all. No other is under way meanwhile.
func (t *Table[T]) Edit(change func(*Edit[T]) error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	e := Edit[T]{table: t, contents: t.current.Load()}
	if err := change(&e); err != nil {
		return err
	} else if e.err != nil || !e.touched {
		return e.err
	}
	// Go's client reads the counter as 32 bits.
	e.version.Counter, e.version.Timestamp = (e.version.Counter+1)%math.MaxInt32, time.Now().UnixMilli()
	e.document.Set(versionMember, jsonfile.From(e.version))
	return t.save(e.contents)
}

// Replace takes another broker's table in place of this one, if their versions differ.
func (t *Table[T]) Replace(document *jsonfile.Object) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	theirs, err := t.decode(document)
	switch ours := t.current.Load(); {
	case err != nil:
		return err
	case document.Object(t.member) == nil:
		return fmt.Errorf("the table of %ss lacks %s", t.noun, t.member)
	case theirs.version == ours.version && len(theirs.entries) == len(ours.entries):
		return nil
	}
	return t.save(theirs)
}

func (t *Table[T]) save(next *contents[T]) error {
	if err := t.dir.WithRoom(func() error { return jsonfile.Save(t.dir.FS, t.path(), next.document) }); err != nil {
		return fmt.Errorf("saving the %ss: %w", t.noun, err)
	}
	t.current.Store(next)
	t.changed()
	return nil
}
