package console

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"testing"

	"github.com/silo/silo/broker"
	"github.com/silo/silo/internal/server/remoting/wire"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/test/wiretest"
)

func TestLookingChangesNoOffsetAndNoCounter(t *testing.T) {
	r := start(t, func(_ *testing.T, config *broker.Config) { config.HTTP = "127.0.0.1:0" })
	s := r.fillShop()
	c := r.dial()
	counters := regexp.MustCompile(`(?m)^silo_\w*(put|get|lease|message|lag)\w*(_total|_count|_messages)\b.*$`)
	state := func() map[string]any {
		stats := r.store.Stats()
		positions, err := r.store.Positions(t.Context())
		st.Must(t, err)
		response, err := http.Get("http://" + r.broker.HTTPAddr() + "/metrics")
		st.Must(t, err)
		defer func() { _ = response.Body.Close() }()
		metrics, err := io.ReadAll(response.Body)
		st.Must(t, err)
		all := map[string]any{
			"log": stats.Appended, "positions": positions, "metrics": counters.FindAllString(string(metrics), -1),
			"traffic": fmt.Sprint(stats.Puts, stats.Gets, stats.PutsByTopic, stats.GetsByTopic, stats.GetsByGroup),
		}
		for name, code := range map[string]wire.Code{"topics": wire.AllTopics, "groups": wire.AllGroups} {
			all[name] = string(c.Ask(wiretest.Request(code, "")).WantSuccess().Body)
		}
		return all
	}
	before := state()
	if len(before["metrics"].([]string)) == 0 {
		t.Fatal("the pattern matches no metric")
	}

	for _, path := range everyPage(s) {
		st.WantEqual(t, "the status of "+path, r.open(path), http.StatusOK)
	}
	for _, path := range []string{"/messages?topic=emails", "/timers", "/dead-letters?group=mailer"} {
		r.open(path)
		r.download("Export")
		r.follow("css:" + scanRows + " a")
		r.download("Download")
	}
	r.open("/dead-letters?group=mailer")
	r.follow("Resend all") // and no confirmation
	r.open("/messages?topic=emails&tail=true")
	r.waitFor("a step of the tail", `() => performance.getEntriesByType("resource").some(e => e.initiatorType === "fetch")`)
	st.WantEqual(t, "the broker's state", state(), before)
}
