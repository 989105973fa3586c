package pop

import (
	"encoding/json"
	"errors"
	"strings"

	"github.com/silo/silo/internal/record"
)

// The tags of the records in a revive queue.
const (
	tagPop      = "ck"
	tagAck      = "ack"
	tagBatchAck = "bAck"
	// tagEnd is Silo's. All that comes before it in its queue has been taken over. A replica
	// learns that from the log, and RocketMQ ignores the record.
	tagEnd = "SILO_TAKEN_OVER"
)

// maxPerPop is how many messages RocketMQ's bit set of a pop has room for.
const maxPerPop = 32

// body is the JSON of a pop, or of its acknowledgement.
type body struct {
	Topic   string `json:"t"`
	Group   string `json:"c"`
	Queue   int    `json:"q"`
	Start   int64  `json:"so"`
	PopTime int64  `json:"pt"`

	// Only in a pop.
	Count     int     `json:"n"`
	Distances []int64 `json:"d"`  // of the messages from Start; if there are none, they follow each other
	Acked     int32   `json:"bm"` // a bit for each message
	Invisible int64   `json:"it"`
	Suspended bool    `json:"sp"` // the pop does not count as an attempt

	// Only in an acknowledgement, or in a batch of them.
	Offset  int64   `json:"ao"`
	Offsets []int64 `json:"aol"`
}

func tagOf(r record.Record) string { return string(r.Properties().Get(record.PropertyTags)) }

func isPop(r record.Record) bool { return tagOf(r) == tagPop }

func isAck(r record.Record) bool { return tagOf(r) == tagAck || tagOf(r) == tagBatchAck }

// parse returns the body of a pop or an acknowledgement. Its Offsets are those of the
// messages that the pop leaves outstanding, or that are acknowledged.
func parse(r record.Record) (b body, err error) {
	if err := json.Unmarshal(r.Body(), &b); err != nil {
		return b, err
	} else if !record.StorableTopic(b.Topic) || record.ValidateGroup(b.Group) != nil {
		return b, errors.New("it does not name a topic and a group")
	}
	switch tagOf(r) {
	case tagAck:
		b.Offsets = []int64{b.Offset}
	case tagPop:
		if b.Count < 0 || b.Count > maxPerPop || len(b.Distances) > 0 && len(b.Distances) < b.Count {
			return b, errors.New("its number of messages is wrong")
		}
		b.Offsets = nil
		for i := range b.Count {
			distance := int64(i)
			if len(b.Distances) > 0 {
				distance = b.Distances[i]
			}
			if b.Acked>>i&1 == 0 {
				b.Offsets = append(b.Offsets, b.Start+distance)
			}
		}
	}
	return b, nil
}

// sourceTopic returns the topic that a group has asked for, when it was given a message of topic.
func sourceTopic(group, topic string) string {
	for _, separator := range []string{"_", "+"} {
		if source, found := strings.CutPrefix(topic, record.RetryPrefix+group+separator); found {
			return source
		}
	}
	return topic
}

// groupOfRetriesV2 returns the group of a retry topic that RocketMQ has named under enableRetryTopicV2.
func groupOfRetriesV2(topic string) (group string, found bool) {
	names, isRetry := strings.CutPrefix(topic, record.RetryPrefix)
	group, _, found = strings.Cut(names, "+")
	return group, found && isRetry
}
