package controller

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/raft"

	"github.com/silo/silo/internal/fault"
)

// formatVersion is in every command and snapshot. Every later release replays version 1, and must
// reach the same state, so a new field or a changed rule needs a new version beside the old one.
const formatVersion = 1

// command is an entry of the raft log, as JSON. One of its pointers is set.
type command struct {
	Version int `json:"version"`
	// Term is the term in which the leader made the observations that the command rests on.
	Term  uint64 `json:"term"`
	Group string `json:"group,omitempty"`

	ClaimID      *claimID      `json:"claimId,omitempty"`
	UpdateBroker *updateBroker `json:"updateBroker,omitempty"`
	AlterSet     *alterSet     `json:"alterSet,omitempty"`
	Elect        *elect        `json:"elect,omitempty"`
	Forget       *forget       `json:"forget,omitempty"`
	Settings     *Settings     `json:"settings,omitempty"`
}

func (c command) apply(s *state) error {
	switch {
	case c.ClaimID != nil:
		return c.ClaimID.apply(s, c.Group)
	case c.UpdateBroker != nil:
		return c.UpdateBroker.apply(s, c.Group)
	case c.AlterSet != nil:
		return c.AlterSet.apply(s, c.Group)
	case c.Elect != nil:
		return c.Elect.apply(s, c.Group)
	case c.Forget != nil:
		return c.Forget.apply(s, c.Group)
	case c.Settings != nil:
		s.Settings = *c.Settings
	}
	return nil
}

// outcome is a command's group before and after it, and its refusal if any.
type outcome struct {
	before, after Group
	err           error
}

// machine is the state, as raft drives it.
type machine struct {
	// fail is told of an entry that can't be read. The machine then stands still, since
	// skipping the entry would make it differ from the other nodes'.
	fail func(error)

	mu     sync.RWMutex
	state  state
	broken error
}

func newMachine(fail func(error)) *machine { return &machine{fail: fail, state: newState()} }

// decodeVersioned reads a command or a snapshot.
func decodeVersioned(data []byte, v any) error {
	var head struct{ Version int }
	if err := json.Unmarshal(data, &head); err != nil {
		return fmt.Errorf("%w; %s", err, damageCure)
	}
	if head.Version != formatVersion {
		return fault.New(fault.ErrUnsupported, "it has format version %d, and this release of Silo reads version %d; run a later release", head.Version, formatVersion)
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	return decoder.Decode(v)
}

// Apply returns an outcome.
func (m *machine) Apply(entry *raft.Log) any {
	m.mu.Lock()
	defer m.mu.Unlock()
	var c command
	if err := decodeVersioned(entry.Data, &c); err != nil && m.broken == nil {
		m.broken = fmt.Errorf("entry %d of the controller's log can't be read: %w", entry.Index, err)
		m.fail(m.broken)
	}
	if m.broken != nil {
		return outcome{err: fault.New(ErrNotLeader, "%v", m.broken)}
	}
	if c.Term != entry.Term {
		return outcome{err: fault.New(ErrNotLeader, "the controllers have had an election meanwhile; try again")}
	}
	before := m.state.Groups[c.Group]
	err := c.apply(&m.state)
	return outcome{before, m.state.Groups[c.Group], err}
}

func (m *machine) Snapshot() (raft.FSMSnapshot, error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	copied := m.state
	copied.Groups, copied.Forgotten = maps.Clone(copied.Groups), maps.Clone(copied.Forgotten)
	return snapshot(copied), m.broken
}

func (m *machine) Restore(source io.ReadCloser) error {
	data, err := io.ReadAll(source)
	if err != nil {
		return err
	}
	restored := newState()
	err = decodeVersioned(data, &restored)
	m.mu.Lock()
	defer m.mu.Unlock()
	if err != nil {
		m.broken = fmt.Errorf("the controller's snapshot can't be read: %w", err)
		m.fail(m.broken)
		return m.broken
	}
	m.state = restored
	return nil
}

func (m *machine) group(name string) (Group, bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	g, known := m.state.Groups[name]
	return g, known
}

func (m *machine) groupOrNew(cluster, name string) Group {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.state.groupOrNew(cluster, name)
}

func (m *machine) groups() []Group {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.SortedFunc(maps.Values(m.state.Groups), func(a, b Group) int { return strings.Compare(a.Name, b.Name) })
}

func (m *machine) settings() Settings {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.state.Settings
}

type snapshot state

func (s snapshot) Persist(sink raft.SnapshotSink) error {
	if err := json.NewEncoder(sink).Encode(s); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	return sink.Close()
}

func (snapshot) Release() {}
