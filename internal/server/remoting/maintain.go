package remoting

import (
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/core"
)

// This file has the changes that only RocketMQ's tools ask for.

func deleteExpiredLog(c call) (reply, error) { return reply{}, c.core.ExpireNow(c.Context(), c.from) }

func sweep(c call) (reply, error) { return reply{}, c.core.Sweep(c.Context(), c.from) }

func cloneOffsets(c call) (reply, error) {
	clone := core.Clone{Source: c.Text("srcGroup"), Destination: c.Text("destGroup"), Topic: c.Fields.Get("topic"), Offline: c.Bool("offline")}
	if err := c.Invalid(); err != nil {
		return reply{}, err
	}
	return reply{}, c.core.CloneOffsets(c.Context(), c.from, clone)
}

func groupForbidden(c call) (reply, error) {
	of := c.groupAndTopic("group")
	if err := c.Invalid(); err != nil {
		return reply{}, err
	}
	var set *bool
	if c.Fields.Get("readable") != "" {
		set = new(c.Bool("readable"))
	}
	readable, err := c.core.Readable(c.from, of, set)
	return jsonReply(object{"group": of.Group, "topic": of.Topic, "readable": readable}), err
}

func resumeTransaction(c call, id string) (reply, error) {
	_, offset, err := record.ParseID(id)
	if err != nil {
		return reply{}, err
	}
	pending, err := c.core.ResumeTransaction(c.Context(), c.from, offset)
	if err != nil {
		return reply{}, err
	}
	return reply{}, pending.Wait()
}
