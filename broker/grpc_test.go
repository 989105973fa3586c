package broker

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"strconv"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/silo/silo/internal/server/grpc/rocketmqpb"
	"github.com/silo/silo/internal/server/remoting/wire"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/test/wiretest"
)

type grpcClient struct {
	conn    *grpc.ClientConn
	t       *testing.T
	ctx     context.Context
	address string
}

// dialGRPC uses TLS if secure is not nil.
func dialGRPC(t *testing.T, address string, secure *tls.Config) grpcClient {
	security := insecure.NewCredentials()
	if secure != nil {
		security = credentials.NewTLS(secure)
	}
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(security), grpc.WithNoProxy())
	st.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return grpcClient{conn, t, metadata.AppendToOutgoingContext(t.Context(), "x-mq-client-id", "client"), address}
}

func (c grpcClient) send(size int) *pb.Status {
	c.t.Helper()
	message := &pb.Message{Topic: &pb.Resource{Name: orders.Topic}, Body: make([]byte, size), SystemProperties: &pb.SystemProperties{MessageId: "id"}}
	response := new(pb.SendMessageResponse)
	st.Must(c.t, c.conn.Invoke(c.ctx, "/"+pb.ServiceName+"/SendMessage", &pb.SendMessageRequest{Messages: []*pb.Message{message}}, response))
	return response.Status
}

// route returns the address of each broker of the topic orders, by its name.
func (c grpcClient) route() map[string]string {
	c.t.Helper()
	host, _, _ := net.SplitHostPort(c.address)
	used := &pb.Endpoints{Scheme: pb.AddressScheme_IPv4, Addresses: []*pb.Address{{Host: host, Port: int32(portOf(c.address))}}}
	response, addresses := new(pb.QueryRouteResponse), map[string]string{}
	st.Must(c.t, c.conn.Invoke(c.ctx, "/"+pb.ServiceName+"/QueryRoute", &pb.QueryRouteRequest{Topic: &pb.Resource{Name: orders.Topic}, Endpoints: used}, response))
	for _, queue := range response.MessageQueues {
		at := queue.Broker.Endpoints.Addresses[0]
		addresses[queue.Broker.Name] = net.JoinHostPort(at.Host, strconv.Itoa(int(at.Port)))
	}
	return addresses
}

func TestEveryPortServesGRPCWithAndWithoutTLS(t *testing.T) {
	config := configured(t)
	config.GRPCListen = "127.0.0.1:0"
	b, trusting := start(t, config), &tls.Config{InsecureSkipVerify: true}
	if b.GRPCAddr() == b.Addr() || b.GRPCAddr() == b.NamesrvAddr() {
		t.Errorf("%s is not a port of its own", b.GRPCAddr())
	}
	for _, address := range []string{b.Addr(), b.NamesrvAddr(), b.GRPCAddr()} {
		for _, secure := range []*tls.Config{nil, trusting} {
			c := dialGRPC(t, address, secure)
			st.WantEqual(t, "the route", c.route(), map[string]string{b.settings.conf.Name: address})
			st.WantEqual(t, "the code of a send", c.send(1).Code, pb.Code_OK)
		}
	}
	st.WantEqual(t, "the code of an empty send", dialGRPC(t, b.Addr(), nil).send(0).Code, pb.Code_MESSAGE_BODY_EMPTY)
	wiretest.DialTLS(t, b.Addr(), trusting).Ask(wiretest.Send(orders, "m")).WantSuccess()
	status := b.current.Load().core.Status()
	st.WantEqual(t, "connections, requests and refusals", []int64{status.Connections, status.Requests, status.Refusals}, []int64{8, 14, 1})
}

func TestAGRPCBodyMayHaveMaxMessageSize(t *testing.T) {
	b := start(t, configured(t, "maxMessageSize=20000"))
	st.WantEqual(t, "the address for gRPC", b.GRPCAddr(), b.NamesrvAddr())
	c := dialGRPC(t, b.GRPCAddr(), nil)
	for size, code := range map[int]pb.Code{20000: pb.Code_OK, 20001: pb.Code_MESSAGE_BODY_TOO_LARGE, 2 << 20: pb.Code_MESSAGE_BODY_TOO_LARGE} {
		st.WantEqual(t, "the code for "+strconv.Itoa(size), c.send(size).Code, code)
	}
}

func TestANameServerOnAnotherHostServesGRPCRoutesOnly(t *testing.T) {
	config := configured(t)
	config.NamesrvListen = "0.0.0.0:0"
	b := start(t, config)
	st.WantEqual(t, "the address for gRPC", b.GRPCAddr(), b.Addr())
	c := dialGRPC(t, b.NamesrvAddr(), nil)
	st.WantEqual(t, "the route", c.route(), map[string]string{b.settings.conf.Name: b.Addr()})
	st.WantEqual(t, "the code of a send", c.send(1).Code, pb.Code_FORBIDDEN)
	wiretest.Dial(t, b.NamesrvAddr()).Ask(wiretest.Request(wire.ClusterInfo, "")).WantSuccess()
}

func TestGRPCRoutesNameEachBrokerOfACluster(t *testing.T) {
	a := start(t, configured(t, "brokerName=a"))
	config := configured(t, "brokerName=b", "namesrvAddr="+a.NamesrvAddr())
	config.NamesrvListen = ""
	b := start(t, config)
	st.WantEqual(t, "the route at a", dialGRPC(t, a.GRPCAddr(), nil).route(), map[string]string{"a": a.NamesrvAddr(), "b": b.Addr()})
	c := dialGRPC(t, b.GRPCAddr(), nil)
	st.WantEqual(t, "the route at b", c.route(), map[string]string{"a": a.Addr(), "b": b.Addr()})
	st.Must(t, a.Close())
	st.WantEqual(t, "b's address without the name server", c.route()["b"], b.Addr())
}

func TestCloseAnswersAWaitingReceive(t *testing.T) {
	b := start(t, configured(t))
	c := dialGRPC(t, b.GRPCAddr(), nil)
	stream, err := c.conn.NewStream(c.ctx, &grpc.StreamDesc{ServerStreams: true}, "/"+pb.ServiceName+"/ReceiveMessage")
	st.Must(t, err)
	st.Must(t, stream.SendMsg(&pb.ReceiveMessageRequest{
		Group: &pb.Resource{Name: "group"}, MessageQueue: &pb.MessageQueue{Topic: &pb.Resource{Name: orders.Topic}}, BatchSize: 1,
		InvisibleDuration: durationpb.New(time.Minute), LongPollingTimeout: durationpb.New(20 * time.Second),
	}))
	st.Eventually(t, "the receive to wait", func() bool { return b.current.Load().core.Status().ParkedPulls == 1 })
	st.Must(t, b.Close())
	response := new(pb.ReceiveMessageResponse)
	st.Must(t, stream.RecvMsg(response))
	st.WantEqual(t, "its code", response.GetStatus().GetCode(), pb.Code_MESSAGE_NOT_FOUND)
	for err == nil {
		err = stream.RecvMsg(response)
	}
	if !errors.Is(err, io.EOF) {
		t.Errorf("the stream ends with %v", err)
	}
}

func TestAClientJoinsNoGroupAtAPortForRoutes(t *testing.T) {
	config := configured(t)
	config.NamesrvListen = "0.0.0.0:0"
	b := start(t, config)
	// As a producer it would be sent check-backs, which show messages, and which it could not answer there.
	for _, at := range []struct {
		address string
		code    wire.Code
	}{{b.NamesrvAddr(), wire.SystemError}, {b.Addr(), wire.Success}} {
		c := dialGRPC(t, at.address, nil)
		stream, err := c.conn.NewStream(c.ctx, &grpc.StreamDesc{ServerStreams: true, ClientStreams: true}, "/"+pb.ServiceName+"/Telemetry")
		st.Must(t, err)
		publishing := &pb.Settings_Publishing{Publishing: &pb.Publishing{Topics: []*pb.Resource{{Name: orders.Topic}}}}
		command := &pb.TelemetryCommand{Command: &pb.TelemetryCommand_Settings{Settings: &pb.Settings{PubSub: publishing}}}
		st.Must(t, stream.SendMsg(command))
		st.Must(t, stream.RecvMsg(command))
		st.WantEqual(t, "the code of the settings", command.Status.GetCode(), pb.Code_OK)
		wiretest.Dial(t, b.Addr()).Ask(wiretest.Request(wire.ProducerConnections, "", "producerGroup", orders.Topic)).Want(at.code, "")
	}
}
