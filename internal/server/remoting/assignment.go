package remoting

import (
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/members"
)

// maxSmallBodyBytes bounds a body that holds a few names, and is kept after its handler has returned.
const maxSmallBodyBytes = 16 << 10

// decodeSmall is decode for such a body.
func decodeSmall(c call, v any) error {
	if len(c.Body) > maxSmallBodyBytes {
		return fault.Invalid("the body of request %d has %d bytes, and the limit is %d", c.Code, len(c.Body), maxSmallBodyBytes)
	}
	_, err := decode(c.Request, v)
	return err
}

func queryAssignment(c call) (reply, error) {
	var body struct {
		Topic    string `json:"topic"`
		Group    string `json:"consumerGroup"`
		ClientID string `json:"clientId"`
		Strategy string `json:"strategyName"`
		Model    string `json:"messageModel" enum:"BROADCASTING,CLUSTERING,LITE_SELECTIVE"`
	}
	if err := decodeSmall(c, &body); err != nil {
		return reply{}, err
	}
	request := core.Assign{
		GroupTopic: core.GroupTopic{Group: body.Group, Topic: body.Topic},
		ClientID:   body.ClientID, Strategy: body.Strategy, Broadcasts: members.Consumer{Model: body.Model}.Broadcasts(),
	}
	// The core may have to ask a name server, and only then reserves memory.
	return c.Throttle(func() (reply, error) {
		assigned, err := c.core.Assign(c.Context(), c.from, request)
		if err != nil || !assigned.Known {
			return jsonReply(object{}), err
		}
		list := make([]object, len(assigned.Queues))
		for i, q := range assigned.Queues {
			list[i] = object{"messageQueue": messageQueue{q.Broker, q.ID, request.Topic}, "mode": assigned.Mode.Name()}
		}
		return jsonReply(object{"messageQueueAssignments": list}), nil
	})
}

func setRequestMode(c call) (reply, error) {
	var entry core.ModeEntry
	if err := decodeSmall(c, &entry); err != nil {
		return reply{}, err
	}
	return c.Throttle(func() (reply, error) { return reply{}, c.core.SetRequestMode(c.from, entry) })
}
