package core

import (
	"context"
	"errors"
	"math/rand/v2"
	"strings"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/store/lease"
)

// DeadLettersRequest asks for those of a group's dead letters that have not been resent.
type DeadLettersRequest struct {
	Group string `json:"group"`
	// Topic keeps only the dead letters that have come from it.
	Topic string `json:"topic,omitempty"`
	Selection
	OldestFirst bool `json:"oldestFirst,omitempty"`
	Paging
}

// DeadLetters is one step of a list of dead letters. Each names its topic in the property RETRY_TOPIC.
type DeadLetters struct {
	SearchResult
	// Total counts all that have not been resent, whatever the request selects.
	Total int64 `json:"total"`
}

// ListDeadLetters does one step of listing a group's dead letters.
func (c *Core) ListDeadLetters(ctx context.Context, from Caller, request DeadLettersRequest) (list DeadLetters, err error) {
	group, topic := strings.TrimSpace(request.Group), strings.TrimSpace(request.Topic)
	if err := record.ValidateGroup(group); err != nil {
		return list, err
	}
	s, err := c.newSearch(from, SearchRequest{Topic: lease.DeadTopic(group), Selection: request.Selection, OldestFirst: request.OldestFirst, Paging: request.Paging}, topic)
	if err != nil {
		return list, err
	}
	defer s.close()
	extents := c.store.QueuesOf(s.request.Topic)
	if _, listed := c.groups.Get(group); !listed && len(extents) == 0 {
		return list, noGroup(group)
	}
	s.keeps = func(r record.Record) bool { return topic == "" || originalTopic(r) == topic }
	s.excluded = map[int]record.Spans{}
	for _, extent := range extents {
		if s.excluded[extent.Queue.ID], err = c.store.Leases().Resent(ctx, group, extent.Queue.ID); err != nil {
			return list, err
		}
	}
	if list.Total, err = c.deadLetterCount(ctx, group); err != nil {
		return list, err
	}
	list.SearchResult, err = s.run(ctx)
	return list, err
}

// deadLetterCount returns how many of a group's dead letters have not been resent.
func (c *Core) deadLetterCount(ctx context.Context, group string) (int64, error) {
	return c.store.Leases().CountDead(ctx, group)
}

// originalTopic returns the topic that a retry or a dead letter has come from, or "".
func originalTopic(r record.Record) string {
	return topicNamedBy(string(r.Topic()), string(r.Properties().Get(PropertyRetryTopic)))
}

// topicNamedBy reads the RETRY_TOPIC of a message in a topic. If RocketMQ has made a dead letter
// of the retry of a pop, it names that retry topic, in one of two spellings.
func topicNamedBy(topic, named string) string {
	if !record.IsRetryOrDead(topic) {
		return ""
	}
	group, isDead := strings.CutPrefix(topic, record.DeadPrefix)
	if rest, found := strings.CutPrefix(named, record.RetryPrefix+group); isDead && found && rest != "" && strings.ContainsAny(rest[:1], "_+") {
		return rest[1:]
	}
	return named
}

// ResendRequest names up to 1,000 of a group's dead letters.
type ResendRequest struct {
	Group      string  `json:"group"`
	LogOffsets []int64 `json:"commitLogOffsets"`
}

// MayResend returns the error with which [Core.ResendDeadLetters] would refuse all of a group's dead letters.
func (c *Core) MayResend(from Caller, group string) error {
	if err := record.ValidateGroup(group); err != nil {
		return err
	} else if err := from.mayConsume(group, lease.DeadTopic(group)); err != nil {
		return err
	}
	return c.checkSendable(lease.DeadTopic(group))
}

// ResendDeadLetters gives dead letters back to their group, and to no other, with all their
// attempts. One record both stores the retry and takes the dead letter off the list.
func (c *Core) ResendDeadLetters(ctx context.Context, from Caller, request ResendRequest) (MessageOutcomes, error) {
	group := strings.TrimSpace(request.Group)
	if err := c.MayResend(from, group); err != nil {
		return MessageOutcomes{}, err
	}
	g, err := c.findGroup(group)
	if err != nil {
		return MessageOutcomes{}, err
	}
	defer c.outdate(func(at GroupQueue) bool { return at.Queue.Topic == lease.DeadTopic(group) })
	return c.actOnEach(ctx, from, "dead letters are resent", request.LogOffsets, c.store.Leases().Acknowledge, func(ctx context.Context, r record.Record) (string, record.Span, error) {
		if string(r.Topic()) != lease.DeadTopic(group) {
			return "", record.Span{}, fault.Invalid("the message is in %s, and so is not a dead letter of group %s", r.Queue(), group)
		}
		topic := originalTopic(r)
		to, err := c.resendQueue(ctx, from, g, topic, r)
		if err != nil {
			return "", record.Span{}, err
		}
		span, err := c.store.Leases().ResendTo(ctx, r, group, topic, to)
		return to.Topic, span, err
	})
}

// resendQueue returns the queue from which a group's clients take a retry of a topic's message.
func (c *Core) resendQueue(ctx context.Context, from Caller, g catalog.Group, topic string, dead record.Record) (record.Queue, error) {
	consumer, _ := c.members.Consumer(g.Name)
	if !record.StorableTopic(topic) {
		return record.Queue{}, fault.Invalid("the dead letter does not name the topic that it has come from; send its message to that topic instead")
	} else if consumer.Broadcasts() {
		return record.Queue{}, fault.Invalid("the group %s broadcasts, and so its members take no retries; send the message to %s instead", g.Name, topic)
	}
	leases, err := c.store.Leases().Leases(ctx, g.Name, topic)
	if err != nil {
		return record.Queue{}, err
	}
	// The clients that are online know best, since a group may have changed its kind of client.
	if _, pullsRetries := consumer.Subscription(record.RetryPrefix + g.Name); pullsRetries {
		leases = leases && c.requestMode(GroupTopic{g.Name, topic}).Pop
	} else {
		leases = leases || c.wasLeased(dead, g, topic)
	}
	if leases {
		_, missing := c.findTopic(topic)
		return record.Queue{Topic: lease.RetryTopic(g.Name, topic)}, errors.Join(from.mayConsume(g.Name, topic), missing, lease.Validate(g.Name, topic))
	} else if g.RetryQueues <= 0 {
		return record.Queue{}, fault.Invalid("the group %s takes no retries; raise its retryQueueNums", g.Name)
	}
	t, err := c.ensureTopic(retryTopic(g))
	if err == nil && t.Perm&catalog.Write == 0 {
		err = fault.New(ErrDenied, "the topic %s lacks the permission to be written", t.Name)
	}
	return record.Queue{Topic: t.Name, ID: rand.IntN(max(min(t.ReadQueues, t.WriteQueues), 1))}, err
}

// wasLeased reports whether a group had leased or popped the message of a dead letter.
func (c *Core) wasLeased(dead record.Record, g catalog.Group, topic string) bool {
	p := dead.Properties()
	if p.Get(record.PropertyFirstPop) != nil || string(p.Get(PropertyRetryTopic)) != topic {
		return true
	}
	// RocketMQ retries an ordered pop in place, which leaves no mark. And it keeps the group's name
	// in the copies of any dead letter that was resent here. But a group that pulls has this offset.
	_, pulls, _ := c.store.Offsets().Get(g.Name, record.Queue{Topic: record.RetryPrefix + g.Name})
	return !pulls && (g.Ordered || string(p.Get(record.PropertyOriginGroup)) == g.Name)
}
