package catalog

import (
	"errors"
	"fmt"
	"maps"
	"sync"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/store/journal"
)

// ErrFull is wrapped by the error of an edit that would exceed the table's limit.
var ErrFull = errors.New("delete those that are no longer used")

// kind holds what differs between the table of topics and that of groups.
type kind[T any] struct {
	file, member string
	// companion, if set, is a JSON member with the same keys, whose entries are deleted with the table's.
	companion string
	noun      string
	limit     func(name string) int // how many entries the table may have when one of that name is added
	read      func(name string, entry *jsonfile.Object) (T, error)
	check     func(T) error // applies to edits, and not to what the file already holds
}

// Config is what a table needs of its store.
type Config struct {
	Dir checkpoint.Dir
	// Announce is passed on to the [journal.Writer].
	Announce func() error
	// Changed, if set, is called with the names that a change has set or deleted, or with
	// nil if the whole table was replaced. Calls do not overlap with other changes.
	Changed func(names []string)
}

// Table holds named settings in one of RocketMQ's JSON files, and preserves the
// members that Silo does not know. A change is durable before anybody sees it:
// it goes to a journal at once, and to the file with the next Save. A Table is safe
// for concurrent use, and reads of one entry never wait for the disk.
type Table[T any] struct {
	kind[T]
	config Config

	// editing is held to change the table, and to read all of the document.
	editing sync.Mutex
	journal journal.Writer
	saver   jsonfile.Saver

	mu sync.RWMutex // also held, briefly, while contents changes
	contents[T]
}

type contents[T any] struct {
	document *jsonfile.Object
	version  DataVersion
	entries  map[string]T
}

// open reads the file, into which recovery has moved any journal.
func open[T any](config Config, k kind[T]) (*Table[T], error) {
	if config.Changed == nil {
		config.Changed = func([]string) {}
	}
	t := &Table[T]{kind: k, config: config, journal: journal.Writer{Dir: config.Dir, File: k.file, Announce: config.Announce}}
	document, _, err := jsonfile.Load(config.Dir.FS, t.path())
	if err != nil {
		return nil, err
	}
	if t.contents, err = t.decode(document); err != nil {
		return nil, fmt.Errorf("%s: %w; correct the file", t.path(), err)
	}
	return t, nil
}

func (t *Table[T]) path() string { return t.config.Dir.Join(checkpoint.ConfigDir, t.file) }

func (t *Table[T]) decode(document *jsonfile.Object) (contents[T], error) {
	c := contents[T]{document: document, entries: map[string]T{}}
	if err := document.Object(journal.VersionMember).Decode(&c.version); err != nil {
		return c, err
	}
	table := document.Object(t.member)
	for _, name := range table.Keys() {
		entry, err := t.read(name, table.Object(name))
		if err != nil {
			return c, fmt.Errorf("%s %s: %w", t.noun, name, err)
		}
		c.entries[name] = entry
	}
	return c, nil
}

// Get returns an entry. The caller must not change the maps in it.
func (t *Table[T]) Get(name string) (T, bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	entry, found := t.entries[name]
	return entry, found
}

// Len returns how many entries there are.
func (t *Table[T]) Len() int {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return len(t.entries)
}

// First returns the lowest name of an entry that matches.
func (t *Table[T]) First(matches func(T) bool) (first string, found bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for name, entry := range t.entries {
		if matches(entry) && (!found || name < first) {
			first, found = name, true
		}
	}
	return first, found
}

// Version changes with each change.
func (t *Table[T]) Version() DataVersion {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.version
}

// Select returns a copy of the named entries, or of all if names is nil, and the table's version.
func (t *Table[T]) Select(names []string) (map[string]T, DataVersion) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if names == nil {
		return maps.Clone(t.entries), t.version
	}
	some := make(map[string]T, len(names))
	for _, name := range names {
		if entry, found := t.entries[name]; found {
			some[name] = entry
		}
	}
	return some, t.version
}

// Entry returns an entry as the file holds it, or nil. The caller must not change it.
func (t *Table[T]) Entry(name string) *jsonfile.Object {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.document.Object(t.member).Object(name)
}

// Compact returns the whole table as JSON without white space.
func (t *Table[T]) Compact() []byte {
	t.editing.Lock()
	defer t.editing.Unlock()
	// Clients require these two members, which are missing if there is no file yet.
	whole := new(jsonfile.Object)
	whole.Set(journal.VersionMember, jsonfile.From(t.version))
	whole.Child(t.member)
	whole.Merge(t.document)
	return whole.Compact()
}

// CheckRoom returns an error if the table is too full for a new entry of that name.
func (t *Table[T]) CheckRoom(name string) error { return t.checkRoom(name, t.Len()) }

func (t *Table[T]) checkRoom(name string, count int) error {
	if count >= t.limit(name) {
		return fault.New(fault.ErrInvalid, "the broker has %d %ss, which is the limit; %w", count, t.noun, ErrFull)
	}
	return nil
}

// Replace replaces this table with another broker's, if they differ. It leaves
// out the entries that Silo does not support, and returns an error for each.
func (t *Table[T]) Replace(document *jsonfile.Object) (leftOut []error, err error) {
	t.editing.Lock()
	defer t.editing.Unlock()
	if document.Object(t.member) == nil {
		return nil, fmt.Errorf("the table of %ss lacks %s", t.noun, t.member)
	}
	theirs, err := t.decode(document)
	if err != nil {
		return nil, err
	}
	for name, entry := range theirs.entries {
		if err := t.check(entry); errors.Is(err, fault.ErrUnsupported) {
			leftOut = append(leftOut, fmt.Errorf("%s %.255s: %w", t.noun, name, err))
			delete(theirs.entries, name)
			document.Object(t.member).Delete(name)
		}
	}
	if theirs.version == t.version && len(theirs.entries) == len(t.entries) {
		return leftOut, nil
	}
	return leftOut, t.replace(theirs)
}

// replace writes a whole new file. The journal is first moved into the old file, or
// a crash could leave it to be replayed on the new one.
func (t *Table[T]) replace(next contents[T]) error {
	if err := t.save(); err != nil {
		return err
	}
	if err := t.write(next.document); err != nil {
		return err
	}
	t.mu.Lock()
	t.contents = next
	t.mu.Unlock()
	t.config.Changed(nil)
	return nil
}

// Save moves the journal, if there is one, into the file. Edits wait meanwhile.
func (t *Table[T]) Save() error {
	t.editing.Lock()
	defer t.editing.Unlock()
	return t.save()
}

func (t *Table[T]) save() error {
	if !t.journal.Exists() {
		return nil
	}
	if t.journal.Size() > 0 {
		if err := t.write(t.document); err != nil {
			return err
		}
	}
	return t.journal.Clear()
}

func (t *Table[T]) write(document *jsonfile.Object) error {
	dir := t.config.Dir
	if err := dir.WithRoom(func() error { return t.saver.Save(dir.FS, t.path(), document.Bytes()) }); err != nil {
		return fmt.Errorf("saving the %ss: %w", t.noun, err)
	}
	return nil
}
