package cluster

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/server/remoting/wire"
)

// Requests go to one server by its address, where a client would choose by the routes.

const group = "readers"

// ask takes the request's fields as names and values in turn.
func ask(t *testing.T, addr string, code wire.Code, body string, fields ...any) *wire.Command {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	client := wire.NewServer(wire.Config{Logger: slog.New(slog.DiscardHandler)})
	defer client.Close()
	peer, err := client.Dial(ctx, addr, nil)
	must(t, err)
	request := wire.Command{Code: code, Body: []byte(body)}
	for pair := range slices.Chunk(fields, 2) {
		request.Fields = append(request.Fields, wire.Text(fmt.Sprint(pair[0]), fmt.Sprint(pair[1])))
	}
	answer, err := peer.Ask(ctx, request)
	must(t, err)
	return answer
}

func (n *node) do(code wire.Code, body string, fields ...any) *wire.Command {
	n.Helper()
	answer := ask(n.T, n.addr, code, body, fields...)
	must(n.T, answer.Err())
	return answer
}

func (n *node) table(code wire.Code, name string) *jsonfile.Object {
	n.Helper()
	document, err := jsonfile.Parse(n.do(code, "").Body)
	must(n.T, err)
	return document.Object(name)
}

func (n *node) number(text string) int64 {
	n.Helper()
	value, err := strconv.ParseInt(text, 10, 64)
	must(n.T, err)
	return value
}

func (n *node) status(key string) int64 {
	n.Helper()
	// RocketMQ fails at this until it has sampled its rates.
	await(n.T, "the broker's status", func() bool { return ask(n.T, n.addr, wire.BrokerStatus, "").Err() == nil })
	text, _ := n.table(wire.BrokerStatus, "table").String(key)
	return n.number(text)
}

func (n *node) logEnd() int64 { return n.status("commitLogMaxOffset") }

func (n *node) queueEnd(topic string) int64 {
	n.Helper()
	return n.number(n.do(wire.MaxOffset, "", "topic", topic, "queueId", 0).Fields.Get("offset"))
}

func (n *node) makeTopic(topic string, queues int) {
	n.Helper()
	n.do(wire.UpdateTopic, "", "topic", topic, "defaultTopic", "TBW102", "readQueueNums", queues, "writeQueueNums", queues,
		"perm", 6, "topicFilterType", "SINGLE_TAG", "topicSysFlag", 0, "order", false)
}

// queues returns how many a topic has, or 0 if there is no such topic.
func (n *node) queues(topic string) int64 {
	count, _ := n.table(wire.AllTopics, "topicConfigTable").Object(topic).Int("readQueueNums")
	return count
}

// send puts a message in queue 0. Its body is the label and up to 2 KiB more, so that segments fill.
func (n *node) send(topic, label string, properties ...string) wire.Code {
	n.Helper()
	return n.sendBody(topic, label, label+strings.Repeat(" ", 2000+len(label)), properties...).Code
}

func (n *node) sendBody(topic, label, body string, properties ...string) *wire.Command {
	n.Helper()
	text := "KEYS\x01" + label + "\x02"
	for _, property := range properties {
		text += strings.Replace(property, "=", "\x01", 1) + "\x02"
	}
	return ask(n.T, n.addr, wire.Send, body, "producerGroup", "senders", "topic", topic, "queueId", 0,
		"defaultTopic", "TBW102", "defaultTopicQueueNums", 1, "sysFlag", 0, "flag", 0, "bornTimestamp", 1, "properties", text)
}

// sendMany does not wait for a replica. It returns the labels.
func (n *node) sendMany(topic, prefix string, count int, properties ...string) (labels []string) {
	n.Helper()
	for i := range count {
		labels = append(labels, fmt.Sprint(prefix, "-", i))
		equal(n.T, "the status of a send", n.send(topic, labels[i], append(properties, "WAIT=false")...), wire.Success)
	}
	return labels
}

// serves checks the labels in queue 0 from an offset to its end.
func (n *node) serves(topic string, from int, want []string) {
	n.Helper()
	end := int64(from + len(want))
	await(n.T, fmt.Sprint(topic, " to end at ", end), func() bool { return n.queueEnd(topic) == end })
	equal(n.T, "the messages of "+topic, n.labels(topic, from, len(want)), want)
}

// labels returns at least count labels of queue 0, which must be there.
func (n *node) labels(topic string, from, count int) (got []string) {
	n.Helper()
	for len(got) < count {
		answer := n.do(wire.Pull, "", "consumerGroup", group, "topic", topic, "queueId", 0, "queueOffset", from+len(got), "maxMsgNums", 32,
			"sysFlag", 4, "commitOffset", 0, "suspendTimeoutMillis", 0, "subscription", "*", "subVersion", 0, "expressionType", "TAG")
		for _, m := range primitive.DecodeMessage(answer.Body) {
			got = append(got, strings.TrimSpace(string(m.Body)))
		}
	}
	return got
}

// awaitRoute waits until a name server has just these brokers for a topic, in any role.
func awaitRoute(t *testing.T, nameServer, topic string, nodes ...*node) {
	t.Helper()
	await(t, fmt.Sprint("a route to ", len(nodes), " brokers"), func() bool {
		route := string(ask(t, nameServer, wire.Route, "", "topic", topic).Body)
		return strings.Count(route, `"127.0.0.1:`) == len(nodes) &&
			!slices.ContainsFunc(nodes, func(n *node) bool { return !strings.Contains(route, n.addr) })
	})
}
