package remoting

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/store/meter"
)

// brokerStatus uses RocketMQ's names. It includes the statistics of thread pools, which
// mqadmin requires. They are 0 because Silo has no such pools for a request to wait in.
func brokerStatus(c call) (reply, error) {
	status := c.core.Status()
	stats := &status.Store
	earliest := int64(-1)
	if !stats.FirstTime.IsZero() {
		earliest = stats.FirstTime.UnixMilli()
	}
	found := func(span meter.Span) float64 { return status.Consumed[span].PerSecond(status.Consumed[span].Calls) }
	missed := func(span meter.Span) float64 { return status.Missed[span].PerSecond(status.Missed[span].Calls) }
	transferred := threeRates(func(span meter.Span) float64 { return status.Consumed[span].Rate() })
	table := map[string]string{}
	for name, value := range map[string]any{
		"brokerVersion": wire.Version, "brokerVersionDesc": wire.VersionName, "brokerActive": stats.WriteError == nil,
		"bootTimestamp": status.Started.UnixMilli(), "runtime": time.Since(status.Started).Round(time.Second),

		"putTps":      threeRates(func(span meter.Span) float64 { return status.Stored[span].Rate() }),
		"getTotalTps": threeRates(func(span meter.Span) float64 { return found(span) + missed(span) }),
		"getFoundTps": threeRates(found), "getMissTps": threeRates(missed),
		"getTransferedTps": transferred, "getTransferredTps": transferred,

		"putMessageTimesTotal": stats.Puts.Messages, "putMessageSizeTotal": stats.Puts.Bytes, "putMessageFailedTimes": stats.FailedPuts,
		"putMessageAverageSize":   decimal(ratio(stats.Puts.Bytes, stats.Puts.Messages)),
		"putMessageEntireTimeMax": stats.PutTimes.Longest.Milliseconds(), "getMessageEntireTimeMax": stats.GetTimes.Longest.Milliseconds(),
		"putLatency99": decimal(stats.Puts.P99.Seconds() * 1000), "putLatency999": decimal(stats.Puts.P999.Seconds() * 1000),

		"msgPutTotalYesterdayMorning": status.Yesterday.Put, "msgPutTotalTodayMorning": status.Today.Put, "msgPutTotalTodayNow": status.Now.Put,
		"msgGetTotalYesterdayMorning": status.Yesterday.Got, "msgGetTotalTodayMorning": status.Today.Got, "msgGetTotalTodayNow": status.Now.Got,

		"timerReadBehind": int64(status.TimersLate / time.Second), "timerOffsetBehind": status.UnreadTimers, "timerCongestNum": stats.Timers,
		"timerEnqueueTps": decimal(status.TimersSet[meter.TenSeconds].Rate()), "timerDequeueTps": decimal(status.TimersFired[meter.TenSeconds].Rate()),

		"commitLogMinOffset": stats.LogStart, "commitLogMaxOffset": stats.Appended, "earliestMessageTimeStamp": earliest,
		"commitLogDiskRatio":     decimal(ratio(stats.DiskUsed, stats.DiskUsed+stats.DiskFree)),
		"consumeQueueDiskRatio":  decimal(ratio(stats.QueueDisk.Used, stats.QueueDisk.Used+stats.QueueDisk.Free)),
		"commitLogDirCapacity":   fmt.Sprintf("Total : %s, Free : %s.", humanize.IBytes(uint64(stats.DiskUsed+stats.DiskFree)), humanize.IBytes(uint64(stats.DiskFree))),
		"pageCacheLockTimeMills": stats.LockWait.Milliseconds(),
		// A put writes its queue entry itself, so nothing waits to be dispatched.
		"dispatchBehindBytes": 0, "dispatchMaxBuffer": 0, "remainHowManyDataToFlush": stats.Appended - stats.Synced,

		"sendThreadPoolQueueSize": 0, "sendThreadPoolQueueHeadWaitTimeMills": 0,
		"ackThreadPoolQueueSize": 0, "ackThreadPoolQueueHeadWaitTimeMills": 0,
		"pullThreadPoolQueueSize": 0, "pullThreadPoolQueueHeadWaitTimeMills": 0,

		"siloReplicas": len(stats.Replication.Replicas), "siloFollowingMaster": stats.Replication.Following,
		"siloConnections": status.Connections, "siloParkedPulls": status.ParkedPulls,
		"siloDelayedMessages": stats.Delayed, "siloTimers": stats.Timers, "siloOpenTransactions": status.OpenTransactions,
	} {
		table[name] = fmt.Sprint(value)
	}
	for level, waiting := range stats.DelayedByLevel {
		table[fmt.Sprint("scheduleMessageOffset_", level)] = fmt.Sprintf("%d,%d", waiting.Min, waiting.Max)
	}
	return jsonReply(object{"table": table}), nil
}
