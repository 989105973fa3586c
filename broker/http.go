package broker

import (
	"fmt"
	"log/slog"
	"net/http"
	"runtime/pprof"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"

	"github.com/silo/silo/internal/descriptors"
)

const (
	maxScrapes     = 4
	httpTimeout    = 30 * time.Second
	maxProfileTime = time.Minute
)

func (b *Broker) serveHTTP() {
	if b.ports.http == nil {
		return
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{b}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes, ErrorHandling: promhttp.ContinueOnError}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if err := b.parts.WriteError(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ok")
	})
	if b.settings.Pprof {
		mux.HandleFunc("GET /debug/pprof/{name...}", serveProfile)
	}
	b.web = &http.Server{
		Handler: mux, ReadTimeout: httpTimeout, WriteTimeout: httpTimeout + maxProfileTime, IdleTimeout: 4 * httpTimeout,
		ErrorLog: slog.NewLogLogger(b.settings.Logger.Handler(), slog.LevelWarn),
	}
	b.running.Go(func() { _ = b.web.Serve(netutil.LimitListener(b.ports.http, descriptors.Shares().HTTP)) }) // it ends with Close
}

// serveProfile stands in for net/http/pprof. Importing that would put the profiles
// on the default mux of every program that embeds a broker.
func serveProfile(w http.ResponseWriter, r *http.Request) {
	switch name := r.PathValue("name"); {
	case pprof.Lookup(name) != nil:
		debug, _ := strconv.Atoi(r.FormValue("debug"))
		_ = pprof.Lookup(name).WriteTo(w, debug) // it fails only if the client has gone
	case name == "profile":
		span, err := time.ParseDuration(r.FormValue("seconds") + "s")
		if err != nil {
			span = httpTimeout
		}
		if err := pprof.StartCPUProfile(w); err != nil {
			http.Error(w, err.Error(), http.StatusConflict)
			return
		}
		defer pprof.StopCPUProfile()
		select {
		case <-time.After(min(span, maxProfileTime)):
		case <-r.Context().Done():
		}
	case name == "":
		_, _ = fmt.Fprintln(w, "profile")
		for _, profile := range pprof.Profiles() {
			_, _ = fmt.Fprintln(w, profile.Name())
		}
	default:
		http.NotFound(w, r)
	}
}
