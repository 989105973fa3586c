package core_test

import (
	"fmt"
	"testing"

	"github.com/silo/silo/internal/server/core"
	st "github.com/silo/silo/internal/test/storetest"
)

// The results are those of Guava 32.0.1's Hashing.consistentHash(group.hashCode(), queues).
func TestAMessageGroupHasTheQueueThatGuavaGivesIt(t *testing.T) {
	for group, want := range map[string][]int{
		"a":                  {0, 0, 0, 0, 0, 346, 3261},
		"order-1":            {0, 0, 3, 3, 3, 489, 7369},
		"order-2":            {0, 0, 2, 2, 11, 184, 5679},
		"customer-4711":      {0, 1, 3, 3, 10, 123, 7112},
		"订单-7":               {0, 0, 0, 4, 15, 290, 5808},
		"😀x":                 {0, 1, 3, 5, 5, 914, 2210},
		"polygenelubricants": {0, 1, 2, 2, 2, 185, 8880}, // its hash is the lowest int
	} {
		var got []int
		for _, queues := range []int{1, 2, 4, 8, 16, 1000, 10_000} {
			got = append(got, core.QueueOfGroup(group, queues))
		}
		st.WantEqual(t, "the queues of "+group, got, want)
	}
	var digest int64
	for i := range 200_000 {
		digest = 31*digest + int64(core.QueueOfGroup(fmt.Sprint("group-", i), 1+i%1000))
	}
	st.WantEqual(t, "the digest of many queues", digest, -4380925313965655703)
}
