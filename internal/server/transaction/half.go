package transaction

import (
	"fmt"
	"math"
	"strconv"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/engine"
)

// The properties of a half message.
const (
	PropertyPrepared = "TRAN_MSG"
	PropertyGroup    = "PGROUP"
	// PropertyImmunity holds the seconds before the first check-back.
	PropertyImmunity = "CHECK_IMMUNITY_TIME_IN_SECONDS"

	// RocketMQ sets one of these in each half message that it appends again.
	propertyChecks      = "TRANSACTION_CHECK_TIMES"
	propertyFirstOffset = "TRAN_PREPARED_QUEUE_OFFSET"
	// propertyFirst is the place of the original, in a half message that Silo has renewed.
	propertyFirst = "SILO_FIRST_HALF"
	placeFormat   = "%d:%d:%d"
)

// renewedMark is the prepared transaction offset of a renewed half message, and
// propertyFirst counts only with it. A producer could have sent the property through
// another broker, but it can't set this field.
const renewedMark = -1

// endedTag is the tag of an op message.
const endedTag = "d"

var (
	halfQueue    = record.Queue{Topic: record.HalfTopic}
	opQueue      = record.Queue{Topic: record.OpTopic}
	discardQueue = record.Queue{Topic: record.DiscardTopic}
)

// Half is a half message, with the offsets and the store time that it was prepared with.
type Half struct {
	Record      record.Record
	Destination record.Queue // its Topic is empty if the record names none, or is no half message
}

// halfOf undoes copyOf.
func halfOf(r record.Record) Half {
	half := Half{Record: r}
	if property(r, propertyFirst) != "" {
		half.Record = firstPlace(r).encode(draftOf(r))
	}
	if r.In(halfQueue) {
		half.Destination = destinationOf(r)
	}
	return half
}

// destinationOf returns the zero Queue if a half message, or a discarded one, names none.
func destinationOf(r record.Record) record.Queue {
	id, err := strconv.Atoi(property(r, record.PropertyRealQueue))
	if err != nil {
		return record.Queue{}
	}
	return record.Queue{Topic: property(r, record.PropertyRealTopic), ID: id}
}

// copyOf returns the renewed copy of a half message. It does not set
// propertyFirstOffset, because RocketMQ would then treat the op message that ends
// the original as the end of the copy too.
func copyOf(half Half, checks int) engine.Message {
	m, first := engine.MessageOf(half.Record), firstPlace(half.Record)
	m.PreparedOffset = renewedMark
	m.Properties.Set(propertyFirst, fmt.Sprintf(placeFormat, first.queueOffset, first.logOffset, first.storeTime))
	m.Properties.Set(propertyChecks, strconv.Itoa(checks))
	return internal(m)
}

// opMessage returns the message that ends the half message at a queue offset.
func opMessage(half int64) engine.Message {
	return internal(engine.Message{Queue: opQueue, Tag: endedTag, Body: strconv.AppendInt(nil, half, 10)})
}

// internal lets a message for one of the service's own topics pass the disk guard,
// whatever deletions that topic has seen. Otherwise a pin could keep a full disk full.
func internal(m engine.Message) engine.Message {
	m.Continues(math.MaxInt64)
	return m
}

// shown returns a half message as a check-back shows it: in its destination.
func shown(half Half, checks int) record.Record {
	draft := draftOf(half.Record)
	draft.Queue = half.Destination
	if counted := draft.Properties.Add(propertyChecks, strconv.Itoa(checks)); len(counted)+record.SealSize <= record.MaxPropertiesBytes {
		draft.Properties = counted
	}
	return firstPlace(half.Record).encode(draft)
}

// draftOf returns the draft of a record, without the properties that copyOf adds.
func draftOf(r record.Record) *record.Draft {
	draft := &record.Draft{
		Queue: r.Queue(), Body: r.Body(), Flag: r.Flag(), SysFlag: r.SysFlag(),
		BornTime: r.BornTime(), BornHost: r.BornHost(), StoreHost: r.StoreHost(), ReconsumeTimes: r.ReconsumeTimes(),
	}
	for name, value := range r.Properties().All() {
		if !record.Hidden(string(name)) && string(name) != propertyFirst && string(name) != propertyChecks {
			draft.Properties = draft.Properties.AddBytes(name, value)
		}
	}
	return draft
}

// place is where and when a half message was stored.
type place struct{ queueOffset, logOffset, storeTime int64 }

// firstPlace returns the place of a record or, if it is a renewed copy, that of its original.
func firstPlace(r record.Record) (p place) {
	if r.PreparedOffset() == renewedMark {
		if _, err := fmt.Sscanf(property(r, propertyFirst), placeFormat, &p.queueOffset, &p.logOffset, &p.storeTime); err == nil {
			return p
		}
	}
	return place{r.QueueOffset(), r.LogOffset(), r.StoreTime()}
}

func (p place) encode(draft *record.Draft) record.Record {
	r := record.Record(record.Append(nil, draft))
	r.Seal(p.queueOffset, p.logOffset, p.storeTime)
	return r
}

// identity is what a half message shares with RocketMQ's copies of it, and with its outcome.
type identity struct {
	uniqueKey string
	born      int64
}

func identify(r record.Record) identity {
	return identity{property(r, record.PropertyUniqueKey), r.BornTime()}
}

func isCommit(r record.Record) bool {
	return r.SysFlag()&record.TransactionMask == record.TransactionCommit
}

// copiedByRocketMQ reports whether only its identity links a half message to an earlier one.
func copiedByRocketMQ(r record.Record) bool {
	return (property(r, propertyChecks) != "" || property(r, propertyFirstOffset) != "") && r.PreparedOffset() != renewedMark
}

func property(r record.Record, name string) string { return string(r.Properties().Get(name)) }
