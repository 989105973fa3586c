package core

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/transaction"
)

// The kinds of error, to be tested with [errors.Is]. An error's own text names the
// cause and the cure. The kinds of packages fault and members pass through too.
var (
	// ErrDenied means that the access control list or a setting forbids the request.
	ErrDenied = acl.ErrDenied
	// ErrIllegalMessage means that a message would never be accepted as it is.
	ErrIllegalMessage = errors.New("illegal message")
	// ErrTooFarAhead is the ErrIllegalMessage of a message that is due later than timers reach.
	ErrTooFarAhead = fault.New(ErrIllegalMessage, "due too far ahead")
	// ErrWrongType means that a message's type is not the one that its topic takes.
	ErrWrongType = errors.New("wrong message type")
	// ErrBusy means that a limit is reached, and that a later attempt may succeed.
	ErrBusy = errors.New("busy")
	// ErrUnavailable means that the broker takes no such writes at present.
	ErrUnavailable = errors.New("unavailable")
	// ErrNotMaster means that a transaction was to be ended, or a timer recalled, on a replica.
	ErrNotMaster = errors.New("not the master")
	// ErrBadHandle means that a recall handle is malformed, or for another topic or broker.
	ErrBadHandle = errors.New("bad recall handle")
	// ErrBadReceipt means that a popped message's receipt is malformed, or its lease has ended.
	ErrBadReceipt = errors.New("bad receipt")
	// ErrTooManyPolls means that no more pops may wait.
	ErrTooManyPolls = errors.New("too many polls")
	// ErrSlowDisk means that a message is stored, but was not synced in time.
	ErrSlowDisk = errors.New("the sync has timed out")

	ErrExists            = errors.New("it exists already")
	ErrNoTopic           = errors.New("no such topic")
	ErrNoGroup           = errors.New("no such group")
	ErrNoSubscription    = errors.New("no such subscription")
	ErrStaleSubscription = errors.New("the subscription is not the latest")
	ErrBadSubscription   = errors.New("a heartbeat has brought a bad SQL92 expression")
	ErrOffline           = errors.New("no such client is online")
	// ErrNoResult means that a query has found no message, or no consumer offset.
	ErrNoResult = errors.New("no result")
)

// writeError gives the error of a write to the store its kind. It does not wrap the
// error, whose own kind would be mapped to another code.
func writeError(err error) error {
	switch {
	case errors.Is(err, transaction.ErrContrary):
		return err
	case errors.Is(err, fault.ErrInvalid), errors.Is(err, fault.ErrUnsupported):
		return fault.New(ErrIllegalMessage, "%v", err)
	case errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, fault.ErrMaybeStored):
		return fault.New(ErrBusy, "the store has had no room for the message within %v, and it was not stored; try again", submitTimeout)
	}
	return fault.New(ErrUnavailable, "%v", err)
}

// logDamage returns the error of a read, and logs it if it reports damage. It logs
// once a minute at most, because a consumer that hits damage retries at once.
func (c *Core) logDamage(err error) error {
	if _, damaged := errors.AsType[*fault.Corruption](err); damaged && c.isNewMinute(&c.damageLoggedAt) {
		c.config.Logger.Error("a read has met damage", "error", err)
	}
	return err
}

// isNewMinute reports true once in each minute. last counts them from the start, from 1.
func (c *Core) isNewMinute(last *atomic.Int64) bool {
	minute := int64(time.Since(c.started)/time.Minute) + 1
	return last.Swap(minute) != minute
}
