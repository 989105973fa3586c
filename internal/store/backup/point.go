package backup

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
)

// Until limits a restore. The zero Until is the end of the backup.
type Until struct {
	// Time keeps the records up to the first that was stored after it, unless it is zero.
	Time time.Time
	// Offset keeps the records that end at or before it, unless it is nil.
	Offset *int64
}

func (u Until) millis() int64 {
	if u.Time.IsZero() {
		return math.MaxInt64
	}
	return u.Time.UnixMilli()
}

func (u Until) offset() int64 {
	if u.Offset == nil {
		return math.MaxInt64
	}
	return *u.Offset
}

// A point is what a restore is to make: a prefix of a generation's log, and the bundles around its end.
type point struct {
	*Log
	cut int64
	// base is the newest bundle with no progress past the cut, and next is the one after it.
	// Either may be nil.
	base, next *bundle
	// counted is the first bundle, from base on, whose queues have all the messages before the log's start.
	counted *bundle

	skipDamaged bool
	mu          sync.Mutex
	skipped     []*Damage
	lost        record.Spans // the parts of the log that the backup lacks
}

// skip returns err, unless it is damage that the restore may do without.
func (p *point) skip(err error) error {
	damage, bad := errors.AsType[*Damage](err)
	if !bad || !p.skipDamaged {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !slices.ContainsFunc(p.skipped, func(known *Damage) bool { return *known == *damage }) {
		p.skipped = append(p.skipped, damage)
	}
	return nil
}

// lose is skip for the error of reading a span of the log.
func (p *point) lose(span record.Span, cause error) error {
	if err := p.skip(cause); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lost.Insert(span.From, span.To)
	return nil
}

// pickGeneration returns the newest generation that the source had begun by the given point.
func (b *Backup) pickGeneration(options RestoreOptions) (Generation, error) {
	m := slices.DeleteFunc(b.Generations(), func(g Generation) bool { return !g.Finished() })
	if len(m) == 0 && options.SkipDamaged { // an unfinished one may have far less of the log than the one before
		m = b.Generations()
	}
	if options.Generation != 0 {
		g, err := b.generation(options.Generation)
		if err != nil || g.Finished() || options.SkipDamaged {
			return g, err
		}
		m = nil
	}
	if len(m) == 0 {
		return Generation{}, fault.Invalid("no backup to %s has got as far as the topics and offsets; run it again, or restore the log alone with --skip-damaged", b.storage)
	}
	until := options.Until
	for _, g := range slices.Backward(m[1:]) {
		if g.Start < until.offset() && (until.Time.IsZero() || g.BranchTime != 0 && g.BranchTime <= until.millis()) {
			return g, nil
		}
	}
	return m[0], nil
}

func (b *Backup) findPoint(ctx context.Context, options RestoreOptions) (*point, error) {
	g, err := b.pickGeneration(options)
	if err != nil {
		return nil, err
	}
	p := new(point)
	if p.Log, err = b.Log(ctx, g); err != nil {
		return nil, err
	}
	p.skipDamaged = options.SkipDamaged
	if p.cut, err = p.findCut(ctx, options.Until); err != nil {
		return nil, err
	}
	for _, hole := range p.chain.holes {
		if hole.From < p.cut {
			if err := p.lose(hole.Span, holeError(b.storage, hole)); err != nil {
				return nil, err
			}
			p.cut = max(p.cut, hole.To) // no other record boundary is known
		}
	}
	if p.cut == g.Start && g.End > g.Start {
		return nil, fault.Invalid("%s has no record that old: its log starts at offset %d, stored at %s; name a later point",
			b.storage, g.Start, record.Time(g.StartTime).Format(time.RFC3339Nano))
	}
	return p, p.findBundles(ctx, options.Until)
}

// findCut returns the end of the last record to restore, or an offset in a hole.
func (p *point) findCut(ctx context.Context, until Until) (int64, error) {
	limit, millis := max(min(until.offset(), p.End), p.Start), until.millis()
	i := slices.IndexFunc(p.chain.pieces, func(next piece) bool { return next.To > limit || next.time > millis })
	if i < 0 || p.chain.pieces[i].From >= limit {
		return limit, nil
	}
	last := p.chain.pieces[i]
	data, err := p.fetch(ctx, last)
	if err != nil {
		return last.To, p.lose(last.Span, err)
	}
	cut := last.From
	for r := range recordsOf(data) {
		if cut+int64(len(r)) > limit || r.StoreTime() > millis {
			break
		}
		cut += int64(len(r))
	}
	return cut, nil
}

func (p *point) findBundles(ctx context.Context, until Until) error {
	all, err := listBundles(ctx, p.storage)
	if err != nil {
		return err
	}
	own := bundlesOf(p.Generation, all)
	limit := min(p.cut, until.offset()) // a lost piece may have moved the cut past until
	if named, found := p.newestBundle(); found && named.end <= limit && named.time <= until.millis() {
		// One that a killed backup left can have a later time and yet be older, if the clock was set back.
		own = append(slices.DeleteFunc(own, func(b bundleRef) bool { return b.time >= named.time }), named)
	}
	split := len(own)
	for split > 0 && (own[split-1].end > limit || own[split-1].time > until.millis()) {
		split--
	}
	earlier := slices.DeleteFunc(slices.Clone(own[:split]), func(b bundleRef) bool { return b.end > limit })
	slices.Reverse(earlier)
	if p.base, err = p.firstGood(ctx, earlier); err != nil {
		return err
	}
	if p.next, err = p.firstGood(ctx, own[split:]); err != nil {
		return err
	}
	p.counted = cmp.Or(p.base, p.next)
	for _, ref := range own[split:] {
		if p.counted == nil || p.counted.state.Mark.End >= p.Start {
			break
		}
		later, err := p.firstGood(ctx, []bundleRef{ref})
		if err != nil {
			return err
		}
		p.counted = cmp.Or(later, p.counted)
	}
	return nil
}

func (p *point) firstGood(ctx context.Context, refs []bundleRef) (*bundle, error) {
	for _, ref := range refs {
		b, err := ref.fetch(ctx, p.storage)
		if err = p.skip(err); b != nil || err != nil {
			return b, err
		}
	}
	return nil, nil
}
