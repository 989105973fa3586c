package broker

import (
	"context"
	"sync"
	"time"

	"github.com/silo/silo/internal/namesrv"
	"github.com/silo/silo/internal/protocol"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/remoting"
)

const (
	// registerInterval is RocketMQ's. A name server forgets a broker after four.
	registerInterval = 30 * time.Second
	// retryInterval is for a name server that has gone, or knows of no master yet.
	retryInterval = time.Second
	askTimeout    = 5 * time.Second
)

// identity returns the broker as name servers know it.
func (b *Broker) identity() namesrv.Broker {
	conf := &b.settings.conf
	return namesrv.Broker{Cluster: conf.Cluster, Name: conf.Name, ID: conf.ID, Addr: b.Addr(), HAAddr: b.ReplicationAddr()}
}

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

// register tells the broker's own name server of its topics at once, and the others soon.
func (b *Broker) register() {
	if err := b.names.RegisterOwn(b.identity(), b.topicTable()); err != nil {
		b.settings.Logger.Error("the broker can't register with its own name server", "error", err)
	}
	b.topicsChanged.Notify()
}

// joinCluster keeps the broker registered with the name servers of namesrvAddr. It
// returns once each has been tried.
func (b *Broker) joinCluster(ctx context.Context) {
	var tried sync.WaitGroup
	for _, addr := range b.settings.conf.NameServers {
		tried.Add(1)
		b.running.Go(func() { b.stayRegistered(ctx, &remote{Broker: b, addr: addr}, sync.OnceFunc(tried.Done)) })
	}
	tried.Wait()
}

func (b *Broker) stayRegistered(ctx context.Context, server *remote, tried func()) {
	logger := b.settings.Logger.With("namesrv", server.addr)
	defer func() {
		// Clients learn of it with their next route, and not only when the name server misses it.
		if server.connected() {
			_, _ = server.ask(context.WithoutCancel(ctx), remoting.Command{Code: remoting.UnregisterBroker, Fields: b.identityFields()})
		}
	}()
	for failing, first := false, true; ; first = false {
		changed := b.topicsChanged.Next()
		settled, err := b.registerWith(ctx, server)
		if tried(); ctx.Err() != nil {
			return
		} else if err != nil && !failing {
			logger.Error("the broker can't register, and tries again", "error", err)
		} else if err == nil && (failing || first) {
			logger.Info("the broker is registered")
		}
		failing = err != nil
		for due, waiting := time.Now().Add(registerInterval), true; waiting; {
			select {
			case <-ctx.Done():
				return
			case <-changed:
				waiting = false
			case <-time.After(retryInterval):
				waiting = settled && server.connected() && time.Now().Before(due) && !b.seeksMaster()
			}
		}
	}
}

func (b *Broker) identityFields() remoting.Fields {
	id := b.identity()
	return remoting.Fields{
		remoting.Text("clusterName", id.Cluster), remoting.Text("brokerName", id.Name), remoting.Text("brokerAddr", id.Addr), remoting.Int("brokerId", id.ID),
	}
}

// registerWith reports whether there is no reason to ask again soon.
func (b *Broker) registerWith(ctx context.Context, server *remote) (settled bool, err error) {
	body := protocol.Encode(protocol.Registration{FilterServers: []string{}, Table: b.topicTable()})
	answer, err := server.ask(ctx, remoting.Command{Code: remoting.RegisterBroker, Body: body, Fields: append(b.identityFields(),
		remoting.Text("haServerAddr", b.ReplicationAddr()), remoting.Bool("compressed", false),
		remoting.Int("bodyCrc32", int64(record.CRC(body))), remoting.Bool("enableActingMaster", false),
	)})
	if err != nil || !b.isReplica() {
		return err == nil, err
	}
	master := namesrv.Broker{Addr: answer.Fields.Get("masterAddr"), HAAddr: answer.Fields.Get("haServerAddr")}
	return master.Addr != "", b.follow(ctx, master)
}
