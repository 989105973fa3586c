package grpc

import (
	"errors"
	"strings"

	"github.com/silo/silo/internal/server/core"
	pb "github.com/silo/silo/internal/server/grpc/rocketmqpb"
)

func ackMessage(c *call, request *pb.AckMessageRequest, reply *pb.AckMessageResponse) error {
	of, err := groupTopic(request.Group, request.Topic)
	if err != nil {
		return err
	} else if count := len(request.Entries); count == 0 || count > core.MaxReceipts {
		return refuse(pb.Code_BAD_REQUEST, "the call acknowledges %d messages; give it 1 to %d", count, core.MaxReceipts)
	}
	entries := make([]*pb.AckMessageResultEntry, len(request.Entries))
	receipts := make([]core.Receipt, 0, len(entries))
	for i, given := range request.Entries {
		if given.GetLiteTopic() != "" {
			return errLite
		}
		entries[i] = &pb.AckMessageResultEntry{MessageId: given.MessageId, ReceiptHandle: given.ReceiptHandle}
		if receipt, err := core.ParseReceipt(given.ReceiptHandle); err != nil {
			entries[i].Status = statusOf(err)
		} else {
			receipts = append(receipts, receipt)
		}
	}
	each, err := c.Core.Ack(c.ctx, c.from, of, receipts)
	if err != nil {
		return c.leaseError(err)
	}
	for _, entry := range entries {
		if entry.Status == nil {
			entry.Status, each = statusOf(c.leaseError(each[0])), each[1:]
		}
	}
	reply.Status, reply.Entries = combined(entries), entries
	return nil
}

func changeInvisibleDuration(c *call, request *pb.ChangeInvisibleDurationRequest, reply *pb.ChangeInvisibleDurationResponse) error {
	reply.ReceiptHandle = request.ReceiptHandle // the Python client adopts the response's handle even if the call fails
	of, err := groupTopic(request.Group, request.Topic)
	if err != nil {
		return err
	} else if request.GetLiteTopic() != "" {
		return errLite
	}
	invisible := request.InvisibleDuration.AsDuration()
	if err := checkInvisible(invisible, 0); err != nil {
		return err
	}
	receipt, err := core.ParseReceipt(request.ReceiptHandle)
	if err != nil {
		return err
	}
	if receipt, err = c.Core.ChangeInvisible(c.ctx, c.from, of, receipt, invisible, request.GetSuspend()); err != nil {
		return c.leaseError(err)
	}
	// The new handle keeps the old one's mark of an ordered pop, and its log offset.
	old := strings.SplitN(request.ReceiptHandle, " ", 9)
	handle := receipt.Format(c.Core.Config().Name, core.IsOrderedReceipt(request.ReceiptHandle))
	reply.Status, reply.ReceiptHandle = statusOK, validText(strings.Join(append([]string{handle}, old[8:]...), " "))
	return nil
}

func forwardToDeadLetters(c *call, request *pb.ForwardMessageToDeadLetterQueueRequest, reply *pb.ForwardMessageToDeadLetterQueueResponse) error {
	of, err := groupTopic(request.Group, request.Topic)
	if err != nil {
		return err
	} else if request.GetLiteTopic() != "" {
		return errLite
	}
	receipt, err := core.ParseReceipt(request.ReceiptHandle)
	if err != nil {
		return err
	}
	reply.Status = statusOK
	err = c.leaseError(c.Core.DeadLetter(c.ctx, c.from, of, receipt))
	if errors.Is(err, errLeaseMoved) || errors.Is(err, core.ErrBadReceipt) && c.isPushConsumer(of.Group) {
		// A push consumer would repeat the call for good, and its queue would wait behind that.
		// The message is not lost: it comes again when its lease has ended.
		// A former master can't tell the client's type, since it gets no more heartbeats.
		return nil
	}
	return err
}

var errLeaseMoved = refuse(pb.Code_INVALID_RECEIPT_HANDLE, "the broker is a replica, and the message's lease is now with its master; expect the message to come again from there")

// leaseError makes the refusal of a receipt final if another broker is the master. Clients take a receipt
// only to the broker that gave it out, and after any other code a push consumer tries again for good.
func (c *call) leaseError(err error) error {
	if !errors.Is(err, core.ErrUnavailable) || !c.Core.IsReplica() {
		return err
	}
	if f := c.Core.FailoverState(); f != nil && (f.MasterID == 0 || f.MasterID == f.BrokerID) {
		return err // this broker may be the next master
	}
	return errLeaseMoved
}

func syncLiteSubscription(*call, *pb.SyncLiteSubscriptionRequest, *pb.SyncLiteSubscriptionResponse) error {
	return errLite
}
