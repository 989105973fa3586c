package console

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/core"
)

// This file is the actions on messages that a user has picked from a list.

// maxPicked bounds an action, and so its page of outcomes.
const maxPicked = 10_000

// A pick names a message in a form's field "picked": its log offset, a colon, and a label by
// which a person knows it. Spaces separate the picks in one field.
type pick struct {
	logOffset int64
	label     string
}

func pickOf(m core.Message) string {
	names := strings.Fields(m.Properties[record.PropertyKeys] + " " + m.OffsetID)
	return fmt.Sprintf("%d:%.48s", m.LogOffset, names[0])
}

func (r *request) picks(thing string) (picks []pick, err error) {
	seen := map[int64]bool{}
	for text := range strings.FieldsSeq(strings.Join(r.PostForm["picked"], " ")) {
		offset, label, _ := strings.Cut(text, ":")
		logOffset, err := strconv.ParseInt(offset, 10, 64)
		if err != nil {
			return nil, fault.Invalid("the form names a %s as %.40q, which is no log offset", thing, text)
		} else if len(picks) == maxPicked {
			return nil, fault.Invalid("the form names over %s; choose fewer", count(maxPicked, thing))
		} else if !seen[logOffset] {
			picks, seen[logOffset] = append(picks, pick{logOffset, cmp.Or(label, offset)}), true
		}
	}
	if len(picks) == 0 {
		return nil, fault.Invalid("no %s is selected; go back, and select at least one", thing)
	}
	return picks, nil
}

// describePicks names the first few, for a confirmation.
func describePicks(picks []pick) string {
	var labels []string
	for _, p := range picks[:min(len(picks), 5)] {
		labels = append(labels, p.label)
	}
	text := "This concerns " + strings.Join(labels, ", ")
	if more := len(picks) - len(labels); more > 0 {
		text += " and " + count(more, "other")
	}
	return text + "."
}

// actOn applies an operation to each pick. done is the text of a success, with a %s for its topic.
// It returns an error only if nothing was done.
func actOn(picks []pick, done string, act func(logOffsets []int64) (core.MessageOutcomes, error)) (outcomes []outcome, err error) {
	for part := range slices.Chunk(picks, stepLimit) {
		var logOffsets []int64
		for _, p := range part {
			logOffsets = append(logOffsets, p.logOffset)
		}
		var result core.MessageOutcomes
		if err == nil {
			result, err = act(logOffsets)
		}
		if err != nil && outcomes == nil {
			return nil, err
		}
		for i, p := range part {
			o := outcome{Item: p.label, Link: messageURL(p.logOffset)}
			switch {
			case err != nil:
				o.Text = "It was not tried: " + err.Error() + "."
			case !result.Outcomes[i].Done:
				o.Text = sentence(errors.New(result.Outcomes[i].Problem))
			default:
				o.Done, o.Text = true, fmt.Sprintf(done, result.Outcomes[i].Topic)
				if warning := result.Outcomes[i].Problem; warning != "" {
					o.Text += " But " + warning + "."
				}
			}
			outcomes = append(outcomes, o)
		}
	}
	return outcomes, nil
}
