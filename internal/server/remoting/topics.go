package remoting

import (
	"cmp"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/store/meter"
)

func topicConfig(c call, name string) (reply, error) {
	t, err := c.core.Topic(c.from, name)
	return jsonReply(t), err
}

func allTopics(c call) (reply, error) {
	c.core.ListLeaseTopics(c.Context(), "")
	table, err := c.core.Topics(c.from)
	return reply{Body: table}, err
}

func updateTopic(c call) (reply, error) {
	t := catalog.NewTopic(c.Text("topic"), 0)
	t.ReadQueues, t.WriteQueues, t.Perm = c.Int("readQueueNums"), c.Int("writeQueueNums"), catalog.Perm(c.Int("perm"))
	t.SysFlag, t.Order, t.FilterType = c.IntOr("topicSysFlag", 0), c.Bool("order"), cmp.Or(c.Fields.Get("topicFilterType"), t.FilterType)
	if err := c.Invalid(); err != nil {
		return reply{}, err
	}
	return reply{}, c.core.UpdateTopic(c.from, t, c.Fields.Get("attributes"))
}

func updateTopics(c call) (reply, error) {
	var body struct {
		Topics []catalog.Topic `json:"topicConfigList"`
	}
	whole, err := decode(c.Request, &body)
	if err != nil {
		return reply{}, err
	}
	var topics []catalog.Topic
	// Decode each one again, so that the members that it lacks get their defaults.
	for _, item := range whole.Objects("topicConfigList") {
		t := catalog.NewTopic("", catalog.UnstatedQueues)
		if err := item.Decode(&t); err != nil {
			return reply{}, err
		}
		topics = append(topics, t)
	}
	if len(topics) == 0 {
		return reply{}, fault.Invalid("the body's topicConfigList has no topic")
	}
	return reply{}, c.core.UpdateTopics(c.from, topics...)
}

func deleteTopic(c call, name string) (reply, error) {
	return reply{}, c.core.DeleteTopic(c.Context(), c.from, name)
}

func topicStats(c call, name string) (reply, error) {
	queues, err := c.core.TopicStats(c.Context(), c.from, name)
	table := map[queueKey]object{}
	for _, q := range queues {
		table[keyOf(c.core.Config().Name, q.Queue)] = object{"minOffset": q.Min, "maxOffset": q.Max, "lastUpdateTimestamp": q.LastMillis}
	}
	puts, _ := c.core.History(c.from, core.Series{Activity: core.Stored, Topic: name}) // an idle topic has none
	return jsonReply(object{"offsetTable": table, "topicPutTps": puts[meter.Minute].Rate()}), err
}

func groupsOfTopic(c call, name string) (reply, error) {
	groups, err := c.core.GroupsOf(c.Context(), c.from, name)
	return jsonReply(object{"groupList": groups}), err
}
