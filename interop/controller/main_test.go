package controller

import (
	"flag"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/silo/silo/interop/rocketmq"
	"github.com/silo/silo/interop/siloserve"
)

var (
	everything      = flag.Bool("all", false, "run each scenario under both controllers, and the conversions too")
	controllerNodes = flag.Int("nodes", 1, "how many nodes each controller has")
)

// kind says whose program a broker or a controller is.
type kind string

const (
	silo kind = "Silo"
	java kind = "RocketMQ"

	patience = time.Minute
)

func (k kind) other() kind {
	if k == silo {
		return java
	}
	return silo
}

type scenario struct {
	name  string
	under kind // whose controller it starts with
	// heartbeatTimeout is short only where the scenario must wait for it: a busy test machine can look like a failure.
	heartbeatTimeout time.Duration
	play             func(*group)
}

var (
	scenarios = []scenario{
		{"SiloBrokers", java, 4 * time.Second, siloBrokers},
		{"Takeover", java, patience, takeover},
		{"JavaBrokers", silo, patience, javaBrokers},
		{"MixedGroup", silo, 4 * time.Second, mixedGroup},
	}
	conversions = []scenario{
		{"ConvertSiloMaster", java, patience, func(g *group) { convert(g, silo) }},
		{"ConvertJavaMaster", java, patience, func(g *group) { convert(g, java) }},
	}
)

// The scenarios share a name server and the clients' JVM. Each has its own controller, because
// some pause it.
func TestFailover(t *testing.T) {
	_, err := siloserve.Binary() // now, so that no scenario waits for the compiler
	must(t, err)
	names, err := rocketmq.StartNameServer(t.Context(), javaConfig(nil))
	must(t, err)
	t.Cleanup(names.Kill)
	tools := startTools(t, names.Addr)
	playTogether(t, tools, scenarios)
	if *everything {
		playTogether(t, tools, underTheOther(scenarios))
		playTogether(t, tools, append(underTheOther(conversions), conversions...))
	}
}

func underTheOther(all []scenario) []scenario {
	all = slices.Clone(all)
	for i := range all {
		all[i].under = all[i].under.other()
	}
	return all
}

// playTogether does without t.Parallel and its limit: scenarios mostly wait for RocketMQ's fixed periods.
func playTogether(t *testing.T, tools *tools, all []scenario) {
	var running sync.WaitGroup
	for _, s := range all {
		name := fmt.Sprint(s.name, "Under", s.under)
		running.Go(func() {
			t.Run(name, func(t *testing.T) {
				g := newGroup(t, name, startController(t, s.under), tools, s.heartbeatTimeout)
				s.play(g)
				g.wantConsumed()
			})
		})
	}
	running.Wait()
}

// jvmFlags halve the CPU time of a start, most of which goes to verifying classes and making a TLS key.
var jvmFlags = []string{
	"-Xms256m", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1",
	"-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote", "-Dtls.server.mode=disabled",
}

func javaConfig(settings rocketmq.Settings) rocketmq.Config {
	return rocketmq.Config{Version: rocketmq.ServerV5, Settings: settings, JVMFlags: jvmFlags}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

// await repeats a check until it passes, and otherwise fails with its last error.
func await(t *testing.T, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(100 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("after %v: %v", patience, err)
		}
	}
}

func sorted(values []string) []string { return slices.Sorted(slices.Values(values)) }
