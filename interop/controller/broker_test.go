package controller

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/interop/rocketmq"
	"github.com/silo/silo/interop/siloserve"
)

const (
	segmentBytes = 64 << 10
	// segmentMessages are enough of the producer's messages to fill a segment.
	segmentMessages = 33
)

// broker is a directory and an address, and the process that serves them now.
type broker struct {
	g    *group
	dir  string
	port int
	addr string
	log  *os.File // of each Silo that has served it

	overrides map[string]string // of its settings

	kind kind
	java *rocketmq.Broker
	silo *siloserve.Server
}

func (b *broker) String() string { return fmt.Sprint(b.kind, " at ", b.addr) }

func (b *broker) settings() map[string]string {
	settings := map[string]string{
		"enableControllerMode": "true", "controllerAddr": strings.Join(b.g.controller.addrs, ";"),
		"brokerName": b.g.name, "namesrvAddr": b.g.tools.nameServer, "listenPort": strconv.Itoa(b.port),
		"mappedFileSizeCommitLog": strconv.Itoa(segmentBytes), "mappedFileSizeConsumeQueue": "2000",
		"maxHashSlotNum": "1000", "maxIndexNum": "10000", "maxMessageSize": "16384",
		"messageDelayLevel": "4s", "slaveReadEnable": "true", "autoCreateTopicEnable": "false",
		"controllerHeartBeatTimeoutMills": fmt.Sprint(b.g.heartbeatTimeout.Milliseconds()),
		"haMaxTimeSlaveNotCatchup":        "15000", // RocketMQ's default, which suits a busy test machine
	}
	if b.kind == java {
		settings["allAckInSyncStateSet"] = "true"
		settings["timerWheelEnable"] = "false" // its threads poll, and no scenario has timers
		settings["registerNameServerPeriod"] = "10000"
		for _, period := range []string{
			"brokerHeartbeatInterval", "syncBrokerMetadataPeriod", "syncControllerMetadataPeriod",
			"checkSyncStateSetPeriod", "haSendHeartbeatInterval", "transactionMetricFlushInterval",
		} {
			settings[period] = "500"
		}
	}
	maps.Copy(settings, b.overrides)
	return settings
}

// start returns once the process listens, which may be before it has a role.
func (b *broker) start(k kind) {
	b.g.Helper()
	b.kind = k
	b.g.step("start %v", b)
	var err error
	if k == java {
		b.java, err = rocketmq.StartBroker(context.Background(), b.dir, javaConfig(b.settings()))
	} else {
		b.silo, err = siloserve.Start(context.Background(), siloserve.Config{Dir: b.dir, Settings: b.settings(), Flags: []string{"--listen", b.addr}, Log: b.log})
	}
	must(b.g.T, err)
}

func (b *broker) running() bool { return b.java != nil || b.silo != nil }

func (b *broker) pid() int {
	if b.kind == java {
		return b.java.Pid()
	}
	return b.silo.Pid
}

func (b *broker) kill() {
	if b.java != nil {
		b.java.Kill()
	}
	if b.silo != nil {
		b.silo.Kill()
	}
	b.java, b.silo = nil, nil
}

// stop ends the process cleanly. After Silo, the directory must pass `silo verify`.
func (b *broker) stop() {
	b.g.Helper()
	b.g.step("stop %v", b)
	defer b.kill()
	if b.kind == java {
		must(b.g.T, b.java.Stop())
		return
	}
	must(b.g.T, b.silo.Stop())
	b.g.runSilo("verify", b.dir)
}

// identity is the text of the file in which the broker keeps its id.
func (b *broker) identity() string {
	b.g.Helper()
	text, err := os.ReadFile(filepath.Join(b.dir, "brokerIdentity"))
	must(b.g.T, err)
	return string(text)
}

func (b *broker) id() string {
	b.g.Helper()
	identity := b.identity()
	return identity[strings.LastIndexByte(identity, '#')+1:]
}

type epoch struct {
	Epoch       int
	StartOffset int64
}

// history is a broker's epochs and the end of its log.
type history struct {
	EpochList []epoch
	MaxOffset int64
}

func (b *broker) history() (h history) {
	b.g.Helper()
	await(b.g.T, func() (err error) { // Silo closes its connections when it loses the master's role
		h, err = askFor[history](b.addr, wire.BrokerEpochs, "")
		return err
	})
	return h
}

// files returns the contents of the files in a subdirectory, one after another.
func (b *broker) files(subdirectory string) (all []byte) {
	b.g.Helper()
	paths, err := filepath.Glob(filepath.Join(b.dir, subdirectory, "*"))
	must(b.g.T, err)
	for _, path := range paths {
		data, err := os.ReadFile(path)
		must(b.g.T, err)
		all = append(all, data...)
	}
	return all
}

// logUpTo returns the commit log, with zeros for what follows each segment's end marker. Those
// bytes belong to no record. RocketMQ leaves a tail that it has cut there, and Silo does not copy them.
func (b *broker) logUpTo(end int64) []byte {
	b.g.Helper()
	const headerBytes = 8
	log := b.files("commitlog")
	if int64(len(log)) < end {
		b.g.Fatalf("%v has %d bytes of log, and claims %d", b, len(log), end)
	}
	log = log[:end]
	for rest := log; len(rest) > 0; {
		size := 0
		if len(rest) >= headerBytes {
			size = int(binary.BigEndian.Uint32(rest))
		}
		if size < headerBytes || size > len(rest) {
			b.g.Fatalf("%v has no whole record at log offset %d", b, len(log)-len(rest))
		}
		if padding := rest[headerBytes:size]; binary.BigEndian.Uint32(rest[4:]) == record.MagicBlank && slices.ContainsFunc(padding, func(c byte) bool { return c != 0 }) {
			b.g.step("%v has old bytes after the end marker at %d", b, len(log)-len(rest))
			clear(padding)
		}
		rest = rest[size:]
	}
	return log
}

// keys returns the key of each message that the broker serves, by queue offset.
func (b *broker) keys() (keys []string, _ error) {
	for {
		answer, err := ask(b.addr, wire.Pull, "", "consumerGroup", "TOOLS_CONSUMER", "topic", b.g.topic, "queueId", 0, "queueOffset", len(keys),
			"maxMsgNums", 32, "sysFlag", 4, "commitOffset", 0, "suspendTimeoutMillis", 0, "subscription", "*", "subVersion", 0, "expressionType", "TAG")
		if answer != nil && answer.Code == wire.PullNotFound {
			return keys, nil
		}
		if err != nil {
			return nil, err
		}
		for _, m := range primitive.DecodeMessage(answer.Body) {
			if m.QueueOffset != int64(len(keys)) {
				return nil, fmt.Errorf("%v serves queue offset %d in place of %d", b, m.QueueOffset, len(keys))
			}
			keys = append(keys, m.GetKeys())
		}
	}
}

// appendUnconfirmed makes a master store messages without waiting for its replicas.
func (b *broker) appendUnconfirmed(count int) (keys []string) {
	b.g.Helper()
	for i := range count {
		key := fmt.Sprintf("%s%d-%d.", tailPrefix, b.g.tails, i)
		_, err := ask(b.addr, wire.Send, strings.Repeat("x", 2000), "producerGroup", "strays", "topic", b.g.topic, "queueId", 0, "defaultTopic", "TBW102",
			"defaultTopicQueueNums", 1, "sysFlag", 0, "flag", 0, "bornTimestamp", 1, "properties", "KEYS\x01"+key+"\x02WAIT\x01false\x02")
		must(b.g.T, err)
		keys = append(keys, key)
	}
	b.g.tails++
	if !bytes.Contains(b.files("commitlog"), []byte(keys[count-1])) {
		b.g.Fatalf("the log of %v lacks %s", b, keys[count-1])
	}
	return keys
}

// wantQuarantined checks that Silo has kept the messages that it cut off.
func (b *broker) wantQuarantined(keys []string) {
	b.g.Helper()
	saved := b.files("silo/quarantine")
	for _, key := range keys {
		if !bytes.Contains(saved, []byte(key)) {
			b.g.Fatalf("the quarantine of %v lacks %s", b, key)
		}
	}
}

// register makes a Java replica register with the name server now. Only from that answer does it
// learn its master's replication address, and no setting makes it ask more often than every ten seconds.
func (b *broker) register() error {
	_, err := ask(b.addr, wire.UpdateBrokerConfig, "brokerPermission=6")
	return err
}
