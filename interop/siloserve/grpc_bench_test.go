package siloserve

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/silo/silo/internal/server/grpc/rocketmqpb"
)

const waitingReceives, polls, pollTime = 10_000, 4, 10 * time.Second

// BenchmarkWaitingReceives reads resident memory while gRPC receives wait, and its peak
// once each has been repeated a few times.
func BenchmarkWaitingReceives(b *testing.B) {
	for _, security := range []credentials.TransportCredentials{insecure.NewCredentials(), credentials.NewTLS(&tls.Config{InsecureSkipVerify: true})} {
		for _, connections := range []int{10, 1000, 9000} {
			b.Run(fmt.Sprintf("%s/connections=%d", security.Info().SecurityProtocol, connections), func(b *testing.B) {
				var waiting, peak float64
				for b.Loop() {
					s := launch(b, b.TempDir(), "--topic", "orders", "--http", "127.0.0.1:0")
					receives := s.beginReceives(s.dialGRPC(connections, security))
					waiting = max(waiting, s.residentMiB("VmRSS"))
					must(b, receives.Wait())
					peak = max(peak, s.residentMiB("VmHWM"))
					s.end()
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(waiting, "waiting-MiB")
				b.ReportMetric(peak, "peak-MiB")
			})
		}
	}
}

// dialGRPC returns connections that are ready, so that a slow handshake takes nothing from a receive's wait.
func (s session) dialGRPC(count int, security credentials.TransportCredentials) []*grpc.ClientConn {
	conns := make([]*grpc.ClientConn, count)
	var dials errgroup.Group
	dials.SetLimit(32)
	for i := range conns {
		conn, err := grpc.NewClient(s.GRPCAddr, grpc.WithTransportCredentials(security), grpc.WithNoProxy())
		must(s.B, err)
		s.Cleanup(func() { _ = conn.Close() })
		conns[i] = conn
		dials.Go(func() error {
			return conn.Invoke(s.Context(), "/"+pb.ServiceName+"/Heartbeat", new(pb.HeartbeatRequest), new(pb.HeartbeatResponse))
		})
	}
	must(s.B, dials.Wait())
	return conns
}

// beginReceives returns once the broker counts all the receivers as waiting. Each is a client
// of its own, and asks again whenever its poll ends, as real ones do.
func (s session) beginReceives(conns []*grpc.ClientConn) *errgroup.Group {
	var receivers errgroup.Group
	for i := range waitingReceives {
		// The Java client sends this much.
		ctx := metadata.AppendToOutgoingContext(s.Context(), "x-mq-client-id", fmt.Sprint("host@4242@0@", i), "x-mq-language", "JAVA",
			"x-mq-protocol", "v2", "x-mq-client-version", "5.2.2", "x-mq-namespace", "", "x-mq-date-time", "20260101T000000Z", "x-mq-request-id", fmt.Sprintf("%036d", i))
		receivers.Go(func() (err error) {
			for n := 0; n < polls && err == nil; n++ {
				err = poll(ctx, conns[i%len(conns)])
			}
			return err
		})
	}
	s.awaitParked(waitingReceives)
	return &receivers
}

func poll(ctx context.Context, conn *grpc.ClientConn) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, "/"+pb.ServiceName+"/ReceiveMessage")
	if err != nil {
		return err
	}
	err = stream.SendMsg(&pb.ReceiveMessageRequest{
		Group: &pb.Resource{Name: "group"}, MessageQueue: &pb.MessageQueue{Topic: &pb.Resource{Name: "orders"}}, BatchSize: 32,
		InvisibleDuration: durationpb.New(time.Minute), LongPollingTimeout: durationpb.New(pollTime),
	})
	for err == nil {
		err = stream.RecvMsg(new(pb.ReceiveMessageResponse))
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
