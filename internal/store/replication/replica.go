package replication

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/store/commitlog"
	"github.com/silo/silo/internal/store/writer"
)

const (
	firstRetry = 20 * time.Millisecond
	lastRetry  = time.Second
)

// Replica copies a master's log until it is closed or gets a permanent error.
type Replica struct {
	Config
	master string

	stop    context.CancelFunc
	running sync.WaitGroup

	lastErr   lastError
	following atomic.Bool
	stopped   atomic.Bool
	speed     speedometer
	// When a frame last arrived, and when one was last confirmed, in Unix milliseconds.
	readMillis, wroteMillis atomic.Int64
	resent                  bool // resendLast has finished; only run's goroutine uses it
}

// permanentError is an error that retrying does not fix.
type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

func permanentf(format string, args ...any) error { return permanentError{fmt.Errorf(format, args...)} }

// StartReplica starts copying from the master at HOST:PORT. The dispatcher must be following.
func StartReplica(config Config, master string) *Replica {
	r := &Replica{Config: config, master: master}
	r.start(r.session, func() {})
	return r
}

func (r *Replica) start(session func(context.Context) error, stopped func()) {
	ctx, stop := context.WithCancel(context.Background())
	r.stop = stop
	r.running.Go(func() { r.run(ctx, session, stopped) })
}

// Close stops the replica, and waits until it appends nothing more.
func (r *Replica) Close() {
	r.stop()
	r.running.Wait()
}

// Status reports whether the replica is connected and agrees with its master, and
// whether it has stopped permanently. err is the reason why it is not following.
func (r *Replica) Status() (following, stopped bool, err error) {
	return r.following.Load(), r.stopped.Load(), r.lastErr.get()
}

// Upstream is a replica's traffic with its master.
type Upstream struct {
	Master         string
	BytesPerSecond int64
	// When a frame last arrived, and when one was last confirmed, in Unix milliseconds; or 0.
	ReadMillis, WroteMillis int64
}

// Upstream returns the replica's traffic with its master.
func (r *Replica) Upstream() Upstream {
	return Upstream{r.master, r.speed.bytesPerSecond(), r.readMillis.Load(), r.wroteMillis.Load()}
}

func (r *Replica) run(ctx context.Context, session func(context.Context) error, stopped func()) {
	for pause := firstRetry; ; pause = min(2*pause, lastRetry) {
		began := time.Now()
		err := session(ctx)
		r.following.Store(false)
		if ctx.Err() != nil {
			return
		} else if err == nil {
			continue
		}
		// Only a long session resets the pause, not a good start: a master whose log is
		// damaged starts every session well, and fails when it reaches the damage.
		if time.Since(began) > lastRetry {
			pause = firstRetry
		}
		if _, final := errors.AsType[permanentError](err); final || errors.Is(err, fault.ErrUnsupported) || errors.Is(err, fault.ErrEnded) {
			r.lastErr.set(fmt.Errorf("replication from %s has stopped: %w", r.master, err))
			r.stopped.Store(true)
			if _, cut := errors.AsType[*CutError](err); !cut {
				r.Logger.Error(r.lastErr.get().Error())
			}
			stopped()
			return
		}
		if r.lastErr.set(fmt.Errorf("can't copy from the master at %s: %w", r.master, err)) {
			r.Logger.Warn(r.lastErr.get().Error() + "; trying again")
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

// session copies over one connection, and returns the error that ended it. If it
// returns nil, the next session can start at once.
func (r *Replica) session(ctx context.Context) error {
	c := &copier{Replica: r, batch: writer.NewBatch()}
	defer c.batch.Release()
	if err := c.findStart(ctx); err != nil {
		return err
	}
	s, err := r.dial(ctx, c.received, frameBytes+headBytes)
	if err != nil {
		return err
	}
	defer s.close()

	next := s.head
	if c.toCompare != nil {
		// Confirm nothing until data arrives: RocketMQ 4 closes the connection if a
		// replica confirms an offset that the master lacks.
		next = func() (int64, int, error) { return s.first(c.received) }
	}
	offset, size, err := next()
	if err == nil && offset == c.received && size == 0 && c.toCompare != nil {
		return c.notSent(ctx)
	} else if err == nil && offset < c.received && c.toCompare != nil && !r.resent && !r.Dispatcher.Copied() {
		return c.resendLast(ctx)
	}
	for ; err == nil; offset, size, err = s.head() {
		if offset != c.received {
			return c.wrongOffset(offset)
		}
		if err := c.readFrame(ctx, s.in, size); err != nil {
			return err
		}
		c.noteFrame(headBytes + size)
		// Sync and confirm only once for all the frames that have already arrived.
		if !s.frameBuffered() {
			if err := c.confirm(ctx, s); err != nil {
				return err
			}
		}
	}
	return err
}

// noteFrame updates the replica's status after a frame.
func (c *copier) noteFrame(size int) {
	c.speed.add(size)
	c.readMillis.Store(time.Now().UnixMilli())
	if c.toCompare == nil && !c.following.Swap(true) {
		c.lastErr.set(nil)
		c.Logger.Info("following the master", "master", c.master, "from", c.done)
	}
}

// resendLast is for a replica that may have been seeded with a copy of the master's
// directory. A Silo master that has crashed or been promoted refuses any offset beyond
// what it has sent since. So resendLast makes the master send its last segment, up to
// the replica's last record. The next session can then compare that record.
func (c *copier) resendLast(ctx context.Context) error {
	s, err := c.dial(ctx, 0, frameBytes)
	if err != nil {
		return err
	}
	defer s.close()
	for !c.resent {
		offset, size, err := s.head()
		if err != nil {
			return err
		}
		if _, err := s.in.Discard(size); err != nil {
			return err
		}
		if err := s.report(0); err != nil { // keeps the connection alive, and confirms nothing
			return err
		}
		c.resent = size == 0 || offset+int64(size) >= c.received
	}
	return nil
}

// confirm reports to the master how much of the log is stored, as durably as the flush
// mode requires.
func (c *copier) confirm(ctx context.Context, s *stream) error {
	if err := c.waitDurable(ctx); err != nil {
		return err
	}
	c.wroteMillis.Store(time.Now().UnixMilli())
	return s.report(c.done)
}

func (r *Replica) waitDurable(ctx context.Context) error {
	if w := r.Dispatcher.Writer; w.Mode() == commitlog.Sync {
		return w.WaitSynced(ctx, w.Appended(), 0)
	}
	return nil
}

const recopyAdvice = "empty this replica's directory and start it again, and it will copy the master's whole log"

func (c *copier) expired(start int64) error {
	return permanentf("this replica ends at log offset %d, which has expired on the master (its log starts at %d or before); %s", c.Dispatcher.Tip().End, start, recopyAdvice)
}

var errDiverged = errors.New("this replica has diverged from its master")

func (c *copier) diverged(how string) error {
	cure := "promote it, or else save"
	if c.beforeCopy != nil { // under a controller
		cure = "save"
	}
	return permanentf("%w: %s. It may hold messages that the master lacks, so %s them with `silo dump`, %s", errDiverged, how, cure, recopyAdvice)
}

// wrongOffset returns the error for a frame whose offset is not the expected one.
func (c *copier) wrongOffset(offset int64) error {
	switch {
	case c.Dispatcher.Empty():
		return fmt.Errorf("its log no longer starts at offset %d", c.received)
	case offset > c.received:
		return c.expired(offset)
	}
	return c.diverged(fmt.Sprintf("it ends at log offset %d, and the master's log differs from offset %d on", c.Dispatcher.Tip().End, offset))
}

// notSent returns the error for a master that sends nothing for the replica's last record.
func (c *copier) notSent(ctx context.Context) error {
	last, err := c.lastSegment(ctx)
	if err != nil {
		return err
	} else if c.received < last {
		return c.expired(last)
	}
	return c.diverged(fmt.Sprintf("the master's log ends before its last record, at log offset %d", c.received))
}

func (r *Replica) sizeMismatch(offset int64) error {
	return permanentf("at log offset %d the master's segments do not line up with this replica's, which have %d bytes; give both the same mappedFileSizeCommitLog (SegmentBytes), %s",
		offset, r.Log.Segments.Size, recopyAdvice)
}
