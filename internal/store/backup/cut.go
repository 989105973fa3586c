package backup

import (
	"context"
	"errors"
	"slices"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/recovery"
)

// A cutter cuts the source's log into pieces, from the end of a generation on.
type cutter struct {
	source     *recovery.Reader
	pieceBytes int
	limit      int64 // no piece passes this offset

	Generation      // as it is with the pieces so far
	done       bool // there is no further piece
	inCovers   bool // the last record was a cover
}

// maxRereads bounds how often a piece is read because the source was still writing it.
const maxRereads = 100

// next returns the next piece and its bytes, which are in buffer if they fit there. There may
// be no bytes, and there may be some with an error: those before the place that has failed.
func (c *cutter) next(ctx context.Context, buffer []byte) (piece, []byte, error) {
	if buffer == nil {
		buffer = make([]byte, min(int64(c.pieceBytes), c.SegmentBytes))
	}
	for range maxRereads {
		trial := *c
		p, data, scanErr := trial.read(ctx, buffer[:0])
		if len(data) == 0 {
			c.done = true
			return p, data, scanErr
		}
		if same, err := c.source.Secure(data, p.From); err != nil {
			return piece{}, buffer[:0], err
		} else if same {
			*c = trial
			return p, data, scanErr
		}
	}
	return piece{}, buffer[:0], errors.New("the log keeps changing while it is read; check the disk, and that only one broker has the directory")
}

func (c *cutter) read(ctx context.Context, data []byte) (piece, []byte, error) {
	p := piece{Span: record.Span{From: c.End, To: c.End}, generation: c.Number, time: c.EndTime, before: c.EndSum}
	if c.End >= c.limit {
		return p, data, nil
	}
	var lastAt, trailAt int
	stop, err := c.source.Scan(ctx, c.End, c.EndTime, func(r record.Record) bool {
		c.done = c.End+int64(len(r)) > c.limit
		if c.done || len(data) > 0 && len(data)+len(r)+record.BlankSize > c.pieceBytes {
			return false
		}
		if r.StoreTime() != c.EndTime {
			c.Trail, trailAt = nil, len(data)
		}
		lastAt, data = len(data), append(data, r...)
		c.add(r)
		p.time = max(p.time, c.EndTime)
		return true
	})
	if len(data) > 0 {
		c.Anchor = anchorOf(data[lastAt:], p.From+int64(lastAt))
	}
	if end := c.segmentEnd(p.From); err == nil && stop == recovery.Closed && end <= c.limit {
		data = record.AppendBlank(data, end-c.End)
		c.End, c.Anchor = end, c.Anchor.with(data[len(data)-record.BlankSize:])
	} else if err != nil || stop != recovery.Declined {
		c.done = true
	}
	if len(data) > 0 {
		c.Trail = c.Trail.with(data[trailAt:], p.From+int64(trailAt), c.SegmentBytes)
	}
	c.EndSum = sum(c.EndSum, data)
	p.To, p.after = c.End, c.EndSum
	return p, data, err
}

func (c *cutter) add(r record.Record) {
	cover := r.IsCover()
	if cover && !c.inCovers && len(c.Covers) < maxCovers {
		c.Covers = append(slices.Clip(c.Covers), c.End)
	}
	c.inCovers, c.EndTime = cover, r.StoreTime()
	if c.StartTime == 0 {
		c.StartTime = c.EndTime
	}
	if c.BranchTime == 0 {
		c.BranchTime = c.EndTime
	}
	c.End += int64(len(r))
}

// extend gives g, which is where the cutter started, all that it has cut since. It leaves alone
// what an expiry may have changed meanwhile.
func (c *cutter) extend(g *Generation) {
	g.End, g.EndTime, g.EndSum, g.Anchor = c.End, c.EndTime, c.EndSum, c.Anchor
	g.Trail, g.BranchTime, g.Covers = c.Trail, c.BranchTime, c.Covers
	if g.StartTime == 0 {
		g.StartTime = c.StartTime
	}
}
