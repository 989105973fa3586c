//go:build linux

package scriptclients

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/server/remoting/wire"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/test/wiretest"
	"github.com/silo/silo/interop/siloserve"
)

var hold = flag.Duration("hold", 12*time.Second, "how long a listener works on one message; over a minute outlasts the first invisible time")

// The two kinds of groupRetryPolicy, both with delays of a second.
const (
	listedDelays      = `{"type":"CUSTOMIZED","customizedRetryPolicy":{"next":[1000,1000,1000,1000,1000]}}`
	exponentialDelays = `{"type":"EXPONENTIAL","exponentialRetryPolicy":{"initial":1000,"max":1000,"multiplier":1}}`
)

// scenarios are what each client must do. Most run the step of their own name on the
// shared broker. Those that consume then want a lag of 0, which shows that each
// acknowledgement counted, and that the topic has no message that the step did not expect.
var scenarios = map[string]func(*scene){
	"fields":       (*scene).play,
	"topics":       (*scene).play,
	"large":        (*scene).play,
	"invisible":    (*scene).play,
	"expiry":       (*scene).play,
	"shutdown":     (*scene).play,
	"delayed":      onTopic("DELAY"),
	"priority":     onTopic("PRIORITY"),
	"transactions": onTopic("TRANSACTION"),
	"checkback":    onTopic("TRANSACTION"),
	"typed":        onTopic("FIFO"),
	// A receive stops at its count, and may leave unwanted messages that it has not looked at.
	"tags": func(s *scene) { s.do(s.name) },
	"sql":  func(s *scene) { s.do(s.name) },
	"lite": func(s *scene) { s.do(s.name) },
	"defaults": func(s *scene) {
		s.server = serve(s.T, nil)
		s.play()
	},
	"compressed": func(s *scene) {
		const text, repeats = "a classic client compresses this. ", 3000
		s.makeTopic("NORMAL")
		s.sendCompressed(strings.Repeat(text, repeats))
		s.do(s.name, text, repeats)
	},
	"retries": func(s *scene) {
		s.makeGroup(false, listedDelays)
		s.play()
		s.do("deadletter", "poison")
	},
	"fifo": func(s *scene) {
		s.makeTopic("FIFO")
		s.makeGroup(true, s.client.fifoRetryPolicy)
		s.play()
		s.do("deadletter", "b3")
	},
	"renewal": func(s *scene) {
		s.do(s.name, hold.Seconds())
		s.awaitNoLag(s.name)
	},
	"leaving": func(s *scene) {
		doomed := s.client.start(s.T)
		st.Must(s, doomed.do("hold", s.server.NamesrvAddr, s.name))
		doomed.kill()
		s.do("takeover")
		s.awaitNoLag(s.name)
	},
	"signed": func(s *scene) {
		s.server = serve(s.T, settings, "--acl", "testdata/plain_acl.yml", "--topic", "signed,denied")
		st.Must(s, s.driver.do("denied", s.server.NamesrvAddr, "denied"))
		s.play()
	},
	"tls": func(s *scene) {
		s.server = serve(s.T, settings, "--tls-required", "--tls-cert", s.certFile, "--tls-key", s.keyFile)
		s.play()
	},
	"restart": func(s *scene) {
		s.server = serve(s.T, settings)
		s.do("prekill")
		s.awaitNoLag(s.name)
		s.server.Kill()
		var err error
		s.server, err = s.server.Again(s.Context())
		st.Must(s, err)
		s.Cleanup(s.server.Kill)
		s.do("postkill")
		s.awaitNoLag(s.name)
		s.awaitNoLag(s.name + "-simple")
	},
}

func onTopic(messageType string) func(*scene) {
	return func(s *scene) {
		s.makeTopic(messageType)
		s.play()
	}
}

// testClient runs all scenarios at once, whatever -parallel says: they mostly wait.
func testClient(t *testing.T, c client, own map[string]func(*scene)) {
	certFile, keyFile, err := siloserve.WriteCertificate(t.TempDir())
	st.Must(t, err)
	c.env = append(slices.Clip(c.env), "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH="+certFile)
	shared := scene{client: c, server: serve(t, settings), driver: c.start(t), certFile: certFile, keyFile: keyFile}
	maps.Copy(own, scenarios)
	var running sync.WaitGroup
	for name, scenario := range own {
		running.Go(func() {
			t.Run(name, func(t *testing.T) {
				s := shared
				s.T, s.name = t, name
				scenario(&s)
			})
		})
	}
	running.Wait()
	// The clients are still connected, with parked receives and open streams.
	st.Must(t, shared.server.Stop())
}

// scene is what one scenario works with.
type scene struct {
	*testing.T
	name              string // of the scenario, and of its topic and group
	client            client
	driver            *driver
	server            *siloserve.Server
	certFile, keyFile string // the client trusts this certificate
}

func (s *scene) do(step string, args ...any) {
	s.Helper()
	st.Must(s, s.driver.do(step, s.server.NamesrvAddr, s.name, args...))
}

func (s *scene) play() {
	s.Helper()
	s.do(s.name)
	s.awaitNoLag(s.name)
}

func (s *scene) awaitNoLag(group string) {
	s.Helper()
	for deadline := time.Now().Add(st.Patience); ; time.Sleep(100 * time.Millisecond) {
		lag, err := s.server.Lag(group)
		st.Must(s, err)
		if lag == 0 {
			return
		}
		if time.Now().After(deadline) {
			s.Fatalf("the lag of %s stays at %d", group, lag)
		}
	}
}

func (s *scene) ask(request wire.Command) wiretest.Frame {
	s.Helper()
	return wiretest.Dial(s.T, s.server.BrokerAddr).Ask(request).WantSuccess()
}

func (s *scene) makeTopic(messageType string) {
	s.ask(wiretest.Request(wire.UpdateTopic, "", "topic", s.name, "readQueueNums", 4, "writeQueueNums", 4, "perm", 6,
		"attributes", "+message.type="+messageType))
}

// makeGroup makes a group that allows two retries.
func (s *scene) makeGroup(ordered bool, retryPolicy string) {
	const format = `{"groupName":%q,"consumeEnable":true,"consumeMessageOrderly":%t,"retryMaxTimes":2,"groupRetryPolicy":%s}`
	s.ask(wiretest.Request(wire.UpdateGroup, fmt.Sprintf(format, s.name, ordered, retryPolicy)))
}

var quietClassicClient = sync.OnceFunc(func() { rlog.SetLogLevel("fatal") })

// sendCompressed sends with the classic Go client, and checks that it has compressed the body.
func (s *scene) sendCompressed(body string) {
	quietClassicClient()
	// Without a resolver, the client asks a host on the internet for the name server.
	p, err := rocketmq.NewProducer(producer.WithNsResolver(primitive.NewPassthroughResolver([]string{s.server.NamesrvAddr})),
		producer.WithInstanceName(s.Name()), producer.WithSendMsgTimeout(st.Patience), producer.WithRetry(0))
	st.Must(s, err)
	st.Must(s, p.Start())
	defer func() { _ = p.Shutdown() }()
	m := primitive.NewMessage(s.name, []byte(body)).WithTag("paid").WithKeys([]string{"order-17"})
	m.WithProperty("region", "north")
	result, err := p.SendSync(s.Context(), m)
	st.Must(s, err)
	stored := s.ask(wiretest.Pull(silo.Queue{Topic: s.name, ID: result.MessageQueue.QueueId}, 0)).Records()[0].Body()
	if len(stored) >= len(body) {
		s.Fatalf("the broker has %d bytes for a body of %d", len(stored), len(body))
	}
}
