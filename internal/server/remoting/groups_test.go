package remoting

import (
	"strings"
	"testing"

	"github.com/silo/silo/internal/server/remoting/wire"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/test/wiretest"
)

func wantBody(t *testing.T, got wiretest.Frame, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(string(got.WantSuccess().Body), part) {
			t.Errorf("%s lacks %s", got.Body, part)
		}
	}
}

func TestAGroupIsStoredAsRocketMQSpellsIt(t *testing.T) {
	c := connect(t)
	update := func(members string) wiretest.Frame {
		return c.Ask(wiretest.Request(wire.UpdateGroup, `{"groupName":"g",`+members+`}`))
	}
	update(`"ConsumeMessageOrderly":"true","attributes":{"+priority.factor":5},
		"group_retry_policy":{"Type":0,"exponential_retry_policy":{"Initial":"100"}}`).WantSuccess()
	update(`"groupRetryPolicy":{"type":"LINEAR"}`).Want(wire.InvalidParameter, "give CUSTOMIZED or EXPONENTIAL")
	update(`"groupRetryPolicy":{"customizedRetryPolicy":{"next":[5,-1]}}`).Want(wire.InvalidParameter, "the delay -1")
	update(`"groupRetryPolicy":{"type":"exponential","exponentialRetryPolicy":{"max":-1}}`).Want(wire.InvalidParameter, "negative")
	update(`"attributes":{"+priority.factor":"200"}`).Want(wire.SystemError, "from 0 to 100")
	wantBody(t, c.Ask(wiretest.Request(wire.GroupConfig, "", "group", "g")), `"consumeMessageOrderly":true`, `"attributes":{"priority.factor":"5"}`,
		`"groupRetryPolicy":{"exponentialRetryPolicy":{"initial":100,"max":7200000,"multiplier":2},"type":"EXPONENTIAL"}`)
}

func TestAListOfGroupsOrTopicsIsAppliedWholeOrNotAtAll(t *testing.T) {
	c := connect(t)
	groups := func(second string) wiretest.Frame {
		return c.Ask(wiretest.Request(wire.UpdateGroups, `{"groupConfigList":[{"groupName":"a","consumeTimeoutMinute":5},`+second+`]}`))
	}
	groups(`{"groupName":"b","attributes":{"+lite.bind.topic":"t"}}`).Want(wire.NotSupported, "lite topics")
	groups(`{"groupName":"b","note":"`+strings.Repeat("x", maxGroupBytes)+`"}`).Want(wire.InvalidParameter, "16 KiB")
	c.Ask(wiretest.Request(wire.GroupConfig, "", "group", "a")).Want(wire.GroupNotExist, "")
	groups(`{"GroupName":"b","consumeMessageOrderly":1}`).WantSuccess()
	wantBody(t, c.Ask(wiretest.Request(wire.GroupConfig, "", "group", "a")), `"consumeTimeoutMinute":5`, `"retryMaxTimes":16`)
	wantBody(t, c.Ask(wiretest.Request(wire.GroupConfig, "", "group", "b")), `"consumeMessageOrderly":true`)

	topics := func(second string) wiretest.Frame {
		return c.Ask(wiretest.Request(wire.UpdateTopics, `{"topicConfigList":[{"topicName":"a","readQueueNums":"2"},`+second+`]}`))
	}
	topics(`{"topicName":"TBW102"}`).Want(wire.InvalidParameter, "the broker's own")
	c.Ask(wiretest.Request(wire.TopicConfig, "", "topic", "a")).Want(wire.TopicNotExist, "")
	topics(`{"topicName":"b","attributes":{"+message.type":"Delay"}}`).WantSuccess()
	wantBody(t, c.Ask(wiretest.Request(wire.TopicConfig, "", "topic", "a")), `"readQueueNums":2`, `"writeQueueNums":16`, `"perm":6`)
	wantBody(t, c.Ask(wiretest.Request(wire.TopicConfig, "", "topic", "b")), `"attributes":{"message.type":"DELAY"}`)

	c.Ask(wiretest.Request(wire.UpdateGroups, `{"groups":[]}`)).Want(wire.InvalidParameter, "groupConfigList")
	c.Ask(wiretest.Request(wire.UpdateTopics, `{"topicConfigList":[7]}`)).Want(wire.InvalidParameter, "can't be read")

	stats := c.Ask(wiretest.Request(wire.ConsumeStats, "", "consumerGroup", "a", "topicList", "a;orders;a")).WantSuccess()
	st.WantEqual(t, "the queues of a list of topics", strings.Count(string(stats.Body), "brokerOffset"), 2+4)
}
