package core_test

import (
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/members"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/store/retention"
	"github.com/silo/silo/internal/test/coretest"
	"github.com/silo/silo/internal/test/simfs"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/vfs"
)

// changeSettings takes KEY=VALUE.
func (c *client) changeSettings(lines ...string) error {
	change := core.SettingsChange{Set: map[string]string{}}
	for _, line := range lines {
		key, value, _ := strings.Cut(line, "=")
		change.Set[key] = value
	}
	return st.ErrorOf(c.ChangeSettings(c.t.Context(), c.from, change))
}

func TestAChangeLastsUntilTheFileIsEditedOrItIsReset(t *testing.T) {
	c := startGuarded(t, "transactionCheckMax=3")
	st.Must(t, c.changeSettings("brokerPermission=4", "transactionCheckMax=9"))
	c.wantLogged(`key=brokerPermission from=6 to=4 by="root at `)
	st.WantError(t, c.sendError(message(orders, "m")), core.ErrDenied, "brokerPermission=4")

	c = c.restart().as("root")
	c.wantLogged("key=transactionCheckMax value=9")
	st.WantError(t, c.sendError(message(orders, "m")), core.ErrDenied, "brokerPermission=4")
	c = c.restart("transactionCheckMax=5")
	c.wantLogged("key=transactionCheckMax from=9 to=5")
	c = c.restart("transactionCheckMax=3").as("root")
	st.WantEqual(t, "the value once the edit is undone", c.Live().MaxChecks, 3)

	reset, err := c.ChangeSettings(t.Context(), c.from, core.SettingsChange{Reset: []string{"brokerPermission", "traceOn"}})
	st.Must(t, err)
	st.WantEqual(t, "the changes", reset.Changed, []core.ChangedSetting{{Key: "brokerPermission", From: "4", To: "6"}})
	c.send(message(orders, "m"))
	st.Must(t, c.Stop())
	st.WantVerified(t, c.Setup.Dir)
}

func TestTheTemplateTopicFollowsTheSettings(t *testing.T) {
	c := start(t)
	first := creating(core.Send{Message: message(record.Queue{Topic: "new"}, "m")})
	st.Must(t, c.changeSettings("autoCreateTopicEnable=false"))
	st.WantError(t, st.ErrorOf(c.Topic(c.from, record.TemplateTopic)), core.ErrNoTopic)
	st.WantError(t, st.ErrorOf(c.trySend(first)), core.ErrNoTopic)

	st.WantError(t, c.changeSettings("autoCreateTopicEnable=true", "defaultTopicQueueNums=20000"), fault.ErrInvalid, "no setting is changed")
	c = c.restart()
	st.WantEqual(t, "automatic creation", c.Live().CreateTopics, false)

	st.Must(t, c.changeSettings("autoCreateTopicEnable=true"))
	st.Must(t, c.changeSettings("defaultTopicQueueNums=2"))
	st.Must(t, st.ErrorOf(c.trySend(first)))
	st.WantEqual(t, "the new topic's queues", c.readQueues("new"), 2)
}

func TestAChangeThatCannotBeSavedIsNotMade(t *testing.T) {
	c := startWith(t, coretest.Setup{FS: simfs.New(1).Start(func(call simfs.Call) error {
		if call.Op == simfs.OpWrite && strings.Contains(call.Path, "settings.json") {
			return syscall.EIO
		}
		return nil
	})})
	st.WantError(t, c.changeSettings("brokerPermission=4", "autoCreateTopicEnable=false"), syscall.EIO, "no setting is changed")
	st.Must(t, st.ErrorOf(c.trySend(creating(core.Send{Message: message(record.Queue{Topic: "new"}, "m")}))))
}

func TestRetentionFollowsTheSettings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := startWith(t, coretest.Setup{FS: simfs.New(1).Start(nil), Conf: []string{"fileReservedTime=0", "deleteWhen=" + strconv.Itoa(time.Now().Hour())}})
		st.Must(t, c.changeSettings("fileReservedTime=100"))
		for range 3 {
			c.send(engine.Message{Queue: orders, Body: make([]byte, 600_000)})
		}
		c = c.restart()
		time.Sleep(3 * retention.Interval)
		st.WantEqual(t, "the bytes that have expired", c.Store.Stats().ExpiredBytes, 0)
		st.Must(t, c.changeSettings("fileReservedTime=0"))
		time.Sleep(3 * retention.Interval)
		st.WantEqual(t, "the bytes that have expired", c.Store.Stats().ExpiredBytes, 2<<20)
	})
}

func TestRaisingTheDiskGuardLetsSendsIn(t *testing.T) {
	disk := simfs.New(1)
	disk.SetCapacity(16 << 20)
	c := startWith(t, coretest.Setup{FS: disk.Start(nil), Conf: []string{"diskSpaceWarningLevelRatio=35"}})
	st.Must(t, vfs.Replace(c.Setup.FS, filepath.Join(c.Setup.Dir, "other"), []byte(strings.Repeat("x", 8<<20))))
	large := engine.Message{Queue: orders, Body: make([]byte, 600_000)}
	_ = c.sendError(large) // its space may be reserved already
	st.WantError(t, c.sendError(large), core.ErrUnavailable, "the limit is 35%")
	st.Must(t, c.changeSettings("diskSpaceWarningLevelRatio=95"))
	c.send(large)
	st.Must(t, c.Health())
}

func TestAShorterCheckIntervalDoesNotWaitForTheLongerOne(t *testing.T) {
	c := start(t, "transactionCheckInterval=3600000", "transactionTimeOut=1")
	st.Must(t, c.heartbeat(core.Heartbeat{ClientID: "c", ProducerGroups: []string{"p"}}))
	c.send(half(message(orders, "open")))
	st.Must(t, c.changeSettings("transactionCheckInterval=1"))
	st.WantEqual(t, "the message", string(c.nextEvent().(members.CheckBack).Half.Body()), "open")
}

func TestARetentionOfDecadesDoesNotCutTransactionsShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := startWith(t, coretest.Setup{FS: simfs.New(1).Start(nil), Conf: []string{"fileReservedTime=300000"}})
		c.send(half(message(orders, "open")))
		time.Sleep(32 * time.Minute)
		st.WantEqual(t, "the open transactions", c.Status().OpenTransactions, 1)
	})
}
