package silo

import (
	"net/netip"
	"time"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/engine"
)

// Message is what is put. Only Queue.Topic is required.
type Message struct {
	Queue Queue
	Body  []byte
	// Tag is what a get can filter by.
	Tag string
	// Keys are what a query can find it by. A key has no spaces.
	Keys []string
	// Properties are UTF-8, not empty, and without the bytes 0x01 and 0x02.
	// With Tag and Keys they may take 32 KiB in all. TAGS, KEYS and DELAY are refused:
	// use the fields. With WAIT=false, the put does not wait for its sync.
	Properties map[string]string
	// DelayLevel, if above 0, holds the message back for that level's delay. A
	// level above the highest counts as the highest. It is delivered once, never early,
	// and in order within its level, with the properties DELAY, REAL_TOPIC and
	// REAL_QID added. [Options.DelayLevels] has the delays.
	DelayLevel int
	// DeliverAt, if it is in the future, holds the message back until then, to the
	// millisecond of the wall clock. It is delivered once and never early, with the
	// properties UNIQ_KEY, REAL_TOPIC, REAL_QID and TIMER_* added. [Store.Recall] takes it
	// back. RocketMQ's TIMER_DELAY_SEC, TIMER_DELAY_MS, TIMER_DELIVER_MS and
	// __STARTDELIVERTIME in Properties do the same, unless the message has already been fired.
	DeliverAt time.Time
	// MessageGroup names the messages of a queue that a receiver with
	// [ReceiveOptions.Ordered] gets one after the other. It is the property __SHARDINGKEY.
	MessageGroup string
	// ReconsumeTimes counts the message's retries. The store only keeps it: whoever
	// puts the message again adds one.
	ReconsumeTimes int32

	// The rest is stored for compatibility with RocketMQ, and can be left zero.

	Flag           int32          // the application's own
	SysFlag        int32          // RocketMQ's bits for compression and transactions
	BornTime       time.Time      // when it was created; by default, now
	BornHost       netip.AddrPort // where it was created; by default, the store's host
	PreparedOffset LogOffset      // of a committed transaction's half message
}

// Receipt says where a message was stored. For a delayed or timed message, that is the
// queue in which it waits.
type Receipt struct {
	Queue       Queue
	QueueOffset QueueOffset
	LogOffset   LogOffset
	Size        int // of the record
	StoreTime   time.Time
	StoreHost   netip.AddrPort
	// TimerID is what [Store.Recall] finds a timed message by, also after retention has
	// moved it. It is empty for any other message.
	TimerID string
}

// ID returns RocketMQ's offset message id, which [Store.LookupID] takes.
func (r Receipt) ID() string { return record.FormatID(r.StoreHost, int64(r.LogOffset)) }

// Validate returns an error if a new store with these options would refuse the message.
// [Store.Put] makes the same checks, so this is for use before a store is opened.
func (m Message) Validate(opts *Options) error {
	var message engine.Message
	m.copyTo(&message, new(record.Pairs))
	return engine.ValidateForNew(&message, opts.internal())
}

// copyTo and copyFrom set each field in place, because copies of whole messages and
// receipts show in the cost of a put.
// copyTo keeps the properties in storage, which may be nil if there are none.
func (m *Message) copyTo(to *engine.Message, storage *record.Pairs) {
	to.Queue, to.Body, to.Tag, to.Keys = record.Queue(m.Queue), m.Body, m.Tag, m.Keys
	if len(m.Properties) > 0 {
		*storage = storage.Refill(m.Properties)
		to.Properties = *storage
	}
	to.DelayLevel, to.ReconsumeTimes, to.Flag, to.SysFlag = m.DelayLevel, m.ReconsumeTimes, m.Flag, m.SysFlag
	to.DeliverAt, to.MessageGroup = m.DeliverAt, m.MessageGroup
	to.BornTime, to.BornHost, to.PreparedOffset = m.BornTime, m.BornHost, int64(m.PreparedOffset)
}

func (r *Receipt) copyFrom(from *engine.Receipt) {
	r.Queue, r.QueueOffset, r.LogOffset = Queue(from.Queue), QueueOffset(from.QueueOffset), LogOffset(from.LogOffset)
	r.Size, r.StoreTime, r.StoreHost, r.TimerID = from.Size, time.UnixMilli(from.StoreTime), from.StoreHost, from.TimerID
}
