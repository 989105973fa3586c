package sim

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/engine"
)

// This file has what timers and leases add to the workload.

const (
	jobQueues = 2
	day       = 24 * time.Hour
)

// A receiver is a subscription, and the options that it has in every life.
type receiver struct {
	subscription
	options silo.ReceiveOptions
}

func newReceivers(r *rand.Rand) (receivers []receiver) {
	// The last two have the same retry topic.
	all := []subscription{{"mail", "jobs"}, {"mail", "urgent_jobs"}, {"mail_urgent", "jobs"}}
	for _, i := range r.Perm(len(all))[:oneOf(r, 1, 1, 2, 3)] {
		receivers = append(receivers, receiver{all[i], silo.ReceiveOptions{
			MaxAttempts: oneOf(r, 1, 2, 3, 3), MaxLeased: oneOf(r, 0, 0, 2), Ordered: r.IntN(3) == 0, Tags: oneOf(r, nil, nil, []string{"Aa"}),
			Backoff: oneOf(r, nil, []time.Duration{200 * time.Millisecond, 3 * time.Second}, []time.Duration{0, time.Hour}),
		}})
	}
	return receivers
}

// A held job has been received, and may be settled by any client.
type held struct {
	silo.Job
	group string
	until time.Time
	ended bool
	// unpinned is set if retention may have chosen the message before it was leased.
	unpinned bool
}

func appended(store *silo.Store) silo.LogOffset { return silo.LogOffset(engine.Of(store).Appended()) }
func logStart(store *silo.Store) silo.LogOffset {
	return silo.LogOffset(engine.Of(store).State().LogStart)
}

func (c *client) jobOperations() []func(context.Context) error {
	usual := []func(context.Context) error{c.putJobs, c.putJobs, c.putJobs, c.receive, c.receive, c.receive, c.receive, c.settleHeld, c.recall, c.pause, c.resend}
	all := slices.Concat(usual, usual, []func(context.Context) error{c.put, c.flush, c.expire, c.expire})
	if c.stepsClock {
		all = append(all, c.stepClock)
	}
	if c.disturbs {
		all = append(all, c.commitJobs, c.commitJobs, c.deleteGroup, c.deleteJobTopic, c.changeRole)
	}
	return all
}

func (w *world) newJob(r *rand.Rand) silo.Message {
	w.jobCount++
	key := "j" + strconv.Itoa(w.jobCount)
	m := silo.Message{
		Queue: silo.Queue{Topic: oneOf(r, w.subscriptions...).topic, ID: oneOf(r, 0, 0, jobQueues-1)},
		Tag:   oneOf(r, "Aa", "Aa", "BB", "other"), // the first two have the same hash
		Keys:  []string{key}, MessageGroup: oneOf(r, "", "x", "x", "y"), Flag: r.Int32(),
		Body: append(bytes.Repeat([]byte{'j'}, r.IntN(oneOf(r, 10, 10, 300))), key...),
		// The key that the store would make up is random, and a seed must replay.
		Properties: map[string]string{record.PropertyUniqueKey: key},
	}
	if r.IntN(2) == 0 {
		ahead := oneOf(r, -time.Hour, 2*time.Millisecond, time.Second, time.Second, 5*time.Second, time.Minute, 4*day, 365*day)
		m.DeliverAt = w.now().Add(time.Duration(r.Float64() * float64(ahead)))
	}
	return m
}

func (c *client) putJobs(ctx context.Context) error {
	var puts []*call
	var messages []silo.Message
	for range oneOf(c.rand, 1, 1, 3) {
		m := c.newJob(c.rand)
		put := c.calls.begin(c.store, request{verb: verbPut, key: m.Keys[0]})
		put.message, puts, messages = m, append(puts, put), append(messages, m)
	}
	receipts, err := c.store.PutBatch(ctx, messages)
	c.step()
	for i, put := range puts {
		put.end(c.store, err, acknowledged[c.mode])
		if err == nil {
			put.receipt = receipts[i]
		}
	}
	return err
}

func (c *client) recall(ctx context.Context) error {
	timed := slices.DeleteFunc(slices.Clone(c.calls), func(put *call) bool { return put.receipt.TimerID == "" })
	if len(timed) == 0 {
		return nil
	}
	put := oneOf(c.rand, timed[max(len(timed)-oneOf(c.rand, 2, 100), 0):]...)
	recall := c.calls.begin(c.store, request{verb: verbRecall, key: put.key})
	err := c.store.Recall(ctx, put.receipt)
	c.step()
	if errors.Is(err, silo.ErrTooLate) {
		recall.verb, err = verbTooLate, nil
	}
	recall.end(c.store, err, acknowledged[c.mode])
	return err
}

func (c *client) stepClock(context.Context) error {
	c.skew += time.Duration(c.rand.Float64() * float64(oneOf(c.rand, -time.Hour, -3*time.Second, 3*time.Second, time.Hour, 3*day)))
	c.tracef("the clock is off by %v", c.skew)
	return nil
}

// receive takes a few jobs, and settles, holds or forgets each.
func (c *client) receive(ctx context.Context) error {
	sub := oneOf(c.rand, c.subscriptions...)
	sub.options.Lease = oneOf(c.rand, 300*time.Millisecond, 2*time.Second, time.Minute)
	waiting, cancel := context.WithTimeout(ctx, time.Duration(1+c.rand.Int64N(int64(time.Second))))
	defer cancel()
	left, from := 1+c.rand.IntN(4), appended(c.store)
	for job, err := range c.store.Receive(waiting, sub.group, sub.topic, &sub.options) {
		c.step()
		switch {
		case errors.Is(err, silo.ErrExpired) && c.mayExpire:
			continue
		case errors.Is(err, context.DeadlineExceeded), errors.Is(err, silo.ErrNotFound) && c.disturbed:
			return nil
		case err != nil:
			return err
		}
		c.calls.received(c.store, sub.group, job, from)
		c.held = append(c.held, &held{Job: job, group: sub.group, until: time.Now().Add(sub.options.Lease), unpinned: c.expiring > 0 || c.sizes.Retention.MaxBytes > 0})
		if c.rand.IntN(4) > 0 {
			err = c.settle(ctx, len(c.held)-1)
		}
		left, from = left-1, appended(c.store)
		if err != nil || left == 0 {
			return err
		}
	}
	return errors.New("a receiver has ended without an error")
}

// received records a job whose lease was logged after from. Its attempt counts even if the process is killed at once.
func (all *calls) received(store *silo.Store, group string, job silo.Job, from silo.LogOffset) {
	c := all.begin(store, request{verb: verbReceive, group: group, job: job.LogOffset})
	c.from, c.attempt = from, job.Attempt
	c.end(store, nil, survivesKill)
}

func (c *client) settleHeld(ctx context.Context) error {
	if len(c.held) == 0 {
		return nil
	}
	return c.settle(ctx, c.rand.IntN(len(c.held)))
}

// settle acknowledges, retries or extends a held job, whose lease may have ended.
func (c *client) settle(ctx context.Context, index int) (err error) {
	h := c.held[index]
	c.held = slices.Delete(c.held, index, index+1)
	lasts := !h.ended && time.Now().Before(h.until)
	expired := h.LogOffset < logStart(c.store)
	var made *call
	switch wait := oneOf(c.rand, 0, 0, 100*time.Millisecond, 2*time.Second, 3*day); c.rand.IntN(6) {
	case 0:
		if err = h.Extend(ctx, time.Second); err == nil {
			h.until = h.until.Add(time.Second)
		}
	case 1, 2:
		made = c.calls.begin(c.store, request{verb: verbRetry, group: h.group, job: h.LogOffset})
		made.notBefore = c.now().Add(wait).Truncate(time.Millisecond)
		err = h.Retry(ctx, wait)
	default:
		made = c.calls.begin(c.store, request{verb: verbAck, group: h.group, job: h.LogOffset})
		err = h.Ack(ctx)
	}
	c.step()
	if made != nil {
		made.end(c.store, err, acknowledged[c.mode])
		h.ended = h.ended || err == nil
	}
	if !h.ended || c.rand.IntN(4) == 0 {
		c.held = append(c.held, h)
	}
	switch {
	case err == nil && !lasts:
		c.fail(fmt.Errorf("the lease of %v has ended, and can still be used", h.Keys()))
	case lasts && expired && !h.unpinned && !c.disturbed && !c.struck:
		c.fail(fmt.Errorf("%v has expired while it was leased", h.Keys()))
	case errors.Is(err, silo.ErrLeaseEnded) && (!lasts || c.disturbed || h.unpinned && h.LogOffset < logStart(c.store)):
		return nil
	}
	return err
}

func (c *client) resend(ctx context.Context) error {
	group := oneOf(c.rand, c.subscriptions...).group
	for dead, err := range c.store.DeadLetters(ctx, group) {
		c.step()
		if err == nil {
			resend := c.calls.begin(c.store, request{verb: verbResend, group: group, job: dead.LogOffset})
			err = c.store.Resend(ctx, group, dead)
			c.step()
			resend.end(c.store, err, acknowledged[c.mode])
		}
		if errors.Is(err, silo.ErrNotFound) || errors.Is(err, silo.ErrExpired) && c.mayExpire {
			return nil // another client was faster
		}
		return err
	}
	return nil
}

func (c *client) commitJobs(ctx context.Context) error {
	sub := oneOf(c.rand, c.subscriptions...)
	commit := c.calls.begin(c.store, request{verb: verbCommit, group: sub.group})
	commit.queue, c.disturbed = sub.queue(c.rand.IntN(jobQueues)), true
	commit.next = max(c.store.Range(commit.queue).Max-silo.QueueOffset(c.rand.IntN(6)), 0)
	err := c.store.Commit(ctx, sub.group, commit.queue, commit.next)
	c.step()
	commit.end(c.store, err, possible)
	if errors.Is(err, silo.ErrInvalid) || errors.Is(err, silo.ErrNotFound) {
		return nil // the topic has been deleted meanwhile
	}
	return err
}

func (c *client) deleteGroup(ctx context.Context) error {
	deletion := c.calls.begin(c.store, request{verb: verbDeleteGroup, group: oneOf(c.rand, c.subscriptions...).group})
	c.disturbed = true
	err := c.store.DeleteGroup(ctx, deletion.group)
	c.step()
	if c.roleChanges == 0 { // a replica deletes only the consumer offsets
		deletion.end(c.store, err, survivesPower)
	}
	return err
}

func (c *client) deleteJobTopic(ctx context.Context) error {
	sub, madeDurable := oneOf(c.rand, c.subscriptions...), c.pending()
	c.disturbed = true
	err := c.store.DeleteTopic(ctx, oneOf(c.rand, sub.topic, sub.topic, sub.queue(retryQueue).Topic, sub.deadLetters().topic))
	c.step()
	if err == nil {
		madeDurable()
	}
	return err
}

// changeRole makes the store a replica for a while. One client does that, so the store is a master in the end.
func (c *client) changeRole(ctx context.Context) error {
	if c.name != "client 0" {
		return nil
	}
	c.disturbed = true
	c.roleChanges++
	err := c.store.SetReplication(ctx, silo.Replication{Role: silo.RoleReplica})
	c.step()
	before := appended(c.store)
	if err == nil && c.rand.IntN(2) == 0 {
		err = c.pause(ctx)
	}
	if err == nil && appended(c.store) != before {
		c.fail(errors.New("a replica has appended records of its own"))
	}
	return errors.Join(err, c.store.SetReplication(ctx, silo.Replication{}))
}
