package clustersim

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/notify"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/test/wiretest"
)

const (
	ordersTopic = "orders" // plain messages
	laterTopic  = "later"  // delayed and timed messages, and those of transactions
	jobsTopic   = "jobs"   // is popped
	sideTopic   = "side"   // is deleted now and then, and created by its next send

	producerGroup = "producers"
	delayLevels   = "1s 2s"
	longestDelay  = 2 * time.Second

	requestTimeout = 6 * time.Second // longer than a broker waits for its replicas
	parkTime       = 4 * time.Second
)

var (
	later, jobs, side = silo.Queue{Topic: laterTopic}, silo.Queue{Topic: jobsTopic}, silo.Queue{Topic: sideTopic}
	orders            = []silo.Queue{{Topic: ordersTopic}, {Topic: ordersTopic, ID: 1}}
	pulledQueues      = []silo.Queue{orders[0], orders[1], later, side}
)

// A workload is the clients. They follow no routes: every broker is asked for everything all the
// time, whatever its role, so a deposed master gets its chance to acknowledge what it must not.
type workload struct {
	*client
	world  *world
	ledger *ledger
	dice   *dice

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
	serial  atomic.Int64
	resting atomic.Bool // nothing is sent or popped
	ending  atomic.Bool // nothing is sent, and every job is acknowledged
}

func newWorkload(w *world, host netip.Addr) *workload {
	l := &workload{world: w, ledger: w.ledger, dice: newDice(w.seed, clientStream)}
	l.ctx, l.cancel = context.WithCancel(w.ctx)
	l.client = newClient(w, host, l.checkBack)
	l.greeting = new(wiretest.Request(wire.Heartbeat, `{"clientID":"sim","producerDataSet":[{"groupName":"`+producerGroup+`"}]}`))
	return l
}

func (l *workload) start() {
	for _, n := range l.world.brokers {
		l.running.Go(func() { l.produce(n) })
		l.running.Go(func() { l.work(n) })
		for _, q := range pulledQueues {
			l.running.Go(func() { l.consume(n, q) })
		}
	}
}

func (l *workload) stop() {
	l.cancel()
	l.running.Wait()
	l.close()
}

func (l *workload) rest() (resume func()) {
	l.resting.Store(true)
	return func() { l.resting.Store(false) }
}

func (l *workload) request(n *node, request wire.Command) *wire.Command {
	return l.ask(l.ctx, n.address, requestTimeout, request)
}

// insist repeats a request, first at one broker and then at any, and reports whether it has succeeded.
func (l *workload) insist(n *node, what string, request wire.Command) bool {
	for range 4 {
		answers := make(chan *wire.Command, 1)
		// The next attempt does not wait for this one, which may be stuck at a master that has lost its replicas.
		asked := n
		l.running.Go(func() { answers <- l.request(asked, request) })
		select {
		case answer := <-answers:
			l.world.trace.add("client", "%v answers %s with code %d %s", n, what, answer.Code, answer.Remark)
			if answer.Code == wire.Success {
				return true
			}
			notify.Sleep(l.ctx, l.dice.upTo(500*time.Millisecond))
		case <-time.After(500 * time.Millisecond):
		}
		n = pick(l.dice, n, pick(l.dice, l.world.brokers...))
	}
	return false
}

func (l *workload) produce(n *node) {
	for notify.Sleep(l.ctx, l.dice.upTo(2*l.world.sendPause)) && !l.ending.Load() {
		if !l.resting.Load() {
			l.running.Go(func() { l.produceOne(n) })
		}
	}
}

// burst sends a few messages at once, so that the fault that follows finds some under way.
func (l *workload) burst(n *node) {
	for range 1 + l.dice.below(4) {
		l.running.Go(func() { l.send(n, pick(l.dice, orders...), plain) })
	}
}

func (l *workload) produceOne(n *node) {
	switch choice := l.dice.below(100); {
	case choice < 35:
		l.send(n, pick(l.dice, orders...), plain)
	case choice < 55:
		l.send(n, jobs, job)
	case choice < 63:
		l.send(n, later, delayed, record.PropertyDelay, pick(l.dice, "1", "2"))
	case choice < 71:
		l.send(n, later, timed, "TIMER_DELAY_MS", fmt.Sprint(1+l.dice.upTo(longestDelay).Milliseconds()))
	case choice < 86:
		l.transact(n, pick(l.dice, committed, committed, rolledBack))
	case choice < 99:
		l.send(n, side, plain)
	default:
		l.deleteSideTopic(n)
	}
}

// send returns where the broker has put the message, if it has acknowledged it. No message is sent twice.
func (l *workload) send(n *node, q silo.Queue, kind kind, properties ...string) (s sighting, acked bool) {
	id := fmt.Sprintf("%c%06d", kind, l.serial.Add(1))
	body := id
	if !l.world.evenSizes {
		body += strings.Repeat(".", l.dice.below(pick(l.dice, 10, 10, 1500)))
	}
	properties = append(properties, record.PropertyUniqueKey, id)
	request := wiretest.Send(q, body, "properties", wiretest.Properties(properties...), "producerGroup", producerGroup, "defaultTopic", "TBW102", "defaultTopicQueueNums", 1)
	s = sighting{id: id, how: "acknowledged", by: n, asked: time.Now()}
	answer := l.request(n, request)
	if answer.Code != wire.Success {
		l.ledger.refused(n, id, answer)
		return s, false
	}
	_, logOffset, err := record.ParseID(answer.Fields.Get("msgId"))
	l.world.fail(err)
	s.logOffset, s.queueOffset = logOffset, number(answer, "queueOffset")
	if kind == plain || kind == job { // the others wait in a queue of the broker's
		s.queue = q
	}
	l.ledger.acknowledged(s)
	return s, true
}

func number(c *wire.Command, field string) (n int64) {
	_, _ = fmt.Sscan(c.Fields.Get(field), &n) // one that is missing counts as 0
	return n
}

func endRequest(id string, queueOffset, logOffset int64) wire.Command {
	outcome := record.TransactionRollback
	if kindOf(id) == committed {
		outcome = record.TransactionCommit
	}
	return wiretest.Request(wire.EndTransaction, "",
		"producerGroup", producerGroup, "tranStateTableOffset", queueOffset, "commitLogOffset", logOffset, "commitOrRollback", outcome)
}

// transact leaves some transactions to their check-backs.
func (l *workload) transact(n *node, kind kind) {
	half, acked := l.send(n, later, kind, "TRAN_MSG", "true", "PGROUP", producerGroup)
	if !acked || l.dice.oneIn(5) {
		return
	}
	notify.Sleep(l.ctx, l.dice.upTo(500*time.Millisecond))
	if l.insist(n, "the end of "+half.id, endRequest(half.id, half.queueOffset, half.logOffset)) {
		l.ledger.settled(half.id)
	}
}

// checkBack leaves a transaction open if its end has been acknowledged. To answer would hide the loss of that end.
func (l *workload) checkBack(r *wire.Request) (wire.Reply, error) {
	if r.Code != wire.CheckTransaction {
		return wire.Reply{}, nil
	}
	s := sighting{id: r.Fields.Get("transactionId"), how: "checked back on", logOffset: number(&r.Command, "commitLogOffset")}
	for _, n := range l.world.brokers {
		if n.host == r.Peer.Addr().Addr() {
			s.by = n
		}
	}
	l.ledger.saw(s)
	if !l.ledger.settledBefore(s.id, time.Now()) {
		r.Peer.Notify(endRequest(s.id, number(&r.Command, "tranStateTableOffset"), s.logOffset))
	}
	return wire.Reply{}, nil
}

func (l *workload) deleteSideTopic(n *node) {
	asked := time.Now()
	l.ledger.deleting()
	answer := l.request(n, wiretest.Request(wire.DeleteTopic, "", "topic", sideTopic))
	l.world.trace.add("client", "%v answers the deletion of %s with code %d %s", n, sideTopic, answer.Code, answer.Remark)
	if answer.Code == wire.Success {
		l.ledger.deleted(asked)
	}
}
