package broker

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/test/coretest"
	"github.com/silo/silo/internal/test/hooks"
	"github.com/silo/silo/internal/test/simfs"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/test/wiretest"
)

func TestAFirstSendMakesARouteToItsMessage(t *testing.T) {
	b, fresh := start(t, configured(t)), silo.Queue{Topic: "fresh", ID: 1}
	names, c, route := wiretest.Dial(t, b.NamesrvAddr()), wiretest.Dial(t, b.Addr()), wiretest.Request(wire.Route, "", "topic", fresh.Topic)
	names.Ask(route).Want(wire.TopicNotExist, "create it")
	c.Ask(wiretest.Send(fresh, "m", "defaultTopic", record.TemplateTopic, "defaultTopicQueueNums", 2)).WantSuccess()
	names.Ask(route).WantText(`"writeQueueNums":2`).WantText(b.Addr())
	c.Ask(wiretest.Pull(fresh, 0)).WantBodies("m")

	c.Ask(wiretest.Request(wire.UpdateTopic, "", "topic", fresh.Topic, "readQueueNums", 3, "writeQueueNums", 3, "perm", 6)).WantSuccess()
	names.Ask(route).WantText(`"writeQueueNums":3`)
	c.Ask(wiretest.Request(wire.DeleteTopic, "", "topic", fresh.Topic)).WantSuccess()
	names.Ask(route).Want(wire.TopicNotExist, "")
}

func TestAMessageThatNoPullCouldGetIsRefused(t *testing.T) {
	b := start(t, configured(t, "maxMessageSize=16777216", "mappedFileSizeCommitLog=33554432"))
	wiretest.Dial(t, b.Addr()).Ask(wiretest.Send(orders, strings.Repeat("x", wire.MaxResponseBytes))).Want(wire.MessageIllegal, "the answer to a pull")
}

func TestWithoutAConfigFileATimerCanWaitAYearAndBeRecalled(t *testing.T) {
	const year = 365 * 24 * 60 * 60
	b := start(t, Config{Dir: t.TempDir(), Topics: []string{orders.Topic}})
	c := wiretest.Dial(t, b.Addr())
	c.Ask(wiretest.Send(orders, "m", "properties", wiretest.Properties("TIMER_DELAY_SEC", fmt.Sprint(year+1)))).Want(wire.MessageIllegal, "timerMaxDelaySec")
	handle := c.MustSend(orders, "m", "TIMER_DELAY_SEC", fmt.Sprint(year)).Fields.Get("recallHandle")
	c.Ask(wiretest.Request(wire.Recall, "", "topic", orders.Topic, "recallHandle", handle)).WantSuccess()
	st.WantEqual(t, "timers", b.Store().Stats().Timers, 0)
}

func TestAReplicaCopiesTheLogFromReplicationAddr(t *testing.T) {
	master := start(t, configured(t, "brokerRole=ASYNC_MASTER"))
	replica := start(t, configured(t, "brokerRole=SLAVE", "haMasterAddress="+master.ReplicationAddr()))
	wiretest.Dial(t, master.Addr()).MustSend(orders, "m")
	wiretest.Dial(t, replica.Addr()).Ask(wiretest.ParkedPull(orders, 0)).WantBodies("m")
}

func TestHTTPHasProfilesOnlyWithPprof(t *testing.T) {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: st.Patience}
	for pprof, profiles := range map[bool]int{false: http.StatusNotFound, true: http.StatusOK} {
		config := configured(t)
		config.HTTP, config.Pprof = "127.0.0.1:0", pprof
		b := start(t, config)
		for path, want := range map[string]int{"/healthz": http.StatusOK, "/debug/pprof/": profiles} {
			answer, err := client.Get("http://" + b.HTTPAddr() + path)
			st.Must(t, err)
			st.Must(t, answer.Body.Close())
			st.WantEqual(t, "the status of "+path, answer.StatusCode, want)
		}
	}
}

func TestCloseAnswersAParkedPullAndSavesTheOffsets(t *testing.T) {
	config := configured(t)
	b := start(t, config)
	c, answer := wiretest.Dial(t, b.Addr()), make(chan wiretest.Frame, 1)
	offset := []any{"consumerGroup", "g", "topic", orders.Topic, "queueId", orders.ID, "commitOffset", 1}
	c.MustSend(orders, "m")
	c.Ask(wiretest.Request(wire.UpdateOffset, "", offset...)).WantSuccess()
	go func() { answer <- c.Ask(wiretest.ParkedPull(orders, 1)) }()
	st.Eventually(t, "the pull to park", func() bool { return b.current.Load().core.Status().ParkedPulls == 1 })
	st.Must(t, b.Close())
	(<-answer).Want(wire.PullNotFound, "")
	wiretest.Dial(t, start(t, config).Addr()).Ask(wiretest.Request(wire.QueryOffset, "", offset...)).WantField("offset", 1)
}

func TestCloseReturnsTheFailureOfTheDisk(t *testing.T) {
	disk, fail := coretest.FailingDisk(simfs.OpSync, syscall.EIO)
	config := configured(t)
	config.Dir = st.RigDir
	b, err := Start(hooks.WithFS(t.Context(), disk), config)
	st.Must(t, err)
	fail()
	wiretest.Dial(t, b.Addr()).Ask(wiretest.Send(orders, "in doubt")).Want(wire.ServiceNotAvailable, "input/output error")
	st.WantError(t, b.Close(), syscall.EIO)
}
