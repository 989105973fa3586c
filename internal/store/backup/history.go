package backup

import (
	"context"
	"slices"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/recovery"
)

// This file decides how the source's log relates to the backup's. Whatever the source has
// been through, the backup keeps the bytes that it has, and never joins two histories.

// align leaves a newest generation that the source's log continues, unless it sets
// r.report.Behind. If doubted is set, an intact anchor proves nothing.
func (r *run) align(ctx context.Context, doubted bool) error {
	r.report.Behind = 0
	start, segmentBytes := r.source.Start(), r.source.Log().Size
	fresh := Generation{Number: 1, Cause: First, SegmentBytes: segmentBytes, Start: start, End: start, Branch: start}
	if len(r.dest.manifest()) == 0 {
		return r.begin(ctx, fresh)
	}
	g := r.dest.current()
	if g.Anchor.Size == 0 && (start <= g.End || !g.Finished()) { // nothing has been copied, and nothing missed
		return r.dest.update(ctx, func(g *Generation) {
			g.SegmentBytes, g.Start, g.End, g.Branch = segmentBytes, start, start, start
		})
	}
	if segmentBytes != g.SegmentBytes && g.Anchor.Size > 0 {
		return r.otherStore()
	}
	if start >= g.End {
		fresh.Number, fresh.Cause, fresh.PreviousEnd = g.Number+1, Expired, g.End
		return r.beginAfterGap(ctx, g, fresh)
	}
	limit, err := r.firstUncovered(g)
	if err != nil {
		return err
	}
	if anchored, err := r.sourceEndsLike(g); err != nil || anchored && !doubted && limit == g.End {
		return err
	}
	return r.compare(ctx, limit)
}

func (r *run) otherStore() error {
	return fault.Invalid("%s is the backup of another store: its log has nothing in common with that of %s; check both paths, and give a store that was replaced a new destination",
		r.dest, r.dir.Path)
}

// begin adds a generation.
func (r *run) begin(ctx context.Context, g Generation) error {
	r.pending = nil
	return r.dest.commit(ctx, func(m manifest) manifest {
		if len(m) > 0 {
			m[len(m)-1].Replaced, m[len(m)-1].Trail = r.now().UnixMilli(), nil
		}
		return append(m, g)
	})
}

// beginAfterGap begins a generation that shares nothing with the last: no byte is left that
// could show that they are one history.
func (r *run) beginAfterGap(ctx context.Context, last, next Generation) error {
	var older bool
	if _, err := r.source.Scan(ctx, next.Start, 0, func(first record.Record) bool {
		older = !first.IsCover() && first.StoreTime() < last.EndTime
		return false
	}); err != nil {
		return err
	} else if older {
		return r.otherStore()
	}
	return r.begin(ctx, next)
}

// firstUncovered returns the first offset at which the backup has a cover and the source has
// got its true record back, or else the generation's end.
func (r *run) firstUncovered(g Generation) (int64, error) {
	for _, offset := range g.Covers {
		if offset < max(g.Start, r.source.Start()) {
			continue
		}
		var uncovered bool
		if err := r.source.RecordAt(offset, func(found record.Record) { uncovered = !found.IsCover() }); err != nil || uncovered {
			return offset, err
		}
	}
	return g.End, nil
}

// compare aligns a source whose log may differ from the backup's before the end, and does so from limit on.
func (r *run) compare(ctx context.Context, limit int64) error {
	r.history.Lock()
	defer r.history.Unlock()
	g := r.dest.current()
	log, err := openLog(ctx, r.dest, g)
	if err != nil {
		return err
	}
	end, err := r.endOfOldRecords(ctx, log)
	if err != nil {
		return err
	}
	met, forked, err := r.meet(ctx, log, min(limit, end))
	switch {
	case err != nil:
		return err
	case forked:
		return r.branch(ctx, g, met)
	case met.offset == g.End:
		return r.dest.update(ctx, func(g *Generation) { g.Anchor, g.Trail = met.anchor, met.trail })
	}
	covers, stop, err := r.skipCovers(ctx, met, g.End)
	switch bridge := covers.offset - g.End; {
	case err != nil:
		return err
	case bridge == 0 || bridge >= record.MinSize || bridge > 0 && stop == recovery.Closed:
		if g.Cut > 0 && met.offset <= g.Cut && covers.anchor.Offset >= met.offset { // they cover what was written after a cut
			return r.branch(ctx, g, met)
		}
		return r.bridge(ctx, g, covers, stop == recovery.Closed)
	case !met.found() && limit == g.End:
		return r.otherStore()
	case stop == recovery.Ended:
		// Until the source writes something else there, the backup simply has more of its log.
		r.report.Behind = g.End - covers.offset
		return nil
	}
	return r.branch(ctx, g, met)
}

// bridge continues a generation whose last records a repair has covered at the source. The
// backup keeps those records, and covers only what it never had.
func (r *run) bridge(ctx context.Context, g Generation, covers meeting, closed bool) error {
	p := piece{Span: record.Span{From: g.End, To: covers.offset}, generation: g.Number, time: g.EndTime, before: g.EndSum, after: g.EndSum}
	whole, err := r.sourceHas(anchorOf(r.blankAt(g.End), g.End)) // no record came after the backup's last
	if err != nil {
		return err
	}
	if size := p.To - p.From; size > 0 {
		var data []byte
		if closed && covers.offset%g.SegmentBytes == 0 {
			// A blank alone would hide that records may be lost here, and a restore would forget their queue offsets.
			if sealed := record.MinSize + record.SealSize; !whole && size >= int64(sealed+record.BlankSize) {
				data = record.Cover(sealed, g.End, g.EndTime)
			}
			data = record.AppendBlank(data, size-int64(len(data)))
		} else {
			data = record.Cover(int(size), g.End, g.EndTime)
		}
		p.after = sum(p.before, data)
		if err := r.dest.Put(ctx, p.name(), data); err != nil {
			return err
		}
	}
	return r.dest.update(ctx, func(g *Generation) {
		g.End, g.EndSum, g.Anchor, g.Trail = p.To, p.after, covers.anchor, covers.trail
		if p.From < p.To && !whole && len(g.Covers) < maxCovers {
			g.Covers = append(slices.Clip(g.Covers), p.From)
		}
	})
}

// branch begins a generation that shares the log up to a meeting.
func (r *run) branch(ctx context.Context, g Generation, met meeting) error {
	if !met.found() { // the source has got back the first records that both logs hold
		start := r.source.Start()
		return r.begin(ctx, Generation{Number: g.Number + 1, Cause: Changed, SegmentBytes: g.SegmentBytes, Start: start, End: start, Branch: start, PreviousEnd: g.End})
	}
	next := g.branchAt(met.offset)
	next.End, next.EndTime, next.EndSum = met.offset, met.time, sum(met.piece.before, met.head)
	next.Anchor, next.Trail = met.anchor, met.trail
	if head := met.piece; met.offset < head.To {
		head.To, head.generation, head.time, head.after = next.End, next.Number, 0, next.EndSum
		for kept := range recordsOf(met.head) {
			head.time = max(head.time, kept.StoreTime())
		}
		if err := r.dest.Put(ctx, head.name(), met.head); err != nil {
			return err
		}
	}
	return r.begin(ctx, next)
}
