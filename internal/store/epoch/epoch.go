// Package epoch keeps track of which master wrote which part of a log.
//
// A controller gives each term of a master a higher number than the last, its epoch. Two logs
// that have the same epoch have the same bytes, up to where that epoch ends in either of them.
package epoch

import (
	"math"
	"slices"
)

// Epoch is one master's term, and the log offset at which it began.
type Epoch struct {
	Number int
	Start  int64
}

// List is the epochs of a log, oldest first. Each ends where the next starts, so an epoch in which
// nothing was written has the same start as the next. A List is replaced, never changed in place.
type List []Epoch

// MaxKept is how many epochs a log keeps. A RocketMQ master can't send more to a replica.
const MaxKept = 1000

// Last returns the newest epoch, or the zero Epoch if there is none.
func (l List) Last() Epoch {
	if len(l) == 0 {
		return Epoch{}
	}
	return l[len(l)-1]
}

// Reached returns the epochs that a log which ends at end has reached.
func (l List) Reached(end int64) List {
	n := len(l)
	for n > 0 && l[n-1].Start > end {
		n--
	}
	return l[:n:n]
}

// With returns the list with a newer epoch at its end, even if the one before is empty. RocketMQ
// drops the new epoch in that case, and then two masters write under the same number.
func (l List) With(next Epoch) List { return append(l.Reached(next.Start), next) }

// Since drops the epochs that end before a log's start, and those beyond MaxKept.
func (l List) Since(start int64) List {
	for len(l) > MaxKept || len(l) > 1 && l[1].Start < start {
		l = l[1:]
	}
	return l
}

// At returns the epoch that holds a log offset, and where it ends. An offset before the first epoch
// counts as part of that. The list must not be empty.
func (l List) At(offset int64) (holder Epoch, end int64) {
	holder = l[max(len(l.Reached(offset))-1, 0)]
	return holder, l.EndOf(holder.Number, math.MaxInt64)
}

// EndOf returns where the first epoch after number starts, or logEnd if there is none.
func (l List) EndOf(number int, logEnd int64) int64 {
	if i := slices.IndexFunc(l, func(e Epoch) bool { return e.Number > number }); i >= 0 {
		return min(l[i].Start, logEnd)
	}
	return logEnd
}

// Log is a log's epochs and its end.
type Log struct {
	Epochs List
	End    int64
}

// Common returns the part of the newest common epoch that both logs have. They are equal up to its end.
func Common(replica, master Log) (from, to int64, found bool) {
	for _, ours := range slices.Backward(replica.Epochs.Reached(replica.End)) {
		i := slices.IndexFunc(master.Epochs, func(e Epoch) bool { return e.Number == ours.Number })
		if i < 0 || master.Epochs[i].Start < ours.Start {
			continue
		}
		to = master.Epochs.EndOf(ours.Number, master.End)
		if theirs := master.Epochs[i]; theirs.Start > ours.Start {
			// A RocketMQ master that restarts within its epoch moves the start to its log's end.
			// It may have lost a tail then, so what follows can differ.
			to = theirs.Start
		}
		return ours.Start, min(to, replica.Epochs.EndOf(ours.Number, replica.End)), true
	}
	return 0, 0, false
}
