package lease

import (
	"math"
	"slices"
	"time"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/timer"
)

// RetryTopic returns RocketMQ's name for the topic that holds a group's retries of a
// topic. It is ambiguous: other groups, and pulling consumers, can have the same one.
func RetryTopic(group, topic string) string { return record.RetryPrefix + group + "_" + topic }

// DeadTopic returns the topic that holds a group's dead letters.
func DeadTopic(group string) string { return record.DeadPrefix + group }

// ownerOf returns the subscription that has made a retry or a dead letter.
func ownerOf(r record.Record) name {
	p := r.Properties()
	return name{Group: string(p.Get(record.PropertyOriginGroup)), Topic: string(p.Get(record.PropertyRetryTopic))}
}

// originOf returns the place of the message that a retry stands for.
func originOf(r record.Record) (queue int, offset int64, found bool) {
	return record.ParsePlace(r.Properties().Get(record.PropertyOrigin))
}

// owns reports whether a message of the retry topic is the subscription's to deliver.
func (sub *subscription) owns(r record.Record) bool {
	p := r.Properties()
	moved, found := p.Int(record.PropertyMoved)
	if !found {
		moved = r.LogOffset()
	}
	if id, offset, found := originOf(r); found && slices.ContainsFunc(sub.Rewinds[id], func(w rewind) bool { return moved <= w.LogOffset && offset >= w.From }) {
		return false
	}
	// The group and the retry topic's name determine the topic. Older RocketMQ names no group.
	group := p.Get(record.PropertyOriginGroup)
	return moved >= sub.Since && (string(group) == sub.name.Group || group == nil && p.Get(record.PropertyFirstPop) != nil)
}

// A replacement is the copy of a message that takes its place in another topic.
type replacement struct {
	record.Draft
	settles bool // it names the message; if not, an op must follow it
}

// replace returns the retry or the dead letter of a leased message. It returns nil if
// there is no message, or the copy would be too large.
func (s *Service) replace(c *cursor, r record.Record, t *terms, after time.Duration) *replacement {
	if r == nil {
		return nil
	}
	owner := c.sub.name
	if !t.last {
		return s.retryOf(r, owner, c.id, t.attempt, after)
	}
	dead := &replacement{Draft: copyOf(r, owner, c.id, t.attempt, false), settles: true}
	dead.Queue = record.Queue{Topic: DeadTopic(owner.Group)}
	if dead.Properties = dead.Properties.AddSettles(c.id, r.QueueOffset()); dead.Fits(s.Room()) {
		return dead
	}
	// The message has no room to grow. The op that follows must fit the same batch.
	const opBytes = 512
	dead.Properties, dead.settles = record.Properties{}.AddExcept(r.Properties(), func(name []byte) bool { return record.Hidden(string(name)) }), false
	if dead.Fits(s.Room() - opBytes) {
		s.Logger.Warn("a dead letter has no room to name its topic, so it can't be sent again with Resend", "group", owner.Group, "topic", owner.Topic, "logOffset", r.LogOffset())
		return dead
	}
	return nil
}

// retryOf returns the copy of a message for the retry topic, or nil if it would be too
// large. from is the id of the message's queue, and attempts how often it has been tried.
func (s *Service) retryOf(r record.Record, owner name, from, attempts int, after time.Duration) *replacement {
	retry := &replacement{Draft: s.retryDraft(r, owner, from, attempts, after > 0), settles: true}
	if after > 0 && timer.Hold(&retry.Draft, s.dueAfter(after), s.Room(), nil) != nil {
		return nil
	}
	if retry.Properties = retry.Properties.AddSettles(from, r.QueueOffset()); !retry.Fits(s.Room()) {
		return nil
	}
	return retry
}

// retryDraft is copyOf for the retry topic. It records when the retry was made, and of
// which message, so that a later deletion or rewind can end it.
func (s *Service) retryDraft(r record.Record, owner name, from, attempts int, timed bool) record.Draft {
	d := copyOf(r, owner, from, attempts, timed)
	d.Queue, d.Properties = owner.queue(retryQueue), d.Properties.AddInt(record.PropertyMoved, s.Dispatcher.Writer.Appended())
	if from >= 0 {
		d.Properties = d.Properties.AddPlace(record.PropertyOrigin, from, r.QueueOffset())
	} else if id, offset, found := originOf(r); found {
		d.Properties = d.Properties.AddPlace(record.PropertyOrigin, id, offset)
	}
	return d
}

// copyOf returns what a retry and a dead letter have in common. timed is set for a copy
// that is to become a timer.
func copyOf(r record.Record, owner name, from, attempts int, timed bool) record.Draft {
	d := record.DraftOf(r)
	d.ReconsumeTimes = int32(min(attempts, math.MaxInt32))
	d.Properties = record.Properties{}.AddExcept(r.Properties(), func(name []byte) bool {
		switch string(name) {
		case record.PropertyRetryTopic, record.PropertyOriginGroup, record.PropertyOriginID:
			return true
		case record.PropertyDelay: // RocketMQ would delay the copy again when its timer fires
			return true
		}
		return record.Hidden(string(name)) || timed && timer.IsProperty(string(name))
	})
	id := string(r.Properties().Get(record.PropertyOriginID))
	if from >= 0 || id == "" {
		id = record.FormatID(r.StoreHost(), r.LogOffset())
	}
	if timed && r.Properties().Get(record.PropertyUniqueKey) == nil {
		d.Properties = d.Properties.Add(record.PropertyUniqueKey, id)
	}
	d.Properties = d.Properties.Add(record.PropertyRetryTopic, owner.Topic).Add(record.PropertyOriginGroup, owner.Group).Add(record.PropertyOriginID, id)
	return d
}
