package core

import (
	"context"
	"fmt"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
)

// MessageOutcome is what an action has done with one message.
type MessageOutcome struct {
	LogOffset int64 `json:"commitLogOffset"`
	Done      bool  `json:"done"`
	// Topic is where a dead letter has gone, or where a timer was bound for.
	Topic string `json:"topic,omitempty"`
	// Problem is why it was not done or, if it was, why that is less safe than usual.
	Problem string `json:"problem,omitempty"`
}

// MessageOutcomes has the outcome for each message of a request, in the request's order.
type MessageOutcomes struct {
	Outcomes []MessageOutcome `json:"outcomes"`
	Done     int              `json:"done"`
	Failed   int              `json:"failed"`
}

// actOnEach calls act with each message that the caller may read, and then waits once for all
// the records that it has appended. done is what it logs.
func (c *Core) actOnEach(ctx context.Context, from Caller, done string, logOffsets []int64, acknowledge func(context.Context, record.Span) error,
	act func(context.Context, record.Record) (topic string, appended record.Span, err error),
) (all MessageOutcomes, err error) {
	if len(logOffsets) == 0 || len(logOffsets) > MaxPageItems {
		return all, fault.Invalid("the request names %d messages; name 1 to %d by their log offsets", len(logOffsets), MaxPageItems)
	} else if err := c.store.WriteError(); err != nil && !fault.NoSpace(err) { // such records may pass the disk guard
		return all, writeError(err)
	}
	var last record.Span
	var stalled error
	attempt := func(logOffset int64) (string, error) {
		if stalled != nil {
			return "", stalled
		}
		ctx, cancel := context.WithTimeout(ctx, submitTimeout)
		defer cancel()
		r, err := c.Lookup(ctx, from, logOffset)
		if err != nil {
			return "", err
		}
		topic, span, err := act(ctx, r)
		if err == nil {
			last = span
		} else if ctx.Err() != nil {
			stalled = fmt.Errorf("it was not tried, because an earlier one has failed: %w", err)
		}
		return topic, err
	}
	for _, logOffset := range logOffsets {
		outcome := MessageOutcome{LogOffset: logOffset}
		if topic, err := attempt(logOffset); err != nil {
			outcome.Problem = err.Error()
			all.Failed++
		} else {
			outcome.Done, outcome.Topic = true, topic
			all.Done++
		}
		all.Outcomes = append(all.Outcomes, outcome)
	}
	if all.Done == 0 {
		return all, nil
	}
	c.config.Logger.Info(done, "count", all.Done, "by", from.String())
	// The store's own timeouts bound this.
	if unsafe := acknowledge(context.WithoutCancel(ctx), last); unsafe != nil {
		for i := range all.Outcomes {
			if all.Outcomes[i].Done {
				all.Outcomes[i].Problem = "a crash could still undo it: " + unsafe.Error()
			}
		}
	}
	return all, nil
}
