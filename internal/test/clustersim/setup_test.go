package clustersim

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/silo/silo/broker"
	"github.com/silo/silo/internal/server/controller"
	"github.com/silo/silo/internal/server/remoting"
)

const (
	dataDir     = "/data"
	clusterName = "sim"
	brokerName  = "broker-a"

	brokerPort, nameServerPort, controllerPort = 10911, 9876, 9878
)

// setup is how a seed's cluster is configured.
type setup struct {
	brokerCount, controllerCount int
	minInSync                    int
	async                        bool          // the brokers flush in the background, and so never lose power
	nameServers                  bool          // each broker has one, with which all register
	evenSizes                    bool          // bodies have one size, so that diverged logs still have records at the same offsets
	segmentBytes                 int           // small, so that segments roll all the time
	latency                      time.Duration // of a packet, at most
	timeout                      time.Duration // of the brokers' heartbeats
	sendPause                    time.Duration // between two sends to a broker, on average
	syncTime                     time.Duration // at most, if disks are slow
	skew                         time.Duration // of each broker's wall clock, at most
}

func newSetup(d *dice) setup {
	return setup{
		brokerCount: pick(d, 2, 3), controllerCount: pick(d, 1, 3), minInSync: pick(d, 1, 1, 1, 1, 2),
		async: d.oneIn(8), nameServers: d.oneIn(4), evenSizes: d.oneIn(2), segmentBytes: pick(d, 4096, 16384, 65536),
		latency: pick(d, 200*time.Microsecond, 2*time.Millisecond, 20*time.Millisecond),
		timeout: pick(d, 3*time.Second, 1200*time.Millisecond), skew: pick(d, 0, 0, 0, time.Second),
		sendPause: pick(d, 40*time.Millisecond, 150*time.Millisecond, 150*time.Millisecond, 300*time.Millisecond),
		syncTime:  pick(d, time.Millisecond, 5*time.Millisecond, 30*time.Millisecond),
	}
}

func (s setup) String() string {
	return fmt.Sprintf("%d brokers, %d controllers, minInSync %d, async %t, name servers %t, segments of %d, latency %v, timeout %v, a send every %v, skew %v",
		s.brokerCount, s.controllerCount, s.minInSync, s.async, s.nameServers, s.segmentBytes, s.latency, s.timeout, s.sendPause, s.skew)
}

func addresses(nodes []*node, port int) (all []string) {
	for _, n := range nodes {
		all = append(all, fmt.Sprintf("%s:%d", n.host, port))
	}
	return all
}

func (w *world) confPath(n *node) string { return filepath.Join(w.confDir, n.name+".conf") }

// writeConf writes a broker.conf, which is the only file that is not on a simulated disk.
func (w *world) writeConf(n *node) error {
	keys := map[string]any{
		"brokerClusterName": clusterName, "brokerName": brokerName, "brokerIP1": n.host, "listenPort": brokerPort,
		"enableControllerMode": true, "controllerAddr": strings.Join(addresses(w.controllers, controllerPort), ";"),
		"flushDiskType": "SYNC_FLUSH", "minInSyncReplicas": w.minInSync,
		// These keep the ratios of the defaults.
		"controllerHeartBeatTimeoutMills": w.timeout.Milliseconds(), "brokerHeartbeatInterval": w.timeout.Milliseconds() / 6,
		"haMaxTimeSlaveNotCatchup": w.timeout.Milliseconds() * 2 / 3,
		// This is shorter than its default, so that a stalled disk can outlast it.
		"syncFlushTimeout": w.timeout.Milliseconds() / 2,

		"mappedFileSizeCommitLog": w.segmentBytes, "mappedFileSizeConsumeQueue": 20 * 100, "maxHashSlotNum": 16, "maxIndexNum": 400,
		"messageDelayLevel": delayLevels, "transactionTimeOut": 1000, "transactionCheckInterval": 1000, "transactionCheckMax": 10000,
	}
	if w.async {
		keys["flushDiskType"] = "ASYNC_FLUSH"
	}
	if w.nameServers {
		keys["namesrvAddr"] = strings.Join(addresses(w.brokers, nameServerPort), ";")
	}
	var text []byte
	for key, value := range keys {
		text = fmt.Appendf(text, "%s=%v\n", key, value)
	}
	return os.WriteFile(w.confPath(n), text, 0o644)
}

// A startFunc starts a node's server, and returns the function that stops it.
type startFunc func(context.Context, *process, *slog.Logger) (stop func() error, err error)

func (w *world) startBroker(ctx context.Context, p *process, logger *slog.Logger) (stop func() error, err error) {
	b, err := broker.Start(ctx, broker.Config{
		Dir: dataDir, ConfigFile: w.confPath(p.node), NamesrvListen: fmt.Sprintf("%s:%d", p.node.host, nameServerPort),
		Topics: []string{ordersTopic + ":2", laterTopic + ":1", jobsTopic + ":1"}, Logger: logger,
	})
	if err != nil {
		return nil, err
	}
	return b.Close, nil
}

// controllerOn returns the start of a controller. Its database can't live on a simulated disk, so its state is in
// memory, where every write is durable at once.
func (w *world) controllerOn(memory *controller.Memory) startFunc {
	return func(ctx context.Context, p *process, logger *slog.Logger) (stop func() error, err error) {
		c, err := remoting.StartController(ctx, controller.Config{
			Memory: memory, Listen: p.node.address, Peers: addresses(w.controllers, controllerPort), Logger: logger,
		})
		if err != nil {
			return nil, err
		}
		return func() error {
			if p.alive() {
				c.HandOver(ctx)
			}
			return errors.Join(c.Err(), c.Close())
		}, nil
	}
}
