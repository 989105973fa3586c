package notify

import (
	"math"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestSharedTimeoutsAreNeverEarlyAndHardlyLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var timeouts Timeouts
		var waiters sync.WaitGroup
		timers := map[<-chan struct{}]bool{}
		for i := range 1000 {
			d := 5 * time.Second
			if i%100 == 0 {
				d = time.Second
			}
			start, expired := time.Now(), timeouts.After(d)
			timers[expired] = true
			waiters.Go(func() {
				<-expired
				if waited := time.Since(start); waited < d || waited > d+Slack(d) {
					t.Errorf("a timeout of %v took %v", d, waited)
				}
			})
			time.Sleep(time.Millisecond)
		}
		waiters.Wait()
		if len(timers) > 30 {
			t.Errorf("1000 timeouts took %d timers", len(timers))
		}
	})
}

func TestTheLongestTimeoutDoesNotEndAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		select {
		case <-new(Timeouts).After(math.MaxInt64):
			t.Error("it has ended")
		case <-time.After(time.Hour):
		}
	})
}
