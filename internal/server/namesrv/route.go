package namesrv

import (
	"slices"
	"strings"

	"github.com/silo/silo/internal/server/catalog"
)

// MasterID is the id of the master among the brokers of one name.
const MasterID = 0

// Brokers is a master and its replicas.
type Brokers struct {
	Addrs   map[int64]string `json:"brokerAddrs"` // by id
	Name    string           `json:"brokerName"`
	Cluster string           `json:"cluster"`
}

// Queues is the part of a topic that the brokers of one name have.
type Queues struct {
	BrokerName  string       `json:"brokerName"`
	Perm        catalog.Perm `json:"perm"`
	ReadQueues  int          `json:"readQueueNums"`
	SysFlag     int          `json:"topicSysFlag"`
	WriteQueues int          `json:"writeQueueNums"`
}

// Route says where a topic is.
type Route struct {
	Brokers       []Brokers `json:"brokerDatas"`
	FilterServers struct{}  `json:"filterServerTable"`
	OrderConf     string    `json:"orderTopicConf,omitempty"`
	Queues        []Queues  `json:"queueDatas"`
}

// queuesOf returns a topic's queues as its route shows them.
func (g *brokerGroup) queuesOf(topic string) (Queues, bool) {
	queues, found := g.topics[topic]
	if perm, replaced := g.perms[topic]; replaced {
		queues.Perm = perm
	}
	return queues, found
}

// Route returns a topic's route, and whether any broker has the topic. A zone, if
// given, leaves out the brokers of other zones.
func (r *Registry) Route(topic, zone string) (route Route, known bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	route = Route{Brokers: []Brokers{}, Queues: []Queues{}}
	r.each("", func(g *brokerGroup, brokers Brokers) {
		queues, found := g.queuesOf(topic)
		known = known || found
		// A client that is limited to its zone may still read from replicas whose master is down.
		if master := g.brokers[MasterID]; found && (zone == "" || master == nil || strings.EqualFold(master.Zone, zone)) {
			route.Brokers, route.Queues = append(route.Brokers, brokers), append(route.Queues, queues)
		}
	})
	return route, known
}

// Brokers returns all brokers, in order of name.
func (r *Registry) Brokers() (all []Brokers) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	r.each("", func(_ *brokerGroup, brokers Brokers) { all = append(all, brokers) })
	return all
}

// Topics returns the sorted topics of a cluster, or of all if that is "". Only those count
// that have all of one set of bits in their SysFlag, and none of another.
func (r *Registry) Topics(cluster string, with, without int) []string {
	r.mu.RLock()
	defer r.mu.RUnlock()
	topics := []string{}
	r.each(cluster, func(g *brokerGroup, _ Brokers) {
		for name, queues := range g.topics {
			if queues.SysFlag&(with|without) == with {
				topics = append(topics, name)
			}
		}
	})
	slices.Sort(topics)
	return slices.Compact(topics)
}
