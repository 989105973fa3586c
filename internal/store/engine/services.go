package engine

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/store/offsets"
)

// Service is work whose state lives in the log, such as transactions. The engine runs
// it while the store is a master, keeps retention from the records that it needs, and
// tells it about deleted topics. Its methods can be called concurrently.
type Service interface {
	// Lead loads the state from the log. It is called whenever the store becomes a
	// master, when puts are already accepted and all earlier records are readable.
	// The engine then calls run in a goroutine. ctx ends at a change of role or at
	// Close, and the engine waits for run to return.
	Lead(ctx context.Context) (run func(), err error)

	// Pin returns the oldest log offset that the service needs, or math.MaxInt64. No
	// retention goes past it. It is called on masters and replicas, and only when
	// retention is about to make the log start at wanted, so that a leading service can
	// first append again the records that lie before that. The pin may move past a record
	// only once what replaces or ends it is durable. An error stops that round of retention.
	Pin(ctx context.Context, wanted int64) (int64, error)

	// TopicDeleted is called, on masters and replicas, when the topic's records before
	// that log offset are gone for good. It runs on the checkpointer while puts to the
	// topic wait, so it must not wait for any append.
	TopicDeleted(topic string, before int64)
}

// services is the Service values of a writable store.
type services struct {
	// all is replaced, never changed. Retention and the checkpointer read it without a lock.
	all atomic.Pointer[[]Service]

	// These are guarded by roles.switching.
	paused  bool
	added   bool               // Resume has registered services
	cancel  context.CancelFunc // ends what is running; nil if no service has led
	running sync.WaitGroup
}

// Resume registers services with a store that was opened Paused. Then it starts
// all the services and retention, so that no retention ever runs
// without their pins. ctx bounds their loading. If that fails, the store runs none
// of these and refuses puts, and the caller must close it.
func (e *Engine) Resume(ctx context.Context, added ...Service) error {
	e.roles.switching.Lock()
	defer e.roles.switching.Unlock()
	if err := e.checkWritable(ctx); err != nil {
		return err
	} else if !e.services.paused {
		return fault.Invalid("only a paused store can be resumed")
	}
	all := slices.Concat(*e.services.all.Load(), added)
	e.services.all.Store(&all)
	e.services.paused, e.services.added = false, len(added) > 0
	if e.roles.current.Load().Role != RoleReplica {
		if err := e.startServices(ctx); err != nil {
			return err
		}
	}
	e.startRetention()
	return nil
}

// startServices makes each service lead, unless the store is paused. If one can't, or
// loading ends first, all stop again and the store refuses puts. The caller holds roles.switching.
func (e *Engine) startServices(loading context.Context) (err error) {
	if e.services.paused {
		return nil
	}
	ctx, cancel := context.WithCancel(e.lifetime)
	e.services.cancel = cancel
	detach := context.AfterFunc(loading, cancel)
	defer func() {
		if !detach() {
			err = context.Cause(loading)
		}
		if err != nil && e.lifetime.Err() != nil {
			err = fault.ErrClosed
		}
		if err != nil {
			e.dispatcher.Hold()
			e.stopServices()
		}
	}()
	// With sync flush, a service would not see the records that still wait for their
	// sync. The store's own services find those by themselves.
	if e.services.added && e.options.Flush == FlushSync {
		if err := e.dispatcher.Flush(ctx); err != nil {
			return err
		}
	}
	for _, service := range *e.services.all.Load() {
		run, err := service.Lead(ctx)
		if err != nil {
			return err
		}
		e.services.running.Go(run)
	}
	return nil
}

// stopServices returns once no service leads. The caller holds roles.switching.
func (e *Engine) stopServices() {
	if e.services.cancel != nil {
		e.services.cancel()
	}
	e.services.running.Wait()
}

// lowestPin returns the segment at which the services let the log start: wanted, or an
// earlier one. Each is asked only for what those before it have allowed, so that none
// appends its records again for an expiry that can't happen.
func (e *Engine) lowestPin(ctx context.Context, wanted int64) (int64, error) {
	start := e.log.Start()
	for _, service := range *e.services.all.Load() {
		if wanted <= start {
			break
		}
		pin, err := service.Pin(ctx, wanted)
		if err != nil {
			return 0, err
		}
		wanted = e.log.Segments.Floor(max(min(pin, wanted), start))
	}
	return wanted, nil
}

// topicDeleted is [writer.Config.Deleted].
func (e *Engine) topicDeleted(topic string, before int64) error {
	e.traffic.puts.Forget(topic)
	e.traffic.gets.Forget(topic)
	e.dispatcher.Relayed.Forget(topic)
	if err := e.groups.Forget(offsets.Choice{Topic: topic}); err != nil {
		return err
	}
	for _, service := range *e.services.all.Load() {
		service.TopicDeleted(topic, before)
	}
	return nil
}
