package core_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/store/engine"
	st "github.com/silo/silo/internal/test/storetest"
)

// The results are those of Guava 32.0.1's Hashing.consistentHash(group.hashCode(), queues).
func TestAMessageGroupHasTheQueueThatGuavaGivesIt(t *testing.T) {
	for group, want := range map[string][]int{
		"a":                  {0, 0, 0, 0, 0, 346, 3261},
		"order-1":            {0, 0, 3, 3, 3, 489, 7369},
		"order-2":            {0, 0, 2, 2, 11, 184, 5679},
		"customer-4711":      {0, 1, 3, 3, 10, 123, 7112},
		"订单-7":               {0, 0, 0, 4, 15, 290, 5808},
		"😀x":                 {0, 1, 3, 5, 5, 914, 2210},
		"polygenelubricants": {0, 1, 2, 2, 2, 185, 8880}, // its hash is the lowest int
	} {
		var got []int
		for _, queues := range []int{1, 2, 4, 8, 16, 1000, 10_000} {
			got = append(got, core.QueueOfGroup(group, queues))
		}
		st.WantEqual(t, "the queues of "+group, got, want)
	}
	var digest int64
	for i := range 200_000 {
		digest = 31*digest + int64(core.QueueOfGroup(fmt.Sprint("group-", i), 1+i%1000))
	}
	st.WantEqual(t, "the digest of many queues", digest, -4380925313965655703)
}

var anyQueue = record.Queue{Topic: orders.Topic, ID: -1}

// ofEachType returns a message of each type. Each also has the properties of the types that lose to its own.
func ofEachType() map[catalog.MessageType]engine.Message {
	return map[catalog.MessageType]engine.Message{
		catalog.Normal:      message(anyQueue, "m", "TRAN_MSG", "false"),
		catalog.Priority:    message(anyQueue, "m", core.PropertyPriority, "1"),
		catalog.FIFO:        message(anyQueue, "m", core.PropertyPriority, "1", record.PropertyMessageGroup, "order-1"),
		catalog.Delay:       message(anyQueue, "m", record.PropertyMessageGroup, "order-1", "TIMER_DELAY_SEC", "3600"),
		catalog.Transaction: half(message(anyQueue, "m", record.PropertyMessageGroup, "order-1")),
	}
}

func (c *client) changeAttributes(topic, changes string) error {
	return c.UpdateTopic(c.from, catalog.NewTopic(topic, 4), changes)
}

func (c *client) wantType(topic string, want catalog.MessageType) {
	c.t.Helper()
	got, err := c.Topic(c.from, topic)
	st.Must(c.t, err)
	st.WantEqual(c.t, "the type of "+topic, got.Type(), want)
}

func TestATopicsTypeIsEnforcedOnlyOnRequest(t *testing.T) {
	c := start(t)
	for changes, takes := range map[string]catalog.MessageType{
		"+message.type=NORMAL": catalog.Normal, "+message.type=fifo": catalog.FIFO, "+message.type=DELAY": catalog.Delay,
		"+message.type=TRANSACTION": catalog.Transaction, "+message.type=PRIORITY": catalog.Priority,
		"+message.type=MIXED": "", "+message.type=UNSPECIFIED": "", "-message.type": "",
	} {
		st.Must(t, c.changeAttributes(orders.Topic, changes))
		for own, m := range ofEachType() {
			_, err := c.trySend(core.Send{Message: m, EnforceType: true})
			if takes == "" || takes == own {
				st.Must(t, err)
			} else {
				st.WantError(t, err, core.ErrWrongType, fmt.Sprintf("takes %s messages, and this one is %s", takes, own))
			}
		}
	}
	st.Must(t, c.changeAttributes(orders.Topic, "+message.type=NORMAL"))
	for own, m := range ofEachType() {
		stored, err := c.Lookup(t.Context(), c.from, c.send(m).LogOffset)
		st.Must(t, err)
		st.WantEqual(t, "the stored message's type", core.TypeOf(stored.Properties()), own)
	}
	st.WantError(t, st.ErrorOf(c.trySend(core.Send{Message: delayed(message(orders, "m")), EnforceType: true})), core.ErrWrongType, "is DELAY")
	batch := batchOf(orders, message(orders, "a"), ofEachType()[catalog.FIFO])
	batch.EnforceType = true
	st.WantError(t, st.ErrorOf(c.trySend(batch)), core.ErrWrongType, "is FIFO")
}

func TestTheQueueFollowsFromTheGroupOrThePriority(t *testing.T) {
	c := start(t)
	wide := catalog.NewTopic(orders.Topic, 8)
	wide.WriteQueues = 4
	st.Must(t, c.UpdateTopic(c.from, wide, ""))
	const group, priority = record.PropertyMessageGroup, core.PropertyPriority
	second := record.Queue{Topic: orders.Topic, ID: 1}
	for name, test := range map[string]struct {
		m        engine.Message
		queue    int
		priority string // that is stored
	}{
		"a group":                         {message(anyQueue, "m", group, "order-1"), 3, ""},
		"a group in the sender's queue":   {message(second, "m", group, "order-1"), 1, ""},
		"a priority":                      {message(anyQueue, "m", priority, "2"), 2, "2"},
		"a priority above the last queue": {message(anyQueue, "m", priority, "9"), 3, "9"},
		"a priority and a queue":          {message(second, "m", priority, "0"), 0, "0"},
		"a priority that is no number":    {message(second, "m", priority, "high"), 1, "high"},
		"a negative priority":             {message(second, "m", priority, "-1"), 1, "-1"},
		"a group and a priority":          {message(anyQueue, "m", group, "order-2", priority, "0"), 2, ""},
		"a delay and a priority":          {delayed(message(second, "m", priority, "3")), 1, ""},
	} {
		sent, err := c.Send(t.Context(), c.from, &core.Send{Message: test.m})
		st.Must(t, err)
		receipts, _, err := sent.Wait()
		st.Must(t, err)
		stored, err := c.Lookup(t.Context(), c.from, receipts[0].LogOffset)
		st.Must(t, err)
		st.WantEqual(t, "the queue for "+name, sent.QueueID, test.queue)
		st.WantEqual(t, "the priority for "+name, string(stored.Properties().Get(priority)), test.priority)
	}
}

func TestAMessageThatWaitsKeepsItsGroupsQueue(t *testing.T) {
	c := start(t, "messageDelayLevel=0s")
	of := func(body string, more ...string) engine.Message {
		return message(anyQueue, body, append(more, record.PropertyMessageGroup, "order-1")...)
	}
	for offset, send := range []func(body string){
		func(body string) { c.send(delayed(of(body))) },
		func(body string) { c.send(of(body, "TIMER_DELAY_MS", "20")) },
		func(body string) { st.Must(t, c.end(c.send(half(of(body))), true)) },
		func(body string) { st.Must(t, st.ErrorOf(c.trySend(batchOf(anyQueue, of(body))))) },
	} {
		body := fmt.Sprint("m", offset)
		send(body)
		st.WantEqual(t, "the body", string(c.await("g", record.Queue{Topic: orders.Topic, ID: 3}, int64(offset)).Body()), body)
	}
}

func TestUnknownTypesAndLiteTopicsAreRefusedByName(t *testing.T) {
	c := start(t)
	st.WantError(t, c.changeAttributes("new", "+message.type=LITE"), fault.ErrUnsupported, "lite topics")
	st.WantError(t, c.changeAttributes("new", "+lite.topic.expiration=5"), fault.ErrUnsupported, "lite.topic.expiration")
	st.WantError(t, c.changeAttributes("new", "message.type=FIFO"), fault.ErrInvalid, "+NAME=VALUE")
	if err := c.changeAttributes("new", "+message.type=ORDERED"); err == nil || !strings.Contains(err.Error(), "give NORMAL, FIFO, DELAY") {
		t.Errorf("an unknown type: %v", err)
	}
	lite := message(record.Queue{Topic: "new"}, "m", core.PropertyLiteTopic, "chat-1")
	st.WantError(t, st.ErrorOf(c.trySend(creating(core.Send{Message: lite}))), fault.ErrUnsupported, `lite topics, such as "chat-1"`)
	st.WantError(t, st.ErrorOf(c.trySend(batchOf(orders, message(orders, "a"), lite))), fault.ErrUnsupported, "lite topics")
	st.WantEqual(t, "the queues of the refused topic", c.readQueues("new"), 0)
}

func TestRocketMQsLiteSettingsAreLoggedAndCanBeChanged(t *testing.T) {
	c := start(t)
	st.Must(t, c.Stop())
	config := filepath.Join(c.Setup.Dir, "config")
	st.WriteFile(t, filepath.Join(config, "topics.json"), `{"topicConfigTable":{
		"chat":{"attributes":{"message.type":"LITE","lite.topic.expiration":"5"}},"odd":{"attributes":{"message.type":"FUTURE"}}}}`)
	st.WriteFile(t, filepath.Join(config, "subscriptionGroup.json"), `{"subscriptionGroupTable":{"g":{"attributes":{"lite.bind.topic":"chat"}}}}`)

	c = c.restart()
	c.wantLogged("topic=chat")
	c.wantLogged("group=g")
	c.wantType("odd", "")
	st.Must(t, c.createGroup("g"))
	st.Must(t, c.changeAttributes("chat", ""))
	c.wantType("chat", catalog.Lite)
	st.Must(t, c.changeAttributes("chat", "+message.type=FIFO,-lite.topic.expiration"))
	c.wantType("chat", catalog.FIFO)
}
