package rocketmq

import (
	"net/netip"
	"strings"
)

// Transaction types, as they appear in [Message.SysFlag].
const (
	Prepared  = 0x4
	Committed = 0x8
	Rollback  = 0xC
)

// A Message is a record as RocketMQ sees it. Times are Unix milliseconds.
type Message struct {
	Topic          string            `json:"topic"`
	QueueID        int               `json:"queueId"`
	Body           []byte            `json:"body,omitempty"`
	Properties     map[string]string `json:"properties,omitempty"` // by stored name, such as TAGS
	Flag           int32             `json:"flag"`
	SysFlag        int32             `json:"sysFlag"`
	BornTimestamp  int64             `json:"bornTimestamp"`
	BornHost       netip.AddrPort    `json:"bornHost,omitzero"`  // loopback if zero
	StoreHost      netip.AddrPort    `json:"storeHost,omitzero"` // loopback if zero
	ReconsumeTimes int32             `json:"reconsumeTimes"`
	PreparedOffset int64             `json:"preparedOffset"`

	// The store assigns the rest, and a put ignores them.
	Receipt
	Size           int    `json:"size"`
	StoreTimestamp int64  `json:"storeTimestamp"`
	ID             string `json:"id"`
}

// Keys returns the keys under which RocketMQ promises to find the message.
func (m *Message) Keys() []string {
	if m.SysFlag&Rollback == Rollback {
		return nil
	}
	return strings.FieldsFunc(m.Properties["UNIQ_KEY"]+" "+m.Properties["KEYS"], func(r rune) bool { return r == ' ' })
}

// A Receipt says where a message was stored.
type Receipt struct {
	QueueOffset int64 `json:"queueOffset"`
	LogOffset   int64 `json:"logOffset"`
}

// A Queue holds the offsets from Min up to, but not including, Max.
type Queue struct {
	Topic   string `json:"topic"`
	QueueID int    `json:"queueId"`
	Min     int64  `json:"min"`
	Max     int64  `json:"max"`
}

// A Load is a round of blocking puts made inside the JVM. Message i, counted
// from 0, has the key "key-N" with N = First+i, goes to queue i mod Queues, and
// is put by writer i mod Writers.
type Load struct {
	Topic     string `json:"topic"`
	Tag       string `json:"tag"`
	First     int    `json:"first"`
	Messages  int    `json:"messages"`
	Writers   int    `json:"writers"`
	Queues    int    `json:"queues"`
	BodyBytes int    `json:"bodyBytes"`
}
