package record

import (
	"strings"

	"github.com/silo/silo/internal/fault"
)

// The limits on a topic's length. Only retry and dead-letter topics may need a V2 record.
const (
	maxTopicBytes      = 127
	MaxRetryTopicBytes = 255
)

// Topics and topic prefixes that have a special meaning in RocketMQ.
const (
	ScheduleTopic = "SCHEDULE_TOPIC_XXXX"
	HalfTopic     = "RMQ_SYS_TRANS_HALF_TOPIC"
	OpTopic       = "RMQ_SYS_TRANS_OP_HALF_TOPIC"
	DiscardTopic  = "TRANS_CHECK_MAX_TIME_TOPIC"
	TraceTopic    = "RMQ_SYS_TRACE_TOPIC"
	TemplateTopic = "TBW102"
	selfTestTopic = "SELF_TEST_TOPIC"
	movedTopic    = "OFFSET_MOVED_EVENT"
	TimerTopic    = "rmq_sys_wheel_timer"
	RetryPrefix   = "%RETRY%"
	DeadPrefix    = "%DLQ%"
	LMQPrefix     = "%LMQ%"
)

// RevivePrefix, with a cluster's name, is the topic in which RocketMQ tracks its pops.
const RevivePrefix = "rmq_sys_REVIVE_LOG_"

// TimerQueue is the queue in which timers wait.
var TimerQueue = Queue{Topic: TimerTopic}

const (
	clientByte   = 1 << iota // clients may use it in a topic
	storableByte             // brokers may use it: they name topics after clusters and groups
)

var topicBytes = func() (kinds [256]byte) {
	for _, c := range "%|_-0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ" {
		kinds[c] = clientByte | storableByte
	}
	for _, c := range "+.:@" {
		kinds[c] = storableByte
	}
	return kinds
}()

// ValidateTopic returns an error if messages can't be put to topic.
func ValidateTopic(topic string) error {
	if topic == "" {
		return fault.Invalid("the topic is empty; name one")
	}
	for i := range len(topic) {
		if topicBytes[topic[i]]&clientByte == 0 {
			return fault.Invalid("the topic %.140q is illegal; use only letters, digits and the characters %% | _ -", topic)
		}
	}
	limit := maxTopicBytes
	if IsRetryOrDead(topic) {
		limit = MaxRetryTopicBytes
	}
	if len(topic) > limit {
		return fault.Invalid("the topic %.40q… has %d characters; shorten it to %d", topic, len(topic), limit)
	}
	if strings.HasPrefix(topic, LMQPrefix) {
		return fault.New(fault.ErrUnsupported, "the topic %q is a light message queue (LMQ), which Silo does not support; use an ordinary topic", topic)
	}
	return nil
}

// ValidateGroup returns an error if group is not a valid name for a consumer group.
func ValidateGroup(group string) error {
	if group == "" || len(group) > MaxRetryTopicBytes || strings.ContainsFunc(group, func(c rune) bool { return c > 0x7F || topicBytes[c]&clientByte == 0 }) {
		return fault.Invalid("the group name %.140q is illegal; use 1 to %d letters, digits and the characters %% | _ -", group, MaxRetryTopicBytes)
	}
	return nil
}

// StorableTopic reports whether a broker can have written topic. Such a name
// is safe as one element of a path.
func StorableTopic[Text string | []byte](topic Text) bool {
	if len(topic) == 0 || len(topic) > MaxRetryTopicBytes || topic[0] == '.' {
		return false
	}
	kinds := byte(storableByte)
	for i := range len(topic) {
		kinds &= topicBytes[topic[i]]
	}
	return kinds != 0
}

// SystemTopics returns those of the system topics whose names are fixed.
func SystemTopics() []string {
	return []string{ScheduleTopic, TemplateTopic, selfTestTopic, movedTopic, DiscardTopic, TraceTopic, HalfTopic, OpTopic, TimerTopic}
}

// IsSystemTopic reports whether a broker reserves topic for its own use.
func IsSystemTopic(topic string) bool {
	switch topic {
	case ScheduleTopic, TemplateTopic, selfTestTopic, movedTopic, DiscardTopic, TraceTopic:
		return true
	}
	// Other names that start with RMQ_SYS_ are free, and are often chosen for traces.
	return strings.HasPrefix(topic, "RMQ_SYS_TRANS_") || strings.HasPrefix(topic, "RMQ_SYS_ROCKSDB_") || strings.HasPrefix(topic, "rmq_sys_")
}

// IsRetryOrDead reports whether topic is a group's retry or dead-letter topic.
func IsRetryOrDead(topic string) bool {
	return strings.HasPrefix(topic, RetryPrefix) || strings.HasPrefix(topic, DeadPrefix)
}

// HoldsOthers reports whether a topic holds messages for other topics, named in their REAL_TOPIC.
func HoldsOthers(topic string) bool {
	return topic == ScheduleTopic || topic == HalfTopic || topic == DiscardTopic || topic == TimerTopic
}
