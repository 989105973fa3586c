package grpc

import (
	"context"
	"errors"
	"strconv"
	"time"

	grpcgo "google.golang.org/grpc"
	grpccodes "google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/filter"
	pb "github.com/silo/silo/internal/server/grpc/rocketmqpb"
	"github.com/silo/silo/internal/server/members"
)

// The limits of RocketMQ's proxy.
const (
	maxPollTime      = 20 * time.Second
	minInvisibleTime = 10 * time.Second // in a receive
	maxInvisibleTime = 12 * time.Hour
)

var errNoMessage = refuse(pb.Code_MESSAGE_NOT_FOUND, "no new message")

// receiveMessage streams a status, the messages and the time. Clients use the messages only
// if the whole stream arrives, so it returns them to the group if it fails anywhere.
func (s *service) receiveMessage(_ any, stream grpcgo.ServerStream) error {
	var popped core.Popped
	request := new(pb.ReceiveMessageRequest)
	c, err := s.begin(stream.Context())
	if err == nil {
		if err := stream.RecvMsg(request); err != nil {
			return err
		}
		err = c.transport.Refusal() // reading the request may have met a limit
	}
	if err == nil {
		popped, err = c.pop(request)
	}
	if err == nil && len(popped.Messages) == 0 {
		err = errNoMessage
	}
	status := statusOf(err)
	c.count(status)
	if err = c.deliver(stream, status, request, popped); err != nil {
		popped.Return()
	}
	return err
}

func (c *call) pop(request *pb.ReceiveMessageRequest) (core.Popped, error) {
	pop, err := c.popOf(request)
	if err != nil {
		return core.Popped{}, err
	}
	// After a restart this may be the first that the broker hears of the client.
	session, err := c.joinConsumers(pop.Group, request.AutoRenew, pop.Filter)
	if err != nil {
		return core.Popped{}, err
	}
	if request.AutoRenew {
		pop.RenewWhile = session.ctx
	}
	// A client that has left must get no more messages, though its call is still open.
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	defer context.AfterFunc(session.ctx, cancel)()
	popped, err := c.Core.Pop(ctx, c.from, pop)
	if errors.Is(err, core.ErrNoTopic) {
		if _, err = c.Core.UseTopic(c.from, pop.Topic); err == nil {
			popped, err = c.Core.Pop(ctx, c.from, pop)
		}
	}
	if ctx.Err() != nil || session.ctx.Err() != nil {
		popped.Return()
		return core.Popped{}, nil
	}
	return popped, err
}

// popOf checks a request. As in RocketMQ it is for all queues, whichever it names.
func (c *call) popOf(request *pb.ReceiveMessageRequest) (pop core.Pop, err error) {
	pop = core.Pop{QueueID: -1, MaxCount: min(int(request.BatchSize), core.MaxPopCount), Wait: c.pollTime(request), AttemptID: request.GetAttemptId()}
	if pop.GroupTopic, err = groupTopic(request.Group, request.MessageQueue.GetTopic()); err != nil {
		return pop, err
	}
	if !request.AutoRenew {
		pop.Invisible = request.InvisibleDuration.AsDuration()
		if err := checkInvisible(pop.Invisible, minInvisibleTime); err != nil {
			return pop, err
		}
	}
	if pop.Filter, err = subscriptionOf(pop.Topic, request.FilterExpression); err != nil {
		return pop, err
	}
	if pop.MaxCount <= 0 {
		return pop, refuse(pb.Code_BAD_REQUEST, "the batch size is %d; ask for 1 to %d messages", pop.MaxCount, core.MaxPopCount)
	}
	return pop, nil
}

// pollTime returns how long a receive may wait, so that its response arrives before its deadline.
func (c *call) pollTime(request *pb.ReceiveMessageRequest) time.Duration {
	wait := maxPollTime
	if request.LongPollingTimeout != nil {
		wait = min(request.LongPollingTimeout.AsDuration(), wait)
	}
	if deadline, has := c.ctx.Deadline(); has {
		left := time.Until(deadline)
		wait = min(wait, left-min(left/3, time.Second))
	}
	return max(wait, 0)
}

func checkInvisible(d, least time.Duration) error {
	if d < least || d > maxInvisibleTime {
		return refuse(pb.Code_ILLEGAL_INVISIBLE_TIME, "the invisible duration is %v; it must be from %v to %v", d, least, maxInvisibleTime)
	}
	return nil
}

// subscriptionOf returns a subscription whose filter compiles.
func subscriptionOf(topic string, given *pb.FilterExpression) (members.Subscription, error) {
	s := members.Subscription{Topic: topic, Type: filter.Tag, Expression: given.GetExpression()}
	if given.GetType() == pb.FilterType_SQL {
		s.Type = filter.SQL92
	} else if s.Expression == "" {
		s.Expression = "*"
	}
	_, err := filter.Compile(s.Type, s.Expression)
	return s, err
}

func (c *call) deliver(stream grpcgo.ServerStream, status *pb.Status, request *pb.ReceiveMessageRequest, popped core.Popped) error {
	if err := stream.SendMsg(&pb.ReceiveMessageResponse{Content: &pb.ReceiveMessageResponse_Status{Status: status}}); err != nil {
		return err
	}
	held := 0
	for _, leased := range popped.Messages {
		held += 2 * len(leased.Record) // as the core has reserved
	}
	for _, leased := range popped.Messages {
		m, err := c.encode(leased.Record, request.MessageQueue.Topic, held)
		if err != nil {
			return grpcstatus.Error(grpccodes.ResourceExhausted, err.Error())
		}
		handle := leased.Receipt.Format(c.Core.Config().Name, popped.Ordered) + " " + strconv.FormatInt(leased.Record.LogOffset(), 10)
		m.SystemProperties.ReceiptHandle, m.SystemProperties.DeliveryAttempt = new(validText(handle)), new(int32(leased.Attempt))
		if !c.fitsClient(m) {
			c.passOver(core.GroupTopic{Group: request.Group.Name, Topic: m.Topic.Name}, leased, m)
		} else if err := stream.SendMsg(&pb.ReceiveMessageResponse{Content: &pb.ReceiveMessageResponse_Message{Message: m}}); err != nil {
			return err
		}
	}
	if err := stream.SendMsg(&pb.ReceiveMessageResponse{Content: &pb.ReceiveMessageResponse_DeliveryTimestamp{DeliveryTimestamp: timestamppb.Now()}}); err != nil {
		return err
	}
	if err := c.ctx.Err(); err != nil && len(popped.Messages) > 0 {
		return grpcstatus.FromContextError(err).Err()
	}
	return nil
}

// passOver fails the attempt of a message that the client can't read. Another client may
// then take it, or it becomes a dead letter.
func (c *call) passOver(of core.GroupTopic, leased core.Leased, m *pb.Message) {
	_, err := c.Core.ChangeInvisible(c.ctx, c.from, of, leased.Receipt, minInvisibleTime, false)
	c.warn("a message is too large for the Node.js client, which reads 4 MiB at most, and its attempt has failed",
		"group", of.Group, "topic", of.Topic, "id", m.SystemProperties.MessageId, "error", err)
}
