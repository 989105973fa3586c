package replication

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/silo/silo/internal/descriptors"
)

// The protocol gives an empty replica only the master's last segment. The code in this
// file finds the first segment, by requesting segments and seeing which of them arrive.

// parallelProbes is how many segments are requested at once. That matters with a RocketMQ
// master, which shows that it lacks a segment only by sending two heartbeats without data.
const parallelProbes = 16

// requestOffset returns the offset to request for the data at start. Offset 0 means the
// last segment, so the very first segment is requested without its first byte.
func requestOffset(start int64) int64 { return max(start, 1) }

// probe reports whether the master has a segment. If it does not, oldest is where the
// master's log starts, or 0 if the master did not say.
func (r *Replica) probe(ctx context.Context, start int64) (held bool, oldest int64, err error) {
	s, err := r.dial(ctx, requestOffset(start), headBytes)
	if err != nil {
		return false, 0, err
	}
	defer s.close()
	offset, size, err := s.first(requestOffset(start))
	if offset > requestOffset(start) {
		return false, offset, err
	}
	return size > 0 && offset == requestOffset(start), 0, err
}

// lastSegment returns where the master's last segment starts.
func (r *Replica) lastSegment(ctx context.Context) (int64, error) {
	s, err := r.dial(ctx, 0, headBytes)
	if err != nil {
		return 0, err
	}
	defer s.close()
	offset, _, err := s.head()
	if err == nil && offset%r.Log.Segments.Size != 0 {
		err = r.sizeMismatch(offset)
	}
	return offset, err
}

// oldestSegment returns where the master's log starts, given its last segment.
func (r *Replica) oldestSegment(ctx context.Context, last int64) (int64, error) {
	size := r.Log.Segments.Size
	// The master lacks the segments before low, and has those from high on.
	low, high := int64(0), last/size
	for probes := int64(1); low < high; probes = int64(min(parallelProbes, descriptors.Shares().Replicas)) {
		step := (high - low + probes - 1) / probes
		held, oldest := make([]bool, (high-low+step-1)/step), make([]int64, probes)
		group, ctx := errgroup.WithContext(ctx)
		for i := range held {
			group.Go(func() (err error) {
				held[i], oldest[i], err = r.probe(ctx, (low+int64(i)*step)*size)
				return err
			})
		}
		if err := group.Wait(); err != nil || oldest[0] > 0 {
			return oldest[0], err
		}
		for i, base := 0, low; i < len(held) && low < high; i++ {
			if segment := base + int64(i)*step; held[i] {
				high = min(high, segment)
			} else if segment < high {
				low = segment + 1
			}
		}
	}
	return high * size, nil
}
