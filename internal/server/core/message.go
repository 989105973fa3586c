package core

import (
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/transaction"
	"github.com/silo/silo/internal/store/engine"
)

func illegal(format string, args ...any) error { return fault.New(ErrIllegalMessage, format, args...) }

// isHalf reports whether a message begins a transaction. A committed message keeps the
// property, which means nothing when a consumer sends that message back.
func isHalf(m *engine.Message) bool {
	return strings.EqualFold(m.Properties.Get(transaction.PropertyPrepared), "true") && !record.IsRetryOrDead(m.Queue.Topic)
}

// isRetried reports whether a consumer sends a message again, as it does when a send-back fails.
func isRetried(m *engine.Message) bool {
	return record.IsRetryOrDead(m.Queue.Topic) && m.Properties.Get(PropertyRetryTopic) != ""
}

var errMixedBatch = illegal("a batch can't be delayed, retried or part of a transaction; send its messages one by one")

// completeAll completes the messages of a send. As in RocketMQ 5, those of a batch get
// none of the batch's tag, keys or properties, because a producer that batches by
// itself puts the keys of all its messages there. Only WAIT applies to them all.
func (c *Core) completeAll(s *Send) error {
	batch := &s.Message
	switch limit := c.store.Options().MaxBodyBytes; {
	case s.Batch == nil:
	case len(batch.Body) > limit:
		return illegal("the batch has %d bytes, and the limit is %d; send less at once", len(batch.Body), limit)
	case batch.DelayLevel > 0 || isHalf(batch) || record.IsRetryOrDead(batch.Queue.Topic):
		return errMixedBatch
	}
	if err := c.complete(batch, s.Batch == nil); err != nil {
		return err
	}
	for i := range s.Batch {
		m := &s.Batch[i]
		m.Queue, m.SysFlag, m.ReconsumeTimes = batch.Queue, batch.SysFlag, batch.ReconsumeTimes
		m.BornTime, m.BornHost = batch.BornTime, batch.BornHost
		if m.Properties.Get(record.PropertyWait) == "" && strings.EqualFold(batch.Properties.Get(record.PropertyWait), "false") {
			m.Properties.Set(record.PropertyWait, "false")
		}
		if m.DelayLevel > 0 || isHalf(m) {
			return errMixedBatch
		}
		if err := c.complete(m, false); err != nil {
			return err
		}
	}
	return nil
}

// complete refuses a message that the broker would not deliver as its producer
// intends, and adds the broker's own properties to any other. alone is false for a batch
// and its messages.
func (c *Core) complete(m *engine.Message, alone bool) error {
	if err := c.checkTimer(m, alone); err != nil {
		return err
	}
	retried := isRetried(m)
	switch half := isHalf(m); {
	case half && c.Live().RejectTransactions:
		return fault.New(ErrDenied, "the broker takes no transactions (rejectTransactionMessage)")
	case half && m.Properties.Get(transaction.PropertyGroup) == "":
		return illegal("a transaction's message needs the property %s, its producer group", transaction.PropertyGroup)
	case half && m.DelayLevel > 0:
		return illegal("a transaction's message can't be delayed")
	case retried:
		m.SysFlag &^= record.TransactionMask
	case !half && m.SysFlag&record.TransactionPrepared != 0:
		return illegal("the sysFlag says prepared or rolled back, and %s is not set; nobody would get the message", transaction.PropertyPrepared)
	}
	if m.DelayLevel > 0 {
		m.Properties.Delete(record.PropertyRealTopic, record.PropertyRealQueue)
	}
	m.Properties.Set("CLUSTER", c.config.Cluster)
	// Consumers of RocketMQ 5 record no traces for a message without these two.
	m.Properties.Set("MSG_REGION", c.Live().Region)
	m.Properties.Set("TRACE_ON", strconv.FormatBool(c.Live().TraceOn))
	if m.Properties.Get(record.PropertyUniqueKey) == "" {
		var id [16]byte
		_, _ = rand.Read(id[:]) // it never fails
		m.Properties.Set(record.PropertyUniqueKey, fmt.Sprintf("%X", id))
	}
	if retried && m.Properties.Get(propertyOriginID) != "" {
		return nil // it has already grown into the room that was kept for a retry
	}
	return c.checkRoomForRetry(m)
}

// growthBytes is more than a message gains in retries, delays, timers and transactions.
const growthBytes = 1 << 10

// checkRoomForRetry refuses a message that could be stored now, but could not be
// retried or become a dead letter.
func (c *Core) checkRoomForRetry(m *engine.Message) error {
	size := m.PropertyBytes()
	if limit := record.MaxPropertiesBytes - growthBytes; size > limit {
		return illegal("the tag, keys and properties take %d bytes, and the limit is %d, which leaves room for those of a retry; move some into the body", size, limit)
	}
	size += len(m.Body)
	segment := c.store.Options().SegmentBytes
	if limit := segment - min(growthBytes, segment/2); int64(size) > limit {
		return illegal("the message takes %d bytes, and a log segment has room for %d and a retry's properties; shorten it, or raise mappedFileSizeCommitLog", size, limit)
	}
	if limit := c.config.MaxResponseBytes - growthBytes; size > limit {
		return illegal("the message takes %d bytes, and the answer to a pull has room for %d; shorten it", size, limit)
	}
	return nil
}
