package grpc

import (
	"fmt"
	"strings"
	"testing"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/core"
	pb "github.com/silo/silo/internal/server/grpc/rocketmqpb"
	"github.com/silo/silo/internal/server/namesrv"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
)

var mapped = &pb.Endpoints{Scheme: pb.AddressScheme_DOMAIN_NAME, Addresses: []*pb.Address{{Host: "mapped.invalid", Port: 18081}}}

func describe(q *pb.MessageQueue) string {
	at := q.Broker.Endpoints
	return fmt.Sprintf("%s/%d %v %s:%d %d %v", q.Broker.Name, q.Broker.Id, at.Scheme, at.Addresses[0].Host, at.Addresses[0].Port, q.Id, q.Permission)
}

func (c client) wantRoute(topic string, used *pb.Endpoints, queues ...string) {
	c.t.Helper()
	var got []string
	for _, q := range ask[pb.QueryRouteResponse](c, &pb.QueryRouteRequest{Topic: named(topic), Endpoints: used}).MessageQueues {
		got = append(got, describe(q))
	}
	st.WantEqual(c.t, "the route", got, queues)
}

func (c client) wantAssignment(group, topic string, queues ...string) {
	c.t.Helper()
	var got []string
	for _, a := range ask[pb.QueryAssignmentResponse](c, &pb.QueryAssignmentRequest{Topic: named(topic), Group: named(group), Endpoints: mapped}).Assignments {
		got = append(got, describe(a.MessageQueue))
	}
	st.WantEqual(c.t, "the assignment", got, queues)
}

func TestANewTopicHasARouteAtOnceAndTakesEveryType(t *testing.T) {
	inRig(t, coretest.Setup{}, func(t *testing.T, r *rig) {
		reply := ask[pb.QueryRouteResponse](r.dial("c"), &pb.QueryRouteRequest{Topic: named("new"), Endpoints: mapped})
		st.WantEqual(t, "the queues", len(reply.MessageQueues), core.DefaultQueues)
		wantProto(t, "the first", reply.MessageQueues[0], &pb.MessageQueue{
			Topic: named("new"), Permission: pb.Permission_READ_WRITE, Broker: &pb.Broker{Name: "broker-a", Endpoints: mapped},
			AcceptMessageTypes: []pb.MessageType{1, 2, 3, 4, 5, 6},
		})
		st.Must(t, st.ErrorOf(r.Topic(r.Caller(""), "new")))
	})
}

func TestAnOlderJavaClientGetsOnlyTheTypesThatItKnows(t *testing.T) {
	inRig(t, coretest.Setup{}, func(t *testing.T, r *rig) {
		for version, want := range map[string]int{"5.0.7": 4, "5.1.0": 4, "5.2.0": 6} {
			c := r.dial(version).with("x-mq-language", "JAVA").with("x-mq-client-version", version)
			reply := ask[pb.QueryRouteResponse](c, &pb.QueryRouteRequest{Topic: named("new"), Endpoints: mapped})
			st.WantEqual(t, "the types for "+version, reply.MessageQueues[0].AcceptMessageTypes, []pb.MessageType{1, 2, 3, 4, 5, 6}[:want])
		}
	})
}

func TestRoutesAndAssignmentsInACluster(t *testing.T) {
	inRig(t, coretest.Setup{}, func(t *testing.T, r *rig) {
		c := r.dial("c")
		r.routes["wide"] = namesrv.Route{
			Brokers: []namesrv.Brokers{
				{Name: "broker-a", Addrs: map[int64]string{0: ownAddr}},
				{Name: "broker-b", Addrs: map[int64]string{0: "b.invalid:1", 1: "[2001:db8::1]:2"}},
				{Name: "masterless", Addrs: map[int64]string{1: "192.0.2.1:3", 2: "[2001:db8::1]:4"}},
			},
			Queues: []namesrv.Queues{
				{BrokerName: "broker-a", Perm: catalog.Read | catalog.Write, ReadQueues: 2, WriteQueues: 1},
				{BrokerName: "broker-b", Perm: catalog.Write, ReadQueues: 1, WriteQueues: 1},
				{BrokerName: "masterless", Perm: catalog.Read, ReadQueues: 1},
			},
		}
		// The replica of broker-b is left out: if it hung, no client could start.
		others := []string{"broker-b/0 DOMAIN_NAME b.invalid:1 0 WRITE", "masterless/1 IPv4 192.0.2.1:3 0 READ", "masterless/2 IPv6 2001:db8::1:4 0 READ"}
		const echoed, own = "broker-a/0 DOMAIN_NAME mapped.invalid:18081 ", "broker-a/0 IPv4 127.0.0.1:10911 "
		c.wantRoute("wide", mapped, append([]string{echoed + "0 READ_WRITE", echoed + "1 READ"}, others...)...)
		for _, used := range []*pb.Endpoints{nil, {Addresses: []*pb.Address{{Host: "a.invalid"}, {Host: "b.invalid"}}}} {
			c.wantRoute("wide", used, append([]string{own + "0 READ_WRITE", own + "1 READ"}, others...)...)
		}
		st.WantError(t, st.ErrorOf(r.Topic(r.Caller(""), "wide")), core.ErrNoTopic) // a route that exists creates nothing

		c.wantAssignment("g", "wide", echoed+"-1 READ_WRITE")
		r.updateGroup("ordered", func(g *catalog.Group) { g.Ordered = true })
		c.wantAssignment("ordered", "wide", echoed+"0 READ_WRITE", echoed+"1 READ_WRITE")
		r.routes["wide"].Queues[0].Perm = catalog.Write
		want(t, c.status(&pb.QueryAssignmentRequest{Topic: named("wide"), Group: named("g")}), pb.Code_FORBIDDEN, "readable")
	})
}

func TestAnAssignmentRepeatsOnlyEndpointsThatLeadHere(t *testing.T) {
	inRig(t, coretest.Setup{}, func(t *testing.T, r *rig) {
		const echoed, own = "broker-a/0 DOMAIN_NAME mapped.invalid:18081 ", "broker-a/0 IPv4 127.0.0.1:10911 "
		c := r.dial("c")
		c.wantAssignment("g", orders.Name, echoed+"-1 READ_WRITE") // a broker alone, as after its restart
		r.routes["wide"] = namesrv.Route{
			Brokers: []namesrv.Brokers{{Name: "broker-a", Addrs: map[int64]string{0: ownAddr}}},
			Queues:  []namesrv.Queues{{BrokerName: "broker-a", Perm: catalog.Read | catalog.Write, ReadQueues: 1, WriteQueues: 1}},
		}
		c.wantAssignment("g", "wide", own+"-1 READ_WRITE") // the client has its route from another broker
		c.wantRoute("wide", mapped, echoed+"0 READ_WRITE")
		c.wantAssignment("g", "wide", echoed+"-1 READ_WRITE")
	})
}

func TestAReplicaRoutesANewTopicToAMasterThatCreatesIt(t *testing.T) {
	inRig(t, coretest.Setup{Conf: []string{"brokerRole=SLAVE"}}, func(t *testing.T, r *rig) {
		c, addrs := r.dial("c"), map[int64]string{0: "master.invalid:1", 1: ownAddr}
		wantNone := func(topic string) {
			t.Helper()
			want(t, c.status(&pb.QueryRouteRequest{Topic: named(topic)}), pb.Code_TOPIC_NOT_FOUND)
		}
		wantNone("new") // a master that creates no topics has no template
		r.routes[record.TemplateTopic] = namesrv.Route{
			Brokers: []namesrv.Brokers{{Name: "another", Addrs: map[int64]string{0: "another.invalid:1"}}, {Name: "broker-a", Addrs: addrs}},
			Queues: []namesrv.Queues{
				{BrokerName: "another", Perm: catalog.Read | catalog.Write | catalog.Inherit, ReadQueues: 8, WriteQueues: 8},
				{BrokerName: "broker-a", Perm: catalog.Read | catalog.Write | catalog.Inherit, ReadQueues: 1, WriteQueues: 1},
			},
		}
		c.wantRoute("new", mapped, "broker-a/0 DOMAIN_NAME master.invalid:1 0 READ_WRITE")
		st.WantError(t, st.ErrorOf(r.Topic(r.Caller(""), "new")), core.ErrNoTopic)
		wantNone(record.RetryPrefix + "g")
		delete(addrs, 0)
		wantNone("new")
	})
}

func TestWhatARouteRepeatsForEachQueueIsBounded(t *testing.T) {
	inRig(t, coretest.Setup{}, func(t *testing.T, r *rig) {
		c, long := r.dial("c"), strings.Repeat("a", 4<<10)
		for _, asked := range []*pb.QueryRouteRequest{
			{Topic: &pb.Resource{Name: orders.Name, ResourceNamespace: long}},
			{Topic: orders, Endpoints: &pb.Endpoints{Addresses: []*pb.Address{{Host: long}}}},
		} {
			want(t, c.status(asked), pb.Code_BAD_REQUEST, "the limit is 4096")
			want(t, c.status(&pb.QueryAssignmentRequest{Group: named("g"), Topic: asked.Topic, Endpoints: asked.Endpoints}), pb.Code_BAD_REQUEST, "the limit is 4096")
		}
	})
}

func TestAnAssignmentNeedsTheRightToConsume(t *testing.T) {
	const accounts = coretest.Accounts + "  - {accessKey: sender, secretKey: fifth, defaultTopicPerm: PUB, defaultGroupPerm: SUB}"
	inRig(t, coretest.Setup{Accounts: accounts}, func(t *testing.T, r *rig) {
		c := r.dial("c").signed("sender", "fifth")
		want(t, c.status(&pb.QueryRouteRequest{Topic: orders}), pb.Code_OK)
		want(t, c.status(&pb.QueryAssignmentRequest{Topic: orders, Group: named("g")}), pb.Code_UNAUTHORIZED, "grant SUB")
		st.WantError(t, st.ErrorOf(r.Group(r.Caller(""), "g")), core.ErrNoGroup)
	})
}
