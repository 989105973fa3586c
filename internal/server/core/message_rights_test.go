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
		_, err := c.Search(c.t.Context(), c.from, core.SearchRequest{Topic: s.queue.Topic})
		return err
	}},
	"ShowMessage": {needsTopic, func(c *client, s subject) error {
		_, err := c.ShowMessage(c.t.Context(), c.from, core.MessageName{LogOffset: &s.half.LogOffset})
		return err
	}},
	"SendMessage": {needsTopic, func(c *client, s subject) error {
		_, err := c.SendMessage(c.t.Context(), c.from, core.NewMessage{Topic: s.queue.Topic, Body: "m"})
		return err
	}},
	"ListTimers": {needsTopic, func(c *client, s subject) error {
		_, err := c.ListTimers(c.t.Context(), c.from, core.TimersRequest{Topic: s.queue.Topic})
		return err
	}},
	"RecallTimers": {needsTopic, func(c *client, s subject) error {
		timed := c.as("root").send(inAnHour(s.queue, "m"))
		return refusal(c.RecallTimers(c.t.Context(), c.from, core.RecallRequest{LogOffsets: []int64{timed.LogOffset}}))
	}},
	"TimerCounts": {needsAdmin, func(c *client, _ subject) error {
		_, err := c.TimerCounts(c.t.Context(), c.from)
		return err
	}},
	"ListTransactions": {needsTopic, func(c *client, s subject) error {
		_, err := c.ListTransactions(c.t.Context(), c.from, core.TransactionsRequest{Topic: s.queue.Topic})
		return err
	}},
	"ListDeadLetters": {needsGroup, func(c *client, s subject) error {
		_, err := c.ListDeadLetters(c.t.Context(), c.from, core.DeadLettersRequest{Group: s.group})
		return err
	}},
	"ResendDeadLetters": {needsGroup, func(c *client, s subject) error {
		_, err := c.ResendDeadLetters(c.t.Context(), c.from, core.ResendRequest{Group: s.group, LogOffsets: []int64{0}})
		return err
	}},
}
