package recovery_test

import (
	"fmt"
	"testing"

	"github.com/silo/silo"
	st "github.com/silo/silo/internal/test/storetest"
)

func TestAReaderFindsTheKeysOfAMissingIndexFile(t *testing.T) {
	st.InRig(t, st.SmallOptions(silo.FlushSync), func(t *testing.T, r *st.Rig) {
		const count = 20 // a file has 31 entries, so one message has a key in each of two
		for n := range count {
			st.MustPut(t, r.Store, silo.Message{Queue: st.Orders, Keys: []string{fmt.Sprint("own", n), "key"}})
		}
		r.Stop()
		r.Remove("index/" + r.List("index")[0])
		r.Options.ReadOnly = true
		r.Open()
		r.WantFound(st.Orders.Topic, count)
		for n := range count {
			found, err := r.Query(t.Context(), st.Orders.Topic, fmt.Sprint("own", n), nil)
			st.Must(t, err)
			st.WantEqual(t, fmt.Sprint("messages with the key own", n), len(found), 1)
		}
		r.Stop()
		r.Options.ReadOnly = false
		r.Open()
	})
}
