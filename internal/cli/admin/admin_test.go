package admin

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/silo/silo/internal/server/api"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/remoting"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/test/wiretest"
)

// The scripts in cmd/silo/testdata test the rest.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newClient(t *testing.T, timeout time.Duration, nameServers ...string) *Client {
	c := New(Config{NameServers: nameServers, Timeout: timeout, Warn: t.Logf})
	t.Cleanup(c.Close)
	return c
}

func serveWith(t *testing.T, handler wire.Handler) string {
	return wiretest.Serve(t, wire.NewServer(wire.Config{Handler: handler}))
}

func TestAllFetchesEveryPage(t *testing.T) {
	b := Broker{Addr: wiretest.Serve(t, remoting.NewBroker(coretest.Start(t, coretest.Setup{}).Core, wire.Config{}))}
	c, queues := newClient(t, st.Patience), core.MaxPageItems+1
	_, err := Call(t.Context(), c, b, api.CreateTopic, core.TopicChange{Topic: "wide", ReadQueues: &queues})
	st.Must(t, err)
	rows, err := All(t.Context(), c, b, api.ListQueues, func(l core.Listing) core.QueueListing { return core.QueueListing{Listing: l, Topic: "wide"} })
	st.Must(t, err)
	st.WantEqual(t, "queues", len(rows), queues)
	st.WantEqual(t, "the last queue", rows[queues-1].ID, queues-1)
}

func TestASilentBrokerTimesOutAndItsRequestIsCancelled(t *testing.T) {
	cancelled := make(chan struct{})
	addr := serveWith(t, func(r *wire.Request) (wire.Reply, error) {
		return wire.Later(func() (wire.Reply, error) {
			<-r.Context().Done()
			close(cancelled)
			return wire.Reply{}, nil
		})
	})
	c := newClient(t, 50*time.Millisecond)
	_, err := c.connect(t.Context(), addr) // so that a slow machine can't time out before the request is sent
	st.Must(t, err)
	if _, err = Call(t.Context(), c, Broker{Addr: addr}, api.Overview, core.OverviewRequest{}); !errors.Is(err, ErrNoAnswer) || !strings.Contains(err.Error(), "--timeout") {
		t.Errorf("got %v", err)
	}
	<-cancelled
}

// RocketMQ's name server keeps the routes of a deleted topic, as this one does.
func TestRoutesAreClearedOnlyIfNoMasterKeepsTheTopic(t *testing.T) {
	cleared := make(chan string, 2)
	c := newClient(t, st.Patience, serveWith(t, func(r *wire.Request) (wire.Reply, error) {
		if r.Code == wire.DeleteRoute {
			cleared <- r.Fields.Get("clusterName") + " " + r.Fields.Get("topic")
		}
		return wire.Reply{Body: []byte(map[wire.Code]string{
			wire.ClusterInfo: `{"brokerAddrTable":{"a":{"brokerAddrs":{0:"a:1"},"cluster":"east"},"b":{"brokerAddrs":{0:"b:1"},"cluster":"east"}}}`,
			wire.Route:       `{"queueDatas":[{"brokerName":"a"},{"brokerName":"b"}]}`,
		}[r.Code])}, nil
	}))
	both, err := c.Masters(t.Context())
	st.Must(t, err)
	st.Must(t, c.ClearRoutes(t.Context(), "orders", both[:1]))
	st.WantEqual(t, "requests while b has the topic", len(cleared), 0)
	st.Must(t, c.ClearRoutes(t.Context(), "orders", both))
	st.WantEqual(t, "requests", len(cleared), 1)
	st.WantEqual(t, "the request", <-cleared, "east orders")
}

func TestCredentialsAsPeopleSaveThem(t *testing.T) {
	read := func(text string) (Credentials, error) {
		path := filepath.Join(t.TempDir(), "tools.yml")
		st.WriteFile(t, path, text)
		return ReadCredentials(path)
	}
	for _, text := range []string{
		"accessKey: root\nsecretKey: 012345\n",
		"\ufeff# mine\r\nAccessKey: root  \r\n\r\nSECRETKEY: '012345'",
		`{"accessKey": "root", "secretKey": "012345"}`,
	} {
		got, err := read(text)
		st.Must(t, err)
		st.WantEqual(t, fmt.Sprintf("%q", text), got, Credentials{"root", "012345"})
	}
	for _, text := range []string{"", "012345", "accessKey: root", "accessKey:root\nsecretKey:012345", "accessKey: root\nsecretKey: 012345\nother: 1"} {
		if _, err := read(text); err == nil || strings.Contains(err.Error(), "012345") {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func TestARefusalToClearARouteThatIsGoneIsNoFailure(t *testing.T) {
	c := newClient(t, st.Patience, serveWith(t, func(r *wire.Request) (wire.Reply, error) {
		return wire.Reply{
			Code: map[wire.Code]wire.Code{wire.DeleteRoute: wire.NoPermission, wire.Route: wire.TopicNotExist}[r.Code],
			Body: []byte(`{"brokerAddrTable":{"a":{"brokerAddrs":{0:"a:1"},"cluster":"east"}}}`),
		}, nil
	}))
	masters, err := c.Masters(t.Context())
	st.Must(t, err)
	st.Must(t, c.ClearRoutes(t.Context(), "orders", masters))
}
