package replication

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/notify"
	"github.com/silo/silo/internal/store/checkpoint"
)

// Policy says when a master under a controller acknowledges a put, and which replicas are in sync.
type Policy struct {
	// Copies is how many brokers must have a put, the master included. 0 means the whole in-sync set.
	Copies int
	// MinCopies is how many must have it even if the set is smaller.
	MinCopies int
	// MaxLag is how long a replica can be behind and stay in the set.
	MaxLag time.Duration
}

// Set is an in-sync set as a controller has it. Epoch rises with every change.
type Set struct {
	Members []int64 // sorted, and with the master
	Epoch   int
}

// InSync is a master's view of its in-sync set, for one epoch. It is safe for concurrent use.
//
// The controller elects only members of its set, so the log is confirmed as far as every
// replica has it that the controller may have in that set. So a replica counts from before
// the master asks to add it, until the controller is known to have removed it.
type InSync struct {
	// Due is rung when Propose may have something new.
	Due notify.Bell

	config Config
	policy Policy
	self   int64
	// draining makes puts wait for the whole set, whatever the policy.
	draining atomic.Bool
	timeouts notify.Timeouts

	mu       sync.Mutex
	agreed   Set
	replicas map[int64]*member // those that are connected, or that count
	// adding is the replica that the last proposal adds, until the outcome is known. If unsure is set, an
	// earlier attempt got no answer, and may still reach the controller. refused is set if a later one was refused.
	adding          *member
	unsure, refused bool
	closed          bool
	changed         notify.Signal // a replica has confirmed more, or the set has changed
}

type member struct {
	id        int64
	link      *link // nil while it is not connected
	confirmed int64
	counts    bool
	// The replica had, at some point, all that the log had at caughtUp. target is the next such end.
	caughtUp, targetSet time.Time
	target              int64
	barredUntil         time.Time
}

// refusalPause is how long a replica stays out of the set after the controller has taken it for dead.
const refusalPause = time.Second

// NewInSync returns the set of a master that has just been elected, and so is its only member.
func NewInSync(config Config, policy Policy, self int64, setEpoch int) *InSync {
	policy.MinCopies = max(policy.MinCopies, policy.Copies, 1)
	return &InSync{
		Due: notify.NewBell(), config: config, policy: policy, self: self,
		agreed: Set{Members: []int64{self}, Epoch: setEpoch}, replicas: map[int64]*member{},
	}
}

// Agreed returns the set that the controller is known to have had last. The caller must not change it.
func (s *InSync) Agreed() Set {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.agreed
}

// connect makes l the connection of its replica, and returns the one that it replaces, if any.
func (s *InSync) connect(l *link) (old *link) {
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.replicas[l.id]
	if m == nil {
		m = &member{id: l.id, target: s.config.Log.Written(), targetSet: time.Now()}
		s.replicas[l.id] = m
	}
	// The first offset confirms nothing, since the replica may still find that its log differs.
	old, m.link, m.confirmed = m.link, l, 0
	return old
}

func (s *InSync) disconnect(l *link) {
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.replicas[l.id]
	if m == nil || m.link != l {
		return
	}
	m.link = nil
	if !m.counts {
		delete(s.replicas, l.id)
	}
	s.Due.Ring()
}

// confirm records a replica's report.
func (s *InSync) confirm(l *link, offset int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.replicas[l.id]
	if m == nil || m.link != l {
		return
	}
	m.confirmed = offset
	s.noteProgress(m, time.Now())
	if m.counts {
		s.advance()
	}
	if !l.learner && !s.isAgreed(m) {
		s.Due.Ring()
	}
}

func (s *InSync) noteProgress(m *member, now time.Time) {
	end := s.config.Log.Written()
	switch {
	case m.confirmed >= end:
		m.caughtUp = now
	case m.confirmed >= m.target:
		m.caughtUp = m.targetSet
	default:
		return
	}
	m.target, m.targetSet = end, now
}

func (s *InSync) isAgreed(m *member) bool { return slices.Contains(s.agreed.Members, m.id) }

// advance confirms what every replica that counts has. The caller holds mu.
func (s *InSync) advance() {
	if s.closed {
		return
	}
	confirmed := int64(checkpoint.Unbounded)
	for _, m := range s.replicas {
		if m.counts {
			confirmed = min(confirmed, m.confirmed)
		}
	}
	s.config.Dispatcher.Confirm(confirmed)
	s.changed.Notify()
}

// stopCounting is for a replica that the controller does not have in its set, and can't add any more.
func (s *InSync) stopCounting(m *member) {
	m.counts = false
	if m.link == nil {
		delete(s.replicas, m.id)
	}
	s.advance()
}

// Proposal is what a master needs from its controller.
type Proposal struct {
	// Set has the members that the master wants, or none if it wants no change. Its epoch is that of the set
	// that it replaces. The outcome goes to Adopt, Refused or Unsent; if it is unknown, call none.
	Set
	// Resign is set if only a new master epoch lets the group go on.
	Resign bool
}

// Propose returns the next change of the set. Call it regularly, and when Due rings.
func (s *InSync) Propose() Proposal {
	s.mu.Lock()
	defer s.mu.Unlock()
	keep, next := s.review(time.Now())
	switch {
	case s.adding != nil && s.refused:
		// An earlier attempt may still add the replica, until any other change moves the epoch on.
		return Proposal{Set: Set{[]int64{s.self}, s.agreed.Epoch}, Resign: len(s.agreed.Members) == 1}
	case s.adding != nil:
		s.unsure = true
		return s.with(s.adding)
	case len(keep) < len(s.agreed.Members):
		return Proposal{Set: Set{keep, s.agreed.Epoch}}
	case next != nil:
		s.adding = next
		return s.with(next)
	}
	return Proposal{}
}

func (s *InSync) with(m *member) Proposal {
	return Proposal{Set: Set{slices.Sorted(slices.Values(append(slices.Clone(s.agreed.Members), m.id))), s.agreed.Epoch}}
}

// review returns the members that are to stay, and a replica that is ready to be added.
func (s *InSync) review(now time.Time) (keep []int64, next *member) {
	keep = []int64{s.self}
	for _, id := range slices.Sorted(maps.Keys(s.replicas)) {
		m := s.replicas[id]
		s.noteProgress(m, now)
		lag := now.Sub(m.caughtUp)
		healthy := m.link != nil && !m.link.learner && lag <= s.policy.MaxLag && now.After(m.barredUntil)
		switch {
		case s.isAgreed(m):
			if healthy {
				keep = append(keep, id)
			}
		case m == s.adding:
		case m.counts && !healthy:
			s.stopCounting(m)
		case m.counts || healthy && lag <= s.policy.MaxLag/4:
			// Under load a replica never reaches the confirm offset, unless that waits for it.
			m.counts = true
			s.config.Dispatcher.RequireConfirmation()
			if next == nil && m.confirmed >= s.config.Dispatcher.Confirmed() {
				next = m
			}
		}
	}
	slices.Sort(keep)
	return keep, next
}

// Adopt takes over the controller's set for this master's epoch, if it is newer than the last.
func (s *InSync) Adopt(set Set) (changed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if set.Epoch <= s.agreed.Epoch {
		return false
	}
	before, adding := s.agreed, s.adding
	s.agreed, s.adding, s.unsure, s.refused = set, nil, false, false
	for _, m := range s.replicas {
		if !s.isAgreed(m) && (m == adding || slices.Contains(before.Members, m.id)) {
			s.stopCounting(m)
		}
	}
	s.changed.Notify()
	s.Due.Ring()
	return true
}

// Unsent is for a proposal that has not left the broker.
func (s *InSync) Unsent() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.unsure {
		s.adding = nil
	}
}

// Refused is for a proposal that the controller has answered, and has not applied. It takes only live brokers.
func (s *InSync) Refused(alive []int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, m := range s.replicas {
		if !slices.Contains(alive, id) {
			m.barredUntil = time.Now().Add(refusalPause)
		}
	}
	s.refused = s.unsure
	if !s.unsure {
		s.adding = nil
	}
}

// Drain makes every further acknowledgement of this term wait for the whole set.
func (s *InSync) Drain() { s.draining.Store(true) }

// Close ends all confirming. Puts that are waiting fail.
func (s *InSync) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.changed.Notify()
}

// CheckSize returns an error if the set is too small for a put to be acknowledged.
func (s *InSync) CheckSize() error {
	if s.policy.MinCopies == 1 {
		return nil
	}
	if size := len(s.Agreed().Members); size < s.policy.MinCopies {
		return fault.New(fault.ErrUnconfirmed, "in-sync replicas not enough: the in-sync set has %d of the %d brokers that minInSyncReplicas or inSyncReplicas asks for; start the missing replicas",
			size, s.policy.MinCopies)
	}
	return nil
}

// Await waits until enough brokers have the log up to end.
func (s *InSync) Await(ctx context.Context, end int64, timeout time.Duration) error {
	var expired <-chan struct{}
	for {
		changed := s.changed.Next()
		if done, err := s.hasEnough(end); done || err != nil {
			return err
		}
		if expired == nil {
			expired = s.timeouts.After(timeout)
		}
		select {
		case <-changed:
		case <-expired:
			return fault.New(fault.ErrUnconfirmed, "the in-sync replicas have not confirmed it within %v", timeout)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (s *InSync) hasEnough(end int64) (bool, error) {
	confirmed := s.policy.Copies > 0 && !s.draining.Load() || s.config.Dispatcher.Confirmed() >= end
	if confirmed && s.policy.MinCopies == 1 {
		return true, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	copies := 1
	for _, m := range s.replicas {
		if m.counts && m.confirmed >= end {
			copies++
		}
	}
	if confirmed && copies >= s.policy.MinCopies {
		return true, nil
	} else if s.closed {
		return false, fault.New(fault.ErrUnconfirmed, "this broker is no longer the master")
	}
	return false, nil
}
