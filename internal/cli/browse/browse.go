// Package browse reads selected messages from a store. It returns everything that is
// still readable: it continues past damage, and reports every gap.
package browse

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/silo/silo"
)

// AnyQueue, as a Choice's QueueID, selects all queues.
const AnyQueue = -1

const (
	pageRecords = 512
	pageBytes   = 1 << 20
)

// A Choice says which messages are wanted.
type Choice struct {
	Topic   string // "" for all
	QueueID int
	Tags    []string
	From    *silo.QueueOffset // nil for each queue's first
	Since   time.Time
}

// has reports whether a queue is among those chosen.
func (c Choice) has(queue silo.Queue) bool {
	return (c.Topic == "" || c.Topic == queue.Topic) && (c.QueueID == AnyQueue || c.QueueID == queue.ID)
}

// Selects reports whether a message of a queue is wanted, whatever its offset is.
func (c Choice) Selects(queue silo.Queue, record silo.Record) bool {
	return c.has(queue) && c.inTime(record) && (len(c.Tags) == 0 || slices.Contains(c.Tags, record.Tag()))
}

func (c Choice) inTime(record silo.Record) bool {
	return c.Since.IsZero() || !record.StoreTime().Before(c.Since)
}

// Queues returns the store's chosen queues.
func (c Choice) Queues(store *silo.Store) []silo.QueueRange {
	return slices.DeleteFunc(store.Queues(), func(q silo.QueueRange) bool { return !c.has(q.Queue) })
}

// A Reader passes the chosen messages to Record, and stops if Record returns an error.
type Reader struct {
	Store *silo.Store
	Choice
	// Record is called for each message. The record's bytes are valid only during the call.
	Record func(silo.Record) error
	// Gap is called for offsets that can't be read. The cause is ErrLost,
	// silo.ErrExpired or a *silo.CorruptionError.
	Gap func(gap silo.QueueRange, cause error)
	// Passed reports progress: the number of offsets handled since its last call.
	Passed func(offsets int64)
}

// ErrLost is the cause of a gap whose messages were lost to damage that has been repaired.
var ErrLost = errors.New("lost")

// Queue reads one queue up to the end of the range given.
func (r *Reader) Queue(ctx context.Context, q silo.QueueRange) error {
	at, err := r.start(ctx, q)
	if err != nil {
		return err
	}
	r.Passed(int64(min(at, q.Max) - q.Min))
	damage := damagedRun{queue: q.Queue, report: r.Gap}
	defer damage.end()
	for at < q.Max {
		next, err := r.page(ctx, q.Queue, at, &damage)
		_, damaged := errors.AsType[*silo.CorruptionError](err)
		switch {
		case damaged:
			damage.add(next, err)
			next++
		case err != nil:
			return err
		case next == at:
			return fmt.Errorf("%s ends at offset %d, not at %d", q.Queue, at, q.Max)
		}
		r.Passed(int64(next - at))
		at = next
	}
	return nil
}

func (r *Reader) start(ctx context.Context, q silo.QueueRange) (silo.QueueOffset, error) {
	switch {
	case !r.Since.IsZero():
		at, err := r.Store.OffsetAt(ctx, q.Queue, r.Since)
		if _, damaged := errors.AsType[*silo.CorruptionError](err); damaged {
			return q.Min, nil // the search hit damage, which a sequential read can skip
		}
		return at, err
	case r.From == nil:
		return q.Min, nil
	case *r.From < q.Min:
		r.Gap(silo.QueueRange{Queue: q.Queue, Range: silo.Range{Min: *r.From, Max: q.Min}}, silo.ErrExpired)
	}
	return max(*r.From, q.Min), nil
}

// page reads one page, and returns the first offset that it has not handled.
func (r *Reader) page(ctx context.Context, queue silo.Queue, at silo.QueueOffset, damage *damagedRun) (silo.QueueOffset, error) {
	page, err := r.Store.Get(ctx, queue, at, &silo.GetOptions{MaxCount: pageRecords, MaxBytes: pageBytes, Tags: r.Tags})
	if page.Next > at {
		damage.end()
	}
	for _, lost := range page.Lost {
		r.Gap(silo.QueueRange{Queue: queue, Range: lost}, ErrLost)
	}
	for _, record := range page.Records {
		if r.inTime(record) {
			if err := r.Record(record); err != nil {
				return at, err
			}
		}
		at = record.QueueOffset + 1
	}
	// A running broker can expire messages while they are being read.
	if errors.Is(err, silo.ErrExpired) && page.Next > at {
		r.Gap(silo.QueueRange{Queue: queue, Range: silo.Range{Min: at, Max: page.Next}}, silo.ErrExpired)
		return page.Next, nil
	}
	return max(at, page.Next), err
}

// Follow reads what is appended to the log from an offset on, until ctx ends.
// If part of the log expires before it is read, Follow calls expired. It can't say
// which queues lost messages.
func (r *Reader) Follow(ctx context.Context, from silo.LogOffset, expired func(cause error)) error {
	var last error
	for record, err := range r.Store.FollowLog(ctx, from) {
		last = err
		if errors.Is(err, silo.ErrExpired) {
			expired(err)
			continue
		} else if err != nil {
			return err
		}
		if r.Selects(record.Queue, record) && (r.From == nil || record.QueueOffset >= *r.From) {
			if err := r.Record(record); err != nil {
				return err
			}
		}
	}
	return last
}

// A damagedRun collects consecutive damaged offsets, so that a lost segment is
// reported only once for each queue.
type damagedRun struct {
	queue   silo.Queue
	report  func(silo.QueueRange, error)
	offsets silo.Range
	cause   error
}

func (r *damagedRun) add(at silo.QueueOffset, cause error) {
	if r.cause == nil {
		r.offsets.Min, r.cause = at, cause
	}
	r.offsets.Max = at + 1
}

func (r *damagedRun) end() {
	if r.cause != nil {
		r.report(silo.QueueRange{Queue: r.queue, Range: r.offsets}, r.cause)
		r.cause = nil
	}
}
