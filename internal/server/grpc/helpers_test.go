package grpc

import (
	"context"
	"crypto/hmac"
	"crypto/md5"
	"crypto/sha1"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
	grpcgo "google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/core"
	pb "github.com/silo/silo/internal/server/grpc/rocketmqpb"
	"github.com/silo/silo/internal/server/grpc/transport"
	"github.com/silo/silo/internal/server/namesrv"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/test/coretest"
	"github.com/silo/silo/internal/test/simfs"
	st "github.com/silo/silo/internal/test/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const ownAddr = "127.0.0.1:10911" // it only goes into routes

// rig is a broker's core behind a gRPC server. Its tests run in simulated time, so its disk
// and its connections are in memory.
type rig struct {
	*coretest.Broker
	t        *testing.T
	server   *transport.Server
	service  *service
	listener *bufconn.Listener
	// routes is what the name servers know. The service finds the broker's own topics without it.
	routes map[string]namesrv.Route
}

func inRig(t *testing.T, setup coretest.Setup, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		if setup.FS == nil {
			setup.FS = simfs.New(1).Start(nil)
		}
		test(t, start(t, setup))
	})
}

func start(t *testing.T, setup coretest.Setup) *rig {
	r := &rig{Broker: coretest.Start(t, setup), t: t, listener: bufconn.Listen(256 << 10), routes: map[string]namesrv.Route{}}
	r.server = transport.NewServer(transport.Config{Limits: transport.Limits{MessageBytes: r.MaxBodyBytes()}})
	r.service = newService(Config{Core: r.Core, Addr: ownAddr, Route: func(_ context.Context, topic string) (namesrv.Route, bool, error) {
		route, known := r.routes[topic]
		return route, known, nil
	}, InCluster: func() bool { return len(r.routes) > 0 }})
	r.service.register(r.server)
	r.server.Serve(loopback{r.listener})
	t.Cleanup(r.server.Close)
	return r
}

func (r *rig) restart() *rig {
	r.server.Close()
	st.Must(r.t, r.Stop())
	return start(r.t, r.Setup)
}

// loopback gives the connections of a listener in memory an IP address.
type (
	loopback     struct{ net.Listener }
	loopbackConn struct{ net.Conn }
)

func (l loopback) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, net.ErrClosed
	}
	return loopbackConn{conn}, nil
}

func (loopbackConn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1} }

func (r *rig) updateGroup(name string, change func(*catalog.Group)) {
	g := catalog.NewGroup(name)
	change(&g)
	st.Must(r.t, r.UpdateGroups(r.Caller(""), core.GroupUpdate{Group: g, Others: new(jsonfile.Object)}))
}

// members returns the ids of the members of the group g.
func (r *rig) members() (ids []string) {
	synctest.Wait()
	_, all, _ := r.Consumers(r.Caller(""), "g")
	for _, m := range all {
		ids = append(ids, m.ClientID)
	}
	return ids
}

// sendClassic sends to queue 0 of orders, as the remoting front end does.
func (r *rig) sendClassic(m engine.Message) {
	r.t.Helper()
	m.Queue = record.Queue(st.Orders)
	sent, err := r.Send(r.t.Context(), r.Caller(""), &core.Send{Message: m})
	st.Must(r.t, err)
	_, _, err = sent.Wait()
	st.Must(r.t, err)
}

// stored returns the records in a topic's queues.
func (r *rig) stored(topic string) (all []record.Record) {
	for id := range core.DefaultQueues {
		page, err := engine.Of(r.Store).Get(r.t.Context(), record.Queue{Topic: topic, ID: id}, 0, &engine.GetOptions{MaxCount: 1024})
		st.Must(r.t, err)
		all = append(all, page.Records...)
	}
	return all
}

// client is a client id on a connection.
type client struct {
	conn *grpcgo.ClientConn
	t    *testing.T
	ctx  context.Context // with the metadata
}

func (r *rig) dial(id string) client {
	conn, err := grpcgo.NewClient("passthrough:///"+ownAddr, grpcgo.WithTransportCredentials(insecure.NewCredentials()),
		grpcgo.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return r.listener.DialContext(ctx) }),
		grpcgo.WithStaticStreamWindowSize(64<<10), grpcgo.WithDefaultCallOptions(grpcgo.MaxCallRecvMsgSize(32<<20)))
	st.Must(r.t, err)
	r.t.Cleanup(func() { _ = conn.Close() })
	return client{conn, r.t, r.t.Context()}.with("x-mq-client-id", id)
}

// with returns a client on the same connection that sends other metadata.
func (c client) with(name, value string) client {
	md, _ := metadata.FromOutgoingContext(c.ctx)
	md = metadata.Join(md)
	md.Set(name, value)
	c.ctx = metadata.NewOutgoingContext(c.ctx, md)
	return c
}

func (c client) header(name string) string {
	md, _ := metadata.FromOutgoingContext(c.ctx)
	return md[name][0]
}

func (c client) signed(key, secret string) client {
	const at = "20200101T000000Z"
	mac := hmac.New(sha1.New, []byte(secret))
	mac.Write([]byte(at))
	return c.with("x-mq-date-time", at).with("authorization", fmt.Sprintf("MQv2-HMAC-SHA1 Credential=%s, SignedHeaders=x-mq-date-time, Signature=%X", key, mac.Sum(nil)))
}

func path(method string) string { return "/" + pb.ServiceName + "/" + method }

// ask calls the unary method that a request is named after.
func ask[Response any](c client, request proto.Message) *Response {
	c.t.Helper()
	reply := new(Response)
	method := strings.TrimSuffix(string(request.ProtoReflect().Descriptor().Name()), "Request")
	st.Must(c.t, c.conn.Invoke(c.ctx, path(method), request, reply))
	return reply
}

// status calls a unary method. Every response has its status in field 1, as that of a heartbeat does.
func (c client) status(request proto.Message) *pb.Status {
	c.t.Helper()
	return ask[pb.HeartbeatResponse](c, request).Status
}

func want(t *testing.T, got *pb.Status, code pb.Code, words ...string) {
	t.Helper()
	if got.GetCode() != code {
		t.Fatalf("got the status %v, want %v", got, code)
	}
	for _, word := range words {
		if !strings.Contains(got.GetMessage(), word) {
			t.Errorf("got the status %v, want %q in it", got, word)
		}
	}
}

func wantProto[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func named(name string) *pb.Resource { return &pb.Resource{Name: name} }

var (
	orders = named(st.Orders.Topic)
	lastID atomic.Int64
)

type change = func(*pb.SystemProperties)

func inGroup(group string) change          { return func(s *pb.SystemProperties) { s.MessageGroup = &group } }
func tagged(tag string) change             { return func(s *pb.SystemProperties) { s.Tag = &tag } }
func transactional(s *pb.SystemProperties) { s.MessageType = pb.MessageType_TRANSACTION }

// message returns one for orders.
func message(body string, changes ...change) *pb.Message {
	m := &pb.Message{Topic: orders, Body: []byte(body), SystemProperties: &pb.SystemProperties{MessageId: fmt.Sprint("ID", lastID.Add(1))}}
	for _, change := range changes {
		change(m.SystemProperties)
	}
	return m
}

func (c client) trySend(messages ...*pb.Message) *pb.SendMessageResponse {
	c.t.Helper()
	return ask[pb.SendMessageResponse](c, &pb.SendMessageRequest{Messages: messages})
}

func (c client) send(messages ...*pb.Message) *pb.SendResultEntry {
	c.t.Helper()
	reply := c.trySend(messages...)
	want(c.t, reply.Status, pb.Code_OK)
	return reply.Entries[0]
}

// simple is the request of a simple consumer of orders, which waits for a second.
func simple(group string) *pb.ReceiveMessageRequest {
	return &pb.ReceiveMessageRequest{
		Group: named(group), MessageQueue: &pb.MessageQueue{Topic: orders}, BatchSize: 32,
		InvisibleDuration: durationpb.New(30 * time.Second), LongPollingTimeout: durationpb.New(time.Second),
	}
}

// push is the request of a push consumer in the group g.
func push() *pb.ReceiveMessageRequest {
	request := simple("g")
	request.InvisibleDuration, request.AutoRenew = nil, true
	return request
}

func waiting(request *pb.ReceiveMessageRequest) *pb.ReceiveMessageRequest {
	request.LongPollingTimeout = durationpb.New(maxPollTime)
	return request
}

// receiving is a receive that is under way.
type receiving struct {
	t      *testing.T
	stream grpcgo.ClientStream
}

// beginReceive returns once the broker has answered, or waits.
func (c client) beginReceive(request *pb.ReceiveMessageRequest) receiving {
	c.t.Helper()
	stream, err := c.conn.NewStream(c.ctx, &grpcgo.StreamDesc{ServerStreams: true}, path("ReceiveMessage"))
	st.Must(c.t, err)
	st.Must(c.t, stream.SendMsg(request))
	synctest.Wait()
	return receiving{c.t, stream}
}

// result checks the form of the response, as the clients do.
func (r receiving) result() (status *pb.Status, messages []*pb.Message) {
	r.t.Helper()
	var parts []*pb.ReceiveMessageResponse
	for {
		part := new(pb.ReceiveMessageResponse)
		err := r.stream.RecvMsg(part)
		if errors.Is(err, io.EOF) {
			break
		}
		st.Must(r.t, err)
		parts = append(parts, part)
	}
	if len(parts) < 2 || parts[0].GetStatus() == nil || parts[len(parts)-1].GetDeliveryTimestamp() == nil {
		r.t.Fatalf("the response is %v, want a status, messages and a time", parts)
	}
	for _, part := range parts[1 : len(parts)-1] {
		m := part.GetMessage()
		wantProto(r.t, "the digest", m.SystemProperties.BodyDigest, &pb.Digest{Type: pb.DigestType_MD5, Checksum: fmt.Sprintf("%X", md5.Sum(m.Body))})
		messages = append(messages, m)
	}
	return parts[0].GetStatus(), messages
}

// want returns the messages, which must have these bodies.
func (r receiving) want(bodies ...string) []*pb.Message {
	r.t.Helper()
	status, messages := r.result()
	var got []string
	for _, m := range messages {
		got = append(got, string(m.Body))
	}
	if !cmp.Equal(got, bodies) {
		r.t.Fatalf("received %.40q with the status %v, want %.40q", got, status, bodies)
	}
	if len(bodies) == 0 {
		want(r.t, status, pb.Code_MESSAGE_NOT_FOUND)
	} else {
		want(r.t, status, pb.Code_OK)
	}
	return messages
}

func (c client) receive(request *pb.ReceiveMessageRequest, bodies ...string) []*pb.Message {
	c.t.Helper()
	return c.beginReceive(request).want(bodies...)
}

func (c client) receiveStatus(request *pb.ReceiveMessageRequest) *pb.Status {
	c.t.Helper()
	status, _ := c.beginReceive(request).result()
	return status
}

func handleOf(m *pb.Message) string { return m.SystemProperties.GetReceiptHandle() }

func ackOf(group string, handles ...string) *pb.AckMessageRequest {
	request := &pb.AckMessageRequest{Group: named(group), Topic: orders}
	for _, handle := range handles {
		request.Entries = append(request.Entries, &pb.AckMessageEntry{MessageId: "id", ReceiptHandle: handle})
	}
	return request
}

func (c client) ack(group string, m *pb.Message) {
	c.t.Helper()
	want(c.t, c.status(ackOf(group, handleOf(m))), pb.Code_OK)
}

func changeOf(handle string, invisible time.Duration) *pb.ChangeInvisibleDurationRequest {
	return &pb.ChangeInvisibleDurationRequest{Group: named("g"), Topic: orders, ReceiptHandle: handle, InvisibleDuration: durationpb.New(invisible)}
}

func forwardOf(handle string) *pb.ForwardMessageToDeadLetterQueueRequest {
	return &pb.ForwardMessageToDeadLetterQueueRequest{Group: named("g"), Topic: orders, ReceiptHandle: handle}
}

func endOf(id string, resolution pb.TransactionResolution) *pb.EndTransactionRequest {
	return &pb.EndTransactionRequest{Topic: orders, MessageId: id, TransactionId: id, Resolution: resolution}
}

func heartbeatOf(group string) *pb.HeartbeatRequest {
	return &pb.HeartbeatRequest{Group: named(group), ClientType: pb.ClientType_PUSH_CONSUMER}
}

func producerSettings(topics ...*pb.Resource) *pb.Settings {
	return &pb.Settings{ClientType: pb.ClientType_PRODUCER.Enum(), PubSub: &pb.Settings_Publishing{Publishing: &pb.Publishing{Topics: topics}}}
}

func consumerSettings(group string) *pb.Settings {
	return &pb.Settings{ClientType: pb.ClientType_PUSH_CONSUMER.Enum(), PubSub: &pb.Settings_Subscription{Subscription: &pb.Subscription{
		Group: named(group), Subscriptions: []*pb.SubscriptionEntry{{Topic: orders}},
	}}}
}

// commands is the client's end of a Telemetry stream.
type commands struct {
	grpcgo.ClientStream
	t *testing.T
}

// openTelemetry sends the settings, unless they are nil.
func (c client) openTelemetry(settings *pb.Settings) commands {
	c.t.Helper()
	stream, err := c.conn.NewStream(c.ctx, &grpcgo.StreamDesc{ServerStreams: true, ClientStreams: true}, path("Telemetry"))
	st.Must(c.t, err)
	if settings != nil {
		st.Must(c.t, stream.SendMsg(&pb.TelemetryCommand{Command: &pb.TelemetryCommand_Settings{Settings: settings}}))
	}
	return commands{stream, c.t}
}

// settle returns once the broker has accepted the settings.
func (c client) settle(settings *pb.Settings) commands {
	c.t.Helper()
	stream := c.openTelemetry(settings)
	want(c.t, stream.next().Status, pb.Code_OK)
	return stream
}

func (c commands) next() *pb.TelemetryCommand {
	c.t.Helper()
	command := new(pb.TelemetryCommand)
	st.Must(c.t, c.RecvMsg(command))
	return command
}

// end returns the error with which the stream ends, which is io.EOF for the gRPC status OK.
func (c commands) end() error { return c.RecvMsg(new(pb.TelemetryCommand)) }

// wantTook checks the simulated time that a step takes.
func wantTook(t *testing.T, least, most time.Duration, step func()) {
	t.Helper()
	began := time.Now()
	step()
	if took := time.Since(began); took < least || took > most {
		t.Errorf("it took %v, want %v to %v", took, least, most)
	}
}
