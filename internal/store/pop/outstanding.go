package pop

import (
	"cmp"
	"context"
	"errors"
	"hash/maphash"
	"maps"
	"math"
	"slices"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/offsets"
	"github.com/silo/silo/internal/store/timer"
)

// This file pairs pops with their acknowledgements, and retries the messages that are left.

// maxInMemory is how many popped messages are paired at a time, which takes about 100 MiB.
// Tests lower it.
var maxInMemory = 1 << 18

// message is a message of a queue, for one group.
type message struct {
	group  string
	queue  record.Queue
	offset int64
}

// delivery is one pop of a message. An acknowledgement ends only the pop that it names.
type delivery struct {
	message
	start, popTime int64
}

// hiding is what a pop says about the next delivery.
type hiding struct {
	until     int64
	suspended bool
	logOffset int64 // of the pop's record
}

// A share is the messages whose hash has certain low bits.
type share struct {
	seed       maphash.Seed
	mask, bits uint64
}

func everything() share { return share{seed: maphash.MakeSeed()} }

func (s share) has(m message) bool { return maphash.Comparable(s.seed, m)&s.mask == s.bits }

// maxMask ends the halving, which does not help if one message has too many pops.
const maxMask = 1<<16 - 1

var errTooMany = errors.New("the share does not fit in memory")

// retryShare retries the outstanding messages of a share. If they are too many, it halves the share.
func (t *takeover) retryShare(ctx context.Context, s share) error {
	open, err := t.outstanding(ctx, s)
	if errors.Is(err, errTooMany) {
		if err := t.retryShare(ctx, share{s.seed, s.mask<<1 | 1, s.bits}); err != nil {
			return err
		}
		return t.retryShare(ctx, share{s.seed, s.mask<<1 | 1, s.bits | (s.mask + 1)})
	} else if err != nil {
		return err
	}
	// A message has several pops if RocketMQ has crashed. The last one counts.
	sorted := slices.SortedFunc(maps.Keys(open), func(a, b delivery) int {
		return cmp.Or(cmp.Compare(a.group, b.group), a.queue.Compare(b.queue), cmp.Compare(a.offset, b.offset), cmp.Compare(b.popTime, a.popTime))
	})
	for _, d := range slices.CompactFunc(sorted, func(a, b delivery) bool { return a.message == b.message }) {
		if err := t.retry(ctx, d.message, open[d]); err != nil {
			return err
		}
	}
	return nil
}

// outstanding reads all pops before any acknowledgement, because the two can be in any order.
func (t *takeover) outstanding(ctx context.Context, s share) (map[delivery]hiding, error) {
	open := map[delivery]hiding{}
	if err := t.eachDelivery(ctx, isPop, func(d delivery, h hiding) error {
		if s.has(d.message) {
			open[d] = h
		}
		if len(open) > maxInMemory && s.mask < maxMask {
			return errTooMany
		}
		return nil
	}); err != nil || len(open) == 0 {
		return nil, err
	}
	return open, t.eachDelivery(ctx, isAck, func(d delivery, _ hiding) error {
		delete(open, d)
		return nil
	})
}

// eachDelivery calls visit for each message that the wanted records list.
func (t *takeover) eachDelivery(ctx context.Context, wanted func(record.Record) bool, visit func(delivery, hiding) error) error {
	return t.eachRecord(ctx, func(r record.Record) error {
		if !wanted(r) {
			return nil
		}
		b, err := parse(r)
		if err != nil {
			t.report("a record of a POP is malformed, and is ignored", r.Queue(), r.QueueOffset(), err)
			return nil
		}
		const limit = math.MaxInt64 / 8 // keeps the sum a valid due time
		h := hiding{until: min(max(b.PopTime, 0), limit) + min(max(b.Invisible, 0), limit), suspended: b.Suspended, logOffset: r.LogOffset()}
		for _, offset := range b.Offsets {
			if err := visit(delivery{message{b.Group, record.Queue{Topic: b.Topic, ID: b.Queue}, offset}, b.Start, b.PopTime}, h); err != nil {
				return err
			}
		}
		return nil
	})
}

// eachRecord calls visit with the unhandled records of the revive queues, and the timers that wait for them.
func (t *takeover) eachRecord(ctx context.Context, visit func(record.Record) error) error {
	for _, extent := range t.revive {
		for offset := extent.Min; offset < extent.Max; offset++ {
			r, err := t.read(ctx, extent.Queue, offset)
			if r != nil {
				err = visit(r)
			}
			if err != nil {
				return err
			}
		}
	}
	// A timer that can't be read keeps waiting. Once it has fired, the next start finds it.
	for r, err := range t.Timers.Waiting(ctx, timer.Pop, "") {
		if err == nil {
			err = visit(r)
		} else if !mustStop(ctx, err) {
			continue
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (t *takeover) retry(ctx context.Context, m message, h hiding) error {
	r, err := t.read(ctx, m.queue, m.offset)
	if r == nil || r.LogOffset() > h.logOffset { // then its topic was deleted, and has been made again
		return err
	}
	if next, found, err := t.Offsets.Get(m.group, m.queue); err != nil || found && next <= m.offset {
		return err // the group gets the message from its queue anyway
	}
	attempts := int(r.ReconsumeTimes())
	if !h.suspended {
		attempts++
	}
	if err := t.adopt(ctx, m.group, r, attempts, h.until); !errors.Is(err, errNoRetry) {
		return err
	}
	return t.rewind(ctx, m)
}

var errNoRetry = errors.New("the message can have no retry")

func (t *takeover) adopt(ctx context.Context, group string, r record.Record, attempts int, hiddenUntil int64) error {
	err := t.Adopt(ctx, group, sourceTopic(group, string(r.Topic())), r, max(attempts, 0), hiddenUntil)
	if errors.Is(err, fault.ErrInvalid) {
		t.report("a POP message can't become a retry; its group's consumer offset is set to it, or it becomes a dead letter", r.Queue(), r.QueueOffset(), err)
		return errNoRetry
	} else if err == nil {
		t.retried++
	}
	return err
}

// rewind moves a consumer offset back to a message. That repeats the later ones, and loses none.
func (t *takeover) rewind(ctx context.Context, m message) error {
	next, found, err := t.Offsets.Get(m.group, m.queue)
	if err != nil || !found || next <= m.offset {
		return err
	}
	moved, err := t.Move(ctx, offsets.Position{Group: m.group, Queue: m.queue, Next: m.offset}, true, func() error { return nil })
	if err != nil || moved {
		return err
	}
	if err := t.setOffset(m.group, m.queue, m.offset); err != nil {
		return err
	}
	return t.Offsets.Save() // before the pop ends
}

// read returns a queue's record, or nil if it is gone or damaged.
func (t *takeover) read(ctx context.Context, q record.Queue, offset int64) (r record.Record, err error) {
	queue, extent := t.Extent(q)
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	} else if offset < extent.Min || offset >= extent.Max || extent.Lost.Contains(offset) {
		return nil, nil
	}
	r, _, err = t.At(queue, offset)
	if err == nil || mustStop(ctx, err) {
		return r, err
	}
	if !errors.Is(err, fault.ErrExpired) {
		t.unreadable = true
		t.report("a record that a POP needs can't be read", q, offset, err)
	}
	return nil, nil
}

// mustStop reports whether a failed read is not the fault of its record.
func mustStop(ctx context.Context, err error) bool {
	return ctx.Err() != nil || fault.Shortage(err) || errors.Is(err, fault.ErrClosed)
}
