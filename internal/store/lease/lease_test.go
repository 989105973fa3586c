package lease_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/test/simfs"
	st "github.com/silo/silo/internal/test/storetest"
)

// A worker receives st.Orders for a group, one call at a time.
type worker struct {
	*st.Rig
	group, topic string
	opts         silo.ReceiveOptions
}

func newWorker(r *st.Rig) *worker {
	return &worker{Rig: r, group: "g", topic: st.Orders.Topic, opts: silo.ReceiveOptions{Lease: time.Minute}}
}

func withWorker(t *testing.T, test func(*testing.T, *worker)) {
	st.InRig(t, st.SmallOptions(silo.FlushSync), func(t *testing.T, r *st.Rig) { test(t, newWorker(r)) })
}

// put puts messages to the worker's topic. The text before a colon is the message group.
func (w *worker) put(bodies ...string) (last silo.Receipt) {
	w.T.Helper()
	for _, body := range bodies {
		m := silo.Message{Queue: silo.Queue{Topic: w.topic}, Body: []byte(body)}
		if group, _, found := strings.Cut(body, ":"); found {
			m.MessageGroup = group
		}
		last = st.MustPut(w.T, w.Store, m)
	}
	return last
}

// available returns the jobs that can be leased now, and the errors that come with them.
func (w *worker) available() (jobs []silo.Job, errs []error) {
	ctx, cancel := context.WithTimeout(w.T.Context(), time.Millisecond)
	defer cancel()
	for job, err := range w.Receive(ctx, w.group, w.topic, &w.opts) {
		if err == nil {
			jobs = append(jobs, job)
		} else if !errors.Is(err, context.DeadlineExceeded) {
			errs = append(errs, err)
		}
	}
	return jobs, errs
}

// take leases all that is available, and fails unless that is these jobs. Each is given as
// its body, followed by # and the attempt unless that is the first.
func (w *worker) take(want ...string) []silo.Job {
	w.T.Helper()
	jobs, errs := w.available()
	st.Must(w.T, errors.Join(errs...))
	st.WantEqual(w.T, "jobs", namesOf(jobs), want)
	return jobs
}

func namesOf(jobs []silo.Job) (names []string) {
	for _, job := range jobs {
		names = append(names, strings.TrimSuffix(fmt.Sprint(strings.TrimSpace(string(job.Body)), "#", job.Attempt), "#1"))
	}
	return names
}

func (w *worker) ack(jobs ...silo.Job) {
	w.T.Helper()
	for _, job := range jobs {
		st.Must(w.T, job.Ack(w.T.Context()))
	}
}

func (w *worker) retry(job silo.Job, after time.Duration) {
	w.T.Helper()
	st.Must(w.T, job.Retry(w.T.Context(), after))
}

func (w *worker) wantDead(want ...string) (letters []silo.Record) {
	w.T.Helper()
	var bodies []string
	for dead, err := range w.DeadLetters(w.T.Context(), w.group) {
		st.Must(w.T, err)
		letters, bodies = append(letters, dead), append(bodies, string(dead.Body))
	}
	st.WantEqual(w.T, "dead letters", bodies, want)
	return letters
}

type counts struct{ Lag, Leased, Retrying, Dead int64 }

func (w *worker) countsIn(store *silo.Store) (sum counts) {
	w.T.Helper()
	positions, err := store.Positions(w.T.Context())
	st.Must(w.T, err)
	for _, p := range positions {
		if p.Group == w.group {
			sum = counts{sum.Lag + p.Lag, sum.Leased + p.Leased, sum.Retrying + p.Retrying, sum.Dead + p.Dead}
		}
	}
	return sum
}

func (w *worker) wantCounts(want counts) {
	w.T.Helper()
	st.WantEqual(w.T, "counts", w.countsIn(w.Store), want)
}

// kill ends the process and keeps the page cache, and opens the store again.
func (w *worker) kill() {
	w.Process.Kill()
	w.CloseKilled()
	w.Open()
}

func TestOneSlowJobRepeatsNoOther(t *testing.T) {
	restarts := maps.Clone(st.Restarts)
	restarts["without the snapshot"] = func(r *st.Rig) { r.Stop(); r.Remove("silo/leases.snapshot") }
	for name, restart := range restarts {
		t.Run(name, func(t *testing.T) {
			withWorker(t, func(_ *testing.T, w *worker) {
				w.put("a", "slow", "b", "c")
				jobs := w.take("a", "slow", "b", "c")
				w.ack(jobs[3], jobs[0], jobs[2])
				w.wantCounts(counts{Lag: 1, Leased: 1})
				w.WantCommitted("g", st.Orders, 1)
				restart(w.Rig)
				w.Open()
				w.wantCounts(counts{Lag: 1, Retrying: 1})
				w.ack(w.take("slow#2")...)
				w.WantCommitted("g", st.Orders, 4)
				w.wantCounts(counts{})
			})
		})
	}
}

func TestAFailingJobBacksOffAndDies(t *testing.T) {
	withWorker(t, func(t *testing.T, w *worker) {
		w.opts.MaxAttempts, w.opts.Backoff = 4, []time.Duration{10 * time.Second, 20 * time.Second}
		w.put("job")
		w.take("job")
		w.Advance(time.Minute + 9*time.Second) // the lease runs out
		w.take()
		w.WantCommitted("g", st.Orders, 1)
		w.wantCounts(counts{Retrying: 1})
		w.Advance(time.Second)
		w.retry(w.take("job#2")[0], 0)
		w.kill()
		w.Advance(19 * time.Second)
		w.take()
		w.Advance(time.Second)
		w.retry(w.take("job#3")[0], time.Second)
		w.Advance(time.Second + time.Millisecond)
		w.retry(w.take("job#4")[0], time.Hour)
		w.take()
		w.wantCounts(counts{Dead: 1})

		dead := w.wantDead("job")[0]
		st.WantError(t, w.Resend(t.Context(), "other", dead), silo.ErrInvalid)
		st.Must(t, w.Resend(t.Context(), "g", dead))
		w.CutPower()
		w.Open()
		st.WantError(t, w.Resend(t.Context(), "g", dead), silo.ErrNotFound)
		w.wantDead()
		w.ack(w.take("job")...)
		w.wantCounts(counts{})
		st.WantEqual(t, "messages that other groups see", w.Range(st.Orders).Max, 1)
	})
}

func TestEveryCopyKeepsTheMessage(t *testing.T) {
	withWorker(t, func(t *testing.T, w *worker) {
		m := silo.Message{
			Queue: silo.Queue{Topic: "orders", ID: 3}, Body: []byte("job"), Tag: "paid", Keys: []string{"a", "b"},
			Properties: map[string]string{"UNIQ_KEY": "mine", "colour": "red"}, Flag: 7, SysFlag: record.FlagCompressed | record.CodecZlib,
			BornTime: time.UnixMilli(5), BornHost: netip.MustParseAddrPort("192.0.2.1:9"),
		}
		receipt := st.MustPut(t, w.Store, m)
		w.opts.MaxAttempts = 3
		first := w.take("job")[0]
		copy(first.Body, "own") // the receiver's bytes are its own
		w.retry(first, 0)
		second := w.take("job#2")[0]
		st.WantEqual(t, "ids", []string{first.ID(), second.ID()}, []string{receipt.ID(), receipt.ID()})
		w.retry(second, time.Millisecond)
		w.Advance(time.Second)
		w.retry(w.take("job#3")[0], 0)

		got := w.wantDead("job")[0].Message()
		maps.DeleteFunc(got.Properties, func(name, _ string) bool {
			return strings.HasPrefix(name, "TIMER_") || strings.HasPrefix(name, "REAL_")
		})
		maps.Copy(m.Properties, map[string]string{"RETRY_TOPIC": "orders", "ORIGIN_GROUP": "g", "ORIGIN_MESSAGE_ID": receipt.ID()})
		m.Queue, m.ReconsumeTimes = silo.Queue{Topic: "%DLQ%g"}, 3
		st.WantEqual(t, "the dead letter", got, m)
	})
}

func TestAMessageWithNoRoomToGrowIsRetriedInPlace(t *testing.T) {
	opts := st.SmallOptions(silo.FlushSync)
	opts.SegmentBytes = 1 << 17
	st.InRig(t, opts, func(t *testing.T, r *st.Rig) {
		w := newWorker(r)
		full := map[string]string{"p": strings.Repeat("v", record.MaxPropertiesBytes-record.SealSize-3)}
		st.MustPut(t, w.Store, silo.Message{Queue: st.Orders, Body: []byte("full"), Properties: full})
		w.put("next")
		w.opts.MaxAttempts = 2
		jobs := w.take("full", "next")
		w.retry(jobs[0], time.Hour)
		w.ack(jobs[1])
		w.kill()
		w.take()
		w.Advance(time.Hour)
		w.retry(w.take("full#2")[0], 0)
		w.kill()
		w.take()
		st.WantEqual(t, "properties", w.wantDead("full")[0].Properties(), full)
	})
}

func TestALeaseEndsOnce(t *testing.T) {
	withWorker(t, func(t *testing.T, w *worker) {
		ctx := t.Context()
		w.put("acked", "late", "extended")
		jobs := w.take("acked", "late", "extended")
		w.ack(jobs[0])
		st.WantError(t, jobs[2].Extend(ctx, 0), silo.ErrInvalid)
		st.WantError(t, jobs[2].Retry(ctx, -1), silo.ErrInvalid)
		st.Must(t, jobs[2].Extend(ctx, time.Minute))
		w.Advance(119 * time.Second)
		again := w.take("late#2")
		for _, job := range jobs[:2] {
			for _, err := range []error{job.Ack(ctx), job.Retry(ctx, 0), job.Extend(ctx, time.Second)} {
				st.WantError(t, err, silo.ErrLeaseEnded)
			}
		}
		w.ack(jobs[2])
		st.WantError(t, silo.Job{}.Ack(ctx), silo.ErrInvalid)
		w.Stop()
		st.WantError(t, again[0].Ack(ctx), silo.ErrClosed)
	})
}

func TestBadReceiversAreRefused(t *testing.T) {
	for word, change := range map[string]func(*worker){
		"Lease":        func(w *worker) { w.opts.Lease = 0 },
		"MaxAttempts":  func(w *worker) { w.opts.MaxAttempts = -1 },
		"MaxLeased":    func(w *worker) { w.opts.MaxLeased = 1 << 30 },
		"Backoff":      func(w *worker) { w.opts.Backoff = []time.Duration{-1} },
		"tag":          func(w *worker) { w.opts.Tags = []string{""} },
		"group name":   func(w *worker) { w.group = "a b" },
		"shorten":      func(w *worker) { w.group = strings.Repeat("g", 250) },
		"other topics": func(w *worker) { w.topic = record.TimerTopic },
		"Paused":       func(w *worker) { w.Stop(); w.Options.Paused = true; w.Open() },
		"own dead":     func(w *worker) { w.topic = "%DLQ%g" },
		"other Tags": func(w *worker) {
			other := *w
			other.opts.Tags = []string{"paid"}
			go other.available()
			synctest.Wait()
		},
	} {
		withWorker(t, func(t *testing.T, w *worker) {
			change(w)
			_, errs := w.available()
			st.WantError(t, errors.Join(errs...), silo.ErrInvalid, word)
			w.Advance(time.Second)
		})
	}
}

func TestAJobThatKillsItsProcessDiesAlone(t *testing.T) {
	for name, flush := range st.FlushModes {
		for _, attempts := range []int{1, 3} {
			t.Run(fmt.Sprint(name, attempts), func(t *testing.T) {
				st.InRig(t, st.SmallOptions(flush), func(t *testing.T, r *st.Rig) {
					w := newWorker(r)
					w.opts.MaxAttempts = attempts
					w.put("a", "poison", "b")
					var done []string
					for lives := 0; lives < attempts+3; {
						jobs, _ := w.available()
						if slices.ContainsFunc(jobs, func(job silo.Job) bool { return string(job.Body) == "poison" }) || len(jobs) == 0 {
							lives++
							w.kill()
							continue
						}
						w.ack(jobs...)
						st.Must(t, w.Flush(t.Context()))
						for _, job := range jobs {
							done = append(done, string(job.Body))
						}
					}
					w.Advance(time.Second)
					w.wantDead("poison")
					st.WantEqual(t, "done", slices.Sorted(slices.Values(done)), []string{"a", "b"})
				})
			})
		}
	}
}

func TestMaxLeasedHoldsReceiversBack(t *testing.T) {
	withWorker(t, func(_ *testing.T, w *worker) {
		w.opts.MaxLeased = 2
		w.put("a", "b", "c", "d")
		jobs := w.take("a", "b")
		time.AfterFunc(time.Microsecond, func() { w.ack(jobs[1]) })
		w.take("c")
	})
}

func TestAWaitingReceiverWakesForANewQueueAndARetry(t *testing.T) {
	st.InEachFlushMode(t, func(t *testing.T, opts *silo.Options) {
		st.InRig(t, opts, func(t *testing.T, r *st.Rig) {
			began := time.Now()
			time.AfterFunc(time.Second, func() { st.MustPut(t, r.Store, silo.Message{Queue: silo.Queue{Topic: "orders", ID: 5}}) })
			for job, err := range r.Receive(t.Context(), "g", "orders", nil) {
				st.Must(t, err)
				st.WantEqual(t, "time", time.Since(began), time.Duration(job.Attempt)*time.Second)
				if job.Attempt == 3 {
					time.AfterFunc(time.Second, func() { _ = r.Close() }) // Stop checks the result
					break
				}
				st.Must(t, job.Retry(t.Context(), time.Second))
			}
			for _, err := range r.Receive(t.Context(), "g", "orders", nil) {
				st.WantError(t, err, silo.ErrClosed)
			}
		})
	})
}

func TestTagsFilterForGood(t *testing.T) {
	withWorker(t, func(t *testing.T, w *worker) {
		for _, tag := range []string{"x", "Aa", "", "BB", "x", "Aa", "x"} { // Aa and BB have the same hash
			st.MustPut(t, w.Store, silo.Message{Queue: st.Orders, Tag: tag, Body: []byte(tag)})
		}
		w.opts.Tags = []string{"Aa"}
		w.ack(w.take("Aa", "Aa")[0])
		w.wantCounts(counts{Lag: 1, Leased: 1})
		w.kill()
		w.opts.Tags = nil
		w.take("Aa#2")
	})
}

func TestAMessageGroupKeepsItsOrder(t *testing.T) {
	withWorker(t, func(_ *testing.T, w *worker) {
		w.opts.Ordered, w.opts.MaxAttempts = true, 3
		w.put("a:1", "a:2", "b:1", "none", "b:2", "a:3", "none either")
		jobs := w.take("a:1", "b:1", "none")
		w.retry(jobs[0], time.Hour)
		w.ack(jobs[1:]...)
		w.ack(w.take("b:2", "none either")...)
		w.kill()
		w.take()
		w.wantCounts(counts{Lag: 3, Retrying: 1})
		w.Advance(time.Hour)
		w.take("a:1#2")
		w.Advance(time.Minute)
		w.retry(w.take("a:1#3")[0], 0)
		w.wantDead("a:1")
		w.take("a:2")
		w.kill()
		w.ack(w.take("a:2#2")...)
		w.take("a:3")
	})
}

func TestGroupsWithTheSameRetryTopicGetOnlyTheirOwn(t *testing.T) {
	withWorker(t, func(t *testing.T, one *worker) {
		other := *one
		one.group, one.topic, other.group, other.topic = "a_b", "c", "a", "b_c"
		st.MustPut(t, one.Store, silo.Message{Queue: silo.Queue{Topic: "%RETRY%a_b_c"}, Properties: map[string]string{"RETRY_TOPIC": "c"}})
		for _, w := range []*worker{one, &other} {
			w.put(w.group)
			w.retry(w.take(w.group)[0], time.Second)
		}
		st.Must(t, one.DeleteGroup(t.Context(), "a_b_c"))
		one.Advance(2 * time.Second)
		one.take("a_b#2")
		other.take("a#2")
	})
}

func TestCommitsMoveTheGroup(t *testing.T) {
	withWorker(t, func(t *testing.T, w *worker) {
		w.put("skipped", "a", "b", "c", "d")
		w.MustCommit("g", st.Orders, 1)
		jobs := w.take("a", "b", "c", "d")
		w.ack(jobs[2])
		w.MustCommit("g", st.Orders, 2)
		st.WantError(t, jobs[0].Ack(t.Context()), silo.ErrLeaseEnded)
		w.ack(jobs[1])
		w.WantCommitted("g", st.Orders, 4)
		st.WantError(t, w.Commit(t.Context(), "g", st.Orders, 6), silo.ErrInvalid)

		w.MustCommit("g", st.Orders, 2)
		st.WantError(t, jobs[3].Ack(t.Context()), silo.ErrLeaseEnded)
		st.Must(t, w.Flush(t.Context()))
		w.kill()
		w.take("b", "c", "d")
	})
}

func TestADeletionEndsOnlyWhatItConcerns(t *testing.T) {
	for what, remove := range map[string]func(*worker) error{
		"topic": func(w *worker) error { return w.DeleteTopic(w.T.Context(), w.topic) },
		"group": func(w *worker) error { return w.DeleteGroup(w.T.Context(), w.group) },
	} {
		for name, restart := range st.Restarts {
			t.Run(what+"/"+name, func(t *testing.T) {
				withWorker(t, func(t *testing.T, w *worker) {
					other := *w
					other.group, other.topic = "h", "invoices"
					var leased []silo.Job
					for _, w := range []*worker{w, &other} {
						w.put("acked", "waits", "retried", "leased")
						jobs := w.take("acked", "waits", "retried", "leased")
						w.ack(jobs[0])
						w.retry(jobs[1], time.Second)
						w.retry(jobs[2], 0)
						leased = append(leased, jobs[3])
					}
					st.Must(t, remove(w))
					st.WantError(t, leased[0].Ack(t.Context()), silo.ErrLeaseEnded)
					w.ack(leased[1])
					st.WantEqual(t, "timers", w.Stats().Timers, 1)
					restart(w.Rig)
					w.Open()
					w.Advance(2 * time.Second)
					w.put("new")
					if what == "topic" {
						w.take("new")
					} else {
						w.take("acked", "waits", "retried", "leased", "new")
					}
					other.take("retried#2", "waits#2")
				})
			})
		}
	}
}

func TestDeletingAGroupEndsItsReceivers(t *testing.T) {
	withWorker(t, func(t *testing.T, w *worker) {
		w.put("a")
		time.AfterFunc(time.Microsecond, func() { st.Must(t, w.DeleteGroup(t.Context(), "g")) })
		jobs, errs := w.available()
		st.WantEqual(t, "jobs", namesOf(jobs), []string{"a"})
		st.WantError(t, errors.Join(errs...), silo.ErrNotFound, "deleted")
		w.Advance(time.Second)
		w.WantPositions()
	})
}

// The snapshot is saved before the deletion, and the tombstone expires.
func TestARemadeTopicInheritsNoCursor(t *testing.T) {
	withWorker(t, func(t *testing.T, w *worker) {
		w.put("a", "b")
		w.ack(w.take("a", "b")...)
		w.Stop()
		old := w.ReadFile("silo/leases.snapshot")
		w.Open()
		st.Must(t, w.DeleteTopic(t.Context(), "orders"))
		w.Fill(silo.Queue{Topic: "filler"}, st.PerSegment)
		w.WantExpiry(st.AllButLastSegment, 1)
		w.put("new")
		w.Stop()
		w.WriteFile("silo/leases.snapshot", old)
		w.Open()
		w.take("new")
	})
}

func TestRetentionKeepsLeasedJobsAndReportsTheRest(t *testing.T) {
	withWorker(t, func(t *testing.T, w *worker) {
		w.opts.MaxLeased = 1
		w.put("leased", "unread")
		w.take("leased")
		w.Fill(silo.Queue{Topic: "filler"}, st.PerSegment)
		w.WantExpiry(st.AllButLastSegment, 0)
		w.Advance(time.Minute)
		w.WantExpiry(st.AllButLastSegment, 1)
		jobs, errs := w.available()
		st.WantEqual(t, "jobs", namesOf(jobs), []string{"leased#2"})
		st.WantError(t, errors.Join(errs...), silo.ErrExpired, "1 messages", "offset 1")
	})
}

func TestALeaseThatRunsOutOutlastsFailedWrites(t *testing.T) {
	withWorker(t, func(t *testing.T, w *worker) {
		w.put(fmt.Sprintf("%-2500s", "large")) // its copy needs a new segment
		job := w.take("large")[0]
		w.SetHook(func(call simfs.Call) error {
			if call.Op == simfs.OpResize || call.Op == simfs.OpCreate || call.Op == simfs.OpWrite {
				return syscall.ENOSPC
			}
			return nil
		})
		if err := job.Retry(t.Context(), 0); !errors.Is(err, silo.ErrDiskFull) {
			t.Fatalf("a retry on a full disk gives %v", err)
		}
		w.Advance(time.Hour)
		st.WantError(t, job.Ack(t.Context()), silo.ErrLeaseEnded)
		w.SetHook(nil)
		w.Advance(2 * time.Second)
		w.take("large#2")
	})
}

func TestADamagedMessageStallsNoOther(t *testing.T) {
	withWorker(t, func(t *testing.T, w *worker) {
		damaged := w.put("a", "damaged")
		w.put("b")
		w.Stop()
		w.PatchFile(st.SegmentAt(0), int64(damaged.LogOffset)+90, []byte("harm"))
		w.Open()
		jobs, errs := w.available()
		st.WantEqual(t, "jobs", namesOf(jobs), []string{"a", "b"})
		st.WantDamageIn(t, "Receive", errors.Join(errs...), st.RigDir+"/"+st.SegmentAt(0))
		w.ack(jobs...)
		w.Advance(time.Hour)
		w.take()
		w.wantCounts(counts{Lag: 1})

		w.Stop()
		st.Must(t, st.ErrorOf(silo.Repair(w.NewProcess(), st.RigDir, nil)))
		w.Open()
		w.take()
		w.WantCommitted("g", st.Orders, 3)
	})
}

func TestACrashAtAnyPointLeavesEachJobOnce(t *testing.T) {
	for point, finished := int64(0), false; !finished; point++ {
		synctest.Test(t, func(t *testing.T) {
			w := newWorker(st.NewRig(t, uint64(point), st.SmallOptions(silo.FlushSync)))
			w.Open()
			w.put("acked", "retried", "timed")
			w.KillAt(point)
			var acked bool
			if jobs, _ := w.available(); len(jobs) == 3 {
				acked = jobs[0].Ack(t.Context()) == nil
				_, _ = jobs[1].Retry(t.Context(), 0), jobs[2].Retry(t.Context(), time.Second) // they may be killed
			}
			w.Advance(2 * time.Second)
			finished = w.Close() == nil
			w.CutPower()
			w.Open()
			w.Advance(2 * time.Second)
			jobs, _ := w.available()
			seen := map[string]int{}
			for _, job := range jobs {
				seen[string(job.Body)]++
			}
			if seen["retried"] != 1 || seen["timed"] != 1 || seen["acked"] > 1 || acked && seen["acked"] > 0 {
				t.Fatalf("after a crash at change %d, the jobs are %q", point, namesOf(jobs))
			}
		})
	}
}

func TestAReaderCountsFromTheLog(t *testing.T) {
	withWorker(t, func(t *testing.T, w *worker) {
		w.put("acked", "leased", "waits", "acked", "dead")
		w.opts.MaxLeased = 4
		jobs := w.take("acked", "leased", "waits", "acked")
		w.ack(jobs[0], jobs[3])
		w.retry(jobs[2], time.Hour)
		w.opts.MaxAttempts = 1
		w.retry(w.take("dead")[0], 0)
		st.MustPut(t, w.Store, silo.Message{Queue: silo.Queue{Topic: "orders", ID: 1}})

		reader, err := silo.Open(w.NewProcess(), st.RigDir, &silo.Options{ReadOnly: true})
		st.Must(t, err)
		st.WantEqual(t, "counts", w.countsIn(reader), counts{Lag: 2, Leased: 1, Retrying: 1, Dead: 1})
		st.Must(t, reader.Close())
	})
}

func TestRocketMQsOffsetsCountAfterItHasRun(t *testing.T) {
	for _, next := range []int{0, 3} {
		withWorker(t, func(_ *testing.T, w *worker) {
			bodies := []string{"a", "b", "c", "d"}
			w.put(bodies...)
			w.ack(w.take(bodies...)[0])
			w.Stop()
			w.WriteFile("lock", "lock")
			w.WriteFile("config/consumerOffset.json", fmt.Sprintf(`{"offsetTable":{"orders@g":{0:%d}}}`, next))
			w.Open()
			w.kill()
			w.take(bodies[next:]...)
		})
	}
}

func TestManyWorkersShareAGroup(t *testing.T) {
	st.InEachFlushMode(t, func(t *testing.T, opts *silo.Options) {
		const count = 600
		opts.SegmentBytes, opts.QueueFileBytes, opts.IndexEntries = 1<<20, 20*count, 4*count
		store := st.OpenStore(t, t.TempDir(), opts)
		ctx, cancel := context.WithTimeout(t.Context(), st.Patience)
		defer cancel()
		done := make(chan string, 2*count)
		var workers sync.WaitGroup
		for range 16 {
			workers.Go(func() {
				for job, err := range store.Receive(ctx, "g", "orders", nil) {
					if err == nil && job.Attempt == 1 && job.QueueOffset%5 == 0 {
						err = job.Retry(t.Context(), time.Duration(job.QueueOffset%2)*time.Millisecond)
					} else if err == nil {
						err = job.Ack(t.Context())
						done <- string(job.Body)
					}
					if err != nil && !errors.Is(err, context.Canceled) {
						t.Error(err)
					}
				}
			})
		}
		seen := map[string]bool{}
		for i := range count {
			st.Must(t, st.ErrorOf(store.Submit(ctx, silo.Message{Queue: silo.Queue{Topic: "orders", ID: i % 3}, Body: fmt.Append(nil, i)})))
		}
		for len(seen) < count && ctx.Err() == nil {
			select {
			case body := <-done:
				if seen[body] {
					t.Errorf("job %s came twice", body)
				}
				seen[body] = true
			case <-ctx.Done():
			}
		}
		cancel()
		workers.Wait()
		st.WantEqual(t, "jobs done", len(seen)+len(done), count)
	})
}

func TestDeletingAGroupEndsRetriesThatHaveNoCursor(t *testing.T) {
	withWorker(t, func(t *testing.T, w *worker) {
		w.opts.MaxAttempts = 1
		w.put("a")
		w.retry(w.take("a")[0], 0)
		st.Must(t, w.DeleteGroup(t.Context(), w.group))
		st.Must(t, w.Resend(t.Context(), w.group, w.wantDead("a")[0]))
		st.Must(t, w.DeleteGroup(t.Context(), w.group))
		w.take("a") // from its topic, and not once more from the retry topic
	})
}

func TestAJobThatKillsItsProcessSparesOtherTopics(t *testing.T) {
	withWorker(t, func(_ *testing.T, w *worker) {
		w.opts.MaxAttempts = 2
		mail := *w
		mail.group, mail.topic = "mailer", "mail"
		w.put("poison")
		mail.put("slow")
		w.take("poison")
		mail.take("slow")
		w.kill()
		w.take("poison#2")
		mail.put("fresh")
		mail.ack(mail.take("fresh")...)
		w.kill()
		w.take()
		w.wantDead("poison")
		mail.take("slow#2")
	})
}

func TestCloseMakesADeadLetterOnlyOfAnExtraAttempt(t *testing.T) {
	withWorker(t, func(_ *testing.T, w *worker) {
		w.opts.MaxAttempts = 1
		w.put("job")
		for _, want := range [][]string{{"job"}, {"job#2"}, nil} {
			w.take(want...)
			w.Stop()
			w.Open()
		}
		w.wantDead("job")
	})
}

func TestARewindEndsTheRetriesOfWhatComesAgain(t *testing.T) {
	for name, restart := range st.Restarts {
		t.Run(name, func(t *testing.T) {
			withWorker(t, func(t *testing.T, w *worker) {
				w.put("earlier", "leased", "waits", "ready")
				jobs := w.take("earlier", "leased", "waits", "ready")
				w.retry(jobs[1], 0)
				leased := w.take("leased#2")[0]
				w.retry(jobs[0], time.Second)
				w.retry(jobs[2], time.Second)
				w.retry(jobs[3], 0)
				w.MustCommit("g", st.Orders, 1)
				st.WantError(t, leased.Ack(t.Context()), silo.ErrLeaseEnded)
				st.WantEqual(t, "timers", w.Stats().Timers, 1)
				restart(w.Rig)
				w.Open()
				w.Advance(2 * time.Second)
				w.retry(w.take("earlier#2", "leased", "waits", "ready")[1], 0)
				w.take("leased#2")
			})
		})
	}
}

func TestARepairBringsBackAJobWhoseCopyIsLost(t *testing.T) {
	withWorker(t, func(t *testing.T, w *worker) {
		w.opts.MaxAttempts = 1
		w.put("lost", "listed")
		for _, job := range w.take("lost", "listed") {
			w.retry(job, 0)
		}
		lost := w.wantDead("lost", "listed")[0]
		w.Stop()
		w.PatchFile(st.SegmentAt(0), int64(lost.LogOffset)+90, []byte("harm"))
		w.Open()
		var listed []string
		for dead, err := range w.DeadLetters(t.Context(), "g") {
			listed = append(listed, fmt.Sprint(string(dead.Body), err == nil))
		}
		st.WantEqual(t, "dead letters", listed, []string{"false", "listedtrue"})
		w.Stop()
		st.Must(t, st.ErrorOf(silo.Repair(w.NewProcess(), st.RigDir, nil)))
		w.Open()
		w.take("lost#2")
	})
}

func TestASavedOffsetPassesNoJobWhoseRetryIsNotSynced(t *testing.T) {
	for seed := range uint64(8) { // of the power cut
		synctest.Test(t, func(t *testing.T) {
			w := newWorker(st.NewRig(t, seed, st.SmallOptions(silo.FlushSync)))
			w.Open()
			w.put("old")
			w.ack(w.take("old")...)
			w.Fill(silo.Queue{Topic: "filler"}, st.PerSegment+1)
			w.put("retried")
			w.WantExpiry(st.AllButLastSegment, 1) // with all the records of the cursor
			w.FailCalls(simfs.OpSync, "commitlog", syscall.EIO)
			st.WantError(t, w.take("retried")[0].Retry(t.Context(), 0), syscall.EIO)
			w.WantCloseToFail(syscall.EIO)
			jobs, _ := w.available()
			st.WantEqual(t, "jobs", len(jobs), 1)
		})
	}
}

func TestCloseSavesAnAcknowledgementOnAFullDisk(t *testing.T) {
	st.InRig(t, st.SmallOptions(silo.FlushBuffered), func(t *testing.T, r *st.Rig) {
		w := newWorker(r)
		w.put("acked")
		job := w.take("acked")[0]
		w.Advance(3 * time.Second)
		var room atomic.Bool
		w.SetHook(func(call simfs.Call) error {
			if call.Op.Changes() && strings.HasSuffix(call.Path, "ballast") {
				room.Store(true)
			} else if call.Op == simfs.OpWrite && !room.Load() {
				return syscall.ENOSPC
			}
			return nil
		})
		w.ack(job)
		w.Stop()
		w.Open()
		w.take()
	})
}

func TestExpiryIsReportedWithoutTheSnapshotToo(t *testing.T) {
	withWorker(t, func(t *testing.T, w *worker) {
		w.opts.MaxLeased = 1
		w.put("acked", "missed")
		job := w.take("acked")[0]
		w.Fill(silo.Queue{Topic: "filler"}, st.PerSegment)
		w.ack(job)
		w.WantExpiry(st.AllButLastSegment, 1)
		w.Stop()
		w.Remove("silo/leases.snapshot")
		w.Open()
		_, errs := w.available()
		st.WantError(t, errors.Join(errs...), silo.ErrExpired, "offset 1")
	})
}

func TestARetryCountsWithoutTheStateAndTheControlRecords(t *testing.T) {
	withWorker(t, func(t *testing.T, w *worker) {
		w.put("fails")
		job := w.take("fails")[0]
		w.Fill(silo.Queue{Topic: "filler"}, st.PerSegment)
		w.retry(job, time.Hour)
		w.WantExpiry(st.AllButLastSegment, 1)
		w.wantCounts(counts{Retrying: 1})
		w.Stop()
		w.Remove("silo", "lock")
		w.Open()
		w.wantCounts(counts{Retrying: 1})
		st.Must(t, w.DeleteGroup(t.Context(), w.group))
		w.Advance(2 * time.Hour)
		w.take()
	})
}

func TestARetryCountsAfterItsCursorHasExpired(t *testing.T) {
	withWorker(t, func(t *testing.T, w *worker) {
		w.put("fails")
		w.retry(w.take("fails")[0], time.Hour)
		w.Fill(silo.Queue{Topic: "filler"}, 2*st.PerSegment)
		for range 2 { // the first one rolls the timer
			st.Must(t, st.ErrorOf(w.Expire(t.Context(), st.AllButLastSegment)))
		}
		for range 2 { // the second start finds no cursor in the snapshot
			w.Stop()
			w.Open()
			w.wantCounts(counts{Retrying: 1})
		}
		w.Advance(2 * time.Hour)
		w.wantCounts(counts{Lag: 1, Retrying: 1})
		st.Must(t, w.DeleteGroup(t.Context(), w.group))
		w.wantCounts(counts{})
		w.take()
	})
}

func TestARetryThatHasFiredOrRolledEndsWithItsGroupWithoutTheState(t *testing.T) {
	for _, wait := range []time.Duration{0, 2 * time.Minute} {
		withWorker(t, func(t *testing.T, w *worker) {
			w.put("fails")
			w.retry(w.take("fails")[0], time.Minute)
			w.Fill(silo.Queue{Topic: "filler"}, 2*st.PerSegment)
			w.Advance(wait)
			for range 2 { // the first one rolls a timer that waits
				st.Must(t, st.ErrorOf(w.Expire(t.Context(), st.AllButLastSegment)))
			}
			w.Stop()
			w.Remove("silo", "lock")
			w.Open()
			st.Must(t, w.DeleteGroup(t.Context(), w.group))
			w.Advance(2 * time.Minute)
			w.take()
		})
	}
}
