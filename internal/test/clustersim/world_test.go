package clustersim

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/silo/silo/internal/notify"
	"github.com/silo/silo/internal/server/controller"
	"github.com/silo/silo/internal/test/simnet"
)

const roundsPerSeed = 16

// host returns a loopback address, so that a server that bypassed the hook would still not reach another machine.
func host(number int) netip.Addr { return netip.AddrFrom4([4]byte{127, 0, 2, byte(number)}) }

// A world is one seed's cluster, with its clients and its faults.
type world struct {
	setup
	seed    uint64
	confDir string
	network *simnet.Network
	trace   *trace
	dice    *dice // of the faults
	ledger  *ledger
	load    *workload
	admin   *admin

	brokers, controllers []*node
	processes            sync.WaitGroup

	// ctx ends at the first failure, which is its cause.
	ctx    context.Context
	cancel context.CancelCauseFunc

	mu      sync.Mutex
	tally   tally
	masters map[int64]*node // by epoch
}

func newWorld(seed uint64, confDir string) *world {
	w := &world{
		setup: newSetup(newDice(seed, setupStream)), seed: seed, confDir: confDir,
		trace: &trace{began: time.Now()}, dice: newDice(seed, faultStream), masters: map[int64]*node{},
	}
	w.ctx, w.cancel = context.WithCancelCause(context.Background())
	w.network, w.ledger = simnet.New(seed, w.latency), newLedger(w)
	for i := 1; i <= w.brokerCount; i++ {
		w.brokers = append(w.brokers, w.newNode(fmt.Sprint("b", i), i, brokerPort, w.startBroker))
	}
	for i := 1; i <= w.controllerCount; i++ {
		w.controllers = append(w.controllers, w.newNode(fmt.Sprint("c", i), 10+i, controllerPort, w.controllerOn(controller.NewMemory())))
	}
	w.load, w.admin = newWorkload(w, host(100)), newAdmin(w, host(200))
	return w
}

func (w *world) isBroker(n *node) bool { return slices.Contains(w.brokers, n) }

func (w *world) nodes() []*node { return slices.Concat(w.brokers, w.controllers) }

// fail ends the seed, unless err is nil.
func (w *world) fail(err error) {
	if err != nil {
		w.trace.add("check", "%v", err)
		w.trace.end()
		w.cancel(err)
	}
}

// run returns the first promise that is broken.
func (w *world) run() error {
	for _, n := range w.brokers {
		if err := w.writeConf(n); err != nil {
			return err
		}
	}
	for _, n := range w.nodes() {
		n.start()
	}
	w.load.start()
	w.fail(w.story())
	w.load.stop()
	w.admin.close()
	if w.ctx.Err() == nil {
		w.fail(w.stopAndVerify())
	}
	for _, n := range w.nodes() {
		n.current().kill()
	}
	w.processes.Wait()
	w.cancel(nil)
	if err := context.Cause(w.ctx); !errors.Is(err, context.Canceled) {
		return err
	}
	return w.countFailovers()
}

func (w *world) story() error {
	for round := 0; round < roundsPerSeed && w.ctx.Err() == nil; round++ {
		if err := w.betweenRounds(); err != nil {
			return err
		}
		notify.Sleep(w.ctx, w.dice.upTo(500*time.Millisecond))
		w.trace.add("fault", "round %d", round+1)
		if err := w.round(); err != nil {
			return err
		}
	}
	return w.audit()
}

// betweenRounds lets some rounds begin while the group still recovers from the last one, or still forms.
func (w *world) betweenRounds() error {
	if w.dice.oneIn(4) {
		return nil
	}
	if err := w.awaitWhole(); err != nil || !w.dice.oneIn(6) {
		return err
	}
	return w.interimAudit()
}
