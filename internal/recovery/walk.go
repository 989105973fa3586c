package recovery

import (
	"context"
	"runtime"
	"slices"

	"github.com/silo/silo/internal/commitlog"
)

// A walk holds the steps of 2 × maxScanners pieces: 50 MiB if all records are tiny.
const (
	maxScanners   = 4
	maxPieceBytes = 4 << 20
)

// piece is the steps that start in one stretch of a segment.
//
// Where the first of them starts is known only once the piece before has been read.
// So that both can be read at once, a piece guesses: at its first intact record. If
// the piece before ends elsewhere, at a gap or because that record lies in a
// message's body, the guess is dropped and the piece is read again.
type piece struct {
	scanner  commitlog.Scanner
	digester digester
	done     chan struct{}

	from, to int64 // from is moved to the guess
	next     int64 // where the step after the last starts
	steps    []step
	err      error // met after the steps
}

// walk calls visit with each step of the segments from the record boundary at
// from up to the one that holds last, in order, until it returns false. The
// log is read and checked in parallel.
func (inv *inventory) walk(ctx context.Context, stage string, from, last int64, visit func(*step) (bool, error)) error {
	var ahead, spent []*piece
	defer func() {
		for _, p := range ahead {
			<-p.done
		}
	}()
	end, most := inv.log.Floor(last)+inv.log.Size, 2*min(runtime.GOMAXPROCS(0), maxScanners)
	// The width grows from one, since most walks are of a short tail.
	for at, planned, width := from, from, 1; at < end; width = min(width+1, most) {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		for planned = max(planned, at); len(ahead) < width && planned < end; {
			var p *piece
			if n := len(spent); n > 0 {
				p, spent = spent[n-1], spent[:n-1]
			} else {
				p = &piece{scanner: commitlog.Scanner{Encoded: inv.encoded()}, digester: digester{levels: inv.DelayLevels}}
			}
			planned = inv.startPiece(p, planned, planned != at && planned%inv.log.Size != 0)
			ahead = append(ahead, p)
		}

		p := ahead[0]
		<-p.done
		if ahead, spent = ahead[1:], append(spent, p); at >= p.to {
			continue // a long record, a gap or a blank has led past it
		}
		if p.from != at {
			p.from = at
			inv.readPiece(p, false)
		}
		for i := range p.steps {
			if more, err := visit(&p.steps[i]); !more || err != nil {
				inv.report(stage, end-from, end-from)
				return err
			}
		}
		if p.err != nil {
			return p.err
		}
		at = p.next
		inv.report(stage, at-from, end-from)
	}
	return nil
}

// startPiece has p read from an offset on, and returns where it ends.
func (inv *inventory) startPiece(p *piece, from int64, guess bool) int64 {
	to := min(from+min(maxPieceBytes, inv.log.Size/2), inv.log.Floor(from)+inv.log.Size)
	p.from, p.to, p.done = from, to, make(chan struct{})
	go func() {
		defer close(p.done)
		inv.readPiece(p, guess)
	}()
	return to
}

func (inv *inventory) readPiece(p *piece, guess bool) {
	p.steps = p.steps[:0]
	p.err = inv.withSegment(p.from, func(source commitlog.Source) (err error) {
		if guess {
			if p.from, err = p.scanner.Find(source, p.from, p.to); err != nil || p.from == p.to {
				return err
			}
		}
		closed, err := p.scanner.Scan(source, p.from, source.SegmentEnd, func(item commitlog.Item) bool {
			if p.next = item.Offset + int64(len(item.Record)); item.Gap != nil {
				p.next = item.Gap.To
			}
			if len(p.steps) == cap(p.steps) {
				p.steps = slices.Grow(p.steps, len(p.steps)+1)
			}
			p.steps = p.steps[:len(p.steps)+1]
			p.digester.digest(&p.steps[len(p.steps)-1], item)
			return p.next < p.to
		})
		if closed {
			blank := step{blank: true}
			blank.LogOffset, p.next = source.SegmentEnd, source.SegmentEnd
			p.steps = append(p.steps, blank)
		}
		return err
	})
}

func (inv *inventory) report(stage string, done, total int64) {
	if inv.Progress != nil {
		inv.Progress(stage, done, total)
	}
}
