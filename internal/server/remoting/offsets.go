package remoting

import (
	"strconv"

	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/store/offsets"
)

// FromReplicaField is Silo's own field, and marks a commit that a replica passes on.
const FromReplicaField = "siloFromReplica"

func queryOffset(c call) (reply, error) {
	at := c.groupQueue()
	if err := c.Invalid(); err != nil {
		return reply{}, err
	}
	next, err := c.core.Offset(c.Context(), c.from, at, c.Fields.Get("setZeroIfNotFound") != "false")
	return number("offset", next), err
}

func updateOffset(c call) (reply, error) {
	commit := core.Commit{Next: c.Int64("commitOffset"), GroupQueue: c.groupQueue(), FromReplica: c.Bool(FromReplicaField)}
	if err := c.Invalid(); err != nil {
		return reply{}, err
	}
	return reply{}, c.core.Commit(c.Context(), c.from, commit)
}

func resetOffsets(c call) (reply, error) {
	reset := core.Reset{
		Group: c.Text("group"), Millis: c.Int64("timestamp"), Force: c.Bool("isForce"),
		QueueID: c.IntOr("queueId", -1), Offset: c.Int64Or("offset", -1), Topic: c.Text("topic"),
	}
	if err := c.Invalid(); err != nil {
		return reply{}, err
	}
	targets, err := c.core.ResetOffsets(c.Context(), c.from, reset)
	return reply{Body: resetBody("JAVA", c.core.Config().Name, targets)}, err
}

// resetBody encodes new offsets. The C++ client can't read queues as keys, and takes a list.
func resetBody(language, brokerName string, targets map[record.Queue]int64) []byte {
	if language == "CPP" {
		var list []object
		for q, next := range targets {
			list = append(list, object{"brokerName": brokerName, "topic": q.Topic, "queueId": q.ID, "offset": next})
		}
		return jsonfile.From(object{"offsetTable": list}).Compact()
	}
	table := map[queueKey]int64{}
	for q, next := range targets {
		table[keyOf(brokerName, q)] = next
	}
	return Encode(object{"offsetTable": table})
}

func allOffsets(c call) (reply, error) {
	positions, err := c.core.Offsets(c.Context(), c.from)
	document := new(jsonfile.Object)
	table := document.Child(offsets.Table)
	for _, p := range positions {
		table.Child(offsets.Key(p.Queue.Topic, p.Group)).SetIndex(p.Queue.ID, p.Next)
	}
	document.Set("dataVersion", jsonfile.From(catalog.DataVersion{}))
	return reply{Body: document.Compact()}, err
}

func allDelayOffsets(c call) (reply, error) {
	levels, err := c.core.DelayOffsets(c.from)
	table := map[string]int64{}
	for i, next := range levels {
		table[strconv.Itoa(i+1)] = next
	}
	return jsonReply(object{offsets.Table: table, "dataVersion": catalog.DataVersion{}}), err
}
