package javagrpc

import (
	"encoding/json"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/silo/silo/interop/rocketmq"
	"github.com/silo/silo/interop/siloserve"
)

// scenarioTimeout is longer than the scenarios' own deadlines, which give better errors.
const scenarioTimeout = 3 * time.Minute

// A driver is a JVM that runs scenarios, all at once.
type driver struct {
	requests *json.Encoder
	results  *json.Decoder
	ended    map[string]result
	kill     func() error
}

// result is the twin of Driver.Result.
type result struct {
	Scenario, Failure string
	Millis            int
}

func startDriver(t *testing.T) *driver {
	t.Helper()
	cmd, err := rocketmq.Command(t.Context(), rocketmq.GRPCClient, t.TempDir(), []string{
		"-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Drocketmq.log.level=OFF",
	}, "silo.grpc.Driver")
	must(t, err)
	cmd.Stderr = siloserve.LogOnFailure(t, "the client")
	requests, replies := siloserve.StartDriver(t, cmd)
	return &driver{requests: json.NewEncoder(requests), results: replies, ended: map[string]result{}, kill: cmd.Process.Kill}
}

// start returns the scenarios that -scenarios lets it start, for await.
func (d *driver) start(t *testing.T, at server, scenarios ...string) []string {
	t.Helper()
	selected, err := regexp.Compile(*only)
	must(t, err)
	scenarios = slices.DeleteFunc(slices.Clone(scenarios), func(name string) bool { return !selected.MatchString(name) })
	for _, name := range scenarios {
		must(t, d.requests.Encode(map[string]any{"scenario": name, "server": at}))
	}
	return scenarios
}

// await reports each scenario as a subtest, and returns whether all have passed.
func (d *driver) await(t *testing.T, scenarios []string) bool {
	t.Helper()
	defer time.AfterFunc(scenarioTimeout, func() { _ = d.kill() }).Stop()
	passed := true
	for _, name := range scenarios {
		// Outside the subtest, which -run may leave out: a later step still comes after this one.
		for _, ended := d.ended[name]; !ended; _, ended = d.ended[name] {
			var next result
			if err := d.results.Decode(&next); err != nil {
				t.Fatalf("%s: the JVM has ended, or was killed after %v: %v", name, scenarioTimeout, err)
			}
			d.ended[next.Scenario] = next
		}
		passed = t.Run(name, func(t *testing.T) {
			t.Logf("took %d ms", d.ended[name].Millis)
			if failure := d.ended[name].Failure; failure != "" {
				t.Error(failure)
			}
		}) && passed
	}
	return passed
}

// run returns whether the scenarios have passed, once they have ended.
func (d *driver) run(t *testing.T, at server, scenarios ...string) bool {
	t.Helper()
	return d.await(t, d.start(t, at, scenarios...))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
