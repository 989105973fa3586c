package recovery

import (
	"context"
	"slices"
	"strings"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/store/offsets"
	"github.com/silo/silo/internal/vfs"
)

// This file detects state that RocketMQ keeps outside the log and the queues, and that Silo
// does not read. Such a store can be read and repaired, but serving it would drop that
// state. Identify refuses the stores whose log or queues Silo can't read at all.

// A sign is a file or directory that shows such state.
type sign struct {
	path    string // within the store's directory
	present func(s *surveyor, path string) (bool, error)
	what    string
	// remedy is what the operator must do before moving the path away.
	remedy string
}

const (
	rocksDBDir       = "rocksdbstore"
	popDBDir         = "kvStore"
	rocksDBHalfTopic = "RMQ_SYS_ROCKSDB_TRANS_HALF_TOPIC"
	exportToJSON     = "export them to the JSON files with `mqadmin rocksDBConfigToJson`"
)

// While one of these is in use, the JSON files are missing or out of date.
var configStores = []sign{
	{"config/rdb", hasFiles, "topics, groups and offsets in RocksDB (configManagerVersion=v2)", "write them to the JSON files"},
	{"config/metadata", hasFiles, "topics, groups and offsets in RocksDB", exportToJSON},
	{"config/topics", hasFiles, "topics in RocksDB", exportToJSON},
	{"config/subscriptionGroups", hasFiles, "groups in RocksDB", exportToJSON},
	{"config/consumerOffsets", hasFiles, "consumer offsets in RocksDB", exportToJSON},
}

var signs = slices.Concat(configStores, []sign{
	{rocksDBDir, rocksDBInUse, "timers, transactions or a key index in RocksDB", "let RocketMQ finish those timers and transactions"},
	{popDBDir, hasFiles, "POP state in RocksDB (popConsumerKVServiceInit)", "let the POP consumers acknowledge what they hold"},
	{"config/topicQueueMapping.json", inJSON(hasEntries("topicQueueMappingInfoMap")), "static topics", "move their clients to ordinary topics"},
	{"config/lmqConsumerOffset.json", inJSON(hasEntries("lmqOffsetTable", offsets.Table)), "consumer offsets of a broker with enableLmq", "copy those of ordinary topics to " + offsets.ConsumerFile},
	{"config/tieredStoreMetadata.json", hasBytes, "messages in a tiered store", "let the consumers finish those that are only there"},
})

// findUnsupported reports each sign that is present. If Silo has not written the directory
// yet, the first one also prevents the takeover.
func (s *surveyor) findUnsupported(context.Context) error {
	if s.Purpose == ForReading {
		return nil
	}
	for _, sign := range signs {
		found, err := sign.present(s, sign.path)
		if err != nil {
			return err
		}
		if found {
			s.plan.TimersInRocksDB = s.plan.TimersInRocksDB || sign.path == rocksDBDir
			s.reportUnsupported(s.Dir.Join(sign.path), sign.what, sign.remedy+" and move "+sign.path+" away")
		}
	}
	for _, database := range [][2]string{{checkpoint.RocksUsersDir, "users"}, {checkpoint.RocksACLsDir, "policies"}} {
		if found, err := s.Dir.HasUnimported(database[0]); err != nil {
			return err
		} else if found {
			s.reportUnsupported(s.Dir.Join(database[0]), database[1]+" of ACL 2.0 in RocksDB", s.Dir.ImportAdvice()+"; if nobody needs them, move "+database[0]+" away")
		}
	}
	return nil
}

func (s *surveyor) reportUnsupported(path, what, remedy string) {
	s.plan.addFinding(kindUnsupported, "", path, 0, "the store has %s, which Silo does not support and ignores; serve it with RocketMQ, or else %s", what, remedy)
	if s.plan.Unsupported == nil && !s.hasState && !s.badState {
		s.plan.Unsupported = fault.New(fault.ErrUnsupported,
			"%s has %s (see %s), which Silo does not support; serve it with RocketMQ, or else %s", s.Dir.Path, what, path, remedy)
	}
}

// keepsConfigInRocksDB reports whether topics.json may lack topics that exist.
func (s *surveyor) keepsConfigInRocksDB() (bool, error) {
	for _, store := range configStores {
		if found, err := store.present(s, store.path); found || err != nil {
			return found, err
		}
	}
	return false, nil
}

func hasFiles(s *surveyor, path string) (bool, error) {
	entries, err := vfs.List(s.Dir.FS, s.Dir.Join(path))
	return len(entries) > 0, err
}

func hasBytes(s *surveyor, path string) (bool, error) {
	info, err := s.Dir.FS.Stat(s.Dir.Join(path))
	return err == nil && info.Size > 0, vfs.IgnoreMissing(err)
}

// rocksDBInUse looks for data, since RocketMQ 5.5 always creates this database. The data is
// in a table file or a write-ahead log or, after a crash, only in the half message queue.
func rocksDBInUse(s *surveyor, path string) (bool, error) {
	entries, err := vfs.List(s.Dir.FS, s.Dir.Join(path))
	if err != nil {
		return false, err
	}
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name, ".sst") || strings.HasSuffix(entry.Name, ".log") {
			if found, err := hasBytes(s, path+"/"+entry.Name); found || err != nil {
				return found, err
			}
		}
	}
	halfQueue := s.tracks.byQueue[record.Queue{Topic: rocksDBHalfTopic}]
	return len(entries) > 0 && halfQueue != nil && halfQueue.Len() > 0, nil
}

func inJSON(match func(*jsonfile.Object) bool) func(*surveyor, string) (bool, error) {
	return func(s *surveyor, path string) (bool, error) {
		return match(s.config.documents[strings.TrimPrefix(path, checkpoint.ConfigDir+"/")]), nil
	}
}

func hasEntries(tables ...string) func(*jsonfile.Object) bool {
	return func(document *jsonfile.Object) bool {
		return slices.ContainsFunc(tables, func(table string) bool { return document.Object(table).Len() > 0 })
	}
}
