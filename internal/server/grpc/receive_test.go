package grpc

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/catalog"
	pb "github.com/silo/silo/internal/server/grpc/rocketmqpb"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
)

func dueIn(d time.Duration) change {
	return func(s *pb.SystemProperties) { s.DeliveryTimestamp = timestamppb.New(time.Now().Add(d)) }
}

func wantAttempt(t *testing.T, m *pb.Message, attempt int32) {
	t.Helper()
	st.WantEqual(t, "the attempt", m.SystemProperties.GetDeliveryAttempt(), attempt)
}

func TestAnAckIsFinal(t *testing.T) {
	inRig(t, coretest.Setup{}, func(t *testing.T, r *rig) {
		c := r.dial("c")
		c.send(message("done"), message("open"))
		got := c.receive(simple("g"), "done", "open")
		c.ack("g", got[0])
		c.ack("g", got[0]) // the response to the first may have been lost

		c = r.restart().dial("c")
		time.Sleep(time.Minute)
		c.ack("g", c.receive(simple("g"), "open")[0])
		time.Sleep(time.Minute)
		c.receive(simple("g"))
	})
}

func TestAnAckHasAResultForEachEntry(t *testing.T) {
	inRig(t, coretest.Setup{}, func(t *testing.T, r *rig) {
		c := r.dial("c")
		c.send(message("late"))
		late := c.receive(simple("g"), "late")[0]
		time.Sleep(31 * time.Second)
		again := c.receive(simple("g"), "late")[0]
		wantAttempt(t, again, 2)

		reply := ask[pb.AckMessageResponse](c, ackOf("g", "nonsense", handleOf(late), handleOf(again)))
		want(t, reply.Status, pb.Code_MULTIPLE_RESULTS)
		want(t, reply.Entries[0].Status, pb.Code_INVALID_RECEIPT_HANDLE, "nonsense")
		want(t, reply.Entries[1].Status, pb.Code_INVALID_RECEIPT_HANDLE)
		wantProto(t, "the last entry", reply.Entries[2], &pb.AckMessageResultEntry{MessageId: "id", ReceiptHandle: handleOf(again), Status: statusOK})
		want(t, c.status(ackOf("g", "nonsense")), pb.Code_INVALID_RECEIPT_HANDLE, "nonsense")
	})
}

func TestAWaitingReceiveWakesForWhateverBecomesDeliverable(t *testing.T) {
	inRig(t, coretest.Setup{}, func(t *testing.T, r *rig) {
		c := r.dial("c")
		r.updateGroup("g", func(g *catalog.Group) { g.Ordered = true })
		wakes := func(within time.Duration, body string, cause func()) (m *pb.Message) {
			t.Helper()
			receive := c.beginReceive(waiting(simple("g")))
			wantTook(t, 0, within, func() { cause(); m = receive.want(body)[0] })
			return m
		}
		const soon = 100 * time.Millisecond
		c.ack("g", wakes(soon, "sent", func() { c.send(message("sent")) }))
		c.ack("g", wakes(soon, "classic", func() { r.sendClassic(engine.Message{Body: []byte("classic")}) }))
		c.ack("g", wakes(4*time.Second, "timed", func() { c.send(message("timed", dueIn(3*time.Second))) }))
		half := c.send(message("committed", transactional))
		c.ack("g", wakes(soon, "committed", func() { c.status(endOf(half.TransactionId, pb.TransactionResolution_COMMIT)) }))

		first := wakes(soon, "first", func() { c.send(message("first", inGroup("k")), message("second", inGroup("k"))) })
		first = wakes(2*time.Second+soon, "first", func() { c.status(changeOf(handleOf(first), 2*time.Second)) })
		second := wakes(soon, "second", func() { c.ack("g", first) })
		c.send(message("third", inGroup("k")))
		wakes(soon, "third", func() { c.status(forwardOf(handleOf(second))) })
	})
}

func TestAReceiveScansPastWhatItFiltersOut(t *testing.T) {
	inRig(t, coretest.Setup{}, func(t *testing.T, r *rig) {
		c := r.dial("c")
		var others []*pb.Message
		for range 1000 {
			others = append(others, message("other", tagged("Aa"), inGroup("k"))) // its hash is that of BB
		}
		for range 3 {
			c.send(others...)
		}
		wanted := message("wanted", tagged("BB"), inGroup("k"))
		wanted.UserProperties = map[string]string{"size": "7"}
		c.send(wanted)
		for group, expression := range map[string]*pb.FilterExpression{
			"tags": {Type: pb.FilterType_TAG, Expression: "BB || C"}, "sql": {Type: pb.FilterType_SQL, Expression: "size > 5"},
		} {
			request := simple(group)
			request.FilterExpression = expression
			c.receive(request, "wanted")
		}
	})
}

func TestAReceiveAnswersBeforeItsDeadline(t *testing.T) {
	inRig(t, coretest.Setup{}, func(t *testing.T, r *rig) {
		for _, test := range []struct {
			poll           *durationpb.Duration
			deadline, took time.Duration
		}{
			{durationpb.New(5 * time.Second), 8 * time.Second, 5 * time.Second},
			{durationpb.New(30 * time.Second), 33 * time.Second, 20 * time.Second},
			{durationpb.New(10 * time.Second), 10 * time.Second, 9 * time.Second},
			{durationpb.New(10 * time.Second), 300 * time.Millisecond, 200 * time.Millisecond},
			{durationpb.New(0), time.Second, 0},
			{nil, 3 * time.Second, 2 * time.Second},
		} {
			c, request := r.dial("c"), simple("g")
			ctx, cancel := context.WithTimeout(c.ctx, test.deadline)
			c.ctx, request.LongPollingTimeout = ctx, test.poll
			wantTook(t, test.took, test.took+10*time.Millisecond, func() { c.receive(request) })
			cancel()
		}
	})
}

func TestACancelledReceiveHidesNothing(t *testing.T) {
	inRig(t, coretest.Setup{}, func(t *testing.T, r *rig) {
		c := r.dial("c")
		cancelled := func() (client, func()) {
			other := c
			ctx, cancel := context.WithCancel(c.ctx)
			other.ctx = ctx
			return other, func() { cancel(); synctest.Wait() }
		}
		other, cancel := cancelled()
		other.beginReceive(waiting(simple("g")))
		cancel()
		c.send(message("m"))
		c.ack("g", c.receive(simple("g"), "m")[0])

		// The client reads nothing, so the response is stuck when it gives up.
		large := strings.Repeat("x", 80<<10)
		c.send(message(large), message(large), message(large))
		other, cancel = cancelled()
		other.beginReceive(push())
		cancel()
		wantAttempt(t, c.receive(simple("g"), large, large, large)[0], 1)
	})
}

func TestAReceiveWhoseResponseWasLostCanBeRepeated(t *testing.T) {
	inRig(t, coretest.Setup{}, func(t *testing.T, r *rig) {
		c, request := r.dial("c"), push()
		request.AttemptId = new("attempt")
		c.send(message("m"))
		c.receive(request, "m")
		c.receive(push())
		c.ack("g", c.receive(request, "m")[0])
	})
}

func TestALeaseIsRenewedUntilItsClientLeaves(t *testing.T) {
	for name, leave := range map[string]func(client){
		"by its notice":     func(c client) { want(c.t, c.status(&pb.NotifyClientTerminationRequest{}), pb.Code_OK) },
		"by its connection": func(c client) { st.Must(c.t, c.conn.Close()) },
		"by its silence":    func(client) { time.Sleep(sessionTimeout) },
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, coretest.Setup{}, func(t *testing.T, r *rig) {
				c := r.dial("c")
				c.send(message("acked"), message("left"))
				got := c.receive(push(), "acked", "left")
				for range 3 {
					time.Sleep(100 * time.Second)
					want(t, c.status(heartbeatOf("g")), pb.Code_OK)
				}
				r.dial("other").receive(simple("g"))
				c.ack("g", got[0])

				leave(c)
				wantTook(t, 0, 2*time.Second, func() { r.dial("other").receive(waiting(simple("g")), "left") })
			})
		})
	}
}

func TestAChangeOfTheInvisibleDuration(t *testing.T) {
	inRig(t, coretest.Setup{}, func(t *testing.T, r *rig) {
		c := r.dial("c")
		c.send(message("m"))
		old := handleOf(c.receive(simple("g"), "m")[0])
		time.Sleep(time.Second)
		extended := ask[pb.ChangeInvisibleDurationResponse](c, changeOf(old, time.Minute))
		want(t, extended.Status, pb.Code_OK)
		st.WantEqual(t, "the fields of the handles", []int{len(strings.Fields(old)), len(strings.Fields(extended.ReceiptHandle))}, []int{9, 9})
		time.Sleep(40 * time.Second)
		c.receive(simple("g"))

		refused := ask[pb.ChangeInvisibleDurationResponse](c, changeOf(extended.ReceiptHandle, 13*time.Hour))
		want(t, refused.Status, pb.Code_ILLEGAL_INVISIBLE_TIME, "12h")
		suspend := changeOf(refused.ReceiptHandle, 0)
		suspend.Suspend = new(true)
		want(t, c.status(suspend), pb.Code_OK)
		again := c.receive(simple("g"), "m")[0]
		wantAttempt(t, again, 1)
		want(t, c.status(changeOf(handleOf(again), 0)), pb.Code_OK)
		wantAttempt(t, c.receive(simple("g"), "m")[0], 2)
	})
}

func TestRetriesAndDeadLettersShowTheirOriginal(t *testing.T) {
	inRig(t, coretest.Setup{}, func(t *testing.T, r *rig) {
		c := r.dial("c")
		r.updateGroup("g", func(g *catalog.Group) { g.MaxRetries = 2 })
		_, err := engine.Of(r.Store).Submit(t.Context(), engine.Message{Queue: record.Queue(st.Orders), Body: []byte("m"), Tag: "t"}) // it has no unique key
		st.Must(t, err)
		first := c.receive(simple("g"), "m")[0]
		id := first.SystemProperties.MessageId
		for m, attempt := first, int32(1); ; attempt++ {
			wantAttempt(t, m, attempt)
			system := m.SystemProperties
			st.WantEqual(t, "the retry", []any{m.Topic.Name, system.MessageId, system.GetTag(), system.MessageType, system.DeliveryTimestamp == nil, len(m.UserProperties)},
				[]any{"orders", id, "t", pb.MessageType_NORMAL, true, 0})
			want(t, c.status(changeOf(handleOf(m), time.Minute)), pb.Code_OK)
			time.Sleep(time.Minute + time.Second)
			if attempt == 3 {
				break
			}
			m = c.receive(simple("g"), "m")[0]
		}
		c.receive(simple("g"))

		request := simple("undertaker")
		request.MessageQueue.Topic = named("%DLQ%g")
		dead := c.receive(request, "m")[0]
		st.WantEqual(t, "the topic", dead.Topic.Name, "%DLQ%g")
		wantProto(t, "the origin", dead.SystemProperties.DeadLetterQueue, &pb.DeadLetterQueue{Topic: "orders", MessageId: id})
	})
}

func TestForwardingAMessageWhoseLeaseHasEnded(t *testing.T) {
	inRig(t, coretest.Setup{}, func(t *testing.T, r *rig) {
		c := r.dial("c")
		c.send(message("m"))
		handle := handleOf(c.receive(simple("g"), "m")[0])
		time.Sleep(time.Minute)
		again := c.receive(simple("g"), "m")[0]
		want(t, c.status(forwardOf(handle)), pb.Code_INVALID_RECEIPT_HANDLE)

		pusher := r.dial("pusher")
		want(t, pusher.status(heartbeatOf("g")), pb.Code_OK)
		want(t, pusher.status(forwardOf(handle)), pb.Code_OK)
		st.WantEqual(t, "the dead letters", len(r.stored("%DLQ%g")), 0)
		want(t, c.status(forwardOf(handleOf(again))), pb.Code_OK)
		st.WantEqual(t, "the dead letters", len(r.stored("%DLQ%g")), 1)
	})
}

func TestAStoppingBrokerAnswersWaitingReceives(t *testing.T) {
	inRig(t, coretest.Setup{}, func(t *testing.T, r *rig) {
		c := r.dial("c")
		c.settle(consumerSettings("g"))
		receive := c.beginReceive(waiting(push()))
		wantTook(t, 0, time.Second, r.server.Close)
		receive.want()
	})
}
