package record

import (
	"slices"
	"sort"
)

// Span is the range [From, To) of log offsets or queue offsets.
type Span struct {
	From, To int64
}

// Spans is a set of offsets, as ascending spans that do not touch. Only Add and Insert
// change their receiver, so a value can be shared.
type Spans []Span

// Find returns the span that holds offset.
func (s Spans) Find(offset int64) (Span, bool) {
	i := sort.Search(len(s), func(i int) bool { return s[i].To > offset })
	if i < len(s) && s[i].From <= offset {
		return s[i], true
	}
	return Span{}, false
}

// Contains reports whether offset is in the set.
func (s Spans) Contains(offset int64) bool {
	_, found := s.Find(offset)
	return found
}

// Clip returns the part of the set within [from, to).
func (s Spans) Clip(from, to int64) (clipped Spans) {
	for _, span := range s {
		if span = (Span{max(span.From, from), min(span.To, to)}); span.From < span.To {
			clipped = append(clipped, span)
		}
	}
	return clipped
}

// With returns a copy of the set with [from, to) added. No span may start after from.
func (s Spans) With(from, to int64) Spans {
	s = slices.Clone(s)
	s.Add(from, to)
	return s
}

// Len returns how many offsets the set holds.
func (s Spans) Len() (n int64) {
	for _, span := range s {
		n += span.To - span.From
	}
	return n
}

// Insert is like Add, for a span that may lie anywhere.
func (s *Spans) Insert(from, to int64) {
	if from >= to {
		return
	}
	all := *s
	i := sort.Search(len(all), func(i int) bool { return all[i].To >= from })
	j := sort.Search(len(all), func(j int) bool { return all[j].From > to })
	if i < j {
		from, to = min(from, all[i].From), max(to, all[j-1].To)
	}
	*s = slices.Replace(all, i, j, Span{from, to})
}

// Add is like With, but works in place. The set must not be shared yet.
func (s *Spans) Add(from, to int64) {
	switch n := len(*s); {
	case from >= to:
	case n > 0 && (*s)[n-1].To >= from:
		(*s)[n-1].To = max((*s)[n-1].To, to)
	default:
		*s = append(*s, Span{from, to})
	}
}
