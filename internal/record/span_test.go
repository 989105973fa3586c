package record

import (
	"math/rand/v2"
	"testing"
)

func TestInsertAgreesWithASetOfOffsets(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		var spans Spans
		set := map[int64]bool{}
		for range 12 {
			from := random.Int64N(40)
			to := from + random.Int64N(6)
			spans.Insert(from, to)
			for ; from < to; from++ {
				set[from] = true
			}
		}
		for offset := range int64(50) {
			span, found := spans.Find(offset)
			if found != set[offset] || found && (set[span.From-1] || set[span.To]) || spans.Len() != int64(len(set)) {
				t.Fatalf("%v is wrong at %d for %v", spans, offset, set)
			}
		}
	}
}
