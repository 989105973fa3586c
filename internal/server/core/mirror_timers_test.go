package core_test

import (
	"context"
	"errors"
	"math"
	"testing"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/store/timerlog"
	st "github.com/silo/silo/internal/test/storetest"
)

// masterWithTimers is a master whose timer checkpoint the test decides.
type masterWithTimers struct {
	directMaster
	timers func() (timerlog.Checkpoint, error)
}

func (m masterWithTimers) Timers(context.Context) (timerlog.Checkpoint, error) { return m.timers() }

func (p *pair) awaitLog() {
	p.t.Helper()
	st.Eventually(p.t, "the log's copy", func() bool { return p.replica.Status().Store.LogEnd >= p.master.Status().Store.Appended })
}

func TestAPromotedReplicaHasExactlyItsMastersTimers(t *testing.T) {
	p := startPair(t)
	p.master.send(message(orders, "fired", "TIMER_DELAY_MS", "20"))
	recalled, waiting := p.master.sendTimed(inAnHour(orders, "recalled")), p.master.sendTimed(inAnHour(orders, "waiting"))
	st.Must(t, p.master.recall(orders.Topic, recalled))
	p.master.await("g", orders, 10)
	p.awaitLog()
	st.Must(t, p.mirror.Copy(t.Context()))
	st.Must(t, p.master.Stop())

	promoted := p.replica.restart("brokerRole=ASYNC_MASTER")
	st.WantEqual(t, "timers", promoted.timers(), 1)
	st.Must(t, promoted.recall(orders.Topic, waiting))
	st.WantEqual(t, "timers after the recall", promoted.timers(), 0)
	promoted.pull(pullOf("g", orders, 10)).wantBodies("fired")
}

func TestATimerCheckpointWaitsForTheLogThatItReliesOn(t *testing.T) {
	p := startPair(t)
	p.master.send(inAnHour(orders, "m"))
	p.awaitLog()
	mirror := p.replica.Mirror(masterWithTimers{directMaster{p.master}, func() (timerlog.Checkpoint, error) {
		// RocketMQ fires the timer at the last moment, and the replica does not get the copy.
		st.Must(t, p.replica.Store.SetReplication(t.Context(), silo.Replication{Role: silo.RoleReplica}))
		p.master.send(message(orders, "m"))
		return timerlog.Checkpoint{ReadTime: math.MaxInt64, MasterOffset: 1}, nil
	}})
	st.Must(t, mirror.Copy(t.Context()))
	st.WantEqual(t, "timers without the log", p.replica.timers(), 1)
	p.connect()
	p.awaitLog()
	st.Must(t, mirror.AdoptOffsets(t.Context()))
	st.WantEqual(t, "timers with the log", p.replica.timers(), 0)
}

func TestOffsetsAreCopiedFromAMasterWithoutATimerCheckpoint(t *testing.T) {
	p := startPair(t)
	failure := errors.New("no response")
	p.mirror = p.replica.Mirror(masterWithTimers{directMaster{p.master}, func() (timerlog.Checkpoint, error) { return timerlog.Checkpoint{}, failure }})
	p.copyAndWant(nil) // a master that has stored no timer is not asked

	p.master.send(inAnHour(orders, "m"))
	p.awaitLog()
	p.master.commit("g", 1)
	st.WantError(t, p.mirror.Copy(t.Context()), failure)
	p.replica.wantOffset(1)

	failure = fault.New(core.ErrRefused, "request code 60 is not supported")
	p.master.commit("g", 2)
	p.copyAndWant(map[string]silo.QueueOffset{"g": 2})
	st.WantEqual(t, "timers", p.replica.timers(), 1)
}

func TestASyncMasterWithoutAReplicaWarnsOfASendAndNotOfARecall(t *testing.T) {
	c := start(t, recalls, "brokerRole=SYNC_MASTER")
	sent, err := c.Send(t.Context(), c.from, &core.Send{Message: inAnHour(orders, "m")})
	st.Must(t, err)
	_, warning, err := sent.Wait()
	st.Must(t, err)
	st.WantError(t, warning, fault.ErrNoReplica)
	st.Must(t, c.recall(orders.Topic, sent.RecallHandle))
	st.WantEqual(t, "timers", c.timers(), 0)
}
