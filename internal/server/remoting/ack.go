package remoting

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"slices"
	"strings"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/remoting/wire"
)

// ackTimeout is how long an ack or a change of invisible time waits for a store that is stuck.
const ackTimeout = 30 * time.Second

// held is a message that an ack or a change of invisible time is about.
type held struct {
	core.GroupTopic
	core.Receipt
	ordered bool
}

func (c call) held() (held, error) {
	h := held{GroupTopic: core.GroupTopic{Group: c.Text("consumerGroup"), Topic: c.Text("topic")}}
	queueID, offset, handle := c.Int("queueId"), c.Int64("offset"), c.Text("extraInfo")
	if err := c.Invalid(); err != nil {
		return h, err
	}
	// The request's own fields name the message, so the handle may end before its offset.
	if strings.Count(handle, " ") == 6 {
		handle += " 0"
	}
	var err error
	if h.Receipt, err = core.ParseReceipt(handle); err != nil {
		return h, fault.Invalid("%v", err)
	}
	h.QueueID, h.Offset, h.ordered = queueID, offset, core.IsOrderedReceipt(handle)
	// A retry is named by its retry topic, in either of RocketMQ's two forms.
	if rest, found := strings.CutPrefix(h.Topic, record.RetryPrefix+h.Group); found && h.Retry && len(rest) > 1 && (rest[0] == '_' || rest[0] == '+') {
		h.Topic = rest[1:]
	}
	return h, nil
}

// explain gives a receipt for a queue that does not exist the code that RocketMQ has for it.
func (c call) explain(h held, err error) error {
	if errors.Is(err, core.ErrBadReceipt) {
		if t, unknown := c.core.RouteTopic(c.from, h.Topic); unknown == nil && (h.QueueID < 0 || h.QueueID >= t.ReadQueues) {
			return fault.New(core.ErrIllegalMessage, "topic %s has %d queues to read, and so no queue %d", t.Name, t.ReadQueues, h.QueueID)
		}
	}
	return err
}

// ack is not throttled, so that a connection's acks share their syncs, and never queue behind its pops.
func ack(c call) (reply, error) {
	h, err := c.held()
	if err != nil {
		return reply{}, err
	}
	return wire.Later(func() (reply, error) {
		return reply{}, c.explain(h, c.acknowledge(ackList{h.GroupTopic, []core.Receipt{h.Receipt}}))
	})
}

func changeInvisible(c call) (reply, error) {
	invisible, suspend := millis(c.Int64("invisibleTime")), c.Bool("suspend")
	h, err := c.held()
	if err != nil {
		return reply{}, err
	}
	return wire.Later(func() (reply, error) {
		ctx, cancel := c.finishing()
		defer cancel()
		changed, err := c.core.ChangeInvisible(ctx, c.from, h.GroupTopic, h.Receipt, invisible, suspend)
		return reply{Fields: wire.Fields{
			wire.Int("popTime", changed.PopMillis), wire.Int("invisibleTime", changed.InvisibleMillis), wire.Int("reviveQid", core.ReviveQueue(h.ordered)),
		}}, c.explain(h, err)
	})
}

// finishing returns a context that outlives the connection. Clients send acks without waiting
// for the responses, and may disconnect at once.
func (c call) finishing() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(c.Context()), ackTimeout)
}

// ackList is receipts of one group and topic.
type ackList struct {
	core.GroupTopic
	receipts []core.Receipt
}

// acknowledge settles every message that it can. The response has one code for all, so it
// succeeds only if none of them will come again.
func (c call) acknowledge(lists ...ackList) (first error) {
	ctx, cancel := c.finishing()
	defer cancel()
	for _, list := range lists {
		each, err := c.core.Ack(ctx, c.from, list.GroupTopic, list.receipts)
		first = cmp.Or(first, err, cmp.Or(each...))
	}
	return first
}

const (
	// maxBatchLists bounds a batch ack's pairs of a group and a topic, each of which waits for a sync.
	maxBatchLists = 64
	// ackBytes is about the memory that a receipt takes until it is acknowledged.
	ackBytes = 256
)

func batchAck(c call) (reply, error) {
	lists, count, err := decodeBatchAck(c.Request)
	if err != nil {
		return reply{}, err
	}
	if count <= 2*core.MaxPopCount && len(c.Body) <= maxSmallBodyBytes {
		return wire.Later(func() (reply, error) { return reply{}, c.acknowledge(lists...) })
	}
	size := len(c.Body) + count*ackBytes
	return c.Throttle(func() (reply, error) {
		if err := c.Reserve(size); err != nil {
			return reply{}, err
		}
		return reply{}, c.acknowledge(lists...)
	})
}

// batchEntry is some messages of one pop and queue. Each member has a short name, which
// RocketMQ writes, and a long one, which it also reads.
type batchEntry struct {
	Group         string `json:"c"`
	LongGroup     string `json:"consumerGroup"`
	Topic         string `json:"t"` // the one that was popped, even for a retry
	LongTopic     string `json:"topic"`
	Kind          string `json:"r"`
	LongKind      string `json:"retry"`
	Queue         int32  `json:"q"`
	LongQueue     int32  `json:"queueId"`
	PopTime       int64  `json:"pt"`
	LongPopTime   int64  `json:"popTime"`
	Invisible     int64  `json:"it"`
	LongInvisible int64  `json:"invisibleTime"`
	Start         int64  `json:"so"`
	LongStart     int64  `json:"startOffset"`
	Bits          string `json:"b"` // in Base64; the lowest bit of the first byte stands for Start
	LongBits      string `json:"bitSet"`
}

// decodeBatchAck returns the receipts of a batch ack, and how many there are.
func decodeBatchAck(r *wire.Request) (lists []ackList, count int, err error) {
	var body struct {
		Entries []batchEntry `json:"acks"`
	}
	if len(r.Body) > 0 {
		if _, err := decode(r, &body); err != nil {
			return nil, 0, err
		}
	}
	if len(body.Entries) == 0 {
		return nil, 0, wire.Errorf(wire.NoMessage, "the batch ack names no message")
	}
	for i, e := range body.Entries {
		receipts, err := e.receipts(core.MaxReceipts - count)
		if err != nil {
			return nil, 0, fault.Invalid("entry %d of the batch ack %v", i+1, err)
		}
		of := core.GroupTopic{Group: cmp.Or(e.Group, e.LongGroup), Topic: cmp.Or(e.Topic, e.LongTopic)}
		at := slices.IndexFunc(lists, func(l ackList) bool { return l.GroupTopic == of })
		if at < 0 && len(lists) == maxBatchLists {
			return nil, 0, fault.Invalid("the batch ack is for over %d groups and topics; send several", maxBatchLists)
		} else if at < 0 {
			at, lists = len(lists), append(lists, ackList{GroupTopic: of})
		}
		lists[at].receipts, count = append(lists[at].receipts, receipts...), count+len(receipts)
	}
	return lists, count, nil
}

// receipts returns one for each bit that is set, or an error if there are more than room.
func (e batchEntry) receipts(room int) (all []core.Receipt, err error) {
	kind := cmp.Or(e.Kind, e.LongKind, "0")
	first := core.Receipt{
		Retry: kind != "0", QueueID: int(cmp.Or(e.Queue, e.LongQueue)), Offset: cmp.Or(e.Start, e.LongStart),
		PopMillis: cmp.Or(e.PopTime, e.LongPopTime), InvisibleMillis: cmp.Or(e.Invisible, e.LongInvisible),
	}
	set, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(cmp.Or(e.Bits, e.LongBits), "="))
	switch {
	case err != nil:
		return nil, errors.New("has a bit set that is not in Base64")
	case kind != "0" && kind != "1" && kind != "2":
		return nil, fmt.Errorf("has the kind %.20q, and not 0, 1 or 2", kind)
	case min(int64(first.QueueID), first.Offset, first.PopMillis, first.InvisibleMillis) < 0 || first.Offset > math.MaxInt64-8*int64(len(set)):
		return nil, errors.New("has a queue, an offset or a time that is out of range")
	}
	for i, eight := range set {
		for ; eight != 0; eight &= eight - 1 {
			if len(all) == room {
				return nil, fmt.Errorf("brings it to over %d messages; send several", core.MaxReceipts)
			}
			r := first
			r.Offset += int64(8*i + bits.TrailingZeros8(eight))
			all = append(all, r)
		}
	}
	return all, nil
}
