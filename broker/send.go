package broker

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	mathrand "math/rand/v2"
	"strconv"
	"strings"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/acl"
	"github.com/silo/silo/internal/dispatch"
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/protocol"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/remoting"
	"github.com/silo/silo/internal/transaction"
)

// sendFields is what a send's fields are called. There are two sets of names.
type sendFields struct {
	topic, template, queues, queueID, sysFlag, born, flag, properties, reconsumed, maxReconsumed, batch string
}

var (
	longNames  = sendFields{"topic", "defaultTopic", "defaultTopicQueueNums", "queueId", "sysFlag", "bornTimestamp", "flag", "properties", "reconsumeTimes", "maxReconsumeTimes", "batch"}
	shortNames = sendFields{"b", "c", "d", "e", "f", "g", "h", "i", "j", "l", "m"}
)

// admitTimeout is how long a send waits for a store that is behind with its disk.
const admitTimeout = 5 * time.Second

// send gives the messages their place in the log at once, so that those of one
// connection keep their order. Only the wait for the disk is left for later.
func (b *Broker) send(c call) (reply, error) {
	names := &shortNames
	if c.Code == remoting.Send {
		names = &longNames
	}
	m := silo.Message{
		Queue: silo.Queue{Topic: c.Text(names.topic), ID: c.Int(names.queueID)}, Body: c.Body,
		SysFlag: int32(c.Int(names.sysFlag)), Flag: int32(c.Int(names.flag)), ReconsumeTimes: int32(c.IntOr(names.reconsumed, 0)),
		BornTime: time.UnixMilli(c.Int64(names.born)), BornHost: c.Peer.Addr(),
	}
	if err := c.allowed(c.account.Topic(m.Queue.Topic, acl.Publish), b.checkSendable(m.Queue.Topic)); err != nil {
		return reply{}, err
	}
	if err := takeProperties(&m, c.Fields.Get(names.properties)); err != nil {
		return reply{}, err
	}
	var messages []silo.Message
	var err error
	if c.Bool(names.batch) || c.Code == remoting.SendBatch {
		messages, err = b.unpack(m)
	} else {
		err = b.complete(&m)
	}
	if err = cmp.Or(err, c.Invalid()); err == nil {
		err = b.place(c, names, &m)
	}
	if err != nil {
		return reply{}, err
	}
	return b.submit(c, m, messages)
}

// submit stores m, or if it stands for a batch, the messages of that.
func (b *Broker) submit(c call, m silo.Message, batch []silo.Message) (reply, error) {
	ctx, cancel := context.WithTimeout(c.Context(), admitTimeout)
	defer cancel()
	var pending silo.Pending
	var err error
	queueID, uniqueKey := m.Queue.ID, m.Properties[record.PropertyUniqueKey]
	switch {
	case batch != nil:
		for i := range batch {
			batch[i].Queue = m.Queue
		}
		pending, err = b.store.Submit(ctx, batch...)
	case isHalf(&m):
		pending, err = b.transactions.Prepare(ctx, m)
	default:
		pending, err = b.store.Submit(ctx, m)
	}
	return b.acknowledge(pending, err, func(receipts []silo.Receipt) remoting.Fields {
		ids := make([]string, len(receipts))
		for i, receipt := range receipts {
			ids[i] = receipt.ID()
		}
		return remoting.Fields{
			remoting.Text("msgId", strings.Join(ids, ",")), remoting.Int("queueId", queueID), remoting.Int("queueOffset", receipts[0].QueueOffset),
			remoting.Text("transactionId", uniqueKey), remoting.Text("MSG_REGION", "DefaultRegion"), remoting.Bool("TRACE_ON", true),
		}
	})
}

// acknowledge answers for what has been submitted, when that is as safe as the
// store promises. Without describe, the client knows no warnings: a slow disk is
// an error to it, and a missing replica none, since a replica adopts the master's
// progress only with the log before it.
func (b *Broker) acknowledge(pending silo.Pending, err error, describe func([]silo.Receipt) remoting.Fields) (reply, error) {
	if err != nil {
		return reply{}, putRefusal(err)
	}
	answer := func() (r reply, _ error) {
		// The store's own timeout bounds this, and a broker that stops still answers.
		_, err := pending.Wait(context.Background())
		if err != nil {
			r.Code, r.Remark = warning(err), err.Error()
			if r.Code == remoting.Success || r.Code == remoting.FlushDiskTimeout && describe == nil {
				return reply{}, putRefusal(err)
			}
		}
		if describe == nil {
			return reply{}, nil
		}
		r.Fields = describe(pending.Receipts())
		return r, nil
	}
	if options := &b.settings.store; options.Flush == silo.FlushSync || options.Replication.Role == silo.RoleSyncMaster {
		return remoting.Later(answer)
	}
	return answer()
}

// warning returns the code for a message that is stored, but not as safely as asked, or else Success.
func warning(err error) remoting.Code {
	switch {
	case errors.Is(err, fault.ErrNoReplica):
		return remoting.ReplicaNotAvailable
	case errors.Is(err, fault.ErrSlowReplica):
		return remoting.FlushReplicaTimeout
	case errors.Is(err, context.DeadlineExceeded):
		return remoting.FlushDiskTimeout
	}
	return remoting.Success
}

func putRefusal(err error) error {
	switch {
	case errors.Is(err, silo.ErrInvalid), errors.Is(err, silo.ErrUnsupported):
		return remoting.Errorf(remoting.MessageIllegal, "%v", err)
	case errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, silo.ErrMaybeStored):
		return remoting.Errorf(remoting.SystemBusy, "the disk is behind, and the message was not stored; try again")
	}
	return remoting.Errorf(remoting.ServiceNotAvailable, "%v", err)
}

func (b *Broker) checkSendable(topic string) error {
	if b.isReplica() {
		return remoting.Errorf(remoting.ServiceNotAvailable, "%v", dispatch.ErrCopying)
	}
	if b.settings.conf.Permission&protocol.Write == 0 {
		return remoting.Errorf(remoting.NoPermission, "the broker takes no messages (brokerPermission=%d)", b.settings.conf.Permission)
	}
	if record.IsSystemTopic(topic) && topic != record.TraceTopic && topic != record.TemplateTopic {
		return remoting.Errorf(remoting.NoPermission, "the topic %.140s is the broker's own, and can't be sent to", topic)
	}
	return record.ValidateTopic(topic)
}

// takeProperties adds properties, as a client has encoded them, to a message.
func takeProperties(m *silo.Message, encoded string) error {
	if m.Properties == nil {
		m.Properties = make(map[string]string, 8)
	}
	for pair := range strings.SplitSeq(encoded, "\x02") {
		switch name, value, _ := strings.Cut(pair, "\x01"); {
		case name == "" || value == "":
		case name == record.PropertyTags:
			m.Tag = value
		case name == record.PropertyKeys:
			m.Keys = strings.FieldsFunc(value, func(c rune) bool { return c == ' ' })
		case name == record.PropertyDelay:
			level, err := strconv.ParseInt(value, 10, 32)
			if err != nil {
				return remoting.Errorf(remoting.MessageIllegal, "the delay level is %.40q; give a number", value)
			}
			m.DelayLevel = max(int(level), 0)
		default:
			m.Properties[name] = value
		}
	}
	return nil
}

var timerProperties = []string{"TIMER_DELAY_SEC", "TIMER_DELAY_MS", "TIMER_DELIVER_MS", "TIMER_DEL_UNIQKEY", "__STARTDELIVERTIME"}

// isHalf disregards the mark on a committed message that a consumer sends back.
func isHalf(m *silo.Message) bool {
	return strings.EqualFold(m.Properties[transaction.PropertyPrepared], "true") && !isRetry(m.Queue.Topic)
}

func isRetry(topic string) bool {
	return strings.HasPrefix(topic, record.RetryPrefix) || strings.HasPrefix(topic, record.DeadPrefix)
}

// complete refuses what the broker would not deliver as the producer means it,
// and adds the broker's own properties.
func (b *Broker) complete(m *silo.Message) error {
	illegal := func(reason string) error { return remoting.Errorf(remoting.MessageIllegal, "%s", reason) }
	retried := isRetry(m.Queue.Topic) && m.Properties[propertyRetryTopic] != ""
	for _, name := range timerProperties {
		if _, timed := m.Properties[name]; timed && m.DelayLevel == 0 && !retried {
			return illegal("Silo does not support timed messages (" + name + "); use a delay level")
		} else if timed {
			delete(m.Properties, name)
		}
	}
	switch half := isHalf(m); {
	case m.Properties["REPLY_TO_CLIENT"] != "" && m.Properties["CORRELATION_ID"] != "" && !retried:
		return illegal("Silo does not support request and reply; send the answer to a topic of the requester's")
	case half && m.DelayLevel > 0:
		return illegal("a transaction's message can't be delayed")
	case retried:
		m.SysFlag &^= record.TransactionMask
	case !half && m.SysFlag&record.TransactionPrepared != 0:
		return illegal("the sysFlag says prepared or rolled back, and " + transaction.PropertyPrepared + " is not set; nobody would get the message")
	}
	if m.DelayLevel > 0 {
		delete(m.Properties, record.PropertyRealTopic)
		delete(m.Properties, record.PropertyRealQueue)
	}
	if m.Properties["CLUSTER"] = b.settings.conf.Cluster; m.Properties[record.PropertyUniqueKey] == "" {
		var id [16]byte
		_, _ = rand.Read(id[:]) // it never fails
		m.Properties[record.PropertyUniqueKey] = fmt.Sprintf("%X", id)
	}
	return nil
}

// unpack returns the messages of a batch, for which whole stands. What they have
// of their own counts before what whole has.
func (b *Broker) unpack(whole silo.Message) ([]silo.Message, error) {
	if limit := b.parts.MaxBodyBytes; len(whole.Body) > limit {
		return nil, remoting.Errorf(remoting.MessageIllegal, "the batch has %d bytes, and the limit is %d; send less at once", len(whole.Body), limit)
	}
	items, err := protocol.ParseBatch(whole.Body)
	if err != nil {
		return nil, err
	}
	shared := 0
	for name, value := range whole.Properties {
		shared += len(name) + len(value)
	}
	if shared += len(whole.Tag) + len(strings.Join(whole.Keys, " ")); shared*len(items) > remoting.MaxFrameBytes {
		return nil, remoting.Errorf(remoting.MessageIllegal, "the batch's own properties, which each message gets, take too much room; send less at once")
	}
	messages := make([]silo.Message, len(items))
	for i, item := range items {
		m := &messages[i]
		*m = whole
		m.Body, m.Flag, m.Properties = item.Body, item.Flag, maps.Clone(whole.Properties)
		delete(m.Properties, record.PropertyUniqueKey) // that is the batch's
		if err := takeProperties(m, string(item.Properties)); err != nil {
			return nil, err
		} else if m.DelayLevel > 0 || isHalf(m) || isRetry(m.Queue.Topic) {
			return nil, remoting.Errorf(remoting.MessageIllegal, "a batch can't be delayed, retried or part of a transaction; send its messages one by one")
		} else if err := b.complete(m); err != nil {
			return nil, err
		}
	}
	return messages, nil
}

// place settles the message's queue, and creates its topic if that is wanted.
func (b *Broker) place(c call, names *sendFields, m *silo.Message) error {
	if group, isRetry := strings.CutPrefix(m.Queue.Topic, record.RetryPrefix); isRetry {
		g, err := b.group(group)
		if err != nil {
			return err
		}
		// Orderly consumers send the count that they have reached, some with one added.
		limit := c.IntOr(names.maxReconsumed, g.MaxRetries)
		return b.divert(m, g, int(m.ReconsumeTimes) >= limit)
	}
	t, err := b.topicToSend(m.Queue.Topic, c.Fields.Get(names.template), c.IntOr(names.queues, defaultQueues))
	switch {
	case err != nil:
		return err
	case m.Queue.ID >= t.Queues() || t.Queues() == 0:
		return fault.Invalid("topic %s has %d queues, and so no queue %d", t.Name, t.Queues(), m.Queue.ID)
	case m.Queue.ID < 0:
		m.Queue.ID = mathrand.IntN(max(t.WriteQueues, 1))
	}
	return nil
}
