package engine

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/silo/silo/internal/periodic"
	"github.com/silo/silo/internal/store/delay"
	"github.com/silo/silo/internal/store/pop"
	"github.com/silo/silo/internal/store/retention"
)

const (
	saveOffsetsInterval = 5 * time.Second
	refreshInterval     = 500 * time.Millisecond
	statusInterval      = time.Minute
)

// background is what a writable store does by itself, besides making itself durable.
type background struct {
	delivery  *delay.Service
	retention *retention.Service
	roles     roles
	services  services
	// loaded is set once timers and leases have their state. Until then, Close leaves their files alone.
	loaded bool
	// handsBack is set unless RocketMQ may keep timers where Silo does not look.
	handsBack bool

	lifetime context.Context // ends when Close begins
	stop     context.CancelFunc
	tasks    sync.WaitGroup
}

func (e *Engine) assembleBackground() {
	e.lifetime, e.stop = context.WithCancel(context.Background())
	e.delivery = &delay.Service{Fetcher: e.fetcher, Dispatcher: e.dispatcher, Levels: e.options.DelayLevels, Now: e.now, Logger: e.options.Logger}
	e.retention = retention.New(e.fetcher, e.dispatcher, e.lowestPin, e.now, e.options.Logger)
	// RocketMQ's pops become retries of leases, before their timers can fire.
	e.services.all.Store(&[]Service{e.delivery, e.leases, pop.Service{Leases: e.leases}, e.timers})
	e.services.paused = e.options.Paused
}

// startBackground takes up the store's role and starts its tasks. ctx bounds only the start.
func (e *Engine) startBackground(ctx context.Context) error {
	from := e.Appended() // before anything is delivered
	if err := e.enterRole(ctx, e.options.Replication); err != nil {
		return err
	}
	e.every(saveOffsetsInterval, "saving consumer offsets", e.groups.Save)
	e.every(refreshInterval, "keeping up with timers and leases", e.refreshFollowers)
	e.every(statusInterval, "logging the status", e.statusLogger())
	if !e.options.Paused {
		e.startRetention()
	}
	if e.options.OnArrival != nil {
		e.tasks.Go(func() { e.reportArrivals(from) })
	}
	return nil
}

func (e *Engine) startRetention() {
	e.every(retention.Interval, "retention", func() error {
		_, err := e.retention.Apply(e.lifetime, e.Options().Retention)
		return err
	})
}

func (e *Engine) reportArrivals(from int64) {
	for r, err := range e.FollowLog(e.lifetime, from) {
		if err == nil {
			e.options.OnArrival(r)
		} else if e.checkOpen(e.lifetime) == nil {
			e.options.Logger.Error("OnArrival misses messages", "error", err)
		}
	}
}

// every starts a periodic task.
func (e *Engine) every(interval time.Duration, name string, do func() error) {
	logger := e.options.Logger.With("dir", e.dir.Path)
	e.tasks.Go(func() {
		periodic.Repeat(e.lifetime, logger, interval, name, func(context.Context) error { return do() })
	})
}

// stopWriting ends all that writes to the directory.
func (e *Engine) stopWriting() error {
	e.stop()
	e.roles.switching.Lock()
	e.leaveRole()
	e.roles.switching.Unlock()
	e.tasks.Wait()
	// Consumer offsets are saved before the store counts as closed, and again
	// afterwards, because the last checkpoint may change them.
	return errors.Join(e.retention.Close(), e.closeFollowers(), e.groups.Save(), e.dispatcher.Close(), e.groups.Close())
}

func (e *Engine) logWriteError(err error) {
	if err != nil {
		e.options.Logger.Error("the store is not writable", "dir", e.dir.Path, "error", err)
	} else {
		e.options.Logger.Info("the store is writable again", "dir", e.dir.Path)
	}
}
