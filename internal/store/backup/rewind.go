package backup

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/store/consumequeue"
	"github.com/silo/silo/internal/store/journal"
	"github.com/silo/silo/internal/store/offsets"
	"github.com/silo/silo/internal/store/recovery"
	"github.com/silo/silo/internal/store/timerlog"
)

// No bundle was made exactly at the cut. This file works out the files as of the cut from the
// bundles before and after it, and from the records in between. Progress comes only from the
// bundle before, so that a restored store may repeat a message but never skips one.

// progressFiles say what has been delivered or consumed, apart from the consumer offsets.
var progressFiles = []string{
	configPath(offsets.DelayFile), configPath("consumerOrderInfo.json"), configPath("lmqConsumerOffset.json"),
	timerlog.CheckpointFile,
}

// nearest returns the bundle before the cut, or else the one after it, or else an empty one.
func (p *point) nearest() *bundle {
	return cmp.Or(p.base, p.next, &bundle{state: checkpoint.State{Sizes: recovery.DefaultSizes}, files: map[string][]byte{}})
}

// state returns the state file from which a recovery rebuilds the queues and the index.
func (p *point) state(seen *recent) checkpoint.State {
	state := p.nearest().state
	if p.Start < state.LogStart {
		state.Uses[record.Timers].Since = p.Start // the timers that the source had expired have ended before its start too
	}
	state.Sizes.Segment, state.LogStart, state.Swept = p.SegmentBytes, p.Start, p.Start
	state.Mark = checkpoint.Tip{End: p.cut, Last: checkpoint.NoRecord}
	state.Derived, state.Rebuilding = state.Mark, true
	// The log may need the second format version. Recovery goes back to the first if it does not.
	state.Journal = true
	state.Controlled, state.Confirmed = false, 0 // it is no member of the original's group
	state.Sharing.End = min(state.Sharing.End, p.cut)
	wanted := p.cut
	if tail, lost := p.lost.Find(p.cut - 1); lost && p.base == nil {
		wanted = tail.From // a deletion in there may have come after the point that was asked for
	}
	state.Deleted = slices.DeleteFunc(slices.Clone(state.Deleted), func(d checkpoint.Deletion) bool { return d.Before > wanted })
	for _, d := range seen.deletions {
		state.Delete(checkpoint.Deletion{Topic: d.Topic, Before: max(d.Before, state.DeletedBefore(d.Topic))})
	}
	if p.base == nil {
		state.Delivered = nil
	}
	if newest := cmp.Or(p.next, p.base); newest != nil {
		state.Encoded = newest.state.Encoded.Clip(p.Start, min(p.cut, newest.end))
	}
	state.DelayLevels = p.delayLevels()
	state.Queues = slices.DeleteFunc(p.queueEnds(), func(e consumequeue.Extent) bool {
		q := seen.queues[e.Queue]
		return q != nil && !p.hasLostEnd(e, q) || p.counted == p.base && seen.deletedTopics[e.Queue.Topic]
	})
	// If a new message got a lost offset that the log has settled, it would never be delivered.
	for q, end := range seen.reached {
		i, found := slices.BinarySearchFunc(state.Queues, q, func(e consumequeue.Extent, q record.Queue) int { return e.Queue.Compare(q) })
		if found {
			state.Queues[i].Max = max(state.Queues[i].Max, end)
		} else if end > cmp.Or(seen.queues[q], new(recentQueue)).end {
			state.Queues = slices.Insert(state.Queues, i, consumequeue.Extent{Queue: q, Min: end, Max: end})
		}
	}
	return state
}

// delayLevels returns the table from which the due times are rebuilt. A bundle of RocketMQ may know
// only the levels that had a message then, so the bundles around the cut complete each other.
func (p *point) delayLevels() record.DelayLevels {
	if p.base == nil || p.next == nil || p.base.BySilo && p.next.BySilo || len(p.next.state.DelayLevels) == 0 {
		return p.nearest().state.DelayLevels
	}
	known, levels := p.base.state.DelayLevels, p.next.state.DelayLevels
	for _, e := range p.base.state.Queues {
		if id := e.Queue.ID; e.Queue.Topic == record.ScheduleTopic && e.Min < e.Max && id < len(known) {
			levels = levels.With(id+1, known[id])
		}
	}
	return levels
}

// hasLostEnd reports whether a queue's last messages, which the base bundle counts, are in a lost piece.
// Only RocketMQ's queues can be ahead of the records after their bundle's mark.
func (p *point) hasLostEnd(counted consumequeue.Extent, seen *recentQueue) bool {
	return len(p.lost) > 0 && p.base != nil && p.counted == p.base && !p.base.BySilo && counted.Max > seen.end
}

// queueEnds returns the ranges of the queues, for those of which the restored log has no record.
// An end that is too high only leaves offsets unused, but one that is too low uses them twice.
func (p *point) queueEnds() []consumequeue.Extent {
	switch p.counted {
	case nil:
		return nil
	case p.base:
		return slices.Clone(p.base.state.Queues)
	}
	var ends []consumequeue.Extent
	for _, e := range p.counted.state.Queues {
		end := e.Max
		if p.counted.state.LogStart >= p.Start {
			end = e.Min
		}
		ends = append(ends, consumequeue.Extent{Queue: e.Queue, Min: end, Max: end})
	}
	return ends
}

// files returns the files beside the restored log.
func (p *point) files(seen *recent) (map[string][]byte, error) {
	files := maps.Clone(p.nearest().files)
	if p.base == nil {
		for _, name := range progressFiles {
			delete(files, name)
		}
	}
	for _, table := range []struct {
		file, member string
		rewind       func(table, next *jsonfile.Object, seen *recent) (changed bool)
	}{
		{journal.TopicsFile, "topicConfigTable", p.rewindTopics},
		{journal.GroupsFile, "subscriptionGroupTable", addMissing},
		{offsets.ConsumerFile, offsets.Table, p.rewindOffsets},
	} {
		name := configPath(table.file)
		document, err := p.nearest().document(name)
		if err != nil {
			return nil, err
		}
		next, err := p.next.document(name)
		if err != nil {
			return nil, err
		}
		if document == nil && next == nil {
			continue // no broker has had the store
		}
		document = cmp.Or(document, new(jsonfile.Object))
		if table.rewind(document.Child(table.member), next.Object(table.member), seen) {
			files[name] = document.Bytes()
		}
	}
	return files, nil
}

// document returns nil if there is no bundle, or it lacks the file.
func (b *bundle) document(name string) (*jsonfile.Object, error) {
	if b == nil || b.files[name] == nil {
		return nil, nil
	}
	document, err := jsonfile.Parse(b.files[name])
	if err != nil {
		return nil, fmt.Errorf("reading %s in %s: %w", name, b.name(), err)
	}
	return document, nil
}

// addMissing adds the entries that were made after the bundle before the cut. Nothing shows
// whether they were made before the cut too, and one too many does no harm.
func addMissing(table, next *jsonfile.Object, _ *recent) (changed bool) {
	for _, name := range next.Keys() {
		if entry := next.Object(name); entry != nil && !table.Has(name) {
			table.Set(name, entry)
			changed = true
		}
	}
	return changed
}

// rewindTopics lists every queue that has a recent record.
func (p *point) rewindTopics(table, next *jsonfile.Object, seen *recent) (changed bool) {
	counts := map[string]int{}
	for q := range seen.queues {
		counts[q.Topic] = max(counts[q.Topic], min(q.ID+1, journal.MaxQueues))
	}
	for _, topic := range slices.Sorted(maps.Keys(counts)) {
		count := counts[topic]
		suffices := func(entry *jsonfile.Object) bool {
			listed, _ := entry.Int("readQueueNums")
			return listed >= int64(count)
		}
		switch entry := table.Object(topic); {
		case suffices(entry) || record.IsSystemTopic(topic):
			continue
		case suffices(next.Object(topic)):
			table.Set(topic, next.Object(topic))
		case entry != nil:
			entry.Set("readQueueNums", count)
		default:
			table.Set(topic, journal.NewTopic(topic, count))
		}
		changed = true
	}
	return changed
}

// rewindOffsets moves to the queue's start each offset that is not known as of the cut. Leaving
// it out would make a consumer start at the queue's end.
func (p *point) rewindOffsets(table, next *jsonfile.Object, seen *recent) (changed bool) {
	for _, key := range table.Keys() {
		if _, group, _ := offsets.SplitKey(key); p.base == nil || seen.deletedGroups[group] {
			table.Delete(key)
			changed = true
		}
	}
	set := func(position offsets.Position, offset int64) {
		table.Child(offsets.Key(position.Queue.Topic, position.Group)).SetIndex(position.Queue.ID, offset)
		changed = true
	}
	for _, position := range offsets.Positions(table) {
		// A reset ends the retries after it. After a takeover, only the offset brings their messages again.
		if lowest, found := seen.rewound[groupQueue{position.Group, position.Queue}]; found && lowest < position.Next {
			position.Next = lowest
			set(position, lowest)
		}
		// A group can't have consumed a message that came later, so its topic was made again.
		if queue := seen.queues[position.Queue]; queue != nil && queue.lowest < position.Next {
			set(position, queue.lowest)
		}
		if seen.deletedTopics[position.Queue.Topic] {
			set(position, 0)
		}
	}
	for _, position := range offsets.Positions(next) {
		if strings.HasPrefix(position.Queue.Topic, record.RevivePrefix) {
			continue // its offset is the last record handled, so 0 would skip one; without an offset it starts at the first
		}
		if !table.Object(offsets.Key(position.Queue.Topic, position.Group)).Has(strconv.Itoa(position.Queue.ID)) {
			set(position, 0)
		}
	}
	return changed
}
