package cluster

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/silo/silo/internal/notify"
	"github.com/silo/silo/internal/server/namesrv"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/store/replication"
)

// term is a broker's time as the master, during which it keeps the in-sync set up to date.
type term struct {
	epoch  int
	set    *replication.InSync
	logger *slog.Logger
	// stuck is set if the master has to resign.
	stuck atomic.Bool

	stop    context.CancelFunc
	running sync.WaitGroup
}

var errStuck = errors.New("a request to add a replica that has since failed may still reach the controller, and only a new epoch rules that out")

func (m *Member) lead(ctx context.Context, g group) error {
	running := m.running.Load()
	set, err := running.Store.Lead(ctx, engine.Term{Epoch: g.epoch, SetEpoch: g.set.Epoch, Self: m.id.Load(), Policy: m.Broker.Controller.Policy}, m.Listener())
	if err == nil {
		err = running.Node.Core.Promoted()
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	} else if err != nil {
		return m.resign(ctx, err)
	}
	running.Node.announce(namesrv.MasterID, g.epoch)
	m.Logger.Info("the broker is the master", "masterEpoch", g.epoch, "brokerId", m.id.Load())

	t := &term{epoch: g.epoch, set: set, logger: m.Logger}
	ctx, t.stop = context.WithCancel(ctx)
	t.running.Go(func() { m.keepSet(ctx, t) })
	m.term = t
	return nil
}

func (t *term) end() {
	t.stop()
	t.running.Wait()
}

func (t *term) adopt(set replication.Set) {
	if t.set.Adopt(set) {
		t.logger.Info("the in-sync set has changed", "members", set.Members, "syncStateSetEpoch", set.Epoch)
	}
}

// keepSet takes each change of the in-sync set to the controller.
func (m *Member) keepSet(ctx context.Context, t *term) {
	for notify.Wait(ctx, t.set.Due, hurryInterval) {
		proposal := t.set.Propose()
		if proposal.Resign {
			t.stuck.Store(true)
			m.Refresh()
			return
		} else if len(proposal.Members) == 0 {
			continue
		}
		set, err := m.alterSet(ctx, t.epoch, proposal.Set)
		switch {
		case err == nil:
			t.adopt(set)
			continue
		case hasCode(err, wire.BrokerNotAlive), hasCode(err, wire.InvalidReplicas):
			alive, _ := m.liveBrokers(ctx) // the refusal does not say whom it means; without an answer, it means all
			t.set.Refused(slices.Collect(maps.Keys(alive)))
		case errors.Is(err, errNoLeader):
			t.set.Unsent()
		default:
			// This attempt or an earlier one may have been applied, or the broker deposed. The next step finds out.
			m.Refresh()
		}
		m.Logger.Debug("the in-sync set is not changed", "wanted", proposal.Members, "error", err)
		notify.Sleep(ctx, hurryInterval)
	}
}
