package sim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/silo/silo"
)

// resume ends a shortage of descriptors or of space, and requires the store to
// work again without being reopened. It reports whether there was one to end.
func (l *life) resume(ctx context.Context, store *silo.Store) bool {
	if !l.faulted || l.lasting || l.died {
		return false
	}
	l.tracef("the shortage ends")
	l.faultCalls = 0
	time.Sleep(2 * time.Second)

	c := &client{life: l, store: store, name: "client 0", rand: rand.New(rand.NewPCG(l.rand.Uint64(), 0))}
	writable := func(context.Context) error { return store.Stats().WriteError }
	operations := []func(context.Context) error{writable, c.put, c.putBatch, c.flush, c.get, c.query}
	if l.services {
		operations = append(operations, c.commit, c.expire, c.deleteTopic, c.put, c.flush)
	}
	if l.hasJobs() {
		lead := func(ctx context.Context) error { return store.SetReplication(ctx, silo.Replication{}) }
		if l.roleChanges > 0 { // the last one may have failed
			operations = append([]func(context.Context) error{lead}, operations...)
		}
		operations = append(operations, c.putJobs, c.receive, c.recall, c.expire, c.receive, c.flush)
	}
	for _, operation := range operations {
		c.step()
		if err := operation(ctx); l.died {
			return false
		} else if err != nil {
			l.fail(fmt.Errorf("writing does not resume after a shortage (%w): %w", l.errno, err))
		}
	}
	if l.hasJobs() {
		// Timers and leases that met the shortage try again within this time.
		l.struck = false
		time.Sleep(5 * time.Second)
		l.fail(l.audit(ctx, store))
	}
	l.shortages++
	return true
}
