//go:build linux

package chaos

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"
)

// A kind of round breaks something and waits for the group to react. The caller heals it.
type kind struct {
	name   string
	weight int
	play   func(*round)
}

// A run plays each kind once, in this order, and then draws them by weight.
var allKinds = []kind{
	{"kill the master", 14, func(r *round) { r.kill(r.master); r.awaitWithout(r.master) }},
	{"partition the master from all servers", 4, func(r *round) {
		r.partition(r.master, hostsOf(slices.Concat(r.controllers, r.replicas)...))
		r.awaitWithout(r.master)
	}},
	{"pause the master", 4, func(r *round) { r.pause(r.master); r.awaitWithout(r.master) }},
	{"kill the master and the leading controller", 4, func(r *round) { r.kill(r.leader, r.master); r.awaitWithout(r.master) }},
	{"partition the master from the replicas", 3, func(r *round) {
		r.partition(r.master, hostsOf(r.replicas...))
		r.awaitWithout(r.replicas...)
	}},
	{"partition the master from the controllers", 4, func(r *round) {
		r.partition(r.master, hostsOf(r.controllers...))
		r.awaitSuccessor()
		r.awaitSends()
	}},
	{"partition the master from servers and clients", 2, func(r *round) {
		r.partition(r.master, append(hostsOf(slices.Concat(r.controllers, r.replicas)...), r.clientHost))
		r.awaitWithout(r.master)
	}},
	{"partition the master from the leading controller", 1, func(r *round) {
		// Whether that is worth a failover is the controller's choice.
		r.partition(r.master, hostsOf(r.leader))
		r.linger(5 * time.Second)
	}},
	{"partition the master and a replica from the rest", 2, func(r *round) {
		rest := append(hostsOf(r.controllers...), r.replicas[1].host)
		r.partition(r.master, rest)
		r.partition(r.replicas[0], rest)
		r.awaitWithout(r.master, r.replicas[0])
	}},
	{"kill the master, and then its successor", 4, func(r *round) {
		r.kill(r.master)
		r.awaitSuccessor()
		r.linger(100 * time.Millisecond)
		r.kill(r.brokerAt(r.lastMaster))
		r.linger(300 * time.Millisecond)
	}},
	{"kill the master and pause a replica", 2, func(r *round) {
		// The paused one still seems alive, and may be elected.
		r.pause(r.replicas[0])
		r.linger(300 * time.Millisecond)
		r.kill(r.master)
		r.awaitWithout(r.master, r.replicas[0])
	}},
	{"kill the replicas, and then the lone master", 2, func(r *round) {
		r.kill(r.replicas...)
		r.awaitWithout(r.replicas...)
		r.replaceMasterByReplicas()
	}},
	{"kill the controllers and replicas, and then the master", 2, func(r *round) {
		// RocketMQ's master acknowledges sends here, which the next master does not have.
		r.kill(slices.Concat(r.controllers, r.replicas)...)
		r.linger(3 * time.Second)
		r.replaceMasterByReplicas()
	}},
	{"kill all brokers", 2, func(r *round) { r.kill(r.brokers...) }},
	{"kill a replica", 2, func(r *round) { r.kill(r.replicas[0]); r.awaitWithout(r.replicas[0]) }},
	{"pause a replica", 1, func(r *round) { r.pause(r.replicas[0]); r.awaitWithout(r.replicas[0]) }},
	{"partition a replica from all servers", 1, func(r *round) {
		r.partition(r.replicas[0], append(hostsOf(r.controllers...), r.master.host, r.replicas[1].host))
		r.awaitWithout(r.replicas[0])
	}},
	{"kill the leading controller", 2, func(r *round) { r.kill(r.leader); r.awaitLeader() }},
	{"pause the leading controller", 1, func(r *round) { r.pause(r.leader); r.awaitLeader() }},
	{"partition the leading controller, and kill the master", 2, func(r *round) {
		// The brokers still reach the old leader, which must not elect anyone.
		r.partition(r.leader, hostsOf(without(r.controllers, r.leader)...))
		r.kill(r.master)
		r.awaitWithout(r.master)
	}},
}

func kindOfRound(kinds []kind, number int, random *rand.Rand) kind {
	if number < len(kinds) {
		return kinds[number]
	}
	var deck []kind
	for _, k := range kinds {
		deck = append(deck, slices.Repeat([]kind{k}, k.weight)...)
	}
	return deck[random.IntN(len(deck))]
}

// A round has the roles that the servers had when it began.
type round struct {
	*cluster
	clients        *clients
	random         *rand.Rand
	master, leader *server
	replicas       []*server // shuffled
	// A hasty round waits for a random time and not for the group's reaction, so that it heals in the midst of that.
	hasty bool
	notes []string
}

// newRound gives each round a source of its own, so that its choices don't depend on how earlier ones went.
func newRound(c *cluster, clients *clients, kinds []kind, number int) (*round, kind) {
	r := &round{cluster: c, clients: clients, random: rand.New(rand.NewPCG(*seed, uint64(number)))}
	r.master = c.brokerAt(c.group.Master)
	r.leader = c.controllers[slices.IndexFunc(c.controllers, func(s *server) bool { return s.addr == c.group.Leader })]
	r.replicas = without(c.brokers, r.master)
	if r.random.IntN(2) == 0 {
		slices.Reverse(r.replicas)
	}
	if r.hasty = number >= len(kinds) && r.random.IntN(5) == 0; r.hasty {
		r.notes = append(r.notes, "hasty")
	}
	return r, kindOfRound(kinds, number, r.random)
}

func (c *cluster) brokerAt(addr string) *server {
	return c.brokers[slices.IndexFunc(c.brokers, func(s *server) bool { return s.addr == addr })]
}

func without(all []*server, one *server) []*server {
	return slices.DeleteFunc(slices.Clone(all), func(s *server) bool { return s == one })
}

func (r *round) kill(servers ...*server) {
	for _, s := range servers {
		r.end(s.process, syscall.SIGKILL)
	}
}

func (r *round) pause(s *server) {
	must(r.t, s.cmd.Process.Signal(syscall.SIGSTOP))
	s.paused = true
}

// partition separates a server from some hosts, in one of four ways.
func (r *round) partition(s *server, others []*host) {
	const outgoing, incoming, unreachable, both = "outgoing lost", "incoming lost", "no route", "both ways lost"
	way := []string{outgoing, incoming, unreachable, both, both}[r.random.IntN(5)]
	r.notes = append(r.notes, way)
	switch way {
	case unreachable:
		r.network.reject(s.host, others...)
	case outgoing, both:
		r.network.drop(s.host, others...)
	}
	if way != outgoing {
		for _, h := range others {
			r.network.drop(h, s.host)
		}
	}
}

// replaceMasterByReplicas kills the master and starts all else. Without it, a replica that lacks
// acknowledged messages has the chance to be elected.
func (r *round) replaceMasterByReplicas() {
	r.kill(r.master)
	for _, s := range without(r.servers(), r.master) {
		r.revive(s)
	}
	if slices.Equal(r.group.InSync, []string{r.master.addr}) {
		r.linger(2 * time.Second) // nobody may be elected, so there is nothing to wait for
	} else {
		r.awaitWithout(r.master)
	}
}

// linger lets the faults last for a random time up to a limit.
func (r *round) linger(limit time.Duration) { time.Sleep(time.Duration(r.random.Int64N(int64(limit)))) }

// awaitGroup waits until the controllers' state passes a test.
func (r *round) awaitGroup(what string, done func() bool) {
	r.t.Helper()
	giveUp := time.Now().Add(time.Duration(r.random.Int64N(int64(4 * time.Second))))
	r.await(what, func() error {
		err := r.look()
		if err == nil && !done() {
			err = fmt.Errorf("the group is %+v", r.group)
		}
		if r.hasty && time.Now().After(giveUp) {
			return nil
		}
		return err
	})
}

// stranded reports whether the group rightly has no master, because its whole in-sync set is
// among the faulty brokers. A new master is alone in the set at first, so a second fault can do that.
func (r *round) stranded(faulty ...*server) bool {
	return r.group.Master == "" && r.inSync(faulty) == len(r.group.InSync)
}

func (r *round) inSync(servers []*server) (count int) {
	for _, s := range servers {
		if slices.Contains(r.group.InSync, s.addr) {
			count++
		}
	}
	return count
}

// awaitWithout waits until the group takes sends without some brokers.
func (r *round) awaitWithout(faulty ...*server) {
	r.t.Helper()
	r.awaitGroup("the group to go on without the faulty brokers", func() bool {
		return r.stranded(faulty...) || r.group.Master != "" && r.inSync(faulty) == 0
	})
	r.awaitSends()
}

func (r *round) awaitSuccessor() {
	r.t.Helper()
	r.awaitGroup("another master", func() bool {
		return r.stranded(r.master) || r.group.Master != "" && r.group.Master != r.master.addr
	})
}

func (r *round) awaitLeader() {
	r.t.Helper()
	r.awaitGroup("another leader", func() bool { return r.group.Leader != r.leader.addr })
	r.awaitSends()
}

// awaitSends waits until a send succeeds while the faults last.
func (r *round) awaitSends() {
	r.t.Helper()
	switch since := time.Now(); {
	case r.hasty:
	case r.group.Master == "":
		r.notes = append(r.notes, "no candidate")
	default:
		r.await("a send during the fault", func() error { return r.clients.anySends(since) })
	}
}

// heal ends every fault, and returns how long it took until each producer's sends succeeded again.
func (r *round) heal() time.Duration {
	r.t.Helper()
	r.network.heal()
	for _, s := range r.servers() {
		r.revive(s)
	}
	healed := time.Now()
	r.await("sends after healing", func() error { return r.clients.allSend(healed) })
	took := time.Since(healed)
	r.awaitWithin(pullTimeout+patience, "reads after healing", func() error { return r.clients.anyReads(healed) })
	r.notes = append(r.notes, fmt.Sprintf("sends after %.1f s, reads after %.1f s", took.Seconds(), time.Since(healed).Seconds()))
	r.await("a whole group after healing", r.whole)
	return took
}
