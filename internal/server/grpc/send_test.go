package grpc

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/core"
	pb "github.com/silo/silo/internal/server/grpc/rocketmqpb"
	"github.com/silo/silo/internal/test/coretest"
	"github.com/silo/silo/internal/test/simfs"
	st "github.com/silo/silo/internal/test/storetest"
)

func withPriority(priority int32) change {
	return func(s *pb.SystemProperties) { s.Priority = &priority }
}

func TestABadMessageIsRefusedWithItsCodeAndCause(t *testing.T) {
	with := func(edit func(*pb.Message)) *pb.Message {
		m := message("m")
		edit(m)
		return m
	}
	properties := func(count int, name, value string) *pb.Message {
		return with(func(m *pb.Message) {
			m.UserProperties = map[string]string{name: value}
			for i := range count - 1 {
				m.UserProperties[fmt.Sprint(i)] = "v"
			}
		})
	}
	inRig(t, coretest.Setup{Conf: []string{"maxMessageSize=1000"}}, func(t *testing.T, r *rig) {
		c := r.dial("c")
		for _, test := range []struct {
			m    *pb.Message
			code pb.Code
			word string
		}{
			{&pb.Message{}, pb.Code_ILLEGAL_TOPIC, "empty"},
			{with(func(m *pb.Message) { m.Topic = named("a b") }), pb.Code_ILLEGAL_TOPIC, "a b"},
			{with(func(m *pb.Message) { m.Topic = named("TBW102") }), pb.Code_ILLEGAL_TOPIC, "broker's own"},
			{message(""), pb.Code_MESSAGE_BODY_EMPTY, "empty"},
			{message(strings.Repeat("x", 1001)), pb.Code_MESSAGE_BODY_TOO_LARGE, "1000"},
			{message(strings.Repeat("x", 2<<20)), pb.Code_MESSAGE_BODY_TOO_LARGE, "1000"},
			{with(func(m *pb.Message) { m.SystemProperties = nil }), pb.Code_ILLEGAL_MESSAGE_ID, "blank"},
			{message("m", func(s *pb.SystemProperties) { s.MessageId = "a\x01" }), pb.Code_ILLEGAL_MESSAGE_ID, `a\x01`},
			{message("m", tagged(" ")), pb.Code_ILLEGAL_MESSAGE_TAG, "blank"},
			{message("m", tagged("a|b")), pb.Code_ILLEGAL_MESSAGE_TAG, "a|b"},
			{message("m", tagged("a\u0085")), pb.Code_ILLEGAL_MESSAGE_TAG, "control"},
			{message("m", func(s *pb.SystemProperties) { s.Keys = []string{"a", "\t"} }), pb.Code_ILLEGAL_MESSAGE_KEY, `\t`},
			{message("m", inGroup(strings.Repeat("g", 64))), pb.Code_ILLEGAL_MESSAGE_GROUP, "63"},
			{message("m", inGroup(" ")), pb.Code_ILLEGAL_MESSAGE_GROUP, "blank"},
			{properties(1, "TRAN_MSG", "true"), pb.Code_ILLEGAL_MESSAGE_PROPERTY_KEY, "TRAN_MSG"},
			{properties(1, "__MOV#", "1"), pb.Code_ILLEGAL_MESSAGE_PROPERTY_KEY, "__MOV#"},
			{properties(1, "name", "a\nb"), pb.Code_ILLEGAL_MESSAGE_PROPERTY_KEY, "name"},
			{properties(129, "name", "v"), pb.Code_MESSAGE_PROPERTIES_TOO_LARGE, "128"},
			{properties(1, "name", strings.Repeat("v", 16<<10)), pb.Code_MESSAGE_PROPERTIES_TOO_LARGE, "16384"},
			{message("m", dueIn(73*time.Hour)), pb.Code_ILLEGAL_DELIVERY_TIME, "timerMaxDelaySec"},
			{message("m", func(s *pb.SystemProperties) { s.DeliveryTimestamp = &timestamppb.Timestamp{Seconds: 1 << 50} }), pb.Code_ILLEGAL_DELIVERY_TIME, "unit"},
			{message("m", withPriority(-1)), pb.Code_BAD_REQUEST, "priority"},
			{message("m", transactional, dueIn(time.Hour)), pb.Code_BAD_REQUEST, "timed"},
			{message("m", transactional, func(s *pb.SystemProperties) { s.OrphanedTransactionRecoveryDuration = durationpb.New(2 * time.Hour) }), pb.Code_BAD_REQUEST, "1h"},
			{message("m", func(s *pb.SystemProperties) { s.LiteTopic = new("l") }), pb.Code_UNSUPPORTED, "lite topics"},
			{message("m", gzipped), pb.Code_MESSAGE_CORRUPTED, "GZIP"},
			{message("\x1f\x8b cut short", gzipped), pb.Code_MESSAGE_CORRUPTED, "GZIP"},
		} {
			want(t, c.trySend(test.m).Status, test.code, test.word)
		}
		want(t, c.trySend().Status, pb.Code_MESSAGE_CORRUPTED, "no message")
		want(t, c.trySend(message("m"), with(func(m *pb.Message) { m.Topic = named("other") })).Status, pb.Code_MESSAGE_CORRUPTED, "other")
		want(t, c.trySend(message("m"), message("")).Status, pb.Code_MESSAGE_BODY_EMPTY)
		st.WantEqual(t, "the messages stored", len(r.stored("orders")), 0)

		c.send(properties(128, "name", "v"))
		c.send(message(strings.Repeat("x", 1000), inGroup(strings.Repeat("g", 63))))
	})
}

func TestOnlyATopicWithATypeEnforcesIt(t *testing.T) {
	inRig(t, coretest.Setup{}, func(t *testing.T, r *rig) {
		c := r.dial("c")
		changes := map[catalog.MessageType]change{
			catalog.Normal: tagged("t"), catalog.FIFO: inGroup("k"), catalog.Delay: dueIn(time.Hour), catalog.Transaction: transactional, catalog.Priority: withPriority(0),
		}
		for own, change := range changes {
			c.send(message("m", change))
			topic := named(string(own))
			st.Must(t, r.UpdateTopic(r.Caller(""), catalog.NewTopic(topic.Name, 1), "+message.type="+topic.Name))
			route := ask[pb.QueryRouteResponse](c, &pb.QueryRouteRequest{Topic: topic})
			st.WantEqual(t, "the types in the route", fmt.Sprint(route.MessageQueues[0].AcceptMessageTypes), "["+topic.Name+"]")
			for other, change := range changes {
				m := message("m", change)
				m.Topic = topic
				if status := c.trySend(m).Status; other == own {
					want(t, status, pb.Code_OK)
				} else {
					want(t, status, pb.Code_MESSAGE_PROPERTY_CONFLICT_WITH_TYPE, string(own), string(other))
				}
			}
		}
	})
}

func TestTheCoreChoosesTheQueue(t *testing.T) {
	inRig(t, coretest.Setup{}, func(t *testing.T, r *rig) {
		c := r.dial("c")
		for _, group := range []string{"a", "b", "c", "d", "e"} {
			c.send(message("m", inGroup(group), func(s *pb.SystemProperties) { s.QueueId = 99 }))
			got := c.receive(simple("g"), "m")[0].SystemProperties
			st.WantEqual(t, "the type and queue", []any{got.MessageType, int(got.QueueId)}, []any{pb.MessageType_FIFO, core.QueueOfGroup(group, core.DefaultQueues)})
		}
		c.send(message("m", withPriority(2)))
		got := c.receive(simple("g"), "m")[0].SystemProperties
		st.WantEqual(t, "the type, queue and priority", []any{got.MessageType, got.QueueId, got.GetPriority()}, []any{pb.MessageType_PRIORITY, int32(2), int32(2)})
	})
}

func TestSeveralMessagesInOneCall(t *testing.T) {
	inRig(t, coretest.Setup{}, func(t *testing.T, r *rig) {
		c := r.dial("c")
		a, b := message("a", tagged("first")), message("b")
		reply := c.trySend(a, b)
		for i, m := range []*pb.Message{a, b} {
			id := m.SystemProperties.MessageId
			wantProto(t, "the entry", reply.Entries[i], &pb.SendResultEntry{Status: statusOK, MessageId: id, TransactionId: id, Offset: int64(i)})
		}
		got := c.receive(simple("g"), "a", "b")
		st.WantEqual(t, "the tags", []string{got[0].SystemProperties.GetTag(), got[1].SystemProperties.GetTag()}, []string{"first", ""})

		// These can't be one batch, so they are stored up to the first that fails.
		reply = c.trySend(message("timed", dueIn(time.Minute)), message("far", dueIn(100*time.Hour)), message("after"))
		want(t, reply.Status, pb.Code_MULTIPLE_RESULTS)
		want(t, reply.Entries[0].Status, pb.Code_OK)
		want(t, reply.Entries[1].Status, pb.Code_ILLEGAL_DELIVERY_TIME)
		want(t, reply.Entries[2].Status, pb.Code_ILLEGAL_DELIVERY_TIME, "not stored", "message 2")
		c.receive(simple("g"))
	})
}

func TestRecall(t *testing.T) {
	inRig(t, coretest.Setup{Conf: []string{"recallMessageEnable=true"}}, func(t *testing.T, r *rig) {
		c := r.dial("c")
		kept, recalled := c.send(message("kept", dueIn(5*time.Second))), c.send(message("recalled", dueIn(3*time.Second)))
		reply := ask[pb.RecallMessageResponse](c, &pb.RecallMessageRequest{Topic: orders, RecallHandle: recalled.RecallHandle})
		wantProto(t, "the response", reply, &pb.RecallMessageResponse{Status: statusOK, MessageId: recalled.MessageId})
		c.receive(waiting(simple("g")), "kept")
		want(t, c.status(&pb.RecallMessageRequest{Topic: orders, RecallHandle: kept.RecallHandle}), pb.Code_BAD_REQUEST, "has fired")
		want(t, c.status(&pb.RecallMessageRequest{Topic: orders, RecallHandle: "nonsense"}), pb.Code_BAD_REQUEST, "nonsense")
	})
}

func TestASendThatTheBrokerCannotKeepSafe(t *testing.T) {
	disk, fail := coretest.FailingDisk(simfs.OpWrite, syscall.ENOSPC)
	inRig(t, coretest.Setup{FS: disk}, func(t *testing.T, r *rig) {
		c := r.dial("c")
		readOnly := catalog.NewTopic("archive", 1)
		readOnly.Perm = catalog.Read
		st.Must(t, r.UpdateTopic(r.Caller(""), readOnly, ""))
		m := message("m")
		m.Topic = named("archive")
		want(t, c.trySend(m).Status, pb.Code_FORBIDDEN, "no writable queue")

		fail()
		want(t, c.trySend(message("m")).Status, pb.Code_INTERNAL_SERVER_ERROR, "no space")
		_ = r.Stop() // it reports the full disk
	})
}

func checkBackIn(t *testing.T, stream commands) *pb.RecoverOrphanedTransactionCommand {
	t.Helper()
	command := stream.next()
	if command.GetRecoverOrphanedTransactionCommand() == nil {
		t.Fatalf("got %v, want a check-back", command)
	}
	return command.GetRecoverOrphanedTransactionCommand()
}

func TestATransactionEndsLateAgainAndAfterARestart(t *testing.T) {
	const commit, rollback = pb.TransactionResolution_COMMIT, pb.TransactionResolution_ROLLBACK
	inRig(t, coretest.Setup{}, func(t *testing.T, r *rig) {
		c := r.dial("c")
		kept, dropped, open := c.send(message("kept", transactional)), c.send(message("dropped", transactional)), c.send(message("open", transactional))
		want(t, c.status(endOf(open.TransactionId, pb.TransactionResolution_TRANSACTION_RESOLUTION_UNSPECIFIED)), pb.Code_OK)
		c.receive(simple("g"))
		time.Sleep(time.Minute)
		for _, group := range []string{"before", "after"} {
			for range 2 {
				want(t, c.status(endOf(kept.TransactionId, commit)), pb.Code_OK)
				want(t, c.status(endOf(dropped.TransactionId, rollback)), pb.Code_OK)
			}
			want(t, c.status(endOf(kept.TransactionId, rollback)), pb.Code_INVALID_TRANSACTION_ID, "has been committed")
			want(t, c.status(endOf(dropped.TransactionId, commit)), pb.Code_INVALID_TRANSACTION_ID, "has been rolled back")
			got := c.receive(simple(group), "kept")[0]
			c.ack(group, got)
			st.WantEqual(t, "the id and type", []any{got.SystemProperties.MessageId, got.SystemProperties.MessageType}, []any{kept.MessageId, pb.MessageType_TRANSACTION})
			st.WantEqual(t, "the properties", got.UserProperties, map[string]string{"__transactionId__": kept.TransactionId})
			r = r.restart()
			c = r.dial("c")
		}
		elsewhere := endOf(open.TransactionId, commit)
		elsewhere.Topic = named("other")
		want(t, c.status(elsewhere), pb.Code_INVALID_TRANSACTION_ID, "other")
		want(t, c.status(endOf("unknown", commit)), pb.Code_INVALID_TRANSACTION_ID, "unknown")
		want(t, c.status(endOf(" ", commit)), pb.Code_INVALID_TRANSACTION_ID, "empty")
		want(t, c.status(endOf(open.TransactionId, commit)), pb.Code_OK)
		c.receive(simple("after"), "open")
	})
}

func TestEachTransactionWithTheSameIDCanBeEnded(t *testing.T) {
	inRig(t, coretest.Setup{}, func(t *testing.T, r *rig) {
		c := r.dial("c")
		for _, body := range []string{"older", "newer"} {
			c.send(message(body, transactional, func(s *pb.SystemProperties) { s.MessageId = "same" }))
			time.Sleep(time.Second)
		}
		for _, bodies := range [][]string{{"newer"}, {"older"}, nil} {
			want(t, c.status(endOf("same", pb.TransactionResolution_COMMIT)), pb.Code_OK)
			c.receive(simple("g"), bodies...)
		}
	})
}

func TestACheckBackReachesAProducerOfTheTopic(t *testing.T) {
	inRig(t, coretest.Setup{Conf: []string{"transactionCheckInterval=5000", "transactionCheckMax=3"}}, func(t *testing.T, r *rig) {
		c := r.dial("c")
		stream := c.settle(producerSettings()) // the send alone makes it a producer of the topic
		sent := c.send(message("m", transactional, tagged("t"), func(s *pb.SystemProperties) { s.OrphanedTransactionRecoveryDuration = durationpb.New(21 * time.Second) }))
		var check *pb.RecoverOrphanedTransactionCommand
		wantTook(t, 21*time.Second, 30*time.Second, func() { check = checkBackIn(t, stream) })
		m := check.Message
		st.WantEqual(t, "the check-back", []string{check.TransactionId, m.Topic.Name, string(m.Body), m.SystemProperties.MessageId, m.SystemProperties.GetTag()},
			[]string{sent.TransactionId, "orders", "m", sent.MessageId, "t"})
		wantProto(t, "the digest", m.SystemProperties.BodyDigest, digestOf(m.Body))

		// A producer without a stream uses up no check-backs.
		r = r.restart()
		c = r.dial("c")
		c.send(message("other", transactional, func(s *pb.SystemProperties) { s.OrphanedTransactionRecoveryDuration = durationpb.New(time.Hour) }))
		time.Sleep(time.Minute)
		wantTook(t, 0, 5*time.Second, func() { check = checkBackIn(t, r.dial("successor").settle(producerSettings(orders))) })
		want(t, c.status(endOf(check.TransactionId, pb.TransactionResolution_COMMIT)), pb.Code_OK)
		c.receive(simple("g"), "m")
	})
}
