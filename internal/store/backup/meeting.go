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
	head         []byte // the backup's bytes of that piece, up to offset; the source's may be damaged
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
// explains, so it goes on to an older one, for trailBytes at most. If the logs have forked on
// the way, it starts again from there.
type search struct {
	met    meeting
	limit  int64 // the meeting must not be after it
	forked bool  // it has started again
	done   bool

	passed      []stretch // the source's bytes before the meeting, newest first
	passedBytes int
	blank       int64 // where the source has a blank in the place of a record
}

type stretch struct {
	offset int64
	data   []byte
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
		both, err := r.readBoth(ctx, log, pieces[i])
		if err == nil && !s.met.found() {
			err = log.chain.checkWhole(r.dest, record.Span{From: both.From, To: s.limit})
		}
		if s.met.found() && isDamage(err) {
			continue // this piece can't show a fork, but one before it may
		} else if err == nil {
			err = r.searchIn(both, &s)
		}
		if err != nil {
			return none, false, err
		}
	}
	if !s.met.found() {
		return none, s.forked, nil
	}
	for _, passed := range slices.Backward(s.passed) {
		s.met.trail = s.met.trail.with(passed.data, passed.offset, log.SegmentBytes)
	}
	return s.met, s.forked, nil
}

func (r *run) searchIn(both pair, s *search) error {
	var older int // the end of a common record that is older than the meeting
	for i := len(both.entries) - 1; i >= 0 && older == 0; i-- {
		e := both.entries[i]
		if s.blank == both.From+int64(e.to) && both.same(e) { // after a cover, it would be a repair's
			*s = search{limit: s.blank, forked: true}
		}
		switch offset := both.From + int64(e.from); {
		case !s.met.found():
			if both.isCommon(e, s.limit) {
				s.met = both.meetingAfter(e, s.limit)
			}
		case both.isCommon(e, s.limit) && e.record.StoreTime() < s.met.time:
			older = e.to
		case both.same(e) || e.record != nil && e.record.IsCover():
		case bytes.HasPrefix(both.theirs[e.from:], r.blankAt(offset)):
			s.blank = offset
		default:
			if other, err := r.hasOtherRecord(both, e); err != nil {
				return err
			} else if other {
				*s = search{limit: offset, forked: true}
			}
		}
	}
	if to := min(int64(len(both.theirs)), s.met.offset-both.From); s.met.found() && int64(older) < to {
		s.passed = append(s.passed, stretch{both.From + int64(older), both.theirs[older:to]})
		s.passedBytes += int(to) - older
	}
	s.done = older > 0 || s.passedBytes >= trailBytes
	return nil
}

func (r *run) blankAt(offset int64) []byte {
	log := r.source.Log()
	return record.AppendBlank(nil, log.Floor(offset)+log.Size-offset)
}

// beginsOtherwise reports whether the source has other records in the whole first piece. Another
// store differs from its first record on, and must not cost a download of the whole backup.
func (r *run) beginsOtherwise(ctx context.Context, log *Log, first piece, limit int64) (foreign bool, err error) {
	both, err := r.readBoth(ctx, log, first)
	if isDamage(err) {
		return false, nil // the search may not need this piece
	} else if err != nil || slices.ContainsFunc(both.entries, func(e entry) bool { return both.isCommon(e, limit) }) {
		return false, err
	}
	err = r.source.RecordAt(first.From, func(found record.Record) { foreign = !found.IsCover() })
	return foreign, err
}

// hasOtherRecord reports whether a record of another history begins in an entry's place.
// Covers and damage are none, but one may come after them.
func (r *run) hasOtherRecord(both pair, e entry) (other bool, err error) {
	for at := e.from; at < e.to && !other && err == nil; at++ {
		offset := both.From + int64(at)
		if rest := both.theirs[at:]; len(rest) >= record.MinSize && record.Record(rest).LogOffset() != offset {
			continue
		}
		err = r.source.RecordAt(offset, func(found record.Record) {
			// In a record without a whole-record CRC, only damage to the body shows.
			damaged := at == e.from && len(found) == len(e.record) && !found.Sealed() && bytes.Equal(found.Body(), e.record.Body())
			other = !found.IsCover() && !damaged
		})
	}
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
	return meeting{offset: offset, time: e.record.StoreTime(), anchor: anchorOf(p.theirs[e.from:end], p.From+int64(e.from)), piece: p.piece, head: bytes.Clone(p.ours[:end])}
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
		segmentEnd, blank := r.source.Log().Floor(to.offset)+r.source.Log().Size, r.blankAt(to.offset)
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
