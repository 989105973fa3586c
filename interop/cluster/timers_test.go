package cluster

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/interop/rocketmq"
)

const (
	alarms = "alarms"
	// RocketMQ takes some hundred entries of the timer queue before it starts to fire, which
	// would hide those that it fires again.
	firedTimers, pendingTimers = 1500, 200
)

// The master fires some timers and is killed. Its replica is promoted, and fires just the others.
func TestTimersFireOnceAfterAPromotion(t *testing.T) {
	t.Parallel()
	for _, kind := range [][2]rocketmq.Version{{rocketmq.ServerV5, silo}, {silo, rocketmq.ServerV5}} {
		t.Run(fmt.Sprint(kind[0], "_to_", kind[1]), func(t *testing.T) {
			t.Parallel()
			p := &pair{T: t, nameServer: startNameServer(t, silo)}
			master, replica := p.newNode(kind[0]), p.newNode(kind[1])
			master.settings["recallMessageEnable"] = "true"
			master.start("ASYNC_MASTER", 0)
			master.makeTopic(alarms, 1)
			master.sendMany("orders", "first", 1)
			awaitRoute(t, p.nameServer, alarms, master)
			replica.start("SLAVE", 1)
			replica.catchUp(master, 0) // an empty RocketMQ slave gets only the last segment

			want := master.sendTimers("fired", firedTimers, 2*time.Second)
			await(t, "the first timers", func() bool { return master.queueEnd(alarms) == firedTimers })
			lastFired := time.Now()
			await(t, "the topic", func() bool { return replica.queues(alarms) == 1 })

			const wait = 25 * time.Second
			replica.pauseTimerLog()
			master.sendAndRecall(wait)
			want = append(want, master.sendTimers("pending", pendingTimers, wait)...)
			lastDue := time.Now().Add(wait)
			replica.catchUp(master, 0)
			replica.finishTimerLog(firedTimers+2+pendingTimers, lastFired)
			master.kill()
			equal(t, "the timers fired before the promotion", replica.queueEnd(alarms), firedTimers)
			replica.stop()

			replica.start("ASYNC_MASTER", 0)
			// This one fires after all that could be repeated.
			want = append(want, replica.sendTimers("last", 1, max(time.Until(lastDue), 0)+2*time.Second)...)
			await(t, "the other timers", func() bool { return replica.queueEnd(alarms) >= int64(len(want)) })
			got := replica.labels(alarms, 0, int(replica.queueEnd(alarms)))
			slices.Sort(got)
			slices.Sort(want)
			equal(t, "the timers fired", got, want)
			replica.stop()
		})
	}
}

func (n *node) sendTimers(prefix string, count int, wait time.Duration) (labels []string) {
	n.Helper()
	for i := range count {
		label := fmt.Sprint(prefix, "-", i)
		equal(n.T, "the status of a send", n.sendTimer(label, wait).Code, wire.Success)
		labels = append(labels, label)
	}
	return labels
}

func (n *node) sendTimer(label string, wait time.Duration) *wire.Command {
	return n.sendBody(alarms, label, label, "UNIQ_KEY="+label, "WAIT=false", "TIMER_DELAY_MS="+strconv.FormatInt(wait.Milliseconds(), 10))
}

func (n *node) sendAndRecall(wait time.Duration) {
	n.Helper()
	n.do(wire.Recall, "", "producerGroup", "senders", "topic", alarms, "recallHandle", n.sendTimer("recalled", wait).Fields.Get("recallHandle"))
}

// pauseTimerLog avoids a fault of a RocketMQ slave, whoever its master is. If its timer queue is
// longer than the master last said, it takes the timer at that offset twice, and fires it twice.
func (n *node) pauseTimerLog() {
	n.Helper()
	if n.kind != silo {
		must(n.T, n.java.Set("timerStopEnqueue", "true"))
	}
}

// finishTimerLog waits until a RocketMQ slave has saved its master's answer to request 60: that
// so many timers were put, and those before a time have fired. The slave then takes those
// timers, and saves that too. If it were killed before that, it would take them again.
func (n *node) finishTimerLog(put int64, firedBefore time.Time) {
	n.Helper()
	if n.kind == silo {
		return
	}
	const readTime, ownOffset, masterOffset = 0, 16, 24
	saved := func(position int) int64 {
		data, err := os.ReadFile(filepath.Join(n.dir, "config", "timercheck"))
		must(n.T, err)
		return int64(binary.BigEndian.Uint64(data[position:]))
	}
	await(n.T, "the master's checkpoint", func() bool { return saved(readTime) >= firedBefore.UnixMilli() && saved(masterOffset) == put })
	must(n.T, n.java.Set("timerStopEnqueue", "false"))
	await(n.T, "the slave's timer log", func() bool { return saved(ownOffset) == put })
}
