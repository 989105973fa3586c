package broker

import (
	"github.com/silo/silo/internal/namesrv"
	"github.com/silo/silo/internal/protocol"
)

// topicTable returns the topics as name servers are to show them.
func (b *Broker) topicTable() protocol.TopicTable {
	topics, version := b.topics.All()
	table := protocol.TopicTable{Version: version, Topics: make(map[string]protocol.Topic, len(topics))}
	for name, t := range topics {
		t.Perm &= b.settings.conf.Permission | protocol.Inherit
		table.Topics[name] = t
	}
	return table
}

// register tells the name server of the broker's topics.
func (b *Broker) register() {
	conf := &b.settings.conf
	if err := b.names.RegisterOwn(namesrv.Broker{Cluster: conf.Cluster, Name: conf.Name, Addr: b.Addr()}, b.topicTable()); err != nil {
		b.settings.Logger.Error("the broker can't register with its own name server", "error", err)
	}
}
