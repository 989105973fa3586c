package main

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/silo/silo/internal/record"
)

// A wireBroker is a broker that wireClients load.
type wireBroker struct {
	broker
	peer, dir string
	sent      int // messages, which numbers their keys
}

// inTurn lets the broker run only during work, so that its idle threads do not disturb the other one.
func (w *wireBroker) inTurn(work func() error) error {
	if err := syscall.Kill(w.pid, syscall.SIGCONT); err != nil {
		return err
	}
	time.Sleep(200 * time.Millisecond) // for the periodic tasks that it has missed
	return errors.Join(work(), syscall.Kill(w.pid, syscall.SIGSTOP))
}

// withClients runs work on that many connections at once, and returns the time from when all were open.
func (w *wireBroker) withClients(ctx context.Context, count int, work func(i int, c *wireClient) error) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	clients := make([]*wireClient, count)
	for i := range clients {
		c, err := dialWire(ctx, w.addr)
		if err != nil {
			return 0, err
		}
		defer c.close()
		clients[i] = c
	}
	start := time.Now()
	for i, c := range clients {
		group.Go(func() error { return work(i, c) })
	}
	err := group.Wait()
	return time.Since(start), err
}

// A wireTopic is a topic and its number of queues.
type wireTopic struct {
	name   string
	queues int
}

func (t wireTopic) queue(i int) record.Queue { return record.Queue{Topic: t.name, ID: i % t.queues} }

// end returns the next offset of the topic's last queue. Every load fills the queues evenly.
func (w *wireBroker) end(ctx context.Context, t wireTopic) (end int64, err error) {
	_, err = w.withClients(ctx, 1, func(_ int, c *wireClient) (err error) {
		end, err = c.maxOffset(t.queue(t.queues - 1))
		return err
	})
	return end, err
}

// A sendLoad is senders that each wait for one answer before they send again.
type sendLoad struct {
	wireTopic
	senders, perRequest int
	depth               int // messages for each queue; a multiple of perRequest
}

func (l sendLoad) messages() int { return l.depth * l.queues }

// send returns the time until all messages are acknowledged and readable.
func (w *wireBroker) send(ctx context.Context, l sendLoad) (time.Duration, error) {
	before, err := w.end(ctx, l.wireTopic)
	if err != nil {
		return 0, err
	}
	first := w.sent
	w.sent += l.messages()
	elapsed, err := w.withClients(ctx, l.senders, func(i int, c *wireClient) error {
		for ; i*l.perRequest < l.messages(); i += l.senders {
			if err := c.send(l.queue(i), first+i*l.perRequest, l.perRequest, 0); err != nil {
				return err
			}
		}
		return nil
	})
	// RocketMQ fills its queues in the background.
	for acknowledged := time.Now(); err == nil; time.Sleep(time.Millisecond) {
		var end int64
		if end, err = w.end(ctx, l.wireTopic); end == before+int64(l.depth) {
			return elapsed + time.Since(acknowledged), err
		} else if time.Since(acknowledged) > callTimeout {
			err = fmt.Errorf("the last queue has gained %d messages, want %d", end-before, l.depth)
		}
	}
	return 0, err
}

// A pullLoad is consumers that share out the queues, and go through theirs a pull at a time.
type pullLoad struct {
	wireTopic
	consumers, passes int
	from, to          int64 // offsets in each queue
}

// pull returns the number of messages, and the time that they took.
func (w *wireBroker) pull(ctx context.Context, l pullLoad) (messages int, elapsed time.Duration, err error) {
	elapsed, err = w.withClients(ctx, l.consumers, func(i int, c *wireClient) (err error) {
		for range l.passes {
			done := make([]int64, l.queues)
			for target := min(l.from+batch, l.to); done[i] < l.to-l.from; target = min(target+batch, l.to) {
				for id := i; id < l.queues; id += l.consumers {
					// RocketMQ answers with fewer messages if it takes them to be on the disk.
					next := l.from + done[id]
					for next < target && err == nil {
						next, err = c.pull(l.queue(id), next, func(time.Duration) {})
					}
					if done[id] = next - l.from; err != nil {
						return err
					}
				}
			}
		}
		return nil
	})
	return l.passes * l.queues * int(l.to-l.from), elapsed, err
}

// A pacedLoad is senders on a schedule. Each has a queue of its own, at whose end a consumer waits.
type pacedLoad struct {
	wireTopic
	depth     int // messages for each queue
	perSecond int // of all senders together
}

// pace returns, for each message, the time from when it was due until its consumer had it.
func (w *wireBroker) pace(ctx context.Context, l pacedLoad) ([]time.Duration, error) {
	from, err := w.end(ctx, l.wireTopic)
	if err != nil {
		return nil, err
	}
	first, took := w.sent, make([]time.Duration, l.depth*l.queues)
	w.sent += len(took)
	epoch := time.Now().Add(100 * time.Millisecond) // by then the consumers are waiting
	consume := func(id int, c *wireClient) (err error) {
		for i, next := id, from; i < len(took) && err == nil; {
			next, err = c.pull(l.queue(id), next, func(due time.Duration) {
				took[i] = time.Since(epoch) - due
				i += l.queues
			})
		}
		return err
	}
	produce := func(id int, c *wireClient) (err error) {
		for i, free := id, time.Duration(0); i < len(took) && err == nil; i += l.queues {
			due := time.Duration(i) * time.Second / time.Duration(l.perSecond)
			if wait := due - time.Since(epoch); wait > 0 {
				time.Sleep(wait)
			}
			// A late wake-up is the client's own, but a wait for the previous answer is the broker's.
			err = c.send(l.queue(id), first+i, 1, time.Since(epoch)-max(free-due, 0))
			free = time.Since(epoch)
		}
		return err
	}
	_, err = w.withClients(ctx, 2*l.queues, func(i int, c *wireClient) error {
		if i < l.queues {
			return consume(i, c)
		}
		return produce(i-l.queues, c)
	})
	return took, err
}
