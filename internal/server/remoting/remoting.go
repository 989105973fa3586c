// Package remoting is the front end for RocketMQ's remoting protocol, for the broker
// and for the name server. A handler decodes a request, calls the core, and encodes
// the result. Its error becomes a response code through the table in errors.go.
package remoting

import (
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/remoting/wire"
)

// NewBroker returns the server for the broker's ports. It sets the handlers in config.
func NewBroker(c *core.Core, config wire.Config) *wire.Server {
	config.Handler = func(r *wire.Request) (reply, error) { return dispatch(c, r) }
	config.Gone = func(p *wire.Peer) { c.Disconnect(session{p}) }
	config.ErrorCode = codeOf
	server := wire.NewServer(config)
	c.AddFrontEnd(func() core.RequestCounts { return core.RequestCounts(server.Counts()) })
	return server
}

// call is a request that has been authenticated.
type call struct {
	*wire.Request
	core *core.Core
	from core.Caller
}

type (
	reply   = wire.Reply
	handler func(call) (reply, error)
)

var handlers = map[wire.Code]handler{
	wire.Send:           send,
	wire.SendShort:      send,
	wire.SendBatch:      send,
	wire.SendReply:      replyToRequest,
	wire.SendReplyShort: replyToRequest,
	wire.SendBack:       sendBack,
	wire.EndTransaction: endTransaction,
	wire.Recall:         slow(recall),

	wire.Pull:         pull,
	wire.LitePull:     pull,
	wire.QueryOffset:  queryOffset,
	wire.UpdateOffset: updateOffset,

	wire.Pop:             pop,
	wire.Ack:             ack,
	wire.BatchAck:        batchAck,
	wire.ChangeInvisible: changeInvisible,
	wire.Notification:    notification,
	wire.Peek:            slow(peek),
	wire.PollingInfo:     pollingInfo,

	wire.MaxOffset:    queueBound,
	wire.MinOffset:    queueBound,
	wire.OffsetByTime: slow(offsetByTime),
	wire.EarliestTime: slow(earliestTime),
	wire.ViewByID:     slow(viewByID),
	wire.QueryByKey:   slow(queryByKey),

	wire.Heartbeat:         heartbeat,
	wire.Unregister:        unregister,
	wire.ConsumerList:      withField("consumerGroup", consumerList),
	wire.CheckClientConfig: checkClientConfig,
	wire.LockQueues:        lockQueues,
	wire.UnlockQueues:      lockQueues,
	wire.QueryAssignment:   queryAssignment,

	wire.TopicConfig:   withField("topic", topicConfig),
	wire.TopicStats:    slow(withField("topic", topicStats)),
	wire.GroupsOfTopic: slow(withField("topic", groupsOfTopic)),
	wire.UpdateTopic:   creating(updateTopic),
	wire.UpdateTopics:  creating(updateTopics),
	wire.DeleteTopic:   slow(withField("topic", deleteTopic)),
	wire.AllTopics:     slow(allTopics),

	wire.GroupConfig:         withField("group", groupConfig),
	wire.ConsumeStats:        slow(withField("consumerGroup", consumeStats)),
	wire.ConsumerConnections: withField("consumerGroup", consumerConnections),
	wire.ProducerConnections: withField("producerGroup", producerConnections),
	wire.UpdateGroup:         creating(updateGroup),
	wire.UpdateGroups:        creating(updateGroups),
	wire.DeleteGroup:         withField("groupName", deleteGroup),
	wire.ResetOffsets:        slow(resetOffsets),
	wire.RunningInfo:         slow(relay),
	wire.ConsumeDirectly:     slow(relay),
	wire.AllGroups:           slow(allGroups),
	wire.AllOffsets:          slow(allOffsets),
	wire.AllDelayOffsets:     allDelayOffsets,
	wire.SetRequestMode:      setRequestMode,
	wire.AllRequestModes:     slow(allRequestModes),

	wire.TopicsOfGroup:       slow(withField("group", topicsOfGroup)),
	wire.SubscriptionOfGroup: subscriptionOfGroup,
	wire.GroupForbidden:      groupForbidden,
	wire.BrokerConsumeStats:  slow(brokerConsumeStats),
	wire.ConsumeTimeSpans:    slow(consumeTimeSpans),
	wire.ClientOffsets:       slow(clientOffsets),
	wire.CorrectionOffsets:   slow(correctionOffsets),
	wire.CloneOffsets:        slow(cloneOffsets),

	wire.BrokerSystemTopics: brokerSystemTopics,
	wire.AllProducers:       slow(allProducers),
	wire.QueueEntries:       slow(queueEntries),
	wire.ResumeTransaction:  slow(withField("msgId", resumeTransaction)),
	wire.DeleteExpiredLog:   slow(deleteExpiredLog),
	wire.CleanExpiredQueues: slow(sweep),
	wire.CleanUnusedTopics:  slow(sweep),
	wire.HAStatus:           haStatus,
	wire.ExchangeHAInfo:     exchangeHAInfo,
	wire.BrokerEpochs:       brokerEpochs,

	wire.CreateUser: withUser(putUser),
	wire.UpdateUser: withUser(putUser),
	wire.DeleteUser: slow(withUser(deleteUser)),
	wire.GetUser:    slow(withUser(getUser)),
	wire.ListUsers:  slow(listUsers),
	wire.CreateACL:  putACL,
	wire.UpdateACL:  putACL,
	wire.DeleteACL:  slow(withSubject(deleteACL)),
	wire.GetACL:     slow(withSubject(getACL)),
	wire.ListACLs:   slow(listACLs),

	wire.TimerCheckpoint: slow(timerCheckpoint),
	wire.TimerMetrics:    slow(timerMetrics),

	wire.Operation: withField(OperationField, operation),

	wire.BrokerStats:        slow(brokerStats),
	wire.BrokerStatus:       slow(brokerStatus),
	wire.BrokerConfig:       brokerConfig,
	wire.UpdateBrokerConfig: updateBrokerConfig,
}

// withField is for a request with one required field, whose value it passes to h.
func withField(name string, h func(call, string) (reply, error)) handler {
	return func(c call) (reply, error) {
		value := c.Text(name)
		if err := c.Invalid(); err != nil {
			return reply{}, err
		}
		return h(c, value)
	}
}

// creating is for a request that creates topics or groups. The core authorizes each of them, and
// this only spares it the reading of a large body from a caller who could create none.
func creating(h handler) handler {
	return func(c call) (reply, error) {
		if err := c.from.Account.Creator(); err != nil {
			return reply{}, err
		}
		return h(c)
	}
}

// slow is for a request that has no body, and may take long or get a large response. It
// runs on a goroutine of its own, and takes turns with the connection's other such requests.
func slow(h handler) handler {
	return func(c call) (reply, error) {
		return c.Throttle(func() (reply, error) {
			if err := c.Reserve(0); err != nil {
				return reply{}, err
			}
			return h(c)
		})
	}
}

func authenticate(c *core.Core, r *wire.Request) (core.Caller, error) {
	account, err := c.Authenticate(r.Peer.Addr().Addr(), int(r.Code), r.AccessKey(), r.SignedWith)
	return core.Caller{Account: account, Session: session{r.Peer}, Memory: r}, err
}

func dispatch(c *core.Core, r *wire.Request) (reply, error) {
	if r.Code == wire.ServesGRPC { // it needs no account, since anybody could find that out by trying
		return reply{}, nil
	}
	if r.Code == wire.RoleChanged { // RocketMQ's controller has no account
		return reply{}, c.RoleChanged()
	}
	from, err := authenticate(c, r)
	if err != nil {
		return reply{}, err
	}
	if h := handlers[r.Code]; h != nil {
		return h(call{Request: r, core: c, from: from})
	}
	return reply{}, refuseAtBroker(r.Code)
}

// queue returns the queue that the request names.
func (c call) queue() record.Queue { return record.Queue{Topic: c.Text("topic"), ID: c.Int("queueId")} }

// optionalInt returns nil if the request lacks the field.
func (c call) optionalInt(name string) *int {
	if c.Fields.Get(name) == "" {
		return nil
	}
	return new(c.Int(name))
}

// number returns the response that consists of one number.
func number(name string, value int64) reply { return reply{Fields: wire.Fields{wire.Int(name, value)}} }
