package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/consumequeue"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/store/fetch"
)

const (
	defaultFollowWait, maxFollowWait = 2 * time.Second, 30 * time.Second
	// followPause lets messages collect, so that a follower does not wake for each.
	followPause = 20 * time.Millisecond
	// One look-up in the key index reads this many matches and bytes at most.
	keyMatches, keyBytes = 1024, 32 << 20
)

// SearchRequest asks for the messages of a topic, in the order in which they were stored.
type SearchRequest struct {
	// Topic can be left out if there is a Key or an ID. The topics are then searched one after the other.
	Topic   string `json:"topic,omitempty"`
	QueueID *int   `json:"queueId,omitempty"`
	// Offset is the queue offset of the first message to examine. It needs QueueID.
	Offset *int64 `json:"offset,omitempty"`
	Selection
	OldestFirst bool `json:"oldestFirst,omitempty"`
	// Follow goes on with the messages that arrive, oldest first, and so never ends. Without
	// Since or Offset it starts now. A step waits up to WaitMillis for a match: 2 seconds by
	// default, and 30 at most.
	Follow     bool  `json:"follow,omitempty"`
	WaitMillis int64 `json:"waitMillis,omitempty"`
	Paging
}

// SearchResult is one step of a search.
type SearchResult struct {
	Messages []Message `json:"messages"`
	Step
}

// search is one step of a search under way.
type search struct {
	*scanner
	request  SearchRequest
	messages []Message
	// excluded has, by queue id, the offsets to leave out. keeps, unless it is nil, is a further condition.
	excluded map[int]record.Spans
	keeps    func(record.Record) bool
	at       searchPosition
	advanced bool // whether a look-up has moved it
}

// searchPosition is what a search has left: a span of the log in a topic. Without a topic in
// the request, all of the log up to End is left in the later topics.
type searchPosition struct {
	Topic string `json:"t,omitempty"`
	From  int64  `json:"f"`
	To    int64  `json:"o"`
	End   int64  `json:"e"`
}

func (p searchPosition) span() record.Span { return record.Span{From: p.From, To: p.To} }

// Search does one step of browsing, searching or following a topic.
func (c *Core) Search(ctx context.Context, from Caller, request SearchRequest) (SearchResult, error) {
	s, err := c.newSearch(from, request)
	if err != nil {
		return SearchResult{}, err
	}
	defer s.close()
	if err := c.checkHasMessages(s.request.Topic, request.QueueID); err != nil {
		return SearchResult{}, err
	}
	return s.run(ctx)
}

// checkHasMessages returns an error for a topic or a queue that is neither listed nor stored.
func (c *Core) checkHasMessages(topic string, queueID *int) error {
	if topic == "" {
		return nil
	}
	t, err := c.findTopic(topic)
	if queueID != nil && err == nil && *queueID >= t.Queues() && c.store.Range(record.Queue{Topic: topic, ID: *queueID}).Max == 0 {
		return fault.Invalid("topic %s has %d queues, and so no queue %d", topic, t.Queues(), *queueID)
	} else if err != nil && len(c.store.QueuesOf(topic)) == 0 {
		return err
	}
	return nil
}

// checkReadable returns an error if a list can't be limited to a topic. "" is all topics.
func (c *Core) checkReadable(from Caller, topic string, selection Selection) error {
	if topic == "" {
		return nil
	} else if err := from.mayOnTopic(topic, selection.needs()); err != nil {
		return err
	}
	return c.checkHasMessages(topic, nil)
}

func (c *Core) newSearch(from Caller, r SearchRequest, subject ...any) (*search, error) {
	r.Topic, r.OldestFirst = strings.TrimSpace(r.Topic), r.OldestFirst || r.Follow
	if r.Topic != "" {
		if err := from.mayOnTopic(r.Topic, r.needs()); err != nil {
			return nil, err
		}
	}
	if err := c.checkConfirmed(); err != nil {
		return nil, err
	}
	switch {
	case r.Topic == "" && (strings.TrimSpace(r.Key+r.ID) == "" || r.Follow || r.QueueID != nil):
		return nil, fault.Invalid("name a topic; only a search for a key or an id can do without")
	case r.QueueID != nil && *r.QueueID < 0, r.Offset != nil && *r.Offset < 0, r.WaitMillis < 0:
		return nil, fault.Invalid("a queue id, an offset and a wait can't be negative")
	case r.Offset != nil && r.QueueID == nil:
		return nil, fault.Invalid("an offset counts within one queue; name the queue too")
	case r.Follow && r.Until != 0:
		return nil, fault.Invalid("following a topic has no end; leave out until, or follow")
	}
	scanner, err := c.newScanner(from, r.Selection, r.Paging, r.Topic, r.QueueID, r.Offset, r.OldestFirst, r.Follow, subject)
	if err != nil {
		return nil, err
	}
	s := &search{scanner: scanner, request: r, messages: []Message{}}
	end := c.store.LogEnd()
	s.at = searchPosition{From: s.fetcher.Log.Start(), To: end, End: end}
	if r.Follow && r.Since == 0 && r.Offset == nil {
		s.at.From = end
	}
	if err := s.resume(&s.at); err != nil {
		return nil, err
	} else if s.at.From < 0 || s.at.From > s.at.To {
		return nil, errBadCursor
	}
	return s, nil
}

func (s *search) run(ctx context.Context) (SearchResult, error) {
	if start := s.fetcher.Log.Start(); s.at.From < start && s.at.From < s.at.To || s.request.Follow && s.at.From < start {
		s.report(fmt.Errorf("the log before offset %d has expired since the search began, with any messages there that it had not reached", start))
		s.at.From, s.at.To = start, max(s.at.To, start)
	}
	var ended bool
	var err error
	switch {
	case s.request.Follow:
		err = s.follow(ctx)
	case s.Key == "" && s.ID == "":
		ended, err = s.walk(ctx, s.request.Topic)
	default:
		ended, err = s.lookUp(ctx)
	}
	if err = cmp.Or(context.Cause(ctx), err); err != nil {
		return SearchResult{}, err
	}
	if !ended {
		s.pause(s.at)
	}
	return SearchResult{s.messages, s.step}, nil
}

// offsets returns the queue offsets that the request allows.
func (s *search) offsets() record.Span {
	switch offset := s.request.Offset; {
	case offset == nil:
		return record.Span{To: math.MaxInt64}
	case s.request.OldestFirst:
		return record.Span{From: *offset, To: math.MaxInt64}
	default:
		return record.Span{To: min(*offset, math.MaxInt64-1) + 1}
	}
}

// extents returns the parts of a topic's queues that the request allows.
func (s *search) extents(topic string) (extents []consumequeue.Extent) {
	allowed := s.offsets()
	for _, extent := range s.core.store.QueuesOf(topic) {
		if id := s.request.QueueID; id != nil && *id != extent.Queue.ID {
			continue
		}
		if offset := s.request.Offset; offset != nil && *offset < extent.Min && s.Cursor == "" {
			s.report(fmt.Errorf("offset %d of queue %s has expired; the queue now starts at %d", *offset, extent.Queue, extent.Min))
		}
		extent.Max = max(min(extent.Max, allowed.To), extent.Min)
		done, _ := s.excluded[extent.Queue.ID].Find(extent.Min)
		extents = append(extents, extent.From(max(allowed.From, done.To)))
	}
	return extents
}

// walk examines a topic's messages through its queues, and reports whether it has examined all.
func (s *search) walk(ctx context.Context, topic string) (ended bool, err error) {
	extents := s.extents(topic)
	if err := s.admit(len(extents) << 7); err != nil {
		return false, err
	}
	var failure error
	merge := s.fetcher.Merge(extents, func(err error) { failure = cmp.Or(failure, s.tolerate(err)) })
	first := s.Cursor == "" && s.deadline.IsZero() || s.request.Topic == ""
	// A record that can't be read counts as inside the range, so that nothing is left out for it.
	storedBefore := func(millis int64, unreadable bool) func(fetch.Place) bool {
		return func(p fetch.Place) bool {
			r, err := s.read(p)
			failure = cmp.Or(failure, err)
			return r == nil && unreadable || r != nil && r.StoreTime() < millis
		}
	}
	if first && s.Since > 0 {
		s.at.From = merge.Divide(s.at.span(), storedBefore(s.Since, false))
	}
	if first && s.Until > 0 {
		s.at.To = merge.Divide(s.at.span(), storedBefore(s.Until+1, true))
	}
	for _, lost := range merge.Start(s.at.span(), !s.request.OldestFirst) {
		if first && s.at.From < s.at.To {
			s.report(fmt.Errorf("offsets %d to %d of queue %s were lost to damage", lost.Min, lost.Max-1, lost.Queue))
		}
	}
	p, more := merge.Head()
	for ; more && failure == nil && !s.full(ctx); p, more = merge.Head() {
		s.step.Scanned++
		if s.mayHaveTag(p) && !s.excluded[p.Queue.Name.ID].Contains(p.Offset) {
			if err := s.examine(s.read(p)); err != nil {
				return false, err
			}
		}
		merge.Advance()
	}
	rest, remaining := merge.Rest()
	s.at.From, s.at.To = rest.From, rest.To
	if s.request.Topic != "" {
		s.step.Remaining = &remaining
	}
	return !more, failure
}

// examine takes what a read has returned, and adds the record to the result if it is selected.
func (s *search) examine(r record.Record, err error) error {
	if r == nil || err != nil {
		return err
	}
	id, offset, allowed := r.QueueID(), r.QueueOffset(), s.offsets()
	if s.request.QueueID != nil && *s.request.QueueID != id || offset < allowed.From || offset >= allowed.To ||
		s.excluded[id].Contains(offset) || !s.selects(r, r.StoreTime()) || s.keeps != nil && !s.keeps(r) {
		return nil
	}
	m, err := s.show(r)
	s.messages = append(s.messages, m)
	return err
}

// follow walks up to the log's end, and waits for more until it has a match.
func (s *search) follow(ctx context.Context) error {
	wait := time.Duration(min(s.request.WaitMillis, maxFollowWait.Milliseconds())) * time.Millisecond
	waiting, cancel := context.WithTimeout(ctx, cmp.Or(wait, defaultFollowWait))
	defer cancel()
	topic, queues := s.request.Topic, s.fetcher.Queues
	for {
		// The signal is taken before the log's end, or a message in between would be missed.
		grown := queues.TopicGrown(topic).Next()
		s.at.To = s.core.store.LogEnd()
		unsynced := slices.ContainsFunc(queues.Of(topic), func(q *consumequeue.Queue) bool { return q.Extent(math.MaxInt64).Max > q.Extent(s.at.To).Max })
		s.at.From = min(s.at.From, s.at.To) // a crash may have cut the log since the last step
		ended, err := s.walk(ctx, topic)
		if !ended || err != nil {
			return err
		}
		s.at.From = s.at.To
		if len(s.messages)+len(s.step.Problems) > 0 {
			return nil
		}
		s.reader.Release()
		s.from.Memory.Release()
		s.reserved = 0
		if !unsynced && !await(waiting, grown) || !await(waiting, time.After(followPause)) {
			return nil
		}
		s.deadline = time.Now().Add(stepTime)
	}
}

// await reports whether a channel has delivered before a context has ended.
func await[T any](ctx context.Context, c <-chan T) bool {
	select {
	case <-c:
		return true
	case <-ctx.Done():
		return false
	}
}

// lookUp examines the messages that have the key or the id, and reports whether it has examined all.
func (s *search) lookUp(ctx context.Context) (ended bool, err error) {
	if r, err := s.byOffsetID(ctx); r != nil || err != nil {
		s.step.Scanned++
		if r != nil && s.request.Topic != "" && string(r.Topic()) != s.request.Topic {
			return true, nil
		}
		return true, s.examine(r, s.tolerate(err))
	} else if s.request.Topic != "" {
		return s.lookUpIn(ctx, s.request.Topic)
	}
	queues := s.fetcher.Queues.All()
	next := sort.Search(len(queues), func(i int) bool { return queues[i].Name.Topic >= s.at.Topic })
	for i := next; i < len(queues); i++ {
		topic := queues[i].Name.Topic
		if i > next && topic == queues[i-1].Name.Topic {
			continue
		} else if topic != s.at.Topic {
			s.at = searchPosition{Topic: topic, From: s.fetcher.Log.Start(), To: max(s.at.End, s.fetcher.Log.Start()), End: s.at.End}
		}
		// In these two kinds of topic, each record says who may read it.
		if !record.HoldsOthers(topic) && !strings.HasPrefix(topic, record.RetryPrefix) && s.from.mayOnTopic(topic, s.needs()) != nil {
			continue
		} else if s.full(ctx) {
			return false, nil
		} else if ended, err := s.lookUpIn(ctx, topic); !ended || err != nil {
			return false, err
		}
	}
	return true, nil
}

// byOffsetID returns the message that has the id as its offset id, or nil. A UNIQ_KEY can look the same.
func (s *search) byOffsetID(ctx context.Context) (record.Record, error) {
	host, _, err := record.ParseID(s.ID)
	if err != nil {
		return nil, nil //nolint:nilerr // it may be a UNIQ_KEY
	}
	r, err := s.core.store.LookupID(fetch.WithAdmission(ctx, s.admit), s.ID)
	if errors.Is(err, fault.ErrNotFound) || errors.Is(err, fault.ErrExpired) && host != s.core.store.Options().StoreHost {
		return nil, nil
	}
	return r, err
}

// lookUpIn is lookUp in the key index of one topic.
func (s *search) lookUpIn(ctx context.Context, topic string) (ended bool, err error) {
	query := engine.Search{Topic: topic, Key: cmp.Or(s.ID, s.Key), MaxCount: s.Limit, MaxBytes: keyBytes, Since: time.UnixMilli(s.Since)}
	if s.Until > 0 {
		query.Until = time.UnixMilli(s.Until)
	}
	if s.request.OldestFirst {
		query.MaxCount = keyMatches
	}
	for s.at.From < s.at.To {
		query.Within = s.at.span()
		spans, older, err := s.core.store.FindSome(fetch.WithAdmission(ctx, s.admit), query)
		if err := s.tolerate(err); err != nil {
			return false, err
		}
		if upper := strings.ToUpper(s.ID); len(spans) == 0 && s.ID != "" && query.Key != upper {
			query.Key = upper // as clients write their ids
			continue
		} else if older && s.request.OldestFirst {
			return s.walk(ctx, topic) // the index gives only the newest, and this key is a common one
		} else if !s.request.OldestFirst {
			slices.Reverse(spans)
		}
		for _, span := range spans {
			if s.advanced && s.full(ctx) {
				return false, nil
			}
			s.advanced = true
			r, err := s.readAt(span.From)
			if r == nil || s.from.mayRead(r, toLookUp) == nil { // or the count would tell that a hidden message has the key
				s.step.Scanned++
			}
			if err := s.examine(r, err); err != nil {
				return false, err
			} else if s.request.OldestFirst {
				s.at.From = span.From + 1
			} else {
				s.at.To = span.From
			}
		}
		if !older {
			break
		}
	}
	return true, nil
}
