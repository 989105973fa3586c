package controller

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/vfs"
)

const (
	databaseName  = "controller.db"
	snapshotsName = "snapshots" // raft's choice
	keptSnapshots = 2
	idKey         = "SiloNodeID"
)

// storage is what a node keeps between runs.
type storage struct {
	id        string
	log       raft.LogStore
	stable    raft.StableStore
	snapshots raft.SnapshotStore
	close     func() error
}

func newID() string { return strings.ToLower(rand.Text()[:16]) }

// openStorage returns a storage that calls fail when it can no longer be relied on.
func openStorage(config Config, logger *slog.Logger, fail func(error)) (*storage, error) {
	if config.Memory != nil {
		return config.Memory.open(), nil
	}
	dir := config.Dir
	if err := checkDir(dir); err != nil {
		return nil, err
	}
	if err := vfs.MkdirSynced(vfs.OS, filepath.Clean(dir)); err != nil {
		return nil, err
	}
	db, err := openDatabase(filepath.Join(dir, databaseName), fail)
	if err != nil {
		return nil, err
	}
	s := &storage{log: db, stable: db, close: db.Close}
	if s.snapshots, err = raft.NewFileSnapshotStoreWithLogger(dir, keptSnapshots, raftLogger(logger)); err == nil {
		err = catchDamage(func() error { return s.loadID(dir) })
	}
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return s, nil
}

// checkDir refuses a directory that belongs to something else.
func checkDir(dir string) error {
	if dir == "" {
		return fault.Invalid("a controller needs a directory")
	}
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	has := func(patterns ...string) bool {
		return slices.ContainsFunc(entries, func(entry fs.DirEntry) bool {
			return slices.ContainsFunc(patterns, func(pattern string) bool {
				matches, _ := filepath.Match(pattern, entry.Name())
				return matches
			})
		})
	}
	switch {
	case has(databaseName):
	case has("commitlog", "consumequeue", "brokerIdentity", "checkpoint"):
		return fault.Invalid("%s is a message store; give the controller a directory of its own", dir)
	case has("dledger-*", "DLedgerController", "jRaftController", "raft_meta"):
		return fault.Invalid("%s belongs to RocketMQ's controller, whose files Silo does not read; give this controller an empty directory", dir)
	}
	return nil
}

// loadID makes the node's id if the directory is new.
func (s *storage) loadID(dir string) error {
	id, err := s.stable.Get([]byte(idKey))
	if s.id = string(id); !errors.Is(err, raftboltdb.ErrKeyNotFound) {
		return err
	}
	if snapshots, err := s.snapshots.List(); err != nil || len(snapshots) > 0 {
		return cmp.Or(err, fault.Invalid("%s has %s, but has lost %s; empty it, and this controller copies the state from its peers, if it has any", dir, snapshotsName, databaseName))
	}
	s.id = newID()
	return errors.Join(vfs.OS.SyncDir(dir), s.stable.Set([]byte(idKey), []byte(s.id)))
}

// ResetPeers makes the stopped node in dir a cluster of its own, with the state that it has. That is for when a
// majority is lost for good: the state may lack the last changes. The node gets a new id, so that its former peers don't know it.
func ResetPeers(dir string, logger *slog.Logger) (err error) {
	if _, err := os.Stat(filepath.Join(dir, databaseName)); err != nil {
		return fmt.Errorf("%s holds no controller's state: %w", dir, err)
	}
	s, err := openStorage(Config{Dir: dir}, logger, func(error) {}) // RecoverCluster returns such errors
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.close()) }()
	id := newID()
	_, unused := raft.NewInmemTransport(raft.ServerAddress(id))
	if err := catchDamage(func() error {
		return raft.RecoverCluster(raftConfig(id, logger), newMachine(func(error) {}), s.log, s.stable, s.snapshots, unused, voters(id))
	}); err != nil {
		return fmt.Errorf("the peers of %s can't be reset: %w", dir, err)
	}
	return s.stable.Set([]byte(idKey), []byte(id))
}
