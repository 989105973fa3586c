// Package progress keeps how far consumer groups and the delivery of delayed
// messages have come, in RocketMQ's files under config/.
package progress

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/silo/silo/internal/checkpoint"
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/record"
)

// The files, and the member of each that holds the offsets.
const (
	ConsumerFile = "consumerOffset.json"
	DelayFile    = "delayOffset.json"
	Table        = "offsetTable"
)

// maxPairs bounds the pairs of group and topic.
const maxPairs = 1 << 18

// file is a document and whether it has changed since it was saved.
type file struct {
	dir  checkpoint.Dir
	name string

	saveMu sync.Mutex // so that an older version never replaces a newer
	closed bool       // guarded by saveMu

	mu       sync.Mutex
	document *jsonfile.Object // nil until it is needed
	dirty    bool
	// proven says that this process has saved the file. What it has read may be
	// on no disk, so until then even setting what stands there is a change.
	proven bool
}

// edit calls use with the offsets, which reports whether it has changed them.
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

// Close saves for the last time. The directory's lock may be given up after it.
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
		data, f.dirty, f.proven = f.document.Bytes(), false, true
	}
	f.mu.Unlock()
	if data == nil {
		return nil
	}
	err := f.dir.WithRoom(func() error { return jsonfile.SaveBytes(f.dir.FS, f.dir.Join(checkpoint.ConfigDir, f.name), data) })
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

// setIndex reports whether there is anything to save.
func (f *file) setIndex(table *jsonfile.Object, key int, offset int64) bool {
	old, had := table.Int(strconv.Itoa(key))
	table.SetIndex(key, offset)
	return !had || old != offset || !f.proven
}

// Delays is the file from which RocketMQ learns how far delivery has come.
type Delays struct{ file }

// OpenDelays reads nothing yet.
func OpenDelays(dir checkpoint.Dir) *Delays { return &Delays{file{dir: dir, name: DelayFile}} }

// Record saves the progress of a state, which the synced log bears out.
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

// Groups is the consumers' progress. It is safe for concurrent use.
type Groups struct{ file }

// OpenGroups reads nothing yet.
func OpenGroups(dir checkpoint.Dir) *Groups { return &Groups{file{dir: dir, name: ConsumerFile}} }

// Position is the next offset that a group will consume of a queue.
type Position struct {
	Group string
	Queue record.Queue
	Next  int64
}

// SplitKey takes apart a key of the consumers' table.
func SplitKey(key string) (topic, group string, ok bool) {
	at := strings.LastIndexByte(key, '@')
	return key[:max(at, 0)], key[at+1:], at > 0
}

// Set records a position. valid, which runs under the table's lock, can refuse it.
func (g *Groups) Set(p Position, valid func() error) (refusal error) {
	key := p.Queue.Topic + "@" + p.Group
	err := g.edit(func(table *jsonfile.Object) bool {
		if refusal = valid(); refusal == nil && table.Object(key) == nil && table.Len() >= maxPairs {
			refusal = fault.Invalid("the store keeps progress for %d pairs of group and topic already; delete groups that are no longer used", maxPairs)
		}
		return refusal == nil && g.setIndex(table.Child(key), p.Queue.ID, p.Next)
	})
	return cmp.Or(err, refusal)
}

// Get returns a group's next offset, if it has one.
func (g *Groups) Get(group string, q record.Queue) (next int64, found bool, err error) {
	err = g.edit(func(table *jsonfile.Object) bool {
		next, found = table.Object(q.Topic + "@" + group).Int(strconv.Itoa(q.ID))
		return false
	})
	return next, found && next >= 0, err
}

// All returns every position, by group and then queue.
func (g *Groups) All() (positions []Position, err error) {
	err = g.edit(func(table *jsonfile.Object) bool {
		positions = Positions(table)
		return false
	})
	return positions, err
}

// Positions returns those of a consumers' table, by group and then queue.
func Positions(table *jsonfile.Object) (positions []Position) {
	for _, key := range table.Keys() {
		topic, group, ok := SplitKey(key)
		for _, name := range table.Object(key).Keys() {
			id, err := strconv.Atoi(name)
			if next, found := table.Object(key).Int(name); ok && found && err == nil && next >= 0 {
				positions = append(positions, Position{Group: group, Queue: record.Queue{Topic: topic, ID: id}, Next: next})
			}
		}
	}
	slices.SortFunc(positions, func(a, b Position) int { return cmp.Or(cmp.Compare(a.Group, b.Group), a.Queue.Compare(b.Queue)) })
	return positions
}

// Forget durably removes the positions of the pairs that match.
func (g *Groups) Forget(match func(topic, group string) bool) error {
	if err := g.edit(func(table *jsonfile.Object) (changed bool) {
		for _, key := range table.Keys() {
			if topic, group, ok := SplitKey(key); ok && match(topic, group) {
				table.Delete(key)
				changed = true
			}
		}
		return changed
	}); err != nil {
		return err
	}
	return g.Save()
}
