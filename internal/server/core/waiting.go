package core

import (
	"context"
	"errors"
	"iter"
	"strings"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/store/consumequeue"
	"github.com/silo/silo/internal/store/delay"
	"github.com/silo/silo/internal/store/fetch"
	"github.com/silo/silo/internal/store/timer"
)

// TimersRequest asks for the timers and the delayed messages that wait, soonest first.
type TimersRequest struct {
	// Topic keeps only those that are bound for it.
	Topic string `json:"topic,omitempty"`
	Selection
	Paging
}

// Timer is a message that waits for its time.
type Timer struct {
	// Message has the destination as its topic and queue, and the due time in DeliverAt.
	Message Message `json:"message"`
	// DelayLevel is 0 for a timer, which can be recalled unless it is a group's retry.
	DelayLevel int  `json:"delayLevel,omitempty"`
	Recallable bool `json:"recallable"`
}

// Timers is one step of a list of waiting messages.
type Timers struct {
	Timers []Timer `json:"timers"`
	Step
	// Total counts all that wait in the broker, for a caller who may know that.
	Total *int64 `json:"total,omitempty"`
}

// timerList is one step of ListTimers under way. It merges the timers with each delay level.
type timerList struct {
	*scanner
	topic  string
	timers []Timer
	at     struct {
		Timer  timer.Turn    `json:"t"`
		Levels map[int]int64 `json:"l"` // the next offset, by queue id
	}
	levels []*fetch.Merge
}

// ListTimers does one step of listing the waiting messages.
func (c *Core) ListTimers(ctx context.Context, from Caller, request TimersRequest) (list Timers, err error) {
	l := timerList{topic: strings.TrimSpace(request.Topic), timers: []Timer{}}
	if err := c.checkReadable(from, l.topic, request.Selection); err != nil {
		return list, err
	}
	if l.scanner, err = c.newScanner(from, request.Selection, request.Paging, "timers", l.topic); err != nil {
		return list, err
	}
	defer l.close()
	l.at.Timer.Due, l.at.Levels = l.Since, map[int]int64{}
	if err := l.resume(&l.at); err != nil {
		return list, err
	} else if l.at.Levels == nil || l.at.Timer.Offset < 0 {
		return list, errBadCursor
	}
	if err := l.run(ctx); err != nil {
		return list, err
	}
	list = Timers{Timers: l.timers, Step: l.step}
	if c.MayOnCluster(from, acl.Get) == nil {
		list.Total = new(c.store.Timers().Count() + delay.Backlog(l.fetcher, c.store.Delivered))
	}
	return list, context.Cause(ctx)
}

func (l *timerList) run(ctx context.Context) error {
	store, topicHash := l.core.store, record.Hash([]byte(l.topic))
	for _, extent := range store.QueuesOf(record.ScheduleTopic) {
		id := extent.Queue.ID
		level := l.fetcher.Merge([]consumequeue.Extent{extent.From(max(store.Delivered(id+1), l.at.Levels[id]))}, l.report)
		level.Start(record.Span{To: store.LogEnd()}, false)
		l.levels = append(l.levels, level)
	}
	next, stop := iter.Pull2(store.Timers().Soonest(ctx, timer.Ordinary|timer.Retry, l.at.Timer))
	defer stop()
	listed, err, more := next()
	for ; err == nil; l.step.Scanned++ {
		more = more && (l.Until == 0 || listed.Due <= l.Until)
		level, delayed := l.soonestLevel()
		switch {
		case !more && level == nil:
			return nil
		case l.full(ctx):
			l.pause(l.at)
			return nil
		case level != nil && (!more || delayed.TagCode < listed.Due):
			level.Advance()
			l.at.Levels[delayed.Queue.Name.ID] = delayed.Offset + 1
			err = l.examine(delayed)
		default:
			l.at.Timer = timer.Turn{Due: listed.Due, Offset: listed.Offset + 1}
			if l.topic == "" || listed.MayBeFor(topicHash) {
				err = l.examineTimer(listed.Offset)
			}
			if err == nil {
				listed, err, more = next()
			}
		}
	}
	return err
}

// soonestLevel returns the level whose next message is due first, or nil. An entry there has
// its due time in the place of a tag's hash.
func (l *timerList) soonestLevel() (level *fetch.Merge, head fetch.Place) {
	for _, other := range l.levels {
		p, found := other.Head()
		if found && (l.Until == 0 || p.TagCode <= l.Until) && (level == nil || p.TagCode < head.TagCode) {
			level, head = other, p
		}
	}
	return level, head
}

func (l *timerList) examineTimer(offset int64) error {
	queue, extent := l.fetcher.Extent(record.TimerQueue)
	if offset < extent.Min || offset >= extent.Max {
		return nil // it has been rolled, and its segment deleted
	}
	entry, err := queue.Entry(offset)
	if err != nil {
		return l.tolerate(err)
	}
	return l.examine(fetch.Place{Queue: queue, Offset: offset, Entry: entry})
}

func (l *timerList) examine(p fetch.Place) error {
	r, err := l.read(p)
	if r == nil || err != nil {
		return err
	}
	to, _ := r.Destination()
	waiting, due := Timer{Recallable: recallable(to.Topic)}, timer.Due(r)
	if !r.In(record.TimerQueue) {
		waiting, due = Timer{DelayLevel: r.QueueID() + 1}, delay.Due(r, p.Entry, l.core.store.Options().DelayLevels)
	}
	if l.topic != "" && to.Topic != l.topic || r.LogOffset() < l.core.store.State().DeletedBefore(to.Topic) || !l.selects(r, due) {
		return nil
	}
	waiting.Message, err = l.show(r)
	waiting.Message.Topic, waiting.Message.QueueID, waiting.Message.DeliverAt = to.Topic, to.ID, due
	l.timers = append(l.timers, waiting)
	return err
}

// RecallRequest names up to 1,000 timers.
type RecallRequest struct {
	LogOffsets []int64 `json:"commitLogOffsets"`
}

// RecallTimers ends timers, so that their messages are never delivered. That takes the rights
// to read a timer's topic and to send to it.
func (c *Core) RecallTimers(ctx context.Context, from Caller, request RecallRequest) (MessageOutcomes, error) {
	if c.IsReplica() {
		return MessageOutcomes{}, errRecallAtReplica
	}
	return c.actOnEach(ctx, from, "timers are recalled", request.LogOffsets, c.store.AcknowledgeRecall, func(ctx context.Context, r record.Record) (string, record.Span, error) {
		to, _ := r.Destination()
		if string(r.Topic()) == record.ScheduleTopic {
			return "", record.Span{}, fault.Invalid("a message with a delay level can't be recalled; give a delivery time to one that may have to be")
		} else if !r.In(record.TimerQueue) {
			return "", record.Span{}, fault.Invalid("the message is in %s, and so is not a timer", r.Queue())
		}
		if err := c.MayRecallTimers(from, to.Topic); err != nil {
			return "", record.Span{}, err
		}
		span, err := c.store.Timers().RecallID(ctx, timer.ID(r))
		return to.Topic, span, err
	})
}

// MayRecallTimers returns the error with which [Core.RecallTimers] would refuse a topic's timers.
// recallMessageEnable is for producers, and does not stop whoever may change the topic.
func (c *Core) MayRecallTimers(from Caller, topic string) error {
	return c.mayRecall(from, topic, from.mayOnTopic(topic, acl.Update) == nil)
}

// TimerCounts returns how many timers wait for each topic that has any. It reads the index of all timers.
func (c *Core) TimerCounts(ctx context.Context, from Caller) (map[string]int64, error) {
	if err := c.MayOnCluster(from, acl.Get); err != nil {
		return nil, err
	} else if err := from.reserveList(c.topics.Len()); err != nil {
		return nil, err
	}
	byHash, err := c.store.Timers().CountByHash(ctx, timer.AnyKind)
	if err != nil {
		return nil, err
	}
	topics, _ := c.topics.Select(nil)
	names, counts := map[int32][]string{}, map[string]int64{}
	for name := range topics {
		if hash := record.Hash([]byte(name)); byHash[hash] > 0 {
			names[hash] = append(names[hash], name)
		}
	}
	for hash, alike := range names {
		if len(alike) == 1 {
			counts[alike[0]] = byHash[hash]
			continue
		}
		for _, name := range alike { // only their records tell these apart
			for _, err := range c.store.Timers().Waiting(ctx, timer.AnyKind, name) {
				if _, damaged := errors.AsType[*fault.Corruption](err); err != nil && !damaged {
					return nil, err
				} else if err == nil {
					counts[name]++
				}
			}
		}
	}
	return counts, nil
}
