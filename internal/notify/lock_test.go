package notify

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestLockExcludes(t *testing.T) {
	const goroutines, rounds = 8, 5000
	lock, count := NewLock(), 0
	var group sync.WaitGroup
	for range goroutines {
		group.Go(func() {
			for range rounds {
				if err := lock.Acquire(t.Context()); err != nil {
					t.Error(err)
					return
				}
				count++
				lock.Release()
			}
		})
	}
	group.Wait()
	if count != goroutines*rounds {
		t.Errorf("counted %d", count)
	}
}

func TestLockServesAWaiterThatIsPassedOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lock := NewLock()
		_ = lock.Acquire(t.Context())
		impatient, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := lock.Acquire(impatient); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("a held lock gives %v", err)
		}
		var served bool
		go func() {
			_ = lock.Acquire(t.Context())
			served = true
			lock.Release()
		}()
		for passes := 0; !served; passes++ {
			if passes > maxPasses+1 {
				t.Fatalf("the waiter has been passed over %d times", passes)
			}
			synctest.Wait()
			lock.Release()
			_ = lock.Acquire(t.Context())
		}
	})
}
