package remoting

import (
	"errors"
	"slices"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/filter"
	"github.com/silo/silo/internal/server/members"
	"github.com/silo/silo/internal/server/remoting/wire"
)

type heartbeatBody struct {
	ClientID  string `json:"clientID"`
	Producers []struct {
		Group string `json:"groupName"`
	} `json:"producerDataSet"`
	Consumers []members.Consumer `json:"consumerDataSet"`
}

func heartbeat(c call) (reply, error) {
	var body heartbeatBody
	if _, err := decode(c.Request, &body); err != nil {
		return reply{}, err
	}
	beat := core.Heartbeat{ClientID: body.ClientID, Language: c.Language, Version: c.Version, Consumers: body.Consumers}
	for _, producer := range body.Producers {
		beat.ProducerGroups = append(beat.ProducerGroups, producer.Group)
	}
	return reply{}, c.core.Heartbeat(c.Context(), c.from, beat)
}

func unregister(c call) (reply, error) {
	c.core.Leave(c.from, members.Group{Name: c.Fields.Get("producerGroup")})
	c.core.Leave(c.from, members.ConsumerGroup(c.Fields.Get("consumerGroup")))
	return reply{}, nil
}

func consumerList(c call, group string) (reply, error) {
	all, err := c.core.Peers(c.from, group)
	if errors.Is(err, core.ErrOffline) {
		err = wire.Errorf(wire.SystemError, "%v", err) // RocketMQ's code for this one request
	}
	var ids []string
	for _, m := range all {
		ids = append(ids, m.ClientID)
	}
	return jsonReply(object{"consumerIdList": slices.Compact(ids)}), err
}

func connections(all []members.Member) (list []object) {
	for _, m := range all {
		list = append(list, object{"clientId": m.ClientID, "clientAddr": m.Session.Addr().String(), "language": m.Language, "version": m.Version})
	}
	return list
}

// tagged is a subscription as tools get it.
type tagged struct {
	members.Subscription
	Set []string `json:"tagsSet,omitempty"` // mqadmin uses it to tell that a message was filtered out
}

func withTags(s members.Subscription) tagged {
	compiled, _ := filter.Compile(s.Type, s.Expression) // a bad expression has no tags
	return tagged{s, compiled.Tags()}
}

func consumerConnections(c call, group string) (reply, error) {
	consumer, all, err := c.core.Consumers(c.from, group)
	table := map[string]tagged{}
	for _, subscription := range consumer.Subscriptions {
		table[subscription.Topic] = withTags(subscription)
	}
	return jsonReply(object{
		"connectionSet": connections(all), "subscriptionTable": table,
		"consumeType": consumer.Type, "messageModel": consumer.Model, "consumeFromWhere": consumer.From,
	}), err
}

func producerConnections(c call, group string) (reply, error) {
	all, err := c.core.Producers(c.from, group)
	return jsonReply(object{"connectionSet": connections(all)}), err
}

// checkClientConfig lets a consumer with a bad SQL92 expression fail at its start.
func checkClientConfig(c call) (reply, error) {
	var body struct {
		Subscription members.Subscription `json:"subscriptionData"`
	}
	_, err := decode(c.Request, &body)
	if err == nil {
		err = c.core.CheckFilter(body.Subscription)
	}
	return reply{}, err
}

// lockQueues locks or unlocks.
func lockQueues(c call) (reply, error) {
	var body struct {
		Group    string         `json:"consumerGroup"`
		ClientID string         `json:"clientId"`
		Queues   []messageQueue `json:"mqSet"`
	}
	if _, err := decode(c.Request, &body); err != nil {
		return reply{}, err
	}
	holder, queues := core.LockHolder{Group: body.Group, ClientID: body.ClientID}, make([]record.Queue, len(body.Queues))
	for i, q := range body.Queues {
		queues[i] = record.Queue{Topic: q.Topic, ID: q.QueueID}
	}
	if c.Code == wire.UnlockQueues {
		return reply{}, c.core.Unlock(c.from, holder, queues)
	}
	granted, err := c.core.Lock(c.from, holder, queues)
	locked := []messageQueue{}
	for i := range granted {
		if granted[i] {
			locked = append(locked, body.Queues[i])
		}
	}
	return jsonReply(object{"lockOKMQSet": locked}), err
}
