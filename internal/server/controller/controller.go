// Package controller decides which broker of each group is the master, and keeps the groups'
// in-sync sets, as RocketMQ's controller does. It knows no wire format but raft's.
//
// The state (state.go, election.go) is replicated by hashicorp/raft (machine.go, node.go), and every
// rule is checked when a command is applied, so a late request or a deposed leader changes nothing.
// Liveness (liveness.go) is each node's own, and the leader puts what it has seen into its commands.
// The nodes find each other and keep raft's membership in step with their flags in peers.go and members.go.
package controller

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/silo/silo/internal/notify"
	"github.com/silo/silo/internal/test/hooks"
)

// DefaultListen is the address of a controller whose Config names none.
const DefaultListen = "127.0.0.1:9878"

// Config is what a controller needs.
type Config struct {
	// Dir holds the node's state, and is created if missing.
	Dir string
	// Memory, if set, holds the state instead of Dir.
	Memory *Memory
	// Listen is the HOST:PORT for brokers, tools and the other nodes.
	Listen string
	// Peers is the HOST:PORT of every node, this one included. A single node needs none.
	// A new cluster forms once all of them run.
	Peers []string
	// Allow is where brokers and tools may connect from, besides loopback and the peers' hosts.
	Allow  []netip.Prefix
	Logger *slog.Logger
}

// Brokers is how a front end lets the controller reach the brokers.
type Brokers interface {
	// Announce tells a broker of its group's new master: over direct, or if that is nil at
	// the broker's address. It must not wait.
	Announce(g Group, id int64, direct Connection)
	// Drain returns when the master has stopped taking sends and its in-sync set has its whole log.
	Drain(ctx context.Context, g Group, master Connection) error
}

// Controller is one node. It is safe for concurrent use.
type Controller struct {
	logger   *slog.Logger
	brokers  Brokers
	storage  *storage
	machine  *machine
	liveness *liveness
	peers    *peers
	port     *port
	node     *node

	changed   notify.Bell // wakes the watcher
	elections atomic.Int64

	ctx     context.Context
	stop    context.CancelCauseFunc
	running sync.WaitGroup
	close   func() error
}

// Start starts a node on the network of [hooks.Net]. ctx bounds only the start.
// A single node is the leader when Start returns.
func Start(ctx context.Context, config Config, brokers Brokers) (*Controller, error) {
	c := &Controller{logger: cmp.Or(config.Logger, slog.New(slog.DiscardHandler)), brokers: brokers, liveness: newLiveness(), changed: notify.NewBell()}
	c.ctx, c.stop = context.WithCancelCause(context.Background())
	c.machine, c.close = newMachine(c.stop), sync.OnceValue(c.shutDown)
	if err := c.start(ctx, config); err != nil {
		err = cmp.Or(c.Err(), err) // raft does not pass on why the machine or the storage has failed
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Controller) start(ctx context.Context, config Config) (err error) {
	addresses, err := checkPeers(config.Peers)
	if err != nil {
		return err
	}
	if c.storage, err = openStorage(config, c.logger, c.stop); err != nil {
		return err
	}
	listen := cmp.Or(config.Listen, DefaultListen)
	c.peers = newPeers(hooks.Net(ctx), c.storage.id, addresses, c.logger)
	if c.port, err = openPort(ctx, listen, config.Allow, c.peers, c.logger); err != nil {
		return err
	}
	if c.node, err = startNode(c.ctx, c.storage, c.machine, c.peers, c.logger); err != nil {
		return err
	}
	if err := c.node.checkMembers(); err != nil {
		return err
	}
	c.peers.resolve(ctx)
	c.running.Go(func() { c.port.serve(c.ctx, c.node.members) })
	if err := c.peers.findSelf(ctx, listen, c.node.members()); err != nil {
		return err
	}
	c.running.Go(c.watch)
	c.running.Go(func() { c.node.followLeadership(c.liveness.becomeLeader) })
	if len(addresses) <= 1 {
		return c.node.leadAlone(ctx)
	}
	c.running.Go(c.node.keepMembers)
	return nil
}

// Clients returns the connections of brokers and tools that have been admitted. The caller closes it.
func (c *Controller) Clients() net.Listener { return c.port.clients }

// Addr returns the address at which the node listens.
func (c *Controller) Addr() string { return c.port.listener.Addr().String() }

// Done is closed when the node has been closed, or has failed and must be closed.
func (c *Controller) Done() <-chan struct{} { return c.ctx.Done() }

// Err returns why the node has failed, or nil.
func (c *Controller) Err() error {
	if err := context.Cause(c.ctx); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// HandOver lets another node become the leader, if this one is. That spares the brokers
// the wait for an election when the node is about to be closed.
func (c *Controller) HandOver(ctx context.Context) { c.node.handOver(ctx) }

// Close stops the node. Call it before closing the brokers' connections, which would depose their masters.
func (c *Controller) Close() error { return c.close() }

func (c *Controller) shutDown() (err error) {
	c.stop(nil)
	if c.node != nil {
		err = c.node.close()
	}
	c.running.Wait()
	if c.port != nil {
		c.port.close()
	}
	if c.storage != nil {
		err = errors.Join(err, c.storage.close())
	}
	return err
}

// Status is what one node knows, without asking the others.
type Status struct {
	// Leading says that this node is the leader. Leader is the leader's address among
	// Peers, or "" if no leader is known or there are no peers.
	Leading bool
	Leader  string
	Peers   []string
	Term    uint64
	// Members is the number of nodes that have a vote.
	Members int
	// Elections counts the masters that this node has elected since its start.
	Elections int64
}

// Status returns the node's view of the controllers.
func (c *Controller) Status() Status {
	leader := c.node.leader()
	return Status{
		Leading: leader == c.peers.id, Leader: c.peers.addressOf(leader), Peers: c.peers.addresses,
		Term: c.node.raft.CurrentTerm(), Members: len(c.node.members()), Elections: c.elections.Load(),
	}
}

// LocalGroups returns all groups as this node has them, which may be out of date.
func (c *Controller) LocalGroups() []Group { return c.machine.groups() }

// Health returns an error unless the node knows a leader.
func (c *Controller) Health() error {
	if err := c.Err(); err != nil || c.node.leader() != "" {
		return err
	}
	return c.node.notLeader()
}
