package remoting

import (
	"bytes"
	"encoding/binary"
	"strconv"
	"strings"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/store/engine"
)

// propertyReceipt holds the receipt handle of a popped message.
const propertyReceipt = "POP_CK"

// decodeProperties sets a message's tag, keys, delay level and other properties from a client's encoding of them.
func decodeProperties(m *engine.Message, encoded string) error {
	m.Properties = make(map[string]string, 8)
	for pair := range strings.SplitSeq(encoded, "\x02") {
		switch name, value, _ := strings.Cut(pair, "\x01"); {
		case name == "" || value == "":
		case name == propertyReceipt: // it is stale in a message that is sent again
		case name == record.PropertyTags:
			m.Tag = value
		case name == record.PropertyKeys:
			m.Keys = strings.FieldsFunc(value, func(c rune) bool { return c == ' ' })
		case name == record.PropertyDelay:
			level, err := strconv.ParseInt(value, 10, 32)
			if err != nil {
				return fault.New(core.ErrIllegalMessage, "the delay level is %.40q; give a number", value)
			}
			m.DelayLevel = max(int(level), 0)
		default:
			m.Properties[name] = value
		}
	}
	return nil
}

const (
	itemHeadBytes = 20
	// maxBatchItems keeps the ids of a batch within the header of its response.
	maxBatchItems = 4096
)

// decodedPropertyBytes is about the memory that a property takes in a message's map.
const decodedPropertyBytes = 128

// decodeBatch returns the messages of a batch, whose bodies are parts of it. Short
// properties take many times their size once they are decoded, so it reserves that first.
func decodeBatch(batch []byte, reserve func(bytes int) error) ([]engine.Message, error) {
	items, err := splitBatch(batch)
	if err != nil {
		return nil, err
	}
	properties := 0
	for _, item := range items {
		properties += bytes.Count(item.properties, []byte("\x02"))
	}
	if err := reserve(properties * decodedPropertyBytes); err != nil {
		return nil, err
	}
	messages := make([]engine.Message, len(items))
	for i, item := range items {
		if len(item.properties) > record.MaxPropertiesBytes {
			return nil, fault.New(core.ErrIllegalMessage, "the properties of message %d of the batch take %d bytes, which no record can hold; move some into the body", i+1, len(item.properties))
		}
		messages[i].Flag, messages[i].Body = item.flag, item.body
		if err := decodeProperties(&messages[i], string(item.properties)); err != nil {
			return nil, err
		}
	}
	return messages, nil
}

// batchItem is a message of a batch:
//
//	size (4) | unused (8) | flag (4) | body length (4) | body | properties length (2) | properties
type batchItem struct {
	flag             int32
	body, properties []byte
}

func splitBatch(batch []byte) (items []batchItem, err error) {
	be := binary.BigEndian
	for rest := batch; len(rest) > 0 || len(items) == 0; {
		if len(items) == maxBatchItems {
			return nil, fault.New(core.ErrIllegalMessage, "the batch has over %d messages; send fewer at once", maxBatchItems)
		}
		bodyEnd, end := 0, len(rest)+1
		if len(rest) >= itemHeadBytes {
			if bodyEnd = itemHeadBytes + int(be.Uint32(rest[itemHeadBytes-4:])); bodyEnd+2 <= len(rest) {
				end = bodyEnd + 2 + int(be.Uint16(rest[bodyEnd:]))
			}
		}
		if end > len(rest) {
			return nil, fault.New(core.ErrIllegalMessage, "message %d of the batch is cut short", len(items)+1)
		}
		items = append(items, batchItem{int32(be.Uint32(rest[12:])), rest[itemHeadBytes:bodyEnd], rest[bodyEnd+2 : end]})
		rest = rest[end:]
	}
	return items, nil
}

// longTopicVersion is that of RocketMQ 5.1.0, whose Java client is the first to decode
// records with a topic of over 127 bytes.
const longTopicVersion = 433

// appendRecord appends a record in a form that a client can decode. Only the retry and
// dead-letter topics of a long group name are too long for some clients. Those get the
// message under its original topic, which is how their consumers would show it anyway.
func appendRecord(out []byte, r record.Record, language string, version int32) []byte {
	if !r.IsV2() || language == "JAVA" && version >= longTopicVersion {
		return append(out, r...)
	}
	if original := r.Properties().Get(core.PropertyRetryTopic); len(original) > 0 {
		return r.AppendV1(out, original)
	}
	return r.AppendV1(out, r.Topic())
}

// encodeRecords returns a response's body in the request's buffer.
func encodeRecords(r *wire.Request, records []record.Record) []byte {
	size := 0
	for _, m := range records {
		size += len(m)
	}
	body := r.Buffer(size)
	for _, m := range records {
		body = appendRecord(body, m, r.Language, r.Version)
	}
	return body
}
