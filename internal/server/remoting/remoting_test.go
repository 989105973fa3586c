package remoting

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/test/wiretest"
)

// The core's tests say which right each request needs. A code that is added to the
// handlers needs an administrator here, until it is listed.
func TestEveryRequestIsAuthenticatedAndMadeAsItsAccount(t *testing.T) {
	forAnyAccount := []wire.Code{wire.Unregister, wire.CheckClientConfig, wire.BrokerSystemTopics, wire.BrokerStatus}
	forUsers := append([]wire.Code{
		wire.Send, wire.SendShort, wire.SendBatch, wire.SendBack, wire.EndTransaction, wire.Recall, wire.SendReply, wire.SendReplyShort,
		wire.Pull, wire.LitePull, wire.QueryOffset, wire.UpdateOffset,
		wire.Pop, wire.Ack, wire.BatchAck, wire.ChangeInvisible, wire.Notification, wire.Peek, wire.PollingInfo,
		wire.MaxOffset, wire.MinOffset, wire.OffsetByTime, wire.EarliestTime, wire.ViewByID, wire.QueryByKey,
		wire.Heartbeat, wire.ConsumerList, wire.LockQueues, wire.UnlockQueues, wire.QueryAssignment,
		wire.TopicConfig, wire.TopicStats, wire.GroupsOfTopic, wire.GroupConfig, wire.ConsumeStats, wire.ConsumerConnections,
		wire.BrokerStats,
		wire.TopicsOfGroup, wire.SubscriptionOfGroup, wire.ConsumeTimeSpans, wire.ClientOffsets, wire.CorrectionOffsets, wire.QueueEntries,
	}, forAnyAccount...)
	s := serve(t, coretest.Setup{Accounts: coretest.Accounts, Conf: []string{"recallMessageEnable=true"}})
	sendHalf(s.dial("root"), "secret")
	all := slices.Sorted(maps.Keys(handlers))
	for _, account := range []struct {
		key     string
		allowed []wire.Code
	}{{"", nil}, {"nobody", forAnyAccount}, {"user", forUsers}, {"root", all}} {
		c := s.dial(account.key)
		for _, code := range all {
			got, allowed := c.Ask(anyRequest(code)), slices.Contains(account.allowed, code)
			if got.Code < 0 || (got.Code != wire.NoPermission) != allowed || !allowed && len(got.Body) > 0 {
				t.Errorf("request %d by %q: got code %d, %q and the body %q", code, account.key, got.Code, got.Remark, got.Body)
			}
		}
	}
}

func TestTheNameServerTakesChangesFromAdministratorsOnly(t *testing.T) {
	b := coretest.Start(t, coretest.Setup{Accounts: coretest.Accounts})
	names := startNameServer(t, t.TempDir())
	c := wiretest.Dial(t, wiretest.Serve(t, NewNameServer(func() *core.Core { return b.Core }, names.registry, names.values, wire.Config{})))
	put := wiretest.Request(wire.PutValue, "", "namespace", "n", "key", "k", "value", "v")
	c.Ask(wiretest.Request(wire.Route, "", "topic", orders.Topic)).WantSuccess()
	c.Ask(put).Want(wire.NoPermission, "not signed")
	c.Account = b.Config().Access.List().Account("user")
	c.Ask(put).Want(wire.NoPermission, "admin: true")
	c.Account = b.Config().Access.List().Account("root")
	c.Ask(put).WantSuccess()
}

func TestAnUnsupportedRequestIsRefusedByNameAndCounted(t *testing.T) {
	s := serve(t, coretest.Setup{})
	c := s.dial("")
	c.MustSend(orders, "m")
	for code, what := range map[wire.Code]string{50: "plain_acl.yml", 200070: "lite topics", wire.Route: "name server's address", 9999: "code 9999"} {
		c.Ask(wiretest.Request(code, "")).Want(wire.NotSupported, what)
	}
	st.WantEqual(t, "the counts", s.Status().RequestCounts, core.RequestCounts{Connections: 1, Requests: 5, Refusals: 4})
}

func TestABatchIsAuthorizedBeforeItIsDecoded(t *testing.T) {
	cut := batchRequest(item{Body: "a"})
	cut.Body = cut.Body[:1]
	serve(t, coretest.Setup{Conf: []string{"brokerPermission=4"}}).dial("").Ask(cut).Want(wire.NoPermission, "brokerPermission")
}

func TestAMalformedRequestIsRefusedByNameAndChangesNothing(t *testing.T) {
	s := serve(t, coretest.Setup{})
	c, topics := s.dial(""), s.TopicCount()
	cut := batchRequest(item{Body: "a"}, item{Body: "b"})
	cut.Body = cut.Body[:len(cut.Body)-1]
	c.Ask(cut).Want(wire.MessageIllegal, "message 2 of the batch is cut short")
	c.Ask(batchRequest(make([]item, 4097)...)).Want(wire.MessageIllegal, "over 4096 messages")
	c.Ask(wiretest.Send(orders, "m", "properties", wiretest.Properties("DELAY", "soon"))).Want(wire.MessageIllegal, "give a number")
	c.Ask(wiretest.Send(orders, "m", "flag", "")).Want(wire.InvalidParameter, "flag of request 10 is missing")
	c.Ask(wiretest.Send(silo.Queue{Topic: "new"}, "m", "defaultTopic", record.TemplateTopic, "defaultTopicQueueNums", "many")).Want(wire.InvalidParameter, "defaultTopicQueueNums")
	c.Ask(wiretest.Request(wire.Heartbeat, `{"a":`+strings.Repeat("[", 100))).Want(wire.InvalidParameter, "can't be read")
	st.WantEqual(t, "topics", s.TopicCount(), topics)
	st.WantEqual(t, "queues", len(s.Store.Queues()), 0)
}
