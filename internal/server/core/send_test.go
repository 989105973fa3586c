package core_test

import (
	"strings"
	"testing"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/core"
	st "github.com/silo/silo/internal/test/storetest"
)

func TestABatchIsStoredWholeOrNotAtAll(t *testing.T) {
	c := start(t)
	st.WantError(t, st.ErrorOf(c.trySend(batchOf(orders, message(orders, "a"), delayed(message(orders, "b"))))), core.ErrIllegalMessage, "one by one")
	st.Must(t, st.ErrorOf(c.trySend(batchOf(orders, tagged("a", "red"), message(orders, "b")))))
	c.pull(pullOf("g", orders, 0)).wantBodies("a", "b")
	c.pull(filtered(pullOf("g", orders, 0), "red")).wantBodies("a")
}

func TestASendCreatesItsTopicOnlyIfThatIsEnabled(t *testing.T) {
	first := func() core.Send {
		return core.Send{Message: message(record.Queue{Topic: "fresh", ID: 1}, "m"), Template: record.TemplateTopic, TemplateQueues: 2}
	}
	c := start(t, "autoCreateTopicEnable=false")
	st.WantError(t, st.ErrorOf(c.trySend(first())), core.ErrNoTopic, "create it first")
	c = start(t)
	st.Must(t, st.ErrorOf(c.trySend(first())))
	st.WantEqual(t, "queues", c.readQueues("fresh"), 2)
}

func TestARefusedSendNamesItsCause(t *testing.T) {
	c := start(t, "rejectTransactionMessage=true")
	st.WantError(t, c.sendError(half(message(orders, "m"))), core.ErrDenied, "rejectTransactionMessage")
	st.WantError(t, c.sendError(message(record.Queue{Topic: orders.Topic, ID: 4}, "m")), fault.ErrInvalid, "no queue 4")
	st.WantEqual(t, "stored messages", c.Store.Stats().Messages, 0)
}

func TestOfTheSystemTopicsOnlyThoseForTracesCanBeSentTo(t *testing.T) {
	c := start(t, "traceTopicEnable=true", "msgTraceTopicName=traces")
	send := func(topic string) error {
		return st.ErrorOf(c.trySend(creating(core.Send{Message: message(record.Queue{Topic: topic}, "m")})))
	}
	for _, topic := range []string{"RMQ_SYS_TRACE_TOPIC_app", "rmq_sys_TRACE_DATA_east", "traces"} {
		st.Must(t, send(topic))
	}
	for _, topic := range []string{record.ScheduleTopic, record.HalfTopic, record.OpTopic, "rmq_sys_REVIVE_LOG_c"} {
		st.WantError(t, send(topic), core.ErrDenied, "the broker's own")
	}
}

func TestAMessageGetsTheBrokersPropertiesAndNoneOfItsBatch(t *testing.T) {
	c := start(t, "regionId=east", "traceOn=false")
	c.send(message(orders, "single", "UNIQ_KEY", "a"))
	batch := batchOf(orders, message(orders, "plain", "UNIQ_KEY", "b"), keyed(message(orders, "keyed", "UNIQ_KEY", "c"), "k"))
	batch.Message = keyed(message(orders, "", "UNIQ_KEY", "batch", "colour", "red"), "k")
	batch.Message.Tag = "red"
	st.Must(t, st.ErrorOf(c.trySend(batch)))

	var got []string
	readable := strings.NewReplacer("\x01", "=", "\x02", " ")
	for _, r := range c.pull(pullOf("g", orders, 0)).wantBodies("single", "plain", "keyed").records {
		got = append(got, readable.Replace(string(r.Properties()[:len(r.Properties())-record.SealSize])))
	}
	const common = "CLUSTER=DefaultCluster MSG_REGION=east TRACE_ON=false "
	st.WantEqual(t, "properties", got, []string{common + "UNIQ_KEY=a ", common + "UNIQ_KEY=b ", "KEYS=k " + common + "UNIQ_KEY=c "})
}

func TestAProducerCantChooseWhereADelayedMessageGoes(t *testing.T) {
	c := start(t)
	for _, name := range append([]string{"other"}, unsafeNames(t.TempDir())...) {
		m := message(orders, "m", record.PropertyRealTopic, strings.Trim(name, "\x00"), record.PropertyRealQueue, "0")
		held, err := c.Lookup(t.Context(), c.from, c.send(delayed(m)).LogOffset)
		st.Must(t, err)
		st.WantEqual(t, "the destination", string(held.Properties().Get(record.PropertyRealTopic)), orders.Topic)
	}
}
