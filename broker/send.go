package broker

import (
	"cmp"
	"context"
	mathrand "math/rand/v2"
	"strings"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/acl"
	"github.com/silo/silo/internal/dispatch"
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/protocol"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/remoting"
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
