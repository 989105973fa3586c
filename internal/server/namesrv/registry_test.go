package namesrv

import (
	"testing"

	"github.com/silo/silo/internal/server/catalog"
	st "github.com/silo/silo/internal/test/storetest"
)

func TestTheMasterWithTheHigherEpochStays(t *testing.T) {
	for name, first := range map[string]Connection{"of this process": nil, "of another": "a"} {
		var r Registry
		register := func(addr string, conn Connection, epoch int64) string {
			table := catalog.TopicTable{Version: catalog.DataVersion{StateVersion: epoch}}
			st.Must(t, st.ErrorOf(r.Register(Broker{Name: "broker-a", Addr: addr}, conn, table, true)))
			master, _ := r.Master("broker-a")
			return master.Addr
		}
		st.WantEqual(t, "the first master, "+name, register("a:1", first, 1), "a:1")
		st.WantEqual(t, "after an election", register("b:1", "b", 2), "b:1")
		st.WantEqual(t, "after the deposed master has registered", register("a:1", first, 1), "b:1")
		st.WantEqual(t, "after its next election", register("a:1", first, 3), "a:1")
	}
}
