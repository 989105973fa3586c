package goclient

import (
	"context"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

func TestRequestAndReply(t *testing.T) {
	r := start(t, nil)
	requester, responder := r.producer(), r.producer(producer.WithQueueSelector(producer.NewRoundRobinQueueSelector()))
	// The client then knows the route, and sends no heartbeat before its request.
	r.send(requester, message(0, "ignored"))
	replied := make(chan error, 2)
	r.pusher("responders", everything, func(_ context.Context, request *primitive.MessageExt) consumer.ConsumeResult {
		if string(request.Body) != "ignored" {
			reply, err := consumer.CreateReplyMessage(request, nil)
			if err == nil {
				reply.Body = append([]byte("re: "), request.Body...)
				_, err = responder.SendSync(t.Context(), reply)
			}
			replied <- err
		}
		return consumer.ConsumeSuccess
	})

	answer, err := requester.Request(t.Context(), patience, message(0, "sync"))
	r.ok(err)
	r.equal("the reply", string(answer.Body), "re: sync")
	r.ok(<-replied)

	answers := make(chan *primitive.Message, 2) // the client calls back twice
	r.ok(requester.RequestAsync(t.Context(), patience, func(_ context.Context, m *primitive.Message, _ error) { answers <- m }, message(0, "async")))
	r.await("the reply", func() bool { return len(answers) > 0 })
	r.equal("the reply", string((<-answers).Body), "re: async")
	r.ok(<-replied)

	_, err = requester.Request(t.Context(), 100*time.Millisecond, message(0, "ignored"))
	r.refused(err, "wait reply message timeout")
}
