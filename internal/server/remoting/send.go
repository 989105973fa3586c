package remoting

import (
	"slices"
	"strings"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/brokerconf"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/store/engine"
)

// sendFields is the names of a send's fields. There are two sets of names.
type sendFields struct {
	group, topic, template, queues, queueID, sysFlag, born, flag, properties, reconsumed, maxReconsumed, batch string
}

var (
	longNames  = sendFields{"producerGroup", "topic", "defaultTopic", "defaultTopicQueueNums", "queueId", "sysFlag", "bornTimestamp", "flag", "properties", "reconsumeTimes", "maxReconsumeTimes", "batch"}
	shortNames = sendFields{"a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "l", "m"}
)

// send calls the core on the connection's own goroutine, so that its messages keep
// their order. Only the wait for the disk is left for later.
func send(c call) (reply, error) {
	var request core.Send
	d := newDecoder()
	defer d.release()
	if err := c.decodeSend(d, &request); err != nil {
		return reply{}, err
	}
	sent, err := c.core.Send(c.Context(), c.from, &request)
	if err != nil {
		return reply{}, err
	}
	live := c.core.Live()
	if sent.Blocks {
		return wire.Later(func() (reply, error) { return sendReply(sent, live) })
	}
	return sendReply(sent, live)
}

func (c call) sendNames() *sendFields {
	if c.Code == wire.Send || c.Code == wire.SendReply {
		return &longNames
	}
	return &shortNames
}

func (c call) decodeSend(d *decoder, request *core.Send) error {
	names := c.sendNames()
	*request = core.Send{
		Message: engine.Message{
			Queue: record.Queue{Topic: c.Text(names.topic), ID: c.Int(names.queueID)}, Body: c.Body,
			SysFlag: int32(c.Int(names.sysFlag)), Flag: int32(c.Int(names.flag)), ReconsumeTimes: int32(c.IntOr(names.reconsumed, 0)),
			BornTime: time.UnixMilli(c.Int64(names.born)), BornHost: c.Peer.Addr(),
		},
		Template: c.Fields.Get(names.template), TemplateQueues: c.IntOr(names.queues, core.DefaultQueues),
	}
	if strings.HasPrefix(request.Message.Queue.Topic, record.RetryPrefix) {
		request.MaxRetries = c.optionalInt(names.maxReconsumed)
	}
	err := c.Invalid()
	if err == nil {
		err = d.properties(&request.Message, c.Fields.Get(names.properties))
	}
	if err == nil && (c.Bool(names.batch) || c.Code == wire.SendBatch) {
		request.Batch, err = c.batch(d, request.Message.Queue.Topic)
	}
	return err
}

// batch decodes the request's body, if the caller may send to the topic.
func (c call) batch(d *decoder, topic string) ([]engine.Message, error) {
	if err := c.core.MaySend(c.from, topic); err != nil {
		return nil, err
	}
	return d.batch(c.Body, c.Reserve)
}

func sendReply(sent core.Sent, live *brokerconf.Live) (reply, error) {
	receipts, warning, err := sent.Wait()
	if err != nil {
		return reply{}, err
	}
	return sendResponse(sent, receipts, warning, live), nil
}

func sendResponse(sent core.Sent, receipts []engine.Receipt, warning error, live *brokerconf.Live) (r reply) {
	if warning != nil {
		r.Code, r.Remark = codeOf(warning), warning.Error()
	}
	ids := slices.Grow(make([]byte, 0, 64), len(receipts)*len("7F00000100002A9F0000000000000000,"))
	for i := range receipts {
		ids = append(record.AppendID(ids, receipts[i].StoreHost, receipts[i].LogOffset), ',')
	}
	id, offset := "0", int64(0) // clients require both, also for a reply that is not stored
	if len(receipts) > 0 {
		id, offset = string(ids[:len(ids)-1]), receipts[0].QueueOffset
	}
	r.Fields = wire.Fields{
		wire.Text("msgId", id), wire.Int("queueId", sent.QueueID), wire.Int("queueOffset", offset),
		wire.Text("transactionId", sent.UniqueKey), wire.Text("MSG_REGION", live.Region), wire.Bool("TRACE_ON", live.TraceOn),
	}
	if sent.RecallHandle != "" {
		r.Fields = append(r.Fields, wire.Text("recallHandle", sent.RecallHandle))
	}
	return r
}

func sendBack(c call) (reply, error) {
	retry := core.Retry{Group: c.Text("group"), LogOffset: c.Int64("offset"), DelayLevel: c.Int("delayLevel"), MaxRetries: c.optionalInt("maxReconsumeTimes")}
	if err := c.Invalid(); err != nil {
		return reply{}, err
	}
	return acknowledge(c.core.Retry(c.Context(), c.from, retry))
}

func endTransaction(c call) (reply, error) {
	outcome := c.Int("commitOrRollback")
	end := core.TransactionEnd{
		Group: c.Text("producerGroup"), LogOffset: c.Int64("commitLogOffset"), QueueOffset: c.Int64("tranStateTableOffset"),
		Commit: outcome == record.TransactionCommit,
	}
	if err := c.Invalid(); err != nil || outcome == 0 { // with 0, the producer does not know the outcome yet
		return reply{}, err
	}
	if !end.Commit && outcome != record.TransactionRollback {
		return reply{}, fault.Invalid("commitOrRollback is %d; it must be 8, 12 or 0", outcome)
	}
	return acknowledge(c.core.EndTransaction(c.Context(), c.from, end))
}

// acknowledge answers a write whose response has no fields.
func acknowledge(pending core.Pending, err error) (reply, error) {
	switch {
	case err != nil:
		return reply{}, err
	case pending.Blocks:
		return wire.Later(func() (reply, error) { return reply{}, pending.Wait() })
	}
	return reply{}, pending.Wait()
}
