package console

import (
	"path/filepath"
	"testing"

	"github.com/silo/silo/broker"
	"github.com/silo/silo/internal/server/controller"
	"github.com/silo/silo/internal/server/remoting"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
)

// awaitOverview opens the overview until it has a text, which is quicker than the page's own updates.
func (b *tab) awaitOverview(text string) {
	b.t.Helper()
	st.Eventually(b.t, text, func() bool {
		b.open("/")
		return evaluate[bool](b, `text => document.querySelector("main").innerText.includes(text)`, text)
	})
}

func TestTheOverviewOfAGroupUnderAController(t *testing.T) {
	t.Parallel()
	c, err := remoting.StartController(t.Context(), controller.Config{Memory: controller.NewMemory(), Listen: "127.0.0.1:0"})
	st.Must(t, err)
	t.Cleanup(func() { st.Must(t, c.Close()) })
	join := func(conf string) (*broker.Broker, *tab) {
		path := filepath.Join(t.TempDir(), "broker.conf")
		st.WriteFile(t, path, coretest.BaseConf+"enableControllerMode=true\ncontrollerAddr="+c.Addr()+"\nhaListenPort=0\n"+
			"brokerHeartbeatInterval=50\nhaMaxTimeSlaveNotCatchup=20000\ncontrollerHeartBeatTimeoutMills=20000\n"+conf)
		b, err := broker.Start(t.Context(), broker.Config{Dir: t.TempDir(), ConfigFile: path, Listen: "127.0.0.1:0", NamesrvListen: "127.0.0.1:0", Console: "127.0.0.1:0"})
		st.Must(t, err)
		t.Cleanup(func() { st.Must(t, b.Close()) })
		return b, newTab(t, "http://"+b.ConsoleAddr())
	}

	master, atMaster := join("")
	atMaster.awaitOverview("The in-sync set is the master alone")
	atMaster.wantNoText("main", "SLAVE_NOT_AVAILABLE")

	replica, _ := join("")
	atMaster.awaitOverview("brokers 1, 2")
	_, atLearner := join("asyncLearner=true")
	atMaster.awaitOverview("broker 3 from")
	atMaster.wantText("#replication", "Master under a controller, as broker 1", c.Addr(), "broker 2 from", "In sync", "Not in sync", "up to offset")
	atMaster.inspect("overview-master")
	atLearner.awaitOverview("Following")
	atLearner.wantText("#replication", "Replica under a controller, as broker 3", "broker 1 at "+master.Addr())

	st.Must(t, replica.Close())
	atMaster.awaitOverview("The master alone")
	st.Must(t, master.Close())
	atLearner.awaitOverview("The group has no master")
	st.Must(t, c.Close())
	atLearner.awaitOverview("No master can be elected")
	atLearner.inspect("overview-no-master")
}
