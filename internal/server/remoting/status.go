package remoting

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/remoting/wire"
)

// brokerStatus uses RocketMQ's names. It includes the statistics of thread pools, which
// mqadmin requires, though Silo has no such pools.
func brokerStatus(c call) (reply, error) {
	status := c.core.Status()
	stats := &status.Store
	// RocketMQ gives each rate over three spans of time, and tools read the first.
	threeTimes := func(rate float64) string { return fmt.Sprintf("%.2f %.2f %.2f", rate, rate, rate) }
	earliest := int64(-1)
	if !stats.FirstTime.IsZero() {
		earliest = stats.FirstTime.UnixMilli()
	}
	table := map[string]string{}
	for name, value := range map[string]any{
		"brokerVersion": wire.Version, "brokerVersionDesc": wire.VersionName, "brokerActive": stats.WriteError == nil,
		"bootTimestamp": status.Started.UnixMilli(), "runtime": time.Since(status.Started).Round(time.Second),

		"putTps": threeTimes(status.PutRate), "getTransferedTps": threeTimes(status.GetRate), "getTransferredTps": threeTimes(status.GetRate),
		"putMessageTimesTotal": stats.Puts.Messages, "putMessageSizeTotal": stats.Puts.Bytes, "putMessageFailedTimes": stats.FailedPuts,
		"msgPutTotalYesterdayMorning": status.Yesterday.Put, "msgPutTotalTodayMorning": status.Today.Put, "msgPutTotalTodayNow": stats.Puts.Messages,
		"msgGetTotalYesterdayMorning": status.Yesterday.Got, "msgGetTotalTodayMorning": status.Today.Got, "msgGetTotalTodayNow": stats.Gets.Messages,

		"commitLogMinOffset": stats.LogStart, "commitLogMaxOffset": stats.Appended, "earliestMessageTimeStamp": earliest,
		"commitLogDiskRatio":  fmt.Sprintf("%.4f", float64(stats.DiskUsed)/float64(max(stats.DiskUsed+stats.DiskFree, 1))),
		"dispatchBehindBytes": 0, "remainHowManyDataToFlush": stats.Appended - stats.Synced,

		"sendThreadPoolQueueSize": 0, "sendThreadPoolQueueHeadWaitTimeMills": 0,
		"pullThreadPoolQueueSize": 0, "pullThreadPoolQueueHeadWaitTimeMills": 0, "pageCacheLockTimeMills": 0,

		"siloReplicas": len(stats.Replication.Replicas), "siloFollowingMaster": stats.Replication.Following,
		"siloConnections": status.Connections, "siloParkedPulls": status.ParkedPulls,
		"siloDelayedMessages": stats.Delayed, "siloTimers": stats.Timers, "siloOpenTransactions": status.OpenTransactions,
	} {
		table[name] = fmt.Sprint(value)
	}
	return jsonReply(object{"table": table}), nil
}

// brokerConfig returns the settings in effect, as lines of a broker.conf.
func brokerConfig(c call) (reply, error) {
	settings, since, err := c.core.Settings(c.from)
	if err != nil {
		return reply{}, err
	}
	var body []byte
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		body = fmt.Appendf(body, "%s=%s\n", key, strings.ReplaceAll(settings[key], `\`, `\\`))
	}
	version := Encode(catalog.DataVersion{Timestamp: since.UnixMilli()})
	return reply{Body: body, Fields: wire.Fields{wire.Text("version", string(version))}}, nil
}
