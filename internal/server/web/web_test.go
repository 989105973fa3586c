package web

import (
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/test/coretest"
	"github.com/silo/silo/internal/test/simfs"
	st "github.com/silo/silo/internal/test/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// serve returns the address of a broker's HTTP front end.
func serve(t *testing.T, b *coretest.Broker, profiles bool) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	st.Must(t, err)
	t.Cleanup(Serve(b.Core, listener, profiles))
	return listener.Addr().String()
}

func wantPage(t *testing.T, addr, path string, status int, texts ...string) string {
	t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: st.Patience}
	answer, err := client.Get("http://" + addr + path)
	st.Must(t, err)
	page, err := io.ReadAll(answer.Body)
	st.Must(t, errors.Join(err, answer.Body.Close()))
	if answer.StatusCode != status {
		t.Fatalf("%s: got %s and %q, want %d", path, answer.Status, page, status)
	}
	for _, text := range texts {
		if !strings.Contains(string(page), text) {
			t.Errorf("%s lacks %q:\n%s", path, text, page)
		}
	}
	return string(page)
}

func TestMetrics(t *testing.T) {
	b := coretest.Start(t, coretest.Setup{})
	b.AddFrontEnd(func() core.RequestCounts { return core.RequestCounts{Connections: 1, Requests: 7, Refusals: 4} })
	for range 3 {
		st.MustPut(t, b.Store, st.KeyedOrder)
	}
	puller, err := b.Pull(t.Context(), b.Caller(""), core.Pull{
		GroupQueue: core.GroupQueue{Group: "g", Queue: record.Queue(st.Orders)}, From: 1, MaxCount: 32, HasFilter: true, Commits: true, Commit: 1,
	})
	st.Must(t, err)
	st.Must(t, st.ErrorOf(puller.Read(t.Context(), func([]record.Record) {})))

	wantPage(t, serve(t, b, false), "/metrics", http.StatusOK,
		"silo_store_writable 1\n", "silo_store_messages 3\n",
		"silo_broker_connections 1\n", "silo_broker_requests_total 7\n", "silo_broker_refusals_total 4\n",
		`silo_group_lag_messages{group="g",topic="orders"} 2`, `silo_topic_put_messages_total{topic="orders"} 3`, `silo_group_got_messages_total{group="g"} 2`,
		`silo_group_lag_seconds{group="g",topic="orders"} `, `silo_store_put_duration_seconds_bucket{le="68.719476736"} 3`,
		"silo_store_get_duration_seconds_count 1\n", `silo_store_sync_duration_seconds_bucket{le="+Inf"} `)
}

func TestMetricsOfTimersAndLeases(t *testing.T) {
	ctx, b := t.Context(), coretest.Start(t, coretest.Setup{})
	addr := serve(t, b, false)
	st.MustPut(t, b.Store, silo.Message{Queue: st.Orders, DeliverAt: time.Now().Add(time.Hour)})
	for range 10 {
		st.MustPut(t, b.Store, st.KeyedOrder)
	}
	lease := func(attempts int) (job silo.Job) {
		for job, err := range b.Store.Receive(ctx, "g", st.Orders.Topic, &silo.ReceiveOptions{Lease: time.Hour, MaxAttempts: attempts}) {
			st.Must(t, err)
			return job
		}
		return job
	}
	lease(2) // holds the group's offset at 0
	st.Must(t, lease(2).Ack(ctx))
	wantPage(t, addr, "/metrics", http.StatusOK, "silo_store_timers 1\n", `silo_group_lag_messages{group="g",topic="orders"} 9`, `silo_group_dead_messages{group="g"} 0`)

	for _, attempts := range []int{2, 2, 1, 1, 1} {
		st.Must(t, lease(attempts).Retry(ctx, time.Hour))
	}
	wantPage(t, addr, "/metrics", http.StatusOK, "silo_store_timers 3\n", `silo_group_lag_messages{group="g",topic="orders"} 4`,
		`silo_group_leased_messages{group="g"} 1`, `silo_group_retrying_messages{group="g"} 2`, `silo_group_dead_messages{group="g"} 3`,
		`silo_group_dead_letters{group="g"} 3`)

	st.Must(t, b.Store.Commit(ctx, "pulls", st.Orders, 1))
	progress, err := b.Progress(ctx)
	st.Must(t, err)
	st.WantEqual(t, "the groups that have counts of jobs", len(progress.Jobs), 1)
}

func TestProfilesAreServedOnlyOnRequest(t *testing.T) {
	b := coretest.Start(t, coretest.Setup{})
	wantPage(t, serve(t, b, false), "/debug/pprof/heap", http.StatusNotFound)
	addr := serve(t, b, true)
	wantPage(t, addr, "/debug/pprof/", http.StatusOK, "heap")
	wantPage(t, addr, "/debug/pprof/goroutine?debug=1", http.StatusOK, "serveProfile")
	wantPage(t, addr, "/debug/pprof/none", http.StatusNotFound)
}

func TestTheHealthCheckFailsWithTheDisk(t *testing.T) {
	disk, fail := coretest.FailingDisk(simfs.OpSync, syscall.EIO)
	b := coretest.Start(t, coretest.Setup{FS: disk})
	addr := serve(t, b, false)
	st.MustPut(t, b.Store, st.KeyedOrder)
	wantPage(t, addr, "/healthz", http.StatusOK, "ok")

	fail()
	st.WantError(t, st.ErrorOf(b.Store.Put(t.Context(), st.KeyedOrder)), syscall.EIO)
	wantPage(t, addr, "/healthz", http.StatusServiceUnavailable, "input/output error")
	wantPage(t, addr, "/metrics", http.StatusOK, "silo_store_writable 0\n")
	st.WantError(t, b.Stop(), syscall.EIO)
}
