package brokerconf

import (
	"fmt"
	"math"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/catalog"
)

// A rule checks a key's value, which is not empty, and puts it into effect.
type rule func(*Config, setting) error

const queueEntryBytes = 20

// keys lists the keys for which a bad value is an error.
var keys = map[string]rule{
	"storePathRootDir":            path(func(c *Config, s setting) { c.rootDir = s }),
	"storePathCommitLog":          path(func(c *Config, s setting) { c.logDirs = s }),
	"readOnlyCommitLogStorePaths": path(func(c *Config, s setting) { c.readOnlyLogDirs = s }),

	"mappedFileSizeCommitLog": count("bytes", func(c *Config, n int) { c.store.SegmentBytes = int64(n) }),
	"mappedFileSizeConsumeQueue": count("bytes", func(c *Config, n int) {
		c.store.QueueFileBytes = (int64(n) + queueEntryBytes - 1) / queueEntryBytes * queueEntryBytes
	}),
	"maxHashSlotNum": count("slots", func(c *Config, n int) { c.store.IndexSlots = n }),
	"maxIndexNum":    count("entries", func(c *Config, n int) { c.store.IndexEntries = n }),
	"maxMessageSize": count("bytes", func(c *Config, n int) { c.store.MaxBodyBytes = n }),

	"flushDiskType":            flushDiskType,
	"transientStorePoolEnable": flag(func(c *Config, on bool) { c.pooled = on }),
	"flushIntervalCommitLog":   milliseconds(func(c *Config, d time.Duration) { c.store.FlushInterval = d }),
	"syncFlushTimeout":         milliseconds(func(c *Config, d time.Duration) { c.store.SyncTimeout = d }),
	"messageDelayLevel":        delayLevels,

	"fileReservedTime":            fileReservedTime,
	"deleteWhen":                  deleteWhen,
	"diskMaxUsedSpaceRatio":       watermark(10, 95, func(c *Config, n int) { c.cleaning.early = n }),
	"diskSpaceCleanForciblyRatio": watermark(30, 100, func(c *Config, n int) { c.cleaning.force = n }),
	"diskSpaceWarningLevelRatio":  watermark(35, 100, func(c *Config, n int) { c.cleaning.full = n }),
	"cleanFileForciblyEnable":     flag(func(c *Config, on bool) { c.cleaning.mayForce = on }),

	"brokerIP1":  host(func(c *Config, host string) { c.Broker.Host = host }),
	"listenPort": port(func(c *Config, n uint16) { c.Broker.Port = n }),

	"namesrvAddr":             nameServers,
	"brokerRole":              brokerRole,
	"brokerId":                number(math.MaxInt64, func(c *Config, n int64) { c.Broker.ID = n }),
	"brokerIP2":               host(func(c *Config, host string) { c.Broker.HAHost = host }),
	"haListenPort":            port(func(c *Config, n uint16) { c.Broker.HAPort, c.Broker.ServesReplicas = n, true }),
	"haAllowedAddresses":      allowedReplicas,
	"haMasterAddress":         masterAddress,
	"slaveTimeout":            milliseconds(func(c *Config, d time.Duration) { c.Broker.Replication.Timeout = d }),
	"haSendHeartbeatInterval": milliseconds(func(c *Config, d time.Duration) { c.Broker.Replication.Heartbeat = d }),
	"haHousekeepingInterval":  milliseconds(func(c *Config, d time.Duration) { c.Broker.Replication.Silence = d }),
	"inSyncReplicas":          inSyncReplicas,
	"allAckInSyncStateSet":    unsupportedByBroker("waiting for every replica outside controller mode; a sync master waits for one"),
	"enableSlaveActingMaster": unsupportedByBroker("a replica that acts as master; promote it instead"),

	"brokerName":        name(func(c *Config, name string) { c.Broker.Name = name }),
	"brokerClusterName": name(func(c *Config, name string) { c.Broker.Cluster = name }),
	"bindAddress":       host(func(c *Config, host string) { c.Broker.BindHost = host }),
	"brokerPermission":  number(7, func(c *Config, n int64) { c.Live.Permission = catalog.Perm(n) }),

	"autoCreateTopicEnable":       flag(func(c *Config, on bool) { c.Live.CreateTopics = on }),
	"autoCreateSubscriptionGroup": flag(func(c *Config, on bool) { c.Live.CreateGroups = on }),
	"defaultTopicQueueNums":       count("queues", func(c *Config, n int) { c.Live.TemplateQueues = n }),
	"traceTopicEnable":            flag(func(c *Config, on bool) { c.Live.Trace = on }),

	"aclEnable":             flag(func(c *Config, on bool) { c.Broker.ACL = on }),
	"authenticationEnabled": flag(func(c *Config, on bool) { c.Broker.Auth.Authenticate = on }),
	"authorizationEnabled":  flag(func(c *Config, on bool) { c.Broker.Auth.Authorize = on }),

	"initAuthenticationUser": readTogether, "innerClientAuthenticationCredentials": readTogether,
	"authenticationWhitelist": readTogether, "authorizationWhitelist": readTogether,
	"authenticationProvider": readTogether, "authorizationProvider": readTogether,
	"authenticationMetadataProvider": readTogether, "authorizationMetadataProvider": readTogether,
	"authenticationStrategy": readTogether, "authorizationStrategy": readTogether,

	"transactionTimeOut":       milliseconds(func(c *Config, d time.Duration) { c.Live.TransactionTimeout = d }),
	"transactionCheckInterval": milliseconds(func(c *Config, d time.Duration) { c.Live.CheckInterval = d }),
	"transactionCheckMax":      number(math.MaxInt32, func(c *Config, n int64) { c.Live.MaxChecks = int(n) }),

	"enableDLegerCommitLog":      refused("a DLedger commit log"),
	"enableControllerMode":       flag(func(*Config, bool) {}), // see enablesController
	"enableLmq":                  refused("light message queues (LMQ)"),
	"enableMultiDispatch":        refused("dispatch to light message queues (LMQ)"),
	"duplicationEnable":          refused("duplication mode"),
	"rocksdbCQDoubleWriteEnable": refused("RocksDB consume queues"),
	"storeType":                  only("default", "defaultRocksDB", "RocksDB consume queues"),
	"configManagerVersion":       only("v1", "v2", "topics and offsets kept in RocksDB"),
}

// lenientKeys are honoured too, but a bad value only gets a warning and leaves the
// default. Earlier releases did not read them, and their files must still work.
var lenientKeys = map[string]rule{
	"clusterTopicEnable": flag(func(c *Config, on bool) { c.Live.ClusterTopic = on }),
	"brokerTopicEnable":  flag(func(c *Config, on bool) { c.Live.BrokerTopic = on }),

	"msgTraceTopicName": traceTopic,
	"traceOn":           flag(func(c *Config, on bool) { c.Live.TraceOn = on }),
	"regionId":          region,

	"maxTransferCountOnMessageInMemory": capped("messages", maxPullCount, func(c *Config, n int) { c.Live.PullCount = n }),
	"maxTransferBytesOnMessageInMemory": capped("bytes", maxPullBytes, func(c *Config, n int) { c.Live.PullBytes = n }),
	"maxMsgsNumBatch":                   capped("messages", maxQueryCount, func(c *Config, n int) { c.Live.QueryCount = n }),
	"defaultQueryMaxNum":                capped("messages", maxQueryCount, func(c *Config, n int) { c.Live.UniqueQueryCount = n }),
	"longPollingEnable":                 flag(func(c *Config, on bool) { c.Live.LongPolling = on }),
	"shortPollingTimeMills":             milliseconds(func(c *Config, d time.Duration) { c.Live.ShortPollingTime = d }),

	"timerWheelEnable":                  flag(func(c *Config, on bool) { c.Live.Timers = on }),
	"timerMaxDelaySec":                  number(math.MaxInt32, func(c *Config, n int64) { c.Live.TimerHorizon = time.Duration(n) * time.Second }),
	"recallMessageEnable":               flag(func(c *Config, on bool) { c.Live.Recall = on }),
	"allowRecallWhenBrokerNotWriteable": flag(func(c *Config, on bool) { c.Live.RecallWhenReadOnly = on }),

	"rejectPullConsumerEnable":       flag(func(c *Config, on bool) { c.Live.RejectPullConsumers = on }),
	"enablePropertyFilter":           flag(func(c *Config, on bool) { c.Live.PullsBySQL = on }),
	"storeReplyMessageEnable":        flag(func(c *Config, on bool) { c.Live.StoreReplies = on }),
	"rejectTransactionMessage":       flag(func(c *Config, on bool) { c.Live.RejectTransactions = on }),
	"notifyConsumerIdsChangedEnable": flag(func(c *Config, on bool) { c.Live.NotifyChanges = on }),

	"serverLoadBalancerEnable":  flag(func(c *Config, on bool) { c.Live.BalanceQueues = on }),
	"defaultMessageRequestMode": requestMode,
	"defaultPopShareQueueNum":   popShare,
}

// honoured reports whether a key has a rule.
func honoured(key string) bool { return keys[key] != nil || lenientKeys[key] != nil }

func path(set func(*Config, setting)) rule {
	return func(c *Config, s setting) error {
		if s.mistakeHint() != "" {
			return s.want("a path")
		} else if strings.ContainsFunc(s.value, unicode.IsControl) {
			s.value = strconv.Quote(s.value)
			return s.fail(fault.ErrInvalid, `a backslash starts an escape, such as \t for a tab; write \\ or / in a path`)
		}
		set(c, s)
		return nil
	}
}

// count is the rule for a positive Java int.
func count(unit string, set func(*Config, int)) rule {
	return func(c *Config, s setting) error {
		n, err := strconv.ParseInt(s.value, 10, 32)
		if err != nil || n < 1 {
			return s.want(fmt.Sprintf("a number of %s from 1 to %d, in digits alone", unit, math.MaxInt32))
		}
		set(c, int(n))
		return nil
	}
}

// capped is like count, but lowers a value above Silo's own limit to that limit.
func capped(unit string, most int, set func(*Config, int)) rule {
	return func(c *Config, s setting) error {
		return count(unit, func(c *Config, n int) {
			if n > most {
				c.logger.Warn(fmt.Sprintf("%s counts as %d, which is the most that Silo allows", s, most))
			}
			set(c, min(n, most))
		})(c, s)
	}
}

func milliseconds(set func(*Config, time.Duration)) rule {
	return count("milliseconds", func(c *Config, n int) { set(c, time.Duration(n)*time.Millisecond) })
}

// oneOf returns the choice that equals the value, ignoring letter case.
func (s setting) oneOf(choices ...string) (string, error) {
	for _, choice := range choices {
		if strings.EqualFold(s.value, choice) {
			return choice, nil
		}
	}
	return "", s.want(strings.Join(choices, " or "))
}

func flag(set func(*Config, bool)) rule {
	return func(c *Config, s setting) error {
		choice, err := s.oneOf("true", "false")
		if err == nil {
			set(c, choice == "true")
		}
		return err
	}
}

// only is the rule for a key with two values, of which other selects a kind of store
// that Silo can't serve.
func only(served, other, kind string) rule {
	return func(_ *Config, s setting) error {
		choice, err := s.oneOf(served, other)
		if choice == other {
			return s.fail(fault.ErrUnsupported, fmt.Sprintf(
				"Silo does not support %s; keep such a store on RocketMQ, or set %s=%s for a new one", kind, s.key, served))
		}
		return err
	}
}

func refused(kind string) rule { return only("false", "true", kind) }

func flushDiskType(c *Config, s setting) error {
	choice, err := s.oneOf("ASYNC_FLUSH", "SYNC_FLUSH")
	if choice == "SYNC_FLUSH" {
		c.store.Flush = silo.FlushSync
	}
	return err
}

var hostName = regexp.MustCompile(`^[\w.-]*[A-Za-z][\w.-]*$`)

func host(set func(*Config, string)) rule {
	return func(c *Config, s setting) error {
		if ip, err := netip.ParseAddr(strings.Trim(s.value, "[]")); err == nil {
			set(c, ip.Unmap().WithZone("").String())
		} else if hostName.MatchString(s.value) {
			set(c, s.value)
		} else {
			return s.want("an IP address without a port, such as 192.0.2.7")
		}
		return nil
	}
}

func delayLevels(c *Config, s setting) error {
	units := map[byte]time.Duration{'s': time.Second, 'm': time.Minute, 'h': time.Hour, 'd': 24 * time.Hour}
	for level := range strings.FieldsSeq(strings.ToLower(s.value)) {
		last := len(level) - 1
		unit := units[level[last]]
		n, err := strconv.ParseInt(level[:last], 10, 64)
		if err != nil || unit == 0 || n < 0 || n > math.MaxInt64/int64(unit) {
			return s.want(`delays in s, m, h or d, separated by spaces, such as "1s 30s 5m 2h"`)
		}
		c.store.DelayLevels = append(c.store.DelayLevels, time.Duration(n)*unit)
	}
	return nil
}
