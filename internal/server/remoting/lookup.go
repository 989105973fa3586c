package remoting

import (
	"cmp"
	"strings"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/remoting/wire"
)

func queueBound(c call) (reply, error) {
	q := c.queue()
	if err := c.Invalid(); err != nil {
		return reply{}, err
	}
	held, err := c.core.Range(c.from, q)
	if c.Code == wire.MinOffset {
		return number("offset", held.Min), err
	}
	return number("offset", held.Max), err
}

func offsetByTime(c call) (reply, error) {
	millis, q := c.Int64("timestamp"), c.queue()
	if err := c.Invalid(); err != nil {
		return reply{}, err
	}
	offset, err := c.core.OffsetAt(c.Context(), c.from, q, millis, strings.EqualFold(c.Fields.Get("boundaryType"), "UPPER"))
	return number("offset", offset), err
}

func earliestTime(c call) (reply, error) {
	q := c.queue()
	if err := c.Invalid(); err != nil {
		return reply{}, err
	}
	millis, err := c.core.EarliestMillis(c.Context(), c.from, q)
	return number("timestamp", cmp.Or(millis, -1)), err
}

func viewByID(c call) (reply, error) {
	offset := c.Int64("offset")
	if err := c.Invalid(); err != nil {
		return reply{}, err
	}
	r, err := c.core.Lookup(c.Context(), c.from, offset)
	if err != nil {
		return reply{}, err
	}
	return reply{Body: appendRecord(c.Buffer(len(r)), r, c.Language, c.Version)}, nil
}

func queryByKey(c call) (reply, error) {
	query := core.Query{
		Topic: c.Text("topic"), Key: c.Text("key"), MaxCount: c.Int("maxNum"), Unique: c.Bool("_UNIQUE_KEY_QUERY"),
		ByTag:       c.Fields.Get("indexType") == "T",
		SinceMillis: c.Int64("beginTimestamp"), UntilMillis: c.Int64("endTimestamp"),
		MaxBytes: wire.MaxFrameBytes / 2, // the oldest messages are left out, so that the response fits a frame
	}
	if err := c.Invalid(); err != nil {
		return reply{}, err
	}
	if kind := c.Fields.Get("indexType"); kind != "" && kind != "K" && kind != "U" && kind != "T" {
		return reply{}, fault.New(fault.ErrUnsupported, "Silo finds messages by key, id or tag, and does not support the index type %.20q", kind)
	}
	matches, err := c.core.Query(c.Context(), c.from, query)
	if err != nil {
		return reply{}, err
	}
	body := c.Buffer(matches.Bytes)
	err = matches.Each(func(r record.Record) { body = appendRecord(body, r, c.Language, c.Version) })
	if err == nil && len(body) == 0 {
		err = fault.New(core.ErrNoResult, "topic %.255s has no message with the key %.255q in that time", query.Topic, query.Key)
	}
	return reply{Body: body, Fields: wire.Fields{
		wire.Int("indexLastUpdateTimestamp", time.Now().UnixMilli()), wire.Int("indexLastUpdatePhyoffset", matches.LogEnd),
	}}, err
}
