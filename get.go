package silo

import (
	"cmp"
	"context"
	"iter"
	"time"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/engine"
)

// GetOptions bounds and filters a get. nil is the defaults.
type GetOptions struct {
	// MaxCount and MaxBytes bound the records of a page, to 32 and 1 MiB by
	// default. The first record is returned whatever its size.
	MaxCount int
	MaxBytes int
	// Tags, if there are any, selects only the messages that have one of them.
	Tags []string
	// Wait is how long to wait for a first record at the queue's end.
	Wait time.Duration
	// Group, if given, is the name under which [Store.Stats] counts the get.
	Group string
}

// Page is what one get returns.
type Page struct {
	Records []Record
	// Next is the offset of the next get. With a filter, a page can be empty
	// though Next is below Range.Max.
	Next QueueOffset
	// Range is the queue's range at the time of the get.
	Range Range
	// Lost lists the offsets that were skipped because a repair found their
	// messages destroyed.
	Lost []Range
}

// Get reads a queue from an offset on. At the queue's end the page is empty, and a
// queue that has had no message ends at 0. Reading removes nothing. The records
// belong to the caller; they share memory, so keeping one keeps the whole page's.
//
// An offset below the queue's range gives [ErrExpired], and one beyond its end
// [ErrNotFound]; the page's Next is then the nearest valid offset. After any error
// the page has the records that were read before it, and after a [CorruptionError]
// Next is the offset of the damage.
func (s *Store) Get(ctx context.Context, q Queue, from QueueOffset, opts *GetOptions) (Page, error) {
	page, err := engine.GetAs(ctx, s.engine(), record.Queue(q), int64(from), (*engine.GetOptions)(opts), recordIn)
	return newPage(page), exported(err)
}

// View is Get without the copying: it lends the page to use, whose error it
// returns. The page's bytes are valid only during the call and on its goroutine,
// and must not be changed. use blocks no other call. If the get fails, use is
// still called, and View returns the get's error.
func (s *Store) View(ctx context.Context, q Queue, from QueueOffset, opts *GetOptions, use func(Page) error) error {
	var useErr error // it is returned as it is
	err := engine.ViewAs(ctx, s.engine(), record.Queue(q), int64(from), (*engine.GetOptions)(opts), nil, recordIn, func(page engine.PageOf[Record]) error {
		useErr = use(newPage(page))
		return nil
	})
	return cmp.Or(exported(err), useErr)
}

func newPage(p engine.PageOf[Record]) Page {
	return Page{Records: p.Records, Next: QueueOffset(p.Next), Range: newRange(p.Range), Lost: convertAll(p.Lost, newRange)}
}

// Follow yields a queue's messages from an offset on, and at its end waits for
// more, also those that another process appends under a read-only store. It
// skips lost offsets. The records belong to the caller. The loop's body may
// call the store and take any time; it blocks nothing, not even retention.
//
// If messages have expired before it reaches them, it yields [ErrExpired], and
// continues with the oldest that is left. Any other error ends the loop, such as
// that of the context, [ErrClosed], or [ErrNotFound] once the topic is deleted.
func (s *Store) Follow(ctx context.Context, q Queue, from QueueOffset) iter.Seq2[Record, error] {
	queue := record.Queue(q)
	return exportedRecords(s.engine().Follow(ctx, queue, int64(from)), func(r record.Record) Record { return recordIn(queue, r) })
}

// FollowLog yields the messages of all queues in the order of the log, and at
// its end waits for more, as [Store.Follow] does. from is where a record starts
// or ends, or the log's start or end as [Store.Stats] gives them. So a program
// that keeps the end of the last record it has handled can resume there. An
// offset inside a record gives [ErrNotFound].
//
// The records belong to the caller. Unless flush is sync, call [Store.Flush] before
// saving an offset, or a crash can leave it beyond the log's end.
func (s *Store) FollowLog(ctx context.Context, from LogOffset) iter.Seq2[Record, error] {
	return exportedRecords(s.engine().FollowLog(ctx, int64(from)), newRecord)
}
