package core

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/store/lease"
)

// Receipt names a message that a group has popped. See [lease.Receipt].
type Receipt lease.Receipt

const orderedReviveQueue = 999

// ReviveQueue returns the revive queue of a pop's receipts. Silo has no revive queues, but
// clients know an ordered pop by that number.
func ReviveQueue(ordered bool) int {
	if ordered {
		return orderedReviveQueue
	}
	return 0
}

// IsOrderedReceipt reports whether a text that ParseReceipt has accepted is from an ordered pop.
func IsOrderedReceipt(text string) bool {
	return strings.SplitN(text, " ", 5)[3] == strconv.Itoa(orderedReviveQueue)
}

// Format returns the receipt as RocketMQ's property POP_CK. Clients take that apart and put
// it together themselves, so its form is fixed:
//
//	<start offset> <pop time> <invisible time> <revive queue> <kind> <broker name> <queue id> <offset>
//
// The kind is 0 for the topic, and 1 or 2 for the group's retry topic.
func (r Receipt) Format(brokerName string, ordered bool) string {
	kind := 0
	if r.Retry {
		kind = 1
	}
	return fmt.Sprintf("%d %d %d %d %d %s %d %d", r.Offset, r.PopMillis, r.InvisibleMillis, ReviveQueue(ordered), kind, brokerName, r.QueueID, r.Offset)
}

// ParseReceipt reads what Format returns. It ignores any further field, such as the log
// offset that gRPC adds.
func ParseReceipt(text string) (Receipt, error) {
	parts := strings.SplitN(text, " ", 9)
	valid := len(parts) >= 8
	number := func(i int, limit int64) int64 {
		if !valid {
			return 0
		}
		n, err := strconv.ParseInt(parts[i], 10, 64)
		valid = err == nil && 0 <= n && n <= limit
		return n
	}
	r := Receipt{
		PopMillis: number(1, math.MaxInt64), InvisibleMillis: number(2, math.MaxInt64), Retry: number(4, 2) != 0,
		QueueID: int(number(6, math.MaxInt32)), Offset: number(7, math.MaxInt64),
	}
	if !valid {
		return Receipt{}, fault.New(ErrBadReceipt, "%.80q is not a receipt handle; pass the one that came with the message, unchanged", text)
	}
	return r, nil
}
