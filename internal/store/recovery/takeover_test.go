package recovery_test

import (
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/silo/silo"
	st "github.com/silo/silo/internal/test/storetest"
)

func withFiles(namesAndTexts ...string) func(*scenario) {
	return func(s *scenario) {
		for pair := range slices.Chunk(namesAndTexts, 2) {
			st.WriteFile(s.T, s.path(pair[0]), pair[1])
		}
	}
}

// withRecords puts a message with each tag to a queue, and then writes the files.
func withRecords(q silo.Queue, tags []string, namesAndTexts ...string) func(*scenario) {
	return func(s *scenario) {
		store, err := silo.Open(s.Context(), s.dir, nil)
		st.Must(s, err)
		for _, tag := range tags {
			st.MustPut(s.T, store, silo.Message{Queue: q, Tag: tag})
		}
		st.Must(s, store.Close())
		withFiles(namesAndTexts...)(s)
	}
}

var unsupportedStates = map[string]func(*scenario){
	"configManagerVersion=v2":     withFiles("config/rdb/CURRENT", "MANIFEST-000005\n"),
	"groups and offsets in Rocks": withFiles("config/metadata/CURRENT", "x"),
	"topics in RocksDB":           withFiles("config/topics/CURRENT", "x"),
	"groups in RocksDB":           withFiles("config/subscriptionGroups/CURRENT", "x"),
	"consumer offsets in RocksDB": withFiles("config/consumerOffsets/CURRENT", "x"),
	"users of ACL 2.0":            withFiles("config/users/CURRENT", "x"),
	"policies of ACL 2.0":         withFiles("config/acls/CURRENT", "x"),
	"timers, transactions":        withFiles("rocksdbstore/000013.sst", "x"),
	"key index in RocksDB":        withFiles("rocksdbstore/000012.log", "x"),
	"transactions or":             withRecords(silo.Queue{Topic: "RMQ_SYS_ROCKSDB_TRANS_HALF_TOPIC"}, []string{""}, "rocksdbstore/000004.log", ""),
	"POP state in RocksDB":        withFiles("kvStore/CURRENT", "x"),
	"static topics":               withFiles("config/topicQueueMapping.json", `{"topicQueueMappingInfoMap":{"orders":{"totalQueues":4}}}`),
	"enableLmq":                   withFiles("config/lmqConsumerOffset.json", `{"lmqOffsetTable":{},"offsetTable":{"orders@g":{0:1}}}`),
	"tiered store":                withFiles("config/tieredStoreMetadata.json", `{"topicMetadataTable":{"orders":{}}}`),
	"enableControllerMode":        withFiles("epochFileCheckpoint", "1\n7\n1-0\n"),
}

func TestUnsupportedStateStopsOnlyAFirstTakeover(t *testing.T) {
	for wantText, prepare := range unsupportedStates {
		runScenario(t, wantText, withoutState, prepare, func(s *scenario) {
			st.WantOpenRefused(s.T, s.dir, nil, silo.ErrUnsupported, wantText, "serve it with", "move ")
			s.verify("unsupported-state")
			st.WantEqual(s, "messages read", len(st.ReadQueue(s, st.OpenStore(s.T, s.dir, &silo.Options{ReadOnly: true}), st.Orders)), scenarioMessages)

			st.Must(s, st.ErrorOf(silo.Recover(s.Context(), s.dir, nil)))
			var logged st.LogLines
			for opened := 1; opened <= 2; opened++ {
				store, err := silo.Open(s.Context(), s.dir, &silo.Options{Logger: slog.New(slog.NewTextHandler(&logged, nil))})
				st.Must(s, err)
				st.Must(s, store.Close())
				st.WantEqual(s, "warnings", len(logged.Containing(wantText)), opened)
			}
			st.WantVerified(s, s.dir)
		})
	}
}

func TestUnusedFeaturesDoNotStopATakeover(t *testing.T) {
	runScenario(t, "unused", withoutState, withFiles(
		"rocksdbstore/CURRENT", "MANIFEST-000005\n", "rocksdbstore/MANIFEST-000005", "x", "rocksdbstore/000004.log", "",
		"compaction/position-checkpoint", "{}",
		"config/messageRequestMode.json", `{"messageRequestModeMap":{"orders":{"a":{"mode":"PULL"},"b":{"mode":"POP"}}}}`,
		"config/consumerOrderInfo.json", `{"table":{"orders@g":{0:{"cm":1,"o":[5,1]}}}}`,
		"config/topicQueueMapping.json", `{"dataVersion":{},"topicQueueMappingInfoMap":{}}`,
		"config/consumerFilter.json", `{"filterDataByTopic":{"orders":{"groupFilterData":{"g":{}}}}}`,
	), func(s *scenario) {
		st.WantEqual(s, "findings", st.OpenStore(s.T, s.dir, nil).Recovery().Findings, nil)
	})
}

func TestAStaleTopicsFileDeletesNoTopic(t *testing.T) {
	newer := silo.Queue{Topic: "newer"}
	runScenario(t, "rdb", withoutState, func(s *scenario) {
		s.append(newer, 0, 0)
		withFiles("config/topics.json", ordersTopic, "config/rdb/CURRENT", "x")(s)
	}, func(s *scenario) {
		st.Must(s, st.ErrorOf(silo.Recover(s.Context(), s.dir, nil)))
		st.WantEqual(s, "range", st.OpenStore(s.T, s.dir, nil).Range(newer), silo.Range{Max: 1})
	})
}

func TestARefusalMakesNoLockFile(t *testing.T) {
	for name, c := range map[string]struct {
		tamper   func(*scenario)
		opts     *silo.Options
		wantText string
	}{
		"damage":      {func(s *scenario) { s.flip(6) }, nil, "silo repair"},
		"wrong sizes": {func(*scenario) {}, &silo.Options{SegmentBytes: 8192}, "8192"},
		"unsupported": {unsupportedStates["static topics"], nil, "static topics"},
	} {
		runScenario(t, name, withoutState, c.tamper, func(s *scenario) {
			s.remove("lock")
			before := st.DigestTree(s.T, s.dir)
			_, err := silo.Open(s.Context(), s.dir, c.opts)
			if err == nil {
				s.Fatal("the store opens")
			}
			st.WantError(s, err, err, c.wantText)
			st.WantEqual(s, "files", st.DigestTree(s.T, s.dir), before)
		})
	}
}

func TestABusyReplicationPortChangesNoFile(t *testing.T) {
	busy, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	st.Must(t, err)
	t.Cleanup(func() { st.Must(t, busy.Close()) })
	runScenario(t, "busy", either, func(*scenario) {}, func(s *scenario) {
		before := st.DigestTree(s.T, s.dir)
		for _, dir := range []string{s.dir, s.path("new/store")} {
			_, err := silo.Open(s.Context(), dir, &silo.Options{Replication: silo.Replication{Listen: busy.Addr().String()}})
			if err == nil {
				s.Fatal("the store opens")
			}
			st.WantError(s, err, err, "haListenPort", "in use")
			st.WantEqual(s, "files", st.DigestTree(s.T, s.dir), before)
		}
	})
}

func TestAWrongPathIsNotDamage(t *testing.T) {
	for wantText, tamper := range map[string]func(*scenario) *silo.Options{
		"is a file": func(s *scenario) *silo.Options { return &silo.Options{LogDirs: []string{s.path("checkpoint/log")}} },
		"are in":    func(s *scenario) *silo.Options { return &silo.Options{LogDirs: []string{s.path("comitlog")}} },
		"link to nothing": func(s *scenario) *silo.Options {
			s.remove("commitlog")
			st.Must(s, os.Symlink(filepath.Join(s.TempDir(), "unmounted"), s.path("commitlog")))
			return nil
		},
		"is a directory": func(s *scenario) *silo.Options {
			st.Must(s, os.MkdirAll(s.path("config/topics.json"), 0o777))
			return nil
		},
	} {
		runScenario(t, wantText, either, func(*scenario) {}, func(s *scenario) {
			opts := tamper(s)
			contents := func() []string { return []string{s.read("lock"), s.read("silo/state"), s.read(queueFile)} }
			before := contents()
			st.WantError(s, st.ErrorOf(silo.Open(s.Context(), s.dir, opts)), silo.ErrInvalid, wantText)
			st.WantError(s, st.ErrorOf(silo.Verify(s.Context(), s.dir, opts)), silo.ErrInvalid, wantText)
			st.WantError(s, st.ErrorOf(silo.Repair(s.Context(), s.dir, opts)), silo.ErrInvalid, wantText)
			st.WantEqual(s, "lock, state and queue", contents(), before)
		})
	}
}
