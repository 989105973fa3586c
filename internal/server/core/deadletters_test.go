package core_test

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/members"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/test/coretest"
	"github.com/silo/silo/internal/test/simfs"
	st "github.com/silo/silo/internal/test/storetest"
)

// dead returns a group's dead letters, oldest first, and checks their count.
func (c *client) dead(group string) (bodies []string, logOffsets []int64) {
	c.t.Helper()
	list, err := c.ListDeadLetters(c.t.Context(), c.from, core.DeadLettersRequest{Group: group, OldestFirst: true})
	st.Must(c.t, err)
	st.WantEqual(c.t, "the count of dead letters", list.Total, int64(len(list.Messages)))
	for _, m := range list.Messages {
		logOffsets = append(logOffsets, m.LogOffset)
	}
	return bodiesOf(list.Messages), logOffsets
}

func (c *client) wantDead(group string, want ...string) (logOffsets []int64) {
	c.t.Helper()
	bodies, logOffsets := c.dead(group)
	st.WantEqual(c.t, "the dead letters", bodies, want)
	return logOffsets
}

func (c *client) tryResend(logOffsets ...int64) (core.MessageOutcomes, error) {
	return c.ResendDeadLetters(c.t.Context(), c.from, core.ResendRequest{Group: "g", LogOffsets: logOffsets})
}

// resend returns the topic to which a dead letter of the group g has gone.
func (c *client) resend(logOffset int64) string {
	c.t.Helper()
	all, err := c.tryResend(logOffset)
	st.Must(c.t, refusal(all, err))
	return all.Outcomes[0].Topic
}

// wantProblem fails unless an action was not done, for a reason with these words.
func wantProblem(t *testing.T, outcome core.MessageOutcome, words string) {
	t.Helper()
	st.WantEqual(t, "whether it was done", outcome.Done, false)
	st.WantError(t, fault.Invalid("%s", outcome.Problem), fault.ErrInvalid, words)
}

// sendDead makes dead letters of the group g, as a consumer that pulls does.
func (c *client) sendDead(bodies ...string) []int64 {
	c.t.Helper()
	for _, body := range bodies {
		st.Must(c.t, c.retry("g", c.send(keyed(message(orders, body), body)).LogOffset, never))
	}
	return c.wantDead("g", bodies...)
}

func TestADeadLetterGoesBackToAGroupThatPulls(t *testing.T) {
	simulated(t, coretest.Setup{}, func(t *testing.T, c *client) {
		letters := c.sendDead("a", "b", "c")
		all, err := c.tryResend(letters[1], letters[1], 0, 1)
		st.Must(t, err)
		st.WantEqual(t, "the first outcome", all.Outcomes[0], core.MessageOutcome{LogOffset: letters[1], Done: true, Topic: retries.Topic})
		wantProblem(t, all.Outcomes[1], "already been sent again")
		wantProblem(t, all.Outcomes[2], "not a dead letter of group g")
		wantProblem(t, all.Outcomes[3], "no message is at log offset 1")
		st.WantEqual(t, "the counts", []int{all.Done, all.Failed}, []int{1, 3})
		c.wantLogged(`msg="dead letters are resent" count=1`)

		c = c.restart()
		c.wantDead("g", "a", "c")
		for key, want := range map[string][]string{"a": {"a"}, "b": nil} {
			list, err := c.ListDeadLetters(t.Context(), c.from, core.DeadLettersRequest{Group: "g", Topic: orders.Topic, Selection: core.Selection{Key: key}})
			st.Must(t, err)
			st.WantEqual(t, "the dead letters with the key "+key, bodiesOf(list.Messages), want)
		}
		again := c.pull(pullOf("g", retries, 0)).wantBodies("b").records[0]
		st.WantEqual(t, "its attempts and topic", fmt.Sprint(again.ReconsumeTimes(), " ", string(again.Properties().Get("RETRY_TOPIC"))), "0 orders")
		c.pull(pullOf("other", orders, 0)).wantBodies("a", "b", "c")

		st.Must(t, c.retry("g", again.LogOffset(), never))
		st.WantEqual(t, "where it goes the next time", c.resend(c.wantDead("g", "a", "c", "b")[2]), retries.Topic)
	})
}

func TestADeadLetterGoesBackToAGroupThatLeases(t *testing.T) {
	simulated(t, coretest.Setup{}, func(t *testing.T, c *client) {
		c.send(message(orders, "m"))
		c.wantPopped(popOf("other"), "m")
		c.bury()
		c.resend(c.wantDead("g", "m")[0])
		c.wantPopped(popOf("other"))
		c.wantPopped(popOf("g"), "m")
		c.restart().wantDead("g")
	})
}

func TestADeadLetterGoesWhereTheGroupsClientsLook(t *testing.T) {
	classic := func(model string) func(*client) {
		return func(c *client) {
			beat := heartbeatOf("c", "g", orders.Topic)
			beat.Consumers[0].Model = model
			beat.Consumers[0].Subscriptions = append(beat.Consumers[0].Subscriptions, members.Subscription{Topic: retries.Topic})
			st.Must(c.t, c.heartbeat(beat))
		}
	}
	pops := func(c *client) { c.wantPopped(popOf("g")) }
	pulled := func(c *client) { st.Must(c.t, c.Store.Commit(c.t.Context(), "g", silo.Queue(retries), 0)) }
	popMode := func(c *client) {
		st.Must(c.t, c.SetRequestMode(c.from, core.ModeEntry{Group: "g", Topic: orders.Topic, Mode: "POP"}))
	}
	plain, leased := []string{"RETRY_TOPIC", "orders"}, []string{"RETRY_TOPIC", "orders", "ORIGIN_GROUP", "g"}
	for name, test := range map[string]struct {
		properties    []string
		before        []func(*client)
		want, problem string
	}{
		"RocketMQ's, of a send-back":     {properties: plain, want: retries.Topic},
		"RocketMQ's, of a pop's retry":   {properties: []string{"RETRY_TOPIC", "%RETRY%g_orders"}, want: sharedRetries.Topic},
		"in the second spelling":         {properties: []string{"RETRY_TOPIC", "%RETRY%g+orders"}, want: sharedRetries.Topic},
		"RocketMQ's, of one resent here": {properties: leased, before: []func(*client){pulled}, want: retries.Topic},
		"the group has moved to gRPC":    {properties: plain, before: []func(*client){pops}, want: sharedRetries.Topic},
		"the group has gone back":        {properties: leased, before: []func(*client){pops, classic("")}, want: retries.Topic},
		"classic clients that pop":       {properties: leased, before: []func(*client){popMode, pops, classic("")}, want: sharedRetries.Topic},
		"clients that ignore their mode": {properties: plain, before: []func(*client){popMode, classic("")}, want: retries.Topic},
		"a group that broadcasts":        {properties: plain, before: []func(*client){classic("BROADCASTING")}, problem: "broadcasts"},
		"it names no topic":              {problem: "does not name the topic"},
		"its topic is gone":              {properties: []string{"RETRY_TOPIC", "gone", "ORIGIN_GROUP", "g"}, problem: "no topic gone"},
	} {
		t.Run(name, func(t *testing.T) {
			simulated(t, coretest.Setup{}, func(t *testing.T, c *client) {
				for _, step := range test.before {
					step(c)
				}
				c.putAll(1, func(int) engine.Message { return message(deadLetters, "m", test.properties...) })
				all, err := c.tryResend(c.wantDead("g", "m")...)
				st.Must(t, err)
				st.WantEqual(t, "where it has gone", all.Outcomes[0].Topic, test.want)
				switch test.want {
				case retries.Topic:
					c.pull(pullOf("g", retries, 0)).wantBodies("m")
				case sharedRetries.Topic:
					c.wantPopped(popOf("g"), "m")
				default:
					wantProblem(t, all.Outcomes[0], test.problem)
					c.wantDead("g", "m")
				}
			})
		})
	}
}

func TestDeadLettersInFurtherQueuesAreResentToo(t *testing.T) {
	simulated(t, coretest.Setup{}, func(_ *testing.T, c *client) {
		c.putAll(3, func(i int) engine.Message {
			return message(record.Queue{Topic: deadLetters.Topic, ID: i}, fmt.Sprint(i), "RETRY_TOPIC", "orders")
		})
		c.resend(c.wantDead("g", "0", "1", "2")[1])
		c.restart().wantDead("g", "0", "2")
	})
}

func TestADoubleClickResendsOnce(t *testing.T) {
	simulated(t, coretest.Setup{}, func(t *testing.T, c *client) {
		letters := c.sendDead("a", "b")
		var done atomic.Int64
		var clicks sync.WaitGroup
		for range 4 {
			clicks.Go(func() {
				all, _ := c.tryResend(letters...)
				done.Add(int64(all.Done))
			})
		}
		clicks.Wait()
		st.WantEqual(t, "the dead letters resent", done.Load(), 2)
		c.pull(pullOf("g", retries, 0)).wantBodies("a", "b")
	})
}

func TestAfterAPowerCutADeadLetterIsEitherListedOrResent(t *testing.T) {
	for step, finished := int64(1), false; !finished; step++ {
		synctest.Test(t, func(t *testing.T) {
			var left atomic.Int64 // the changes to the disk until the power is cut
			var process *simfs.Process
			disk := simfs.New(uint64(step))
			process = disk.Start(func(call simfs.Call) error {
				if call.Op.Changes() && left.Add(-1) == 0 {
					process.Kill()
					return simfs.ErrKilled
				}
				return nil
			})
			c := startWith(t, coretest.Setup{FS: process})
			letters := c.sendDead("a", "b")
			synctest.Wait()
			left.Store(step)
			all, err := c.tryResend(letters...)
			finished = left.Swap(0) > 0
			process.Kill()
			_ = c.Stop() // it fails, as the process is dead
			disk.CutPower()

			c = startWith(t, coretest.Setup{FS: disk.Start(nil)})
			listed, _ := c.dead("g")
			var resent []string
			if engine.Of(c.Store).Range(retries).Max > 0 {
				resent, _ = c.searchAll(core.SearchRequest{Topic: retries.Topic, OldestFirst: true})
			}
			st.WantEqual(t, "the letters resent, and then those listed", append(resent, listed...), []string{"a", "b"})
			for i, outcome := range all.Outcomes {
				if outcome.Done && outcome.Problem == "" && i >= len(resent) {
					t.Errorf("at step %d, letter %d was reported as resent, and is not", step, i)
				}
			}
			if finished {
				st.Must(t, errors.Join(err, refusal(all, nil)))
			}
		})
	}
}

func TestAReplicaRefusesAnOperatorsWrites(t *testing.T) {
	simulated(t, coretest.Setup{Conf: []string{"brokerRole=SLAVE"}}, func(t *testing.T, c *client) {
		ctx := t.Context()
		st.WantError(t, st.ErrorOf(c.tryResend(0)), core.ErrUnavailable, "replica")
		st.WantError(t, st.ErrorOf(c.SendMessage(ctx, c.from, core.NewMessage{Topic: orders.Topic, Body: "m"})), core.ErrUnavailable, "replica")
		st.WantError(t, st.ErrorOf(c.RecallTimers(ctx, c.from, core.RecallRequest{LogOffsets: []int64{0}})), core.ErrNotMaster, "replica")
		st.WantError(t, st.ErrorOf(c.ListTransactions(ctx, c.from, core.TransactionsRequest{})), core.ErrNotMaster, "ask the master")
		st.Must(t, st.ErrorOf(c.ListTimers(ctx, c.from, core.TimersRequest{})))
		c.wantSearch(inOrders(core.Selection{}))
	})
}

func TestRemovingAGroupKeepsTheRetriesOfAnotherThatHasNotLeasedYet(t *testing.T) {
	// Either is what a group that has popped from RocketMQ can have before its consumers are back.
	for name, makeRetry := range map[string]func(*client){
		"resent": func(c *client) {
			c.putAll(1, func(int) engine.Message { return message(deadLetters, "m", "RETRY_TOPIC", sharedRetries.Topic) })
			c.resend(c.wantDead("g", "m")[0])
		},
		"inherited": func(c *client) {
			c.putAll(1, func(int) engine.Message { return message(sharedRetries, "m", "1ST_POP_TIME", "1") })
			st.Must(c.t, c.Store.Commit(c.t.Context(), "g", silo.Queue(sharedRetries), 0))
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulated(t, coretest.Setup{}, func(t *testing.T, c *client) {
				makeRetry(c)
				c = c.restart()
				st.Must(t, c.createGroup("g_orders"))
				wantWarning(t, resultOf(c, c.RemoveGroup, core.GroupName{Group: "g_orders"}).Warning, "1 retries of the group g")
				c.wantPopped(popOf("g"), "m")
			})
		})
	}
}

func TestARefusedResendLeavesTheFormatVersion(t *testing.T) {
	simulated(t, coretest.Setup{}, func(t *testing.T, c *client) {
		letters := c.sendDead("dismissed")
		resultOf(c, c.MoveOffsets, core.Move{Group: "g", Topic: deadLetters.Topic, To: core.ToEnd})
		all, err := c.tryResend(letters...)
		st.Must(t, err)
		wantProblem(t, all.Outcomes[0], "already been sent again")
		st.WantEqual(t, "whether the log has leases", engine.Of(c.Store).State().Uses[record.Leases].Used, false)
	})
}

func TestACloneLeavesOutTheSourcesRetriesAndDeadLetters(t *testing.T) {
	simulated(t, coretest.Setup{}, func(t *testing.T, c *client) {
		c.resend(c.sendDead("a", "b")[0])
		c.commit("g", 2)
		st.Must(t, c.tryCommit("g", retries, 0))
		st.Must(t, c.CloneOffsets(t.Context(), c.from, core.Clone{Source: "g", Destination: "h"}))
		topics, err := c.TopicsOf(t.Context(), c.from, "h")
		st.Must(t, err)
		st.WantEqual(t, "the clone's topics", topics, []string{orders.Topic})
	})
}
