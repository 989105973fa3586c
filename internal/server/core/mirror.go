package core

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/store/consumequeue"
	"github.com/silo/silo/internal/store/offsets"
	"github.com/silo/silo/internal/store/timerlog"
)

// Master is a replica's connection to its master. Tables are in the form of their files in config/.
type Master interface {
	Topics(context.Context) (*jsonfile.Object, error)
	Groups(context.Context) (*jsonfile.Object, error)
	// RequestModes returns [ErrRefused] if the master does not know the request.
	RequestModes(context.Context) (*jsonfile.Object, error)
	Users(context.Context) ([]acl.User, error)
	Offsets(context.Context) (*MasterOffsets, error)
	// Timers returns [ErrRefused] if the master has no timer checkpoint to give.
	Timers(context.Context) (timerlog.Checkpoint, error)
	// IsEmpty reports whether a queue has had no message on the master.
	IsEmpty(context.Context, record.Queue) (bool, error)
	// Commit returns [ErrRefused] if the master has answered, and refuses.
	Commit(context.Context, Commit) error
}

// ErrRefused is the kind of error for a request that the master has refused.
var ErrRefused = errors.New("refused by the master")

// MasterOffsets is the master's offset tables, and an end of its log that was read after them.
type MasterOffsets struct {
	Consumers, Delays *jsonfile.Object
	LogEnd            int64
}

// Mirror copies to a replica what its master keeps beside the log: topics, groups, request
// modes, users, offsets and the timer checkpoint. It is not safe for concurrent use.
type Mirror struct {
	core   *Core
	master Master
	// waiting is offsets that have been fetched, but are ahead of the replica's log.
	waiting *MasterOffsets
	timers  timerlog.Checkpoint // fetched just before waiting; zero if there is none
	leftOut int                 // how many of the master's topics were unsupported at the last copy
	// modesRefused is when the master last refused to give its request modes.
	modesRefused time.Time
}

// Mirror returns the mirror of one master. Use a new one when the master changes.
func (c *Core) Mirror(master Master) *Mirror { return &Mirror{core: c, master: master} }

// Copy fetches and applies everything once. A step that fails does not hold up the others.
func (m *Mirror) Copy(ctx context.Context) error {
	if !m.core.Following() {
		return nil // the tables of a master with another history would not fit this log
	}
	var first error
	for _, step := range []func(context.Context) error{m.copyTopics, m.copyGroups, m.copyRequestModes, m.copyUsers, m.fetchOffsets, m.AdoptOffsets} {
		err := step(ctx)
		first = cmp.Or(first, err)
	}
	return first
}

func (m *Mirror) copyGroups(ctx context.Context) error {
	document, err := m.master.Groups(ctx)
	if err == nil {
		_, err = m.core.groups.Replace(document)
	}
	return err
}

// copyRequestModes rarely asks a master that has refused: RocketMQ 4.9 has no modes, and logs
// an error for each such request.
func (m *Mirror) copyRequestModes(ctx context.Context) error {
	const pauseAfterRefusal = 5 * time.Minute
	if time.Since(m.modesRefused) < pauseAfterRefusal {
		return nil
	}
	document, err := m.master.RequestModes(ctx)
	if errors.Is(err, ErrRefused) {
		m.modesRefused = time.Now()
		return nil
	} else if err != nil {
		return err
	}
	theirs, problem := decodeModes(document)
	err = m.core.editRequestModes(func(ours modeTable) error {
		clear(ours)
		maps.Copy(ours, theirs)
		return nil
	})
	return errors.Join(err, problem)
}

func (m *Mirror) copyTopics(ctx context.Context) error {
	c := m.core
	// Read this first: a later message may belong to a topic that is newer than the table.
	logEnd := c.store.Appended()
	document, err := m.master.Topics(ctx)
	if err != nil {
		return err
	}
	leftOut, err := c.topics.Replace(document)
	if err != nil {
		return err
	}
	if len(leftOut) > 0 && len(leftOut) != m.leftOut {
		c.config.Logger.Warn("the master has topics that this replica does not serve; their messages are copied, and never compacted", "count", len(leftOut), "first", leftOut[0])
	}
	m.leftOut = len(leftOut)
	// RocketMQ leaves no trace of a deletion in its log. A topic has been deleted if the
	// master neither lists it nor has its queue.
	for _, q := range slices.CompactFunc(c.store.Queues(), func(a, b consumequeue.Extent) bool { return a.Queue.Topic == b.Queue.Topic }) {
		if _, listed := c.topics.Get(q.Queue.Topic); listed || record.IsSystemTopic(q.Queue.Topic) {
			continue
		}
		deleted, err := m.master.IsEmpty(ctx, q.Queue)
		if deleted {
			c.config.Logger.Info("the master has deleted a topic", "topic", q.Queue.Topic)
			err = c.store.ForgetTopic(ctx, q.Queue.Topic, logEnd)
			c.outdate(func(at GroupQueue) bool { return at.Queue.Topic == q.Queue.Topic })
		}
		if err != nil && !errors.Is(err, fault.ErrUnconfirmed) { // that passes
			return err
		}
	}
	return nil
}

// fetchOffsets does not replace offsets that wait for the log. If it did, a replica
// that is always a little behind would never adopt any.
func (m *Mirror) fetchOffsets(ctx context.Context) error {
	if m.waiting != nil {
		return nil
	}
	// The checkpoint comes first, so that the offsets bring an end of the log that was read after it.
	timers, timersErr := m.fetchTimers(ctx)
	theirs, err := m.master.Offsets(ctx)
	if err == nil {
		err = m.passOnCommits(ctx, theirs)
	}
	if err == nil {
		m.waiting, m.timers = theirs, timers
	}
	return cmp.Or(err, timersErr)
}

// fetchTimers asks only a master that has stored timers, since RocketMQ 4.9 does not know the
// request. A refusal is no error: the log shows which timers that master has fired.
func (m *Mirror) fetchTimers(ctx context.Context) (timerlog.Checkpoint, error) {
	if m.core.store.Range(record.TimerQueue).Max == 0 {
		return timerlog.Checkpoint{}, nil
	}
	checkpoint, err := m.master.Timers(ctx)
	if errors.Is(err, ErrRefused) {
		return timerlog.Checkpoint{}, nil
	}
	return checkpoint, err
}

// replicaCommits is the offsets that consumers have committed on a replica, as they do
// while the master is down, and that have not been passed on to the master. There are no
// more of them than the store has consumer offsets.
type replicaCommits struct {
	mu     sync.Mutex // also held to change a replica's consumer offsets
	copied map[GroupQueue]copiedOffset
}

// copiedOffset is what the replica had from its master before the first such commit.
type copiedOffset struct {
	next  int64
	found bool
}

func (c *Core) commitOnReplica(ctx context.Context, commit Commit) error {
	own := &c.replicaCommits
	own.mu.Lock()
	defer own.mu.Unlock()
	before, found, err := c.store.Committed(ctx, commit.Group, commit.Queue)
	if err != nil {
		return err
	}
	if err := c.store.Commit(ctx, commit.Group, commit.Queue, commit.Next); err != nil {
		return err
	}
	if _, known := own.copied[commit.GroupQueue]; !known {
		own.copied[commit.GroupQueue] = copiedOffset{before, found}
	}
	return nil
}

// passOnCommits tells the master the offsets that consumers have advanced on this
// replica, and updates theirs to match.
func (m *Mirror) passOnCommits(ctx context.Context, theirs *MasterOffsets) error {
	c := m.core
	c.replicaCommits.mu.Lock()
	all := maps.Clone(c.replicaCommits.copied)
	c.replicaCommits.mu.Unlock()
	for at, copied := range all {
		ours, found, err := c.store.Committed(ctx, at.Group, at.Queue)
		if err != nil {
			return err
		}
		key := offsets.Key(at.Queue.Topic, at.Group)
		next, listed := theirs.Consumers.Object(key).Int(strconv.Itoa(at.Queue.ID))
		// If the master's offset has moved back or is gone, an administrator has reset it, and that wins.
		reset := copied.found && (!listed || next < copied.next)
		if found && !reset && (!listed || ours > next) {
			switch err := m.master.Commit(ctx, Commit{at, ours, true}); {
			case errors.Is(err, ErrRefused):
				c.config.Logger.Warn("the master refuses an offset that was committed on this replica, so messages may be consumed again", "group", at.Group, "queue", at.Queue, "error", err)
			case err != nil:
				return err
			case theirs.Consumers != nil:
				theirs.Consumers.Child(key).SetIndex(at.Queue.ID, ours)
			}
		}
		m.passedOn(ctx, at, ours)
	}
	return nil
}

// passedOn lets the master's offset apply again, unless a further commit has come.
func (m *Mirror) passedOn(ctx context.Context, at GroupQueue, next int64) {
	own := &m.core.replicaCommits
	own.mu.Lock()
	defer own.mu.Unlock()
	if now, _, err := m.core.store.Committed(ctx, at.Group, at.Queue); err == nil && now == next {
		delete(own.copied, at)
	}
}

// AdoptOffsets applies the offsets and the timer checkpoint that were fetched last, and
// needs no master. It does so only once the log durably has all that they rely on: the
// copies of delayed, timed and retried messages, and the ends of transactions. A replica
// that was promoted with the offsets alone would lose those messages.
func (m *Mirror) AdoptOffsets(ctx context.Context) error {
	store, theirs := m.core.store, m.waiting
	if theirs == nil || store.Appended() < theirs.LogEnd {
		return nil
	}
	if err := store.FlushLog(ctx); err != nil {
		return err
	}
	if store.LogEnd() < theirs.LogEnd {
		return nil // under a controller, it is not confirmed yet
	}
	m.waiting = nil
	for _, key := range theirs.Delays.Keys() {
		level, _ := strconv.Atoi(key)
		next, _ := theirs.Delays.Int(key)
		store.AdoptDelivered(level, next)
	}
	var timersErr, consumersErr error
	if m.timers.MasterOffset > 0 {
		timersErr = store.Timers().Adopt(ctx, m.timers)
	}
	if theirs.Consumers != nil {
		consumersErr = m.adoptConsumerOffsets(ctx, theirs.Consumers)
	}
	return errors.Join(timersErr, consumersErr)
}

// adoptConsumerOffsets makes the replica's offsets equal to the master's, except for its own commits.
func (m *Mirror) adoptConsumerOffsets(ctx context.Context, table *jsonfile.Object) error {
	store, own := m.core.store, &m.core.replicaCommits
	own.mu.Lock()
	defer own.mu.Unlock()
	// They come sorted, so the offset of the half messages moves before that of the op messages.
	for _, p := range offsets.Positions(table) {
		if _, newer := own.copied[GroupQueue{p.Group, p.Queue}]; newer {
			continue
		}
		// Skip a name that Silo refuses, since its clients can't use it either.
		err := store.Commit(ctx, p.Group, p.Queue, min(p.Next, store.Range(p.Queue).Max))
		if err != nil && !errors.Is(err, fault.ErrInvalid) {
			return err
		}
	}
	ours, err := store.Positions(ctx, offsets.Choice{})
	if err != nil {
		return err
	}
	deleted := map[offsets.Choice]bool{}
	for _, p := range ours {
		if !table.Has(offsets.Key(p.Queue.Topic, p.Group)) {
			deleted[offsets.Choice{Group: p.Group, Topic: p.Queue.Topic}] = true
		}
	}
	for at := range own.copied {
		delete(deleted, offsets.Choice{Group: at.Group, Topic: at.Queue.Topic})
	}
	return store.Offsets().Forget(slices.Collect(maps.Keys(deleted))...)
}
