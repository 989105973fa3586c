// Package core holds the broker's rules: what may be sent, pulled, committed and
// administered, by whom, and what that does to the store. It knows no wire format.
//
// A front end authenticates a request with [Core.Authenticate], decodes it, calls one
// method, and translates the result. Each method authorizes its [Caller] itself. Errors
// have a kind, which a front end maps to its own codes in one table.
package core

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/periodic"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/brokerconf"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/members"
	"github.com/silo/silo/internal/server/namesrv"
	"github.com/silo/silo/internal/server/transaction"
	"github.com/silo/silo/internal/store/engine"
)

// Config is what a Core needs besides its store.
type Config struct {
	brokerconf.Broker
	// File is the broker.conf, from which [Core.Live] starts.
	File *brokerconf.Config
	// Topics are created at the start, unless they exist. One that exists gets only their type.
	Topics []catalog.Topic
	// Access is plain_acl.yml. If it is nil, and Auth does not authenticate, anybody may do anything.
	Access *acl.Reloader
	// KeepHistory makes the broker record the points of [Overview.History].
	KeepHistory bool
	// MaxResponseBytes is the largest response that every front end can deliver. A
	// message that would not fit is refused when it is sent.
	MaxResponseBytes int
	// Fixed has the values of the settings that can't change, by their keys in broker.conf.
	Fixed map[string]string
	// Link is nil outside controller mode.
	Link   Controller
	Logger *slog.Logger
}

// Core is a running broker without its front ends. It is safe for concurrent use.
type Core struct {
	config  Config
	started time.Time

	settings         atomic.Pointer[brokerconf.Running]
	changingSettings sync.Mutex

	access       *acl.Guard
	store        *engine.Engine
	topics       *catalog.Topics
	groups       *catalog.Groups
	transactions *transaction.Service
	members      *members.Registry
	locks        members.Locks
	requesters   members.Requesters

	modes          requestModes
	resets         resets
	tallies        tallies
	heads          heads
	replicaCommits replicaCommits
	rates          *rateSampler
	drainedUntil   atomic.Int64 // a time since started, or 0
	parked         atomic.Int64 // pulls and pops that wait for a message
	pops           popCounts
	damageLoggedAt atomic.Int64 // see isNewMinute
	filterLoggedAt atomic.Int64
	prioritized    sync.Map // see popsByPriority
	deleting       sync.Map // the names of the topics that are being deleted

	// These are set before any request is served.
	topicsChanged func(names []string)
	findRoute     func(ctx context.Context, topic string) (namesrv.Route, bool, error)
	addr, haAddr  string
	frontEnds     []func() RequestCounts

	stop    context.CancelFunc
	running sync.WaitGroup
}

// housekeepingInterval is how often silent clients are dropped, the
// access control list is reloaded, and topics and groups are saved in RocketMQ's files.
const housekeepingInterval = 5 * time.Second

// Start loads what the broker keeps beside the log, and resumes the store. The store
// must have been opened Paused, so that nothing expires before the transaction
// service has pinned its half messages. ctx bounds only the start.
func Start(ctx context.Context, store *engine.Engine, config Config) (c *Core, err error) {
	c = &Core{config: config, started: time.Now(), store: store, topicsChanged: func([]string) {}}
	if err := c.loadSettings(); err != nil {
		return nil, err
	}
	c.resets = resets{pending: map[GroupQueue]pendingReset{}, ever: map[GroupQueue]bool{}}
	c.rates = newRateSampler(store)
	c.replicaCommits.copied = map[GroupQueue]copiedOffset{}
	c.members = members.NewRegistry(c.notifyRebalance, config.Logger)
	if c.access, err = acl.Open(store.Dir(), config.Auth, config.Access); err != nil {
		return nil, err
	}
	tables := catalog.Config{Dir: store.Dir(), Announce: func() error { return store.RecordJournal(true) }}
	if c.groups, err = catalog.OpenGroups(tables); err != nil {
		return nil, err
	}
	tables.Changed = func(names []string) { c.topicsChanged(names) }
	if c.topics, err = catalog.OpenTopics(tables); err != nil {
		return nil, err
	}
	if err := c.seedTopics(); err != nil {
		return nil, err
	}
	if err := c.loadRequestModes(); err != nil {
		return nil, err
	}
	c.transactions = transaction.New(store, c.transactionConfig())
	if err := store.Resume(ctx, c.transactions); err != nil {
		return nil, err
	}

	lifetime, stop := context.WithCancel(context.Background())
	c.stop = stop
	c.running.Go(func() { c.rates.run(lifetime) })
	for name, task := range map[string]func(context.Context) error{
		"reloading the access control list (the last good one stays in use)": func(context.Context) error { return config.Access.Reload() },
		"saving topics and groups in config/":                                c.saveTables,
		"housekeeping":                                                       c.housekeeping,
	} {
		c.running.Go(func() { periodic.Repeat(lifetime, config.Logger, housekeepingInterval, name, task) })
	}
	return c, nil
}

func (c *Core) saveTables(ctx context.Context) error {
	return errors.Join(c.addLeaseTopics(ctx), c.topics.Save(), c.groups.Save())
}

func (c *Core) housekeeping(ctx context.Context) error {
	c.members.Expire()
	c.locks.Expire()
	if c.config.KeepHistory {
		return c.recordHistory(ctx)
	}
	return nil
}

// Config returns the broker's fixed settings, which the caller must not change.
func (c *Core) Config() *Config { return &c.config }

// MaxBodyBytes returns the size of the largest body that a send may have.
func (c *Core) MaxBodyBytes() int { return c.store.Options().MaxBodyBytes }

// Close saves the broker's state, and leaves the store open. Close the front ends first.
func (c *Core) Close(ctx context.Context) error {
	c.stop()
	c.running.Wait()
	offsetsErr := c.transactions.SaveOffsets(ctx)
	if errors.Is(offsetsErr, fault.ErrUnconfirmed) {
		offsetsErr = nil // they only spare the next master some reading
	}
	tablesErr := c.saveTables(ctx)
	if tablesErr == nil {
		tablesErr = c.store.RecordJournal(false)
	}
	return cmp.Or(offsetsErr, tablesErr)
}
