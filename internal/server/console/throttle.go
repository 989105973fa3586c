package console

import (
	"context"
	"hash/crc32"
	"net/netip"
	"sync"
	"time"

	"github.com/silo/silo/internal/fault"
)

const (
	freeFailures = 3                      // from one address, before its attempts are slowed
	pauseStep    = 250 * time.Millisecond // that each further failure adds to the pause
	maxPause     = 2 * time.Second
	forgetTime   = time.Minute // without a failure
)

// throttle slows the guessing of passwords. It locks no account, since anybody could then lock
// an operator out. Addresses share a fixed number of slots, which bounds its memory.
type throttle struct {
	mu    sync.Mutex
	slots [256]struct {
		failures int
		next     time.Time // before which no password is checked
	}
}

// try calls check once the pause after the address's last failure is over. A right password
// waits too, because a guesser would otherwise know a wrong one by the wait alone.
func (t *throttle) try(ctx context.Context, from netip.Addr, check func() error) error {
	giveUp := time.Now().Add(queueTime)
	for {
		pause, err := t.tryNow(from, check)
		if pause <= 0 {
			return err
		}
		if time.Until(giveUp) < pause {
			return fault.New(errThrottled, "too many sign-ins from this address have failed; try again in a few seconds")
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// tryNow calls check, or returns how long to wait. It holds the lock meanwhile, so parallel guesses gain nothing.
func (t *throttle) tryNow(from netip.Addr, check func() error) (time.Duration, error) {
	network := from.AsSlice()
	network = network[:min(len(network), 8)] // an IPv6 host can choose the rest freely
	t.mu.Lock()
	defer t.mu.Unlock()
	slot := &t.slots[crc32.ChecksumIEEE(network)%uint32(len(t.slots))]
	if pause := time.Until(slot.next); pause > 0 {
		return pause, nil
	} else if pause < -forgetTime {
		slot.failures = 0
	}
	err := check()
	if err != nil {
		slot.failures++
		slot.next = time.Now().Add(min(time.Duration(max(slot.failures-freeFailures, 0))*pauseStep, maxPause))
	}
	return 0, err
}
