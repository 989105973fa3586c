package transaction_test

import (
	"testing"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/transaction"
	"github.com/silo/silo/internal/store/engine"
	st "github.com/silo/silo/internal/test/storetest"
)

func (r *rig) resume() error {
	pending, err := r.service.Resume(r.T.Context(), r.records(discarded, 0)[0])
	if err != nil {
		return err
	}
	return pending.Wait(r.T.Context())
}

func TestAResumedTransactionIsDeliveredOnce(t *testing.T) {
	for _, restart := range []bool{false, true} {
		inRig(t, func(t *testing.T, r *rig) {
			original := r.prepare("m")
			r.discardAll()
			st.Must(t, r.resume())
			st.Must(t, r.resume())
			if restart {
				r.restart()
			}
			r.Advance(checkDelay)
			r.wantChecks("m 1")
			again := r.asked[0].Record

			r.end(original, commit) // late
			r.wantOpen(0)
			r.end(engine.Receipt{QueueOffset: again.QueueOffset(), LogOffset: again.LogOffset()}, commit)
			st.WantError(t, r.resume(), transaction.ErrContrary, "committed")
			r.wantBodies(payments, "m")
			st.WantEqual(t, "open to RocketMQ", r.openToRocketMQ(), nil)
		})
	}
}

func TestATransactionOfADeletedTopicIsNotResumed(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.prepare("m")
		r.discardAll()
		st.Must(t, r.engine.DeleteTopic(t.Context(), payments.Topic))
		st.WantError(t, r.resume(), fault.ErrInvalid, "deleted")
	})
}
