package remoting

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/members"
	"github.com/silo/silo/internal/server/remoting/wire"
)

const (
	// initFromStart is the initMode with which a new group begins at the oldest message.
	initFromStart = 0

	remarkFound, remarkNoMessage = "FOUND", "NO_MESSAGE_IN_QUEUE"
)

// millis converts without overflow. The core applies the limits.
func millis(n int64) time.Duration {
	const most = math.MaxInt64 / int64(time.Millisecond)
	return time.Duration(min(max(n, -most), most)) * time.Millisecond
}

// pollTime returns how long a request may wait. Its time counts from bornTime, which is by the
// client's clock, so a request that seems late may only come from a clock that is behind. It is
// served anyway, and keeps half of its time, so that such a client does not poll in a tight loop.
func pollTime(pollMillis, bornMillis int64, now time.Time) time.Duration {
	wait := max(millis(pollMillis), 0)
	if bornMillis <= 0 || bornMillis > now.UnixMilli() {
		return wait
	}
	return wait - min(millis(now.UnixMilli()-bornMillis), wait/2)
}

// popRequest reads the fields that a pop, a notification and a peek share.
func (c call) popRequest() core.Pop {
	request := core.Pop{
		GroupTopic: core.GroupTopic{Group: c.Text("consumerGroup"), Topic: c.Text("topic")}, QueueID: c.Int("queueId"),
		Wait:    pollTime(c.Int64Or("pollTime", 0), c.Int64Or("bornTime", 0), time.Now()),
		Ordered: c.Bool("order"), AttemptID: c.Fields.Get("attemptId"),
	}
	if expression := c.Fields.Get("exp"); expression != "" { // without one, expType does not count
		request.Filter = members.Subscription{Type: c.Fields.Get("expType"), Expression: expression}
	}
	return request
}

func pop(c call) (reply, error) {
	request := c.popRequest()
	request.MaxCount, request.Invisible = c.Int("maxMsgNums"), millis(c.Int64("invisibleTime"))
	request.FromStart = c.IntOr("initMode", initFromStart) == initFromStart
	if err := c.Invalid(); err != nil {
		return reply{}, err
	}
	if request.MaxCount < 1 || request.MaxCount > core.MaxPopCount {
		return reply{}, fault.Invalid("maxMsgNums is %d; a pop takes 1 to %d messages", request.MaxCount, core.MaxPopCount)
	}
	// The core gives up the request's place in the throttle before it waits.
	return c.Throttle(func() (reply, error) {
		popped, err := c.core.Pop(c.Context(), c.from, request)
		switch {
		case c.Peer.Closed(): // even if the response gets through, the client could not acknowledge it here
			popped.Return()
			return emptyPop(wire.PollingTimeout, request, 0), nil
		case errors.Is(err, core.ErrTooManyPolls):
			full := emptyPop(wire.PollingFull, request, 0)
			full.Remark = err.Error()
			return full, nil
		case err != nil:
			return reply{}, err
		case len(popped.Messages) == 0:
			return emptyPop(wire.PollingTimeout, request, popped.Rest), nil
		}
		return reply{Remark: remarkFound, Fields: poppedFields(popped), Body: c.poppedBody(request.Topic, popped), Unsent: popped.Return}, nil
	})
}

// emptyPop has the fields of a pop too, since clients decode them whatever the code.
func emptyPop(code wire.Code, request core.Pop, rest int64) reply {
	none := core.Popped{PopMillis: time.Now().UnixMilli(), InvisibleMillis: request.Invisible.Milliseconds(), Rest: rest, Ordered: request.Ordered}
	return reply{Code: code, Remark: remarkNoMessage, Fields: poppedFields(none)}
}

// poppedQueue is the messages of a pop that come from one queue, in the order of the response.
type poppedQueue struct {
	name     string // its kind, which is 1 for a retry topic and 0 for any other, and its id
	messages []core.Leased
}

func byQueue(messages []core.Leased) (queues []poppedQueue) {
	for _, m := range messages {
		kind := "0 "
		if m.Receipt.Retry {
			kind = "1 "
		}
		name := kind + strconv.Itoa(m.Receipt.QueueID)
		i := slices.IndexFunc(queues, func(q poppedQueue) bool { return q.name == name })
		if i < 0 {
			i, queues = len(queues), append(queues, poppedQueue{name: name})
		}
		queues[i].messages = append(queues[i].messages, m)
	}
	return queues
}

// poppedFields returns the fields from which a client builds the POP_CK of each message. The
// last three have an item for each queue:
//
//	startOffsetInfo  <kind> <queue> <offset>           from which a batch ack counts its bits
//	msgOffsetInfo    <kind> <queue> <offset>,<offset>  in the order of the body
//	orderCountInfo   <kind> <queue> <count>            the fewest earlier deliveries of any message,
//	                 <kind> qo<queue>%<offset> <count> after those of each message that has had any
func poppedFields(p core.Popped) wire.Fields {
	var starts, offsets, counts []string
	for _, q := range byQueue(p.Messages) {
		var list []string
		start, fewest := int64(math.MaxInt64), math.MaxInt
		for _, m := range q.messages {
			list = append(list, strconv.FormatInt(m.Receipt.Offset, 10))
			start, fewest = min(start, m.Receipt.Offset), min(fewest, m.Attempt-1)
			if m.Attempt > 1 {
				kind, id, _ := strings.Cut(q.name, " ")
				counts = append(counts, fmt.Sprintf("%s qo%s%%%d %d", kind, id, m.Receipt.Offset, m.Attempt-1))
			}
		}
		starts = append(starts, q.name+" "+strconv.FormatInt(start, 10))
		offsets = append(offsets, q.name+" "+strings.Join(list, ","))
		counts = append(counts, q.name+" "+strconv.Itoa(fewest))
	}
	fields := wire.Fields{
		wire.Int("popTime", p.PopMillis), wire.Int("invisibleTime", p.InvisibleMillis), wire.Int("reviveQid", core.ReviveQueue(p.Ordered)), wire.Int("restNum", p.Rest),
		wire.Text("startOffsetInfo", strings.Join(starts, ";")), wire.Text("msgOffsetInfo", strings.Join(offsets, ";")),
	}
	if p.Ordered {
		fields = append(fields, wire.Text("orderCountInfo", strings.Join(counts, ";")))
	}
	return fields
}

func (c call) poppedBody(topic string, p core.Popped) []byte {
	const receiptBytes = 128 // more than POP_CK takes without the broker's name
	brokerName, size := c.core.Config().Name, 0
	for _, m := range p.Messages {
		size += len(m.Record) + receiptBytes + len(brokerName)
	}
	body := c.Buffer(size)
	for _, m := range p.Messages {
		start := len(body)
		if properties := withReceipt(m, brokerName, p.Ordered); properties != nil {
			body = m.Record.AppendWith(body, []byte(topic), properties)
		} else {
			body = appendRecord(body, m.Record, c.Language, c.Version)
		}
		// A message that is retried in its own queue is stored with the count of its first attempt.
		record.Record(body[start:]).SetReconsumeTimes(max(m.Record.ReconsumeTimes(), int32(m.Attempt-1)))
	}
	return body
}

// withReceipt returns a message's properties with its POP_CK, or nil to let the client build that.
// A retry needs it because it is sent under its original topic, which hides its kind. One that
// has no room for it is sent under the retry topic, which RocketMQ's clients also understand.
func withReceipt(m core.Leased, brokerName string, ordered bool) record.Properties {
	stored := m.Record.Properties()
	if !m.Receipt.Retry && stored.Get(propertyReceipt) == nil { // a client would trust a stale one
		return nil
	}
	properties := record.Properties{}.AddExcept(stored, func(name []byte) bool { return record.Hidden(string(name)) || string(name) == propertyReceipt })
	properties = properties.Add(propertyReceipt, m.Receipt.Format(brokerName, ordered))
	if len(properties) > record.MaxPropertiesBytes {
		return nil
	}
	return properties
}

// notification waits for a message, and takes none.
func notification(c call) (reply, error) {
	request := c.popRequest()
	request.FromStart = true // it has no initMode, and must not make a new group skip messages
	if err := c.Invalid(); err != nil {
		return reply{}, err
	}
	return c.Throttle(func() (reply, error) {
		found, err := c.core.AwaitPop(c.Context(), c.from, request)
		full := errors.Is(err, core.ErrTooManyPolls)
		if full || c.Peer.Closed() {
			err = nil
		}
		return reply{Fields: wire.Fields{wire.Bool("hasMsg", found), wire.Bool("pollingFull", full)}}, err
	})
}

func peek(c call) (reply, error) {
	request := c.popRequest()
	request.MaxCount = c.Int("maxMsgNums")
	if err := c.Invalid(); err != nil {
		return reply{}, err
	}
	records, rest, err := c.core.Peek(c.Context(), c.from, request)
	rest += int64(len(records)) // RocketMQ counts these too, since they are still to be popped
	answer := reply{Code: wire.PullNotFound, Remark: remarkNoMessage, Fields: wire.Fields{
		wire.Int("popTime", 0), wire.Int("invisibleTime", 0), wire.Int("reviveQid", 0), wire.Int("restNum", rest),
	}}
	if len(records) > 0 {
		answer.Code, answer.Remark, answer.Body = wire.Success, remarkFound, encodeRecords(c.Request, records)
	}
	return answer, err
}

func pollingInfo(c call) (reply, error) {
	at := c.groupQueue()
	if err := c.Invalid(); err != nil {
		return reply{}, err
	}
	waiting, err := c.core.WaitingPops(c.from, at)
	return number("pollingNum", int64(waiting)), err
}
