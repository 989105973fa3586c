// Package periodic runs periodic tasks that may fail for a while.
package periodic

import (
	"context"
	"log/slog"
	"time"
)

// Repeat calls do after each interval until ctx is done. It logs an error only if it
// differs from the previous call's, so that a persistent error does not flood the log.
func Repeat(ctx context.Context, logger *slog.Logger, interval time.Duration, name string, do func(context.Context) error) {
	RepeatVarying(ctx, logger, func() time.Duration { return interval }, nil, name, do)
}

// RepeatVarying is Repeat with an interval that can change. A signal on changed starts the wait anew.
func RepeatVarying(ctx context.Context, logger *slog.Logger, interval func() time.Duration, changed <-chan struct{}, name string, do func(context.Context) error) {
	for last := ""; ; {
		select {
		case <-ctx.Done():
			return
		case <-changed:
			continue
		case <-time.After(interval()):
		}
		if err := do(ctx); err == nil {
			last = ""
		} else if ctx.Err() == nil && err.Error() != last {
			last = err.Error()
			logger.Error(name+" failed, and will be retried", "error", err)
		}
	}
}
