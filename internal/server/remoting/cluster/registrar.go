package cluster

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/silo/silo/internal/notify"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/namesrv"
	"github.com/silo/silo/internal/server/remoting"
	"github.com/silo/silo/internal/server/remoting/wire"
)

const (
	// registerInterval is RocketMQ's. A name server drops a broker after four intervals.
	registerInterval = 30 * time.Second
	// retryInterval is for a name server that is down, or knows no master yet.
	retryInterval = time.Second
	// A table up to this size is always registered whole, which works with any name
	// server. For a larger one, a registration between the regular ones has only the
	// changes, as in RocketMQ.
	smallTable = 500
)

// registrar keeps the broker registered with one name server of namesrvAddr.
type registrar struct {
	remote
	bell notify.Bell
	// shared is the connection, for other goroutines to look routes up with.
	shared atomic.Pointer[wire.Peer]

	mu      sync.Mutex
	changed map[string]bool // since the last registration
	whole   bool            // the next one must have all topics
}

func (r *registrar) addChanges(names []string, whole bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, name := range names {
		r.changed[name] = true
	}
	r.whole = r.whole || whole
	r.bell.Ring()
}

// takeChanges returns what the next registration must have. names is never nil.
func (r *registrar) takeChanges() (names []string, whole bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	names, whole = slices.AppendSeq([]string{}, maps.Keys(r.changed)), r.whole
	r.changed, r.whole = map[string]bool{}, false
	return names, whole
}

func (r *registrar) run(ctx context.Context, tried func()) {
	logger := r.node.logger.With("namesrv", r.addr)
	defer func() {
		// Then clients learn of the stop with their next route, long before the name server would notice.
		if r.connected() {
			_, _ = r.ask(context.WithoutCancel(ctx), wire.Command{Code: wire.UnregisterBroker, Fields: identity(r.node.self.Load())})
		}
	}()
	for r.node.self.Load() == nil {
		if !notify.Wait(ctx, r.bell, registerInterval) {
			return
		}
	}
	var due time.Time // for the next whole table
	for failing, first := false, true; ; first = false {
		names, whole := r.takeChanges()
		if whole || failing || !r.connected() || !time.Now().Before(due) || r.node.Core.TopicCount() <= smallTable {
			names, due = nil, time.Now().Add(registerInterval)
		}
		if whole && r.node.controlled {
			// RocketMQ's name server unregisters in the background, and may not be done with this broker's last role.
			due = time.Now().Add(retryInterval)
		}
		complete, err := r.register(ctx, names)
		r.shared.Store(r.peer)
		tried()
		switch {
		case ctx.Err() != nil:
			return
		case err != nil && !failing:
			logger.Error("the broker can't register, and tries again", "error", err)
		case err == nil && (failing || first):
			logger.Info("the broker is registered")
		}
		failing = err != nil
		if !r.wait(ctx, complete, due) {
			return
		}
	}
}

// wait returns when there is reason to register again, or reports false if the broker stops first.
func (r *registrar) wait(ctx context.Context, complete bool, due time.Time) bool {
	for {
		select {
		case <-ctx.Done():
			return false
		case <-r.bell:
			return true
		case <-time.After(retryInterval):
			seeksMaster := r.node.seeksMaster() && !r.node.Core.Following()
			if !complete || seeksMaster || !r.connected() || !time.Now().Before(due) {
				return true
			}
		}
	}
}

// seeksMaster reports whether the broker learns of its master from the name servers.
func (n *Node) seeksMaster() bool { return n.Core.IsReplica() && !n.controlled }

func identity(self *registration) wire.Fields {
	return wire.Fields{
		wire.Text("clusterName", self.Cluster), wire.Text("brokerName", self.Name), wire.Text("brokerAddr", self.Addr), wire.Int("brokerId", self.ID),
	}
}

// register sends the named topics, or all if names is nil. complete is false if it
// fails, or if the broker is a replica and the name server knows no master.
func (r *registrar) register(ctx context.Context, names []string) (complete bool, err error) {
	n, self := r.node, r.node.self.Load()
	body := remoting.Encode(remoting.Registration{FilterServers: []string{}, Table: n.advertised(self, names)})
	fields := append(identity(self),
		wire.Text("haServerAddr", n.HAAddr), wire.Bool("compressed", false),
		wire.Int("bodyCrc32", int64(record.CRC(body))), wire.Bool("enableActingMaster", false), wire.Bool(remoting.WholeField, names == nil))
	if self.Zone != "" {
		fields = append(fields, wire.Text(remoting.ZoneField, self.Zone))
	}
	answer, err := r.ask(ctx, wire.Command{Code: wire.RegisterBroker, Body: body, Fields: fields})
	if err != nil || !n.seeksMaster() {
		return err == nil, err
	}
	master := namesrv.Broker{Addr: answer.Fields.Get("masterAddr"), HAAddr: answer.Fields.Get("haServerAddr")}
	return master.Addr != "", n.follow(ctx, master)
}
