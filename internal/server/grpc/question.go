package grpc

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	pb "github.com/silo/silo/internal/server/grpc/rocketmqpb"
	"github.com/silo/silo/internal/server/members"
)

// question is an administrator's command to a consumer, which goes over its Telemetry stream.
// A stream has one at a time.
type question struct {
	// message is to be consumed. If it is nil, the client is asked for its stacks.
	message record.Record
	nonce   string
	// ctx ends when the administrator no longer waits.
	ctx      context.Context
	answered chan *pb.TelemetryCommand
}

var _ members.Inspectable = (*session)(nil)

// Consumer returns how the client consumes in a group, and when its session began.
func (s *session) Consumer(group string) (members.Consumer, time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	consumer, _ := s.joined.consumer(group)
	return consumer, s.began
}

// StackTrace asks the client for the stacks of its threads.
func (s *session) StackTrace(ctx context.Context) (string, error) {
	answer, err := s.ask(ctx, nil)
	if err == nil && answer.GetStatus().GetCode() != pb.Code_OK {
		err = clientRefusal("print its stacks", answer.GetStatus())
	}
	return answer.GetThreadStackTrace().GetThreadStackTrace(), err
}

// Consume has the client verify a message, which only a push consumer can.
func (s *session) Consume(ctx context.Context, message record.Record) (bool, error) {
	answer, err := s.ask(ctx, message)
	code := answer.GetStatus().GetCode()
	if err == nil && code != pb.Code_OK && code != pb.Code_FAILED_TO_CONSUME_MESSAGE {
		err = clientRefusal("consume a message on request", answer.GetStatus())
	}
	return code == pb.Code_OK, err
}

func clientRefusal(what string, status *pb.Status) error {
	return fault.New(fault.ErrUnsupported, "the gRPC consumer does not %s: %v %.200q", what, status.GetCode(), status.GetMessage())
}

func (s *session) ask(ctx context.Context, message record.Record) (*pb.TelemetryCommand, error) {
	box := s.outbox.Load()
	if box == nil {
		return nil, errors.New("the gRPC consumer has no telemetry stream, and so can't be asked")
	}
	q := &question{message: message, nonce: rand.Text(), ctx: ctx, answered: make(chan *pb.TelemetryCommand, 1)}
	for questions := box.questions; ; questions = nil {
		select {
		case questions <- q:
		case answer := <-q.answered:
			return answer, nil
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-s.ctx.Done():
			return nil, errors.New("the gRPC consumer has gone")
		}
	}
}

// sendQuestion makes a question the stream's open one.
func (t *telemetryStream) sendQuestion(q *question) error {
	command := &pb.TelemetryCommand{Command: &pb.TelemetryCommand_PrintThreadStackTraceCommand{
		PrintThreadStackTraceCommand: &pb.PrintThreadStackTraceCommand{Nonce: q.nonce},
	}}
	if q.message != nil {
		m, err := t.encode(q.message, &pb.Resource{Name: string(q.message.Topic())}, 0)
		if err != nil || !t.fitsClient(m) {
			q.answered <- &pb.TelemetryCommand{Status: statusOf(refuse(pb.Code_PAYLOAD_TOO_LARGE, "the message is too large to be sent over gRPC"))}
			return nil
		}
		command.Command = &pb.TelemetryCommand_VerifyMessageCommand{VerifyMessageCommand: &pb.VerifyMessageCommand{Nonce: q.nonce, Message: m}}
	}
	t.asked = q
	return t.stream.SendMsg(command)
}

// takeAnswer passes a command on if it answers the open question.
func (t *telemetryStream) takeAnswer(command *pb.TelemetryCommand) {
	if t.asked != nil && t.asked.nonce == cmp.Or(command.GetThreadStackTrace().GetNonce(), command.GetVerifyMessageResult().GetNonce()) {
		t.asked.answered <- command
		t.asked = nil
	}
}
