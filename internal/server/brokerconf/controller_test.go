package brokerconf

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/silo/silo"
	st "github.com/silo/silo/internal/test/storetest"
)

func underController(lines string) (*Config, error) {
	text := "controllerAddr=127.0.0.1:9878; 127.0.0.1:9879;\r\nenableControllerMode=TRUE\r\n" + lines
	return read("broker.conf", strings.NewReader(text), slog.New(slog.DiscardHandler))
}

func TestEachWeakerSettingSaysWhatItCanLose(t *testing.T) {
	const safest = "flushDiskType=SYNC_FLUSH\nminInSyncReplicas=2\n"
	for lines, want := range map[string]struct {
		copies int
		risk   string
	}{
		safest: {0, ""},
		safest + "allAckInSyncStateSet=true\ninSyncReplicas=1": {0, ""},
		safest + "inSyncReplicas=2":                            {2, "when 2 of the group's brokers have it"},
		"flushDiskType=SYNC_FLUSH\nallAckInSyncStateSet=false": {1, "when 1 of the group's brokers have it"},
		"flushDiskType=SYNC_FLUSH":                             {0, "losing its disk"},
		safest + "syncFromLastFile=true":                       {0, "loses older messages"},
		"minInSyncReplicas=2":                                  {0, "power cut"},
	} {
		c, err := underController(lines)
		st.Must(t, err)
		st.Must(t, c.Unserved)
		st.WantEqual(t, lines, c.Broker.Controller.Policy.Copies, want.copies)
		if risks := strings.Join(c.Risks(), "\n"); !strings.Contains(risks, want.risk) || (risks == "") != (want.risk == "") || len(c.Risks()) > 1 {
			t.Errorf("%q: got the risks %q, want %q", lines, risks, want.risk)
		}
	}
}

func TestOnlyAFormerReplicaStaysOutOfTheFirstElection(t *testing.T) {
	for lines, want := range map[string]bool{
		"": false, "brokerId=-1\nbrokerRole=SLAVE": false, "brokerId=0\nbrokerRole=SYNC_MASTER": false,
		"brokerId=1\nbrokerRole=SLAVE": true, "brokerRole=SLAVE": true, "asyncLearner=true": true,
	} {
		c, err := underController(lines)
		st.Must(t, err)
		st.WantEqual(t, lines, c.Broker.Controller.NotFirst, want)
	}
}

func TestTheTimeoutFitsTheHeartbeats(t *testing.T) {
	c, err := underController("brokerHeartbeatInterval=2000")
	st.Must(t, err)
	st.WantEqual(t, "the timeout", c.Broker.Controller.Timeout, 6*time.Second)
	st.WantError(t, st.ErrorOf(underController("controllerHeartBeatTimeoutMills=600")), silo.ErrInvalid, "twice brokerHeartbeatInterval")
	st.WantError(t, st.ErrorOf(underController("controllerAddr=localhost")), silo.ErrInvalid, "HOST:PORT")
}

func TestEpochsOutsideTheStoreAreRefused(t *testing.T) {
	c, err := underController("storePathRootDir=/srv/store\nstorePathEpochFile=/srv/store/epochFileCheckpoint")
	st.Must(t, err)
	st.Must(t, c.CheckControllerFiles("/copy"))
	c, err = underController("storePathBrokerIdentity=/etc/brokerIdentity")
	st.Must(t, err)
	st.WantError(t, c.CheckControllerFiles("/store"), silo.ErrUnsupported, "move it to /store/brokerIdentity")
}
