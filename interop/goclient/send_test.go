package goclient

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

func TestSyncSendKeepsEveryField(t *testing.T) {
	r := start(t, nil)
	p := r.producer()
	r.send(p, message(2, "first"))
	m := message(2, "second\x00\xff").WithTag("已付").WithKeys([]string{"k1", "k2"})
	m.WithProperty("città", "Zürich")
	m.Flag = 7
	result := r.send(p, m)
	r.equal("the receipt's place", []int64{int64(result.MessageQueue.QueueId), result.QueueOffset}, []int64{2, 1})

	got := r.read(queue(topic, 2), 2)[1]
	r.equal("the message",
		[]any{got.Topic, got.Body, got.GetTags(), got.GetKeys(), got.GetProperty("città"), got.Flag, got.MsgId, got.OffsetMsgId, got.StoreHost},
		[]any{topic, m.Body, "已付", "k1 k2", "Zürich", m.Flag, result.MsgID, result.OffsetMsgID, r.server.BrokerAddr})
}

func TestAsyncSendsAreStoredWhereTheirReceiptsSay(t *testing.T) {
	r := start(t, nil)
	p := r.producer()
	results := make([]*primitive.SendResult, 200)
	var answered sync.WaitGroup
	for i := range results {
		answered.Add(1)
		r.ok(p.SendAsync(t.Context(), func(_ context.Context, result *primitive.SendResult, err error) {
			defer answered.Done()
			if results[i] = result; err != nil {
				t.Error(err)
			}
		}, message(0, strconv.Itoa(i))))
	}
	answered.Wait()
	stored := bodies(r.read(queue(topic, 0), len(results)))
	for i, result := range results {
		r.equal("the answer", []any{result.Status, stored[result.QueueOffset]}, []any{primitive.SendOK, strconv.Itoa(i)})
	}
}

func TestOneWaySendsKeepTheirOrder(t *testing.T) {
	r := start(t, nil)
	p := r.producer()
	var sent []string
	for i := range 200 {
		sent = append(sent, strconv.Itoa(i))
		r.ok(p.SendOneWay(t.Context(), message(0, sent[i])))
	}
	r.send(p, message(0, "last"))
	r.equal("the queue", bodies(r.read(queue(topic, 0), 201)), append(sent, "last"))
}

func TestBatch(t *testing.T) {
	r := start(t, nil)
	result := r.send(r.producer(), message(1, "a").WithTag("x"), message(1, "b").WithTag("y"), message(1, "c"))
	var got, ids []string
	for _, m := range r.read(queue(topic, 1), 3) {
		got, ids = append(got, string(m.Body)+m.GetTags()), append(ids, m.OffsetMsgId)
	}
	r.equal("bodies and tags", got, []string{"ax", "by", "c"})
	r.equal("the receipt's ids", result.OffsetMsgID, strings.Join(ids, ","))
}

func TestCompressedSend(t *testing.T) {
	r := start(t, nil)
	body := strings.Repeat("the same again ", 100_000)
	r.send(r.producer(), message(0, body))
	got := r.read(queue(topic, 0), 1)[0]
	if string(got.Body) != body || int(got.StoreSize) > len(body)/10 {
		t.Errorf("%d bytes came back as %d, from a record of %d", len(body), len(got.Body), got.StoreSize)
	}
}

func TestDelayedSend(t *testing.T) {
	r := start(t, map[string]string{"messageDelayLevel": "1s 2s"})
	p, c := r.producer(), r.pusher("group", everything, accept)
	r.send(p, message(3, "2").WithDelayTimeLevel(2))
	r.send(p, message(3, "1").WithDelayTimeLevel(1))
	r.receives(c, "1", "2")
	for _, m := range c.messages() {
		waited := time.Duration(m.StoreTimestamp-m.BornTimestamp) * time.Millisecond
		if delay := time.Duration(m.Body[0]-'0') * time.Second; waited < delay || m.Queue.QueueId != 3 {
			t.Errorf("a message for queue 3, delayed by %v, reached queue %d after %v", delay, m.Queue.QueueId, waited)
		}
	}
}

func TestTimedSendsOutlastAKillAndAreNotEarly(t *testing.T) {
	r := start(t, nil)
	p, due := r.producer(), time.Now().Add(2*time.Second).Truncate(time.Millisecond)
	r.send(p, message(3, "later").WithDelayTimestamp(due.Add(time.Hour)))
	r.equal("the receipt's queue", r.send(p, message(3, "at a time").WithDelayTimestamp(due)).MessageQueue.QueueId, 3)
	after := message(3, "after a delay")
	after.WithProperty("TIMER_DELAY_SEC", "2")
	r.send(p, after)
	r.server.Kill()
	r.again()

	c := r.pusher("group", everything, accept)
	r.receives(c, "at a time", "after a delay")
	for _, m := range c.messages() {
		if early := due.Sub(time.UnixMilli(m.StoreTimestamp)); early > 0 || m.Queue.QueueId != 3 {
			t.Errorf("a message for queue 3 reached queue %d, %v before its time", m.Queue.QueueId, early)
		}
	}
}

func TestSendCreatesItsTopic(t *testing.T) {
	r := start(t, nil)
	p := r.producer(producer.WithQueueSelector(producer.NewRoundRobinQueueSelector()))
	result := r.send(p, primitive.NewMessage("fresh", []byte("a")))
	all, err := r.admin().FetchPublishMessageQueues(t.Context(), "fresh")
	r.ok(err)
	r.equal("the number of queues", len(all), 4) // as the client asks; the template has 8
	r.equal("the queue", bodies(r.read(result.MessageQueue, 1)), []string{"a"})
}

func TestSendCreatesNoTopicIfThatIsOff(t *testing.T) {
	r := start(t, map[string]string{"autoCreateTopicEnable": "false"})
	_, err := r.producer().SendSync(t.Context(), primitive.NewMessage("fresh", []byte("a")))
	r.refused(err, "route info not found")
}

func TestUnservedSendsAreRefusedAndNotStored(t *testing.T) {
	r := start(t, nil)
	p := r.producer()
	_, err := p.SendSync(t.Context(), message(0, "far").WithDelayTimestamp(time.Now().Add(4*24*time.Hour)))
	r.refused(err, "raise timerMaxDelaySec")
	_, err = p.SendSync(t.Context(), message(0, "plain"), message(0, "timed").WithDelayTimestamp(time.Now().Add(time.Hour)))
	r.refused(err, "a batch can't be timed")

	r.equal("the next offset", r.send(p, message(0, "plain")).QueueOffset, int64(0))
}

// ledger decides each transaction by its body: "at once/when asked".
type ledger struct {
	mu    sync.Mutex
	asked map[string]bool
}

var outcomes = map[string]primitive.LocalTransactionState{
	"commit": primitive.CommitMessageState, "rollback": primitive.RollbackMessageState, "unknown": primitive.UnkonwnState,
}

func (*ledger) ExecuteLocalTransaction(m *primitive.Message) primitive.LocalTransactionState {
	first, _, _ := strings.Cut(string(m.Body), "/")
	return outcomes[first]
}

func (l *ledger) CheckLocalTransaction(m *primitive.MessageExt) primitive.LocalTransactionState {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.asked[fmt.Sprint(m.Topic, " ", string(m.Body))] = true
	_, second, _ := strings.Cut(string(m.Body), "/")
	return outcomes[second]
}

func (l *ledger) wasAsked(body string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.asked[topic+" "+body]
}

func (r *rig) transact(all ...string) *ledger {
	l := &ledger{asked: map[string]bool{}}
	p, err := rocketmq.NewTransactionProducer(l, r.producerOptions()...)
	r.ok(err)
	r.run(p)
	for _, body := range all {
		result, err := p.SendMessageInTransaction(r.Context(), primitive.NewMessage(topic, []byte(body)))
		r.ok(err)
		r.equal("the send's status", result.Status, primitive.SendOK)
	}
	return l
}

var quickChecks = map[string]string{"transactionTimeOut": "500", "transactionCheckInterval": "300", "transactionCheckMax": "1000"}

func TestTransactions(t *testing.T) {
	r := start(t, quickChecks)
	c := r.pusher("group", everything, accept)
	l := r.transact("rollback/rollback", "unknown/unknown", "unknown/rollback", "commit/commit", "unknown/commit")
	r.await("the check-backs", func() bool { return l.wasAsked("unknown/unknown") && l.wasAsked("unknown/rollback") })
	r.receives(c, "commit/commit", "unknown/commit")
}

func TestAnotherProducerSettlesATransactionAfterAKill(t *testing.T) {
	r := start(t, quickChecks)
	gone, err := rocketmq.NewTransactionProducer(&ledger{asked: map[string]bool{}}, r.producerOptions()...)
	r.ok(err)
	r.ok(gone.Start())
	_, err = gone.SendMessageInTransaction(t.Context(), primitive.NewMessage(topic, []byte("unknown/commit")))
	r.ok(err)
	r.server.Kill()
	r.ok(gone.Shutdown())
	r.again()

	r.transact("commit/commit")
	r.receives(r.pusher("group", everything, accept), "unknown/commit", "commit/commit")
}
