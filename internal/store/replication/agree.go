package replication

import (
	"context"
	"fmt"
	"slices"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/commitlog"
	"github.com/silo/silo/internal/store/epoch"
)

// This file finds out how much of its log a replica shares with its master. The epochs say where to look,
// and prove nothing: every group has an epoch 1, and a RocketMQ master may write under the number of the
// epoch before its own. So the replica compares the last record that it means to keep, before it cuts anything.

// CutError stops a replica whose log must be cut at Offset before it can follow its master.
type CutError struct{ Offset int64 }

func (e *CutError) Error() string {
	return fmt.Sprintf("the master's log differs from log offset %d on", e.Offset)
}

// agree decides where to start, and what to compare.
func (f *follower) agree(ctx context.Context, master epoch.Log) error {
	end := f.Dispatcher.Tip().End
	f.theirs, f.received, f.done = master.Epochs, end, end
	if f.Dispatcher.Empty() {
		return nil
	}
	confirmed := min(f.Dispatcher.Confirmed(), end)
	keep, err := f.sharedEnd(epoch.Log{Epochs: f.file.List().Reached(end), End: end}, master, confirmed)
	if err != nil {
		return err
	} else if keep < end {
		f.cut = &CutError{keep}
	}
	// RocketMQ takes even the first offset for a confirmation.
	if err := f.waitDurable(ctx); err != nil {
		return err
	}
	last, err := f.recordBefore(ctx, keep)
	switch {
	case err != nil:
		return err
	case last != nil && last.LogOffset() >= master.Epochs[0].Start: // RocketMQ can't send what lies before its first epoch
		f.received, f.done, f.toCompare = last.LogOffset(), last.LogOffset(), last
	case keep < confirmed:
		return f.diverged(fmt.Sprintf("the logs differ from offset %d on, and have no record before that to compare", keep))
	case f.cut != nil:
		return permanentError{f.cut}
	}
	return nil
}

// sharedEnd returns the furthest offset up to which the two logs may still be the same.
func (f *follower) sharedEnd(ours, master epoch.Log, confirmed int64) (int64, error) {
	candidates := []int64{ours.End}
	if len(ours.Epochs) > 0 {
		from, to, found := epoch.Common(ours, master)
		if !found {
			return 0, f.diverged(fmt.Sprintf("the two have no epoch in common (its last is %d, and the master's are %d to %d)",
				ours.Epochs.Last().Number, master.Epochs[0].Number, master.Epochs.Last().Number))
		}
		candidates = []int64{to, min(max(from, confirmed), to)}
		// Every properly elected master has what was confirmed, whatever RocketMQ has made of its epochs.
		if confirmed <= master.Epochs.EndOf(ours.Epochs.Last().Number, master.End) {
			candidates = append(candidates, confirmed)
		}
	}
	candidates = slices.DeleteFunc(candidates, func(offset int64) bool { return offset > min(master.End, *f.differs) || offset < f.Log.Start() })
	if len(candidates) == 0 {
		return 0, f.diverged(fmt.Sprintf("its log, which ends at offset %d, has another history than the master's", ours.End))
	}
	return slices.Max(candidates), nil
}

// recordBefore returns a copy of the last record that ends at or before an offset, or nil if there is none.
func (f *follower) recordBefore(ctx context.Context, offset int64) (last record.Record, err error) {
	tip, mark := f.Dispatcher.Tip(), f.Dispatcher.State().Mark
	from := f.Log.Segments.Floor(offset) - f.Log.Segments.Size
	if offset == tip.End {
		from = tip.Last
	} else if offset >= mark.End {
		from = mark.Last
	}
	_, err = f.Log.Scan(new(commitlog.Scanner), max(from, f.Log.Start()), tip.End, func(r record.Record) bool {
		before := r.LogOffset()+int64(len(r)) <= offset
		if before {
			last = append(last[:0], r...)
		}
		return before && ctx.Err() == nil
	})
	if err != nil {
		return nil, err
	}
	return last, context.Cause(ctx)
}
