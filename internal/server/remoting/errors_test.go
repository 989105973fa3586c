package remoting

import (
	"errors"
	"syscall"
	"testing"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/filter"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/server/transaction"
	st "github.com/silo/silo/internal/test/storetest"
)

// The numbers are those of RocketMQ's ResponseCode.
func TestEachKindOfErrorHasItsCode(t *testing.T) {
	for kind, want := range map[error]wire.Code{
		errors.New("of no kind"):  1,
		transaction.ErrUnknown:    1,
		core.ErrBusy:              2,
		fault.ErrUnsupported:      3,
		core.ErrSlowDisk:          10,
		core.ErrNotMaster:         11,
		fault.ErrNoReplica:        11,
		fault.ErrSlowReplica:      12,
		core.ErrIllegalMessage:    13,
		core.ErrUnavailable:       14,
		fault.ErrClosed:           14,
		syscall.ENOSPC:            14,
		core.ErrDenied:            16,
		core.ErrNoTopic:           17,
		core.ErrNoResult:          22,
		filter.ErrBad:             23,
		core.ErrNoSubscription:    24,
		core.ErrStaleSubscription: 25,
		core.ErrNoGroup:           26,
		fault.ErrInvalid:          29,
		core.ErrBadSubscription:   27,
		core.ErrOffline:           206,
		core.ErrBadHandle:         604,
		fault.ErrTooLate:          604,
	} {
		st.WantEqual(t, "the code for "+kind.Error(), codeOf(fault.New(kind, "a cause")), want)
	}
}

func TestWhatRocketMQHasNoCodeForIsASystemError(t *testing.T) {
	c := connect(t)
	sendHalf(c, "m")
	c.Ask(anyRequest(wire.SendBack)).Want(wire.SystemError, "not been delivered")
}
