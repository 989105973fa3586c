package console

import (
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	st "github.com/silo/silo/internal/test/storetest"
)

func TestTheOverviewOfABrokerInTrouble(t *testing.T) {
	t.Parallel()
	earlier := start(t, setup{})
	st.Must(t, earlier.Stop())
	st.WriteFile(t, filepath.Join(earlier.Setup.Dir, "abort"), "")
	s := start(t, setup{dir: earlier.Setup.Dir, conf: []string{"brokerRole=SYNC_MASTER", "fileReservedTime=48", "deleteWhen=03;15"}})
	s.get("/").want(http.StatusOK, "No replica is connected", "a send waits for a replica", "left by a crash", "after 2 d, removed at 03:00, 15:00")
}

func TestAReplicaOffersNoChange(t *testing.T) {
	t.Parallel()
	master := start(t, setup{conf: []string{"brokerRole=SYNC_MASTER"}})
	s := start(t, setup{conf: []string{"brokerRole=SLAVE", "brokerId=1", "haMasterAddress=" + master.Store.Stats().Replication.Listen.String()}})
	st.Eventually(t, "the replica follows", func() bool { return strings.Contains(s.get("/").want(http.StatusOK).text, ">Following<") })
	st.Eventually(t, "the master shows it", func() bool { return strings.Contains(master.get("/").want(http.StatusOK).text, "Up to date") })
	if strings.Contains(s.get("/topics").want(http.StatusOK).text, "Create a topic") {
		t.Error("the replica offers to create a topic")
	}
	s.get("/topics/+new").want(http.StatusConflict, "at its master")
	s.post("/groups/+new", "name=billing").want(http.StatusConflict, "at its master")
}
