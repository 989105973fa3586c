package record

import (
	"bytes"
	"iter"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/silo/silo/internal/fault"
)

// MaxPropertiesBytes limits the size of the encoded properties, including the whole-record CRC.
const MaxPropertiesBytes = 32767

// The properties that mean something to the store.
const (
	PropertyTags      = "TAGS"
	PropertyKeys      = "KEYS"
	PropertyUniqueKey = "UNIQ_KEY"
	PropertyWait      = "WAIT"
	PropertyDelay     = "DELAY"
	PropertyRealTopic = "REAL_TOPIC"
	PropertyRealQueue = "REAL_QID"
	propertyCRC       = "__CRC32#"

	PropertyMessageGroup = "__SHARDINGKEY"
	// PropertyRetryTopic holds the original topic of a retried message or a dead letter.
	PropertyRetryTopic = "RETRY_TOPIC"
	PropertyOriginID   = "ORIGIN_MESSAGE_ID"
	// PropertyOriginGroup holds the group that had leased a retried message or a dead letter.
	PropertyOriginGroup = "ORIGIN_GROUP"
	// PropertyFirstPop is in each retry that RocketMQ makes of a popped message.
	PropertyFirstPop = "1ST_POP_TIME"
)

const nameEnd, pairEnd = 0x01, 0x02

// Properties is a message's encoded properties: name, 0x01, value, 0x02, repeated.
type Properties []byte

// Add appends a pair that CheckProperty has accepted.
func (p Properties) Add(name, value string) Properties {
	p = append(append(p, name...), nameEnd)
	return append(append(p, value...), pairEnd)
}

// AddBytes is like Add, for a pair that All has yielded.
func (p Properties) AddBytes(name, value []byte) Properties {
	p = append(append(p, name...), nameEnd)
	return append(append(p, value...), pairEnd)
}

// AddInt is like Add, for a decimal number.
func (p Properties) AddInt(name string, value int64) Properties {
	p = append(append(p, name...), nameEnd)
	return append(strconv.AppendInt(p, value, 10), pairEnd)
}

// AddExcept appends the pairs of from whose names omit does not select.
func (p Properties) AddExcept(from Properties, omit func(name []byte) bool) Properties {
	for name, value := range from.All() {
		if !omit(name) {
			p = p.AddBytes(name, value)
		}
	}
	return p
}

// AddKeys appends the KEYS property. keys must not be empty.
func (p Properties) AddKeys(keys []string) Properties {
	p = p.Add(PropertyKeys, keys[0])
	for _, key := range keys[1:] {
		p[len(p)-1] = ' '
		p = append(append(p, key...), pairEnd)
	}
	return p
}

// cut splits off the first pair, without its end.
func (p Properties) cut() (pair, rest Properties) {
	if end := bytes.IndexByte(p, pairEnd); end >= 0 {
		return p[:end], p[end+1:]
	}
	return p, nil
}

// next splits off the first pair. name is nil if RocketMQ would drop the pair.
func (p Properties) next() (name, value []byte, rest Properties) {
	pair, rest := p.cut()
	if cut := bytes.IndexByte(pair, nameEnd); cut > 0 && cut < len(pair)-1 {
		return pair[:cut], pair[cut+1:], rest
	}
	return nil, nil, rest
}

// All yields the pairs that RocketMQ reads, in order. If a name repeats, the last value counts.
func (p Properties) All() iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		for rest := p; len(rest) > 0; {
			var name, value []byte
			if name, value, rest = rest.next(); name != nil && !yield(name, value) {
				return
			}
		}
	}
}

// Get returns a property's value, or nil.
func (p Properties) Get(name string) (found []byte) {
	for other, value := range p.All() {
		if string(other) == name {
			found = value
		}
	}
	return found
}

// Int returns a property's value, if that is a decimal number.
func (p Properties) Int(name string) (value int64, found bool) { return parseInt(p.Get(name)) }

func parseInt(text []byte) (int64, bool) {
	if len(text) == 0 {
		return 0, false // ParseInt would allocate an error
	}
	value, err := strconv.ParseInt(string(text), 10, 64)
	return value, err == nil
}

// Labels are the properties by which queues and the index find a record.
type Labels struct {
	Tag, Keys, UniqueKey []byte
}

// Labels extracts the labels in one pass.
func (p Properties) Labels() (labels Labels) {
	var pair Properties
	for len(p) > 0 {
		pair, p = p.cut()
		pair.pick(PropertyTags, &labels.Tag)
		pair.pick(PropertyKeys, &labels.Keys)
		pair.pick(PropertyUniqueKey, &labels.UniqueKey)
	}
	return labels
}

// pick sets *value if p, which is a single pair, has the given name and a non-empty value.
func (p Properties) pick(name string, value *[]byte) {
	if n := len(name); len(p) > n+1 && p[n] == nameEnd && string(p[:n]) == name {
		*value = p[n+1:]
	}
}

// eachKey yields the keys that are indexed, in RocketMQ's order.
func (l Labels) eachKey(yield func(key []byte) bool) {
	if len(l.UniqueKey) > 0 && !yield(l.UniqueKey) {
		return
	}
	for rest := l.Keys; len(rest) > 0; {
		key := rest
		if end := bytes.IndexByte(rest, ' '); end >= 0 {
			key, rest = rest[:end], rest[end+1:]
		} else {
			rest = nil
		}
		if len(key) > 0 && !yield(key) {
			return
		}
	}
}

// HasKey reports whether key equals the unique key or one of the keys.
func (l Labels) HasKey(key string) bool {
	for other := range l.eachKey {
		if string(other) == key {
			return true
		}
	}
	return false
}

// CheckProperty returns an error if a pair would not be read back unchanged.
func CheckProperty(name, value string) error {
	if problem := textProblem(name); problem != "" {
		return fault.Invalid("the property name %.40q %s", name, problem)
	}
	if problem := textProblem(value); problem != "" {
		return fault.Invalid("the value of property %.40q %s", name, problem)
	}
	return nil
}

// CheckTag returns an error if a non-empty tag can't be stored.
func CheckTag(tag string) error {
	if problem := textProblem(tag); problem != "" {
		return fault.Invalid("the tag %.40q %s", tag, problem)
	}
	return nil
}

// CheckKey returns an error if a key can't be stored.
func CheckKey(key string) error {
	if problem := textProblem(key); problem != "" {
		return fault.Invalid("the key %.40q %s", key, problem)
	}
	if strings.IndexByte(key, ' ') >= 0 {
		return fault.Invalid("the key %.40q contains a space, which separates keys; pass its parts as separate keys, or replace the space", key)
	}
	return nil
}

func textProblem(text string) string {
	if text == "" {
		return "is empty, and RocketMQ would drop it; leave it out"
	}
	var bits byte
	for i := range len(text) {
		c := text[i]
		if c == nameEnd || c == pairEnd {
			return "contains the byte 0x01 or 0x02, which separate properties; encode it, for example as base64"
		}
		bits |= c
	}
	if bits >= utf8.RuneSelf && !utf8.ValidString(text) {
		return "is not UTF-8; encode it, for example as base64"
	}
	return ""
}
