package killloop

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "github.com/silo/silo/internal/server/grpc/rocketmqpb"
)

const service = "/apache.rocketmq.v2.MessagingService/"

var topic = &pb.Resource{Name: "orders"}

// client is a connection whose calls wait while the broker is down. A call thus fails
// only if a kill interrupts it.
type client struct {
	*grpc.ClientConn
	id string
}

func dial(address string) (*client, error) {
	const pause = 20 * time.Millisecond
	conn, err := grpc.NewClient("passthrough:///"+address,
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(), grpc.WithDefaultCallOptions(grpc.WaitForReady(true)),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: pause, MaxDelay: pause, Multiplier: 1}, MinConnectTimeout: patience}))
	return &client{conn, rand.Text()}, err
}

func (c *client) identified(ctx context.Context) context.Context {
	return metadata.AppendToOutgoingContext(ctx, "x-mq-client-id", c.id)
}

// interrupted reports whether a call ended with its connection, so that its outcome is unknown.
func interrupted(err error) bool { return status.Code(err) == codes.Unavailable }

// refusal is a status other than OK in the body of a response.
type refusal struct{ status *pb.Status }

func (r refusal) Error() string { return fmt.Sprint(r.status.GetCode(), ": ", r.status.GetMessage()) }

func leaseEnded(err error) bool {
	r, ok := errors.AsType[refusal](err)
	return ok && r.status.GetCode() == pb.Code_INVALID_RECEIPT_HANDLE
}

type response interface {
	proto.Message
	GetStatus() *pb.Status
}

func (c *client) call(ctx context.Context, method string, request proto.Message, response response) error {
	ctx, cancel := context.WithTimeout(c.identified(ctx), patience)
	defer cancel()
	err := c.Invoke(ctx, service+method, request, response)
	if err == nil && response.GetStatus().GetCode() != pb.Code_OK {
		err = refusal{response.GetStatus()}
	}
	if err != nil {
		return fmt.Errorf("%s: %w", method, err)
	}
	return nil
}

// open starts a streaming call with its first request.
func (c *client) open(ctx context.Context, method string, duplex bool, request proto.Message) (grpc.ClientStream, error) {
	stream, err := c.NewStream(c.identified(ctx), &grpc.StreamDesc{ServerStreams: true, ClientStreams: duplex}, service+method)
	if err != nil {
		return nil, err
	}
	if err := stream.SendMsg(request); err != nil && !errors.Is(err, io.EOF) { // after EOF, RecvMsg has the cause
		return nil, err
	}
	return stream, nil
}

// receive returns the messages that have come, also if the call fails after them.
func (c *client) receive(ctx context.Context, request *pb.ReceiveMessageRequest) (messages []*pb.Message, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	stream, err := c.open(ctx, "ReceiveMessage", false, request)
	for err == nil {
		part := new(pb.ReceiveMessageResponse)
		err = stream.RecvMsg(part)
		if m := part.GetMessage(); m != nil {
			messages = append(messages, m)
		} else if s := part.GetStatus(); s != nil && s.Code != pb.Code_OK && s.Code != pb.Code_MESSAGE_NOT_FOUND {
			err = refusal{s}
		}
	}
	if errors.Is(err, io.EOF) {
		return messages, nil
	}
	return messages, fmt.Errorf("ReceiveMessage: %w", err)
}

// bodyOf gives bodies different sizes, which are enough to fill some segments.
func bodyOf(serial int) []byte {
	return []byte(strings.Repeat(strconv.Itoa(serial)+" ", 1+serial%7*50))
}

// find returns the message of the history that has come back from the broker.
func (h *history) find(got *pb.Message) (*message, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	number, _, _ := strings.Cut(string(got.Body), " ")
	serial, err := strconv.Atoi(number)
	if err != nil || serial < 0 || serial >= len(h.messages) || string(got.Body) != string(bodyOf(serial)) ||
		got.GetSystemProperties().GetMessageGroup() != h.messages[serial].group || got.GetTopic().GetName() != topic.Name {
		return nil, fmt.Errorf("nobody sent this message: %v", got)
	}
	return h.messages[serial], nil
}
