package goclient

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/google/go-cmp/cmp"

	"github.com/silo/silo/interop/siloserve"
)

const (
	// topic exists in every rig, with that many queues.
	topic  = "orders"
	queues = 4
	// patience outlasts the client's slowest timers, of 30 seconds, even two in a row.
	patience = 80 * time.Second
)

// rig is a server of one test's own, and makes clients for it.
type rig struct {
	*testing.T
	server      *siloserve.Server
	credentials primitive.Credentials
	tls         bool
}

func start(t *testing.T, settings map[string]string, flags ...string) *rig {
	t.Parallel()
	return startAlone(t, settings, flags...)
}

// startAlone is for tests of TLS, which the client turns on for its whole process.
func startAlone(t *testing.T, settings map[string]string, flags ...string) *rig {
	all := map[string]string{"flushDiskType": "SYNC_FLUSH", "mappedFileSizeCommitLog": "8388608", "maxHashSlotNum": "1000", "maxIndexNum": "100000"}
	maps.Copy(all, settings)
	server, err := siloserve.Start(context.Background(), siloserve.Config{
		Dir: t.TempDir(), Settings: all, Flags: append(flags, "--topic", fmt.Sprint(topic, ":", queues)), Log: t.Output(),
	})
	r := &rig{T: t, server: server}
	r.ok(err)
	t.Cleanup(func() {
		if err := r.server.Stop(); err != nil {
			t.Errorf("stopping the server: %v", err)
		}
	})
	return r
}

// again starts a server in place of the one that has ended.
func (r *rig) again() {
	server, err := r.server.Again(context.Background())
	r.ok(err)
	r.server = server
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) refused(err error, reason string) {
	r.Helper()
	if err == nil || !strings.Contains(err.Error(), reason) {
		r.Errorf("got %v, want a refusal with %q", err, reason)
	}
}

func (r *rig) equal(what string, got, want any) {
	r.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		r.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func (r *rig) await(what string, done func() bool) {
	r.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("waited %v for %s", patience, what)
		}
	}
}

// resolver must be given to every client, which otherwise asks a host on the internet.
func (r *rig) resolver() primitive.NsResolver {
	return primitive.NewPassthroughResolver([]string{r.server.NamesrvAddr})
}

var instances atomic.Int64

// instance returns a new name. Clients of one name would share their id and connections.
func instance() string { return fmt.Sprint("client-", instances.Add(1)) }

func (r *rig) producerOptions(more ...producer.Option) []producer.Option {
	return append([]producer.Option{
		producer.WithNsResolver(r.resolver()), producer.WithInstanceName(instance()), producer.WithGroupName("senders"),
		producer.WithCredentials(r.credentials), producer.WithTls(r.tls), producer.WithRetry(0), producer.WithSendMsgTimeout(patience),
	}, more...)
}

func (r *rig) consumerOptions(group string, more ...consumer.Option) []consumer.Option {
	return append([]consumer.Option{
		consumer.WithNsResolver(r.resolver()), consumer.WithInstance(instance()), consumer.WithGroupName(group),
		consumer.WithCredentials(r.credentials), consumer.WithTls(r.tls), consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset),
	}, more...)
}

func (r *rig) run(client interface {
	Start() error
	Shutdown() error
}) {
	r.Helper()
	r.ok(client.Start())
	r.Cleanup(func() { _ = client.Shutdown() })
}

// producer sends each message to the queue that it names.
func (r *rig) producer(options ...producer.Option) rocketmq.Producer {
	options = append([]producer.Option{producer.WithQueueSelector(producer.NewManualQueueSelector())}, options...)
	p, err := rocketmq.NewProducer(r.producerOptions(options...)...)
	r.ok(err)
	r.run(p)
	return p
}

func (r *rig) admin() admin.Admin {
	a, err := admin.NewAdmin(admin.WithResolver(r.resolver()), admin.WithCredentials(r.credentials), admin.WithTls(r.tls))
	r.ok(err)
	r.Cleanup(func() { _ = a.Close() })
	return a
}

// puller pulls only when told to.
func (r *rig) puller(group, topic string, selector consumer.MessageSelector) rocketmq.PullConsumer {
	c, err := rocketmq.NewPullConsumer(r.consumerOptions(group, consumer.WithStrategy(consumer.AllocateByConfig(nil)))...)
	r.ok(err)
	r.ok(c.Subscribe(topic, selector))
	r.run(c)
	return c
}

// read returns the first n messages of a queue, and fails if there are more.
func (r *rig) read(q *primitive.MessageQueue, n int) (all []*primitive.MessageExt) {
	r.Helper()
	c := r.puller("readers", q.Topic, everything)
	for len(all) < n {
		result, err := c.PullFrom(r.Context(), q, int64(len(all)), 32)
		r.ok(err)
		r.equal("the pull's status", result.Status, primitive.PullFound)
		if all = append(all, result.GetMessageExts()...); len(all) >= n {
			r.equal("the queue's end", result.MaxOffset, int64(n))
		}
	}
	return all
}

var everything = consumer.MessageSelector{}

func queue(topic string, id int) *primitive.MessageQueue {
	return &primitive.MessageQueue{Topic: topic, BrokerName: "broker-a", QueueId: id}
}

func message(queueID int, body string) *primitive.Message {
	m := primitive.NewMessage(topic, []byte(body))
	m.Queue = queue(topic, queueID)
	return m
}

func (r *rig) send(p rocketmq.Producer, messages ...*primitive.Message) *primitive.SendResult {
	r.Helper()
	result, err := p.SendSync(r.Context(), messages...)
	r.ok(err)
	r.equal("the send's status", result.Status, primitive.SendOK)
	return result
}

// spread sends n messages to the queues in turn, and returns their bodies.
func (r *rig) spread(p rocketmq.Producer, prefix string, n int) (sent []string) {
	r.Helper()
	for i := range n {
		sent = append(sent, prefix+strconv.Itoa(i))
		r.send(p, message(i%queues, sent[i]))
	}
	return sent
}

func bodies(messages []*primitive.MessageExt) (all []string) {
	for _, m := range messages {
		all = append(all, string(m.Body))
	}
	return all
}

func sorted(all []string) []string { return slices.Sorted(slices.Values(all)) }

// pusher is a push consumer, and what it has been given.
type pusher struct {
	rocketmq.PushConsumer
	mu  sync.Mutex
	got []*primitive.MessageExt
}

type verdict func(context.Context, *primitive.MessageExt) consumer.ConsumeResult

func accept(context.Context, *primitive.MessageExt) consumer.ConsumeResult {
	return consumer.ConsumeSuccess
}

func (r *rig) pusher(group string, selector consumer.MessageSelector, judge verdict, options ...consumer.Option) *pusher {
	c, err := rocketmq.NewPushConsumer(r.consumerOptions(group, options...)...)
	r.ok(err)
	p := &pusher{PushConsumer: c}
	r.ok(c.Subscribe(topic, selector, func(ctx context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.got = append(p.got, messages[0])
		return judge(ctx, messages[0]), nil
	}))
	r.run(c)
	return p
}

// refresh has a running consumer look up its routes and send a heartbeat now,
// and not within 30 seconds.
func (r *rig) refresh(p *pusher) { r.ok(p.Start()) }

func (p *pusher) messages() []*primitive.MessageExt {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.got)
}

// receives waits for as many messages as wanted, and compares them in any order.
func (r *rig) receives(p *pusher, want ...string) {
	r.Helper()
	r.await(fmt.Sprint(len(want), " messages"), func() bool { return len(p.messages()) >= len(want) })
	r.equal("the messages consumed", sorted(bodies(p.messages())), sorted(want))
}
