package pop_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/store/writer"
	st "github.com/silo/silo/internal/test/storetest"
)

const (
	group       = "workers"
	reviveGroup = "CID_RMQ_SYS_REVIVE_GROUP"
	invisible   = time.Minute
)

var (
	revive  = silo.Queue{Topic: "rmq_sys_REVIVE_LOG_DefaultCluster", ID: 3}
	retries = silo.Queue{Topic: "%RETRY%workers_orders"}
)

// rig is a store that starts paused, so that a test can write what RocketMQ would.
type rig struct{ *st.Rig }

func newRig(t *testing.T, seed uint64) rig {
	opts := st.SmallOptions(silo.FlushAsync)
	opts.SegmentBytes, opts.QueueFileBytes, opts.IndexEntries, opts.Paused = 16<<10, 100*20, 200, true
	r := rig{st.NewRig(t, seed, opts)}
	r.Open()
	return r
}

func inRig(t *testing.T, test func(r rig)) {
	synctest.Test(t, func(t *testing.T) { test(newRig(t, 1)) })
}

// leave ends RocketMQ's turn. The next Open takes over.
func (r rig) leave() {
	r.Stop()
	r.RemoveSiloState()
	r.Options.Paused = false
}

func (r rig) takeOver() {
	r.leave()
	r.Open()
}

// putPopped puts messages whose bodies are their offsets, and moves the group's offset past them.
func (r rig) putPopped(count int) {
	for range count {
		st.MustPut(r.T, r.Store, silo.Message{Queue: st.Orders, Body: fmt.Append(nil, r.Range(st.Orders).Max)})
	}
	r.MustCommit(group, st.Orders, r.Range(st.Orders).Max)
}

// write appends a record as RocketMQ would, also to a topic that Put refuses.
func (r rig) write(topic, body string, reconsumeTimes int32, properties ...string) {
	draft := record.Draft{Queue: record.Queue{Topic: topic}, Body: []byte(body), ReconsumeTimes: reconsumeTimes}
	for pair := range slices.Chunk(properties, 2) {
		draft.Properties = draft.Properties.Add(pair[0], pair[1])
	}
	batch := writer.NewBatch()
	defer batch.Release()
	batch.Add(&draft, nil)
	st.Must(r.T, engine.Of(r.Store).Timers().Dispatcher.Append(r.T.Context(), batch, r.Now().UnixMilli()))
}

// popped is a pop of the group.
type popped struct {
	rig
	topic string
	start int
	at    time.Time
}

// Where a record of a pop is.
const (
	fired   = true
	waiting = false
)

func (r rig) pop(start int) popped { return popped{r, st.Orders.Topic, start, r.Now()} }

// log writes a record of the pop, with more members for its JSON.
func (p popped) log(hasFired bool, tag, members string) popped {
	m := silo.Message{Queue: revive, Tag: tag, Body: fmt.Appendf(nil,
		`{"bn":"broker-a","c":%q,"t":%q,"q":0,"so":%d,"pt":%d,%s}`, group, p.topic, p.start, p.at.UnixMilli(), members)}
	if !hasFired {
		m.DeliverAt = p.at.Add(invisible)
	}
	st.MustPut(p.T, p.Store, m)
	return p
}

func (p popped) of(hasFired bool, count int) popped {
	return p.log(hasFired, "ck", fmt.Sprintf(`"it":%d,"n":%d`, invisible.Milliseconds(), count))
}

func (p popped) ack(hasFired bool, offset int) popped {
	return p.log(hasFired, "ack", fmt.Sprintf(`"ao":%d`, offset))
}

// receive acknowledges what comes within a time. It returns each body and attempt, sorted.
func (r rig) receive(within time.Duration) (got []string) {
	r.T.Helper()
	ctx, cancel := context.WithTimeout(r.T.Context(), within)
	defer cancel()
	for job, err := range r.Receive(ctx, group, st.Orders.Topic, nil) {
		if errors.Is(err, context.DeadlineExceeded) {
			break
		}
		st.Must(r.T, err)
		got = append(got, fmt.Sprint(strings.TrimSpace(string(job.Body)), "#", job.Attempt))
		st.Must(r.T, job.Ack(r.T.Context()))
	}
	slices.Sort(got)
	return got
}

func (r rig) wantReceived(within time.Duration, want string) {
	r.T.Helper()
	st.WantEqual(r.T, "the messages and their attempts", strings.Join(r.receive(within), " "), want)
}

// wantFinished checks that RocketMQ would find nothing to revive.
func (r rig) wantFinished() {
	r.T.Helper()
	for w, err := range r.Waiting(r.T.Context(), &silo.WaitingOptions{Topic: revive.Topic}) {
		r.T.Fatalf("a timer still waits: %s, %v", w.Body, err)
	}
	if end := r.Range(revive).Max; end > 0 {
		r.WantCommitted(reviveGroup, revive, end-1)
	}
}

// mixedPops leaves the messages 2, 5, 7 and 8 outstanding, with records in every place.
func (r rig) mixedPops() {
	r.putPopped(10)
	r.pop(0).of(fired, 1)
	r.MustCommit(reviveGroup, revive, 0) // RocketMQ has handled that one
	r.pop(1).of(fired, 3).ack(fired, 1).ack(waiting, 3)
	r.pop(4).ack(fired, 4).of(waiting, 3).ack(waiting, 6)
	r.pop(7).of(waiting, 3).log(waiting, "bAck", `"ao":0,"aol":[9]`)
}

const leftByMixedPops = "2#2 5#2 7#2 8#2"
