package mqadmin

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/test/wiretest"
	"github.com/silo/silo/interop/rocketmq"
	"github.com/silo/silo/interop/siloserve"
)

// This file has the scenarios for what only RocketMQ 5's mqadmin knows.

func (c console) writeFile(text string) string {
	path := filepath.Join(c.TempDir(), "list.json")
	must(c.T, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func settings(c console) {
	at := " -b " + c.server.BrokerAddr
	const created = "create ~ to 127.0.0.1:# success."
	c.want("updateTopic -t ledger -a +message.type=FIFO"+at, created)
	c.refused("updateTopic -t ledger -a +message.type=ORDERED"+at, "give NORMAL, FIFO")
	c.refused("updateTopic -t ledger -a +message.type=LITE"+at, "does not support lite topics")
	c.want("updateTopic -t plain -a +message.type=NORMAL"+at, created)
	c.want("updateTopic -t plain -a=-message.type"+at, created)
	c.want("updateTopicList -f "+c.writeFile(`[{"topicName":"reminders","attributes":{"+message.type":"DELAY"}}]`)+at, "~success~")

	c.want(`updateSubGroup -g strict -o true --attributes +priority.factor=30 -p {"type":"CUSTOMIZED","customizedRetryPolicy":{"next":[100,2000]}}`+at, created)
	c.refused("updateSubGroup -g strict --attributes +priority.factor=101"+at, "from 0 to 100")
	c.refused("updateSubGroup -g strict --attributes +lite.bind.topic=ledger"+at, "does not support lite topics")
	c.want("updateSubGroupList -f "+c.writeFile(
		`[{"groupName":"patient","groupRetryPolicy":{"type":"EXPONENTIAL","exponentialRetryPolicy":{"initial":50,"multiplier":3}}}]`)+at, "~success~")
	c.want("setConsumeMode -t ledger -g strict -m POP -q 2"+at, "set consume mode to ~ success.")

	wantSettings := func(brokerAddr string) {
		c.Helper()
		c.want("getConsumerConfig -g strict", "consumeMessageOrderly = true", "~type=CUSTOMIZED~next=[100, 2000]~", "attributes = {priority.factor=30}")
		c.want("getConsumerConfig -g patient", "consumeMessageOrderly = false", "~type=EXPONENTIAL~initial=50, max=7200000, multiplier=3~")
		broker := wiretest.Dial(c.T, brokerAddr)
		broker.Ask(wiretest.Request(wire.AllRequestModes, "")).WantText(`{"ledger":{"strict":{"consumerGroup":"strict","mode":"POP","popShareQueueNum":2,"topic":"ledger"}}}`)
		for topic, attributes := range map[string]string{
			"jobs": `{"message.type":"PRIORITY"}`, "ledger": `{"message.type":"FIFO"}`, "reminders": `{"message.type":"DELAY"}`, "plain": `{}`,
		} {
			body := string(broker.Ask(wiretest.Request(wire.TopicConfig, "", "topic", topic)).WantSuccess().Body)
			if _, found := missing(body, []string{`~"attributes":` + attributes + "~"}); found {
				c.Errorf("the topic %s is %s, want the attributes %s", topic, body, attributes)
			}
		}
	}
	c.restart()
	wantSettings(c.server.BrokerAddr)

	// RocketMQ takes the directory, and registers with the name server of an empty Silo.
	must(c.T, c.server.Stop())
	names, err := siloserve.Start(c.Context(), siloserve.Config{Dir: c.TempDir(), Settings: map[string]string{"brokerName": "empty", "brokerClusterName": "other"}, Log: c.Output()})
	must(c.T, err)
	defer names.Kill()
	peer, err := rocketmq.StartBroker(c.Context(), c.dir, rocketmq.Config{Version: c.version, Settings: rocketmq.Settings{"namesrvAddr": names.NamesrvAddr}})
	must(c.T, err)
	defer peer.Kill()
	c.server = names
	wantSettings(peer.Addr)
}

func leases(c console) {
	c.fill()
	consumer := wiretest.Dial(c.T, c.server.BrokerAddr)
	ask := func(code wire.Code, fields ...any) wiretest.Frame {
		c.Helper()
		return consumer.Ask(wiretest.Request(code, "", append(fields, "consumerGroup", "workers", "topic", "orders", "queueId", 0)...)).WantSuccess()
	}
	const hour = 3_600_000
	popTime := ask(wire.Pop, "maxMsgNums", 32, "invisibleTime", hour, "initMode", 0).WantBodies("a0", "a1", "a2").Fields.Get("popTime")
	receipt := func(offset int) []any {
		return []any{"offset", offset, "extraInfo", fmt.Sprintf("0 %s %d 0 0 broker-a 0 %d", popTime, hour, offset)}
	}
	const command = "consumerProgress -g workers -t orders"
	c.want(command, "orders broker-a 0 3 0 3 3 ~", "orders broker-a 1 2 0 2 0 ~", "Consume Diff Total: 5", "Consume Inflight Total: 3")

	// The first message is stuck, and the second is done.
	ask(wire.Ack, receipt(1)...)
	c.want(command, "orders broker-a 0 3 1 2 2 ~", "Consume Diff Total: 4", "Consume Inflight Total: 2")

	// The third fails, and moves to the retry topic.
	ask(wire.ChangeInvisible, append(receipt(2), "invisibleTime", 1)...)
	c.await(command, "orders broker-a 0 3 2 1 1 ~", "%RETRY%workers_orders broker-a 0 1 0 1 0 ~", "Consume Diff Total: 4", "Consume Inflight Total: 1")
}
