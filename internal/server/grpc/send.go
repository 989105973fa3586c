package grpc

import (
	"slices"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/core"
	pb "github.com/silo/silo/internal/server/grpc/rocketmqpb"
	"github.com/silo/silo/internal/server/transaction"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/store/timer"
)

const (
	// maxSendMessages is also the limit of a batch in the remoting protocol.
	maxSendMessages = 4096
	// sentMessageBytes is about the memory that a message's properties and result take.
	sentMessageBytes = 1 << 10
)

func sendMessage(c *call, request *pb.SendMessageRequest, reply *pb.SendMessageResponse) error {
	messages, err := c.decodeAll(request.Messages)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(messages, isHalf) {
		// Clients list a new topic in their settings only minutes later, and check-backs must find them.
		if err := c.joinProducers(messages[0].Queue.Topic); err != nil {
			return err
		}
	}
	if len(messages) == 1 || formBatch(messages) {
		sent, err := c.submit(messages)
		if err == nil {
			reply.Entries, err = results(sent, messages)
		}
		if err != nil {
			return err
		}
	} else {
		reply.Entries = c.sendEach(messages)
	}
	reply.Status = combined(reply.Entries)
	return nil
}

// decodeAll checks all the messages of a call, before any is stored.
func (c *call) decodeAll(given []*pb.Message) ([]engine.Message, error) {
	if len(given) == 0 {
		return nil, refuse(pb.Code_MESSAGE_CORRUPTED, "the call has no message to send")
	} else if len(given) > maxSendMessages {
		return nil, refuse(pb.Code_PAYLOAD_TOO_LARGE, "the call has %d messages, and the limit is %d; send fewer at once", len(given), maxSendMessages)
	}
	topic, err := topicName(given[0].Topic)
	if err != nil {
		return nil, err
	}
	if err := c.Core.MaySend(c.from, topic); err != nil {
		return nil, err
	}
	// RocketMQ's broker leaves this check to its clients, and its proxy is one.
	if t, err := c.Core.RouteTopic(c.from, topic); err == nil && (t.Perm&catalog.Write == 0 || t.WriteQueues == 0) {
		return nil, refuse(pb.Code_FORBIDDEN, "the topic %s has no writable queue; change its permission with updateTopic", topic)
	}
	if len(given) > 1 {
		if err := c.transport.Reserve(len(given) * sentMessageBytes); err != nil {
			return nil, err
		}
	}
	messages := make([]engine.Message, len(given))
	for i, m := range given {
		if other := m.Topic.GetName(); other != topic {
			return nil, refuse(pb.Code_MESSAGE_CORRUPTED, "the call has messages for %s and for %.255q; send each topic's by themselves", topic, other)
		}
		if messages[i], err = c.decode(m); err != nil {
			return nil, err
		}
	}
	return messages, nil
}

func isHalf(m engine.Message) bool { return m.Properties.Get(transaction.PropertyPrepared) != "" }

// formBatch reports whether the store can take the messages whole or not at all. For that
// they must go straight to one queue, and share their flags.
func formBatch(messages []engine.Message) bool {
	first := messages[0]
	return !record.IsRetryOrDead(first.Queue.Topic) && !slices.ContainsFunc(messages, func(m engine.Message) bool {
		return isHalf(m) || m.Properties.Get(timer.PropertyDue) != "" || m.Properties.Get(core.PropertyPriority) != "" ||
			m.SysFlag != first.SysFlag || m.Properties.Get(record.PropertyMessageGroup) != first.Properties.Get(record.PropertyMessageGroup)
	})
}

// submit gives one message or a batch its place in the log.
func (c *call) submit(messages []engine.Message) (core.Sent, error) {
	send := core.Send{Message: messages[0], EnforceType: true, Template: record.TemplateTopic, TemplateQueues: core.DefaultQueues}
	if len(messages) > 1 {
		send.Batch, send.Message.Properties = messages, nil
	}
	sent, err := c.Core.Send(c.ctx, c.from, &send)
	if send.Batch == nil {
		messages[0].Properties = send.Message.Properties // Send has changed them
	}
	return sent, err
}

// sendEach sends messages that don't form a batch. It submits them all before it waits, so
// that they share a sync. It stores none after one that fails, which keeps their order.
func (c *call) sendEach(messages []engine.Message) (entries []*pb.SendResultEntry) {
	var submitted []core.Sent
	var failure error
	for i := 0; i < len(messages) && failure == nil; i++ {
		var sent core.Sent
		if sent, failure = c.submit(messages[i : i+1]); failure == nil {
			submitted = append(submitted, sent)
		}
	}
	for i, m := range messages {
		err := failure
		var stored []*pb.SendResultEntry
		if i < len(submitted) {
			stored, err = results(submitted[i], messages[i:i+1])
		} else if i > len(submitted) {
			err = refuse(codeOf(failure), "not stored, because message %d of the call has failed: %v", len(submitted)+1, failure)
		}
		if err != nil {
			stored = []*pb.SendResultEntry{{Status: statusOf(err), MessageId: m.Properties.Get(record.PropertyUniqueKey)}}
		}
		entries = append(entries, stored...)
	}
	return entries
}

// results waits for a send, and returns an entry for each of its messages.
func results(sent core.Sent, messages []engine.Message) ([]*pb.SendResultEntry, error) {
	receipts, warning, err := sent.Wait()
	if err != nil {
		return nil, err
	}
	status, entries := statusOf(warning), make([]*pb.SendResultEntry, len(messages))
	for i := range messages {
		id := messages[i].Properties.Get(record.PropertyUniqueKey)
		entries[i] = &pb.SendResultEntry{Status: status, MessageId: id, TransactionId: id, Offset: receipts[i].QueueOffset, RecallHandle: sent.RecallHandle}
	}
	return entries, nil
}

func recallMessage(c *call, request *pb.RecallMessageRequest, reply *pb.RecallMessageResponse) error {
	topic, err := topicName(request.Topic)
	if err != nil {
		return err
	}
	id, err := c.Core.Recall(c.ctx, c.from, topic, request.RecallHandle)
	reply.Status, reply.MessageId = statusOK, validText(id)
	return err
}

// endTransaction finds the half message by the transaction's id, which is the message's. A
// gRPC producer's group is its topic.
func endTransaction(c *call, request *pb.EndTransactionRequest, reply *pb.EndTransactionResponse) error {
	topic, err := topicName(request.Topic)
	if err != nil {
		return err
	} else if isBlank(request.TransactionId) {
		return refuse(pb.Code_INVALID_TRANSACTION_ID, "the transaction id is empty; pass the one that the send returned")
	}
	reply.Status = statusOK
	commit := request.Resolution == pb.TransactionResolution_COMMIT
	if !commit && request.Resolution != pb.TransactionResolution_ROLLBACK {
		return c.Core.MaySend(c.from, topic) // the producer does not know the outcome yet
	}
	pending, err := c.Core.EndTransaction(c.ctx, c.from, core.TransactionEnd{Group: topic, Topic: topic, UniqueKey: request.TransactionId, Commit: commit, Strict: true})
	if err != nil {
		return err
	}
	return pending.Wait()
}
