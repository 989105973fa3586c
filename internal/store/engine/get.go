package engine

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/commitlog"
	"github.com/silo/silo/internal/store/consumequeue"
	"github.com/silo/silo/internal/store/fetch"
	"github.com/silo/silo/internal/vfs"
)

// GetOptions bounds and filters a get. nil is the defaults.
type GetOptions struct {
	MaxCount int
	MaxBytes int
	Tags     []string
	Wait     time.Duration
	Group    string
}

const (
	defaultMaxCount = 32
	defaultMaxBytes = 1 << 20
	// A get returns after its filter has skipped this many entries.
	maxFiltered    = 1 << 16
	entriesPerRead = 256
	// This many records are on their way from memory while one is checked.
	prefetchRecords = 3
)

// A match must read each record. A view returns once its match has rejected this many
// records or bytes, or records in this many segments, which the view keeps open.
const (
	maxRejected         = 4096
	maxRejectedBytes    = 4 << 20
	maxRejectedSegments = 32
)

// Page is what one get returns.
type Page = PageOf[record.Record]

// PageOf is a page whose records have a type of the caller's.
type PageOf[R any] struct {
	Records []R
	Next    int64
	Range   Range
	Lost    []Range
}

// Get reads a queue from an offset on. The records belong to the caller.
func (e *Engine) Get(ctx context.Context, q record.Queue, from int64, opts *GetOptions) (Page, error) {
	return GetAs(ctx, e, q, from, opts, Unconverted)
}

// Await reports whether a queue's end has moved away from offset before timeout fired.
func (e *Engine) Await(ctx context.Context, q record.Queue, offset int64, timeout <-chan time.Time) (arrived bool, err error) {
	return e.fetcher.Await(ctx, q, offset, timeout)
}

// Unconverted is the conversion for a caller that takes records as they are stored.
func Unconverted(_ record.Queue, r record.Record) record.Record { return r }

// GetAs is [Engine.Get] for a caller that has its own type for records. It converts
// each as it reads it, so that the page needs no second slice.
func GetAs[R any](ctx context.Context, e *Engine, q record.Queue, from int64, opts *GetOptions, convert func(record.Queue, record.Record) R) (PageOf[R], error) {
	reader := e.log.Reader()
	defer reader.Release()
	p := pager[R]{engine: e, reader: &reader, queue: q, convert: convert}
	err := p.get(ctx, from, opts)
	return p.page, err
}

// ViewAs is [GetAs] without the copying. The records are valid only during the call of use.
// match, unless it is nil, selects the records by their properties.
//
// It has no wrapper like Get. Inlined into another package, a wrapper hides the escape
// analysis of this generic function, and moves opts, use and its variables to the heap.
func ViewAs[R any](ctx context.Context, e *Engine, q record.Queue, from int64, opts *GetOptions, match func(record.Properties) bool, convert func(record.Queue, record.Record) R, use func(PageOf[R]) error) error {
	reader := e.log.Lender()
	defer reader.Release()
	p := pager[R]{engine: e, reader: &reader, queue: q, match: match, convert: convert}
	getErr := p.get(ctx, from, opts)
	useErr := vfs.Guard(func() error { return use(p.page) })
	return cmp.Or(getErr, useErr)
}

// pager fills one page.
type pager[R any] struct {
	GetOptions
	engine  *Engine
	reader  *commitlog.Reader
	queue   record.Queue
	match   func(record.Properties) bool
	convert func(record.Queue, record.Record) R
	codes   []int64 // of Tags

	page  PageOf[R]
	bytes int
	full  bool
	// rejected counts what match has turned down.
	rejected struct {
		records, bytes, segments int
		lastSegment              int64
	}
}

func (p *pager[R]) get(ctx context.Context, from int64, opts *GetOptions) error {
	e := p.engine
	p.page.Next = from
	if err := e.checkOpen(ctx); err != nil {
		return err
	} else if err := p.configure(opts); err != nil {
		return err
	}
	var timeout <-chan time.Time
	for {
		began := time.Now()
		if err := p.fill(ctx); err != nil || len(p.page.Records) > 0 || p.full || p.Wait <= 0 {
			if fetch.Metered(ctx) {
				p.count(time.Since(began))
			}
			return err
		}
		if timeout == nil {
			timer := time.NewTimer(p.Wait)
			defer timer.Stop()
			timeout = timer.C
		}
		if arrived, err := e.Await(ctx, p.queue, p.page.Next, timeout); !arrived {
			return err
		}
	}
}

// count adds the get to the store's traffic.
func (p *pager[R]) count(elapsed time.Duration) {
	topic := p.queue.Topic
	if p.page.Range.Max == 0 {
		topic = "" // any name can be asked for, and must not fill the table
	}
	p.engine.traffic.gets.Of(topic).Add(len(p.page.Records), p.bytes, elapsed)
	if p.Group != "" && topic != "" {
		p.engine.traffic.groups.Of(p.Group).Add(len(p.page.Records), p.bytes, elapsed)
	}
}

var entryBuffers = sync.Pool{New: func() any { return new([entriesPerRead * consumequeue.EntrySize]byte) }}

func (p *pager[R]) configure(opts *GetOptions) error {
	if opts != nil {
		p.GetOptions = *opts
	}
	if p.MaxCount < 0 || p.MaxBytes < 0 || p.page.Next < 0 {
		return fault.Invalid("a get's offset, MaxCount and MaxBytes can't be negative")
	}
	p.MaxCount, p.MaxBytes = cmp.Or(p.MaxCount, defaultMaxCount), cmp.Or(p.MaxBytes, defaultMaxBytes)
	for _, tag := range p.Tags {
		p.codes = append(p.codes, int64(record.Hash([]byte(tag))))
	}
	return nil
}

func (p *pager[R]) fill(ctx context.Context) error {
	queue, extent := p.engine.fetcher.Extent(p.queue)
	p.page.Range = rangeOf(extent)
	if err := p.checkRange(); err != nil {
		return err
	}
	buffer := entryBuffers.Get().(*[entriesPerRead * consumequeue.EntrySize]byte)
	defer entryBuffers.Put(buffer)
	for from := p.page.Next; !p.full && p.page.Next < extent.Max && p.page.Next-from < maxFiltered+int64(len(p.page.Records)); {
		next := p.page.Next
		n := min(extent.Max-next, entriesPerRead)
		if len(p.Tags) == 0 && p.match == nil {
			n = min(n, int64(p.MaxCount-len(p.page.Records)))
		}
		if lost, found := extent.Lost.Find(next); found {
			p.page.Lost = append(p.page.Lost, Range{Min: p.page.Next, Max: lost.To})
			p.page.Next, from = lost.To, from+lost.To-next
			continue
		} else if ahead := extent.Lost.Clip(next, next+n); len(ahead) > 0 {
			n = ahead[0].From - next
		}
		entries, err := queue.Read(next, buffer[:n*consumequeue.EntrySize])
		if err == nil {
			err = vfs.Guard(func() error { return p.take(ctx, queue, entries) })
		}
		if err != nil {
			return p.explain(err)
		}
	}
	return nil
}

func (p *pager[R]) checkRange() error {
	from, held := p.page.Next, p.page.Range
	if from < held.Min {
		p.page.Next = held.Min
		return fault.New(fault.ErrExpired, "offset %d of queue %s has expired; the queue now starts at %d", from, p.queue, held.Min)
	}
	if from > held.Max {
		p.page.Next = held.Max
		return fault.New(fault.ErrNotFound, "offset %d lies beyond queue %s, whose next message gets offset %d", from, p.queue, held.Max)
	}
	return nil
}

// explain replaces the error of a read if the message has expired or been deleted
// meanwhile, which would otherwise look like damage.
func (p *pager[R]) explain(err error) error {
	p.page.Range = p.engine.Range(p.queue)
	return cmp.Or(p.checkRange(), err)
}

// mayMatch reports whether an entry's record could pass the filter, and so must be read.
func (p *pager[R]) mayMatch(entry consumequeue.Entry) bool {
	return len(p.codes) == 0 || slices.Contains(p.codes, entry.TagCode) || !entry.Present() || entry.Extended() || p.queue.Topic == record.ScheduleTopic
}

// take adds the records of the entries from page.Next on, while there is room.
func (p *pager[R]) take(ctx context.Context, queue *consumequeue.Queue, entries consumequeue.Entries) error {
	count, size := 0, 0
	for i := 0; i < entries.Len() && len(p.page.Records)+count < p.MaxCount && p.bytes+size < p.MaxBytes; i++ {
		if entry := entries.At(i); entry.Present() && p.mayMatch(entry) {
			count, size = count+1, size+int(entry.Size)
		}
	}
	p.reader.Expect(min(size, p.MaxBytes))
	p.page.Records = slices.Grow(p.page.Records, count)

	ahead := entries
	for range prefetchRecords {
		ahead = p.prefetch(ahead)
	}
	for i := 0; i < entries.Len() && !p.full; i++ {
		if entry := entries.At(i); p.mayMatch(entry) {
			p.full = len(p.page.Records) > 0 && p.bytes+int(entry.Size) > p.MaxBytes
			if p.full {
				break
			}
			if err := p.admit(ctx, entry); err != nil {
				return err
			}
			ahead = p.prefetch(ahead)
			if err := p.add(queue, entry); err != nil {
				return err
			}
			p.full = len(p.page.Records) == p.MaxCount || p.hasRejectedEnough()
		}
		p.page.Next++
	}
	return nil
}

// prefetch prefetches the next record that may match, and returns the entries after it.
func (p *pager[R]) prefetch(entries consumequeue.Entries) consumequeue.Entries {
	for len(entries) > 0 {
		entry := entries.At(0)
		if entries = entries[consumequeue.EntrySize:]; p.mayMatch(entry) {
			p.reader.Prefetch(entry.LogOffset, int(entry.Size))
			break
		}
	}
	return entries
}

// admit asks for the memory of the whole page, before its first record is read.
func (p *pager[R]) admit(ctx context.Context, entry consumequeue.Entry) error {
	switch {
	case len(p.page.Records) > 0:
		return nil
	case p.MaxCount == 1:
		return fetch.Admit(ctx, int(entry.Size))
	}
	return fetch.Admit(ctx, max(int(entry.Size), p.MaxBytes))
}

func (p *pager[R]) add(queue *consumequeue.Queue, entry consumequeue.Entry) error {
	r, err := p.engine.fetcher.Of(p.reader, queue, p.page.Next, entry)
	switch {
	case err != nil:
		return err
	case len(p.Tags) > 0 && !slices.Contains(p.Tags, string(r.Properties().Get(record.PropertyTags))):
	case p.match != nil && !p.match(r.Properties()):
		p.reject(entry)
	default:
		p.page.Records = append(p.page.Records, p.convert(p.queue, r))
		p.bytes += len(r)
	}
	return nil
}

func (p *pager[R]) reject(entry consumequeue.Entry) {
	p.rejected.records++
	p.rejected.bytes += int(entry.Size)
	if segment := p.engine.log.Segments.Floor(entry.LogOffset); segment != p.rejected.lastSegment || p.rejected.segments == 0 {
		p.rejected.segments++
		p.rejected.lastSegment = segment
	}
}

func (p *pager[R]) hasRejectedEnough() bool {
	return p.rejected.records >= maxRejected || p.rejected.bytes >= maxRejectedBytes || p.rejected.segments >= maxRejectedSegments
}
