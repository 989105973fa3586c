package console

import (
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/inflate"
)

func messageURL(logOffset int64) string { return fmt.Sprint("/messages/", logOffset) }

type badge struct{ Label, Tone string }

// stateBadges has the states of [core.Fate] and of [core.Held].
var stateBadges = map[string]badge{
	string(core.FateNotReached):   {"Not reached", "info"},
	string(core.FateConsumed):     {"Consumed", "good"},
	string(core.FateFilteredOut):  {"Filtered out", ""},
	string(core.FateLeased):       {"Leased", "info"},
	string(core.FateAcknowledged): {"Acknowledged", "good"},
	string(core.FateRetrying):     {"Retrying", "warn"},
	string(core.FateDeadLetter):   {"Dead letter", "bad"},
	string(core.FateBroadcasting): {"Broadcasting", ""},
	string(core.FateUnknown):      {"Unknown", ""},
	string(core.HeldWaiting):      {"Waiting", "info"},
	string(core.HeldDelivered):    {"Delivered", "good"},
	string(core.HeldRecalled):     {"Recalled", "warn"},
	string(core.HeldCommitted):    {"Committed", "good"},
	string(core.HeldRolledBack):   {"Rolled back", "warn"},
	string(core.HeldDiscarded):    {"Discarded", "bad"},
}

type messagePage struct {
	core.MessageDetail
	Body   shownBody
	Badges map[string]badge
	Group  string // the only one whose fate is asked for
	// These are set if the account may resend it to a group, or may recall it.
	ResendTo  string
	MayRecall bool
}

func showMessage(r *request) error {
	logOffset, err := strconv.ParseInt(r.PathValue("offset"), 10, 64)
	if err != nil {
		return notFound(r)
	}
	page := messagePage{Badges: stateBadges, Group: r.text("group")}
	if page.MessageDetail, err = r.core.ShowMessage(r.ctx, r.from, core.MessageName{LogOffset: &logOffset, Group: page.Group}); err != nil {
		return err
	}
	page.Body = showBody(page.Message, r.text("as"))
	page.MayRecall = page.Held != nil && page.Held.Recallable && r.core.MayRecallTimers(r.from, page.Held.Topic) == nil
	if group, isDead := strings.CutPrefix(page.Message.Topic, record.DeadPrefix); isDead && r.core.MayResend(r.from, group) == nil {
		// After an error, the page merely lacks its button.
		listed, _ := r.core.ListDeadLetters(r.ctx, r.from, core.DeadLettersRequest{Group: group, Selection: core.Selection{ID: page.Message.OffsetID}})
		if len(listed.Messages) > 0 {
			page.ResendTo = group
		}
	}
	return r.show("message.html", "Message in "+page.Message.Topic, page)
}

// downloadBody sends the whole body, expanded, with a type that no browser renders.
func downloadBody(r *request) error {
	logOffset, err := strconv.ParseInt(r.PathValue("offset"), 10, 64)
	if err != nil {
		return notFound(r)
	}
	stored, err := r.core.Lookup(r.ctx, r.from, logOffset)
	if err != nil {
		return err
	}
	// A body that can't be expanded comes as it is stored, which its page says.
	body, _, _ := new(inflate.Expander).Expand(stored.Body(), stored.SysFlag())
	return r.download(fmt.Sprintf("message-%d.bin", logOffset), "application/octet-stream", func(file io.Writer) error {
		for piece := range body.Pieces {
			if _, err := file.Write(piece); err != nil {
				return err
			}
		}
		return nil
	})
}
