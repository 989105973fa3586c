package backup

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/notify"
	"github.com/silo/silo/internal/store/recovery"
)

// DefaultInterval is the time between two copies of the log's end.
const DefaultInterval = time.Second

const (
	// A bundle is made every so many intervals, and making them takes at most a fiftieth of the time.
	intervalsPerBundle = 5
	bundlePauseFactor  = 50
	tidyInterval       = 10 * time.Minute
	maxRetryPause      = 30 * time.Second
	// deletionTime is more than it takes to delete a store.
	deletionTime = 5 * time.Minute
	// stopTimeout bounds the last copy, after the context has ended.
	stopTimeout = 10 * time.Second
)

// Follow is like Run, but then goes on copying at an interval until ctx ends, and copies once more
// before it returns. After the first copy has succeeded, it logs errors and tries again, unless
// the destination has become wrong or another backup has taken it.
func Follow(ctx context.Context, source recovery.Settings, storage Storage, interval time.Duration, options Options) (Report, error) {
	if interval < 0 {
		return Report{}, fault.Invalid("the interval of a backup can't be negative")
	}
	return withRun(ctx, source, storage, options, func(r *run, ctx context.Context) error {
		// The report shows that the copy has caught up before the first run ends, and a stop is clean from then on.
		if err := r.once(ctx); err != nil && (ctx.Err() == nil || r.report.CaughtUp.IsZero() && r.report.Behind == 0) {
			return err
		}
		r.Progress, r.patience = nil, deletionTime
		f := &follower{run: r, interval: cmp.Or(interval, DefaultInterval), nextTidy: time.Now().Add(tidyInterval)}
		if err := f.follow(ctx); err != nil {
			return err
		}
		last, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTimeout)
		defer cancel()
		r.pending = nil
		if err := r.catchUp(last); err != nil {
			return err
		}
		return r.finish(last)
	})
}

type follower struct {
	*run
	interval             time.Duration
	nextBundle, nextTidy time.Time
	tidied               chan tidied // nil unless a tidying is under way
}

// follow returns nil when ctx ends.
func (f *follower) follow(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	f.unhurried = true
	defer func() {
		f.unhurried = false
		cancel()
		if f.tidied != nil {
			_ = f.account(<-f.tidied) // it was interrupted
		}
	}()
	for pause := f.interval; notify.Sleep(ctx, pause); {
		began := time.Now()
		err := errors.Join(f.step(ctx), f.tidyMeanwhile(ctx))
		switch {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, fault.ErrInvalid) || errors.Is(err, fault.ErrLocked):
			return err
		case err == nil && f.report.Behind == 0:
			pause = max(f.interval-time.Since(began), f.interval/10)
			continue
		}
		pause = min(2*max(pause, f.interval), max(maxRetryPause, f.interval))
		if err != nil {
			f.report.Failures++
			f.observe()
			f.Logger.Error("the backup has failed, and is tried again", "in", pause, "error", err)
		}
	}
	return nil
}

func (f *follower) step(ctx context.Context) error {
	var bundleErr error
	if began := time.Now(); f.pending == nil && f.report.Behind == 0 && !began.Before(f.nextBundle) {
		broken, err := f.makeBundle(ctx)
		bundleErr = errors.Join(broken, err) // the log is copied all the same
		f.nextBundle = began.Add(max(intervalsPerBundle*f.interval, bundlePauseFactor*time.Since(began)))
	}
	err := f.catchUp(ctx)
	if err != nil {
		f.pending = nil // it would be stale by the time that it can be stored
	} else if f.report.Unconfirmed > 0 && f.source.Running() && f.now().Sub(f.report.CaughtUp) > maxRetryPause+f.interval {
		err = f.unconfirmedError()
	}
	return errors.Join(err, bundleErr)
}

// tidyMeanwhile tidies on a goroutine of its own, because that can take many requests.
func (f *follower) tidyMeanwhile(ctx context.Context) error {
	select {
	case result := <-f.tidied:
		f.tidied, f.nextTidy = nil, time.Now().Add(tidyInterval)
		return f.account(result)
	default:
	}
	if f.tidied == nil && (!time.Now().Before(f.nextTidy) || f.expiryIsDue()) {
		done := make(chan tidied, 1)
		f.tidied = done
		go func() { done <- f.tidy(ctx) }()
	}
	return nil
}
