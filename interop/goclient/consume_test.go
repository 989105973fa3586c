package goclient

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/silo/silo/internal/server/remoting/wire"
)

// committed returns the sum of the offsets that the broker has for a group.
func (r *rig) committed(group string) (sum int) {
	client := wire.NewServer(wire.Config{})
	defer client.Close()
	peer, err := client.Dial(r.Context(), r.server.BrokerAddr, nil)
	r.ok(err)
	for id := range queues {
		answer, err := peer.Ask(r.Context(), wire.Command{Code: wire.QueryOffset, Fields: wire.Fields{
			wire.Text("consumerGroup", group), wire.Text("topic", topic), wire.Int("queueId", id),
		}})
		r.ok(err)
		offset, _ := strconv.Atoi(answer.Fields.Get("offset")) // 0 if there is none
		sum += offset
	}
	return sum
}

// share wraps the default allocation strategy, and records how many queues it last
// assigned.
type share struct{ atomic.Int64 }

func (s *share) option() consumer.Option {
	return consumer.WithStrategy(func(group, id string, all []*primitive.MessageQueue, ids []string) []*primitive.MessageQueue {
		own := consumer.AllocateByAveragely(group, id, all, ids)
		if len(all) > 0 && all[0].Topic == topic {
			s.Store(int64(len(own)))
		}
		return own
	})
}

func TestClusteringDividesQueuesAsMembersComeAndGo(t *testing.T) {
	r := start(t, nil)
	p := r.producer()
	var firstShare, secondShare share
	first := r.pusher("group", everything, accept, firstShare.option())
	r.await("one member to have all queues", func() bool { return firstShare.Load() == queues })
	second := r.pusher("group", everything, accept, secondShare.option())
	r.await("each member to have half", func() bool { return firstShare.Load() == queues/2 && secondShare.Load() == queues/2 })

	// Delivery is at least once: a member may still have a pull out on a queue that it has lost.
	hasAll := func(sent []string, got ...*primitive.MessageExt) bool {
		return !slices.ContainsFunc(sent, func(body string) bool { return !slices.Contains(bodies(got), body) })
	}
	sent := r.spread(p, "both", 40)
	r.await("the two to consume everything", func() bool {
		a, b := first.messages(), second.messages()
		return len(a) >= 20 && len(b) >= 20 && hasAll(sent, append(a, b...)...)
	})

	r.ok(second.Shutdown())
	sent = r.spread(p, "alone", 40)
	r.await("the first to take over", func() bool { return hasAll(sent, first.messages()...) })
}

func TestBroadcastingGivesEachMemberEverything(t *testing.T) {
	r := start(t, nil)
	model := consumer.WithConsumerModel(consumer.BroadCasting)
	first, second := r.pusher("group", everything, accept, model), r.pusher("group", everything, accept, model)
	sent := r.spread(r.producer(), "m", 40)
	r.receives(first, sent...)
	r.receives(second, sent...)
}

func TestOrderlyConsumerHoldsItsQueues(t *testing.T) {
	r := start(t, nil)
	p := r.producer()
	// Both claim every queue, so only the broker's locks keep them apart.
	options := []consumer.Option{consumer.WithConsumerOrder(true), owning(0, 1, 2, 3)}
	holder := r.pusher("group", everything, accept, options...)
	sent := r.spread(p, "a", 100)
	r.receives(holder, sent...)
	rival := r.pusher("group", everything, accept, options...)
	r.receives(holder, append(sent, r.spread(p, "b", 100)...)...)
	var next [queues]int64
	for _, m := range holder.messages() {
		r.equal("the offset consumed next", m.QueueOffset, next[m.Queue.QueueId])
		next[m.Queue.QueueId]++
	}
	r.equal("what the rival consumed", len(rival.messages()), 0)

	r.ok(holder.Shutdown())
	r.send(p, message(0, "after"))
	r.await("the rival to take over", func() bool { return slices.Contains(bodies(rival.messages()), "after") })
}

// owning gives a member those queues of the topic, whoever else is in its group.
func owning(ids ...int) consumer.Option {
	return consumer.WithStrategy(func(_, _ string, all []*primitive.MessageQueue, _ []string) []*primitive.MessageQueue {
		return slices.DeleteFunc(slices.Clone(all), func(q *primitive.MessageQueue) bool { return q.Topic != topic || !slices.Contains(ids, q.QueueId) })
	})
}

func TestTagFilters(t *testing.T) {
	r := start(t, nil)
	p := r.producer()
	selector := consumer.MessageSelector{Type: consumer.TAG, Expression: "Aa || 已付||📦"}
	early := r.pusher("early", selector, accept)
	// BB has the hash of Aa.
	for _, tag := range []string{"other", "Aa", "BB", "", "已付", "未付", "📦"} {
		r.send(p, message(0, "tag "+tag).WithTag(tag))
	}
	want := []string{"tag Aa", "tag 已付", "tag 📦"}
	r.receives(early, want...)
	r.receives(r.pusher("late", selector, accept), want...)

	// The client filters again, so only a pull for one message shows that the broker does.
	result, err := r.puller("pullers", topic, consumer.MessageSelector{Type: consumer.TAG, Expression: "已付"}).PullFrom(t.Context(), queue(topic, 0), 0, 1)
	r.ok(err)
	r.equal("the first match", bodies(result.GetMessageExts()), []string{"tag 已付"})
}

func TestSQLFilters(t *testing.T) {
	r := start(t, nil)
	p := r.producer()
	for _, price := range []string{"5", "50", "much", "500"} {
		m := message(0, price)
		m.WithProperty("price", price)
		r.send(p, m)
	}
	selector := consumer.MessageSelector{Type: consumer.SQL92, Expression: "price > 9"}
	r.receives(r.pusher("group", selector, accept), "50", "500")
	result, err := r.puller("pullers", topic, selector).PullFrom(t.Context(), queue(topic, 0), 0, 32)
	r.ok(err)
	r.equal("the messages pulled", bodies(result.GetMessageExts()), []string{"50", "500"})

	selector.Expression = "price != 9"
	c := r.pusher("mistaken", selector, accept)
	r.await("the push consumer to log the refusal", func() bool { return clientLog.has("write <> for !=") })
	r.equal("what it consumed", len(c.messages()), 0)
}

func TestGroupResumesAfterARestart(t *testing.T) {
	r := start(t, nil)
	c := r.pusher("group", everything, accept)
	r.receives(c, r.spread(r.producer(), "old", 40)...)
	r.await("the client to record its offsets", func() bool { return c.GetOffsetDiffMap()[topic] == 0 })
	r.ok(c.Shutdown())
	r.await("the offsets", func() bool { return r.committed("group") == 40 })
	r.ok(r.server.Stop())
	r.again()

	sent := r.spread(r.producer(), "new", 8)
	r.receives(r.pusher("group", everything, accept), sent...)
}

func TestPullConsumerPolls(t *testing.T) {
	r := start(t, nil)
	sent := r.spread(r.producer(), "m", 40)
	c, err := rocketmq.NewPullConsumer(r.consumerOptions("group")...)
	r.ok(err)
	r.ok(c.Subscribe(topic, everything))
	r.run(c)
	var got []string
	r.await("all messages", func() bool {
		batch, err := c.Poll(t.Context(), time.Second)
		if !errors.Is(err, consumer.ErrNoNewMsg) {
			r.ok(err)
			got = append(got, bodies(batch.GetMsgList())...)
			c.ACK(t.Context(), batch, consumer.ConsumeSuccess)
		}
		return len(got) >= len(sent)
	})
	r.equal("the messages polled", sorted(got), sorted(sent))
	r.ok(c.PersistOffset(t.Context(), topic))
	r.await("the offsets", func() bool { return r.committed("group") == len(sent) })
}

func TestPullConsumerSeeksAndWaits(t *testing.T) {
	r := start(t, nil)
	p, c, q := r.producer(), r.puller("group", topic, everything), queue(topic, 0)
	r.send(p, message(0, "before"))
	time.Sleep(5 * time.Millisecond)
	between := time.Now().UnixMilli()
	r.send(p, message(0, "after"))
	offset, err := c.OffsetForTimestamp(q, between)
	r.ok(err)
	r.equal("the offset by time", offset, int64(1))

	result, err := c.PullFrom(t.Context(), q, 99, 1)
	r.ok(err)
	r.equal("a pull past the end", []any{result.Status, result.MaxOffset}, []any{primitive.PullOffsetIllegal, int64(2)})

	time.AfterFunc(300*time.Millisecond, func() { _ = p.SendOneWay(t.Context(), message(0, "awaited")) })
	result, err = c.PullFrom(t.Context(), q, 2, 1)
	r.ok(err)
	r.equal("a pull at the end", bodies(result.GetMessageExts()), []string{"awaited"})
}

func TestRetriesEndInDeadLetters(t *testing.T) {
	r := start(t, map[string]string{"messageDelayLevel": "1s 1s 1s 1s"})
	c := r.pusher("group", everything, func(ctx context.Context, m *primitive.MessageExt) consumer.ConsumeResult {
		if string(m.Body) == "flaky" && m.ReconsumeTimes > 0 {
			return consumer.ConsumeSuccess
		} else if own, _ := primitive.GetConcurrentlyCtx(ctx); string(m.Body) == "hopeless" {
			own.DelayLevelWhenNextConsume = -1
		}
		return consumer.ConsumeRetryLater
	}, consumer.WithMaxReconsumeTimes(2))
	r.refresh(c) // for the retry topic, which its first heartbeat has made
	p := r.producer()
	poison := r.send(p, message(0, "poison"))
	r.send(p, message(1, "flaky"))
	r.send(p, message(2, "hopeless"))
	r.receives(c, "poison", "poison", "poison", "flaky", "flaky", "hopeless")
	var counts []int32
	for _, m := range c.messages() {
		if m.MsgId == poison.MsgID && m.Topic == topic {
			counts = append(counts, m.ReconsumeTimes)
		}
	}
	r.equal("the counts of one message's deliveries", counts, []int32{0, 1, 2})
	r.equal("the dead letters", sorted(bodies(r.deadLetters("group", 2))), []string{"hopeless", "poison"})
}

func (r *rig) deadLetters(group string, n int) []*primitive.MessageExt {
	a, name := r.admin(), "%DLQ%"+group
	r.await("the topic of dead letters", func() bool {
		list, err := a.FetchAllTopicList(r.Context())
		return err == nil && slices.Contains(list.TopicList, name)
	})
	// A pull waits for the last of them.
	_, err := r.puller("undertakers", name, everything).PullFrom(r.Context(), queue(name, 0), int64(n-1), 1)
	r.ok(err)
	return r.read(queue(name, 0), n)
}

func TestOrderlyConsumerGivesUpOnAMessage(t *testing.T) {
	r := start(t, map[string]string{"messageDelayLevel": "1s"})
	c := r.pusher("group", everything, func(_ context.Context, m *primitive.MessageExt) consumer.ConsumeResult {
		if string(m.Body) == "poison" {
			return consumer.SuspendCurrentQueueAMoment
		}
		return consumer.ConsumeSuccess
	}, consumer.WithConsumerOrder(true), consumer.WithMaxReconsumeTimes(1), consumer.WithSuspendCurrentQueueTimeMillis(10*time.Millisecond))
	p := r.producer()
	r.send(p, message(0, "poison"))
	r.send(p, message(0, "next"))
	r.await("the next message", func() bool { return slices.Contains(bodies(c.messages()), "next") })
	r.equal("the dead letters", bodies(r.deadLetters("group", 1)), []string{"poison"})
}
