package grpc

import (
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/core"
	pb "github.com/silo/silo/internal/server/grpc/rocketmqpb"
	"github.com/silo/silo/internal/server/transaction"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/store/timer"
)

// This file turns a producer's message into one for the store.

// The limits of RocketMQ's proxy.
const (
	maxUserProperties    = 128
	maxUserPropertyBytes = 16 << 10 // with the tag and the keys
	maxMessageGroupBytes = 63
	maxCheckBackDelay    = time.Hour
)

// decode checks a message, whose topic is valid. The result shares its body.
func (c *call) decode(given *pb.Message) (m engine.Message, err error) {
	system := given.SystemProperties
	if size, limit := len(given.Body), c.Core.MaxBodyBytes(); size == 0 {
		return m, refuse(pb.Code_MESSAGE_BODY_EMPTY, "the message's body is empty; give it a byte at least")
	} else if size > limit {
		return m, refuse(pb.Code_MESSAGE_BODY_TOO_LARGE, "the body has %d bytes, and the limit is %d; shorten it, or raise maxMessageSize", size, limit)
	}
	m = engine.Message{
		Queue: record.Queue{Topic: given.Topic.Name, ID: -1}, Body: given.Body, BornHost: c.transport.Conn().Addr(),
		Properties: make(record.Pairs, 0, 12+min(len(given.UserProperties), maxUserProperties)),
	}
	if err := decodeLabels(&m, given); err != nil {
		return m, err
	}
	if id := system.GetMessageId(); isBlank(id) || hasControl(id) {
		return m, refuse(pb.Code_ILLEGAL_MESSAGE_ID, "the message id %.80q is blank or has a control character; give the message a unique id", id)
	}
	if err := decodeType(&m, system); err != nil {
		return m, err
	}

	m.BornTime = time.Now()
	if system.BornTimestamp.IsValid() {
		m.BornTime = system.BornTimestamp.AsTime()
	}
	m.Properties.Set(propertyBornTime, strconv.FormatInt(m.BornTime.UnixMilli(), 10))
	m.Properties.Set(propertyBornHost, system.BornHost)
	if isBlank(system.BornHost) {
		m.Properties.Set(propertyBornHost, m.BornHost.String())
	}
	if trace := system.GetTraceContext(); trace != "" {
		m.Properties.Set(propertyTraceContext, trace)
	}
	m.Properties.Set(record.PropertyUniqueKey, system.MessageId)
	m.Properties.Set(transaction.PropertyGroup, m.Queue.Topic)
	m.Properties.Set(propertyReconsumeTime, strconv.Itoa(int(system.GetDeliveryAttempt())))
	if system.BodyEncoding == pb.Encoding_GZIP {
		m.Body, m.SysFlag, err = c.storable(m.Body)
	}
	return m, err
}

func hasControl(text string) bool { return strings.ContainsFunc(text, unicode.IsControl) }

// isUnfit reports whether a tag, key or message group is one that RocketMQ refuses. An empty one is left out.
func isUnfit(text string) bool { return text != "" && (isBlank(text) || hasControl(text)) }

// decodeLabels sets a message's user properties, tag and keys.
func decodeLabels(m *engine.Message, given *pb.Message) error {
	if count := len(given.UserProperties); count > maxUserProperties {
		return refuse(pb.Code_MESSAGE_PROPERTIES_TOO_LARGE, "the message has %d user properties, and the limit is %d; move some into the body", count, maxUserProperties)
	}
	m.Tag = given.SystemProperties.GetTag()
	size := len(m.Tag)
	for name, value := range given.UserProperties {
		switch {
		case isSystemProperty(name):
			return refuse(pb.Code_ILLEGAL_MESSAGE_PROPERTY_KEY, "the property %s is the broker's own; give yours another name", name)
		case hasControl(name) || hasControl(value):
			return refuse(pb.Code_ILLEGAL_MESSAGE_PROPERTY_KEY, "the property %.80q has a control character in its name or value; encode it, for example as base64", name)
		case name != "" && value != "": // a record has no way to hold the others
			m.Properties.Set(name, value)
		}
		size += len(name) + len(value)
	}
	if isUnfit(m.Tag) || strings.Contains(m.Tag, "|") {
		return refuse(pb.Code_ILLEGAL_MESSAGE_TAG, "the tag %.80q is blank, or has a control character or a |; choose another", m.Tag)
	}
	for _, key := range given.SystemProperties.GetKeys() {
		if isUnfit(key) {
			return refuse(pb.Code_ILLEGAL_MESSAGE_KEY, "the key %.80q is blank or has a control character; choose another", key)
		}
		if size += len(key); size <= maxUserPropertyBytes {
			m.Keys = appendKeys(m.Keys, key)
		}
	}
	if size > maxUserPropertyBytes {
		return refuse(pb.Code_MESSAGE_PROPERTIES_TOO_LARGE, "the tag, keys and user properties take %d bytes, and the limit is %d; move some into the body", size, maxUserPropertyBytes)
	}
	return nil
}

// appendKeys appends the keys in a text. A record separates keys by spaces, so a key with a space is several.
func appendKeys(keys []string, text string) []string {
	for key := range strings.SplitSeq(text, " ") {
		if key != "" {
			keys = append(keys, key)
		}
	}
	return keys
}

// decodeType sets the properties from which the core derives a message's type.
func decodeType(m *engine.Message, system *pb.SystemProperties) error {
	if system.GetLiteTopic() != "" || system.MessageType == pb.MessageType_LITE {
		return errLite
	}
	if system.MessageType == pb.MessageType_TRANSACTION {
		m.Properties.Set(transaction.PropertyPrepared, "true")
		m.Properties.Set(propertyTransactionID, system.MessageId)
		if given := system.OrphanedTransactionRecoveryDuration; given != nil {
			delay := given.AsDuration().Truncate(time.Second)
			if delay > maxCheckBackDelay {
				return refuse(pb.Code_BAD_REQUEST, "the first check-back is to come after %v, and the limit is %v", delay, maxCheckBackDelay)
			}
			m.Properties.Set(transaction.PropertyImmunity, strconv.Itoa(int(delay/time.Second)))
		}
	}
	if due := system.DeliveryTimestamp; due != nil {
		if !due.IsValid() {
			return refuse(pb.Code_ILLEGAL_DELIVERY_TIME, "the delivery timestamp of %d seconds and %d nanoseconds is no time; check its unit", due.Seconds, due.Nanos)
		}
		m.Properties.Set(timer.PropertyDue, strconv.FormatInt(due.AsTime().UnixMilli(), 10))
	}
	if group := system.GetMessageGroup(); isUnfit(group) || len(group) > maxMessageGroupBytes {
		return refuse(pb.Code_ILLEGAL_MESSAGE_GROUP, "the message group %.80q is blank, has a control character or is over %d bytes; choose another", group, maxMessageGroupBytes)
	} else if group != "" {
		m.Properties.Set(record.PropertyMessageGroup, group)
	}
	if priority := system.GetPriority(); priority < 0 {
		return refuse(pb.Code_BAD_REQUEST, "the priority is %d; it must be 0 or more", priority)
	} else if system.Priority != nil {
		m.Properties.Set(core.PropertyPriority, strconv.Itoa(int(priority)))
	}
	return nil
}
