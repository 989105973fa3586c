package consumequeue

import (
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/vfs"
)

// countingFS counts the reads of its files.
type countingFS struct {
	vfs.FS
	reads *int
}

type countingFile struct {
	vfs.File
	reads *int
}

func (c countingFS) Open(path string, mode vfs.Mode) (vfs.File, error) {
	file, err := c.FS.Open(path, mode)
	return countingFile{file, c.reads}, err
}

func (c countingFile) ReadAt(p []byte, off int64) (int, error) {
	*c.reads++
	return c.File.ReadAt(p, off)
}

// runRig has queues whose entries say where they belong.
type runRig struct {
	*Set
	t     *testing.T
	reads int
}

func newRunRig(t *testing.T) *runRig {
	r := &runRig{t: t}
	r.Set = NewSet(NewFiles(countingFS{vfs.OS, &r.reads}, t.TempDir(), 1000*EntrySize, vfs.ReadWrite), nil)
	t.Cleanup(func() { _ = r.Close() })
	return r
}

func (r *runRig) grow(q *Queue, n int) {
	for range n {
		q.Append(Entry{LogOffset: q.Claim(), Size: 100, TagCode: int64(q.Name.ID)})
	}
	if err := r.WriteOut(math.MaxInt64); err != nil {
		r.t.Fatal(err)
	}
}

// read returns the offset after the entries that it got.
func (r *runRig) read(q *Queue, offset int64, n int) int64 {
	r.t.Helper()
	entries, err := q.Read(offset, make(Entries, n*EntrySize))
	if err != nil || entries.Len() == 0 {
		r.t.Fatalf("at offset %d of %s: got %d entries and %v", offset, q.Name, entries.Len(), err)
	}
	for i := range entries.Len() {
		if got := entries.At(i); got != (Entry{LogOffset: offset + int64(i), Size: 100, TagCode: int64(q.Name.ID)}) {
			r.t.Fatalf("entry %d of %s is %v", offset+int64(i), q.Name, got)
		}
	}
	return offset + int64(entries.Len())
}

func TestAConsumerReadsTheFilesInRuns(t *testing.T) {
	r := newRunRig(t)
	q := r.Ensure(record.Queue{Topic: "a"})
	r.grow(q, 3200)
	for offset := int64(0); offset < 3200; {
		offset = r.read(q, offset, 32)
	}
	if r.reads > 20 {
		t.Errorf("a hundred requests took %d reads", r.reads)
	}
}

func TestQueuesThatShareARunGetTheirOwnEntries(t *testing.T) {
	r, random := newRunRig(t), rand.New(rand.NewPCG(3, 4))
	for id := range runSlots + 1 {
		r.Ensure(record.Queue{Topic: "a", ID: id})
	}
	queues := [2]*Queue{r.Get(record.Queue{Topic: "a"}), r.Get(record.Queue{Topic: "a", ID: runSlots})}
	if queues[0].run != queues[1].run {
		t.Fatal("the queues have a run each")
	}
	var next [2]int64
	for i, step := 0, 0; step < 3000; step++ {
		if random.IntN(10) == 0 {
			i = 1 - i
		}
		q := queues[i]
		if end := q.Extent(math.MaxInt64).Max; next[i] == end {
			r.grow(q, 1+random.IntN(600))
		} else if random.IntN(20) == 0 {
			next[i] = max(next[i]-random.Int64N(300), 0)
		}
		next[i] = r.read(q, next[i], 1+random.IntN(150))
	}
}

func TestTheZerosOfAShortFileAreNotKept(t *testing.T) {
	r := newRunRig(t)
	q := r.Ensure(record.Queue{Topic: "a"})
	r.grow(q, 500)
	next := r.read(q, 0, 32)
	path, _ := r.files.Place(q.Name, next)
	whole, err := os.ReadFile(path)
	if err = errors.Join(err, os.Truncate(path, 0)); err != nil {
		t.Fatal(err)
	}
	if entry, err := q.Entry(next); err != nil || entry.Present() {
		t.Fatalf("the empty file gives %v and %v", entry, err)
	}
	if err := os.WriteFile(path, whole, 0o644); err != nil {
		t.Fatal(err)
	}
	r.read(q, next, 32)
}
