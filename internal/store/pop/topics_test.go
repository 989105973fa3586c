package pop_test

import (
	"testing"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/jsonfile"
	st "github.com/silo/silo/internal/test/storetest"
)

const topicsFile = "config/topics.json"

// fail leaves a retry that waits, so that its topic has no queue yet, and a dead letter.
func (r rig) fail() {
	r.Fill(st.Orders, 2)
	for _, attempts := range []int{1, 2} {
		for job, err := range r.Receive(r.T.Context(), group, st.Orders.Topic, &silo.ReceiveOptions{Lease: time.Minute, MaxAttempts: attempts}) {
			st.Must(r.T, err)
			st.Must(r.T, job.Retry(r.T.Context(), time.Hour))
			break
		}
	}
}

func (r rig) wantTopics(wantCounter int64, wantQueues map[string]int64) {
	r.T.Helper()
	document, err := jsonfile.Parse([]byte(r.ReadFile(topicsFile)))
	st.Must(r.T, err)
	table, queues := document.Object("topicConfigTable"), map[string]int64{}
	for _, topic := range table.Keys() {
		queues[topic], _ = table.Object(topic).Int("readQueueNums")
	}
	counter, _ := document.Object("dataVersion").Int("counter")
	st.WantEqual(r.T, "the topics and their queues", queues, wantQueues)
	st.WantEqual(r.T, "the version", counter, wantCounter)
}

func TestABrokersTopicsGainOnlyThoseOfLeases(t *testing.T) {
	for name, stop := range map[string]func(rig){
		"close": func(r rig) { r.Stop() },
		"recover": func(r rig) {
			st.Must(r.T, r.Flush(r.T.Context()))
			r.CutPower()
			st.Must(r.T, st.ErrorOf(silo.Recover(r.NewProcess(), st.RigDir, nil)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, func(r rig) {
				r.WriteFile(topicsFile, `{"dataVersion":{"counter":7},"topicConfigTable":{"TBW102":{"readQueueNums":8},"orders":{"readQueueNums":0}}}`)
				r.takeOver()
				r.Fill(silo.Queue{Topic: "unlisted"}, 1)
				r.fail()
				stop(r)
				want := map[string]int64{"TBW102": 8, "orders": 0, retries.Topic: 1, "%DLQ%workers": 1}
				r.wantTopics(8, want)
				r.Open()
				r.Stop()
				r.wantTopics(8, want)
			})
		})
	}
}

func TestALibrarysDirectoryListsAllTopicsOnceItHasRetries(t *testing.T) {
	inRig(t, func(r rig) {
		r.takeOver()
		r.Fill(st.Orders, 1)
		st.WantEqual(r.T, "received", len(r.receive(time.Second)), 1)
		r.Stop()
		st.WantEqual(r.T, "the files", r.List("config"), []string{"consumerOffset.json"})

		r.Open()
		r.fail()
		r.Stop()
		r.wantTopics(1, map[string]int64{"orders": 1, retries.Topic: 1, "%DLQ%workers": 1})
		r.Open()
		r.Fill(silo.Queue{Topic: "orders", ID: 2}, 1)
		r.Stop()
		r.wantTopics(2, map[string]int64{"orders": 3, retries.Topic: 1, "%DLQ%workers": 1})
		r.Open()
		st.Must(r.T, r.DeleteTopic(r.T.Context(), "orders"))
		r.Stop()
		r.wantTopics(3, map[string]int64{retries.Topic: 1, "%DLQ%workers": 1})
	})
}
