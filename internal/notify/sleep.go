package notify

import (
	"context"
	"time"
)

// Sleep waits for a time, or until ctx is done. It reports false if ctx is done.
func Sleep(ctx context.Context, d time.Duration) bool { return Wait(ctx, nil, d) }

// Wait is a Sleep that also ends when wake is ready.
func Wait(ctx context.Context, wake <-chan struct{}, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-wake:
	case <-time.After(d):
	}
	return ctx.Err() == nil
}
