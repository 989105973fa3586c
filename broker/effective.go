package broker

import (
	"fmt"
	"strings"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/store/engine"
)

var roleNames = map[silo.Role]string{silo.RoleMaster: "ASYNC_MASTER", silo.RoleSyncMaster: "SYNC_MASTER", silo.RoleReplica: "SLAVE"}

// effectiveSettings returns the settings in effect, by their keys in broker.conf.
func (b *Broker) effectiveSettings(store *engine.Engine) map[string]string {
	s, options, sizes := b.settings, store.Options(), store.State().Sizes
	flush := "ASYNC_FLUSH"
	if s.store.Flush == silo.FlushSync {
		flush = "SYNC_FLUSH"
	}
	var levels []string
	for _, delay := range options.DelayLevels {
		levels = append(levels, levelText(delay))
	}
	values := map[string]any{
		"brokerName": s.conf.Name, "brokerClusterName": s.conf.Cluster, "brokerPermission": int(s.live.Permission),
		"brokerId": s.conf.ID, "brokerRole": roleNames[s.store.Replication.Role], "namesrvAddr": b.NamesrvAddr(),
		"brokerIP1": b.ports.storeHost.Addr(), "listenPort": addrOf(b.ports.broker).Port(),
		"autoCreateTopicEnable": s.live.CreateTopics, "autoCreateSubscriptionGroup": s.live.CreateGroups,
		"defaultTopicQueueNums": s.live.TemplateQueues, "clusterTopicEnable": s.live.ClusterTopic, "brokerTopicEnable": s.live.BrokerTopic,
		"traceTopicEnable": s.live.Trace, "msgTraceTopicName": s.live.TraceTopic, "traceOn": s.live.TraceOn, "regionId": s.live.Region,
		"maxTransferCountOnMessageInMemory": s.live.PullCount, "maxTransferBytesOnMessageInMemory": s.live.PullBytes,
		"maxMsgsNumBatch": s.live.QueryCount, "defaultQueryMaxNum": s.live.UniqueQueryCount,
		"longPollingEnable": s.live.LongPolling, "shortPollingTimeMills": s.live.ShortPollingTime.Milliseconds(),
		"rejectTransactionMessage": s.live.RejectTransactions, "rejectPullConsumerEnable": s.live.RejectPullConsumers,
		"notifyConsumerIdsChangedEnable": s.live.NotifyChanges,
		"aclEnable":                      s.ACLFile != "", "enablePropertyFilter": s.live.PullsBySQL, "storeReplyMessageEnable": s.live.StoreReplies,
		"transactionTimeOut": s.live.TransactionTimeout.Milliseconds(), "transactionCheckInterval": s.live.CheckInterval.Milliseconds(),
		"transactionCheckMax": s.live.MaxChecks,

		"timerWheelEnable": s.live.Timers, "timerMaxDelaySec": int64(s.live.TimerHorizon / time.Second),
		"recallMessageEnable": s.live.Recall, "allowRecallWhenBrokerNotWriteable": s.live.RecallWhenReadOnly,

		"storePathRootDir": s.Dir, "flushDiskType": flush, "transientStorePoolEnable": s.store.Flush == silo.FlushBuffered,
		"syncFlushTimeout": s.store.SyncTimeout.Milliseconds(), "messageDelayLevel": strings.Join(levels, " "), "maxMessageSize": options.MaxBodyBytes,
		"mappedFileSizeCommitLog": sizes.Segment, "mappedFileSizeConsumeQueue": sizes.QueueFile,
		"maxHashSlotNum": sizes.Index.Slots, "maxIndexNum": sizes.Index.Entries,
	}
	if age := s.store.Retention.MaxAge; age > 0 {
		values["fileReservedTime"] = int(age.Hours())
	}
	if rule := s.store.Retention; s.file != nil {
		var hours []string
		for _, hour := range rule.Hours {
			hours = append(hours, fmt.Sprintf("%02d", hour))
		}
		values["deleteWhen"], values["cleanFileForciblyEnable"] = strings.Join(hours, ";"), rule.ForcePercent > 0
		values["diskMaxUsedSpaceRatio"], values["diskSpaceWarningLevelRatio"] = rule.EarlyPercent, s.store.FullPercent
		if rule.ForcePercent > 0 {
			values["diskSpaceCleanForciblyRatio"] = rule.ForcePercent
		}
	}
	texts := map[string]string{}
	for key, value := range values {
		texts[key] = fmt.Sprint(value)
	}
	return texts
}

func levelText(delay time.Duration) string {
	for _, unit := range []string{"h", "m", "s"} {
		if size, _ := time.ParseDuration("1" + unit); delay >= size && delay%size == 0 {
			return fmt.Sprint(int64(delay/size), unit)
		}
	}
	return delay.String()
}
