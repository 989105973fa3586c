package grpc

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	grpccodes "google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/catalog"
	pb "github.com/silo/silo/internal/server/grpc/rocketmqpb"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
)

func TestSettingsAreCompleted(t *testing.T) {
	inRig(t, coretest.Setup{Conf: []string{"maxMessageSize=1000"}}, func(t *testing.T, r *rig) {
		c, settings := r.dial("c"), producerSettings(orders)
		settings.RequestTimeout = durationpb.New(time.Second)
		got := c.openTelemetry(settings).next().GetSettings()
		settings.GetPublishing().MaxBodySize, settings.GetPublishing().ValidateMessageType, settings.Metric = 1000, true, &pb.Metric{}
		settings.BackoffPolicy = &pb.RetryPolicy{MaxAttempts: 3, Strategy: &pb.RetryPolicy_ExponentialBackoff{ExponentialBackoff: &pb.ExponentialBackoff{
			Initial: durationpb.New(10 * time.Millisecond), Max: durationpb.New(time.Second), Multiplier: 2,
		}}}
		wantProto(t, "a producer's settings", got, settings)

		summary := func(group string) []any {
			got := c.openTelemetry(consumerSettings(group)).next().GetSettings()
			s, policy := got.GetSubscription(), got.BackoffPolicy
			return []any{s.GetFifo(), s.GetReceiveBatchSize(), s.LongPollingTimeout.AsDuration(), policy.MaxAttempts, len(policy.GetCustomizedBackoff().GetNext()), policy.GetExponentialBackoff() != nil}
		}
		st.WantEqual(t, "a new group's settings", summary("new"), []any{false, int32(32), 20 * time.Second, int32(17), 18, false})
		r.updateGroup("g", func(g *catalog.Group) { g.Ordered, g.MaxRetries, g.RetryPolicy.Type = true, 2, catalog.Exponential })
		st.WantEqual(t, "an ordered group's settings", summary("g"), []any{true, int32(32), 20 * time.Second, int32(3), 0, true})
	})
}

func TestBadSettingsAreRefusedInAWayThatTheClientShows(t *testing.T) {
	inRig(t, coretest.Setup{Conf: []string{"autoCreateSubscriptionGroup=false"}}, func(t *testing.T, r *rig) {
		c := r.dial("c")
		r.updateGroup("g", func(*catalog.Group) {})
		ofType := func(kind pb.ClientType) *pb.Settings {
			settings := consumerSettings("g")
			settings.ClientType = &kind
			return settings
		}
		lite := ofType(pb.ClientType_LITE_PUSH_CONSUMER)
		for word, settings := range map[string]*pb.Settings{
			"neither": {}, "a b": producerSettings(named("a b")), "CID_RMQ_SYS_X": consumerSettings("CID_RMQ_SYS_X"),
			"autoCreateSubscriptionGroup": consumerSettings("unknown"), "PULL_CONSUMER": ofType(pb.ClientType_PULL_CONSUMER), "lite topics": lite,
		} {
			if err := c.openTelemetry(settings).end(); grpcstatus.Code(err) != grpccodes.InvalidArgument || !strings.Contains(err.Error(), word) {
				t.Errorf("got %v, want INVALID_ARGUMENT with %q", err, word)
			}
			settings.UserAgent = &pb.UA{Language: pb.Language_NODE_JS}
			if got := c.openTelemetry(settings).next(); got.Command != nil || !strings.Contains(got.Status.Message, word) {
				t.Errorf("Node.js got %v, want only a status with %q", got, word)
			}
		}
		lite.UserAgent.Language = pb.Language_JAVA
		c.settle(lite)
		want(t, c.receiveStatus(push()), pb.Code_UNSUPPORTED, "lite topics")
	})
}

func TestAReplicaLetsClientsStart(t *testing.T) {
	inRig(t, coretest.Setup{Conf: []string{"brokerRole=SLAVE"}}, func(t *testing.T, r *rig) {
		c := r.dial("c")
		c.settle(producerSettings(orders))
		c.settle(consumerSettings("new"))
		want(t, c.status(heartbeatOf("new")), pb.Code_OK)
		want(t, c.trySend(message("m")).Status, pb.Code_INTERNAL_SERVER_ERROR, "replica")
		want(t, c.receiveStatus(simple("new")), pb.Code_INTERNAL_SERVER_ERROR, "replica")
	})
}

// A push consumer repeats these calls until it gets one of these codes.
func TestAFormerMasterEndsTheRetriesOfItsReceipts(t *testing.T) {
	inRig(t, coretest.Setup{}, func(t *testing.T, r *rig) {
		c := r.dial("c")
		c.send(message("m"))
		handle := handleOf(c.receive(simple("g"), "m")[0])
		r.Setup.Conf = []string{"brokerRole=SLAVE"}
		c = r.restart().dial("c")
		want(t, c.status(ackOf("g", handle)), pb.Code_INVALID_RECEIPT_HANDLE, "replica")
		want(t, c.status(changeOf(handle, time.Minute)), pb.Code_INVALID_RECEIPT_HANDLE, "replica")
		want(t, c.status(forwardOf(handle)), pb.Code_OK)
	})
}

func TestTheNodeClientGetsItsSettingsAgain(t *testing.T) {
	inRig(t, coretest.Setup{}, func(t *testing.T, r *rig) {
		settings := producerSettings(orders, named("other"))
		settings.UserAgent = &pb.UA{Language: pb.Language_NODE_JS}
		stream := r.dial("c").settle(settings)
		for range nodeRepeats {
			st.WantEqual(t, "the topics", len(stream.next().GetSettings().GetPublishing().GetTopics()), 2)
		}
		time.Sleep(time.Minute)
		st.Must(t, stream.CloseSend())
		st.WantError(t, stream.end(), io.EOF)

		settings.UserAgent.Hostname = strings.Repeat("a", 64<<10) // this is too much to keep
		stream = r.dial("large").settle(settings)
		time.Sleep(time.Minute)
		st.Must(t, stream.CloseSend())
		st.WantError(t, stream.end(), io.EOF)
	})
}

func TestAnyCallMakesAConsumerAMember(t *testing.T) {
	inRig(t, coretest.Setup{}, func(t *testing.T, r *rig) {
		r.dial("settings").settle(consumerSettings("g"))
		want(t, r.dial("heartbeat").status(heartbeatOf("g")), pb.Code_OK)
		request := simple("g")
		request.FilterExpression = &pb.FilterExpression{Type: pb.FilterType_SQL, Expression: "a > 1"}
		r.dial("receive").receive(request)
		st.WantEqual(t, "the members", r.members(), []string{"heartbeat", "receive", "settings"})
		consumer, _, err := r.Consumers(r.Caller(""), "g")
		st.Must(t, err)
		s, _ := consumer.Subscription("orders")
		st.WantEqual(t, "the subscription", s.Type+" "+s.Expression, "SQL92 a > 1")
	})
}

func TestATerminationNoticeEndsOnlyItsOwnSession(t *testing.T) {
	inRig(t, coretest.Setup{}, func(t *testing.T, r *rig) {
		leaving := r.dial("leaving")
		staying := leaving.with("x-mq-client-id", "staying")
		stream := leaving.settle(consumerSettings("g"))
		left, stayed := leaving.beginReceive(waiting(push())), staying.beginReceive(waiting(push()))
		want(t, leaving.status(&pb.NotifyClientTerminationRequest{}), pb.Code_OK)
		wantTook(t, 0, 0, func() { left.want() })
		st.WantEqual(t, "the members", r.members(), []string{"staying"})
		staying.send(message("m"))
		stayed.want("m")

		// The stream is the client's to end.
		st.Must(t, stream.SendMsg(&pb.TelemetryCommand{Command: &pb.TelemetryCommand_Settings{Settings: consumerSettings("g")}}))
		want(t, stream.next().Status, pb.Code_OK)
	})
}

func TestASilentClientIsDropped(t *testing.T) {
	inRig(t, coretest.Setup{}, func(t *testing.T, r *rig) {
		silent, alive := r.dial("silent").settle(consumerSettings("g")), r.dial("alive")
		alive.settle(consumerSettings("g"))
		for range 3 {
			time.Sleep(50 * time.Second)
			want(t, alive.status(&pb.HeartbeatRequest{}), pb.Code_OK)
		}
		st.WantEqual(t, "the members", r.members(), []string{"alive"})
		st.WantEqual(t, "the end of the stream", grpcstatus.Code(silent.end()), grpccodes.Unavailable)
	})
}

func TestAnOldConnectionOrStreamThatClosesLateRemovesNothing(t *testing.T) {
	inRig(t, coretest.Setup{}, func(t *testing.T, r *rig) {
		old, c := r.dial("c"), r.dial("c")
		old.settle(consumerSettings("g"))
		old.settle(producerSettings(orders))
		oldStream := c
		ctx, cancel := context.WithCancel(c.ctx)
		oldStream.ctx = ctx
		oldStream.settle(producerSettings(orders))
		stream := c.settle(producerSettings(orders))
		c.send(message("m"))
		c.send(message("half", transactional))
		m := c.receive(push(), "m")[0]

		st.Must(t, old.conn.Close())
		cancel()
		st.WantEqual(t, "the check-back", string(checkBackIn(t, stream).Message.Body), "half")
		st.WantEqual(t, "the members", r.members(), []string{"c"})
		r.dial("other").receive(simple("g"))
		c.ack("g", m)
	})
}

func TestASessionsTopicsAreBounded(t *testing.T) {
	inRig(t, coretest.Setup{}, func(t *testing.T, r *rig) {
		var topics []*pb.Resource
		for i := range maxJoined + 1 {
			topics = append(topics, named(fmt.Sprint(i)))
		}
		if err := r.dial("c").openTelemetry(producerSettings(topics...)).end(); !strings.Contains(err.Error(), "over 4096 topics") {
			t.Errorf("got %v", err)
		}
	})
}

func TestSessionsAreBounded(t *testing.T) {
	inRig(t, coretest.Setup{}, func(t *testing.T, r *rig) {
		r.service.sessions.limits = sessionLimits{all: 3, ofConn: 2, joinedBytes: 1 << 20}
		beat := &pb.HeartbeatRequest{ClientType: pb.ClientType_PRODUCER}
		first := r.dial("first")
		second, third, elsewhere := first.with("x-mq-client-id", "second"), first.with("x-mq-client-id", "third"), r.dial("elsewhere")
		want(t, first.status(beat), pb.Code_OK)
		want(t, second.status(beat), pb.Code_OK)
		want(t, third.status(beat), pb.Code_TOO_MANY_REQUESTS, "2 client ids")
		want(t, elsewhere.status(beat), pb.Code_OK)

		late := r.dial("late")
		want(t, late.status(beat), pb.Code_TOO_MANY_REQUESTS, "3 gRPC clients")
		want(t, late.receiveStatus(simple("g")), pb.Code_TOO_MANY_REQUESTS)
		want(t, late.openTelemetry(producerSettings()).next().Status, pb.Code_TOO_MANY_REQUESTS)
		want(t, late.trySend(message("half", transactional)).Status, pb.Code_TOO_MANY_REQUESTS)
		late.send(message("m")) // this needs no session
		want(t, first.status(beat), pb.Code_OK)

		// A session that ends makes room, in either way.
		want(t, second.status(&pb.NotifyClientTerminationRequest{}), pb.Code_OK)
		synctest.Wait()
		want(t, third.status(beat), pb.Code_OK)
		st.Must(t, elsewhere.conn.Close())
		synctest.Wait()
		want(t, late.status(beat), pb.Code_OK)
	})
}

func TestTheFiltersOfAllSessionsAreBounded(t *testing.T) {
	inRig(t, coretest.Setup{}, func(t *testing.T, r *rig) {
		r.service.sessions.limits.joinedBytes = 1500
		settings, request := consumerSettings("g"), simple("g")
		request.FilterExpression = &pb.FilterExpression{Expression: strings.Repeat("a", 1000)}
		settings.GetSubscription().Subscriptions[0].Expression = request.FilterExpression
		first, second := r.dial("first"), r.dial("second")
		first.settle(settings)
		first.settle(settings) // it replaces its filter, and takes no more
		want(t, second.openTelemetry(settings).next().Status, pb.Code_TOO_MANY_REQUESTS, "1500 bytes")
		want(t, second.receiveStatus(request), pb.Code_TOO_MANY_REQUESTS, "1500 bytes")
		st.Must(t, first.conn.Close())
		synctest.Wait()
		second.settle(settings)
		time.Sleep(sessionTimeout + time.Second)
		st.WantEqual(t, "the bytes without a session", r.service.sessions.joinedBytes.Load(), 0)
	})
}

func TestCheckBacksThatWaitAreBounded(t *testing.T) {
	var all atomic.Int64
	half := make(record.Record, maxOutboxBytes)
	var boxes []*outbox
	for range maxCheckBackBytes / maxOutboxBytes {
		box := newOutbox(&all)
		st.WantEqual(t, "room for a first and a second", []bool{box.add(half), box.add(half)}, []bool{true, false})
		boxes = append(boxes, box)
	}
	last := newOutbox(&all)
	st.WantEqual(t, "room when all are full", last.add(half), false)
	boxes[0].take()
	boxes[1].close()
	st.WantEqual(t, "room in a closed, an emptied and a new outbox", []bool{boxes[1].add(half), boxes[0].add(half), last.add(half)}, []bool{false, true, true})
}
