package cluster

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/periodic"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/namesrv"
	"github.com/silo/silo/internal/server/remoting"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/store/offsets"
	"github.com/silo/silo/internal/store/timerlog"
)

// mirrorInterval is how often a replica fetches what its master keeps beside the log.
const mirrorInterval = 3 * time.Second

// follow applies what a name server says of the master.
func (n *Node) follow(ctx context.Context, master namesrv.Broker) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if master.Addr == "" || master.Addr == n.Addr {
		return nil
	}
	if master.HAAddr != n.master.HAAddr {
		if err := n.Core.Follow(ctx, master.HAAddr); err != nil {
			return err
		}
	}
	n.master = master
	return nil
}

// mirror makes a replica under a controller copy the tables of the master at addr, or of none if that is "".
// When it returns, nothing of an earlier master's is applied any more. Calls must not overlap.
func (n *Node) mirror(addr string) {
	if n.stopMirror != nil {
		n.stopMirror()
		n.stopMirror = nil
	}
	if addr == "" {
		return
	}
	m := &masterLink{remote: remote{node: n, addr: addr}}
	m.mirror = n.Core.Mirror(m)
	ctx, cancel := context.WithCancel(n.lifetime)
	done := make(chan struct{})
	n.stopMirror = func() { cancel(); <-done }
	n.running.Go(func() {
		defer close(done)
		defer m.disconnect()
		// The replica can be elected as soon as it follows, so its first copy does not wait for the interval.
		pause := 2 * time.Millisecond
		interval := func() time.Duration { return pause }
		periodic.RepeatVarying(ctx, n.logger, interval, nil, "copying the master's topics, groups and offsets", func(ctx context.Context) error {
			pause = min(2*pause, mirrorInterval)
			if !n.Core.Following() {
				return nil
			}
			pause = mirrorInterval
			if err := m.mirror.AdoptOffsets(ctx); err != nil {
				return err
			}
			return m.mirror.Copy(ctx)
		})
		_ = m.mirror.AdoptOffsets(n.lifetime) // without these, more messages are consumed again
	})
}

// masterLink is a [core.Master] over the remoting protocol. It is not safe for concurrent use.
type masterLink struct {
	remote
	mirror *core.Mirror // nil until a master is known
}

// copy runs the mirror once, against the master that is known now.
func (m *masterLink) copy(ctx context.Context) error {
	n := m.node
	if master, found := n.Registry.Master(n.Core.Config().Name); found {
		if err := n.follow(ctx, master); err != nil {
			return err
		}
	}
	// This comes first because it needs no master, and the last one may be gone for good.
	if m.mirror != nil {
		if err := m.mirror.AdoptOffsets(ctx); err != nil {
			return err
		}
	}
	n.mu.Lock()
	master := n.master
	n.mu.Unlock()
	if master.Addr != m.addr {
		m.disconnect()
		m.addr, m.mirror = master.Addr, n.Core.Mirror(m)
	}
	switch {
	case m.addr == "":
		return errors.New("no name server knows of a master, so topics, groups and offsets are not copied; check that namesrvAddr and brokerName are the master's")
	case master.HAAddr == "" && !n.Core.MasterIsFixed():
		return fmt.Errorf("the master at %s serves no replicas; set its brokerRole", m.addr)
	}
	return m.mirror.Copy(ctx)
}

func (m *masterLink) document(ctx context.Context, code wire.Code) (*jsonfile.Object, error) {
	answer, err := m.ask(ctx, wire.Command{Code: code})
	if err != nil {
		return nil, err
	}
	return jsonfile.Parse(answer.Body)
}

func (m *masterLink) Topics(ctx context.Context) (*jsonfile.Object, error) {
	return m.document(ctx, wire.AllTopics)
}

func (m *masterLink) Groups(ctx context.Context) (*jsonfile.Object, error) {
	return m.document(ctx, wire.AllGroups)
}

func (m *masterLink) RequestModes(ctx context.Context) (*jsonfile.Object, error) {
	return m.document(ctx, wire.AllRequestModes)
}

// Users leaves out the policies of a user who was created between its two requests, until the next copy.
func (m *masterLink) Users(ctx context.Context) ([]acl.User, error) {
	users, _, err := remoting.FetchUsers(func(c wire.Command) (*wire.Command, error) { return m.ask(ctx, c) })
	return users, err
}

func (m *masterLink) Offsets(ctx context.Context) (_ *core.MasterOffsets, err error) {
	var documents [3]*jsonfile.Object
	for i, code := range []wire.Code{wire.AllOffsets, wire.AllDelayOffsets, wire.BrokerStatus} {
		if documents[i], err = m.document(ctx, code); err != nil {
			return nil, err
		}
	}
	text, _ := documents[2].Object("table").String("commitLogMaxOffset")
	logEnd, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return nil, fmt.Errorf("the master does not say where its log ends: %w", err)
	}
	return &core.MasterOffsets{Consumers: documents[0].Object(offsets.Table), Delays: documents[1].Object(offsets.Table), LogEnd: logEnd}, nil
}

func (m *masterLink) Timers(ctx context.Context) (timerlog.Checkpoint, error) {
	answer, err := m.ask(ctx, wire.Command{Code: wire.TimerCheckpoint})
	if err != nil {
		return timerlog.Checkpoint{}, err
	}
	return remoting.DecodeTimerCheckpoint(answer.Body)
}

func (m *masterLink) IsEmpty(ctx context.Context, q record.Queue) (bool, error) {
	answer, err := m.ask(ctx, wire.Command{Code: wire.MaxOffset, Fields: wire.Fields{wire.Text("topic", q.Topic), wire.Int("queueId", q.ID)}})
	return err == nil && answer.Fields.Get("offset") == "0", err
}

func (m *masterLink) Commit(ctx context.Context, c core.Commit) error {
	_, err := m.ask(ctx, wire.Command{Code: wire.UpdateOffset, Fields: wire.Fields{
		wire.Text("consumerGroup", c.Group), wire.Text("topic", c.Queue.Topic), wire.Int("queueId", c.Queue.ID), wire.Int("commitOffset", c.Next),
		wire.Bool(remoting.FromReplicaField, c.FromReplica),
	}})
	return err
}
