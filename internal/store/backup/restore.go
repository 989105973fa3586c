package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/store/commitlog"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/store/recovery"
	"github.com/silo/silo/internal/store/segment"
	"github.com/silo/silo/internal/store/timerlog"
	"github.com/silo/silo/internal/vfs"
)

// RestoreOptions says what to restore. The zero RestoreOptions restore the newest state.
type RestoreOptions struct {
	Until Until
	// Generation is the number of the generation to restore. If it is 0, Until picks one.
	Generation int
	// SkipDamaged covers the parts of the log that the backup has lost, and restores with older
	// topics and offsets, or with none, if the right ones are lost.
	SkipDamaged bool
	// Store says where the restored log goes, and may override the source's sizes of queue and
	// index files and its delay levels. Its Progress is used too.
	Store engine.Options
}

// RestoreReport describes a restored store.
type RestoreReport struct {
	Generation Generation
	// End is where the restored log ends, and EndTime is the store time of its last record.
	End     int64
	EndTime time.Time
	// FilesTime is when the restored consumer offsets were copied. If it is zero, the backup
	// has none that old, and every group is at the start of its queues.
	FilesTime time.Time
	// Skipped lists the directories of the source that held state which a backup does not copy.
	Skipped []string
	// Damage lists the bad objects that the restore did without.
	Damage []*Damage
	// Lost is the parts of the log that were covered instead.
	Lost record.Spans
}

// Restore makes a store in dir, which must be new or empty, and closes it cleanly. Until it has
// succeeded, both Silo and RocketMQ refuse the directory.
func (b *Backup) Restore(ctx context.Context, dir string, options RestoreOptions) (RestoreReport, error) {
	settings, err := engine.Locate(ctx, dir, options.Store)
	if err != nil {
		return RestoreReport{}, err
	}
	if backup, local := b.storage.(Directory); local && inside(dir, backup.Path) {
		return RestoreReport{}, fault.Invalid("%s is inside the backup %s; restore into a directory elsewhere", dir, backup.Path)
	}
	t := target{dir: settings.Dir, logDirs: settings.LogDirs}
	if err := t.checkEmpty(); err != nil {
		return RestoreReport{}, err
	}
	p, err := b.findPoint(ctx, options)
	if err != nil {
		return RestoreReport{}, b.unlessExpired(ctx, err)
	}
	if given := options.Store.SegmentBytes; given != 0 && given != p.SegmentBytes {
		return RestoreReport{}, fault.Invalid("mappedFileSizeCommitLog is set to %d, but the log in %s was made with %d; set it to that, or leave it out", given, b.storage, p.SegmentBytes)
	}
	r := &restoring{point: p, target: t, store: options.Store, log: segment.Layout{FS: t.dir.FS, Dirs: t.logDirs, Size: p.SegmentBytes}}
	if err := t.whileUnfinished(func() error {
		if err := r.run(ctx); err != nil {
			return b.unlessExpired(ctx, err)
		}
		return b.checkLost(ctx, p)
	}); err != nil {
		return RestoreReport{}, err
	}
	report := RestoreReport{Generation: p.Generation, End: p.cut, EndTime: record.Time(r.endTime), Skipped: p.nearest().Skipped, Damage: p.skipped, Lost: p.lost}
	if p.base != nil {
		report.FilesTime = record.Time(p.base.time)
	}
	if damage := b.ManifestDamage(); damage != nil {
		report.Damage = append(report.Damage, damage)
	}
	return report, nil
}

// unlessExpired returns err, unless it is damage that an expiry since Open explains.
func (b *Backup) unlessExpired(ctx context.Context, err error) error {
	if damage, damaged := errors.AsType[*Damage](err); damaged {
		return cmp.Or(b.blameExpiry(ctx, damage, b.Generations()...), err)
	}
	return err
}

// checkLost returns an error if a restore has given up a part of the log that has only expired since Open.
func (b *Backup) checkLost(ctx context.Context, p *point) error {
	if len(p.lost) == 0 {
		return nil
	}
	fromLost := p.Generation
	fromLost.Start = p.lost[0].From
	return b.blameExpiry(ctx, holeError(b.storage, piece{Span: p.lost[0]}), fromLost)
}

// blameExpiry returns an error about damage if the backup has by now given up the start of one of these generations.
func (b *Backup) blameExpiry(ctx context.Context, damage *Damage, generations ...Generation) error {
	if now, err := Open(ctx, b.storage); err == nil && slices.ContainsFunc(generations, now.hasExpired) {
		return fault.New(fault.ErrExpired, "%s %s, but a running backup has expired a part of %s meanwhile; restore again, and if this recurs, run that backup without --keep",
			damage.Where, damage.Problem, b.storage)
	}
	return nil
}

func (b *Backup) hasExpired(old Generation) bool {
	g, err := b.generation(old.Number)
	return err != nil || g.Start > old.Start
}

type restoring struct {
	*point
	target
	store    engine.Options
	log      segment.Layout
	segments map[int64]string // their paths, by start
	endTime  int64
}

func (r *restoring) run(ctx context.Context) error {
	// The state comes before any record, so that a release that can't read them refuses the directory.
	if err := vfs.MkdirSynced(r.dir.FS, r.dir.Join(checkpoint.SiloDir)); err != nil {
		return err
	}
	seen := r.newRecent()
	if err := r.writeState(seen); err != nil {
		return err
	}
	written, stop := r.writeBack(ctx)
	defer stop()
	if err := r.writeLog(ctx, written); err != nil {
		return err
	}
	if err := r.coverLost(); err != nil {
		return err
	}
	seen.hidden = seen.hidden || len(r.lost) > 0
	if err := r.readRecent(ctx, seen); err != nil {
		return err
	}
	if err := r.writeState(seen); err != nil {
		return err
	}
	if err := r.writeFiles(seen); err != nil {
		return err
	}
	if err := r.writeSigns(); err != nil {
		return err
	}
	r.store.Restoring, r.store.Logger = true, nil // every queue is rebuilt, which is no news
	report, err := engine.OpenAndClose(ctx, r.dir.Path, r.store, recovery.ForRecovering)
	if err == nil && report.LogEnd != r.cut {
		err = fmt.Errorf("the restored log ends at offset %d instead of %d", report.LogEnd, r.cut)
	}
	if err != nil {
		return err
	}
	state, err := r.dir.ReadState()
	if err == nil {
		r.endTime = state.Mark.Time
	}
	return err
}

func (r *restoring) writeState(seen *recent) error {
	state := r.state(seen)
	sizes := &state.Sizes
	sizes.QueueFile = cmp.Or(r.store.QueueFileBytes, sizes.QueueFile)
	sizes.Index.Slots, sizes.Index.Entries = cmp.Or(r.store.IndexSlots, sizes.Index.Slots), cmp.Or(r.store.IndexEntries, sizes.Index.Entries)
	return r.dir.WriteState(state)
}

// writeBack keeps the disk busy with the spans that are sent to it, while the restore goes on at
// the speed of memory. A send never blocks.
func (r *restoring) writeBack(ctx context.Context) (written chan<- record.Span, stop func()) {
	spans := make(chan record.Span, len(r.chain.pieces))
	ctx, cancel := context.WithCancel(ctx)
	var writer sync.WaitGroup
	writer.Go(func() {
		for span := range spans {
			if ctx.Err() == nil {
				vfs.Advise(r.dir.FS, r.segments[r.log.Floor(span.From)], vfs.WriteSoon, span.From%r.SegmentBytes, span.To-span.From)
			}
		}
	})
	return spans, func() {
		cancel()
		close(spans)
		writer.Wait()
	}
}

// writeLog syncs nothing, because a recovery that rebuilds the queues syncs the whole log.
func (r *restoring) writeLog(ctx context.Context, written chan<- record.Span) error {
	r.segments = map[int64]string{}
	for start := r.Start; start < r.cut; start += r.SegmentBytes {
		r.segments[start] = r.log.NewPath(start)
		if err := vfs.With(r.dir.FS, r.segments[start], vfs.Create, func(file vfs.File) error { return file.Truncate(r.SegmentBytes) }); err != nil {
			return err
		}
	}
	pieces := slices.DeleteFunc(slices.Clone(r.chain.pieces), func(p piece) bool { return p.From >= r.cut })
	return fetchAll(ctx, r.storage, pieces, Progress(r.store.Progress).of("restoring the log"), func(p piece, data []byte, err error) error {
		if err != nil {
			return r.lose(p.Span, err)
		}
		return vfs.With(r.dir.FS, r.segments[r.log.Floor(p.From)], vfs.ReadWrite, func(file vfs.File) error {
			n, err := file.WriteAt(data[:min(int64(len(data)), r.cut-p.From)], p.From%r.SegmentBytes)
			written <- record.Span{From: p.From, To: p.From + int64(n)}
			return err
		})
	})
}

// coverLost does to the lost parts of the log what a repair would.
func (r *restoring) coverLost() error {
	for _, span := range r.lost {
		storeTime := r.StartTime
		if i := r.chain.find(span.From); i > 0 {
			storeTime = r.chain.pieces[i-1].time
		}
		if err := recovery.WriteCovers(r.log, span, storeTime); err != nil {
			return err
		}
	}
	return nil
}

func (r *restoring) readRecent(ctx context.Context, seen *recent) error {
	from := seen.from
	if seen.hidden {
		from = r.Start
	}
	segments := segment.NewSet(r.log, vfs.ReadOnly)
	_, err := commitlog.Open(segments, record.Span{From: r.Start, To: r.cut}, nil).Scan(new(commitlog.Scanner), from, r.cut, func(next record.Record) bool {
		seen.add(next)
		return ctx.Err() == nil
	})
	return errors.Join(err, context.Cause(ctx), segments.Close())
}

func (r *restoring) writeFiles(seen *recent) error {
	files, err := r.files(seen)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err := r.create(name, func(file vfs.File) error {
			_, err := file.WriteAt(files[name], 0)
			return err
		}); err != nil {
			return err
		}
	}
	// RocketMQ starts only with a timer log of the length that it is set to, and Silo keeps the length that it finds.
	size := cmp.Or(r.next, r.nearest()).TimerLogBytes
	if size == 0 {
		return nil
	}
	if err := r.create(filepath.Join(timerlog.LogDir, segment.Name(0)), func(file vfs.File) error { return file.Truncate(size) }); err != nil {
		return err
	}
	return r.dir.FS.SyncDir(r.dir.Join(timerlog.LogDir))
}

// create makes a file of the store. The recovery syncs the names in the store's directory, config/ and silo/.
func (r *restoring) create(name string, fill func(vfs.File) error) error {
	path, mode := r.dir.Join(name), vfs.Create
	if name == checkpoint.AccountsFile {
		mode = vfs.CreatePrivate
	}
	if err := vfs.MkdirAll(r.dir.FS, filepath.Dir(path)); err != nil {
		return err
	}
	return vfs.With(r.dir.FS, path, mode, func(file vfs.File) error {
		if err := fill(file); err != nil {
			return err
		}
		return file.Sync()
	})
}

// writeSigns makes the recovery treat the directory as it would have treated the source. Only
// RocketMQ's own files say which of its timers have fired, and which topics it has deleted.
func (r *restoring) writeSigns() error {
	if r.nearest().BySilo {
		return r.dir.SignForSilo()
	}
	if r.base != nil {
		if err := r.dir.WriteFields(checkpoint.TimesFile, vfs.Create, checkpoint.Times{Log: r.base.LogTime, Queues: r.base.QueuesTime}); err != nil {
			return err
		}
	}
	if r.base == nil || r.base.Crashed || r.base.end != r.cut {
		if err := r.dir.CreateAbort(); err != nil {
			return err
		}
	}
	return r.dir.SignForRocketMQ()
}
