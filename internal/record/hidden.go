package record

import (
	"bytes"
	"strconv"
)

// Facts that must survive a rebuild, or reach a replica, are stored in the log itself, in
// hidden properties that callers can neither see nor set. Such a property counts only in a
// record with a valid whole-record CRC, because RocketMQ copies properties between records.
const (
	propertySource  = "__SRC#"
	propertyDeleted = "__DEL#"
	propertyService = "__SVC#"
	propertyTimer   = "__TMR#"
	propertySettles = "__ACK#"
	tombstoneTopic  = "SILO_DELETED"
)

// These hidden properties count in any record, because they must survive RocketMQ's copying.
const (
	// PropertyFirstTimer holds, in a rolled timer, the log offset at which it was put.
	PropertyFirstTimer = "__ORG#"
	// PropertyMoved holds, in the retry of a leased message, where the log ended when the retry was made.
	PropertyMoved = "__MOV#"
	// PropertyOrigin holds, in such a retry, the queue id and offset of the message that it stands for.
	PropertyOrigin = "__FRM#"
)

// Hidden reports whether a property is reserved for the store. Such a property is not
// shown to callers, and is removed from the messages that they put.
func Hidden(name string) bool {
	switch name {
	case propertyCRC, propertySource, propertyDeleted, propertyService, propertyTimer, propertySettles, PropertyFirstTimer, PropertyMoved, PropertyOrigin:
		return true
	}
	return false
}

// ScheduleSlot is the place of a delayed message in the schedule topic.
type ScheduleSlot struct {
	Level  int // from 1; 0 for none
	Offset int64
}

// MaxDelayLevels bounds ScheduleSlot.Level.
const MaxDelayLevels = 999

// LevelQueue returns the queue in which the messages of a delay level wait.
func LevelQueue(level int) Queue { return Queue{Topic: ScheduleTopic, ID: level - 1} }

// AddDelivers appends the property that names the delayed message that a record delivers.
// It must be the last property.
func (p Properties) AddDelivers(s ScheduleSlot) Properties {
	p = append(append(p, propertySource...), nameEnd)
	p = append(strconv.AppendInt(p, int64(s.Level), 10), ':')
	return append(strconv.AppendInt(p, s.Offset, 10), pairEnd)
}

// hidden returns the value of the last property before the whole-record CRC, if that
// property has the given name. The CRC must be valid.
func (r Record) hidden(name string) []byte {
	p := r.Properties()
	p = p[:max(len(p)-SealSize-1, 0)]
	if bytes.IndexByte(p, '#') < 0 {
		return nil // every hidden property's name has one
	}
	if found, value, _ := p[bytes.LastIndexByte(p, pairEnd)+1:].next(); string(found) == name {
		return value
	}
	return nil
}

// Delivers returns which delayed message a sealed record delivers.
func (r Record) Delivers() (s ScheduleSlot) {
	if level, offset, ok := bytes.Cut(r.hidden(propertySource), []byte{':'}); ok {
		s.Level, _ = strconv.Atoi(string(level))
		s.Offset, _ = strconv.ParseInt(string(offset), 10, 64)
	}
	if s.Level < 1 || s.Level > MaxDelayLevels {
		return ScheduleSlot{}
	}
	return s
}

// Tombstone returns the record that marks a topic as deleted: the topic's earlier records
// belong to no queue. It has the rollback type, so RocketMQ skips it.
func Tombstone(topic string, now int64) *Draft {
	return &Draft{
		Queue: Queue{Topic: tombstoneTopic}, SysFlag: TransactionRollback, BornTime: now,
		Properties: Properties{}.Add(propertyDeleted, topic),
	}
}

// Deletes returns the deleted topic if a sealed record is a tombstone, and otherwise "".
func (r Record) Deletes() string {
	if r.Indexed() || string(r.Topic()) != tombstoneTopic {
		return ""
	}
	return string(r.hidden(propertyDeleted))
}
