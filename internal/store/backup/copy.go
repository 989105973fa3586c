package backup

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/recovery"
)

// maxRestarts bounds how often one catching up starts again because the source has changed under it.
const maxRestarts = 10

// catchUp copies the log to its end, and then the pending bundle.
func (r *run) catchUp(ctx context.Context) (err error) {
	defer r.observe()
	for range maxRestarts {
		err = r.tryCatchingUp(ctx, errors.Is(err, recovery.ErrShorter))
		if !errors.Is(err, recovery.ErrShorter) && !errors.Is(err, fault.ErrExpired) {
			break
		}
	}
	return err
}

func (r *run) tryCatchingUp(ctx context.Context, doubted bool) error {
	began := r.now()
	if err := r.dest.confirm(ctx); err != nil {
		return err
	}
	if err := r.source.Refresh(ctx); err != nil {
		return err
	}
	if err := r.align(ctx, doubted); err != nil {
		return err
	} else if err := r.dest.update(ctx, r.noteCut); err != nil {
		return err
	} else if r.report.Behind > 0 {
		r.pending = nil // it may be of a history that the source is about to replace
		return nil
	}
	r.report.SourceEnd = r.source.EstimateEnd()
	limit := r.source.Limit()
	if !r.Unconfirmed {
		limit = min(limit, r.source.Confirmed())
	}
	confirmed := limit
	if mark, known := r.source.Mark(); known && r.unhurried {
		// Copying past the mark takes a sync, which slows the broker down. That is done only for
		// records that were already there in the last round.
		limit = min(limit, max(mark, r.seenEnd))
	}
	if err := r.copyLog(ctx, limit); err != nil {
		return err
	}
	g := r.dest.current()
	end, last := g.End, g.Anchor
	if limit < r.source.Limit() {
		var err error
		if end, last, err = r.findEnd(ctx, g); err != nil {
			return err
		}
	}
	if synced := r.source.SyncedTime(); end == g.End && synced > g.EndTime && synced != r.sought {
		// RocketMQ has a newer record, and if it is not after the backup's end, it is before it.
		r.sought = synced
		return recovery.ErrShorter
	}
	r.seenEnd, r.report.SourceEnd, r.report.Unconfirmed = end, end, 0
	if end > confirmed {
		r.report.Unconfirmed = end - g.End
	}
	r.noteEnd(g.End, sighting{end: end, time: began})
	if r.pending == nil {
		return nil
	}
	if r.pending.end == unknownEnd {
		// The bundle's files were read before this end was found, so no offset in them is past it.
		r.pending.end, r.pending.last = end, last
	} else if still, err := r.sourceHas(r.pending.last); err != nil || !still {
		r.pending = nil // the log that it has waited for was cut off
		return err
	}
	if r.pending.end > g.End {
		return nil
	}
	return r.storeBundle(ctx)
}

func (r *run) noteCut(g *Generation) {
	if g.Cut = 0; r.report.Behind > 0 {
		g.Cut = g.End - r.report.Behind
	}
}

// A sighting says that the source's log had not passed an offset at a time.
type sighting struct {
	end  int64
	time time.Time
}

// noteEnd advances CaughtUp. A follower of a busy broker may never have the source's newest end,
// so it also remembers one earlier sighting until it has copied that far, or the log is cut.
func (r *run) noteEnd(copied int64, now sighting) {
	if copied >= now.end || now.end < r.awaited.end || r.awaited.time.IsZero() {
		r.awaited = now
	}
	if copied >= r.awaited.end {
		r.report.CaughtUp, r.awaited = r.awaited.time, now
	}
}

// findEnd returns the end of the source's log, of which g has a part, and the last record.
func (r *run) findEnd(ctx context.Context, g Generation) (end int64, last Anchor, err error) {
	end, last = g.End, g.Anchor
	for storeTime := g.EndTime; end < r.source.Limit(); end = g.segmentEnd(end) {
		stop, err := r.source.Scan(ctx, end, storeTime, func(next record.Record) bool {
			end, last, storeTime = end+int64(len(next)), anchorOf(next, end), next.StoreTime()
			return true
		})
		if err != nil || stop != recovery.Closed {
			return end, last, err
		}
	}
	return end, last, nil
}

// A long copy is committed in steps, so that an interrupted one need not start again.
const (
	piecesPerCommit = 128
	commitInterval  = 5 * time.Second
)

// copyLog copies the source's log up to its end, or to limit.
func (r *run) copyLog(ctx context.Context, limit int64) error {
	c := &cutter{source: r.source, pieceBytes: r.PieceBytes, limit: limit, Generation: r.dest.current()}
	first, progress := c.End, r.Progress.of("copying the log")
	for !c.done {
		var sourceErr error
		from, began := c.End, time.Now()
		group, failed := errgroup.WithContext(ctx)
		for n := 0; n < piecesPerCommit && time.Since(began) < commitInterval && !c.done && sourceErr == nil; n++ {
			var p piece
			var data []byte
			p, data, sourceErr = c.next(failed, <-r.free)
			group.Go(func() error {
				defer func() { r.free <- data }()
				if len(data) == 0 {
					return nil
				}
				return r.dest.Put(failed, p.name(), data)
			})
			progress(c.End-first, max(r.report.SourceEnd, c.End)-first)
		}
		if err := group.Wait(); err != nil {
			return err
		}
		if err := r.dest.update(ctx, c.extend); err != nil {
			return err
		}
		r.report.Copied += c.End - from
		r.observe()
		if sourceErr != nil {
			return sourceErr
		}
	}
	return nil
}
