package transaction_test

import (
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/transaction"
	"github.com/silo/silo/internal/store/engine"
	st "github.com/silo/silo/internal/test/storetest"
)

func TestATransactionEndsOnce(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		kept, dropped, open := r.prepare("kept"), r.prepare("dropped"), r.prepare("open")
		r.wantBodies(payments)
		for range 2 {
			r.end(kept, commit)
			r.end(kept, commit)
			r.end(kept, rollback)
			r.end(dropped, rollback)
			r.end(dropped, commit)
			r.wantBodies(payments, "kept")
			st.WantEqual(t, "open to RocketMQ", r.openToRocketMQ(), []string{"open"})
			r.restart()
		}
		r.end(open, commit)
		r.wantBodies(payments, "kept", "open")
		r.wantOpen(0)
	})
}

func TestFindRefusesWhatIsNotTheGroupsHalfMessage(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		first, second := r.prepare("first"), r.prepare("second")
		plain := foreignHalf("plain")
		plain.Queue = payments
		find := func(group string, queueOffset, logOffset int64) error {
			return st.ErrorOf(r.service.Find(t.Context(), group, queueOffset, logOffset))
		}
		st.WantError(t, find("other", first.QueueOffset, first.LogOffset), transaction.ErrUnknown)
		st.WantError(t, find(producers, first.QueueOffset, second.LogOffset), transaction.ErrUnknown)
		st.WantError(t, find(producers, 0, r.put(plain).LogOffset), transaction.ErrUnknown)
		st.WantError(t, find(producers, first.QueueOffset, first.LogOffset+1), silo.ErrNotFound)
		st.WantError(t, find(producers, first.QueueOffset, 1<<40), silo.ErrNotFound)
	})
}

func TestTheLargestHalfMessageCanBeRenewedAndCommitted(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		for size := st.SmallSegment; size > 0; size-- {
			m := message("large")
			m.Body = make([]byte, size)
			half, err := r.tryPrepare(m)
			if err != nil {
				st.WantError(t, err, silo.ErrInvalid, "too little room")
				continue
			}
			r.expirePast(half)
			r.end(half, commit)
			break
		}
		st.WantEqual(t, "delivered", r.engine.Range(payments).Max, 1)
	})
}

func TestAProducerIsAskedUntilTheTransactionIsDiscarded(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		answered := r.prepare("answered")
		r.prepare("ignored")
		r.wantChecks()
		r.Advance(checkDelay)
		r.offline = true
		for range maxChecks + 1 { // these don't count
			r.wantChecks()
		}
		r.offline = false

		r.wantChecks("answered 1", "ignored 1")
		shown := record.Record(r.asked[0].Shown)
		st.WantEqual(t, "the queue shown", shown.Queue(), payments)
		r.end(engine.Receipt{QueueOffset: shown.QueueOffset(), LogOffset: shown.LogOffset()}, commit)
		r.end(answered, commit)
		r.wantChecks("ignored 2")
		r.wantChecks()
		r.wantBodies(discarded, "ignored")
		r.wantBodies(payments, "answered")
		st.WantEqual(t, "open to RocketMQ", r.openToRocketMQ(), nil)
	})
}

func TestAMessageSetsItsOwnCheckDelay(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		m := message("patient")
		m.Properties.Set("CHECK_IMMUNITY_TIME_IN_SECONDS", "60")
		st.Must(t, st.ErrorOf(r.tryPrepare(m)))
		r.Advance(59 * time.Second)
		r.wantChecks()
		r.restart()
		r.wantChecks()
		r.Advance(time.Second)
		r.wantChecks("patient 1")
	})
}

func TestALateCommitDeliversOnce(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		late, dropped := r.prepare("late"), r.prepare("dropped")
		r.end(dropped, rollback)
		r.discardAll()
		for range 2 {
			var commits errgroup.Group
			for _, half := range []engine.Receipt{late, late, late, dropped} {
				commits.Go(func() error { return r.tryEnd(half, commit) })
			}
			st.Must(t, commits.Wait())
			r.restart()
			r.wantBodies(payments, "late")
		}
		r.wantLogged("its message is delivered")
		r.wantLogged("ended without its message")
	})
}

func TestRocketMQsCopiesAreOneTransaction(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		original := r.put(foreignHalf("open"))
		copied := r.put(foreignHalf("open", "TRANSACTION_CHECK_TIMES", "1"))
		first, second := r.put(foreignHalf("ended")), r.put(foreignHalf("ended too"))
		r.put(engine.Message{Queue: ops, Tag: "d", Body: fmt.Appendf(nil, "%d,%d,", first.QueueOffset, second.QueueOffset)})
		r.takeOver()
		r.Advance(checkDelay)
		r.wantChecks("open 2")
		r.end(original, commit)
		r.end(copied, commit)
		r.restart()
		r.wantOpen(0)
		r.wantBodies(payments, "open")
	})
}

func TestRocketMQsCopyOfARenewedHalfMessageIsTheSameTransaction(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.expirePast(r.prepare("open"))
		m := engine.MessageOf(r.records(halves, 0)[0])
		m.PreparedOffset = 0
		m.Properties.Set("TRANSACTION_CHECK_TIMES", "1")
		copied := r.put(m)
		r.takeOver()
		r.Advance(checkDelay)
		r.wantChecks("open 2")
		r.end(copied, commit)
		r.wantOpen(0)
		r.wantBodies(payments, "open")
		st.WantEqual(t, "the property", r.records(payments, 0)[0].Properties().Get("SILO_FIRST_HALF"), nil)
	})
}

func TestAProducerCannotForgeARenewal(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		victim := r.prepare("victim")
		place := fmt.Sprintf("%d:%d:%d", victim.QueueOffset, victim.LogOffset, victim.StoreTime)
		// Only a broker that does not know the property would store this one.
		foreign := r.put(foreignHalf("foreign", "SILO_FIRST_HALF", place))
		m := message("own")
		m.Properties.Set("SILO_FIRST_HALF", place)
		m.Properties.Set("TRANSACTION_CHECK_TIMES", "99")
		own, err := r.tryPrepare(m)
		st.Must(t, err)
		r.takeOver()
		r.Advance(checkDelay)
		r.wantChecks("victim 1", "foreign 1", "own 1")
		for _, half := range []engine.Receipt{foreign, own, victim} {
			r.end(half, commit)
		}
		r.wantBodies(payments, "foreign", "own", "victim")
	})
}

func TestOnlyAMasterHasTransactions(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		ended, open := r.prepare("ended"), r.prepare("open")
		r.end(ended, rollback)
		r.Advance(checkDelay)

		r.become(silo.RoleReplica)
		st.WantError(t, st.ErrorOf(r.tryPrepare(message("refused"))), engine.ErrReplica)
		st.WantError(t, r.tryEnd(open, commit), engine.ErrReplica)
		r.wantOpen(0)
		r.wantChecks()
		r.WantPositions()

		r.become(silo.RoleMaster)
		r.Advance(time.Hour) // the service's own round finds the transaction too old
		r.wantBodies(discarded, "open")
		r.end(ended, commit)
		r.end(open, commit)
		r.wantBodies(payments, "open")
	})
}
