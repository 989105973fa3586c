package example

import (
	"context"
	"testing"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"

	"github.com/silo/silo"
	"github.com/silo/silo/broker"
)

func TestAFailedOrderComesAgain(t *testing.T) {
	b, err := broker.Start(t.Context(), broker.Config{
		Dir: t.TempDir(),
		// A consumer does not start without its topic, and takes over half a minute
		// to find its group's retry topic if that is made later.
		Topics: []string{"orders", "%RETRY%billing:1"},
		// With one delay level, every retry takes this long, and not 10 seconds or more.
		Store: &silo.Options{DelayLevels: []time.Duration{10 * time.Millisecond}},
	})
	must(t, err)
	t.Cleanup(func() { must(t, b.Close()) }) // after the clients, which are added later

	// Give every client a resolver: the default one asks a host on the internet.
	// Clients of one instance name share their routes, so each test needs its own.
	resolver, instance := primitive.NewPassthroughResolver([]string{b.NamesrvAddr()}), t.Name()+b.Addr()
	rlog.SetLogLevel("error")

	sender, err := rocketmq.NewProducer(producer.WithNsResolver(resolver), producer.WithInstanceName(instance))
	must(t, err)
	must(t, sender.Start())
	t.Cleanup(func() { must(t, sender.Shutdown()) })
	_, err = sender.SendSync(t.Context(), primitive.NewMessage("orders", []byte("two teas")))
	must(t, err)

	billing, err := rocketmq.NewPushConsumer(consumer.WithNsResolver(resolver), consumer.WithInstance(instance),
		consumer.WithGroupName("billing"), consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset))
	must(t, err)
	billed := make(chan string, 1)
	must(t, billing.Subscribe("orders", consumer.MessageSelector{}, func(_ context.Context, orders ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		if orders[0].ReconsumeTimes == 0 {
			return consumer.ConsumeRetryLater, nil
		}
		billed <- string(orders[0].Body)
		return consumer.ConsumeSuccess, nil
	}))
	must(t, billing.Start())
	t.Cleanup(func() { must(t, billing.Shutdown()) })

	select {
	case order := <-billed:
		if order != "two teas" {
			t.Errorf("billed %q, want two teas", order)
		}
	case <-time.After(time.Minute):
		t.Fatal("the order did not come again")
	}
	// The test can look into the store, too.
	if retries := b.Store().Range(silo.Queue{Topic: "%RETRY%billing"}).Max; retries != 1 {
		t.Errorf("the order was sent back %d times, want once", retries)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
