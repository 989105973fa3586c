package writer

import (
	"context"
	"maps"
	"slices"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/checkpoint"
)

// A topic is deleted in this order:
//
//  1. Its tombstone is appended. Appends to the topic wait from then on.
//  2. The first checkpoint whose mark is past the tombstone removes the queues,
//     and records the deletion.
//  3. Its consumer offsets are removed, and appends resume.
//
// So no record of a re-created topic is in the log while anything of the deleted
// one is on the disk, and a recovery that meets the tombstone can finish the work.

// DeleteTopic returns once a topic is gone for good.
func (d *Dispatcher) DeleteTopic(ctx context.Context, topic string, now int64) error {
	batch := NewBatch()
	defer batch.Release()
	batch.Add(record.Tombstone(topic, now), nil)
	batch.deletes = topic
	if err := d.Append(ctx, batch, now); err != nil {
		return err
	}
	return d.checkpointUntil(ctx, batch.Span().To, func() bool {
		d.mu.Lock()
		defer d.mu.Unlock()
		return d.deleting[topic] != batch.Span().To
	})
}

// lockFor takes the append lock, once no topic of the batch is being deleted.
func (d *Dispatcher) lockFor(ctx context.Context, b *Batch) error {
	d.mu.Lock()
	for d.blocks(b) {
		end := d.lastTombstone()
		d.mu.Unlock()
		if err := d.checkpointUntil(ctx, end, func() bool {
			d.mu.Lock()
			defer d.mu.Unlock()
			return !d.blocks(b) || d.lastTombstone() > end
		}); err != nil {
			return err
		}
		d.mu.Lock()
	}
	return nil
}

// lastTombstone returns the end of the newest tombstone whose topic is not gone yet. There must be one.
func (d *Dispatcher) lastTombstone() int64 {
	return slices.Max(slices.Collect(maps.Values(d.deleting)))
}

func (d *Dispatcher) blocks(b *Batch) bool {
	if len(d.deleting) == 0 {
		return false
	}
	return b.afterDeletions || d.deleting[b.deletes] > 0 ||
		slices.ContainsFunc(b.Items, func(item Item) bool { return d.deleting[item.Queue.Topic] > 0 }) ||
		slices.ContainsFunc(b.origins, func(o origin) bool { return d.deleting[o.topic] > 0 })
}

// ErrTopicDeleted refuses a batch that continues a record from before the deletion of
// the topic that it is meant for. See [Batch.Continues].
var ErrTopicDeleted = fault.New(fault.ErrNotFound, "the topic has been deleted")

func (d *Dispatcher) checkOrigins(b *Batch) error {
	for _, o := range b.origins {
		if o.logOffset < d.State().DeletedBefore(o.topic) {
			return ErrTopicDeleted
		}
	}
	return nil
}

// removeTopics is step 2, without the change to the state. It returns the deletions that it has carried out.
func (d *Dispatcher) removeTopics(mark int64) (done []checkpoint.Deletion, err error) {
	d.mu.Lock()
	for _, topic := range slices.Sorted(maps.Keys(d.deleting)) {
		if before := d.deleting[topic]; before <= mark {
			d.config.Queues.Drop(topic)
			done = append(done, checkpoint.Deletion{Topic: topic, Before: before})
		}
	}
	d.mu.Unlock()
	for _, deletion := range done {
		if err := d.config.Queues.RemoveFiles(deletion.Topic); err != nil {
			return nil, err
		}
	}
	return done, nil
}

// releaseTopics is step 3.
func (d *Dispatcher) releaseTopics(done []checkpoint.Deletion) error {
	for _, deletion := range done {
		if err := d.config.Deleted(deletion.Topic, deletion.Before); err != nil {
			return err
		}
		d.mu.Lock()
		delete(d.deleting, deletion.Topic)
		d.mu.Unlock()
	}
	return nil
}
