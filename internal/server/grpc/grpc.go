// Package grpc serves RocketMQ 5's gRPC protocol, apache.rocketmq.v2.MessagingService.
//
// A handler decodes its request, calls the core, and encodes the result. Where RocketMQ's
// proxy checks a request before its broker sees it, the handler makes the same checks,
// because the protocol has a code for each. A failure is a [pb.Status] in the response,
// and the call's gRPC status is OK. Package transport has the connections and their limits.
package grpc

import (
	"context"
	"sync/atomic"

	grpcgo "google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/silo/silo/internal/server/core"
	pb "github.com/silo/silo/internal/server/grpc/rocketmqpb"
	"github.com/silo/silo/internal/server/grpc/transport"
	"github.com/silo/silo/internal/server/namesrv"
)

// Config is what the service needs.
type Config struct {
	Core *core.Core
	// Addr is this broker's advertised address. Routes replace it with the endpoint that the client used.
	Addr string
	// Route returns where a topic is, on the brokers that serve gRPC.
	Route func(ctx context.Context, topic string) (route namesrv.Route, known bool, err error)
	// InCluster reports whether a client may have come here by another broker's route.
	InCluster func() bool
}

type service struct {
	Config
	sessions sessions
	warnedAt atomic.Int64 // in Unix minutes
}

// Register adds the service to a server. Its sessions end with the server's connections.
// As in RocketMQ, PullMessage and the three methods for offsets are unimplemented.
func Register(server *transport.Server, config Config) { newService(config).register(server) }

func newService(config Config) *service {
	return &service{Config: config, sessions: sessions{core: config.Core, limits: defaultSessionLimits}}
}

func (s *service) register(server *transport.Server) {
	server.RegisterService(&grpcgo.ServiceDesc{
		ServiceName: pb.ServiceName,
		HandlerType: (*any)(nil),
		Methods: []grpcgo.MethodDesc{
			unary(s, "QueryRoute", queryRoute),
			unary(s, "QueryAssignment", queryAssignment),
			unary(s, "Heartbeat", heartbeat),
			unary(s, "NotifyClientTermination", notifyClientTermination),
			unary(s, "SendMessage", sendMessage),
			unary(s, "RecallMessage", recallMessage),
			unary(s, "EndTransaction", endTransaction),
			unary(s, "AckMessage", ackMessage),
			unary(s, "ChangeInvisibleDuration", changeInvisibleDuration),
			unary(s, "ForwardMessageToDeadLetterQueue", forwardToDeadLetters),
			unary(s, "SyncLiteSubscription", syncLiteSubscription),
		},
		Streams: []grpcgo.StreamDesc{
			{StreamName: "ReceiveMessage", Handler: s.receiveMessage, ServerStreams: true},
			{StreamName: "Telemetry", Handler: s.telemetry, ServerStreams: true, ClientStreams: true},
		},
	}, s)
}

// response is the response of any unary method. Each has the field status.
type response[T any] interface {
	*T
	proto.Message
	GetStatus() *pb.Status
}

// unary makes a method of a handler, which fills in the response. If it returns an error,
// that becomes the response's status, and the other fields stay as the handler left them.
func unary[Request, Response any, R response[Response]](s *service, name string, handle func(*call, *Request, R) error) grpcgo.MethodDesc {
	handler := func(_ any, ctx context.Context, decode func(any) error, _ grpcgo.UnaryServerInterceptor) (any, error) { //nolint:revive // grpc-go fixes the order
		request, reply := new(Request), R(new(Response))
		c, err := s.begin(ctx)
		if err == nil {
			if err := decode(request); err != nil {
				return nil, err
			}
			err = c.transport.Refusal() // reading the request may have met a limit
		}
		if err == nil {
			err = handle(c, request, reply)
		}
		if err != nil {
			fields := reply.ProtoReflect()
			fields.Set(fields.Descriptor().Fields().ByName("status"), protoreflect.ValueOfMessage(statusOf(err).ProtoReflect()))
		}
		c.count(reply.GetStatus())
		return reply, nil
	}
	return grpcgo.MethodDesc{MethodName: name, Handler: handler}
}
