package members

import (
	"context"
	"net/netip"
	"time"

	"github.com/silo/silo/internal/record"
)

// Session is the connection to a member's client, in any protocol.
// Sessions are compared with ==, and those of one connection must be equal.
type Session interface {
	Addr() netip.AddrPort
	// Notify sends an event to the client, and never blocks. It reports false if the
	// client has gone, or is too far behind with reading.
	Notify(Event) bool
}

// Leaser is a Session whose consumers only lease messages. They own no queues, so they get no [Rebalance].
type Leaser interface {
	Session
	LeasesOnly()
}

// Inspectable is a Session that can't take a remoting request, and answers an administrator's
// questions to its consumer in a protocol of its own.
type Inspectable interface {
	Session
	// Consumer returns how the client consumes in a group, and when its session began.
	Consumer(group string) (Consumer, time.Time)
	// StackTrace returns the stacks of the client's threads.
	StackTrace(ctx context.Context) (string, error)
	// Consume gives a message to the client's listener, and reports whether that has succeeded.
	Consume(ctx context.Context, message record.Record) (bool, error)
}

// Event is a [Rebalance], an [OffsetsReset] or a [CheckBack].
type Event interface{ event() }

// Rebalance tells a consumer that its group's members or subscriptions have changed.
type Rebalance struct{ Group string }

// OffsetsReset gives new offsets to a broadcasting consumer, which keeps its own.
type OffsetsReset struct {
	To                       Member
	BrokerName, Group, Topic string
	Offsets                  map[record.Queue]int64
	// Millis and Force are as the administrator gave them.
	Millis int64
	Force  bool
}

// CheckBack asks a producer whether a transaction has committed.
type CheckBack struct {
	BrokerName string
	// Half is the half message as it would appear in its destination queue, but with its own offsets.
	Half record.Record
}

func (Rebalance) event()    {}
func (OffsetsReset) event() {}
func (CheckBack) event()    {}
