package interop

import (
	"encoding/base64"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/interop/rocketmq"
)

const (
	day = 24 * time.Hour
	// perBurst timers are put four times.
	perBurst = 5200
)

// timerSettings have files that are small, and still take 20,000 timers quickly.
func timerSettings() rocketmq.Settings {
	return rocketmq.Settings{
		"mappedFileSizeCommitLog": "1048576", "mappedFileSizeConsumeQueue": "200000", "mappedFileSizeTimerLog": "262144",
		"maxHashSlotNum": "20000", "maxIndexNum": "80000", "maxMessageSize": "65536",
		"timerMaxDelaySec": strconv.Itoa(400 * 24 * 60 * 60), "recallMessageEnable": "true",
	}
}

// A putter is either store.
type putter interface {
	Put(...rocketmq.Message) ([]rocketmq.Receipt, error)
}

// A timetable says what must become of each timer, whose body is its index.
type timetable struct {
	*testing.T
	dir      string
	due      []time.Time
	recalled map[int]bool
	fired    map[int]bool
	seen     int64 // the next offset of the timers' destination
}

func uniqueKey(n int) string { return fmt.Sprintf("%032X", n) }

// put spreads timers evenly over a time from now, and returns their indexes.
func (tt *timetable) put(store putter, count int, from, to time.Duration) (indexes []int) {
	tt.Helper()
	var messages []rocketmq.Message
	for i := range count {
		n, due := len(tt.due), time.Now().Add(from+(to-from)/time.Duration(count)*time.Duration(i)).UnixMilli()
		tt.due, indexes = append(tt.due, time.UnixMilli(due)), append(indexes, n)
		messages = append(messages, rocketmq.Message{Topic: alarms, Body: []byte(strconv.Itoa(n)), Properties: map[string]string{
			"UNIQ_KEY": uniqueKey(n), "TIMER_DELIVER_MS": strconv.FormatInt(due, 10),
		}})
	}
	_, err := store.Put(messages...)
	must(tt.T, err)
	return indexes
}

// putFar puts timers that outlast the test.
func (tt *timetable) putFar(store putter) (indexes []int) {
	for _, ahead := range []time.Duration{time.Hour, 30 * day, 365 * day} {
		indexes = append(indexes, tt.put(store, 12, ahead, ahead+time.Minute)...)
	}
	return indexes
}

func (tt *timetable) isNear(n int) bool { return time.Until(tt.due[n]) < 10*time.Minute }

// observe checks the firings that it has not seen yet.
func (tt *timetable) observe(store reader) {
	tt.Helper()
	messages, err := store.Read(alarms, 0, "")
	must(tt.T, err)
	for _, m := range messages {
		n, err := strconv.Atoi(string(m.Body))
		must(tt.T, err)
		switch {
		case m.QueueOffset < tt.seen:
			continue
		case m.QueueOffset > tt.seen:
			tt.Fatalf("offset %d has expired before it was read", tt.seen)
		case tt.fired[n] || tt.recalled[n] || m.StoreTimestamp < tt.due[n].UnixMilli():
			tt.Fatalf("timer %d, due at %d, has fired at %d (fired before: %t, recalled: %t): %v",
				n, tt.due[n].UnixMilli(), m.StoreTimestamp, tt.fired[n], tt.recalled[n], m.Properties)
		}
		tt.fired[n], tt.seen = true, tt.seen+1
	}
}

// pending returns the timers that are due before a time, and have yet to fire.
func (tt *timetable) pending(before time.Time) (indexes []int) {
	for n, due := range tt.due {
		if due.Before(before) && !tt.fired[n] && !tt.recalled[n] {
			indexes = append(indexes, n)
		}
	}
	return indexes
}

func (tt *timetable) awaitFired(store reader, before time.Time) {
	tt.Helper()
	time.Sleep(time.Until(before)) // looking is slow, and can't succeed earlier
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(500 * time.Millisecond) {
		tt.observe(store)
		missing := tt.pending(before)
		if len(missing) == 0 {
			return
		} else if time.Now().After(deadline) {
			tt.Fatalf("%d timers have not fired, from timer %d on", len(missing), missing[0])
		}
	}
}

// recallable picks every fifth of the far timers that wait, and a few of the near ones that
// are not about to fire.
func (tt *timetable) recallable(indexes []int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for i, n := range slices.DeleteFunc(slices.Clone(indexes), func(n int) bool { return tt.recalled[n] }) {
			if i%5 != 0 || tt.isNear(n) && i%100 != 0 || time.Until(tt.due[n]) < 10*time.Second {
				continue
			}
			tt.recalled[n] = true
			if !yield(n) {
				return
			}
		}
	}
}

func (tt *timetable) recallInJava(java javaBroker, indexes []int) {
	for n := range tt.recallable(indexes) {
		slot := (tt.due[n].UnixMilli() - 1) / 1000 * 1000
		handle := base64.URLEncoding.EncodeToString(fmt.Appendf(nil, "v1 %s broker-a %d %s", alarms, slot+1, uniqueKey(n)))
		java.do(wire.Recall, "", "producerGroup", "senders", "topic", alarms, "recallHandle", handle)
	}
}

func (tt *timetable) recallInSilo(store *silo.Store, indexes []int) {
	for n := range tt.recallable(indexes) {
		var found []silo.Receipt
		for w, err := range store.Waiting(tt.Context(), &silo.WaitingOptions{Key: uniqueKey(n)}) {
			must(tt.T, err)
			found = append(found, w.Receipt())
		}
		equal(tt.T, fmt.Sprint("the waiting records of timer ", n), 1, len(found))
		must(tt.T, store.Recall(tt.Context(), found[0]))
	}
}

// wantFarWaiting checks the timers that outlast the test, and returns how many of them have been rolled.
func (tt *timetable) wantFarWaiting(store *silo.Store) (rolled int) {
	tt.Helper()
	var waiting []int
	for w, err := range store.Waiting(tt.Context(), nil) {
		must(tt.T, err)
		n, err := strconv.Atoi(string(w.Body))
		must(tt.T, err)
		if tt.isNear(n) {
			continue
		}
		equal(tt.T, "the due time", tt.due[n], w.DeliverAt)
		if waiting = append(waiting, n); w.Properties()["TIMER_ROLL_TIMES"] != "" {
			rolled++
		}
	}
	slices.Sort(waiting)
	equal(tt.T, "the far timers that wait", slices.DeleteFunc(tt.pending(time.Now().Add(400*day)), tt.isNear), waiting)
	return rolled
}

// A directory goes RocketMQ → Silo → RocketMQ → Silo, while timers are firing.
func TestTimersAreHandedOver(t *testing.T) {
	t.Parallel()
	for name, killed := range map[string]bool{"clean stops": false, "kills": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tt := &timetable{T: t, dir: t.TempDir(), recalled: map[int]bool{}, fired: map[int]bool{}}
			ofJava := tt.firstTurnOfRocketMQ(killed)
			tt.takeOverAndRoll(ofJava)
			ofSilo := tt.putInSiloAndStop(killed)
			tt.secondTurnOfRocketMQ(slices.Concat(ofJava, ofSilo))
			tt.fireTheFarTimers()
			t.Logf("%d timers: %d fired, %d recalled", len(tt.due), len(tt.fired), len(tt.recalled))
		})
	}
}

// firstTurnOfRocketMQ returns the timers that it leaves for others to recall.
func (tt *timetable) firstTurnOfRocketMQ(killed bool) []int {
	settings := timerSettings()
	settings["timerRollWindowSlot"] = "6" // seconds
	java := startJavaBroker(tt.T, tt.dir, settings)
	java.makeTopic(alarms)
	far := tt.putFar(java)
	tt.recallInJava(java, far)
	tt.put(java, perBurst, 3*time.Second, 10*time.Second)
	near := tt.put(java, perBurst, 3*time.Second, 40*time.Second)
	tt.recallInJava(java, near)
	tt.awaitFired(java, time.Now().Add(7*time.Second))
	if killed {
		java.Kill()
	} else {
		must(tt.T, java.Set("timerStopDequeue", "true")) // it would fire the rest during its slow stop
		must(tt.T, java.Stop())
	}
	return slices.Concat(far, near)
}

func (tt *timetable) takeOverAndRoll(ofJava []int) {
	store := openSilo(tt.T, tt.dir, nil)
	if tt.wantFarWaiting(store) == 0 {
		tt.Fatal("RocketMQ has rolled no timer")
	}
	tt.recallInSilo(store, ofJava)
	tt.awaitFired(siloReader{tt.Context(), store}, time.Now().Add(time.Second))

	// All of RocketMQ's records expire, so each timer that still waits has been rolled.
	ofRocketMQ := store.Stats().LogEnd
	for range 64 {
		_, err := store.Put(tt.Context(), silo.Message{Queue: silo.Queue{Topic: "filler"}, Body: make([]byte, 60<<10)})
		must(tt.T, err)
	}
	tt.observe(siloReader{tt.Context(), store})
	_, err := store.Expire(tt.Context(), silo.Retention{MaxBytes: 2 << 20})
	must(tt.T, err)
	equal(tt.T, "RocketMQ's records have expired", true, store.Stats().LogStart > ofRocketMQ)
	tt.wantFarWaiting(store)
	must(tt.T, store.Close())
}

func (tt *timetable) putInSiloAndStop(killed bool) []int {
	process := startSilo(tt.T, childConfig{Dir: tt.dir, Flush: silo.FlushAsync})
	far := tt.putFar(process)
	near := tt.put(process, perBurst, time.Second, 30*time.Second)
	// The last records of the timer queue have fired, which RocketMQ must not do again.
	tt.put(process, perBurst, 2*time.Second, 3*time.Second)
	await(tt.T, "Silo to fire its last timer", func() bool {
		store := openSilo(tt.T, tt.dir, &silo.Options{ReadOnly: true})
		tt.observe(siloReader{tt.Context(), store})
		must(tt.T, store.Close())
		return tt.fired[len(tt.due)-1]
	})
	if killed {
		process.Kill()
		_, err := silo.Recover(tt.Context(), tt.dir, nil)
		must(tt.T, err)
	} else {
		must(tt.T, process.Stop())
	}
	verify(tt.T, tt.dir)
	return slices.Concat(far, near)
}

func (tt *timetable) secondTurnOfRocketMQ(recallable []int) {
	java := startJavaBroker(tt.T, tt.dir, timerSettings())
	tt.recallInJava(java, recallable)
	tt.putFar(java)
	// This one fires after all that could be repeated.
	last := tt.due[slices.MaxFunc(tt.pending(time.Now().Add(10*time.Minute)), func(a, b int) int { return tt.due[a].Compare(tt.due[b]) })]
	wait := max(time.Until(last), 0) + 3*time.Second
	tt.put(java, 1, wait, wait)
	tt.awaitFired(java, time.Now().Add(wait+time.Millisecond))
	java.Kill()
}

func (tt *timetable) fireTheFarTimers() {
	store := openSilo(tt.T, tt.dir, nil)
	tt.wantFarWaiting(store)
	must(tt.T, store.Close())
	for _, ahead := range []time.Duration{29 * day, 31 * day, 366 * day} {
		later := openSiloLater(tt.T, tt.dir, ahead, nil)
		await(tt.T, fmt.Sprint("the timers of the next ", ahead), func() bool {
			tt.observe(later)
			return len(tt.pending(time.Now().Add(ahead))) == 0
		})
		must(tt.T, later.store.Close())
	}
	store = openSilo(tt.T, tt.dir, &silo.Options{ReadOnly: true})
	tt.observe(siloReader{tt.Context(), store})
	tt.wantFarWaiting(store)
	verify(tt.T, tt.dir)
}

// Silo hands a far timer back to be rolled after a day. Its clock is a day behind here, so
// RocketMQ gets there at once.
func TestRocketMQRollsFarTimersAndFiresTheSameCopy(t *testing.T) {
	t.Parallel()
	tt := &timetable{T: t, dir: t.TempDir(), recalled: map[int]bool{}, fired: map[int]bool{}}
	sample := func(due time.Time) rocketmq.Message {
		return rocketmq.Message{Topic: "copies", Body: []byte("body"), Flag: 7, ReconsumeTimes: 2, BornTimestamp: 1234, Properties: map[string]string{
			"TAGS": "tag", "KEYS": "a b", "UNIQ_KEY": "AC", "color": "red", "TIMER_DELIVER_MS": strconv.FormatInt(due.UnixMilli(), 10),
		}}
	}
	const behind = day + time.Minute
	early := openSiloLater(t, tt.dir, -behind, &silo.Options{SegmentBytes: 1 << 20, QueueFileBytes: 200000, IndexSlots: 20000, IndexEntries: 80000})
	tt.put(early, 3, 30*day, 365*day)
	_, err := early.Put(sample(soon().Add(-behind)))
	must(t, err)
	await(t, "Silo's copy", func() bool { return early.store.Range(silo.Queue{Topic: "copies"}).Max == 1 })
	must(t, early.store.Close())

	settings := timerSettings()
	delete(settings, "mappedFileSizeTimerLog") // Silo has begun the timer log, with RocketMQ's default size
	java := startJavaBroker(t, tt.dir, settings)
	_, err = java.Put(sample(soon()))
	must(t, err)
	await(t, "RocketMQ's copy", func() bool { return len(java.read("copies")) == 2 })
	copies := java.read("copies")
	equal(t, "Silo's fired copy", withoutTimes(t, copies[1]), withoutTimes(t, copies[0]))
	equal(t, "the records of the timer queue, with RocketMQ's rolled copies", 3+2+3, len(java.read(timerQueue)))
	tt.observe(java)
	java.Kill()
	equal(t, "the rolled timers that wait", 3, tt.wantFarWaiting(openSilo(t, tt.dir, nil)))
}

// withoutTimes returns what does not depend on when and where a timer has fired.
func withoutTimes(t *testing.T, m rocketmq.Message) rocketmq.Message {
	times := map[string]int64{}
	properties := maps.Clone(m.Properties)
	for name, value := range m.Properties {
		if strings.HasSuffix(name, "#") { // Silo's hidden properties, and the CRC
			delete(properties, name)
		} else if strings.HasPrefix(name, "TIMER_") {
			var err error
			times[name], err = strconv.ParseInt(value, 10, 64)
			must(t, err)
			properties[name] = "a time"
		}
	}
	equal(t, "TIMER_OUT_MS", (times["TIMER_DELIVER_MS"]-1)/1000*1000, times["TIMER_OUT_MS"])
	return rocketmq.Message{
		Topic: m.Topic, QueueID: m.QueueID, Body: m.Body, Properties: properties,
		Flag: m.Flag, SysFlag: m.SysFlag, BornTimestamp: m.BornTimestamp, ReconsumeTimes: m.ReconsumeTimes,
	}
}
