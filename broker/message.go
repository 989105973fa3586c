package broker

import (
	"crypto/rand"
	"fmt"
	"maps"
	"strconv"
	"strings"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/protocol"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/remoting"
	"github.com/silo/silo/internal/transaction"
)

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
