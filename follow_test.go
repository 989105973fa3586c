package silo_test

import (
	"errors"
	"testing"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/vfs"
)

func TestFollowLogFromInsideARecord(t *testing.T) {
	inRig(t, small(silo.FlushSync), func(t *testing.T, r *rig) {
		receipts := r.fill(orders, perSegment+1)
		boundaries := map[silo.LogOffset]bool{}
		for _, receipt := range receipts {
			boundaries[receipt.LogOffset], boundaries[receipt.LogOffset+silo.LogOffset(receipt.Size)] = true, true
		}
		for _, readOnly := range []bool{false, true} {
			r.stop()
			r.opts.ReadOnly = readOnly
			r.open()
			for from := range r.Stats().LogEnd {
				var err error
				for _, err = range r.FollowLog(t.Context(), from) {
					break
				}
				if boundaries[from] {
					must(t, err)
				} else if !errors.Is(err, silo.ErrNotFound) {
					t.Fatalf("log offset %d gives the error %v", from, err)
				}
			}
		}

		// Damage at a record's start is still called that.
		flip := func() {
			at := int64(receipts[1].LogOffset) + 4
			must(t, vfs.With(r.files, rigDir+"/"+segmentAt(0), vfs.ReadWrite, func(file vfs.File) error {
				_, err := file.WriteAt([]byte{^r.read(segmentAt(0))[at]}, at)
				return err
			}))
		}
		flip()
		defer flip()
		err := firstError(r.FollowLog(t.Context(), receipts[1].LogOffset))
		if _, damaged := errors.AsType[*silo.CorruptionError](err); !damaged {
			t.Fatalf("a damaged record gives the error %v", err)
		}
	})
}
