package sim

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/silo/silo"
)

// acknowledged is what an acknowledgement promises in each flush mode.
var acknowledged = map[silo.FlushMode]fate{silo.FlushSync: survivesPower, silo.FlushAsync: survivesKill, silo.FlushBuffered: possible}

// A client is a goroutine that uses the store.
type client struct {
	*life
	store *silo.Store
	name  string
	rand  *rand.Rand
}

// work runs some clients side by side, until they are done or the process dies.
func (l *life) work(ctx context.Context, store *silo.Store) {
	var clients sync.WaitGroup
	for i := range 1 + l.rand.IntN(4) {
		c := &client{life: l, store: store, name: "client " + strconv.Itoa(i), rand: rand.New(rand.NewPCG(l.rand.Uint64(), 0))}
		clients.Go(func() { c.run(ctx) })
	}
	clients.Wait()
}

func (c *client) run(ctx context.Context) {
	operations := []func(context.Context) error{c.put, c.put, c.put, c.putBatch, c.pause, c.get, c.query, c.flush}
	if c.services {
		operations = slices.Concat(operations, operations, []func(context.Context) error{c.commit, c.commit, c.expire, c.deleteTopic})
	}
	count := c.rand.IntN(16)
	if c.hasJobs() {
		operations, count = c.jobOperations(), 2*count
	}
	for range count {
		c.step()
		if ctx.Err() != nil {
			return
		}
		err := operations[c.rand.IntN(len(operations))](ctx)
		if refused := c.roleChanges > 0 && errors.Is(err, silo.ErrReadOnly); err != nil && !c.struck && !refused {
			c.fail(fmt.Errorf("%s, on a sound disk: %w", c.name, err))
		}
	}
}

// step waits for the client's turn. Only then may it touch the ledger, since one
// sync can wake several clients in any order.
func (c *client) step() { c.scheduler.wait("client", c.name, 0) }

func (c *client) pause(ctx context.Context) error {
	madeDurable, length := c.pending(), time.Duration(c.rand.Int64N(int64(1500*time.Millisecond)))
	if (c.services || c.hasJobs()) && c.rand.IntN(8) == 0 {
		length *= 10 // long enough for the periodic tasks
	}
	select {
	case <-time.After(length):
	case <-ctx.Done():
	}
	// The disk takes no time here, so one interval is enough.
	c.step()
	if !c.struck && length > max(c.sizes.FlushInterval, 500*time.Millisecond) {
		madeDurable()
	}
	return nil
}

func (c *client) put(ctx context.Context) error {
	e := c.newEntry(c.rand, c.services)
	receipt, err := c.store.Put(ctx, e.message)
	c.step()
	return c.conclude(ctx, []*entry{e}, []silo.Receipt{receipt}, err)
}

func (c *client) putBatch(ctx context.Context) error {
	var entries []*entry
	var messages []silo.Message
	for range 2 + c.rand.IntN(2) {
		e := c.newEntry(c.rand, c.services)
		entries, messages = append(entries, e), append(messages, e.message)
	}
	receipts, err := c.store.PutBatch(ctx, messages)
	c.step()
	if errors.Is(err, silo.ErrInvalid) {
		_ = c.conclude(ctx, entries, nil, err) // too large for a segment, and rightly refused
		return nil
	}
	return c.conclude(ctx, entries, receipts, err)
}

func (c *client) conclude(ctx context.Context, entries []*entry, receipts []silo.Receipt, err error) error {
	for i, e := range entries {
		switch {
		case errors.Is(err, silo.ErrMaybeStored):
		case err != nil && e.placed:
			c.fail(fmt.Errorf("%v was refused (%w) and has been read", e, err))
		case err != nil:
			e.fate = gone
		case e.placed && !sameReceipt(e.receipt, receipts[i]):
			c.fail(fmt.Errorf("%v has the receipt %+v", e, receipts[i]))
		default:
			e.placed, e.receipt = true, receipts[i]
			if c.promisesOf(e) {
				e.fate = max(e.fate, acknowledged[c.mode])
			}
		}
	}
	if last := entries[len(entries)-1]; err == nil && c.promisesOf(last) && c.rand.IntN(4) == 0 {
		return c.readBack(ctx, last)
	}
	return err
}

func (c *client) promisesOf(e *entry) bool {
	return c.mode != silo.FlushSync || e.message.Properties["WAIT"] == ""
}

func (c *client) readBack(ctx context.Context, e *entry) error {
	page, err := c.store.Get(ctx, e.receipt.Queue, e.receipt.QueueOffset, &silo.GetOptions{MaxCount: 1})
	if err == nil && !c.removals && (len(page.Records) != 1 || page.Records[0].LogOffset != e.receipt.LogOffset) {
		c.fail(fmt.Errorf("%v can't be read after its put", e))
	}
	return c.take(page.Records, err)
}

func (c *client) get(ctx context.Context) error {
	q := randomQueue(c.rand)
	held := c.store.Range(q)
	from := max(held.Min, held.Max-silo.QueueOffset(c.rand.IntN(12)))
	page, err := c.store.Get(ctx, q, from, &silo.GetOptions{Wait: time.Duration(c.rand.Int64N(int64(time.Second)))})
	return c.take(page.Records, err)
}

func (c *client) query(ctx context.Context) error {
	if len(c.entries) == 0 {
		return nil
	}
	e := c.entries[c.rand.IntN(len(c.entries))]
	readable := e.fate > possible && e.delivery == nil && e.receipt.LogOffset >= max(c.start, c.deleted[e.message.Queue.Topic])
	found, err := c.store.Query(ctx, e.message.Queue.Topic, key(e.id), nil)
	if err == nil && (len(found) > 1 || readable && !c.removals && len(found) == 0) {
		c.fail(fmt.Errorf("the key of %v finds %d messages", e, len(found)))
	}
	return c.take(found, err)
}

// take checks what a reader got against the ledger. With sync flush, a message
// that has been read must be durable.
func (c *client) take(records []silo.Record, err error) error {
	c.step()
	for _, r := range records {
		if err := c.saw(r, acknowledged[c.mode]); err != nil {
			c.fail(err)
		}
	}
	if c.removals && (errors.Is(err, silo.ErrExpired) || errors.Is(err, silo.ErrNotFound)) {
		return nil
	}
	return err
}

func (c *client) flush(ctx context.Context) error {
	madeDurable, committed := c.pending(), maps.Clone(c.committed)
	err := c.store.Flush(ctx)
	c.step()
	if err == nil {
		madeDurable()
		for topic, next := range committed {
			if c.deletions[topic] == 0 {
				c.flushed[topic] = max(c.flushed[topic], next)
			}
		}
	}
	return err
}
