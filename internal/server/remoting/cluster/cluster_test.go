package cluster

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/namesrv"
	"github.com/silo/silo/internal/server/remoting"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/test/wiretest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// The broker's own address is only registered, and nobody dials it.
const ownAddr = "own:1"

func TestALargeTableIsRegisteredByItsChanges(t *testing.T) {
	type registration struct {
		topics int
		whole  string
	}
	seen := make(chan registration, 16)
	nameServer := wiretest.Serve(t, wire.NewServer(wire.Config{Handler: func(r *wire.Request) (wire.Reply, error) {
		var body remoting.Registration
		if r.Code == wire.RegisterBroker && json.Unmarshal(r.Body, &body) == nil {
			seen <- registration{len(body.Table.Topics), r.Fields.Get("siloWholeTable")}
		}
		return wire.Reply{}, nil
	}}))
	await := func(want registration) {
		t.Helper()
		for timeout := time.After(st.Patience); ; {
			select {
			case got := <-seen:
				if got == want {
					return
				}
			case <-timeout:
				t.Fatalf("no registration like %+v has come", want)
			}
		}
	}

	setup := coretest.Setup{Conf: []string{"namesrvAddr=" + nameServer}}
	for i := range smallTable {
		setup.Topics = append(setup.Topics, fmt.Sprint("t", i))
	}
	b := coretest.Start(t, setup)
	node := New(Config{Core: b.Core, Registry: new(namesrv.Registry), Addr: ownAddr})
	node.Start()
	defer node.Close()

	all := b.TopicCount()
	await(registration{all, "true"})
	st.Must(t, b.UpdateTopic(b.Caller(""), catalog.NewTopic("fresh", 1), ""))
	await(registration{1, "false"})
	st.Must(t, b.DeleteTopic(t.Context(), b.Caller(""), "fresh"))
	await(registration{all, "true"})
}

// The core's tests say what is copied when. This one makes each request of a replica once.
func TestAReplicaFindsItsMasterAndCopiesItsTables(t *testing.T) {
	ctx := t.Context()
	master := coretest.Start(t, coretest.Setup{Accounts: coretest.Accounts, Conf: []string{"brokerRole=ASYNC_MASTER"}, Topics: []string{"fresh"}})
	replica := coretest.Start(t, coretest.Setup{Accounts: coretest.Accounts, Conf: []string{"brokerRole=SLAVE", "brokerId=1"}})
	commit := func(b *coretest.Broker, group string, next int64) {
		st.Must(t, b.Commit(ctx, core.Caller{}, core.Commit{GroupQueue: core.GroupQueue{Group: group, Queue: record.Queue(st.Orders)}, Next: next}))
	}
	for range 3 {
		st.MustPut(t, master.Store, st.KeyedOrder)
	}
	st.MustPut(t, master.Store, silo.Message{Queue: st.Orders, DeliverAt: time.Now().Add(time.Hour)})
	commit(master, "ahead", 1)
	commit(master, "reset", 1)

	link := linkTo(t, master, replica)
	st.Must(t, link.copy(ctx))
	st.Eventually(t, "the log's copy", func() bool { return replica.Following() && replica.Store.Stats().Timers == 1 })

	copyAndWant := func(want map[string]silo.QueueOffset) {
		t.Helper()
		st.Must(t, link.copy(ctx))
		st.WantEqual(t, "the master's offsets", master.OffsetsByGroup(t), want)
		st.WantEqual(t, "the replica's offsets", replica.OffsetsByGroup(t), want)
	}
	copyAndWant(map[string]silo.QueueOffset{"ahead": 1, "reset": 1})
	st.Must(t, st.ErrorOf(replica.Topic(core.Caller{}, "fresh")))
	st.Must(t, st.ErrorOf(replica.Group(core.Caller{}, "ahead")))

	commit(replica, "ahead", 3)
	commit(replica, "reset", 3)
	st.Must(t, st.ErrorOf(master.ResetOffsets(ctx, master.Caller(""), core.Reset{Group: "reset", Topic: st.Orders.Topic, Offset: 2})))
	copyAndWant(map[string]silo.QueueOffset{"ahead": 3, "reset": 2})
	st.WantEqual(t, "logged refusals", len(replica.Logs.Containing("the master refuses an offset")), 1)

	timers, err := link.Timers(ctx)
	st.Must(t, err)
	st.WantEqual(t, "the master's offset in the timer queue", timers.MasterOffset, 1)

	for topic, want := range map[string]bool{st.Orders.Topic: false, "fresh": true} {
		empty, err := link.IsEmpty(ctx, record.Queue{Topic: topic})
		st.Must(t, err)
		st.WantEqual(t, "whether "+topic+" is empty", empty, want)
	}
}

func TestAReplicaCopiesUsersAndSignsAsTheInnerOne(t *testing.T) {
	const inner = `innerClientAuthenticationCredentials={"accessKey":"inner","secretKey":"hush"}`
	master := coretest.Start(t, coretest.Setup{Conf: []string{"brokerRole=ASYNC_MASTER", coretest.Users, inner}})
	replica := coretest.Start(t, coretest.Setup{Conf: []string{"brokerRole=SLAVE", "brokerId=1", coretest.Users, inner}})
	link := linkTo(t, master, replica)
	root, u := master.Caller("root"), acl.User{Name: "u", Password: "p"}
	usersOf := func(b *coretest.Broker) []acl.User { return b.Access().Users().All(nil) }
	st.Must(t, master.UpdateUser(root, acl.User{Name: "root", Password: "changed"}))
	st.Must(t, master.CreateUser(root, u))
	st.Must(t, master.Grant(root, "u", coretest.Policy("", "Topic:orders Pub Deny 192.0.2.7")))
	st.Must(t, replica.CreateUser(root, acl.User{Name: "local", Password: "p"}))
	st.Eventually(t, "the copy", func() bool { return link.copy(t.Context()) == nil && replica.Caller("u").Account != nil })
	copied := usersOf(replica)
	st.WantEqual(t, "the replica's users", copied, usersOf(master))
	st.Must(t, replica.CreateUser(root, u)) // as mqadmin does after it has told the master

	// A list without passwords must not replace the users.
	st.Must(t, master.Grant(root, "inner", coretest.Policy("", "* All")))
	st.Must(t, master.UpdateUser(root, acl.User{Name: "inner", Type: acl.Normal}))
	st.WantError(t, link.copy(t.Context()), silo.ErrInvalid, "a super user there")
	st.Must(t, replica.Stop())
	st.WantEqual(t, "the replica's users after a start", usersOf(coretest.Start(t, replica.Setup)), copied)
}

// linkTo returns a replica's link to a master, which copies only when the test says so.
func linkTo(t *testing.T, master, replica *coretest.Broker) *masterLink {
	node := New(Config{Core: replica.Core, Registry: new(namesrv.Registry), Addr: ownAddr})
	t.Cleanup(node.client.Close)
	link := &masterLink{remote: remote{node: node}}
	if err := link.copy(t.Context()); err == nil || !strings.Contains(err.Error(), "no name server knows of a master") {
		t.Fatalf("without a master: got %v", err)
	}
	_, err := node.Registry.Register(namesrv.Broker{
		Cluster: node.self.Load().Cluster, Name: node.self.Load().Name,
		Addr: wiretest.Serve(t, remoting.NewBroker(master.Core, wire.Config{})), HAAddr: master.Status().Store.Replication.Listen.String(),
	}, nil, master.Advertised(nil), true)
	st.Must(t, err)
	return link
}
