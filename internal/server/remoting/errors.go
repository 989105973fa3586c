package remoting

import (
	"errors"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/filter"
	"github.com/silo/silo/internal/server/remoting/wire"
)

// codes gives the response code for each kind of error. The first match counts.
var codes = []struct {
	kind error
	code wire.Code
}{
	{core.ErrDenied, wire.NoPermission},
	{core.ErrIllegalMessage, wire.MessageIllegal},
	{core.ErrBusy, wire.SystemBusy},
	{core.ErrUnavailable, wire.ServiceNotAvailable},
	{core.ErrNotMaster, wire.ReplicaNotAvailable},
	{core.ErrNoTopic, wire.TopicNotExist},
	{core.ErrNoGroup, wire.GroupNotExist},
	{core.ErrNoSubscription, wire.SubscriptionNotExist},
	{core.ErrStaleSubscription, wire.SubscriptionStale},
	{core.ErrBadSubscription, wire.FilterDataNotExist},
	{core.ErrOffline, wire.ConsumerNotOnline},
	{core.ErrNoResult, wire.QueryNotFound},
	{core.ErrBadReceipt, wire.NoMessage},
	{core.ErrBadHandle, wire.IllegalOperation},
	{fault.ErrTooLate, wire.IllegalOperation},
	{core.ErrExists, wire.Exists},
	{filter.ErrBad, wire.SubscriptionBad},

	// The warnings of a send whose messages are stored.
	{core.ErrSlowDisk, wire.FlushDiskTimeout},
	{fault.ErrNoReplica, wire.ReplicaNotAvailable},
	{fault.ErrSlowReplica, wire.FlushReplicaTimeout},

	{fault.ErrInvalid, wire.InvalidParameter},
	{fault.ErrUnsupported, wire.NotSupported},
	{fault.ErrUnconfirmed, wire.ServiceNotAvailable},
	{fault.ErrClosed, wire.ServiceNotAvailable},
}

func codeOf(err error) wire.Code {
	for _, row := range codes {
		if errors.Is(err, row.kind) {
			return row.code
		}
	}
	if fault.NoSpace(err) {
		return wire.ServiceNotAvailable
	}
	return wire.SystemError
}

// KindOf is for a client. It returns the first kind of error that has the response code, or nil.
func KindOf(code wire.Code) error {
	for _, row := range codes {
		if row.code == code {
			return row.kind
		}
	}
	return nil
}
