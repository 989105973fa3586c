package console

import (
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/url"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/core"
)

func showOffsets(r *request) error {
	group, err := r.group()
	if err != nil {
		return err
	}
	l, err := r.list("queueId", false)
	if err != nil {
		return err
	}
	topic := r.PathValue("topic")
	page, err := r.core.ListOffsets(r.ctx, r.from, core.OffsetListing{Listing: l.Listing, Group: group.Name, Topic: topic})
	if err != nil {
		return err
	}
	l.Total = page.Total
	return r.show("offsets.html", group.Name+" in "+topic, map[string]any{"Group": group, "Topic": topic, "List": l, "Queues": page.Items})
}

// waitingURL returns the page of a queue's messages from a group's offset on.
func waitingURL(topic string, at core.OffsetRow) string {
	return link("/messages", "topic", topic, "queue", at.ID, "offset", at.Next, "order", "oldest")
}

type resetPage struct {
	Group   core.GroupDetail
	Topics  []core.LagRow // to suggest
	Values  url.Values
	Problem string

	Preview *core.Moved
	Millis  int64  // of a reset to a time
	Back    string // the URL of the form as it was filled in
	More    int    // queues that the preview does not list
}

// resetOffsets shows the form, and once it is filled in, a preview with the button that confirms it.
func resetOffsets(r *request) error {
	group, err := r.group()
	if err != nil {
		return err
	} else if !group.MayReset {
		return r.refusal("reset the offsets of " + group.Name)
	}
	topics, err := r.core.ListLag(r.ctx, r.from, core.LagListing{Group: group.Name})
	if err != nil {
		return err
	}
	page := resetPage{Group: group, Topics: topics.Items, Values: url.Values{}}
	for _, field := range []string{"topic", "queue", "to", "time", "offset"} {
		page.Values.Set(field, r.text(field))
	}
	title := "Reset the offsets of " + group.Name
	if r.text("preview") == "" && r.Method != http.MethodPost {
		if r.text("topic") == "" && topics.Total == 1 {
			page.Values.Set("topic", topics.Items[0].Topic)
		}
		return r.show("reset.html", title, page)
	}
	var moved core.Moved
	move, err := r.move(group.Name)
	if err == nil {
		moved, err = r.core.MoveOffsets(r.ctx, r.from, move)
	}
	if err != nil {
		page.Problem = sentence(err)
		return r.showFailed(err, "reset.html", title, page)
	}
	if r.confirmed() {
		return r.redirect(offsetsURL(group.Name, r.text("topic")), fmt.Sprintf("The offsets are reset, which repeats %s and skips %s.\n%s",
			count(moved.Repeated, "message"), count(moved.Skipped, "message"), moved.Warning))
	}
	page.Millis, page.Back = move.Millis, linkFrom(r.URL.EscapedPath(), page.Values)
	page.Preview, page.More = &moved, max(len(moved.Queues)-pageSize, 0)
	moved.Queues = moved.Queues[:len(moved.Queues)-page.More]
	return r.show("reset.html", title, page)
}

// move reads the form. It is a dry run until the user has confirmed it.
func (r *request) move(group string) (core.Move, error) {
	m := core.Move{Group: group, Topic: r.text("topic"), To: core.Destination(r.text("to")), DryRun: !r.confirmed()}
	queue, queueErr := r.number("queue", -1)
	if queue >= 0 {
		m.QueueID = new(int(min(queue, math.MaxInt32)))
	}
	var err error
	switch {
	case m.To == core.ToTime:
		m.Millis, err = r.millis("time")
	case m.To == core.ToOffset && r.text("offset") == "":
		err = fault.Invalid("a reset to an offset needs that offset")
	case m.To == core.ToOffset:
		m.Offset, err = r.number("offset", 0)
	}
	return m, errors.Join(queueErr, err)
}
