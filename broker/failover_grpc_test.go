package broker

import (
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/silo/silo/internal/server/grpc/rocketmqpb"
	st "github.com/silo/silo/internal/test/storetest"
)

var grpcOrders, grpcGroup = &pb.Resource{Name: orders.Topic}, &pb.Resource{Name: "group"}

// status calls a unary method. Every response has its status in field 1, as that of a heartbeat does.
func (c grpcClient) status(method string, request any) *pb.Status {
	c.t.Helper()
	response := new(pb.HeartbeatResponse)
	st.Must(c.t, c.conn.Invoke(c.ctx, "/"+pb.ServiceName+"/"+method, request, response))
	return response.Status
}

func (c grpcClient) open(method string, first any) grpc.ClientStream {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.ctx, st.Patience)
	c.t.Cleanup(cancel)
	stream, err := c.conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true, ClientStreams: method == "Telemetry"}, "/"+pb.ServiceName+"/"+method)
	st.Must(c.t, err)
	st.Must(c.t, stream.SendMsg(first))
	return stream
}

func (c grpcClient) beginReceive() grpc.ClientStream {
	return c.open("ReceiveMessage", &pb.ReceiveMessageRequest{
		Group: grpcGroup, MessageQueue: &pb.MessageQueue{Topic: grpcOrders}, BatchSize: 32,
		InvisibleDuration: durationpb.New(time.Hour), LongPollingTimeout: durationpb.New(20 * time.Second),
	})
}

// received reads the response to a receive to its end.
func received(t *testing.T, stream grpc.ClientStream) (messages []*pb.Message) {
	t.Helper()
	for {
		part := new(pb.ReceiveMessageResponse)
		err := stream.RecvMsg(part)
		if errors.Is(err, io.EOF) {
			return messages
		}
		st.Must(t, err)
		if m := part.GetMessage(); m != nil {
			messages = append(messages, m)
		}
	}
}

// receiveOne wants exactly one message, and returns the request that acknowledges it.
func (c grpcClient) receiveOne(size int) *pb.AckMessageRequest {
	c.t.Helper()
	messages := received(c.t, c.beginReceive())
	if len(messages) != 1 || len(messages[0].Body) != size {
		c.t.Fatalf("received %v; want one message of %d bytes", messages, size)
	}
	return &pb.AckMessageRequest{Group: grpcGroup, Topic: grpcOrders, Entries: []*pb.AckMessageEntry{{ReceiptHandle: messages[0].SystemProperties.GetReceiptHandle()}}}
}

// The size of a message's body is its name.
func TestAGRPCClientGoesOnAfterASwitch(t *testing.T) {
	const acked, held, prepared = 1, 2, 3
	g := newGroup(t)
	a, _ := g.join(1)
	b, _ := g.join(2, "namesrvAddr="+a.NamesrvAddr())
	g.awaitSet(a, 2)
	atA, atB := dialGRPC(t, a.Addr(), nil), dialGRPC(t, b.Addr(), nil)
	wantOK := func(what string, status *pb.Status) {
		t.Helper()
		st.WantEqual(t, what+", with "+status.Message, status.Code, pb.Code_OK)
	}

	wantOK("the first send", atA.send(acked))
	wantOK("the first ack", atA.status("AckMessage", atA.receiveOne(acked)))
	wantOK("the second send", atA.send(held))
	ackHeld := atA.receiveOne(held)
	half := &pb.Message{Topic: grpcOrders, Body: make([]byte, prepared), SystemProperties: &pb.SystemProperties{MessageId: "half", MessageType: pb.MessageType_TRANSACTION}}
	wantOK("the half message", atA.status("SendMessage", &pb.SendMessageRequest{Messages: []*pb.Message{half}}))
	settings := &pb.Settings{PubSub: &pb.Settings_Publishing{Publishing: &pb.Publishing{}}}
	telemetry := atA.open("Telemetry", &pb.TelemetryCommand{Command: &pb.TelemetryCommand_Settings{Settings: settings}})
	st.Must(t, telemetry.RecvMsg(new(pb.TelemetryCommand)))
	parked := atA.beginReceive()
	st.Eventually(t, "the receive to wait", func() bool { return a.current.Load().core.Status().ParkedPulls == 1 })

	g.elect(b)
	st.WantEqual(t, "the messages of the waiting receive", len(received(t, parked)), 0)
	if err := telemetry.RecvMsg(new(pb.TelemetryCommand)); err == nil || grpcstatus.Code(err) == codes.DeadlineExceeded {
		t.Fatalf("got %v; want the old master to end the Telemetry stream", err)
	}
	g.awaitSet(b, 2)
	g.awaitSet(a, 2)

	atA = dialGRPC(t, a.Addr(), nil) // the old connection may still be waiting to try again
	for _, c := range []grpcClient{atA, atB} {
		st.Eventually(t, "the new route at "+c.address, func() bool { return maps.Equal(c.route(), map[string]string{"broker-a": b.Addr()}) })
	}
	st.WantEqual(t, "the code of a send to the old master", atA.send(1).Code, pb.Code_INTERNAL_SERVER_ERROR)
	st.WantEqual(t, "the code of an ack there", atA.status("AckMessage", ackHeld).Code, pb.Code_INVALID_RECEIPT_HANDLE)
	wantOK("that ack at the new master", atB.status("AckMessage", ackHeld))
	wantOK("the commit", atB.status("EndTransaction", &pb.EndTransactionRequest{Topic: grpcOrders, TransactionId: "half", Resolution: pb.TransactionResolution_COMMIT}))
	atB.receiveOne(prepared)
}

func TestABrokerWithoutARoleIsNoMasterInAGRPCRoute(t *testing.T) {
	g := newGroup(t)
	a, config := g.join(1)
	st.Must(t, a.Close())
	st.Must(t, g.stop())
	st.Must(t, os.Remove(filepath.Join(config.Dir, "brokerIdentity")))
	status := dialGRPC(t, start(t, config).Addr(), nil).status("QueryRoute", &pb.QueryRouteRequest{Topic: grpcOrders})
	st.WantEqual(t, "the code", status.Code, pb.Code_INTERNAL_SERVER_ERROR)
}
