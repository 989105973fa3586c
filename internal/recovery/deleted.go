package recovery

import (
	"maps"
	"slices"

	"github.com/silo/silo/internal/checkpoint"
	"github.com/silo/silo/internal/consumequeue"
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
)

// ofDeletedTopic reports whether a record was put before its topic was deleted.
func (s *surveyor) ofDeletedTopic(r *step) bool {
	topic := r.queue.Topic
	if r.LogOffset < s.tracks.deleted[topic] {
		return true
	}
	// RocketMQ deletes a topic's directory and its line in topics.json, and
	// leaves no trace of that in the log.
	if s.trusted || s.tracks.topics[topic] || len(s.queueDirs) == 0 || !s.config.lacksTopic(topic) || record.IsSystemTopic(topic) ||
		s.crashed() && r.storeTime >= s.syncedBefore() {
		s.tracks.topics[topic] = true
		return false
	}
	if _, known := s.tracks.deleted[topic]; !known {
		s.plan.note(kindTopicDeleted, "", s.log.Path(r.LogOffset), r.LogOffset%s.log.Size,
			"topic %s has no queues and is not in topics.json, so it was deleted; its records stay in the log, where `silo dump` shows them", topic)
	}
	s.tracks.deleted[topic] = r.End()
	return true
}

// deleteTopic takes in a tombstone: the topic's queues start afresh.
func (s *surveyor) deleteTopic(r *step) {
	// If the state knows of it, the queues that it lists are of a later life.
	known := s.tracks.deleted[r.deletes] >= r.End()
	s.tracks.deleted[r.deletes] = max(s.tracks.deleted[r.deletes], r.End())
	for q, t := range s.tracks.byQueue {
		if q.Topic == r.deletes && (!known || t.marked == 0) {
			*t = track{Extent: consumequeue.Extent{Queue: q}, disk: t.disk, hasDir: t.hasDir, deleted: true}
		}
	}
}

// finishDeletion plans to remove what is left of a queue that got no record after its tombstone.
func (s *surveyor) finishDeletion(t *track) error {
	if !t.hasDir || s.plan.rebuild == nil || s.live {
		return nil
	}
	files, strays, err := s.listQueue(t.Queue)
	if s.noteStrays(strays); len(files) > 0 || len(strays) == 0 { // stray files keep their directory
		s.plan.note(kindInterrupted, fault.CureRecover, consumequeue.QueueDir(s.files.Dir, t.Queue), 0, "the deletion of topic %s is unfinished", t.Queue.Topic)
	}
	s.plan.rebuild.queues = append(s.plan.rebuild.queues, queueFix{Extent: t.Extent, deleted: true, sound: true})
	return err
}

func (ts *tracks) deletions(logStart int64) (deletions []checkpoint.Deletion) {
	for _, topic := range slices.Sorted(maps.Keys(ts.deleted)) {
		if before := ts.deleted[topic]; before > logStart {
			deletions = append(deletions, checkpoint.Deletion{Topic: topic, Before: before})
		}
	}
	return deletions
}
