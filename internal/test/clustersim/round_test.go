package clustersim

import (
	"sync"
	"time"

	"github.com/silo/silo/internal/notify"
)

// round injects some faults, and returns when all are over.
func (w *world) round() error {
	switch w.dice.below(24) {
	case 0, 1:
		return w.afterIdleEpoch()
	case 2, 3:
		w.withoutControllers()
	case 4, 5:
		w.duringCut()
	case 6:
		return w.afterLostDisk()
	default:
		w.atRandom()
	}
	return nil
}

// atRandom fails the master, while up to three other things go wrong.
func (w *world) atRandom() {
	master := w.admin.master()
	var faults sync.WaitGroup
	for range pick(w.dice, 0, 1, 1, 2, 3) {
		faults.Go(w.sideFault())
	}
	f, length := w.masterFault(master)
	if w.dice.oneIn(4) {
		nth := 1 + w.dice.below(12)
		faults.Go(func() { w.injectAtCall(f, length, master, nth, callKinds[0]) })
		w.load.burst(master)
	} else {
		w.load.burst(master)
		notify.Sleep(w.ctx, w.dice.upTo(3*w.latency))
		w.injectFor(f, length)
	}
	faults.Wait()
}

// masterFault returns a fault that is likely to depose the master.
func (w *world) masterFault(master *node) (fault, time.Duration) {
	short, long := w.dice.upTo(time.Second), w.timeout*9/10+w.dice.upTo(w.timeout/2)
	if !w.async && w.dice.oneIn(12) {
		return w.failingDisk(master), pick(w.dice, short, long)
	}
	switch w.dice.below(12) {
	case 0, 1, 2:
		return w.outage(kills, master), short
	case 3, 4:
		return w.outage(powerCuts, master), pick(w.dice, short, long)
	case 5:
		return w.outage(stops, master), short
	case 6:
		return w.plannedSwitch(), 0
	case 7:
		return w.pause(master), long
	case 8:
		return w.outage(pick(w.dice, kills, powerCuts), pick(w.dice, w.brokers, w.nodes())...), short
	case 9:
		return w.partition(master, w.controllers, w.anySplit()), long
	}
	return w.partition(master, without(w.nodes(), master), w.anySplit()), long
}

// sideFault returns a function that injects any fault, at a random time or file call.
func (w *world) sideFault() func() {
	victim := pick(w.dice, pick(w.dice, w.brokers, w.brokers, w.brokers, w.controllers, []*node{w.admin.leadingController()})...)
	f, length := w.anyFault(victim), w.dice.upTo(pick(w.dice, w.timeout/10, w.timeout*3/2))
	if w.dice.oneIn(2) {
		delay := w.dice.upTo(pick(w.dice, 10*w.latency, w.timeout*3/2))
		return func() {
			notify.Sleep(w.ctx, delay)
			w.injectFor(f, length)
		}
	}
	at, nth, matches := pick(w.dice, victim, victim, w.admin.leadingController()), 1+w.dice.below(3), callKinds[0]
	if w.isBroker(at) {
		nth, matches = 1+w.dice.below(pick(w.dice, 4, 30)), pick(w.dice, append(callKinds, callsFrom("epoch"))...)
	}
	return func() { w.injectAtCall(f, length, at, nth, matches) }
}

func (w *world) anyFault(n *node) fault {
	if *slowDisks && w.isBroker(n) && w.dice.oneIn(5) {
		return w.stall(n)
	}
	if !w.async && w.isBroker(n) && w.dice.oneIn(8) {
		return w.failingDisk(n)
	}
	others := without(w.nodes(), n)
	switch w.dice.below(12) {
	case 0, 1:
		return w.outage(kills, n)
	case 2, 3, 4:
		return w.outage(powerCuts, n)
	case 5:
		return w.outage(stops, n)
	case 6:
		return w.pause(n)
	case 7:
		return w.plannedSwitch()
	case 8:
		return w.lateClients(pick(w.dice, w.brokers...))
	case 9:
		return w.partition(n, others, split{reset: true})
	}
	return w.partition(n, pick(w.dice, others, without(w.brokers, n), without(w.controllers, n), []*node{pick(w.dice, others...)}), w.anySplit())
}

// withoutControllers takes the replicas away while no controller can remove them from the set. Then
// the master goes, and the others come back first. RocketMQ loses acknowledged messages this way.
func (w *world) withoutControllers() {
	master := w.admin.master()
	restartControllers := w.inject(w.outage(kills, w.controllers...))
	restartReplicas := w.inject(w.outage(kills, without(w.brokers, master)...))
	w.load.burst(master)
	notify.Sleep(w.ctx, w.dice.upTo(w.timeout))
	restartMaster := w.inject(w.outage(kills, master))
	restartControllers()
	restartReplicas()
	w.awaitOtherMaster(master)
	restartMaster()
}

// strand gives the master a tail that no replica has, and waits for the election of another.
func (w *world) strand(master *node) (heal func()) {
	heal = w.inject(w.partition(master, without(w.nodes(), master), split{out: true, in: true, reset: true}))
	w.load.burst(master)
	w.awaitOtherMaster(master)
	return heal
}

// afterIdleEpoch strands a master in whose epoch nothing has been sent. RocketMQ does not record the
// epoch after that one, and its logs diverge.
func (w *world) afterIdleEpoch() error {
	resume := w.load.rest()
	defer resume()
	if err := w.awaitWhole(); err != nil {
		return err
	}
	notify.Sleep(w.ctx, longestDelay) // what is delivered meanwhile would fill the epoch
	for range pick(w.dice, 1, 1, 2) {
		w.injectFor(w.plannedSwitch(), 0)
		if err := w.awaitWhole(); err != nil {
			return err
		}
	}
	heal := w.strand(w.admin.master())
	resume()
	notify.Sleep(w.ctx, w.dice.upTo(time.Second))
	heal()
	return nil
}

// duringCut ends a deposed master while it cuts its log, and sometimes its successor as well.
func (w *world) duringCut() {
	master := w.admin.master()
	heal := w.strand(master)
	victims := pick(w.dice, []*node{master}, []*node{master}, w.brokers)
	f, length, nth := w.outage(pick(w.dice, kills, powerCuts), victims...), w.dice.upTo(time.Second), 1+w.dice.below(40)
	matches := callsFrom("quarantine")
	var faults sync.WaitGroup
	faults.Go(func() { w.injectAtCall(f, length, master, nth, matches) })
	heal()
	faults.Wait()
}

// afterLostDisk kills all brokers, and brings a replica back first, with an empty disk. Its old id is
// still in the in-sync set.
func (w *world) afterLostDisk() error {
	if err := w.awaitWhole(); err != nil {
		return err
	}
	victim := pick(w.dice, without(w.brokers, w.admin.master())...)
	restartVictim := w.inject(w.outage(kills, victim))
	restartOthers := w.inject(w.outage(kills, without(w.brokers, victim)...))
	notify.Sleep(w.ctx, time.Second)
	// An election may have been under way, and have left the victim with the only copy.
	if g, _ := w.admin.group(); len(g.InSync) > 1 || g.master != nil && g.master != victim {
		w.trace.add("fault", "%v loses its disk", victim)
		w.count(lostDisks, 1)
		victim.replaceDisk()
	}
	restartVictim()
	notify.Sleep(w.ctx, w.dice.upTo(time.Second))
	restartOthers()
	return nil
}
