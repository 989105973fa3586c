package javaclient

import (
	"encoding/json"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/silo/silo/interop/rocketmq"
	"github.com/silo/silo/interop/siloserve"
)

// scenarioTimeout is longer than the scenarios' own deadlines, which give better errors.
const scenarioTimeout = 3 * time.Minute

// A driver is a JVM that runs scenarios, several at once.
type driver struct {
	requests io.Writer
	results  *json.Decoder
	ended    map[string]string // the failure of each, or ""
	kill     func() error
}

// startDriver takes the header format by its name in the client: JSON or ROCKETMQ.
func startDriver(t *testing.T, v rocketmq.Version, header string) *driver {
	t.Helper()
	cmd, err := rocketmq.Command(t.Context(), v, t.TempDir(), []string{
		"-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1",
		"-Drocketmq.serialize.type=" + header,
		// This ensures that only the broker can trigger a rebalance that a scenario waits for.
		"-Drocketmq.client.rebalance.waitInterval=3600000",
	}, "silo.client.ClientDriver")
	must(t, err)
	cmd.Stderr = siloserve.LogOnFailure(t, "the client")
	requests, replies := siloserve.StartDriver(t, cmd)
	return &driver{requests: requests, results: replies, ended: map[string]string{}, kill: cmd.Process.Kill}
}

func (d *driver) start(t *testing.T, namesrvAddr string, scenarios ...string) {
	t.Helper()
	for _, name := range scenarios {
		_, err := fmt.Fprintln(d.requests, name, namesrvAddr)
		must(t, err)
	}
}

// await reports each scenario as a subtest, and returns whether all have passed.
func (d *driver) await(t *testing.T, scenarios ...string) bool {
	t.Helper()
	defer time.AfterFunc(scenarioTimeout, func() { _ = d.kill() }).Stop()
	passed := true
	for _, name := range scenarios {
		passed = t.Run(name, func(t *testing.T) {
			for _, ended := d.ended[name]; !ended; _, ended = d.ended[name] {
				var result struct{ Scenario, Failure string }
				if err := d.results.Decode(&result); err != nil {
					t.Fatalf("the JVM has ended, or was killed after %v: %v", scenarioTimeout, err)
				}
				d.ended[result.Scenario] = result.Failure
			}
			if failure := d.ended[name]; failure != "" {
				t.Error(failure)
			}
		}) && passed
	}
	return passed
}

// step runs a scenario that the rest of the test builds on.
func (d *driver) step(t *testing.T, namesrvAddr, scenario string) {
	t.Helper()
	d.start(t, namesrvAddr, scenario)
	if !d.await(t, scenario) {
		t.FailNow()
	}
}

// quickSettings shorten the broker's waits. Delay level 2 stands out, for the scenario "delayed".
func quickSettings() map[string]string {
	return map[string]string{
		"messageDelayLevel":        "1s 2s 1s 1s 1s 1s",
		"transactionTimeOut":       "500",
		"transactionCheckInterval": "500",
		"transactionCheckMax":      "1000",
		"mappedFileSizeCommitLog":  "16777216",
		"maxHashSlotNum":           "1000",
		"maxIndexNum":              "4000",
	}
}

func serve(t *testing.T, dir string, settings map[string]string, flags ...string) *siloserve.Server {
	t.Helper()
	server, err := siloserve.Start(t.Context(), siloserve.Config{Dir: dir, Settings: settings, Flags: flags, Log: siloserve.LogOnFailure(t, "silo serve")})
	must(t, err)
	t.Cleanup(server.Kill)
	return server
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
