package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/namesrv"
	"github.com/silo/silo/internal/server/remoting/wire"
)

// Lacks reports whether the name servers' word is that a broker does not have a topic. It is
// for a broker that can't be asked itself.
func (c *Client) Lacks(ctx context.Context, b Broker, topic string) bool {
	if c.Direct() || b.Addr == "" { // the routes of a missing master may be gone too
		return false
	}
	answered := false
	for _, answer := range Each(c.config.NameServers, func(addr string) (namesrv.Route, error) {
		return AskFor[namesrv.Route](ctx, c, addr, wire.Command{Code: wire.Route, Fields: wire.Fields{wire.Text("topic", topic)}})
	}) {
		if slices.ContainsFunc(answer.Value.Queues, func(q namesrv.Queues) bool { return q.BrokerName == b.Name }) {
			return false
		}
		answered = answered || answer.Err == nil || errors.Is(answer.Err, core.ErrNoTopic)
	}
	return answered
}

// ClearRoutes makes the name servers forget a topic that the given masters have deleted.
// Silo's do so anyway, but RocketMQ's keep a route until they are told. The request covers
// a whole cluster, so it is not sent for one in which another master has the topic.
func (c *Client) ClearRoutes(ctx context.Context, topic string, deleted []Broker) error {
	if len(deleted) == 0 {
		return nil
	} else if c.Direct() {
		c.config.Warn("no name server was told, since --broker has an address; one of RocketMQ's keeps the route until the broker stops")
		return nil
	}
	all, err := c.registered(ctx)
	if err != nil {
		return err
	}
	routed := func(b Broker) bool { return !c.Lacks(ctx, b, topic) }
	clusters := map[string]bool{}
	for _, b := range deleted {
		clusters[b.Cluster] = true
	}
	for _, b := range masters(all) {
		if clusters[b.Cluster] && !slices.Contains(deleted, b) && routed(b) {
			c.config.Warn("%s may keep the topic, so the routes of %s were not cleared; a name server of RocketMQ's goes on listing the deleted queues until their broker stops", b.Name, b.Cluster)
			delete(clusters, b.Cluster)
		}
	}
	var failures []error
	for cluster := range clusters {
		for _, answer := range Each(c.config.NameServers, func(addr string) (*wire.Command, error) {
			return c.Ask(ctx, addr, wire.Command{Code: wire.DeleteRoute, Fields: wire.Fields{wire.Text("topic", topic), wire.Text("clusterName", cluster)}})
		}) {
			// An account may delete a topic without the right to change a name server, which is no loss if the route is gone.
			if answer.Err != nil && (!errors.Is(answer.Err, core.ErrDenied) || slices.ContainsFunc(deleted, routed)) {
				failures = append(failures, fmt.Errorf("the name server %s may still have the route of %s: %w", answer.From, topic, answer.Err))
			}
		}
	}
	return errors.Join(failures...)
}
