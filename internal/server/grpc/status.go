package grpc

import (
	"context"
	"errors"
	"fmt"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/gate"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/filter"
	pb "github.com/silo/silo/internal/server/grpc/rocketmqpb"
	"github.com/silo/silo/internal/server/grpc/transport"
	"github.com/silo/silo/internal/server/transaction"
)

// codes gives the status code for each kind of error. The first match counts.
var codes = []struct {
	kind error
	code pb.Code
}{
	{acl.ErrUnauthorized, pb.Code_UNAUTHORIZED},
	{gate.ErrPlainText, pb.Code_UNAUTHORIZED},
	{core.ErrDenied, pb.Code_FORBIDDEN},
	{core.ErrTooFarAhead, pb.Code_ILLEGAL_DELIVERY_TIME},
	{core.ErrWrongType, pb.Code_MESSAGE_PROPERTY_CONFLICT_WITH_TYPE},
	{core.ErrIllegalMessage, pb.Code_BAD_REQUEST},
	{transport.ErrTooLarge, pb.Code_MESSAGE_BODY_TOO_LARGE},
	{core.ErrBusy, pb.Code_TOO_MANY_REQUESTS},
	{core.ErrTooManyPolls, pb.Code_TOO_MANY_REQUESTS},
	{core.ErrUnavailable, pb.Code_INTERNAL_SERVER_ERROR},
	{core.ErrNotMaster, pb.Code_FORBIDDEN},
	{core.ErrNoTopic, pb.Code_TOPIC_NOT_FOUND},
	{core.ErrNoGroup, pb.Code_CONSUMER_GROUP_NOT_FOUND},
	{core.ErrBadReceipt, pb.Code_INVALID_RECEIPT_HANDLE},
	{core.ErrBadHandle, pb.Code_BAD_REQUEST},
	{fault.ErrTooLate, pb.Code_BAD_REQUEST},
	{filter.ErrBad, pb.Code_ILLEGAL_FILTER_EXPRESSION},
	{transaction.ErrUnknown, pb.Code_INVALID_TRANSACTION_ID},
	{transaction.ErrContrary, pb.Code_INVALID_TRANSACTION_ID},

	// The warnings of a send whose messages are stored.
	{core.ErrSlowDisk, pb.Code_MASTER_PERSISTENCE_TIMEOUT},
	{fault.ErrNoReplica, pb.Code_HA_NOT_AVAILABLE},
	{fault.ErrSlowReplica, pb.Code_SLAVE_PERSISTENCE_TIMEOUT},

	{fault.ErrInvalid, pb.Code_BAD_REQUEST},
	{fault.ErrUnsupported, pb.Code_UNSUPPORTED},
	{context.DeadlineExceeded, pb.Code_PROXY_TIMEOUT},
}

// refusal is an error of this package's own checks, which know their code.
type refusal struct {
	code  pb.Code
	cause string
}

func (r *refusal) Error() string { return r.cause }

func refuse(code pb.Code, format string, args ...any) error {
	return &refusal{code, fmt.Sprintf(format, args...)}
}

var errLite = refuse(pb.Code_UNSUPPORTED, "lite topics are not supported by Silo; use an ordinary topic, with message groups for order and tags for selection")

// statusOK is shared by all responses, and never changed.
var statusOK = &pb.Status{Code: pb.Code_OK, Message: "OK"}

func statusOf(err error) *pb.Status {
	if err == nil {
		return statusOK
	}
	return &pb.Status{Code: codeOf(err), Message: validText(err.Error())}
}

func codeOf(err error) pb.Code {
	if r, refused := errors.AsType[*refusal](err); refused {
		return r.code
	}
	for _, row := range codes {
		if errors.Is(err, row.kind) {
			return row.code
		}
	}
	return pb.Code_INTERNAL_SERVER_ERROR
}

// combined returns the status of a response that has one for each of its entries.
func combined[Entry interface{ GetStatus() *pb.Status }](entries []Entry) *pb.Status {
	first := entries[0].GetStatus()
	for _, entry := range entries[1:] {
		if entry.GetStatus().GetCode() != first.GetCode() {
			return &pb.Status{Code: pb.Code_MULTIPLE_RESULTS, Message: "the entries have different results; see the status of each"}
		}
	}
	return first
}
