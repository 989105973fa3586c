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

var patience = st.Patience.Milliseconds()

// popRequest pops all queues of orders for the group g, hides them for a minute, and does not wait.
func popRequest(fields ...any) wire.Command {
	return anyRequest(wire.Pop, append([]any{"queueId", -1, "pollTime", 0, "bornTime", time.Now().UnixMilli(), "initMode", 0}, fields...)...)
}

// handleOf returns the POP_CK that a client has for the first record of a pop's response.
func handleOf(popped wiretest.Frame) string {
	r, field := popped.Records()[0], popped.Fields.Get
	if handle := r.Properties().Get(propertyReceipt); handle != nil {
		return string(handle)
	}
	kind := map[bool]int{true: 1}[strings.HasPrefix(string(r.Topic()), record.RetryPrefix)]
	return fmt.Sprintf("%d %s %s %s %d broker-a %d %[1]d", r.QueueOffset(), field("popTime"), field("invisibleTime"), field("reviveQid"), kind, r.QueueID())
}

// aboutHandle returns an ack or a change of invisible time, as the Java client makes it.
func aboutHandle(code wire.Code, handle string, fields ...any) wire.Command {
	words, topic := strings.Fields(handle), orders.Topic
	if words[4] != "0" {
		topic = "%RETRY%g_" + topic
	}
	return anyRequest(code, append([]any{"topic", topic, "queueId", words[6], "offset", words[7], "extraInfo", handle}, fields...)...)
}

// failAndPop makes the first message of a pop come again, and pops it.
func failAndPop(c *wiretest.Client, popped wiretest.Frame, fields ...any) wiretest.Frame {
	c.Ask(aboutHandle(wire.ChangeInvisible, handleOf(popped), append(fields, "invisibleTime", 0)...)).WantSuccess()
	return c.Ask(popRequest(append(fields, "pollTime", patience)...)).WantSuccess()
}

func waitingPops(c *wiretest.Client) string {
	return c.Ask(anyRequest(wire.PollingInfo, "queueId", -1)).WantSuccess().Fields.Get("pollingNum")
}

func TestTheFieldsOfAPop(t *testing.T) {
	c := connect(t)
	c.Ask(popRequest()).Want(wire.PollingTimeout, "NO_MESSAGE_IN_QUEUE").WantField("restNum", 0).WantField("invisibleTime", 60_000)
	for _, tag := range []string{"blue", "red", "blue", "red", "red"} {
		c.MustSend(orders, tag, "TAGS", tag, "shade", "dark "+tag)
	}
	c.MustSend(silo.Queue{Topic: orders.Topic, ID: 2}, "other")

	c.Ask(popRequest("queueId", 0, "maxMsgNums", 2, "expType", "TAG", "exp", "red")).Want(wire.Success, "FOUND").WantBodies("red", "red").
		WantField("startOffsetInfo", "0 0 1").WantField("msgOffsetInfo", "0 0 1,3").WantField("reviveQid", 0).WantField("orderCountInfo", "")
	c.Ask(popRequest("consumerGroup", "sql", "expType", "SQL92", "exp", "shade = 'dark blue'")).WantBodies("blue", "blue")
	all := c.Ask(popRequest("consumerGroup", "all", "expType", "SQL92", "exp", "")).WantField("restNum", 0)
	if got := all.Fields.Get("msgOffsetInfo"); got != "0 0 0,1,2,3,4;0 2 0" && got != "0 2 0;0 0 0,1,2,3,4" {
		t.Errorf("the offsets of two queues are %q", got)
	}
}

func TestABadPopIsRefusedWithRocketMQsCode(t *testing.T) {
	c := connect(t)
	c.Ask(popRequest("maxMsgNums", 33)).Want(wire.InvalidParameter, "1 to 32")
	c.Ask(popRequest("queueId", 4)).Want(wire.InvalidParameter, "no queue 4")
	c.Ask(popRequest("invisibleTime", int64(1)<<62)).Want(wire.InvalidParameter, "invisible")
	c.Ask(popRequest("topic", "missing")).Want(wire.TopicNotExist, "missing")
	c.Ask(popRequest("expType", "SQL92", "exp", "a ==")).Want(wire.SubscriptionBad, "")
	binary := popRequest()
	binary.Binary = true
	c.Ask(binary).Want(wire.NotSupported, "serialize.type=JSON")
}

func TestARetryComesUnderItsOriginalTopicWithItsReceipt(t *testing.T) {
	// The second group's retries are V2 records, which this client can't decode.
	for _, group := range []string{"g", strings.Repeat("g", 200)} {
		c := connect(t)
		c.MustSend(silo.Queue{Topic: orders.Topic, ID: 3}, "m", "TAGS", "red", "own", "kept")
		again := failAndPop(c, c.Ask(popRequest("consumerGroup", group)), "consumerGroup", group)
		r := again.WantBodies("m").WantField("startOffsetInfo", "1 0 0").WantField("msgOffsetInfo", "1 0 0").Records()[0]
		st.WantEqual(t, "the retry", fmt.Sprintf("%s %d %s %v", r.Topic(), r.ReconsumeTimes(), r.Properties().Get("own"), r.IsV2()), "orders 1 kept false")
		handle := string(r.Properties().Get(propertyReceipt))
		st.WantEqual(t, "its receipt", handle, "0 "+again.Fields.Get("popTime")+" 60000 0 1 broker-a 0 0")
		for _, separator := range []string{"_", "+"} {
			c.Ask(aboutHandle(wire.Ack, handle, "consumerGroup", group, "topic", record.RetryPrefix+group+separator+orders.Topic)).WantSuccess()
		}
	}
}

func TestAStoredReceiptIsReplaced(t *testing.T) {
	s := serve(t, coretest.Setup{})
	st.MustPut(t, s.Store, silo.Message{Queue: orders, Properties: map[string]string{propertyReceipt: "7 1 1 0 1 other 0 7"}})
	c := s.dial("")
	c.Ask(aboutHandle(wire.Ack, handleOf(c.Ask(popRequest())))).WantSuccess()
}

func TestAnOrderedMessageCountsItsDeliveries(t *testing.T) {
	c := connect(t)
	c.MustSend(orders, "first", record.PropertyMessageGroup, "a")
	c.MustSend(orders, "second", record.PropertyMessageGroup, "a")
	popped := c.Ask(popRequest("order", true)).WantBodies("first").WantField("reviveQid", 999).WantField("orderCountInfo", "0 0 0")
	c.Ask(popRequest("order", true)).Want(wire.PollingTimeout, "")
	again := failAndPop(c, popped, "order", true).WantBodies("first").WantField("orderCountInfo", "0 qo0%0 1;0 0 1")
	st.WantEqual(t, "reconsumeTimes", again.Records()[0].ReconsumeTimes(), 1)
	c.Ask(aboutHandle(wire.ChangeInvisible, handleOf(again))).WantField("reviveQid", 999)
	c.Ask(aboutHandle(wire.Ack, handleOf(again))).WantSuccess()
	c.Ask(popRequest("order", true)).WantBodies("second")
}

func TestWaitingPopsHoldUpNoRequestAndEndWithTheirConnection(t *testing.T) {
	const pops = 20 // more than a connection's throttle admits
	s := serve(t, coretest.Setup{})
	c, answers := s.dial(""), make(chan wiretest.Frame, pops)
	for range pops {
		go func() { answers <- c.Ask(popRequest("pollTime", patience)) }()
	}
	st.Eventually(t, "the pops to wait", func() bool { return waitingPops(c) == fmt.Sprint(pops) })
	c.MustSend(orders, "m")
	c.Ask(aboutHandle(wire.Ack, handleOf((<-answers).WantBodies("m")))).WantSuccess()

	c.Peer.Close()
	for range pops - 1 {
		<-answers
	}
	other := s.dial("")
	st.Eventually(t, "the pops to end", func() bool { return waitingPops(other) == "0" })
}

func TestAPopWhoseResponseIsNotSentHidesNothing(t *testing.T) {
	s := serve(t, coretest.Setup{})
	c := s.dial("")
	c.MustSend(orders, "m")
	logged := s.Status().Store.Appended
	c.Peer.Notify(popRequest("invisibleTime", 3_600_000)) // a one-way request
	st.Eventually(t, "the lease", func() bool { return s.Status().Store.Appended > logged })
	r := c.Ask(popRequest("pollTime", patience)).WantBodies("m").Records()[0]
	st.WantEqual(t, "reconsumeTimes", r.ReconsumeTimes(), 0)
}

func TestAClientWhoseClockDiffersIsServed(t *testing.T) {
	now := time.UnixMilli(1e12)
	for born, want := range map[int64]time.Duration{
		1e12: 10 * time.Second, 1e12 - 300: 9700 * time.Millisecond, 1e12 - 3_600_000: 5 * time.Second, 1e12 + 3_600_000: 10 * time.Second, 0: 10 * time.Second,
	} {
		st.WantEqual(t, fmt.Sprint("the wait of a request born at ", born), pollTime(10_000, born, now), want)
	}
	c := connect(t)
	c.MustSend(orders, "m")
	c.Ask(popRequest("bornTime", 1, "pollTime", 10)).WantBodies("m")
	c.Ask(popRequest("bornTime", int64(1)<<62, "pollTime", 10)).Want(wire.PollingTimeout, "")
}

func TestAPeekAndANotificationTakeNothing(t *testing.T) {
	c, notified := connect(t), make(chan wiretest.Frame)
	c.Ask(anyRequest(wire.Peek)).Want(wire.PullNotFound, "NO_MESSAGE_IN_QUEUE").WantField("restNum", 0)
	c.Ask(anyRequest(wire.Notification)).WantSuccess().WantField("hasMsg", false)
	go func() { notified <- c.Ask(anyRequest(wire.Notification, "queueId", -1, "pollTime", patience)) }()
	st.Eventually(t, "the notification to wait", func() bool { return waitingPops(c) == "1" })
	c.MustSend(orders, "a")
	(<-notified).WantSuccess().WantField("hasMsg", true).WantField("pollingFull", false)
	c.MustSend(orders, "b")
	c.Ask(anyRequest(wire.Peek, "maxMsgNums", 1)).Want(wire.Success, "FOUND").WantBodies("a").WantField("restNum", 2)
	c.Ask(popRequest()).WantBodies("a", "b")
}

func TestAGroupThatSwitchesToPullingMayReadOnlyItsOwnRetries(t *testing.T) {
	s := serve(t, coretest.Setup{Accounts: coretest.Accounts + "  - {accessKey: worker, secretKey: fifth, topicPerms: [orders=SUB], groupPerms: [g=SUB]}"})
	root, worker, retries := s.dial("root"), s.dial("worker"), silo.Queue{Topic: "%RETRY%g_orders"}
	root.MustSend(orders, "own")
	failAndPop(worker, worker.Ask(popRequest()))
	root.MustSend(retries, "of the group g_orders")

	worker.Ask(wiretest.Request(wire.Heartbeat, `{"clientID":"c","consumerDataSet":[{"groupName":"g","subscriptionDataSet":[{"topic":"%RETRY%g_orders"}]}]}`)).WantSuccess()
	worker.Ask(wiretest.Pull(retries, 0)).WantBodies("own")
	worker.Ask(anyRequest(wire.UpdateOffset, "topic", retries.Topic, "commitOffset", 2)).WantSuccess()
	worker.Ask(popRequest("topic", retries.Topic)).Want(wire.NoPermission, "")
	worker.Ask(wiretest.Pull(silo.Queue{Topic: "%RETRY%g_secrets"}, 0)).Want(wire.NoPermission, "")
}
