package remoting

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/store/timerlog"
)

func recall(c call) (reply, error) {
	topic, handle := c.Text("topic"), c.Text("recallHandle")
	if err := c.Invalid(); err != nil {
		return reply{}, err
	}
	uniqueKey, err := c.core.Recall(c.Context(), c.from, topic, handle)
	return reply{Fields: wire.Fields{wire.Text("msgId", uniqueKey), wire.Text("MSG_REGION", c.core.Live().Region)}}, err
}

// checkpointBytes is the size of a timer checkpoint with its data version, which Silo leaves at zero.
const checkpointBytes = 56

func timerCheckpoint(c call) (reply, error) {
	checkpoint, err := c.core.TimerCheckpoint(c.Context(), c.from)
	if err != nil {
		return reply{}, err
	}
	body := make([]byte, checkpointBytes)
	_, err = binary.Encode(body, binary.BigEndian, checkpoint)
	return reply{Body: body}, err
}

// DecodeTimerCheckpoint reads the response to [wire.TimerCheckpoint].
func DecodeTimerCheckpoint(body []byte) (c timerlog.Checkpoint, err error) {
	if _, err := binary.Decode(body, binary.BigEndian, &c); err != nil {
		return timerlog.Checkpoint{}, fmt.Errorf("the timer checkpoint has only %d bytes", len(body))
	}
	return c, nil
}

// timerMetrics counts the waiting timers by topic. A RocketMQ replica asks for that, and only shows it.
func timerMetrics(c call) (reply, error) {
	counts, err := c.core.TimerCounts(c.Context(), c.from)
	table, now := object{}, time.Now().UnixMilli()
	for topic, count := range counts {
		table[topic] = object{"count": count, "timeStamp": now}
	}
	return jsonReply(object{"timingCount": table, "dataVersion": catalog.DataVersion{}}), err
}
