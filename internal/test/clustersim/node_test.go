package clustersim

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"runtime"
	"runtime/pprof"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/silo/silo/internal/test/hooks"
	"github.com/silo/silo/internal/test/simfs"
	"github.com/silo/silo/internal/test/simnet"
)

// A node is a machine with one disk, on which the processes of a broker or a controller follow one another.
type node struct {
	world   *world
	name    string
	host    netip.Addr
	address string
	dice    *dice
	skew    time.Duration
	serve   startFunc
	stalls  atomic.Int64 // the faults that stall its disk

	mu        sync.Mutex
	disk      *simfs.Disk
	process   *process
	outages   int  // the faults that keep it down
	lostPower bool // since the last start
	traps     []*trap
}

func (w *world) newNode(name string, number, port int, serve startFunc) *node {
	n := &node{world: w, name: name, host: host(number), dice: newDice(w.seed, nodeStream+uint64(number)), serve: serve, disk: simfs.New(0)}
	n.address, n.skew = netip.AddrPortFrom(n.host, uint16(port)).String(), n.dice.upTo(2*w.skew)-w.skew
	return n
}

func (n *node) String() string { return n.name }

func (n *node) current() *process {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.process
}

// A process is one life of a server. Goroutines can't be killed, so a dead one only loses its disk
// and its network, and is then closed where nobody sees it.
type process struct {
	node    *node
	files   *simfs.Process
	sockets *simnet.Process

	life, running context.Context // running also ends when the process is asked to stop
	end, stop     context.CancelFunc
	failing       atomic.Int64 // how many more changes to its disk fail
	faulted       atomic.Bool  // some have
	closed        chan struct{}
}

func (p *process) alive() bool { return p.life.Err() == nil }

func (p *process) kill() {
	p.files.Kill()
	p.sockets.Kill()
	p.end()
}

// start starts a process, unless there is one or a fault keeps the node down.
func (n *node) start() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.outages > 0 || n.process != nil && n.process.alive() {
		return
	}
	// The dead process may still read its mapped files, so the new one gets a copy.
	n.disk = simfs.New(uint64(n.dice.below(1 << 30))).Become(n.disk)
	if n.lostPower {
		n.disk.CutPower()
	}
	p := &process{node: n, sockets: n.world.network.Start(n.host), closed: make(chan struct{})}
	p.files = n.disk.Start(p.beforeCall)
	p.life, p.end = context.WithCancel(context.Background())
	p.running, p.stop = context.WithCancel(p.life)
	n.process, n.lostPower = p, false
	n.world.trace.add(n.name, "starts")
	n.world.processes.Go(func() {
		pprof.Do(p.life, pprof.Labels("seed", fmt.Sprint(n.world.seed), "process", n.name), p.run)
	})
}

func (p *process) run(ctx context.Context) {
	defer close(p.closed)
	defer p.kill()
	n := p.node
	ctx = hooks.WithNetwork(hooks.WithFS(ctx, p.files), p.sockets)
	ctx = hooks.WithClock(ctx, func() time.Time { return time.Now().Add(n.skew) })
	stop, err := n.serve(ctx, p, slog.New(logHandler{process: p}))
	if err != nil {
		p.failed("start", err)
		return
	}
	<-p.running.Done()
	if err := stop(); err != nil {
		p.failed("stop cleanly", err)
	}
}

func (p *process) failed(what string, err error) {
	p.node.mu.Lock() // a fault holds it until the process is dead in every way
	defer p.node.mu.Unlock()
	if p.alive() && !p.faulted.Load() {
		p.node.world.fail(fmt.Errorf("%v does not %s: %w", p.node, what, err))
	}
}

// takeDown ends the process in one of three ways, and returns the function that lets the node start again.
func (n *node) takeDown(how event) (restart func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.outages++
	p := n.process
	switch how {
	case stops:
		p.stop()
	case powerCuts:
		n.lostPower = true
		p.files.Kill()
		p.sockets.CutPower()
		p.kill()
	default:
		p.kill()
	}
	return func() {
		n.world.fail(p.awaitEnd())
		n.mu.Lock()
		n.outages--
		n.mu.Unlock()
		n.start()
	}
}

// replaceDisk is for a node that is down.
func (n *node) replaceDisk() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.disk = simfs.New(0)
}

// awaitEnd returns when another process can take this one's place.
func (p *process) awaitEnd() error {
	ended := p.life.Done()
	if !p.node.world.isBroker(p.node) { // a controller's state can't be copied, so the next one must wait for it
		ended = p.closed
	}
	select {
	case <-ended:
		return nil
	case <-time.After(patience):
		return fmt.Errorf("%v has not stopped within %v", p.node, patience)
	}
}

// opLog is the call that writes a line to a process's log, with the message as its path. A controller
// makes no others, and logs an election or a change of the set before it tells anybody.
const opLog simfs.Op = "log"

// A trap runs a function just before a node's nth call of some kind.
type trap struct {
	matches func(simfs.Call) bool
	left    int
	spring  func(simfs.Call)
}

// set returns a function that removes the trap, and reports whether it was still waiting.
func (n *node) set(t *trap) (remove func() bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.traps = append(n.traps, t)
	return func() bool {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.traps = slices.DeleteFunc(n.traps, func(other *trap) bool { return other == t })
		return t.left > 0
	}
}

// beforeCall lets other goroutines get ahead of a sync, even if it takes no time.
func (p *process) beforeCall(call simfs.Call) error {
	n := p.node
	if !call.Op.Changes() {
		return nil
	}
	if *slowDisks {
		n.takeTime(call)
	} else if call.Op == simfs.OpSync {
		for range pick(n.dice, 0, 0, 1, 8) {
			runtime.Gosched()
		}
	}
	n.springTraps(call)
	if p.failing.Add(-1) >= 0 {
		p.faulted.Store(true)
		n.world.trace.add(n.name, "fails to %s %s", call.Op, call.Path)
		return syscall.EIO
	}
	return nil
}

func (n *node) springTraps(call simfs.Call) {
	var sprung []*trap
	n.mu.Lock()
	for _, t := range n.traps {
		if t.matches(call) {
			if t.left--; t.left == 0 {
				sprung = append(sprung, t)
			}
		}
	}
	n.mu.Unlock()
	for _, t := range sprung {
		t.spring(call)
	}
}
