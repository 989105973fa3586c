package lease_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/silo/silo"
	st "github.com/silo/silo/internal/test/storetest"
)

// BenchmarkReceiveAndAck has 64 workers drain a backlog of jobs of 1 KiB.
func BenchmarkReceiveAndAck(b *testing.B) {
	for _, name := range []string{"async", "sync"} {
		b.Run(name, func(b *testing.B) {
			store := st.BenchStore(b, st.FlushModes[name])
			job := silo.Message{Queue: st.Orders, Body: make([]byte, 1<<10)}
			for range b.N {
				st.Must(b, st.ErrorOf(store.Submit(b.Context(), job)))
			}
			st.Must(b, store.Flush(b.Context()))
			ctx, cancel := context.WithCancel(b.Context())
			var done atomic.Int64
			var workers sync.WaitGroup
			b.ResetTimer()
			for range 64 {
				workers.Go(func() {
					for job, err := range store.Receive(ctx, "g", st.Orders.Topic, nil) {
						if err == nil {
							err = job.Ack(ctx)
						}
						if err != nil && ctx.Err() == nil {
							b.Error(err)
						}
						if err != nil || done.Add(1) == int64(b.N) {
							cancel()
						}
					}
				})
			}
			workers.Wait()
			cancel()
		})
	}
}
