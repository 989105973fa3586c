package killloop

import (
	"context"
	cryptorand "crypto/rand"
	"math/rand/v2"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/silo/silo/internal/server/grpc/rocketmqpb"
)

const (
	// invisibleTime is the least that a receive may ask for.
	invisibleTime = 10 * time.Second
	// shortLease is the most that a consumer asks for when it lets a message lapse.
	shortLease = 40 * time.Millisecond
)

// consumer is a simple consumer, or one whose messages the broker renews as for a push consumer.
type consumer struct {
	*client
	history   *history
	random    *rand.Rand
	address   string
	group     *pb.Resource
	autoRenew bool
}

func (c *consumer) run(ctx context.Context) error {
	for {
		var err error
		if c.client, err = dial(c.address); err != nil {
			return err
		}
		err = c.consume(ctx)
		_ = c.Close()
		if err != nil {
			return err
		}
	}
}

// consume returns nil if the consumer is to leave with messages in hand.
func (c *consumer) consume(ctx context.Context) error {
	request := &pb.ReceiveMessageRequest{
		Group: c.group, MessageQueue: &pb.MessageQueue{Topic: topic, Id: -1, Broker: &pb.Broker{Name: "broker-a"}},
		FilterExpression: &pb.FilterExpression{Type: pb.FilterType_TAG, Expression: "*"},
		AutoRenew:        c.autoRenew, LongPollingTimeout: durationpb.New(5 * time.Second),
	}
	if !c.autoRenew {
		request.InvisibleDuration = durationpb.New(invisibleTime)
	}
	for {
		request.BatchSize = 1 + c.random.Int32N(8)
		if c.autoRenew && request.AttemptId == nil {
			request.AttemptId = new(cryptorand.Text())
		}
		asked := time.Now()
		messages, err := c.receive(ctx, request)
		if interrupted(err) {
			continue // as the real clients do, it drops a part of a response, and repeats its attempt id
		} else if err != nil {
			return err
		}
		request.AttemptId = nil
		deliveries, err := c.record(messages, asked)
		if err != nil {
			return err
		}
		if c.autoRenew && len(messages) > 0 && c.random.IntN(300) == 0 {
			return nil
		}
		for i, m := range messages {
			err := c.handle(ctx, m.SystemProperties, deliveries[i])
			if err != nil && !interrupted(err) && !leaseEnded(err) {
				return err
			}
		}
	}
}

func (c *consumer) record(messages []*pb.Message, asked time.Time) (deliveries []*delivery, err error) {
	answered := time.Now()
	for _, got := range messages {
		m, err := c.history.find(got)
		if err != nil {
			return nil, err
		}
		deliveries = append(deliveries, &delivery{serial: m.serial, asked: asked, answered: answered})
	}
	c.history.update(func() { c.history.deliveries[c.group.Name] = append(c.history.deliveries[c.group.Name], deliveries...) })
	return deliveries, nil
}

// handle acknowledges nine messages in ten at once.
func (c *consumer) handle(ctx context.Context, m *pb.SystemProperties, d *delivery) error {
	var err error
	switch c.random.IntN(50) {
	case 0, 1: // a nack
		return c.hide(ctx, m, 0)
	case 2: // a lapse
		return c.hide(ctx, m, upTo(c.random, shortLease))
	case 3: // an extension
		err = c.hide(ctx, m, invisibleTime)
	case 4: // an ack that races with the end of its lease
		lease := upTo(c.random, shortLease)
		end := time.Now().Add(lease)
		err = c.hide(ctx, m, lease)
		time.Sleep(time.Until(end))
	}
	if err != nil {
		return err
	}
	return c.ack(ctx, m, d)
}

// hide changes a message's invisible time, and its receipt handle.
func (c *consumer) hide(ctx context.Context, m *pb.SystemProperties, invisible time.Duration) error {
	request := &pb.ChangeInvisibleDurationRequest{
		Group: c.group, Topic: topic, MessageId: m.MessageId, ReceiptHandle: m.GetReceiptHandle(), InvisibleDuration: durationpb.New(invisible),
	}
	response := new(pb.ChangeInvisibleDurationResponse)
	err := c.call(ctx, "ChangeInvisibleDuration", request, response)
	m.ReceiptHandle = &response.ReceiptHandle
	return err
}

// ack repeats an interrupted request to the next broker, as the real clients do.
func (c *consumer) ack(ctx context.Context, m *pb.SystemProperties, d *delivery) error {
	request := &pb.AckMessageRequest{Group: c.group, Topic: topic, Entries: []*pb.AckMessageEntry{{MessageId: m.MessageId, ReceiptHandle: m.GetReceiptHandle()}}}
	c.history.update(func() { d.ackSent = time.Now() })
	for first := true; ; first = false {
		err := c.call(ctx, "AckMessage", request, new(pb.AckMessageResponse))
		if err == nil {
			c.history.update(func() { d.acked = time.Now() })
		} else if first && leaseEnded(err) {
			c.history.update(func() { d.ackSent = time.Time{} })
		}
		if !interrupted(err) {
			return err
		}
	}
}
