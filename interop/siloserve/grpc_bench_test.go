package siloserve

import (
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

const waitingReceives = 10_000

// BenchmarkWaitingReceives reads resident memory while gRPC receives wait, and its peak
// once they have all been answered.
func BenchmarkWaitingReceives(b *testing.B) {
	for _, security := range []credentials.TransportCredentials{insecure.NewCredentials(), credentials.NewTLS(&tls.Config{InsecureSkipVerify: true})} {
		for _, connections := range []int{10, 9000} {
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

// beginReceives returns once the broker counts all the receives as waiting. Each is from a client of its own.
func (s session) beginReceives(conns []*grpc.ClientConn) *errgroup.Group {
	request := &pb.ReceiveMessageRequest{
		Group: &pb.Resource{Name: "group"}, MessageQueue: &pb.MessageQueue{Topic: &pb.Resource{Name: "orders"}}, BatchSize: 32,
		InvisibleDuration: durationpb.New(time.Minute), LongPollingTimeout: durationpb.New(20 * time.Second),
	}
	var receives errgroup.Group
	for i := range waitingReceives {
		// The Java client sends this much.
		ctx := metadata.AppendToOutgoingContext(s.Context(), "x-mq-client-id", fmt.Sprint("host@4242@0@", i), "x-mq-language", "JAVA",
			"x-mq-protocol", "v2", "x-mq-client-version", "5.2.2", "x-mq-namespace", "", "x-mq-date-time", "20260101T000000Z", "x-mq-request-id", fmt.Sprintf("%036d", i))
		stream, err := conns[i%len(conns)].NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, "/"+pb.ServiceName+"/ReceiveMessage")
		must(s.B, err)
		must(s.B, stream.SendMsg(request))
		receives.Go(func() error {
			for {
				if err := stream.RecvMsg(new(pb.ReceiveMessageResponse)); errors.Is(err, io.EOF) {
					return nil
				} else if err != nil {
					return err
				}
			}
		})
	}
	s.awaitParked(waitingReceives)
	return &receives
}
