package recovery

import (
	"bytes"
	"context"
	"errors"
	"math"
	"path/filepath"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/store/commitlog"
	"github.com/silo/silo/internal/store/segment"
	"github.com/silo/silo/internal/vfs"
)

// A Reader reads the log of a store that any program may be writing, or may have crashed in.
// It takes no lock and changes nothing. It ends the log where a recovery would, but runs a
// survey only if there is a doubt. It is not safe for concurrent use.
type Reader struct {
	settings Settings
	scanner  commitlog.Scanner
	scratch  []byte

	// These are as of the last Refresh.
	inv       *inventory
	start     int64
	confirmed int64
	reaches   int64 // the log is known to reach this far
	synced    int64 // the log is known to be synced this far

	// The last doubt, and where its survey ended the log. A doubt about the same place stays
	// settled while the checkpoint file is unchanged.
	doubt   doubt
	settled int64
}

type doubt struct {
	offset, checkpointTime int64
	live, raised           bool
}

// ErrShorter means that the log ends before the offset at which a scan was to start.
var ErrShorter = errors.New("the log has been cut")

// NewReader returns a reader of the store that settings locates.
func NewReader(ctx context.Context, settings Settings) (*Reader, error) {
	settings.Purpose, settings.Progress = ForReading, nil
	r := &Reader{settings: settings}
	return r, r.Refresh(ctx)
}

// Refresh looks at the store again. Its cost does not depend on the number of queues.
func (r *Reader) Refresh(ctx context.Context) error {
	dir := r.settings.Dir
	if exists, err := Identify(r.settings); err != nil {
		return err
	} else if !exists {
		return fault.New(fault.ErrNoStore, "there is no store at %s; check the path, which must be the directory that holds commitlog/", dir.Path)
	}
	inv, err := takeInventoryOf(r.settings, (*inventory).listSegments)
	if err != nil {
		return err
	}
	r.inv, r.start, r.reaches, r.synced, r.confirmed = inv, 0, 0, 0, math.MaxInt64
	r.scanner.Encoded, r.scanner.StopAtGap = inv.encoded(), inv.trusted || inv.live
	if inv.reached {
		r.reaches, r.synced = inv.saved.Mark.End, inv.saved.Mark.End
		if inv.saved.Controlled {
			r.confirmed = inv.saved.Confirmed
		}
	} else if epochs, err := dir.FS.Stat(dir.Join(checkpoint.EpochFile)); err == nil && epochs.Size > 0 {
		r.confirmed = inv.times.Confirmed
	} else if vfs.IgnoreMissing(err) != nil {
		return err
	}
	return r.findStart(ctx)
}

func (inv *inventory) listSegments() (err error) {
	inv.segments, _, err = segment.List(inv.Dir.FS, inv.LogDirs...)
	return err
}

// findStart refuses a log whose first segments are elsewhere: they must not pass for expired.
func (r *Reader) findStart(ctx context.Context) error {
	inv := r.inv
	if inv.live && inv.trusted && len(inv.saved.LogDirs) > len(inv.LogDirs) {
		return fault.Invalid("the log of %s is in %d directories; name them all in LogDirs, or give the broker.conf that has storePathCommitLog", inv.Dir.Path, len(inv.saved.LogDirs))
	}
	if len(inv.segments) > 0 {
		r.start = inv.segments[0].Start
		if len(inv.saved.LogDirs) < 2 || r.start <= inv.saved.LogStart {
			return nil
		}
	}
	plan, err := r.survey(ctx)
	if err != nil {
		return err
	}
	for _, finding := range plan.Findings {
		if finding.Kind == KindMissingLog {
			return plan.Damage
		}
	}
	if len(inv.segments) == 0 {
		r.start = plan.State.LogStart
	}
	return nil
}

// Log returns where the segments are.
func (r *Reader) Log() segment.Layout { return r.inv.log }

// Running reports whether a program has the store open.
func (r *Reader) Running() bool { return r.inv.live }

// Mark returns how far a running Silo has synced the log. RocketMQ does not say.
func (r *Reader) Mark() (offset int64, known bool) {
	return r.inv.saved.Mark.End, r.inv.live && r.inv.trusted
}

// Start returns the log's first offset.
func (r *Reader) Start() int64 { return r.start }

// Limit returns an offset that the log had not passed at the last Refresh. It is a segment past
// the last file, so that a scan finds out if the log has lost its last files.
func (r *Reader) Limit() int64 {
	if n := len(r.inv.segments); n > 0 {
		return r.inv.segments[n-1].Start + 2*r.inv.log.Size
	}
	return r.start
}

// Confirmed returns the confirm offset of a broker under a controller, and else math.MaxInt64.
func (r *Reader) Confirmed() int64 { return r.confirmed }

// EstimateEnd guesses where the log ends, without reading it.
func (r *Reader) EstimateEnd() (end int64) {
	if r.inv.trusted {
		return r.inv.saved.Mark.End
	}
	end = r.start
	for _, info := range r.inv.segments[max(len(r.inv.segments)-3, 0):] { // RocketMQ makes segments in advance
		_ = vfs.With(r.inv.Dir.FS, info.Path, vfs.ReadOnly, func(file vfs.File) error { // a guess may be wrong
			hole, err := file.NextHole(0)
			if hole > 0 {
				end = info.Start + hole
			}
			return err
		})
	}
	return end
}

// End returns where a recovery would end the log.
func (r *Reader) End(ctx context.Context) (int64, error) {
	plan, err := r.survey(ctx)
	if err != nil {
		return 0, err
	}
	return plan.Tip.End, nil
}

func (r *Reader) survey(ctx context.Context) (*Plan, error) {
	inv, err := takeInventory(r.settings)
	if err != nil {
		return nil, err
	}
	inv.endOnly = true
	return inv.surveyEnough(ctx)
}

// ReadAt fills p with the bytes at a log offset, unchecked. They must lie in one segment.
// Those that the files lack read as zeros.
func (r *Reader) ReadAt(p []byte, offset int64) error { return r.inv.readLog(p, offset) }

// RecordAt calls use with the record at a log offset, if an intact one is there.
func (r *Reader) RecordAt(offset int64, use func(record.Record)) error {
	_, err := r.inv.scanSegment(&commitlog.Scanner{Encoded: r.scanner.Encoded, StopAtGap: true}, offset, func(item commitlog.Item) bool {
		if item.Record != nil {
			use(item.Record)
		}
		return false
	})
	return err
}

// Stop is the reason why a scan has stopped.
type Stop int

// The values of Stop.
const (
	Declined Stop = iota // visit returned false
	Closed               // a blank closes the segment
	Ended                // the log ends
)

// Scan calls visit with each checked record of one segment. It starts at a record boundary,
// and storeTime is that of the record before. A record is valid only during the call. Damage
// gives a *fault.Corruption, and a segment that has just expired gives fault.ErrExpired.
func (r *Reader) Scan(ctx context.Context, offset, storeTime int64, visit func(record.Record) bool) (Stop, error) {
	for { // it goes round again only if a survey has found more of the log
		if err := context.Cause(ctx); err != nil {
			return 0, err
		}
		var gap *commitlog.Gap
		var declined bool
		closed, err := r.inv.scanSegment(&r.scanner, offset, func(item commitlog.Item) bool {
			// RocketMQ does not zero what it cuts off, so an older record may be a leftover.
			if gap = item.Gap; gap != nil || !r.inv.trusted && offset >= r.reaches && item.Record.StoreTime() < storeTime {
				return false
			}
			declined = !visit(item.Record)
			offset, storeTime = offset+int64(len(item.Record)), item.Record.StoreTime()
			return !declined
		})
		switch {
		case err != nil || declined:
			return Declined, err
		case closed:
			return Closed, nil
		case gap != nil && offset < r.reaches:
			return 0, r.damage(ctx, gap)
		}
		if certain, err := r.endsAt(offset, gap, storeTime); certain || err != nil {
			return Ended, err
		}
		end, err := r.settle(ctx, offset)
		switch {
		case err != nil || end == offset:
			return Ended, err
		case end < offset:
			return 0, ErrShorter
		}
		r.reaches = end
	}
}

// endsAt reports whether the log certainly ends at an offset past all that it is known to reach.
// A gap is there, or else a record that is older than the last.
func (r *Reader) endsAt(offset int64, gap *commitlog.Gap, lastTime int64) (bool, error) {
	inv := r.inv
	switch {
	case inv.trusted:
		return true, nil
	case !inv.live && (gap == nil || gap.DataEnd > gap.From):
		return false, nil
	case gap != nil && inv.times.Log > lastTime: // RocketMQ has synced a later record
		return false, nil
	case !inv.live && inv.times.Queues > lastTime: // even after a clean stop, only this time may show a later record
		return false, nil
	case gap == nil:
		// If the clock has stepped back, RocketMQ's checkpoint soon has the time of one of these
		// records. Leftovers are older than it, and are about to be overwritten.
		if synced, err := r.FirstAfter(offset, inv.times.Log-1); err != nil || synced != math.MaxInt64 {
			return false, err
		}
	}
	var head [record.BlankSize]byte
	for _, file := range inv.segments {
		if file.Start <= offset {
			continue
		}
		if err := r.ReadAt(head[:], file.Start); err != nil || !vfs.IsZero(head[:]) {
			return false, err
		}
	}
	return true, nil
}

// FirstAfter returns the offset of the first record that was stored after a time, or math.MaxInt64.
// It looks from a record boundary up to the first gap, or to the segment's end.
func (r *Reader) FirstAfter(offset, storeTime int64) (first int64, err error) {
	first = math.MaxInt64
	_, err = r.inv.scanSegment(&commitlog.Scanner{StopAtGap: true}, offset, func(item commitlog.Item) bool {
		if item.Record != nil && item.Record.StoreTime() > storeTime {
			first = item.Offset
		}
		return item.Record != nil && first == math.MaxInt64
	})
	return first, err
}

// SyncedTime returns the store time of the last record that RocketMQ has synced, or 0 for Silo's log.
func (r *Reader) SyncedTime() int64 {
	if r.inv.reached {
		return 0
	}
	return r.inv.times.Log
}

// settle returns where the log ends, for a scan that has a doubt at offset.
func (r *Reader) settle(ctx context.Context, offset int64) (int64, error) {
	d := doubt{offset: offset, checkpointTime: r.inv.times.Log, live: r.inv.live, raised: true}
	if d == r.doubt {
		return r.settled, nil
	}
	end, err := r.End(ctx)
	if err == nil && end <= offset {
		r.doubt, r.settled = d, end
	}
	return end, err
}

// damage returns the error for a gap before the log's end.
func (r *Reader) damage(ctx context.Context, gap *commitlog.Gap) error {
	if errors.Is(gap.Cause, commitlog.ErrMissing) {
		if _, err := r.survey(ctx); err != nil { // the segment may be in a directory that the settings omit
			return err
		}
	}
	return commitlog.Damage(r.inv.log, gap.From, gap.Cause)
}

// Secure makes sure that the store keeps data, which a scan has just yielded from offset on.
// RocketMQ does not say how far it has synced, so Secure syncs the segment. It returns false if
// the bytes have changed: a scan can catch a record while it is being written, and without a
// whole-record CRC such a record may pass its check.
func (r *Reader) Secure(data []byte, offset int64) (same bool, err error) {
	if offset+int64(len(data)) <= r.synced {
		return true, nil
	}
	same = true
	err = r.inv.withSegment(offset, func(source commitlog.LogFile) error {
		// If a sync fails, the store may lose the bytes, and a copy is all the more needed.
		_ = source.File.Sync()
		if source.Base >= r.synced {
			_ = r.inv.Dir.FS.SyncDir(filepath.Dir(r.inv.log.Path(offset)))
		}
		if !r.inv.live {
			r.synced = source.SegmentEnd
			return nil
		}
		const scratchBytes = 256 << 10
		if r.scratch == nil {
			r.scratch = make([]byte, scratchBytes)
		}
		for at := 0; at < len(data) && same; at += scratchBytes {
			again := r.scratch[:min(scratchBytes, len(data)-at)]
			if err := vfs.ReadPadded(source.File, again, offset-source.Base+int64(at)); err != nil {
				return err
			}
			same = bytes.Equal(again, data[at:][:len(again)])
		}
		return nil
	})
	return same, err
}
