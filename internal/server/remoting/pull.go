package remoting

import (
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/members"
	"github.com/silo/silo/internal/server/namesrv"
	"github.com/silo/silo/internal/server/remoting/wire"
)

// The bits of a pull's sysFlag.
const (
	pullCommits = 1 << iota
	pullMayPark
	pullSubscribes
)

// pullReplies has the code of each status, and the remark that RocketMQ gives with it.
var pullReplies = [...]reply{
	core.PullFound:        {Code: wire.Success, Remark: "FOUND"},
	core.PullAtEnd:        {Code: wire.PullNotFound, Remark: "OFFSET_OVERFLOW_ONE"},
	core.PullNoMatch:      {Code: wire.PullRetryImmediately, Remark: "NO_MATCHED_MESSAGE"},
	core.PullNoMatchAtEnd: {Code: wire.PullNotFound, Remark: "NO_MATCHED_MESSAGE"},
	core.PullReset:        {Code: wire.PullOffsetMoved, Remark: "OFFSET_RESET"},
	core.PullBeforeStart:  {Code: wire.PullOffsetMoved, Remark: "OFFSET_TOO_SMALL"},
	core.PullBeyondEnd:    {Code: wire.PullOffsetMoved, Remark: "OFFSET_OVERFLOW_BADLY"},
	// At PullOffsetMoved, a push consumer would drop the messages that it has pulled, and commit their offsets.
	core.PullNotOnReplica: {Code: wire.PullRetryImmediately, Remark: "OFFSET_OVERFLOW_BADLY"},
}

func (c call) groupQueue() core.GroupQueue {
	return core.GroupQueue{Group: c.Text("consumerGroup"), Queue: c.queue()}
}

func pull(c call) (reply, error) {
	flags := c.Int("sysFlag")
	request := core.Pull{
		GroupQueue: c.groupQueue(), From: c.Int64("queueOffset"), MaxCount: c.Int("maxMsgNums"), MaxBytes: c.IntOr("maxMsgBytes", 0),
		Commits: flags&pullCommits != 0, Commit: c.Int64Or("commitOffset", -1),
		MayPark: flags&pullMayPark != 0, HasFilter: flags&pullSubscribes != 0,
	}
	if request.MayPark {
		request.ParkMillis = c.Int64Or("suspendTimeoutMillis", 0)
	}
	if request.HasFilter {
		request.Filter = members.Subscription{Type: c.Fields.Get("expressionType"), Expression: c.Fields.Get("subscription")}
	} else {
		request.Filter.Version = c.Int64Or("subVersion", 0)
	}
	if err := c.Invalid(); err != nil {
		return reply{}, err
	}
	puller, err := c.core.Pull(c.Context(), c.from, request)
	if err != nil {
		return reply{}, err
	}
	r := c.Request
	return r.Throttle(func() (reply, error) { return pullReply(r, puller) })
}

func pullReply(r *wire.Request, puller *core.Puller) (reply, error) {
	var body []byte
	pulled, err := puller.Read(r.Context(), func(records []record.Record) { body = encodeRecords(r, records) })
	answer := pullReplies[pulled.Status]
	switch {
	case pulled.Status == core.PullFound:
		answer.Body = body
	case pulled.Range.Max == 0 && (pulled.Status == core.PullAtEnd || pulled.Status == core.PullBeyondEnd):
		answer.Remark = "NO_MESSAGE_IN_QUEUE"
	}
	answer.Fields = wire.Fields{
		wire.Int("nextBeginOffset", pulled.Next), wire.Int("minOffset", pulled.Range.Min), wire.Int("maxOffset", pulled.Range.Max),
		wire.Int("suggestWhichBrokerId", namesrv.MasterID),
	}
	return answer, err
}
