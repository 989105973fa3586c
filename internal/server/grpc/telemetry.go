package grpc

import (
	"context"
	"errors"
	"io"
	"time"

	grpcgo "google.golang.org/grpc"
	grpccodes "google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "github.com/silo/silo/internal/server/grpc/rocketmqpb"
)

// The Node.js client starts to wait for its settings only once it has the routes of all its
// topics, and misses an answer that comes earlier. So it gets the answer again after these pauses.
var nodeRepeats = []time.Duration{50 * time.Millisecond, 250 * time.Millisecond, time.Second, 3 * time.Second, 10 * time.Second}

// maxRepeatedBytes bounds the settings that a stream keeps for that, outside the memory budget.
const maxRepeatedBytes = 64 << 10

// telemetryStream is a Telemetry call. Only its handler's goroutine uses it.
type telemetryStream struct {
	*call
	stream  grpcgo.ServerStream
	outbox  *outbox
	session *session  // nil after the client's termination notice
	asked   *question // that the client has not answered, or nil

	answer  *pb.TelemetryCommand // that is to be repeated
	repeats []time.Duration
	repeat  <-chan time.Time
}

// telemetry answers a client's settings and sends it check-backs, until the client ends the stream.
func (s *service) telemetry(_ any, stream grpcgo.ServerStream) error {
	c, err := s.begin(stream.Context())
	t := &telemetryStream{call: c, stream: stream, outbox: newOutbox(&s.sessions.checkBackBytes), repeats: nodeRepeats}
	defer t.outbox.close()
	if err == nil {
		err = t.attach()
	}
	commands, ended := readCommands(stream)
	if err != nil {
		// A client that is still writing its settings would get an error for that, instead of the status.
		select {
		case <-commands:
		case <-t.ctx.Done():
		case <-time.After(time.Second):
		}
		return t.sendRefusal(err)
	}
	for err == nil {
		var sessionEnded <-chan struct{}
		if t.session != nil {
			sessionEnded = t.session.ctx.Done()
		}
		questions, abandoned := t.outbox.questions, (<-chan struct{})(nil)
		if t.asked != nil {
			questions, abandoned = nil, t.asked.ctx.Done()
		}
		select {
		case q := <-questions:
			err = t.sendQuestion(q)
		case <-abandoned:
			t.asked = nil
		case command := <-commands:
			err = t.handle(command)
		case <-t.outbox.ready:
			err = t.sendCheckBacks()
		case <-t.repeat:
			err = t.sendAnswer()
		case <-sessionEnded:
			// After a termination notice the client ends the stream. If the broker did, the client would open another.
			if errors.Is(context.Cause(t.session.ctx), errSilent) {
				err = grpcstatus.Error(grpccodes.Unavailable, errSilent.Error())
			}
			t.session = nil
		case <-t.transport.Conn().Context().Done():
			err = io.EOF
		case <-t.ctx.Done():
			err = grpcstatus.FromContextError(t.ctx.Err()).Err()
		case err = <-ended:
		}
		t.transport.Release()
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// readCommands reads a stream on a goroutine that ends with the stream.
func readCommands(stream grpcgo.ServerStream) (<-chan *pb.TelemetryCommand, <-chan error) {
	commands, ended := make(chan *pb.TelemetryCommand), make(chan error, 1)
	go func() {
		for {
			command := new(pb.TelemetryCommand)
			if err := stream.RecvMsg(command); err != nil {
				ended <- err
				return
			}
			select {
			case commands <- command:
			case <-stream.Context().Done():
				return
			}
		}
	}()
	return commands, ended
}

// attach makes this the stream on which the client's session gets its check-backs.
func (t *telemetryStream) attach() (err error) {
	if t.session, err = t.call.session(); err == nil {
		t.session.outbox.Store(t.outbox)
	}
	return err
}

// handle returns io.EOF if the stream is to end with the gRPC status OK.
func (t *telemetryStream) handle(command *pb.TelemetryCommand) error {
	settings := command.GetSettings()
	if settings == nil {
		t.takeAnswer(command)
		return nil
	}
	err := t.authenticate() // the access control list may have changed since the stream began
	if err == nil {
		err = t.attach()
	}
	if err == nil {
		err = t.settle(t.session, settings)
	}
	if err != nil {
		return t.refuseSettings(settings, err)
	}
	t.answer = &pb.TelemetryCommand{Status: statusOK, Command: &pb.TelemetryCommand_Settings{Settings: settings}}
	topics := len(settings.GetPublishing().GetTopics()) + len(settings.GetSubscription().GetSubscriptions())
	if settings.UserAgent.GetLanguage() != pb.Language_NODE_JS || topics < 2 || proto.Size(settings) > maxRepeatedBytes {
		t.repeats = nil
	}
	return t.sendAnswer()
}

func (t *telemetryStream) sendAnswer() error {
	answer := t.answer
	if len(t.repeats) > 0 {
		t.repeat, t.repeats = time.After(t.repeats[0]), t.repeats[1:]
	} else {
		t.repeat, t.answer = nil, nil
	}
	return t.stream.SendMsg(answer)
}

// refuseSettings answers as RocketMQ does: with a status if the client may not use the
// broker or that is full, and with a gRPC error if its settings are at fault.
func (t *telemetryStream) refuseSettings(settings *pb.Settings, cause error) error {
	// Most clients show this only as a timeout.
	t.warn("a gRPC client's settings are refused, so it can't start", "clientId", t.clientID, "peer", t.transport.Conn().Addr(), "error", cause)
	code := codeOf(cause)
	switch {
	case settings.UserAgent.GetLanguage() == pb.Language_NODE_JS:
		// It shows only a status, and opens a new stream for each one that ends.
		return t.sendRefusal(cause)
	case code == pb.Code_UNAUTHORIZED, code == pb.Code_TOO_MANY_REQUESTS:
		if err := t.sendRefusal(cause); err != nil {
			return err
		}
		return io.EOF
	case code < pb.Code_INTERNAL_ERROR || code == pb.Code_UNSUPPORTED:
		return grpcstatus.Error(grpccodes.InvalidArgument, cause.Error())
	}
	return grpcstatus.Error(grpccodes.Internal, cause.Error())
}

func (t *telemetryStream) sendRefusal(cause error) error {
	status := statusOf(cause)
	t.count(status)
	return t.stream.SendMsg(&pb.TelemetryCommand{Status: status})
}

// sendCheckBacks leaves out one that it can't send, since the transaction is checked again.
func (t *telemetryStream) sendCheckBacks() error {
	for half := t.outbox.take(); half != nil; half = t.outbox.take() {
		m, err := t.encode(half, &pb.Resource{Name: string(half.Topic())}, 0)
		if err != nil || !t.fitsClient(m) {
			t.warn("a check-back is too large to be sent over gRPC", "topic", string(half.Topic()), "logOffset", half.LogOffset(), "error", err)
			continue
		}
		check := &pb.RecoverOrphanedTransactionCommand{Message: m, TransactionId: m.SystemProperties.MessageId}
		command := &pb.TelemetryCommand_RecoverOrphanedTransactionCommand{RecoverOrphanedTransactionCommand: check}
		if err := t.stream.SendMsg(&pb.TelemetryCommand{Command: command}); err != nil {
			return err
		}
	}
	return nil
}
