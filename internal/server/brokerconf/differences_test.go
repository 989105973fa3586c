package brokerconf

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/silo/silo"
)

func TestEachKindOfKeyGetsItsOwnLine(t *testing.T) {
	for text, want := range map[string]string{
		"enableNetWorkFlowControl=TRUE":            `WARN msg="broker.conf line 1: enableNetWorkFlowControl is not honoured: consumers and replicas`,
		"enableNetWorkFlowControl=FALSE":           "",
		"channelExpiredTimeout=60000":              "after 2 minutes without a heartbeat",
		"channelExpiredTimeout=120000":             "",
		"timerStopDequeue=true":                    "a master always fires",
		"priorityOrderAsc=false":                   "always a higher priority",
		"enableRetryTopicV2=true":                  "in queue 0 of %RETRY%group_topic",
		"popFromRetryProbability=20":               "",
		"timerPrecisionMs=1000":                    "",
		"messageStorePlugIn=":                      "",
		"defaultMessageRequestMode=PULL":           "",
		`socksProxyConfig={"password":"hush"}`:     "is not honoured: the broker connects",
		"brokerRole=SYNC_MASTER\ninSyncReplicas=1": "line 2: inSyncReplicas is not honoured",
		"brokerRole=SYNC_MASTER\ninSyncReplicas=2": "",

		"sendMessageThreadPoolNums=4\nuseABSLock=true": `INFO msg="broker.conf: these keys have no effect on Silo: sendMessageThreadPoolNums, useABSLock"`,
		"storePathIndex=/index\naclEnabled=true":       "has no such settings either: storePathIndex, aclEnabled",
		"mapedFileSizeCommitLog=1048576":               "did you mean mappedFileSizeCommitLog?",
		"timer_wheel_enable=true":                      "did you mean timerWheelEnable?",
	} {
		_, log, err := options(text, t.TempDir(), false)
		if err != nil || !strings.Contains(log, want) || strings.Count(log, "\n") != min(len(want), 1) || strings.Contains(log, "hush") {
			t.Errorf("%q: got %q and %v, want %q", text, log, err, want)
		}
	}
}

func TestTheProxysFileIsRecognized(t *testing.T) {
	_, log, err := options("\ufeff{\r\n  \"grpcServerPort\": 8081\r\n}\r\n", t.TempDir(), false)
	if err != nil || !strings.Contains(log, "rmq-proxy.json, which Silo does not read") {
		t.Errorf("got %q and %v", log, err)
	}
}

func TestNoKeyIsInTwoTables(t *testing.T) {
	seen := map[string]bool{}
	for _, key := range allKeys() {
		if seen[fold(key)] {
			t.Errorf("%s is listed twice", key)
		}
		seen[fold(key)] = true
	}
}

func TestLenientKeys(t *testing.T) {
	for _, c := range []struct {
		text, warning string
		change        func(*Live)
	}{
		{"clusterTopicEnable=false\nbrokerTopicEnable=false", "", func(b *Live) { b.ClusterTopic, b.BrokerTopic = false, false }},
		{"msgTraceTopicName=traces\ntraceOn=false\nregionId=east", "", func(b *Live) { b.TraceTopic, b.TraceOn, b.Region = "traces", false, "east" }},
		{"maxTransferCountOnMessageInMemory=99\nmaxTransferBytesOnMessageInMemory=4096", "", func(b *Live) { b.PullCount, b.PullBytes = 99, 4096 }},
		{"maxMsgsNumBatch=5\ndefaultQueryMaxNum=3", "", func(b *Live) { b.QueryCount, b.UniqueQueryCount = 5, 3 }},
		{"longPollingEnable=false\nshortPollingTimeMills=20", "", func(b *Live) { b.LongPolling, b.ShortPollingTime = false, 20*time.Millisecond }},
		{"rejectTransactionMessage=true\nrejectPullConsumerEnable=true", "", func(b *Live) { b.RejectTransactions, b.RejectPullConsumers = true, true }},
		{"timerWheelEnable=false\ntimerMaxDelaySec=60", "", func(b *Live) { b.Timers, b.TimerHorizon = false, time.Minute }},
		{"recallMessageEnable=true\nallowRecallWhenBrokerNotWriteable=false", "", func(b *Live) { b.Recall, b.RecallWhenReadOnly = true, false }},
		{"defaultMessageRequestMode=Pop\ndefaultPopShareQueueNum=2", "", func(b *Live) { b.PopByDefault, b.DefaultPopShare = true, 2 }},
		{"serverLoadBalancerEnable=false", "", func(b *Live) { b.BalanceQueues = false }},
		{"notifyConsumerIdsChangedEnable=false", "", func(b *Live) { b.NotifyChanges = false }},
		{"maxTransferBytesOnMessageInMemory=99999999", "counts as 8388608", func(b *Live) { b.PullBytes = 8 << 20 }},

		{"traceOn=false # quiet", "a line of its own; the default applies", nil},
		{"maxTransferCountOnMessageInMemory=1k", "in digits alone; the default applies", nil},
		{"timerMaxDelaySec=30d", "a number from 0 to 2147483647; the default applies", nil},
		{"msgTraceTopicName=SCHEDULE_TOPIC_XXXX", "the default applies", nil},
		{`regionId=a\u0002b`, "without control characters", nil},
	} {
		var log strings.Builder
		config, err := read("broker.conf", strings.NewReader("brokerName=broker-a\n"+c.text), slog.New(slog.NewTextHandler(&log, nil)))
		if err != nil {
			t.Fatalf("%q: %v", c.text, err)
		}
		want := DefaultLive()
		want.PullCount, want.TimerHorizon, want.Recall = 32, 72*time.Hour, false
		if c.change != nil {
			c.change(&want)
		}
		if diff := cmp.Diff(want, config.Live); diff != "" || !strings.Contains(log.String(), c.warning) || (log.Len() == 0) != (c.warning == "") {
			t.Errorf("%q: got %q, want %q\n%s", c.text, &log, c.warning, diff)
		}
	}
}

func TestForeignStateStopsOnlyAFirstTakeover(t *testing.T) {
	for line, state := range map[string]string{
		"timerRocksDBEnable=true":         "timers in RocksDB",
		"useSeparateRetryQueue=true":      "outside queue 0",
		"transRocksDBEnable=true":         "transactions in RocksDB",
		"popConsumerKVServiceEnable=true": "POP consumers in RocksDB",
		"messageStorePlugIn=org.apache.rocketmq.tieredstore.TieredMessageStore": "tiered storage",
	} {
		for name, c := range map[string]struct {
			files   []string
			more    string
			refused bool
		}{
			"a new store":               {},
			"RocketMQ's":                {files: []string{"commitlog/0"}, refused: true},
			"with the log elsewhere":    {files: []string{"log/0"}, more: "storePathRootDir=/live\nstorePathCommitLog=/live/log", refused: true},
			"one that Silo has written": {files: []string{"commitlog/0", "silo/state"}},
		} {
			dir := t.TempDir()
			for _, file := range c.files {
				if err := os.MkdirAll(filepath.Join(dir, file), 0o777); err != nil {
					t.Fatal(err)
				}
			}
			var log strings.Builder
			config, err := read("broker.conf", strings.NewReader(line+"\n"+c.more), slog.New(slog.NewTextHandler(&log, nil)))
			if err != nil {
				t.Fatal(err)
			}
			got, err := config.Options(dir, false) // as for a repair
			if err != nil || !strings.Contains(log.String(), state) {
				t.Errorf("%s, %s: got %q and %v", line, name, &log, err)
			}
			if err = config.CheckTakeover(dir, got.LogDirs); errors.Is(err, silo.ErrUnsupported) != c.refused || err != nil && !strings.Contains(err.Error(), state) {
				t.Errorf("%s, %s: got %v", line, name, err)
			}
		}
	}
}
