package cluster

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/interop/rocketmq"
	"github.com/silo/silo/interop/siloserve"
)

// perRoll is enough messages to fill more than a segment.
const perRoll = 40

// pair is a master and its replica. The steps of a test share them, since a JVM is slow to start.
type pair struct {
	*testing.T
	nameServer      string
	master, replica *node
	from            int64    // where the replica's log starts
	orders          []string // all that the topic of that name has been sent
	skipped         int      // how many of them lie before from
	delayed         []string // those of the topic "later" that have been delivered
}

func TestReplication(t *testing.T) {
	t.Parallel()
	kinds := [][2]rocketmq.Version{{silo, silo}}
	for _, v := range rocketmq.ServerVersions() {
		kinds = append(kinds, [2]rocketmq.Version{v, silo}, [2]rocketmq.Version{silo, v})
	}
	for _, kind := range kinds {
		t.Run(fmt.Sprint(kind[0], "_to_", kind[1]), func(t *testing.T) {
			t.Parallel()
			p := &pair{T: t, nameServer: startNameServer(t, kind[0])}
			p.master, p.replica = p.newNode(kind[0]), p.newNode(kind[1])
			p.join()
			p.restartMasterAsSync()
			p.restartReplicaAndCopyTables()
			if p.replica.kind == silo {
				p.stallReplica()
				p.deleteTopics()
				p.joinWithAnotherHistory()
			}
			if p.master.kind != silo {
				p.joinAfterExpiry()
			}
			p.swapRoles()
		})
	}
}

func startNameServer(t *testing.T, kind rocketmq.Version) string {
	if kind == silo {
		server, err := siloserve.Start(context.Background(), siloserve.Config{Dir: t.TempDir(), Settings: map[string]string{
			"brokerName": "names", "mappedFileSizeCommitLog": "8388608",
		}})
		must(t, err)
		t.Cleanup(server.Kill)
		return server.NamesrvAddr
	}
	server, err := rocketmq.StartNameServer(context.Background(), rocketmq.Config{Version: kind})
	must(t, err)
	t.Cleanup(server.Kill)
	return server.Addr
}

func (p *pair) newNode(kind rocketmq.Version) *node {
	return newNode(p.T, kind, "broker-a", p.nameServer)
}

func (p *pair) roll(prefix string) {
	p.Helper()
	p.orders = append(p.orders, p.master.sendMany("orders", prefix, perRoll)...)
}

// join adds an empty replica to a master that has several segments.
func (p *pair) join() {
	p.master.start("ASYNC_MASTER", 0)
	p.master.makeTopic("orders", 1)
	p.roll("first")
	p.roll("second")
	awaitRoute(p.T, p.nameServer, "orders", p.master)
	if p.replica.kind != silo { // it gets the last segment only
		p.from = p.master.logEnd() / segmentBytes * segmentBytes
		p.skipped = len(p.orders)
	}
	p.replica.start("SLAVE", 1)
	p.replica.catchUp(p.master, p.from)
	p.roll("joined")
	p.replica.catchUp(p.master, p.from)
}

// sendAndWait sends a message that a sync master must see confirmed. It is stored whatever the status.
func (p *pair) sendAndWait() wire.Code {
	p.Helper()
	label := fmt.Sprint("waited-", len(p.orders))
	p.orders = append(p.orders, label)
	return p.master.send("orders", label, "WAIT=true")
}

func (p *pair) awaitSendOK() {
	p.Helper()
	await(p.T, "a confirmed send", func() bool { return p.sendAndWait() == wire.Success })
	equal(p.T, "the replica's end after a confirmed send", p.replica.logEnd(), p.master.logEnd())
}

func (p *pair) restartMasterAsSync() {
	p.master.kill()
	p.master.start("SYNC_MASTER", 0)
	p.roll("restarted")
	p.replica.catchUp(p.master, p.from)
	p.awaitSendOK()
}

func (p *pair) restartReplicaAndCopyTables() {
	p.replica.kill()
	p.roll("alone")
	missing := wire.ReplicaNotAvailable
	if p.master.kind == rocketmq.ServerV5 {
		missing = wire.FlushReplicaTimeout
	}
	equal(p.T, "the status without a replica", p.sendAndWait(), missing)

	p.master.makeTopic("later", 3)
	p.master.do(wire.UpdateGroup, `{"groupName":"`+group+`","consumeEnable":true,"retryQueueNums":1,"retryMaxTimes":7}`)
	p.master.do(wire.UpdateOffset, "", "consumerGroup", group, "topic", "orders", "queueId", 0, "commitOffset", 100)
	p.delayed = p.master.sendMany("later", "due", 3, "DELAY=1")
	p.master.serves("later", 0, p.delayed)
	await(p.T, "the master's delay progress", func() bool { return delivered(p.master, "1") == 3 })
	awaitRoute(p.T, p.nameServer, "orders", p.master)

	p.replica.start("SLAVE", 1)
	p.replica.catchUp(p.master, p.from)
	await(p.T, "the topic", func() bool { return p.replica.queues("later") == 3 })
	await(p.T, "the group", func() bool {
		retries, _ := p.replica.table(wire.AllGroups, "subscriptionGroupTable").Object(group).Int("retryMaxTimes")
		return retries == 7
	})
	await(p.T, "the consumer's offset", func() bool { return consumed(p.replica) == 100 })
	await(p.T, "the delay progress", func() bool { return max(delivered(p.replica, "1"), savedDelivered(p.replica, "1")) == 3 })
	p.replica.serves("orders", p.skipped, p.orders[p.skipped:])
	if p.replica.kind == silo {
		equal(p.T, "the status of a send to the replica", p.replica.send("orders", "astray"), wire.ServiceNotAvailable)
	}
}

func consumed(n *node) int64 {
	next, _ := n.table(wire.AllOffsets, "offsetTable").Object("orders@" + group).Int("0")
	return next
}

func delivered(n *node, level string) int64 {
	next, _ := n.table(wire.AllDelayOffsets, "offsetTable").Int(level)
	return next
}

// savedDelivered reads the file, which a RocketMQ 4 replica writes and does not load.
func savedDelivered(n *node, level string) int64 {
	text, _ := os.ReadFile(filepath.Join(n.dir, "config", "delayOffset.json"))
	document, err := jsonfile.Parse(text)
	if err != nil {
		return 0 // it is not there yet, or is being replaced
	}
	next, _ := document.Object("offsetTable").Int(level)
	return next
}

func (p *pair) stallReplica() {
	p.awaitSendOK()
	pid := p.replica.silo.Pid
	must(p.T, syscall.Kill(pid, syscall.SIGSTOP))
	// The signal takes a moment to reach every thread.
	await(p.T, "a send to time out", func() bool { return p.sendAndWait() == wire.FlushReplicaTimeout })
	must(p.T, syscall.Kill(pid, syscall.SIGCONT))
	p.awaitSendOK()
}

func (p *pair) deleteTopics() {
	for _, topic := range []string{"gone", "again"} {
		p.master.makeTopic(topic, 1)
		p.master.sendMany(topic, "old", 5)
	}
	await(p.T, "the topics", func() bool { return p.replica.queues("again") == 1 && p.replica.queueEnd("again") == 5 })
	for _, topic := range []string{"gone", "again"} {
		p.master.do(wire.DeleteTopic, "", "topic", topic)
	}
	p.master.makeTopic("again", 2)
	fresh := p.master.sendMany("again", "new", 2)
	await(p.T, "the deletions", func() bool {
		return p.replica.queues("gone") == 0 && p.replica.queueEnd("gone") == 0 && p.replica.queues("again") == 2
	})
	p.replica.serves("again", 0, fresh)
	p.replica.catchUp(p.master, p.from)
}

// joinWithAnotherHistory tries a log that is shorter than the master's, and one that is longer.
func (p *pair) joinWithAnotherHistory() {
	other := newNode(p.T, silo, "broker-other", p.nameServer)
	for _, count := range []int{3, len(p.orders) + perRoll} {
		other.settings["brokerName"] = "broker-other"
		other.start("ASYNC_MASTER", 0)
		other.sendMany("other", "other", count)
		end := other.logEnd()
		other.stop()
		other.settings["brokerName"] = "broker-a"
		other.start("SLAVE", 2)
		other.awaitHalt("has diverged from its master", "empty this replica's directory")
		equal(p.T, "the end of the diverged log", other.logEnd(), end)
		other.stop()
	}
}

func (p *pair) joinAfterExpiry() {
	late := p.newNode(silo)
	late.start("SLAVE", 2)
	late.catchUp(p.master, 0)
	start := (late.logEnd()/segmentBytes + 1) * segmentBytes
	late.stop()
	p.roll("missed")
	p.roll("kept")
	p.replica.catchUp(p.master, p.from)

	old := time.Now().AddDate(0, -1, 0)
	for offset := int64(0); offset < start; offset += segmentBytes {
		must(p.T, os.Chtimes(p.master.segment(offset), old, old))
	}
	await(p.T, "the master's first segments to expire", func() bool {
		_, err := p.master.java.Expire()
		must(p.T, err)
		return p.master.status("commitLogMinOffset") == start
	})
	late.start("SLAVE", 2)
	late.awaitHalt("which has expired on the master", "empty this replica's directory")
	late.stop()

	late.dir = p.TempDir()
	late.start("SLAVE", 2)
	late.catchUp(p.master, start)
	await(p.T, "the topic", func() bool { return late.queues("orders") == 1 })
	late.serves("orders", len(p.orders)-perRoll, p.orders[len(p.orders)-perRoll:])
	late.stop()
}

// swapRoles promotes the replica as the manual says, and makes the old master its replica.
func (p *pair) swapRoles() {
	// Their delay must outlast the master, even on a busy machine. It must also end
	// within patience, because Silo keeps a message's due time when the levels change.
	pending := p.master.sendMany("later", "pending", 3, "DELAY=2")
	p.replica.catchUp(p.master, p.from)
	p.from = p.master.status("commitLogMinOffset")
	p.master.stop()
	equal(p.T, "the delayed messages delivered before the promotion", p.replica.queueEnd("later"), 3)
	p.replica.stop()

	p.master, p.replica = p.replica, p.master
	p.master.settings["messageDelayLevel"] = "1s 1s" // spares the last message its wait
	p.master.start("ASYNC_MASTER", 0)
	equal(p.T, "the consumer's offset", consumed(p.master), 100)
	p.delayed = slices.Concat(p.delayed, pending)
	p.master.serves("later", 0, p.delayed)
	// A level is delivered in order, so a repeat would come before these.
	for _, level := range []string{"1", "2"} {
		p.delayed = append(p.delayed, p.master.sendMany("later", "level"+level, 1, "DELAY="+level)...)
		p.master.serves("later", 0, p.delayed)
	}
	p.roll("promoted")
	p.master.serves("orders", p.skipped, p.orders[p.skipped:])
	awaitRoute(p.T, p.nameServer, "orders", p.master)

	p.replica.start("SLAVE", 1)
	p.replica.catchUp(p.master, p.from)
	p.replica.stop()
	p.master.stop()
}
