package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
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

// ends returns the next offset of each of a topic's queues.
func (w *wireBroker) ends(ctx context.Context, t wireTopic) ([]int64, error) {
	ends := make([]int64, t.queues)
	_, err := w.withClients(ctx, 1, func(_ int, c *wireClient) (err error) {
		for id := 0; id < t.queues && err == nil; id++ {
			ends[id], err = c.maxOffset(t.queue(id))
		}
		return err
	})
	return ends, err
}

// awaitEnds waits until each queue has reached an offset. RocketMQ fills its queues in the background.
func (w *wireBroker) awaitEnds(ctx context.Context, t wireTopic, want int64) error {
	for start := time.Now(); ; time.Sleep(time.Millisecond) {
		ends, err := w.ends(ctx, t)
		if err != nil || slices.Min(ends) == want && slices.Max(ends) == want {
			return err
		} else if time.Since(start) > callTimeout {
			return fmt.Errorf("the queues end at %v, want %d", ends, want)
		}
	}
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
	before, err := w.ends(ctx, l.wireTopic)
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
	if err != nil || w.peer == barePeer { // which has no queues
		return elapsed, err
	}
	acknowledged := time.Now()
	err = w.awaitEnds(ctx, l.wireTopic, before[0]+int64(l.depth))
	return elapsed + time.Since(acknowledged), err
}

// pull has consumers share out a topic's queues, and take the first depth messages of each a batch at a time.
func (w *wireBroker) pull(ctx context.Context, t wireTopic, depth int64, consumers, passes int) (messages int, elapsed time.Duration, err error) {
	elapsed, err = w.withClients(ctx, consumers, func(i int, c *wireClient) (err error) {
		for range passes {
			next := make([]int64, t.queues)
			for target := int64(batch); target <= depth; target += batch {
				for id := i; id < t.queues; id += consumers {
					// RocketMQ answers with fewer messages if it takes them to be on the disk.
					for next[id] < target {
						if next[id], err = c.pull(t.queue(id), next[id], func(time.Duration) {}); err != nil {
							return err
						}
					}
				}
			}
		}
		return nil
	})
	return passes * t.queues * int(depth), elapsed, err
}

// lastMessage takes the place of the due time in the message that ends a paced load.
const lastMessage = -1

// pace sends at a fixed rate until meanwhile returns. Each queue has a sender, and a consumer that waits
// at its end. pace returns, for each message, the time from when it was due until its consumer had it.
func (w *wireBroker) pace(ctx context.Context, t wireTopic, perSecond int, meanwhile func() error) ([]time.Duration, error) {
	ends, err := w.ends(ctx, t)
	if err != nil {
		return nil, err
	}
	var over atomic.Bool
	took := make([][]time.Duration, t.queues)
	epoch := time.Now().Add(100 * time.Millisecond) // by then the consumers are waiting
	consume := func(id int, c *wireClient) (err error) {
		for more := true; more && err == nil; {
			ends[id], err = c.pull(t.queue(id), ends[id], func(due time.Duration) {
				if more = due != lastMessage; more {
					took[id] = append(took[id], time.Since(epoch)-due)
				}
			})
		}
		return err
	}
	produce := func(id int, c *wireClient) error {
		for i, answered := id, time.Duration(0); i == id || !over.Load(); i += t.queues {
			due := time.Duration(i) * time.Second / time.Duration(perSecond)
			time.Sleep(due - time.Since(epoch))
			// A late wake-up is the client's own, but a wait for the previous answer is the broker's.
			if err := c.send(t.queue(id), w.sent+i, 1, time.Since(epoch)-max(answered-due, 0)); err != nil {
				return err
			}
			answered = time.Since(epoch)
		}
		return c.send(t.queue(id), w.sent, 1, lastMessage)
	}
	_, err = w.withClients(ctx, 2*t.queues+1, func(i int, c *wireClient) error {
		switch {
		case i < t.queues:
			return consume(i, c)
		case i < 2*t.queues:
			return produce(i-t.queues, c)
		}
		defer over.Store(true)
		time.Sleep(time.Until(epoch))
		return meanwhile()
	})
	all := slices.Concat(took...)
	w.sent += len(all)
	return all, err
}
