package recovery

import (
	"context"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/store/consumequeue"
	"github.com/silo/silo/internal/store/keyindex"
	"github.com/silo/silo/internal/vfs"
)

// indexAudit checks the key index against the whole log. Index entries are in log order, so
// it reads them in step with the records. Each file's hash chains are checked separately,
// in the background.
type indexAudit struct {
	inv   *inventory
	start int64 // the start of the log
	files []keyindex.File
	// firstUse holds, for each file, the log offset of the record at which its first entry
	// was read. A rebuild of the file starts there.
	firstUse []int64

	current int // the file being read
	opened  vfs.File
	entries *keyindex.EntryReader
	next    keyindex.Entry
	number  int32 // the number of next, or 0 once it is consumed
	hashes  []int32

	failed   bool // the current file is wrong, or the index ends too soon
	failedAt int64

	sound  []bool
	chains errgroup.Group
}

func (inv *inventory) indexPath(name string) string { return inv.Dir.Join(checkpoint.IndexDir, name) }

// savedIndex returns the index files that the state lists, up to the first that is missing
// or does not match.
func (s *surveyor) savedIndex() (files []keyindex.File, complete bool) {
	if s.saved.Rebuilding {
		return nil, false
	}
	for _, file := range s.saved.Index {
		i := slices.IndexFunc(s.indexFiles, func(found keyindex.Found) bool { return found.Name == file.Name })
		if i < 0 || s.indexFiles[i].Length != s.Sizes.Index.FileSize() || !s.crashed() && s.indexFiles[i].Header != file.Header {
			return files, false
		}
		files = append(files, file)
	}
	return files, true
}

func (s *surveyor) openIndex(ctx context.Context) error {
	files, complete := s.savedIndex()
	switch {
	case s.Purpose == ForReading || s.live:
		return nil
	case !s.whole && !complete:
		return errNeedWholeLog
	case !s.whole && s.Purpose == ForRecovering && len(files) > 0:
		sound, err := s.indexSound(files[len(files)-1])
		if err == nil && !sound {
			return errNeedWholeLog
		}
		return err
	case !s.whole:
		return nil
	case !s.trusted:
		files = nil
		for _, found := range s.indexFiles {
			files = append(files, found.File)
		}
	}
	a := &indexAudit{inv: s.inventory, start: s.start, files: files, sound: make([]bool, len(files))}
	s.index = a
	a.chains.Go(func() error {
		var group errgroup.Group
		group.SetLimit(min(runtime.GOMAXPROCS(0), maxCores))
		for i, file := range files {
			group.Go(func() (err error) {
				if err = context.Cause(ctx); err == nil {
					a.sound[i], err = s.indexSound(file)
				}
				return err
			})
		}
		return group.Wait()
	})
	return nil
}

func (inv *inventory) indexSound(file keyindex.File) (sound bool, err error) {
	err = vfs.With(inv.Dir.FS, inv.indexPath(file.Name), vfs.ReadOnly, func(opened vfs.File) (err error) {
		sound, err = keyindex.Sound(opened, inv.Sizes.Index, file.Header)
		return err
	})
	return sound, err
}

func (a *indexAudit) close() {
	if a != nil {
		_ = a.chains.Wait() // finish returns the error, if the survey gets that far
		a.closeFile()
	}
}

func (a *indexAudit) closeFile() {
	if a.opened != nil {
		_ = a.opened.Close() // it was only read
		a.opened = nil
	}
}

// peek makes a.next the next entry, and reports whether there is one.
func (a *indexAudit) peek() (ok bool, err error) {
	for a.number == 0 && a.current < len(a.files) {
		if a.opened == nil {
			file := a.files[a.current]
			if a.opened, err = a.inv.Dir.FS.Open(a.inv.indexPath(file.Name), vfs.ReadOnly); err != nil {
				return false, err
			}
			a.entries = keyindex.NewEntryReader(a.opened, a.inv.Sizes.Index, file.Count)
		}
		if a.next, a.number, err = a.entries.Next(); err != nil {
			return false, err
		}
		if a.number == 0 {
			a.closeFile()
			a.current++
		}
	}
	return a.number != 0, nil
}

// record reads the entries up to and including those of r. There may be more entries than r
// has keys: RocketMQ indexes a record twice after a crash, and 5.5 also indexes tags.
func (a *indexAudit) record(r *step) error {
	a.hashes = a.hashes[:0]
	for !a.failed {
		ok, err := a.peek()
		if err != nil {
			return err
		}
		if !ok || a.next.LogOffset > r.LogOffset {
			a.failed = slices.ContainsFunc(r.hashes, func(hash int32) bool { return !slices.Contains(a.hashes, hash) })
			a.failedAt = r.LogOffset
			break
		}
		for len(a.firstUse) <= a.current {
			a.firstUse = append(a.firstUse, r.LogOffset)
		}
		if a.next.LogOffset >= a.start {
			timely := a.number == 1 || a.next.Seconds == a.files[a.current].Seconds(r.storeTime)
			a.failed, a.failedAt = a.next.LogOffset != r.LogOffset || !r.indexed || !timely, r.LogOffset
			a.hashes = append(a.hashes, a.next.Hash)
		}
		a.number = 0
	}
	return nil
}

// finish returns how many files are correct, and the log offset from which keys must be
// added to them.
func (a *indexAudit) finish(logEnd int64) (keep int, from int64, err error) {
	// Any remaining entries must belong to expired records.
	if err := a.record(&step{Entry: consumequeue.Entry{LogOffset: logEnd}}); err != nil {
		return 0, 0, err
	}
	if err := a.chains.Wait(); err != nil {
		return 0, 0, err
	}
	keep, from = a.current, a.failedAt
	if i := slices.Index(a.sound, false); i >= 0 {
		keep = min(keep, i)
	}
	if keep < len(a.firstUse) {
		from = a.firstUse[keep]
	}
	return keep, from, nil
}

func (s *surveyor) planIndex(context.Context) error {
	plan := s.plan
	files, complete := s.savedIndex()
	switch {
	case s.Purpose == ForReading:
		return s.planIndexForReading(files, complete)
	case s.live:
		return nil
	case s.whole:
		keep, from, err := s.index.finish(plan.Tip.End)
		if err != nil {
			return err
		}
		files, plan.rebuild.indexFrom = s.index.files[:keep], from
		s.reportIndex(keep, from)
	}
	plan.State.Index, plan.IndexAhead = files, s.crashed() || !s.trusted
	for _, found := range s.indexFiles {
		if !slices.ContainsFunc(files, func(file keyindex.File) bool { return file.Name == found.Name }) {
			plan.remove = append(plan.remove, s.indexPath(found.Name))
		}
	}
	return nil
}

func (s *surveyor) reportIndex(keep int, from int64) {
	// Keys of damaged records are reported with the damage, and unsynced keys with the crash.
	if keep == len(s.index.files) && (from == s.plan.Tip.End || s.unsynced(from)) || len(s.damage) > 0 {
		return
	}
	path, cure := s.Dir.Join(checkpoint.IndexDir), fault.CureRecover
	if keep < len(s.index.files) {
		path = s.indexPath(s.index.files[keep].Name)
		if s.trusted && s.Purpose == ForRepairing {
			cure = fault.CureRepair
		}
	}
	s.plan.addFinding(kindIndexWrong, cure, path, 0, "the key index is incomplete or wrong, and is rebuilt from log offset %d", from)
}

// planIndexForReading picks the index files that a reader can rely on. The reader searches
// the rest of the log record by record.
func (s *surveyor) planIndexForReading(saved []keyindex.File, complete bool) error {
	plan, at := s.plan, s.start
	if s.trusted && complete {
		plan.State.Index = saved
		plan.Unindexed.Add(max(at, s.saved.Derived.End), plan.Tip.End)
		return nil
	}
	for _, found := range s.indexFiles {
		// RocketMQ syncs an index file only once it is full.
		durable := !s.crashed() || s.live && !s.holder.Silo || int(found.Count) >= s.Sizes.Index.Entries && found.EndTime <= s.times.Index
		if durable && found.Length == s.Sizes.Index.FileSize() && found.Count > 1 && found.EndOffset >= at && (found.EndOffset < plan.Tip.End || s.live) {
			plan.State.Index = append(plan.State.Index, found.File)
			// The file's first record may have had some of its keys in an earlier file that is gone.
			to := found.BeginOffset
			if at <= to && to < plan.Tip.End {
				if _, err := s.recordAt(to, func(r record.Record) { to += int64(len(r)) }); err != nil {
					return err
				}
			}
			plan.Unindexed.Add(at, min(to, plan.Tip.End))
			at = found.EndOffset
		}
	}
	plan.Unindexed.Add(at, plan.Tip.End)
	return nil
}
