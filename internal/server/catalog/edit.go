package catalog

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/store/journal"
)

// Edit is a change in progress, which readers of the table do not see yet.
type Edit[T any] struct {
	table   *Table[T]
	touched map[string]draft[T]
	// companions has the new entries of the table's companion. An empty one is deleted.
	companions map[string]*jsonfile.Object
	count      int // of the entries, as the edit has left them
	err        error
}

// draft is what an entry is to become.
type draft[T any] struct {
	entry  T
	object *jsonfile.Object // nil if it is deleted
}

// Get returns an entry as the edit has left it.
func (e *Edit[T]) Get(name string) (T, bool) {
	if d, found := e.touched[name]; found {
		return d.entry, d.object != nil
	}
	return e.table.Get(name)
}

// Set creates or changes an entry. If the entry is invalid, the whole edit fails.
func (e *Edit[T]) Set(name string, entry T) { e.SetWith(name, entry, new(jsonfile.Object)) }

// SetWith is Set for an entry that comes with JSON members which Silo does not know.
func (e *Edit[T]) SetWith(name string, entry T, others *jsonfile.Object) {
	_, found := e.Get(name)
	if e.err == nil {
		e.err = e.table.check(entry)
	}
	if e.err == nil && !found {
		e.err = e.table.checkRoom(name, e.count)
		e.count++
	}
	if e.err != nil {
		return
	}
	before := e.table.Entry(name)
	if d, touched := e.touched[name]; touched {
		before = d.object
	}
	object := before.Clone()
	object.Merge(others)
	object.Merge(jsonfile.From(entry))
	e.touched[name] = draft[T]{entry, object}
}

// Add is Set, unless the entry exists.
func (e *Edit[T]) Add(name string, entry T) {
	if _, found := e.Get(name); !found {
		e.Set(name, entry)
	}
}

// Delete removes an entry, if it exists.
func (e *Edit[T]) Delete(name string) {
	if _, found := e.Get(name); found {
		e.touched[name] = draft[T]{}
		e.count--
	}
}

// Edit applies a change atomically. Edits run one at a time, and their cost does
// not grow with the table.
func (t *Table[T]) Edit(edit func(*Edit[T]) error) error {
	return t.edit(edit, func(e *Edit[T], version DataVersion) error {
		if t.journal.Size() >= journal.FullBytes {
			if err := t.save(); err != nil {
				return err
			}
		}
		change := e.change(version)
		if err := t.config.Dir.WithRoom(func() error { return t.journal.Append(t.document, change) }); err != nil {
			return fmt.Errorf("saving the %ss: %w", t.noun, err)
		}
		t.mu.Lock()
		e.apply(&t.contents, version, change)
		t.mu.Unlock()
		t.config.Changed(slices.Collect(maps.Keys(e.touched)))
		return nil
	})
}

// Rewrite is Edit that writes the whole file, and so needs no journal.
func (t *Table[T]) Rewrite(edit func(*Edit[T]) error) error {
	return t.edit(edit, func(e *Edit[T], version DataVersion) error {
		next := contents[T]{document: t.document.Clone(), entries: maps.Clone(t.entries)}
		e.apply(&next, version, e.change(version))
		return t.replace(next)
	})
}

// EditMany is Edit for a change of so many entries. It rewrites the file if they are more
// than the journal, whose size is bounded, can be sure to hold.
func (t *Table[T]) EditMany(entries int, edit func(*Edit[T]) error) error {
	const maxJournaled = 100
	if entries > maxJournaled {
		return t.Rewrite(edit)
	}
	return t.Edit(edit)
}

func (t *Table[T]) edit(edit func(*Edit[T]) error, commit func(*Edit[T], DataVersion) error) error {
	t.editing.Lock()
	defer t.editing.Unlock()
	e := &Edit[T]{table: t, touched: map[string]draft[T]{}, count: len(t.entries)}
	if err := edit(e); err != nil {
		return err
	} else if e.err != nil || len(e.touched)+len(e.companions) == 0 {
		return e.err
	}
	version := t.version
	// Go's client reads the counter as 32 bits.
	version.Counter, version.Timestamp = (version.Counter+1)%math.MaxInt32, time.Now().UnixMilli()
	return commit(e, version)
}

func (e *Edit[T]) change(version DataVersion) journal.Change {
	t, change := e.table, journal.NewChange(jsonfile.From(version))
	for _, name := range slices.Sorted(maps.Keys(e.touched)) {
		if object := e.touched[name].object; object != nil {
			change.Set(t.member, name, object)
			continue
		}
		change.Delete(t.member, name)
		if t.companion != "" {
			change.Delete(t.companion, name)
		}
	}
	for name, object := range e.companions {
		if object.Len() > 0 {
			change.Set(t.companion, name, object)
		} else {
			change.Delete(t.companion, name)
		}
	}
	return change
}

func (e *Edit[T]) apply(c *contents[T], version DataVersion, change journal.Change) {
	change.Apply(c.document)
	c.version = version
	for name, d := range e.touched {
		if d.object == nil {
			delete(c.entries, name)
		} else {
			c.entries[name] = d.entry
		}
	}
}
