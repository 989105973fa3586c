package backup

import (
	"bytes"
	"context"
	"slices"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/recovery"
)

// A meeting is the end of the last record that the source and the backup both have.
type meeting struct {
	offset, time int64
	anchor       Anchor // its Size is 0 if they have none
	trail        Trail
	piece        piece  // the one that has the record
	head         []byte // the piece's bytes up to offset
}

func (m meeting) found() bool { return m.anchor.Size > 0 }

// endOfOldRecords returns an offset past which the source has none of the backup's history. RocketMQ
// does not zero what it cuts off, so its files can still have the same bytes there.
func (r *run) endOfOldRecords(ctx context.Context, log *Log) (int64, error) {
	end, err := r.source.End(ctx)
	if err != nil || end <= r.source.Start() {
		return end, err
	}
	var latest int64
	for _, p := range log.chain.pieces {
		latest = max(latest, p.time)
	}
	newer, err := r.source.FirstAfter(r.source.Log().Floor(min(end, log.End)-1), latest)
	return min(end, newer), err
}

// A search goes back through both logs to a meeting. One common record proves nothing, as Trail
// explains, so it goes on to an older one. If the logs differ on the way, it starts again from there.
type search struct {
	met    meeting
	limit  int64 // the meeting must not be after it
	forked bool  // it has started again
	done   bool  // an older common record vouches for the meeting
}

// meet finds the meeting before limit. If there is none, its offset is the first that both logs could have.
func (r *run) meet(ctx context.Context, log *Log, limit int64) (met meeting, forked bool, err error) {
	none := meeting{offset: max(log.Start, r.source.Start())}
	pieces := log.chain.pieces[log.chain.find(none.offset):]
	pieces = slices.DeleteFunc(slices.Clone(pieces), func(p piece) bool { return p.From >= limit })
	if len(pieces) == 0 {
		return none, false, log.chain.checkWhole(r.dest, record.Span{From: none.offset, To: limit})
	}
	if foreign, err := r.beginsOtherwise(ctx, log, pieces[0], limit); err != nil || foreign {
		return none, false, err
	}
	s := search{limit: limit}
	for i := len(pieces) - 1; i >= 0 && !s.done; i-- {
		if err := log.chain.checkWhole(r.dest, record.Span{From: pieces[i].From, To: s.limit}); err != nil && !s.met.found() {
			return none, false, err
		}
		both, err := r.readBoth(ctx, log, pieces[i])
		if err == nil {
			err = r.searchIn(both, &s)
		}
		if err != nil {
			return none, false, err
		}
	}
	if !s.met.found() {
		return none, s.forked, nil
	}
	return s.met, s.forked, nil
}

func (r *run) searchIn(both pair, s *search) error {
	var trailFrom int
	for i := len(both.entries) - 1; i >= 0 && !s.done; i-- {
		switch e := both.entries[i]; {
		case !s.met.found():
			if both.isCommon(e, s.limit) {
				s.met = both.meetingAfter(e, s.limit)
			}
		case both.isCommon(e, s.limit) && e.record.StoreTime() < s.met.time:
			s.done, trailFrom = true, e.to
		case !both.same(e):
			if other, err := r.parts(both, e); err != nil {
				return err
			} else if other {
				*s = search{limit: both.From + int64(e.from), forked: true}
			}
		}
	}
	if to := min(int64(len(both.theirs)), s.met.offset-both.From); s.met.found() && int64(trailFrom) < to {
		s.met.trail = append(Trail{anchorOf(both.theirs[trailFrom:to], both.From+int64(trailFrom))}, s.met.trail...).trimmed()
	}
	return nil
}

// beginsOtherwise reports whether the source has other records in the whole first piece. Another
// store differs from its first record on, and must not cost a download of the whole backup.
func (r *run) beginsOtherwise(ctx context.Context, log *Log, first piece, limit int64) (foreign bool, err error) {
	both, err := r.readBoth(ctx, log, first)
	if err != nil || slices.ContainsFunc(both.entries, func(e entry) bool { return both.isCommon(e, limit) }) {
		return false, err
	}
	err = r.source.RecordAt(first.From, func(found record.Record) { foreign = !found.IsCover() })
	return foreign, err
}

// parts reports whether an entry that differs shows another history. Damage and covers do not.
func (r *run) parts(both pair, e entry) (other bool, err error) {
	if e.record != nil && e.record.IsCover() {
		return false, nil
	}
	offset, segments := both.From+int64(e.from), r.source.Log()
	other = bytes.HasPrefix(both.theirs[e.from:], record.AppendBlank(nil, segments.Floor(offset)+segments.Size-offset))
	err = r.source.RecordAt(offset, func(found record.Record) { other = !found.IsCover() })
	return other, err
}

// A pair is a piece of the backup, with the source's bytes at the same offsets.
type pair struct {
	piece
	ours, theirs []byte
	entries      []entry
}

// An entry is a range of a piece's bytes: a record, or else the blank.
type entry struct {
	from, to int
	record   record.Record
}

func (r *run) readBoth(ctx context.Context, log *Log, p piece) (pair, error) {
	ours, err := log.fetch(ctx, p)
	if err != nil {
		return pair{}, err
	}
	both := pair{piece: p, ours: ours, theirs: make([]byte, len(ours))}
	var at int
	for next := range recordsOf(ours) {
		both.entries = append(both.entries, entry{from: at, to: at + len(next), record: next})
		at += len(next)
	}
	if at < len(ours) {
		both.entries = append(both.entries, entry{from: at, to: len(ours)})
	}
	return both, r.source.ReadAt(both.theirs, p.From)
}

func (p pair) same(e entry) bool { return bytes.Equal(p.ours[e.from:e.to], p.theirs[e.from:e.to]) }

// isCommon reports whether e is a record that both have before limit.
func (p pair) isCommon(e entry, limit int64) bool {
	return e.record != nil && p.From+int64(e.to) <= limit && p.same(e)
}

func (p pair) meetingAfter(e entry, limit int64) meeting {
	offset, end := p.From+int64(e.to), e.to
	// A blank counts only right after a record that both have.
	if last := p.entries[len(p.entries)-1]; last.record == nil && last.from == e.to && p.To <= limit && p.same(last) {
		offset, end = p.To, last.to
	}
	return meeting{offset: offset, time: e.record.StoreTime(), anchor: anchorOf(p.theirs[e.from:end], p.From+int64(e.from)), piece: p.piece, head: p.theirs[:end]}
}

// skipCovers follows the source from a meeting through the covers of a repair, until they
// reach past the backup's end. stop tells what comes after them.
func (r *run) skipCovers(ctx context.Context, from meeting, end int64) (to meeting, stop recovery.Stop, err error) {
	to = from
	enough := func() bool { return to.offset == end || to.offset >= end+int64(record.MinSize+record.SealSize) }
	for !enough() {
		stop, err = r.source.Scan(ctx, to.offset, 0, func(next record.Record) bool {
			if enough() || !next.IsCover() {
				return false
			}
			to = meeting{offset: to.offset + int64(len(next)), anchor: anchorOf(next, to.offset), trail: from.trail}
			return true
		})
		if err != nil || stop != recovery.Closed {
			break
		}
		segmentEnd := r.source.Log().Floor(to.offset) + r.source.Log().Size
		blank := record.AppendBlank(nil, segmentEnd-to.offset)
		if to.offset == from.offset { // no cover comes before this blank, so it may be another history's
			var same bool
			if same, err = r.backupHas(ctx, blank, to.offset); !same {
				return to, recovery.Declined, err
			}
		}
		if to.offset, to.anchor = segmentEnd, to.anchor.with(blank); to.offset >= end {
			break
		}
	}
	return to, stop, err
}

func (r *run) backupHas(ctx context.Context, data []byte, offset int64) (bool, error) {
	log, err := openLog(ctx, r.dest, r.dest.current())
	if err != nil {
		return false, err
	}
	found := make([]byte, len(data))
	err = log.ReadAt(ctx, found, offset)
	return err == nil && bytes.Equal(found, data), err
}
