package broker

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/acl"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/remoting"
)

const (
	maxQueryCount = 64
	// An answer by key leaves out the oldest messages rather than outgrow a frame.
	maxQueryBytes = remoting.MaxFrameBytes / 2
	// latestMillis stands for any later time, such as the largest number, which clients send for "ever".
	latestMillis = 1 << 53
)

// recordAt returns the message at a queue offset or the next after it, or the zero Record.
func (b *Broker) recordAt(ctx context.Context, q silo.Queue, offset silo.QueueOffset) (silo.Record, error) {
	if offset < 0 {
		return silo.Record{}, nil
	}
	page, err := b.store.Get(ctx, q, offset, &silo.GetOptions{MaxCount: 1})
	if len(page.Records) > 0 {
		return page.Records[0], nil
	} else if errors.Is(err, silo.ErrExpired) || errors.Is(err, silo.ErrNotFound) {
		err = nil
	}
	return silo.Record{}, b.readFailure(err)
}

// storeTime returns when the message at a queue offset was stored, or 0 if there is none.
func (b *Broker) storeTime(ctx context.Context, q silo.Queue, offset silo.QueueOffset) (int64, error) {
	r, err := b.recordAt(ctx, q, offset)
	return record.Millis(r.StoreTime()), err
}

func (c call) knownQueue() (silo.Queue, error) {
	q := c.queue()
	return q, c.allowed(mayKnow(c.account, q.Topic))
}

func (b *Broker) queueBound(c call) (reply, error) {
	q, err := c.knownQueue()
	if err != nil {
		return reply{}, err
	} else if c.Code == remoting.MinOffset {
		return fields(remoting.Int("offset", b.store.Range(q).Min))
	}
	return fields(remoting.Int("offset", b.store.Range(q).Max))
}

// offsetByTime gives the first message at or after a time, or the last at or before it.
func (b *Broker) offsetByTime(c call) (reply, error) {
	when, upper := min(c.Int64("timestamp"), latestMillis), strings.EqualFold(c.Fields.Get("boundaryType"), "UPPER")
	q, err := c.knownQueue()
	if err != nil {
		return reply{}, err
	}
	if upper {
		when++
	}
	offset, err := b.store.OffsetAt(c.Context(), q, time.UnixMilli(when))
	if upper {
		offset = max(offset-1, b.store.Range(q).Min)
	}
	return reply{Fields: remoting.Fields{remoting.Int("offset", offset)}}, b.readFailure(err)
}

func (b *Broker) earliestTime(c call) (reply, error) {
	q, err := c.knownQueue()
	if err != nil {
		return reply{}, err
	}
	when, err := b.storeTime(c.Context(), q, b.store.Range(q).Min)
	if when == 0 {
		when = -1
	}
	return reply{Fields: remoting.Fields{remoting.Int("timestamp", when)}}, err
}

// lookUp returns the whole message at a log offset, if the caller may read it.
func (b *Broker) lookUp(c call, offset int64) (silo.Record, error) {
	r, err := b.store.Lookup(c.Context(), silo.LogOffset(offset))
	if err == nil {
		err = mayRead(c.account, r)
	}
	if err != nil {
		return silo.Record{}, b.readFailure(err)
	}
	return r, nil
}

func (b *Broker) viewByID(c call) (reply, error) {
	r, err := b.lookUp(c, c.Int64("offset"))
	return reply{Body: r.Bytes()}, c.allowed(err)
}

func (b *Broker) queryByKey(c call) (reply, error) {
	topic, key := c.Text("topic"), c.Text("key")
	options := silo.QueryOptions{
		Since: time.UnixMilli(c.Int64("beginTimestamp")), Until: time.UnixMilli(min(c.Int64("endTimestamp"), latestMillis)),
		MaxCount: min(max(c.Int("maxNum"), 1), maxQueryCount),
	}
	if c.Bool("_UNIQUE_KEY_QUERY") {
		options.MaxCount = maxQueryCount / 2
	}
	if err := c.allowed(c.account.Topic(topic, acl.Subscribe)); err != nil {
		return reply{}, err
	} else if kind := c.Fields.Get("indexType"); kind != "" && kind != "K" && kind != "U" {
		return refuse(remoting.NotSupported, "Silo finds messages by key or by id, and does not support the index type %.20q", kind)
	}
	found, err := b.store.Query(c.Context(), topic, key, &options)
	if err != nil {
		return reply{}, b.readFailure(err)
	} else if len(found) == 0 {
		return refuse(remoting.QueryNotFound, "topic %.255s has no message with the key %.255q in that time", topic, key)
	}
	var body []byte
	for _, r := range slices.Backward(found) {
		if len(body) == 0 || len(body)+len(r.Bytes()) <= maxQueryBytes {
			body = append(body, r.Bytes()...)
		}
	}
	// The index is never behind.
	return reply{Body: body, Fields: remoting.Fields{
		remoting.Int("indexLastUpdateTimestamp", time.Now().UnixMilli()), remoting.Int("indexLastUpdatePhyoffset", b.parts.Source.Log.End()),
	}}, nil
}
