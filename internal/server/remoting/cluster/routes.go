package cluster

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/namesrv"
	"github.com/silo/silo/internal/server/remoting/wire"
)

const (
	// lookupTimeout bounds the wait for the name servers, and again that for the other
	// brokers. Both together stay below the 3 seconds that clients wait for a route.
	lookupTimeout = time.Second
	// How long an answer is used: a name server's, another broker's, and the last one after a failure.
	routeLifetime, probeLifetime, failureLifetime = time.Second, 30 * time.Second, 3 * time.Second
	// maxTopicBytes is the longest name that a topic can have.
	maxTopicBytes = 255
)

// shard is the part of a route for the brokers of one name.
type shard struct {
	brokers namesrv.Brokers
	queues  namesrv.Queues
}

func shardsOf(route namesrv.Route) map[string]shard {
	brokers, shards := map[string]namesrv.Brokers{}, map[string]shard{}
	for _, b := range route.Brokers {
		brokers[b.Name] = b
	}
	for _, queues := range route.Queues {
		if b := brokers[queues.BrokerName]; len(b.Addrs) > 0 {
			b.Addrs = maps.Clone(b.Addrs)
			shards[b.Name] = shard{b, queues}
		}
	}
	return shards
}

// route returns where a topic is. What it says of this broker is current, except that the other name
// servers must grant the write permission too. While they are down, it repeats what they last said.
func (n *Node) route(_ context.Context, topic string) (route namesrv.Route, known bool, err error) {
	return routeOf(n.shards(topic))
}

// GRPCRoute is route for the brokers that serve gRPC.
func (n *Node) GRPCRoute(_ context.Context, topic string) (route namesrv.Route, known bool, err error) {
	shards := n.shards(topic)
	n.keepGRPC(shards)
	return routeOf(shards)
}

func (n *Node) shards(topic string) map[string]shard {
	var theirs namesrv.Route
	if len(n.registrars) > 0 && len(topic) <= maxTopicBytes {
		theirs = n.routes.get(topic, func(last namesrv.Route) (namesrv.Route, time.Duration) { return n.lookUp(topic, last) })
	}
	ours, _ := n.Registry.Route(topic, "")
	return n.merge(shardsOf(ours), shardsOf(theirs))
}

func routeOf(shards map[string]shard) (route namesrv.Route, known bool, err error) {
	for _, s := range slices.SortedFunc(maps.Values(shards), func(a, b shard) int { return strings.Compare(a.brokers.Name, b.brokers.Name) }) {
		if len(s.brokers.Addrs) > 0 {
			route.Brokers, route.Queues = append(route.Brokers, s.brokers), append(route.Queues, s.queues)
		}
	}
	return route, len(route.Brokers) > 0, nil
}

// merge completes what the name server of this process knows with what the others have said.
func (n *Node) merge(ours, theirs map[string]shard) map[string]shard {
	for name, their := range theirs {
		our, found := ours[name]
		switch {
		case found:
			// wipeWritePerm reaches only the name servers that the operator has named.
			our.queues.Perm &= their.queues.Perm | ^catalog.Write
			ours[name] = our
			for id, addr := range their.brokers.Addrs {
				if _, taken := our.brokers.Addrs[id]; !taken && addr != n.Addr {
					our.brokers.Addrs[id] = addr
				}
			}
		case name != n.Core.Config().Name:
			ours[name] = their
		case n.Core.IsReplica(): // it has not copied the topic yet, whereas a master has deleted it
			maps.DeleteFunc(their.brokers.Addrs, func(_ int64, addr string) bool { return addr == n.Addr })
			ours[name] = their
		}
	}
	return ours
}

// lookUp asks the name servers that the broker is connected to, until one has the topic.
func (n *Node) lookUp(topic string, last namesrv.Route) (namesrv.Route, time.Duration) {
	peers := make([]*wire.Peer, 0, len(n.registrars))
	for _, r := range n.registrars {
		if peer := r.shared.Load(); peer != nil && !peer.Closed() {
			peers = append(peers, peer)
		}
	}
	lifetime := routeLifetime
	for _, peer := range peers {
		route, err := n.askRoute(peer, topic, lookupTimeout/time.Duration(len(peers)))
		switch {
		case err != nil:
			n.logger.Debug("a name server gives no route", "namesrv", peer.Addr(), "topic", topic, "error", err)
			lifetime = failureLifetime
		case len(route.Brokers) > 0:
			return route, lifetime
		default:
			last = route
		}
	}
	return last, lifetime
}

// askRoute returns an empty route if the name server does not know the topic.
func (n *Node) askRoute(peer *wire.Peer, topic string, timeout time.Duration) (route namesrv.Route, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	answer, err := peer.Ask(ctx, n.signed(wire.Command{Code: wire.Route, Fields: wire.Fields{wire.Text("topic", topic)}}))
	if err != nil || answer.Code == wire.TopicNotExist {
		return route, err
	}
	if err := answer.Err(); err != nil {
		return route, err
	}
	body, err := jsonfile.ParseLenient(answer.Body)
	if err == nil {
		err = body.Decode(&route)
	}
	return route, err
}

// keepGRPC removes the addresses of the brokers that don't serve gRPC.
func (n *Node) keepGRPC(shards map[string]shard) {
	var probes sync.WaitGroup
	var refused sync.Map
	for _, s := range shards {
		for _, addr := range s.brokers.Addrs {
			if addr == n.Addr {
				continue
			}
			probes.Go(func() {
				if !n.probes.get(addr, func(last bool) (bool, time.Duration) { return n.probe(addr, last) }) {
					refused.Store(addr, nil)
				}
			})
		}
	}
	probes.Wait()
	for _, s := range shards {
		maps.DeleteFunc(s.brokers.Addrs, func(_ int64, addr string) bool { _, found := refused.Load(addr); return found })
	}
}

// probe asks a broker whether it serves gRPC, since a name server can't tell. RocketMQ's refuse the request.
func (n *Node) probe(addr string, last bool) (serves bool, lifetime time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	broker := remote{node: n, addr: addr}
	defer broker.disconnect()
	_, err := broker.ask(ctx, wire.Command{Code: wire.ServesGRPC})
	if err == nil {
		return true, probeLifetime
	}
	n.logger.Debug("a broker does not confirm that it serves gRPC", "broker", addr, "reason", err)
	if refusal, _ := errors.AsType[*wire.Error](err); errors.Is(err, core.ErrRefused) && refusal.Code != wire.SystemBusy {
		return false, probeLifetime
	}
	return last, failureLifetime
}
