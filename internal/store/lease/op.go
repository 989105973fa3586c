package lease

import (
	"encoding/binary"

	"github.com/silo/silo/internal/fault"
)

// An op is one change to a subscription. A control record's body is the group, the topic
// and some ops. docs/formats.md describes it.
type op struct {
	kind   opKind
	queue  int // a queue's id, or retryQueue
	offset int64
	value  int64
}

// The log stores these numbers.
type opKind int64

const (
	// opBegin makes the queue's cursor start afresh at offset.
	opBegin opKind = iota + 1
	// opSettle settles value messages from offset on.
	opSettle
	// opLease leases the message at offset, for attempt number value.
	opLease
	// opLeaseLast is opLease for the last attempt.
	opLeaseLast
	// opRelease ends the message's lease, and holds it back until value, in Unix milliseconds.
	opRelease
	// opAbandon ends all the leases, which a crash or a change of role has left open.
	opAbandon
	// opDrop deletes the subscription, with its retries.
	opDrop
	// opRewind is opBegin, and also ends the retries of the queue's messages from offset value on.
	opRewind
)

// opsPerRecord keeps a control record within the smallest segment.
const opsPerRecord = 16

func appendOps(body []byte, to name, ops []op) []byte {
	for _, text := range [...]string{to.Group, to.Topic} {
		body = append(binary.AppendVarint(body, int64(len(text))), text...)
	}
	for _, o := range ops {
		for _, field := range [...]int64{int64(o.kind), int64(o.queue), o.offset, o.value} {
			body = binary.AppendVarint(body, field)
		}
	}
	return body
}

var errUnknownOp = fault.New(fault.ErrUnsupported, "the log has a record of leases that this Silo does not know; use the newer Silo that wrote it")

func decodeOps(body []byte) (to name, ops []op, err error) {
	number := func() int64 {
		value, n := binary.Varint(body)
		if n <= 0 {
			body, err = nil, errUnknownOp
			return 0
		}
		body = body[n:]
		return value
	}
	for _, text := range [...]*string{&to.Group, &to.Topic} {
		length := number()
		if length < 0 || length > int64(len(body)) {
			return to, nil, errUnknownOp
		}
		*text, body = string(body[:length]), body[length:]
	}
	for len(body) > 0 {
		o := op{kind: opKind(number()), queue: int(number()), offset: number(), value: number()}
		if o.kind < opBegin || o.kind > opRewind || o.queue < retryQueue {
			return to, nil, errUnknownOp
		}
		ops = append(ops, o)
	}
	return to, ops, err
}
