package writer

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/silo/silo/internal/buffers"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/consumequeue"
)

// Batch holds records that are encoded and wait for their place in the log. All the
// work that does not depend on that place is done here, outside the append lock.
type Batch struct {
	// Items describes the records. Append fills in their offsets.
	Items []Item
	// StoreTime is set by Append.
	StoreTime int64
	// Scratch is a buffer for encoding a Draft's properties.
	Scratch record.Properties

	// Delivers is the last of the delayed messages that the batch delivers, if any.
	Delivers record.ScheduleSlot

	needs   [record.ServiceCount]bool // the services without which its records would be misread
	deletes string                    // the topic whose tombstone it holds
	origins []origin                  // see Continues
	data    []byte
	hashes  []int32
	// afterDeletions makes the batch wait while any topic is being deleted. Copy sets it for each record.
	afterDeletions bool

	budget *semaphore.Weighted // nil unless the batch holds a share of it
	share  int64
	pooled *[]byte // the pooled buffer that data began as, if there is a budget
}

// Item is one record of a batch.
type Item struct {
	Queue                  record.Queue
	QueueOffset, LogOffset int64
	Size                   int

	route  record.Route
	keys   int
	queued bool
	target *consumequeue.Queue
}

// origin is a record that has waited in the log, and the topic that its outcome goes to.
type origin struct {
	topic     string
	logOffset int64
}

// A batch that has grown beyond this is not reused.
const maxPooledBytes = 1 << 20

var batches = sync.Pool{New: func() any { return new(Batch) }}

// NewBatch returns an empty batch.
func NewBatch() *Batch { return batches.Get().(*Batch) }

// A batch is a copy of the caller's messages. Those above largeBatchBytes share
// batchBudgetBytes, so that many writers who wait for the log do so before they copy.
const (
	largeBatchBytes  = 64 << 10
	batchBudgetBytes = 9 << 20 // room for two messages of the default maximum size
)

// BatchFor returns an empty batch, once memory has room for records of about that
// size. One that is larger than the whole budget waits until it is alone.
func (d *Dispatcher) BatchFor(ctx context.Context, size int) (*Batch, error) {
	if size <= largeBatchBytes {
		return NewBatch(), nil
	}
	share := int64(min(size, batchBudgetBytes))
	if d.batchBudget.Acquire(ctx, share) != nil {
		return nil, context.Cause(ctx)
	}
	pooled := buffers.Get(size)
	return &Batch{data: *pooled, pooled: pooled, budget: d.batchBudget, share: share}, nil
}

// Release ends the use of the batch.
func (b *Batch) Release() {
	if b.budget != nil {
		buffers.Put(b.pooled)
		b.budget.Release(b.share)
	} else if cap(b.data) <= maxPooledBytes {
		clear(b.Items)
		clear(b.origins)
		b.Items, b.origins, b.data, b.hashes = b.Items[:0], b.origins[:0], b.data[:0], b.hashes[:0]
		b.Delivers, b.deletes, b.afterDeletions = record.ScheduleSlot{}, "", false
		clear(b.needs[:])
		batches.Put(b)
	}
}

// Continues declares that the batch holds, for a topic, the outcome of the record at a log
// offset, such as the delivery of a delayed message. The batch then passes the disk
// guard, because that record pins the log until its outcome is stored. Append refuses
// it with ErrTopicDeleted if the topic has been deleted since that offset.
func (b *Batch) Continues(topic string, logOffset int64) {
	b.origins = append(b.origins, origin{topic, logOffset})
}

// Size returns the size of the records together.
func (b *Batch) Size() int { return len(b.data) }

// Span returns the part of the log that Append has given the records.
func (b *Batch) Span() record.Span {
	return record.Span{From: b.Items[0].LogOffset, To: b.Items[0].LogOffset + int64(len(b.data))}
}

// Record returns a record of a batch that has been appended.
func (b *Batch) Record(i int) record.Record {
	item := &b.Items[i]
	return b.data[item.LogOffset-b.Items[0].LogOffset:][:item.Size]
}

// Add encodes a valid draft.
func (b *Batch) Add(draft *record.Draft, levels record.DelayLevels) {
	before := len(b.hashes)
	item, r := b.encode(draft)
	item.route, b.hashes = r.Route(levels, b.hashes)
	item.keys = len(b.hashes) - before
	b.needs[record.Timers] = b.needs[record.Timers] || draft.Queue == record.TimerQueue
}

// AddControl adds a control record of a service.
func (b *Batch) AddControl(service record.Service, body []byte, now int64) {
	b.Add(record.Control(service, body, now), nil)
	b.needs[service] = true
}

// AddLabelled is Add for a draft that takes a queue offset and does not wait, and
// whose tag and keys the caller has. That saves reading them back.
func (b *Batch) AddLabelled(draft *record.Draft, tag, uniqueKey string, keys []string) {
	before := len(b.hashes)
	item, _ := b.encode(draft)
	item.route, b.hashes = record.RouteOf(draft.Queue.Topic, tag, uniqueKey, keys, b.hashes)
	item.keys = len(b.hashes) - before
}

func (b *Batch) encode(draft *record.Draft) (*Item, record.Record) {
	start := len(b.data)
	b.data, b.Items = record.Append(b.data, draft), append(b.Items, Item{})
	item, r := &b.Items[len(b.Items)-1], record.Record(b.data[start:])
	item.Queue, item.Size, item.queued = draft.Queue, len(r), r.Queued()
	return item, r
}
