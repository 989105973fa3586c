package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/notify"
	"github.com/silo/silo/internal/server/brokerconf"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/store/replication"
	"github.com/silo/silo/internal/test/hooks"
)

// Running is a broker for as long as its store stays open.
type Running struct {
	Store *engine.Engine
	Node  *Node
}

// MemberConfig is what a broker in controller mode needs.
type MemberConfig struct {
	Broker brokerconf.Broker
	Addr   string
	// Reopen ends all clients' connections, closes the store, and starts again as a replica.
	Reopen func(context.Context, engine.Control) (*Running, error)
	// Listener returns a listener on the replication port.
	Listener func() net.Listener
	Network  hooks.Network
	Logger   *slog.Logger
}

// Member keeps a broker in the role that its controller gives it. It is a [core.Controller].
//
// The broker acts only on what the leading controller answers when it is asked. Nothing
// depends on how soon it learns of an election: a deposed master can't confirm anything.
type Member struct {
	MemberConfig
	controllers controllers
	wake        notify.Bell

	running  atomic.Pointer[Running]
	id       atomic.Int64 // 0 until it has one
	standing atomic.Pointer[core.Standing]

	// Only the goroutine of run uses these.
	closed     bool  // the store could not be opened again
	registered bool  // with the controller
	group      group // the newest that is known
	term       *term // nil unless the broker leads
	// following is the epoch whose master the store copies from, or has given up on; or 0.
	following int
	// unfit keeps the broker from being elected. It lasts until the store follows a master again.
	unfit bool
	// barred keeps the broker out of its group until it is restarted. Its causes can
	// pass without being cured, and joining could then cost acknowledged messages.
	barred error
	// twinSince is when the controller first had this broker's id alive at another address.
	twinSince time.Time
	// backoff is the pause after the store's next failure.
	backoff time.Duration

	stop  context.CancelFunc
	tasks sync.WaitGroup
}

// NewMember returns a member that does nothing until it is started.
func NewMember(config MemberConfig) *Member {
	m := &Member{MemberConfig: config, wake: notify.NewBell()}
	m.controllers.heartbeat, m.controllers.found = m.heartbeat, m.wake
	for _, addr := range config.Broker.Controller.Addrs {
		m.controllers.links = append(m.controllers.links, &controllerLink{addr: addr})
	}
	m.standing.Store(new(core.Standing))
	return m
}

// Start takes over a broker whose store has just been opened. ctx lasts until Close.
func (m *Member) Start(ctx context.Context, running *Running) error {
	m.running.Store(running)
	if err := m.loadIdentity(); err != nil {
		return err
	}
	m.publish(errUnsettled)
	m.announce()
	m.controllers.client = wire.NewServer(wire.Config{Handler: m.serveController, Network: m.Network, Logger: m.Logger})
	ctx, m.stop = context.WithCancel(ctx)
	m.tasks.Go(func() { m.controllers.run(ctx, m.Broker.Controller.Interval) })
	m.tasks.Go(func() { m.run(ctx) })
	return nil
}

// Close drains a master, and then tells the controllers that the broker is gone.
func (m *Member) Close() {
	if m.stop == nil {
		return
	}
	m.stop()
	m.tasks.Wait()
	if m.term != nil {
		ctx, cancel := context.WithTimeout(context.Background(), controllerTimeout)
		defer cancel()
		running := m.running.Load()
		_ = running.Node.Core.Drain(ctx) // if it fails, so do the sends that still wait
		running.Store.Depose()           // the replicas are about to leave, and would confirm nothing more
		m.term.end()
	}
	m.controllers.client.Close()
}

// Refresh is [core.Controller.Refresh].
func (m *Member) Refresh() { m.wake.Ring() }

// Standing is [core.Controller.Standing].
func (m *Member) Standing() core.Standing {
	standing := *m.standing.Load()
	standing.Leader = m.controllers.leaderAddr()
	return standing
}

func (m *Member) publish(problem error) {
	g := m.group
	m.standing.Store(&core.Standing{BrokerID: m.id.Load(), MasterEpoch: g.epoch, MasterID: g.masterID, MasterAddr: g.masterAddr, InSync: g.set.Members, Problem: problem})
}

// errUnsettled is for a state that passes by itself.
var errUnsettled = errors.New("the broker is waiting for its role")

// quietTime is how long a problem must last to be logged. Every election causes shorter ones.
const quietTime = 2 * time.Second

func (m *Member) run(ctx context.Context) {
	var since time.Time // when the problems began
	var logged string
	for {
		began := time.Now()
		err := m.step(ctx)
		m.publish(err)
		pause := m.Broker.Controller.Interval
		switch {
		case ctx.Err() != nil:
			return
		case err == nil:
			since, logged, m.backoff = time.Time{}, "", 0
		case since.IsZero():
			since, pause = began, hurryInterval/10
		case time.Since(since) < quietTime:
			pause = min(pause, time.Since(since), hurryInterval)
		case err.Error() != logged:
			logged = err.Error()
			m.Logger.Warn(logged)
		}
		// The first wait bounds what a flood of notices can cost the controller.
		if !notify.Sleep(ctx, time.Until(began.Add(2*time.Millisecond))) || !notify.Wait(ctx, m.wake, pause) {
			return
		}
	}
}

// step brings the broker one step closer to its role. It returns nil if the broker has that role.
func (m *Member) step(ctx context.Context) error {
	if err := m.checkStore(ctx); err != nil {
		return err
	}
	if m.barred != nil {
		return m.barred
	} else if !m.registered {
		if err := m.register(ctx); err != nil {
			return err
		}
		m.registered = true
		m.announce()
	}
	g, err := m.fetchGroup(ctx)
	if err != nil {
		m.registered = !hasCode(err, wire.UnknownBrokerName)
		return err
	}
	if known := max(m.group.epoch, m.running.Load().Store.Epochs().Last().Number); g.epoch < known {
		m.controllers.setBeating(m.term != nil)
		err := fmt.Errorf("the controller is at master epoch %d, and this broker has seen %d; %s", g.epoch, known, newControllerCure)
		if g.epoch == 0 && m.group.epoch == 0 {
			m.barred = err // the log's epochs are another controller's, and this one will give out the same numbers
		}
		return err
	}
	m.group = g
	if g.masterID == m.id.Load() && g.masterAddr != m.Addr {
		return m.yieldToTwin(ctx, g.masterAddr)
	}
	if m.term != nil && m.term.epoch == g.epoch {
		m.term.adopt(g.set)
		return nil
	} else if m.term != nil {
		m.Logger.Warn("the broker is no longer the master", "masterEpoch", g.epoch, "master", g.masterAddr)
		if err := m.reopen(ctx, nil); err != nil {
			return err
		}
		return errUnsettled // what the controller has said may be out of date by now
	}
	return m.assume(ctx, g)
}

// rejoinPause separates the connection that has found a cut from the next. A RocketMQ master drops a replica from
// its set by id, usually within 100 ms of a connection's end, even if the replica has joined again over another.
const rejoinPause = 500 * time.Millisecond

// checkStore reopens the store if it needs that.
func (m *Member) checkStore(ctx context.Context) error {
	store := m.running.Load().Store
	if m.closed {
		return m.reopen(ctx, nil)
	}
	err := store.WriteError()
	if cut, ok := errors.AsType[*replication.CutError](err); ok {
		if err := m.reopen(ctx, &cut.Offset); err != nil {
			return fmt.Errorf("cutting the log at offset %d, from where the master's differs: %w", cut.Offset, err)
		}
		notify.Sleep(ctx, rejoinPause)
	} else if errors.Is(err, fault.ErrEnded) {
		return m.resign(ctx, err)
	} else if m.term != nil && m.term.stuck.Load() {
		return m.resign(ctx, errStuck)
	}
	return nil
}

func (m *Member) reopen(ctx context.Context, cut *int64) error {
	if m.term != nil {
		m.running.Load().Store.Depose()
		m.term.end()
	}
	m.term, m.following = nil, 0
	running, err := m.Reopen(ctx, engine.Control{Cut: cut})
	if m.closed = err != nil; m.closed {
		m.controllers.setBeating(false)
		m.pause(ctx)
		return fmt.Errorf("the store can't be opened again: %w", err)
	}
	m.running.Store(running)
	m.announce()
	return nil
}

// resign gives up the broker's role, and opens its store again. If it was the master, the next step asks for an election.
func (m *Member) resign(ctx context.Context, cause error) error {
	m.Logger.Error("the broker gives up its role, and opens its store again", "masterEpoch", m.group.epoch, "cause", cause)
	m.running.Load().Store.Depose() // at once: the controller is about to elect another
	m.controllers.setBeating(false)
	if err := m.reopen(ctx, nil); err != nil {
		return err
	}
	m.pause(ctx)
	return errUnsettled
}

// maxBackoff bounds the pause between attempts while the store keeps failing.
const maxBackoff = time.Minute

// pause waits longer after each failure in a row. An attempt may read the whole log, or use up an epoch.
func (m *Member) pause(ctx context.Context) {
	notify.Sleep(ctx, m.backoff)
	m.backoff = min(max(2*m.backoff, time.Second), maxBackoff)
}

// announce registers a replica with the name servers, once it has an id.
func (m *Member) announce() {
	if id := m.id.Load(); id > 0 {
		m.running.Load().Node.announce(id, m.group.epoch)
	}
}

// assume takes up the role that the controller's view gives a broker that does not lead.
func (m *Member) assume(ctx context.Context, g group) error {
	running, id := m.running.Load(), m.id.Load()
	if m.following != g.epoch {
		if err := m.follow(ctx, "", ""); err != nil {
			return err
		}
		m.following = 0
	}
	stats := running.Store.ReplicationStats()
	_, cuts := errors.AsType[*replication.CutError](stats.Error)
	m.unfit = stats.Stopped && !cuts || m.unfit && !stats.Following
	// An epoch that the log has was led by an earlier process. That may have sent replicas bytes which a
	// crash took from this log, and may have requests under way. So it is never resumed.
	mayLead := !m.unfit && g.epoch > running.Store.Epochs().Last().Number && slices.Equal(g.set.Members, []int64{id})
	m.controllers.setBeating(!m.unfit && (g.masterID != id || mayLead))

	switch {
	case g.masterID == id && mayLead:
		return m.lead(ctx, g)
	case g.masterID == id:
		return m.askForElection(ctx, noCandidate)
	case g.masterID == 0:
		return m.standForElection(ctx, g)
	case m.following == 0:
		return m.findMaster(ctx, g)
	case stats.Following:
		return nil
	case stats.Error != nil && !cuts:
		return stats.Error
	}
	return errUnsettled
}

func (m *Member) standForElection(ctx context.Context, g group) error {
	switch {
	case len(g.set.Members) == 0 && m.Broker.Controller.NotFirst:
		return errors.New("the group has never had a master, and a broker with brokerRole=SLAVE or asyncLearner does not become the first; start the master, or remove that key if this broker has the longest log")
	case len(g.set.Members) > 0 && (m.unfit || !slices.Contains(g.set.Members, m.id.Load())):
		return fmt.Errorf("the group has no master, because only its in-sync set %v is known to have every acknowledged message; start one of those brokers, "+
			"or if their disks are lost, accept the loss with the controller's enableElectUncleanMaster", g.set.Members)
	}
	return m.askForElection(ctx, m.id.Load())
}

func (m *Member) askForElection(ctx context.Context, candidate int64) error {
	_, err := m.call(ctx, m.electRequest(candidate, false))
	if err == nil {
		m.Refresh()
	} else if !hasCode(err, wire.MasterStillExists) {
		return fmt.Errorf("asking for an election: %w", err)
	}
	return errUnsettled
}

// findMaster asks the master itself for its replication address. A name server may still have an earlier master's.
func (m *Member) findMaster(ctx context.Context, g group) error {
	const timeout = time.Second // the broker may have to lead in place of this master
	asking, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	master := remote{node: m.running.Load().Node, addr: g.masterAddr}
	defer master.disconnect()
	answer, err := master.ask(asking, wire.Command{Code: wire.ExchangeHAInfo})
	if hasCode(err, wire.NoPermission) {
		return fmt.Errorf("the master at %s refuses this broker's account, so nothing is copied; put one of its super users into innerClientAuthenticationCredentials, "+
			"or give both brokers the same plain_acl.yml: %w", g.masterAddr, err)
	} else if err != nil {
		return fmt.Errorf("the master at %s does not give its replication address: %w", g.masterAddr, err)
	}
	haAddr := answer.Fields.Get("masterHaAddress")
	if haAddr == "" {
		return fmt.Errorf("the broker at %s has been elected, and does not lead yet", g.masterAddr)
	}
	if err := m.follow(ctx, g.masterAddr, haAddr); err != nil {
		return err
	}
	m.following = g.epoch
	m.announce()
	return errUnsettled
}

// follow makes the broker copy from a master, or from none if the addresses are "".
func (m *Member) follow(ctx context.Context, addr, haAddr string) error {
	running, settings := m.running.Load(), m.Broker.Controller
	running.Node.mirror(addr)
	return running.Store.FollowLeader(ctx, haAddr, replication.Candidate{ID: m.id.Load(), FromLastFile: settings.FromLastFile, Learner: settings.Learner}, m.Refresh)
}
