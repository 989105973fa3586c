package s3

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/notify"
	"github.com/silo/silo/internal/store/backup"
)

const (
	maxClaimBytes = 4 << 10
	// watchReads is how often a newcomer reads a lease before it takes it over. It counts reads
	// and not time, so that an outage of the server is not held against the holder.
	watchReads = 20
)

// claim is the content of the object backup.LockName.
type claim struct {
	ID       string `json:"id"` // random, for each call of Lock
	Host     string `json:"host"`
	PID      int    `json:"pid"`
	Writes   int64  `json:"writes"` // gives each renewal a new ETag
	Released bool   `json:"released,omitempty"`
}

// parseClaim takes a damaged object for the claim of an unknown holder, which expires like any other.
func parseClaim(data []byte) claim {
	var c claim
	if json.Unmarshal(data, &c) != nil {
		return claim{}
	}
	return c
}

func (c claim) holder() string { return fmt.Sprintf("process %d on host %q", c.PID, c.Host) }

// lease is the right to change a backup. No two machines' clocks are compared: the holder
// keeps rewriting its claim, and a newcomer watches whether the claim changes.
type lease struct {
	bucket *Bucket
	// renewed is when the last successful write was sent, so no newcomer saw it earlier.
	// It is nil once the lease is lost.
	renewed atomic.Pointer[time.Time]

	turn  *semaphore.Weighted // guards the rest, and is held during requests
	claim claim
	etag  string // empty if a write failed, and may or may not have taken effect
	lost  error
}

// Lock implements backup.Storage. It waits for the lease of a dead backup to expire.
func (b *Bucket) Lock(ctx context.Context) (func() error, error) {
	host, _ := os.Hostname() // only for messages
	l := &lease{bucket: b, turn: semaphore.NewWeighted(1), claim: claim{ID: rand.Text(), Host: host, PID: os.Getpid()}}
	if err := l.take(ctx); err != nil {
		return nil, err
	}
	if err := l.checkConditions(ctx); err != nil {
		_ = l.release() // or else it expires
		return nil, err
	}
	b.lease.Store(l)
	renewing, stop := context.WithCancel(context.WithoutCancel(ctx))
	var renewer sync.WaitGroup
	renewer.Go(func() { l.keep(renewing) })
	return sync.OnceValue(func() error {
		stop()
		renewer.Wait()
		defer b.lease.CompareAndSwap(l, nil)
		return l.release()
	}), nil
}

func (l *lease) take(ctx context.Context) error {
	b := l.bucket
	seen, err := l.watch(ctx)
	if err != nil {
		return err
	}
	return b.retry(ctx, "write", backup.LockName, func() error {
		if l.claim.Writes > 0 { // an attempt has failed
			found, err := b.read(ctx, backup.LockName, maxClaimBytes)
			if err != nil {
				return err
			}
			if c := parseClaim(found.data); c.ID != l.claim.ID && !free(found) && !bytes.Equal(found.data, seen.data) {
				return final{l.busy(c)}
			}
			seen = found
		}
		return l.write(ctx, seen.etag)
	})
}

func free(lock version) bool { return lock.etag == "" || parseClaim(lock.data).Released }

// watch returns the lock object once it is free or has expired. It fails if its holder is alive.
func (l *lease) watch(ctx context.Context) (version, error) {
	b := l.bucket
	var first, found version
	for reads := 0; ; reads++ {
		err := b.retry(ctx, "read", backup.LockName, func() (err error) {
			found, err = b.read(ctx, backup.LockName, maxClaimBytes)
			return err
		})
		switch {
		case err != nil || free(found):
			return found, err
		case reads == 0:
			first = found
			b.logger.Info("waiting to see whether another backup is still running", "destination", b.String(), "holder", parseClaim(found.data).holder(), "limit", b.timing.expiry)
		case !bytes.Equal(found.data, first.data):
			return found, l.busy(parseClaim(found.data))
		case reads == watchReads:
			return found, nil
		}
		notify.Sleep(ctx, b.timing.expiry/watchReads)
	}
}

func (l *lease) busy(other claim) error {
	return fault.New(fault.ErrLocked, "another backup, %s, is writing to %s; wait for it to end, or name another destination", other.holder(), l.bucket)
}

// checkConditions makes two writes that must fail, since some servers ignore the conditions.
// They repeat the claim, so that the lease can still be released if one succeeds.
func (l *lease) checkConditions(ctx context.Context) error {
	b := l.bucket
	data, err := json.Marshal(l.claim)
	if err != nil {
		return err
	}
	return b.retry(ctx, "write", backup.LockName, func() error {
		for _, wrong := range []string{"", "00000000000000000000000000000000"} {
			if _, err := b.replace(ctx, backup.LockName, wrong, data); err == nil {
				return b.unconditional("ignores")
			} else if !errors.Is(err, errChanged) {
				return err
			}
		}
		return nil
	})
}

// keep renews the lease until ctx ends or the lease is lost. A failed renewal is not reported
// here: the next write has to renew the lease itself, and reports why it can't.
func (l *lease) keep(ctx context.Context) {
	timing := l.bucket.timing
	for ctx.Err() == nil && l.renewed.Load() != nil {
		notify.Sleep(ctx, timing.renewal)
		// A stalled request must leave time for another before the lease expires.
		bounded, cancel := context.WithTimeout(ctx, timing.renewal)
		for n := 0; n < maxAttempts && bounded.Err() == nil && l.renew(bounded, 0) != nil; n++ {
			notify.Sleep(bounded, timing.firstPause)
		}
		cancel()
	}
}

// confirm returns nil if nobody can have taken the lease over. After an outage,
// or a pause of this process, only a renewal can show that.
func (l *lease) confirm(ctx context.Context) error {
	trusted := l.bucket.timing.expiry / 2 // the other half is for the caller's request
	if l.renewedWithin(trusted) {
		return nil
	}
	return l.renew(ctx, trusted)
}

func (l *lease) renewedWithin(d time.Duration) bool {
	at := l.renewed.Load()
	// The monotonic clock stops while the machine is suspended, and the wall clock can be set back.
	return at != nil && max(time.Since(*at), time.Since(at.Round(0))) < d
}

// renew makes one attempt to renew the lease, unless that was done within the given time.
func (l *lease) renew(ctx context.Context, within time.Duration) error {
	if err := l.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer l.turn.Release(1)
	if l.renewedWithin(within) {
		return nil
	}
	return l.rewrite(ctx)
}

// release marks the claim as released. Deleting it could remove the claim of
// a successor, because few servers can make a delete conditional.
func (l *lease) release() error {
	b := l.bucket
	ctx, cancel := context.WithTimeoutCause(context.Background(), b.timing.expiry,
		fmt.Errorf("cannot release %s, since the server does not answer; the next backup will wait %v for it", b.path(backup.LockName), b.timing.expiry))
	defer cancel()
	if err := l.turn.Acquire(ctx, 1); err != nil {
		return context.Cause(ctx)
	}
	defer l.turn.Release(1)
	l.claim.Released = true
	err := b.retry(ctx, "write", backup.LockName, func() error { return l.rewrite(ctx) })
	if errors.Is(err, fault.ErrLocked) {
		return nil // nothing is left to release, and every write since the loss has failed
	}
	return err
}

// rewrite writes the claim again, if the object still holds it.
func (l *lease) rewrite(ctx context.Context) error {
	b := l.bucket
	if l.lost == nil && l.etag == "" {
		found, err := b.read(ctx, backup.LockName, maxClaimBytes)
		if err != nil {
			return err
		}
		switch c := parseClaim(found.data); c.ID {
		case l.claim.ID:
			l.etag = found.etag
		case "":
			l.lost = fault.New(fault.ErrLocked, "another program has removed or overwritten %s; start the backup again", b.path(backup.LockName))
		default:
			l.lost = fault.New(fault.ErrLocked, "another backup, %s, has taken over %s while this one was paused or cut off; only one backup may write to a destination", c.holder(), b)
		}
	}
	if l.lost != nil {
		l.renewed.Store(nil)
		return final{l.lost}
	}
	return l.write(ctx, l.etag)
}

func (l *lease) write(ctx context.Context, etag string) error {
	l.claim.Writes++
	data, err := json.Marshal(l.claim)
	if err != nil {
		return err
	}
	sent := time.Now()
	if l.etag, err = l.bucket.replace(ctx, backup.LockName, etag, data); err != nil {
		return err
	}
	l.renewed.Store(&sent)
	return nil
}
