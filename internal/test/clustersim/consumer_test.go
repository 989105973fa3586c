package clustersim

import (
	"fmt"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/notify"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/test/wiretest"
)

const (
	workerGroup   = "workers"
	invisibleTime = 1500 * time.Millisecond
	retryPause    = 600 * time.Millisecond
)

func records(answer *wire.Command) []record.Record { return wiretest.Frame{Command: answer}.Records() }

// consume follows a queue at one broker. Its pulls wait there, so it sees a message as early as anybody can.
func (l *workload) consume(n *node, q silo.Queue) {
	for next := int64(0); l.ctx.Err() == nil; {
		answer := l.request(n, wiretest.Pull(q, int(next), "sysFlag", wiretest.Subscribes|wiretest.MayPark, "suspendTimeoutMillis", parkTime.Milliseconds()))
		switch answer.Code {
		case wire.Success:
			for _, r := range records(answer) {
				l.ledger.read(sighting{id: idOf(r), how: "served", by: n, queue: q, queueOffset: r.QueueOffset(), logOffset: r.LogOffset()})
			}
			next = number(answer, "nextBeginOffset")
		case wire.PullOffsetMoved:
			next = number(answer, "nextBeginOffset")
			notify.Sleep(l.ctx, l.dice.upTo(retryPause))
		default:
			next = max(next-2, 0) // to see whether what it has read is still there
			notify.Sleep(l.ctx, l.dice.upTo(2*retryPause))
		}
	}
}

// work pops jobs at one broker, and acknowledges most of them.
func (l *workload) work(n *node) {
	for l.ctx.Err() == nil {
		if l.resting.Load() {
			notify.Sleep(l.ctx, retryPause)
			continue
		}
		asked := time.Now()
		answer := l.request(n, wiretest.Request(wire.Pop, "", "consumerGroup", workerGroup, "topic", jobsTopic, "queueId", -1,
			"maxMsgNums", 4, "invisibleTime", invisibleTime.Milliseconds(), "pollTime", 1000, "initMode", 0))
		if answer.Code != wire.Success {
			notify.Sleep(l.ctx, l.dice.upTo(retryPause))
			continue
		}
		for _, r := range records(answer) {
			l.ledger.popped(sighting{id: idOf(r), how: "handed out", by: n, logOffset: r.LogOffset(), asked: asked})
			if l.ending.Load() || !l.dice.oneIn(6) {
				l.running.Go(func() { l.acknowledge(n, answer, r) })
			}
		}
	}
}

func (l *workload) acknowledge(n *node, pop *wire.Command, r record.Record) {
	receipt := string(r.Properties().Get("POP_CK")) // only a retry has one
	if receipt == "" {
		receipt = fmt.Sprintf("%d %s %s 0 0 %s %d %[1]d", r.QueueOffset(), pop.Fields.Get("popTime"), pop.Fields.Get("invisibleTime"), brokerName, r.QueueID())
	}
	id := idOf(r)
	notify.Sleep(l.ctx, l.dice.upTo(200*time.Millisecond))
	l.ledger.worked(id)
	if l.insist(n, "the ack of "+id, wiretest.Request(wire.Ack, "",
		"consumerGroup", workerGroup, "topic", jobsTopic, "queueId", r.QueueID(), "offset", r.QueueOffset(), "extraInfo", receipt)) {
		l.ledger.settled(id)
		l.world.count(ackedJobs, 1)
	}
}
