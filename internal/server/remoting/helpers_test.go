package remoting

import (
	"fmt"
	"math"
	"testing"

	"go.uber.org/goleak"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/test/wiretest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var orders = st.Orders

// served is a core behind this front end.
type served struct {
	*coretest.Broker
	t      *testing.T
	server *wire.Server
	addr   string
}

func serve(t *testing.T, setup coretest.Setup) *served {
	t.Helper()
	b := coretest.Start(t, setup)
	server := NewBroker(b.Core, wire.Config{})
	return &served{b, t, server, wiretest.Serve(t, server)}
}

// dial signs as the account of an access key, if the broker has it.
func (s *served) dial(key string) *wiretest.Client {
	s.t.Helper()
	c := wiretest.Dial(s.t, s.addr)
	c.Account = s.Caller(key).Account
	return c
}

// connect returns a client of a new broker with these further lines of broker.conf.
func connect(t *testing.T, conf ...string) *wiretest.Client {
	t.Helper()
	return serve(t, coretest.Setup{Conf: conf}).dial("")
}

// heartbeatRequest subscribes the group g to the tag red of orders, with version 5.
func heartbeatRequest(id string) wire.Command {
	return wiretest.Request(wire.Heartbeat, fmt.Sprintf(
		`{"clientID":%q,"consumerDataSet":[{"groupName":"g","subscriptionDataSet":[{"topic":"orders","subString":"red","subVersion":5}]}]}`, id))
}

func lockRequest(code wire.Code, id string) wire.Command {
	return wiretest.Request(code, fmt.Sprintf(`{"consumerGroup":"g","clientId":%q,"mqSet":[
		{"brokerName":"broker-a","queueId":9,"topic":"orders"},{"brokerName":"broker-a","queueId":3,"topic":"orders"}]}`, id))
}

func batchRequest(items ...item) wire.Command {
	return wiretest.Request(wire.SendBatch, string(encodeBatch(items...)), "b", orders.Topic, "e", orders.ID, "f", 0, "g", 1, "h", 0)
}

func sendHalf(c *wiretest.Client, body string) wiretest.Frame {
	return c.MustSend(orders, body, "TRAN_MSG", "true", "PGROUP", "p", "UNIQ_KEY", "id-"+body)
}

// anyRequest returns a well-formed request of any code. Unless further fields replace
// them, it is about the group g, the topic orders and the message at log offset 0.
func anyRequest(code wire.Code, fields ...any) wire.Command {
	c := wiretest.Request(code, "", append([]any{
		"topic", orders.Topic, "b", orders.Topic, "queueId", 0, "e", 0, "sysFlag", wiretest.Subscribes, "f", 0, "flag", 0, "h", 0, "bornTimestamp", 1, "g", 1,
		"group", "g", "consumerGroup", "g", "producerGroup", "p", "groupName", "unused", "clientId", "c", "recallHandle", "h",
		"offset", 0, "commitLogOffset", 0, "tranStateTableOffset", 0, "commitOrRollback", record.TransactionCommit, "delayLevel", -1,
		"invisibleTime", 60_000, "extraInfo", "0 0 0 0 0 broker-a 0 0", "statsName", "TOPIC_PUT_NUMS", "statsKey", orders.Topic,
		"index", 0, "count", 1, "compareGroup", "g", "srcGroup", "g", "destGroup", "clone", "msgId", "7F00000100002A9F0000000000000000",
		"queueOffset", 0, "commitOffset", 0, "maxMsgNums", 32, "timestamp", 0, "key", "k", "maxNum", 32, "beginTimestamp", 0, "endTimestamp", int64(math.MaxInt64),
	}, fields...)...)
	switch code {
	case wire.Heartbeat:
		c.Body = heartbeatRequest("c").Body
	case wire.LockQueues, wire.UnlockQueues:
		c.Body = lockRequest(code, "c").Body
	case wire.QueryAssignment, wire.SetRequestMode:
		c.Body = []byte(`{"topic":"orders","consumerGroup":"g","clientId":"c"}`)
	case wire.CreateUser, wire.UpdateUser, wire.DeleteUser, wire.GetUser, wire.CreateACL, wire.UpdateACL, wire.DeleteACL, wire.GetACL:
		c = wiretest.Request(code, "{}", "username", "u", "subject", "User:u")
	case wire.Operation:
		c.Fields = append(c.Fields, wire.Text(OperationField, "overview"))
	case wire.BatchAck:
		c.Body = []byte(`{"acks":[{"c":"g","t":"orders","b":"AQ=="}]}`)
	case wire.SendBatch:
		c.Body = encodeBatch(item{Body: "m"})
	}
	return c
}
