package jsonl

import (
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/timer"
)

// The topics of the store's own records, which have the rollback type and are in no queue.
var ownTopics = map[string]bool{
	record.Control(record.Timers, nil, 0).Queue.Topic:    true,
	record.Tombstone("", 0).Queue.Topic:                  true,
	string(record.Cover(4*record.MinSize, 0, 0).Topic()): true,
}

// omissions reports what is not stored as the input has it, once for each kind.
type omissions struct {
	notice                func(format string, args ...any)
	said                  map[string]bool
	system, timers, waits int // lines skipped
}

// once prints a notice about a line, unless it has been printed for an earlier one.
func (o *omissions) once(line int, format string, args ...any) {
	if !o.said[format] {
		o.said[format] = true
		o.notice("line %d: "+format, append([]any{line}, args...)...)
	}
}

func (o *omissions) skips(next *item) bool {
	m := &next.message
	switch topic := m.Queue.Topic; {
	case topic == record.TimerTopic && m.Properties[timer.PropertyRecalls] == "":
		o.timers++
		o.once(next.line, "timers are skipped, here and below; --keep-timers stores those that the input does not fire or recall, "+
			"and silo get --waiting prints those of a store")
		return true
	case record.IsSystemTopic(topic):
		o.system++
		o.once(next.line, "skipped, because %s is one of RocketMQ's system topics", topic)
		return true
	case ownTopics[topic] && m.SysFlag&record.TransactionMask == record.TransactionRollback:
		o.system++
		o.once(next.line, "skipped, because %s holds a store's own records, and no messages", topic)
		return true
	case record.IsRetryOrDead(topic) && m.Properties[record.PropertyOriginGroup] != "":
		o.once(next.line, "retries and dead letters are stored, here and below, but acknowledgements are not; their groups can get those jobs more than once")
	}
	if next.delayed {
		o.once(next.line, "the property DELAY is left out, here and below; only delayLevel delays a message")
	}
	if next.untimed {
		o.once(next.line, "the message has been delivered before, so the properties that ask for a timer are left out, here and below; deliverAt times it again")
	}
	return false
}

// skipCopy notes a line that repeats a timer of the store.
func (o *omissions) skipCopy(line int) {
	o.waits++
	o.once(line, "skipped, because it is the copy of a timer that still waits in the store, which will deliver it")
}

func (o *omissions) reportTotals() {
	if o.system > 1 {
		o.notice("skipped %d lines for system topics in all", o.system)
	}
	if o.timers > 1 {
		o.notice("skipped %d timers in all", o.timers)
	}
	if o.waits > 1 {
		o.notice("skipped %d copies of waiting timers in all", o.waits)
	}
}
