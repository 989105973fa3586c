package backup_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/store/backup"
	st "github.com/silo/silo/internal/test/storetest"
)

// In these tests the store time stands still, so a new history can have a record of the old one,
// at the same offset.

// putNamed puts one message for each letter. They all have the same size.
func (r *rig) putNamed(names string) (receipts []silo.Receipt) {
	for _, name := range names {
		receipts = append(receipts, r.putSized(name, 800))
	}
	return receipts
}

func (r *rig) putSized(name rune, bodyBytes int) silo.Receipt {
	return st.MustPut(r.T, r.Store, silo.Message{Queue: st.Orders, Body: fmt.Appendf(nil, "%-*c", bodyBytes, name)})
}

func (r *rig) cover(receipt silo.Receipt) {
	r.Stop()
	r.damage(receipt)
	r.repair()
	r.Open()
}

func TestARecordThatIsWrittenAgainDoesNotJoinTwoHistories(t *testing.T) {
	const names = "abcdefgh"
	for fork := 1; fork < 7; fork++ {
		for _, runs := range [][]string{{names + "i"}, {names}, strings.Split(names, "")} {
			inRig(t, func(t *testing.T, r *rig) {
				var receipts []silo.Receipt
				for _, run := range runs {
					receipts = append(receipts, r.putNamed(run)...)
					r.backUp()
				}
				for cut, other := range []string{"X", "Y"} {
					old := bodies(t, r.Rig)
					r.rollBack(receipts[fork-1].LogOffset + silo.LogOffset(receipts[fork-1].Size))
					r.putNamed(other + names[fork+1:] + "z")
					r.backUp()
					st.WantEqual(t, "generations", len(r.causes()), cut+2)
					st.WantEqual(t, "the new history", bodies(t, r.restoreAll()), bodies(t, r.Rig))
					st.WantEqual(t, "the old history", bodies(t, r.restore(backup.RestoreOptions{Generation: cut + 1})), old)
				}
				st.WantEqual(t, "problems", r.check(), nil)
			})
		}
	}
}

func TestAComparisonLeavesATrailThroughManySmallPieces(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.options.PieceBytes = 1
		rest := strings.Repeat("c", 40)
		receipts := r.putNamed("ab" + rest)
		r.backUp()
		r.cover(receipts[30])
		r.backUp()
		st.WantEqual(t, "generations after the repair", r.causes(), oneGeneration)
		r.rollBack(receipts[1].LogOffset)
		r.putNamed("X" + rest + "z")
		r.cover(receipts[30])
		r.backUp()
		st.WantEqual(t, "generations", r.causes(), branched)
		st.WantEqual(t, "the new history", bodies(t, r.restoreAll()), bodies(t, r.Rig))
	})
}

func TestAForkIsSeenBehindACover(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		receipts := r.putNamed("abcd")
		r.backUp()
		r.rollBack(receipts[1].LogOffset)
		covered := r.putSized('X', 700)
		r.putSized('Y', 900)
		r.putNamed("dz")
		r.cover(covered)
		r.backUp()
		st.WantEqual(t, "the new history", strings.Join(bodies(t, r.restoreAll()), ""), "aYdz")
	})
}

func TestCoversAfterACutThatWasSeenAreNoBridge(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		receipts := r.putNamed("ab")
		r.backUp()
		r.rollBack(receipts[1].LogOffset)
		r.backUp()
		r.cover(r.putNamed("Xz")[0])
		r.backUp()
		st.WantEqual(t, "generations", r.causes(), branched)
		st.WantEqual(t, "the new history", bodies(t, r.restoreAll()), []string{"a", "z"})
	})
}

func TestACutCountsNoMoreOnceTheOldRecordsAreBack(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		receipts := r.putNamed("abcd")
		r.backUp()
		r.rollBack(receipts[1].LogOffset)
		r.backUp()
		r.cover(r.putNamed("bcdz")[2])
		r.backUp()
		st.WantEqual(t, "messages", strings.Join(bodies(t, r.restoreAll()), ""), "abcdz")
	})
}

func TestAForkIsSeenBeforeALostPiece(t *testing.T) {
	for _, remove := range []bool{false, true} {
		inRig(t, func(t *testing.T, r *rig) {
			r.options.PieceBytes = 1
			receipts := r.putNamed("abcd")
			r.backUp()
			r.rollBack(receipts[1].LogOffset)
			r.putNamed("Xcdz")
			r.spoil(r.objects("log")[2], remove)
			_, _ = r.tryBackup() // it may report the hole in the first generation
			st.WantEqual(t, "the new history", strings.Join(bodies(t, r.restoreAll()), ""), "aXcdz")
		})
	}
}

func TestAForkIsSeenAtABlank(t *testing.T) {
	for _, pieceBytes := range []int{1, 0} {
		inRig(t, func(t *testing.T, r *rig) {
			r.options.PieceBytes = pieceBytes
			r.putNamed("abc")
			small := st.MustPut(t, r.Store, silo.Message{Queue: filler})
			r.putSized('d', st.SmallSegment/2)
			r.backUp()
			r.rollBack(small.LogOffset)
			r.putSized('d', st.SmallSegment/2)
			r.backUp()
			st.WantEqual(t, "generations", r.causes(), branched)
		})
	}
}

// A repair ends a lost segment with a small cover and a blank, which can be where a record was.
func TestARepairsBlankIsNoFork(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		const coverBytes = 128
		overhead := r.putNamed("abcd")[0].Size - 800
		for r.putSized('m', coverBytes-overhead).LogOffset < 2*st.SmallSegment {
		}
		want := bodies(t, r.Rig)
		r.backUp()
		r.Stop()
		r.Remove(st.SegmentAt(st.SmallSegment))
		r.repair()
		r.backUp()
		st.WantEqual(t, "generations", r.causes(), oneGeneration)
		st.WantEqual(t, "messages", bodies(t, r.restoreAll()), want)
	})
}

func TestDamageOutsideTheBodyOfRocketMQsRecordIsNoFork(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		from := int(r.Fill(st.Orders, 4)[2].LogOffset)
		r.handToRocketMQ()
		r.backUp()
		key := int64(from + strings.Index(r.ReadFile(st.SegmentAt(0))[from:], "key"))
		r.PatchFile(st.SegmentAt(0), key, []byte("kez"))
		r.backUp()
		st.WantEqual(t, "generations", r.causes(), oneGeneration)
		r.PatchFile(st.SegmentAt(0), key, []byte("key"))
	})
}
