package killloop

import (
	"context"
	cryptorand "crypto/rand"
	"fmt"
	"math/rand/v2"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/silo/silo/internal/server/grpc/rocketmqpb"
)

const (
	maxDelay = 1500 * time.Millisecond
	// maxSendPause keeps the producers slower than the ordered group.
	maxSendPause = 16 * time.Millisecond
)

// producer sends messages of one type, one at a time, in message groups of its own.
type producer struct {
	*client
	history *history
	random  *rand.Rand
	kind    pb.MessageType
}

// run finishes the send that is under way when stop is closed.
func (p *producer) run(ctx context.Context, stop <-chan struct{}) error {
	for {
		select {
		case <-stop:
			return nil
		case <-time.After(upTo(p.random, maxSendPause)):
		}
		if err := p.produce(ctx); err != nil {
			return err
		}
	}
}

func (p *producer) produce(ctx context.Context) error {
	var m message
	properties := &pb.SystemProperties{MessageId: cryptorand.Text(), MessageType: p.kind, BornTimestamp: timestamppb.Now(), BodyEncoding: pb.Encoding_IDENTITY}
	switch p.kind {
	case pb.MessageType_TRANSACTION:
		return p.transact(ctx, properties)
	case pb.MessageType_FIFO:
		m.group = fmt.Sprint(p.id, "-", p.random.IntN(3))
		properties.MessageGroup = &m.group
	case pb.MessageType_DELAY:
		m.notBefore = time.UnixMilli(time.Now().Add(upTo(p.random, maxDelay)).UnixMilli())
		properties.DeliveryTimestamp = timestamppb.New(m.notBefore)
	}
	for {
		attempt := m
		if _, err := p.send(ctx, &attempt, properties); !interrupted(err) {
			return err
		}
	}
}

func (p *producer) send(ctx context.Context, m *message, properties *pb.SystemProperties) (*pb.SendResultEntry, error) {
	p.history.add(m)
	request := &pb.SendMessageRequest{Messages: []*pb.Message{{Topic: topic, SystemProperties: properties, Body: bodyOf(m.serial)}}}
	response := new(pb.SendMessageResponse)
	if err := p.call(ctx, "SendMessage", request, response); err != nil {
		return nil, err
	}
	p.history.update(func() { m.acknowledged = true })
	return response.Entries[0], nil
}

// transact rolls back a transaction whose send was interrupted, and a third of the others.
// It leaves some of both outcomes to a check-back.
func (p *producer) transact(ctx context.Context, properties *pb.SystemProperties) error {
	m := &message{withheld: true}
	result, err := p.send(ctx, m, properties)
	commit := err == nil && p.random.IntN(3) > 0
	p.history.update(func() { m.withheld, m.notBefore = !commit, time.Now() })
	if err == nil && p.random.IntN(5) > 0 {
		err = p.resolve(ctx, m, result.MessageId, result.TransactionId, pb.TransactionSource_SOURCE_CLIENT)
	}
	if interrupted(err) {
		return nil
	}
	return err
}

// resolve tells the broker the outcome of a transaction, if that is decided.
func (p *producer) resolve(ctx context.Context, m *message, messageID, transactionID string, source pb.TransactionSource) error {
	request := &pb.EndTransactionRequest{Topic: topic, MessageId: messageID, TransactionId: transactionID, Source: source, Resolution: pb.TransactionResolution_COMMIT}
	p.history.update(func() {
		if m.notBefore.IsZero() {
			request.Resolution = pb.TransactionResolution_TRANSACTION_RESOLUTION_UNSPECIFIED
		} else if m.withheld {
			request.Resolution = pb.TransactionResolution_ROLLBACK
		}
	})
	return p.call(ctx, "EndTransaction", request, new(pb.EndTransactionResponse))
}

// answerCheckBacks opens the telemetry stream again after each kill.
func (p *producer) answerCheckBacks(ctx context.Context) error {
	for {
		if err := p.serveTelemetry(ctx); !interrupted(err) {
			return err
		}
	}
}

func (p *producer) serveTelemetry(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	settings := &pb.Settings{
		ClientType: pb.ClientType_PRODUCER.Enum(),
		PubSub:     &pb.Settings_Publishing{Publishing: &pb.Publishing{Topics: []*pb.Resource{topic}}},
	}
	stream, err := p.open(ctx, "Telemetry", true, &pb.TelemetryCommand{Command: &pb.TelemetryCommand_Settings{Settings: settings}})
	if err != nil {
		return err
	}
	for {
		command := new(pb.TelemetryCommand)
		if err := stream.RecvMsg(command); err != nil {
			return fmt.Errorf("Telemetry: %w", err)
		}
		check := command.GetRecoverOrphanedTransactionCommand()
		if check == nil {
			continue
		}
		m, err := p.history.find(check.Message)
		if err != nil {
			return err
		}
		err = p.resolve(ctx, m, check.Message.SystemProperties.MessageId, check.TransactionId, pb.TransactionSource_SOURCE_SERVER_CHECK)
		if err != nil {
			return err
		}
	}
}

func upTo(random *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(limit)))
}
