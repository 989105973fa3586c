package recovery

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/consumequeue"
)

// The kinds of finding. Programs match on these words, so they never change.
const (
	KindDamagedLog      = "damaged-log"
	KindMissingLog      = "missing-log"
	KindTornTail        = "torn-tail"
	kindLeftovers       = "leftovers"
	KindSegmentsRemoved = "segments-removed"
	KindCut             = "cut"
	kindEmptyFile       = "empty-file"
	kindWrongLength     = "wrong-length"
	KindQueueBehind     = "queue-behind"
	KindQueueAhead      = "queue-ahead"
	KindQueueWrong      = "queue-wrong"
	kindOffsetsLost     = "offsets-lost"
	kindOffsetsReused   = "offsets-reused"
	kindTopicDeleted    = "topic-deleted"
	kindIndexWrong      = "index-wrong"
	kindCheckpoint      = "checkpoint-wrong"
	kindStateDamaged    = "state-damaged"
	kindInterrupted     = "interrupted"
	kindOffsetAhead     = "progress-ahead"
	KindConfigBroken    = "config-broken"
	KindJournal         = "journal"
	kindJournalUnsure   = "journal-unsure"
	kindStaleCRC        = "stale-crc"
	kindUnsupported     = "unsupported-state"
	kindStrayFile       = "stray-file"
	KindHealed          = "healed"
	KindNotHealed       = "not-healed"
	kindOffsetsPassed   = "offsets-passed"
)

// Finding describes a problem with a store, or a fact worth reporting.
type Finding struct {
	Kind         string
	Summary      string
	Cure         string // "" for a notice
	File         string
	Offset       int64
	Count        int // how many similar findings were merged into this one, which describes the first
	Messages     []consumequeue.Extent
	Since, Until int64 // store times, or 0
	Quarantine   []string
}

// maxListed returns how many findings of a kind are listed separately. Further ones are
// merged into the last of those.
func maxListed(kind string) int {
	switch kind {
	case KindDamagedLog, KindHealed, KindNotHealed:
		return 10
	case KindConfigBroken, kindJournalUnsure, kindUnsupported, kindOffsetsPassed:
		return 32 // more files than a broker has
	}
	return 1
}

// addFinding records a finding. It returns the new finding, or the one it was merged into.
func (p *Plan) addFinding(kind, cure, file string, offset int64, format string, args ...any) *Finding {
	left := maxListed(kind)
	for _, earlier := range p.Findings {
		if earlier.Kind == kind && earlier.Cure == cure {
			if left--; left == 0 {
				earlier.Count++
				return earlier
			}
		}
	}
	finding := &Finding{Kind: kind, Cure: cure, File: file, Offset: offset, Count: 1, Summary: fmt.Sprintf(format, args...)}
	p.Findings = append(p.Findings, finding)
	return finding
}

// sortFindings puts the most serious findings first.
func (p *Plan) sortFindings() {
	order := []string{fault.CureRepair, fault.CureRecover, ""}
	slices.SortStableFunc(p.Findings, func(a, b *Finding) int { return slices.Index(order, a.Cure) - slices.Index(order, b.Cure) })
}

// addMessages adds the offsets [from, to) of a queue to the affected messages.
func (f *Finding) addMessages(q record.Queue, from, to int64) {
	if from >= to {
		return
	}
	if n := len(f.Messages); n > 0 && f.Messages[n-1].Queue == q && f.Messages[n-1].Max == from {
		f.Messages[n-1].Max = to
		return
	}
	f.Messages = append(f.Messages, consumequeue.Extent{Queue: q, Min: from, Max: to})
}

// addTime widens the finding's time range to include storeTime.
func (f *Finding) addTime(storeTime int64) {
	if storeTime > 0 {
		f.Since, f.Until = min(cmp.Or(f.Since, storeTime), storeTime), max(f.Until, storeTime)
	}
}

// mergeMessages sorts the affected messages, and merges ranges that touch or overlap.
func (f *Finding) mergeMessages() {
	slices.SortFunc(f.Messages, func(a, b consumequeue.Extent) int { return cmp.Or(a.Queue.Compare(b.Queue), cmp.Compare(a.Min, b.Min)) })
	joined := f.Messages[:0]
	for _, m := range f.Messages {
		if n := len(joined); n > 0 && joined[n-1].Queue == m.Queue && joined[n-1].Max >= m.Min {
			joined[n-1].Max = max(joined[n-1].Max, m.Max)
		} else {
			joined = append(joined, m)
		}
	}
	f.Messages = joined
}

// plural formats a number and a noun, as in "1 byte" or "2 bytes".
func plural(n int64, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
