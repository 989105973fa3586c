package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/notify"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/store/recovery"
	"github.com/silo/silo/internal/test/hooks"
)

// Options says how to back up. The zero Options copy what is new, and keep everything.
type Options struct {
	// Keep is how long the backup keeps what the source no longer has. 0 is for ever.
	Keep time.Duration
	// Repair reads the whole backup first, and copies again what is missing or damaged there.
	Repair bool
	// Unconfirmed copies past the confirm offset of a broker under a controller.
	Unconfirmed bool

	Logger   *slog.Logger
	Progress Progress
	// Observe is called whenever the report has changed. It must not keep the report's slices.
	Observe func(Report)

	// PieceBytes bounds a piece. Tests set it, so that a small log has many pieces.
	PieceBytes int
}

// Report is what a backup has done so far.
type Report struct {
	// Generation is the newest one. If it is Finished, a restore gives its whole range.
	Generation Generation
	// Began lists the generations that became restorable, or were replaced before they did.
	Began []Generation
	// Copied, Expired and Refilled count bytes of the log.
	Copied, Expired, Refilled int64
	// Behind is set if the source's log ends before the backup's, and is the same up to there.
	Behind int64
	// Unconfirmed is how much of the source's log was left out because it is past the confirm offset.
	Unconfirmed int64
	// Skipped lists the directories of the store that hold state which a backup does not copy.
	Skipped []string

	// SourceEnd is roughly where the source's log ends.
	SourceEnd int64
	// CaughtUp is the latest time as of which the backup is known to have the source's whole log.
	CaughtUp time.Time
	// Failures counts the errors that Follow has gone on after.
	Failures int64
}

// ErrGap means that a part of the log expired before it was copied. The rest has been copied.
// Its errors also match fault.ErrExpired.
var ErrGap = fault.New(fault.ErrExpired, "the backup has a gap")

// A run is one process's work on a backup.
type run struct {
	Options
	settings recovery.Settings
	dir      checkpoint.Dir
	now      func() time.Time
	source   *recovery.Reader
	dest     *destination
	free     buffers

	// history is held while pieces are listed and then relied on, or removed.
	history sync.Mutex
	bad     map[string]bool // the objects that a check has found bad, by name

	report    Report
	announced int   // the generations up to this one are in the report, or are old
	unhurried bool  // another round follows soon
	seenEnd   int64 // of the source's log, in the last round
	awaited   sighting
	sought    int64     // the store time of the last record that a comparison was to find
	pending   *pending  // a bundle that waits for its part of the log
	sources   []string  // those of the newest bundle
	goneSince time.Time // when one of them was first missed
	patience  time.Duration
	deleted   []checkpoint.Deletion // those of the newest bundle
}

type pending struct {
	bundleRef
	data   []byte
	digest string
	start  int64  // of the source's log
	last   Anchor // the record before its end
}

// Run brings a backup up to date with the store that source locates, which it only reads. If it
// fails, the report still says what the backup has.
func Run(ctx context.Context, source recovery.Settings, storage Storage, options Options) (Report, error) {
	return withRun(ctx, source, storage, options, (*run).once)
}

func withRun(ctx context.Context, source recovery.Settings, storage Storage, options Options, work func(*run, context.Context) error) (Report, error) {
	if options.Keep < 0 {
		return Report{}, fault.Invalid("the time to keep a backup can't be negative")
	}
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	options.PieceBytes = cmp.Or(options.PieceBytes, defaultPieceBytes)
	r := &run{Options: options, settings: source, dir: source.Dir, now: hooks.Clock(ctx), free: newBuffers()}
	var err error
	if r.source, err = recovery.NewReader(ctx, source); err != nil {
		return Report{}, err
	}
	for _, own := range append([]string{r.dir.Path}, source.LogDirs...) {
		if dir, local := storage.(Directory); local && inside(dir.Path, own) {
			return Report{}, fault.Invalid("%s is inside the store %s, and would be lost with it; name a directory elsewhere", dir.Path, own)
		}
	}
	if r.dest, err = openDestination(ctx, storage); err != nil {
		return Report{}, err
	}
	for _, g := range r.dest.manifest() {
		if g.Finished() {
			r.announced = g.Number
		}
	}
	err = work(r, ctx)
	r.observe()
	return r.report, errors.Join(err, r.gapError(), r.dest.unlock())
}

// inside reports whether path is dir or lies in it.
func inside(path, dir string) bool {
	path, pathErr := filepath.Abs(path)
	dir, dirErr := filepath.Abs(dir)
	relative, err := filepath.Rel(withoutLinks(dir), withoutLinks(path))
	return errors.Join(pathErr, dirErr, err) == nil && filepath.IsLocal(relative)
}

// withoutLinks resolves the symbolic links in the part of an absolute path that exists.
func withoutLinks(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	} else if parent := filepath.Dir(path); parent != path {
		return filepath.Join(withoutLinks(parent), filepath.Base(path))
	}
	return path
}

func (r *run) once(ctx context.Context) error {
	if err := r.checkBackup(ctx); err != nil {
		return err
	}
	// The bulk of the log goes first, so that the bundle is as new as it can be.
	err := r.catchUp(ctx)
	if r.Repair && isDamage(err) { // a comparison needs one of the bad pieces
		if err = r.account(r.tidy(ctx)); err == nil {
			err = r.catchUp(ctx)
		}
	}
	if _, damaged := errors.AsType[*fault.Corruption](err); err == nil || damaged && r.lacksBundle() {
		err = cmp.Or(r.finish(ctx), err) // it meets the same damage
	}
	if err != nil {
		return err
	}
	if r.Repair || r.report.Copied > 0 || r.expiryIsDue() {
		return r.account(r.tidy(ctx))
	}
	return nil
}

func (r *run) lacksBundle() bool {
	m := r.dest.manifest()
	return len(m) > 0 && !m[len(m)-1].Finished()
}

// A backup waits this long for a running broker's confirm offset.
const (
	confirmTries = 25
	confirmPause = 200 * time.Millisecond
)

// finish makes a bundle, and stores it with all the log that it relies on.
func (r *run) finish(ctx context.Context) error {
	if r.report.Behind > 0 {
		return nil
	}
	broken, err := r.makeBundle(ctx)
	if err != nil {
		return err
	}
	for try := 0; ; try++ {
		err = r.catchUp(ctx)
		if err != nil || r.pending == nil || !r.source.Running() || try == confirmTries {
			break
		}
		if !notify.Sleep(ctx, confirmPause) {
			return context.Cause(ctx)
		}
	}
	if _, damaged := errors.AsType[*fault.Corruption](err); err != nil && !damaged {
		return err
	}
	if err == nil && r.report.Unconfirmed > 0 && (r.pending != nil || !r.source.Running()) {
		err = r.unconfirmedError()
	}
	if r.pending != nil && r.lacksBundle() {
		// Without any bundle nothing could be restored. Its topics and groups serve, if not its offsets.
		r.pending.end = unknownEnd
		return errors.Join(err, broken, r.storeBundle(ctx))
	}
	return errors.Join(err, broken)
}

func (r *run) unconfirmedError() error {
	return fmt.Errorf("the broker's confirm offset stays at %d, and the log after it has not been copied; "+
		"RocketMQ does not record it while a master has no replica in sync, so use --unconfirmed then", r.source.Confirmed())
}

// makeBundle sets r.pending, unless nothing has changed beside the log. A bundle that lacks a
// broken file is made only if there is no other, because it would hide that file's last good copy.
func (r *run) makeBundle(ctx context.Context) (broken, err error) {
	g := r.dest.current()
	b, err := gather(ctx, r.dir, r.source, g.End)
	if b == nil {
		return nil, err
	} else if broken = err; broken != nil && slices.ContainsFunc(r.dest.manifest(), Generation.Finished) {
		return broken, nil
	}
	r.report.Skipped = b.Skipped
	r.carryDeletions(&b.state, g.Start)
	if !b.BySilo && r.source.Running() {
		// No crash has cost the topic of a copied record its files, so if they are gone, it was
		// deleted. Recovery believes that only of records from before the checkpoint, which lags.
		b.LogTime = max(b.LogTime, g.EndTime+1)
		b.QueuesTime = b.LogTime
	}
	entries, err := b.entries()
	if err != nil {
		return nil, err
	}
	digest, now := digestOf(entries), r.now()
	if digest == g.Digest {
		r.goneSince = time.Time{}
		return broken, nil
	}
	data, err := zipOf(entries, now)
	if err != nil {
		return nil, err
	}
	previous, _ := g.newestBundle()
	if !r.acceptSources(b.sources(), previous) {
		return broken, nil
	}
	// Bundles keep their order even if the clock steps back.
	ref := bundleRef{time: max(now.UnixMilli(), previous.time+1), end: unknownEnd, generation: g.Number, crc: sum(0, data)}
	r.pending = &pending{bundleRef: ref, data: data, digest: digest, start: b.state.LogStart}
	return broken, nil
}

// carryDeletions adds the deletions that the store has forgotten along with their records, while the
// backup's log, from start on, still has those. One by RocketMQ has no tombstone to stand in for it.
func (r *run) carryDeletions(state *checkpoint.State, start int64) {
	for _, d := range r.deleted {
		if start < d.Before && d.Before <= state.LogStart && d.Before > state.DeletedBefore(d.Topic) {
			state.Delete(d)
		}
	}
	r.deleted = state.Deleted
}

// acceptSources reports whether a bundle from these files may follow the previous one. A repair can
// remove a file, but so does the deletion of the whole store, and a bundle from the middle of that
// must not be the one that a restore takes. So a file has to stay away for r.patience.
func (r *run) acceptSources(sources []string, previous bundleRef) bool {
	gone := slices.DeleteFunc(slices.Clone(r.sources), func(name string) bool { return slices.Contains(sources, name) })
	if len(gone) > 0 && previous.time > 0 {
		files := strings.Join(gone, ", ")
		if r.goneSince.IsZero() && r.patience > 0 {
			r.goneSince = time.Now()
			r.Logger.Warn("files are gone from the store, and no bundle is made for a while, in case it is being deleted", "files", files, "for", r.patience)
		}
		if time.Since(r.goneSince) < r.patience {
			return false
		}
		r.Logger.Warn("files are gone from the store, and a restore will lack them too; if that is an accident, restore with this --until",
			"files", files, "until", fmt.Sprint("@", previous.time))
	}
	r.sources, r.goneSince = sources, time.Time{}
	return true
}

func (r *run) storeBundle(ctx context.Context) error {
	b := r.pending
	if err := r.dest.Put(ctx, b.name(), b.data); err != nil {
		return err
	}
	r.pending = nil
	if b.end == unknownEnd {
		b.digest = "" // the same files must be copied again once the log has caught up
	}
	return r.dest.update(ctx, func(g *Generation) { g.Bundle, g.Digest, g.SourceStart = b.name(), b.digest, b.start })
}

// observe brings the report up to date with the manifest.
func (r *run) observe() {
	m := r.dest.manifest()
	for i, g := range m {
		r.report.Generation = g
		if g.Number > r.announced && (g.Finished() || i+1 < len(m)) {
			r.announced, r.report.Began = g.Number, append(r.report.Began, g)
		}
	}
	r.report.SourceEnd = max(r.report.SourceEnd, r.report.Generation.End-r.report.Behind)
	if r.Observe != nil {
		r.Observe(r.report)
	}
}

func (r *run) gapError() error {
	var errs []error
	for _, g := range r.report.Began {
		if gap := g.Gap(); gap.From < gap.To {
			errs = append(errs, fault.New(ErrGap,
				"log offsets %d to %d expired at the source before they were copied, so generation %d starts after that gap; back up more often, or keep the log longer",
				gap.From, gap.To, g.Number))
		}
	}
	return errors.Join(errs...)
}
