package remoting

import (
	"fmt"
	"testing"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/namesrv"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/test/wiretest"
)

// behind returns a client of a broker with three messages in orders, of which the group g has consumed one.
func behind(t *testing.T) (*served, *wiretest.Client, []record.Record) {
	s := serve(t, coretest.Setup{})
	s.UseAddrs("broker:1", "broker:2")
	c := s.dial("")
	for _, body := range []string{"a", "b", "c"} {
		c.MustSend(orders, body, "TAGS", "red")
	}
	c.Ask(anyRequest(wire.UpdateOffset, "commitOffset", 1)).WantSuccess()
	return s, c, c.Ask(wiretest.Pull(orders, 0, "consumerGroup", "TOOLS_CONSUMER")).Records()
}

func TestWhatToolsSeeOfAGroupThatIsBehind(t *testing.T) {
	s, c, stored := behind(t)
	c.Ask(anyRequest(wire.TopicsOfGroup)).WantText(`{"brokerAddr":"broker:1","topicList":["orders"]}`)
	c.Ask(anyRequest(wire.SubscriptionOfGroup)).WantText(`{"group":"g","topic":"orders"}`)
	c.Ask(anyRequest(wire.ConsumeTimeSpans)).WantText(fmt.Sprintf(`[{"consumeTimeStamp":%d,"delayTime":`, stored[0].StoreTime())).
		WantText(fmt.Sprintf(`"maxTimeStamp":%d,"messageQueue":{"brokerName":"broker-a","queueId":0,"topic":"orders"},"minTimeStamp":%d}`, stored[2].StoreTime(), stored[0].StoreTime())).
		WantText(`{"consumeTimeStamp":-1,"delayTime":0,"maxTimeStamp":-1,`)
	c.Ask(anyRequest(wire.ConsumeTimeSpans, "topic", "absent")).Want(wire.TopicNotExist, "absent")
	c.Ask(anyRequest(wire.BrokerConsumeStats)).WantText(`"topic":"orders"}:{"brokerOffset":3,"consumerOffset":1,`).WantText(`"totalDiff":2,`)
	c.Ask(anyRequest(wire.BrokerConsumeStats, "isOrder", true)).WantText(`"consumeStatsList":[{"g":[]}],"totalDiff":0,`)

	c.Ask(anyRequest(wire.QueueEntries, "index", 1)).WantText("g@orders is not online").WantText(fmt.Sprintf(
		`"maxQueueIndex":3,"minQueueIndex":0,"queueData":[{"eval":false,"physicOffset":%d,"physicSize":%d,"tagsCode":112785}]`, stored[1].LogOffset(), len(stored[1])))
	c.Ask(anyRequest(wire.QueueEntries, "index", 3)).Want(wire.Success, "no entry").WantText(`"queueData":[]`)
	c.Ask(anyRequest(wire.QueueEntries, "queueId", 99)).Want(wire.SystemError, "no queue 99")
	c.Ask(heartbeatRequest("c")).WantSuccess()
	c.Ask(anyRequest(wire.QueueEntries)).WantText(`"tagsSet":["red"]`)
	c.Ask(anyRequest(wire.SubscriptionOfGroup)).WantText(`"subString":"red"`)

	for _, code := range []wire.Code{wire.TopicStats, wire.ConsumeStats, wire.EarliestTime, wire.OffsetByTime, wire.ViewByID, wire.Peek} {
		c.Ask(anyRequest(code)).WantSuccess()
	}
	st.WantEqual(t, "the messages that count as consumed", s.Status().Store.Gets.Messages, 0)
}

func TestAQueryByTagFindsTheNewestMatches(t *testing.T) {
	_, c, stored := behind(t)
	c.MustSend(orders, "other", "TAGS", "blue")
	byTag := func(tag string, fields ...any) wiretest.Frame {
		return c.Ask(anyRequest(wire.QueryByKey, append(fields, "indexType", "T", "key", tag)...))
	}
	byTag("red").WantBodies("c", "b", "a")
	byTag("red", "maxNum", 2).WantBodies("c", "b")
	byTag("red", "endTimestamp", stored[0].StoreTime()-1).Want(wire.QueryNotFound, "no message")
	byTag("green").Want(wire.QueryNotFound, "no message")
}

func TestConsumersAreAskedForTheirOffsets(t *testing.T) {
	const table = `{{"brokerName":"broker-a","queueId":0,"topic":"orders"}:7}`
	s := serve(t, coretest.Setup{})
	c := s.dial("")
	c.Ask(anyRequest(wire.ClientOffsets)).Want(wire.SystemError, "online")
	clients := wire.NewServer(wire.Config{Handler: func(r *wire.Request) (reply, error) {
		return reply{Body: []byte(`{"consumerTable":{},"messageQueueTable":` + table + `}`)}, nil
	}})
	t.Cleanup(clients.Close)
	for _, id := range []string{"one", "two"} {
		consumer, err := clients.Dial(t.Context(), s.addr, nil)
		st.Must(t, err)
		st.Must(t, st.ErrorOf(consumer.Ask(t.Context(), heartbeatRequest(id))))
	}
	c.Ask(anyRequest(wire.ClientOffsets)).WantText(`"consumerTable":{"one":` + table + `,"two":` + table + `}`)
	c.Ask(anyRequest(wire.ClientOffsets, "clientAddr", "two")).WantText(`"consumerTable":{"two":` + table + `}`)
}

func TestCorrectionOffsetsChangeNoOffset(t *testing.T) {
	s, c, _ := behind(t)
	c.Ask(anyRequest(wire.UpdateOffset, "consumerGroup", "ahead", "commitOffset", 2)).WantSuccess()
	c.Ask(anyRequest(wire.CorrectionOffsets, "compareGroup", "ahead")).WantText(`{"correctionOffsets":{0:1}}`)
	c.Ask(anyRequest(wire.CorrectionOffsets, "compareGroup", "ahead", "filterGroups", "x,g")).WantText(`{0:2}`)
	c.Ask(anyRequest(wire.CorrectionOffsets, "filterGroups", "g")).WantText(`{0:9223372036854775807}`)
	st.WantEqual(t, "the offsets", s.OffsetsByGroup(t), map[string]silo.QueueOffset{"g": 1, "ahead": 2})
}

func TestWhatToolsSeeOfTheBroker(t *testing.T) {
	s, c, _ := behind(t)
	c.Ask(wiretest.Request(wire.Heartbeat, `{"clientID":"sender","producerDataSet":[{"groupName":"p"}]}`)).WantSuccess()
	c.Ask(anyRequest(wire.AllProducers)).WantText(`{"data":{"p":[{"clientId":"sender",`).WantText(`"remoteIP":"/127.0.0.1:`)
	c.Ask(anyRequest(wire.BrokerSystemTopics)).WantText(`"DefaultCluster","DefaultCluster_REPLY_TOPIC",`).WantText(`"TBW102",`)
	c.Ask(anyRequest(wire.HAStatus)).WantText(fmt.Sprintf(`"master":true,"masterCommitLogMaxOffset":%d`, s.Status().Store.LogEnd))
	c.Ask(anyRequest(wire.ExchangeHAInfo)).WantField("masterAddress", "broker:1").WantField("masterHaAddress", "broker:2")
	c.Ask(anyRequest(wire.ExchangeHAInfo, "masterHaAddress", "127.0.0.1:1")).Want(wire.NotSupported, "enableSlaveActingMaster")
}

func TestALeasesDeadLettersHaveARouteAtOnce(t *testing.T) {
	s, _, _ := behind(t)
	registry := new(namesrv.Registry)
	s.WatchTopics(func([]string) { _, _ = registry.Register(ownBroker, nil, s.Advertised(nil), true) })
	names := wiretest.Dial(t, wiretest.Serve(t, NewNameServer(func() *core.Core { return s.Core }, registry, startNameServer(t, t.TempDir()).values, wire.Config{})))
	for group, request := range map[string]wire.Command{
		"routed": wiretest.Request(wire.Route, "", "topic", "%DLQ%routed"), "listed": wiretest.Request(wire.TopicList, ""),
	} {
		for job, err := range s.Store.Receive(t.Context(), group, orders.Topic, &silo.ReceiveOptions{Lease: time.Minute, MaxAttempts: 1}) {
			st.Must(t, err)
			st.Must(t, job.Retry(t.Context(), 0))
			break
		}
		names.Ask(request).WantSuccess()
		_, known := registry.Route(record.DeadPrefix+group, "")
		st.WantEqual(t, "whether the dead letters of "+group+" have a route", known, true)
	}
}
