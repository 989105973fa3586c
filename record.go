package silo

import (
	"iter"
	"time"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/store/timer"
)

// Record is a stored message. Rarely needed fields are decoded on demand, by
// its methods, which any goroutine may call. Those of the zero Record return zero
// values. Only Body, Bytes and the Body of Message share the record's memory, and so
// only they become invalid when a [Store.View] returns.
type Record struct {
	Queue       Queue
	QueueOffset QueueOffset
	LogOffset   LogOffset
	// Body is as it was put. If a RocketMQ client compressed it, it still is.
	Body []byte

	raw record.Record
}

func newRecord(raw record.Record) Record { return recordIn(raw.Queue(), raw) }

// recordIn is newRecord for a known queue, whose topic then needs no copy.
func recordIn(q record.Queue, raw record.Record) Record {
	return Record{Queue: Queue(q), QueueOffset: QueueOffset(raw.QueueOffset()), LogOffset: LogOffset(raw.LogOffset()), Body: raw.Body(), raw: raw}
}

// exportedRecords converts the records and errors that the engine yields.
func exportedRecords(records iter.Seq2[record.Record, error], convert func(record.Record) Record) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		records(func(raw record.Record, err error) bool {
			if err != nil {
				return yield(Record{}, exported(err))
			}
			return yield(convert(raw), nil)
		})
	}
}

// Bytes returns the record as RocketMQ stores and sends it. Body is a part of it.
func (r Record) Bytes() []byte { return r.raw }

// Property returns the value of a property, or "".
func (r Record) Property(name string) string {
	if r.raw == nil || record.Hidden(name) {
		return ""
	}
	return string(r.raw.Properties().Get(name))
}

// Properties returns all properties by their stored names, TAGS and KEYS included.
func (r Record) Properties() map[string]string {
	if r.raw == nil {
		return nil
	}
	return engine.PropertiesOf(r.raw)
}

// Tag returns the message's tag, or "".
func (r Record) Tag() string { return r.Property(record.PropertyTags) }

// MessageGroup returns the message's message group, or "".
func (r Record) MessageGroup() string { return r.Property(record.PropertyMessageGroup) }

// Keys returns the message's keys.
func (r Record) Keys() []string {
	if r.raw == nil {
		return nil
	}
	return engine.KeysOf(r.raw)
}

// StoreTime returns when the message was stored.
func (r Record) StoreTime() time.Time { return r.Receipt().StoreTime }

// Receipt returns the receipt that the message's put gave.
func (r Record) Receipt() Receipt {
	if r.raw == nil {
		return Receipt{}
	}
	receipt := Receipt{
		Queue: r.Queue, QueueOffset: r.QueueOffset, LogOffset: r.LogOffset,
		Size: len(r.raw), StoreTime: time.UnixMilli(r.raw.StoreTime()), StoreHost: r.raw.StoreHost(),
	}
	if r.raw.In(record.TimerQueue) {
		receipt.TimerID = timer.ID(r.raw)
	}
	return receipt
}

// Message returns the message in a form that can be put again, without delay.
// For a retry, set its DelayLevel or DeliverAt. It shares the record's Body, and keeps its
// properties, WAIT=false too.
func (r Record) Message() Message {
	if r.raw == nil {
		return Message{}
	}
	m := engine.MessageOf(r.raw)
	properties := m.Properties.Map()
	timer.DropRequest(properties)
	if len(properties) == 0 {
		properties = nil
	}
	return Message{
		Queue: r.Queue, Body: r.Body, Tag: m.Tag, Keys: m.Keys, Properties: properties, ReconsumeTimes: m.ReconsumeTimes,
		Flag: m.Flag, SysFlag: m.SysFlag, BornTime: m.BornTime, BornHost: m.BornHost, PreparedOffset: LogOffset(m.PreparedOffset),
	}
}
