package controller

import (
	"io"
	"sync/atomic"

	"github.com/hashicorp/raft"
)

// Memory stands in for a node's directory in a simulation. What is written to it counts as
// synced, and is there for the next node that is started on it. One node may use it at a time.
type Memory struct {
	id        string
	store     *raft.InmemStore
	snapshots memorySnapshots
}

// NewMemory returns the equivalent of an empty directory.
func NewMemory() *Memory {
	m := &Memory{id: newID(), store: raft.NewInmemStore()}
	m.snapshots.latest.Store(raft.NewInmemSnapshotStore())
	return m
}

func (m *Memory) open() *storage {
	return &storage{id: m.id, log: m.store, stable: m.store, snapshots: &m.snapshots, close: func() error { return nil }}
}

// memorySnapshots replaces its snapshot only with a whole one, which raft's own store in memory does not ensure.
type memorySnapshots struct {
	latest atomic.Pointer[raft.InmemSnapshotStore]
}

func (m *memorySnapshots) Create(version raft.SnapshotVersion, index, term uint64, members raft.Configuration, membersIndex uint64, t raft.Transport) (raft.SnapshotSink, error) {
	next := raft.NewInmemSnapshotStore()
	sink, err := next.Create(version, index, term, members, membersIndex, t)
	return memorySink{sink, func() { m.latest.Store(next) }}, err
}

func (m *memorySnapshots) List() ([]*raft.SnapshotMeta, error) { return m.latest.Load().List() }

func (m *memorySnapshots) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	return m.latest.Load().Open(id)
}

type memorySink struct {
	raft.SnapshotSink
	keep func()
}

func (s memorySink) Close() error {
	s.keep()
	return s.SnapshotSink.Close()
}
