package commitlog

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/segment"
	"github.com/silo/silo/internal/vfs"
)

// The segments end within a page, and the log starts late, as a replica's can.
func TestWarmingChangesNoByte(t *testing.T) {
	const size, start = 2<<20 + 100, 3 * (2<<20 + 100)
	for name, mode := range map[string]Mode{"sync": Sync, "async": Async} {
		t.Run(name, func(t *testing.T) {
			must := func(err error) {
				t.Helper()
				if err != nil {
					t.Fatal(err)
				}
			}
			segments := segment.NewSet(segment.Layout{FS: vfs.OS, Dirs: []string{t.TempDir()}, Size: size}, vfs.ReadWrite)
			w := NewWriter(Open(segments, record.Span{}, nil), mode, 0, filepath.Join(t.TempDir(), "spare"), segment.Guard{MinFree: 1})
			defer func() { must(errors.Join(w.Close(), segments.Close())) }()
			w.MoveTo(start)

			want := make([]byte, 2*size)
			for n := 1; w.Appended() < start+size+size/4; n++ {
				data := bytes.Repeat([]byte{byte(n)}, []int{unwarmedBytes - 1, 50_001}[n%2])
				offset, err := w.Place(len(data), false)
				must(err)
				if end := w.Appended(); end < offset {
					copy(want[end-start:], record.AppendBlank(nil, offset-end))
				}
				copy(want[offset-start:], data)
				must(w.Append(data, offset))
				w.Publish()
				if n%16 == 0 {
					must(w.WaitSynced(t.Context(), w.Appended(), 0))
				}
			}
			must(w.WaitSynced(t.Context(), w.Appended(), 0))
			for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
				done := w.warmer.done.Load()
				if done > w.Appended() && done <= start+2*size {
					break
				}
				w.aheadBell.Ring()
				if time.Now().After(deadline) {
					t.Fatalf("the log ends at %d, and is warmed up to %d", w.Appended(), done)
				}
			}
			for i := range int64(2) {
				got, err := os.ReadFile(segments.Path(start + i*size))
				must(err)
				if !bytes.Equal(got, want[i*size:][:size]) {
					t.Errorf("segment %d does not hold what was appended", i)
				}
			}
		})
	}
}
