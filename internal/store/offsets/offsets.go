// Package offsets stores consumer offsets and delay offsets in RocketMQ's files under
// config/.
package offsets

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/checkpoint"
)

// The file names, and the JSON member that holds the offsets in each file.
const (
	ConsumerFile = "consumerOffset.json"
	DelayFile    = "delayOffset.json"
	Table        = "offsetTable"
)

// maxPairs limits the number of pairs of group and topic.
const maxPairs = 1 << 18

// file is a JSON file of offsets, cached in memory.
type file struct {
	dir  checkpoint.Dir
	name string

	saveMu sync.Mutex     // serializes saves, so that an older version never replaces a newer one
	closed bool           // guarded by saveMu
	saver  jsonfile.Saver // guarded by saveMu
	await  func() error   // see Groups.BeforeSave; guarded by saveMu

	mu       sync.Mutex
	document *jsonfile.Object // nil until it is needed
	dirty    bool
	// savedOnce is set once this process has saved the file. What it read at first may not be
	// durable, so until then even setting an unchanged value counts as a change.
	savedOnce bool
}

// edit calls use with the offset table. use reports whether it changed the table.
func (f *file) edit(use func(table *jsonfile.Object) bool) (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.document == nil {
		if f.document, _, err = jsonfile.Load(f.dir.FS, f.dir.Join(checkpoint.ConfigDir, f.name)); err != nil {
			return err
		}
	}
	f.dirty = use(f.document.Child(Table)) || f.dirty
	return nil
}

// Save makes every change so far durable.
func (f *file) Save() error {
	f.saveMu.Lock()
	defer f.saveMu.Unlock()
	if f.closed {
		return fault.ErrClosed
	}
	return f.save()
}

// Close saves the file for the last time. The directory's lock may then be released.
func (f *file) Close() error {
	f.saveMu.Lock()
	defer f.saveMu.Unlock()
	f.closed = true
	return f.save()
}

func (f *file) save() error {
	var data []byte
	f.mu.Lock()
	if f.dirty {
		data, f.dirty, f.savedOnce = f.document.Bytes(), false, true
	}
	f.mu.Unlock()
	if data == nil {
		return nil
	}
	err := f.dir.WithRoom(func() error {
		if f.await != nil {
			if err := f.await(); err != nil {
				return err
			}
		}
		return f.saver.Save(f.dir.FS, f.dir.Join(checkpoint.ConfigDir, f.name), data)
	})
	if err != nil {
		f.mu.Lock()
		f.dirty = true
		f.mu.Unlock()
	}
	if fault.NoSpace(err) {
		return fault.New(fault.ErrDiskFull, "the disk is full, so %s can't be saved; free some space: %w", f.name, err)
	}
	return err
}

// setIndex sets an offset, and reports whether the file needs to be saved.
func (f *file) setIndex(table *jsonfile.Object, key int, offset int64) bool {
	old, had := table.Int(strconv.Itoa(key))
	table.SetIndex(key, offset)
	return !had || old != offset || !f.savedOnce
}

// Delays is the file from which RocketMQ reads the delay offsets.
type Delays struct{ file }

// OpenDelays returns the delay offsets in dir. The file is read on first use.
func OpenDelays(dir checkpoint.Dir) *Delays { return &Delays{file{dir: dir, name: DelayFile}} }

// Record saves the delay offsets of a state. They never run ahead of the synced log.
func (d *Delays) Record(state *checkpoint.State) error {
	if len(state.Delivered) == 0 {
		return nil
	}
	if err := d.edit(func(table *jsonfile.Object) (changed bool) {
		for i, offset := range state.Delivered {
			changed = offset > 0 && d.setIndex(table, i+1, offset) || changed
		}
		return changed
	}); err != nil {
		return err
	}
	return d.Save()
}

// Groups holds the consumer offsets. It is safe for concurrent use.
type Groups struct {
	file
	// byGroup and byTopic index the table's keys. They are nil until first use, and are
	// guarded by file.mu.
	byGroup, byTopic index
	// removals counts the calls that have removed offsets, and savedRemovals is how many of
	// those are durable.
	removals, savedRemovals atomic.Int64
}

// index maps a group or topic name to a set of keys.
type index map[string]map[string]bool

func (x index) add(name, key string) {
	if x[name] == nil {
		x[name] = map[string]bool{}
	}
	x[name][key] = true
}

func (x index) remove(name, key string) {
	delete(x[name], key)
	if len(x[name]) == 0 {
		delete(x, name)
	}
}

// OpenGroups returns the consumer offsets in dir. The file is read on first use.
func OpenGroups(dir checkpoint.Dir) *Groups { return &Groups{file: file{dir: dir, name: ConsumerFile}} }

// BeforeSave arranges for each save to call await once it has copied the offsets, and
// to write them only if that succeeds.
func (g *Groups) BeforeSave(await func() error) {
	g.saveMu.Lock()
	defer g.saveMu.Unlock()
	g.await = await
}

// edit is like file.edit, but first builds the indexes if necessary.
func (g *Groups) edit(use func(table *jsonfile.Object) bool) error {
	return g.file.edit(func(table *jsonfile.Object) bool {
		if g.byGroup == nil {
			g.byGroup, g.byTopic = index{}, index{}
			for _, key := range table.Keys() {
				g.index(key)
			}
		}
		return use(table)
	})
}

func (g *Groups) index(key string) {
	if topic, group, ok := SplitKey(key); ok {
		g.byGroup.add(group, key)
		g.byTopic.add(topic, key)
	}
}

// Position is a consumer offset: the next offset that a group will consume from a queue.
type Position struct {
	Group string
	Queue record.Queue
	Next  int64
}

// Key returns the key for a topic and group in the table of consumer offsets.
func Key(topic, group string) string { return topic + "@" + group }

// SplitKey undoes Key.
func SplitKey(key string) (topic, group string, ok bool) {
	at := strings.LastIndexByte(key, '@')
	return key[:max(at, 0)], key[at+1:], at > 0
}

// Set records a consumer offset, unless valid returns an error. valid is called with the
// table's lock held.
func (g *Groups) Set(p Position, valid func() error) (refusal error) {
	key := Key(p.Queue.Topic, p.Group)
	err := g.edit(func(table *jsonfile.Object) bool {
		if refusal = valid(); refusal != nil {
			return false
		}
		if table.Object(key) == nil {
			if table.Len() >= maxPairs {
				refusal = fault.Invalid("the store already has consumer offsets for %d pairs of group and topic; delete groups that are no longer used", maxPairs)
				return false
			}
			g.index(key)
		}
		return g.setIndex(table.Child(key), p.Queue.ID, p.Next)
	})
	return cmp.Or(err, refusal)
}

// Get returns a group's next offset, if it has one.
func (g *Groups) Get(group string, q record.Queue) (next int64, found bool, err error) {
	err = g.edit(func(table *jsonfile.Object) bool {
		next, found = table.Object(Key(q.Topic, group)).Int(strconv.Itoa(q.ID))
		return false
	})
	return next, found && next >= 0, err
}

// Choice selects offsets by group, by topic, or by both. The zero value selects all.
type Choice struct{ Group, Topic string }

func (g *Groups) keys(table *jsonfile.Object, c Choice) []string {
	switch key := Key(c.Topic, c.Group); {
	case c == Choice{}:
		return table.Keys()
	case c.Topic == "":
		return slices.Collect(maps.Keys(g.byGroup[c.Group]))
	case c.Group == "":
		return slices.Collect(maps.Keys(g.byTopic[c.Topic]))
	case table.Has(key):
		return []string{key}
	}
	return nil
}

// Find returns the selected offsets, sorted by group and then queue. Its cost does not
// depend on how many other offsets there are.
func (g *Groups) Find(c Choice) ([]Position, error) {
	var runs [][]Position
	err := g.edit(func(table *jsonfile.Object) bool {
		runs = positions(table, g.keys(table, c))
		return false
	})
	return sorted(runs), err // commits don't wait for the sorting
}

// Len returns how many pairs of group and topic there are, or 0 if they can't be read.
func (g *Groups) Len() (pairs int) {
	_ = g.edit(func(table *jsonfile.Object) bool { // the next read reports the error
		pairs = table.Len()
		return false
	})
	return pairs
}

// Positions returns all the consumer offsets in a table, sorted by group and then queue.
func Positions(table *jsonfile.Object) []Position { return sorted(positions(table, table.Keys())) }

// positions returns the offsets under each of some keys, leaving out keys that have none.
func positions(table *jsonfile.Object, keys []string) [][]Position {
	runs := make([][]Position, 0, len(keys))
	for _, key := range keys {
		topic, group, ok := SplitKey(key)
		queues := table.Object(key)
		run := make([]Position, 0, queues.Len())
		for _, name := range queues.Keys() {
			id, err := strconv.Atoi(name)
			if next, found := queues.Int(name); ok && found && err == nil && next >= 0 {
				run = append(run, Position{Group: group, Queue: record.Queue{Topic: topic, ID: id}, Next: next})
			}
		}
		if len(run) > 0 {
			runs = append(runs, run)
		}
	}
	return runs
}

// sorted orders whole runs, each of one group and topic, which is much less work than ordering all offsets.
func sorted(runs [][]Position) []Position {
	for _, run := range runs {
		slices.SortFunc(run, func(a, b Position) int { return cmp.Compare(a.Queue.ID, b.Queue.ID) })
	}
	slices.SortFunc(runs, func(a, b []Position) int {
		if order := strings.Compare(a[0].Group, b[0].Group); order != 0 {
			return order
		}
		return strings.Compare(a[0].Queue.Topic, b[0].Queue.Topic)
	})
	return slices.Concat(runs...)
}

// Forget durably removes the selected offsets. It ignores a zero Choice, and writes nothing
// if no offset is selected.
func (g *Groups) Forget(choices ...Choice) error {
	if err := g.edit(func(table *jsonfile.Object) (changed bool) {
		for _, c := range choices {
			if c == (Choice{}) {
				continue
			}
			for _, key := range g.keys(table, c) {
				topic, group, _ := SplitKey(key)
				table.Delete(key)
				g.byGroup.remove(group, key)
				g.byTopic.remove(topic, key)
				changed = true
			}
		}
		if changed {
			g.removals.Add(1)
		}
		return changed
	}); err != nil {
		return err
	}
	// An earlier call may have removed the same offsets and not saved the file yet.
	removals := g.removals.Load()
	if removals == g.savedRemovals.Load() {
		return nil
	}
	err := g.Save()
	if err == nil {
		g.savedRemovals.Store(removals)
	}
	return err
}
