package lease

import (
	"slices"

	"github.com/silo/silo/internal/record"
)

// This file reads single records for a restore. The service reports those that it does not know.

// opsOf returns no ops unless r is a control record of the leases.
func opsOf(r record.Record) (to name, ops []op) {
	if r.Controls() == record.Leases {
		to, ops, _ = decodeOps(r.Body())
	}
	return to, ops
}

// DeletedGroup returns the group whose deletion a record of the log shows, or "".
func DeletedGroup(r record.Record) string {
	to, ops := opsOf(r)
	if slices.ContainsFunc(ops, func(o op) bool { return o.kind == opDrop }) {
		return to.Group
	}
	return ""
}

// EachRewind calls visit for each reset that a record of the log shows, with the group's offset after it.
func EachRewind(r record.Record, visit func(group string, q record.Queue, next int64)) {
	to, ops := opsOf(r)
	for _, o := range ops {
		if o.kind == opRewind {
			visit(to.Group, to.queue(o.queue), o.offset)
		}
	}
}

// EachReached calls visit with each queue that a record refers to, and an offset that the queue had reached by then.
func EachReached(r record.Record, visit func(q record.Queue, end int64)) {
	if id, offset, found := r.Settles(); found && id == deadQueue {
		visit(record.Queue{Topic: DeadTopic(ownerOf(r).Group)}, offset+1)
	} else if found {
		visit(ownerOf(r).queue(id), offset+1)
	}
	to, ops := opsOf(r)
	for _, o := range ops {
		switch o.kind {
		case opBegin, opRewind:
			visit(to.queue(o.queue), o.offset)
		case opSettle:
			visit(to.queue(o.queue), o.offset+o.value)
		case opLease, opLeaseLast, opRelease:
			visit(to.queue(o.queue), o.offset+1)
		case opAbandon, opDrop:
		}
	}
}
