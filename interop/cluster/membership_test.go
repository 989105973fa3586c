package cluster

import (
	"context"
	"flag"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	client "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	pb "github.com/silo/silo/internal/server/grpc/rocketmqpb"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/interop/rocketmq"
)

func TestMain(m *testing.M) {
	rlog.SetLogLevel("fatal")
	// The tests mostly wait for RocketMQ's timers, so more can run than there are cores.
	if err := flag.Set("test.parallel", "7"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func TestMembership(t *testing.T) {
	t.Parallel()
	for _, v := range rocketmq.ServerVersions() {
		t.Run(string(v), func(t *testing.T) {
			t.Parallel()
			port, err := rocketmq.FreePort()
			must(t, err)
			startNames := func() *rocketmq.NameServer {
				names, err := rocketmq.StartNameServer(context.Background(), rocketmq.Config{Version: v, Settings: rocketmq.Settings{"listenPort": strconv.Itoa(port)}})
				must(t, err)
				t.Cleanup(names.Kill)
				return names
			}
			names := startNames()
			ours := newNode(t, silo, "broker-silo", lingeringRelay(t, names.Addr))
			ours.start("ASYNC_MASTER", 0)
			theirs := newNode(t, v, "broker-java", names.Addr+";"+ours.silo.NamesrvAddr)
			theirs.start("ASYNC_MASTER", 0)
			ours.makeTopic("shared", 2)
			theirs.makeTopic("shared", 2)

			awaitRoute(t, names.Addr, "shared", ours, theirs)
			shareTopic(t, names.Addr)
			awaitRoute(t, ours.silo.NamesrvAddr, "shared", ours, theirs)
			routeGRPC(t, names.Addr, ours)
			makeReadOnly(t, names.Addr, ours)

			theirs.kill()
			awaitRoute(t, ours.silo.NamesrvAddr, "shared", ours)
			names.Kill()
			ours.awaitRegistered(false)
			names = startNames()
			awaitRoute(t, names.Addr, "shared", ours)
			// The route comes before the answer. A broker that stops in between only hangs up, which the relay hides.
			ours.awaitRegistered(true)
			ours.stop()
			awaitRoute(t, names.Addr, "shared")
		})
	}
}

// awaitRegistered waits until a Silo broker has logged the success or the failure of its registration.
func (n *node) awaitRegistered(want bool) {
	n.Helper()
	await(n.T, fmt.Sprint("registered to be ", want), func() bool {
		log, err := os.ReadFile(n.logPath)
		must(n.T, err)
		registered := strings.LastIndex(string(log), "the broker is registered") > strings.LastIndex(string(log), "the broker can't register")
		return registered == want
	})
}

// makeReadOnly changes brokerPermission, which RocketMQ's name server believes only with a new data version.
func makeReadOnly(t *testing.T, nameServer string, ours *node) {
	ours.do(wire.UpdateBrokerConfig, "brokerPermission=4")
	await(t, "the new permission in the route", func() bool {
		return strings.Contains(string(ask(t, nameServer, wire.Route, "", "topic", "shared").Body), `"perm":4`)
	})
}

// routeGRPC has a further Silo broker find the other through RocketMQ's name server, and leave RocketMQ's broker out.
func routeGRPC(t *testing.T, nameServer string, ours *node) {
	asked := newNode(t, silo, "broker-asked", nameServer)
	asked.start("ASYNC_MASTER", 0)
	defer asked.stop()
	conn, err := grpc.NewClient(asked.addr, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	must(t, err)
	defer func() { _ = conn.Close() }()
	ctx, response := metadata.AppendToOutgoingContext(t.Context(), "x-mq-client-id", "client"), new(pb.QueryRouteResponse)
	must(t, conn.Invoke(ctx, "/"+pb.ServiceName+"/QueryRoute", &pb.QueryRouteRequest{Topic: &pb.Resource{Name: "shared"}}, response))
	var addresses []string
	for _, queue := range response.MessageQueues {
		at := queue.Broker.Endpoints.Addresses[0]
		addresses = append(addresses, fmt.Sprint(at.Host, ":", at.Port))
	}
	equal(t, "the addresses of the queues", addresses, []string{ours.addr, ours.addr})
}

// shareTopic sends to all queues in turn, and has one group consume them.
func shareTopic(t *testing.T, nameServer string) {
	resolver := primitive.NewPassthroughResolver([]string{nameServer})
	sender, err := client.NewProducer(producer.WithNsResolver(resolver), producer.WithInstanceName("sender"+nameServer),
		producer.WithRetry(0), producer.WithSendMsgTimeout(patience))
	must(t, err)
	must(t, sender.Start())
	defer func() { _ = sender.Shutdown() }()
	sent := map[string]string{} // the broker, by body
	for i := range 100 {
		body := fmt.Sprint("message-", i)
		result, err := sender.SendSync(t.Context(), primitive.NewMessage("shared", []byte(body)))
		must(t, err)
		equal(t, "the status of a send", result.Status, primitive.SendOK)
		sent[body] = result.MessageQueue.BrokerName
	}
	equal(t, "the brokers sent to", slices.Compact(slices.Sorted(maps.Values(sent))), []string{"broker-java", "broker-silo"})

	reader, err := client.NewPushConsumer(consumer.WithNsResolver(resolver), consumer.WithInstance("reader"+nameServer),
		consumer.WithGroupName(group), consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset))
	must(t, err)
	var mu sync.Mutex
	got := map[string]string{}
	must(t, reader.Subscribe("shared", consumer.MessageSelector{}, func(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		mu.Lock()
		defer mu.Unlock()
		for _, m := range messages {
			got[string(m.Body)] += m.Queue.BrokerName // so that a repeat shows
		}
		return consumer.ConsumeSuccess, nil
	}))
	must(t, reader.Start())
	defer func() { _ = reader.Shutdown() }()
	var all map[string]string
	await(t, "every message", func() bool {
		mu.Lock()
		defer mu.Unlock()
		all = maps.Clone(got)
		return len(all) >= len(sent)
	})
	equal(t, "the messages consumed", all, sent)
}

// lingeringRelay keeps its connection to a name server when the broker's ends. A name
// server forgets a broker that hangs up, which would hide a failure to unregister.
func lingeringRelay(t *testing.T, nameServer string) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			broker, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer func() { _ = broker.Close() }()
				server, err := net.Dial("tcp", nameServer)
				if err != nil {
					return
				}
				defer func() { _ = server.Close() }()
				go func() { _, _ = io.Copy(server, broker) }()
				_, _ = io.Copy(broker, server) // until the name server ends
			}()
		}
	}()
	return listener.Addr().String()
}
