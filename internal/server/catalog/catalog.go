// Package catalog keeps a broker's topics and consumer groups, in RocketMQ's
// config/topics.json and config/subscriptionGroup.json.
package catalog

import (
	"strings"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/journal"
)

// The limits of a broker.
const (
	MaxTopics = 20_000
	maxGroups = 20_000
	// MaxQueues is for one topic.
	MaxQueues = 10_000

	maxAttributes     = 32
	maxAttributeBytes = 256
)

// The tables.
type (
	Topics = Table[Topic]
	Groups = Table[Group]
)

// OpenTopics reads the topics.
func OpenTopics(config Config) (*Topics, error) {
	return open(config, kind[Topic]{
		file: journal.TopicsFile, member: "topicConfigTable", noun: "topic", limit: topicLimit, check: checkTopic, read: readTopic,
	})
}

// topicLimit leaves room for each group's retries and dead letters.
func topicLimit(name string) int {
	if record.IsRetryOrDead(name) {
		return MaxTopics + 2*maxGroups
	}
	return MaxTopics
}

// forbiddenTable holds the permission bits that are denied, by group and topic.
const forbiddenTable = "forbiddenTable"

// OpenGroups reads the groups.
func OpenGroups(config Config) (*Groups, error) {
	return open(config, kind[Group]{
		file: journal.GroupsFile, member: "subscriptionGroupTable", companion: forbiddenTable, noun: "group",
		limit: func(string) int { return maxGroups }, check: checkGroup, read: readGroup,
	})
}

// Forbidden reports whether RocketMQ's forbiddenTable keeps a group from reading a topic.
func Forbidden(groups *Groups, group, topic string) bool {
	groups.mu.RLock()
	defer groups.mu.RUnlock()
	bits, _ := groups.document.Object(forbiddenTable).Object(group).Int(topic)
	return bits > 0 && Perm(bits)&Read != 0
}

// maxForbidden bounds the topics from which one group is barred.
const maxForbidden = 1000

// Forbid bars a group from reading a topic, or lets it read again. Neither has to exist.
func Forbid(groups *Groups, group, topic string, forbidden bool) error {
	return groups.Edit(func(e *Edit[Group]) error {
		if Forbidden(groups, group, topic) == forbidden {
			return nil
		}
		all := groups.document.Object(forbiddenTable)
		topics := all.Object(group).Clone()
		if forbidden && (topics.Len() >= maxForbidden || topics.Len() == 0 && all.Len() >= maxGroups) {
			return fault.Invalid("%d groups can be barred from %d topics each at most; make some readable again", maxGroups, maxForbidden)
		}
		bits, _ := topics.Int(topic)
		if bits = max(bits, 0) ^ int64(Read); bits != 0 {
			topics.Set(topic, bits)
		} else {
			topics.Delete(topic)
		}
		e.companions = map[string]*jsonfile.Object{group: topics}
		return nil
	})
}

func checkTopic(t Topic) error {
	for name, value := range t.Attributes {
		if name == "queue.type" && strings.EqualFold(value, "BatchCQ") || name == "cleanup.policy" && strings.EqualFold(value, "COMPACTION") {
			return fault.New(fault.ErrUnsupported, "Silo does not support topics with %s=%s; leave the attribute out", name, value)
		}
	}
	switch {
	case !record.StorableTopic(t.Name):
		return record.ValidateTopic(t.Name)
	case min(t.ReadQueues, t.WriteQueues) < 0 || t.Queues() > MaxQueues:
		return fault.Invalid("topic %s can have from 0 to %d queues, not %d to read and %d to write", t.Name, MaxQueues, t.ReadQueues, t.WriteQueues)
	case t.Perm&^(Read|Write|Inherit) != 0:
		return fault.Invalid("the permission of topic %s is %d; give 4 to read, 2 to write, or 6 for both", t.Name, t.Perm)
	case t.FilterType != "SINGLE_TAG" && t.FilterType != "MULTI_TAG":
		return fault.Invalid("the filter type of topic %s is %.40q; give SINGLE_TAG", t.Name, t.FilterType)
	case len(t.Attributes) > maxAttributes:
		return fault.Invalid("topic %s has %d attributes, and the limit is %d", t.Name, len(t.Attributes), maxAttributes)
	}
	for name, value := range t.Attributes {
		if len(name)+len(value) > maxAttributeBytes {
			return fault.Invalid("the attribute %.40s of topic %s has over %d bytes", name, t.Name, maxAttributeBytes)
		}
	}
	return nil
}

func checkGroup(g Group) error {
	if g.RetryQueues > MaxQueues {
		return fault.Invalid("a group can have %d retry queues, not %d", MaxQueues, g.RetryQueues)
	}
	return record.ValidateGroup(g.Name)
}
