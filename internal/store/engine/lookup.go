package engine

import (
	"cmp"
	"context"
	"errors"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/commitlog"
)

// Lookup returns the message whose record starts at a log offset. The record belongs to the caller.
func (e *Engine) Lookup(ctx context.Context, offset int64) (record.Record, error) {
	if err := e.checkOpen(ctx); err != nil {
		return nil, err
	}
	if err := e.fetcher.AdmitAt(ctx, offset); err != nil {
		return nil, err
	}
	reader := e.log.Reader()
	defer reader.Release()
	var genuine bool
	r, err := reader.Read(offset, 0)
	if err == nil && r.Queued() {
		genuine, err = e.inItsQueue(&reader, r)
	} else if err == nil && !r.IsCover() && r.Deletes() == "" && r.Controls() == record.NoService && e.notDeleted(r) {
		// No queue entry proves that a record starts here, so walk the segment up to it.
		_, err = e.log.Scan(new(commitlog.Scanner), e.log.Segments.Floor(offset), e.log.End(), func(other record.Record) bool {
			genuine = other.LogOffset() == offset
			return other.LogOffset() < offset && ctx.Err() == nil
		})
		err = cmp.Or(err, context.Cause(ctx))
	}
	// An expiry reaches the state first, then the queues, and the log last.
	switch start := max(e.log.Start(), e.State().LogStart); {
	case !genuine && offset >= 0 && offset < start:
		return nil, fault.New(fault.ErrExpired, "log offset %d has expired; the log now starts at %d", offset, start)
	case offset < 0 || errors.Is(err, commitlog.ErrNoRecord) || err == nil && !genuine:
		return nil, fault.New(fault.ErrNotFound, "no message is at log offset %d", offset)
	case err != nil:
		return nil, err
	}
	return r, nil
}

// LookupID is Lookup by an offset message id.
func (e *Engine) LookupID(ctx context.Context, id string) (record.Record, error) {
	host, offset, err := record.ParseID(id)
	if err != nil {
		return nil, err
	}
	r, err := e.Lookup(ctx, offset)
	if err == nil && r.StoreHost() != host {
		return nil, fault.New(fault.ErrNotFound, "message %s was stored by %s, and the one at its offset here by %s", id, host, r.StoreHost())
	}
	return r, err
}

// inItsQueue reports whether a record is the one at the queue offset that it
// names. It is not if its topic was deleted, or a later record took the offset.
func (e *Engine) inItsQueue(reader *commitlog.Reader, r record.Record) (bool, error) {
	queue, extent := e.fetcher.Extent(r.Queue())
	offset := r.QueueOffset()
	if offset < extent.Min || offset >= extent.Max || extent.Lost.Contains(offset) {
		return false, nil
	}
	entry, err := queue.Entry(offset)
	if err != nil || entry.Present() && entry.LogOffset == r.LogOffset() {
		return err == nil, err
	}
	if _, err = e.fetcher.Of(reader, queue, offset, entry); errors.Is(err, fault.ErrExpired) {
		return false, nil
	}
	return false, err
}
