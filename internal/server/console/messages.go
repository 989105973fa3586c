package console

import (
	"cmp"
	"math"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/core"
)

// maxTailLag is how many messages a live tail may have left after a full step. It skips more than that.
const maxTailLag = 500

func showMessages(r *request) error {
	if r.text("q") != "" {
		return findMessage(r)
	}
	s := r.messageScan()
	if s.Has("topic") || s.Filtered() {
		return r.showScan(s, cmp.Or(r.text("topic"), "Messages"))
	}
	topics, err := r.largestTopics()
	if err != nil {
		return err
	}
	return r.show("choose-topic.html", "Messages", map[string]any{"Scan": s, "Topics": topics})
}

func exportMessages(r *request) error {
	r.Form.Del("tail") // it would never end
	return r.export(r.messageScan(), cmp.Or(r.text("topic"), "messages"))
}

// largestTopics returns the topics that a form suggests.
func (r *request) largestTopics() (core.Page[core.TopicRow], error) {
	return r.core.ListTopics(r.ctx, r.from, core.TopicListing{Listing: core.Listing{Sort: "messages", Desc: true}})
}

// findMessage answers the box that takes an id or a key. A search for a key finds a UNIQ_KEY too,
// and a key can look like an offset id.
func findMessage(r *request) error {
	text, field := r.text("q"), "key"
	if _, _, err := record.ParseID(text); err == nil {
		found, err := r.core.Search(r.ctx, r.from, core.SearchRequest{Topic: r.text("topic"), Selection: core.Selection{ID: text}})
		if len(found.Messages) == 1 && found.Cursor == "" {
			return r.redirect(messageURL(found.Messages[0].LogOffset), "")
		} else if len(found.Messages)+len(found.Problems) > 0 || err != nil {
			field = "id" // that page shows the error too
		}
	}
	return r.redirect(link("/messages", "topic", r.text("topic"), field, text), "")
}

// queue returns the field of that name, or nil if it is empty.
func (r *request) queue() (*int, error) {
	id, err := r.number("queue", -1)
	if id < 0 || err != nil {
		return nil, err
	}
	return new(int(min(id, math.MaxInt32))), nil
}

func (r *request) messageScan() *scan {
	tail := r.text("tail") != ""
	s := r.newScan("messages", func(selection core.Selection, paging core.Paging) (b batch, err error) {
		search := core.SearchRequest{Topic: r.text("topic"), Selection: selection, OldestFirst: r.text("order") == "oldest", Paging: paging}
		if search.QueueID, err = r.queue(); err != nil {
			return b, err
		} else if tail {
			return r.tail(search)
		}
		if offset, err := r.number("offset", -1); err != nil {
			return b, err
		} else if offset >= 0 {
			search.Offset = &offset
		}
		found, err := r.core.Search(r.ctx, r.from, search)
		return batchOf(found, false), err
	})
	s.Tail, s.MayAct = tail, r.maySend()
	return s
}

// tail returns what has arrived since the cursor. It does not wait, so that an open page holds none of the console's turns.
func (r *request) tail(search core.SearchRequest) (batch, error) {
	search.Follow, search.WaitMillis, search.Since, search.Until = true, 1, 0, 0
	found, err := r.core.Search(r.ctx, r.from, search)
	b := batchOf(found, false)
	if err != nil || len(b.Rows) < cmp.Or(search.Limit, pageSize) || b.Remaining == nil || *b.Remaining <= maxTailLag {
		return b, err
	}
	search.Cursor = "" // which means now
	found, err = r.core.Search(r.ctx, r.from, search)
	b.Rows, b.Skipped = append(b.Rows, batchOf(found, false).Rows...), *b.Remaining
	b.Cursor, b.Remaining = found.Cursor, found.Remaining
	return b, err
}
