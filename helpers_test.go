package silo_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.uber.org/goleak"

	"github.com/silo/silo"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const smallSegment = 4096

var orders = silo.Queue{Topic: "orders"}

// failer is what testing.T and rapid.T share.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// small returns options under which a few messages fill a file of each kind.
func small(flush silo.FlushMode) *silo.Options {
	return &silo.Options{Flush: flush, SegmentBytes: smallSegment, QueueFileBytes: 8 * 20, IndexSlots: 7, IndexEntries: 32}
}

func inEachFlushMode(t *testing.T, test func(*testing.T, *silo.Options)) {
	t.Run("sync", func(t *testing.T) { test(t, small(silo.FlushSync)) })
	t.Run("async", func(t *testing.T) { test(t, small(silo.FlushAsync)) })
}

// openStore opens a store that must close, and pass Verify, at the test's end.
func openStore(t *testing.T, dir string, opts *silo.Options) *silo.Store {
	t.Helper()
	store, err := silo.Open(t.Context(), dir, opts)
	must(t, err)
	t.Cleanup(func() {
		must(t, store.Close())
		if opts == nil || !opts.ReadOnly {
			wantSound(t, dir)
		}
	})
	return store
}

// wantSound fails if Verify finds anything to mend.
func wantSound(t failer, dir string) {
	t.Helper()
	report, err := silo.Verify(context.Background(), dir, nil)
	must(t, err)
	if report.Cure() != "" {
		t.Fatalf("Verify found %+v", report.Findings)
	}
}

func mustPut(t *testing.T, store *silo.Store, m silo.Message) silo.Receipt {
	t.Helper()
	receipt, err := store.Put(t.Context(), m)
	must(t, err)
	return receipt
}

// readQueue returns all that a queue holds.
func readQueue(t failer, store *silo.Store, q silo.Queue) (records []silo.Record) {
	t.Helper()
	for held := store.Range(q); held.Min < held.Max; {
		page, err := store.Get(context.Background(), q, held.Min, nil)
		must(t, err)
		if page.Next <= held.Min {
			t.Fatalf("a get of %s does not advance from %d", q, held.Min)
		}
		records, held.Min = append(records, page.Records...), page.Next
	}
	return records
}

// digestTree maps each path under dir to a hash of what it holds.
func digestTree(t *testing.T, dir string) map[string]string {
	t.Helper()
	digests, err := hashTree(dir)
	must(t, err)
	return digests
}

func hashTree(dir string) (map[string]string, error) {
	digests, tree := map[string]string{}, os.DirFS(dir)
	return digests, fs.WalkDir(tree, ".", func(path string, entry fs.DirEntry, err error) error {
		if digests[path] = "directory"; err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(tree, path)
		digests[path] = fmt.Sprintf("%x", sha256.Sum256(data))
		return err
	})
}

func writeFile(t *testing.T, path, text string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o777))
	must(t, os.WriteFile(path, []byte(text), 0o666))
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func wantEqual[T any](t failer, what string, got, want T) {
	t.Helper()
	// Left to itself, cmp takes a body byte by byte, which is slow.
	bodies := cmp.Transformer("text", func(body []byte) string { return string(body) })
	filled := cmp.FilterValues(func(a, b []byte) bool { return len(a)+len(b) > 0 }, bodies)
	if diff := cmp.Diff(want, got, filled, cmpopts.EquateEmpty(), cmpopts.EquateComparable(netip.AddrPort{})); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

// wantError fails unless err is the sentinel, and its text has all the words.
func wantError(t failer, err, sentinel error, words ...string) {
	t.Helper()
	if !errors.Is(err, sentinel) {
		t.Fatalf("got the error %v, want %v", err, sentinel)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Fatalf("the error %q does not say %q", err, word)
		}
	}
}
