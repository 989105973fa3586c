package remoting

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/store/engine"
)

// propertyReceipt holds the receipt handle of a popped message.
const propertyReceipt = "POP_CK"

// decoder turns the parts of a send into messages, which use its storage until release.
type decoder struct {
	items    []batchItem
	messages []engine.Message
	pairs    record.Pairs
	keys     []string
}

var decoders = sync.Pool{New: func() any { return new(decoder) }}

func newDecoder() *decoder { return decoders.Get().(*decoder) }

// A decoder that has held more pairs or keys than this is not reused.
const maxPooledPairs = 1024

func (d *decoder) release() {
	if max(len(d.pairs), len(d.keys), len(d.items)) > maxPooledPairs {
		return
	}
	clear(d.items)
	clear(d.messages)
	clear(d.pairs)
	clear(d.keys)
	d.items, d.messages, d.pairs, d.keys = d.items[:0], d.messages[:0], d.pairs[:0], d.keys[:0]
	decoders.Put(d)
}

// brokerPairs is room for the properties that the broker adds to a message.
const brokerPairs = 4

// properties sets a message's tag, keys, delay level and other properties from a client's encoding of them.
func (d *decoder) properties(m *engine.Message, encoded string) error {
	first := len(d.pairs)
	for encoded != "" {
		var pair string
		pair, encoded = cutByte(encoded, '\x02')
		switch name, value := cutByte(pair, '\x01'); {
		case name == "" || value == "":
		case name == propertyReceipt: // it is stale in a message that is sent again
		case name == record.PropertyTags:
			m.Tag = value
		case name == record.PropertyKeys:
			m.Keys = d.splitKeys(value)
		case name == record.PropertyDelay:
			level, err := strconv.ParseInt(value, 10, 32)
			if err != nil {
				return fault.New(core.ErrIllegalMessage, "the delay level is %.40q; give a number", value)
			}
			m.DelayLevel = max(int(level), 0)
		default:
			d.pairs = append(d.pairs, record.Pair{Name: name, Value: value})
		}
	}
	count := len(d.pairs) - first
	d.pairs = append(d.pairs, make(record.Pairs, brokerPairs)...)
	m.Properties = slices.Clip(d.pairs[first:])[:count].Sorted()
	return nil
}

// cutByte is strings.Cut for one byte, and is inlined.
func cutByte(text string, separator byte) (before, after string) {
	if i := strings.IndexByte(text, separator); i >= 0 {
		return text[:i], text[i+1:]
	}
	return text, ""
}

func (d *decoder) splitKeys(text string) []string {
	first := len(d.keys)
	for text != "" {
		var key string
		if key, text = cutByte(text, ' '); key != "" {
			d.keys = append(d.keys, key)
		}
	}
	return slices.Clip(d.keys[first:])
}

const (
	itemHeadBytes = 20
	// maxBatchItems keeps the ids of a batch within the header of its response.
	maxBatchItems = 4096
)

// decodedPropertyBytes is about the memory that a property takes while it is decoded.
const decodedPropertyBytes = 128

// batch returns the messages of a batch, whose bodies are parts of it. Short
// properties take many times their size once they are decoded, so it reserves that first.
func (d *decoder) batch(batch []byte, reserve func(bytes int) error) ([]engine.Message, error) {
	if err := d.split(batch); err != nil {
		return nil, err
	}
	properties := 0
	for _, item := range d.items {
		properties += bytes.Count(item.properties, []byte("\x02"))
	}
	if err := reserve(properties * decodedPropertyBytes); err != nil {
		return nil, err
	}
	d.messages = append(d.messages, make([]engine.Message, len(d.items))...)
	for i, item := range d.items {
		if len(item.properties) > record.MaxPropertiesBytes {
			return nil, fault.New(core.ErrIllegalMessage, "the properties of message %d of the batch take %d bytes, which no record can hold; move some into the body", i+1, len(item.properties))
		}
		m := &d.messages[i]
		m.Flag, m.Body = item.flag, item.body
		if err := d.properties(m, string(item.properties)); err != nil {
			return nil, err
		}
	}
	return d.messages, nil
}

// batchItem is a message of a batch:
//
//	size (4) | unused (8) | flag (4) | body length (4) | body | properties length (2) | properties
type batchItem struct {
	flag             int32
	body, properties []byte
}

func (d *decoder) split(batch []byte) error {
	be := binary.BigEndian
	for rest := batch; len(rest) > 0 || len(d.items) == 0; {
		if len(d.items) == maxBatchItems {
			return fault.New(core.ErrIllegalMessage, "the batch has over %d messages; send fewer at once", maxBatchItems)
		}
		bodyEnd, end := 0, len(rest)+1
		if len(rest) >= itemHeadBytes {
			if bodyEnd = itemHeadBytes + int(be.Uint32(rest[itemHeadBytes-4:])); bodyEnd+2 <= len(rest) {
				end = bodyEnd + 2 + int(be.Uint16(rest[bodyEnd:]))
			}
		}
		if end > len(rest) {
			return fault.New(core.ErrIllegalMessage, "message %d of the batch is cut short", len(d.items)+1)
		}
		d.items = append(d.items, batchItem{int32(be.Uint32(rest[12:])), rest[itemHeadBytes:bodyEnd], rest[bodyEnd+2 : end]})
		rest = rest[end:]
	}
	return nil
}
