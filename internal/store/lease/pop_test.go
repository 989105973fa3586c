package lease_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/store/lease"
	st "github.com/silo/silo/internal/test/storetest"
)

// A client pops st.Orders for the worker's group, as a broker's client would.
type client struct {
	*worker
	request lease.Pop
}

func withClient(t *testing.T, test func(*testing.T, *client)) {
	withWorker(t, func(t *testing.T, w *worker) {
		test(t, &client{w, lease.Pop{
			Group: w.group, Topic: w.topic, QueueID: lease.AllQueues, MaxCount: 32, MaxBytes: 1 << 20,
			Options: lease.Options{Lease: time.Minute, MaxAttempts: 17}, Memory: new(claim),
		}})
	})
}

// claim is a memory claim that calls a test's function.
type claim struct {
	bytes     int
	onReserve func() error
}

func (c *claim) Reserve(bytes int) error {
	if c.bytes = bytes; c.onReserve != nil {
		return c.onReserve()
	}
	return nil
}

func (c *claim) Release() { c.bytes = 0 }

func (c *client) leases() *lease.Service { return engine.Of(c.Store).Leases() }

func (c *client) holder() lease.Holder {
	return lease.Holder{Group: c.group, Topic: c.topic, MaxAttempts: c.request.MaxAttempts}
}

func namesIn(batch lease.Batch) (names []string) {
	for _, l := range batch.Leases {
		names = append(names, strings.TrimSuffix(fmt.Sprint(string(l.Record.Body()), "#", l.Attempt), "#1"))
	}
	return names
}

func (c *client) batch() lease.Batch {
	c.T.Helper()
	synctest.Wait()
	batch, err := c.leases().Pop(c.T.Context(), c.request)
	st.Must(c.T, err)
	return batch
}

// pop fails unless a pop returns these messages, named as in worker.take.
func (c *client) pop(want ...string) (receipts []lease.Receipt) {
	c.T.Helper()
	batch := c.batch()
	st.WantEqual(c.T, "popped", namesIn(batch), want)
	for _, l := range batch.Leases {
		receipts = append(receipts, batch.Receipt(l, c.request.Lease))
	}
	return receipts
}

// wait starts a pop that waits, and returns what it has got if it has returned.
func (c *client) wait(d time.Duration) func() (names []string, returned bool) {
	request, result := c.request, make(chan lease.Batch, 1)
	request.Wait, request.Memory = d, new(claim)
	go func() {
		batch, _ := c.leases().Pop(c.T.Context(), request)
		result <- batch
	}()
	synctest.Wait()
	return func() ([]string, bool) {
		synctest.Wait()
		select {
		case batch := <-result:
			return namesIn(batch), true
		default:
			return nil, false
		}
	}
}

func (c *client) wantWoken(waiter func() ([]string, bool), want ...string) {
	c.T.Helper()
	names, returned := waiter()
	st.WantEqual(c.T, "the pop has returned", returned, true)
	st.WantEqual(c.T, "popped", names, want)
}

func (c *client) wantWaiting(waiter func() ([]string, bool)) {
	c.T.Helper()
	if names, returned := waiter(); returned {
		c.T.Fatalf("the pop has returned %q", names)
	}
}

func (c *client) tryAck(receipts ...lease.Receipt) error {
	each, err := c.leases().Ack(c.T.Context(), c.group, c.topic, receipts)
	return errors.Join(append(each, err)...)
}

func (c *client) change(r lease.Receipt, invisible time.Duration, uncounted bool) lease.Receipt {
	c.T.Helper()
	changed, err := c.leases().Change(c.T.Context(), c.holder(), r, invisible, uncounted)
	st.Must(c.T, err)
	return changed
}

func (c *client) putTo(id int, body, tag string) {
	c.T.Helper()
	st.MustPut(c.T, c.Store, silo.Message{Queue: silo.Queue{Topic: c.topic, ID: id}, Body: []byte(body), Tag: tag})
}

func TestAnAckSucceedsOnlyIfItIsFinal(t *testing.T) {
	withClient(t, func(t *testing.T, c *client) {
		c.put("acked", "nacked", "late")
		r := c.pop("acked", "nacked", "late")
		st.Must(t, c.tryAck(r[0]))
		st.Must(t, c.tryAck(r[0]))
		c.change(r[1], 0, false)
		again := c.pop("nacked#2")
		st.WantError(t, c.tryAck(r[1]), fault.ErrLeaseEnded)
		c.Advance(time.Second)
		longer := c.change(again[0], time.Hour, false)
		c.Advance(time.Minute)
		st.WantError(t, c.tryAck(r[2]), fault.ErrLeaseEnded, "run out")
		st.WantError(t, c.tryAck(again[0]), fault.ErrLeaseEnded, "run out")
		st.Must(t, c.tryAck(append(c.pop("late#2"), longer)...))

		c.put("untried")
		st.WantError(t, c.tryAck(lease.Receipt{Offset: 3, PopMillis: c.Now().UnixMilli(), InvisibleMillis: 1000}), fault.ErrLeaseEnded)
		c.CutPower()
		c.Open()
		c.Advance(2 * time.Hour)
		c.pop("untried")
	})
}

func TestAReceiptOutlivesTheProcess(t *testing.T) {
	withClient(t, func(t *testing.T, c *client) {
		c.request.MaxAttempts = 1 // no attempt is blamed for the crash
		c.put("acked", "hidden", "extended", "buried", "repeated")
		r := c.pop("acked", "hidden", "extended", "buried", "repeated")
		hidden := c.change(r[1], time.Hour, false)
		c.kill()
		c.Advance(time.Second)
		st.Must(t, c.tryAck(r[0]))
		extended := c.change(r[2], time.Hour, false)
		st.Must(t, c.leases().Bury(t.Context(), c.holder(), r[3]))
		again := c.pop("repeated#2")
		st.WantError(t, c.tryAck(r[4]), fault.ErrLeaseEnded) // somebody else has it now
		st.Must(t, c.tryAck(again[0], hidden, extended))
		c.wantDead("buried")
		c.wantCounts(counts{Dead: 1})
	})
}

func TestAReceiptIsNotGoodForANewerMessage(t *testing.T) {
	withClient(t, func(t *testing.T, c *client) {
		c.put("old")
		old := c.pop("old")[0]
		st.Must(t, c.DeleteTopic(t.Context(), c.topic))
		c.Advance(time.Second)
		c.put("new")
		c.pop("new")
		st.WantError(t, c.tryAck(old), fault.ErrLeaseEnded)
		c.kill()
		st.WantError(t, c.tryAck(old), fault.ErrLeaseEnded)
		c.pop("new#2")
	})
}

func TestMessagesThatDidNotArriveComeAsTheSameAttempt(t *testing.T) {
	for _, ordered := range []bool{false, true} {
		withClient(t, func(t *testing.T, c *client) {
			c.request.MaxAttempts, c.request.Ordered = 1, ordered
			c.put("a:1", "b:1")
			c.batch().Return()
			c.request.AttemptID = "lost"
			c.pop("a:1", "b:1")
			r := c.pop("a:1", "b:1")
			c.change(r[0], time.Second, true)
			c.pop() // the change has shown that the response arrived
			st.Must(t, c.tryAck(r[1]))
			c.kill()
			c.Advance(time.Second + time.Millisecond)
			c.pop("a:1")
			c.wantDead()
		})
	}
}

func TestACancelledPopHidesNothing(t *testing.T) {
	withClient(t, func(t *testing.T, c *client) {
		c.put("a", "b")
		request := c.request
		ctx, cancel := context.WithCancel(t.Context())
		seen := 0
		request.Expression, request.Match = "any", func(record.Properties) bool {
			if seen++; seen == 4 { // each is matched by the scan, and again when it is leased
				cancel()
			}
			return true
		}
		st.WantError(t, st.ErrorOf(c.leases().Pop(ctx, request)), context.Canceled)
		st.WantEqual(t, "popped", slices.Sorted(slices.Values(namesIn(c.batch()))), []string{"a", "b"})
	})
}

func TestRenewedLeasesEndWithTheirClient(t *testing.T) {
	withClient(t, func(t *testing.T, c *client) {
		session, leave := context.WithCancel(t.Context())
		defer leave()
		c.request.While, c.request.Lease = session, 3*time.Hour
		c.put("held", "acked", "failed", "changed")
		r := c.pop("held", "acked", "failed", "changed")
		st.Must(t, c.tryAck(c.change(r[3], time.Minute, false)))
		c.change(r[2], 2*time.Hour, false)
		c.wantCounts(counts{Lag: 2, Leased: 2, Retrying: 1})
		c.Advance(time.Hour)
		c.pop()
		leave()
		st.Must(t, c.tryAck(r[1]))
		c.request.While = nil
		waiter := c.wait(time.Minute)
		c.Advance(time.Second)
		c.wantWoken(waiter, "held#2")
		c.Advance(time.Hour)
		c.pop("failed#2")
	})
}

func TestAWaitingPopWakesForWhateverBecomesDeliverable(t *testing.T) {
	for name, test := range map[string]struct {
		before func(*client) (then func())
		want   string
	}{
		"the first message of a queue": {func(c *client) func() { return func() { c.putTo(5, "m", "") } }, "m"},
		"a timer": {func(c *client) func() {
			st.MustPut(c.T, c.Store, silo.Message{Queue: st.Orders, Body: []byte("m"), DeliverAt: c.Now().Add(time.Second)})
			return func() { c.Advance(time.Second) }
		}, "m"},
		"a lease that runs out": {func(c *client) func() {
			c.put("m")
			c.pop("m")
			return func() { c.Advance(time.Minute) }
		}, "m#2"},
		"a returned batch": {func(c *client) func() { c.put("m"); return c.batch().Return }, "m"},
		"the next of a message group": {func(c *client) func() {
			c.request.Ordered = true
			c.put("g:1", "g:2")
			r := c.pop("g:1")
			return func() { st.Must(c.T, c.tryAck(r...)) }
		}, "g:2"},
		"room under the limit": {func(c *client) func() {
			c.request.MaxLeased = 1
			c.put("a", "b")
			r := c.pop("a")
			return func() { st.Must(c.T, c.tryAck(r...)) }
		}, "b"},
		"a reset": {func(c *client) func() {
			c.put("m")
			st.Must(c.T, c.tryAck(c.pop("m")...))
			return func() { c.MustCommit(c.group, st.Orders, 0) }
		}, "m"},
		"a match after others": {func(c *client) func() {
			c.request.Tags = []string{"paid"}
			return func() { c.Fill(st.Orders, 20); c.putTo(0, "m", "paid") }
		}, "m"},
		"its queue, behind a pop for another": {func(c *client) func() {
			c.request.QueueID = 1
			c.wait(time.Hour)
			c.request.QueueID = 2
			return func() { c.putTo(2, "m", "") }
		}, "m"},
		"its filter, behind a pop with an older one": {func(c *client) func() {
			c.request.Tags = []string{"old"}
			c.wait(time.Hour)
			c.request.Tags = []string{"new"}
			return func() { c.putTo(0, "m", "new") }
		}, "m"},
	} {
		t.Run(name, func(t *testing.T) {
			withClient(t, func(_ *testing.T, c *client) {
				then := test.before(c)
				waiter := c.wait(time.Hour)
				c.wantWaiting(waiter)
				then()
				c.wantWoken(waiter, test.want)
			})
		})
	}
}

func TestAWaitingPopCostsNothingAndEndsInTime(t *testing.T) {
	withClient(t, func(t *testing.T, c *client) {
		c.request.Ordered = true
		c.put("g:1", "g:2")
		c.pop("g:1")
		first, second := c.wait(20*time.Second), c.wait(10*time.Second)
		st.Must(t, c.Flush(t.Context()))
		end := engine.Of(c.Store).LogEnd()
		c.Advance(10*time.Second - time.Millisecond)
		c.wantWaiting(second)
		c.Advance(time.Millisecond)
		c.wantWoken(second)
		c.Advance(10 * time.Second)
		c.wantWoken(first)
		st.Must(t, c.Flush(t.Context()))
		st.WantEqual(t, "the log's end", engine.Of(c.Store).LogEnd(), end)
	})
}

func TestAPopThatWaitsForMemoryHoldsUpNoOther(t *testing.T) {
	withClient(t, func(t *testing.T, c *client) {
		slow, granted, result := c.request, make(chan struct{}), make(chan error)
		memory := &claim{onReserve: func() error { <-granted; return nil }}
		slow.Wait, slow.Memory = time.Minute, memory
		go func() { result <- st.ErrorOf(c.leases().Pop(t.Context(), slow)) }()
		synctest.Wait()
		other := c.wait(time.Minute)
		c.put("m")
		c.wantWoken(other, "m")
		close(granted)
		synctest.Wait()
		st.WantEqual(t, "the bytes that it holds while it waits again", memory.bytes, 0)
		st.Must(t, <-result)
	})
}

func TestABatchStaysWithinItsBytes(t *testing.T) {
	withClient(t, func(t *testing.T, c *client) {
		large := strings.Repeat("x", 600)
		c.put("a", "b", large, "c")
		c.request.MaxBytes = 300
		st.WantEqual(t, "the rest", c.batch().Rest, 2)
		c.pop(large)
		c.pop("c")
	})
}

func TestQueuesAreChosenOrDrainedByPriority(t *testing.T) {
	withClient(t, func(t *testing.T, c *client) {
		for _, id := range []int{0, 2, 1, 0, 2} {
			c.putTo(id, fmt.Sprint("q", id), "")
		}
		c.request.QueueID = 1
		c.change(c.pop("q1")[0], 0, false)
		c.request.QueueID, c.request.ByPriority, c.request.MaxCount = lease.AllQueues, true, 3
		c.pop("q2", "q2", "q0")
		c.putTo(1, "urgent", "")
		c.pop("urgent", "q0", "q1#2")
	})
}

func TestAFilterThatMatchesLittleMovesTheOffsetCheaply(t *testing.T) {
	withClient(t, func(t *testing.T, c *client) {
		c.Fill(st.Orders, 200)
		c.putTo(0, "m", "rare")
		c.Fill(st.Orders, 200)
		c.request.Expression = "rare"
		c.request.Match = func(p record.Properties) bool { return string(p.Get(record.PropertyTags)) == "rare" }
		before := engine.Of(c.Store).LogEnd()
		st.Must(t, c.tryAck(c.pop("m")...))
		c.WantCommitted(c.group, st.Orders, 401)
		if grown := engine.Of(c.Store).LogEnd() - before; grown > 2000 {
			t.Errorf("skipping 400 messages has taken %d bytes of log", grown)
		}
	})
}

func TestALongExpressionHoldsTheLockForFewMessages(t *testing.T) {
	withClient(t, func(t *testing.T, c *client) {
		c.Fill(st.Orders, 200)
		ctx, cancel := context.WithCancel(t.Context())
		matched := 0
		c.request.Expression = strings.Repeat("x", 64<<10)
		c.request.Match = func(record.Properties) bool { matched++; cancel(); return false }
		st.WantError(t, st.ErrorOf(c.leases().Pop(ctx, c.request)), context.Canceled)
		if matched > 32 {
			t.Errorf("one step has evaluated %d messages", matched)
		}
	})
}

func TestAnUnreadableMessageIsNotTakenForAMismatch(t *testing.T) {
	withClient(t, func(t *testing.T, c *client) {
		damaged := c.put("damaged")
		c.put("next")
		c.Stop()
		c.PatchFile(st.SegmentAt(0), int64(damaged.LogOffset)+88, []byte("D"))
		c.Open()
		c.request.Expression, c.request.Match = "any", func(record.Properties) bool { return true }
		st.Must(t, c.tryAck(c.pop("next")...))
		c.WantCommitted(c.group, st.Orders, 0)
		c.Stop()
		c.PatchFile(st.SegmentAt(0), int64(damaged.LogOffset)+88, []byte("d"))
		c.Open()
		c.pop("damaged")
	})
}

func TestSeededPopsKeepOrderAndAcksAcrossCrashes(t *testing.T) {
	for seed := range uint64(30) {
		withClient(t, func(t *testing.T, c *client) {
			random := rand.New(rand.NewPCG(seed, 0))
			c.request.Ordered, c.request.MaxAttempts = seed%2 == 0, 1000
			sent, acked, held := map[int]int{}, map[string]bool{}, map[string][]lease.Receipt{}
			var bodies []string
			pop := func() {
				batch := c.batch()
				for _, l := range batch.Leases {
					body := string(l.Record.Body())
					var group, n int
					_, err := fmt.Sscanf(body, "%d:%d", &group, &n)
					st.Must(t, err)
					if acked[body] || c.request.Ordered && n > 0 && !acked[fmt.Sprint(group, ":", n-1)] {
						t.Fatalf("seed %d: %s has come after its ack, or before that of its predecessor", seed, body)
					}
					held[body] = append(held[body], batch.Receipt(l, c.request.Lease))
				}
				if random.IntN(5) == 0 {
					batch.Return()
				}
			}
			for range 150 {
				var body string
				var r lease.Receipt
				if len(bodies) > 0 {
					if body = bodies[random.IntN(len(bodies))]; len(held[body]) > 0 {
						r = held[body][random.IntN(len(held[body]))]
					}
				}
				switch action := random.IntN(20); {
				case action < 3:
					group := random.IntN(3)
					bodies = append(bodies, fmt.Sprint(group, ":", sent[group]))
					c.put(bodies[len(bodies)-1])
					sent[group]++
				case action < 8:
					c.request.MaxCount = 1 + random.IntN(4)
					pop()
				case action < 14:
					acked[body] = c.tryAck(r) == nil || acked[body]
				case action < 17:
					if changed, err := c.leases().Change(t.Context(), c.holder(), r, time.Duration(random.IntN(3))*time.Minute, action == 16); err == nil {
						held[body] = append(held[body], changed)
					}
				case action == 17:
					c.Advance(time.Duration(random.IntN(40_000)) * time.Millisecond)
				case action == 18:
					c.kill()
				default:
					c.CutPower()
					c.Open()
				}
			}
			for round := 0; slices.ContainsFunc(bodies, func(body string) bool { return !acked[body] }); round++ {
				if round > 1000 {
					t.Fatalf("seed %d: not every message of %q is in %v", seed, bodies, acked)
				}
				c.Advance(10 * time.Second)
				pop()
				for body, receipts := range held {
					acked[body] = c.tryAck(receipts[len(receipts)-1]) == nil || acked[body]
				}
			}
			c.wantCounts(counts{})
		})
	}
}

func TestAReceiptFromBeforeARestartKeepsItsMessageGroupsOrder(t *testing.T) {
	withClient(t, func(t *testing.T, c *client) {
		c.request.Ordered = true
		c.put("g:1", "g:2")
		r := c.pop("g:1")[0]
		c.kill()
		c.change(r, time.Second, false)
		c.Advance(2 * time.Second)
		st.Must(t, c.tryAck(c.pop("g:1#2")...))
		c.pop("g:2")
	})
}

func TestAReceiptFromBeforeARestartDisturbsNoOtherMessage(t *testing.T) {
	for _, queueID := range []int{lease.AllQueues, 0} {
		withClient(t, func(t *testing.T, c *client) {
			c.put("acked", "hidden", "next")
			r := c.pop("acked", "hidden", "next")
			c.kill()
			c.request.QueueID, c.request.MaxCount = queueID, 1
			acked := c.pop("acked#2")[0]
			st.Must(t, c.tryAck(acked))
			c.change(r[1], time.Second, false)
			c.pop("next#2")
			st.Must(t, c.tryAck(acked))
			c.pop()
			c.Advance(time.Second)
			c.pop("hidden#2")
			c.pop()
		})
	}
}

func TestANotificationLeavesTheGroupsFilterAndOrderAlone(t *testing.T) {
	withClient(t, func(t *testing.T, c *client) {
		plain := c.request
		plain.Wait = time.Minute
		notify := func() <-chan bool {
			result := make(chan bool, 1)
			go func() {
				found, _ := c.leases().Await(t.Context(), plain)
				result <- found
			}()
			synctest.Wait()
			return result
		}
		c.request.Tags, c.request.Ordered, c.request.Lease = []string{"paid"}, true, time.Hour
		waiter, notified := c.wait(time.Hour), notify()
		c.putTo(0, "first", "paid")
		c.wantWoken(waiter, "first")
		<-notified

		notified = notify()
		c.pop()
		c.putTo(1, "second", "paid")
		st.WantEqual(t, "notified behind a pop with a filter", <-notified, true)

		// The pop has found its message, and has not leased it yet.
		c.putTo(1, "third", "paid")
		c.request.Memory = &claim{onReserve: func() error { <-notify(); return nil }}
		c.pop("second")

		plain.Tags = c.request.Tags // with the filter, and still without the order
		c.putTo(2, "fourth", "paid")
		c.putTo(2, "fifth", "paid")
		c.pop("fourth")
	})
}
