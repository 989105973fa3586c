package core

import (
	"strings"
	"unicode/utf8"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/engine"
)

// This file is the form in which operations return messages.

const (
	// previewBytes is how much of its body a message has in a list.
	previewBytes = 256
	// maxExpandedBytes bounds the expansion of a body. RocketMQ's clients send no larger one by default.
	maxExpandedBytes = 4 << 20
	// maxEscapedBytes bounds a body as a JSON string. Text that would take more is given as Base64.
	maxEscapedBytes = 6 << 20
)

// Place says where a message is stored.
type Place struct {
	Topic       string `json:"topic"`
	QueueID     int    `json:"queueId"`
	QueueOffset int64  `json:"queueOffset"`
	LogOffset   int64  `json:"commitLogOffset"`
	OffsetID    string `json:"offsetMsgId"`
}

// Message is a stored message. Its JSON is a line of `silo get --json`, which `silo put` takes.
type Message struct {
	Place
	// DeliverAt is set in a list of waiting messages. Topic and QueueID are the destination then.
	DeliverAt      int64             `json:"deliverAt,omitempty"`
	Size           int               `json:"size"` // of the record
	SysFlag        int32             `json:"sysFlag"`
	Flag           int32             `json:"flag"`
	BornTimestamp  int64             `json:"bornTimestamp"`
	StoreTimestamp int64             `json:"storeTimestamp"`
	BornHost       string            `json:"bornHost"`
	StoreHost      string            `json:"storeHost"`
	ReconsumeTimes int32             `json:"reconsumeTimes"`
	PreparedOffset int64             `json:"preparedTransactionOffset"`
	Properties     map[string]string `json:"properties"`
	// Body is set if the body is text, and Binary if not. One that has been expanded has no mark
	// of compression in SysFlag.
	Body   *string `json:"body,omitempty"`
	Binary []byte  `json:"bodyBase64,omitempty"`
	// BodyCut says that this is only the start of the body. `silo put` refuses such a line.
	BodyCut bool `json:"bodyCut,omitempty"`
}

// Text returns the body, or "" if that is not text.
func (m Message) Text() string {
	if m.Body == nil {
		return ""
	}
	return *m.Body
}

// Tag returns the message's tag.
func (m Message) Tag() string { return m.Properties[record.PropertyTags] }

// Keys returns the message's keys.
func (m Message) Keys() []string {
	return strings.FieldsFunc(m.Properties[record.PropertyKeys], func(c rune) bool { return c == ' ' })
}

// UniqueKey returns the id that the message's producer knows it by.
func (m Message) UniqueKey() string { return m.Properties[record.PropertyUniqueKey] }

// OriginalTopic returns the topic that a retry or a dead letter has come from, or "".
func (m Message) OriginalTopic() string {
	return topicNamedBy(m.Topic, m.Properties[PropertyRetryTopic])
}

func placeOf(r record.Record) Place {
	return Place{string(r.Topic()), r.QueueID(), r.QueueOffset(), r.LogOffset(), record.FormatID(r.StoreHost(), r.LogOffset())}
}

// messageOf returns a message without its body. It shares no memory with the record.
func messageOf(r record.Record) Message {
	return Message{
		Place: placeOf(r), Size: len(r), SysFlag: r.SysFlag(), Flag: r.Flag(),
		BornTimestamp: r.BornTime(), StoreTimestamp: r.StoreTime(), BornHost: r.BornHost().String(), StoreHost: r.StoreHost().String(),
		ReconsumeTimes: r.ReconsumeTimes(), PreparedOffset: r.PreparedOffset(), Properties: engine.PropertiesOf(r),
	}
}

// setBody copies a body into the message, and returns about how many bytes it takes in JSON.
func (m *Message) setBody(body []byte) int {
	if size := escapedSize(body); size <= maxEscapedBytes && utf8.Valid(body) {
		m.Body = new(string(body))
		return size
	}
	m.Binary = append([]byte(nil), body...)
	return len(body) / 3 * 4
}

// escapedSize returns how many bytes text takes in a JSON string, at most.
func escapedSize(text []byte) int {
	size := len(text)
	for _, c := range text {
		switch {
		case c == '"', c == '\\', c == '\n', c == '\r', c == '\t':
			size++
		case c < ' ', c == '<', c == '>', c == '&':
			size += len(`\u0000`) - 1
		case c == 0xe2: // it starts the two separators of lines that package json escapes
			size += 3
		}
	}
	return size
}
