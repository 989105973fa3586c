package grpc

import (
	"errors"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/core"
	pb "github.com/silo/silo/internal/server/grpc/rocketmqpb"
	"github.com/silo/silo/internal/server/namesrv"
)

// messageTypes gives the protocol's value for each type of message.
var messageTypes = map[catalog.MessageType]pb.MessageType{
	catalog.Normal: pb.MessageType_NORMAL, catalog.FIFO: pb.MessageType_FIFO, catalog.Delay: pb.MessageType_DELAY,
	catalog.Transaction: pb.MessageType_TRANSACTION, catalog.Priority: pb.MessageType_PRIORITY, catalog.Lite: pb.MessageType_LITE,
}

// acceptedTypes lists the types that a topic takes. Clients check a message against that
// before they send it. It has LITE too, so that the broker can say why it refuses that.
func (c *call) acceptedTypes(t catalog.Topic) (accepted []pb.MessageType) {
	for name, value := range messageTypes {
		if t.Takes(name) {
			accepted = append(accepted, value)
		}
	}
	slices.Sort(accepted)
	if len(accepted) > 1 && c.knowsFourTypes() {
		return slices.DeleteFunc(accepted, func(value pb.MessageType) bool { return value > pb.MessageType_TRANSACTION })
	}
	return accepted
}

// knowsFourTypes reports whether the client is one for Java or C# from before 5.2. Those fail
// to start if a route has a type that they don't know.
func (c *call) knowsFourTypes() bool {
	language, version := c.transport.Header("x-mq-language"), c.transport.Header("x-mq-client-version")
	return (language == "JAVA" || language == "DOTNET") && (strings.HasPrefix(version, "5.0.") || strings.HasPrefix(version, "5.1."))
}

// route returns where a topic is, and its settings on this broker, which are zero if only
// other brokers have it. It creates the topic if no broker has it, and that is allowed.
func (c *call) route(name string) (namesrv.Route, catalog.Topic, error) {
	t, err := c.Core.RouteTopic(c.from, name)
	if err != nil && !errors.Is(err, core.ErrNoTopic) {
		return namesrv.Route{}, t, err
	}
	route, known, err := c.Route(c.ctx, name)
	if err != nil || known && len(route.Queues) > 0 {
		return route, t, err
	}
	if t, err = c.Core.UseTopic(c.from, name); errors.Is(err, core.ErrNoTopic) && c.Core.IsReplica() {
		if toMaster, creates := c.routeToCreate(name); creates {
			return toMaster, t, nil
		}
	}
	if err != nil {
		return route, t, err
	}
	// The name servers may not have heard of the topic yet.
	own := c.Core.Config()
	id := own.ID
	if f := c.Core.FailoverState(); f != nil && !f.IsMaster {
		return route, t, fault.New(core.ErrUnavailable, "the broker is waiting for its role, and knows no master for the topic %s; try again, or ask another broker", name)
	} else if f != nil {
		id = namesrv.MasterID // whatever brokerId its broker.conf has
	}
	return namesrv.Route{
		Brokers: []namesrv.Brokers{{Name: own.Name, Addrs: map[int64]string{id: c.Addr}}},
		Queues:  []namesrv.Queues{{BrokerName: own.Name, Perm: t.Perm & c.Core.Live().Permission, ReadQueues: t.ReadQueues, WriteQueues: t.WriteQueues}},
	}, t, nil
}

// routeToCreate returns the route that a new topic will have at this replica's master, which creates it at the
// first send or receive. A client can't choose to ask the master. creates is false if that would not create it.
func (c *call) routeToCreate(name string) (route namesrv.Route, creates bool) {
	template, _, err := c.Route(c.ctx, record.TemplateTopic)
	own := c.Core.Config().Name
	hasMaster := slices.ContainsFunc(template.Brokers, func(b namesrv.Brokers) bool { return b.Name == own && b.Addrs[namesrv.MasterID] != "" })
	i := slices.IndexFunc(template.Queues, func(q namesrv.Queues) bool { return q.BrokerName == own && q.Perm&catalog.Inherit != 0 })
	if err != nil || !hasMaster || i < 0 || strings.HasPrefix(name, record.RetryPrefix) {
		return route, false
	}
	q := template.Queues[i]
	count := min(q.WriteQueues, core.DefaultQueues)
	q.Perm, q.ReadQueues, q.WriteQueues = q.Perm&^catalog.Inherit, count, count
	return namesrv.Route{Brokers: template.Brokers, Queues: []namesrv.Queues{q}}, true
}

// brokers returns the master of one name or, while there is none, its replicas. Clients send to
// and receive from masters only, yet they don't start until every broker in their route has answered.
// used is the endpoints that the client has called.
func (c *call) brokers(route namesrv.Route, name string, used *pb.Endpoints) (all []*pb.Broker) {
	for _, brokers := range route.Brokers {
		if brokers.Name != name {
			continue
		}
		ids := []int64{namesrv.MasterID}
		if _, hasMaster := brokers.Addrs[namesrv.MasterID]; !hasMaster {
			ids = slices.Sorted(maps.Keys(brokers.Addrs))
		}
		for _, id := range ids {
			endpoints := used
			if addr := brokers.Addrs[id]; addr != c.Addr || !c.leadsOnlyHere(used, route) {
				endpoints = endpointsOf(addr)
			}
			all = append(all, &pb.Broker{Name: validText(name), Id: int32(id), Endpoints: endpoints})
		}
	}
	return all
}

// leadsOnlyHere reports whether a client can use the endpoints that it has called for all
// its calls to this broker. In a cluster, a list of addresses may include other brokers.
func (c *call) leadsOnlyHere(used *pb.Endpoints, route namesrv.Route) bool {
	alone := len(c.Core.Config().NameServers) == 0 && len(route.Brokers) == 1 && len(route.Brokers[0].Addrs) == 1
	addresses := len(used.GetAddresses())
	return !c.transport.Conn().RoutesOnly() && (addresses == 1 || addresses > 1 && alone)
}

func endpointsOf(addr string) *pb.Endpoints {
	host, port, _ := net.SplitHostPort(addr)
	number, _ := strconv.ParseUint(port, 10, 16)
	scheme := pb.AddressScheme_DOMAIN_NAME
	if ip, err := netip.ParseAddr(host); err == nil && ip.Is4() {
		scheme = pb.AddressScheme_IPv4
	} else if err == nil {
		scheme = pb.AddressScheme_IPv6
	}
	return &pb.Endpoints{Scheme: scheme, Addresses: []*pb.Address{{Host: validText(host), Port: int32(number)}}}
}

// permissionOf returns what a client may do with one of a broker's queues.
func permissionOf(q namesrv.Queues, id int) pb.Permission {
	switch read, write := q.Perm&catalog.Read != 0 && id < q.ReadQueues, q.Perm&catalog.Write != 0 && id < q.WriteQueues; {
	case read && write:
		return pb.Permission_READ_WRITE
	case read:
		return pb.Permission_READ
	case write:
		return pb.Permission_WRITE
	}
	return pb.Permission_NONE
}

// maxEchoedBytes bounds the parts of a request that its response repeats for each queue.
const maxEchoedBytes = 4 << 10

// queueBytes returns about the memory that a queue takes in a route, with its encoding.
func queueBytes(topic *pb.Resource, used *pb.Endpoints) (int, error) {
	echoed := proto.Size(topic) + proto.Size(used)
	if echoed > maxEchoedBytes {
		return 0, refuse(pb.Code_BAD_REQUEST, "the endpoints, the topic and its namespace take %d bytes, and the limit is %d; give the client fewer addresses", echoed, maxEchoedBytes)
	}
	return 512 + echoed, nil
}

func queryRoute(c *call, request *pb.QueryRouteRequest, reply *pb.QueryRouteResponse) error {
	name, err := topicName(request.Topic)
	if err != nil {
		return err
	}
	each, err := queueBytes(request.Topic, request.Endpoints)
	if err != nil {
		return err
	}
	route, t, err := c.route(name)
	if err != nil {
		return err
	}
	c.transport.Conn().AskedForRoute.Store(true)
	accepted := c.acceptedTypes(t)
	var queues []*pb.MessageQueue
	for _, q := range route.Queues {
		count := max(q.ReadQueues, q.WriteQueues, 1)
		for _, broker := range c.brokers(route, q.BrokerName, request.Endpoints) {
			if err := c.transport.Reserve((len(queues) + count) * each); err != nil {
				return err
			}
			for id := range count {
				queues = append(queues, &pb.MessageQueue{
					Topic: request.Topic, Id: int32(id), Permission: permissionOf(q, id), Broker: broker, AcceptMessageTypes: accepted,
				})
			}
		}
	}
	reply.Status, reply.MessageQueues = statusOK, queues
	return nil
}

// queryAssignment gives every push consumer all of a topic, since they share it by leases.
// An ordered consumer works on one message of each assignment at a time, so as in
// RocketMQ it gets one for each queue.
func queryAssignment(c *call, request *pb.QueryAssignmentRequest, reply *pb.QueryAssignmentResponse) error {
	of, err := groupTopic(request.Group, request.Topic)
	if err != nil {
		return err
	} else if err := c.Core.MayConsume(c.from, of); err != nil {
		return err
	}
	each, err := queueBytes(request.Topic, request.Endpoints)
	if err != nil {
		return err
	}
	g, err := c.Core.UseGroup(c.from, of.Group)
	if err != nil {
		return err
	}
	route, _, err := c.route(of.Topic)
	if err != nil {
		return err
	}
	// The request goes to a broker of the client's route, yet has the endpoints in the client's settings.
	used := request.Endpoints
	if !c.transport.Conn().AskedForRoute.Load() && c.InCluster() {
		used = nil // they may be another broker's
	}
	var assignments []*pb.Assignment
	for _, q := range route.Queues {
		brokers := c.brokers(route, q.BrokerName, used)
		if q.Perm&catalog.Read == 0 || q.ReadQueues <= 0 || len(brokers) == 0 || brokers[0].Id != namesrv.MasterID {
			continue
		}
		first, end := -1, 0
		if g.Ordered {
			first, end = 0, q.ReadQueues
		}
		if err := c.transport.Reserve((len(assignments) + end) * each); err != nil {
			return err
		}
		for id := first; id < end; id++ {
			queue := &pb.MessageQueue{Topic: request.Topic, Id: int32(id), Permission: permissionOf(q, 0), Broker: brokers[0]}
			assignments = append(assignments, &pb.Assignment{MessageQueue: queue})
		}
	}
	if len(assignments) == 0 {
		return refuse(pb.Code_FORBIDDEN, "no master has a readable queue of the topic %s; check its permission, and that its master is running", of.Topic)
	}
	reply.Status, reply.Assignments = statusOK, assignments
	return nil
}
