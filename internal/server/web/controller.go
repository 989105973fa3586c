package web

import (
	"log/slog"
	"net"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/silo/silo/internal/server/controller"
)

// ServeController is [Serve] for a controller.
func ServeController(c *controller.Controller, listener net.Listener, logger *slog.Logger) (stop func()) {
	return serveMux(listener, newMux(controllerCollector{c}, c.Health), logger)
}

type controllerCollector struct{ node *controller.Controller }

// Describe sends nothing, since the labels come and go with the groups.
func (controllerCollector) Describe(chan<- *prometheus.Desc) {}

func (c controllerCollector) Collect(out chan<- prometheus.Metric) {
	m, status := metrics(out), c.node.Status()
	m.gauge("controller_is_leader", "1 if this controller is the leader.", oneIf(status.Leading))
	m.gauge("controller_has_leader", "1 if this controller knows a leader.", oneIf(status.Leading || status.Leader != ""))
	m.gauge("controller_term", "The raft term, which rises when the controllers elect a leader.", int64(status.Term))
	m.gauge("controller_members", "Controllers that have a vote.", int64(status.Members))
	m.counter("controller_elections_total", "Masters that this controller has elected.", status.Elections)
	for _, g := range c.node.LocalGroups() {
		labels := []string{"cluster", g.Cluster, "broker_name", g.Name}
		alive := int64(0)
		for id := range g.Brokers {
			alive += oneIf(c.node.Alive(g, id))
		}
		m.gauge("controller_has_master", "1 if the group has a master.", oneIf(g.Master != 0), labels...)
		m.gauge("controller_master_epoch", "The group's master epoch.", int64(g.MasterEpoch), labels...)
		m.gauge("controller_in_sync_brokers", "Brokers in the group's in-sync set, the master included.", int64(len(g.InSync)), labels...)
		m.gauge("controller_alive_brokers", "Brokers of the group whose heartbeats reach this controller.", alive, labels...)
	}
}
