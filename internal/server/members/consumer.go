package members

import (
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/filter"
)

// Consumer is how a group consumes. Each enum tag lists the names in Java's order,
// because the C++ client sends their ordinals.
type Consumer struct {
	Group         string         `json:"groupName"`
	Type          string         `json:"consumeType" enum:"CONSUME_ACTIVELY,CONSUME_PASSIVELY,CONSUME_POP"`
	Model         string         `json:"messageModel" enum:"BROADCASTING,CLUSTERING,LITE_SELECTIVE"`
	From          string         `json:"consumeFromWhere" enum:"CONSUME_FROM_LAST_OFFSET,CONSUME_FROM_LAST_OFFSET_AND_FROM_MIN_WHEN_BOOT_FIRST,CONSUME_FROM_MIN_OFFSET,CONSUME_FROM_MAX_OFFSET,CONSUME_FROM_FIRST_OFFSET,CONSUME_FROM_TIMESTAMP"`
	Subscriptions []Subscription `json:"subscriptionDataSet"`
}

// Broadcasts reports whether each member gets every message, and keeps its own offsets.
func (c Consumer) Broadcasts() bool { return strings.EqualFold(c.Model, "BROADCASTING") }

// Pulls reports whether the application pulls by itself, and so chooses its own offsets.
func (c Consumer) Pulls() bool { return c.Type == "CONSUME_ACTIVELY" }

// Subscription returns the subscription to a topic. They must be sorted by topic, as the
// [Registry] keeps them.
func (c Consumer) Subscription(topic string) (Subscription, bool) {
	if i, found := slices.BinarySearchFunc(c.Subscriptions, Subscription{Topic: topic}, byTopic); found {
		return c.Subscriptions[i], true
	}
	return Subscription{}, false
}

// maxDescriptionBytes bounds what the registry keeps for each member.
const maxDescriptionBytes = 512

// Describe returns the subscriptions, which must be sorted, as text for people. Two texts
// are equal if the consumers ask for the same messages. It is empty if there are none.
func (c Consumer) Describe() string {
	var parts []string
	for _, s := range c.Subscriptions {
		if !strings.HasPrefix(s.Topic, record.RetryPrefix) { // clients add that by themselves
			parts = append(parts, s.Topic+" ("+s.describeFilter()+")")
		}
	}
	text := strings.Join(parts, ", ")
	if len(text) > maxDescriptionBytes {
		return fmt.Sprintf("%s… (%d topics, checksum %08x)", strings.ToValidUTF8(text[:maxDescriptionBytes-40], ""), len(parts), crc32.ChecksumIEEE([]byte(text)))
	}
	return text
}

func (s Subscription) describeFilter() string {
	if s.Type != "" && s.Type != "TAG" {
		return s.Type + " " + strings.TrimSpace(s.Expression)
	}
	if f, err := filter.Compile(s.Type, s.Expression); err == nil && f.Tags() != nil {
		return strings.Join(f.Tags(), " || ")
	}
	return "*"
}

func byTopic(a, b Subscription) int { return strings.Compare(a.Topic, b.Topic) }

// Subscription is what a group wants of a topic. The hashes that clients send
// with it are left out: Go's are wrong for tags beyond ASCII.
type Subscription struct {
	Type       string `json:"expressionType,omitempty"`
	Expression string `json:"subString"`
	Version    int64  `json:"subVersion"`
	Topic      string `json:"topic"`
}
