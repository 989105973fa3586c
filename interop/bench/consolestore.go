package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/silo/silo"
)

const (
	largestTopic  = "topic-0"
	consoleQueues = 4
)

// A consoleStore is a store for the console to show. For each topic it has a tenth of a group, 1,000
// messages, 10 timers and a dead letter. Half of all messages are in the largest topic.
type consoleStore struct {
	dir    string
	topics int
	last   silo.LogOffset // of the largest topic's newest message
}

func consoleQueue(topic, n int) silo.Queue {
	return silo.Queue{Topic: fmt.Sprint("topic-", topic), ID: n % consoleQueues}
}

func (c *consoleStore) fill(ctx context.Context) (err error) {
	store, err := silo.Open(ctx, c.dir, &silo.Options{Flush: silo.FlushAsync})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	body := randomBytes(128)
	for n := range 500 * c.topics {
		for i, q := range []silo.Queue{consoleQueue(n%c.topics, n/c.topics), consoleQueue(0, n)} {
			receipt, err := store.Put(ctx, silo.Message{Queue: q, Tag: tag, Keys: []string{key(2*n + i)}, Body: body})
			if err != nil {
				return err
			}
			c.last = receipt.LogOffset
		}
	}
	for n := range 10 * c.topics {
		due := time.Now().Add(24*time.Hour + time.Duration(n*7919%86_400)*time.Second)
		if _, err := store.Put(ctx, silo.Message{Queue: consoleQueue(n%c.topics, 0), Body: body, DeliverAt: due}); err != nil {
			return err
		}
	}
	// Each group consumes ten topics, and every second one is halfway through them.
	for n := range consoleQueues * c.topics {
		group, q := n/consoleQueues/10, consoleQueue(n/consoleQueues, n)
		if err := store.Commit(ctx, fmt.Sprint("group-", group), q, store.Range(q).Max/silo.QueueOffset(2-group%2)); err != nil {
			return err
		}
	}
	return c.bury(ctx, store)
}

// bury has a group that leases give up on the first messages of the largest topic.
func (c *consoleStore) bury(ctx context.Context, store *silo.Store) error {
	left := c.topics
	for job, err := range store.Receive(ctx, group, largestTopic, &silo.ReceiveOptions{Lease: time.Minute, MaxAttempts: 1}) {
		if err == nil {
			err = job.Retry(ctx, 0)
		}
		if left--; err != nil || left == 0 {
			return err
		}
	}
	return errors.New("the receiver has ended early")
}
