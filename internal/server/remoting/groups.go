package remoting

import (
	"cmp"
	"strings"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/core"
)

func groupConfig(c call, name string) (reply, error) {
	entry, err := c.core.Group(c.from, name)
	if err != nil {
		return reply{}, err
	}
	return reply{Body: entry.Compact()}, nil
}

func allGroups(c call) (reply, error) {
	table, err := c.core.Groups(c.from)
	return reply{Body: table}, err
}

// maxGroupBytes bounds one group's settings.
const maxGroupBytes = 16 << 10

var errLargeGroup = fault.Invalid("a group's settings can take 16 KiB at most")

func updateGroup(c call) (reply, error) {
	if len(c.Body) > maxGroupBytes {
		return reply{}, errLargeGroup
	}
	g := catalog.NewGroup("")
	whole, err := decode(c.Request, &g)
	if err != nil {
		return reply{}, err
	}
	return reply{}, c.core.UpdateGroup(c.from, g, whole)
}

func updateGroups(c call) (reply, error) {
	var body struct {
		Groups []catalog.Group `json:"groupConfigList"`
	}
	whole, err := decode(c.Request, &body)
	if err != nil {
		return reply{}, err
	}
	var updates []core.GroupUpdate
	// Decode each one again, so that the members that it lacks get their defaults.
	for _, item := range whole.Objects("groupConfigList") {
		if len(item.Compact()) > maxGroupBytes {
			return reply{}, errLargeGroup
		}
		g := catalog.NewGroup("")
		if err := item.Decode(&g); err != nil {
			return reply{}, err
		}
		updates = append(updates, core.GroupUpdate{Group: g, Others: item})
	}
	if len(updates) == 0 {
		return reply{}, fault.Invalid("the body's groupConfigList has no group")
	}
	return reply{}, c.core.UpdateGroups(c.from, updates...)
}

func deleteGroup(c call, name string) (reply, error) {
	return reply{}, c.core.DeleteGroup(c.Context(), c.from, name, c.Bool("removeOffset") || c.Bool("cleanOffset"))
}

func consumeStats(c call, name string) (reply, error) {
	queues, rate, err := c.core.GroupStats(c.Context(), c.from, name, strings.Split(cmp.Or(c.Fields.Get("topicList"), c.Fields.Get("topic")), ";")...)
	return jsonReply(c.consumeStatsBody(queues, rate)), err
}

func (c call) consumeStatsBody(queues []core.QueueStats, rate float64) object {
	table := map[queueKey]object{}
	for _, q := range queues {
		table[keyOf(c.core.Config().Name, q.Queue)] = object{"brokerOffset": q.Max, "consumerOffset": q.Consumed, "pullOffset": q.Delivered, "lastTimestamp": q.LastMillis}
	}
	return object{"consumeTps": rate, "offsetTable": table}
}

func allRequestModes(c call) (reply, error) {
	body, err := c.core.RequestModes(c.from)
	return reply{Body: body}, err
}
