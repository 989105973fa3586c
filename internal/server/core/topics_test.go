package core_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/core"
	st "github.com/silo/silo/internal/test/storetest"
)

func TestABrokerStartsWithMoreTopicsThanItMayHave(t *testing.T) {
	c := start(t)
	st.Must(t, c.Stop())
	var table strings.Builder
	for i := range catalog.MaxTopics {
		fmt.Fprintf(&table, `"t%d":{},`, i)
	}
	st.WriteFile(t, filepath.Join(c.Setup.Dir, "config", "topics.json"), `{"topicConfigTable":{`+table.String()+`"orders":{}}}`)

	c = c.restart()
	c.send(message(orders, "m"))
	c.wantLogged("which is the limit")
}

func TestMessagesBeyondATopicsQueuesAreLoggedAtTheChangeAndAtAStart(t *testing.T) {
	const warning = `topic=orders queue=3 readQueueNums=2`
	c := start(t)
	c.send(message(record.Queue{Topic: orders.Topic, ID: 3}, "m"))
	st.Must(t, c.updateTopic(orders.Topic, 2))
	c.wantLogged(warning)
	c.restart().wantLogged(warning)
}

func TestTheFirstUseOfATopicCreatesIt(t *testing.T) {
	c := start(t, "defaultTopicQueueNums=3")
	for name, queues := range map[string]int{"fresh": 3, "%DLQ%g": 1} {
		got, err := c.UseTopic(c.from, name)
		st.Must(t, err)
		st.WantEqual(t, "the topic", got, catalog.NewTopic(name, queues))
		st.WantEqual(t, "its queues in routes", c.readQueues(name), queues)
	}
	topics := c.TopicCount()
	for name, want := range map[string]error{
		"%RETRY%g": core.ErrNoTopic, "%DLQ%": core.ErrNoTopic, record.TraceTopic: core.ErrNoTopic, "rmq_sys_x": core.ErrNoTopic,
		"": fault.ErrInvalid, "../x": fault.ErrInvalid, "%LMQ%x": fault.ErrUnsupported,
	} {
		st.WantError(t, st.ErrorOf(c.UseTopic(c.from, name)), want, "")
	}
	st.WantEqual(t, "topics", c.TopicCount(), topics)
}

func TestAFirstUseCreatesNothingWhereThatIsNotAllowed(t *testing.T) {
	for _, test := range []struct {
		c            *client
		topic, group error
	}{
		{start(t, "autoCreateTopicEnable=false", "autoCreateSubscriptionGroup=false"), core.ErrNoTopic, core.ErrNoGroup},
		{start(t, "brokerRole=SLAVE"), core.ErrNoTopic, core.ErrNoGroup},
		{startGuarded(t).as("nobody"), core.ErrDenied, core.ErrDenied},
	} {
		c := test.c
		topics := c.TopicCount()
		st.WantError(t, st.ErrorOf(c.UseTopic(c.from, "fresh")), test.topic, "fresh")
		st.WantError(t, st.ErrorOf(c.UseTopic(c.from, "%DLQ%fresh")), test.topic, "fresh")
		st.WantError(t, st.ErrorOf(c.UseGroup(c.from, "fresh")), test.group, "fresh")
		st.WantEqual(t, "topics", c.TopicCount(), topics)
		st.WantEqual(t, "groups", c.as("root").groupCount(), 0)
	}
}

func TestALongListOfTopicsGoesStraightToTheFile(t *testing.T) {
	c := start(t)
	var topics []catalog.Topic
	for i := range 101 {
		topics = append(topics, catalog.NewTopic(fmt.Sprint("t", i), 2))
	}
	st.Must(t, c.UpdateTopics(c.from, topics...))
	file, err := os.ReadFile(filepath.Join(c.Setup.Dir, "config", "topics.json"))
	st.Must(t, err)
	st.WantEqual(t, "that the file has the last topic", strings.Contains(string(file), `"t100"`), true)
	st.WantEqual(t, "its queues", c.readQueues("t100"), 2)
}
