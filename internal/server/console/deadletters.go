package console

import (
	"strings"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/core"
)

// pickingTime bounds the search for all dead letters that match.
const pickingTime = 10 * time.Second

func showDeadLetters(r *request) error {
	if group := r.text("group"); group != "" {
		return r.showScan(r.deadLetterScan(false), "Dead letters of "+group)
	}
	l, err := r.list("deadLetters", true)
	if err != nil {
		return err
	}
	groups, err := r.core.ListGroups(r.ctx, r.from, core.GroupListing{Listing: l.Listing, DeadLetters: true})
	if err != nil {
		return err
	}
	l.Total = groups.Total
	return r.show("dead-letter-groups.html", "Dead letters", map[string]any{"List": l, "Groups": groups.Items})
}

func exportDeadLetters(r *request) error {
	return r.export(r.deadLetterScan(true), "dead-letters-"+r.text("group"))
}

func (r *request) deadLetterScan(oldestFirst bool) *scan {
	mayResend := r.core.MayResend(r.from, r.text("group")) == nil
	s := r.newScan("dead-letters", func(selection core.Selection, paging core.Paging) (batch, error) {
		list, err := r.core.ListDeadLetters(r.ctx, r.from, core.DeadLettersRequest{
			Group: r.text("group"), Topic: r.text("topic"), Selection: selection, OldestFirst: oldestFirst, Paging: paging,
		})
		b := batchOf(list.SearchResult, mayResend)
		b.Total = &list.Total
		return b, err
	})
	s.MayAct = mayResend
	return s
}

func resendDeadLetters(r *request) error {
	s, group := r.deadLetterScan(true), r.text("group")
	if err := r.core.MayResend(r.from, group); err != nil {
		return err
	}
	var caveats []string
	if r.PostForm.Has("all") {
		picked, problems, err := pickAll(s)
		if err != nil {
			return err
		}
		// The confirmation names each one, so that a dead letter that comes later is not resent unseen.
		r.PostForm, caveats = map[string][]string{"picked": {picked}}, problems
	}
	picks, err := r.picks("dead letter")
	if err != nil {
		return err
	}
	if !r.confirmed() {
		return r.confirm(confirmation{Title: "Resend " + count(len(picks), "dead letter") + " to " + group + "?", Button: "Resend", Cancel: s.With(), Effects: append([]string{
			describePicks(picks),
			"The group " + group + " gets each message again, with all of its attempts. No other group gets it.",
			"It leaves this list, and comes back if it fails again. This can't be undone.",
		}, caveats...)})
	}
	outcomes, err := actOn(picks, "It is resent through %s.", func(logOffsets []int64) (core.MessageOutcomes, error) {
		return r.core.ResendDeadLetters(r.ctx, r.from, core.ResendRequest{Group: group, LogOffsets: logOffsets})
	})
	if err != nil {
		return err
	}
	return r.showOutcomes("Resending "+count(len(picks), "dead letter")+" to "+group, s.With(), outcomes)
}

// pickAll returns the field "picked" for a whole list, and sentences about what that leaves out.
func pickAll(s *scan) (picked string, caveats []string, err error) {
	var picks []string
	deadline := time.Now().Add(pickingTime)
	for paging := (core.Paging{}); ; {
		paging.Limit = min(stepLimit, maxPicked-len(picks))
		b, err := s.step(paging)
		if err != nil {
			return "", nil, err
		}
		for _, row := range b.Rows {
			picks = append(picks, pickOf(row.Message))
		}
		for _, problem := range b.Problems {
			caveats = append(caveats, "Left out: "+problem+".")
		}
		if paging.Cursor = b.Cursor; b.Cursor == "" {
			break
		} else if len(picks) == maxPicked || time.Now().After(deadline) {
			caveats = append(caveats, "These are only the oldest. Repeat this for the rest, or use silo admin.")
			break
		}
	}
	if len(picks) == 0 {
		return "", nil, fault.New(core.ErrNoResult, "%s", strings.Join(append([]string{"no dead letter to resend was found."}, caveats...), " "))
	}
	return strings.Join(picks, " "), caveats, nil
}
