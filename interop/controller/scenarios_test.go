package controller

import (
	"fmt"
	"slices"
)

func siloBrokers(g *group) {
	a := g.found(silo)
	g.send(segmentMessages)
	b := g.add(silo)
	g.awaitInSync()
	equal(g.T, "the ids", []string{a.id(), b.id()}, []string{"1", "2"})

	// The master is killed under load, and comes back as a replica.
	g.sendDelayed(5)
	g.whileSending(func() { g.failOver(b) })
	a.start(silo)
	g.awaitInSync()
	g.wantSameLogs()

	// A master dies with a tail, and cuts it when it comes back.
	tail := g.deposeWithTail(a, true)
	b.start(silo)
	g.awaitInSync()
	g.wantSameLogs()
	b.wantQuarantined(tail)

	g.awaitDelayed()
	g.sendDelayed(5)
	g.switchWithTraffic(b)
	g.wantAdminSeesBrokers(a)
	g.whileSending(func() { g.switchBySiloAdmin(a) })
	g.switchTo(b)

	// A lone master is killed. The other broker lacks its last messages, and must not be elected.
	a.stop()
	g.awaitInSync()
	g.send(5)
	before := g.state().MasterEpoch
	b.kill()
	a.start(silo)
	g.awaitNoMasterBeside(a)
	b.start(silo)
	g.awaitMaster(b)
	if after := g.state().MasterEpoch; after <= before {
		g.Fatalf("the restarted master leads epoch %d, and led %d before", after, before)
	}
	g.awaitInSync()
	g.send(5)

	equal(g.T, "the repeated deliveries of delayed messages", g.awaitDelayed(), 0)
	g.wantSameLogs()
	g.wantSameEpochs()
}

// awaitNoMasterBeside waits until the controller has no master, though it knows that b is alive.
func (g *group) awaitNoMasterBeside(b *broker) {
	g.Helper()
	await(g.T, func() error {
		s := g.state()
		if s.MasterAddress != "" || !slices.ContainsFunc(s.NotInSyncReplicas, func(r replicaState) bool { return r.BrokerAddress == b.addr && r.Alive }) {
			return fmt.Errorf("want no master, and %v alive outside the in-sync set; got %+v", b, s)
		}
		return nil
	})
}

func javaBrokers(g *group) {
	a := g.found(java)
	g.send(segmentMessages)
	b := g.add(java)
	g.awaitInSync()
	equal(g.T, "the identities", []string{a.identity(), b.identity()}, []string{"DefaultCluster#" + g.name + "#1", "DefaultCluster#" + g.name + "#2"})
	g.wantAdminSeesController()

	g.switchWithTraffic(b)
	g.wantSameLogs()
	g.wantAdminSeesBrokers(a)

	g.whileSending(func() { g.failOver(a) })
	g.wantAdminRefusesToElect(b)
	b.start(java)
	g.awaitInSync()
	g.send(5)
	g.wantSameLogs()

	g.wantAdminForgets(b)
}

func mixedGroup(g *group) {
	// An empty Java replica copies several segments from Silo.
	s := g.found(silo)
	g.send(2 * segmentMessages)
	j := g.add(java)
	g.awaitInSync()
	g.wantSameLogs()

	// Each kind delivers the delayed messages that the other has stored.
	for _, next := range []*broker{j, s} {
		g.sendDelayed(5)
		g.switchWithTraffic(next)
		g.awaitDelayed()
		g.wantSameLogs()
		g.wantSameEpochs()
	}

	// Each kind cuts a tail to follow the other.
	tail := g.deposeWithTail(j, false)
	g.awaitInSync()
	g.wantSameLogs()
	s.wantQuarantined(tail)
	g.deposeWithTail(s, false)
	g.awaitInSync()
	g.wantSameLogs()

	// An epoch without messages under each kind. After its own, RocketMQ does not record the next.
	g.switchTo(j)
	g.switchTo(s)
	g.switchBySiloAdmin(j)
	g.send(segmentMessages)
	g.wantSameLogs()

	// An empty Silo replica copies all those epochs from RocketMQ, and succeeds it.
	s.stop()
	fresh := g.add(silo)
	g.awaitInSync()
	g.wantSameLogs()
	g.whileSending(func() { g.failOver(fresh) })
	s.start(silo)
	g.awaitInSync()
	g.wantSameLogs()
}

// takeover moves a group from RocketMQ to Silo, one broker at a time, and then begins to move it back.
func takeover(g *group) {
	a := g.found(java)
	g.send(segmentMessages)
	b := g.add(java)
	g.awaitInSync()

	g.replace(b, silo, b.kill)
	g.replace(a, silo, func() {
		g.whileSending(func() {
			a.stop()
			g.awaitMaster(b)
		})
	})
	g.switchWithTraffic(a)

	// This directory has epochs that each kind has led, and Silo has been its master.
	g.replace(b, java, b.stop)
	g.switchWithTraffic(b)
	g.wantSameLogs()
	g.wantSameEpochs()
}

// replace ends a broker, and starts another kind on its directory. That must keep the id and the
// epochs, and catch up with what it has missed.
func (g *group) replace(b *broker, k kind, end func()) {
	g.Helper()
	g.wantSameLogs()
	identity, epochs := b.identity(), b.history().EpochList
	end()
	g.awaitInSync()
	g.send(5)
	b.start(k)
	g.awaitInSync()
	g.wantSameLogs()
	g.wantSameEpochs()
	equal(g.T, "the identity", b.identity(), identity)
	equal(g.T, "the earlier epochs", b.history().EpochList[:len(epochs)], epochs)
	equal(g.T, "the brokers outside the in-sync set", len(g.state().NotInSyncReplicas), 0)
}
