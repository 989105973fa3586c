package brokerconf

import (
	"fmt"
	"strings"
	"time"
)

// changeable has the keys that can change while the broker runs. Each function returns the
// key's value as its rule would read it, or "" for a limit that is not set.
var changeable = map[string]func(*Config) any{
	"fileReservedTime": func(c *Config) any {
		if c.cleaning.maxAge == 0 {
			return ""
		}
		return int64(c.cleaning.maxAge / time.Hour)
	},
	"deleteWhen": func(c *Config) any {
		var hours []string
		for _, hour := range c.cleaning.hours {
			hours = append(hours, fmt.Sprintf("%02d", hour))
		}
		return strings.Join(hours, ";")
	},
	"diskMaxUsedSpaceRatio":       func(c *Config) any { return percentIfSet(c.cleaning.early) },
	"diskSpaceCleanForciblyRatio": func(c *Config) any { return c.cleaning.force },
	"diskSpaceWarningLevelRatio":  func(c *Config) any { return percentIfSet(c.cleaning.full) },
	"cleanFileForciblyEnable":     func(c *Config) any { return c.cleaning.mayForce },

	"brokerPermission":            func(c *Config) any { return int(c.Live.Permission) },
	"autoCreateTopicEnable":       func(c *Config) any { return c.Live.CreateTopics },
	"autoCreateSubscriptionGroup": func(c *Config) any { return c.Live.CreateGroups },
	"defaultTopicQueueNums":       func(c *Config) any { return c.Live.TemplateQueues },
	"clusterTopicEnable":          func(c *Config) any { return c.Live.ClusterTopic },
	"brokerTopicEnable":           func(c *Config) any { return c.Live.BrokerTopic },

	"traceTopicEnable":  func(c *Config) any { return c.Live.Trace },
	"msgTraceTopicName": func(c *Config) any { return c.Live.TraceTopic },
	"traceOn":           func(c *Config) any { return c.Live.TraceOn },
	"regionId":          func(c *Config) any { return c.Live.Region },

	"maxTransferCountOnMessageInMemory": func(c *Config) any { return c.Live.PullCount },
	"maxTransferBytesOnMessageInMemory": func(c *Config) any { return c.Live.PullBytes },
	"maxMsgsNumBatch":                   func(c *Config) any { return c.Live.QueryCount },
	"defaultQueryMaxNum":                func(c *Config) any { return c.Live.UniqueQueryCount },
	"longPollingEnable":                 func(c *Config) any { return c.Live.LongPolling },
	"shortPollingTimeMills":             func(c *Config) any { return c.Live.ShortPollingTime.Milliseconds() },
	"rejectPullConsumerEnable":          func(c *Config) any { return c.Live.RejectPullConsumers },
	"enablePropertyFilter":              func(c *Config) any { return c.Live.PullsBySQL },
	"storeReplyMessageEnable":           func(c *Config) any { return c.Live.StoreReplies },

	"notifyConsumerIdsChangedEnable": func(c *Config) any { return c.Live.NotifyChanges },
	"serverLoadBalancerEnable":       func(c *Config) any { return c.Live.BalanceQueues },
	"defaultPopShareQueueNum":        func(c *Config) any { return c.Live.DefaultPopShare },
	"defaultMessageRequestMode": func(c *Config) any {
		if c.Live.PopByDefault {
			return "POP"
		}
		return "PULL"
	},

	"timerWheelEnable":                  func(c *Config) any { return c.Live.Timers },
	"timerMaxDelaySec":                  func(c *Config) any { return int64(c.Live.TimerHorizon / time.Second) },
	"recallMessageEnable":               func(c *Config) any { return c.Live.Recall },
	"allowRecallWhenBrokerNotWriteable": func(c *Config) any { return c.Live.RecallWhenReadOnly },

	"rejectTransactionMessage": func(c *Config) any { return c.Live.RejectTransactions },
	"transactionTimeOut":       func(c *Config) any { return c.Live.TransactionTimeout.Milliseconds() },
	"transactionCheckInterval": func(c *Config) any { return c.Live.CheckInterval.Milliseconds() },
	"transactionCheckMax":      func(c *Config) any { return c.Live.MaxChecks },
}

// GovernsRetention reports whether a key has a say in when messages are deleted.
func GovernsRetention(key string) bool {
	return changeable[key] != nil && (strings.HasPrefix(key, "disk") || key == "fileReservedTime" || key == "deleteWhen" || key == "cleanFileForciblyEnable")
}

func percentIfSet(percent int) any {
	if percent == 0 {
		return ""
	}
	return percent
}

// value returns the value of a changeable key.
func (c *Config) value(key string) string { return fmt.Sprint(changeable[key](c)) }

// set gives a changeable key a value that is not from the file. Even for a lenient key, a bad one is an error.
func (c *Config) set(s setting) error {
	if s.value == "" {
		return s.want("given; `silo admin config reset " + s.key + "` goes back to broker.conf's value, or the default")
	}
	if rule := keys[s.key]; rule != nil {
		return rule(c, s)
	}
	return lenientKeys[s.key](c, s)
}
