// Package pop takes over the messages that RocketMQ's POP consumers have not acknowledged.
//
// RocketMQ moves a group's consumer offset at the pop. It records each pop and each
// acknowledgement as a timer, which fires into a revive queue. So a message is outstanding
// if a pop lists it and no acknowledgement does, in those timers or after the revive
// group's offset. When a store begins to lead, each such message becomes a retry of its
// group, which Silo's receivers and RocketMQ both read.
package pop

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/consumequeue"
	"github.com/silo/silo/internal/store/lease"
	"github.com/silo/silo/internal/store/offsets"
	"github.com/silo/silo/internal/store/timer"
	"github.com/silo/silo/internal/store/writer"
)

// reviveGroup's consumer offset in a revive queue is the last record handled, and not the next.
const reviveGroup = "CID_RMQ_SYS_REVIVE_GROUP"

// Service is an engine.Service. It must lead after the leases, and before the timers.
type Service struct {
	Leases *lease.Service
}

// Lead does all the work. Nothing is left to run.
func (s Service) Lead(ctx context.Context) (run func(), err error) {
	t := takeover{Service: s.Leases}
	if err := t.run(ctx); err != nil {
		return nil, fmt.Errorf("taking over RocketMQ's POP messages: %w", err)
	}
	return func() {}, nil
}

// Pin pins nothing: retention starts after Lead, and a replica keeps no more than RocketMQ does.
func (Service) Pin(context.Context, int64) (int64, error) { return math.MaxInt64, nil }

// TopicDeleted does nothing.
func (Service) TopicDeleted(string, int64) {}

// takeover is one call of Lead.
type takeover struct {
	*lease.Service
	// revive is the parts of the revive queues that have not been handled.
	revive []consumequeue.Extent

	retried int
	// unreadable is set if a repair may bring back a record that is needed.
	unreadable bool
	reports    int
}

func (t *takeover) run(ctx context.Context) error {
	for _, queue := range t.Queues.All() {
		var err error
		if group, found := groupOfRetriesV2(queue.Name.Topic); found {
			err = t.moveRetries(ctx, group, queue.Name)
		} else if strings.HasPrefix(queue.Name.Topic, record.RevivePrefix) {
			err = t.findUnhandled(ctx, queue.Name)
		}
		if err != nil {
			return err
		}
	}
	if len(t.revive) == 0 && !t.timersWait(ctx) {
		return nil
	}
	t.unreadable = false // moveRetries has dealt with its own
	if err := t.retryShare(ctx, everything()); err != nil {
		return err
	}
	if t.retried > 0 {
		t.Logger.Warn("RocketMQ's POP messages that are not acknowledged have become retries in %RETRY%group_topic; POP consumers, gRPC consumers and Store.Receive get those, and consumers that pull do not", "messages", t.retried)
	}
	if t.unreadable {
		t.Logger.Error("some POP messages can't be taken over; run `silo repair`, because until then each start retries the others again")
		return t.Dispatcher.Flush(ctx)
	}
	return t.finish(ctx)
}

// timersWait stops at the first timer, and reads none in a store without pops.
func (t *takeover) timersWait(ctx context.Context) bool {
	if !t.Timers.Follower().Used() {
		return false
	}
	for _, err := range t.Timers.Waiting(ctx, timer.Pop, "") {
		if err == nil || mustStop(ctx, err) { // the next read meets that error too
			return true
		}
	}
	return false
}

// findUnhandled adds to t.revive the records of a queue that neither RocketMQ nor Silo has handled.
func (t *takeover) findUnhandled(ctx context.Context, q record.Queue) error {
	_, extent := t.Extent(q)
	last, found, err := t.Offsets.Get(reviveGroup, q)
	if err != nil {
		return err
	} else if found {
		extent = extent.From(last + 1)
	}
	for offset := extent.Max - 1; offset >= extent.Min; offset-- {
		r, err := t.read(ctx, q, offset)
		if err != nil {
			return err
		}
		if r != nil && tagOf(r) == tagEnd {
			if err := t.setOffset(reviveGroup, q, offset); err != nil {
				return err
			}
			extent = extent.From(offset + 1)
		}
	}
	if extent.Min < extent.Max {
		t.revive = append(t.revive, extent)
	}
	return nil
}

// finish ends RocketMQ's records. The order makes a crash safe. A pop ends after its retries
// are durable, so no message is lost. An acknowledgement ends after its pop, so no message
// that was acknowledged comes again.
func (t *takeover) finish(ctx context.Context) error {
	// What survives a crash is a prefix of the log, so only the file of offsets needs a sync first.
	if err := t.Timers.Discard(ctx, timer.Pop, isPop); err != nil {
		return err
	}
	ends := make([]int64, len(t.revive))
	for i, extent := range t.revive {
		var err error
		if ends[i], err = t.appendEnd(ctx, extent.Queue); err != nil {
			return err
		}
	}
	if err := t.Dispatcher.Flush(ctx); err != nil {
		return err
	}
	for i, extent := range t.revive {
		if err := t.setOffset(reviveGroup, extent.Queue, ends[i]); err != nil {
			return err
		}
	}
	if err := t.Offsets.Save(); err != nil {
		return err
	}
	if err := t.Timers.Discard(ctx, timer.Pop, func(record.Record) bool { return true }); err != nil {
		return err
	}
	return t.Dispatcher.Flush(ctx)
}

// appendEnd appends a record with tagEnd, and returns its queue offset.
func (t *takeover) appendEnd(ctx context.Context, q record.Queue) (int64, error) {
	batch, now := writer.NewBatch(), t.Now().UnixMilli()
	defer batch.Release()
	batch.Add(&record.Draft{Queue: q, BornTime: now, Body: []byte("{}"), Properties: record.Properties{}.Add(record.PropertyTags, tagEnd)}, nil)
	batch.Continues(q.Topic, t.Dispatcher.Writer.Appended()) // so that it passes the disk guard
	if err := t.Dispatcher.Append(ctx, batch, now); err != nil {
		return 0, err
	}
	return batch.Items[0].QueueOffset, nil
}

// moveRetries copies what a group has not consumed of a retry topic with the name of
// enableRetryTopicV2 to the one that receivers read. RocketMQ reads both.
func (t *takeover) moveRetries(ctx context.Context, group string, q record.Queue) error {
	_, extent := t.Extent(q)
	next, _, err := t.Offsets.Get(group, q)
	if extent = extent.From(next); err != nil || extent.Min == extent.Max {
		return err
	}
	next = extent.Max
	for offset := extent.Min; offset < extent.Max; offset++ {
		t.unreadable = false
		r, err := t.read(ctx, q, offset)
		if r != nil {
			if err = t.adopt(ctx, group, r, int(r.ReconsumeTimes()), 0); errors.Is(err, errNoRetry) {
				err = t.bury(ctx, group, r)
			}
		}
		if t.unreadable || errors.Is(err, errNoRetry) {
			next = min(next, offset)
		}
		if errors.Is(err, errNoRetry) {
			break // no repair will help, so each start would copy the later ones again
		} else if err != nil {
			return err
		}
	}
	if err := t.Dispatcher.Flush(ctx); err != nil {
		return err
	}
	if err := t.setOffset(group, q, next); err != nil {
		return err
	}
	return t.Offsets.Save()
}

// bury copies a message that has no room for the properties of a retry to the group's dead letters.
func (t *takeover) bury(ctx context.Context, group string, r record.Record) error {
	dead := record.DraftOf(r)
	dead.Queue.Topic = lease.DeadTopic(group)
	dead.Properties = dead.Properties.AddExcept(r.Properties(), func(name []byte) bool { return record.Hidden(string(name)) })
	if !dead.Fits(t.Room()) {
		return errNoRetry
	}
	batch := writer.NewBatch()
	defer batch.Release()
	batch.Add(&dead, nil)
	batch.Continues(string(r.Topic()), r.LogOffset())
	return t.Dispatcher.Append(ctx, batch, t.Now().UnixMilli())
}

func (t *takeover) setOffset(group string, q record.Queue, offset int64) error {
	return t.Offsets.Set(offsets.Position{Group: group, Queue: q, Next: offset}, func() error { return nil })
}

// maxReports bounds the log lines about single records, since a missing segment affects millions.
const maxReports = 20

func (t *takeover) report(what string, q record.Queue, offset int64, cause error) {
	if t.reports++; t.reports <= maxReports {
		t.Logger.Error(what, "queue", q, "offset", offset, "error", cause)
	}
}
