package consumequeue

import "github.com/silo/silo/internal/record"

// StandIn returns the entry for a lost offset of a queue, given that of a neighbour.
//
// Where clients read the queue it is the neighbour's, since with any other they skip
// intact messages. RocketMQ's own readers of timers, delayed messages and half
// messages would deliver that neighbour twice, and stall at a cover. But they pass
// over what they can't decode, so their entry has only the neighbour's last byte.
// It must end where that does: RocketMQ 4 goes on dispatching after the last entry.
func StandIn(q record.Queue, neighbour Entry) Entry {
	if q.Topic == record.TimerTopic || q.Topic == record.ScheduleTopic || q.Topic == record.HalfTopic {
		neighbour.LogOffset, neighbour.Size = neighbour.End()-1, 1
	}
	return neighbour
}
