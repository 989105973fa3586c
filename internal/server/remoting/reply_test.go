package remoting

import (
	"strings"
	"sync"
	"testing"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/test/wiretest"
)

var (
	replies           = silo.Queue{Topic: "DefaultCluster_REPLY_TOPIC"}
	replyProperties   = wiretest.Properties("TAGS", "red", "REPLY_TO_CLIENT", "asker", "CORRELATION_ID", "7")
	producerHeartbeat = wiretest.Request(wire.Heartbeat, `{"clientID":"asker","producerDataSet":[{"groupName":"p"}]}`)
)

func replyRequest(body string) wire.Command {
	request := wiretest.Send(replies, body, "producerGroup", "responders", "defaultTopic", record.TemplateTopic, "sysFlag", 1, "flag", 5, "properties", replyProperties)
	request.Code = wire.SendReply
	return request
}

func TestAReplyIsPushedWithItsFields(t *testing.T) {
	s := serve(t, coretest.Setup{})
	requester, responder := s.dial(""), s.dial("")
	responder.Ask(replyRequest("early")).Want(wire.SystemError, `"asker"`)
	requester.Ask(producerHeartbeat).WantSuccess()
	short := wiretest.Request(wire.SendReplyShort, "answer",
		"a", "responders", "b", replies.Topic, "c", record.TemplateTopic, "d", 4, "e", -1, "f", 1, "g", 1, "h", 5, "i", replyProperties)
	for i, request := range []wire.Command{replyRequest("answer"), short} {
		responder.Ask(request).WantSuccess().WantField("queueId", 0).WantField("queueOffset", i+1).LogOffset()
		pushed := requester.Await(wire.PushReply).WantText("answer")
		for name, want := range map[string]any{
			"producerGroup": "responders", "topic": replies.Topic, "defaultTopic": record.TemplateTopic, "defaultTopicQueueNums": 4,
			"queueId": 0, "sysFlag": 1, "flag": 5, "bornTimestamp": 1, "storeHost": "127.0.0.1:10911",
			"properties": replyProperties + wiretest.Properties("PUSH_REPLY_TIME", pushed.Fields.Get("storeTimestamp")),
		} {
			pushed.WantField(name, want)
		}
		stored := requester.Ask(wiretest.Pull(replies, i+1)).WantBodies("answer").Records()[0]
		pushed.WantField("bornHost", stored.BornHost())
		st.WantEqual(t, "the stored PUSH_REPLY_TIME", stored.Properties().Get("PUSH_REPLY_TIME"), nil)
	}
}

func TestAClientCanReplyToItself(t *testing.T) {
	c := connect(t, "storeReplyMessageEnable=false")
	c.Ask(producerHeartbeat).WantSuccess()
	c.Ask(replyRequest("answer")).WantSuccess().WantField("msgId", 0).WantField("queueOffset", 0)
	c.Await(wire.PushReply).WantText("answer")
}

func TestARequestersRefusalReachesTheResponder(t *testing.T) {
	s := serve(t, coretest.Setup{})
	refusing := wire.NewServer(wire.Config{})
	defer refusing.Close()
	requester, err := refusing.Dial(t.Context(), s.addr, nil)
	st.Must(t, err)
	st.Must(t, st.ErrorOf(requester.Ask(t.Context(), producerHeartbeat)))
	s.dial("").Ask(replyRequest("answer")).Want(wire.SystemError, "answered with code 3")
}

func TestABurstOfLargeRepliesArrives(t *testing.T) {
	s := serve(t, coretest.Setup{Conf: []string{"storeReplyMessageEnable=false"}})
	s.dial("").Ask(producerHeartbeat).WantSuccess()
	body := strings.Repeat("x", 900<<10)
	answers := make([]wiretest.Frame, 10)
	var replying sync.WaitGroup
	for i := range answers {
		responder := s.dial("")
		replying.Go(func() { answers[i] = responder.Ask(replyRequest(body)) })
	}
	replying.Wait()
	for _, answer := range answers {
		answer.WantSuccess()
	}
}
