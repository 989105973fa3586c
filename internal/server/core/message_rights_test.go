package core_test

import (
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/core"
)

// refusal turns the outcome of an action on one message into an error.
func refusal(all core.MessageOutcomes, err error) error {
	if err == nil && all.Failed > 0 {
		return fault.New(core.ErrDenied, "%s", all.Outcomes[0].Problem)
	}
	return err
}

// guardedMessages is the part of guardedMethods for the operations on messages.
var guardedMessages = map[string]guarded{
	"Search": {needsTopic, func(c *client, s subject) error {
		return errorOf(c, c.Search, core.SearchRequest{Topic: s.queue.Topic})
	}},
	"ShowMessage": {needsTopic, func(c *client, s subject) error {
		return errorOf(c, c.ShowMessage, core.MessageName{LogOffset: &s.half.LogOffset})
	}},
	"SendMessage": {needsTopic, func(c *client, s subject) error {
		return errorOf(c, c.SendMessage, core.NewMessage{Topic: s.queue.Topic, Body: "m"})
	}},
	"ListTimers": {needsTopic, func(c *client, s subject) error {
		return errorOf(c, c.ListTimers, core.TimersRequest{Topic: s.queue.Topic})
	}},
	"RecallTimers": {needsTopic, func(c *client, s subject) error {
		timed := c.as("root").send(inAnHour(s.queue, "m"))
		return refusal(c.RecallTimers(c.t.Context(), c.from, core.RecallRequest{LogOffsets: []int64{timed.LogOffset}}))
	}},
	"MayRecallTimers": {needsTopic, func(c *client, s subject) error { return c.MayRecallTimers(c.from, s.queue.Topic) }},
	"MayResend":       {needsGroup, func(c *client, s subject) error { return c.MayResend(c.from, s.group) }},
	"TimerCounts": {needsAdmin, func(c *client, _ subject) error {
		_, err := c.TimerCounts(c.t.Context(), c.from)
		return err
	}},
	"ListTransactions": {needsTopic, func(c *client, s subject) error {
		return errorOf(c, c.ListTransactions, core.TransactionsRequest{Topic: s.queue.Topic})
	}},
	"ListDeadLetters": {needsGroup, func(c *client, s subject) error {
		return errorOf(c, c.ListDeadLetters, core.DeadLettersRequest{Group: s.group})
	}},
	"ResendDeadLetters": {needsGroup, func(c *client, s subject) error {
		return errorOf(c, c.ResendDeadLetters, core.ResendRequest{Group: s.group, LogOffsets: []int64{0}})
	}},
}
