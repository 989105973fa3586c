package remoting

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/test/wiretest"
)

func TestCloningOffsets(t *testing.T) {
	s, c, _ := behind(t)
	c.Ask(anyRequest(wire.CloneOffsets)).WantSuccess()
	c.Ask(anyRequest(wire.CloneOffsets, "destGroup", "CID_RMQ_SYS_TRANS")).Want(wire.NoPermission, "broker's own")
	c.Ask(anyRequest(wire.CloneOffsets, "destGroup", "a b")).Want(wire.InvalidParameter, "a b")
	c.Ask(wiretest.Request(wire.Heartbeat, `{"clientID":"c","consumerDataSet":[{"groupName":"g","subscriptionDataSet":[{"topic":"other"}]}]}`)).WantSuccess()
	c.Ask(anyRequest(wire.CloneOffsets, "destGroup", "unsubscribed")).WantSuccess()
	c.Ask(anyRequest(wire.CloneOffsets, "destGroup", "offline", "topic", "", "offline", true)).WantSuccess()
	st.WantEqual(t, "the offsets", s.OffsetsByGroup(t), map[string]silo.QueueOffset{"g": 1, "clone": 1, "offline": 1})
}

func TestAGroupIsBarredFromOneTopicUntilThatIsUndone(t *testing.T) {
	s, c, _ := behind(t)
	c.Ask(anyRequest(wire.GroupForbidden)).WantText(`{"group":"g","readable":true,"topic":"orders"}`)
	for _, topic := range []string{"orders", "orders", "other"} {
		c.Ask(anyRequest(wire.GroupForbidden, "topic", topic, "readable", false)).WantText(`"readable":false`)
	}
	s.server.Close()
	st.Must(t, s.Stop())

	c = serve(t, s.Setup).dial("")
	c.Ask(wiretest.Pull(orders, 0)).Want(wire.NoPermission, "forbiddenTable")
	c.Ask(anyRequest(wire.GroupForbidden, "readable", true)).WantText(`"readable":true`)
	c.Ask(wiretest.Pull(orders, 0)).WantBodies("a", "b", "c")
	c.Ask(anyRequest(wire.AllGroups)).WantText(`"forbiddenTable":{"g":{"other":4}}`)
}

func TestCleaningUpRemovesOnlyWhatHasExpired(t *testing.T) {
	for _, test := range []struct {
		hours   int
		expires bool
	}{{0, true}, {1, false}} {
		s := serve(t, coretest.Setup{Conf: []string{
			fmt.Sprint("fileReservedTime=", test.hours), fmt.Sprint("deleteWhen=", (time.Now().Hour()+12)%24), "mappedFileSizeCommitLog=65536",
			"diskMaxUsedSpaceRatio=95", "diskSpaceCleanForciblyRatio=95", "diskSpaceWarningLevelRatio=96",
		}})
		c, emptied, unlisted := s.dial(""), silo.Queue{Topic: orders.Topic, ID: 1}, silo.Queue{Topic: "library"}
		fill := func() {
			for range 3 {
				c.MustSend(orders, strings.Repeat("x", 40_000))
			}
		}
		c.MustSend(emptied, "old")
		fill()
		pinned := c.MustSend(orders, "delayed", "DELAY", "18")
		st.Must(t, st.ErrorOf(s.Store.Put(t.Context(), silo.Message{Queue: unlisted, Body: []byte("unlisted")})))
		fill()
		st.Eventually(t, "the messages to be a millisecond old", func() bool { return time.Since(s.Status().Store.LastTime) > 2*time.Millisecond })
		for _, code := range []wire.Code{wire.DeleteExpiredLog, wire.CleanExpiredQueues, wire.CleanUnusedTopics} {
			c.Ask(anyRequest(code)).WantSuccess()
		}
		st.WantEqual(t, "whether any of the log has expired", s.Status().Store.LogStart > 0, test.expires)
		c.Ask(anyRequest(wire.ViewByID, "offset", pinned.LogOffset())).WantBodies("delayed")
		c.Ask(anyRequest(wire.MaxOffset, "queueId", emptied.ID)).WantField("offset", 1)
		c.Ask(anyRequest(wire.MaxOffset, "topic", unlisted.Topic)).WantField("offset", 1)
	}
}

func TestADiscardedTransactionIsCheckedAgainOnRequest(t *testing.T) {
	s := serve(t, coretest.Setup{Conf: []string{"transactionCheckInterval=5", "transactionTimeOut=1", "transactionCheckMax=1"}})
	c, discarded := s.dial(""), silo.Queue{Topic: record.DiscardTopic}
	half := sendHalf(c, "m")
	c.Ask(anyRequest(wire.ResumeTransaction, "msgId", half.Fields.Get("msgId"))).Want(wire.MessageIllegal, "no discarded transaction")
	c.Ask(wiretest.Request(wire.Heartbeat, `{"clientID":"producer","producerDataSet":[{"groupName":"p"}]}`)).WantSuccess()
	c.Await(wire.CheckTransaction).WantField("tranStateTableOffset", 0)
	r := c.Ask(wiretest.ParkedPull(discarded, 0)).WantBodies("m").Records()[0]
	c.Ask(anyRequest(wire.ResumeTransaction, "msgId", record.FormatID(r.StoreHost(), r.LogOffset()))).WantSuccess()
	c.Await(wire.CheckTransaction).WantBodies("m").WantField("tranStateTableOffset", 1).WantField("topic", orders.Topic)
}
