package core_test

import (
	"syscall"
	"testing"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/test/coretest"
	"github.com/silo/silo/internal/test/simfs"
	st "github.com/silo/silo/internal/test/storetest"
)

func TestANewGroupCanReadFromAFullDisk(t *testing.T) {
	disk, fill := coretest.FailingDisk(simfs.OpWrite, syscall.ENOSPC)
	first := startWith(t, coretest.Setup{FS: disk})
	t.Cleanup(func() { _ = first.Stop() }) // it can't save the consumer offsets
	first.send(tagged("kept", "red"))

	fill()
	first.join("one")
	first.wantRebalance()
	first.as("").join("two")
	first.wantRebalance()
	first.pull(subscribed(pullOf("g", orders, 0))).wantBodies("kept")
	first.commit("g", 0)
}

func TestAFailedSyncStopsSendsAndNotPulls(t *testing.T) {
	disk, fail := coretest.FailingDisk(simfs.OpSync, syscall.EIO)
	c := startWith(t, coretest.Setup{FS: disk})
	c.send(message(orders, "kept"))
	one := pullOf("g", orders, 0)
	one.MaxCount = 1
	c.pull(one).wantBodies("kept")

	fail()
	st.WantError(t, c.sendError(message(orders, "in doubt")), core.ErrUnavailable, "input/output error")
	c.pull(one).wantBodies("kept")
	st.WantError(t, c.Stop(), syscall.EIO)
}

func TestAStoreThatTakesNoWritesKeepsItsTopicsAndGetsNoMore(t *testing.T) {
	c := startWith(t, coretest.Setup{Options: func(o *silo.Options) { o.MinFreeBytes = 1 << 62 }})
	st.WantError(t, c.DeleteTopic(t.Context(), c.from, orders.Topic), core.ErrUnavailable, "disk")
	st.Must(t, st.ErrorOf(c.Topic(c.from, orders.Topic)))
	st.WantError(t, st.ErrorOf(c.trySend(creating(core.Send{Message: message(record.Queue{Topic: "new"}, "m")}))), core.ErrUnavailable, "disk")
	st.WantError(t, st.ErrorOf(c.Topic(c.from, "new")), core.ErrNoTopic)
}
