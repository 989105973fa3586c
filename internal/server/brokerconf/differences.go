package brokerconf

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/vfs"
)

// This file has the keys that Silo does not honour, although they change what
// clients see, what is kept, or who may do what.

// A difference is a key that gets a warning, unless Silo behaves as its value asks.
type difference struct {
	same    string // the value that matches Silo, or "" if none does
	instead string // what Silo does
}

// These descriptions of Silo's behaviour are shared by several keys.
const (
	alwaysFired   = "a master always fires the timers that are due"
	keptWaiting   = "a timer that can't be read or delivered keeps waiting, and does not hold up the others"
	alwaysIndexed = "keys are always indexed in index/, and looked up there"
	samePull      = "maxTransferCountOnMessageInMemory and maxTransferBytesOnMessageInMemory limit every pull, also of old messages"
	noThrottle    = "consumers and replicas are never slowed down or stopped"
	listedServers = "the broker registers only with the name servers that namesrvAddr or NAMESRV_ADDR lists"
	oneReplica    = "a sync master always waits for one replica, and an async master for none"
	oneRetryTopic = "a group's retries are always in queue 0 of %RETRY%group_topic; a takeover moves those of %RETRY%group+topic there"
	retriesInTurn = "a group's retries take turns with the topic's queues, and come last in a pop by priority"
	replicaGap    = "a sync master counts on a replica that is within 256 MiB of it"
)

var differences = map[string]difference{
	// Sending.
	"startAcceptSendRequestTimeStamp": {"0", "sends are accepted from the start; set brokerPermission=4 to refuse them"},
	"enableRegisterProducer":          {"true", "producers always join their groups"},
	"autoMessageVersionOnTopicLen":    {"true", "a topic's length always decides the version of its records"},

	// Timers.
	"timerPrecisionMs":             {"1000", "a timer fires at its millisecond, and one that RocketMQ has stored up to a second later"},
	"timerStopEnqueue":             {"false", alwaysFired},
	"timerStopDequeue":             {"false", alwaysFired},
	"timerSkipUnknownError":        {"false", keptWaiting},
	"timerEnableRetryUntilSuccess": {"true", keptWaiting},
	"timerCongestNumEachSlot":      {"2147483647", "any number of timers can be due in one second"},
	"timerInterceptDelayLevel":     {"false", "a message with a delay level never becomes a timer"},
	"appendTopicForTimerDeleteKey": {"false", "a recall's TIMER_DEL_UNIQKEY is read with or without the topic, and written without it"},
	"mappedFileSizeTimerLog":       {"104857600", "the files in timerlog/ keep the size that they have, and get 100 MiB if there are none"},

	// Consuming.
	"maxTransferCountOnMessageInDisk":    {"", samePull},
	"maxTransferBytesOnMessageInDisk":    {"", samePull},
	"filterServerNums":                   {"0", "there are no filter servers; use tags"},
	"litePullMessageEnable":              {"true", "lite pulls are always served"},
	"realTimeNotifyConsumerChange":       {"true", "a group is told of a change of its members at once"},
	"useServerSideResetOffset":           {"true", "offsets are always reset on the broker"},
	"lockInStrictMode":                   {"false", "a queue is locked on this broker alone, and not on its replicas"},
	"readUnCommitted":                    {"false", "with sync flush, consumers see a message only once it is on the disk"},
	"disableConsumeIfConsumerReadSlowly": {"false", noThrottle},
	"coldDataFlowControlEnable":          {"false", noThrottle},
	"enableNetWorkFlowControl":           {"false", noThrottle},

	// POP.
	"enableRetryTopicV2":                 {"false", oneRetryTopic},
	"retrieveMessageFromPopRetryTopicV1": {"true", oneRetryTopic},
	"popFromRetryProbability":            {"20", retriesInTurn},
	"popFromRetryProbabilityForPriority": {"0", retriesInTurn},
	"priorityOrderAsc":                   {"true", "a higher number is always a higher priority"},
	"popResponseReturnActualRetryTopic":  {"false", "a retry is always delivered under its original topic"},
	"initPopOffsetByCheckMsgInMem":       {"true", "a new group always starts at the beginning of a queue that is young"},
	"enablePopMessageThreshold":          {"false", "a group's pops wait once it holds 131,072 messages of a topic"},
	"useMessageFilterForNotification":    {"true", "a notification always applies its filter"},
	"clearRetryTopicWhenDeleteTopic":     {"true", "the retries of a deleted topic are never delivered"},

	// Topics, groups and connections.
	"validateSystemTopicWhenUpdateTopic": {"true", "the broker's own topics can't be changed or deleted by request"},
	"enableMixedMessageType":             {"true", "a topic can be given any message.type"},
	"enableCompaction":                   {"false", "compacted topics are refused"},
	"enableCreateSysGroup":               {"false", "autoCreateSubscriptionGroup decides for every group, also for those that start with CID_RMQ_SYS_"},
	"channelExpiredTimeout":              {"120000", "a client leaves its groups after 2 minutes without a heartbeat"},
	"serverChannelMaxIdleTimeSeconds":    {"120", "a connection is closed after 2 minutes of silence"},
	"metricsExporterType":                {"DISABLE", "Silo serves its own Prometheus metrics at the address of --http"},

	// The store.
	"messageIndexEnable":       {"true", alwaysIndexed},
	"indexFileWriteEnable":     {"true", alwaysIndexed},
	"indexFileReadEnable":      {"true", alwaysIndexed},
	"indexRocksDBEnable":       {"false", alwaysIndexed},
	"checkCRCOnRecover":        {"true", "recovery always checks CRCs"},
	"enabledAppendPropCRC":     {"true", "every record that Silo writes has a CRC of the whole record"},
	"forceVerifyPropCRC":       {"false", "a CRC of the whole record is required only of the records that Silo has written"},
	"enableConsumeQueueExt":    {"false", "such queues are read, but no extension files are written"},
	"replicasPerDiskPartition": {"1", "the disk's percentages are of the whole disk, and not of this broker's share"},

	// The cluster.
	"fetchNamesrvAddrByAddressServer": {"false", listedServers},
	"fetchNameSrvAddrByDnsLookup":     {"false", listedServers},
	"rmqAddressServerDomain":          {"", listedServers},
	"registerNameServerPeriod":        {"30000", "the broker registers every 30 seconds"},
	"disappearTimeAfterStart":         {"-1", "the broker registers as soon as it has started"},
	"useTLS":                          {"false", "the broker uses TLS for its own requests only with --tls-required"},
	"socksProxyConfig":                {"{}", "the broker connects to other servers directly"},
	"migrateAuthFromV1Enabled":        {"false", "accounts of plain_acl.yml do not become users; give the file to --acl, and they work beside the users"},
	"slaveReadEnable":                 {"", "a replica always serves pulls, and a master never sends consumers to one"},
	"offsetCheckInSlave":              {"false", "a replica does not correct a consumer's offset"},
	"minInSyncReplicas":               {"1", oneReplica},
	"enableAutoInSyncReplicas":        {"false", oneReplica},
	"haMaxGapNotInSync":               {"268435456", replicaGap},
	"haSlaveFallbehindMax":            {"268435456", replicaGap},
	"haFlowControlEnable":             {"false", noThrottle},
}

// notHonoured logs a warning. It leaves the value out, since some values are passwords.
func (c *Config) notHonoured(s setting, instead string) {
	c.logger.Warn(fmt.Sprintf("%s: %s is not honoured: %s", s.location(), s.key, instead))
}

// foreignState has the keys under which RocketMQ keeps state that Silo can't read.
var foreignState = map[string]struct {
	when          string // the value that does so, or "" for any
	state, effect string
}{
	"timerRocksDBEnable":         {"true", "timers in RocksDB", "they never fire"},
	"transRocksDBEnable":         {"true", "open transactions in RocksDB", "they are never checked or delivered"},
	"popConsumerKVServiceInit":   {"true", "the state of POP consumers in RocksDB", noPop},
	"popConsumerKVServiceEnable": {"true", "the state of POP consumers in RocksDB", noPop},
	"useSeparateRetryQueue":      {"true", "POP retries outside queue 0 of a retry topic", "those that wait there are not delivered"},
	"messageStorePlugIn":         {"", "what a store plug-in keeps, such as tiered storage", "only the messages in the local commit log are served"},
}

const noPop = "messages that they have not acknowledged are not delivered again"

// foreignReason describes the unreadable state that a setting implies, or returns "".
func foreignReason(s setting) string {
	f, found := foreignState[s.key]
	if !found || f.when != "" && !strings.EqualFold(s.value, f.when) {
		return ""
	}
	return fmt.Sprintf("Silo can't read %s, so %s", f.state, f.effect)
}

// CheckTakeover returns an error if Silo must not take over the store in dir from
// RocketMQ. logDirs is the LogDirs from Options. Reading and repairing need no such check.
func (c *Config) CheckTakeover(dir string, logDirs []string) error {
	var refusals []error
	for _, key := range slices.Sorted(maps.Keys(foreignState)) {
		if reason := foreignReason(c.given[key]); reason != "" && isFirstTakeover(dir, logDirs) {
			refusals = append(refusals, c.given[key].fail(fault.ErrUnsupported,
				reason+"; keep this store on RocketMQ, or remove the line once none of that is needed"))
		}
	}
	return errors.Join(refusals...)
}

// isFirstTakeover reports whether dir has a log, and Silo has never written there.
func isFirstTakeover(dir string, logDirs []string) bool {
	if len(logDirs) == 0 {
		logDirs = []string{filepath.Join(dir, checkpoint.LogDir)}
	}
	_, err := os.Stat(filepath.Join(dir, checkpoint.StateFile))
	return vfs.Missing(err) && slices.ContainsFunc(logDirs, hasFiles)
}
