// Package retention decides which of the log's oldest segments are removed, and when.
package retention

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/commitlog"
	"github.com/silo/silo/internal/store/fetch"
	"github.com/silo/silo/internal/store/writer"
)

const (
	// Interval is how often the rule is to be applied.
	Interval = 10 * time.Second
	// A forced round removes this many segments at most.
	maxForced = 64
	// Removing a segment of this size is followed by this pause.
	pauseBytes, pause = 1 << 30, 100 * time.Millisecond
)

// Rule is silo.Retention, which documents it.
type Rule struct {
	MaxAge       time.Duration
	Hours        []int
	MaxBytes     int64
	EarlyPercent int
	ForcePercent int
}

// Validate returns an error if a field is out of range.
func (r Rule) Validate() error {
	switch {
	case r.MaxAge < 0 || r.MaxBytes < 0:
		return fault.Invalid("Retention's MaxAge and MaxBytes can't be negative")
	case slices.ContainsFunc(r.Hours, func(hour int) bool { return hour < 0 || hour > 23 }):
		return fault.Invalid("Retention.Hours is %v; each must be from 0 to 23", r.Hours)
	case min(r.EarlyPercent, r.ForcePercent) < 0 || max(r.EarlyPercent, r.ForcePercent) > 100:
		return fault.Invalid("Retention's EarlyPercent and ForcePercent must be from 0 to 100")
	}
	return nil
}

// Service is the retention of one store.
type Service struct {
	fetcher    fetch.Fetcher
	dispatcher *writer.Dispatcher
	allow      Allow
	now        func() time.Time
	logger     *slog.Logger

	// Expired counts the bytes of log removed, and Forced those of them that
	// were removed only because the disk was full.
	Expired, Forced atomic.Int64

	running chan struct{} // held for a round
	newest  struct{ segment, time int64 }
	// readErr is the round's first failure to read a segment's time. The round
	// continues, since that segment may be the one that has to be removed.
	readErr error
}

// Allow returns the segment at which the log may be made to start: wanted, or an
// earlier one if a record before wanted is pinned.
type Allow func(ctx context.Context, wanted int64) (int64, error)

// New returns a service that does nothing until Apply is called.
func New(fetcher fetch.Fetcher, dispatcher *writer.Dispatcher, allow Allow, now func() time.Time, logger *slog.Logger) *Service {
	return &Service{fetcher: fetcher, dispatcher: dispatcher, allow: allow, now: now, logger: logger, running: make(chan struct{}, 1)}
}

// Apply removes what a rule selects, after finishing any removal that was interrupted.
// It returns how many bytes of log were removed.
func (s *Service) Apply(ctx context.Context, rule Rule) (int64, error) {
	select {
	case s.running <- struct{}{}:
		defer func() { <-s.running }()
	case <-s.fetcher.Closed:
		return 0, fault.ErrClosed
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	}
	before := s.fetcher.Log.Start()
	s.readErr = nil
	err := s.apply(ctx, rule)
	return s.fetcher.Log.Start() - before, errors.Join(err, s.readErr)
}

// Close finishes a removal that was interrupted. No round runs after it.
func (s *Service) Close() error {
	s.running <- struct{}{}
	return s.sweep(context.Background())
}

func (s *Service) apply(ctx context.Context, rule Rule) error {
	log := s.fetcher.Log
	size := log.Segments.Size
	if err := s.sweep(ctx); err != nil || rule.MaxAge == 0 && rule.MaxBytes == 0 && rule.ForcePercent == 0 {
		return err
	}
	start, limit := log.Start(), s.dispatcher.Expirable()
	for rule.MaxBytes > 0 && start < limit && log.End()-start > rule.MaxBytes {
		start += size
	}
	// A disk that can't be measured does not block the other rules.
	early, spaceErr := s.fullerThan(rule.EarlyPercent)
	var err error
	if rule.MaxAge > 0 && (len(rule.Hours) == 0 || slices.Contains(rule.Hours, s.now().Hour()) || early) {
		if start, err = s.firstUnexpired(ctx, start, limit, s.now().Add(-rule.MaxAge).UnixMilli()); err != nil {
			return err
		}
	}
	if start, err = s.allow(ctx, start); err != nil {
		return err
	}
	if err := s.expire(ctx, start, false); err != nil {
		return err
	}
	if spaceErr != nil {
		return spaceErr
	}
	return s.force(ctx, limit, rule.ForcePercent)
}

// force removes segments before limit while the disk is too full, as long as that frees space.
func (s *Service) force(ctx context.Context, limit int64, percent int) error {
	log := s.fetcher.Log
	for n := 0; n < maxForced && log.Start() < limit; n++ {
		if full, err := s.fullerThan(percent); !full {
			return err
		}
		// The pins come before the measurement, because a service may append to move its pin.
		start, err := s.allow(ctx, log.Start()+log.Segments.Size)
		if err != nil || start == log.Start() {
			return err
		}
		oldest, err := log.Segments.Locate(log.Start())
		if err != nil {
			return err
		}
		dir := filepath.Dir(oldest)
		before, err := log.Segments.FS.Space(dir)
		if err != nil {
			return err
		}
		if err := s.expire(ctx, start, true); err != nil {
			return err
		}
		if after, err := log.Segments.FS.Space(dir); err != nil {
			return err
		} else if after.Used >= before.Used {
			s.logger.Warn("deleting a segment has freed no space, so no more are deleted in this round; a snapshot, a link or a reader may hold it, or the disk is filling just as fast", "dir", dir)
			break
		}
	}
	return nil
}

func (s *Service) fullerThan(percent int) (bool, error) {
	if percent == 0 {
		return false, nil
	}
	space, err := s.fetcher.Log.Segments.Space()
	return err == nil && space.Percent() > percent, err
}

func (s *Service) expire(ctx context.Context, start int64, forced bool) error {
	bytes := start - s.fetcher.Log.Start()
	if bytes == 0 {
		return nil
	}
	if err := s.dispatcher.Expire(start); err != nil {
		return err
	}
	s.Expired.Add(bytes)
	if forced {
		s.Forced.Add(bytes)
		s.logger.Warn("the disk is nearly full, so the oldest messages are deleted early", "bytes", bytes, "logStart", start)
	} else {
		s.logger.Info("messages have expired", "bytes", bytes, "logStart", start)
	}
	return s.sweep(ctx)
}

func (s *Service) sweep(ctx context.Context) error {
	return s.dispatcher.Sweep(ctx, pause*time.Duration(s.fetcher.Log.Segments.Size)/pauseBytes, s.fetcher.Closed)
}

// firstUnexpired returns the first segment in [start, limit) that has a record stored
// after cutoff, or limit.
func (s *Service) firstUnexpired(ctx context.Context, start, limit, cutoff int64) (int64, error) {
	size := s.fetcher.Log.Segments.Size
	for ; start < limit && ctx.Err() == nil; start += size {
		// The next segment's first record is cheap to find, and is usually enough to decide.
		if s.startsBy(start+size, cutoff) {
			continue
		}
		if !s.startsBy(start, cutoff) {
			return start, nil
		}
		// If its last record can't be read, the segment expires once the next segment is old too.
		if newest, err := s.newestIn(start); err != nil || newest > cutoff {
			s.keepReadError(err)
			return start, nil
		}
	}
	return start, context.Cause(ctx)
}

// startsBy reports whether a segment's first record was stored by cutoff. A
// damaged or unreadable one has no time, so a later segment's is used instead.
func (s *Service) startsBy(start, cutoff int64) bool {
	log := s.fetcher.Log
	reader := log.Reader()
	defer reader.Release()
	for ; start < log.End(); start += log.Segments.Size {
		first, err := reader.Read(start, 0)
		if err == nil {
			return first.StoreTime() <= cutoff
		}
		s.keepReadError(err)
	}
	return false
}

// keepReadError keeps an I/O error for the end of the round. Damage is
// left for readers to report.
func (s *Service) keepReadError(err error) {
	if _, damaged := errors.AsType[*fault.Corruption](err); s.readErr == nil && !damaged && !errors.Is(err, commitlog.ErrNoRecord) {
		s.readErr = err
	}
}

// newestIn returns the store time of a segment's last record. The queues show
// where to look, which saves reading the whole segment.
func (s *Service) newestIn(start int64) (int64, error) {
	log := s.fetcher.Log
	if s.newest.segment == start && s.newest.time != 0 {
		return s.newest.time, nil
	}
	cut, err := s.fetcher.Queues.CutAt(start + log.Segments.Size)
	if err != nil {
		return 0, err
	}
	var newest int64
	_, err = log.Scan(new(commitlog.Scanner), max(cut.Last, start), start+log.Segments.Size, func(r record.Record) bool {
		newest = max(newest, r.StoreTime())
		return true
	})
	if err == nil {
		s.newest.segment, s.newest.time = start, newest
	}
	return newest, err
}
