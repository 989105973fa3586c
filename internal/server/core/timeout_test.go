package core

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

// A send may spend part of its time on a lock, before it first waits on its context.
func TestALazyTimeoutEndsAtItsDeadlineHoweverLateItIsAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		ctx := &lazyTimeout{parent: t.Context(), deadline: start.Add(5 * time.Second)}
		defer ctx.release()
		time.Sleep(3 * time.Second)
		<-ctx.Done()
		if waited := time.Since(start); waited != 5*time.Second || !errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
			t.Errorf("it ended after %v with %v", waited, context.Cause(ctx))
		}
	})
}

func TestALazyTimeoutEndsWithItsParent(t *testing.T) {
	gone := errors.New("the connection is gone")
	for _, asked := range []bool{false, true} {
		parent, cancel := context.WithCancelCause(t.Context())
		ctx := &lazyTimeout{parent: parent, deadline: time.Now().Add(time.Hour)}
		if asked {
			ctx.Done()
		}
		cancel(gone)
		if ctx.Err() == nil || !errors.Is(context.Cause(ctx), gone) {
			t.Errorf("asked before: %v; got %v and %v", asked, ctx.Err(), context.Cause(ctx))
		}
		<-ctx.Done()
		ctx.release()
	}
}
