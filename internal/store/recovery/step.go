package recovery

import (
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/commitlog"
	"github.com/silo/silo/internal/store/consumequeue"
)

// A step is one item in a walk: a record, a gap, or the blank that closes a segment. For a
// record, it holds the fields that the queues and the index are built from.
type step struct {
	consumequeue.Entry // for a blank, LogOffset is the segment's end

	queue       record.Queue
	queueOffset int64
	storeTime   int64
	hashes      []int32
	delivers    record.ScheduleSlot
	deletes     string
	gap         *commitlog.Gap

	blank, queued, indexed, timed, sealed, staleSeal, cover bool

	ofLeases bool // it is a control record of the leases, a retry or a dead letter
}

// digester turns records into steps.
type digester struct {
	levels record.DelayLevels
	topics map[string]string
	last   string
	hashes []int32
}

const (
	maxInternedTopics = 1 << 16
	hashesAtOnce      = 2048
)

func (d *digester) intern(topic []byte) string {
	if d.last == string(topic) {
		return d.last
	}
	var known bool
	if d.last, known = d.topics[string(topic)]; !known {
		if d.topics == nil || len(d.topics) == maxInternedTopics {
			d.topics = make(map[string]string)
		}
		d.last = string(topic)
		d.topics[d.last] = d.last
	}
	return d.last
}

func (d *digester) digest(s *step, item commitlog.Item) {
	r := item.Record
	*s = step{gap: item.Gap}
	if r == nil {
		return
	}
	if cap(d.hashes)-len(d.hashes) < 8 {
		d.hashes = make([]int32, 0, hashesAtOnce)
	}
	route, hashes := r.Route(d.levels, d.hashes)
	s.hashes, d.hashes = hashes, hashes[len(hashes):]
	s.queue.Topic, s.queue.ID = d.intern(r.Topic()), r.QueueID()
	s.queueOffset, s.storeTime = r.QueueOffset(), r.StoreTime()
	s.LogOffset, s.Size, s.TagCode = item.Offset, int32(len(r)), route.TagCode(s.storeTime)
	s.queued, s.indexed, s.timed, s.cover = r.Queued(), r.Indexed(), route.Timed, r.IsCover()
	if s.sealed = item.Sealed; s.sealed {
		s.delivers, s.deletes = r.Delivers(), r.Deletes()
		s.ofLeases = r.Needs(record.Leases)
	} else {
		s.staleSeal = r.HasSeal()
	}
}
