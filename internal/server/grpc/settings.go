package grpc

import (
	"errors"
	"math"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/core"
	pb "github.com/silo/silo/internal/server/grpc/rocketmqpb"
	"github.com/silo/silo/internal/server/members"
)

// settle joins a session to the groups in its client's settings, and completes the settings in place.
func (c *call) settle(s *session, settings *pb.Settings) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	settings.Metric = &pb.Metric{On: false}
	switch {
	case settings.GetPublishing() != nil:
		return c.settleProducer(s, settings)
	case settings.GetSubscription() != nil:
		return c.settleConsumer(s, settings)
	}
	return refuse(pb.Code_BAD_REQUEST, "the settings have neither publishing nor a subscription; give one of them")
}

func (c *call) settleProducer(s *session, settings *pb.Settings) error {
	publishing := settings.GetPublishing()
	var more joined
	for _, topic := range publishing.Topics {
		name, err := topicName(topic)
		if err != nil {
			return err
		}
		// Other refusals are left to the send: a producer greets replicas too.
		if err := c.Core.MaySend(c.from, name); errors.Is(err, acl.ErrUnauthorized) {
			return err
		}
		more.topics = append(more.topics, name)
	}
	publishing.MaxBodySize, publishing.ValidateMessageType = int32(min(c.Core.MaxBodyBytes(), math.MaxInt32)), true
	settings.BackoffPolicy = retryPolicy(3, catalog.Backoff{Initial: 10 * time.Millisecond, Max: time.Second, Multiplier: 2})
	return c.join(s, more)
}

func (c *call) settleConsumer(s *session, settings *pb.Settings) error {
	subscription := settings.GetSubscription()
	group, err := groupName(subscription.Group)
	if err != nil {
		return err
	}
	consumer, _ := s.joined.consumer(group)
	consumer.Subscriptions = nil
	for _, entry := range subscription.Subscriptions {
		topic, err := topicName(entry.Topic)
		if err != nil {
			return err
		}
		// A bad filter is left to the receive, whose error reaches the application.
		if wanted, err := subscriptionOf(topic, entry.Expression); err == nil {
			wanted.Version = time.Now().UnixMilli()
			consumer.Subscriptions = append(consumer.Subscriptions, wanted)
		}
	}
	switch kind, language := settings.GetClientType(), settings.UserAgent.GetLanguage(); {
	case consumerTypes[kind] != "":
		consumer.Type = consumerTypes[kind]
	case !isLite(kind):
		return refuse(pb.Code_UNRECOGNIZED_CLIENT_TYPE, "the consumer's type is %v; it must be PUSH_CONSUMER or SIMPLE_CONSUMER", kind)
	case language == pb.Language_JAVA, language == pb.Language_PYTHON:
		s.lite = true // these would show a refusal of their settings as a timeout, so their next call is refused
	default:
		return errLite
	}
	g, err := c.Core.UseGroup(c.from, group)
	if errors.Is(err, core.ErrNoGroup) && c.Core.IsReplica() {
		// A client needs an answer from every broker in its route, and the master may just have created the group.
		g, err = catalog.NewGroup(group), nil
	}
	if err != nil {
		return err
	}
	subscription.Fifo, subscription.ReceiveBatchSize = new(g.Ordered), new(int32(core.MaxPopCount))
	subscription.LongPollingTimeout = durationpb.New(maxPollTime)
	subscription.LiteSubscriptionQuota, subscription.MaxLiteTopicSize = new(int32(2000)), new(int32(64))
	settings.BackoffPolicy = retryPolicy(min(max(g.MaxRetries, 0), math.MaxInt32-1)+1, g.Backoff())
	if s.lite {
		return nil
	}
	return c.join(s, joined{consumers: []members.Consumer{consumer}})
}

func retryPolicy(attempts int, backoff catalog.Backoff) *pb.RetryPolicy {
	policy := &pb.RetryPolicy{MaxAttempts: int32(attempts)}
	if backoff.Steps == nil {
		policy.Strategy = &pb.RetryPolicy_ExponentialBackoff{ExponentialBackoff: &pb.ExponentialBackoff{
			Initial: durationpb.New(backoff.Initial), Max: durationpb.New(backoff.Max), Multiplier: float32(backoff.Multiplier),
		}}
		return policy
	}
	steps := &pb.CustomizedBackoff{}
	for _, step := range backoff.Steps {
		steps.Next = append(steps.Next, durationpb.New(step))
	}
	policy.Strategy = &pb.RetryPolicy_CustomizedBackoff{CustomizedBackoff: steps}
	return policy
}
