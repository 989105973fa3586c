package cluster

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/silo/silo/interop/rocketmq"
	"github.com/silo/silo/interop/siloserve"
)

const (
	// silo is used in place of a RocketMQ version to select Silo.
	silo rocketmq.Version = "silo"

	segmentBytes = 64 << 10
	// patience outlasts the minute after which a RocketMQ replica fetches tables again.
	patience = 90 * time.Second
)

// node is a broker's directory and address, and the process that serves them now.
type node struct {
	*testing.T
	kind     rocketmq.Version
	dir      string
	addr     string
	settings map[string]string

	java    *rocketmq.Broker
	silo    *siloserve.Server
	logPath string // of Silo's last start
}

func newNode(t *testing.T, kind rocketmq.Version, name, nameServers string) *node {
	port, err := rocketmq.FreePort()
	must(t, err)
	n := &node{T: t, kind: kind, dir: t.TempDir(), addr: fmt.Sprint("127.0.0.1:", port), settings: map[string]string{
		"brokerName": name, "namesrvAddr": nameServers, "listenPort": strconv.Itoa(port),
		"mappedFileSizeCommitLog": strconv.Itoa(segmentBytes), "mappedFileSizeConsumeQueue": "2000",
		"maxHashSlotNum": "1000", "maxIndexNum": "10000", "maxMessageSize": "16384",
		"messageDelayLevel": "1s 1m", "haSendHeartbeatInterval": "300", "slaveTimeout": "2000",
		"inSyncReplicas": "2", "totalReplicas": "2", "slaveReadEnable": "true",
	}}
	t.Cleanup(n.kill)
	return n
}

// start changes brokerRole, and brokerId with it as RocketMQ needs.
func (n *node) start(role string, id int) {
	n.Helper()
	settings := maps.Clone(n.settings)
	settings["brokerRole"], settings["brokerId"] = role, strconv.Itoa(id)
	if role != "SYNC_MASTER" {
		delete(settings, "inSyncReplicas") // RocketMQ 5 would wait in any role
	}
	n.Logf("%s: starting %s at %s as %s", time.Now().Format(time.TimeOnly), n.kind, n.addr, role)
	var err error
	if n.kind != silo {
		n.java, err = rocketmq.StartBroker(context.Background(), n.dir, rocketmq.Config{Version: n.kind, Settings: settings})
		must(n.T, err)
		return
	}
	n.logPath = filepath.Join(n.TempDir(), "log")
	log, err := os.Create(n.logPath)
	must(n.T, err)
	n.Cleanup(func() {
		if text, _ := os.ReadFile(log.Name()); log.Close() != nil || n.Failed() {
			n.Logf("the log of %s as %s:\n%s", n.addr, role, text)
		}
	})
	n.silo, err = siloserve.Start(context.Background(), siloserve.Config{Dir: n.dir, Settings: settings, Flags: []string{"--listen", n.addr}, Log: log})
	must(n.T, err)
}

func (n *node) kill() {
	if n.java != nil {
		n.java.Kill()
	}
	if n.silo != nil {
		n.silo.Kill()
	}
}

// stop ends Silo cleanly and verifies its directory. RocketMQ takes too long over that, and is killed.
func (n *node) stop() {
	n.Helper()
	if n.kind != silo {
		n.kill()
		return
	}
	must(n.T, n.silo.Stop())
	binary, err := siloserve.Binary()
	must(n.T, err)
	if out, err := exec.Command(binary, "verify", n.dir).CombinedOutput(); err != nil {
		n.Errorf("silo verify: %v\n%s", err, out)
	}
}

// awaitHalt waits until a Silo replica has stopped replicating, and checks its message.
func (n *node) awaitHalt(phrases ...string) {
	n.Helper()
	var said string
	await(n.T, "the replica to stop", func() (found bool) {
		log, err := os.ReadFile(n.logPath)
		must(n.T, err)
		_, said, found = strings.Cut(string(log), "has stopped: ")
		return found
	})
	for _, phrase := range phrases {
		if !strings.Contains(said, phrase) {
			n.Errorf("the replica does not say %q: %s", phrase, said)
		}
	}
}

func (n *node) segment(start int64) string {
	return filepath.Join(n.dir, "commitlog", fmt.Sprintf("%020d", start))
}

// catchUp waits for the end of the master's log, and compares the files from an offset on.
func (n *node) catchUp(master *node, from int64) {
	n.Helper()
	var end int64
	await(n.T, "the replica to reach the end of the log", func() bool {
		end = master.logEnd()
		return n.logEnd() == end
	})
	equal(n.T, "the start of the replica's log", n.status("commitLogMinOffset"), from)
	for start := max(from, master.status("commitLogMinOffset")); start < end; start += segmentBytes {
		original, err := os.ReadFile(master.segment(start))
		must(n.T, err)
		copied, err := os.ReadFile(n.segment(start))
		must(n.T, err)
		if size := min(end-start, segmentBytes); !bytes.Equal(copied[:size], original[:size]) {
			n.Fatalf("the segments at log offset %d differ", start)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s", patience, what)
		}
	}
}
