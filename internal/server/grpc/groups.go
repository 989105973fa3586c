package grpc

import (
	"errors"
	"slices"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/core"
	pb "github.com/silo/silo/internal/server/grpc/rocketmqpb"
	"github.com/silo/silo/internal/server/members"
)

// This file keeps a session in its groups. The session learns of them from settings, and also
// from heartbeats, receives and sends, which come first when the broker has been restarted.

const (
	// maxJoined bounds the topics and groups of one session.
	maxJoined = 4096
	// clientVersion is that of RocketMQ 5.0.0, which tools show for a gRPC client.
	clientVersion = 413

	// How RocketMQ's tools show a push consumer and a simple consumer.
	pushConsumer, simpleConsumer = "CONSUME_PASSIVELY", "CONSUME_ACTIVELY"
)

// joined is the groups that a session is in. Its slices are never changed in place.
type joined struct {
	topics    []string // to which it sends: each is a producer group
	consumers []members.Consumer
}

func (j joined) count() int {
	n := len(j.topics) + len(j.consumers)
	for _, consumer := range j.consumers {
		n += len(consumer.Subscriptions)
	}
	return n
}

// bytes estimates its memory.
func (j joined) bytes() int64 {
	n := 128 * j.count()
	for _, topic := range j.topics {
		n += len(topic)
	}
	for _, consumer := range j.consumers {
		n += len(consumer.Group)
		for _, s := range consumer.Subscriptions {
			n += len(s.Topic) + len(s.Expression)
		}
	}
	return int64(n)
}

// consumer returns how the session consumes as a group, and whether it is in it.
func (j joined) consumer(group string) (members.Consumer, bool) {
	for _, consumer := range j.consumers {
		if consumer.Group == group {
			return consumer, true
		}
	}
	return members.Consumer{Group: group, Type: simpleConsumer, Model: "CLUSTERING", From: "CONSUME_FROM_LAST_OFFSET"}, false
}

// with returns what the session is in after it has joined more.
func (j joined) with(more joined) joined {
	topics := slices.Concat(j.topics, more.topics)
	slices.Sort(topics)
	kept := slices.DeleteFunc(slices.Clone(j.consumers), func(old members.Consumer) bool {
		_, replaced := more.consumer(old.Group)
		return replaced
	})
	return joined{slices.Compact(topics), append(kept, more.consumers...)}
}

// join adds groups to a session, or replaces how it consumes in them. The caller holds s.mu.
func (c *call) join(s *session, more joined) error {
	all := s.joined.with(more)
	growth := all.bytes() - s.joined.bytes()
	switch {
	case s.ctx.Err() != nil:
		return nil // it has left its groups, or is about to
	case c.transport.Conn().RoutesOnly():
		return nil // a check-back would show a message there, and the client's answer would be refused
	case all.count() > maxJoined:
		return fault.Invalid("the client has over %d topics and groups, which is the limit; divide them among several clients", maxJoined)
	case growth > 0 && c.sessions.joinedBytes.Load()+growth > c.sessions.limits.joinedBytes:
		return fault.New(core.ErrBusy, "the topics and filters of the broker's gRPC clients would take over %d bytes, which is the limit", c.sessions.limits.joinedBytes)
	}
	if err := c.renew(more); err != nil {
		return err
	}
	s.joined = all
	c.sessions.joinedBytes.Add(growth)
	return nil
}

// renew tells the core that the call's session is in these groups.
func (c *call) renew(groups joined) error {
	return c.Core.Heartbeat(c.ctx, c.from, core.Heartbeat{
		ClientID: c.clientID, Language: c.language(), Version: clientVersion, ProducerGroups: groups.topics, Consumers: groups.consumers,
	})
}

// language returns the client's language by the name that RocketMQ's tools know.
func (c *call) language() string {
	switch name := c.transport.Header("x-mq-language"); name {
	case "JAVA", "CPP", "DOTNET", "PYTHON", "GO", "RUST", "PHP", "RUBY", "HTTP", "NODE_JS":
		return name
	}
	return "OTHER"
}

// joinProducers makes the client one that gets the check-backs of a topic.
func (c *call) joinProducers(topic string) error {
	s, err := c.session()
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, found := slices.BinarySearch(s.joined.topics, topic); found {
		return nil
	}
	return c.join(s, joined{topics: []string{topic}})
}

// joinConsumers makes the client a member of a group, with that subscription among its others.
func (c *call) joinConsumers(group string, pushes bool, wanted members.Subscription) (*session, error) {
	s, err := c.session()
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lite {
		return nil, errLite
	}
	consumer, _ := s.joined.consumer(group)
	i := slices.IndexFunc(consumer.Subscriptions, func(known members.Subscription) bool { return known.Topic == wanted.Topic })
	if i >= 0 && consumer.Subscriptions[i].Type == wanted.Type && consumer.Subscriptions[i].Expression == wanted.Expression {
		return s, nil
	}
	wanted.Version = time.Now().UnixMilli()
	consumer.Subscriptions = append(slices.Clone(consumer.Subscriptions), wanted)
	if i >= 0 {
		consumer.Subscriptions = slices.Delete(consumer.Subscriptions, i, i+1)
	}
	if pushes {
		consumer.Type = pushConsumer
	}
	return s, c.join(s, joined{consumers: []members.Consumer{consumer}})
}

func (c *call) isPushConsumer(group string) bool {
	s := c.sessions.find(c.sessionKey())
	if s == nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	consumer, _ := s.joined.consumer(group)
	return consumer.Type == pushConsumer
}

func isLite(t pb.ClientType) bool {
	return t == pb.ClientType_LITE_PUSH_CONSUMER || t == pb.ClientType_LITE_SIMPLE_CONSUMER
}

// consumerTypes has the types of consumer that RocketMQ's proxy and Silo serve.
var consumerTypes = map[pb.ClientType]string{pb.ClientType_PUSH_CONSUMER: pushConsumer, pb.ClientType_SIMPLE_CONSUMER: simpleConsumer}

// heartbeat needs no settings, unless it leaves out the client's type.
func heartbeat(c *call, request *pb.HeartbeatRequest, reply *pb.HeartbeatResponse) error {
	if isLite(request.ClientType) {
		return errLite
	}
	s, err := c.session()
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if consumerType := consumerTypes[request.ClientType]; consumerType != "" {
		group, err := groupName(request.Group)
		if err != nil {
			return err
		}
		if consumer, found := s.joined.consumer(group); !found {
			consumer.Type = consumerType
			if err := c.join(s, joined{consumers: []members.Consumer{consumer}}); err != nil {
				return err
			}
		}
	} else if request.ClientType != pb.ClientType_PRODUCER && s.joined.count() == 0 {
		return refuse(pb.Code_UNRECOGNIZED_CLIENT_TYPE, "the client's type is %v; it must be PRODUCER, PUSH_CONSUMER or SIMPLE_CONSUMER", request.ClientType)
	}
	reply.Status = statusOK
	err = c.renew(s.joined)
	if errors.Is(err, acl.ErrUnauthorized) && len(s.joined.consumers) > 0 {
		s.end(err) // it can no longer acknowledge its messages, and its heartbeats would keep them hidden
	}
	return err
}

// notifyClientTermination ends the session. That answers its waiting receives, and returns
// the messages whose leases it renews.
func notifyClientTermination(c *call, _ *pb.NotifyClientTerminationRequest, reply *pb.NotifyClientTerminationResponse) error {
	if s := c.sessions.find(c.sessionKey()); s != nil {
		s.end(errTerminated)
		c.sessions.leave(s) // before the response, so that the client is in no group once it has shut down
	}
	reply.Status = statusOK
	return nil
}
