package interop

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/interop/rocketmq"
)

// A javaBroker is RocketMQ 5's broker, for tests that need its requests as well as its store.
type javaBroker struct {
	*rocketmq.Broker
	t *testing.T
}

func startJavaBroker(t *testing.T, dir string, settings rocketmq.Settings) javaBroker {
	t.Helper()
	broker, err := rocketmq.StartBroker(t.Context(), dir, smallFiles(rocketmq.ServerV5, settings))
	must(t, err)
	t.Cleanup(broker.Kill)
	return javaBroker{broker, t}
}

// ask takes the request's fields as names and values in turn.
func (b javaBroker) ask(code wire.Code, body string, fields ...any) *wire.Command {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.t.Context(), time.Minute)
	defer cancel()
	client := wire.NewServer(wire.Config{Logger: slog.New(slog.DiscardHandler)})
	defer client.Close()
	peer, err := client.Dial(ctx, b.Addr, nil)
	must(b.t, err)
	request := wire.Command{Code: code, Body: []byte(body)}
	for pair := range slices.Chunk(fields, 2) {
		request.Fields = append(request.Fields, wire.Text(fmt.Sprint(pair[0]), fmt.Sprint(pair[1])))
	}
	answer, err := peer.Ask(ctx, request)
	must(b.t, err)
	return answer
}

func (b javaBroker) do(code wire.Code, body string, fields ...any) *wire.Command {
	b.t.Helper()
	answer := b.ask(code, body, fields...)
	must(b.t, answer.Err())
	return answer
}

// makeTopic makes a topic with one queue.
func (b javaBroker) makeTopic(topic string) {
	b.t.Helper()
	b.do(wire.UpdateTopic, "", "topic", topic, "defaultTopic", "TBW102", "readQueueNums", 1, "writeQueueNums", 1,
		"perm", 6, "topicFilterType", "SINGLE_TAG", "topicSysFlag", 0, "order", false)
}

// read returns the messages of a topic's first queue.
func (b javaBroker) read(topic string) []rocketmq.Message {
	b.t.Helper()
	messages, err := b.Read(topic, 0, "")
	must(b.t, err)
	return messages
}
