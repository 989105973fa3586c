package mqadmin

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/silo/silo/interop/rocketmq"
	"github.com/silo/silo/interop/siloserve"
)

// scenario is played against a server of its own, which has these flags and settings.
type scenario struct {
	name     string
	play     func(console)
	flags    []string
	settings map[string]string
}

func TestMqadmin(t *testing.T) {
	for _, v := range rocketmq.ServerVersions() {
		t.Run(string(v), func(t *testing.T) {
			t.Parallel()
			j := startJVM(t, v)
			// All at once, whatever -parallel says: most of their time is the clients' own waits.
			var running sync.WaitGroup
			defer running.Wait()
			scenarios := []scenario{
				{"Broker", broker, nil, nil},
				{"Topics", topics, nil, nil},
				{"Messages", messages, nil, nil},
				{"Groups", groups, nil, nil},
				{"ResetOnline", resetOnline, nil, nil},
				{"ACL", accounts, []string{"--acl", writeAccounts(t)}, nil},
			}
			if v == rocketmq.ServerV5 {
				scenarios = append(scenarios,
					scenario{"EverySubcommand", everySubcommand, nil, tableSettings()},
					scenario{"Settings", settings, []string{"--topic", "jobs:2:priority"}, nil},
					scenario{"Leases", leases, nil, nil})
			}
			for _, s := range scenarios {
				play := func(t *testing.T) {
					dir, settings := t.TempDir(), map[string]string{"messageDelayLevel": "1s 2m 3h"}
					maps.Copy(settings, s.settings)
					server, err := siloserve.Start(t.Context(), siloserve.Config{Dir: dir, Settings: settings, Flags: s.flags, Log: t.Output()})
					must(t, err)
					defer server.Kill()
					c := console{T: t, jvm: j, server: server, dir: dir}
					defer c.call("close")
					s.play(c)
				}
				running.Go(func() { t.Run(s.name, play) })
			}
		})
	}
}

// restart kills the server, so that only what is on disk remains.
func (c console) restart() {
	c.server.Kill()
	next, err := c.server.Again(c.Context())
	must(c.T, err)
	*c.server = *next
}

// orders is five messages: a0, a1 and a2 in queue 0, and b0 and b1 in queue 1.
type orders struct {
	sent
	between int64 // a time after a0 and b0, and before the rest
}

// fill makes the topic orders, and returns the ids of a1.
func (c console) fill() (o orders) {
	c.want("updateTopic -c DefaultCluster -t orders -r 2 -w 2", "create topic to "+c.server.BrokerAddr+" success.")
	c.send("0", "new", "order-1", "a0")
	c.send("1", "new", "order-2", "b0")
	o.between = time.Now().UnixMilli() + 1
	time.Sleep(2 * time.Millisecond)
	o.sent = c.send("0", "paid", "order-1", "a1")
	c.send("0", "new", "order-3", "a2")
	c.send("1", "new", "order-4", "b1")
	return o
}

// progress is the lines of consumerProgress for a group at those offsets in orders.
func progress(first, second int) []string {
	return []string{
		fmt.Sprintf("orders broker-a 0 3 %d %d ~", first, 3-first),
		fmt.Sprintf("orders broker-a 1 2 %d %d ~", second, 2-second),
		fmt.Sprintf("~Diff Total: %d", 5-first-second),
	}
}

// awaitCaughtUp has a consumer commit, which by itself it would first do after 10 seconds.
func (c console) awaitCaughtUp(group string) {
	c.Helper()
	c.until(group+" has committed all", func() bool {
		c.call("commit", group)
		_, found := missing(c.mqadmin("consumerProgress -g "+group), progress(3, 2))
		return !found
	})
}

func broker(c console) {
	addr := c.server.BrokerAddr
	c.fill()
	c.want("clusterList", "DefaultCluster broker-a 0 "+addr+" V5_3_3 #(0,0ms) #(0,0ms~) ~")
	c.want("clusterList -m", "DefaultCluster broker-a 0 0 5 0")
	_, port, _ := strings.Cut(addr, ":")
	for _, target := range []string{"-b " + addr, "-c DefaultCluster"} {
		c.want("brokerStatus "+target, "~msgPutTotalTodayNow : 5", "~commitLogMinOffset : 0", "~brokerActive : true", "~putMessageFailedTimes : 0")
		c.want("getBrokerConfig "+target, "brokerName = broker-a", "listenPort = "+port, "messageDelayLevel = 1s 2m 3h", "flushDiskType = ASYNC_FLUSH")
	}
	c.refused("updateBrokerConfig -b "+addr+" -k flushDiskType -v SYNC_FLUSH", "flushDiskType")
}

func topics(c console) {
	addr, today := c.server.BrokerAddr, time.Now().UTC().Format("2006-")
	o := c.fill()
	c.want("topicList", "orders", "TBW102")
	c.want("topicList -c", "DefaultCluster orders")
	c.want("topicStatus -t orders", "broker-a 0 0 3 "+today+"~", "broker-a 1 0 2 "+today+"~")
	c.refused("topicStatus -t absent", "CODE: 17")
	c.refused("updateTopic -b "+addr+" -t SCHEDULE_TOPIC_XXXX", "CODE: ~SCHEDULE_TOPIC_XXXX")
	c.refused("updateTopic -b "+addr+" -t wide -r 10001 -w 1", "from 0 to 10000 queues")

	c.want("updateTopic -b "+addr+" -t orders -r 3 -w 4 -p 4", "create topic to "+addr+" success.")
	c.want("updateTopic -c DefaultCluster -t ledger -r 2 -w 2 -o true", "set cluster orderConf. isOrder=true, orderConf=[broker-a:2~")
	if c.v5() {
		c.want("updateTopic -b "+addr+" -t fifo -a +message.type=FIFO", "create topic to "+addr+" success.")
		c.refused("updateTopic -b "+addr+" -t compact -a +cleanup.policy=COMPACTION", "Silo does not support topics with cleanup.policy")
	}
	c.restart()
	c.want("topicRoute -t orders", `~"`+addr+`"~`, `"perm":4,`, `"readQueueNums":3,`, `"writeQueueNums":4`)
	c.want("updateOrderConf -m get -t ledger", "get orderConf success. topic=[ledger], orderConf=[broker-a:2]")
	c.want("updateOrderConf -m delete -t ledger", "delete orderConf success. topic=[ledger]")
	c.refused("updateOrderConf -m get -t ledger", "CODE: 22")

	c.want("deleteTopic -c DefaultCluster -t orders", "delete topic [orders] from cluster [DefaultCluster] success.", "delete topic [orders] from NameServer success.")
	c.refused("topicRoute -t orders", "CODE: 17")
	c.restart()
	c.lacks(c.want("topicList", "ledger"), "orders")
	c.want("updateTopic -b "+addr+" -t orders -r 1 -w 1", "create topic to "+addr+" success.")
	c.want("topicStatus -t orders", "broker-a 0 0 0")
	c.lacks(c.mqadmin("queryMsgByKey -t orders -k order-1"), o.uniqueKey)
}

func messages(c console) {
	o := c.fill()
	byID := "queryMsgById -i " + o.offsetID
	if c.v5() {
		byID += " -t orders"
	}
	a1 := []string{"Topic: orders", "Tags: [paid]", "Keys: [order-1]", "Queue ID: 0", "Queue Offset: 1", "Store Host: " + c.server.BrokerAddr}
	for _, command := range []string{byID, "queryMsgByUniqueKey -t orders -i " + o.uniqueKey, "queryMsgByOffset -t orders -b broker-a -i 0 -o 1"} {
		_, path, _ := strings.Cut(c.want(command, a1...), "Message Body Path: ")
		path, _, _ = strings.Cut(path, "\n")
		if body, err := os.ReadFile(path); string(body) != "a1" {
			c.Errorf("%s saved the body %q: %v", command, body, err)
		}
		_ = os.Remove(path) // the tool puts it under /tmp
	}
	if printed := c.want("queryMsgByKey -t orders -k order-1", "~ 0 0~", o.uniqueKey+" 0 1~"); strings.Count(printed, "\n") != 2 {
		c.Error("the key order-1 must give a heading and two messages")
	}
	c.refused("queryMsgByKey -t orders -k order-9", "no message")

	all, some := c.consume("all", "*", "CLUSTERING"), c.consume("some", "new", "CLUSTERING")
	c.awaitBodies("all", "a0", "a1", "a2", "b0", "b1")
	c.awaitBodies("some", "a0", "a2", "b0", "b1")
	c.awaitCaughtUp("all")
	c.awaitCaughtUp("some")
	c.want(byID, "~consumerGroup=all, trackType=CONSUMED,~", "~consumerGroup=some, trackType=CONSUMED_BUT_FILTERED,~")
	c.want("consumerConnection -g some", "~"+some+" 127.0.0.1:# JAVA V"+strings.ReplaceAll(string(c.version), ".", "_"),
		"~orders ~new", "ConsumeType: CONSUME_PASSIVELY", "MessageModel: CLUSTERING")
	host, _, _ := strings.Cut(all, "@")
	c.want("consumerProgress -g all -s true", "orders broker-a 0 3 3 "+host+" 0 ~", "orders broker-a 1 2 2 "+host+" 0 ~")
	c.want("consumerProgress", "all 1 V~ PUSH CLUSTERING # 0", "some 1 V~ PUSH CLUSTERING # 0")
	c.want("consumerStatus -g all -i "+all, "~Consumer Properties~", "~orders broker-a 0 3")
	c.want("topicList -c", "DefaultCluster orders all", "DefaultCluster orders some")

	c.want(byID+" -g all -d "+all, "~consumeResult=CR_SUCCESS~")
	c.awaitBodies("all", "a0", "a1", "a2", "b0", "b1", "a1")
	c.call("stop", "all")
	c.call("stop", "some")
	c.want(byID, "~consumerGroup=all, trackType=NOT_ONLINE,~")
	c.refused("consumerConnection -g all", "CODE: 206")
}

func groups(c console) {
	addr, o := c.server.BrokerAddr, c.fill()
	c.refused("resetOffsetByTime -g billing -t orders -s now", "no group billing")
	c.want("updateSubGroup -c DefaultCluster -g billing -r 7 -s false", "create subscription group to "+addr+" success.")
	c.restart()
	c.want("getConsumerConfig -g billing", "retryMaxTimes = 7", "consumeEnable = false")
	c.want("updateSubGroup -b "+addr+" -g billing -s true", "create subscription group to "+addr+" success.")
	c.consume("billing", "*", "CLUSTERING")
	c.awaitBodies("billing", "a0", "a1", "a2", "b0", "b1")
	c.awaitCaughtUp("billing")
	c.call("stop", "billing")

	reset := "resetOffsetByTime -g billing -t orders "
	c.want(reset+"-s 0", "broker-a 0 0", "broker-a 1 0")
	c.want("consumerProgress -g billing", progress(0, 0)...)
	c.want("consumerProgress", "billing 0 OFFLINE # 5")
	c.want(reset+"-s now -f false", "broker-a 0 0", "broker-a 1 0")
	c.want(reset+"-s now", "broker-a 0 3", "broker-a 1 2")
	if c.v5() {
		c.want(reset + "-s 0 -b " + addr + " -q 0 -o 2")
		c.refused(reset+"-s 0 -b "+addr+" -q 0 -o 9", "whose next message gets offset 3")
		c.want("consumerProgress -g billing -t orders", progress(2, 2)...)
	}
	c.want(reset+fmt.Sprint("-s ", o.between), "broker-a 0 1", "broker-a 1 1")
	c.restart()
	c.want("consumerProgress -g billing", progress(1, 1)...)
	c.consume("billing", "*", "CLUSTERING")
	c.awaitBodies("billing", "a1", "a2", "b1")
	c.awaitCaughtUp("billing")
	c.call("stop", "billing")

	c.want("deleteSubGroup -b "+addr+" -g billing", "delete subscription group [billing] from broker ["+addr+"] success.")
	c.refused(reset+"-s 0", "no group billing")
	c.want("consumerProgress -g billing", progress(3, 2)...)
	c.want("deleteSubGroup -c DefaultCluster -g billing -r true", "delete subscription group [billing] from broker ["+addr+"] in cluster [DefaultCluster] success.")
	c.restart()
	c.lacks(c.want("topicList -c", "DefaultCluster orders"), "billing")
}

func resetOnline(c console) {
	o := c.fill()
	had := []string{"a0", "a1", "a2", "b0", "b1"}
	c.consume("shared", "*", "CLUSTERING")
	c.awaitBodies("shared", had...)
	c.want(fmt.Sprint("resetOffsetByTime -g shared -t orders -s ", o.between), "broker-a 0 1", "broker-a 1 1")
	// A broadcasting consumer starts at the end. That of 4.9 does not save a reset, and so loses it.
	if c.v5() {
		id := c.consume("each", "*", "BROADCASTING")
		c.await("consumerStatus -g each -i "+id, "orders broker-a 0 ProcessQueueInfo~", "orders broker-a 1 ProcessQueueInfo~")
		c.want("resetOffsetByTime -g each -t orders -s 0", "broker-a 0 0", "broker-a 1 0")
		c.awaitBodies("each", had...)
		c.call("stop", "each")
	}
	c.awaitBodies("shared", append(had, "a1", "a2", "b1")...)
	c.awaitCaughtUp("shared")
	c.call("stop", "shared")
}

func writeAccounts(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "plain_acl.yml")
	must(t, os.WriteFile(path, []byte(`accounts:
- {accessKey: operator, secretKey: operator-secret, admin: true, defaultTopicPerm: PUB|SUB, defaultGroupPerm: SUB}
- {accessKey: analyst, secretKey: analyst-secret, defaultTopicPerm: DENY, defaultGroupPerm: DENY, topicPerms: [orders=SUB]}
`), 0o600))
	return path
}

func accounts(c console) {
	addr := c.server.BrokerAddr
	c.refused("updateTopic -b "+addr+" -t unsigned", "CODE: 16")
	c.signAs("operator", "wrong-secret")
	c.refused("updateTopic -b "+addr+" -t unsigned", "CODE: 16")

	c.signAs("operator", "operator-secret")
	o := c.fill()
	c.want("clusterList -m", "DefaultCluster broker-a 0 0 5 0")
	c.want("getBrokerConfig -b "+addr, "aclEnable = true")
	c.want("updateTopic -c DefaultCluster -t ledger -r 1 -w 1 -o true", "set cluster orderConf. isOrder=true~")
	c.want("updateSubGroup -c DefaultCluster -g audit", "create subscription group to "+addr+" success.")
	c.want("resetOffsetByTime -g audit -t orders -s now", "broker-a 0 3", "broker-a 1 2")

	c.signAs("analyst", "analyst-secret")
	c.want("topicStatus -t orders", "broker-a 0 0 3 ~")
	c.want("queryMsgByKey -t orders -k order-1", o.uniqueKey+" 0 1~")
	for _, command := range []string{
		"topicStatus -t ledger", "deleteTopic -c DefaultCluster -t orders", "deleteSubGroup -b " + addr + " -g audit",
		"resetOffsetByTime -g audit -t orders -s 0", "getBrokerConfig -b " + addr, "updateOrderConf -m delete -t ledger",
	} {
		c.refused(command, "CODE: 16")
	}

	c.signAs("operator", "operator-secret")
	c.want("resetOffsetByTime -g audit -t orders -s now -f false", "broker-a 0 3", "broker-a 1 2")
	c.want("deleteSubGroup -c DefaultCluster -g audit -r true", "delete subscription group [audit] ~ success.")
	c.want("deleteTopic -c DefaultCluster -t ledger", "delete topic [ledger] from NameServer success.")
	printed := c.want("topicList", "orders")
	c.lacks(printed, "ledger")
	c.lacks(printed, "unsigned")
}
