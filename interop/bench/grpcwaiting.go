package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/silo/silo/internal/server/grpc/rocketmqpb"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/test/wiretest"
)

const (
	waitingReceivers = 10_000
	// RocketMQ lets only 1,024 receivers of a group wait for one topic.
	waitingTopics = 20
	// longestPoll is the protocol's. A receiver then asks again, as the clients do.
	longestPoll = 20 * time.Second
)

// A grpcWaitingJob measures a new server's memory under receivers that have nothing to receive.
// They are written in Go: thousands of Java clients would not fit in a JVM.
type grpcWaitingJob struct {
	row         string
	connections int
}

func (j grpcWaitingJob) rows() []string { return []string{j.row} }

func (j grpcWaitingJob) run(ctx context.Context, b *bench, dir string) error {
	return onEachGRPCServer(ctx, b, j.row, dir, func(s *grpcServer) error {
		for i := range waitingTopics {
			if err := s.createTopic(ctx, waitingTopic(i), 4); err != nil {
				return err
			}
		}
		c := &crowd{server: s, size: b.scaled(waitingReceivers, waitingTopics)}
		ctx, stop := context.WithCancelCause(ctx)
		c.fail = stop
		defer c.receivers.Wait()
		defer stop(nil)

		peakMiB, err := peakDuring(s.pids, func() error {
			if err := c.start(ctx, b.scaled(j.connections, 1)); err != nil {
				return err
			}
			// Long enough for every receiver to ask again.
			return c.hold(ctx, time.Duration(min(b.scale, 1)*float64(longestPoll+2*time.Second)))
		})
		if err != nil {
			return err
		}
		if err := errors.Join(s.profiler.save(ctx, j.row, "heap"), c.deliverOne(ctx)); err != nil {
			return err
		}
		return b.record(j.row, s.series(peakMiB))
	})
}

func waitingTopic(i int) string { return topic + "-" + strconv.Itoa(i%waitingTopics) }

// A crowd is receivers that poll until their context ends.
type crowd struct {
	server    *grpcServer
	size      int
	clients   []*grpcClient
	receivers sync.WaitGroup
	received  atomic.Int64
	fail      context.CancelCauseFunc
}

// start deals the receivers out to that many clients, and returns when all are waiting.
func (c *crowd) start(ctx context.Context, connections int) error {
	c.clients = make([]*grpcClient, connections)
	var starts errgroup.Group
	starts.SetLimit(16)
	for n := range connections {
		starts.Go(func() (err error) {
			if c.clients[n], err = joinGRPC(ctx, c.server.endpoint, n); err != nil {
				return err
			}
			for i := n; i < c.size; i += connections {
				c.receivers.Go(func() { c.fail(c.keepPolling(ctx, c.clients[n], waitingTopic(i))) })
			}
			return nil
		})
	}
	if err := starts.Wait(); err != nil {
		return errors.Join(err, context.Cause(ctx))
	}
	return c.awaitAllWaiting(ctx)
}

func (c *crowd) keepPolling(ctx context.Context, client *grpcClient, topic string) error {
	for {
		n, err := client.receive(ctx, topic)
		if err != nil {
			return fmt.Errorf("receive: %w", err)
		}
		c.received.Add(int64(n))
	}
}

func (c *crowd) hold(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(duration):
		return c.awaitAllWaiting(ctx)
	}
}

// awaitAllWaiting goes by the server's own count.
func (c *crowd) awaitAllWaiting(ctx context.Context) error {
	return until(ctx, func() error {
		waiting := 0
		for i := range waitingTopics {
			answer, err := ask(ctx, c.server.broker, wiretest.Request(wire.PollingInfo, "", "consumerGroup", grpcGroup, "topic", waitingTopic(i), "queueId", -1))
			if err != nil {
				return err
			}
			n, err := strconv.Atoi(answer.Fields.Get("pollingNum"))
			if err != nil {
				return err
			}
			waiting += n
		}
		if waiting != c.size {
			return fmt.Errorf("%d of %d receivers are waiting", waiting, c.size)
		}
		return nil
	})
}

// deliverOne checks that a message reaches exactly one receiver.
func (c *crowd) deliverOne(ctx context.Context) error {
	start := time.Now()
	if err := c.clients[0].send(ctx, waitingTopic(0)); err != nil {
		return err
	}
	wantOne := func() error {
		if n := c.received.Load(); n != 1 {
			return fmt.Errorf("one message was sent, and %d were received", n)
		}
		return nil
	}
	if err := until(ctx, wantOne); err != nil {
		return err
	}
	log.Printf("%d receivers were waiting on %d connections, and a message reached one within %v", c.size, len(c.clients), time.Since(start).Round(time.Millisecond))
	if err := c.awaitAllWaiting(ctx); err != nil {
		return err
	}
	return wantOne()
}

// A grpcClient is a simple consumer with a connection of its own.
type grpcClient struct {
	conn *grpc.ClientConn
	id   string
}

// joinGRPC connects with TLS and sends its settings, as the Java client does. The connection ends with ctx.
func joinGRPC(ctx context.Context, endpoint string, number int) (*grpcClient, error) {
	// Both servers have signed their own certificates.
	conn, err := grpc.NewClient("passthrough:///"+endpoint, grpc.WithNoProxy(), grpc.WithReadBufferSize(0), grpc.WithWriteBufferSize(4<<10),
		grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{InsecureSkipVerify: true})))
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	c := &grpcClient{conn: conn, id: "bench@" + strconv.Itoa(number)}
	stream, err := c.call(ctx, "Telemetry", true, &pb.TelemetryCommand{Command: &pb.TelemetryCommand_Settings{Settings: &pb.Settings{
		ClientType: pb.ClientType_SIMPLE_CONSUMER.Enum(),
		PubSub:     &pb.Settings_Subscription{Subscription: &pb.Subscription{Group: &pb.Resource{Name: grpcGroup}}},
	}}})
	if err != nil {
		return nil, err
	}
	var answer pb.TelemetryCommand
	if err := stream.RecvMsg(&answer); err != nil {
		return nil, fmt.Errorf("settings: %w", err)
	}
	return c, statusError(answer.GetStatus())
}

func (c *grpcClient) call(ctx context.Context, method string, keepOpen bool, request any) (grpc.ClientStream, error) {
	ctx = metadata.AppendToOutgoingContext(ctx, "x-mq-client-id", c.id, "x-mq-language", "GO")
	stream, err := c.conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: keepOpen, ServerStreams: true}, "/"+pb.ServiceName+"/"+method)
	if err != nil {
		return nil, err
	}
	return stream, stream.SendMsg(request)
}

// receive polls once, and returns the number of messages, which it leaves hidden.
func (c *grpcClient) receive(ctx context.Context, topic string) (n int, err error) {
	ctx, cancel := context.WithTimeout(ctx, longestPoll+callTimeout)
	defer cancel()
	stream, err := c.call(ctx, "ReceiveMessage", false, &pb.ReceiveMessageRequest{
		Group:            &pb.Resource{Name: grpcGroup},
		MessageQueue:     &pb.MessageQueue{Topic: &pb.Resource{Name: topic}, Id: -1, Broker: &pb.Broker{Name: "broker-a"}},
		FilterExpression: &pb.FilterExpression{Type: pb.FilterType_TAG, Expression: "*"},
		BatchSize:        batch, InvisibleDuration: durationpb.New(time.Hour), LongPollingTimeout: durationpb.New(longestPoll),
	})
	for err == nil {
		var response pb.ReceiveMessageResponse
		err = stream.RecvMsg(&response)
		if response.GetMessage() != nil {
			n++
		}
		if status := response.GetStatus(); status != nil && status.GetCode() != pb.Code_MESSAGE_NOT_FOUND {
			err = statusError(status)
		}
	}
	if errors.Is(err, io.EOF) {
		return n, nil
	}
	return n, err
}

func (c *grpcClient) send(ctx context.Context, topic string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	stream, err := c.call(ctx, "SendMessage", false, &pb.SendMessageRequest{Messages: []*pb.Message{{
		Topic: &pb.Resource{Name: topic}, Body: []byte("wake"), SystemProperties: &pb.SystemProperties{MessageId: "wake"},
	}}})
	if err != nil {
		return err
	}
	var response pb.SendMessageResponse
	if err := stream.RecvMsg(&response); err != nil {
		return fmt.Errorf("send: %w", err)
	}
	return statusError(response.GetStatus())
}

func statusError(status *pb.Status) error {
	if status.GetCode() != pb.Code_OK {
		return fmt.Errorf("%v: %s", status.GetCode(), status.GetMessage())
	}
	return nil
}
