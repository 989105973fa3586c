package consumequeue

import (
	"sync"
	"testing"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/vfs"
)

func TestEnsureReturnsTheQueueThatReadersGet(t *testing.T) {
	s := NewSet(NewFiles(vfs.OS, t.TempDir(), 8*EntrySize, vfs.ReadWrite), nil)
	first := record.Queue{Topic: "a"}
	check := func(after string, name record.Queue) {
		t.Helper()
		if q := s.Ensure(name); q.Name != name || q != s.Get(name) {
			t.Fatalf("after %s, the appender has another queue %s than readers", after, name)
		}
	}
	for _, name := range []record.Queue{first, {Topic: "b"}, {Topic: "a", ID: len(s.recent)}, first} {
		check("a queue of the same place", name)
	}
	s.Replace(&Queue{Name: first, set: s})
	check("Replace", first)

	// Each reader of a read-only store drops a topic that it finds deleted.
	var readers sync.WaitGroup
	for range 2 {
		readers.Go(func() { s.Drop(first.Topic) })
	}
	readers.Wait()
	check("Drop", first)
}
