package grpc

import (
	"errors"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	grpccodes "google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/core"
	pb "github.com/silo/silo/internal/server/grpc/rocketmqpb"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
)

func TestABadRequestIsRefusedWithItsCodeAndCause(t *testing.T) {
	inRig(t, coretest.Setup{Conf: []string{"autoCreateTopicEnable=false", "autoCreateSubscriptionGroup=false"}}, func(t *testing.T, r *rig) {
		c, unknown := r.dial("c"), named("unknown")
		r.updateGroup("g", func(*catalog.Group) {})
		r.updateGroup("barred", func(g *catalog.Group) { g.MayConsume = false })
		elsewhere := message("m")
		elsewhere.Topic = unknown
		for _, test := range []struct {
			request proto.Message
			code    pb.Code
			word    string
		}{
			{&pb.QueryRouteRequest{}, pb.Code_ILLEGAL_TOPIC, "empty"},
			{&pb.QueryRouteRequest{Topic: unknown}, pb.Code_TOPIC_NOT_FOUND, "unknown"},
			{&pb.SendMessageRequest{Messages: []*pb.Message{elsewhere}}, pb.Code_TOPIC_NOT_FOUND, "unknown"},
			{&pb.QueryAssignmentRequest{Topic: orders}, pb.Code_ILLEGAL_CONSUMER_GROUP, "illegal"},
			{&pb.QueryAssignmentRequest{Topic: orders, Group: unknown}, pb.Code_CONSUMER_GROUP_NOT_FOUND, "unknown"},
			{&pb.HeartbeatRequest{}, pb.Code_UNRECOGNIZED_CLIENT_TYPE, "UNSPECIFIED"},
			{&pb.HeartbeatRequest{ClientType: pb.ClientType_LITE_PUSH_CONSUMER}, pb.Code_UNSUPPORTED, "lite topics"},
			{heartbeatOf("a b"), pb.Code_ILLEGAL_CONSUMER_GROUP, "a b"},
			{ackOf("g"), pb.Code_BAD_REQUEST, "0 messages"},
			{changeOf("nonsense", time.Second), pb.Code_INVALID_RECEIPT_HANDLE, "nonsense"},
			{changeOf("nonsense", -time.Second), pb.Code_ILLEGAL_INVISIBLE_TIME, "-1s"},
			{forwardOf("nonsense"), pb.Code_INVALID_RECEIPT_HANDLE, "nonsense"},
			{&pb.RecallMessageRequest{Topic: orders}, pb.Code_FORBIDDEN, "recallMessageEnable"},
			{&pb.AckMessageRequest{Group: named("g"), Topic: orders, Entries: []*pb.AckMessageEntry{{LiteTopic: new("l")}}}, pb.Code_UNSUPPORTED, "lite topics"},
			{&pb.ChangeInvisibleDurationRequest{Group: named("g"), Topic: orders, LiteTopic: new("l")}, pb.Code_UNSUPPORTED, "lite topics"},
			{&pb.ForwardMessageToDeadLetterQueueRequest{Group: named("g"), Topic: orders, LiteTopic: new("l")}, pb.Code_UNSUPPORTED, "lite topics"},
			{&pb.SendMessageRequest{Messages: slices.Repeat([]*pb.Message{{}}, maxSendMessages+1)}, pb.Code_PAYLOAD_TOO_LARGE, "4097 messages"},
			{&pb.SyncLiteSubscriptionRequest{}, pb.Code_UNSUPPORTED, "lite topics"},
		} {
			want(t, c.status(test.request), test.code, test.word)
		}
		type request = pb.ReceiveMessageRequest
		for _, test := range []struct {
			edit func(*request)
			code pb.Code
			word string
		}{
			{func(r *request) { r.MessageQueue = nil }, pb.Code_ILLEGAL_TOPIC, "empty"},
			{func(r *request) { r.MessageQueue.Topic = unknown }, pb.Code_TOPIC_NOT_FOUND, "unknown"},
			{func(r *request) { r.Group = unknown }, pb.Code_CONSUMER_GROUP_NOT_FOUND, "unknown"},
			{func(r *request) { r.Group = named("barred") }, pb.Code_FORBIDDEN, "consumeEnable"},
			{func(r *request) { r.BatchSize = 0 }, pb.Code_BAD_REQUEST, "batch size"},
			{func(r *request) { r.InvisibleDuration = durationpb.New(9 * time.Second) }, pb.Code_ILLEGAL_INVISIBLE_TIME, "10s"},
			{func(r *request) { r.InvisibleDuration = durationpb.New(13 * time.Hour) }, pb.Code_ILLEGAL_INVISIBLE_TIME, "12h"},
			{func(r *request) {
				r.FilterExpression = &pb.FilterExpression{Type: pb.FilterType_SQL, Expression: "a >"}
			}, pb.Code_ILLEGAL_FILTER_EXPRESSION, "a >"},
			{func(r *request) { r.FilterExpression = &pb.FilterExpression{Type: pb.FilterType_SQL} }, pb.Code_ILLEGAL_FILTER_EXPRESSION, ""},
			{func(r *request) { r.FilterExpression = &pb.FilterExpression{Expression: "||"} }, pb.Code_ILLEGAL_FILTER_EXPRESSION, "||"},
		} {
			request := simple("g")
			test.edit(request)
			want(t, c.receiveStatus(request), test.code, test.word)
		}

		nameless := r.dial("")
		want(t, nameless.status(&pb.QueryRouteRequest{Topic: orders}), pb.Code_CLIENT_ID_REQUIRED, "x-mq-client-id")
		want(t, nameless.receiveStatus(simple("g")), pb.Code_CLIENT_ID_REQUIRED)
		want(t, nameless.openTelemetry(nil).next().Status, pb.Code_CLIENT_ID_REQUIRED)
	})
}

func TestTheCodesOfErrorsThatAreHardToCause(t *testing.T) {
	for kind, code := range map[error]pb.Code{
		core.ErrBusy: pb.Code_TOO_MANY_REQUESTS, core.ErrTooManyPolls: pb.Code_TOO_MANY_REQUESTS, core.ErrSlowDisk: pb.Code_MASTER_PERSISTENCE_TIMEOUT,
		fault.ErrNoReplica: pb.Code_HA_NOT_AVAILABLE, fault.ErrSlowReplica: pb.Code_SLAVE_PERSISTENCE_TIMEOUT, errors.New("other"): pb.Code_INTERNAL_SERVER_ERROR,
	} {
		wantProto(t, "the status", statusOf(fault.New(kind, "a cause \xff")), &pb.Status{Code: code, Message: "a cause \uFFFD"})
	}
}

func TestOnlyFailuresCountAsRefusals(t *testing.T) {
	inRig(t, coretest.Setup{}, func(t *testing.T, r *rig) {
		c := r.dial("c")
		c.receive(simple("g"))
		c.send(message("m"))
		c.trySend(message(""))
		c.receiveStatus(simple(""))
		st.WantEqual(t, "the refusals", r.server.Counts().Refusals, 2)
	})
}

func TestEveryMethodAuthenticatesAndAuthorizes(t *testing.T) {
	inRig(t, coretest.Setup{Accounts: coretest.Accounts, Conf: []string{"recallMessageEnable=true"}}, func(t *testing.T, r *rig) {
		anonymous := r.dial("c")
		user := anonymous.signed("user", "second")
		user.send(message("a"), message("b"), message("c"))
		got := user.receive(simple("g"), "a", "b", "c")
		half, timed := user.send(message("half", transactional)), user.send(message("timed", dueIn(time.Hour)))
		unary := func(request proto.Message) func(client) *pb.Status {
			return func(c client) *pb.Status { return c.status(request) }
		}
		methods := map[string]func(client) *pb.Status{
			"QueryRoute":                      unary(&pb.QueryRouteRequest{Topic: orders}),
			"QueryAssignment":                 unary(&pb.QueryAssignmentRequest{Topic: orders, Group: named("g")}),
			"Heartbeat":                       unary(heartbeatOf("g")),
			"SendMessage":                     unary(&pb.SendMessageRequest{Messages: []*pb.Message{message("m")}}),
			"RecallMessage":                   unary(&pb.RecallMessageRequest{Topic: orders, RecallHandle: timed.RecallHandle}),
			"EndTransaction":                  unary(endOf(half.TransactionId, pb.TransactionResolution_COMMIT)),
			"AckMessage":                      unary(ackOf("g", handleOf(got[0]))),
			"ChangeInvisibleDuration":         unary(changeOf(handleOf(got[1]), time.Minute)),
			"ForwardMessageToDeadLetterQueue": unary(forwardOf(handleOf(got[2]))),
			"ReceiveMessage":                  func(c client) *pb.Status { return c.receiveStatus(simple("other")) },
			"Telemetry":                       func(c client) *pb.Status { return c.openTelemetry(consumerSettings("g")).next().Status },
			"NotifyClientTermination":         unary(&pb.NotifyClientTerminationRequest{}),
			"SyncLiteSubscription":            unary(&pb.SyncLiteSubscriptionRequest{}),
		}
		all := pb.File_silo_rocketmq_messaging_proto.Services().Get(0).Methods()
		for i := range all.Len() {
			name := string(all.Get(i).Name())
			if err := user.conn.Invoke(user.ctx, path(name), &pb.Status{}, &pb.HeartbeatResponse{}); (methods[name] == nil) != (grpcstatus.Code(err) == grpccodes.Unimplemented) {
				t.Errorf("%s must be either unimplemented or listed here: got %v", name, err)
			}
		}
		for _, name := range slices.Sorted(maps.Keys(methods)) {
			t.Log(name)
			call := methods[name]
			want(t, call(anonymous), pb.Code_UNAUTHORIZED, "not signed")
			want(t, call(anonymous.signed("user", "wrong")), pb.Code_UNAUTHORIZED, "secret key is wrong")
			want(t, call(user.with("x-mq-date-time", "20200101T000001Z")), pb.Code_UNAUTHORIZED)
			if name != "NotifyClientTermination" && name != "SyncLiteSubscription" { // which need no rights
				want(t, call(anonymous.signed("nobody", "third")), pb.Code_UNAUTHORIZED, "nobody")
				want(t, call(anonymous.signed("outsider", "fourth")), pb.Code_UNAUTHORIZED, "outsider")
				want(t, call(user), pb.Code_OK)
			}
		}
		outsider := r.dial("outsider").signed("outsider", "fourth")
		want(t, outsider.receiveStatus(simple("own")), pb.Code_UNAUTHORIZED, "orders")
		want(t, outsider.status(endOf("unknown", pb.TransactionResolution_ROLLBACK)), pb.Code_UNAUTHORIZED)
		want(t, outsider.openTelemetry(producerSettings(orders)).next().Status, pb.Code_UNAUTHORIZED, "orders")
	})
}

func TestSignaturesAsTheClientsWriteThem(t *testing.T) {
	inRig(t, coretest.Setup{Accounts: coretest.Accounts}, func(t *testing.T, r *rig) {
		c := r.dial("c").signed("user//Rocketmq", "second")
		c.send(message("m"))
		signature := c.header("authorization")
		c.with("authorization", signature[:len(signature)-40]+strings.ToLower(signature[len(signature)-40:])).send(message("m"))
		want(t, c.with("authorization", "nonsense").trySend(message("m")).Status, pb.Code_UNAUTHORIZED)
	})
	inRig(t, coretest.Setup{}, func(_ *testing.T, r *rig) { r.dial("c").signed("", "").send(message("m")) })
}

func TestAStreamEndsWhenItsAccountIsRemoved(t *testing.T) {
	inRig(t, coretest.Setup{Accounts: coretest.Accounts}, func(t *testing.T, r *rig) {
		stream := r.dial("c").signed("user", "second").settle(producerSettings(orders))
		st.WriteFile(t, r.ACLFile, "accounts: [{accessKey: root, secretKey: first, admin: true}]")
		time.Sleep(30 * time.Second)
		st.Must(t, stream.SendMsg(&pb.TelemetryCommand{Command: &pb.TelemetryCommand_Settings{Settings: producerSettings(orders)}}))
		want(t, stream.next().Status, pb.Code_UNAUTHORIZED)
		st.WantError(t, stream.end(), io.EOF)
		st.WantEqual(t, "the warnings", len(r.Logs.Containing("settings are refused")), 1)
	})
}

func TestAConsumerThatHasLostItsRightHidesNoMessage(t *testing.T) {
	inRig(t, coretest.Setup{Accounts: coretest.Accounts}, func(t *testing.T, r *rig) {
		c := r.dial("c").signed("user", "second")
		c.send(message("m"))
		m := c.receive(push(), "m")[0]
		st.WriteFile(t, r.ACLFile, strings.Replace(coretest.Accounts, "second, defaultTopicPerm: PUB|SUB", "second, defaultTopicPerm: PUB", 1))
		time.Sleep(10 * time.Second)
		want(t, c.status(ackOf("g", handleOf(m))), pb.Code_UNAUTHORIZED)
		want(t, c.status(heartbeatOf("g")), pb.Code_UNAUTHORIZED)
		r.dial("other").signed("root", "first").receive(waiting(simple("g")), "m")
	})
}

func TestAUserNeedsOnlyPubOrSub(t *testing.T) {
	inRig(t, coretest.Setup{Conf: []string{coretest.Users}}, func(t *testing.T, r *rig) {
		root := r.Caller("root")
		for name, entries := range map[string][]string{
			"sender": {"Topic:orders Pub Allow 127.0.0.0/8"}, "reader": {"Topic:orders Sub", "Group:g Sub"}, "remote": {"* All Allow 192.0.2.7"},
		} {
			st.Must(t, r.CreateUser(root, acl.User{Name: name, Password: "hush"}))
			st.Must(t, r.Grant(root, name, coretest.Policy("", entries...)))
		}
		sender, reader := r.dial("sender").signed("sender", "hush"), r.dial("reader").signed("reader", "hush")
		for _, c := range []client{sender, reader} {
			want(t, c.status(&pb.QueryRouteRequest{Topic: orders, Endpoints: mapped}), pb.Code_OK)
		}
		sender.settle(producerSettings(orders))
		sender.send(message("m"))
		want(t, reader.status(heartbeatOf("g")), pb.Code_OK)
		reader.ack("g", reader.receive(simple("g"), "m")[0])

		want(t, sender.receiveStatus(simple("g")), pb.Code_UNAUTHORIZED, "Group:g")
		want(t, reader.status(heartbeatOf("other")), pb.Code_UNAUTHORIZED, "Group:other")
		for _, c := range []client{reader, r.dial("remote").signed("remote", "hush"), r.dial("unsigned"), sender.signed("sender", "wrong")} {
			want(t, c.trySend(message("m")).Status, pb.Code_UNAUTHORIZED)
		}
	})
}
