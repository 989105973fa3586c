package core

import (
	"cmp"
	"context"
	"slices"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/members"
	"github.com/silo/silo/internal/server/namesrv"
)

// Assign is a consumer's request for its share of a topic's queues.
type Assign struct {
	GroupTopic
	ClientID string
	// Strategy is RocketMQ's name for the way to divide the queues: AVG or AVG_BY_CIRCLE.
	Strategy   string
	Broadcasts bool
}

// BrokerQueue is a queue of a topic on any broker of the cluster. The ID -1 stands for all of that broker's.
type BrokerQueue struct {
	Broker string
	ID     int
}

// Assignment is the queues that a consumer is to read, and how.
type Assignment struct {
	Mode   RequestMode
	Queues []BrokerQueue
	// Known is false if the broker can't tell yet. The consumer then keeps the queues
	// that it has, and asks again.
	Known bool
}

// A strategy returns the queues of the member with an index, among that many members.
type strategy func(queues []BrokerQueue, index, members int) []BrokerQueue

// strategies must give RocketMQ's results: the members of a group may ask different brokers.
var strategies = map[string]strategy{
	// Each member gets a run of queues, and the first members get the longer runs.
	"AVG": func(queues []BrokerQueue, index, members int) []BrokerQueue {
		each, extra := len(queues)/members, len(queues)%members
		start := func(i int) int { return i*each + min(i, extra) }
		return queues[start(index):start(index+1)]
	},
	// The queues are dealt out in turn.
	"AVG_BY_CIRCLE": func(queues []BrokerQueue, index, members int) (dealt []BrokerQueue) {
		for i := index; i < len(queues); i += members {
			dealt = append(dealt, queues[i])
		}
		return dealt
	},
}

// maxAssignedQueues bounds the queues of one topic on all brokers, since name servers report their number.
const maxAssignedQueues = 65_536

// UseRoutes sets the function that says where a topic is in the cluster. Without it, assignments
// have only this broker's queues. Call it once, before any request is served.
func (c *Core) UseRoutes(route func(ctx context.Context, topic string) (route namesrv.Route, known bool, err error)) {
	c.findRoute = route
}

// Assign divides the queues of a topic, on all brokers, among the members of a group. It changes nothing.
func (c *Core) Assign(ctx context.Context, from Caller, request Assign) (Assignment, error) {
	if err := from.mayPull(request.Group, request.Topic); err != nil {
		return Assignment{}, err
	}
	if err := checkClientID(request.ClientID); err != nil {
		return Assignment{}, err
	}
	mode := c.requestMode(request.GroupTopic)
	queues, known, err := c.readableQueues(ctx, from, request.Topic)
	if err != nil || !known {
		return Assignment{Mode: mode}, err
	}
	if request.Broadcasts || !c.Live().BalanceQueues {
		return Assignment{mode, queues, true}, nil
	}

	var ids []string
	for _, m := range c.members.Members(members.ConsumerGroup(request.Group)) {
		ids = append(ids, m.ClientID)
	}
	ids = slices.Compact(ids)
	index, isMember := slices.BinarySearch(ids, request.ClientID)
	count := len(ids)
	if mode.Pop && !isMember {
		count++ // its heartbeat may be 30 seconds away, and two members can safely pop one queue until then
	}
	divide, supported := strategies[cmp.Or(request.Strategy, "AVG")]
	switch {
	case mode.Pop && (mode.Share <= 0 || mode.Share >= count-1):
		queues = wholeBrokers(queues)
	case !supported:
		return Assignment{}, fault.New(fault.ErrUnsupported, "the broker has no allocation strategy %.40q; use AVG or AVG_BY_CIRCLE, or let the client rebalance", request.Strategy)
	case mode.Pop:
		queues = sharedQueues(divide, queues, index, count, mode.Share)
	case isMember:
		queues = divide(queues, index, count)
	default:
		// The members have all the queues. The caller's heartbeat will make them all ask again.
		return Assignment{Mode: mode, Known: count > 0}, nil
	}
	return Assignment{mode, queues, true}, nil
}

// readableQueues returns a topic's queues in the order in which RocketMQ divides them.
func (c *Core) readableQueues(ctx context.Context, from Caller, topic string) (queues []BrokerQueue, known bool, err error) {
	var route namesrv.Route
	if c.findRoute != nil {
		route, known, err = c.findRoute(ctx, topic)
	} else if t, found := c.Advertised([]string{topic}).Topics[topic]; found {
		route.Queues, known = []namesrv.Queues{{BrokerName: c.config.Name, Perm: t.Perm, ReadQueues: t.ReadQueues}}, true
	}
	for _, part := range route.Queues {
		if part.Perm&catalog.Read == 0 {
			continue
		}
		if part.ReadQueues > maxAssignedQueues-len(queues) {
			return nil, false, fault.Invalid("the topic %.255s has over %d queues, which the broker does not assign; let the client rebalance", topic, maxAssignedQueues)
		}
		if err := from.reserveList(len(queues) + part.ReadQueues); err != nil {
			return nil, false, err
		}
		for id := range part.ReadQueues {
			queues = append(queues, BrokerQueue{part.BrokerName, id})
		}
	}
	slices.SortFunc(queues, BrokerQueue.compare)
	return queues, known, err
}

func (q BrokerQueue) compare(other BrokerQueue) int {
	return cmp.Or(cmp.Compare(q.Broker, other.Broker), cmp.Compare(q.ID, other.ID))
}

// wholeBrokers returns one entry for each broker of some sorted queues.
func wholeBrokers(queues []BrokerQueue) []BrokerQueue {
	for i := range queues {
		queues[i].ID = -1
	}
	return slices.Compact(queues)
}

// sharedQueues returns the queues of a member that pops, and those of the next share members.
// If there are more members than queues, each still gets one.
func sharedQueues(divide strategy, queues []BrokerQueue, index, members, share int) (shared []BrokerQueue) {
	if len(queues) > 0 && members > len(queues) {
		return []BrokerQueue{queues[index%len(queues)]}
	}
	for i := range share + 1 {
		shared = append(shared, divide(queues, (index+i)%members, members)...)
	}
	slices.SortFunc(shared, BrokerQueue.compare)
	return shared
}
