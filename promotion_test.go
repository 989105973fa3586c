package silo_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/silo/silo"
)

// These are the steps that SetReplication's comment gives.
func TestPromotionWhenTheMastersLogEndsWithASegment(t *testing.T) {
	dir, opts := t.TempDir(), small(silo.FlushSync)
	store, err := silo.Open(t.Context(), dir, opts)
	must(t, err)
	large := silo.Message{Queue: orders, Body: make([]byte, smallSegment/2)}
	first := mustPut(t, store, large)
	mustPut(t, store, large)
	must(t, store.Close())
	// What is left is a log whose second segment never reached the disk.
	for _, name := range []string{segmentAt(smallSegment), "silo", "consumequeue", "index", "checkpoint"} {
		must(t, os.RemoveAll(filepath.Join(dir, name)))
	}
	writeFile(t, filepath.Join(dir, "abort"), "")

	master := openStore(t, dir, asMaster(opts, silo.RoleMaster))
	wantEqual(t, "the master's end", master.Stats().Appended, smallSegment)
	replica := openStore(t, t.TempDir(), asReplica(opts, master))
	eventually(t, "the replica has the record", func() bool { return replica.Range(orders).Max == 1 })
	wantEqual(t, "the replica's end", int(replica.Stats().Appended), first.Size)

	mustPut(t, master, silo.Message{Queue: silo.Queue{Topic: "any"}})
	caughtUp(t, master, replica)
	must(t, master.SetReplication(t.Context(), silo.Replication{Role: silo.RoleReplica}))
	must(t, replica.SetReplication(t.Context(), asMaster(opts, silo.RoleMaster).Replication))
	must(t, master.SetReplication(t.Context(), replicaOf(replica)))
	mustPut(t, replica, large)
	caughtUp(t, replica, master)
}

func TestAnUnconfirmedBatchSaysWhereItIs(t *testing.T) {
	master := openStore(t, t.TempDir(), asMaster(small(silo.FlushSync), silo.RoleSyncMaster))
	receipts, err := master.PutBatch(t.Context(), []silo.Message{nthMessage(orders, 0), nthMessage(orders, 1)})
	wantError(t, err, silo.ErrMaybeStored)
	stored := readQueue(t, master, orders)
	wantEqual(t, "the receipts", receipts, []silo.Receipt{stored[0].Receipt(), stored[1].Receipt()})
}
