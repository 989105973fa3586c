package recovery

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/silo/silo/internal/checkpoint"
	"github.com/silo/silo/internal/commitlog"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/segment"
	"github.com/silo/silo/internal/vfs"
)

const walkSegmentBytes = 4096

func sealedAt(offset int64, body []byte) []byte {
	r := record.Record(record.Append(nil, &record.Draft{Queue: record.Queue{Topic: "a"}, Body: body, Properties: record.Properties{}.AddKeys([]string{"key"})}))
	r.Seal(offset, offset, 1)
	return r
}

// randomSegment has bodies that hold records which would be intact where they lie,
// so that guesses go wrong. It may be damaged, short or without its blank.
func randomSegment(random *rand.Rand, base int64) (data []byte) {
	bodyAt, _ := record.BodyOf(sealedAt(0, nil))
	for random.IntN(40) > 0 {
		at := base + int64(len(data))
		body := make([]byte, random.IntN(1+[]int{50, 300, 2500}[random.IntN(3)]))
		for range random.IntN(3) {
			body = append(body, sealedAt(at+int64(bodyAt+len(body)), nil)...)
		}
		next := sealedAt(at, body)
		if left := walkSegmentBytes - len(data); len(next)+record.BlankSize > left {
			data = record.AppendBlank(data, int64(left))
			break
		}
		data = append(data, next...)
	}
	data = append(data, make([]byte, walkSegmentBytes-len(data))...)
	switch at := random.IntN(len(data)); random.IntN(6) {
	case 0:
		data[at] ^= 0x10
	case 1:
		clear(data[at:min(at+random.IntN(3000), len(data))])
	case 2:
		data = data[:at]
	}
	return data
}

func TestWalkMeetsWhatOneScannerDoes(t *testing.T) {
	const segments = 4
	dir := t.TempDir()
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		inv := &inventory{Settings: Settings{Dir: checkpoint.Dir{FS: vfs.OS}}, log: segment.Layout{FS: vfs.OS, Dirs: []string{dir}, Size: walkSegmentBytes}}
		var want, got []step
		var d digester
		for base := int64(0); base < segments*walkSegmentBytes; base += walkSegmentBytes {
			if path := filepath.Join(dir, segment.Name(base)); random.IntN(10) > 0 {
				if err := os.WriteFile(path, randomSegment(random, base), 0o666); err != nil {
					t.Fatal(err)
				}
				inv.segments = append(inv.segments, segment.Info{Start: base, Path: path})
			}
			if closed, err := inv.scanSegment(&commitlog.Scanner{Encoded: inv.encoded()}, base, func(item commitlog.Item) bool {
				want = append(want, step{})
				d.digest(&want[len(want)-1], item)
				return true
			}); err != nil {
				t.Fatal(err)
			} else if closed {
				want = append(want, step{blank: true})
				want[len(want)-1].LogOffset = base + walkSegmentBytes
			}
		}
		if err := inv.walk(t.Context(), "", 0, segments*walkSegmentBytes-1, func(next *step) (bool, error) {
			got = append(got, *next)
			return true, nil
		}); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("seed %d: the walk gives %v and\n%+v, want\n%+v", seed, err, got, want)
		}
	}
}
