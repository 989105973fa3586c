package backup

import (
	"maps"
	"math"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/store/lease"
)

// recent describes the records that the bundle before the cut may not know of.
type recent struct {
	// from is where they begin, and from surely on they did come after that bundle.
	from, surely int64
	sourceStart  int64 // where the source's log started in that bundle
	// hidden is set if some queue offsets may be in neither the log nor that bundle: they are under
	// covers, or came after the bundle and have expired. Then older records are read too, and
	// reached is filled in.
	hidden bool

	queues map[record.Queue]*recentQueue
	// reached has the queues' ends as acknowledgements and ended timers imply them.
	reached                      map[record.Queue]int64
	deletions                    []checkpoint.Deletion
	deletedTopics, deletedGroups map[string]bool
	// rewound has the lowest offset to which a group that leases was reset.
	rewound map[groupQueue]int64

	lastQueue record.Queue // saves most records a lookup
	last      *recentQueue
}

type groupQueue struct {
	group string
	queue record.Queue
}

type recentQueue struct {
	lowest int64 // the lowest offset among the records from surely on, or math.MaxInt64
	end    int64 // after the last record, or 0 if its topic has been deleted since
}

func (p *point) newRecent() *recent {
	uncounted := p.Start > 0 && (p.base == nil || p.base.state.Mark.End < p.Start)
	r := &recent{
		from: p.Start, surely: p.Start, hidden: len(p.Covers) > 0 || uncounted,
		queues: map[record.Queue]*recentQueue{}, reached: map[record.Queue]int64{}, rewound: map[groupQueue]int64{},
		deletedTopics: map[string]bool{}, deletedGroups: map[string]bool{},
	}
	if p.base != nil {
		r.from, r.surely = max(min(p.base.state.Mark.End, p.base.end), p.Start), p.base.end
		r.sourceStart = p.base.state.LogStart
	}
	return r
}

// add takes the next record of the log.
func (r *recent) add(next record.Record) {
	offset, topic := next.LogOffset(), next.Deletes()
	if topic != "" && r.hidden && (offset < r.sourceStart || offset >= r.from) {
		// At a tombstone that the state lacks, recovery forgets where the topic's queues end. That is
		// right if the deletion was unfinished in the bundle, but not if it had expired or came later.
		r.deletions = append(r.deletions, checkpoint.Deletion{Topic: topic, Before: offset + int64(len(next))})
	}
	if offset < r.from {
		return
	}
	if topic != "" {
		r.deleteTopic(topic)
	} else if group := lease.DeletedGroup(next); group != "" {
		r.deletedGroups[group] = true
	}
	lease.EachRewind(next, r.rewind)
	if r.hidden {
		lease.EachReached(next, r.reach)
		for timer := range next.EndedTimers {
			r.reach(record.TimerQueue, timer+1)
		}
	}
	if !next.Queued() {
		return
	}
	if r.last == nil || !next.In(r.lastQueue) {
		if r.lastQueue = next.Queue(); r.queues[r.lastQueue] == nil {
			r.queues[r.lastQueue] = &recentQueue{lowest: math.MaxInt64}
		}
		r.last = r.queues[r.lastQueue]
	}
	if r.last.end = next.QueueOffset() + 1; r.last.end == 1 {
		delete(r.reached, r.lastQueue) // the queue has begun afresh
	}
	if offset >= r.surely {
		r.last.lowest = min(r.last.lowest, next.QueueOffset())
	}
}

func (r *recent) reach(q record.Queue, end int64) { r.reached[q] = max(r.reached[q], end) }

func (r *recent) rewind(group string, q record.Queue, next int64) {
	if lowest, found := r.rewound[groupQueue{group, q}]; !found || next < lowest {
		r.rewound[groupQueue{group, q}] = next
	}
}

func (r *recent) deleteTopic(topic string) {
	r.deletedTopics[topic] = true
	if !r.hidden {
		return
	}
	maps.DeleteFunc(r.reached, func(q record.Queue, _ int64) bool { return q.Topic == topic })
	for q, seen := range r.queues {
		if q.Topic == topic {
			seen.end = 0
		}
	}
}
