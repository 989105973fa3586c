package remoting

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/remoting/wire"
)

// This file has the queries that only RocketMQ's tools make.

func (c call) groupAndTopic(groupField string) core.GroupTopic {
	return core.GroupTopic{Group: c.Text(groupField), Topic: c.Text("topic")}
}

func brokerSystemTopics(c call) (reply, error) {
	return jsonReply(object{"topicList": c.core.SystemTopics()}), nil
}

func allProducers(c call) (reply, error) {
	groups, err := c.core.AllProducers(c.from)
	data := map[string][]object{}
	for group, producers := range groups {
		for _, m := range producers {
			data[group] = append(data[group], object{
				"clientId": m.ClientID, "language": m.Language, "version": m.Version, "lastUpdateTimestamp": m.LastHeard().UnixMilli(),
				"remoteIP": "/" + m.Session.Addr().String(), // as Java prints an address
			})
		}
	}
	return reply{Body: jsonfile.From(object{"data": data}).Compact()}, err
}

func topicsOfGroup(c call, group string) (reply, error) {
	topics, err := c.core.TopicsOf(c.Context(), c.from, group)
	return jsonReply(object{"topicList": topics, "brokerAddr": c.core.Addr()}), err
}

func subscriptionOfGroup(c call) (reply, error) {
	of := c.groupAndTopic("group")
	if err := c.Invalid(); err != nil {
		return reply{}, err
	}
	subscription, err := c.core.Subscription(c.from, of)
	body := object{"group": of.Group, "topic": of.Topic}
	if subscription != nil {
		body["subscriptionData"] = withTags(*subscription)
	}
	return jsonReply(body), err
}

func queueEntries(c call) (reply, error) {
	q, offset, count := c.queue(), c.Int64("index"), c.Int("count")
	if err := c.Invalid(); err != nil {
		return reply{}, err
	}
	entries, held, err := c.core.QueueEntries(c.Context(), c.from, q, offset, count)
	if err != nil {
		return reply{}, err
	}
	// mqadmin fails without a body, which RocketMQ leaves out here.
	answer, body := reply{}, object{"minQueueIndex": held.Min, "maxQueueIndex": held.Max}
	if offset < held.Min || offset >= held.Max {
		answer.Remark = fmt.Sprintf("the queue has no entry at offset %d", offset)
	}
	list := []object{}
	for _, e := range entries {
		list = append(list, object{"physicOffset": e.LogOffset, "physicSize": e.Size, "tagsCode": e.TagCode, "eval": false})
	}
	body["queueData"] = list
	if group := c.Fields.Get("consumerGroup"); group != "" {
		switch subscription, err := c.core.Subscription(c.from, core.GroupTopic{Group: group, Topic: q.Topic}); {
		case err != nil:
			return reply{}, err
		case subscription == nil:
			body["filterData"] = group + "@" + q.Topic + " is not online!" // RocketMQ's words, which mqadmin prints
		default:
			body["subscriptionData"] = withTags(*subscription)
		}
	}
	answer.Body = Encode(body)
	return answer, nil
}

func consumeTimeSpans(c call) (reply, error) {
	of := c.groupAndTopic("group")
	if err := c.Invalid(); err != nil {
		return reply{}, err
	}
	spans, err := c.core.TimeSpans(c.Context(), c.from, of)
	list := []object{}
	for _, s := range spans {
		var delay int64
		if s.NextMillis != 0 {
			delay = max(time.Now().UnixMilli()-s.NextMillis, 0)
		}
		list = append(list, object{
			"messageQueue": messageQueue(keyOf(c.core.Config().Name, s.Queue)), "delayTime": delay,
			"minTimeStamp": cmp.Or(s.FirstMillis, -1), "maxTimeStamp": cmp.Or(s.LastMillis, -1), "consumeTimeStamp": cmp.Or(s.ConsumedMillis, s.FirstMillis, -1),
		})
	}
	return jsonReply(object{"consumeTimeSpanSet": list}), err
}

func correctionOffsets(c call) (reply, error) {
	compared := c.groupAndTopic("compareGroup")
	if err := c.Invalid(); err != nil {
		return reply{}, err
	}
	byQueue, err := c.core.CorrectionOffsets(c.Context(), c.from, compared, strings.Split(c.Fields.Get("filterGroups"), ","))
	return reply{Body: jsonfile.From(object{"correctionOffsets": byQueue}, "correctionOffsets").Compact()}, err
}

func brokerConsumeStats(c call) (reply, error) {
	groups, err := c.core.AllGroupStats(c.Context(), c.from, c.Bool("isOrder"))
	list := []map[string][]object{}
	var lag, inflight int64
	for _, group := range slices.Sorted(maps.Keys(groups)) {
		topics := []object{}
		for _, t := range groups[group] {
			topics = append(topics, c.consumeStatsBody(t.Queues, t.Rate))
			for _, q := range t.Queues {
				lag, inflight = lag+q.Max-q.Consumed, inflight+q.Delivered-q.Consumed
			}
		}
		list = append(list, map[string][]object{group: topics})
	}
	return jsonReply(object{"consumeStatsList": list, "brokerAddr": c.core.Addr(), "totalDiff": lag, "totalInflightDiff": inflight}), err
}

func haStatus(c call) (reply, error) {
	r, err := c.core.HAStatus(c.from)
	if c.core.IsReplica() {
		return jsonReply(object{"master": false, "haClientRuntimeInfo": object{
			"masterAddr": r.Upstream.Master, "maxOffset": r.LogEnd, "transferredByteInSecond": r.Upstream.BytesPerSecond,
			"lastReadTimestamp": r.Upstream.ReadMillis, "lastWriteTimestamp": r.Upstream.WroteMillis,
		}}), err
	}
	replicas, inSync := []object{}, 0
	for _, replica := range r.Replicas {
		replicas = append(replicas, object{
			"addr": replica.Addr.String(), "slaveAckOffset": replica.Confirmed, "diff": max(r.LogEnd-replica.Confirmed, 0), "inSync": replica.InSync,
			"transferredByteInSecond": replica.BytesPerSecond, "transferFromWhere": replica.Sent,
		})
		if replica.InSync {
			inSync++
		}
	}
	return jsonReply(object{"master": true, "masterCommitLogMaxOffset": r.LogEnd, "inSyncSlaveNums": inSync, "haConnectionInfo": replicas}), err
}

// exchangeHAInfo tells where the master's log can be copied from. The request's other form,
// which gives a replica a new master, belongs to a feature that Silo lacks.
func exchangeHAInfo(c call) (reply, error) {
	r, err := c.core.HAStatus(c.from)
	switch {
	case err != nil:
		return reply{}, err
	case c.Fields.Get("masterHaAddress") != "":
		return reply{}, unsupported(actingMaster, c.Code)
	case c.core.IsReplica():
		return reply{}, nil
	}
	return reply{Fields: wire.Fields{
		wire.Text("masterAddress", c.core.Addr()), wire.Text("masterHaAddress", r.HAAddr), wire.Int("masterFlushOffset", r.StartedAt),
	}}, nil
}
