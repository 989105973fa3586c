package remoting

import (
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/catalog"
)

func groupConfig(c call, name string) (reply, error) {
	entry, err := c.core.Group(c.from, name)
	if err != nil {
		return reply{}, err
	}
	return reply{Body: entry.Compact()}, nil
}

func allGroups(c call) (reply, error) {
	table, err := c.admin.Groups()
	return reply{Body: table}, err
}

func updateGroup(c call) (reply, error) {
	if len(c.Body) > 16<<10 {
		return reply{}, fault.Invalid("a group's settings can take 16 KiB at most")
	}
	g := catalog.NewGroup("")
	whole, err := decode(c.Request, &g)
	if err != nil {
		return reply{}, err
	}
	return reply{}, c.admin.UpdateGroup(g, whole)
}

func deleteGroup(c call, name string) (reply, error) {
	return reply{}, c.admin.DeleteGroup(c.Context(), name, c.Bool("removeOffset") || c.Bool("cleanOffset"))
}

func consumeStats(c call, name string) (reply, error) {
	queues, rate, err := c.core.GroupStats(c.Context(), c.from, name, c.Fields.Get("topic"))
	table := map[queueKey]object{}
	for _, q := range queues {
		table[keyOf(c.core.Config().Name, q.Queue)] = object{"brokerOffset": q.Max, "consumerOffset": q.Consumed, "pullOffset": q.Consumed, "lastTimestamp": q.LastMillis}
	}
	return jsonReply(object{"consumeTps": rate, "offsetTable": table}), err
}

func allRequestModes(c call) (reply, error) {
	body, err := c.admin.RequestModes()
	return reply{Body: body}, err
}
