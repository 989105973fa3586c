package core

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/filter"
	"github.com/silo/silo/internal/store/lease"
	"github.com/silo/silo/internal/store/offsets"
	"github.com/silo/silo/internal/store/timer"
)

// This file finds out what has become of a message in a group. A retry and a dead letter are
// copies with the message's UNIQ_KEY, so the key index finds them, and the latest one decides.

// The fates of a message are found for this many groups, or for this long.
const maxFates, fatesTime = 200, time.Second

// FateState is what has become of a message in a group.
type FateState string

// The states of a message in a group.
const (
	FateNotReached   FateState = "notReached"
	FateConsumed     FateState = "consumed" // the offset of a group that pulls has passed it
	FateFilteredOut  FateState = "filteredOut"
	FateLeased       FateState = "leased"
	FateAcknowledged FateState = "acknowledged"
	FateRetrying     FateState = "retrying"
	FateDeadLetter   FateState = "deadLetter"
	FateBroadcasting FateState = "broadcasting"
	FateUnknown      FateState = "unknown"
)

// Fate is what has become of a message in one group.
type Fate struct {
	Group string    `json:"group"`
	State FateState `json:"state"`
	// Detail says in a sentence what the broker knows, and what it can't know.
	Detail string `json:"detail"`
	// Attempt counts from 1. It is the current one, the next one, or the last one of a dead letter.
	Attempt int `json:"attempt,omitempty"`
	// RetryAt is when a retry is due, if it waits for a time.
	RetryAt int64 `json:"retryAt,omitempty"`
	// LogOffset is that of the latest retry or dead letter.
	LogOffset *int64 `json:"commitLogOffset,omitempty"`
}

// tracing is the search for one message's fates.
type tracing struct {
	*Core
	message record.Record
	// key finds the message's copies, and origins are the ids by which they can name it.
	key     string
	origins []string
	// waiting is the latest retry in a timer or a delay level, by its group.
	waiting map[string]messageCopy
}

// messageCopy is a retry or a dead letter. The zero messageCopy is none.
type messageCopy struct {
	logOffset, queueOffset int64
	queue                  record.Queue
	attempts               int   // that had failed when it was made
	due                    int64 // if it waits
}

// fates returns a message's fates in the groups that the caller may see, or in one of them.
func (c *Core) fates(ctx context.Context, from Caller, r record.Record, only string) (fates []Fate, more int, err error) {
	fates = []Fate{}
	p := r.Properties()
	groups, err := c.groupsThatGet(r)
	if err != nil {
		return fates, 0, err
	}
	groups = slices.DeleteFunc(groups, func(group string) bool { return only != "" && group != only || from.mayInspectGroup(group) != nil })

	t := tracing{Core: c, message: r, waiting: map[string]messageCopy{}}
	origin, id := string(p.Get(propertyOriginID)), placeOf(r).OffsetID
	t.key = cmp.Or(string(p.Get(record.PropertyUniqueKey)), origin, id) // a lease's timer gets such a key if it has none
	// RocketMQ's retry of a pop names no origin, and an orderly consumer names it by the key.
	t.origins = []string{origin, id, t.key, ""}
	unsure := t.findWaiting(ctx)
	deadline := time.Now().Add(fatesTime)
	for i, group := range groups {
		if i == maxFates || time.Now().After(deadline) {
			return fates, len(groups) - i, nil
		}
		fate, err := t.fateIn(ctx, group)
		if err == nil && (fate.State == FateConsumed || fate.State == FateAcknowledged) {
			err = unsure
		}
		if ctx.Err() != nil {
			return fates, 0, context.Cause(ctx)
		} else if err != nil {
			fate = Fate{State: FateUnknown, Detail: "What has become of it can't be told: " + c.logDamage(err).Error() + "."}
		}
		fate.Group = group
		fates = append(fates, fate)
	}
	return fates, 0, nil
}

// groupsThatGet returns the sorted groups that consume a message's topic, or whose copy it is.
func (c *Core) groupsThatGet(r record.Record) ([]string, error) {
	topic := string(r.Topic())
	owner := groupOfCopy(r, topic)
	if owner != "" && strings.HasPrefix(topic, record.RetryPrefix) { // another group with that topic passes it over
		return []string{owner}, nil
	}
	positions, err := c.store.Offsets().Find(offsets.Choice{Topic: topic})
	groups := c.members.Subscribers(topic)
	for _, p := range positions {
		groups = append(groups, p.Group)
	}
	if owner != "" {
		groups = append(groups, owner)
	}
	slices.Sort(groups)
	return slices.Compact(groups), err
}

// groupOfCopy returns whose retry or dead letter a record is, or "". topic is the topic that the
// record is in, or waits for.
func groupOfCopy(r record.Record, topic string) string {
	if owner, leased := leaseOf(r, topic); leased {
		return owner.Group
	} else if group, isDead := strings.CutPrefix(topic, record.DeadPrefix); isDead {
		return group
	}
	// RocketMQ's retry of a pop may name neither its group nor its topic.
	if group, isRetry := strings.CutPrefix(topic, record.RetryPrefix); isRetry && r.Properties().Get(record.PropertyFirstPop) == nil {
		return group
	}
	return ""
}

// copyOf returns the zero messageCopy unless a record with the message's key is a copy of it.
func (t *tracing) copyOf(r record.Record) messageCopy {
	if !slices.Contains(t.origins, string(r.Properties().Get(propertyOriginID))) {
		return messageCopy{}
	}
	return messageCopy{logOffset: r.LogOffset(), queueOffset: r.QueueOffset(), queue: r.Queue(), attempts: int(r.ReconsumeTimes())}
}

// findWaiting fills t.waiting, for all groups at once.
func (t *tracing) findWaiting(ctx context.Context) error {
	levels := t.store.Options().DelayLevels
	for _, holder := range []string{record.ScheduleTopic, record.TimerTopic} {
		if err := t.eachCopy(ctx, t.message, holder, t.key, func(r record.Record) bool {
			to, _ := r.Destination()
			group, found := groupOfCopy(r, to.Topic), t.copyOf(r)
			if found.logOffset > t.waiting[group].logOffset && found.logOffset >= t.store.State().DeletedBefore(to.Topic) {
				found.due = timer.Due(r)
				if holder == record.ScheduleTopic {
					found.due = r.StoreTime() + levels[min(r.QueueID(), len(levels)-1)].Milliseconds()
				}
				t.waiting[group] = found
			}
			return true
		}); err != nil {
			return err
		}
	}
	return nil
}

// latestCopy returns the group's latest retry or dead letter of the message.
func (t *tracing) latestCopy(ctx context.Context, group string) (latest messageCopy, err error) {
	if waiting, found := t.waiting[group]; found {
		if ended, err := t.hasEnded(ctx, waiting); err != nil {
			return latest, err
		} else if !ended {
			latest = waiting
		}
	}
	subscribed := string(t.message.Topic())
	if groupOfCopy(t.message, subscribed) == group {
		subscribed = originalTopic(t.message)
	}
	for _, topic := range []string{record.RetryPrefix + group, lease.RetryTopic(group, subscribed), lease.DeadTopic(group)} {
		if err := t.eachCopy(ctx, t.message, topic, t.key, func(r record.Record) bool {
			found := t.copyOf(r)
			if cmp.Or(groupOfCopy(r, topic), group) != group || found == (messageCopy{}) {
				return true
			} else if found.logOffset > latest.logOffset {
				latest = found
			}
			return false
		}); err != nil {
			return latest, err
		}
	}
	return latest, nil
}

// hasEnded reports whether a retry's timer has fired, or a reset has ended it. One that has
// only just fired still counts, since its copy may not be synced yet.
func (t *tracing) hasEnded(ctx context.Context, retry messageCopy) (bool, error) {
	if late := time.Since(time.UnixMilli(retry.due)); retry.queue != record.TimerQueue || late >= 0 && late < time.Second {
		return false, nil
	}
	waits, err := t.store.Timers().WaitsAt(ctx, retry.queueOffset)
	return !waits, err
}

func (t *tracing) fateIn(ctx context.Context, group string) (Fate, error) {
	r := t.message
	if consumer, _ := t.members.Consumer(group); consumer.Broadcasts() {
		return Fate{State: FateBroadcasting, Detail: "Each member keeps its own offsets, so the broker does not know."}, nil
	}
	own, err := t.fateAt(ctx, group, messageCopy{r.LogOffset(), r.QueueOffset(), r.Queue(), int(r.ReconsumeTimes()), 0}, r.Properties())
	if err != nil || own.State == FateLeased || own.State == FateRetrying && own.LogOffset == nil {
		return own, err
	}
	latest, err := t.latestCopy(ctx, group)
	if err != nil || latest == (messageCopy{}) {
		return own, err
	}
	fate := Fate{State: FateRetrying, Detail: "It has failed, and its retry waits for its time.", Attempt: latest.attempts + 1, RetryAt: latest.due}
	if latest.due == 0 {
		fate, err = t.fateAt(ctx, group, latest, nil)
	}
	// A consumer's offset can stay behind a message that has failed, and a reset brings it back.
	if own.State == FateNotReached {
		fate.Detail += " The group's offset is not past the message itself, so that may come again too."
	}
	fate.LogOffset = &latest.logOffset
	return fate, err
}

// fateAt returns the fate of the message or of one copy, going by the group's place in its queue alone.
func (t *tracing) fateAt(ctx context.Context, group string, at messageCopy, properties record.Properties) (Fate, error) {
	standing, err := t.store.Leases().StandingOf(ctx, group, at.queue, at.queueOffset, properties)
	if err != nil {
		return Fate{}, err
	}
	next, committed, err := t.store.Offsets().Get(group, at.queue)
	passed := standing.Settled || !standing.Leases && committed && next > at.queueOffset
	isRetry := strings.HasPrefix(at.queue.Topic, record.RetryPrefix)
	unwanted, filterKnown := t.filtersOut(group, at.queue.Topic, properties)
	if standing.FilterKnown {
		unwanted, filterKnown = standing.Unwanted, true
	}
	switch {
	case at.queue.Topic == lease.DeadTopic(group) && passed:
		return Fate{State: FateDeadLetter, Attempt: at.attempts, Detail: "It became a dead letter, which is no longer in the group's list."}, err
	case at.queue.Topic == lease.DeadTopic(group):
		return Fate{State: FateDeadLetter, Attempt: at.attempts, Detail: "It is a dead letter, and comes again only if it is resent."}, err
	case standing.Leased:
		return Fate{State: FateLeased, Attempt: standing.Attempts, Detail: fmt.Sprintf("A consumer holds it, in attempt %d.", standing.Attempts)}, err
	case standing.Attempts > 0:
		return Fate{State: FateRetrying, Attempt: standing.Attempts + 1, RetryAt: standing.NotBefore, Detail: "It was not acknowledged, and comes again."}, err
	case isRetry && !passed:
		return Fate{State: FateRetrying, Attempt: at.attempts + 1, LogOffset: &at.logOffset, Detail: "Its retry is in " + at.queue.Topic + ", and the group has not finished that."}, err
	case unwanted && !isRetry:
		return Fate{State: FateFilteredOut, Detail: "The group's present subscription does not select it."}, err
	case !passed && !committed && !standing.Leases:
		return Fate{State: FateNotReached, Detail: "The group has no offset in its queue yet."}, err
	case !passed:
		return Fate{State: FateNotReached, Detail: "The group has not reached it, or has not committed that yet."}, err
	case t.message.Properties().Get(record.PropertyUniqueKey) == nil && properties != nil:
		return Fate{State: FateUnknown, Detail: "The group has passed it. It has no UNIQ_KEY, so a retry or a dead letter of it may not be found."}, err
	}
	fate := Fate{State: FateConsumed, Detail: "The group's offset has passed it"}
	if standing.Leases {
		fate = Fate{State: FateAcknowledged, Detail: "The group has settled it"}
	}
	if isRetry {
		fate.Attempt, fate.Detail = at.attempts+1, fate.Detail+" in its retry topic"
	}
	fate.Detail += ", and there is no later retry or dead letter. A reset or a late start could also have skipped it."
	if !filterKnown && !isRetry {
		fate.Detail += " The group is offline, so whether its subscription selects the message is not known."
	}
	return fate, err
}

// filtersOut reports whether a group's subscription to a topic turns a message down, if it is online.
func (c *Core) filtersOut(group, topic string, p record.Properties) (out, known bool) {
	consumer, _ := c.members.Consumer(group)
	subscription, subscribed := consumer.Subscription(topic)
	compiled, err := filter.Compile(subscription.Type, subscription.Expression)
	known = subscribed && err == nil
	return known && !compiled.Passes(p), known
}
