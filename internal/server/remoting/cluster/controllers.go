package cluster

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/silo/silo/internal/notify"
	"github.com/silo/silo/internal/server/remoting"
	"github.com/silo/silo/internal/server/remoting/wire"
)

const (
	// controllerTimeout bounds a request to a controller, with its dial.
	controllerTimeout = 2 * time.Second
	// probeInterval is how often each controller is asked whether it leads.
	probeInterval = time.Second
	// hurryInterval takes the place of longer intervals while something is unsettled.
	hurryInterval = 100 * time.Millisecond
)

// controllers keeps one connection to each controller. It is safe for concurrent use.
//
// A controller takes a broker for dead when the connection of its heartbeats closes. So a
// connection is closed only on purpose, or after another has taken its place.
type controllers struct {
	client *wire.Server
	// heartbeat returns the next heartbeat. found is rung when a leader has been found.
	heartbeat func() wire.Command
	found     notify.Bell

	mu      sync.Mutex
	links   []*controllerLink
	leader  *controllerLink
	beating bool
	lost    notify.Signal // the leader has changed
}

type controllerLink struct {
	addr string
	// These are guarded by controllers.mu.
	peer *wire.Peer
	err  error
}

// run returns when ctx is done, and leaves the connections open.
func (c *controllers) run(ctx context.Context, interval time.Duration) {
	var running sync.WaitGroup
	defer running.Wait()
	for _, l := range c.links {
		running.Go(func() { c.watch(ctx, l) })
	}
	for notify.Sleep(ctx, interval) {
		c.beat()
	}
}

func (c *controllers) watch(ctx context.Context, l *controllerLink) {
	for {
		lost := c.lost.Next()
		leads, err := c.probe(ctx, l)
		pause := probeInterval
		if !c.noteProbe(l, leads, err) {
			pause = hurryInterval
		}
		if !notify.Wait(ctx, lost, pause) {
			return
		}
	}
}

// noteProbe reports whether some controller is known to lead.
func (c *controllers) noteProbe(l *controllerLink, leads bool, err error) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	l.err = err
	if leads && c.leader != l {
		c.leader = l
		c.found.Ring()
	} else if !leads {
		c.forgetLeader(l)
	}
	return c.leader != nil
}

// forgetLeader makes all links look for the leader, if l was that. The caller holds mu.
func (c *controllers) forgetLeader(l *controllerLink) {
	if c.leader == l {
		c.leader = nil
		c.lost.Notify()
	}
}

func askIfLeader(ctx context.Context, peer *wire.Peer) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, controllerTimeout)
	defer cancel()
	answer, err := peer.Ask(ctx, wire.Command{Code: wire.ControllerMetadata})
	if err != nil {
		return false, err
	}
	return remoting.ReadControllerMetadata(answer.Fields).IsLeader, answer.Err()
}

// probe asks a controller whether it leads, and replaces a connection on which it does not answer.
func (c *controllers) probe(ctx context.Context, l *controllerLink) (leads bool, err error) {
	c.mu.Lock()
	old := l.peer
	c.mu.Unlock()
	if old != nil && !old.Closed() {
		if leads, err = askIfLeader(ctx, old); err == nil {
			return leads, nil
		}
		c.noteProbe(l, false, err)
	}
	dialing, cancel := context.WithTimeout(ctx, controllerTimeout)
	defer cancel()
	peer, err := c.client.Dial(dialing, l.addr, nil)
	if err != nil {
		return false, err
	}
	if leads, err = askIfLeader(ctx, peer); err != nil {
		peer.Close()
		return false, err
	}
	c.mu.Lock()
	l.peer = peer
	c.mu.Unlock()
	c.beat()
	if old != nil && !old.Closed() {
		leads, err = askIfLeader(ctx, peer) // the answer shows that the heartbeat has arrived
		old.Close()
	}
	return leads, err
}

func (c *controllers) beat() {
	heartbeat := c.heartbeat()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, l := range c.links {
		if c.beating && l.peer != nil {
			l.peer.Notify(heartbeat) // the next probe replaces a connection that has failed
		}
	}
}

// setBeating starts or stops the heartbeats. Stopping them tells the controllers at once.
func (c *controllers) setBeating(on bool) {
	c.mu.Lock()
	changed := c.beating != on
	c.beating = on
	for _, l := range c.links {
		if changed && !on && l.peer != nil {
			l.peer.Close()
			c.forgetLeader(l)
		}
	}
	c.mu.Unlock()
	if changed {
		c.beat()
	}
}

// leaderAddr returns "" unless a controller is known to lead.
func (c *controllers) leaderAddr() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.leader == nil {
		return ""
	}
	return c.leader.addr
}

var errNoLeader = errors.New("no controller that leads is reached")

// ask returns the leader's response, whatever its code. If the error is errNoLeader, nothing was sent.
func (c *controllers) ask(ctx context.Context, request wire.Command, timeout time.Duration) (*wire.Command, error) {
	l, peer, err := c.leading()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	answer, err := peer.Ask(ctx, request)
	if err == nil && answer.Code == wire.NotLeader {
		err = answer.Err()
	}
	if err != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.forgetLeader(l)
		return nil, fmt.Errorf("the controller at %s does not answer as the leader: %w", l.addr, err)
	}
	return answer, nil
}

func (c *controllers) leading() (*controllerLink, *wire.Peer, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.leader != nil {
		return c.leader, c.leader.peer, nil
	}
	var states []string
	for _, l := range c.links {
		if refusal, ok := errors.AsType[*wire.Error](l.err); ok {
			states = append(states, l.addr+" refuses: "+refusal.Remark)
		} else if l.err != nil || l.peer == nil {
			states = append(states, l.addr+" does not answer")
		} else {
			states = append(states, l.addr+" does not lead")
		}
	}
	return nil, nil, fmt.Errorf("%w (%s); check controllerAddr, and that most of the controllers run and allow this address", errNoLeader, strings.Join(states, ", "))
}
