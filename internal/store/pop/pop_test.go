package pop_test

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/store/pop"
	"github.com/silo/silo/internal/test/simfs"
	st "github.com/silo/silo/internal/test/storetest"
)

func TestOutstandingMessagesComeOnceWhenTheyAreVisible(t *testing.T) {
	for name, takeOver := range map[string]func(rig){
		"open": rig.takeOver,
		"after recover": func(r rig) {
			r.leave()
			st.Must(r.T, st.ErrorOf(silo.Recover(r.NewProcess(), st.RigDir, nil)))
			r.Open()
		},
		"promotion": func(r rig) {
			r.Options.Replication.Role = silo.RoleReplica
			r.takeOver()
			r.Advance(time.Second)
			st.WantEqual(r.T, "the replica's revive queue", r.Range(revive).Max, 4)
			r.Options.Replication.Role = silo.RoleMaster
			st.Must(r.T, r.SetReplication(r.T.Context(), r.Options.Replication))
		},
		"a few at a time": func(r rig) {
			pop.LimitMemory(r.T, 2)
			r.takeOver()
		},
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, func(r rig) {
				r.mixedPops()
				visible := r.Now().Add(invisible)
				takeOver(r)
				r.wantFinished()
				r.wantReceived(visible.Sub(r.Now())-time.Millisecond, "")
				r.wantReceived(2*time.Millisecond, leftByMixedPops)

				// A replica may not have been given the revive group's offset.
				st.Must(r.T, r.DeleteGroup(r.T.Context(), reviveGroup))
				r.Stop()
				r.Open()
				r.wantFinished()
				r.wantReceived(time.Second, "")
			})
		})
	}
}

func TestWhatAPopSays(t *testing.T) {
	for name, c := range map[string]struct {
		write func(r rig)
		want  string
	}{
		"filtered":         {func(r rig) { r.pop(1).log(fired, "ck", `"n":3,"d":[0,2,5]`).ack(fired, 3) }, "1#2 6#2"},
		"merged acks":      {func(r rig) { r.pop(1).log(fired, "ck", `"n":3,"bm":5`) }, "2#2"},
		"32 merged acks":   {func(r rig) { r.pop(0).log(fired, "ck", `"n":32,"bm":-3`) }, "1#2"},
		"suspended":        {func(r rig) { r.pop(1).log(fired, "ck", `"n":1,"sp":true`) }, "1#1"},
		"fired and waits":  {func(r rig) { r.pop(1).of(fired, 1).of(waiting, 1) }, "1#2"},
		"popped twice":     {func(r rig) { r.pop(1).of(fired, 2); r.pop(2).of(waiting, 1) }, "1#2 2#2"},
		"only an ack":      {func(r rig) { r.pop(1).ack(waiting, 1) }, ""},
		"past the queue":   {func(r rig) { r.pop(9).of(fired, 3) }, "9#2"},
		"of another topic": {func(r rig) { popped{r, "gone", 0, r.Now()}.of(fired, 3) }, ""},
		"hidden for ever":  {func(r rig) { r.pop(1).log(fired, "ck", `"n":1,"it":9223372036854775807`) }, ""},
		"invisible time changed": {func(r rig) {
			first := r.pop(1).of(waiting, 1)
			r.Advance(time.Second)
			r.pop(1).of(waiting, 1)
			first.ack(waiting, 1)
		}, "1#2"},
		"older than its topic": {func(r rig) {
			r.pop(10).of(fired, 1)
			r.putPopped(1)
		}, ""},
		"malformed": {func(r rig) {
			for _, members := range []string{`"n":`, `"n":33`, `"n":-1`, `"n":2,"d":[0]`, `"n":1,"c":""`, `"n":1,"t":"../x"`, `"n":1,"q":-1`} {
				r.pop(0).log(fired, "ck", members).log(waiting, "ck", members)
			}
			r.pop(1).of(fired, 1).log(fired, "ack", `"ao":"x"`).log(waiting, "other", `"ao":1`)
		}, "1#2"},
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, func(r rig) {
				r.putPopped(10)
				c.write(r)
				r.takeOver()
				r.wantFinished()
				r.wantReceived(invisible+time.Second, c.want)
			})
		})
	}
}

func TestRocketMQsRetriesAreDelivered(t *testing.T) {
	for _, topic := range []string{retries.Topic, "%RETRY%workers+orders"} {
		t.Run(topic, func(t *testing.T) {
			inRig(t, func(r rig) {
				r.putPopped(1)
				r.write(topic, "acked", 1, "1ST_POP_TIME", "1")
				r.write(topic, "popped", 3, "1ST_POP_TIME", "1")
				r.write(topic, "old", 1, "1ST_POP_TIME", "1")
				r.write(topic, "new", 2, "1ST_POP_TIME", "1", "ORIGIN_GROUP", group)
				popped{r, topic, 0, r.Now()}.of(waiting, 2).ack(waiting, 0)
				r.MustCommit(group, silo.Queue{Topic: topic}, 2)
				r.takeOver()
				r.wantReceived(time.Second, "new#3 old#2")
				r.Stop()
				r.Open()
				r.wantReceived(invisible, "popped#5")
				r.WantCommitted(group, silo.Queue{Topic: topic}, r.Range(silo.Queue{Topic: topic}).Max)
			})
		})
	}
}

func TestAMessageWithNoRoomForARetryIsNotLost(t *testing.T) {
	for spare, want := range map[int]string{400: "large#2 small#2", 170: "acked#1 large#1 small#2"} {
		inRig(t, func(r rig) {
			r.write("orders", "small", 0)
			r.write("orders", fmt.Sprintf("%-*s", int(r.Options.SegmentBytes)-spare, "large"), 0)
			r.write("orders", "acked", 0)
			r.MustCommit(group, st.Orders, 3)
			r.pop(0).of(waiting, 3).ack(waiting, 2)
			r.takeOver()
			r.wantFinished()
			r.wantReceived(invisible+time.Second, want)
		})
	}
}

func TestAnExpiredMessageDoesNotStallTheRest(t *testing.T) {
	inRig(t, func(r rig) {
		r.putPopped(1)
		r.Fill(silo.Queue{Topic: "filler"}, 20)
		r.putPopped(1)
		r.pop(0).of(fired, 2)
		st.Must(r.T, st.ErrorOf(r.Expire(r.T.Context(), st.AllButLastSegment)))
		r.takeOver()
		r.wantFinished()
		r.wantReceived(invisible+time.Second, "1#2")
	})
}

func TestAMessageBehindABadQueueEntryComesAfterTheRepair(t *testing.T) {
	inRig(t, func(r rig) {
		r.putPopped(3)
		r.pop(0).of(waiting, 3).ack(waiting, 2)
		r.Stop()
		r.PatchFile("consumequeue/orders/0/00000000000000000000", 7, []byte{1})
		r.Options.Paused = false
		r.Open()
		st.WantEqual(r.T, "errors that name the cure", len(r.Logs.Containing("POP messages can't be taken over; run `silo repair`")), 1)
		r.wantReceived(invisible+time.Second, "1#2")
		r.Stop()
		st.Must(r.T, st.ErrorOf(silo.Repair(r.NewProcess(), st.RigDir, nil)))
		r.Open()
		r.wantFinished()
		r.wantReceived(time.Second, "0#2 1#2")
	})
}

func TestDeletingTheGroupEndsItsRetries(t *testing.T) {
	inRig(t, func(r rig) {
		r.putPopped(1)
		r.pop(0).of(waiting, 1)
		r.takeOver()
		r.WantPositions(silo.Position{Group: group, Queue: retries, Retrying: 1}, silo.Position{Group: group, Queue: st.Orders, Next: 1})
		st.Must(r.T, r.DeleteGroup(r.T.Context(), group))
		r.wantReceived(invisible+time.Second, "0#1")
	})
}

func TestAStoreWithoutPopsIsNotWrittenTo(t *testing.T) {
	inRig(t, func(r rig) {
		r.putPopped(1)
		st.MustPut(r.T, r.Store, silo.Message{Queue: st.Orders, DeliverAt: r.Now().Add(time.Hour)})
		r.pop(0).of(fired, 1)
		r.MustCommit(reviveGroup, revive, 0)
		before := r.Stats().LogEnd
		r.takeOver()
		st.WantEqual(r.T, "the log's end", r.Stats().LogEnd, before)
		st.WantEqual(r.T, "the lines about POP", r.Logs.Containing("POP"), nil)
	})
}

// The process dies at each change to the disk in turn. No message is lost or early, and
// none that was acknowledged comes again.
func TestATakeoverSurvivesACrashAtEveryPoint(t *testing.T) {
	var left *simfs.Disk
	var points atomic.Int64
	inRig(t, func(r rig) {
		r.mixedPops()
		r.write("%RETRY%workers+orders", "v2", 1)
		r.leave()
		st.Must(r.T, st.ErrorOf(silo.Recover(r.NewProcess(), st.RigDir, nil))) // which has crash tests of its own
		r.Disk.Sync()
		left = r.Disk.Clone()
		r.SetHook(func(call simfs.Call) error {
			if call.Op.Changes() {
				points.Add(1)
			}
			return nil
		})
		r.Open()
		r.SetHook(nil)
	})
	for point := range points.Load() + 1 {
		for name, crash := range map[string]func(*simfs.Disk){"kill": func(*simfs.Disk) {}, "power cut": (*simfs.Disk).CutPower} {
			t.Run(fmt.Sprint(name, " at ", point), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					r := rig{st.NewRig(t, 1, &silo.Options{Flush: silo.FlushAsync})}
					r.Disk = left.Clone()
					r.KillAt(point)
					if r.TryOpen() == nil {
						r.Process.Kill()
						r.CloseKilled()
					}
					r.SetHook(nil)
					crash(r.Disk)
					r.Open()
					r.wantFinished()
					st.WantEqual(r.T, "what is visible at once", slices.Compact(r.receive(time.Second)), []string{"v2#2"})
					r.StepClock(invisible)
					st.WantEqual(r.T, "what was hidden", strings.Join(slices.Compact(r.receive(time.Second)), " "), leftByMixedPops)
				})
			})
		}
	}
}

func TestARetryOfRocketMQWithNoRoomRepeatsNoOther(t *testing.T) {
	inRig(t, func(r rig) {
		r.putPopped(1)
		r.write("%RETRY%workers+orders", "big"+strings.Repeat(" ", 16<<10-160), 1)
		r.write("%RETRY%workers+orders", "small", 1)
		r.takeOver()
		r.wantReceived(time.Minute, "small#2")
		r.Stop()
		r.Open()
		r.wantReceived(time.Minute, "")
		st.WantEqual(t, "dead letters", r.Range(silo.Queue{Topic: "%DLQ%workers"}).Max, 1)
	})
}

func TestARewindEndsTheRetriesOfPops(t *testing.T) {
	inRig(t, func(r rig) {
		r.putPopped(2)
		r.pop(0).of(waiting, 2).ack(waiting, 0)
		r.takeOver()
		r.MustCommit(group, st.Orders, 0)
		r.wantReceived(time.Hour, "0#1 1#1")
	})
}
