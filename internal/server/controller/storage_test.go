package controller

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/silo/silo/internal/fault"
	st "github.com/silo/silo/internal/test/storetest"
)

func startOn(t *testing.T, dir string) (*Controller, error) {
	node, err := Start(t.Context(), Config{Dir: dir, Listen: "127.0.0.1:0"}, new(journal))
	if err == nil {
		t.Cleanup(func() { st.Must(t, node.Close()) })
	}
	return node, err
}

func mustStartOn(t *testing.T, dir string) *Controller {
	t.Helper()
	node, err := startOn(t, dir)
	st.Must(t, err)
	return node
}

func TestTheStateOutlastsARestartAndAReset(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	node := mustStartOn(t, dir)
	formGroup(t, node)
	st.Must(t, node.node.raft.Snapshot().Error())
	st.Must(t, node.Configure(t.Context(), Settings{ElectUnclean: true}))
	if _, err := startOn(t, dir); err == nil || !strings.Contains(err.Error(), "another controller is running") {
		t.Fatalf("a second controller on the directory got %v", err)
	}
	for _, reset := range []bool{false, true} {
		st.Must(t, node.Close())
		if reset {
			st.Must(t, ResetPeers(dir, slog.New(slog.DiscardHandler)))
		}
		id := node.peers.id
		node = mustStartOn(t, dir)
		st.WantEqual(t, "the id is new", node.peers.id != id, reset)
		st.WantEqual(t, "the group", rolesAt(t, node), formed)
		st.WantEqual(t, "the settings", node.Settings(), Settings{ElectUnclean: true})
	}
	st.Must(t, node.Close())
	st.Must(t, os.Remove(filepath.Join(dir, databaseName)))
	_, err := startOn(t, dir)
	st.WantError(t, err, fault.ErrInvalid, "has lost "+databaseName)
}

func TestALogOfALaterReleaseIsRefused(t *testing.T) {
	dir := t.TempDir()
	node := mustStartOn(t, dir)
	st.Must(t, node.node.raft.Apply([]byte(`{"version":2}`), 0).Error())
	st.WantError(t, node.Health(), fault.ErrUnsupported)
	st.Must(t, node.Close())
	_, err := startOn(t, dir)
	st.WantError(t, err, fault.ErrUnsupported, "later release")
}

func TestDamageIsNamedWithItsCure(t *testing.T) {
	good := t.TempDir()
	node := mustStartOn(t, good)
	formGroup(t, node)
	st.Must(t, node.Close())
	data, err := os.ReadFile(filepath.Join(good, databaseName))
	st.Must(t, err)
	metaPages := 2 * os.Getpagesize()
	for name, damaged := range map[string][]byte{
		"cut short":       data[:metaPages],
		"zeroed":          append(bytes.Clone(data[:metaPages]), make([]byte, len(data)-metaPages)...),
		"one bit flipped": bytes.ReplaceAll(data, []byte(`"inSync":[1,2]`), []byte(`"inSync":[1,3]`)),
	} {
		dir := t.TempDir()
		st.Must(t, os.WriteFile(filepath.Join(dir, databaseName), damaged, 0o600))
		if _, err := startOn(t, dir); err == nil || !strings.Contains(err.Error(), damageCure) {
			t.Errorf("%s: got %v", name, err)
		}
	}

	st.Must(t, ResetPeers(good, slog.New(slog.DiscardHandler))) // which leaves the state in a snapshot alone
	st.Must(t, mustStartOn(t, good).Close())
	st.Must(t, os.RemoveAll(filepath.Join(good, snapshotsName)))
	if _, err := startOn(t, good); err == nil || !strings.Contains(err.Error(), damageCure) {
		t.Errorf("without its snapshots: got %v", err)
	}
}

func TestAFailedWriteStopsTheNode(t *testing.T) {
	node := mustStartOn(t, t.TempDir())
	st.Must(t, node.storage.close())
	st.WantError(t, node.Configure(t.Context(), Settings{}), ErrNotLeader)
	<-node.Done()
	if err := node.Err(); err == nil || !strings.Contains(err.Error(), "free space") {
		t.Errorf("got %v", err)
	}
	st.Must(t, node.Close())
}

func TestAFailedWriteOfTheVoteOrTheTermNamesItsCure(t *testing.T) {
	var failures int
	db, err := openDatabase(filepath.Join(t.TempDir(), databaseName), func(error) { failures++ })
	st.Must(t, err)
	st.Must(t, db.Close())
	st.WantError(t, db.Set([]byte("vote"), nil), bolterrors.ErrDatabaseNotOpen, "free space")
	st.WantError(t, db.SetUint64([]byte("term"), 1), bolterrors.ErrDatabaseNotOpen, "free space")
	st.WantEqual(t, "failures", failures, 2)
}

func TestOthersDirectoriesAreLeftAlone(t *testing.T) {
	for name, want := range map[string]string{"commitlog": "message store", "dledger-n0": "RocketMQ's controller", "raft_meta": "RocketMQ's controller"} {
		dir := t.TempDir()
		st.Must(t, os.Mkdir(filepath.Join(dir, name), 0o700))
		_, err := startOn(t, dir)
		st.WantError(t, err, fault.ErrInvalid, want)
		entries, _ := os.ReadDir(dir)
		st.WantEqual(t, "entries", len(entries), 1)
	}
}
