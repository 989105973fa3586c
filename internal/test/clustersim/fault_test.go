package clustersim

import (
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/silo/silo/internal/notify"
	"github.com/silo/silo/internal/test/simfs"
)

// A fault is something that goes wrong for a while.
type fault struct {
	kind event
	name string
	// begin must not wait, since a trap calls it in the middle of a file call.
	begin func() (end func())
}

// inject begins a fault now.
func (w *world) inject(f fault) (end func()) {
	w.trace.add("fault", "%s", f.name)
	w.count(f.kind, 1)
	undo := f.begin()
	return func() {
		w.trace.add("fault", "over: %s", f.name)
		undo()
	}
}

func (w *world) injectFor(f fault, length time.Duration) {
	end := w.inject(f)
	notify.Sleep(w.ctx, length)
	end()
}

// injectAtCall begins a fault just before the nth matching call of a node, if that comes soon enough.
func (w *world) injectAtCall(f fault, length time.Duration, at *node, nth int, matches func(simfs.Call) bool) {
	ends := make(chan func(), 1)
	remove := at.set(&trap{matches: matches, left: nth, spring: func(call simfs.Call) {
		w.trace.add("fault", "%v is about to %s %s", at, call.Op, call.Path)
		w.count(trapped, 1)
		ends <- w.inject(f)
	}})
	select {
	case end := <-ends:
		remove()
		notify.Sleep(w.ctx, length)
		end()
	case <-time.After(w.timeout + time.Second):
		if !remove() {
			(<-ends)()
		}
	}
}

// The kinds of call at which a trap waits. All but the first single out the rare ones, such
// as those of a promotion and a cut.
var callKinds = []func(simfs.Call) bool{
	func(simfs.Call) bool { return true },
	func(c simfs.Call) bool { return c.Op == simfs.OpSync },
	func(c simfs.Call) bool { return c.Op == opLog },
	func(c simfs.Call) bool { return strings.Contains(strings.ToLower(c.Path), "epoch") },
	func(c simfs.Call) bool {
		return c.Op != simfs.OpMapWrite && c.Op != simfs.OpWrite && c.Op != simfs.OpSync
	},
}

// callsFrom returns a kind that matches every call from the first whose path has some text.
func callsFrom(text string) func(simfs.Call) bool {
	seen := false
	return func(c simfs.Call) bool {
		seen = seen || strings.Contains(strings.ToLower(c.Path), text)
		return seen
	}
}

func together(ends []func()) func() {
	return func() {
		for _, end := range ends {
			end()
		}
	}
}

// outage kills nodes, cuts their power or stops them.
func (w *world) outage(how event, nodes ...*node) fault {
	if how == powerCuts && w.async && slices.ContainsFunc(nodes, w.isBroker) {
		how = kills
	}
	verb := map[event]string{kills: "kill", powerCuts: "cut the power of", stops: "stop"}[how]
	return fault{how, fmt.Sprint(verb, " ", nodes), func() func() {
		var ends []func()
		for _, n := range nodes {
			ends = append(ends, n.takeDown(how))
		}
		return together(ends)
	}}
}

// failingDisk makes a broker's next change to its disk fail, or all of them. A store may stay
// read-only after that, so the fault ends with a restart.
func (w *world) failingDisk(n *node) fault {
	calls := pick[int64](w.dice, 1, math.MaxInt64)
	return fault{diskErrors, fmt.Sprint("fail the disk of ", n), func() func() {
		n.current().failing.Store(calls)
		return func() { n.takeDown(kills)() }
	}}
}

// pause holds all that a node sends and is sent. Others can't tell that from a stopped process.
func (w *world) pause(n *node) fault {
	return fault{pauses, fmt.Sprint("pause ", n), func() func() {
		peers := []netip.Addr{w.load.host, w.admin.host}
		for _, other := range without(w.nodes(), n) {
			peers = append(peers, other.host)
		}
		ends := []func(){w.stall(n).begin()}
		for _, peer := range peers {
			ends = append(ends, w.network.Hold(n.host, peer), w.network.Hold(peer, n.host))
		}
		return together(ends)
	}}
}

// A split is the manner of a partition.
type split struct {
	out, in bool // the directions that fail
	lossy   bool // what is sent is lost, and not just late
	reset   bool // the connections break at the start
}

func (w *world) anySplit() split {
	s := pick(w.dice, split{out: true, in: true}, split{out: true, in: true}, split{out: true}, split{in: true})
	s.lossy, s.reset = w.dice.oneIn(3), w.dice.oneIn(3)
	return s
}

// partition separates a node from some others. Clients still reach them all.
func (w *world) partition(n *node, others []*node, s split) fault {
	return fault{partitions, fmt.Sprintf("part %v from %v %+v", n, others, s), func() func() {
		block := w.network.Hold
		if s.lossy {
			block = w.network.Drop
		}
		var ends []func()
		for _, other := range others {
			if s.reset {
				w.network.Reset(n.host, other.host)
			}
			if s.out {
				ends = append(ends, block(n.host, other.host))
			}
			if s.in {
				ends = append(ends, block(other.host, n.host))
			}
		}
		return together(ends)
	}}
}

// lateClients delays the clients' requests to a broker, or its answers.
func (w *world) lateClients(n *node) fault {
	ends := pick(w.dice, [2]netip.Addr{w.load.host, n.host}, [2]netip.Addr{n.host, w.load.host})
	return fault{partitions, fmt.Sprintf("hold from %v to %v", ends[0], ends[1]), func() func() { return w.network.Hold(ends[0], ends[1]) }}
}

// plannedSwitch asks the controllers to elect another member of the in-sync set. They may refuse.
func (w *world) plannedSwitch() fault {
	choice := w.dice.below(2)
	return fault{switches, "switch the master", func() func() {
		done := make(chan struct{})
		go func() {
			defer close(done)
			w.admin.switchMaster(choice)
		}()
		return func() { <-done }
	}}
}

func without(nodes []*node, n *node) []*node {
	return slices.DeleteFunc(slices.Clone(nodes), func(other *node) bool { return other == n })
}
