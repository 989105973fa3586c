package core

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/store/timer"
	"github.com/silo/silo/internal/store/timerlog"
)

// errTimersOff has no kind, because RocketMQ has no code for it.
var errTimersOff = errors.New("the broker takes no timed messages (timerWheelEnable=false); use a delay level")

// checkTimer refuses a message that asks for a timer, and can't have that one. alone is
// false for a batch and its messages. The store times any other by its properties.
func (c *Core) checkTimer(m *engine.Message, alone bool) error {
	// As in RocketMQ, a delay level wins. A retry has had its timer already.
	if m.DelayLevel > 0 || isRetried(m) {
		m.Properties.DeleteFunc(timer.IsProperty)
		return nil
	} else if !timer.Mentioned(m.Properties) {
		return nil
	}
	now := time.Now().UnixMilli()
	due, err := timer.Requested(m.Properties, now)
	switch horizon := c.Live().TimerHorizon; {
	case err != nil:
		return illegal("%v", err)
	case due.IsZero():
	case !alone:
		return illegal("a batch can't be timed; send its messages one by one")
	case isHalf(m):
		return illegal("a transaction's message can't be timed; send the timed message when the transaction's has been consumed")
	case !c.Live().Timers:
		return errTimersOff
	case due.UnixMilli()-now > horizon.Milliseconds():
		return fault.New(ErrTooFarAhead, "the message is due in %d seconds, and the limit is %d; check the unit of its time, or raise timerMaxDelaySec in broker.conf",
			(due.UnixMilli()-now+999)/1000, horizon/time.Second)
	}
	return nil
}

// recallable reports whether producers may recall the timers of a topic. Those of a retry
// topic or a system topic are the broker's own.
func recallable(topic string) bool {
	return !strings.HasPrefix(topic, record.RetryPrefix) && !record.IsSystemTopic(topic)
}

// recallHandle returns the handle of a message that has been stored, or "" if it can't be recalled.
func (c *Core) recallHandle(m *engine.Message, stored engine.Receipt) string {
	if stored.Queue != record.TimerQueue || !recallable(m.Queue.Topic) {
		return ""
	}
	which := timer.Selector{Topic: m.Queue.Topic, Key: m.Properties.Get(record.PropertyUniqueKey), Slot: stored.TimerSlot}
	return handle{which, c.config.Name}.String()
}

// Recall ends the timer that a [Sent.RecallHandle] names, and returns the message's unique
// key once that is as safe as [Pending.Wait] makes a write. Recalling a timer again
// succeeds, so that a client can repeat a request whose response it has missed.
func (c *Core) Recall(ctx context.Context, from Caller, topic, recallHandle string) (uniqueKey string, err error) {
	if err := c.mayRecall(from, topic, false); err != nil {
		return "", err
	}
	h, err := parseHandle(recallHandle)
	switch {
	case err != nil:
		return "", err
	case h.Topic != topic:
		return "", fault.New(ErrBadHandle, "the recall handle is for the topic %.140q, and not for %s; name the topic of the send", h.Topic, topic)
	case h.broker != c.config.Name:
		return "", fault.New(ErrBadHandle, "the recall handle is from the broker %.140q, and this is %s; ask that broker", h.broker, c.config.Name)
	}
	if err := c.checkInSync(); err != nil {
		return "", err
	}
	options := c.store.Options()
	ctx, cancel := context.WithTimeout(ctx, submitTimeout+options.SyncTimeout+options.Replication.Timeout)
	defer cancel()
	switch err := c.store.RecallSelected(ctx, h.Selector); {
	case err == nil, errors.Is(err, timer.ErrRecalled), errors.Is(err, fault.ErrNoReplica), errors.Is(err, fault.ErrSlowReplica):
		return h.Key, nil
	case errors.Is(err, fault.ErrTooLate):
		return "", err
	default:
		return "", writeError(c.logDamage(err))
	}
}

var errRecallAtReplica = fault.New(ErrNotMaster, "the broker is a replica; a message is recalled at the master")

// mayRecall returns an error if the caller may not recall a topic's timers. evenIfOff overrides recallMessageEnable.
func (c *Core) mayRecall(from Caller, topic string, evenIfOff bool) error {
	if err := from.Account.Topic(topic, acl.Publish); err != nil {
		return err
	}
	switch {
	case !c.Live().Recall && !evenIfOff:
		return fault.New(ErrDenied, "the broker recalls no messages; set recallMessageEnable=true in broker.conf")
	case c.IsReplica():
		return errRecallAtReplica
	case c.Live().Permission&catalog.Write == 0 && !c.Live().RecallWhenReadOnly:
		return fault.New(ErrUnavailable, "the broker takes no writes (brokerPermission=%d, allowRecallWhenBrokerNotWriteable=false)", c.Live().Permission)
	case !recallable(topic):
		return fault.New(ErrDenied, "the timers of the topic %.140q are the broker's own, and can't be recalled", topic)
	}
	_, err := c.findTopic(topic)
	return err
}

// TimerCheckpoint returns which timers have ended, for a replica. It syncs the log first, so
// that a crash here can't bring back a timer that a replica counts as fired.
func (c *Core) TimerCheckpoint(ctx context.Context, from Caller) (timerlog.Checkpoint, error) {
	if err := c.MayOnCluster(from, acl.Get); err != nil {
		return timerlog.Checkpoint{}, err
	}
	store := c.store
	checkpoint, err := store.Timers().Checkpoint(ctx)
	if err == nil && checkpoint.MasterOffset > 0 {
		err = store.FlushLog(ctx)
	}
	return checkpoint, err
}
