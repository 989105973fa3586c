package interop

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/interop/rocketmq"
)

const (
	timerQueue = "rmq_sys_wheel_timer"
	alarms     = "alarms"
	// RocketMQ takes some hundred entries of the timer queue before it starts to fire,
	// which would hide those that it fires again.
	timersPerKind = 2000
)

// soon is far enough ahead for a put: a time that has passed by then makes no timer.
func soon() time.Time { return time.Now().Add(5 * time.Second) }

// timers numbers the timer messages, whose bodies are those numbers.
type timers struct{ receipts []rocketmq.Receipt }

func (ts *timers) put(t *testing.T, java *rocketmq.Store, count int) {
	t.Helper()
	for range count {
		n := len(ts.receipts)
		receipts, err := java.Put(rocketmq.Message{Topic: alarms, Body: []byte(strconv.Itoa(n)), Properties: map[string]string{
			"UNIQ_KEY": fmt.Sprintf("%032X", n), "TIMER_DELIVER_MS": strconv.FormatInt(soon().UnixMilli(), 10),
		}})
		must(t, err)
		ts.receipts = append(ts.receipts, receipts...)
	}
}

// firings returns how often each timer has fired.
func (ts *timers) firings(t *testing.T, java *rocketmq.Store) []int {
	t.Helper()
	fired, err := java.Read(alarms, 0, "")
	must(t, err)
	counts := make([]int, len(ts.receipts))
	for _, m := range fired {
		n, err := strconv.Atoi(string(m.Body))
		must(t, err)
		counts[n]++
	}
	return counts
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain for %s", what)
		}
	}
}

// awaitTimerCheckpoint waits until RocketMQ has saved that it has taken so many entries
// of the timer queue, and fired the slots before a time.
func awaitTimerCheckpoint(t *testing.T, dir string, taken int, firedBefore time.Time) {
	t.Helper()
	await(t, "the timer checkpoint", func() bool {
		data, err := os.ReadFile(filepath.Join(dir, "config", "timercheck"))
		must(t, err)
		return int64(binary.BigEndian.Uint64(data)) >= firedBefore.UnixMilli() && binary.BigEndian.Uint64(data[24:]) == uint64(taken)
	})
}

// Of the timers, some have fired, some are in the timer log, and some are only in the
// timer queue. A few of each kind are damaged, also the last in the timer log.
func TestRocketMQFiresTheOtherTimersOfARepairedStore(t *testing.T) {
	t.Parallel()
	dir, ts := t.TempDir(), &timers{}
	start := func() *rocketmq.Store {
		config := smallFiles(rocketmq.ServerV5, nil)
		config.Settings["mappedFileSizeTimerLog"], config.Settings["mappedFileSizeConsumeQueue"] = "65536", "20000"
		config.Settings["timerPrecisionMs"] = "100"
		broker, err := rocketmq.StartBroker(t.Context(), dir, config)
		must(t, err)
		t.Cleanup(broker.Kill)
		return broker.Store
	}
	java := start()
	ts.put(t, java, timersPerKind)
	awaitTimerCheckpoint(t, dir, timersPerKind, soon())
	must(t, java.Set("timerStopDequeue", "true"))
	ts.put(t, java, timersPerKind)
	awaitTimerCheckpoint(t, dir, 2*timersPerKind, time.Time{})
	must(t, java.Set("timerStopEnqueue", "true"))
	ts.put(t, java, 100)
	lastDue := soon().Add(time.Second)
	queues, err := java.Queues()
	must(t, err)
	equal(t, "the timer queue", true, slices.Contains(queues, rocketmq.Queue{Topic: timerQueue, Max: int64(len(ts.receipts))}))
	firedBefore := ts.firings(t, java)
	java.Kill() // a clean stop takes many seconds

	w := &wreck{t: t, dir: dir, ledger: newLedger()}
	lost := []int{5, timersPerKind - 1, timersPerKind + 7, timersPerKind + 1500, 2*timersPerKind - 1, 2 * timersPerKind, 2*timersPerKind + 50}
	for _, n := range lost {
		w.spoil(rocketmq.Message{Receipt: ts.receipts[n]})
	}
	_, err = silo.Repair(t.Context(), dir, nil)
	must(t, err)
	verify(t, dir)

	java = start()
	awaitTimerCheckpoint(t, dir, len(ts.receipts), lastDue)
	for n, count := range ts.firings(t, java) {
		want := 1
		if slices.Contains(lost, n) {
			want = firedBefore[n]
		}
		equal(t, fmt.Sprintf("how often timer %d has fired", n), want, count)
	}
	java.Kill()
	_, err = silo.Recover(t.Context(), dir, nil)
	must(t, err)
	verify(t, dir)
}

// Level 2 loses its last message, and level 3 its only one. Those are the newest in the log.
func TestRocketMQDeliversTheOtherDelayedMessagesOfARepairedStore(t *testing.T) {
	eachDeliverer(t, func(t *testing.T, v rocketmq.Version) {
		dir, r, opts := t.TempDir(), &reminders{}, smallOptions()
		opts.Paused, opts.DelayLevels = true, []time.Duration{time.Second, time.Second, time.Second}
		store := openSilo(t, dir, opts)
		r.putInSilo(t, store, perLevel)
		var victims []rocketmq.Message
		for _, level := range []int{2, 3} {
			receipt, err := store.Put(t.Context(), silo.Message{Queue: silo.Queue{Topic: delayedTopic, ID: level}, DelayLevel: level})
			must(t, err)
			victims = append(victims, rocketmq.Message{Receipt: rocketmq.Receipt{LogOffset: int64(receipt.LogOffset)}})
		}
		must(t, store.Close())
		for _, victim := range victims {
			(&wreck{t: t, dir: dir, ledger: newLedger()}).spoil(victim)
		}
		_, err := silo.Repair(t.Context(), dir, nil)
		must(t, err)

		java := openDeliverer(t, dir, v, "1s 1s 1s", nil)
		r.putInJava(t, java, 1)
		r.awaitAll(t, java)
		_, err = java.Put(rocketmq.Message{Topic: delayedTopic, QueueID: 3, Properties: map[string]string{"DELAY": "3"}, Body: []byte("next")})
		must(t, err)
		await(t, "the level that had no intact message", func() bool {
			got, err := java.Read(delayedTopic, 3, "")
			must(t, err)
			return len(got) == 1 && string(got[0].Body) == "next"
		})
	})
}
