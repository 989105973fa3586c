package grpc

import (
	"cmp"
	"crypto/md5"
	"fmt"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/core"
	pb "github.com/silo/silo/internal/server/grpc/rocketmqpb"
	"github.com/silo/silo/internal/store/timer"
)

// This file turns a record into a message for a consumer, or for a producer's check-back.

// The properties in which RocketMQ's proxy keeps fields of a message.
const (
	propertyBornHost      = "__BORNHOST"
	propertyBornTime      = "BORN_TIMESTAMP"
	propertyTraceContext  = "TRACE_CONTEXT"
	propertyReconsumeTime = "RECONSUME_TIME"
	propertyTransactionID = "__transactionId__"
	propertyDeadTopic     = "DLQ_ORIGIN_TOPIC"
	propertyDeadID        = "DLQ_ORIGIN_MESSAGE_ID"
)

// propertyBodyError is a user property that says why a body is delivered as it is stored.
const propertyBodyError = "SILO_BODY_ERROR"

// isSystemProperty reports whether a producer can't set a property, and a consumer does not
// see it. These are RocketMQ 5.5's names, and the store's own.
func isSystemProperty(name string) bool {
	switch name {
	case "TAGS", "KEYS", "UNIQ_KEY", "EXTEND_UNIQ_INFO", "DUP_INFO", "WAIT", "__BORNHOST", "BORN_TIMESTAMP", "_SYS_MSG_PRIORITY_", "__LITE_TOPIC",
		"CLUSTER", "MSG_REGION", "TRACE_ON", "INSTANCE_ID", "BUYER_ID", "TRANSFER_FLAG", "CORRECTION_FLAG", "MQ2_FLAG",
		"MIN_OFFSET", "MAX_OFFSET", "INNER_MULTI_QUEUE_OFFSET", "CONSUME_START_TIME", "POP_CK", "POP_CK_OFFSET", "1ST_POP_TIME",
		"RETRY_TOPIC", "RECONSUME_TIME", "MAX_RECONSUME_TIMES", "ORIGIN_GROUP", "ORIGIN_MESSAGE_ID", "DLQ_ORIGIN_TOPIC", "DLQ_ORIGIN_MESSAGE_ID",
		"TRAN_MSG", "PGROUP", "TRAN_PREPARED_QUEUE_OFFSET",
		"CORRELATION_ID", "REPLY_TO_CLIENT", "TTL", "ARRIVE_TIME", "PUSH_REPLY_TIME", "MSG_TYPE",
		"DELAY", "REAL_TOPIC", "REAL_QID", "TIMER_DELAY_LEVEL", "TIMER_DELAY_SEC", "TIMER_DELAY_MS", "TIMER_DELIVER_MS",
		"TIMER_OUT_MS", "TIMER_ENQUEUE_MS", "TIMER_DEQUEUE_MS", "TIMER_ROLL_TIMES", "TIMER_DEL_UNIQKEY":
		return true
	}
	return record.Hidden(name)
}

// validText replaces the bytes that are not UTF-8, as Java does when it reads them. A
// message with such a string could not be encoded.
func validText(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

// timestampOf keeps within the protocol's range of years, outside of which clients throw.
func timestampOf(millis int64) *timestamppb.Timestamp {
	const earliest, latest = -62135596800000, 253402300799999
	return timestamppb.New(time.UnixMilli(min(max(millis, earliest), latest)))
}

// encode returns a record as a message of a topic. The message may share the record's body.
// held is the memory that the call holds already; an expanded body is reserved on top of it.
func (c *call) encode(r record.Record, topic *pb.Resource, held int) (*pb.Message, error) {
	system := &pb.SystemProperties{
		MessageType: messageTypes[core.TypeOf(r.Properties())], BodyEncoding: pb.Encoding_IDENTITY,
		BornTimestamp: timestampOf(r.BornTime()), StoreTimestamp: timestampOf(r.StoreTime()), StoreHost: r.StoreHost().String(),
		QueueId: int32(r.QueueID()), QueueOffset: new(r.QueueOffset()), DeliveryAttempt: new(r.ReconsumeTimes() + 1),
	}
	m := &pb.Message{Topic: topic, SystemProperties: system, Body: r.Body()}
	encodeProperties(m, r.Properties())
	if isBlank(system.BornHost) {
		system.BornHost = r.BornHost().Addr().String()
	}
	if system.MessageId == "" {
		system.MessageId = offsetID(r)
	}
	if strings.HasPrefix(topic.Name, record.DeadPrefix) {
		system.DeadLetterQueue = originOf(r, topic.Name)
	}
	if r.SysFlag()&record.FlagCompressed != 0 {
		body, problem, err := c.expand(r, held)
		if err != nil {
			return nil, err
		} else if problem != nil {
			c.warn("a message is delivered over gRPC with its body still compressed", "topic", topic.Name, "id", system.MessageId, "error", problem)
			setUserProperty(m, propertyBodyError, validText(problem.Error()))
		}
		m.Body = body
	}
	system.BodyDigest = digestOf(m.Body)
	return m, nil
}

// digestOf uses MD5 as RocketMQ does, since the clients disagree on how to write a CRC.
func digestOf(body []byte) *pb.Digest {
	sum := md5.Sum(body)
	return &pb.Digest{Type: pb.DigestType_MD5, Checksum: fmt.Sprintf("%X", sum[:])}
}

func encodeProperties(m *pb.Message, properties record.Properties) {
	system := m.SystemProperties
	// One string holds all the names and values.
	for pair := range strings.SplitSeq(validText(string(properties)), "\x02") {
		name, value, _ := strings.Cut(pair, "\x01")
		if name == "" || value == "" {
			continue
		}
		switch name {
		case record.PropertyTags:
			system.Tag = new(value)
		case record.PropertyKeys:
			system.Keys = appendKeys(nil, value)
		case record.PropertyUniqueKey:
			system.MessageId = value
		case record.PropertyMessageGroup: // as in RocketMQ it is a user property too
			system.MessageGroup = new(value)
			setUserProperty(m, name, value)
		case propertyBornHost:
			system.BornHost = value
		case propertyBornTime: // the records of a batch all have the born time of the first
			if millis, err := strconv.ParseInt(value, 10, 64); err == nil {
				system.BornTimestamp = timestampOf(millis)
			}
		case timer.PropertyDue:
			if millis, err := strconv.ParseInt(value, 10, 64); err == nil {
				system.DeliveryTimestamp = timestampOf(millis)
			}
		case timer.PropertySlot: // for a timer that was given as a delay
			if millis, err := strconv.ParseInt(value, 10, 64); err == nil && system.DeliveryTimestamp == nil {
				system.DeliveryTimestamp = timestampOf(millis + time.Second.Milliseconds())
			}
		case core.PropertyPriority:
			if priority, err := strconv.ParseInt(value, 10, 32); err == nil {
				system.Priority = new(int32(priority))
			}
		case core.PropertyLiteTopic:
			system.LiteTopic = new(value)
		case propertyTraceContext: // as in RocketMQ it is a user property too, and some clients show it only so
			system.TraceContext = new(value)
			setUserProperty(m, name, value)
		default:
			if !isSystemProperty(name) {
				setUserProperty(m, name, value)
			}
		}
	}
}

func setUserProperty(m *pb.Message, name, value string) {
	if m.UserProperties == nil {
		m.UserProperties = map[string]string{}
	}
	m.UserProperties[name] = value
}

func propertyOf(r record.Record, name string) string {
	return validText(string(r.Properties().Get(name)))
}

// offsetID returns the id of a message without a unique key. A retry has that of its original.
func offsetID(r record.Record) string {
	if id := propertyOf(r, record.PropertyOriginID); id != "" && strings.HasPrefix(string(r.Topic()), record.RetryPrefix) {
		return id
	}
	return record.FormatID(r.StoreHost(), r.LogOffset())
}

// originOf returns where a dead letter came from, or nil if it does not say.
func originOf(r record.Record, deadTopic string) *pb.DeadLetterQueue {
	topic := cmp.Or(propertyOf(r, propertyDeadTopic), propertyOf(r, record.PropertyRetryTopic))
	id := cmp.Or(propertyOf(r, propertyDeadID), propertyOf(r, record.PropertyUniqueKey), propertyOf(r, record.PropertyOriginID))
	if topic == "" || topic == deadTopic {
		return nil
	}
	return &pb.DeadLetterQueue{Topic: topic, MessageId: id}
}
