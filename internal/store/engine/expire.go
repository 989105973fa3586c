package engine

import (
	"context"
	"errors"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/store/retention"
	"github.com/silo/silo/internal/store/segment"
)

// Expire applies a rule once, and returns how many bytes of log were removed.
func (e *Engine) Expire(ctx context.Context, rule retention.Rule) (int64, error) {
	if err := e.checkWritable(ctx); err != nil {
		return 0, err
	} else if err := rule.Validate(); err != nil {
		return 0, err
	}
	// Only what lies before the checkpoint can expire. If the disk is too full for a new
	// checkpoint, or the log's end is not confirmed, use the last one.
	if err := e.dispatcher.Checkpoint(ctx); err != nil && !fault.NoSpace(err) && !errors.Is(err, fault.ErrUnconfirmed) {
		return 0, err
	}
	return e.retention.Apply(ctx, rule)
}

// SetRetention replaces the options Retention and FullPercent of a writable store with valid
// values. A round of retention that is under way ends by the old rule. Calls must not overlap.
func (e *Engine) SetRetention(rule retention.Rule, fullPercent int) {
	options := e.options
	options.Retention, options.FullPercent = rule, fullPercent
	e.changed.Store(&options)
	e.dispatcher.Writer.SetGuard(segment.Guard{MinFree: options.MinFreeBytes, MaxPercent: fullPercent})
}

// noticeExpiry makes a read-only store drop what another process has expired.
func (e *Engine) noticeExpiry() {
	if e.dispatcher != nil {
		return
	}
	e.log.NoticeExpiry()
	if start := e.log.Start(); start > e.surveyed.State.LogStart {
		if cut, err := e.queues.CutAt(start); err == nil {
			e.queues.Apply(cut)
		}
	}
}
