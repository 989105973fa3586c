package core

import (
	"cmp"
	"context"
	"strconv"
	"strings"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/store/consumequeue"
	"github.com/silo/silo/internal/store/fetch"
)

// TopicKind says who has made a topic, and for what.
type TopicKind string

// The kinds of topic.
const (
	UserTopic       TopicKind = "user"
	RetryTopic      TopicKind = "retry"
	DeadLetterTopic TopicKind = "deadLetter"
	SystemTopic     TopicKind = "system"
)

// TopicRow is a topic's settings and figures.
type TopicRow struct {
	Name string    `json:"topic"`
	Kind TopicKind `json:"kind"`
	// Type is empty for a topic that takes every type of message.
	Type        catalog.MessageType `json:"messageType"`
	ReadQueues  int                 `json:"readQueues"`
	WriteQueues int                 `json:"writeQueues"`
	Readable    bool                `json:"readable"`
	Writable    bool                `json:"writable"`
	// Messages is how many it holds, whether they are consumed or not.
	Messages int64 `json:"messages"`
	// The rates are in messages a second.
	PutRate float64 `json:"putRate"`
	GetRate float64 `json:"getRate"`
	// Groups counts those that consume it, and Lag is that of the one which is furthest behind.
	Groups int   `json:"groups"`
	Lag    int64 `json:"lag"`
}

var topicColumns = columns[TopicRow]{
	name: func(t *TopicRow) string { return t.Name }, first: "topic",
	others: map[string]func(a, b *TopicRow) int{
		"readQueues": func(a, b *TopicRow) int { return cmp.Compare(a.ReadQueues, b.ReadQueues) },
		"messages":   func(a, b *TopicRow) int { return cmp.Compare(a.Messages, b.Messages) },
		"putRate":    func(a, b *TopicRow) int { return cmp.Compare(a.PutRate, b.PutRate) },
		"getRate":    func(a, b *TopicRow) int { return cmp.Compare(a.GetRate, b.GetRate) },
		"groups":     func(a, b *TopicRow) int { return cmp.Compare(a.Groups, b.Groups) },
		"lag":        func(a, b *TopicRow) int { return cmp.Compare(a.Lag, b.Lag) },
	},
}

func (c *Core) kindOf(topic string) TopicKind {
	switch {
	case strings.HasPrefix(topic, record.RetryPrefix):
		return RetryTopic
	case strings.HasPrefix(topic, record.DeadPrefix):
		return DeadLetterTopic
	case record.IsSystemTopic(topic) || topic == c.config.Name || topic == c.config.Cluster || topic == c.replyTopic():
		return SystemTopic
	}
	return UserTopic
}

// topicRow sums up a topic, given its queues and the lag of each group in it.
func (c *Core) topicRow(t catalog.Topic, queues []consumequeue.Extent, consumers []*LagRow) TopicRow {
	row := TopicRow{
		Name: t.Name, Kind: c.kindOf(t.Name), Type: t.Type(), ReadQueues: t.ReadQueues, WriteQueues: t.WriteQueues,
		Readable: t.Perm&catalog.Read != 0, Writable: t.Perm&catalog.Write != 0, Groups: len(consumers),
	}
	row.PutRate, row.GetRate = c.rates.topic(t.Name)
	for _, q := range queues {
		row.Messages += q.Len()
	}
	for _, consumer := range consumers {
		row.Lag = max(row.Lag, consumer.Lag)
	}
	return row
}

// TopicListing is a request for a page of topics.
type TopicListing struct {
	Listing
	// All includes retry, dead-letter and system topics.
	All bool `json:"all,omitempty"`
}

// ListTopics returns a page of the topics that the caller may see. Its figures are from a [tally].
func (c *Core) ListTopics(ctx context.Context, from Caller, l TopicListing) (Page[TopicRow], error) {
	s, err := c.tally(ctx)
	if err != nil {
		return Page[TopicRow]{}, err
	}
	return s.topics.page(from, l.Listing, func(t *TopicRow) bool {
		return (l.All || t.Kind == UserTopic) && from.mayOnTopic(t.Name, acl.Get) == nil
	})
}

// TopicName is a request that names a topic.
type TopicName struct {
	Topic string `json:"topic"`
}

// TopicDetail is all that is shown of one topic, apart from its queues and consumers.
type TopicDetail struct {
	TopicRow
	Attributes map[string]string `json:"attributes"`
	// These say what the caller may do with it.
	MayEdit   bool `json:"mayEdit"`
	MayRemove bool `json:"mayRemove"`
	MaySend   bool `json:"maySend"`
	MayRead   bool `json:"mayRead"`
}

// ShowTopic returns a topic's settings and figures.
func (c *Core) ShowTopic(ctx context.Context, from Caller, name TopicName) (TopicDetail, error) {
	t, err := c.Topic(from, name.Topic)
	if err != nil {
		return TopicDetail{}, err
	}
	s, err := c.tally(ctx)
	if err != nil {
		return TopicDetail{}, err
	}
	changeable := CheckUserTopic(t.Name) == nil && !c.IsReplica()
	return TopicDetail{
		TopicRow: c.topicRow(t, c.store.QueuesOf(t.Name), s.consumers[t.Name]), Attributes: t.Attributes,
		MayEdit:   changeable && from.mayOnTopic(t.Name, acl.Create) == nil,
		MayRemove: changeable && from.mayOnTopic(t.Name, acl.Delete) == nil,
		MaySend:   changeable && c.MaySend(from, t.Name) == nil,
		MayRead:   from.Account.Topic(t.Name, acl.Subscribe) == nil,
	}, nil
}

// QueueRow is what a queue holds.
type QueueRow struct {
	ID       int   `json:"queueId"`
	Min      int64 `json:"minOffset"`
	Max      int64 `json:"maxOffset"`
	Messages int64 `json:"messages"`
	// These are when its oldest and its newest message were stored, or 0.
	FirstMillis int64 `json:"firstTimestamp"`
	LastMillis  int64 `json:"lastTimestamp"`
}

var queueColumns = columns[QueueRow]{
	name: func(q *QueueRow) string { return strconv.Itoa(q.ID) }, first: "queueId",
	others: map[string]func(a, b *QueueRow) int{
		"messages": func(a, b *QueueRow) int { return cmp.Compare(a.Messages, b.Messages) },
	},
}

// QueueListing is a request for a page of a topic's queues.
type QueueListing struct {
	Listing
	Topic string `json:"topic"`
}

// ListQueues returns a page of a topic's queues, including those beyond its settings that hold messages.
func (c *Core) ListQueues(ctx context.Context, from Caller, l QueueListing) (Page[QueueRow], error) {
	t, err := c.Topic(from, l.Topic)
	if err != nil {
		return Page[QueueRow]{}, err
	}
	rows := make([]QueueRow, t.Queues())
	for id := range rows {
		rows[id].ID = id
	}
	for _, q := range c.store.QueuesOf(t.Name) {
		if row := (QueueRow{ID: q.Queue.ID, Min: q.Min, Max: q.Max, Messages: q.Len()}); row.ID < t.Queues() {
			rows[row.ID] = row
		} else if row.Messages > 0 {
			rows = append(rows, row)
		}
	}
	page, err := queueColumns.page(from, rows, l.Listing)
	ctx = fetch.Unmetered(from.reading(ctx))
	for i := range page.Items {
		if row := &page.Items[i]; row.Messages > 0 {
			q := record.Queue{Topic: t.Name, ID: row.ID}
			row.FirstMillis, row.LastMillis = c.millisOrZero(ctx, q, row.Min), c.millisOrZero(ctx, q, row.Max-1)
		}
	}
	return page, err
}

// millisOrZero is storeMillis for a view, which must not fail because one record is damaged.
// The damage is logged, and whoever reads the message gets the error.
func (c *Core) millisOrZero(ctx context.Context, q record.Queue, offset int64) int64 {
	millis, _ := c.storeMillis(ctx, q, offset)
	return millis
}
