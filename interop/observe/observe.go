// Package observe asks controllers, name servers and brokers about a replicated group.
// It uses RocketMQ's own requests, so each server may be Silo or RocketMQ.
package observe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/test/hooks"
)

// requestTimeout is short, since a server may be paused and the caller asks again.
const requestTimeout = time.Second

// An Observer keeps a connection to each server that it has asked. It is safe for concurrent use.
type Observer struct {
	brokerName string
	client     *wire.Server

	mu    sync.Mutex
	peers map[string]*wire.Peer
}

// New returns an observer of the group with that brokerName. A nil network is the real one.
func New(brokerName string, network hooks.Network) *Observer {
	client := wire.NewServer(wire.Config{Network: network, Logger: slog.New(slog.DiscardHandler)})
	return &Observer{brokerName: brokerName, client: client, peers: map[string]*wire.Peer{}}
}

// Close closes the connections.
func (o *Observer) Close() { o.client.Close() }

// A Group is what the leading controller says. Brokers go by their addresses for clients.
type Group struct {
	Leader                string // the controller that has answered
	Master                string // empty if there is none
	MasterEpoch, SetEpoch int64
	InSync                []string // sorted, with the master
}

// Group asks all controllers at once, and returns the first answer of a leader.
func (o *Observer) Group(ctx context.Context, controllers ...string) (Group, error) {
	type answer struct {
		group Group
		err   error
	}
	answers := make(chan answer, len(controllers))
	for _, addr := range controllers {
		go func() {
			group, err := o.groupAt(ctx, addr)
			answers <- answer{group, err}
		}()
	}
	failure := errors.New("no controller knows the group")
	for range controllers {
		a := <-answers
		if a.err == nil {
			return a.group, nil
		}
		failure = errors.Join(failure, a.err)
	}
	return Group{}, failure
}

func (o *Observer) groupAt(ctx context.Context, controller string) (Group, error) {
	body, err := o.askJSON(ctx, controller, wire.Command{Code: wire.InSyncSets, Body: fmt.Appendf(nil, "[%q]", o.brokerName)})
	if err != nil {
		return Group{}, err
	}
	info := body.Object("replicasInfoTable").Object(o.brokerName)
	if info.Len() == 0 {
		return Group{}, fmt.Errorf("%s does not list %s", controller, o.brokerName)
	}
	group := Group{Leader: controller}
	group.Master, _ = info.String("masterAddress")
	group.MasterEpoch, _ = info.Int("masterEpoch")
	group.SetEpoch, _ = info.Int("syncStateSetEpoch")
	for _, member := range info.Objects("inSyncReplicas") {
		addr, _ := member.String("brokerAddress")
		group.InSync = append(group.InSync, addr)
	}
	slices.Sort(group.InSync)
	return group, nil
}

// RoutedMaster returns the master in a name server's route for a topic, or "" if the route has none.
func (o *Observer) RoutedMaster(ctx context.Context, nameServer, topic string) (string, error) {
	route, err := o.askJSON(ctx, nameServer, wire.Command{Code: wire.Route, Fields: wire.Fields{wire.Text("topic", topic)}})
	if err != nil {
		return "", err
	}
	for _, broker := range route.Objects("brokerDatas") {
		if name, _ := broker.String("brokerName"); name == o.brokerName {
			master, _ := broker.Object("brokerAddrs").String("0")
			return master, nil
		}
	}
	return "", nil
}

// LogEnd returns where a broker's commit log ends.
func (o *Observer) LogEnd(ctx context.Context, broker string) (int64, error) {
	status, err := o.askJSON(ctx, broker, wire.Command{Code: wire.BrokerStatus})
	if err != nil {
		return 0, err
	}
	end, _ := status.Object("table").String("commitLogMaxOffset")
	return strconv.ParseInt(end, 10, 64)
}

// CreateTopic creates a topic on one broker, whatever its role. A replica would copy it only some seconds later.
func (o *Observer) CreateTopic(ctx context.Context, broker, topic string, queues int) error {
	_, err := o.ask(ctx, broker, wire.Command{Code: wire.UpdateTopic, Fields: wire.Fields{
		wire.Text("topic", topic), wire.Text("defaultTopic", "TBW102"), wire.Int("readQueueNums", queues), wire.Int("writeQueueNums", queues),
		wire.Int("perm", 6), wire.Text("topicFilterType", "SINGLE_TAG"), wire.Int("topicSysFlag", 0), wire.Bool("order", false),
	}})
	return err
}

func (o *Observer) askJSON(ctx context.Context, addr string, request wire.Command) (*jsonfile.Object, error) {
	body, err := o.ask(ctx, addr, request)
	if err != nil {
		return nil, err
	}
	return jsonfile.Parse(body)
}

func (o *Observer) ask(ctx context.Context, addr string, request wire.Command) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	peer, err := o.connect(ctx, addr)
	if err != nil {
		return nil, err
	}
	answer, err := peer.Ask(ctx, request)
	if err != nil {
		peer.Close() // after a partition, a new connection works before TCP retries on the old one
	} else {
		err = answer.Err()
	}
	if err != nil {
		return nil, fmt.Errorf("request %d to %s: %w", request.Code, addr, err)
	}
	return answer.Body, nil
}

func (o *Observer) connect(ctx context.Context, addr string) (*wire.Peer, error) {
	o.mu.Lock()
	peer := o.peers[addr]
	o.mu.Unlock()
	if peer != nil && !peer.Closed() {
		return peer, nil
	}
	peer, err := o.client.Dial(ctx, addr, nil)
	if err != nil {
		return nil, err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if other := o.peers[addr]; other != nil && !other.Closed() {
		peer.Close()
		return other, nil
	}
	o.peers[addr] = peer
	return peer, nil
}

// Await calls check, with a pause between the calls, until it returns nil. If ctx or the
// time limit ends first, the error includes check's last one.
func Await(ctx context.Context, limit, pause time.Duration, check func() error) error {
	for deadline := time.Now().Add(limit); ; time.Sleep(pause) {
		err := check()
		if err == nil {
			return nil
		}
		if ctx.Err() != nil || time.Now().After(deadline) {
			return fmt.Errorf("%w: %w", cmp.Or(context.Cause(ctx), fmt.Errorf("waited for %v", limit)), err)
		}
	}
}
