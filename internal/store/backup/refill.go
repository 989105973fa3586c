package backup

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/silo/silo/internal/record"
)

// checkBackup makes sure that a bad newest bundle gets a successor. With Repair, it also finds
// every bad object, for the tidying to replace.
func (r *run) checkBackup(ctx context.Context) error {
	m := r.dest.manifest()
	if len(m) == 0 {
		return nil
	}
	if newest, found := m[len(m)-1].newestBundle(); found {
		b, err := newest.fetch(ctx, r.dest)
		if err == nil {
			r.sources, r.deleted = b.sources(), b.state.Deleted
		} else if isDamage(err) {
			r.Logger.Warn("the newest bundle is missing or damaged, and a new one is made", "bundle", locate(r.dest, newest.name()))
			err = r.dest.update(ctx, func(g *Generation) { g.Digest = "" })
		}
		if err != nil {
			return err
		}
	}
	if !r.Repair {
		return nil
	}
	c := newChecker(r.dest, r.Progress)
	err := c.check(ctx, m)
	r.bad = c.bad()
	return err
}

// repair refills the holes of every generation, counting the bad pieces as holes. It returns
// the bad objects that can go. If a hole stays, so do the bad pieces, since `silo dump` can
// still read most of their records.
func (t *tidier) repair(ctx context.Context, m manifest, bad map[string]bool) (spare []string, err error) {
	t.pieces = slices.DeleteFunc(t.pieces, func(p piece) bool { return bad[p.name()] })
	for _, g := range m {
		err = errors.Join(err, t.refill(ctx, g))
	}
	for name := range bad {
		rewritten := slices.ContainsFunc(t.pieces, func(p piece) bool { return p.name() == name })
		if !rewritten && (err == nil || path.Dir(name) == bundleFolder) {
			spare = append(spare, name)
		}
	}
	return spare, err
}

// refill copies a generation's holes from the source again.
func (t *tidier) refill(ctx context.Context, g Generation) error {
	var errs []error
	for _, hole := range chainOf(g, t.pieces).holes {
		// A piece of another history must never be stored, so the first pass only compares.
		same, err := t.recopy(ctx, g, hole, func(piece, []byte) error { return nil })
		if same {
			same, err = t.recopy(ctx, g, hole, func(p piece, data []byte) error {
				if err := t.dest.Put(ctx, p.name(), data); err != nil {
					return err
				}
				t.pieces, t.refilled = append(t.pieces, p), t.refilled+p.To-p.From
				return nil
			})
			sortPieces(t.pieces)
		}
		if !same {
			errs = append(errs, err, lostError(t.dest, g, hole.Span))
		}
	}
	return errors.Join(errs...)
}

// recopy cuts the source's bytes for a hole into pieces, and reports whether they fit it.
func (t *tidier) recopy(ctx context.Context, g Generation, hole piece, use func(piece, []byte) error) (same bool, err error) {
	if hole.From < t.source.Start() || g.SegmentBytes != t.source.Log().Size {
		return false, nil
	}
	g.End, g.EndTime, g.EndSum = hole.From, 0, hole.before
	c := &cutter{source: t.source, pieceBytes: t.pieceBytes, limit: hole.To, Generation: g}
	var p piece
	var data []byte
	for !c.done {
		if p, data, err = c.next(ctx, data); err != nil {
			return false, context.Cause(ctx) // whatever the source has there, it is not the same
		} else if len(data) == 0 {
			break
		}
		if err := use(p, data); err != nil {
			return false, err
		}
	}
	return c.End == hole.To && c.EndSum == hole.after, nil
}

func lostError(storage Storage, g Generation, lost record.Span) error {
	damage := holeError(storage, piece{Span: lost})
	damage.Cure = fmt.Sprintf("the store can't supply the log from there to %d again, so generation %d can be restored only with --skip-damaged; back up to a new destination", lost.To, g.Number)
	return damage
}
