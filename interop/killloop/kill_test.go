package killloop

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os/exec"
	"slices"
	"sync"
	"testing"
	"time"

	pb "github.com/silo/silo/internal/server/grpc/rocketmqpb"
	"github.com/silo/silo/internal/server/remoting/wire"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/test/wiretest"
	"github.com/silo/silo/interop/siloserve"
)

var (
	kills = flag.Int("kills", 5, "how often to kill the broker under load, in each flush mode")
	seed  = flag.Uint64("seed", 1, "decides the moments of the kills, and what the clients do")
)

const patience = time.Minute

// groups are the consumer groups, and whether each is ordered. Both read the one topic.
var groups = map[string]bool{"ordered": true, "unordered": false}

func TestKillsBreakNoPromise(t *testing.T) {
	for i, flush := range []string{"SYNC_FLUSH", "ASYNC_FLUSH"} {
		t.Run(flush, func(t *testing.T) {
			t.Parallel()
			l := start(t, flush, rand.New(rand.NewPCG(*seed, uint64(i))))
			l.startConsumers()
			stopProducers := l.startProducers()
			for range *kills {
				l.awaitMoment()
				l.restart()
			}
			l.awaitProgress(100)
			stopProducers()
			l.drain()
			l.stopClients()
			l.check()

			// No consumer is left to hide an ack that this last kill undoes.
			l.restart()
			st.WantEqual(t, "the work that is left after another kill", l.outstanding(), "")
			st.Must(t, l.server.Stop())
			l.verify()
		})
	}
}

// loop is a broker, and the clients that outlive its processes.
type loop struct {
	*testing.T
	dir     string
	server  *siloserve.Server
	random  *rand.Rand
	history *history

	// ctx ends with the first error of a client, or with errStopped.
	ctx     context.Context
	cancel  context.CancelCauseFunc
	clients sync.WaitGroup
}

var errStopped = errors.New("the clients were stopped")

func start(t *testing.T, flush string, random *rand.Rand) *loop {
	l := &loop{T: t, dir: t.TempDir(), random: random, history: &history{deliveries: map[string][]*delivery{}}}
	log := new(bytes.Buffer)
	var err error
	l.server, err = siloserve.Start(context.Background(), siloserve.Config{
		Dir: l.dir, Flags: []string{"--topic", topic.Name, "--http", "127.0.0.1:0"}, Log: log,
		Settings: map[string]string{
			"flushDiskType": flush, "mappedFileSizeCommitLog": "1048576", "maxHashSlotNum": "1000", "maxIndexNum": "10000",
			"transactionTimeOut": "300", "transactionCheckInterval": "300", "transactionCheckMax": "100000",
		},
	})
	if err != nil {
		t.Fatalf("%v\n%s", err, log)
	}
	l.ctx, l.cancel = context.WithCancelCause(context.Background())
	t.Cleanup(func() {
		l.stopClients()
		l.server.Kill()
		if t.Failed() {
			t.Logf("the end of the brokers' log:\n%s", log.Bytes()[max(0, log.Len()-8<<10):])
		}
	})
	admin := wiretest.Dial(t, l.server.BrokerAddr)
	for name, ordered := range groups {
		l.history.deliveries[name] = nil
		// With so many retries, no message may become a dead letter.
		const format = `{"groupName":%q,"consumeEnable":true,"consumeMessageOrderly":%t,"retryMaxTimes":100000}`
		admin.Ask(wiretest.Request(wire.UpdateGroup, fmt.Sprintf(format, name, ordered))).WantSuccess()
	}
	return l
}

func (l *loop) newRandom() *rand.Rand { return rand.New(rand.NewPCG(l.random.Uint64(), 0)) }

func (l *loop) spawn(run func(context.Context) error) {
	l.clients.Go(func() {
		if err := run(l.ctx); err != nil {
			l.cancel(err)
		}
	})
}

func (l *loop) stopClients() {
	l.cancel(errStopped)
	l.clients.Wait()
}

func (l *loop) startConsumers() {
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		for n := range 6 {
			c := &consumer{history: l.history, random: l.newRandom(), address: l.server.NamesrvAddr, group: &pb.Resource{Name: name}, autoRenew: n%2 == 0}
			l.spawn(c.run)
		}
	}
}

// startProducers returns a function that ends the sends. Check-backs are still answered after it.
func (l *loop) startProducers() (stop func()) {
	stopping := make(chan struct{})
	var sending sync.WaitGroup
	for _, kind := range []pb.MessageType{
		pb.MessageType_NORMAL, pb.MessageType_FIFO, pb.MessageType_FIFO, pb.MessageType_FIFO,
		pb.MessageType_DELAY, pb.MessageType_TRANSACTION, pb.MessageType_TRANSACTION,
	} {
		c, err := dial(l.server.NamesrvAddr)
		st.Must(l, err)
		l.Cleanup(func() { _ = c.Close() })
		p := &producer{client: c, history: l.history, random: l.newRandom(), kind: kind}
		sending.Add(1)
		l.spawn(func(ctx context.Context) error {
			defer sending.Done()
			return p.run(ctx, stopping)
		})
		if kind == pb.MessageType_TRANSACTION {
			l.spawn(p.answerCheckBacks)
		}
	}
	return func() {
		close(stopping)
		sending.Wait()
	}
}

// await waits until a function has no complaint.
func (l *loop) await(complaint func() string) {
	l.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(20 * time.Millisecond) {
		st.Must(l, context.Cause(l.ctx))
		text := complaint()
		if text == "" {
			return
		}
		if time.Now().After(deadline) {
			l.Fatalf("after %v: %s", patience, text)
		}
	}
}

// awaitProgress waits for n more sends, and for as many more acks in each group.
func (l *loop) awaitProgress(n int) {
	oldSends, oldAcks := l.history.counts()
	l.await(func() string {
		sends, acks := l.history.counts()
		if sends < oldSends+n || acks < oldAcks+n {
			return fmt.Sprintf("only %d sends and %d acks of %d have succeeded", sends-oldSends, acks-oldAcks, n)
		}
		return ""
	})
}

// awaitMoment waits for the time of a kill. One in four hits a broker that has just
// started, while it takes up the leases, timers and transactions of the last one.
func (l *loop) awaitMoment() {
	if l.random.IntN(4) > 0 {
		l.awaitProgress(100 + l.random.IntN(700))
	}
	time.Sleep(upTo(l.random, 100*time.Millisecond))
}

func (l *loop) restart() {
	l.server.Kill()
	next, err := l.server.Again(context.Background())
	st.Must(l, err)
	l.server = next
}

// drain waits until the broker has nothing left to deliver.
func (l *loop) drain() {
	l.await(func() string {
		// Twice, since a message can move between two of the counts while they are read.
		if left := l.outstanding(); left != "" {
			return left
		}
		return l.outstanding()
	})
}

// outstanding names some work that the broker has left, if there is any.
func (l *loop) outstanding() string {
	for _, metric := range []string{"silo_broker_open_transactions", "silo_store_timers", "silo_group_lag_messages", "silo_group_leased_messages"} {
		n, err := l.server.Metric(metric)
		st.Must(l, err)
		if n != 0 {
			return fmt.Sprint(metric, " is ", n)
		}
	}
	return ""
}

func (l *loop) check() {
	if err := context.Cause(l.ctx); !errors.Is(err, errStopped) {
		l.Error(err)
	}
	h := l.history
	l.Logf("%d kills: %d sends succeeded and %d were interrupted; %d transactions were rolled back", *kills,
		count(h.messages, func(m *message) bool { return m.acknowledged }),
		count(h.messages, func(m *message) bool { return !m.acknowledged }),
		count(h.messages, func(m *message) bool { return m.withheld }))
	for name, ordered := range groups {
		l.Logf("the %s group: %d deliveries, %d acks succeeded and %d stayed in doubt", name, len(h.deliveries[name]),
			count(h.deliveries[name], func(d *delivery) bool { return !d.acked.IsZero() }),
			count(h.deliveries[name], func(d *delivery) bool { return d.acked.IsZero() && !d.ackSent.IsZero() }))
		broken := h.check(name, ordered)
		for _, text := range broken[:min(len(broken), 10)] {
			l.Errorf("the %s group, one of %d faults: %s", name, len(broken), text)
		}
	}
}

func (l *loop) verify() {
	binary, err := siloserve.Binary()
	st.Must(l, err)
	if out, err := exec.CommandContext(l.Context(), binary, "verify", l.dir).CombinedOutput(); err != nil {
		l.Errorf("silo verify: %v\n%s", err, out)
	}
}
