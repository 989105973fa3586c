package transaction_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/transaction"
	"github.com/silo/silo/internal/store/engine"
	st "github.com/silo/silo/internal/test/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	commit, rollback = true, false

	producers  = "p"
	checkDelay = 6 * time.Second
	maxAge     = 10 * time.Minute
	maxChecks  = 2
)

var (
	payments  = record.Queue{Topic: "payments"}
	halves    = record.Queue{Topic: record.HalfTopic}
	ops       = record.Queue{Topic: record.OpTopic}
	discarded = record.Queue{Topic: record.DiscardTopic}
)

// rig is a service on a store with a simulated disk. Only the test starts rounds of
// check-backs and of retention.
type rig struct {
	*st.Rig
	engine  *engine.Engine
	service *transaction.Service

	offline bool // no producer is there to get a check-back
	asked   []transaction.CheckBack
}

// inRig runs a test in simulated time, with sync flush.
func inRig(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) { test(t, newRig(t, 1, st.SmallOptions(silo.FlushSync))) })
}

func newRig(t *testing.T, seed uint64, opts *silo.Options) *rig {
	opts.Paused = true
	r := &rig{Rig: st.NewRig(t, seed, opts)}
	r.start()
	return r
}

func (r *rig) start() {
	r.T.Helper()
	r.Open()
	r.engine = engine.Of(r.Store)
	r.service = transaction.New(r.engine, transaction.Config{
		Limits: func() transaction.Limits {
			return transaction.Limits{Timeout: checkDelay, Interval: time.Hour, MaxAge: maxAge, MaxChecks: maxChecks}
		},
		Logger: r.Options.Logger,
		Ask: func(check transaction.CheckBack) bool {
			if !r.offline {
				r.asked = append(r.asked, check)
			}
			return !r.offline
		},
	})
	st.Must(r.T, r.engine.Resume(r.T.Context(), r.service))
}

func (r *rig) restart() {
	r.T.Helper()
	st.Must(r.T, r.service.SaveOffsets(r.T.Context()))
	r.takeOver()
}

// takeOver restarts without saving the group's offsets, which could pass what put has stored.
func (r *rig) takeOver() {
	r.T.Helper()
	r.Stop()
	r.start()
}

func (r *rig) become(role silo.Role) {
	r.T.Helper()
	st.Must(r.T, r.SetReplication(r.T.Context(), silo.Replication{Role: role}))
}

// message returns a transaction's message, whose body is also its unique key.
func message(body string) engine.Message {
	return engine.Message{Queue: payments, Body: []byte(body), BornTime: time.Now(), Properties: record.PairsOf(map[string]string{
		transaction.PropertyPrepared: "true", transaction.PropertyGroup: producers, record.PropertyUniqueKey: body,
	})}
}

// foreignHalf returns a half message as another broker would store it, with further
// properties in pairs of name and value.
func foreignHalf(body string, properties ...string) engine.Message {
	m := message(body)
	m.Queue = halves
	m.Properties.Set(record.PropertyRealTopic, payments.Topic)
	m.Properties.Set(record.PropertyRealQueue, "0")
	for i := 0; i < len(properties); i += 2 {
		m.Properties.Set(properties[i], properties[i+1])
	}
	return m
}

// put stores a message without the service, which sees it only after takeOver.
func (r *rig) put(m engine.Message) (receipt engine.Receipt) {
	r.T.Helper()
	st.Must(r.T, r.engine.Put(r.T.Context(), &m, &receipt))
	return receipt
}

func (r *rig) tryPrepare(m engine.Message) (engine.Receipt, error) {
	pending, err := r.service.Prepare(context.Background(), m)
	if err != nil {
		return engine.Receipt{}, err
	}
	return pending.Receipts()[0], pending.Wait(context.Background())
}

func (r *rig) prepare(body string) engine.Receipt {
	r.T.Helper()
	half, err := r.tryPrepare(message(body))
	st.Must(r.T, err)
	return half
}

// tryEnd does what the broker does with a producer's request.
func (r *rig) tryEnd(named engine.Receipt, commit bool) error {
	ctx := context.Background()
	half, err := r.service.Find(ctx, producers, named.QueueOffset, named.LogOffset)
	if err != nil {
		return err
	}
	pending, err := r.service.End(ctx, half, commit)
	if err != nil {
		return err
	}
	return pending.Wait(ctx)
}

func (r *rig) end(named engine.Receipt, commit bool) {
	r.T.Helper()
	st.Must(r.T, r.tryEnd(named, commit))
}

// check runs a round of check-backs, and returns for each the body and count that its producer sees.
func (r *rig) check() (shown []string) {
	r.T.Helper()
	r.asked = nil
	st.Must(r.T, r.service.Check(r.T.Context()))
	st.Must(r.T, r.engine.FlushLog(r.T.Context()))
	for _, check := range r.asked {
		half := record.Record(check.Shown)
		shown = append(shown, fmt.Sprintf("%s %s", half.Body(), half.Properties().Get("TRANSACTION_CHECK_TIMES")))
	}
	return shown
}

func (r *rig) wantChecks(want ...string) {
	r.T.Helper()
	st.WantEqual(r.T, "check-backs", r.check(), want)
}

// discardAll lets the open transactions grow too old.
func (r *rig) discardAll() {
	r.T.Helper()
	r.Advance(maxAge + time.Second)
	r.wantChecks()
	r.wantOpen(0)
}

// fill moves the log's end on by two segments.
func (r *rig) fill() { r.Fill(st.Orders, 2*st.PerSegment) }

// expire removes all that the pins allow, and returns the log's start.
func (r *rig) expire() int64 {
	r.T.Helper()
	st.Must(r.T, st.ErrorOf(r.Expire(r.T.Context(), st.AllButLastSegment)))
	return r.engine.State().LogStart
}

// expirePast fails unless retention can remove a record.
func (r *rig) expirePast(stored engine.Receipt) {
	r.T.Helper()
	r.fill()
	if start := r.expire(); start <= stored.LogOffset {
		r.T.Fatalf("the log starts at %d, and still has offset %d", start, stored.LogOffset)
	}
}

// records returns a queue's records from an offset on.
func (r *rig) records(q record.Queue, from int64) []record.Record {
	r.T.Helper()
	page, err := r.engine.Get(r.T.Context(), q, max(from, r.engine.Range(q).Min), &engine.GetOptions{MaxCount: 1000})
	st.Must(r.T, err)
	return page.Records
}

func (r *rig) wantBodies(q record.Queue, want ...string) {
	r.T.Helper()
	var bodies []string
	for _, m := range r.records(q, 0) {
		bodies = append(bodies, string(m.Body()))
	}
	st.WantEqual(r.T, "the messages of "+q.Topic, bodies, want)
}

func (r *rig) wantOpen(want int) {
	r.T.Helper()
	st.WantEqual(r.T, "open transactions", r.service.Open(), want)
}

func (r *rig) wantLogged(text string) {
	r.T.Helper()
	if len(r.Logs.Containing(text)) == 0 {
		r.T.Fatalf("no line of the log contains %q", text)
	}
}

// openToRocketMQ returns the bodies of the half messages that RocketMQ would check back
// on after a clean stop: those from the group's offset on that no op message from the
// group's offset on ends. RocketMQ reads no op message if that offset has expired.
func (r *rig) openToRocketMQ() (bodies []string) {
	r.T.Helper()
	st.Must(r.T, r.service.SaveOffsets(r.T.Context()))
	fromOffset := func(q record.Queue) []record.Record {
		next, _, err := r.engine.Committed(r.T.Context(), transaction.Group, q)
		st.Must(r.T, err)
		if q == ops && next < r.engine.Range(q).Min {
			return nil
		}
		return r.records(q, next)
	}
	ended := map[string]bool{}
	for _, op := range fromOffset(ops) {
		for half := range strings.SplitSeq(string(op.Body()), ",") {
			ended[half] = true
		}
	}
	for _, half := range fromOffset(halves) {
		if !ended[strconv.FormatInt(half.QueueOffset(), 10)] {
			bodies = append(bodies, string(half.Body()))
		}
	}
	return bodies
}
