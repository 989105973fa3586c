package controller

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/interop/siloserve"
)

// tailPrefix begins the key of each message that must be cut off.
const tailPrefix = "tail"

// group is the brokers of one name, and a topic of their own with one queue.
type group struct {
	*testing.T
	name             string
	topic            string
	controller       *controller
	tools            *tools
	heartbeatTimeout time.Duration
	started          time.Time

	brokers []*broker
	master  *broker
	tails   int // how many have been written
}

func newGroup(t *testing.T, name string, c *controller, j *tools, heartbeatTimeout time.Duration) *group {
	g := &group{T: t, name: name, topic: name + "Orders", controller: c, tools: j, heartbeatTimeout: heartbeatTimeout, started: time.Now()}
	g.traffic("open")
	t.Cleanup(func() { g.traffic("close") })
	return g
}

func (g *group) step(format string, args ...any) {
	g.Helper()
	g.Logf("%4.1f s: %s", time.Since(g.started).Seconds(), fmt.Sprintf(format, args...))
}

// add starts a broker on an empty directory.
func (g *group) add(k kind) *broker {
	g.Helper()
	b := g.newBroker()
	b.start(k)
	return b
}

func (g *group) newBroker() *broker {
	b := &broker{g: g, dir: g.TempDir(), port: freePort(g.T)}
	b.addr = fmt.Sprint("127.0.0.1:", b.port)
	b.log = siloserve.LogOnFailure(g.T, b.addr)
	g.Cleanup(b.kill)
	g.brokers = append(g.brokers, b)
	return b
}

// found starts the group's first broker, which must be elected, and creates the topic.
func (g *group) found(k kind) *broker {
	g.Helper()
	b := g.add(k)
	g.awaitElection(b)
	g.createTopic(b)
	g.awaitMaster(b)
	return b
}

func (g *group) createTopic(master *broker) {
	g.Helper()
	await(g.T, func() error {
		_, err := ask(master.addr, wire.UpdateTopic, "", "topic", g.topic, "defaultTopic", "TBW102", "readQueueNums", 1, "writeQueueNums", 1,
			"perm", 6, "topicFilterType", "SINGLE_TAG", "topicSysFlag", 0, "order", false)
		return err
	})
}

func (g *group) state() (s groupState) {
	g.Helper()
	await(g.T, func() (err error) {
		s, err = g.controller.state(g.name)
		return err
	})
	return s
}

func (g *group) awaitElection(b *broker) {
	g.Helper()
	await(g.T, func() error {
		if s := g.state(); s.MasterAddress != b.addr {
			return fmt.Errorf("%v is not elected: %+v", b, s)
		}
		return nil
	})
}

// awaitMaster waits until the controller and the name server name b as the master, and b serves
// every message that was acknowledged before the call.
func (g *group) awaitMaster(b *broker) {
	g.Helper()
	g.awaitElection(b)
	await(g.T, func() error {
		route, err := ask(g.tools.nameServer, wire.Route, "", "topic", g.topic)
		if err == nil && !strings.Contains(strings.ReplaceAll(string(route.Body), `"`, ""), "{0:"+b.addr) {
			err = fmt.Errorf("%v is not the master in the route %s", b, route.Body)
		}
		return err
	})
	g.master = b
	g.step("%v is the master in epoch %d", b, g.state().MasterEpoch)
	g.wantAcknowledged(b)
}

// awaitInSync waits until the in-sync set is exactly the running brokers and will stay so, and each has the topic.
func (g *group) awaitInSync() {
	g.Helper()
	var want []string
	for _, b := range g.running() {
		want = append(want, b.addr)
	}
	await(g.T, func() error {
		s := g.state()
		var got []string
		for _, r := range s.InSyncReplicas {
			got = append(got, r.BrokerAddress)
		}
		if s.MasterAddress == g.master.addr && slices.Equal(sorted(got), sorted(want)) {
			return nil
		}
		for _, b := range g.running() {
			if b.kind == java && !slices.Contains(got, b.addr) {
				if err := b.register(); err != nil {
					return err
				}
				time.Sleep(400 * time.Millisecond) // each registration makes its name server work
			}
		}
		return fmt.Errorf("want the master %v and the in-sync set %v, got %+v", g.master, want, s)
	})
	if g.master.kind == java {
		g.awaitSettledSet()
	}
	for _, b := range g.running() {
		await(g.T, func() error {
			_, err := ask(b.addr, wire.TopicConfig, "", "topic", g.topic)
			return err
		})
	}
	g.step("in sync: %v", g.running())
}

// awaitSettledSet waits until a Java master can no longer drop a replica that has just joined.
// It would take the replica back, but a failover in between would find nobody to elect.
func (g *group) awaitSettledSet() {
	g.Helper()
	await(g.T, func() error {
		settled, err := g.master.java.HasSettledSet(len(g.running()))
		must(g.T, err)
		if !settled {
			return fmt.Errorf("%v may still change its in-sync set: %+v", g.master, g.state())
		}
		return nil
	})
}

func (g *group) running() []*broker {
	return slices.DeleteFunc(slices.Clone(g.brokers), func(b *broker) bool { return !b.running() })
}

// switchTo makes a planned switch, and waits until the others follow the new master.
func (g *group) switchTo(b *broker) {
	g.Helper()
	elect := "electMaster -a $A -c DefaultCluster -bn $G -b " + b.id()
	if g.controller.kind == silo {
		g.wantPrinted(elect, "#BrokerMasterAddr "+b.addr)
	} else {
		g.mqadmin(elect) // it can't parse the answer of RocketMQ's controller, which has elected by then
	}
	g.awaitMaster(b)
	g.awaitInSync()
}

// switchWithTraffic is switchTo with sends before and after it, and also during it if the master is Silo.
// A RocketMQ master stops waiting for its successor when that hangs up, and so acknowledges sends that are lost.
func (g *group) switchWithTraffic(b *broker) {
	g.Helper()
	if g.master.kind == silo {
		g.whileSending(func() { g.switchTo(b) })
		return
	}
	g.send(5)
	g.switchTo(b)
	g.send(5)
}

// switchBySiloAdmin is like switchTo, for a master that is Silo.
func (g *group) switchBySiloAdmin(b *broker) {
	g.Helper()
	g.runSilo("admin", "failover", "switch", g.name, "--to", b.id(), "--yes", "--namesrv", g.tools.nameServer)
	g.awaitMaster(b)
	g.awaitInSync()
}

// runSilo runs a command that must succeed.
func (g *group) runSilo(args ...string) {
	g.Helper()
	cmd, err := siloserve.Command(g.Context(), args...)
	must(g.T, err)
	out, err := cmd.CombinedOutput()
	if err != nil {
		g.Fatalf("silo %s: %v\n%s", strings.Join(args, " "), err, out)
	}
}

// failOver kills the master, and waits for its successor.
func (g *group) failOver(successor *broker) {
	g.Helper()
	g.step("kill %v", g.master)
	g.master.kill()
	g.awaitMaster(successor)
}

// deposeWithTail leaves the master with messages that its successor lacks, and returns their keys.
// The master is paused until it has been replaced. It then runs while the controller is paused, so
// it can't learn that. The tail crosses the end of a segment. With kill, the old master dies with it.
func (g *group) deposeWithTail(successor *broker, kill bool) []string {
	g.Helper()
	old := g.master
	g.step("pause %v", old)
	resumeOld := pause(g.T, old.pid())
	g.awaitMaster(successor)
	g.send(3) // other messages at the offsets that the tail will have

	defer pause(g.T, g.controller.pids...)()
	resumeOld()
	tail := old.appendUnconfirmed(segmentMessages)
	if kill {
		old.kill()
	}
	return tail
}

// wantAcknowledged checks that a broker serves each acknowledged message at the offset that
// the producer was given, and no message of a tail. A delayed message need not be there yet.
func (g *group) wantAcknowledged(b *broker) {
	g.Helper()
	acknowledged := g.report().Acknowledged
	var keys []string
	// What is acknowledged may take a moment to be readable, but it must never be wrong.
	await(g.T, func() (err error) {
		keys, err = b.keys()
		for _, a := range acknowledged {
			switch {
			case err != nil || a.Delayed:
			case a.QueueOffset >= len(keys):
				err = fmt.Errorf("%v serves %d messages, and %s was acknowledged at offset %d", b, len(keys), a.Key, a.QueueOffset)
			case keys[a.QueueOffset] != a.Key:
				g.Fatalf("%v serves %s at offset %d, where %s was acknowledged", b, keys[a.QueueOffset], a.QueueOffset, a.Key)
			}
		}
		return err
	})
	if i := slices.IndexFunc(keys, func(key string) bool { return strings.HasPrefix(key, tailPrefix) }); i >= 0 {
		g.Fatalf("%v serves %s at offset %d, which should have been cut off", b, keys[i], i)
	}
}

// awaitDelayed waits until the master has delivered each delayed message, and returns how many
// deliveries were repeats.
func (g *group) awaitDelayed() (repeats int) {
	g.Helper()
	acknowledged := g.report().Acknowledged
	await(g.T, func() error {
		keys, err := g.master.keys()
		if err != nil {
			return err
		}
		for _, a := range acknowledged {
			if a.Delayed && !slices.Contains(keys, a.Key) {
				return fmt.Errorf("%v has not delivered the delayed message %s", g.master, a.Key)
			}
		}
		repeats = len(keys) - len(slices.Compact(sorted(keys)))
		return nil
	})
	g.step("%v has delivered the delayed messages, with %d repeats", g.master, repeats)
	return repeats
}

// wantSameLogs waits until each running broker has the master's log, byte for byte, and serves it.
func (g *group) wantSameLogs() {
	g.Helper()
	for _, b := range g.running() {
		var end int64
		await(g.T, func() error {
			end = g.master.history().MaxOffset
			if got := b.history().MaxOffset; got != end {
				return fmt.Errorf("the log of %v ends at %d, and the master's at %d", b, got, end)
			}
			return nil
		})
		original, copied := g.master.logUpTo(end), b.logUpTo(end)
		for i := range original {
			if original[i] != copied[i] {
				g.Fatalf("the logs of %v and %v differ at offset %d; their epochs are %v and %v", g.master, b, i, g.master.history(), b.history())
			}
		}
		g.wantAcknowledged(b)
	}
	g.step("the logs are equal; the master has %v", g.master.history())
}

// wantSameEpochs is for groups in which no Java master has had an epoch without messages.
func (g *group) wantSameEpochs() {
	g.Helper()
	for _, b := range g.running() {
		equal(g.T, fmt.Sprint("the epochs of ", b), b.history(), g.master.history())
	}
}

// wantConsumed checks that a Java push consumer gets the master's whole queue.
func (g *group) wantConsumed() {
	g.Helper()
	want, err := g.master.keys()
	must(g.T, err)
	g.traffic("consume")
	var got []string
	await(g.T, func() error {
		if got = g.report().Consumed; len(got) < len(want) {
			return fmt.Errorf("the consumer has %d of %d messages", len(got), len(want))
		}
		return nil
	})
	equal(g.T, "the consumed messages", sorted(got), sorted(want))
	g.step("%d messages are consumed, of which %d were acknowledged", len(got), len(g.report().Acknowledged))
}
