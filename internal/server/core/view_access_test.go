package core_test

import (
	"errors"
	"slices"

	"github.com/silo/silo/internal/server/core"
	st "github.com/silo/silo/internal/test/storetest"
)

// listed is for a list, which leaves out what it would have to refuse.
func listed[T any](page core.Page[T], err error, is func(T) bool) error {
	if err == nil && !slices.ContainsFunc(page.Items, is) {
		return core.ErrDenied
	}
	return err
}

// pastTheGuard is for a method of controller mode, which the test's broker refuses once it has checked the caller's rights.
func pastTheGuard(err error) error {
	if errors.Is(err, core.ErrNoController) {
		return nil
	}
	return err
}

// guardedViews is guardedMethods for an operator's views and edits.
var guardedViews = map[string]guarded{
	"Overview":     {needsAdmin, func(c *client, _ subject) error { return errorOf(c, c.Overview, core.OverviewRequest{}) }},
	"Failover":     {needsAdmin, func(c *client, _ subject) error { return pastTheGuard(st.ErrorOf(c.Failover(c.from))) }},
	"ShowFailover": {needsAdmin, func(c *client, _ subject) error { return pastTheGuard(errorOf(c, c.ShowFailover, struct{}{})) }},
	"SwitchMaster": {needsAdmin, func(c *client, _ subject) error { return pastTheGuard(errorOf(c, c.SwitchMaster, core.Switch{})) }},
	"ListTopics": {needsTopic, func(c *client, s subject) error {
		page, err := c.ListTopics(c.t.Context(), c.from, core.TopicListing{})
		return listed(page, err, func(t core.TopicRow) bool { return t.Name == s.queue.Topic })
	}},
	"ListGroups": {needsGroup, func(c *client, s subject) error {
		page, err := c.ListGroups(c.t.Context(), c.from, core.GroupListing{})
		return listed(page, err, func(g core.GroupRow) bool { return g.Name == s.group })
	}},
	"ListLag": {needsTopic | needsGroup, func(c *client, s subject) error {
		page, err := c.ListLag(c.t.Context(), c.from, core.LagListing{})
		return listed(page, err, func(l core.LagRow) bool { return l.Group == s.group && l.Topic == s.queue.Topic })
	}},
	"ShowTopic": {needsTopic, func(c *client, s subject) error { return errorOf(c, c.ShowTopic, core.TopicName{Topic: s.queue.Topic}) }},
	"ListQueues": {needsTopic, func(c *client, s subject) error {
		return errorOf(c, c.ListQueues, core.QueueListing{Topic: s.queue.Topic})
	}},
	"ShowGroup":   {needsGroup, func(c *client, s subject) error { return errorOf(c, c.ShowGroup, core.GroupName{Group: s.group}) }},
	"ListMembers": {needsGroup, func(c *client, s subject) error { return errorOf(c, c.ListMembers, core.MemberListing{Group: s.group}) }},
	"ListOffsets": {needsTopic | needsGroup, func(c *client, s subject) error {
		return errorOf(c, c.ListOffsets, core.OffsetListing{Group: s.group, Topic: s.queue.Topic})
	}},

	"CreateTopic": {needsAdmin, func(c *client, _ subject) error { return errorOf(c, c.CreateTopic, core.TopicChange{Topic: "created"}) }},
	"EditTopic": {needsAdmin, func(c *client, s subject) error {
		return errorOf(c, c.EditTopic, core.TopicChange{Topic: s.queue.Topic})
	}},
	"RemoveTopic": {needsAdmin, func(c *client, _ subject) error {
		st.Must(c.t, c.as("root").updateTopic("removed", 1))
		return errorOf(c, c.RemoveTopic, core.TopicName{Topic: "removed"})
	}},
	"CreateGroup": {needsAdmin, func(c *client, _ subject) error { return errorOf(c, c.CreateGroup, core.GroupChange{Group: "created"}) }},
	"EditGroup":   {needsAdmin, func(c *client, s subject) error { return errorOf(c, c.EditGroup, core.GroupChange{Group: s.group}) }},
	"RemoveGroup": {needsAdmin, func(c *client, _ subject) error {
		st.Must(c.t, c.as("root").createGroup("removed"))
		return errorOf(c, c.RemoveGroup, core.GroupName{Group: "removed"})
	}},
	"MoveOffsets": {needsAdmin, func(c *client, s subject) error {
		return errorOf(c, c.MoveOffsets, core.Move{Group: s.group, Topic: s.queue.Topic, To: core.ToStart, DryRun: true})
	}},
}
